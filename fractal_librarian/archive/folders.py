"""Sources and destinations. Every file is opened downward from the top, following no link."""

import errno
import os
import shutil
import stat
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from enum import Enum, auto
from pathlib import Path

from fractal_librarian.archive.errors import ArchiveError, Cause, explained, source_gone
from fractal_librarian.archive.records import SYSTEM_FOLDERS, check_relative
from fractal_librarian.archive.supervisor import Supervisor
from fractal_librarian.base.text import valid_text

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_GUARDED = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_MISSING = (errno.ENOENT, errno.ENODEV, errno.ENXIO, errno.ENOTCONN, errno.ESTALE)


class EntryType(Enum):
    FILE = auto()
    FOLDER = auto()
    LINK = auto()
    SPECIAL = auto()


Listing = dict[str, EntryType]


def open_regular(folder: int, name: str, flags: int = os.O_RDONLY) -> int:
    """Open one name in a folder; OSError unless it is a regular file. A new one is private."""
    descriptor = os.open(name, flags | _GUARDED, 0o600, dir_fd=folder)
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Not a regular file", name)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _unshare(folder: int, name: str) -> None:
    """Before a file with other hard links is changed, copy it: one of them may be an original."""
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


class Folder:
    """An open source or destination. Paths are relative to it, and "" is the folder itself."""

    def __init__(self, path: Path, supervisor: Supervisor, *, write: bool = False) -> None:
        self.path = real(path)
        self._unreadable = _fences(self.path, supervisor.fenced(write=False))
        self._unwritable = _fences(self.path, supervisor.fenced(write=True)) if write else ("",)
        if self.fenced("", write=write):
            raise PermissionError(errno.EACCES, "It is fenced off")
        self.descriptor = supervisor.open_folder(path, write=write)
        self._latest = ("", os.dup(self.descriptor))

    def __enter__(self) -> "Folder":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._latest[1])
        os.close(self.descriptor)

    def fenced(self, path: str, *, write: bool = False) -> bool:
        below = path + "/"
        return below.startswith(self._unreadable) or (write and below.startswith(self._unwritable))

    def inner(self, path: str, *, create: bool = False, mode: int = 0o700) -> int:
        """A folder's descriptor, valid until a call on this object for another folder."""
        self._admit(path, write=create)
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
        """The path's folder as `inner` gives it, made if `write`, and the name within it."""
        self._admit(path, write=write)
        folder, _, name = path.rpartition("/")
        same = folder == self._latest[0]
        return self._latest[1] if same else self.inner(folder, create=write), name

    def open(self, path: str, flags: int = os.O_RDONLY) -> int:
        folder, name = self.locate(path, write=flags != os.O_RDONLY)
        if flags != os.O_RDONLY and not flags & os.O_EXCL:
            _unshare(folder, name)
        return open_regular(folder, name, flags)

    def stat(self, path: str) -> os.stat_result | None:
        """None if nothing has this name."""
        try:
            folder, name = self.locate(path)
            return os.stat(name, dir_fd=folder, follow_symlinks=False)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def describe(self, path: str) -> str | None:
        """What identifies an entry that is not read: a link's target, or a file's size and time."""
        with suppress(OSError):
            folder, name = self.locate(path)
            status = os.stat(name, dir_fd=folder, follow_symlinks=False)
            if stat.S_ISLNK(status.st_mode):
                return f"-> {valid_text(os.readlink(name, dir_fd=folder))}"
            return f"{status.st_size}:{status.st_mtime_ns}"
        return None

    def has_left(self, path: str, description: str | None) -> bool:
        """Whether an entry is gone, or another file has its path. False if that cannot be told."""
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

    def scan(self, path: str) -> Listing:
        with os.scandir(self.inner(path)) as entries:
            return {entry.name: _type_of(entry) for entry in entries}

    def present(self) -> bool:
        """False once the drive is unplugged, which leaves an empty mount point or nothing."""
        try:
            with os.scandir(self.descriptor) as entries:
                filled = any(entries)
            return filled and os.path.samestat(os.fstat(self.descriptor), os.stat(self.path))
        except OSError:
            return False

    def _admit(self, path: str, *, write: bool) -> None:
        if path:
            check_relative(path)
        if self.fenced(path, write=write):
            raise PermissionError(errno.EACCES, "It is fenced off", path)


def walk(root: Folder, enter: Callable[[str], bool]) -> Iterator[tuple[str, Listing | OSError]]:
    """Each folder with its entries, or the error of listing it. Parents first, then by name."""
    waiting = [""]
    while waiting:
        folder = waiting.pop()
        try:
            entries = root.scan(folder)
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
    """Changes whenever the file does, if the file system keeps ctimes and inodes."""
    identity = f"{status.st_dev}:{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"
    return f"{identity} {status.st_ctime_ns}"


def identity_in(stamp: str) -> str:
    """The part of a stamp that is the same for all hard links of a file, whenever it was taken."""
    return stamp.partition(" ")[0]


def folded(path: str) -> bytes:
    """Equal for paths that some file system treats as the same, by case or by Unicode form."""
    if path.isascii():
        return path.lower().encode()
    caseless = unicodedata.normalize("NFD", path).upper().casefold()
    return unicodedata.normalize("NFD", caseless).encode(errors="surrogateescape")


def real(path: Path) -> Path:
    try:
        return Path(os.path.realpath(path))
    except ValueError:
        message = f"{str(path)!r} cannot be the name of a folder. Check the path."
        raise ArchiveError(Cause.BAD_INPUT, message) from None


def open_source(path: Path, supervisor: Supervisor) -> Folder:
    """Open a source for reading. SOURCE_GONE if it is missing or has no files.

    A wiped card cannot be told from the empty mount point of one that is unplugged.
    """
    with explained(path), ExitStack() as on_failure:
        try:
            source = on_failure.enter_context(Folder(path, supervisor))
            if _is_empty(source):
                raise source_gone(path)
        except OSError as error:
            if error.errno in _MISSING:
                raise source_gone(path) from error
            raise
        on_failure.pop_all()
        return source


def _is_empty(source: Folder) -> bool:
    listings = walk(source, lambda path: path.rpartition("/")[2] not in SYSTEM_FOLDERS)
    return all(
        isinstance(entries, dict) and set(entries.values()) <= {EntryType.FOLDER}
        for _, entries in listings
    )


class Closing:
    """Like `contextlib.closing`. A class, since a generator costs too much once a file."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def __enter__(self) -> int:
        return self._descriptor

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)


def refuse_nesting(source: Path, destination: Path) -> None:
    """Compares folders, not names, so that a bind mount or another case does not hide it."""
    both = _as_listed(source), _as_listed(destination)
    for inner, outer in (both, both[::-1]):
        for folder in (inner, *inner.parents):
            with suppress(OSError):
                if folder == outer or folder.samefile(outer):
                    raise ArchiveError(
                        Cause.BAD_INPUT,
                        f"The source {source} and the destination {destination} overlap. "
                        "Choose a destination that is neither inside the source nor around it.",
                    )


def _as_listed(path: Path) -> Path:
    """The path as its folders list it. Some exFAT drivers give each spelling its own inode."""
    listed = Path(path.anchor)
    for name in path.parts[1:]:
        with suppress(OSError):
            if (listed / name).exists() and name not in (names := os.listdir(listed)):
                name = next((each for each in names if folded(each) == folded(name)), name)
        listed /= name
    return listed


def _fences(root: Path, fences: Sequence[Path]) -> tuple[str, ...]:
    """Prefixes of the fenced paths under `root`; the empty prefix fences everything."""
    if any(root.is_relative_to(fence) for fence in fences):
        return ("",)
    return tuple(f"{fence.relative_to(root)}/" for fence in fences if fence.is_relative_to(root))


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
