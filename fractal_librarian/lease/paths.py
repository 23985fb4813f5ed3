"""Resolve the paths that agents send, and open exactly the paths that the lease allowed.

A capability declares a parameter as `ReadPath`, `CreatePath` or `WritePath`. Validation resolves
the typed path once, and adds it to a `PathCollector` for the lease to decide on. The capability
then receives a `LeasedPath`, which opens that resolved path without following links. If a link is
swapped in after the decision, the call fails and cannot escape the roots.
"""

import errno
import fnmatch
import os
import re
import secrets
import shutil
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Generic, Self, TypeVar

from pydantic_core import core_schema

from fractal_librarian.base.paths import holding, real_path
from fractal_librarian.lease.decision import PathAccess
from fractal_librarian.lease.protected_files import ProtectedFiles
from fractal_librarian.lease.protection import Protection
from fractal_librarian.lease.terms import Access, Lease

_MAX_PATH_BYTES = 4096
_MAX_PATHS = 10_000
_NO_LINK = os.O_NOFOLLOW | os.O_CLOEXEC
# O_PATH passes through a folder that may be entered but not listed.
_PASS_THROUGH = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | _NO_LINK
_STAGED_NAME = re.compile(r"\.librarian-[0-9a-f]{16}\.partial")
_ABANDONED_AFTER_SECONDS = 600

PathT = TypeVar("PathT", bound="LeasedPath")


class RelativePathError(ValueError):
    """A path does not begin with /."""


def resolve_access(typed: str, access: Access) -> PathAccess:
    """Resolve a typed path. `~`, variables and escapes are never expanded, here or later."""
    if not typed.startswith("/"):
        raise RelativePathError("must be a full path that begins with /")
    if "\0" in typed or len(os.fsencode(typed)) > _MAX_PATH_BYTES:
        raise ValueError("is not a legal path")
    # Collapse `..` first, so that the result cannot depend on what exists outside the roots.
    plain = os.path.normpath("/" + typed.lstrip("/"))
    return PathAccess(typed, real_path(plain), access)


@dataclass
class PathCollector:
    """The validation context that collects every path in a call's arguments, at any depth."""

    lease: Lease
    found: list[PathAccess] = field(default_factory=list)


@dataclass(frozen=True)
class LeasedPath:
    """A path that the lease has checked. It is opened one component at a time."""

    access: ClassVar[Access]
    real: Path
    root: Path
    """Missing folders are created below this. The root never is, because it may be unplugged."""
    typed: str = field(default="", compare=False)
    protected: ProtectedFiles | None = field(default=None, compare=False, repr=False)

    @classmethod
    def resolve(cls, typed: str) -> PathAccess:
        return resolve_access(typed, cls.access)

    @classmethod
    def under(cls, lease: Lease, resolved: PathAccess) -> Self:
        root = Path(max(holding(resolved.real, lease.roots), key=len, default=resolved.real))
        return cls(Path(resolved.real), root, resolved.typed, ProtectedFiles(lease))

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> core_schema.CoreSchema:
        def check(typed: object, info: core_schema.ValidationInfo[PathCollector]) -> LeasedPath:
            if not isinstance(typed, str):
                raise ValueError("must be a path, as a string")
            info.context.found.append(resolved := cls.resolve(typed))
            return cls.under(info.context.lease, resolved)

        return core_schema.with_info_plain_validator_function(check)

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: object) -> dict[str, Any]:
        return {"type": "string", "format": f"{cls.access}-path"}

    def __str__(self) -> str:
        return str(self.real)

    def stat(self) -> os.stat_result:
        with self._parent() as parent:
            return os.stat(self._name, dir_fd=parent, follow_symlinks=False)

    def hides(self, name: str, status: os.stat_result) -> bool:
        """Return whether the lease hides this entry of the folder."""
        path = os.path.join(self.real, name)
        return self.protected is not None and self.protected.of(path, status) is Protection.HIDDEN

    def link_target(self) -> str:
        with self._parent() as parent:
            return os.readlink(self._name, dir_fd=parent)

    def open(self) -> BinaryIO:
        """Open a regular file for reading. A FIFO or a device could hang or have side effects."""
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
        """Return a descriptor of this folder. The caller must close it."""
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


class ReadPath(LeasedPath):
    """A file or folder that the capability reads."""

    access = Access.READ


class CreatePath(LeasedPath):
    """A path at which the capability creates a new file or folder."""

    access = Access.CREATE

    def make_folder(self, mode: int = 0o777) -> None:
        if self.real != self.root:
            with self._parent(make=True) as parent, suppress(FileExistsError):
                os.mkdir(self._name, mode, dir_fd=parent)

    def create_link(self, target: str) -> None:
        with self._parent(make=True) as parent:
            os.symlink(target, self._name, dir_fd=parent)

    def create(self, data: bytes | Iterable[bytes], like: os.stat_result | None = None) -> None:
        """Create a file atomically. Raise FileExistsError if the name is taken.

        With `like`, the file gets that mode and those times.
        """
        with self._staged(data, like.st_mode & 0o777 if like else None) as (parent, staged):
            if like:
                times = like.st_atime_ns, like.st_mtime_ns
                with suppress(OSError):  # some shares refuse to set times
                    os.utime(staged, ns=times, dir_fd=parent, follow_symlinks=False)
            try:
                os.link(staged, self._name, src_dir_fd=parent, dst_dir_fd=parent)
            except FileExistsError:
                raise
            except OSError:
                # exFAT has no links. Reserve the name first, then rename onto it.
                os.close(os.open(self._name, os.O_CREAT | os.O_EXCL, 0o666, dir_fd=parent))
                os.rename(staged, self._name, src_dir_fd=parent, dst_dir_fd=parent)

    @contextmanager
    def _staged(
        self, data: bytes | Iterable[bytes], mode: int | None = None
    ) -> Iterator[tuple[int, str]]:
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
                    file.writelines([data] if isinstance(data, bytes) else data)
                    file.flush()
                    os.fsync(descriptor)
                    if unnamed is not None:
                        os.link(f"/proc/self/fd/{unnamed}", staged, dst_dir_fd=parent)
                yield parent, staged
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(staged, dir_fd=parent)


class TargetPath(CreatePath):
    """A new name, or a folder for new names that the capability checks with `Call.paths`.

    Undo then saves only those names, and not all that the folder already holds.
    """

    @classmethod
    def resolve(cls, typed: str) -> PathAccess:
        resolved = super().resolve(typed)
        return replace(resolved, only_holds_targets=os.path.isdir(resolved.real))


class WritePath(CreatePath):
    """A file or folder that the capability may change."""

    access = Access.WRITE

    def require_writable(self) -> None:
        """Raise PermissionError for a read-only file, which a rename would silently replace."""
        with suppress(FileNotFoundError), self._parent() as parent:
            mode = os.stat(self._name, dir_fd=parent, follow_symlinks=False).st_mode
            if not (mode & 0o222 and os.access(self._name, os.W_OK, dir_fd=parent)):
                raise PermissionError(errno.EACCES, "The file is read-only")

    def replace(self, data: bytes) -> None:
        """Replace the file atomically. Other hard links to the old file keep the old content."""
        self.require_writable()
        try:
            mode = self.stat().st_mode & 0o777
        except FileNotFoundError:
            mode = None
        with self._staged(data, mode) as (parent, staged):
            os.rename(staged, self._name, src_dir_fd=parent, dst_dir_fd=parent)


class EntryPath(WritePath):
    """A name that the capability moves or deletes. If it is a link, the link itself is meant."""

    @classmethod
    def resolve(cls, typed: str) -> PathAccess:
        resolved = super().resolve(typed)
        folder, name = os.path.split(os.path.normpath("/" + typed.lstrip("/")))
        entry = os.path.join(real_path(folder), name)
        return replace(resolved, real=entry) if os.path.islink(entry) else resolved

    def move(self, to: CreatePath, rename: Callable[[int, str, int, str], None]) -> None:
        """Call `rename` with both folders and names, after creating the folders above `to`."""
        with self._parent() as old, to._parent(make=True) as new:
            rename(old, self._name, new, to._name)

    def set_aside(self, name: str) -> None:
        """Give the entry another name in its folder, even if the folder is not writable."""
        folder = ReadPath(self.real.parent, self.root).open_folder()
        try:
            if not (mode := os.fstat(folder).st_mode) & stat.S_IWUSR:
                os.fchmod(folder, stat.S_IMODE(mode) | stat.S_IWUSR)
            os.rename(self._name, name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            os.close(folder)

    def delete(self) -> None:
        """Delete a file, a link, or a folder with everything in it."""
        is_folder = stat.S_ISDIR(self.stat().st_mode)
        with self._parent() as parent:
            (shutil.rmtree if is_folder else os.unlink)(self._name, dir_fd=parent)


@dataclass(frozen=True)
class PathList(Generic[PathT]):
    """An argument that is one path, a list of paths, or a path with * or ? in its last name.

    Wildcards are expanded before the decision, so the lease checks each path that will be used.
    """

    kind: ClassVar[type[LeasedPath]]
    access: ClassVar[Access]
    paths: tuple[PathT, ...]
    is_single: bool
    """Whether the argument was one plain path."""

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> core_schema.CoreSchema:
        def check(given: object, info: core_schema.ValidationInfo[PathCollector]) -> object:
            listed: list[Any] = given if isinstance(given, list) else [given]
            lease = info.context.lease
            if not (listed and all(isinstance(typed, str) for typed in listed)):
                raise ValueError("must be a path or a list of paths, as strings")
            expanded = (path for typed in listed for path in cls._expand(lease, typed))
            found = list(islice(expanded, _MAX_PATHS + 1))
            if len(found) > _MAX_PATHS:
                raise ValueError(f"names more than {_MAX_PATHS:,} paths. Use several calls")
            info.context.found += found
            paths: Any = tuple(dict.fromkeys(cls.kind.under(lease, path) for path in found))
            return cls(paths, isinstance(given, str) and not _has_wildcard(given))

        return core_schema.with_info_plain_validator_function(check)

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: object) -> dict[str, Any]:
        one = cls.kind.__get_pydantic_json_schema__()
        return {"anyOf": [one, {"type": "array", "items": one}]}

    @classmethod
    def _expand(cls, lease: Lease, typed: str) -> list[PathAccess]:
        literal, matches = cls.kind.resolve(typed), []
        folder, pattern = os.path.split(literal.real)
        if _has_wildcard(typed) and holding(folder, lease.roots):
            protected = ProtectedFiles(lease)
            with suppress(OSError):
                for name in sorted(fnmatch.filter(os.listdir(folder), pattern.replace("[", "[[]"))):
                    path = os.path.join(folder, name)
                    dotted = name.startswith(".") and not pattern.startswith(".")
                    if not dotted and protected.of(path) is not Protection.HIDDEN:
                        # A refusal shows `typed`, which must not reveal a name.
                        matches.append(replace(cls.kind.resolve(path), typed=typed))
        return matches or [literal]


class ReadPaths(PathList[ReadPath]):
    kind, access = ReadPath, Access.READ


class EntryPaths(PathList[EntryPath]):
    kind, access = EntryPath, Access.WRITE


def _has_wildcard(typed: str) -> bool:
    return bool(re.search(r"[*?][^/]*$", typed)) and not os.path.lexists(typed)


def _open_unnamed(folder: int) -> int | None:
    """Open a file that vanishes if this process is killed. Return None if unsupported."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return os.open(".", os.O_TMPFILE | os.O_WRONLY | os.O_CLOEXEC, 0o666, dir_fd=folder)
    return None


def _remove_abandoned(folder: int) -> None:
    """Remove the partial files of killed writes. A write in progress is too recent to match."""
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
