"""Scan workspaces before and after a program runs, to protect paths and measure writes."""

import os
import secrets
import stat
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from fractal_librarian.base.paths import within
from fractal_librarian.lease.decision import AUDIT_FOLDER
from fractal_librarian.lease.paths import ReadPath
from fractal_librarian.sandbox.mechanisms import ConfinementError

MAX_GUARDED = 200
"""Each guarded path costs a mount and a descriptor."""

Inode = tuple[int, int]


@dataclass
class WorkspaceScan:
    workspaces: tuple[str, ...]
    files: dict[Inode, tuple[int, int]] = field(default_factory=dict)
    """Each file's size and modification time."""
    audits: dict[str, bool] = field(default_factory=dict)
    """Each entry with an audit folder's name, and whether it is a folder."""
    unread: set[str] = field(default_factory=set)
    _linked: dict[Inode, tuple[int, list[str]]] = field(default_factory=dict)

    @classmethod
    def take(
        cls, workspaces: Collection[str], excluded: Collection[str], checkpoint: Callable[[], None]
    ) -> "WorkspaceScan":
        free = {w for w in workspaces if not any(within(w, folder) for folder in excluded)}
        scan = cls(tuple(w for w in free if not any(within(w, o) for o in free - {w})))
        pending = list(scan.workspaces)
        while pending:
            checkpoint()
            folder = pending.pop()
            try:
                pending += scan._count(folder, excluded)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError:
                scan.unread.add(folder)
        return scan

    def guarded(self) -> tuple[str, ...]:
        """Return the paths to make read-only for a program.

        These are audit folders, unreadable folders, and files with a hard link outside the
        workspaces. Writing to such a file would also change it under its other name, which may be
        in a source. If there are too many paths, their parents are returned instead.
        """
        shared = (p for links, names in self._linked.values() if links > len(names) for p in names)
        paths = {*shared, *self.unread, *(p for p, is_folder in self.audits.items() if is_folder)}
        while len(paths) > MAX_GUARDED:
            if not (deep := [p for p in paths if p not in self.workspaces]):
                raise ConfinementError("The lease has too many workspaces that cannot be checked.")
            depth = max(path.count("/") for path in deep)
            deepest = {path for path in deep if path.count("/") == depth}
            paths = (paths - deepest) | {os.path.dirname(path) for path in deepest}
        return tuple(sorted(paths))

    def written_since(self, before: "WorkspaceScan") -> int:
        """Estimate the bytes written: a file's growth, or its size if it is new or rewritten."""
        total = 0
        for inode, (size, changed) in self.files.items():
            if (was := before.files.get(inode, (0, 0))) != (size, changed):
                total += size - was[0] if size > was[0] else size
        return total

    def set_aside_audits_since(self, before: "WorkspaceScan") -> list[str]:
        """Rename each new audit folder, so that no archive mistakes it for its own records."""
        made = sorted(path for path, _ in self.audits.items() - before.audits.items())
        for path in map(Path, reversed(made)):  # inner ones first, while their paths are valid
            parent = ReadPath(path.parent, path.parent).open_folder()
            try:
                if not (mode := os.fstat(parent).st_mode) & stat.S_IWUSR:
                    os.fchmod(parent, stat.S_IMODE(mode) | stat.S_IWUSR)
                aside = f"not-an-audit-{secrets.token_hex(4)}"
                os.rename(path.name, aside, src_dir_fd=parent, dst_dir_fd=parent)
            finally:
                os.close(parent)
        return made

    def _count(self, folder: str, excluded: Collection[str]) -> Iterator[str]:
        """Record one folder's files, and yield its subfolders."""
        with os.scandir(folder) as entries:
            for entry in entries:
                try:
                    status = entry.stat(follow_symlinks=False)
                except FileNotFoundError:
                    continue
                if entry.path in excluded:
                    continue
                if entry.name.rstrip(". ").lower() == AUDIT_FOLDER:
                    self.audits[entry.path] = stat.S_ISDIR(status.st_mode)
                if stat.S_ISDIR(status.st_mode):
                    yield entry.path
                elif stat.S_ISREG(status.st_mode):
                    inode = (status.st_dev, status.st_ino)
                    self.files[inode] = (status.st_size, status.st_mtime_ns)
                    if status.st_nlink > 1:
                        self._linked.setdefault(inode, (status.st_nlink, []))[1].append(entry.path)
