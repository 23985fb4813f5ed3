"""Write, retire and list lessons. A lesson is short guidance for later attempts in a series."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from fractal_librarian.base.errors import InputError
from fractal_librarian.evals.forge.facts import (
    Detector,
    LessonRetired,
    LessonShown,
    LessonTrialled,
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
from fractal_librarian.evals.forge.trials import Trial, read_trial
from fractal_librarian.evals.rating_scale import Dimension
from fractal_librarian.journal import Entry, Journal, Reader, Role, Value, View
from fractal_librarian.journal.entries import seq_of
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.mission_state import load
from fractal_librarian.lease.terms import Lease

LONGEST_LESSON = 300
"""The limit in characters, which is about 75 tokens of a small model's context."""
LATEST_SHOWINGS = 20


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
    targets: Detector | None = None
    series: str
    pupil: str | None
    retired: bool
    retired_by: str | None = None
    retired_at: datetime | None = None
    times_shown: int = 0
    showings: tuple[Showing, ...]
    checks: tuple[Check, ...]
    """Oldest first. If a mission has several checks, the last one counts."""
    trials: tuple[Trial, ...] = ()

    @property
    def seq(self) -> int:
        return int(self.id[1:])

    @property
    def latest_checks(self) -> tuple[Check, ...]:
        """The most recent transfer check of each mission."""
        return tuple({check.mission: check for check in self.checks}.values())

    @property
    def latest_trials(self) -> tuple[Trial, ...]:
        """The most recent record of each trial."""
        return tuple({trial.experiment: trial for trial in self.trials}.values())


class LessonUse(Value):
    """What has happened to a lesson. Its checks, trials and retirement are entry numbers."""

    times_shown: int = 0
    latest_showings: tuple[Showing, ...] = ()
    checks: tuple[int, ...] = ()
    trials: tuple[int, ...] = ()
    retirement: int | None = None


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
    targets: Detector | None = None,
    by: str = "mentor",
) -> Lesson:
    """Record a lesson from this mission, to be shown to later missions in its series."""
    text = valid_text("lesson", " ".join(text.split()), LONGEST_LESSON)
    with journal.writing() as writer:
        mission = operator_actions.find(writer, mission).id
        evidence = valid_receipts(writer, mission, receipts, needed=False)
        fact = LessonWritten(
            dimension=dimension, targets=targets, receipts=evidence, by=valid_name(by)
        )
        return find(writer, _id(writer.append(mission, Role.MENTOR, fact, {"text": text}).seq))


def retire(journal: Journal, lesson: str, *, by: str = "mentor") -> Lesson:
    """Stop showing a lesson. Its transfer can still be checked, and can now count as unaided."""
    with journal.writing() as writer:
        found = find(writer, lesson)
        if not found.retired:
            writer.append(
                found.mission, Role.MENTOR, LessonRetired(lesson=found.id, by=valid_name(by))
            )
        return find(writer, found.id)


def find(reader: Reader, lesson: str, *, brief: bool = False) -> Lesson:
    """Return the lesson with this id. With `brief`, it holds only its latest showings."""
    name = lesson.strip().upper()
    seq = seq_of(f"r{name[1:]}") if name.startswith("L") else None
    entry = reader.entry(seq) if seq else None
    if entry is None or not isinstance(entry.fact, LessonWritten):
        listing = "`librarian forge lessons` lists them."
        raise InputError(f"There is no lesson {lesson[:40]!r}. {listing}")
    return _read(reader, [entry], brief=brief)[0]


def lessons(
    reader: Reader, series: str | None = None, *, brief: bool = False
) -> tuple[Lesson, ...]:
    """Return all lessons, or those of one series, oldest first. `brief` is as in `find`."""
    written = list(reader.entries(None, [LessonWritten]))
    wanted = [e for e in written if series in (None, series_of(load(reader, e.mission).lease))]
    return _read(reader, wanted, brief=brief)


def written_in(reader: Reader, mission: str) -> tuple[Lesson, ...]:
    return _read(reader, list(reader.entries(mission, [LessonWritten])), brief=True)


def checked_in(reader: Reader, mission: str) -> tuple[Check, ...]:
    """Return the mission's latest transfer check of each lesson."""
    latest = {fact.lesson: entry for entry, fact in entries_of(reader, TransferChecked, mission)}
    return tuple(_check(reader, entry) for entry in latest.values())


def shown_to(reader: Reader, mission: str) -> str | None:
    """Return the id of the lesson that the mission was shown."""
    return next((fact.lesson for _, fact in entries_of(reader, LessonShown, mission)), None)


def _id(seq: int) -> str:
    return f"L{seq}"


def _read(reader: Reader, written: Sequence[Entry], *, brief: bool) -> tuple[Lesson, ...]:
    every_showing = list(entries_of(reader, LessonShown, None)) if written and not brief else []
    found = []
    for entry in written:
        name, lease = _id(entry.seq), load(reader, entry.mission).lease
        use = reader.row(LESSON_USES, name) or LessonUse()
        retirement = reader.entry(use.retirement) if use.retirement else None
        shown = [e for e, fact in every_showing if fact.lesson == name]
        fields = {
            "id": name,
            "series": series_of(lease),
            "pupil": lease.pupil,
            "retired": retirement is not None,
            "retired_by": retirement and dict(retirement.fact)["by"],
            "retired_at": retirement and retirement.at,
            "times_shown": use.times_shown,
            "showings": use.latest_showings if brief else list(map(_showing, shown)),
            "checks": [_check(reader, check) for check in _entries(reader, use.checks)],
            "trials": [read_trial(reader, trial) for trial in _entries(reader, use.trials)],
        }
        found.append(Lesson.model_validate(record_fields(reader, entry, "text") | fields))
    return tuple(found)


def _entries(reader: Reader, seqs: Iterable[int]) -> list[Entry]:
    return list(filter(None, map(reader.entry, seqs)))


def _showing(entry: Entry) -> Showing:
    return Showing(receipt=entry.receipt, at=entry.at, mission=entry.mission)


def _check(reader: Reader, entry: Entry) -> Check:
    pupil = {"pupil": load(reader, entry.mission).lease.pupil}
    return Check.model_validate(record_fields(reader, entry, "reason") | pupil)


_USES = frozenset((LessonShown, TransferChecked, LessonTrialled, LessonRetired))


def _key(entry: Entry) -> str | None:
    return dict(entry.fact)["lesson"] if type(entry.fact) in _USES else None


def _fold(before: LessonUse | None, entry: Entry) -> LessonUse:
    use = before or LessonUse()
    match entry.fact:
        case LessonShown():
            latest = (*use.latest_showings, _showing(entry))[-LATEST_SHOWINGS:]
            return use.but(times_shown=use.times_shown + 1, latest_showings=latest)
        case TransferChecked():
            return use.but(checks=(*use.checks, entry.seq))
        case LessonTrialled():
            return use.but(trials=(*use.trials, entry.seq))
    return use.but(retirement=entry.seq)


LESSON_USES = View("lesson_uses", 2, LessonUse, _key, _fold)
