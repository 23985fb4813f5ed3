"""Append-only logs with one line of JSON for each record.

A record counts only once its newline is written. A crash can leave an incomplete last line, so
reading ignores it and the next append removes it. The caller opens, locks and syncs the file.
"""

import os
from collections.abc import Iterable, Iterator

from fractal_librarian.base import files

_BLOCK_BYTES = 1 << 16


def complete_lines(lines: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    """Yield each line that ends with a newline, and its number counting from 1."""
    for number, line in enumerate(lines, 1):
        if line.endswith(b"\n"):
            yield number, line


def append(descriptor: int, lines: bytes) -> None:
    """Append complete lines to a log that was opened with O_RDWR and O_APPEND."""
    size = os.fstat(descriptor).st_size
    if size and os.pread(descriptor, 1, size - 1) != b"\n":
        os.ftruncate(descriptor, _end_of_last_line(descriptor, size))
    files.write_all(descriptor, lines)


def _end_of_last_line(descriptor: int, size: int) -> int:
    for start in reversed(range(0, size, _BLOCK_BYTES)):
        if (newline := os.pread(descriptor, _BLOCK_BYTES, start).rfind(b"\n")) >= 0:
            return start + newline + 1
    return 0
