"""The Forge's journal facts. Their field names are a stored format."""

from enum import StrEnum
from typing import ClassVar

from fractal_librarian.evals.rating_scale import Coordinate, Dimension
from fractal_librarian.journal import Fact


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
    receipts: tuple[str, ...]
    by: str


class LessonRetired(Fact):
    kind: ClassVar[str] = "lesson_retired"
    lesson: str
    by: str


class LessonShown(Fact):
    kind: ClassVar[str] = "lesson_shown"
    lesson: str


class TransferChecked(Fact):
    """A transfer check of this mission. The body holds `reason`."""

    kind: ClassVar[str] = "transfer"
    lesson: str
    outcome: Transfer
    receipts: tuple[str, ...]
    by: str
