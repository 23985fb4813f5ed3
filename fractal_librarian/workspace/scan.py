"""A look through the workspaces: what in them must not change, and how much has."""

import os
import secrets
import stat
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from fractal_librarian.lease.decision import AUDIT_FOLDER, within
from fractal_librarian.lease.paths import ReadPath
from fractal_librarian.sandbox.mechanisms import Unconfinable

MOST_GUARDED = 200
"""Each guarded path costs a mount and a descriptor."""

Inode = tuple[int, int]


@dataclass
class Census:
    workspaces: tuple[str, ...]
    files: dict[Inode, tuple[int, int]] = field(default_factory=dict)
    """Each file's size and time of change."""
    audits: dict[str, bool] = field(default_factory=dict)
    """Each entry with an audit folder's name, and whether it is a folder."""
    unread: set[str] = field(default_factory=set)
    _linked: dict[Inode, tuple[int, list[str]]] = field(default_factory=dict)

    @classmethod
    def take(
        cls, workspaces: Collection[str], fenced: Collection[str], checkpoint: Callable[[], None]
    ) -> "Census":
        free = {w for w in workspaces if not any(within(w, fence) for fence in fenced)}
        census = cls(tuple(w for w in free if not any(within(w, o) for o in free - {w})))
        waiting = list(census.workspaces)
        while waiting:
            checkpoint()
            folder = waiting.pop()
            try:
                waiting += census._count(folder, fenced)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError:
                census.unread.add(folder)
        return census

    def guarded(self) -> tuple[str, ...]:
        """Audit folders, folders that could not be checked, and files with a name elsewhere too.

        Writing to such a file would change it under its other name, which may be in a source.
        """
        shared = (p for links, names in self._linked.values() if links > len(names) for p in names)
        paths = {*shared, *self.unread, *(p for p, is_folder in self.audits.items() if is_folder)}
        while len(paths) > MOST_GUARDED:
            if not (deep := [p for p in paths if p not in self.workspaces]):
                raise Unconfinable("The lease has too many workspaces that cannot be checked.")
            depth = max(path.count("/") for path in deep)
            lifted = {path for path in deep if path.count("/") == depth}
            paths = (paths - lifted) | {os.path.dirname(path) for path in lifted}
        return tuple(sorted(paths))

    def written_since(self, before: "Census") -> int:
        """A file that grew counts by its growth; one that is new or rewritten, by its size."""
        total = 0
        for inode, (size, changed) in self.files.items():
            if (was := before.files.get(inode, (0, 0))) != (size, changed):
                total += size - was[0] if size > was[0] else size
        return total

    def set_aside_audits_since(self, before: "Census") -> list[str]:
        """Rename each new audit folder, so that no archive takes it for its own record."""
        made = sorted(path for path, _ in self.audits.items() - before.audits.items())
        for path in map(Path, reversed(made)):  # inner ones first, while their paths hold
            parent = ReadPath(path.parent, path.parent).open_folder()
            try:
                if not (mode := os.fstat(parent).st_mode) & stat.S_IWUSR:
                    os.fchmod(parent, stat.S_IMODE(mode) | stat.S_IWUSR)
                aside = f"not-an-audit-{secrets.token_hex(4)}"
                os.rename(path.name, aside, src_dir_fd=parent, dst_dir_fd=parent)
            finally:
                os.close(parent)
        return made

    def _count(self, folder: str, fenced: Collection[str]) -> Iterator[str]:
        """Count one folder's files, and give its folders."""
        with os.scandir(folder) as entries:
            for entry in entries:
                try:
                    status = entry.stat(follow_symlinks=False)
                except FileNotFoundError:
                    continue
                if entry.path in fenced:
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
