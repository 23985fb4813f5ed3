"""Disk space reserved in the state folder, so that an operator can act when the disk is full.

Revoking and pruning both write to the journal. They delete the reserve first and recreate as much
of it as fits afterwards, so that agents' calls never use the space.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

SIZE = 8 << 20
"""Pruning first copies the write-ahead log, of 4 MB or a little more, into the database."""

_FILE = "reserve"
_STEP = 128 << 10


def top_up(folder: Path) -> None:
    """Bring the reserve to its full size, unless that would itself fill the disk."""
    with suppress(OSError):
        if (missing := SIZE - _size(folder)) > 0 and shutil.disk_usage(folder).free > 2 * missing:
            _grow(folder, SIZE)


@contextmanager
def using_reserve(folder: Path) -> Iterator[None]:
    size_before = _size(folder)
    with suppress(OSError):
        (folder / _FILE).unlink()
    try:
        yield
    finally:
        with suppress(OSError):
            _grow(folder, size_before)
        top_up(folder)


def _size(folder: Path) -> int:
    try:
        return (folder / _FILE).stat().st_size
    except OSError:
        return 0


def _grow(folder: Path, size: int) -> None:
    """Grow in steps, so that a nearly full disk still gives a partial reserve."""
    if size:
        with open(
            os.open(folder / _FILE, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab", 0
        ) as file:
            for start in range(_size(folder), size, _STEP):
                if hasattr(os, "posix_fallocate"):
                    os.posix_fallocate(file.fileno(), start, _STEP)
                else:
                    file.write(os.urandom(_STEP))
