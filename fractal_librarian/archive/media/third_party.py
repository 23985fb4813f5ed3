"""Streams for third-party readers, which may log, warn or raise any exception."""

import io
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from fractal_librarian.archive.media.binary import ByteRange
from fractal_librarian.archive.media.tags import DamagedMedia

# Pillow loads a whole WebP to read its header.
_MAX_PICTURE_BYTES = 256 << 20


class _LibraryInput(io.RawIOBase):
    """Remembers I/O errors, which a library might ignore or report as bad data."""

    def __init__(self, file: ByteRange) -> None:
        self._file, self._position = file, 0
        self.io_error: OSError | None = None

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
            self.io_error = error
            raise
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


@contextmanager
def library_stream(file: ByteRange) -> Iterator[BinaryIO]:
    """Yield a stream for a library. Its errors become DamagedMedia, but I/O errors stay OSError."""
    raw = _LibraryInput(file)
    try:
        yield io.BufferedReader(raw)
    except Exception as error:
        raise DamagedMedia from error
    finally:
        if raw.io_error:
            raise raw.io_error


@contextmanager
def pillow_stream(file: ByteRange) -> Iterator[BinaryIO]:
    """Like `library_stream`, but silence Pillow, and reject a file too large for memory."""
    if file.size > _MAX_PICTURE_BYTES:
        raise DamagedMedia(
            f"it is over {_MAX_PICTURE_BYTES >> 20} MiB, too large to read as a picture"
        )
    # The filter is permanent, because catch_warnings is not thread-safe.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    logging.getLogger("PIL").setLevel(logging.CRITICAL)
    with library_stream(file) as stream:
        yield stream
