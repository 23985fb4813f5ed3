"""Jobs as any process sees them: their record, their lock and their progress."""

import fcntl
import os
import time
from functools import cache
from pathlib import Path
from typing import ClassVar

from fractal_librarian.journal import Entry, Fact, Journal, Reader, Role, Value, View
from fractal_librarian.lease.facts import Called, Replied, Status

_PROGRESS_BYTES = 512


class Cancelled(Fact):
    kind: ClassVar[str] = "job_cancelled"
    call: int


class TakenUp(Fact):
    kind: ClassVar[str] = "job_taken_up"
    call: int


class Job(Value):
    mission: str
    call: int
    capability: str
    fingerprint: str
    changes: bool
    cancelled: bool = False
    outcome: int | None = None
    status: Status = Status.RUNNING

    @property
    def name(self) -> str:
        return name_of(self.call)


class Progress(Value):
    phase: str = "starting"
    done: int = 0
    total: int | None = None
    seconds_run: int = 0
    seconds_left: int | None = None


class Hold:
    """Ownership of a job. The kernel frees the lock when its owner dies, however it dies."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self._path = path
        self._descriptor = descriptor
        self._began = time.monotonic()
        self._phase = ("", self._began, 0)

    @classmethod
    def take(cls, journal: Journal, call: int) -> "Hold | None":
        """None if the job has an owner."""
        path = _lock_path(journal, call)
        path.parent.mkdir(exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # A lock on a file that its last owner has just removed would exclude nobody.
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return cls(path, descriptor)
        except (BlockingIOError, FileNotFoundError):
            pass
        os.close(descriptor)
        return None

    def report(self, phase: str, done: int, total: int | None) -> None:
        now = time.monotonic()
        if phase != self._phase[0]:
            self._phase = (phase, now, done)
        _, since, first = self._phase
        left = None
        if total is not None and done > first:
            left = round((now - since) * max(total - done, 0) / (done - first))
        ran = round(now - self._began)
        progress = Progress(
            phase=phase[:50], done=done, total=total, seconds_run=ran, seconds_left=left
        )
        os.pwrite(self._descriptor, progress.model_dump_json().encode().ljust(_PROGRESS_BYTES), 0)

    def note_reserved(self, size: int) -> None:
        """Say how many reserved bytes are unused, for whoever takes the job up after a kill."""
        os.pwrite(self._descriptor, f"{_boot()} {size:<20}".encode(), _PROGRESS_BYTES)

    def take_reserved(self) -> int:
        """What the last owner left unused. The note is not synced, so a reboot voids it."""
        boot, _, size = os.pread(self._descriptor, 200, _PROGRESS_BYTES).rstrip().partition(b" ")
        self.note_reserved(0)
        return int(size) if boot == _boot().encode() and size.isdigit() else 0

    def release(self) -> None:
        self._path.unlink(missing_ok=True)
        os.close(self._descriptor)


def begun(mission: str, seq: int, call: Called) -> Job:
    return Job(
        mission=mission,
        call=seq,
        capability=call.name,
        fingerprint=call.fingerprint,
        changes=call.changes,
    )


def progress_of(journal: Journal, job: Job) -> Progress:
    try:
        return Progress.model_validate_json(
            _lock_path(journal, job.call).read_bytes()[:_PROGRESS_BYTES]
        )
    except (OSError, ValueError):
        return Progress()


def find(reader: Reader, mission: str, name: str) -> Job | None:
    number = name.strip().lower().removeprefix("j")
    valid = number.isascii() and number.isdigit() and len(number) <= 12
    return reader.row(JOBS, key_of(mission, int(number))) if valid else None


def recent(reader: Reader, mission: str, count: int) -> list[Job]:
    """All unfinished jobs and the last few others, oldest first."""
    found = reader.rows(OPEN_JOBS, f"{mission}/") | reader.rows(JOBS, f"{mission}/", last=count)
    return sorted(found.values(), key=lambda job: job.call)


def unfinished(reader: Reader, mission: str | None = None) -> list[Job]:
    return list(reader.rows(OPEN_JOBS, f"{mission}/" if mission else "").values())


def cancel(journal: Journal, job: Job, role: Role) -> None:
    """Ask the job to end at its next checkpoint."""
    with journal.writing() as writer:
        writer.append(job.mission, role, Cancelled(call=job.call))
        writer.durable = True


def name_of(call: int) -> str:
    return f"j{call}"


def key_of(mission: str, call: int) -> str:
    return f"{mission}/{call:012}"


@cache
def _boot() -> str:
    """Differs after the machine has restarted."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return str(round((time.time() - time.monotonic()) / 10))


def _lock_path(journal: Journal, call: int) -> Path:
    return journal.path.parent / "jobs" / name_of(call)


def _key(entry: Entry) -> str | None:
    match entry.fact:
        case Called(job=True):
            return key_of(entry.mission, entry.seq)
        case Replied(outcome_of_job=True, call=call) | Cancelled(call=call):
            return key_of(entry.mission, call)
    return None


def _fold(job: Job | None, entry: Entry) -> Job | None:
    match entry.fact:
        case Called():
            return begun(entry.mission, entry.seq, entry.fact)
        case Replied(status=status) if job:
            return job.but(outcome=entry.seq, status=status)
    return job and job.but(cancelled=True)


def _fold_open(job: Job | None, entry: Entry) -> Job | None:
    return None if isinstance(entry.fact, Replied) else _fold(job, entry)


JOBS = View("jobs", 1, Job, _key, _fold)
OPEN_JOBS = View("open_jobs", 1, Job, _key, _fold_open)
