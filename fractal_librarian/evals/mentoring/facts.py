"""What the journal records of mentoring. Field names here are a stored format.

For each mission, the questions that await a mentor and the advice that awaits the agent.
"""

from typing import ClassVar

from fractal_librarian.journal import Entry, Fact, Value, View


class Asked(Fact):
    """The body holds the five evidence fields."""

    kind: ClassVar[str] = "asked"
    fingerprint: str
    receipts: tuple[str, ...] = ()
    """The mission's most recent ones."""
    call: int | None = None
    """The job that awaits the answer."""


class Advised(Fact):
    """A mentor's intervention, which only the mentor's channel appends.

    The body holds `text`, and under `unsupported` its figures that no receipt held.
    """

    kind: ClassVar[str] = "advised"
    mentor: str
    model: bool = False
    question: int | None = None
    """The entry that it answers. None for a correction that nobody asked for."""


class Delivered(Fact):
    """This advice has been put before the agent."""

    kind: ClassVar[str] = "advice_delivered"
    advice: tuple[int, ...]


class LeftForPerson(Fact):
    """The configured model gave no answer. The body holds the `reason`."""

    kind: ClassVar[str] = "left_for_person"
    question: int


_TELLING = frozenset((Asked, Advised, Delivered))


class Pending(Value):
    questions: tuple[int, ...] = ()
    advice: tuple[int, ...] = ()


def _key(entry: Entry) -> str | None:
    return entry.mission if type(entry.fact) in _TELLING else None


def _fold(before: Pending | None, entry: Entry) -> Pending | None:
    row = before or Pending()
    match entry.fact:
        case Asked():
            row = row.but(questions=(*row.questions, entry.seq))
        case Advised(question=answered):
            left = tuple(seq for seq in row.questions if seq != answered)
            row = Pending(questions=left, advice=(*row.advice, entry.seq))
        case Delivered(advice=told):
            row = row.but(advice=tuple(seq for seq in row.advice if seq not in told))
    return row if row.questions or row.advice else None


PENDING = View("mentoring", 1, Pending, _key, _fold)
