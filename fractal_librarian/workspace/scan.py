"""Lists workspaces before and after a program runs, to protect paths and find what it wrote."""

import os
import secrets
import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from fractal_librarian.base.paths import within
from fractal_librarian.lease.decision import AUDIT_FOLDER
from fractal_librarian.lease.mission_state import Mission
from fractal_librarian.lease.paths import ReadPath
from fractal_librarian.sandbox.mechanisms import ConfinementError

MAX_GUARDED = 200
"""Each guarded path costs a mount and a descriptor."""

_OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Stamp(NamedTuple):
    """The parts of a file's status that change when the file does."""

    mode: int
    nlink: int
    size: int
    mtime_ns: int
    ctime_ns: int
    dev: int
    ino: int
    uid: int
    gid: int


Inode = tuple[int, int]
Listing = dict[str, tuple[int, ...]]
"""A folder's entries by name. Their stamps are plain tuples, which are much quicker to make."""

_fields_of = attrgetter(*(f"st_{name}" for name in Stamp._fields))


def stamp_of(status: os.stat_result) -> Stamp:
    return Stamp(*_fields_of(status))


@contextmanager
def opened_folder(path: str) -> Iterator[int]:
    """Open a folder without following a link anywhere in its path."""
    descriptor = ReadPath(Path(path), Path(path)).open_folder()
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def excluded_from(mission: Mission) -> set[str]:
    """Return the folders that are no part of a workspace, even if they are inside one."""
    return {*mission.lease.sources, *mission.lease.destinations, *mission.state.private}


@dataclass
class WorkspaceScan:
    tops: tuple[str, ...]
    listings: dict[str, Listing] = field(default_factory=dict)
    audits: dict[str, bool] = field(default_factory=dict)
    """Each entry with an audit folder's name, and whether it is a folder."""
    unread: set[str] = field(default_factory=set)
    _linked: dict[Inode, tuple[int, list[str]]] = field(default_factory=dict)

    @classmethod
    def take(
        cls, tops: Collection[str], excluded: Collection[str], checkpoint: Callable[[], None]
    ) -> "WorkspaceScan":
        """List every folder at or below `tops`, without following links."""
        free = {top for top in tops if not any(within(top, folder) for folder in excluded)}
        scan = cls(tuple(t for t in free if free.isdisjoint(map(str, Path(t).parents))))
        skipped = [os.path.split(path) for path in excluded]
        for top in scan.tops:
            # Each level keeps its folder open, so no link can be swapped into the path.
            levels = [(-1, iter([top]))]
            try:
                while levels:
                    parent, remaining = levels[-1]
                    if (folder := next(remaining, None)) is None:
                        _close(levels.pop()[0])
                        continue
                    checkpoint()
                    try:
                        levels.append((descriptor := _open(folder, parent), iter(())))
                        levels[-1] = (descriptor, iter(scan._list(folder, descriptor, skipped)))
                    except (FileNotFoundError, NotADirectoryError):
                        continue
                    except OSError:
                        scan.unread.add(folder)
            finally:
                for descriptor, _ in levels:
                    _close(descriptor)
        return scan

    def files(self, unlike: "WorkspaceScan | None" = None) -> Iterator[tuple[str, Stamp]]:
        """Yield each regular file, except in folders that `unlike` lists identically."""
        for folder, listing in self.listings.items():
            if unlike is None or unlike.listings.get(folder) != listing:
                for name, stamp in listing.items():
                    if stat.S_ISREG(stamp[0]):
                        yield os.path.join(folder, name), Stamp(*stamp)

    def same_as(self, other: "WorkspaceScan") -> bool:
        """Compare with another scan. A folder's time is ignored, as a lock file changes it."""
        if self.listings.keys() != other.listings.keys() or self.unread != other.unread:
            return False
        pairs = ((listing, other.listings[folder]) for folder, listing in self.listings.items())
        return all(a == b or _without_folder_times(a) == _without_folder_times(b) for a, b in pairs)

    def shared(self) -> list[str]:
        """Return the files that have a hard link outside the scanned folders."""
        return [p for links, names in self._linked.values() if links > len(names) for p in names]

    def guarded(self) -> tuple[str, ...]:
        """Return the paths to make read-only for a program.

        These are audit folders, unreadable folders, and files with a hard link outside the
        workspaces. Writing to such a file would also change it under its other name, which may be
        in a source. If there are too many paths, their parents are returned instead.
        """
        audits = (path for path, is_folder in self.audits.items() if is_folder)
        paths = {*self.shared(), *self.unread, *audits}
        while len(paths) > MAX_GUARDED:
            if not (deep := [p for p in paths if p not in self.tops]):
                raise ConfinementError("The lease has too many workspaces that cannot be checked.")
            depth = max(path.count("/") for path in deep)
            deepest = {path for path in deep if path.count("/") == depth}
            paths = (paths - deepest) | {os.path.dirname(path) for path in deepest}
        return tuple(sorted(paths))

    def locked(self) -> dict[str, int]:
        """Return the inode of each path that this account cannot read. Root can read them all."""
        found = {}
        for folder in self.unread:
            with suppress(OSError):
                found[folder] = os.lstat(folder).st_ino
        for folder, listing in self.listings.items() if os.geteuid() else ():
            for name in [n for n, it in listing.items() if not it[0] & stat.S_IRUSR]:
                stamp = Stamp(*listing[name])
                # A file with a second name may also be outside the workspaces.
                if stat.S_ISREG(stamp.mode) and stamp.nlink == 1:
                    found[os.path.join(folder, name)] = stamp.ino
        return found

    def written_since(self, before: "WorkspaceScan") -> int:
        """Estimate the bytes written: a file's growth, or its size if it is new or rewritten."""
        total, old = 0, _by_inode(before.files(unlike=self))
        for inode, (size, changed) in _by_inode(self.files(unlike=before)).items():
            if (was := old.get(inode, (0, 0))) != (size, changed):
                total += size - was[0] if size > was[0] else size
        return total

    def set_aside_audits_since(self, before: "WorkspaceScan") -> list[str]:
        """Rename each new audit folder, so that no archive mistakes it for its own records."""
        made = sorted(path for path, _ in self.audits.items() - before.audits.items())
        for path in map(Path, reversed(made)):  # inner ones first, while their paths are valid
            with opened_folder(str(path.parent)) as parent:
                if not (mode := os.fstat(parent).st_mode) & stat.S_IWUSR:
                    os.fchmod(parent, stat.S_IMODE(mode) | stat.S_IWUSR)
                aside = f"not-an-audit-{secrets.token_hex(4)}"
                os.rename(path.name, aside, src_dir_fd=parent, dst_dir_fd=parent)
        return made

    def _list(self, folder: str, descriptor: int, skipped: list[tuple[str, str]]) -> list[str]:
        """Record one folder's entries, and return its subfolders."""
        listing = _listing_of(descriptor)
        for above, name in skipped:
            if above == folder:
                listing.pop(name, None)
        self.listings[folder] = listing
        prefix, subfolders = folder.rstrip("/") + "/", []
        if AUDIT_FOLDER in "/".join(listing).lower():
            for name, fields in listing.items():
                if name.rstrip(". ").lower() == AUDIT_FOLDER:
                    self.audits[prefix + name] = stat.S_ISDIR(fields[0])
        for name in [n for n, it in listing.items() if it[0] & stat.S_IFDIR or it[1] > 1]:
            stamp = Stamp(*listing[name])
            if stat.S_ISDIR(stamp.mode):
                subfolders.append(prefix + name)
            elif stat.S_ISREG(stamp.mode):
                inode = (stamp.dev, stamp.ino)
                self._linked.setdefault(inode, (stamp.nlink, []))[1].append(prefix + name)
        return subfolders


def _listing_of(folder: int) -> Listing:
    listing, lstat = {}, os.lstat
    for name in os.listdir(folder):
        try:
            listing[name] = _fields_of(lstat(name, dir_fd=folder))
        except FileNotFoundError:
            continue
    return listing


def _open(folder: str, parent: int) -> int:
    if parent < 0:
        return ReadPath(Path(folder), Path(folder)).open_folder()
    return os.open(folder.rpartition("/")[2], _OPEN_FOLDER, dir_fd=parent)


def _close(descriptor: int) -> None:
    if descriptor >= 0:
        os.close(descriptor)


def _without_folder_times(listing: Listing) -> Listing:
    return {name: it[:1] if stat.S_ISDIR(it[0]) else it for name, it in listing.items()}


def _by_inode(files: Iterator[tuple[str, Stamp]]) -> dict[Inode, tuple[int, int]]:
    return {(stamp.dev, stamp.ino): (stamp.size, stamp.mtime_ns) for _, stamp in files}
