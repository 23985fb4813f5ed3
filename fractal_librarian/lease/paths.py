"""One name for each folder, on filesystems that accept several (exFAT, APFS, SMB).

The decision compares paths as text, so `PHOTOS` must become `Photos` where both open one folder,
and must stay as it is where they are two. Only the filesystem knows which, so it is asked.

From the path that an agent typed to a handle that opens exactly what was judged.
"""

import errno
import os
import re
import secrets
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Self
from unicodedata import normalize

from pydantic_core import core_schema

from fractal_librarian.lease.decision import Claim, within
from fractal_librarian.lease.terms import Access, Lease


def real_path(path: str | os.PathLike[str]) -> str:
    """An absolute path with no link in it, and each folder spelt as its parent lists it."""
    return as_listed(os.path.realpath(path))


def as_listed(real: str) -> str:
    """Costs one failed look-up a name where nothing is folded, and a listing where it is."""
    above = ""
    for name in real.split("/")[1:]:
        for other in _other_spellings(name):
            if os.access(f"{above}/{other}", os.F_OK):
                name = _listed_name(above, name)
                break
        above = f"{above}/{name}"
    return above


def _other_spellings(name: str) -> set[str]:
    others = {os.fsdecode(os.fsencode(name).swapcase()), name.rstrip(". ")}
    if not name.isascii():
        others |= {name.lower(), name.upper(), normalize("NFC", name), normalize("NFD", name)}
    return others - {name, ""}


def _listed_name(above: str, name: str) -> str:
    with suppress(OSError):
        if not os.path.isdir(path := f"{above}/{name}"):
            return name
        names = os.listdir(above or "/")
        if name in names:
            return name
        # Names first: some drivers give each spelling an inode number of its own.
        alike = [listed for listed in names if _folded(listed) == _folded(name)]
        if len(alike) == 1:
            return alike[0]
        status = os.lstat(path)
        for listed in alike or names:
            with suppress(OSError):
                if os.path.samestat(status, os.lstat(f"{above}/{listed}")):
                    return listed
    return name


def _folded(name: str) -> str:
    return normalize("NFD", name.rstrip(". ")).casefold()


_LONGEST_PATH = 4096
_NO_LINK = os.O_NOFOLLOW | os.O_CLOEXEC
# O_PATH passes through a folder that may be entered but not listed.
_PASS_THROUGH = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | _NO_LINK
_STAGED_NAME = re.compile(r"\.librarian-[0-9a-f]{16}\.partial")
_ABANDONED_AFTER_SECONDS = 600


def claim(typed: str, access: Access) -> Claim:
    """Resolve a path once. Nothing in it is expanded or decoded, here or later."""
    if not typed.startswith("/"):
        raise ValueError("must be a full path that begins with /")
    if "\0" in typed or len(os.fsencode(typed)) > _LONGEST_PATH:
        raise ValueError("is not a legal path")
    # `..` goes first, so that the answer cannot depend on what exists outside the roots.
    plain = os.path.normpath("/" + typed.lstrip("/"))
    return Claim(typed, real_path(plain), access)


@dataclass
class Claims:
    """The validation context that gathers every path in a call's arguments, however nested."""

    lease: Lease
    found: list[Claim] = field(default_factory=list)


@dataclass(frozen=True)
class Handle:
    """A path that the lease has judged.

    It is opened one component at a time, following no link. A link swapped in after the decision
    therefore fails the call, and leads nowhere.
    """

    access: ClassVar[Access]
    real: Path
    root: Path
    """Missing folders are made beneath this, and never the root itself: it may be unplugged."""

    @classmethod
    def under(cls, lease: Lease, judged: Claim) -> Self:
        roots = (root for root in lease.roots if within(judged.real, root))
        return cls(Path(judged.real), Path(max(roots, key=len, default=judged.real)))

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> core_schema.CoreSchema:
        def check(typed: object, info: core_schema.ValidationInfo[Claims]) -> Handle:
            if not isinstance(typed, str):
                raise ValueError("must be a path, as a string")
            info.context.found.append(judged := claim(typed, cls.access))
            return cls.under(info.context.lease, judged)

        return core_schema.with_info_plain_validator_function(check)

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: object) -> dict[str, Any]:
        return {"type": "string", "format": f"{cls.access}-path"}

    def __str__(self) -> str:
        return str(self.real)

    def stat(self) -> os.stat_result:
        with self._parent() as parent:
            return os.stat(self._name, dir_fd=parent, follow_symlinks=False)

    def open(self) -> BinaryIO:
        """Open a regular file for reading. Opening a FIFO or a device could hang, or act."""
        with self._parent() as parent:
            _require_regular(os.stat(self._name, dir_fd=parent, follow_symlinks=False))
            flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY | _NO_LINK
            descriptor = os.open(self._name, flags, dir_fd=parent)
            try:
                _require_regular(os.fstat(descriptor))
            except OSError:
                os.close(descriptor)
                raise
        return open(descriptor, "rb")

    def open_folder(self) -> int:
        """A descriptor of this folder, for the caller to close."""
        with self._parent() as parent:
            return os.open(self._name, os.O_RDONLY | os.O_DIRECTORY | _NO_LINK, dir_fd=parent)

    @property
    def _name(self) -> str:
        return self.real.name or "."

    @contextmanager
    def _parent(self, *, make: bool = False) -> Iterator[int]:
        here, reached = os.open("/", _PASS_THROUGH), Path("/")
        try:
            for part in self.real.parts[1:-1]:
                if make:
                    if reached.is_relative_to(self.root):
                        with suppress(FileExistsError):
                            os.mkdir(part, dir_fd=here)
                    reached /= part
                here, above = os.open(part, _PASS_THROUGH, dir_fd=here), here
                os.close(above)
            yield here
        except OSError as error:
            error.filename = str(self)
            raise
        finally:
            os.close(here)


class ReadPath(Handle):
    """A file or folder that the capability reads."""

    access = Access.READ


class CreatePath(Handle):
    """A place where the capability makes something new."""

    access = Access.CREATE

    def make_folder(self) -> None:
        if self.real != self.root:
            with self._parent(make=True) as parent, suppress(FileExistsError):
                os.mkdir(self._name, dir_fd=parent)

    def create(self, data: bytes) -> None:
        """Make a file whole or not at all. Raises FileExistsError if the name is taken."""
        with self._staged(data) as (parent, staged):
            try:
                os.link(staged, self._name, src_dir_fd=parent, dst_dir_fd=parent)
            except FileExistsError:
                raise
            except OSError:
                # exFAT has no links. Take the name first, then move the bytes onto it.
                os.close(os.open(self._name, os.O_CREAT | os.O_EXCL, 0o666, dir_fd=parent))
                os.rename(staged, self._name, src_dir_fd=parent, dst_dir_fd=parent)

    @contextmanager
    def _staged(self, data: bytes, mode: int | None = None) -> Iterator[tuple[int, str]]:
        if self.real == self.root:
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(self))
        staged = f".librarian-{secrets.token_hex(8)}.partial"
        with self._parent(make=True) as parent:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | _NO_LINK
            if (unnamed := _open_unnamed(parent)) is None:
                _remove_abandoned(parent)
            descriptor = (
                os.open(staged, flags, 0o666, dir_fd=parent) if unnamed is None else unnamed
            )
            try:
                with open(descriptor, "wb") as file:
                    if mode is not None:
                        with suppress(OSError):  # some file systems have no modes
                            os.fchmod(descriptor, mode)
                    file.write(data)
                    file.flush()
                    os.fsync(descriptor)
                    if unnamed is not None:
                        os.link(f"/proc/self/fd/{unnamed}", staged, dst_dir_fd=parent)
                yield parent, staged
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(staged, dir_fd=parent)


class WritePath(CreatePath):
    """A file or folder that the capability may change."""

    access = Access.WRITE

    def require_writable(self) -> None:
        """Refuse a read-only file. A rename over it would ask only its folder's permission."""
        with suppress(FileNotFoundError), self._parent() as parent:
            mode = os.stat(self._name, dir_fd=parent, follow_symlinks=False).st_mode
            if not (mode & 0o222 and os.access(self._name, os.W_OK, dir_fd=parent)):
                raise PermissionError(errno.EACCES, "The file is read-only")

    def replace(self, data: bytes) -> None:
        """Put a new file under this name. The old one's other hard links keep their bytes."""
        self.require_writable()
        try:
            mode = self.stat().st_mode & 0o777
        except FileNotFoundError:
            mode = None
        with self._staged(data, mode) as (parent, staged):
            os.rename(staged, self._name, src_dir_fd=parent, dst_dir_fd=parent)


def _open_unnamed(folder: int) -> int | None:
    """A file that vanishes if this process is killed. None where the system has no such files."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return os.open(".", os.O_TMPFILE | os.O_WRONLY | os.O_CLOEXEC, 0o666, dir_fd=folder)
    return None


def _remove_abandoned(folder: int) -> None:
    """Remove what killed writes left in a folder. A write in progress is too recent to match."""
    with suppress(OSError):
        listed = os.open(".", os.O_RDONLY | os.O_DIRECTORY | os.O_CLOEXEC, dir_fd=folder)
        try:
            for name in filter(_STAGED_NAME.fullmatch, os.listdir(listed)):
                changed = os.stat(name, dir_fd=listed, follow_symlinks=False).st_mtime
                if time.time() - changed > _ABANDONED_AFTER_SECONDS:
                    os.unlink(name, dir_fd=listed)
        finally:
            os.close(listed)


def _require_regular(status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file")
