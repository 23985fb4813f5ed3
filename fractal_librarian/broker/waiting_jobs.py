"""Jobs that wait for somebody else. A parked job has no thread, and whoever it awaits ends it."""

from datetime import UTC, datetime
from typing import ClassVar

from fractal_librarian.broker import replies
from fractal_librarian.broker.jobs import Job
from fractal_librarian.broker.replies import Running, Step
from fractal_librarian.journal import Entry, Fact, Json, Reader, Role, Writer
from fractal_librarian.lease.decision import halt
from fractal_librarian.lease.facts import Effect, Operation, Replied, Status
from fractal_librarian.lease.mission_state import load

WORTH_POLLING_SECONDS = 60
"""A model answers within this. After it, a person is awaited, and polling only wastes turns."""

_LATER = "No answer yet. Do not ask again: it will come in the notes of a later reply."


class Parked(Fact):
    kind: ClassVar[str] = "job_parked"
    call: int


def parked(reader: Reader, job: Job) -> Entry | None:
    """The entry that parked this job, if one did."""
    later = reader.entries(job.mission, [Parked], after=job.call)
    return next((entry for entry in later if entry.fact == Parked(call=job.call)), None)


def waiting(reader: Reader, job: Job, since: datetime) -> Running:
    """What to tell an agent of a parked job, and what it should do meanwhile."""
    mission, now = load(reader, job.mission), datetime.now(UTC)
    seconds = round((now - since).total_seconds())
    result = {"job": job.name, "name": job.capability, "phase": "waiting", "seconds_run": seconds}
    held = halt(mission.standing, now)
    if not held and (finish := replies.to_completion(mission.lease, mission.standing)):
        return Running(result, finish)
    last_resort = "end your turn"
    if seconds < WORTH_POLLING_SECONDS:
        last_resort = str(Step("wait for it", "jobs.status", {"job": job.name}))
    meanwhile = "Meanwhile," if held else "Go on with other work. If there is none,"
    return Running(result, f"{_LATER} {meanwhile} {last_resort}.")


def settle(writer: Writer, job: Job, result: Json, next: str) -> None:
    """Give a parked job its outcome, unless it has one."""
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
