"""Write a batch of copies in a crash-safe order: stage, sync, read back, publish, sync, log, sync.

A final name therefore only ever holds complete, checked bytes, and a copy is logged only after it
is on the disk.
"""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from blake3 import blake3
from msgspec import Struct

from fractal_librarian.archive import audit, disk
from fractal_librarian.archive.errors import ArchiveError, ErrorCause
from fractal_librarian.archive.folders import ClosingDescriptor, open_regular
from fractal_librarian.archive.index import ArchiveIndex
from fractal_librarian.archive.records import CopyRecord
from fractal_librarian.base import files

BATCH_FILES = 1000
_BATCH_BYTES = 256 << 20
# Syncing the volume is faster than syncing many files, but also waits for other programs' writes.
_MAX_SINGLE_SYNCS = 16
_NEW = os.O_WRONLY | os.O_CREAT | os.O_EXCL
# Errors that concern one name or folder. Any other concerns the disk, and stops the work.
ABOUT_ONE_NAME = (
    *(errno.EEXIST, errno.ENOTDIR, errno.ELOOP, errno.EACCES, errno.EPERM, errno.EXDEV),
    *(errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ, errno.EMLINK, errno.ENOENT),
)


class CopyTask(Struct, frozen=True):
    path: str
    destination: str
    size: int
    hash: bytes


class Original(Struct, frozen=True):
    """An open file or zip member. `times_ns` are its times of access and modification."""

    read: Callable[[int], bytes]
    close: Callable[[], None]
    times_ns: tuple[int, int]
    public: bool


class SourceFailed(Exception):
    """Reading the source failed, as opposed to writing the destination."""

    def __init__(self, error: OSError) -> None:
        self.error = error


class CopyBatch:
    """Copies in progress, under temporary names in the run's staging folder.

    `exposed` counts the private copies that the file system left open to other accounts.
    """

    def __init__(
        self, index: ArchiveIndex, run: audit.SourceRun, folder: int, tick: Callable[[], None]
    ) -> None:
        self._index, self._run, self._folder, self._tick = index, run, folder, tick
        self._archive = run.destination
        self._staged: list[tuple[CopyTask, bool]] = []
        self._adopted: list[CopyTask] = []
        self._bytes = 0
        self.destinations: set[str] = set()
        self.exposed = 0

    def full(self) -> bool:
        return len(self.destinations) >= BATCH_FILES or self._bytes >= _BATCH_BYTES

    def stage(self, task: CopyTask, source: Original) -> bool:
        """Copy a file to staging.

        If its hash is not the recorded one, discard it and return False.
        """
        name, public = str(len(self._staged)), source.public
        kept = False
        with ClosingDescriptor(
            os.open(name, _NEW, 0o666 if public else 0o600, dir_fd=self._folder)
        ) as file:
            try:
                disk.bypass_cache(file)
                kept = self._write(source, file, task.size) == task.hash
            finally:
                if not kept:
                    os.unlink(name, dir_fd=self._folder)
            with suppress(OSError, OverflowError):  # Some mounts refuse; the manifest has the time.
                os.utime(file, ns=source.times_ns)
            self.exposed += kept and not public and bool(os.fstat(file).st_mode & 0o044)
        if kept:
            self._staged.append((task, public))
            self.destinations.add(task.destination)
            self._bytes += task.size
        return kept

    def adopt(self, task: CopyTask) -> None:
        """Log a file that is at the destination already, and has just been read back."""
        self._adopted.append(task)
        self.destinations.add(task.destination)

    def commit(self) -> list[tuple[CopyTask, OSError]]:
        """Check, publish and log the batch. Return the tasks that could not be published."""
        staged, adopted = self._staged, self._adopted
        self._staged, self._adopted, self._bytes, self.destinations = [], [], 0, set()
        if not staged and not adopted:
            return []
        self._tick()
        self._read_back([task for task, _ in staged])
        self._tick()  # A sync takes long, and nothing may be published after a stop.
        failed = self._publish(staged)
        published = [task for task, _ in staged if task not in failed]
        self._sync_names(published + adopted)
        at = audit.now()
        entries = [_entry(task, at, adopted=False) for task in published]
        self._index.log_copies(self._run, entries + [_entry(t, at, adopted=True) for t in adopted])
        return list(failed.items())

    def clear(self) -> None:
        for name in os.listdir(self._folder):
            os.unlink(name, dir_fd=self._folder)

    def _write(self, source: Original, file: int, size: int) -> bytes | None:
        digest = blake3()
        while True:
            try:
                # Asking for one byte too many shows a file that has grown.
                chunk = source.read(min(size + 1, disk.CHUNK))
            except OSError as error:
                raise SourceFailed(error) from error
            if not chunk:
                return digest.digest()
            size -= len(chunk)
            if size < 0:
                return None
            digest.update(chunk)
            files.write_all(file, chunk)
            if len(chunk) == disk.CHUNK:
                disk.start_writing(file)  # The disk writes while we read, which shortens the sync.
                self._tick()

    def _read_back(self, staged: list[CopyTask]) -> None:
        if not (len(staged) > _MAX_SINGLE_SYNCS and disk.sync_volume(self._folder)):
            for number in range(len(staged)):
                with ClosingDescriptor(self._open(number)) as file:
                    files.sync(file, flush_drive=number == len(staged) - 1)
        with closing(disk.opened_uncached(range(len(staged)), self._open)) as opened_files:
            for number, opened in opened_files:
                if isinstance(opened, OSError):
                    raise opened
                if disk.hash_rest(opened, self._tick) != staged[number].hash:
                    raise ArchiveError(
                        ErrorCause.CORRUPTION,
                        f"The copy of {staged[number].path} read back wrong, and was discarded. "
                        f"The disk of {self._archive.path} may be failing: check it before "
                        "copying more.",
                    )

    def _open(self, number: int) -> int:
        return open_regular(self._folder, str(number))

    def _publish(self, staged: list[tuple[CopyTask, bool]]) -> dict[CopyTask, OSError]:
        """Move the files into place in name order, so that each folder is opened once."""
        failed, closed = {}, set()
        for number, (task, public) in sorted(enumerate(staged), key=lambda e: e[1][0].destination):
            path, _, name = task.destination.rpartition("/")
            try:
                folder = self._archive.inner(path, create=True, mode=0o777 if public else 0o700)
                if not public and path not in closed:
                    closed.add(path)
                    close_to_others(self._index, path, folder)
                disk.publish(self._folder, str(number), folder, name)
            except OSError as error:
                if error.errno not in ABOUT_ONE_NAME:
                    raise
                os.unlink(str(number), dir_fd=self._folder)
                failed[task] = error
        return failed

    def _sync_names(self, tasks: list[CopyTask]) -> None:
        if len(tasks) > _MAX_SINGLE_SYNCS and disk.sync_volume(self._folder):
            return
        folders: set[str] = set()
        for task in tasks:
            parts = task.destination.split("/")
            folders.update("/".join(parts[:depth]) for depth in range(len(parts)))
        for folder in sorted(folders, reverse=True):
            files.sync(self._archive.inner(folder), flush_drive=not folder)


@contextmanager
def open_batch(
    index: ArchiveIndex, run: audit.SourceRun, tick: Callable[[], None]
) -> Iterator[CopyBatch]:
    """Yield a new batch. Uncommitted files, including those of a killed process, are discarded."""
    with ClosingDescriptor(
        os.dup(run.destination.inner(run.path(audit.STAGING), create=True))
    ) as folder:
        batch = CopyBatch(index, run, folder, tick)
        batch.clear()
        try:
            yield batch
        finally:
            with suppress(OSError):
                batch.clear()
                parent, name = run.destination.locate(run.path(audit.STAGING), write=True)
                os.rmdir(name, dir_fd=parent)


def close_to_others(index: ArchiveIndex, path: str, folder: int) -> None:
    """Make a folder private, unless it has the owner's own files, which others may need."""
    if path and os.fstat(folder).st_mode & 0o077:
        query = "SELECT 1 FROM stored WHERE folder = ? AND found"
        if not index.value(query, os.fsencode(path)):
            disk.make_private(folder)


def _entry(task: CopyTask, at: str, *, adopted: bool) -> CopyRecord:
    return CopyRecord(
        path=task.path,
        destination=task.destination,
        size=task.size,
        blake3=task.hash.hex(),
        at=at,
        adopted=adopted,
    )
