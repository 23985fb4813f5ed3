"""The events of a trace, in one format for the journal and all transcripts.

The two facts here record what another runtime reported. The broker did not witness it, so it
never counts as evidence.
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


class ActionOutcome(StrEnum):
    OK = "ok"
    FAILED = "failed"
    REFUSED = "refused"
    """It never ran."""
    UNKNOWN = "unknown"


class Move(StrEnum):
    """How a call is classified for the first-mutate verdict."""

    VERIFY = "verify"
    MUTATE = "mutate"
    NEUTRAL = "neutral"


class TurnReported(Fact):
    """One turn of a conversation. The body holds its `text`."""

    kind: ClassVar[str] = "said"
    speaker: Speaker
    source: str
    """Who reported it: a runtime, or a transcript's format."""
    key: str = ""
    """A digest that identifies the turn, so that it is recorded only once."""


class CallReported(Fact):
    """A tool call from a transcript. The body holds its `arguments` and its `output`."""

    kind: ClassVar[str] = "reported"
    tool: str
    outcome: ActionOutcome
    move: Move
    """The classification at import, stored here because views cannot read the body."""
    fingerprint: str
    source: str
    key: str
    settles: int | None = None
    """An earlier entry of this same call, imported before its outcome was known."""


@dataclass(frozen=True)
class Action:
    """One tool call and its result."""

    tool: str
    arguments: Json
    outcome: ActionOutcome = ActionOutcome.UNKNOWN
    output: str = ""
    receipt: str | None = None
    witnessed: bool = False
    effect: Effect | None = None
    """The effect that the capability declares. None for a tool of another runtime."""


@dataclass(frozen=True)
class TextTurn:
    speaker: Speaker
    text: str
    receipt: str | None = None


TraceEvent = Action | TextTurn


@dataclass(frozen=True)
class Transcript:
    format: str
    events: tuple[TraceEvent, ...]
    warnings: tuple[str, ...] = ()
    model: str | None = None
    session: str | None = None
    """The runtime's id for the conversation, if the file has one."""

    @property
    def actions(self) -> list[Action]:
        return [event for event in self.events if isinstance(event, Action)]
