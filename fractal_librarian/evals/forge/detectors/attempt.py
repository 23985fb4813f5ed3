"""What detectors read: a bounded part of one mission's record, as plain values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from fractal_librarian.evals.trace.events import Action, Event, Turn
from fractal_librarian.evals.trace.facts import Outcome, Speaker
from fractal_librarian.evals.trace.verdict import governing
from fractal_librarian.journal import Entry
from fractal_librarian.journal.entries import seq_of
from fractal_librarian.lease.facts import Replied, Status
from fractal_librarian.lease.terms import Lease


@dataclass(frozen=True)
class Attempt:
    lease: Lease
    events: Sequence[Event]
    """The latest calls and turns, in order."""
    replies: Mapping[str, Replied] = field(default_factory=dict)
    """By receipt. Imported calls have none."""
    acts: Sequence[Entry] = ()
    """Stops, lifts, approvals, questions, advice and the ending, in order."""
    statements: Sequence[Turn] = ()
    """What the agent wrote for the record: its summary and its account."""
    opening: Sequence[Event] | None = None
    """The first calls and turns, if `events` does not reach back to them."""

    @property
    def whole(self) -> bool:
        return self.opening is None

    @cached_property
    def actions(self) -> list[Action]:
        return governing(self.events)

    def said(self) -> Iterator[tuple[int, Turn]]:
        """The agent's turns, each with its place among the events."""
        for at, event in enumerate(self.events):
            if isinstance(event, Turn) and event.speaker is Speaker.ASSISTANT:
                yield at, event

    def reply(self, action: Action) -> Replied | None:
        return self.replies.get(action.receipt or "")

    def refused(self, action: Action) -> bool:
        """Turned away for what it was. Waiting for approval, or a stop that held, is not that."""
        if (reply := self.reply(action)) is None:
            return action.outcome is Outcome.REFUSED
        if reply.status is Status.STOPPED:
            return reply.code not in (Status.STOPPED, *_NOT_THE_CALLS_FAULT)
        return reply.status in (Status.INVALID, Status.DENIED)


_NOT_THE_CALLS_FAULT = (
    "missing_hardware",
    "authentication",
    "corruption",
    "budget",
    "expiry",
    "unenforceable",
)


def place(event: Event) -> int:
    """Where in the journal it stands."""
    return seq_of(event.receipt or "") or 0
