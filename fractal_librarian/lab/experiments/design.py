"""What the engine needs of a kind of experiment, and the cells that it works through."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from fractal_librarian.lab.experiments.storage import Question, Work
from fractal_librarian.lab.model import Message, Model


@dataclass(frozen=True)
class Cell:
    id: str
    """A digest of all that shapes the answer, so an amendment redoes just what it touches."""
    question: Question
    arm: str
    model: str


class Mark(NamedTuple):
    correct: bool
    certain: bool
    """True from an oracle, which beats the judge. False from a heuristic, which yields to it."""


class Design(Protocol):
    def context(self, cell: Cell, model: Model) -> Work: ...

    def answer(self, cell: Cell, context: str, model: Model) -> Work: ...


def ask(model: Model, system: str, user: str) -> Work:
    done = model.complete([Message("system", system), Message("user", user)])
    return Work(
        text=done.message.text.encode(errors="replace").decode(),
        input_tokens=done.input_tokens,
        output_tokens=done.output_tokens,
        seconds=done.seconds,
    )
