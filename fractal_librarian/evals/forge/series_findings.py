"""Count the detectors' findings over a series, before and after each lesson.

This needs no rating. It describes what happened, and does not show that a lesson was the cause.
"""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime

from fractal_librarian.base.text import counted
from fractal_librarian.evals.forge.attempt_index import IndexedAttempt
from fractal_librarian.evals.forge.detectors import Detector, detect
from fractal_librarian.evals.forge.detectors.attempt_trace import read_trace
from fractal_librarian.evals.forge.lessons import Lesson, shown_to
from fractal_librarian.journal import Reader, Value


class AttemptFindings(Value):
    mission: str
    pupil: str | None
    lesson_shown: str | None
    counts: dict[Detector, int]
    whole: bool
    """False if the mission is so long that the detectors read only part of it."""


class Tally(Value):
    attempts: int
    findings: dict[Detector, int]
    attempts_with: dict[Detector, int]
    """How many of the attempts have at least one finding."""

    def text(self, detector: Detector) -> str:
        if not self.attempts:
            return "no attempts"
        if not self.findings[detector]:
            return f"none in {counted(self.attempts, 'attempt')}"
        share = f"{self.attempts_with[detector]:,} of {counted(self.attempts, 'attempt')}"
        return f"{self.findings[detector]:,} in {share}"


class LessonFindings(Value):
    lesson: str
    text: str
    targets: Detector | None
    at: datetime
    before: Tally
    """The attempts that were granted before the lesson was written."""
    after: Tally
    shown_to: int
    """How many of the later attempts were shown it."""


class SeriesFindings(Value):
    detectors: tuple[Detector, ...]
    """Those that found anything."""
    attempts: tuple[AttemptFindings, ...]
    lessons: tuple[LessonFindings, ...]


def count(
    reader: Reader, attempts: Sequence[IndexedAttempt], lessons: Sequence[Lesson]
) -> SeriesFindings:
    """Run the detectors on these attempts, given oldest first, and split them at each lesson."""
    found = [_findings(reader, attempt) for attempt in attempts]
    detectors = tuple(d for d in Detector if any(d in each.counts for each in found))

    def split(lesson: Lesson) -> LessonFindings:
        earlier = sum(attempt.seq < lesson.seq for attempt in attempts)
        return LessonFindings(
            lesson=lesson.id,
            text=lesson.text,
            targets=lesson.targets,
            at=lesson.at,
            before=_tally(found[:earlier], detectors),
            after=_tally(found[earlier:], detectors),
            shown_to=sum(each.lesson_shown == lesson.id for each in found[earlier:]),
        )

    return SeriesFindings(
        detectors=detectors, attempts=tuple(found), lessons=tuple(map(split, lessons))
    )


def _findings(reader: Reader, attempt: IndexedAttempt) -> AttemptFindings:
    trace = read_trace(reader, attempt.mission)
    return AttemptFindings(
        mission=attempt.mission,
        pupil=attempt.pupil,
        lesson_shown=shown_to(reader, attempt.mission),
        counts=Counter(finding.detector for finding in detect(trace)),
        whole=trace.whole,
    )


def _tally(attempts: Sequence[AttemptFindings], detectors: Sequence[Detector]) -> Tally:
    return Tally(
        attempts=len(attempts),
        findings={d: sum(each.counts.get(d, 0) for each in attempts) for d in detectors},
        attempts_with={d: sum(d in each.counts for each in attempts) for d in detectors},
    )
