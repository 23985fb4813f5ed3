"""Disk space held back in the state folder, so that an operator can act when the disk is full.

Revoking and pruning both write to the journal. They delete the reserve first, and then take back
as much of it as there is room for, so that agents' calls never get to use it.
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
    held = _size(folder)
    with suppress(OSError):
        (folder / _FILE).unlink()
    try:
        yield
    finally:
        with suppress(OSError):
            _grow(folder, held)
        top_up(folder)


def _size(folder: Path) -> int:
    try:
        return (folder / _FILE).stat().st_size
    except OSError:
        return 0


def _grow(folder: Path, size: int) -> None:
    """In steps, so that a disk with less room still gives what it has."""
    if size:
        with open(
            os.open(folder / _FILE, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab", 0
        ) as file:
            for start in range(_size(folder), size, _STEP):
                if hasattr(os, "posix_fallocate"):
                    os.posix_fallocate(file.fileno(), start, _STEP)
                else:
                    file.write(os.urandom(_STEP))
