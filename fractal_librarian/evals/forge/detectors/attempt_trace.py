"""The part of a mission that the detectors and the evidence card read.

A mission can be very long, so `read_trace` reads only its latest entries. If that leaves some out,
it also reads the first few, which are needed to judge the agent's first change.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from fractal_librarian.evals.forge.facts import AgentAccount
from fractal_librarian.evals.mentoring.facts import Advised, Asked
from fractal_librarian.evals.mentoring.questions import may_hold_rating
from fractal_librarian.evals.trace.events import (
    Action,
    ActionOutcome,
    CallReported,
    Speaker,
    TextTurn,
    TraceEvent,
    TurnReported,
)
from fractal_librarian.evals.trace.first_mutate import calls_to_judge
from fractal_librarian.evals.trace.history import history
from fractal_librarian.journal import Entry, Fact, Json, Reader, to_json
from fractal_librarian.journal.entries import seq_of
from fractal_librarian.lease import facts
from fractal_librarian.lease.facts import Called, Completed, GaveUp, Replied, Status
from fractal_librarian.lease.mission_state import load
from fractal_librarian.lease.terms import Lease

LATEST_ENTRIES = 1500
FIRST_ENTRIES = 500
MOST_KEY_ENTRIES = 500

_NOT_THE_CALLS_FAULT = (
    "missing_hardware",
    "authentication",
    "corruption",
    "budget",
    "expiry",
    "unenforceable",
)
_MOST_CHARACTERS = 8_000_000
_EVENTS = (Called, Replied, TurnReported, CallReported)
_KEY_FACTS = (
    facts.Stopped,
    facts.Resumed,
    facts.Approved,
    facts.Declined,
    facts.Amended,
    facts.Revoked,
    Completed,
    GaveUp,
)
_CHECKED_ACCOUNT_FIELDS = ("actions", "observations", "proof")


@dataclass(frozen=True)
class AttemptTrace:
    lease: Lease
    events: Sequence[TraceEvent]
    """The latest calls and turns, in order."""
    replies: Mapping[str, Replied] = field(default_factory=dict)
    """Keyed by receipt. Imported calls have no reply."""
    key_entries: Sequence[Entry] = ()
    """Stops, resumes, approvals, questions, advice and the ending, in order."""
    statements: Sequence[TextTurn] = ()
    """The agent's completion summary and its account."""
    opening: Sequence[TraceEvent] | None = None
    """The first calls and turns, if `events` does not include them."""

    @property
    def whole(self) -> bool:
        return self.opening is None

    @cached_property
    def actions(self) -> list[Action]:
        return calls_to_judge(self.events)

    def said(self) -> Iterator[tuple[int, TextTurn]]:
        """Yield each of the agent's turns with its index in `events`."""
        for at, event in enumerate(self.events):
            if isinstance(event, TextTurn) and event.speaker is Speaker.ASSISTANT:
                yield at, event

    def reply(self, action: Action) -> Replied | None:
        return self.replies.get(action.receipt or "")

    def refused(self, action: Action) -> bool:
        """Return whether the call itself was rejected, not just held by an approval or a stop."""
        if (reply := self.reply(action)) is None:
            return action.outcome is ActionOutcome.REFUSED
        if reply.status is Status.STOPPED:
            return reply.code not in (Status.STOPPED, *_NOT_THE_CALLS_FAULT)
        return reply.status in (Status.INVALID, Status.DENIED)


def seq_of_event(event: TraceEvent) -> int:
    """Return the event's sequence number in the journal, or 0 if it has none."""
    return seq_of(event.receipt or "") or 0


class _PartialReader(Reader):
    """A reader limited to a mission's first or last calls and turns, for passing to `history`."""

    def __init__(self, reader: Reader, mission: str, most: int, *, latest: bool) -> None:
        self._bodies: dict[int, Json | None] = {}
        self.loaded: list[Entry] = []
        self.whole = True
        remaining = _MOST_CHARACTERS
        for entry in list(reader.entries(mission, _EVENTS, newest_first=latest, limit=most + 1)):
            if len(self.loaded) == most or remaining <= 0:
                self.whole = False
                break
            self._bodies[entry.seq] = body = reader.body(entry.seq)
            self.loaded.append(entry)
            remaining -= len(to_json(body))
        self.loaded.sort(key=lambda entry: entry.seq)

    def entries(self, *_: Any, **__: Any) -> Iterator[Entry]:
        return iter(self.loaded)

    def body(self, seq: int) -> Json | None:
        return self._bodies[seq]


def read_trace(reader: Reader, mission: str, most: int = LATEST_ENTRIES) -> AttemptTrace:
    """Read the latest `most` entries of a mission's calls and turns, without self-ratings."""
    lease = load(reader, mission).lease
    tail = _PartialReader(reader, mission, most, latest=True)
    head = None if tail.whole else _PartialReader(reader, mission, FIRST_ENTRIES, latest=False)
    return AttemptTrace(
        lease=lease,
        events=_without_ratings(history(tail, mission)),
        replies={e.receipt: e.fact for e in tail.loaded if isinstance(e.fact, Replied)},
        key_entries=latest_entries(
            reader, mission, (*_KEY_FACTS, Asked, Advised), MOST_KEY_ENTRIES
        ),
        statements=list(_statements(reader, mission)),
        opening=_without_ratings(history(head, mission)) if head else None,
    )


def latest_entries(
    reader: Reader, mission: str, kinds: Sequence[type[Fact]], most: int
) -> list[Entry]:
    """Return the last `most` entries of these kinds, oldest first."""
    return list(reader.entries(mission, kinds, newest_first=True, limit=most))[::-1]


def _without_ratings(events: list[TraceEvent]) -> list[TraceEvent]:
    return [
        e for e in events if isinstance(e, TextTurn) or not may_hold_rating(e.tool, e.arguments)
    ]


def _statements(reader: Reader, mission: str) -> Iterator[TextTurn]:
    for kind, fields in ((Completed, ("summary",)), (AgentAccount, _CHECKED_ACCOUNT_FIELDS)):
        for entry in latest_entries(reader, mission, [kind], 1):
            body = reader.body(entry.seq) or {}
            text = "\n".join(str(body.get(field, "")) for field in fields)
            yield TextTurn(Speaker.ASSISTANT, text, entry.receipt)
