"""Waits for a job to end or a person to act, without recording calls in the agent's name."""

import math
import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from fractal_librarian.broker import jobs
from fractal_librarian.broker.operations import Broker
from fractal_librarian.broker.replies import BrokerReply, Running
from fractal_librarian.evals.mentoring.facts import PENDING, PendingMentoring
from fractal_librarian.lab.runner.options import OnEvent, RunEvent
from fractal_librarian.lease.admission import load_current
from fractal_librarian.lease.facts import Status
from fractal_librarian.lease.mission_state import MissionStatus, ending_text, load
from fractal_librarian.lease.stops import Stop, StopKind
from fractal_librarian.lease.terms import always_allowed
from fractal_librarian.upstreams.questions import open_questions

_POLL_SECONDS = 0.2
_REPORT_SECONDS = 15
_SHORT_JOB_SECONDS = 60


@dataclass(frozen=True)
class Blockers:
    """What currently keeps a mission from its next step."""

    mission: str
    state: MissionStatus
    stops: tuple[Stop, ...]
    approvals: tuple[str, ...]
    jobs: tuple[jobs.Job, ...]
    has_advice: bool
    proved: bool | None
    ending_text: str | None

    @property
    def over(self) -> bool:
        return self.state not in (MissionStatus.ACTIVE, MissionStatus.STOPPED)

    @property
    def job_running(self) -> bool:
        return any(not always_allowed(job.capability) for job in self.jobs)

    @property
    def may_ask_for_help(self) -> bool:
        """Whether all stops are loop stops, the only kind that the agent can resolve."""
        return bool(self.stops) and all(stop.kind is StopKind.LOOP for stop in self.stops)

    @property
    def descriptions(self) -> list[str]:
        """One line for each blocker, with what a person can do about it."""
        return [
            *(f"{stop.what} {stop.explain(self.mission)['how']}" for stop in self.stops),
            *(f"A call needs approval: librarian lease approve {r}" for r in self.approvals),
            *map(_describe_job, self.jobs),
        ]


def _describe_job(job: jobs.Job) -> str:
    if job.capability == "mentor.ask":
        return f"A question ({job.name}) is waiting for a mentor: see librarian mentor"
    return f"Job {job.name}, {job.capability}, is not finished."


@dataclass(frozen=True)
class MissionWaiter:
    broker: Broker
    mission: str
    on_event: OnEvent
    unattended: bool = False

    def blockers(self) -> Blockers:
        load_current(self.broker.journal, self.mission)  # clears the stop if a volume is back
        with self.broker.journal.reading() as reader:
            mission = load(reader, self.mission)
            state = mission.state
            return Blockers(
                self.mission,
                state.status(datetime.now(UTC)),
                state.stops,
                tuple(waiting.receipt for waiting in state.waiting),
                tuple(jobs.unfinished(reader, self.mission)),
                bool((reader.row(PENDING, self.mission) or PendingMentoring()).advice),
                mission.proved,
                ending_text(reader, mission),
            )

    def wait_for_job(self, reply: BrokerReply, *, indefinitely: bool) -> BrokerReply:
        """Replace a `running` reply with the job's final reply, unless a person must act first."""
        if reply.status is not Status.RUNNING:
            return reply
        with self.broker.journal.reading() as reader:
            job = jobs.find(reader, self.mission, (reply.result or {}).get("job", ""))
        if job is None or always_allowed(job.capability):
            return reply
        deadline = math.inf if indefinitely else time.monotonic() + _SHORT_JOB_SECONDS
        reported = -math.inf
        while isinstance(result := self.broker.runner.follow(job), Running):
            if (now := time.monotonic()) > deadline or self.broker.runner.closing:
                break
            if self.unattended and self._needs_a_person(job):
                break
            if now - reported > _REPORT_SECONDS:
                reported = now
                self._report(job)
        if not isinstance(result, BrokerReply):
            return reply
        return replace(result, notes=(*reply.notes, *result.notes))  # notes are sent only once

    def wait(self, before: Blockers) -> None:
        """Wait until advice arrives, or a blocker is gone and work can continue."""
        announced: list[str] = []
        now = before
        while not (now.over or now.has_advice):
            if set(before.descriptions) - set(now.descriptions) and not (
                now.stops or now.job_running
            ):
                return
            for description in (text for text in now.descriptions if text not in announced):
                self.on_event(RunEvent("sleep", description))
            announced = now.descriptions
            for job in now.jobs:
                self.broker.runner.resume(job)
            time.sleep(_POLL_SECONDS)
            now = self.blockers()

    def _needs_a_person(self, job: jobs.Job) -> bool:
        with self.broker.journal.reading() as reader:
            asking = {each.call for question in open_questions(reader) for each in question.jobs}
            return job.call in asking or jobs.parked_entry(reader, job) is not None

    def _report(self, job: jobs.Job) -> None:
        progress = jobs.progress_of(self.broker.journal, job)
        count = f"{progress.done:,}" + (f" of {progress.total:,}" if progress.total else "")
        self.on_event(
            RunEvent("sleep", f"Job {job.name}, {job.capability}: {progress.phase}, {count}")
        )
