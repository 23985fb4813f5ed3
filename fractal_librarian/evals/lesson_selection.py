"""Choose the one lesson that a mission is shown, and add it to the first reply."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from fractal_librarian.evals.forge.attempt_index import IndexedAttempt
from fractal_librarian.evals.forge.facts import LessonShown, Transfer
from fractal_librarian.evals.forge.ledger_records import ERASED
from fractal_librarian.evals.forge.lessons import series_of, shown_to
from fractal_librarian.evals.review import claims
from fractal_librarian.evals.review.claims import CurrentLesson
from fractal_librarian.evals.review.scales import WORKING, ClaimStage
from fractal_librarian.journal import Reader, Role, Writer
from fractal_librarian.lease.facts import Operation, Replied, Status
from fractal_librarian.lease.mission_state import Mission, load
from fractal_librarian.lease.terms import Lease

INVITATION = "You may now rate this attempt: inspect forge.account, then forge.rate."

_PRIORITY = {
    Transfer.RECURRED: 4,
    Transfer.AFTER_CORRECTION: 3,
    None: 2,
    Transfer.WITH_LESSON: 1,
    Transfer.UNAIDED: 0,
}
_OFFERED = (ClaimStage.NN, ClaimStage.MM, *WORKING)
"""Least mature first. A lesson that failed review ranks below an unreviewed one."""


def rank(
    candidates: Iterable[CurrentLesson],
    lease: Lease,
    stages: Mapping[str, ClaimStage] | None = None,
) -> list[CurrentLesson]:
    """Return the lessons that may be shown under this lease, most relevant first."""
    stages = stages or {}

    def relevance(lesson: CurrentLesson) -> tuple[object, ...]:
        outcomes = [c.outcome for c in lesson.latest_checks if c.pupil == lease.pupil]
        last = next((o for o in reversed(outcomes) if o is not Transfer.NO_OPPORTUNITY), None)
        shared = len(_words(lesson.text) & _words(lease.goal))
        maturity = _OFFERED.index(_stage(lesson, stages))
        return lesson.pupil == lease.pupil, maturity, _PRIORITY[last], shared, lesson.at

    comparable = (lesson for lesson in candidates if lesson.series == series_of(lease))
    live = (lesson for lesson in comparable if _may_show(lesson, stages))
    return sorted(live, key=relevance, reverse=True)


def next_lessons(
    reader: Reader, attempts: Iterable[IndexedAttempt], known: Sequence[CurrentLesson]
) -> dict[str, list[str | None]]:
    """Return, by lesson id, the pupils who would be shown it next under their last lease."""
    taught, stages = {lesson.series for lesson in known}, claims.human_stages(reader)
    latest = {(a.pupil, a.series): a.mission for a in attempts if a.series in taught}
    coming = defaultdict(list)
    for (pupil, _), mission in latest.items():
        for lesson in rank(known, load(reader, mission).lease, stages)[:1]:
            coming[lesson.id].append(pupil)
    return dict(coming)


def lesson_for(writer: Writer, mission: Mission) -> CurrentLesson | None:
    """Return the mission's lesson. The first call chooses it and records that it was shown."""
    known, stages = _reviewed(writer, mission.lease)
    shown = shown_to(writer, mission.id)
    for lesson in known:
        if lesson.id == shown:
            return lesson if _may_show(lesson, stages) else None
    others = (lesson for lesson in known if lesson.mission != mission.id)
    ranked = rank(others, mission.lease, stages)
    if not ranked:
        return None
    writer.append(mission.id, Role.LIBRARIAN, LessonShown(lesson=ranked[0].id))
    return ranked[0]


def requested_lesson(writer: Writer, mission: Mission) -> CurrentLesson | None:
    """Return a lesson written about this mission, or else the one chosen for it."""
    known, stages = _reviewed(writer, mission.lease)
    own = rank((lesson for lesson in known if lesson.mission == mission.id), mission.lease, stages)
    return own[0] if own else lesson_for(writer, mission)


class LessonNotes:
    """Adds the lesson to a mission's first reply, and an invitation to self-rate to its last."""

    def __init__(self) -> None:
        # A cache that saves a query, because this runs for every reply.
        self._begun: set[str] = set()

    def __call__(self, writer: Writer, mission: Mission, reply: Replied) -> str | None:
        if reply.name == "mission.complete" and _completes(reply):
            return INVITATION
        if mission.id in self._begun or reply.runtime:
            return None
        if mission.state.ended or _has_had_reply(writer, mission.id):
            self._begun.add(mission.id)
            return None
        lesson = lesson_for(writer, mission)
        return f"Lesson from an earlier attempt: {lesson.text}" if lesson else None


def _reviewed(reader: Reader, lease: Lease) -> tuple[list[CurrentLesson], Mapping[str, ClaimStage]]:
    """Return the series' lessons with their latest text, and the stages that people gave them."""
    known = list(claims.current_lessons(reader, series_of(lease), brief=True))
    return known, claims.human_stages(reader) if known else {}


def _stage(lesson: CurrentLesson, stages: Mapping[str, ClaimStage]) -> ClaimStage:
    return stages.get(lesson.id, ClaimStage.MM)


def _may_show(lesson: CurrentLesson, stages: Mapping[str, ClaimStage]) -> bool:
    withdrawn = lesson.retired or lesson.withheld or lesson.text == ERASED
    return not withdrawn and _stage(lesson, stages) in _OFFERED


def _completes(reply: Replied) -> bool:
    return reply.status is Status.OK and reply.operation is Operation.INVOKE


def _has_had_reply(reader: Reader, mission: str) -> bool:
    """Replies to the hook do not count, because they go to the runtime and not the agent."""
    replies = (entry.fact for entry in reader.entries(mission, [Replied]))
    return any(isinstance(reply, Replied) and not reply.runtime for reply in replies)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w{5,}", text.lower()))
