"""Read a claim with its versions, assessments and tests, and draft the entries for Reap."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from fractal_librarian.evals.forge import lessons
from fractal_librarian.evals.forge.facts import TrialOutcome
from fractal_librarian.evals.forge.ledger_records import ERASED, entries_of, record_fields
from fractal_librarian.evals.forge.trials import Trial
from fractal_librarian.evals.review.facts import (
    ClaimAssessed,
    ClaimChosen,
    ClaimDefended,
    ClaimStated,
    ClaimTested,
)
from fractal_librarian.evals.review.scales import (
    TRANSFER_VERDICTS,
    ClaimStage,
    ClaimTestVerdict,
    ReviewTrack,
    next_stages,
)
from fractal_librarian.journal import Reader, Value


class ClaimEvent(Value):
    receipt: str
    at: datetime
    by: str
    version: int

    @property
    def seq(self) -> int:
        return int(self.receipt[1:])


class ClaimVersion(ClaimEvent):
    text: str

    def __str__(self) -> str:
        return f"v{self.version}: {self.text}"


class Assessment(ClaimEvent):
    mission: str
    track: ReviewTrack
    stage: ClaimStage
    vvn: str
    reason: str

    def __str__(self) -> str:
        return f"{self.vvn}: {self.reason}"


class Defence(ClaimEvent):
    test: str
    text: str

    def __str__(self) -> str:
        return f"Defence against {self.test}: {self.text}"


class ClaimTest(ClaimEvent):
    id: str
    verdict: ClaimTestVerdict
    text: str
    blocker: str = ""
    corrects: str | None = None
    corrected_by: str | None = None
    transfer: bool = False
    """Whether this is one of a lesson's transfer checks."""
    trial: Trial | None = None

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
    versions: tuple[ClaimVersion, ...]
    assessments: tuple[Assessment, ...]
    tests: tuple[ClaimTest, ...]
    defences: tuple[Defence, ...]

    @property
    def text(self) -> str:
        return self.versions[-1].text

    @property
    def version(self) -> int:
        return self.versions[-1].version

    @property
    def human(self) -> Assessment | None:
        return next(reversed(self.on(ReviewTrack.HUMAN)), None)

    @property
    def machine(self) -> Assessment | None:
        return next(reversed(self.on(ReviewTrack.MACHINE)), None)

    @property
    def stage(self) -> ClaimStage:
        """The stage that a person last gave. Agents' assessments do not change it."""
        return self.human.stage if self.human else ClaimStage.MM

    @property
    def dissent(self) -> tuple[Assessment, ...]:
        """Each reviewer's latest assessment, if it differs from the stage.

        Only they can change it.
        """
        last = {one.mission: one for one in self.on(ReviewTrack.MACHINE)}
        return tuple(one for one in last.values() if one.stage is not self.stage)

    @property
    def divergent(self) -> bool:
        return bool(self.dissent)

    @property
    def moves(self) -> tuple[ClaimStage, ...]:
        worked = [one for one in self.on(ReviewTrack.HUMAN) if one.stage.works]
        if not worked:
            return next_stages(self.stage)
        return next_stages(self.stage, worked[-1].stage, self.version > worked[-1].version)

    @property
    def withheld_by(self) -> ClaimTest | None:
        """The trial that stops this version from being offered, if there is one.

        For each model, the latest trial that showed a difference stands. One that showed none
        may just have been too small, so it undoes nothing.
        """
        standing = {
            test.trial.model: test
            for test in self.tests
            if test.trial
            and test.version == self.version
            and test.verdict is not ClaimTestVerdict.OKO
            and not test.corrected_by
        }
        return next((t for t in standing.values() if t.verdict is ClaimTestVerdict.KO), None)

    @property
    def history(self) -> tuple[ClaimEvent, ...]:
        """All events, oldest first. `str(event)` describes one in a line."""
        events = (*self.versions, *self.assessments, *self.tests, *self.defences)
        return tuple(sorted(events, key=lambda event: event.seq))

    def on(self, track: ReviewTrack) -> tuple[Assessment, ...]:
        return tuple(one for one in self.assessments if one.track is track)


class CurrentLesson(lessons.Lesson):
    """A lesson with the text that agents see, which a review may have revised."""

    withheld: bool
    """Whether this text measured worse in a trial, so that no agent is offered it."""


def human_stages(reader: Reader) -> dict[str, ClaimStage]:
    """Return the stage of each claim that a person has assessed, by id. All others are at MM."""
    return {
        f.claim: f.stage
        for _, f in entries_of(reader, ClaimAssessed, None)
        if f.track is ReviewTrack.HUMAN
    }


def current_lessons(
    reader: Reader, series: str | None = None, *, brief: bool = False
) -> tuple[CurrentLesson, ...]:
    return with_latest_text(reader, lessons.lessons(reader, series, brief=brief))


def with_latest_text(reader: Reader, known: Sequence[lessons.Lesson]) -> tuple[CurrentLesson, ...]:
    revised = _latest_texts(reader) if known else {}

    def current(one: lessons.Lesson) -> CurrentLesson:
        withheld = bool(one.trials and _read(reader, one.id, one).withheld_by)
        today = {"text": revised.get(one.id, one.text), "withheld": withheld}
        return CurrentLesson.model_validate(dict(one) | today)

    return tuple(map(current, known))


def reviewed(reader: Reader) -> list[str]:
    """Return the ids of the lessons and claims that have a review, oldest first."""
    return list(dict.fromkeys(fact.claim for _, fact in entries_of(reader, ClaimChosen, None)))


def of_lesson(reader: Reader, lesson: str) -> Claim:
    """Return a lesson as a claim. It starts at MM, and its transfer checks and trials are tests."""
    found = lessons.find(reader, lesson, brief=True)
    return _read(reader, found.id, found)


def find(reader: Reader, claim: str) -> Claim:
    return of_lesson(reader, claim) if claim.startswith("L") else _read(reader, claim, None)


class ReapDraft(Value):
    id: str
    kind: Literal["con", "pro", "open"]
    text: str
    published: bool = False


def drafts_of(claim: Claim) -> tuple[ReapDraft, ...]:
    """Draft an open entry for each OKO, a con for each KO and a pro for each defence.

    A KO remains a con after the claim is fixed, because it still applies to the older version.
    """
    found = []
    for test in claim.tests:
        if test.corrected_by:
            continue
        if test.verdict is ClaimTestVerdict.OKO:
            text = f"{test.text} Blocked by: {test.blocker}"
            found.append(ReapDraft(id=f"open-{test.id}", kind="open", text=text))
        elif test.verdict is ClaimTestVerdict.KO:
            text = f"Against v{test.version}: {test.text}"
            found.append(ReapDraft(id=f"con-{test.id}", kind="con", text=text))
            answers = [one.text for one in claim.defences if one.test == test.id]
            for number, answer in enumerate(answers, 1):
                name = f"pro-{test.id}" + (f"-{number}" if number > 1 else "")
                found.append(ReapDraft(id=name, kind="pro", text=answer))
    return tuple(found)


def _latest_texts(reader: Reader) -> dict[str, str]:
    """Return the latest text of each claim that was stated in a review, by id."""
    latest = {fact.claim: entry.seq for entry, fact in entries_of(reader, ClaimStated, None)}
    return {name: (reader.body(seq) or {}).get("text", ERASED) for name, seq in latest.items()}


def _read(reader: Reader, claim: str, lesson: lessons.Lesson | None) -> Claim:
    def rows(
        kind: type[ClaimStated | ClaimAssessed | ClaimTested | ClaimDefended], *texts: str
    ) -> list[dict[str, object]]:
        own = (e for e in reader.entries(None, [kind]) if dict(e.fact)["claim"] == claim)
        return [record_fields(reader, e, *texts) | {"id": f"T{e.seq}"} for e in own]

    versions = [ClaimVersion.model_validate(row) for row in rows(ClaimStated, "text")]
    tests = [ClaimTest.model_validate(row) for row in rows(ClaimTested, "text", "blocker")]
    if lesson:
        versions.insert(0, ClaimVersion.model_validate(dict(lesson) | {"version": 1}))
        tests += [_transfer(check, versions) for check in lesson.latest_checks]
        tests += map(_trial, lesson.latest_trials)
    return Claim(
        id=claim,
        lesson=lesson is not None,
        reviews=tuple(
            f.review for _, f in entries_of(reader, ClaimChosen, None) if f.claim == claim
        ),
        versions=tuple(versions),
        assessments=tuple(Assessment.model_validate(row) for row in rows(ClaimAssessed, "reason")),
        tests=_corrected(tests),
        defences=tuple(Defence.model_validate(row) for row in rows(ClaimDefended, "text")),
    )


def _transfer(check: lessons.Check, versions: list[ClaimVersion]) -> ClaimTest:
    seq, verdict = int(check.receipt[1:]), TRANSFER_VERDICTS[check.outcome]
    return ClaimTest(
        receipt=check.receipt,
        at=check.at,
        by=check.by,
        version=max(one.version for one in versions if one.seq < seq),
        id=f"T{seq}",
        verdict=verdict,
        text=f"In {check.mission}, {check.outcome.label}. {check.reason}",
        blocker=check.outcome.label if verdict is ClaimTestVerdict.OKO else "",
        transfer=True,
    )


def _trial(trial: Trial) -> ClaimTest:
    verdict, blocker = ClaimTestVerdict.OKO, ""
    if trial.scripted:
        blocker = "no real model"
    elif trial.outcome is TrialOutcome.NO_DIFFERENCE_SHOWN:
        blocker = "too small a difference for this many plays"
    else:
        verdict = (
            ClaimTestVerdict.OK if trial.outcome is TrialOutcome.HELPS else ClaimTestVerdict.KO
        )
    return ClaimTest(
        receipt=trial.receipt,
        at=trial.at,
        by=trial.by,
        version=trial.version,
        id=f"T{trial.receipt[1:]}",
        verdict=verdict,
        text=f"Trial. {trial.summary} Scenarios: {trial.scenarios}.",
        blocker=blocker,
        trial=trial,
    )


def _corrected(tests: list[ClaimTest]) -> tuple[ClaimTest, ...]:
    """Fill in `corrected_by`. Go newest first, because a corrected MIS corrects nothing."""
    tests = sorted(tests, key=lambda test: test.seq)
    by: dict[str, str] = {}
    for test in reversed(tests):
        if test.corrects and test.id not in by:
            by[test.corrects] = test.id
    return tuple(test.but(corrected_by=by.get(test.id)) for test in tests)
