"""`files.*`: list, read, search, hash and write ordinary files."""

import codecs
import io
import mimetypes
import os
import re
import stat
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import Annotated
from unicodedata import normalize

from blake3 import blake3
from pydantic import AfterValidator, Field

from fractal_librarian.base.paths import within
from fractal_librarian.base.text import encoding_of, truncate
from fractal_librarian.broker.call import Call
from fractal_librarian.broker.capability import Pace, capability
from fractal_librarian.broker.replies import Denied, Done, Failed, Step
from fractal_librarian.broker.reply_recorder import MAX_RESULT_CHARS, most_that_fit
from fractal_librarian.capabilities import file_changes
from fractal_librarian.lease.decision import Rule
from fractal_librarian.lease.facts import Effect, Proof
from fractal_librarian.lease.paths import CreatePath, ReadPath, WritePath
from fractal_librarian.lease.terms import Access, proves_an_archive
from fractal_librarian.workspace.changes import is_hidden
from fractal_librarian.workspace.listing import FileWalk, list_entries, mtime_of
from fractal_librarian.workspace.losses import lost_files
from fractal_librarian.workspace.store import NO_SNAPSHOT, SnapshotError

Offset = Annotated[int, Field(ge=0, lt=2**62)]

# This module is the entry point for all of `files.*`.
edit, append, move = file_changes.edit, file_changes.append, file_changes.move
copy, delete = file_changes.copy, file_changes.delete

PILOT_SIZE = 10
_LOST_NAMED = 20
_MAX_ENTRIES = 200
_MAX_READ_BYTES = 4 * MAX_RESULT_CHARS
_ENCODING_SAMPLE = 8_000_000
_BINARY_SAMPLE = 8192
_MAX_MATCHES = 30
_MAX_SEARCH_CHARS = 1000
_LINE_PIECE_CHARS = 2**20
_EXCERPT_CHARS = 200
_MAX_NAMES = 10
_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}


@dataclass(frozen=True)
class FolderEntry:
    name: str
    kind: str
    size: int


@dataclass(frozen=True)
class FolderListing:
    count: int
    entries: list[FolderEntry]


@dataclass(frozen=True)
class FileDetails:
    path: str
    kind: str
    size: int
    filesystem_mtime: str | None


@dataclass(frozen=True)
class TextPage:
    size: int
    encoding: str
    next_offset: int | None
    text: str


@dataclass(frozen=True)
class TextMatch:
    path: str
    line: int
    text: str


@dataclass(frozen=True)
class TextMatches:
    matches: list[TextMatch]
    unreadable: int
    """Files and folders that could not be searched."""
    names_matching: int | None = None
    """How many files have the text in their name, on the first page, if listing is allowed."""
    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class FileHash:
    path: str
    size: int
    blake3: str


@dataclass(frozen=True)
class KeptCheck:
    passed: bool
    lost: int
    lost_files: list[str]


@dataclass(frozen=True)
class FileInventory:
    files: int
    folders: int
    bytes: int
    not_counted: int
    """Links, special files, and what could not be read."""
    by_extension: dict[str, int]
    examples: list[str]


@capability(
    "files.list",
    effect=Effect.READ,
    everyday=True,
    bulk="files.inventory",
    keywords="ls folder directory browse",
)
def list_folder(call: Call, path: ReadPath, offset: Offset = 0) -> Done[FolderListing]:
    """List the names and sizes in one folder."""
    found = list_entries(path, call.fenced())
    rest = found[offset : offset + _MAX_ENTRIES]
    items = [FolderEntry(name, _kind(status), status.st_size) for name, status in rest]
    shown = most_that_fit(len(items), lambda n: asdict(FolderListing(len(found), items[:n])))
    more = Step("For more", "files.list", {"path": str(path), "offset": offset + shown})
    return Done(
        FolderListing(len(found), items[:shown]), more if offset + shown < len(found) else None
    )


@capability("files.stat", effect=Effect.READ, bulk="files.inventory", keywords="exists modified")
def stat_path(path: ReadPath) -> FileDetails:
    """Get one file's or folder's kind, size and filesystem time.

    That time says when the file was last written, not when a picture was taken.
    """
    status = path.stat()
    return FileDetails(str(path), _kind(status), status.st_size, mtime_of(status))


@capability(
    "files.read",
    effect=Effect.READ,
    everyday=True,
    keywords="cat open show contents view look display print",
)
def read_text(path: ReadPath, offset: Offset = 0) -> Done[TextPage]:
    """Read the contents of a text file."""
    with path.open() as file:
        size = os.fstat(file.fileno()).st_size
        sample = file.read(_ENCODING_SAMPLE)
        file.seek(min(offset, size))
        data = file.read(_MAX_READ_BYTES)
    encoding = encoding_of(sample)

    def page(length: int) -> TextPage:
        decoder = codecs.getincrementaldecoder(encoding)("backslashreplace")
        if offset:  # Use the byte order mark at the start of the file.
            decoder.decode(sample[:4])
            decoder.setstate((b"", decoder.getstate()[1]))
        last = offset + length >= size or not data
        text = decoder.decode(data[:length], final=last)
        end = offset + length - len(decoder.getstate()[0])
        return TextPage(size, encoding, None if last else end, text)

    if "\0" in page(len(data)).text:
        use_media = Step("For a photo or video", "media.read_metadata", {"path": str(path)})
        kind = mimetypes.guess_type(str(path))[0] or ""
        media = kind.startswith(("image/", "video/"))
        advice = use_media if media else "Go on without its text, or use discover to find a reader."
        raise Failed("not_text", f"{path} is not a text file.", advice)
    read = page(most_that_fit(len(data), lambda length: asdict(page(length))))
    if read.next_offset is not None and (whole_lines := read.text.rfind("\n") + 1):
        # End at a line break: the journal cannot mask a secret that is split over two pages.
        read = page(bisect_left(range(len(data)), whole_lines, key=lambda n: len(page(n).text)))
    more = Step("For more", "files.read", {"path": str(path), "offset": read.next_offset})
    return Done(read, None if read.next_offset is None else more)


def _one_line(text: str) -> str:
    if len(lines := text.splitlines()) != 1 or not lines[0]:
        raise ValueError("must be one line of text")
    return lines[0]


@capability(
    "files.search",
    effect=Effect.READ,
    pace=Pace.RESUMABLE,
    everyday=True,
    keywords="grep find look where mention word phrase string occurrence used defined function "
    "code",
)
def search(
    call: Call,
    path: ReadPath,
    text: Annotated[str, Field(max_length=_MAX_SEARCH_CHARS), AfterValidator(_one_line)],
    offset: Offset = 0,
) -> Done[TextMatches]:
    """Find some text in the lines and the names of all files under a folder, or in one file.

    Letter case is ignored. * is a wildcard only in names. Binary files and links are not read.
    """
    wanted = re.compile(re.escape(normalize("NFC", text)), re.IGNORECASE)
    walk = FileWalk(path, call.fenced())

    def in_folder() -> Iterator[TextMatch]:
        for name, _ in walk:
            try:
                yield from _matching_lines(call, replace(path, real=Path(name)), wanted)
            except OSError:
                walk.unreadable += 1

    is_folder = stat.S_ISDIR(path.stat().st_mode)
    matches = in_folder() if is_folder else _matching_lines(call, path, wanted)
    found = list(islice(matches, offset, offset + _MAX_MATCHES + 1))
    by_name = is_folder and not offset and call.lease.allows_freely("files.list")
    named = _matching_names(call, path, text) if by_name else (None, ())

    def page(count: int) -> TextMatches:
        return TextMatches(found[:count], walk.unreadable, *named)

    shown = most_that_fit(min(len(found), _MAX_MATCHES), lambda count: asdict(page(count)))
    arguments = {"path": str(path), "text": text, "offset": offset + shown}
    more = Step("For more", "files.search", arguments) if shown < len(found) else None
    return Done(page(shown), more)


def _matching_names(call: Call, path: ReadPath, text: str) -> tuple[int, tuple[str, ...]]:
    """Return the number of files whose name matches, and the first few."""
    wanted = normalize("NFC", text).casefold().replace("[", "[[]")
    pattern, count, first = wanted if "*" in wanted else f"*{wanted}*", 0, []
    for name, _ in FileWalk(path, call.fenced()):
        call.checkpoint("searching")
        if fnmatchcase(normalize("NFC", os.path.basename(name)).casefold(), pattern):
            count += 1
            first += [name] * (count <= _MAX_NAMES)
    return count, tuple(first)


def _matching_lines(call: Call, path: ReadPath, wanted: re.Pattern[str]) -> Iterator[TextMatch]:
    """Yield each matching line once. A very long line is read in pieces that overlap."""
    call.checkpoint("searching")
    with path.open() as file:
        head = file.read(_BINARY_SAMPLE)
        if b"\0" in head and "\0" in head.decode(encoding_of(head), "replace"):
            return
        encoding = encoding_of(head + file.read(_ENCODING_SAMPLE - len(head)))
        file.seek(0)
        number, reported, overlap = 1, 0, ""
        with io.TextIOWrapper(file, encoding, "backslashreplace") as lines:
            while piece := lines.readline(_LINE_PIECE_CHARS):
                call.checkpoint("searching")
                line = overlap + piece
                if reported < number and (match := wanted.search(normalize("NFC", line))):
                    reported = number
                    yield TextMatch(str(path), number, _excerpt(line.rstrip("\n"), match.start()))
                if piece.endswith("\n"):
                    number, overlap = number + 1, ""
                else:
                    overlap = line[-_MAX_SEARCH_CHARS:]


def _excerpt(line: str, at: int) -> str:
    start = 0 if len(line) <= _EXCERPT_CHARS else max(at - _EXCERPT_CHARS // 4, 0)
    return "…" * bool(start) + truncate(line[start:], _EXCERPT_CHARS)


@capability(
    "files.hash",
    effect=Effect.READ,
    bulk="archive.classify",
    pace=Pace.RESUMABLE,
    keywords="checksum digest compare identical",
)
def hash_file(call: Call, path: ReadPath) -> FileHash:
    """Get the BLAKE3 hash of one file."""
    hasher, done = blake3(), 0
    with path.open() as file:
        size = os.fstat(file.fileno()).st_size
        while block := file.read(2**20):
            call.checkpoint("hashing", done, size)
            hasher.update(block)
            done += len(block)
    return FileHash(str(path), done, hasher.hexdigest())


@capability(
    "files.inventory",
    effect=Effect.READ,
    pace=Pace.RESUMABLE,
    keywords="survey how many total recursive types drive",
)
def take_inventory(call: Call, path: ReadPath) -> Done[FileInventory]:
    """Count the files under a folder, with their total size and extensions.

    An extension is only part of a name. It does not prove a format or a date.
    """
    walk = FileWalk(path, call.fenced())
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
    not_counted = walk.skipped + walk.unreadable
    inventory = FileInventory(files, walk.folders, size, not_counted, common, shown)
    archiving = call.lease.destinations and proves_an_archive(call.lease)
    if not (archiving and any(within(str(path), source) for source in call.lease.sources)):
        return Done(inventory)
    pilot = {"source": str(path), "destination": call.lease.destinations[0], "limit": PILOT_SIZE}
    return Done(inventory, Step("Counting is not the goal. Run a pilot", "archive.classify", pilot))


@capability(
    "files.write",
    effect=Effect.MUTATE,
    everyday=True,
    keywords="save create make new overwrite note report answer",
)
def write_text(call: Call, path: CreatePath, text: str) -> FileHash:
    """Write a whole text file. In a workspace, this replaces all that the file held."""
    data = text.encode(errors="backslashreplace")
    written = FileHash(str(path), len(data), blake3(data).hexdigest())
    if call.permits(path.real, Access.WRITE):
        target = call.path(WritePath, path.real)
        target.require_writable()
        call.spend(len(data))
        target.replace(data)
        return written
    exists_error = Denied(
        "denied",
        f"{path} exists, and files in a destination are never overwritten.",
        "Choose another name.",
        rule=Rule.DESTINATIONS,
    )
    with suppress(FileNotFoundError), path.open() as file:
        if file.read(len(data) + 1) == data:
            return written  # Same content, so a repeated call succeeds.
        raise exists_error
    call.spend(len(data))
    try:
        path.create(data)
    except FileExistsError:
        raise exists_error from None
    return written


@capability(
    "files.check_kept",
    effect=Effect.CHECK,
    pace=Pace.RESUMABLE,
    keywords="verify nothing lost missing",
)
def check_kept(call: Call) -> Done[KeptCheck]:
    """Prove that nothing was lost: every original content is still in the lease's folders.

    Content counts as kept under any name. Editing loses the old content.
    """
    snapshots = call.services.snapshots
    try:
        lost = lost_files(
            snapshots, call.journal, call.mission, lambda: call.checkpoint("checking")
        )
    except SnapshotError as error:
        raise Failed(NO_SNAPSHOT, str(error), "Invoke mission.give_up, and say why.") from error
    proof = Proof(passed=not lost, covers=call.lease.roots)
    advice = "Put them back if you can. If not, invoke mission.give_up: the operator can undo it."
    named = [path for path in lost if not is_hidden(call.lease, path)][:_LOST_NAMED]
    return Done(KeptCheck(not lost, len(lost), named), advice if lost else None, proof)


def _kind(status: os.stat_result) -> str:
    return _KINDS.get(stat.S_IFMT(status.st_mode), "special")
