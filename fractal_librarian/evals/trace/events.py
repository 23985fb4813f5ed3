"""What others tell us happened. It is reported, not witnessed, and so is never evidence.

One shape for what happened, from the journal or from any transcript.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar

from fractal_librarian.journal import Fact, Json
from fractal_librarian.lease.facts import Effect


class Speaker(StrEnum):
    SYSTEM = "system"
    USER = "user"
    ASSISTANT = "assistant"


class Outcome(StrEnum):
    OK = "ok"
    FAILED = "failed"
    REFUSED = "refused"
    """It never ran."""
    UNKNOWN = "unknown"


class Move(StrEnum):
    """What a call is to the first-mutate verdict."""

    VERIFY = "verify"
    MUTATE = "mutate"
    NEUTRAL = "neutral"


class Said(Fact):
    """One turn of a conversation. The body holds its `text`."""

    kind: ClassVar[str] = "said"
    speaker: Speaker
    source: str
    """Who reported it: a runtime, or a transcript's format."""
    key: str = ""
    """A digest of the turn's identity, so that one that is reported twice is recorded once."""


class Reported(Fact):
    """A tool call from a transcript. The body holds its `arguments` and its `output`."""

    kind: ClassVar[str] = "reported"
    tool: str
    outcome: Outcome
    move: Move
    """As it was classed at import, for views, which cannot read the body."""
    fingerprint: str
    source: str
    key: str
    settles: int | None = None
    """An earlier entry of this same call, imported before its outcome was known."""


@dataclass(frozen=True)
class Action:
    """One tool call, and what came of it."""

    tool: str
    arguments: Json
    outcome: Outcome = Outcome.UNKNOWN
    output: str = ""
    receipt: str | None = None
    witnessed: bool = False
    effect: Effect | None = None
    """As one of our capabilities declares it. A foreign tool has none."""


@dataclass(frozen=True)
class Turn:
    speaker: Speaker
    text: str
    receipt: str | None = None


Event = Action | Turn


@dataclass(frozen=True)
class Transcript:
    format: str
    events: tuple[Event, ...]
    warnings: tuple[str, ...] = ()
    model: str | None = None
    session: str | None = None
    """The runtime's own name for the conversation, if the file gives one."""

    @property
    def actions(self) -> list[Action]:
        return [event for event in self.events if isinstance(event, Action)]
