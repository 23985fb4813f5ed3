"""`Call`: what a capability uses while it runs, to check paths, spend bytes and report progress."""

import errno
import logging
import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from fractal_librarian.broker.jobs import JOBS, Job, JobLock, JobParked, key_of
from fractal_librarian.broker.replies import (
    CallError,
    CallResult,
    Done,
    Failed,
    Halted,
    Invalid,
    refusal,
)
from fractal_librarian.broker.waiting import JournalWatch, Outcome, Pending
from fractal_librarian.journal import (
    Entry,
    Fact,
    Journal,
    JournalError,
    Json,
    Reader,
    Role,
    Writer,
    to_json,
)
from fractal_librarian.lease.admission import RecordedCall
from fractal_librarian.lease.decision import (
    PathAccess,
    check_jobs_halted,
    check_paths,
    check_roots,
    check_spending,
)
from fractal_librarian.lease.facts import Spent
from fractal_librarian.lease.mission_state import IO_ERROR, Mission, load
from fractal_librarian.lease.paths import LeasedPath, resolve_access
from fractal_librarian.lease.protected_files import ProtectedFiles
from fractal_librarian.lease.stops import Stop, StopKind
from fractal_librarian.lease.terms import Access, Lease
from fractal_librarian.workspace.store import NO_SNAPSHOT, SnapshotError, Snapshots
from fractal_librarian.workspace.tracked_calls import TrackedCall, paths_to_track

log = logging.getLogger(__name__)

HandleT = TypeVar("HandleT", bound=LeasedPath)

_CHECKPOINT_SECONDS = 0.01
_MAX_RESERVE_BYTES = 256 * 2**20
_DISK_ERRNOS = (errno.EIO, errno.EBADMSG, errno.ENXIO, errno.ENODEV)
_OS_ERRORS: dict[type[OSError], tuple[str, str]] = {
    FileNotFoundError: (
        "not_found",
        "Use a path that a listing has shown. If the goal needs a file that is not there, invoke "
        "mission.give_up.",
    ),
    NotADirectoryError: ("not_a_folder", "Give the path of a folder."),
    IsADirectoryError: ("not_a_file", "Give the path of a file."),
    PermissionError: ("permission_refused", "Skip it, and say so in your report."),
}


class ShuttingDown(BaseException):
    """Raised in a job when the process shuts down. The job stays open, to be resumed."""


@dataclass(frozen=True)
class CallServices:
    """The parts of the broker that a running capability can use."""

    journal: Journal
    snapshots: Snapshots
    shutting_down: Callable[[], bool]
    follow_job: Callable[[Job], Outcome]
    watch: JournalWatch
    original_reply: Callable[[Reader, Entry], Json | None]
    dry_run: Callable[[Mission, str, Json], Json]
    fitting_capabilities: Callable[[Lease], list[str]]
    """Describes the few capabilities that fit a goal."""


class Call:
    """An allowed call. A capability receives it by declaring a parameter of this type."""

    def __init__(
        self,
        broker: CallServices,
        mission: Mission,
        ticket: RecordedCall,
        hold: JobLock | None = None,
    ) -> None:
        """`ticket` is the call's journal entry. `hold` is the lock of a running job."""
        self.services = broker
        self.journal = broker.journal
        self.mission = mission
        self.resumed = False
        """Whether this job was interrupted earlier and is now being resumed."""
        self.tracked = TrackedCall(broker.snapshots, broker.journal, mission, ticket.seq)
        self._recorded = ticket
        self._lock = hold
        self._protected = ProtectedFiles(mission.lease)
        self._reserve = 0
        self._next_check = 0.0

    @property
    def lease(self) -> Lease:
        return self.mission.lease

    @property
    def seq(self) -> int:
        """The number of this call's journal entry."""
        return self._recorded.seq

    def path(self, kind: type[HandleT], path: str | Path) -> HandleT:
        """Check a path that the capability found by itself, as if it were an argument."""
        return self.paths(kind, [path])[0]

    def paths(self, kind: type[HandleT], paths: Iterable[str | Path]) -> list[HandleT]:
        """Like `path`, but much quicker for many paths that will be written."""
        judged = [self._judge(kind, path) for path in paths]
        if judged and kind.access is not Access.READ:
            self._track(judged)
        return [kind.under(self.lease, path) for path in judged]

    def _judge(self, kind: type[LeasedPath], path: str | Path) -> PathAccess:
        try:
            judged = self._protected.examine(kind.resolve(str(path)))
        except ValueError as error:
            raise Invalid("wrong_path", f"{path} {error}.") from error
        if denial := check_paths(self.lease, self.mission.state, [judged]):
            raise refusal(denial)
        return judged

    def permits(self, path: str | Path, access: Access) -> bool:
        """Return whether the lease allows this access. This never triggers a stop."""
        try:
            judged = self._protected.examine(resolve_access(str(path), access))
        except ValueError:
            return False
        return not check_paths(self.lease, self.mission.state, [judged])

    def fenced(self, *, write: bool = False) -> list[Path]:
        """Return the folders that a walk must skip, even inside its root."""
        sources = self.lease.sources if write else ()
        return [Path(folder) for folder in (*self.mission.state.private, *sources)]

    def spend(self, size: int) -> None:
        """Reserve bytes before writing them. Raise if they exceed the budget."""
        if (short := size - self._reserve) > 0:
            self._reserve += self._take_from_budget(short)
        self._set_reserve(self._reserve - size)

    def record(self, fact: Fact, body: Json | None = None) -> str:
        """Add an entry to this mission's journal, and return its receipt."""
        with self.journal.writing() as writer:
            return writer.append(self.mission.id, Role.AGENT, fact, body).receipt

    def park(self, writer: Writer) -> int:
        """Leave this job open for someone else to finish, and return its number.

        The capability should then return `Running`, which ends its thread.
        """
        writer.append(self.mission.id, Role.LIBRARIAN, JobParked(call=self._recorded.seq))
        return self._recorded.seq

    def checkpoint(self, phase: str = "", done: int = 0, total: int | None = None) -> None:
        """Report progress, and raise on a stop or a cancel. Cheap enough to call for every file."""
        if (now := time.monotonic()) < self._next_check:
            return
        self._next_check = now + _CHECKPOINT_SECONDS
        self.report(phase, done, total)
        self._raise_if_interrupted()

    def report(self, phase: str, done: int = 0, total: int | None = None) -> None:
        """Set the progress that `jobs.status` shows."""
        if self._lock:
            self._lock.report(phase, done, total)

    def _raise_if_interrupted(self) -> None:
        """Raise if the job is cancelled, its mission is halted or the process is shutting down."""
        if self._lock and self.services.shutting_down():
            raise ShuttingDown
        with self.journal.reading() as reader:
            self.mission = load(reader, self.mission.id)
            job = reader.row(JOBS, key_of(self.mission.id, self._recorded.seq))
        if job and job.cancelled:
            raise cancelled_error()
        halted = check_jobs_halted(self.mission.state, datetime.now(UTC))
        if denial := halted or check_roots(self.lease, self.mission.root_problems()):
            raise refusal(denial)

    def wait_for(self, work: Future[Any], finish: Callable[[], CallResult]) -> Pending[CallResult]:
        """Give up this job's thread until `work` is done. An interruption cancels `work`."""
        interrupted = self.services.watch.until(self.mission.id, self._interruption)
        interrupted.add_done_callback(lambda _: work.cancel())
        work.add_done_callback(lambda _: interrupted.cancel())

        def resume() -> CallResult:
            if work.cancelled():
                raise ShuttingDown if interrupted.cancel() else interrupted.result()
            return finish()

        return Pending(work, resume)

    def _interruption(self) -> BaseException | None:
        try:
            self._raise_if_interrupted()
        except (CallError, ShuttingDown) as interruption:
            return interruption
        return None

    def stop_for(self, kind: StopKind, what: str) -> Stop | None:
        """Return a stop of this kind, or None if the lease has disabled that kind."""
        return Stop(kind=kind, what=what) if getattr(self.lease.stop, kind, True) else None

    def halt(self, kind: StopKind, what: str, message: str) -> CallError:
        """Return an error that stops the mission, or just fails if that stop is disabled."""
        stop = self.stop_for(kind, what)
        failure = (Halted if stop else Failed)(kind, message)
        failure.stop = stop
        return failure

    def perform(self, work: Callable[["Call"], Outcome], accesses: Sequence[PathAccess]) -> Outcome:
        """Run the capability, and convert any error into a result that can be recorded."""

        def tracked_work(_: Call) -> Outcome:
            if self._recorded.call.changes or any(p.access is not Access.READ for p in accesses):
                self._track(accesses)
            return work(self)

        started = self._attempt(tracked_work)
        if not isinstance(started, Pending):
            return self._conclude(started)
        resume = started.resume
        return replace(started, resume=lambda: self._conclude(self._attempt(lambda _: resume())))

    def _conclude(self, outcome: Outcome) -> CallResult:
        """Finish a call whose work is over, whether or not it had to wait."""
        assert not isinstance(outcome, Pending), "a call can be pending only once"
        if self.tracked.changed_nothing and isinstance(outcome, CallError):
            outcome.changed_nothing = True
        elif self.tracked.changed_nothing and isinstance(outcome, Done):
            outcome = replace(outcome, changed_nothing=True)
        failed = isinstance(outcome, CallError) or (isinstance(outcome, Done) and outcome.stop)
        # A drive unplugged during the call can cause any error, or look like corruption.
        if failed and self._recorded.call.charged:
            denial = check_roots(self.lease, self.mission.root_problems())
            return refusal(denial) if denial else outcome
        return outcome

    def _track(self, accesses: Sequence[PathAccess]) -> None:
        """Save what these accesses may change, so that it can be undone."""
        paths = paths_to_track(self.mission, self._recorded.call.effect, accesses)
        try:
            self.tracked.cover(paths, lambda: self.checkpoint("taking a snapshot"))
        except (OSError, SnapshotError) as error:
            message = f"Nothing was changed, because no snapshot could be taken for undo: {error}"
            raise Failed(NO_SNAPSHOT, message, "Tell the operator, and end your turn.") from error

    def _attempt(self, work: Callable[["Call"], Outcome]) -> Outcome:
        outcome = None
        try:
            outcome = work(self)
            if not isinstance(outcome, Pending):
                to_json(outcome.error if isinstance(outcome, CallError) else outcome.result)
            return outcome
        except CallError as failure:
            return failure
        except OSError as error:
            return _os_failure(error)
        except JournalError:
            raise
        except Exception as error:
            # An error often quotes its input, which may contain a token.
            clean = self.journal.secrets.remove_from
            log.error("%s crashed\n%s", self._recorded.call.name, clean(traceback.format_exc()))
            return Failed("crashed", clean(f"{type(error).__name__}: {error}")[:500])
        finally:
            if not isinstance(outcome, Pending):
                self.tracked.finish()
            self._return_reserve()

    def _take_from_budget(self, short: int) -> int:
        """Reserve at least `short` bytes. A job takes extra, as each reservation needs a sync."""
        with self.journal.writing() as writer:
            mission = load(writer, self.mission.id)
            if denial := check_spending(mission.lease, mission.state, short):
                raise refusal(denial)
            ahead = _MAX_RESERVE_BYTES if self._lock else 0
            if (limit := mission.lease.budget.bytes_written) is not None:
                ahead = min(ahead, (limit - mission.state.bytes_written - short) // 8)
                writer.durable = True
            writer.append(mission.id, Role.LIBRARIAN, Spent(size=short + ahead))
        return short + ahead

    def _set_reserve(self, size: int) -> None:
        self._reserve = size
        if self._lock:
            self._lock.note_reserved(size)

    def _return_reserve(self) -> None:
        if unused := self._reserve:
            self._set_reserve(0)
            with self.journal.writing() as writer:
                writer.append(self.mission.id, Role.LIBRARIAN, Spent(size=-unused))


def cancelled_error() -> Failed:
    return Failed("cancelled", "The job was cancelled. What it had finished is kept.")


def _os_failure(error: OSError) -> Failed:
    other = IO_ERROR if error.errno in _DISK_ERRNOS else "system_error"
    code, advice = _OS_ERRORS.get(type(error), (other, None))
    place = f": {error.filename}" if error.filename else ""
    return Failed(code, f"{error.strerror or error}{place}.", advice)
