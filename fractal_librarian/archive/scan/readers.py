"""Detects a spinning disk, which parallel reads would slow down.

Observe many files, in reader processes that may crash or hang at no cost to the run.
"""

import os
import selectors
import socket
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from zoneinfo import ZoneInfo

from fractal_librarian.archive.errors import ArchiveError, Cause, reason_of
from fractal_librarian.archive.folders import Folder
from fractal_librarian.archive.media.binary import Unusual
from fractal_librarian.archive.records import Observation, decode
from fractal_librarian.archive.scan.isolation import GIVEN_UP, read_ordinary
from fractal_librarian.archive.scan.observe import ReadMedia, observe, unreadable
from fractal_librarian.archive.scan.reader_process import launch, receive, send

_DEVICES = Path("/sys/dev/block")
# Virtual disks say that they spin, whatever is beneath them.
_VIRTUAL_BUSES = ("/virtio", "/vbd-", "/VMBUS")
_VIRTUAL_MAKERS = ("QEMU", "VMware", "VBOX", "Msft", "Google")


def spins(descriptor: int) -> bool:
    """False if the system does not say, as for a network share or anywhere but on Linux."""
    number = os.fstat(descriptor).st_dev
    return _spins(_DEVICES / f"{os.major(number)}:{os.minor(number)}")


def _spins(link: Path) -> bool:
    device = link.resolve()
    if _attribute(device / "partition"):
        device = device.parent
    if beneath := list(device.glob("slaves/*")):  # RAID, LVM or encryption.
        return any(map(_spins, beneath))
    return (
        _attribute(device / "queue/rotational") == "1"
        and not any(bus in str(device) for bus in _VIRTUAL_BUSES)
        and not _attribute(device / "device/vendor").startswith(_VIRTUAL_MAKERS)
    )


def _attribute(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace").strip()
    return ""


# So few are not worth a process's start-up, unless they are unusual or large.
FEW = 128

_LARGE = 16 << 20
_BATCH = 64
_MOST_READERS = 4
# Batches sent to a reader at once, so that it has work while its last reply is being stored.
_AHEAD = 3


@dataclass(frozen=True)
class Readers:
    source: Folder
    zone: ZoneInfo | None
    tick: Callable[[], None]

    def observe(self, paths: Iterable[str], count: int) -> Generator[list[Observation], None, None]:
        """Observe each path, several at a time, in no fixed order. Close it after."""
        if count <= FEW:
            left = []
            for path in paths:
                if seen := self._if_ordinary(path):
                    yield [seen]
                else:
                    left.append([path])
            if left:
                yield from self._share_out(iter(left))
        else:
            yield from self._share_out(_batches(paths, count))

    def _if_ordinary(self, path: str) -> Observation | None:
        with suppress(OSError):  # Opening it will say the same.
            if (status := self.source.stat(path)) and status.st_size > _LARGE:
                return None
        with suppress(Unusual):
            return self._here(path, read_ordinary)
        return None

    def _here(self, path: str, read: ReadMedia) -> Observation:
        try:
            folder, _ = self.source.locate(path)
        except OSError as error:
            return unreadable(path, reason_of(error))
        return observe(folder, path, self.zone, read, self.tick)

    def _share_out(self, batches: Iterator[list[str]]) -> Iterator[list[Observation]]:
        size = 1 if spins(self.source.descriptor) else min(_cores(), _MOST_READERS)
        with selectors.DefaultSelector() as channels:
            readers = [_Reader(self.zone, channels) for _ in range(size)]
            again = deque[list[str]]()
            try:
                while True:
                    yield from self._hand_out(readers, again, batches)
                    if not any(reader.asked for reader in readers):
                        return
                    self.tick()
                    for key, _ in channels.select(timeout=0.2):
                        if seen := self._collect(key.data, again):
                            yield seen
            finally:
                for reader in readers:
                    reader.stop()

    def _hand_out(
        self, readers: list["_Reader"], again: deque[list[str]], batches: Iterator[list[str]]
    ) -> Iterator[list[Observation]]:
        while len((reader := min(readers, key=lambda each: len(each.asked))).asked) < _AHEAD:
            if not (batch := again.popleft() if again else next(batches, [])):
                return
            try:
                folder, _ = self.source.locate(batch[0])
            except OSError as error:
                yield [unreadable(path, reason_of(error)) for path in batch]
            else:
                reader.ask(folder, batch)

    def _collect(self, reader: "_Reader", again: deque[list[str]]) -> list[Observation]:
        """If the reader died, its batch is tried a file at a time, to find the one to blame."""
        with suppress(ConnectionError):
            return reader.reply()
        fatal, *unread = reader.stop() or [[]]
        again.extendleft(reversed(unread))
        if len(fatal) == 1:
            return [self._here(fatal[0], lambda stream, zone: GIVEN_UP)]
        again.extendleft([path] for path in reversed(fatal))
        return []


class _Reader:
    """One process, started when it is first needed and again after it dies."""

    def __init__(self, zone: ZoneInfo | None, channels: selectors.BaseSelector) -> None:
        self.asked = deque[list[str]]()
        self._timezone, self._channels = zone.key if zone else "", channels
        self._running: tuple[socket.socket, Callable[[], None]] | None = None
        self._ready = False

    def ask(self, folder: int, paths: list[str]) -> None:
        if self._running is None:
            self._running, self._ready = launch(self._timezone), False
            self._channels.register(self._running[0], selectors.EVENT_READ, self)
        self.asked.append(paths)
        with suppress(ConnectionError):  # It died, which `reply` will find.
            socket.send_fds(self._running[0], [b"?"], [folder])
            send(self._running[0], paths)

    def reply(self) -> list[Observation]:
        """The oldest batch's results, or none as it starts. ConnectionError if it died at work."""
        assert self._running
        try:
            lines = receive(self._running[0])
        except ConnectionError:
            if self._ready:
                raise
            raise ArchiveError(
                Cause.BAD_INPUT,
                "A reader process could not start. Check that there is free memory and that the "
                "librarian is installed whole, then run this again.",
            ) from None
        if self._ready:
            self.asked.popleft()
        self._ready = True
        return [decode(Observation, line) for line in lines]

    def stop(self) -> deque[list[str]]:
        """End the process, and give back the batches that it had not answered."""
        if self._running:
            (channel, end), self._running = self._running, None
            self._channels.unregister(channel)
            channel.close()
            end()
        unanswered, self.asked = self.asked, deque()
        return unanswered


def _batches(paths: Iterable[str], count: int) -> Iterator[list[str]]:
    """Neighbours in one folder: fewer towards the end, so that the readers finish together."""
    shares = _MOST_READERS * _AHEAD
    for _, neighbours in groupby(paths, key=lambda path: path.rpartition("/")[0]):
        while batch := list(islice(neighbours, max(1, min(_BATCH, count // shares)))):
            count -= len(batch)
            yield batch


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
