"""How missions stand, as an operator needs to see them."""

from contextlib import suppress
from datetime import UTC, datetime

from fractal_librarian.base.toml import InputError
from fractal_librarian.broker import jobs
from fractal_librarian.evals.beliefs import BELIEFS, by_urgency
from fractal_librarian.evals.forge.ratings import veiled
from fractal_librarian.journal import Journal, Json, Reader, Role, Value, receipt_of
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.admission import current
from fractal_librarian.lease.decision import unproved
from fractal_librarian.lease.explanation import explain
from fractal_librarian.lease.facts import Status
from fractal_librarian.lease.mission_state import GRANTS, Mission, State, Waiting
from fractal_librarian.lease.operator_actions import arguments_of
from fractal_librarian.lease.stops import Stop
from fractal_librarian.lease.terms import Lease

MISSIONS_A_PAGE = 25
_FINISHED_JOBS = 5


class Missing(InputError):
    """No such mission or receipt."""


class Summary(Value):
    mission: str
    state: State
    goal: str
    pupil: str | None
    granted_at: datetime
    expires_at: datetime
    calls: int
    bytes_written: int
    calls_waiting: int


class Missions(Value):
    missions: list[Summary]
    total: int
    more: bool


class WaitingCall(Value):
    receipt: str
    name: str
    arguments: Json | None
    """As they will run. None if they were erased, or are veiled from a mentor."""


class JobReport(Value):
    job: str
    capability: str
    status: Status
    receipt: str
    progress: jobs.Progress | None


class Believed(Value):
    claim: str
    state: str
    witnessed: bool
    receipts: tuple[str, ...]


class Report(Summary):
    lease: Lease
    explanation: list[str]
    ended: bool
    stops: tuple[Stop, ...]
    waiting: list[WaitingCall]
    to_prove: list[str]
    jobs: list[JobReport]
    beliefs: list[Believed]


def look_up(journal: Journal, mission: str) -> Mission:
    """By its id alone: a lease's name could come to mean a newer mission between two clicks."""
    try:
        return current(journal, mission)
    except LookupError as error:
        raise Missing(f"There is no mission {mission!r}.") from error


def revoke(journal: Journal, mission: str) -> Mission:
    """It is not looked up first, since only revoking gets past a damaged row."""
    with suppress(LookupError):
        operator_actions.revoke(journal, mission, by_id=True)
    return look_up(journal, mission)


def listing(journal: Journal, page: int) -> Missions:
    """Newest first. Pages count from 1."""
    with journal.reading() as reader:
        grants = reader.rows(GRANTS)
    newest = sorted(grants, key=lambda mission: grants[mission].seq, reverse=True)
    end = page * MISSIONS_A_PAGE
    shown = [summary(current(journal, mission)) for mission in newest[end - MISSIONS_A_PAGE : end]]
    return Missions(missions=shown, total=len(newest), more=end < len(newest))


def summary(mission: Mission) -> Summary:
    standing = mission.standing
    return Summary(
        mission=mission.id,
        state=standing.state(datetime.now(UTC)),
        goal=mission.lease.goal,
        pupil=mission.lease.pupil,
        granted_at=mission.grant.granted_at,
        expires_at=standing.expires_at,
        calls=standing.calls,
        bytes_written=standing.bytes_written,
        calls_waiting=len(standing.waiting),
    )


def report(journal: Journal, name: str, role: Role) -> Report:
    mission = look_up(journal, name)
    standing = mission.standing
    with journal.reading() as reader:
        waiting = [_waiting(reader, call, role) for call in standing.waiting]
        maintained = reader.row(BELIEFS, name)
    beliefs = [
        Believed(claim=b.claim, state=b.state, witnessed=b.witnessed, receipts=b.receipts)
        for b in by_urgency(maintained.beliefs if maintained else ())
        if b.stands
    ]
    return Report(
        **dict(summary(mission)),
        lease=mission.lease,
        explanation=list(explain(mission.lease)),
        ended=standing.ended is not None,
        stops=standing.stops,
        waiting=waiting,
        to_prove=unproved(mission.lease, standing),
        jobs=job_reports(journal, name),
        beliefs=beliefs,
    )


def job_reports(journal: Journal, mission: str) -> list[JobReport]:
    """Those that run and the last few others, newest first."""
    with journal.reading() as reader:
        recent = jobs.recent(reader, mission, _FINISHED_JOBS)
    return [
        JobReport(
            job=job.name,
            capability=job.capability,
            status=job.status,
            receipt=receipt_of(job.outcome or job.call),
            progress=None if job.outcome else jobs.progress_of(journal, job),
        )
        for job in reversed(recent)
    ]


def _waiting(reader: Reader, call: Waiting, role: Role) -> WaitingCall:
    entry = reader.resolve(call.receipt, None)
    # Whoever approves a call has to see it.
    hidden = role is not Role.OPERATOR and entry is not None and veiled(reader, entry)
    arguments = None if hidden else arguments_of(reader, call)
    return WaitingCall(receipt=call.receipt, name=call.name, arguments=arguments)
