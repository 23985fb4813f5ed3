"""Reports on the state of missions, for the command line, the console and `/admin`."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.quantities import parse_duration
from fractal_librarian.broker import jobs
from fractal_librarian.evals.beliefs import BELIEFS, by_urgency
from fractal_librarian.evals.forge.blind_rating import is_hidden
from fractal_librarian.evals.forge.lessons import series_of
from fractal_librarian.evals.forge.ratings import Viewer
from fractal_librarian.journal import Journal, Json, Reader, Role, Value, receipt_of
from fractal_librarian.lab.runner.unattended import KILLED
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.admission import load_current
from fractal_librarian.lease.decision import missing_proofs
from fractal_librarian.lease.explanation import explain
from fractal_librarian.lease.facts import GaveUp, Replied, Status
from fractal_librarian.lease.mission_state import (
    Mission,
    MissionStatus,
    PendingCall,
    ending_text,
)
from fractal_librarian.lease.operator_actions import arguments_of
from fractal_librarian.lease.stops import Stop
from fractal_librarian.lease.terms import Lease
from fractal_librarian.service.missions.index import MissionIndex
from fractal_librarian.service.missions.outcome import CheckVerdict, check_report, is_check
from fractal_librarian.service.missions.timeline import cause_of
from fractal_librarian.workspace.changes import count_changes

MISSIONS_PER_PAGE = 25
_FINISHED_JOBS = 5


class NotFoundError(InputError):
    """No such mission or receipt."""


class MissionSummary(Value):
    mission: str
    state: MissionStatus
    proved: bool | None = None
    """Whether completing the mission took a proof. None unless it is complete."""
    goal: str
    pupil: str | None
    granted_at: datetime
    expires_at: datetime
    calls: int
    bytes_written: int
    calls_waiting: int

    @property
    def state_text(self) -> str:
        return self.state.text(proved=self.proved)


class MissionRow(MissionSummary):
    series: str
    seconds: float
    """From the grant to the ending, or to now. For a killed run, to its last entry."""
    cause: str | None
    """How an unattended run ended, if the run gave up and not the agent."""
    reason: str | None
    """Why the mission ended or cannot go on, in the librarian's words."""
    summary: str | None
    """The agent's summary, its reason for giving up, or its last message to an unattended run."""
    refusals: int
    tokens: int
    files_changed: int | None
    """In the workspaces. None if there are none, or their snapshot is deleted or in use."""


class MissionList(Value):
    missions: list[MissionRow]
    total: int
    more: bool


class StopReport(Stop):
    cause: str
    """What its evidence adds, such as the path that was named."""


class WaitingCallReport(Value):
    receipt: str
    name: str
    arguments: Json | None
    """The arguments that will be used. None if they were erased, or are hidden from a mentor."""


class JobReport(Value):
    job: str
    capability: str
    status: Status
    verdict: CheckVerdict | None
    """What a finished check found."""
    receipt: str
    progress: jobs.JobProgress | None


class BeliefReport(Value):
    claim: str
    state: str
    witnessed: bool
    receipts: tuple[str, ...]


class MissionReport(MissionSummary):
    lease: Lease
    explanation: list[str]
    ended: bool
    summary: str | None
    """The agent's summary, or its reason for giving up."""
    stops: tuple[StopReport, ...]
    waiting: list[WaitingCallReport]
    to_prove: list[str]
    jobs: list[JobReport]
    beliefs: list[BeliefReport]


def look_up(journal: Journal, mission: str) -> Mission:
    """Find a mission by id only, since a lease's name can come to mean a newer mission."""
    try:
        return load_current(journal, mission)
    except LookupError as error:
        raise NotFoundError(f"There is no mission {mission!r}.") from error


def revoke(journal: Journal, mission: str) -> Mission:
    """Revoke before looking up, because only revoking works when the stored state is damaged."""
    with suppress(LookupError):
        operator_actions.revoke(journal, mission, by_id=True)
    return look_up(journal, mission)


def listing(
    index: MissionIndex,
    page: int | None = None,
    *,
    per_page: int | None = None,
    state: str = "",
    series: str = "",
    since: str = "",
    before: str = "",
) -> MissionList:
    """Return the missions, newest first: one page of them, or all. Pages start at 1.

    `since` and `before` are durations before now, or local dates or times, and apply to the grant.
    """
    if state and state not in list(MissionStatus):
        raise InputError(f"state takes one of {', '.join(MissionStatus)}: {state!r}")
    earliest = _moment("since", since) if since else None
    latest = _moment("before", before) if before else None
    journal, now = index.journal, datetime.now(UTC)
    newest = [
        mission
        for mission in index.newest_first(series.strip())
        if not earliest or mission.grant.granted_at >= earliest
        if not latest or mission.grant.granted_at < latest
        if not state or mission.state.status(now) == state
    ]
    size = per_page or MISSIONS_PER_PAGE
    end = page * size if page else len(newest)
    shown = newest[end - size : end] if page else newest
    # Loading a mission again clears its stop if the volume is connected again.
    missions = [load_current(journal, m.id) if m.state.stops else m for m in shown]
    changed = {mission.id: count_changes(index.snapshots, mission) for mission in missions}
    with journal.reading() as reader:
        rows = [row_of(reader, mission, changed[mission.id]) for mission in missions]
    return MissionList(missions=rows, total=len(newest), more=end < len(newest))


def _moment(name: str, text: str) -> datetime:
    with suppress(ValueError, OverflowError):
        return datetime.now(UTC) - timedelta(seconds=parse_duration(text))
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text.strip()).astimezone()
    raise InputError(f"{name} takes a duration such as 7d, or a date such as 2026-03-01: {text!r}")


def row_of(reader: Reader, mission: Mission, files_changed: int | None = None) -> MissionRow:
    state, about = mission.state, summary(mission)
    ending = reader.entry(state.ended_by) if state.ended_by else None
    until = ending.at if ending else min(state.expires_at, datetime.now(UTC))
    cause, reason, said = None, _hindrance(mission, about.state), ending_text(reader, mission)
    if ending and isinstance(ending.fact, GaveUp) and (cause := ending.fact.cause):
        reason, said = said or ending.fact.what, (reader.body(ending.seq) or {}).get("said")
        if cause == KILLED:
            until = next(reader.entries(mission.id, before=ending.seq, newest_first=True)).at
    return MissionRow(
        **vars(about),
        series=series_of(mission.lease),
        seconds=round(max((until - mission.grant.granted_at).total_seconds(), 0), 3),
        cause=cause,
        reason=reason,
        summary=said or None,
        refusals=state.refused,
        tokens=state.tokens,
        files_changed=files_changed,
    )


def _hindrance(mission: Mission, status: MissionStatus) -> str | None:
    stops = [stop.what for stop in mission.state.stops]
    if status is MissionStatus.EXPIRED:
        return " ".join(stops) or "The lease has expired."
    waiting = [f"{call.name} waits for approval." for call in mission.state.waiting]
    return " ".join(dict.fromkeys(stops + waiting)) or None


def summary(mission: Mission) -> MissionSummary:
    state = mission.state
    return MissionSummary(
        mission=mission.id,
        state=state.status(datetime.now(UTC)),
        proved=mission.proved,
        goal=mission.lease.goal,
        pupil=mission.lease.pupil,
        granted_at=mission.grant.granted_at,
        expires_at=state.expires_at,
        calls=state.calls,
        bytes_written=state.bytes_written,
        calls_waiting=len(state.waiting),
    )


def report(journal: Journal, name: str, role: Role) -> MissionReport:
    mission = look_up(journal, name)
    state = mission.state
    with journal.reading() as reader:
        waiting = [waiting_report(reader, call, role) for call in state.waiting]
        stops = tuple(stop_report(reader, stop) for stop in state.stops)
        said = ending_text(reader, mission)
        maintained = reader.row(BELIEFS, name)
    beliefs = [
        BeliefReport(claim=b.claim, state=b.state, witnessed=b.witnessed, receipts=b.receipts)
        for b in by_urgency(maintained.beliefs if maintained else ())
        if b.is_current
    ]
    return MissionReport(
        **dict(summary(mission)),
        lease=mission.lease,
        explanation=list(explain(mission.lease)),
        ended=state.ended is not None,
        summary=said,
        stops=stops,
        waiting=waiting,
        to_prove=missing_proofs(mission.lease, state),
        jobs=job_reports(journal, name),
        beliefs=beliefs,
    )


def job_reports(journal: Journal, mission: str) -> list[JobReport]:
    """Return the running jobs and the last few finished ones, newest first."""
    with journal.reading() as reader:
        recent = jobs.recent(reader, mission, _FINISHED_JOBS)
        verdicts = {job.call: _verdict(reader, job) for job in recent}
    return [
        JobReport(
            job=job.name,
            capability=job.capability,
            status=job.status,
            verdict=verdicts[job.call],
            receipt=receipt_of(job.outcome or job.call),
            progress=None if job.outcome else jobs.progress_of(journal, job),
        )
        for job in reversed(recent)
    ]


def _verdict(reader: Reader, job: jobs.Job) -> CheckVerdict | None:
    entry = reader.entry(job.outcome) if job.outcome else None
    if entry and isinstance(entry.fact, Replied) and is_check(entry.fact):
        return check_report(entry, reader.body(entry.seq)).verdict
    return None


def stop_report(reader: Reader, stop: Stop) -> StopReport:
    return StopReport(**dict(stop), cause=cause_of(reader, stop))


def waiting_report(reader: Reader, call: PendingCall, role: Role) -> WaitingCallReport:
    entry = reader.resolve(call.receipt, None)
    # The operator must see a call in order to approve it. A mentor counts as not having rated.
    hidden = role is not Role.OPERATOR and entry and is_hidden(reader, entry, Viewer(role))
    arguments = None if hidden else arguments_of(reader, call)
    return WaitingCallReport(receipt=call.receipt, name=call.name, arguments=arguments)
