"""Reads a bounded part of a mission, however long it is, for the card and the detectors."""

from collections.abc import Iterator, Sequence
from typing import Any

from fractal_librarian.evals.forge.detectors import Attempt
from fractal_librarian.evals.forge.facts import Account
from fractal_librarian.evals.mentoring.facts import Advised, Asked
from fractal_librarian.evals.mentoring.questions import may_hold_rating
from fractal_librarian.evals.trace.events import Event, Turn
from fractal_librarian.evals.trace.facts import Reported, Said, Speaker
from fractal_librarian.evals.trace.history import history
from fractal_librarian.journal import Entry, Fact, Json, Reader, to_json
from fractal_librarian.lease import facts
from fractal_librarian.lease.facts import Called, Completed, Replied
from fractal_librarian.lease.standing import load

LATEST_ENTRIES = 1500
FIRST_ENTRIES = 500
MOST_ACTS = 500

_MOST_CHARACTERS = 8_000_000
_EVENTS = (Called, Replied, Said, Reported)
_ACTS = (
    facts.Stopped,
    facts.Resumed,
    facts.Approved,
    facts.Declined,
    facts.Amended,
    facts.Revoked,
    Completed,
)
_CLAIMING = ("actions", "observations", "proof")


class _Stretch(Reader):
    """One end of a mission's calls and turns, read once, which `history` takes for the whole."""

    def __init__(self, reader: Reader, mission: str, most: int, *, latest: bool) -> None:
        self._bodies: dict[int, Json | None] = {}
        self.held: list[Entry] = []
        self.whole = True
        room = _MOST_CHARACTERS
        for entry in list(reader.entries(mission, _EVENTS, newest_first=latest, limit=most + 1)):
            if len(self.held) == most or room <= 0:
                self.whole = False
                break
            self._bodies[entry.seq] = body = reader.body(entry.seq)
            self.held.append(entry)
            room -= len(to_json(body))
        self.held.sort(key=lambda entry: entry.seq)

    def entries(self, *_: Any, **__: Any) -> Iterator[Entry]:
        return iter(self.held)

    def body(self, seq: int) -> Json | None:
        return self._bodies[seq]


def attempt_of(reader: Reader, mission: str, most: int = LATEST_ENTRIES) -> Attempt:
    """What the detectors read: the latest `most` entries of calls and turns, and the first few."""
    lease = load(reader, mission).lease
    tail = _Stretch(reader, mission, most, latest=True)
    head = None if tail.whole else _Stretch(reader, mission, FIRST_ENTRIES, latest=False)
    return Attempt(
        lease=lease,
        events=_blind(history(tail, mission)),
        replies={e.receipt: e.fact for e in tail.held if isinstance(e.fact, Replied)},
        acts=latest(reader, mission, (*_ACTS, Asked, Advised), MOST_ACTS),
        statements=list(_statements(reader, mission)),
        opening=_blind(history(head, mission)) if head else None,
    )


def latest(reader: Reader, mission: str, kinds: Sequence[type[Fact]], most: int) -> list[Entry]:
    """The last few entries of these kinds, oldest first."""
    return list(reader.entries(mission, kinds, newest_first=True, limit=most))[::-1]


def _blind(events: list[Event]) -> list[Event]:
    return [e for e in events if isinstance(e, Turn) or not may_hold_rating(e.tool, e.arguments)]


def _statements(reader: Reader, mission: str) -> Iterator[Turn]:
    for kind, fields in ((Completed, ("summary",)), (Account, _CLAIMING)):
        for entry in latest(reader, mission, [kind], 1):
            body = reader.body(entry.seq) or {}
            text = "\n".join(str(body.get(field, "")) for field in fields)
            yield Turn(Speaker.ASSISTANT, text, entry.receipt)
