"""Find what a lease's `hidden` and `read_only` patterns protect on the disk.

A pattern names paths, but a file can also be reached through a hard link or through the folder that
holds it. This module looks those up, so that the decision itself needs no I/O.
"""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from fractal_librarian.base.paths import holding
from fractal_librarian.lease.decision import PathAccess
from fractal_librarian.lease.protection import Protection, names_to_check, protection_of
from fractal_librarian.lease.terms import Access, Lease

Inode = tuple[int, int]


class ProtectedFiles:
    """Answers for one call. It walks the roots only when it meets a file with several names."""

    def __init__(self, lease: Lease, checkpoint: Callable[[], None] = lambda: None) -> None:
        self._lease = lease
        self._checkpoint = checkpoint
        self.unlisted: set[str] = set()
        """The folders that could not be listed, and so may hold anything."""

    def of(self, real: str, status: os.stat_result | None = None) -> Protection | None:
        """Return a path's protection. Anything but a regular file is matched as a folder."""
        if not (self._lease.hidden or self._lease.read_only):
            return None
        status = status or _status(real)
        if not (status and stat.S_ISREG(status.st_mode)):
            return protection_of(self._lease, real, is_folder=True)
        linked = self._lease.hidden and status.st_nlink > 1
        if linked and self._linked.get((status.st_dev, status.st_ino)) is Protection.HIDDEN:
            return Protection.HIDDEN
        return protection_of(self._lease, real)

    def examine(self, path: PathAccess, *, recursive: bool = False) -> PathAccess:
        """Add what the disk shows to an access. A change to a folder is always recursive."""
        lease = self._lease
        if not ((lease.hidden or lease.read_only) and holding(path.real, lease.roots)):
            return path
        found = {self.of(path.real)}
        if path.typed.startswith("/"):  # It may go through a link that has a protected name.
            found.add(self.of(os.path.normpath("/" + path.typed.lstrip("/"))))
        held: set[Protection | None] = set()
        is_folder = os.path.isdir(path.real) and not os.path.islink(path.real)
        if is_folder and (recursive or path.access is Access.WRITE):
            held.update(self.under([path.real]).values())
        return replace(path, protection=_strictest(found), holds=_strictest(held))

    def under(self, folders: Iterable[str]) -> dict[str, Protection]:
        """Return the outermost protected paths in these folders, and their other hard links."""
        folders = tuple(folders)
        found = self.named_in(folders)
        for entry in self._files_in(folders) if self._linked else ():
            status = _status(entry.path)
            protection = status and self._linked.get((status.st_dev, status.st_ino))
            by_name = protection and protection_of(self._lease, entry.path)
            if protection and by_name not in (protection, Protection.HIDDEN):
                found[entry.path] = protection
        return found

    def named_in(self, folders: tuple[str, ...]) -> dict[str, Protection]:
        """Return the outermost paths in these folders that a pattern matches."""
        return dict(self._named if folders == self._lease.roots else self._find(folders))

    @cached_property
    def _named(self) -> dict[str, Protection]:
        return dict(self._find(self._lease.roots))

    @cached_property
    def _linked(self) -> dict[Inode, Protection]:
        """The protected files that have more than one name."""
        linked: dict[Inode, Protection] = {}
        for top, protection in self._named.items():
            for path in (top, *(entry.path for entry in self._files_in([top]))):
                status = _status(path)
                if status and stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
                    inode = status.st_dev, status.st_ino
                    if linked.get(inode) is not Protection.HIDDEN:
                        linked[inode] = protection
        return linked

    def _find(self, folders: Iterable[str]) -> Iterator[tuple[str, Protection]]:
        lease = self._lease
        if not (lease.hidden or lease.read_only):
            return
        pending = [(top, protection_of(lease, top, is_folder=True)) for top in set(folders)]
        yield from ((top, protection) for top, protection in pending if protection)
        while pending:
            folder, outer = pending.pop()
            if outer is Protection.HIDDEN or (outer and not lease.hidden):
                continue
            entries, inner = self._entries(folder), {}
            for name in names_to_check(lease, list(entries)):
                path, is_file = entries[name].path, entries[name].is_file(follow_symlinks=False)
                protection = protection_of(lease, path, is_folder=not is_file)
                if protection and protection is not outer:
                    inner[name] = protection
                    yield path, protection
            pending += [
                (entry.path, inner.get(name, outer))
                for name, entry in entries.items()
                if entry.is_dir(follow_symlinks=False)
            ]

    def _files_in(self, folders: Iterable[str]) -> Iterator[os.DirEntry[str]]:
        pending = [folder for folder in folders if not os.path.islink(folder)]
        while pending:
            for entry in self._entries(pending.pop()).values():
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                else:
                    yield entry

    def _entries(self, folder: str) -> dict[str, os.DirEntry[str]]:
        self._checkpoint()
        try:
            with os.scandir(folder) as entries:
                return {entry.name: entry for entry in entries}
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError:
            self.unlisted.add(folder)
            return {}


def _status(path: str) -> os.stat_result | None:
    with suppress(OSError):
        return os.lstat(path)
    return None


def _strictest(found: set[Protection | None]) -> Protection | None:
    return next((protection for protection in Protection if protection in found), None)
