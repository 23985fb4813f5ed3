"""Observe many files in parallel worker processes.

Files are sent to the workers in batches from one folder. If a worker crashes or hangs, its batch is
retried one file at a time. The file that caused it is still hashed, but gets no metadata. A hard
disk gets only one worker, because parallel reads slow it down.
"""

import os
import selectors
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby, islice
from zoneinfo import ZoneInfo

from fractal_librarian.archive import disk, isolation
from fractal_librarian.archive.errors import ArchiveError, ErrorCause, reason_of
from fractal_librarian.archive.folders import OpenFolder
from fractal_librarian.archive.media.binary import NeedsIsolation
from fractal_librarian.archive.media.reader import READ_FAILED, read_in_process, read_media
from fractal_librarian.archive.records import Observation, decode, encode
from fractal_librarian.archive.scan.observe import ReadMedia, observe, observe_member, unreadable
from fractal_librarian.archive.sources import file_of
from fractal_librarian.archive.zips import LatestZip

# Up to this many files are read without starting a worker, unless they are unusual or large.
MAX_IN_PROCESS = 128

_LARGE_BYTES = 16 << 20
_MAX_BATCH = 64
_MAX_READERS = 4
# Batches sent to a reader at once, so that it has work while its last reply is being stored.
_BATCHES_AHEAD = 3


@dataclass(frozen=True)
class ReaderPool:
    source: OpenFolder
    zone: ZoneInfo | None
    tick: Callable[[], None]
    _zips: LatestZip = field(default_factory=LatestZip, init=False)

    def observe(self, paths: Iterable[str], count: int) -> Generator[list[Observation], None, None]:
        """Yield batches of observations in any order. The caller must close the generator."""
        with closing(self._zips):
            if count > MAX_IN_PROCESS:
                yield from self._observe_in_workers(_batches(paths, count))
                return
            deferred = []
            for path in paths:
                if seen := self._try_in_process(path):
                    yield [seen]
                else:
                    deferred.append([path])
            if deferred:
                yield from self._observe_in_workers(iter(deferred))

    def _try_in_process(self, path: str) -> Observation | None:
        with suppress(OSError):  # Opening the file will report the same error.
            if (status := self.source.stat(path)) and status.st_size > _LARGE_BYTES:
                return None
        with suppress(NeedsIsolation):
            return self._observe_here(path, read_in_process)
        return None

    def _observe_here(self, path: str, read: ReadMedia) -> Observation:
        try:
            folder, zip_path = self._locate(path)
        except OSError as error:
            return unreadable(path, reason_of(error))
        one = partial(observe_member, self._zips, zip_path) if zip_path else observe
        return one(folder, path, self.zone, read, self.tick)

    def _locate(self, path: str) -> tuple[int, str | None]:
        """Return the folder that has the file or its zip, and the zip's path if it is in one."""
        file = file_of(self.source, path)
        return self.source.locate(file)[0], None if file == path else file

    def _observe_in_workers(self, batches: Iterator[list[str]]) -> Iterator[list[Observation]]:
        size = 1 if disk.is_hard_disk(self.source.descriptor) else min(_cores(), _MAX_READERS)
        with selectors.DefaultSelector() as channels:
            readers = [_Reader(self.zone, channels) for _ in range(size)]
            retries = deque[list[str]]()
            try:
                while True:
                    yield from self._submit_batches(readers, retries, batches)
                    if not any(reader.pending for reader in readers):
                        return
                    self.tick()
                    for key, _ in channels.select(timeout=0.2):
                        if seen := self._collect(key.data, retries):
                            yield seen
            finally:
                for reader in readers:
                    reader.stop()

    def _submit_batches(
        self, readers: list["_Reader"], retries: deque[list[str]], batches: Iterator[list[str]]
    ) -> Iterator[list[Observation]]:
        while True:
            reader = min(readers, key=lambda each: len(each.pending))
            if len(reader.pending) >= _BATCHES_AHEAD:
                return
            if not (batch := retries.popleft() if retries else next(batches, [])):
                return
            try:
                folder, zip_path = self._locate(batch[0])
            except OSError as error:
                yield [unreadable(path, reason_of(error)) for path in batch]
            else:
                reader.submit(folder, zip_path, batch)

    def _collect(self, reader: "_Reader", retries: deque[list[str]]) -> list[Observation]:
        """Return a reader's next results. If it died, queue its batches to be retried."""
        with suppress(ConnectionError):
            return reader.receive()
        failed, *unread = reader.stop() or [[]]
        retries.extendleft(reversed(unread))
        if len(failed) == 1:
            return [self._observe_here(failed[0], lambda stream, zone: READ_FAILED)]
        retries.extendleft([path] for path in reversed(failed))
        return []


class _Reader:
    """One worker, started when it is first needed and restarted after it dies."""

    def __init__(self, zone: ZoneInfo | None, channels: selectors.BaseSelector) -> None:
        self.pending = deque[list[str]]()
        self._zone, self._channels = zone, channels
        self._worker: isolation.Worker | None = None
        self._ready = False

    def submit(self, folder: int, zip_path: str | None, paths: list[str]) -> None:
        if self._worker is None:
            handler = partial(_observe_batch, self._zone, isolation.TIMEOUT_SECONDS, LatestZip())
            self._worker, self._ready = isolation.Worker(handler), False
            self._channels.register(self._worker.channel, selectors.EVENT_READ, self)
        self.pending.append(paths)
        self._worker.submit(folder, zip_path, paths)

    def receive(self) -> list[Observation]:
        """Return the oldest batch's results, or nothing when the worker has only just started.

        Raise ConnectionError if the worker died while reading a batch.
        """
        assert self._worker
        try:
            lines = self._worker.receive()
        except ConnectionError:
            if self._ready:
                raise
            raise ArchiveError(
                ErrorCause.BAD_INPUT,
                "A reader process could not start. Check that there is free memory and that the "
                "librarian is installed correctly, then run this again.",
            ) from None
        if self._ready:
            self.pending.popleft()
        self._ready = True
        return [decode(Observation, line) for line in lines]

    def stop(self) -> deque[list[str]]:
        """Kill the worker, and return the batches that it had not finished."""
        if self._worker:
            worker, self._worker = self._worker, None
            self._channels.unregister(worker.channel)
            worker.close()
        unfinished, self.pending = self.pending, deque()
        return unfinished


def _observe_batch(
    zone: ZoneInfo | None,
    timeout: float,
    zips: LatestZip,
    folder: int,
    zip_path: str | None,
    paths: list[str],
) -> list[bytes]:
    """Handle one request in a worker. It needs no `tick`, because it is stopped by being killed."""
    read = partial(isolation.with_timeout, timeout, read_media)
    one = partial(observe_member, zips, zip_path) if zip_path else observe
    return [encode(one(folder, path, zone, read, lambda: None)) for path in paths]


def _batches(paths: Iterable[str], count: int) -> Iterator[list[str]]:
    """Yield batches from one folder each. Later ones are smaller, so workers finish together."""
    shares = _MAX_READERS * _BATCHES_AHEAD
    for _, siblings in groupby(paths, key=lambda path: path.rpartition("/")[0]):
        while batch := list(islice(siblings, max(1, min(_MAX_BATCH, count // shares)))):
            count -= len(batch)
            yield batch


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
