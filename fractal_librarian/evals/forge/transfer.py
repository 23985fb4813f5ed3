"""The transfer check. The mentor judges, and the journal rules out what cannot be so."""

from collections.abc import Sequence
from dataclasses import dataclass

from fractal_librarian.base.toml import InputError
from fractal_librarian.evals.forge import lessons
from fractal_librarian.evals.forge.facts import Checked, Shown, Transfer
from fractal_librarian.evals.forge.lessons import Check, Lesson
from fractal_librarian.evals.forge.marks import cited, each, signed, written
from fractal_librarian.evals.mentoring.facts import Advised
from fractal_librarian.evals.review import claims
from fractal_librarian.journal import Journal, Reader, Role
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.facts import Completed, Revoked
from fractal_librarian.lease.mission_state import Mission, State, load


@dataclass(frozen=True)
class Options:
    lesson: Lesson
    proposed: Transfer
    """The outcome if the behaviour was right. Whether it was, only the mentor can say."""
    because: str
    ruled_out: dict[Transfer, str]

    @property
    def possible(self) -> tuple[Transfer, ...]:
        return tuple(outcome for outcome in Transfer if outcome not in self.ruled_out)


def checkable(reader: Reader, mission: str) -> tuple[Options, ...]:
    """The lessons that this mission tests, with the one that it was shown first."""
    attempt = operator_actions.find(reader, mission)
    known = claims.current_lessons(reader, lessons.series_of(attempt.lease))
    tested = [lesson for lesson in known if _tests(reader, attempt, lesson)]
    tested.sort(key=lambda lesson: all(s.mission != attempt.id for s in lesson.showings))
    return tuple(_options(reader, attempt, lesson) for lesson in tested)


def options(reader: Reader, mission: str, lesson: str | None = None) -> Options:
    """What may be said of one lesson: by default the one shown, or the only one."""
    found = checkable(reader, mission)
    if lesson:
        wanted = lessons.find(reader, lesson)
        if match := [one for one in found if one.lesson.id == wanted.id]:
            return match[0]
        raise InputError(
            f"{mission} does not test {wanted.id}. Name an attempt of the series "
            f"{wanted.series} that came after {wanted.mission}."
        )
    if not found:
        raise InputError(f"No earlier attempt in the series of {mission} has a lesson to check.")
    name = operator_actions.find(reader, mission).id
    if len(found) > 1 and all(s.mission != name for s in found[0].lesson.showings):
        raise InputError(f"Name the lesson: {', '.join(one.lesson.id for one in found)}.")
    return found[0]


def check(
    journal: Journal,
    mission: str,
    lesson: str | None,
    outcome: Transfer,
    *,
    reason: str,
    receipts: Sequence[str] = (),
    by: str = "mentor",
) -> Check:
    """Record what became of a lesson in this mission. An earlier check stays on record."""
    body = {"reason": written("reason", reason)}
    with journal.writing() as writer:
        mission = operator_actions.find(writer, mission).id
        open_to = options(writer, mission, lesson)
        if objection := open_to.ruled_out.get(outcome):
            raise InputError(
                f'The journal rules out "{outcome.label}": {objection} '
                f"Choose from {', '.join(open_to.possible)}."
            )
        shown_by = cited(writer, mission, receipts, needed=outcome is not Transfer.NO_OPPORTUNITY)
        fact = Checked(lesson=open_to.lesson.id, outcome=outcome, receipts=shown_by, by=signed(by))
        writer.append(mission, Role.MENTOR, fact, body)
        return lessons.find(writer, fact.lesson).checks[-1]


def _tests(reader: Reader, attempt: Mission, lesson: Lesson) -> bool:
    later = attempt.grant.seq > load(reader, lesson.mission).grant.seq
    return later or any(showing.mission == attempt.id for showing in lesson.showings)


def _options(reader: Reader, attempt: Mission, lesson: Lesson) -> Options:
    # What the agent was told after the end cannot have helped it.
    ending = next(reader.entries(attempt.id, [Completed, Revoked]), None)
    end = ending.seq if ending else reader.head()[0] + 1
    shown = [e for e, f in each(reader, Shown, attempt.id) if f.lesson == lesson.id and e.seq < end]
    advised = list(reader.entries(attempt.id, [Advised], before=end))
    showing = f"It was shown at {shown[0].receipt}." if shown else "It was not shown."
    advice = f"A mentor stepped in at {advised[0].receipt}." if advised else "No mentor stepped in."
    ruled_out = {}
    if shown or advised:
        ruled_out[Transfer.UNAIDED] = showing if shown else advice
    # A transcript may hold a reminder or a correction that the broker never saw.
    if attempt.standing.ended is not State.IMPORTED:
        if not shown:
            ruled_out[Transfer.WITH_LESSON] = showing
        if not advised:
            ruled_out[Transfer.AFTER_CORRECTION] = advice
    unadvised = Transfer.WITH_LESSON if shown else Transfer.UNAIDED
    proposed = Transfer.AFTER_CORRECTION if advised else unadvised
    return Options(lesson, proposed, f"{showing} {advice}", ruled_out)
