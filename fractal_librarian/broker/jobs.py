"""The state of jobs, which every process can read: their record, lock and progress.

A job is a call that may take long. It is named after its journal entry, such as j42. The journal
records when it starts and ends. The process that runs it holds a lock on the file `jobs/j42`, and
writes its progress there. An unfinished job whose file is not locked was interrupted or paused.

A parked job is waiting for someone else, such as a mentor. It has no thread and no lock, and
`finish_parked` ends it.
"""

import os
import threading
import time
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import ClassVar

from fractal_librarian.base.locks import try_lock
from fractal_librarian.base.quantities import format_duration
from fractal_librarian.broker import replies
from fractal_librarian.broker.replies import Running, Step
from fractal_librarian.journal import Entry, Fact, Journal, Json, Reader, Role, Value, View, Writer
from fractal_librarian.lease.decision import check_halted
from fractal_librarian.lease.facts import Called, Effect, Operation, Replied, Status
from fractal_librarian.lease.mission_state import load

_PROGRESS_BYTES = 512

_POLL_PARKED_SECONDS = 60
"""A model mentor answers within this time. Polling for a person only wastes turns."""

_NO_ANSWER_YET = "No answer yet. Do not ask again: it will come in the notes of a later reply."

ASKING_OPERATOR = "asking the operator"
"""The phase of a job whose upstream server has asked a question."""

_TELL_OPERATOR = (
    "The server has a question for the operator. Tell them to run `librarian upstreams questions`, "
    "and end your turn. Later, jobs.status has the result."
)

LONG_SECONDS = 120
"""If a job has this long to go, the agent is told to end its turn instead of polling."""


class JobCancelled(Fact):
    kind: ClassVar[str] = "job_cancelled"
    call: int


class JobResumed(Fact):
    kind: ClassVar[str] = "job_taken_up"
    call: int


class JobParked(Fact):
    kind: ClassVar[str] = "job_parked"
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


class JobProgress(Value):
    phase: str = "starting"
    done: int = 0
    total: int | None = None
    seconds_run: int = 0
    seconds_left: int | None = None


class JobLock:
    """Ownership of a job. The kernel releases the lock if the owner dies."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self._path = path
        self._descriptor = descriptor
        self._released = False
        self._release_lock = threading.Lock()
        self._began = time.monotonic()
        self._phase = ("", self._began, 0)

    @classmethod
    def take(cls, journal: Journal, call: int) -> "JobLock | None":
        """Lock the job, or return None if it already has an owner."""
        path = _lock_path(journal, call)
        path.parent.mkdir(exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            # The last owner may have just deleted the file, which would make the lock useless.
            if try_lock(descriptor) and os.path.samestat(os.fstat(descriptor), path.stat()):
                return cls(path, descriptor)
        except FileNotFoundError:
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
        progress = JobProgress(
            phase=phase[:50], done=done, total=total, seconds_run=ran, seconds_left=left
        )
        text = progress.model_dump_json().encode().ljust(_PROGRESS_BYTES)
        # Cancelled work may report after the release, when the descriptor is another file's.
        with self._release_lock:
            if not self._released:
                os.pwrite(self._descriptor, text, 0)

    def note_reserved(self, size: int) -> None:
        """Save how many reserved bytes are unused, so that they can be refunded after a crash."""
        os.pwrite(self._descriptor, f"{_boot_id()} {size:<20}".encode(), _PROGRESS_BYTES)

    def take_reserved(self) -> int:
        """Return the last owner's unused bytes. After a reboot this is 0: it was not synced."""
        boot, _, size = os.pread(self._descriptor, 200, _PROGRESS_BYTES).rstrip().partition(b" ")
        self.note_reserved(0)
        return int(size) if boot == _boot_id().encode() and size.isdigit() else 0

    def release(self) -> None:
        with self._release_lock:
            self._released = True
        self._path.unlink(missing_ok=True)
        os.close(self._descriptor)


def new_job(mission: str, seq: int, call: Called) -> Job:
    return Job(
        mission=mission,
        call=seq,
        capability=call.name,
        fingerprint=call.fingerprint,
        changes=call.changes,
    )


def progress_of(journal: Journal, job: Job) -> JobProgress:
    try:
        path = _lock_path(journal, job.call)
        progress = JobProgress.model_validate_json(path.read_bytes()[:_PROGRESS_BYTES])
        # A job that is waiting reports nothing, but its time still passes.
        silent = max(int(time.time() - path.stat().st_mtime), 0)
        return progress.but(seconds_run=progress.seconds_run + silent)
    except (OSError, ValueError):
        return JobProgress()


def find(reader: Reader, mission: str, name: str) -> Job | None:
    number = name.strip().lower().removeprefix("j")
    valid = number.isascii() and number.isdigit() and len(number) <= 12
    return reader.row(JOBS, key_of(mission, int(number))) if valid else None


def recent(reader: Reader, mission: str, count: int) -> list[Job]:
    """Return all unfinished jobs and the last `count` jobs, oldest first."""
    found = reader.rows(OPEN_JOBS, f"{mission}/") | reader.rows(JOBS, f"{mission}/", last=count)
    return sorted(found.values(), key=lambda job: job.call)


def unfinished(reader: Reader, mission: str | None = None) -> list[Job]:
    return list(reader.rows(OPEN_JOBS, f"{mission}/" if mission else "").values())


def cancel(journal: Journal, job: Job, role: Role) -> None:
    """Ask the job to end at its next checkpoint."""
    with journal.writing() as writer:
        writer.append(job.mission, role, JobCancelled(call=job.call))
        writer.durable = True


def running(journal: Journal, job: Job) -> Running:
    """Return an unfinished job's progress, and what the agent should do meanwhile."""
    with journal.reading() as reader:
        if parked := parked_entry(reader, job):
            return parked_status(reader, job, parked.at)
    progress = progress_of(journal, job)
    result = {"job": job.name, "name": job.capability, **progress.model_dump()}
    if progress.phase == ASKING_OPERATOR:
        return Running(result, _TELL_OPERATOR)
    left = progress.seconds_left
    if (progress.seconds_run if left is None else left) < LONG_SECONDS:
        return Running(result, Step("Wait for it", "jobs.status", {"job": job.name}))
    how_long = "This will take long" if left is None else f"{format_duration(left)} are left"
    advice = "Report the progress and end your turn. Later, mission.status has the result."
    return Running(result, f"{how_long}. {advice}")


def parked_entry(reader: Reader, job: Job) -> Entry | None:
    """Return the entry that parked this job, or None."""
    later = reader.entries(job.mission, [JobParked], after=job.call)
    return next((entry for entry in later if entry.fact == JobParked(call=job.call)), None)


def parked_status(reader: Reader, job: Job, since: datetime) -> Running:
    """Return the status of a parked job, and what the agent should do meanwhile."""
    mission, now = load(reader, job.mission), datetime.now(UTC)
    seconds = round((now - since).total_seconds())
    result = {"job": job.name, "name": job.capability, "phase": "waiting", "seconds_run": seconds}
    halted = check_halted(mission.state, now)
    if not halted and (finish := replies.completion_step(mission.lease, mission.state)):
        return Running(result, finish)
    otherwise = "end your turn"
    if seconds < _POLL_PARKED_SECONDS:
        otherwise = str(Step("wait for it", "jobs.status", {"job": job.name}))
    meanwhile = "Meanwhile," if halted else "Go on with other work. If there is none,"
    return Running(result, f"{_NO_ANSWER_YET} {meanwhile} {otherwise}.")


def finish_parked(writer: Writer, job: Job, result: Json, next: str) -> None:
    """Record a parked job's result, unless it already has one."""
    if job.outcome is None:
        outcome = Replied(
            call=job.call,
            operation=Operation.INVOKE,
            name=job.capability,
            effect=Effect.READ,
            fingerprint=job.fingerprint,
            status=Status.OK,
            outcome_of_job=True,
        )
        writer.append(job.mission, Role.LIBRARIAN, outcome, {"result": result, "next": next})


def name_of(call: int) -> str:
    return f"j{call}"


def key_of(mission: str, call: int) -> str:
    return f"{mission}/{call:012}"


@cache
def _boot_id() -> str:
    """Return a value that changes when the machine restarts."""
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
        case Replied(outcome_of_job=True, call=call) | JobCancelled(call=call):
            return key_of(entry.mission, call)
    return None


def _fold(job: Job | None, entry: Entry) -> Job | None:
    match entry.fact:
        case Called():
            return new_job(entry.mission, entry.seq, entry.fact)
        case Replied(status=status) if job:
            return job.but(outcome=entry.seq, status=status)
    return job and job.but(cancelled=True)


def _fold_open(job: Job | None, entry: Entry) -> Job | None:
    return None if isinstance(entry.fact, Replied) else _fold(job, entry)


JOBS = View("jobs", 1, Job, _key, _fold)
OPEN_JOBS = View("open_jobs", 1, Job, _key, _fold_open)
