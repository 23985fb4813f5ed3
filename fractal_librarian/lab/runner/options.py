"""A run's options, its progress events and its ending."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from fractal_librarian.evals.forge.infrastructure_faults import FaultKind
from fractal_librarian.journal import Value

PauseKind = Literal["permission", "unfinished"]


class ToolSurface(StrEnum):
    OPERATIONS = "operations"
    """The three tools. If a model fails to call them, and its server can help, JSON takes over."""
    JSON = "json"
    """No tools: the model writes each call as its whole answer."""
    FLAT = "flat"
    """Each capability that the lease offers is a separate tool. Calls still use the broker."""


class RunOptions(Value):
    model_config = ConfigDict(extra="forbid")

    prompt: str | None = None
    """The first user message. The default is the next step."""
    system: str | None = None
    """Replaces the default system prompt."""
    context_tokens: Annotated[int, Field(ge=1000)] | None = None
    """The most context to use. The server's own size applies if it is smaller, or this is None."""
    most_turns: Annotated[int, Field(ge=1)] = 200
    nudge: bool = True
    """Tell the model to continue after a needless pause. If false, a pause ends the run."""
    most_nudges: Annotated[int, Field(ge=0)] = 3
    """The limit on consecutive nudges with no successful call between them."""
    wait: bool = True
    """Wait for jobs, stops, approvals and questions. If false, a job still gets a minute."""
    unattended: bool = False
    """Wait for jobs, but never for a person. A failure or a signal is an ending, not an error."""
    surface: ToolSurface = ToolSurface.OPERATIONS

    @property
    def waits_for_people(self) -> bool:
        return self.wait and not self.unattended


class EndReason(StrEnum):
    COMPLETE = "complete"
    GIVEN_UP = "given_up"
    PAUSED = "paused"
    """The model ended its turn although the mission is open and nothing blocks it."""
    STOPPED = "stopped"
    WAITING = "waiting"
    """A job, an approval or a mentor is pending."""
    ENDED = "ended"
    """The lease expired or was revoked."""
    TURNS = "turns"
    FAULT = "fault"
    INTERRUPTED = "interrupted"


class RunEnding(Value):
    reason: EndReason
    detail: str = ""
    proved: bool | None = None
    """Whether completing the mission took a proof. None unless it is complete."""
    fault: FaultKind | None = None
    said: str = ""
    """The model's last message."""
    turns: int = 0
    nudges: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0.0

    @property
    def mission_is_over(self) -> bool:
        """Whether the run ended because its mission did."""
        return self.reason in (EndReason.COMPLETE, EndReason.GIVEN_UP, EndReason.ENDED)


@dataclass(frozen=True)
class RunEvent:
    kind: Literal[
        "start", "turn", "said", "call", "reply", "nudge", "sleep", "wake", "context", "repair"
    ]
    text: str


OnEvent = Callable[[RunEvent], object]
