"""Write, retire and list lessons. A lesson is short guidance for later attempts in a series."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from fractal_librarian.base.errors import InputError
from fractal_librarian.evals.forge.facts import (
    LessonRetired,
    LessonShown,
    LessonWritten,
    Transfer,
    TransferChecked,
)
from fractal_librarian.evals.forge.ledger_records import (
    LedgerRecord,
    entries_of,
    record_fields,
    valid_name,
    valid_receipts,
    valid_text,
)
from fractal_librarian.evals.rating_scale import Dimension
from fractal_librarian.journal import Journal, Reader, Role, Value
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.mission_state import load
from fractal_librarian.lease.terms import Lease

LONGEST_LESSON = 300
"""The limit in characters, which is about 75 tokens of a small model's context."""


class Showing(Value):
    receipt: str
    at: datetime
    mission: str


class Check(LedgerRecord):
    lesson: str
    pupil: str | None
    outcome: Transfer
    reason: str


class Lesson(LedgerRecord):
    id: str
    """"L" followed by the number of the journal entry, so the id never changes."""
    text: str
    dimension: Dimension | None
    series: str
    pupil: str | None
    retired: bool
    showings: tuple[Showing, ...]
    checks: tuple[Check, ...]
    """Oldest first. If a mission has several checks, the last one counts."""

    @property
    def latest_checks(self) -> tuple[Check, ...]:
        """The most recent transfer check of each mission."""
        return tuple({check.mission: check for check in self.checks}.values())


def series_of(lease: Lease) -> str:
    """Return the lease's series, the name shared by missions that attempt the same task."""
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
    """Record a lesson from this mission, to be shown to later missions in its series."""
    text = valid_text("lesson", " ".join(text.split()), LONGEST_LESSON)
    with journal.writing() as writer:
        mission = operator_actions.find(writer, mission).id
        evidence = valid_receipts(writer, mission, receipts, needed=False)
        fact = LessonWritten(dimension=dimension, receipts=evidence, by=valid_name(by))
        return find(writer, _id(writer.append(mission, Role.MENTOR, fact, {"text": text}).seq))


def retire(journal: Journal, lesson: str, *, by: str = "mentor") -> Lesson:
    """Stop showing a lesson. Its transfer can still be checked, and can now count as unaided."""
    with journal.writing() as writer:
        found = find(writer, lesson)
        if not found.retired:
            writer.append(
                found.mission, Role.MENTOR, LessonRetired(lesson=found.id, by=valid_name(by))
            )
        return found.but(retired=True)


def find(reader: Reader, lesson: str) -> Lesson:
    for found in lessons(reader):
        if found.id == lesson.strip().upper():
            return found
    raise InputError(f"There is no lesson {lesson[:40]!r}. `librarian forge lessons` lists them.")


def lessons(reader: Reader, series: str | None = None) -> tuple[Lesson, ...]:
    """Return all lessons, or those of one series, oldest first."""
    taught = [
        (e, load(reader, e.mission).lease) for e, _ in entries_of(reader, LessonWritten, None)
    ]
    taught = [(entry, lease) for entry, lease in taught if series in (None, series_of(lease))]
    if not taught:
        return ()
    retired = {fact.lesson for _, fact in entries_of(reader, LessonRetired, None)}
    showings, checks = _showings(reader), _checks(reader)
    return tuple(
        Lesson.model_validate(
            record_fields(reader, entry, "text")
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
    for entry, fact in entries_of(reader, LessonShown, None):
        found[fact.lesson].append(
            Showing(receipt=entry.receipt, at=entry.at, mission=entry.mission)
        )
    return found


def _checks(reader: Reader) -> dict[str, list[Check]]:
    found = defaultdict(list)
    for entry, fact in entries_of(reader, TransferChecked, None):
        pupil = {"pupil": load(reader, entry.mission).lease.pupil}
        found[fact.lesson].append(
            Check.model_validate(record_fields(reader, entry, "reason") | pupil)
        )
    return found
