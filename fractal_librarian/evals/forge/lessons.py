"""Lessons: writing them, and reading each with its showings and its transfer checks."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from fractal_librarian.base.toml import InputError
from fractal_librarian.evals.forge.facts import Checked, Retired, Shown, Taught, Transfer
from fractal_librarian.evals.forge.marks import Mark, cited, each, fields, signed, written
from fractal_librarian.evals.forge.scale import Dimension
from fractal_librarian.journal import Journal, Reader, Role, Value
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.mission_state import load
from fractal_librarian.lease.terms import Lease

LONGEST_LESSON = 300
"""Characters: about 75 tokens of a small model's context."""


class Showing(Value):
    receipt: str
    at: datetime
    mission: str


class Check(Mark):
    lesson: str
    pupil: str | None
    outcome: Transfer
    reason: str


class Lesson(Mark):
    id: str
    """L and the number of its entry, so it never changes."""
    text: str
    dimension: Dimension | None
    series: str
    pupil: str | None
    retired: bool
    showings: tuple[Showing, ...]
    checks: tuple[Check, ...]
    """Oldest first. Of one mission's checks, the last stands."""

    @property
    def standing_checks(self) -> tuple[Check, ...]:
        return tuple({check.mission: check for check in self.checks}.values())


def series_of(lease: Lease) -> str:
    return lease.series or lease.name


def write(
    journal: Journal,
    mission: str,
    text: str,
    *,
    receipts: Sequence[str] = (),
    dimension: Dimension | None = None,
    by: str = "mentor",
) -> Lesson:
    """Draw a lesson from a mission, for the later ones of its series."""
    text = written("lesson", " ".join(text.split()), LONGEST_LESSON)
    with journal.writing() as writer:
        mission = operator_actions.find(writer, mission).id
        shown_by = cited(writer, mission, receipts, needed=False)
        fact = Taught(dimension=dimension, receipts=shown_by, by=signed(by))
        return find(writer, _id(writer.append(mission, Role.MENTOR, fact, {"text": text}).seq))


def retire(journal: Journal, lesson: str, *, by: str = "mentor") -> Lesson:
    """Show a lesson no more. Its transfer can still be checked, and may now be unaided."""
    with journal.writing() as writer:
        found = find(writer, lesson)
        if not found.retired:
            writer.append(found.mission, Role.MENTOR, Retired(lesson=found.id, by=signed(by)))
        return found.but(retired=True)


def find(reader: Reader, lesson: str) -> Lesson:
    for found in lessons(reader):
        if found.id == lesson.strip().upper():
            return found
    raise InputError(f"There is no lesson {lesson[:40]!r}. `librarian forge lessons` lists them.")


def lessons(reader: Reader, series: str | None = None) -> tuple[Lesson, ...]:
    """All lessons, or those of one series, oldest first."""
    taught = [(e, load(reader, e.mission).lease) for e, _ in each(reader, Taught, None)]
    taught = [(entry, lease) for entry, lease in taught if series in (None, series_of(lease))]
    if not taught:
        return ()
    retired = {fact.lesson for _, fact in each(reader, Retired, None)}
    showings, checks = _showings(reader), _checks(reader)
    return tuple(
        Lesson.model_validate(
            fields(reader, entry, "text")
            | {
                "id": (name := _id(entry.seq)),
                "series": series_of(lease),
                "pupil": lease.pupil,
                "retired": name in retired,
                "showings": showings[name],
                "checks": checks[name],
            }
        )
        for entry, lease in taught
    )


def _id(seq: int) -> str:
    return f"L{seq}"


def _showings(reader: Reader) -> dict[str, list[Showing]]:
    found = defaultdict(list)
    for entry, fact in each(reader, Shown, None):
        found[fact.lesson].append(
            Showing(receipt=entry.receipt, at=entry.at, mission=entry.mission)
        )
    return found


def _checks(reader: Reader) -> dict[str, list[Check]]:
    found = defaultdict(list)
    for entry, fact in each(reader, Checked, None):
        pupil = {"pupil": load(reader, entry.mission).lease.pupil}
        found[fact.lesson].append(Check.model_validate(fields(reader, entry, "reason") | pupil))
    return found
