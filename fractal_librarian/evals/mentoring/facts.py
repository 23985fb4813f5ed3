"""The journal facts of mentoring. Their field names are a stored format.

The `PENDING` view lists each mission's unanswered questions and undelivered advice.
"""

from typing import ClassVar

from fractal_librarian.journal import Entry, Fact, Value, View


class Asked(Fact):
    """A question. The body holds the five fields named in `questions.FIELDS`."""

    kind: ClassVar[str] = "asked"
    fingerprint: str
    receipts: tuple[str, ...] = ()
    """The mission's latest receipts when the question was asked."""
    call: int | None = None
    """The job that waits for the answer."""


class Advised(Fact):
    """A mentor's advice. An agent can never append this fact.

    The body holds `text`, and in `unsupported` the figures that no receipt contained.
    """

    kind: ClassVar[str] = "advised"
    mentor: str
    model: bool = False
    question: int | None = None
    """The question's entry, or None if the agent did not ask."""


class AdviceDelivered(Fact):
    """This advice was sent to the agent."""

    kind: ClassVar[str] = "advice_delivered"
    advice: tuple[int, ...]


class LeftForPerson(Fact):
    """The configured model gave no answer. The body holds the `reason`."""

    kind: ClassVar[str] = "left_for_person"
    question: int


_RELEVANT = frozenset((Asked, Advised, AdviceDelivered))


class PendingMentoring(Value):
    questions: tuple[int, ...] = ()
    advice: tuple[int, ...] = ()


def _key(entry: Entry) -> str | None:
    return entry.mission if type(entry.fact) in _RELEVANT else None


def _fold(before: PendingMentoring | None, entry: Entry) -> PendingMentoring | None:
    row = before or PendingMentoring()
    match entry.fact:
        case Asked():
            row = row.but(questions=(*row.questions, entry.seq))
        case Advised(question=answered):
            left = tuple(seq for seq in row.questions if seq != answered)
            row = PendingMentoring(questions=left, advice=(*row.advice, entry.seq))
        case AdviceDelivered(advice=delivered):
            row = row.but(advice=tuple(seq for seq in row.advice if seq not in delivered))
    return row if row.questions or row.advice else None


PENDING = View("mentoring", 1, PendingMentoring, _key, _fold)
