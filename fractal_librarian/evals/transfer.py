"""Transfer checks, which record whether a pupil applied a lesson in a later attempt.

The mentor chooses the outcome. An outcome that the journal contradicts is rejected. If the
lesson targets a detector, its findings suggest the outcome.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fractal_librarian.base.errors import InputError
from fractal_librarian.evals.forge import lessons
from fractal_librarian.evals.forge.detectors import AttemptTrace, detect
from fractal_librarian.evals.forge.detectors.attempt_trace import read_trace
from fractal_librarian.evals.forge.detectors.findings import MOST_CITED
from fractal_librarian.evals.forge.facts import Detector, LessonShown, Transfer, TransferChecked
from fractal_librarian.evals.forge.ledger_records import (
    entries_of,
    valid_name,
    valid_receipts,
    valid_text,
)
from fractal_librarian.evals.forge.lessons import Check, Lesson
from fractal_librarian.evals.mentoring.facts import Advised
from fractal_librarian.evals.review import claims
from fractal_librarian.journal import Journal, Reader, Role
from fractal_librarian.journal.entries import seq_of
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.mission_state import Mission, MissionStatus, load


@dataclass(frozen=True)
class TransferOptions:
    lesson: Lesson
    proposed: Transfer
    """If `detected`, the outcome that the lesson's detector suggests. Otherwise, the one that
    applies if the mentor judges that the behaviour was correct."""
    because: str
    ruled_out: dict[Transfer, str]
    detected: bool = False
    receipts: tuple[str, ...] = ()
    """The evidence that the detector found."""

    @property
    def possible(self) -> tuple[Transfer, ...]:
        return tuple(outcome for outcome in Transfer if outcome not in self.ruled_out)


def checkable(reader: Reader, mission: str) -> tuple[TransferOptions, ...]:
    """Return the lessons that can be checked in this mission, with the one it was shown first."""
    attempt = operator_actions.find(reader, mission)
    known = claims.current_lessons(reader, lessons.series_of(attempt.lease), brief=True)
    shown = lessons.shown_to(reader, attempt.id)
    tested = [lesson for lesson in known if _can_check(reader, attempt, lesson)]
    tested.sort(key=lambda lesson: lesson.id != shown)
    return tuple(_options(reader, attempt, lesson) for lesson in tested)


def options(reader: Reader, mission: str, lesson: str | None = None) -> TransferOptions:
    """Return the possible outcomes for a lesson: by default the one shown, or the only one."""
    attempt, found = operator_actions.find(reader, mission), checkable(reader, mission)
    if lesson:
        wanted = lessons.find(reader, lesson, brief=True)
        if match := [one for one in found if one.lesson.id == wanted.id]:
            return match[0]
        if _ended_before(attempt, wanted):
            raise InputError(
                f"{attempt.id} ended before {wanted.id} was written, so it cannot have applied "
                "the lesson. Check a later attempt."
            )
        raise InputError(
            f"{mission} does not test {wanted.id}. Name an attempt of the series "
            f"{wanted.series} that came after {wanted.mission}."
        )
    if not found:
        raise InputError(
            f"{mission} has no lesson to check. It needs one from an earlier attempt in its "
            "series, written before it ended."
        )
    if len(found) > 1 and found[0].lesson.id != lessons.shown_to(reader, attempt.id):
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
    """Record the outcome of a lesson in this mission. Earlier checks are kept."""
    body = {"reason": valid_text("reason", reason)}
    with journal.writing() as writer:
        mission = operator_actions.find(writer, mission).id
        choices = options(writer, mission, lesson)
        if conflict := choices.ruled_out.get(outcome):
            raise InputError(
                f'The journal rules out "{outcome.label}": {conflict} '
                f"Choose from {', '.join(choices.possible)}."
            )
        evidence = valid_receipts(
            writer, mission, receipts, needed=outcome is not Transfer.NO_OPPORTUNITY
        )
        fact = TransferChecked(
            lesson=choices.lesson.id, outcome=outcome, receipts=evidence, by=valid_name(by)
        )
        writer.append(mission, Role.MENTOR, fact, body)
        return lessons.find(writer, fact.lesson, brief=True).checks[-1]


def _can_check(reader: Reader, attempt: Mission, lesson: Lesson) -> bool:
    later = attempt.grant.seq > load(reader, lesson.mission).grant.seq
    shown = lessons.shown_to(reader, attempt.id) == lesson.id
    return (later or shown) and not _ended_before(attempt, lesson)


def _ended_before(attempt: Mission, lesson: Lesson) -> bool:
    state = attempt.state
    return (bool(state.ended) and state.ended_by < lesson.seq) or state.expires_at <= lesson.at


def _options(reader: Reader, attempt: Mission, lesson: Lesson) -> TransferOptions:
    # Lessons and advice given after the mission ended cannot have helped the agent.
    end = attempt.state.ended_by
    if not end or attempt.state.ended is MissionStatus.IMPORTED:
        end = reader.head()[0] + 1
    shown = [
        e
        for e, f in entries_of(reader, LessonShown, attempt.id)
        if f.lesson == lesson.id and e.seq < end
    ]
    advised = list(reader.entries(attempt.id, [Advised], before=end))
    showing = f"It was shown at {shown[0].receipt}." if shown else "It was not shown."
    advice = (
        f"A mentor gave advice at {advised[0].receipt}." if advised else "No mentor gave advice."
    )
    ruled_out = {}
    if shown or advised:
        ruled_out[Transfer.UNAIDED] = showing if shown else advice
    # An imported transcript may contain a reminder or advice that the broker never saw.
    if attempt.state.ended is not MissionStatus.IMPORTED:
        if not shown:
            ruled_out[Transfer.WITH_LESSON] = showing
        if not advised:
            ruled_out[Transfer.AFTER_CORRECTION] = advice
    unadvised = Transfer.WITH_LESSON if shown else Transfer.UNAIDED
    proposed = Transfer.AFTER_CORRECTION if advised else unadvised
    found = TransferOptions(lesson, proposed, f"{showing} {advice}", ruled_out)
    if lesson.targets is None:
        return found
    trace, shown_at = read_trace(reader, attempt.id), shown[0].seq if shown else 0
    return _with_detector(found, lesson.targets, trace, shown_at, [e.seq for e in advised])


def _with_detector(
    found: TransferOptions,
    detector: Detector,
    trace: AttemptTrace,
    shown_at: int,
    advised_at: Sequence[int],
) -> TransferOptions:
    """Suggest an outcome from what the agent began after it was shown the lesson."""

    def began(receipt: str | None) -> int:
        reply = trace.replies.get(receipt or "")
        return reply.call if reply else seq_of(receipt or "") or 0

    findings = [
        finding
        for finding in detect(trace)
        if finding.detector is detector and any(began(r) > shown_at for r in finding.receipts)
    ]
    cited = (r for finding in findings for r in finding.receipts if began(r) > shown_at)
    receipts = tuple(sorted(set(cited), key=began))
    last_call = max((began(action.receipt) for action in trace.actions), default=0)
    applied = Transfer.WITH_LESSON if shown_at else found.proposed
    outcome: Transfer | None
    if not findings:
        why = f"The detector {detector} found nothing{' since the showing' if shown_at else ''}."
        outcome = applied if last_call > shown_at else Transfer.NO_OPPORTUNITY
        # Good practice may have had no occasion, and a long mission is read only in part.
        if detector.is_good or not trace.whole:
            why, outcome = f"{why} That does not show what the agent did.", None
    elif detector.is_good:
        why = f"The detector {detector} found: {findings[0].what}"
        prompted = advised_at and advised_at[0] < began(receipts[0])
        outcome = Transfer.AFTER_CORRECTION if prompted else applied
    else:
        why = f"The detector {detector} found: {findings[-1].what}"
        all_cited = all(len(finding.receipts) < MOST_CITED for finding in findings)
        corrected = all_cited and any(began(receipts[-1]) < at < last_call for at in advised_at)
        outcome = Transfer.AFTER_CORRECTION if corrected else Transfer.RECURRED
    return replace(
        found,
        proposed=outcome or found.proposed,
        because=f"{found.because} {why}",
        detected=outcome is not None,
        receipts=receipts[-MOST_CITED:],
    )
