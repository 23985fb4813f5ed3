"""Sleeping until a job ends or a person acts. It only reads, so nothing is put on the agent."""

import math
import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from fractal_librarian.broker import jobs
from fractal_librarian.broker.operations import Broker
from fractal_librarian.broker.replies import Reply, Running
from fractal_librarian.evals.mentoring.facts import PENDING, Pending
from fractal_librarian.lab.runner.options import Event, Watch
from fractal_librarian.lease.admission import current
from fractal_librarian.lease.facts import Status
from fractal_librarian.lease.mission_state import State, load
from fractal_librarian.lease.stops import Stop, StopKind
from fractal_librarian.lease.terms import on_desk

_POLL_SECONDS = 0.2
_REPORT_SECONDS = 15
_SHORT_JOB_SECONDS = 60


@dataclass(frozen=True)
class Outlook:
    """What stands between a mission and its next step."""

    mission: str
    state: State
    stops: tuple[Stop, ...]
    approvals: tuple[str, ...]
    jobs: tuple[jobs.Job, ...]
    advised: bool

    @property
    def over(self) -> bool:
        return self.state not in (State.ACTIVE, State.STOPPED)

    @property
    def working(self) -> bool:
        return any(not on_desk(job.capability) for job in self.jobs)

    @property
    def may_ask_for_help(self) -> bool:
        """A loop stop is the one that the agent can do something about."""
        return bool(self.stops) and all(stop.kind is StopKind.LOOP for stop in self.stops)

    @property
    def obstacles(self) -> list[str]:
        """Each with what a person can do about it."""
        return [
            *(f"{stop.what} {stop.explain(self.mission)['how']}" for stop in self.stops),
            *(f"A call needs approval: librarian lease approve {r}" for r in self.approvals),
            *map(_about, self.jobs),
        ]


def _about(job: jobs.Job) -> str:
    if job.capability == "mentor.ask":
        return f"A question ({job.name}) awaits a mentor: see librarian mentor"
    return f"Job {job.name}, {job.capability}, is not finished."


@dataclass(frozen=True)
class Sleeper:
    broker: Broker
    mission: str
    watch: Watch

    def look(self) -> Outlook:
        current(self.broker.journal, self.mission)  # lifts the stop of a volume that is back
        with self.broker.journal.reading() as reader:
            standing = load(reader, self.mission).standing
            return Outlook(
                self.mission,
                standing.state(datetime.now(UTC)),
                standing.stops,
                tuple(waiting.receipt for waiting in standing.waiting),
                tuple(jobs.unfinished(reader, self.mission)),
                bool((reader.row(PENDING, self.mission) or Pending()).advice),
            )

    def outcome(self, reply: Reply, *, patient: bool) -> Reply:
        """In place of `running`, how the job ends, unless a person must act first."""
        if reply.status is not Status.RUNNING:
            return reply
        with self.broker.journal.reading() as reader:
            job = jobs.find(reader, self.mission, (reply.result or {}).get("job", ""))
        if job is None or on_desk(job.capability):
            return reply
        deadline = math.inf if patient else time.monotonic() + _SHORT_JOB_SECONDS
        reported = -math.inf
        while isinstance(ending := self.broker.runner.follow(job), Running):
            if (now := time.monotonic()) > deadline or self.broker.runner.closing:
                break
            if now - reported > _REPORT_SECONDS:
                reported = now
                self._report(job)
        if not isinstance(ending, Reply):
            return reply
        return replace(ending, notes=(*reply.notes, *ending.notes))  # a note is told only once

    def sleep(self, before: Outlook) -> None:
        """Until there is advice to read, or an obstacle has gone and work can go on."""
        told: list[str] = []
        now = before
        while not (now.over or now.advised):
            if set(before.obstacles) - set(now.obstacles) and not (now.stops or now.working):
                return
            for obstacle in (it for it in now.obstacles if it not in told):
                self.watch(Event("sleep", obstacle))
            told = now.obstacles
            for job in now.jobs:
                self.broker.runner.take_up(job)
            time.sleep(_POLL_SECONDS)
            now = self.look()

    def _report(self, job: jobs.Job) -> None:
        seen = jobs.progress_of(self.broker.journal, job)
        count = f"{seen.done:,}" + (f" of {seen.total:,}" if seen.total else "")
        self.watch(Event("sleep", f"Job {job.name}, {job.capability}: {seen.phase}, {count}"))
