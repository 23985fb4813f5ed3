"""What needs a person now, over all missions."""

from datetime import UTC, datetime

from fractal_librarian.evals.mentoring import questions
from fractal_librarian.journal import Role, Value
from fractal_librarian.service.missions import reports
from fractal_librarian.service.missions.index import MissionIndex
from fractal_librarian.service.missions.reports import MissionSummary, StopReport, WaitingCallReport
from fractal_librarian.upstreams.questions import ServerQuestion, open_questions

MISSIONS_PER_PAGE = 20
_CALLS_PER_MISSION = 3


class AttentionCounts(Value):
    waiting_calls: int
    stopped_missions: int
    server_questions: int
    mentor_questions: int

    @property
    def total(self) -> int:
        return sum(count for _, count in self)


def counts(index: MissionIndex) -> AttentionCounts:
    states = [mission.state for mission in index.blocked()]
    revoked = index.revoked()  # No answer can reach their agents.
    with index.journal.reading() as reader:
        return AttentionCounts(
            waiting_calls=sum(len(state.waiting) for state in states),
            stopped_missions=sum(bool(state.stops) for state in states),
            server_questions=len(open_questions(reader)),
            mentor_questions=questions.open_count(reader, without=revoked),
        )


class BlockedMission(MissionSummary):
    stops: list[StopReport]
    waiting: list[WaitingCallReport]
    """The oldest few. `calls_waiting` counts them all."""


class Attention(Value):
    counts: AttentionCounts
    server_questions: list[ServerQuestion]
    missions: list[BlockedMission]
    more: bool


def attention(index: MissionIndex, role: Role, page: int = 1) -> Attention:
    """Return one page. Missions with waiting calls come first, and expired ones last."""
    now, end = datetime.now(UTC), page * MISSIONS_PER_PAGE
    blocked = sorted(
        index.blocked(), key=lambda m: (m.state.expires_at <= now, not m.state.waiting)
    )
    # Looking a mission up clears its stop if the volume is connected again.
    shown = [reports.look_up(index.journal, m.id) for m in blocked[end - MISSIONS_PER_PAGE : end]]
    with index.journal.reading() as reader:
        asked = open_questions(reader)
        missions = [
            BlockedMission(
                **dict(reports.summary(mission)),
                stops=[reports.stop_report(reader, stop) for stop in mission.state.stops],
                waiting=[
                    reports.waiting_report(reader, call, role)
                    for call in mission.state.waiting[:_CALLS_PER_MISSION]
                ],
            )
            for mission in shown
            if mission.state.stops or mission.state.waiting
        ]
    more = end < len(blocked)
    return Attention(counts=counts(index), server_questions=asked, missions=missions, more=more)
