"""Runs jobs on threads, waits for them, and resumes those that were interrupted.

A job ends in one of these ways:

    it returns or fails         its outcome is recorded
    a stop halts it             a resumable job stays open until the stop is cleared
    its process exits or dies   it stays open, with no owner

A job that returns `Pending` keeps its lock but gives up its thread until it is ready.

Any process that finds an open job without an owner calls `resume`. A resumable job is checked
against the lease again and rerun from the start. Any other job is recorded as failed.
"""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from datetime import UTC, datetime

from fractal_librarian.broker import jobs
from fractal_librarian.broker.call import Call, ShuttingDown, cancelled_error
from fractal_librarian.broker.capability import Pace, PreparedWork
from fractal_librarian.broker.catalogue import Catalogue
from fractal_librarian.broker.jobs import Job, JobLock, JobResumed
from fractal_librarian.broker.prepared_call import prepare_call
from fractal_librarian.broker.repairs import REPAIRS
from fractal_librarian.broker.replies import (
    BrokerReply,
    CallError,
    CallResult,
    Failed,
    Halted,
    Running,
    refusal,
)
from fractal_librarian.broker.reply_recorder import ReplyRecorder, rebuild_reply
from fractal_librarian.broker.waiting import JournalWatch, Outcome, Pending
from fractal_librarian.journal import Journal, JournalError, Role, Writer
from fractal_librarian.lease.admission import RecordedCall, decide_or_deny, load_current
from fractal_librarian.lease.decision import Decision, check_jobs_halted
from fractal_librarian.lease.facts import Called, Spent
from fractal_librarian.lease.mission_state import Mission, MissionState, load
from fractal_librarian.lease.terms import always_allowed

log = logging.getLogger(__name__)

_WATCH_SECONDS = 1.0
_TIDY_SECONDS = 3600


class JobRunner:
    def __init__(
        self,
        catalogue: Catalogue,
        recorder: ReplyRecorder,
        journal: Journal,
        new_call: Callable[[Mission, RecordedCall, JobLock], Call],
        wait_seconds: float,
        tidy_up: Callable[[], None],
    ) -> None:
        self.wait_seconds = wait_seconds
        """How long a call waits for a job before it replies `running`."""
        self._catalogue = catalogue
        self._recorder = recorder
        self._journal = journal
        self._new_call = new_call
        self._tidy_up = tidy_up
        self._closing = threading.Event()
        self.journal_watch = JournalWatch(journal)
        self._owned: dict[int, Future[BrokerReply | Running | None]] = {}
        """The jobs that this runner is running, by the number of their call."""

    @property
    def closing(self) -> bool:
        return self._closing.is_set()

    def run(
        self, mission: Mission, recorded: RecordedCall, work: PreparedWork, lock: JobLock
    ) -> Pending[BrokerReply]:
        """Start a job. Give its reply if it ends within `wait_seconds`, or else `running`."""
        ended = self._start(self._new_call(mission, recorded, lock), recorded, work, lock)

        def reply() -> BrokerReply:
            result = ended.result() if ended.done() else None
            if isinstance(result, BrokerReply):
                return result
            job = jobs.new_job(mission.id, recorded.seq, recorded.call)
            progress = result or jobs.running(self._journal, job)
            with self._journal.writing() as writer:
                return self._recorder.record(writer, recorded, progress)

        return Pending(ended, reply, self.wait_seconds)

    def await_job(self, job: Job) -> Outcome:
        """Give the job's outcome if it ends within `wait_seconds`, or else its progress."""
        if (outcome := self._outcome(job)) is not None:
            return outcome
        ready = self.journal_watch.until(
            job.mission, lambda: self._outcome(job) or self.closing or None
        )

        def latest() -> CallResult:
            ready.cancel()
            return self._outcome(job) or jobs.running(self._journal, job)

        return Pending(ready, latest, self.wait_seconds)

    def follow(self, job: Job) -> CallResult:
        """Like `await_job`, but block this thread."""
        outcome = self.await_job(job)
        return outcome.wait() if isinstance(outcome, Pending) else outcome

    def _outcome(self, job: Job) -> CallResult | None:
        """Return the job's outcome, or the stop that halts it, or None if it is still running."""
        with self._journal.reading() as reader:
            job = jobs.find(reader, job.mission, job.name) or job
        self.resume(job)
        with self._journal.reading() as reader:
            job = jobs.find(reader, job.mission, job.name) or job
            if job.outcome and (outcome := reader.entry(job.outcome)):
                return rebuild_reply(outcome, self._recorder.original(reader, outcome))
            state = load(reader, job.mission).state
        halted = None if job.cancelled else _halting_decision(job, state)
        return refusal(halted) if halted else None

    def watch(self) -> None:
        """Until `close`, resume each job whose owner died or whose stop is cleared, and tidy up."""
        threading.Thread(target=self._watch, name="job-watch", daemon=True).start()

    def close(self, seconds: float = 10) -> None:
        """Interrupt this process's jobs at their next checkpoint. A later process resumes them."""
        self._closing.set()
        self.journal_watch.test_all()
        wait(self._owned.copy().values(), seconds)

    def resume(self, job: Job) -> None:
        """If the job has no owner, run it again, or record that it cannot continue."""
        if self.closing or job.outcome or job.call in self._owned or self._is_parked(job):
            return
        if not (lock := JobLock.take(self._journal, job.call)):
            return
        try:
            load_current(self._journal, job.mission)
            with self._journal.writing() as writer:
                if unused := lock.take_reserved():
                    writer.append(job.mission, Role.LIBRARIAN, Spent(size=-unused))
                resumed = self._readmit(writer, job)
        except BaseException:
            lock.release()
            raise
        if resumed is None:
            lock.release()
            return
        mission, recorded, work = resumed
        call = self._new_call(mission, recorded, lock)
        call.resumed = True
        self._start(call, recorded, work, lock)

    def _is_parked(self, job: Job) -> bool:
        with self._journal.reading() as reader:
            return not job.cancelled and jobs.parked_entry(reader, job) is not None

    def _readmit(
        self, writer: Writer, job: Job
    ) -> tuple[Mission, RecordedCall, PreparedWork] | None:
        # Read the job again: its last owner may have finished just before we got the lock.
        job = jobs.find(writer, job.mission, job.name) or job
        mission, entry = load(writer, job.mission), writer.entry(job.call)
        assert entry is not None and isinstance(entry.fact, Called)  # noqa: PT018
        paused = _halting_decision(job, mission.state) and not mission.state.ended
        if job.outcome or ((paused or jobs.parked_entry(writer, job)) and not job.cancelled):
            return None
        recorded = RecordedCall(job.mission, job.call, entry.fact)
        work = cancelled_error() if job.cancelled else self._prepare_again(writer, mission, job)
        if isinstance(work, CallError):
            self._recorder.record(writer, recorded, work, outcome_of_job=True)
            return None
        writer.append(job.mission, Role.LIBRARIAN, JobResumed(call=job.call))
        writer.durable = True
        return mission, recorded, work

    def _prepare_again(
        self, writer: Writer, mission: Mission, job: Job
    ) -> PreparedWork | CallError:
        sent = {k: v for k, v in (writer.body(job.call) or {}).items() if k != REPAIRS}
        prepared = prepare_call(self._catalogue, mission.lease, sent)
        request = prepared.request()
        resumable = prepared.capability is not None and prepared.capability.pace is Pace.RESUMABLE
        if not resumable or request.fingerprint != job.fingerprint:
            advice = "Check what it left behind, then invoke it again if you need it."
            return Failed("cut_off", "The job was interrupted, and cannot be resumed.", advice)
        # The call was charged and approved when it started, and no active stop halts jobs.
        paid = mission.state.but(calls=-1, approved=(job.fingerprint,), stops=())
        decision = decide_or_deny(Mission(mission.id, mission.grant, paid), request)
        return prepared.work if decision.allowed else prepared.refused(decision)

    def _start(
        self, call: Call, recorded: RecordedCall, work: PreparedWork, lock: JobLock
    ) -> Future[BrokerReply | Running | None]:
        ended: Future[BrokerReply | Running | None] = Future()
        name = jobs.name_of(recorded.seq)

        def on_thread(step: Callable[[], Outcome]) -> None:
            threading.Thread(target=advance, args=(step,), name=name, daemon=True).start()

        def advance(step: Callable[[], Outcome]) -> None:
            reply, pending = None, None
            try:
                if isinstance(outcome := step(), Pending):
                    pending = outcome
                else:
                    reply = self._finish(recorded, outcome)
            except ShuttingDown:
                log.info("Job %s will be resumed at the next start", name)
            except JournalError as error:
                log.error("Job %s could not be recorded: %s", name, error)
            finally:
                if pending:
                    resume = pending.resume
                    pending.ready.add_done_callback(lambda _: on_thread(resume))
                else:
                    del self._owned[recorded.seq]
                    lock.release()
                    ended.set_result(reply)

        self._owned[recorded.seq] = ended
        on_thread(lambda: call.perform(work.run, work.accesses))
        return ended

    def _finish(self, recorded: RecordedCall, outcome: CallResult) -> BrokerReply | Running:
        """Record how a job's thread ended. A parked job's progress is returned unrecorded.

        Recording a `running` reply uses up its notes, so only the call that sends it may do so.
        """
        found = self._catalogue.get(recorded.call.name)
        with self._journal.writing() as writer:
            paused = (
                isinstance(outcome, Halted)
                and (outcome.stop is None or outcome.stop.condition.halts_jobs)
                and (found is not None and found.pace is Pace.RESUMABLE)
                and not load(writer, recorded.mission).state.ended
            )
            job = jobs.new_job(recorded.mission, recorded.seq, recorded.call)
            ended = not (paused or jobs.parked_entry(writer, job))
            if isinstance(outcome, Running) and not ended:
                return outcome
            return self._recorder.record(writer, recorded, outcome, outcome_of_job=ended)

    def _watch(self) -> None:
        next_tidy = 0.0
        while not self.closing:
            try:
                with self._journal.reading() as reader:
                    waiting = jobs.unfinished(reader)
                for job in waiting:
                    self.resume(job)
                if time.monotonic() >= next_tidy:
                    next_tidy = time.monotonic() + _TIDY_SECONDS
                    self._tidy_up()
            except (JournalError, OSError) as error:
                log.error("Jobs cannot be resumed: %s", error)
            self._closing.wait(_WATCH_SECONDS)


def _halting_decision(job: Job, state: MissionState) -> Decision | None:
    """Return why the job must halt, or None. An always allowed capability never halts."""
    return None if always_allowed(job.capability) else check_jobs_halted(state, datetime.now(UTC))
