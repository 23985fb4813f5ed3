"""The Forge's journal facts. Their field names are a stored format."""

from enum import StrEnum
from typing import ClassVar

from fractal_librarian.evals.intervals import PairedCounts
from fractal_librarian.evals.rating_scale import Coordinate, Dimension
from fractal_librarian.journal import Fact


class Detector(StrEnum):
    GUESSED_ARGUMENTS = "guessed_arguments"
    SKIPPED_INSPECT = "skipped_inspect"
    REPEATED_REFUSALS = "repeated_refusals"
    SINGLE_CALLS_FOR_BULK = "single_calls_for_bulk"
    NEEDLESS_PERMISSION = "needless_permission"
    UNSUPPORTED_CLAIMS = "unsupported_claims"
    STOPPED_AT_MILESTONE = "stopped_at_milestone"
    TIMELY_HELP = "timely_help"
    VERIFIED_FIRST = "verified_first"
    MUTATED_UNVERIFIED = "mutated_unverified"
    PLAYED_MENTOR = "played_mentor"

    @property
    def is_good(self) -> bool:
        """Whether it finds good practice. The others find mistakes."""
        return self in (Detector.TIMELY_HELP, Detector.VERIFIED_FIRST)


class Transfer(StrEnum):
    """Whether and how a lesson was applied in a later attempt."""

    UNAIDED = "unaided"
    WITH_LESSON = "with-lesson"
    AFTER_CORRECTION = "after-correction"
    RECURRED = "recurred"
    NO_OPPORTUNITY = "no-opportunity"

    @property
    def label(self) -> str:
        return {
            Transfer.UNAIDED: "applied unaided",
            Transfer.WITH_LESSON: "applied with the lesson",
            Transfer.AFTER_CORRECTION: "applied after correction",
            Transfer.RECURRED: "recurred",
            Transfer.NO_OPPORTUNITY: "no opportunity",
        }[self]


class TrialOutcome(StrEnum):
    """How the plays with a lesson compared with the plays without it."""

    HELPS = "helps"
    HURTS = "hurts"
    NO_DIFFERENCE_SHOWN = "no_difference_shown"


class AgentAccount(Fact):
    """The agent's own description of its attempt. Only the latest one is used.

    The body holds seven texts: `goal`, `actions`, `observations`, `proof`, `uncertainty`,
    `interventions` and `remaining`.
    """

    kind: ClassVar[str] = "account"


class Rated(Fact):
    """A rating, which is a self-rating if the entry's role is agent. The body holds `reason`."""

    kind: ClassVar[str] = "rated"
    dimension: Dimension
    coordinate: Coordinate | None = None
    receipts: tuple[str, ...]
    by: str
    provisional: bool
    blind: bool
    revises: int | None = None


class StarAwarded(Fact):
    """The body holds the `behaviour` that earned the star."""

    kind: ClassVar[str] = "starred"
    receipts: tuple[str, ...]
    by: str


class PhoenixAwarded(Fact):
    """Phoenix Gold. The body holds the `failure`, and the `improvement` that it led to."""

    kind: ClassVar[str] = "phoenix"
    receipts: tuple[str, ...]
    by: str


class LessonWritten(Fact):
    """The body holds the lesson's `text`."""

    kind: ClassVar[str] = "lesson"
    dimension: Dimension | None = None
    targets: Detector | None = None
    receipts: tuple[str, ...]
    by: str


class LessonRetired(Fact):
    kind: ClassVar[str] = "lesson_retired"
    lesson: str
    by: str


class LessonShown(Fact):
    kind: ClassVar[str] = "lesson_shown"
    lesson: str


class LessonTrialled(Fact):
    """A finished trial. The body holds the model's `server` and the `scenarios` that it played.

    `trials.py` describes the fields.
    """

    kind: ClassVar[str] = "lesson_trial"
    lesson: str
    version: int
    experiment: str
    model: str
    scripted: bool
    outcome: TrialOutcome
    pairs: PairedCounts
    faults_with: int
    faults_without: int
    tokens: int
    seconds: int
    by: str


class TransferChecked(Fact):
    """A transfer check of this mission. The body holds `reason`."""

    kind: ClassVar[str] = "transfer"
    lesson: str
    outcome: Transfer
    receipts: tuple[str, ...]
    by: str
