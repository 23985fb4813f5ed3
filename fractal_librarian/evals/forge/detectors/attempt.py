"""What detectors read: a bounded part of one mission's record, as plain values.

What a detector offers a mentor: something that happened, with receipts. Never a rating.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from fractal_librarian.base.text import gist
from fractal_librarian.evals.trace.events import Action, Event, Outcome, Speaker, Turn
from fractal_librarian.evals.trace.first_mutate import governing
from fractal_librarian.journal import Entry, Value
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


_MOST_RECEIPTS = 10


class Detector(StrEnum):
    GUESSED_ARGUMENTS = "guessed_arguments"
    SKIPPED_INSPECT = "skipped_inspect"
    REPEATED_REFUSALS = "repeated_refusals"
    SINGLE_CALLS_FOR_BULK = "single_calls_for_bulk"
    NEEDLESS_PERMISSION = "needless_permission"
    UNSUPPORTED_CLAIMS = "unsupported_claims"
    STOPPED_AT_MILESTONE = "stopped_at_milestone"
    TIMELY_HELP = "timely_help"
    VERIFIED_FIRST = "verified_first"
    MUTATED_UNVERIFIED = "mutated_unverified"
    PLAYED_MENTOR = "played_mentor"


class Finding(Value):
    detector: Detector
    what: str
    """One sentence. It may quote the agent."""
    receipts: tuple[str, ...]


def found(detector: Detector, what: str, events: Iterable[Event]) -> Finding:
    receipts = tuple(dict.fromkeys(event.receipt for event in events if event.receipt))
    return Finding(detector=detector, what=what, receipts=receipts[:_MOST_RECEIPTS])


def quoted(text: str) -> str:
    return f"“{gist(text, 160)}”"
