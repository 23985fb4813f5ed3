"""Bounds-checked access to part of a stream, and a parser for ISO media boxes.

Any offset or length from a file is safe to use. MP4, QuickTime, HEIF and CR3 files are made of
nested boxes.
"""

import io
from collections.abc import Iterator
from typing import BinaryIO

MAX_READ = 8 << 20
_LIMITED_READS = 2_000
_LIMITED_BYTES = 512 << 10


class NeedsIsolation(Exception):
    """Reading this file could hang or crash, so it must be done in a child process."""


class LimitedStream:
    """A stream that raises NeedsIsolation after more reading than an ordinary header needs."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._reads, self._bytes = stream, 0, 0
        self.seek = stream.seek

    def read(self, size: int) -> bytes:
        self._reads += 1
        self._bytes += size
        if self._reads > _LIMITED_READS or self._bytes > _LIMITED_BYTES:
            raise NeedsIsolation
        return self._stream.read(size)


class ByteRange:
    """`size` bytes of a stream, starting at `start`."""

    __slots__ = ("size", "start", "stream")

    def __init__(self, stream: BinaryIO, start: int, size: int) -> None:
        self.stream, self.start, self.size = stream, start, size

    @classmethod
    def of(cls, data: bytes) -> "ByteRange":
        """Return a range over bytes in memory."""
        return cls(io.BytesIO(data), 0, len(data))

    def read(self, offset: int = 0, size: int = MAX_READ) -> bytes:
        """Read up to `size` bytes, stopping at the end of the range or at `MAX_READ` bytes."""
        # This is every reader's inner loop, and comparisons are three times faster than min().
        if size > self.size - offset:
            size = self.size - offset
        if offset < 0 or size <= 0:
            return b""
        self.stream.seek(self.start + offset)
        return self.stream.read(size if size < MAX_READ else MAX_READ)

    def require_isolation(self) -> None:
        """Call this before work that might hang or crash, such as calling a library."""
        if isinstance(self.stream, LimitedStream):
            raise NeedsIsolation

    def part(self, offset: int, size: int | None = None) -> "ByteRange":
        """Return a smaller range, without reading anything."""
        room = self.size - offset if offset < self.size else 0
        return ByteRange(
            self.stream, self.start + offset, room if size is None or size > room else size
        )


def boxes(parent: ByteRange) -> Iterator[tuple[bytes, ByteRange]]:
    """Yield each box's type and unread body, stopping at the first malformed box."""
    for kind, offset, size in _box_headers(parent):
        body = parent.part(offset, size)
        # MP4 puts a version before a meta box's children, and QuickTime does not.
        versioned = kind == b"meta" and body.read(0, 4) == bytes(4)
        yield kind, body.part(4) if versioned else body


def cut_box(parent: ByteRange) -> bytes | None:
    """Return the type of the box that is longer than the rest of its parent, if there is one."""
    cut = (kind for kind, offset, size in _box_headers(parent) if offset + size > parent.size)
    return next(cut, None)


def _box_headers(parent: ByteRange) -> Iterator[tuple[bytes, int, int]]:
    offset = 0
    while len(head := parent.read(offset, 16)) >= 8:
        size, kind, header = int.from_bytes(head[:4]), head[4:8], 8
        if size == 1:
            size, header = int.from_bytes(head[8:]), 16
        elif size == 0:
            size = parent.size - offset
        if size < header:
            return
        yield kind, offset + header, size - header
        offset += size


def find_box(parent: ByteRange, *path: bytes) -> ByteRange:
    """Return the body of the first box along a path of types, or an empty range."""
    for wanted in path:
        parent = next((body for kind, body in boxes(parent) if kind == wanted), parent.part(0, 0))
    return parent
