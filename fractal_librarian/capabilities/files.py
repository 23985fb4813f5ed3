"""Lists folders through checked handles, following no link and passing by what is fenced.

`files.*`: plain files and folders.
"""

import codecs
import os
import stat
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from blake3 import blake3
from pydantic import Field

from fractal_librarian.base.text import encoding_of
from fractal_librarian.broker.call import Call
from fractal_librarian.broker.capability import Pace
from fractal_librarian.broker.declaration import capability
from fractal_librarian.broker.replies import Denied, Done, Failed, Step
from fractal_librarian.broker.reply_recorder import BUDGET, most_that_fit
from fractal_librarian.lease.decision import Rule, proves_an_archive, within
from fractal_librarian.lease.facts import Effect
from fractal_librarian.lease.paths import CreatePath, ReadPath, WritePath
from fractal_librarian.lease.terms import Access


def entries_of(folder: ReadPath, fenced: Sequence[Path]) -> list[tuple[str, os.stat_result]]:
    hidden = {path.name for path in fenced if path.parent == folder.real}
    found = []
    descriptor = folder.open_folder()
    try:
        for name in sorted(set(os.listdir(descriptor)) - hidden):
            with suppress(FileNotFoundError):
                found.append((name, os.stat(name, dir_fd=descriptor, follow_symlinks=False)))
    finally:
        os.close(descriptor)
    return found


@dataclass
class Walk:
    """Yields each regular file beneath `top`, with its full path, and counts the rest."""

    top: ReadPath
    fenced: Sequence[Path]
    folders: int = 0
    passed_over: int = 0

    def __iter__(self) -> Iterator[tuple[str, os.stat_result]]:
        pending = [self.top]
        while pending:
            folder = pending.pop()
            try:
                entries = entries_of(folder, self.fenced)
            except OSError:
                if folder is self.top:
                    raise
                self.passed_over += 1
                continue
            for name, status in entries:
                if stat.S_ISREG(status.st_mode):
                    yield f"{folder}/{name}", status
                elif stat.S_ISDIR(status.st_mode):
                    self.folders += 1
                    pending.append(replace(folder, real=folder.real / name))
                else:
                    self.passed_over += 1


Offset = Annotated[int, Field(ge=0, lt=2**62)]

PILOT = 10
_MOST_LISTED = 200
_MOST_READ = 4 * BUDGET
_ENCODING_SAMPLE = 8_000_000
_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}


@dataclass(frozen=True)
class Item:
    name: str
    kind: str
    size: int


@dataclass(frozen=True)
class Listing:
    count: int
    entries: list[Item]


@dataclass(frozen=True)
class Details:
    path: str
    kind: str
    size: int
    filesystem_mtime: str | None


@dataclass(frozen=True)
class Text:
    size: int
    encoding: str
    next_offset: int | None
    text: str


@dataclass(frozen=True)
class Digest:
    path: str
    size: int
    blake3: str


@dataclass(frozen=True)
class Inventory:
    files: int
    folders: int
    bytes: int
    not_counted: int
    """Links, special files, and what could not be read."""
    by_extension: dict[str, int]
    examples: list[str]


@capability(
    "files.list", effect=Effect.READ, bulk="files.inventory", keywords="ls directory browse"
)
def list_folder(call: Call, path: ReadPath, offset: Offset = 0) -> Done[Listing]:
    """List the names in one folder."""
    found = entries_of(path, call.fenced())
    rest = found[offset : offset + _MOST_LISTED]
    items = [Item(name, _kind(status), status.st_size) for name, status in rest]
    shown = most_that_fit(len(items), lambda n: asdict(Listing(len(found), items[:n])))
    more = Step("For more", "files.list", {"path": str(path), "offset": offset + shown})
    return Done(Listing(len(found), items[:shown]), more if offset + shown < len(found) else None)


@capability("files.stat", effect=Effect.READ, bulk="files.inventory", keywords="exists modified")
def stat_path(path: ReadPath) -> Details:
    """Give one file's or folder's kind, size and filesystem time.

    That time says when the file was last written, not when a picture was taken.
    """
    status = path.stat()
    return Details(str(path), _kind(status), status.st_size, mtime_of(status))


@capability("files.read", effect=Effect.READ, keywords="cat open show contents")
def read_text(path: ReadPath, offset: Offset = 0) -> Done[Text]:
    """Read the contents of a text file."""
    with path.open() as file:
        size = os.fstat(file.fileno()).st_size
        head = file.read(_ENCODING_SAMPLE)
        file.seek(min(offset, size))
        data = file.read(_MOST_READ)
    encoding = encoding_of(head)

    def page(length: int) -> Text:
        decoder = codecs.getincrementaldecoder(encoding)("backslashreplace")
        if offset:  # Keep the byte order that the file's start gives.
            decoder.decode(head[:4])
            decoder.setstate((b"", decoder.getstate()[1]))
        last = offset + length >= size or not data
        text = decoder.decode(data[:length], final=last)
        end = offset + length - len(decoder.getstate()[0])
        return Text(size, encoding, None if last else end, text)

    if "\0" in page(len(data)).text:
        look = Step("For a photo or video", "media.read_metadata", {"path": str(path)})
        raise Failed("not_text", f"{path} is not a text file.", look)
    read = page(most_that_fit(len(data), lambda length: asdict(page(length))))
    if read.next_offset is not None and (whole_lines := read.text.rfind("\n") + 1):
        # The journal would not recognise a secret that was split over two pages.
        read = page(bisect_left(range(len(data)), whole_lines, key=lambda n: len(page(n).text)))
    more = Step("For more", "files.read", {"path": str(path), "offset": read.next_offset})
    return Done(read, None if read.next_offset is None else more)


@capability(
    "files.hash",
    effect=Effect.READ,
    bulk="archive.classify",
    pace=Pace.RESUMABLE,
    keywords="checksum digest compare identical",
)
def hash_file(call: Call, path: ReadPath) -> Digest:
    """Give the BLAKE3 hash of one file."""
    hasher, done = blake3(), 0
    with path.open() as file:
        size = os.fstat(file.fileno()).st_size
        while block := file.read(2**20):
            call.checkpoint("hashing", done, size)
            hasher.update(block)
            done += len(block)
    return Digest(str(path), done, hasher.hexdigest())


@capability(
    "files.inventory",
    effect=Effect.READ,
    pace=Pace.RESUMABLE,
    keywords="survey how many total recursive types drive",
)
def take_inventory(call: Call, path: ReadPath) -> Done[Inventory]:
    """Count the files under a folder, with their total size and extensions.

    An extension is only a name: it proves neither a format nor a date.
    """
    walk = Walk(path, call.fenced())
    extensions: Counter[str] = Counter()
    examples: dict[str, str] = {}
    files = size = 0
    for files, (name, status) in enumerate(walk, 1):
        call.checkpoint("counting", files)
        size += status.st_size
        extension = os.path.splitext(name)[1].lower()[:12] or "(none)"
        extensions[extension] += 1
        examples.setdefault(extension, name)
    common = dict(extensions.most_common(20))
    shown = [examples[extension] for extension in common][:3]
    inventory = Inventory(files, walk.folders, size, walk.passed_over, common, shown)
    archiving = call.lease.destinations and proves_an_archive(call.lease)
    if not (archiving and any(within(str(path), source) for source in call.lease.sources)):
        return Done(inventory)
    pilot = {"source": str(path), "destination": call.lease.destinations[0], "limit": PILOT}
    return Done(inventory, Step("Counting is not the goal. Run a pilot", "archive.classify", pilot))


@capability("files.write", effect=Effect.MUTATE, keywords="save create note report")
def write_text(call: Call, path: CreatePath, text: str) -> Digest:
    """Write a text file. Only in a workspace does it replace one that exists."""
    data = text.encode(errors="backslashreplace")
    written = Digest(str(path), len(data), blake3(data).hexdigest())
    if call.permits(path.real, Access.WRITE):
        target = call.path(WritePath, path.real)
        target.require_writable()
        call.spend(len(data))
        target.replace(data)
        return written
    taken = Denied(
        "denied",
        f"{path} exists, and no file in a destination is overwritten.",
        "Choose another name.",
        rule=Rule.DESTINATIONS,
    )
    with suppress(FileNotFoundError), path.open() as file:
        if file.read(len(data) + 1) == data:
            return written  # a call that is sent twice is harmless
        raise taken
    call.spend(len(data))
    try:
        path.create(data)
    except FileExistsError:
        raise taken from None
    return written


def mtime_of(status: os.stat_result) -> str | None:
    try:
        moment = datetime.fromtimestamp(status.st_mtime, UTC).astimezone()
    except (ValueError, OverflowError):
        return None
    return moment.isoformat(timespec="seconds")


def _kind(status: os.stat_result) -> str:
    return _KINDS.get(stat.S_IFMT(status.st_mode), "special")
