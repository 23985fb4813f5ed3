"""Random access to part of a stream, safe against any offset or length that a file may claim.

The nested boxes of which MP4, QuickTime, HEIF and CR3 files are made.
"""

import io
from collections.abc import Iterator
from typing import BinaryIO

LARGEST_READ = 8 << 20
_TRIAL_READS = 2_000
_TRIAL_BYTES = 512 << 10


class Unusual(Exception):
    """The file needs more than a `Trial` allows, so it must be read by a process of its own."""


class Trial:
    """A stream that allows only as much reading as an ordinary file's header needs."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._reads, self._bytes = stream, 0, 0
        self.seek = stream.seek

    def read(self, size: int) -> bytes:
        self._reads += 1
        self._bytes += size
        if self._reads > _TRIAL_READS or self._bytes > _TRIAL_BYTES:
            raise Unusual
        return self._stream.read(size)


class Span:
    """`size` bytes of a stream, from `start`."""

    __slots__ = ("size", "start", "stream")

    def __init__(self, stream: BinaryIO, start: int, size: int) -> None:
        self.stream, self.start, self.size = stream, start, size

    @classmethod
    def of(cls, data: bytes) -> "Span":
        """Span bytes that are already in memory."""
        return cls(io.BytesIO(data), 0, len(data))

    def read(self, offset: int = 0, size: int = LARGEST_READ) -> bytes:
        """Read up to `size` bytes: fewer at the span's end, and never over `LARGEST_READ`."""
        # Every reader's inner loop: comparisons cost a third of what min() does.
        if size > self.size - offset:
            size = self.size - offset
        if offset < 0 or size <= 0:
            return b""
        self.stream.seek(self.start + offset)
        return self.stream.read(size if size < LARGEST_READ else LARGEST_READ)

    def end_trial(self) -> None:
        """Call this before work that might hang or crash, such as any library's."""
        if isinstance(self.stream, Trial):
            raise Unusual

    def part(self, offset: int, size: int | None = None) -> "Span":
        """Narrow the span, reading nothing."""
        room = self.size - offset if offset < self.size else 0
        return Span(self.stream, self.start + offset, room if size is None or size > room else size)


def boxes(parent: Span) -> Iterator[tuple[bytes, Span]]:
    """Yield each box's type and unread body, as far as the boxes make sense."""
    offset = 0
    while len(head := parent.read(offset, 16)) >= 8:
        size, kind, header = int.from_bytes(head[:4]), head[4:8], 8
        if size == 1:
            size, header = int.from_bytes(head[8:]), 16
        elif size == 0:
            size = parent.size - offset
        if size < header:
            return
        body = parent.part(offset + header, size - header)
        # MP4 puts a version before a meta box's children, and QuickTime does not.
        versioned = kind == b"meta" and body.read(0, 4) == bytes(4)
        yield kind, body.part(4) if versioned else body
        offset += size


def descend(parent: Span, *path: bytes) -> Span:
    """Find the body of the first box along a path of types; empty if there is none."""
    for wanted in path:
        parent = next((body for kind, body in boxes(parent) if kind == wanted), parent.part(0, 0))
    return parent
