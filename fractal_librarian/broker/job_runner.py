"""Runs jobs on threads, follows them, and takes up those that were cut off."""

import logging
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from fractal_librarian.base.quantities import spell_duration
from fractal_librarian.broker import jobs, waiting_jobs
from fractal_librarian.broker.call import Call, Interrupted, cancelled
from fractal_librarian.broker.capability import Pace, Prepared
from fractal_librarian.broker.jobs import Hold, Job, TakenUp
from fractal_librarian.broker.prepared_call import read_order
from fractal_librarian.broker.replies import (
    Ending,
    Failed,
    Halted,
    Reply,
    Running,
    Setback,
    Step,
    refusal,
)
from fractal_librarian.broker.reply_recorder import recall
from fractal_librarian.journal import JournalError, Role, Writer
from fractal_librarian.lease.admission import Ticket, current, judge
from fractal_librarian.lease.decision import Decision, halt_jobs
from fractal_librarian.lease.facts import Called, Spent
from fractal_librarian.lease.mission_state import Mission, Standing, load
from fractal_librarian.lease.terms import on_desk

if TYPE_CHECKING:
    from fractal_librarian.broker.operations import Broker

log = logging.getLogger(__name__)

LONG_SECONDS = 120
"""With this much left, an agent is told to end its turn instead of polling."""

_POLL_SECONDS = 0.05
_WATCH_SECONDS = 1.0


class Runner:
    def __init__(self, broker: "Broker", patience: float) -> None:
        self._broker = broker
        self._journal = broker.journal
        self._patience = patience
        self._closing = threading.Event()
        self._threads: set[threading.Thread] = set()

    @property
    def closing(self) -> bool:
        return self._closing.is_set()

    def run(self, mission: Mission, ticket: Ticket, work: Prepared, hold: Hold) -> Reply | None:
        """Start a job, and give its reply if it ends within the patience."""
        call = Call(self._broker, mission, ticket, hold)
        with suppress(TimeoutError):
            return self._start(call, ticket, work, hold).result(self._patience)
        return None

    def follow(self, job: Job) -> Ending:
        """The job's outcome if it comes within the patience; else how far it is."""
        deadline = time.monotonic() + self._patience
        while True:
            self.take_up(job)
            with self._journal.reading() as reader:
                job = jobs.find(reader, job.mission, job.name) or job
                if job.outcome and (outcome := reader.entry(job.outcome)):
                    return recall(outcome, self._broker.clerk.original(reader, outcome))
                standing = load(reader, job.mission).standing
            if not job.cancelled and (halted := _halted(job, standing)):
                return refusal(halted)
            if time.monotonic() >= deadline or self._closing.wait(_POLL_SECONDS):
                return self.running(job)

    def running(self, job: Job) -> Running:
        with self._journal.reading() as reader:
            if parked := waiting_jobs.parked(reader, job):
                return waiting_jobs.waiting(reader, job, parked.at)
        progress = jobs.progress_of(self._journal, job)
        result = {"job": job.name, "name": job.capability, **progress.model_dump()}
        left = progress.seconds_left
        if (progress.seconds_run if left is None else left) < LONG_SECONDS:
            return Running(result, Step("Wait for it", "jobs.status", {"job": job.name}))
        how_long = "This will take long" if left is None else f"{spell_duration(left)} are left"
        advice = "Report the progress and end your turn. Later, mission.status has the result."
        return Running(result, f"{how_long}. {advice}")

    def watch(self) -> None:
        """From now until `close`, take up every job that loses its owner or its stop."""
        threading.Thread(target=self._watch, name="job-watch", daemon=True).start()

    def close(self, seconds: float = 10) -> None:
        """Halt this process's jobs at their next checkpoint, so that a later one resumes them."""
        self._closing.set()
        deadline = time.monotonic() + seconds
        for thread in list(self._threads):
            if thread.is_alive():
                thread.join(max(deadline - time.monotonic(), 0))

    def take_up(self, job: Job) -> None:
        """Resume or settle a job, if it has no owner."""
        if self.closing or job.outcome or self._is_parked(job):
            return
        if not (hold := Hold.take(self._journal, job.call)):
            return
        try:
            current(self._journal, job.mission)
            with self._journal.writing() as writer:
                if unused := hold.take_reserved():
                    writer.append(job.mission, Role.LIBRARIAN, Spent(size=-unused))
                resumed = self._readmit(writer, job)
        except BaseException:
            hold.release()
            raise
        if resumed is None:
            hold.release()
            return
        mission, ticket, work = resumed
        call = Call(self._broker, mission, ticket, hold)
        call.resumed = True
        self._start(call, ticket, work, hold)

    def _is_parked(self, job: Job) -> bool:
        with self._journal.reading() as reader:
            return not job.cancelled and waiting_jobs.parked(reader, job) is not None

    def _readmit(self, writer: Writer, job: Job) -> tuple[Mission, Ticket, Prepared] | None:
        # Read again: its last owner may have finished just before the lock came free.
        job = jobs.find(writer, job.mission, job.name) or job
        mission, entry = load(writer, job.mission), writer.entry(job.call)
        assert entry is not None and isinstance(entry.fact, Called)  # noqa: PT018
        paused = _halted(job, mission.standing) and not mission.standing.ended
        if job.outcome or ((paused or waiting_jobs.parked(writer, job)) and not job.cancelled):
            return None
        ticket = Ticket(job.mission, job.call, entry.fact)
        work = cancelled() if job.cancelled else self._work_again(writer, mission, job)
        if isinstance(work, Setback):
            self._broker.clerk.close(writer, ticket, work, outcome_of_job=True)
            return None
        writer.append(job.mission, Role.LIBRARIAN, TakenUp(call=job.call))
        writer.durable = True
        return mission, ticket, work

    def _work_again(self, writer: Writer, mission: Mission, job: Job) -> Prepared | Setback:
        order = read_order(self._broker.catalogue, mission.lease, writer.body(job.call) or {})
        request = order.request()
        resumable = order.capability is not None and order.capability.pace is Pace.RESUMABLE
        if not resumable or request.fingerprint != job.fingerprint:
            advice = "Check what it left behind, then invoke it again if you need it."
            return Failed("cut_off", "The job was cut off, and cannot be resumed.", advice)
        # This call was paid for and approved when it began, and no stop that halts jobs holds.
        paid = mission.standing.but(calls=-1, approved=(job.fingerprint,), stops=())
        decision = judge(Mission(mission.id, mission.grant, paid), request)
        return order.work if decision.allowed else order.refused(decision)

    def _start(
        self, call: Call, ticket: Ticket, work: Prepared, hold: Hold
    ) -> Future[Reply | None]:
        answer: Future[Reply | None] = Future()

        def main() -> None:
            reply = None
            try:
                reply = self._finish(ticket, call.perform(work.run))
            except Interrupted:
                log.info("Job %s will be taken up at the next start", jobs.name_of(ticket.seq))
            except JournalError as error:
                log.error("Job %s could not be recorded: %s", jobs.name_of(ticket.seq), error)
            finally:
                hold.release()
                answer.set_result(reply)
                self._threads.discard(thread)

        thread = threading.Thread(target=main, name=jobs.name_of(ticket.seq), daemon=True)
        self._threads.add(thread)
        thread.start()
        return answer

    def _finish(self, ticket: Ticket, ending: Ending) -> Reply:
        found = self._broker.catalogue.get(ticket.call.name)
        with self._journal.writing() as writer:
            paused = (
                isinstance(ending, Halted)
                and (ending.stop is None or ending.stop.condition.halts_jobs)
                and (found is not None and found.pace is Pace.RESUMABLE)
                and not load(writer, ticket.mission).standing.ended
            )
            job = jobs.begun(ticket.mission, ticket.seq, ticket.call)
            ended = not (paused or waiting_jobs.parked(writer, job))
            return self._broker.clerk.close(writer, ticket, ending, outcome_of_job=ended)

    def _watch(self) -> None:
        while not self.closing:
            try:
                with self._journal.reading() as reader:
                    waiting = jobs.unfinished(reader)
                for job in waiting:
                    self.take_up(job)
            except (JournalError, OSError) as error:
                log.error("Jobs cannot be taken up: %s", error)
            self._closing.wait(_WATCH_SECONDS)


def _halted(job: Job, standing: Standing) -> Decision | None:
    """The desk stays open under any stop, and after the end."""
    return None if on_desk(job.capability) else halt_jobs(standing, datetime.now(UTC))
