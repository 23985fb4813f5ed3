"""Lists and walks leased folders. It never follows a link, and skips what is hidden."""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from fractal_librarian.lease.paths import ReadPath


def list_entries(folder: ReadPath, excluded: Sequence[Path]) -> list[tuple[str, os.stat_result]]:
    """Return the name and status of each entry in `folder`, sorted by name."""
    skipped = {path.name for path in excluded if path.parent == folder.real}
    found = []
    descriptor = folder.open_folder()
    try:
        for name in sorted(set(os.listdir(descriptor)) - skipped):
            with suppress(FileNotFoundError):
                status = os.stat(name, dir_fd=descriptor, follow_symlinks=False)
                if not folder.hides(name, status):
                    found.append((name, status))
    finally:
        os.close(descriptor)
    return found


@dataclass
class FileWalk:
    """Yields the full path and status of each regular file under `top`, and counts the rest."""

    top: ReadPath
    excluded: Sequence[Path]
    folders: int = 0
    skipped: int = 0
    """Links and special files."""
    unreadable: int = 0

    def __iter__(self) -> Iterator[tuple[str, os.stat_result]]:
        pending = [self.top]
        while pending:
            folder = pending.pop()
            try:
                entries = list_entries(folder, self.excluded)
            except OSError:
                if folder is self.top:
                    raise
                self.unreadable += 1
                continue
            for name, status in entries:
                if stat.S_ISREG(status.st_mode):
                    yield f"{folder}/{name}", status
                elif stat.S_ISDIR(status.st_mode):
                    self.folders += 1
                    pending.append(replace(folder, real=folder.real / name))
                else:
                    self.skipped += 1


def mtime_of(status: os.stat_result) -> str | None:
    """Return the modification time as local ISO 8601, or None if it is out of range."""
    try:
        moment = datetime.fromtimestamp(status.st_mtime, UTC).astimezone()
    except (ValueError, OverflowError):
        return None
    return moment.isoformat(timespec="seconds")
