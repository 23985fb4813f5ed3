"""Open sources and archives. Every path is opened one folder at a time, without following links."""

import errno
import os
import shutil
import stat
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from fractal_librarian.archive.errors import (
    ArchiveError,
    ErrorCause,
)
from fractal_librarian.archive.records import check_relative
from fractal_librarian.archive.supervisor import Supervisor
from fractal_librarian.base.text import valid_text

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_GUARDED = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


class EntryType(Enum):
    FILE = auto()
    FOLDER = auto()
    LINK = auto()
    SPECIAL = auto()


FolderEntries = dict[str, EntryType]


def open_regular(folder: int, name: str, flags: int = os.O_RDONLY) -> int:
    """Open a name in a folder. Raise OSError unless it is a regular file. New files are private."""
    return open_with_status(folder, name, flags)[0]


def open_with_status(
    folder: int, name: str, flags: int = os.O_RDONLY
) -> tuple[int, os.stat_result]:
    """Like `open_regular`, but also return the file's status."""
    descriptor = os.open(name, flags | _GUARDED, 0o600, dir_fd=folder)
    try:
        if not stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
            raise OSError(errno.EINVAL, "Not a regular file", name)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor, status


def _unshare(folder: int, name: str) -> None:
    """Copy a hard-linked file before changing it, because another link may be an original."""
    with suppress(FileNotFoundError), open(open_regular(folder, name), "rb") as shared:
        if os.fstat(shared.fileno()).st_nlink > 1:
            own = f"{name}.unshared"
            with suppress(FileNotFoundError):
                os.unlink(own, dir_fd=folder)
            with open(
                open_regular(folder, own, os.O_WRONLY | os.O_CREAT | os.O_EXCL), "wb"
            ) as copy:
                shutil.copyfileobj(shared, copy)
                copy.flush()
                os.fsync(copy.fileno())
            os.replace(own, name, src_dir_fd=folder, dst_dir_fd=folder)


class OpenFolder:
    """An open source or archive. Paths are relative to it, and "" is the folder itself."""

    def __init__(self, path: Path, supervisor: Supervisor, *, write: bool = False) -> None:
        self.path = real_path(path)
        self.hidden: FolderEntries = {}
        """The entries that `scan` has left out. They may be counted, but never named."""
        self._prefix, self._protects = os.path.join(self.path, ""), supervisor.protects
        self._unreadable = _prefixes(self.path, supervisor.fenced(write=False))
        self._unwritable = _prefixes(self.path, supervisor.fenced(write=True)) if write else ("",)
        if self.fenced("", write=write):
            raise PermissionError(errno.EACCES, "It is off limits")
        self.descriptor = supervisor.open_folder(path, write=write)
        self._latest = ("", os.dup(self.descriptor))

    def __enter__(self) -> "OpenFolder":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._latest[1])
        os.close(self.descriptor)

    def fenced(self, path: str, *, write: bool = False) -> bool:
        below = path + "/"
        if below.startswith(self._unreadable) or (write and below.startswith(self._unwritable)):
            return True
        return self._protects(self._prefix + path, write=write)

    def inner(self, path: str, *, create: bool = False, mode: int = 0o700) -> int:
        """Return a subfolder's descriptor, which is valid until another subfolder is used."""
        self._check_access(path, write=create)
        if path != self._latest[0]:
            descriptor = os.dup(self.descriptor)
            for name in path.split("/") if path else ():
                parent = descriptor
                try:
                    descriptor = _enter(parent, name, create, mode)
                finally:
                    os.close(parent)
            os.close(self._latest[1])
            self._latest = (path, descriptor)
        return self._latest[1]

    def locate(self, path: str, *, write: bool = False) -> tuple[int, str]:
        """Return the descriptor of the path's folder (created if `write`) and the file's name."""
        self._check_access(path, write=write)
        folder, _, name = path.rpartition("/")
        same = folder == self._latest[0]
        return self._latest[1] if same else self.inner(folder, create=write), name

    def open(self, path: str, flags: int = os.O_RDONLY) -> int:
        folder, name = self.locate(path, write=flags != os.O_RDONLY)
        if flags != os.O_RDONLY and not flags & os.O_EXCL:
            _unshare(folder, name)
        return open_regular(folder, name, flags)

    def stat(self, path: str) -> os.stat_result | None:
        """Return the status of the path, or None if it does not exist."""
        try:
            folder, name = self.locate(path)
            return os.stat(name, dir_fd=folder, follow_symlinks=False)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def describe(self, path: str) -> str | None:
        """Identify an entry without reading it: by a link's target, or a file's size and time."""
        with suppress(OSError):
            folder, name = self.locate(path)
            status = os.stat(name, dir_fd=folder, follow_symlinks=False)
            if stat.S_ISLNK(status.st_mode):
                return f"-> {valid_text(os.readlink(name, dir_fd=folder))}"
            return f"{status.st_size}:{status.st_mtime_ns}"
        return None

    def has_left(self, path: str, description: str | None) -> bool:
        """Whether an entry was removed or replaced. False if that is unknown."""
        try:
            status = self.stat(path)
        except OSError:
            return False
        if status is None:
            return True
        return not stat.S_ISDIR(status.st_mode) and description not in (None, self.describe(path))

    def remove(self, path: str) -> None:
        folder, name = self.locate(path, write=True)
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=folder)

    def scan(self, path: str) -> FolderEntries:
        with os.scandir(self.inner(path)) as entries:
            found = {entry.name: _type_of(entry) for entry in entries}
        return self.without_hidden(path, found)

    def without_hidden(self, path: str, found: FolderEntries) -> FolderEntries:
        """Move the entries of a folder that the lease hides to `hidden`, and return the rest."""
        above = self._prefix + join(path, "")
        for name in [name for name in found if self._protects(above + name, write=False)]:
            self.hidden[join(path, name)] = found.pop(name)
        return found

    def present(self) -> bool:
        """False once the drive is unplugged, which leaves an empty mount point or nothing."""
        try:
            with os.scandir(self.descriptor) as entries:
                filled = any(entries)
            return filled and os.path.samestat(os.fstat(self.descriptor), os.stat(self.path))
        except OSError:
            return False

    def _check_access(self, path: str, *, write: bool) -> None:
        if path:
            check_relative(path)
        if self.fenced(path, write=write):
            raise PermissionError(errno.EACCES, "It is off limits", path)


def walk(
    scan: Callable[[str], FolderEntries], enter: Callable[[str], bool]
) -> Iterator[tuple[str, FolderEntries | OSError]]:
    """Yield each folder with its entries or its listing error. Parents come first, then by name."""
    waiting = [""]
    while waiting:
        folder = waiting.pop()
        try:
            entries = scan(folder)
        except OSError as error:
            if not folder:
                raise
            yield folder, error
            continue
        yield folder, entries
        inner = (join(folder, name) for name, type_ in entries.items() if type_ is EntryType.FOLDER)
        waiting += sorted(filter(enter, inner), reverse=True)


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def stamp_of(status: os.stat_result) -> str:
    """Return a string that changes whenever the file does, given real ctimes and inodes."""
    identity = f"{status.st_dev}:{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"
    return f"{identity} {status.st_ctime_ns}"


def identity_in(stamp: str) -> str:
    """Return the part of a stamp that all hard links of a file share."""
    return stamp.partition(" ")[0]


def folded(path: str) -> bytes:
    """Return a key that ignores case and Unicode form, as some file systems do."""
    if path.isascii():
        return path.lower().encode()
    caseless = unicodedata.normalize("NFD", path).upper().casefold()
    return unicodedata.normalize("NFD", caseless).encode(errors="surrogateescape")


def real_path(path: Path) -> Path:
    try:
        return Path(os.path.realpath(path))
    except ValueError:
        message = f"{str(path)!r} cannot be the name of a folder. Check the path."
        raise ArchiveError(ErrorCause.BAD_INPUT, message) from None


class ClosingDescriptor:
    """Like `contextlib.closing`. It is a class because a generator is too slow to use per file."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def __enter__(self) -> int:
        return self._descriptor

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)


def scratch_folder() -> str | None:
    """Return the folder for large temporary files. The usual /tmp is often in memory."""
    return os.environ.get("TMPDIR") or ("/var/tmp" if os.access("/var/tmp", os.W_OK) else None)


def refuse_nesting(source: Path, destination: Path) -> None:
    """Raise ArchiveError if one folder is inside the other.

    This compares folders and not names, so a bind mount or different case cannot hide an overlap.
    """
    both = _as_listed(source), _as_listed(destination)
    for inner, outer in (both, both[::-1]):
        for folder in (inner, *inner.parents):
            with suppress(OSError):
                if folder == outer or folder.samefile(outer):
                    raise ArchiveError(
                        ErrorCause.BAD_INPUT,
                        f"The source {source} and the destination {destination} overlap. "
                        "Choose a destination that is neither inside the source nor around it.",
                    )


def _as_listed(path: Path) -> Path:
    """Return the path as its folders list it. Some exFAT drivers give each spelling an inode."""
    listed = Path(path.anchor)
    for name in path.parts[1:]:
        with suppress(OSError):
            if (listed / name).exists() and name not in (names := os.listdir(listed)):
                name = next((each for each in names if folded(each) == folded(name)), name)
        listed /= name
    return listed


def _prefixes(root: Path, paths: Sequence[Path]) -> tuple[str, ...]:
    """Return the prefixes of these paths under `root`. An empty prefix matches everything."""
    if any(root.is_relative_to(path) for path in paths):
        return ("",)
    return tuple(f"{path.relative_to(root)}/" for path in paths if path.is_relative_to(root))


def _enter(parent: int, name: str, create: bool, mode: int) -> int:
    try:
        return os.open(name, _FOLDER, dir_fd=parent)
    except FileNotFoundError:
        if not create:
            raise
    with suppress(FileExistsError):
        os.mkdir(name, mode, dir_fd=parent)
    return os.open(name, _FOLDER, dir_fd=parent)


def _type_of(entry: os.DirEntry[str]) -> EntryType:
    if entry.is_file(follow_symlinks=False):
        return EntryType.FILE
    if entry.is_dir(follow_symlinks=False):
        return EntryType.FOLDER
    return EntryType.LINK if entry.is_symlink() else EntryType.SPECIAL
