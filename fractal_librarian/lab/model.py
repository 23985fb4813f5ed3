"""What the lab needs of a model, whoever serves it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from fractal_librarian.journal import Json


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    """As the model wrote them, which may not be JSON."""


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    answers: ToolCall | None = None
    """The call whose result a tool message holds."""
    native: object = None
    """The provider's own form of an assistant message, which some of them need back."""


@dataclass(frozen=True)
class Completion:
    message: Message
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0.0


class ModelFault(Exception):
    """The infrastructure failed, and not the pupil."""

    def __init__(
        self, kind: Literal["runaway", "repetition", "timeout", "provider"], message: str
    ) -> None:
        super().__init__(message)
        self.kind = kind


class Unavailable(Exception):
    """A model cannot be used at all: no extra, no key, or no server. The message has the fix."""


class Model(Protocol):
    @property
    def name(self) -> str: ...

    def complete(self, messages: Sequence[Message], tools: Sequence[Json] = ()) -> Completion:
        """One turn. `tools` are in the OpenAI form. Raises ModelFault or Unavailable."""
