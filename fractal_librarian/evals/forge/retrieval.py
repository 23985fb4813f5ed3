"""The one lesson that an agent gets, and the notes that the Forge adds to replies."""

import re
from collections.abc import Iterable, Mapping

from fractal_librarian.evals.forge.facts import Shown, Transfer
from fractal_librarian.evals.forge.lessons import Lesson, series_of
from fractal_librarian.evals.forge.marks import ERASED
from fractal_librarian.evals.review import claims
from fractal_librarian.evals.review.scales import WORKING, Stage
from fractal_librarian.journal import Reader, Role, Writer
from fractal_librarian.lease.facts import Operation, Replied, Status
from fractal_librarian.lease.mission_state import Mission
from fractal_librarian.lease.terms import Lease

INVITATION = "You may now rate this attempt: inspect forge.account, then forge.rate."

_NEED = {
    Transfer.RECURRED: 4,
    Transfer.AFTER_CORRECTION: 3,
    None: 2,
    Transfer.WITH_LESSON: 1,
    Transfer.UNAIDED: 0,
}
_OFFERED = (Stage.NN, Stage.MM, *WORKING)
"""Least mature first. A lesson found not to work stands below one that nobody has reviewed."""


def rank(
    candidates: Iterable[Lesson], lease: Lease, stages: Mapping[str, Stage] | None = None
) -> list[Lesson]:
    """The lessons that may be shown under this lease, most relevant first. Pure."""
    stages = stages or {}

    def relevance(lesson: Lesson) -> tuple[object, ...]:
        told = [c.outcome for c in lesson.standing_checks if c.pupil == lease.pupil]
        last = next((o for o in reversed(told) if o is not Transfer.NO_OPPORTUNITY), None)
        shared = len(_words(lesson.text) & _words(lease.goal))
        maturity = _OFFERED.index(_stage(lesson, stages))
        return lesson.pupil == lease.pupil, maturity, _NEED[last], shared, lesson.at

    comparable = (lesson for lesson in candidates if lesson.series == series_of(lease))
    live = (lesson for lesson in comparable if not lesson.retired and _sound(lesson, stages))
    return sorted(live, key=relevance, reverse=True)


def lesson_for(writer: Writer, mission: Mission) -> Lesson | None:
    """The mission's one lesson. The first time, it is chosen and its showing recorded."""
    known, stages = _reviewed(writer, mission.lease)
    for lesson in known:
        if any(showing.mission == mission.id for showing in lesson.showings):
            return lesson if _sound(lesson, stages) else None
    others = (lesson for lesson in known if lesson.mission != mission.id)
    ranked = rank(others, mission.lease, stages)
    if not ranked:
        return None
    writer.append(mission.id, Role.LIBRARIAN, Shown(lesson=ranked[0].id))
    return ranked[0]


def asked_for(writer: Writer, mission: Mission) -> Lesson | None:
    """The lesson drawn from this very mission, or else the one chosen for it."""
    known, stages = _reviewed(writer, mission.lease)
    own = rank((lesson for lesson in known if lesson.mission == mission.id), mission.lease, stages)
    return own[0] if own else lesson_for(writer, mission)


class Notes:
    """An advisor: the lesson on a mission's first reply, and an invitation on its last."""

    def __init__(self) -> None:
        # Only a shortcut past the query, since this runs for every reply.
        self._begun: set[str] = set()

    def __call__(self, writer: Writer, mission: Mission, reply: Replied) -> str | None:
        if reply.name == "mission.complete" and _completes(reply):
            return INVITATION
        if mission.id in self._begun or reply.runtime:
            return None
        if mission.standing.ended or _has_heard(writer, mission.id):
            self._begun.add(mission.id)
            return None
        lesson = lesson_for(writer, mission)
        return f"Lesson from an earlier attempt: {lesson.text}" if lesson else None


def _reviewed(reader: Reader, lease: Lease) -> tuple[list[Lesson], Mapping[str, Stage]]:
    """The series' lessons in their revised words, and their stages on the human track."""
    known = list(claims.current_lessons(reader, series_of(lease)))
    return known, claims.governing(reader) if known else {}


def _stage(lesson: Lesson, stages: Mapping[str, Stage]) -> Stage:
    return stages.get(lesson.id, Stage.MM)


def _sound(lesson: Lesson, stages: Mapping[str, Stage]) -> bool:
    return lesson.text != ERASED and _stage(lesson, stages) in _OFFERED


def _completes(reply: Replied) -> bool:
    return reply.status is Status.OK and reply.operation is Operation.INVOKE


def _has_heard(reader: Reader, mission: str) -> bool:
    """A hook's clearance goes to the runtime, so the agent has not read it."""
    replies = (entry.fact for entry in reader.entries(mission, [Replied]))
    return any(isinstance(reply, Replied) and not reply.runtime for reply in replies)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w{5,}", text.lower()))
