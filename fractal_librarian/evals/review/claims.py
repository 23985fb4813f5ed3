"""Reading a claim: its versions, its two tracks, its tests and its history.

What Reap drafts from a claim's tests. No I/O.
"""

from datetime import datetime
from typing import Literal

from fractal_librarian.evals.forge import lessons
from fractal_librarian.evals.forge.marks import ERASED, each, fields
from fractal_librarian.evals.review.facts import Assessed, Defended, Stated, Taken, Tested
from fractal_librarian.evals.review.scales import OF_TRANSFER, Stage, Track, Verdict, moves
from fractal_librarian.journal import Reader, Value


class Event(Value):
    receipt: str
    at: datetime
    by: str
    version: int

    @property
    def seq(self) -> int:
        return int(self.receipt[1:])


class Version(Event):
    text: str

    def __str__(self) -> str:
        return f"v{self.version}: {self.text}"


class Assessment(Event):
    mission: str
    track: Track
    stage: Stage
    vvn: str
    reason: str

    def __str__(self) -> str:
        return f"{self.vvn}: {self.reason}"


class Defence(Event):
    test: str
    text: str

    def __str__(self) -> str:
        return f"Defence against {self.test}: {self.text}"


class Trial(Event):
    """One test of a claim."""

    id: str
    verdict: Verdict
    text: str
    blocker: str = ""
    corrects: str | None = None
    corrected_by: str | None = None
    transfer: bool = False
    """Whether this is one of a lesson's transfer checks."""

    def __str__(self) -> str:
        notes = {
            "blocked by": self.blocker,
            "corrects": self.corrects,
            "corrected by": self.corrected_by,
        }
        said = "".join(f" ({name}: {note})" for name, note in notes.items() if note)
        return f"{self.id} {self.verdict} on v{self.version}: {self.text}{said}"


class Claim(Value):
    id: str
    lesson: bool
    reviews: tuple[str, ...]
    versions: tuple[Version, ...]
    assessments: tuple[Assessment, ...]
    tests: tuple[Trial, ...]
    defences: tuple[Defence, ...]

    @property
    def text(self) -> str:
        return self.versions[-1].text

    @property
    def version(self) -> int:
        return self.versions[-1].version

    @property
    def human(self) -> Assessment | None:
        return next(reversed(self.on(Track.HUMAN)), None)

    @property
    def machine(self) -> Assessment | None:
        return next(reversed(self.on(Track.MACHINE)), None)

    @property
    def stage(self) -> Stage:
        """The human track governs."""
        return self.human.stage if self.human else Stage.MM

    @property
    def dissent(self) -> tuple[Assessment, ...]:
        """Each reviewer's last word, where it differs. Only that reviewer can withdraw it."""
        last = {one.mission: one for one in self.on(Track.MACHINE)}
        return tuple(one for one in last.values() if one.stage is not self.stage)

    @property
    def divergent(self) -> bool:
        return bool(self.dissent)

    @property
    def moves(self) -> tuple[Stage, ...]:
        worked = [one for one in self.on(Track.HUMAN) if one.stage.works]
        if not worked:
            return moves(self.stage)
        return moves(self.stage, worked[-1].stage, self.version > worked[-1].version)

    @property
    def history(self) -> tuple[Event, ...]:
        """Oldest first. Each event reads as one line through `str`."""
        events = (*self.versions, *self.assessments, *self.tests, *self.defences)
        return tuple(sorted(events, key=lambda event: event.seq))

    def on(self, track: Track) -> tuple[Assessment, ...]:
        return tuple(one for one in self.assessments if one.track is track)


def governing(reader: Reader) -> dict[str, Stage]:
    """The stage of each claim that a person has assessed, by its id. Any other is at MM."""
    return {f.claim: f.stage for _, f in each(reader, Assessed, None) if f.track is Track.HUMAN}


def _wordings(reader: Reader) -> dict[str, str]:
    """The latest text of each claim that was stated in a review, by its id."""
    latest = {fact.claim: entry.seq for entry, fact in each(reader, Stated, None)}
    return {name: (reader.body(seq) or {}).get("text", ERASED) for name, seq in latest.items()}


def current_lessons(reader: Reader, series: str | None = None) -> tuple[lessons.Lesson, ...]:
    """The lessons in the words that agents get: a review's latest, if it has reworded one."""
    known = lessons.lessons(reader, series)
    revised = _wordings(reader) if known else {}
    return tuple(one.but(text=revised.get(one.id, one.text)) for one in known)


def of_lesson(reader: Reader, lesson: str) -> Claim:
    """Every lesson is a claim: with no review it is at MM, and its checks are its tests."""
    found = lessons.find(reader, lesson)
    return _read(reader, found.id, found)


def find(reader: Reader, claim: str) -> Claim:
    return of_lesson(reader, claim) if claim.startswith("L") else _read(reader, claim, None)


def _read(reader: Reader, claim: str, lesson: lessons.Lesson | None) -> Claim:
    def rows(
        kind: type[Stated | Assessed | Tested | Defended], *texts: str
    ) -> list[dict[str, object]]:
        own = (e for e in reader.entries(None, [kind]) if dict(e.fact)["claim"] == claim)
        return [fields(reader, e, *texts) | {"id": f"T{e.seq}"} for e in own]

    versions = [Version.model_validate(row) for row in rows(Stated, "text")]
    tests = [Trial.model_validate(row) for row in rows(Tested, "text", "blocker")]
    if lesson:
        versions.insert(0, Version.model_validate(dict(lesson) | {"version": 1}))
        tests += [_transfer(check, versions) for check in lesson.standing_checks]
    return Claim(
        id=claim,
        lesson=lesson is not None,
        reviews=tuple(f.review for _, f in each(reader, Taken, None) if f.claim == claim),
        versions=tuple(versions),
        assessments=tuple(Assessment.model_validate(row) for row in rows(Assessed, "reason")),
        tests=_corrected(tests),
        defences=tuple(Defence.model_validate(row) for row in rows(Defended, "text")),
    )


def _transfer(check: lessons.Check, versions: list[Version]) -> Trial:
    seq, verdict = int(check.receipt[1:]), OF_TRANSFER[check.outcome]
    return Trial(
        receipt=check.receipt,
        at=check.at,
        by=check.by,
        version=max(one.version for one in versions if one.seq < seq),
        id=f"T{seq}",
        verdict=verdict,
        text=f"In {check.mission}, {check.outcome.label}. {check.reason}",
        blocker=check.outcome.label if verdict is Verdict.OKO else "",
        transfer=True,
    )


def _corrected(tests: list[Trial]) -> tuple[Trial, ...]:
    """Newest first, since a MIS that was itself a mistake corrects nothing."""
    tests = sorted(tests, key=lambda test: test.seq)
    by: dict[str, str] = {}
    for test in reversed(tests):
        if test.corrects and test.id not in by:
            by[test.corrects] = test.id
    return tuple(test.but(corrected_by=by.get(test.id)) for test in tests)


class Draft(Value):
    id: str
    kind: Literal["con", "pro", "open"]
    text: str
    published: bool = False


def drafts_of(claim: Claim) -> tuple[Draft, ...]:
    """A KO stays a con after its repair, since it still holds against that version."""
    found = []
    for test in claim.tests:
        if test.corrected_by:
            continue
        if test.verdict is Verdict.OKO:
            text = f"{test.text} Blocked by: {test.blocker}"
            found.append(Draft(id=f"open-{test.id}", kind="open", text=text))
        elif test.verdict is Verdict.KO:
            text = f"Against v{test.version}: {test.text}"
            found.append(Draft(id=f"con-{test.id}", kind="con", text=text))
            answers = [one.text for one in claim.defences if one.test == test.id]
            for number, answer in enumerate(answers, 1):
                name = f"pro-{test.id}" + (f"-{number}" if number > 1 else "")
                found.append(Draft(id=name, kind="pro", text=answer))
    return tuple(found)
