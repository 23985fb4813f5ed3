"""The interface to a language model, independent of its provider."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, runtime_checkable

from fractal_librarian.journal import Json


@dataclass(frozen=True)
class ModelToolCall:
    id: str
    name: str
    arguments: str
    """The raw text from the model, which may not be valid JSON."""


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    text: str = ""
    calls: tuple[ModelToolCall, ...] = ()
    answers: ModelToolCall | None = None
    """In a tool message, the call that produced this result."""
    native: object = None
    """The provider's original assistant message. Some providers require it in later turns."""


@dataclass(frozen=True)
class Completion:
    message: Message
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0.0
    context_tokens: int | None = None
    """The size of the model's context, if its server says."""
    call_error: str = ""
    """Why the server could not parse the call that the model wrote. The message is then empty."""


class ModelFault(Exception):
    """An infrastructure failure during one turn. It does not count against the pupil."""

    def __init__(
        self, kind: Literal["runaway", "repetition", "timeout", "provider"], message: str
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.tokens = (0, 0)
        """The tokens that the turn read and wrote, if the provider said."""


class ModelUnavailable(Exception):
    """The extra, the key or the server is missing. The message says how to fix it."""


class Model(Protocol):
    @property
    def name(self) -> str: ...

    def complete(self, messages: Sequence[Message], tools: Sequence[Json] = ()) -> Completion:
        """Run one turn, with `tools` in OpenAI format. Raise ModelFault or ModelUnavailable."""


@runtime_checkable
class ConstrainableModel(Model, Protocol):
    """A model whose server may be able to hold its answer to a JSON Schema."""

    @property
    def obeys_schemas(self) -> bool: ...

    @property
    def parameter_count(self) -> int | None:
        """The model's size, if its server says."""

    def complete(
        self, messages: Sequence[Message], tools: Sequence[Json] = (), schema: Json | None = None
    ) -> Completion:
        """Like `Model.complete`. With a `schema`, the answer's text is JSON of that form."""


class ContextFull(ModelFault):
    """The provider rejected the conversation as too long. A shorter one may work."""

    def __init__(self, message: str) -> None:
        super().__init__("provider", message)
