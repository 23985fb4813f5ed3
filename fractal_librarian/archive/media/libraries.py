"""Lend a file to a third-party reader, which may log, warn, or raise anything at all."""

import io
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from fractal_librarian.archive.media.binary import Span
from fractal_librarian.archive.media.tags import Damaged

# Pillow loads a whole WebP to read its header.
_LARGEST_PICTURE = 256 << 20


class _Loan(io.RawIOBase):
    """Remembers the disk's own errors, which a library would swallow or pass off as bad data."""

    def __init__(self, file: Span) -> None:
        self._file, self._position = file, 0
        self.fault: OSError | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        try:
            data = self._file.read(self._position, len(buffer))
        except OSError as error:
            self.fault = error
            raise
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


@contextmanager
def lend(file: Span) -> Iterator[BinaryIO]:
    """Give a stream for a library to read. Its failure is `Damaged`; the disk's stays OSError."""
    loan = _Loan(file)
    try:
        yield io.BufferedReader(loan)
    except Exception as error:
        raise Damaged from error
    finally:
        if loan.fault:
            raise loan.fault


@contextmanager
def lend_picture(file: Span) -> Iterator[BinaryIO]:
    """`lend`, for Pillow: silenced, and only a file that fits in memory."""
    if file.size > _LARGEST_PICTURE:
        raise Damaged(f"it is over {_LARGEST_PICTURE >> 20} MiB, too large to read as a picture")
    # Set for good, since catch_warnings is not safe among threads.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    logging.getLogger("PIL").setLevel(logging.CRITICAL)
    with lend(file) as stream:
        yield stream
