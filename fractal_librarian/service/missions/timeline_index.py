"""A mission's timeline: filtered pages of entries, and the details of one receipt.

An index in the journal would slow every call for a page that is rarely open, so the index is kept
in memory. It covers one range of sequence numbers. Each request extends the range forward to the
newest entry, and backward only until its page is full. No entry is indexed twice.

A self-rating is hidden until the mentor has rated.
"""

import threading
from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from enum import StrEnum
from functools import lru_cache
from itertools import islice, product
from typing import NamedTuple

from fractal_librarian.evals.forge.blind_rating import HIDDEN_MESSAGE, is_hidden
from fractal_librarian.evals.forge.ratings import Viewer
from fractal_librarian.journal import Entry, Journal, Json, Reader, Role, Value
from fractal_librarian.lease.facts import Called, Replied, Status, Stopped
from fractal_librarian.service.missions.outcome import is_check
from fractal_librarian.service.missions.reports import NotFoundError
from fractal_librarian.service.missions.timeline import describe, entries_for

_PROBLEMS = (Status.FAILED, Status.INVALID, Status.DENIED, Status.STOPPED)


ENTRIES_PER_PAGE = 100
NEWEST = 2**62
_CACHED_INDEXES = 32
_REPLY_SEARCH_LIMIT = 50


class EntryCategory(StrEnum):
    EVERYTHING = "everything"
    PROBLEMS = "problems"
    CHANGES = "changes"
    PROOFS = "proofs"
    WAITING = "waiting"
    STOPS = "stops"
    PEOPLE = "people"


class TimelineFilter(NamedTuple):
    show: EntryCategory = EntryCategory.EVERYTHING
    capability: str = ""
    search: str = ""
    """A receipt, or text in the arguments or the result."""


class Neighbours(NamedTuple):
    older: list[int]
    """Entries before the requested position, nearest first."""
    newer: list[int]
    """Entries from that position on, nearest first."""


class TimelineIndex:
    def __init__(self, mission: str) -> None:
        self._mission = mission
        self._lock = threading.Lock()
        self._indexed = range(0)
        # Sequence numbers are negated, so that indexing older entries appends to the list.
        self._matches: defaultdict[TimelineFilter, list[int]] = defaultdict(list)

    def around(self, reader: Reader, wanted: TimelineFilter, before: int, count: int) -> Neighbours:
        """Return up to `count` matching entries on each side of `before`."""
        end = reader.head()[0] + 1
        before = min(before, end)
        if wanted == TimelineFilter():
            older = reader.entries(self._mission, before=before, newest_first=True, limit=count)
            newer = reader.entries(self._mission, after=before - 1, limit=count)
            return Neighbours([entry.seq for entry in older], [entry.seq for entry in newer])
        with self._lock:
            self._index_newer(reader, end)
            while self._indexed.start > 1 and len(self._slice(wanted, before, count).older) < count:
                self._index_older(reader, count)
            return self._slice(wanted, before, count)

    def _slice(self, wanted: TimelineFilter, before: int, count: int) -> Neighbours:
        matches = self._matches.get(wanted, [])
        position = bisect_right(matches, -before)
        older, newer = (
            matches[position : position + count],
            matches[max(position - count, 0) : position],
        )
        return Neighbours([-seq for seq in older], [-seq for seq in reversed(newer)])

    def _index_newer(self, reader: Reader, end: int) -> None:
        if not self._indexed.stop:
            self._indexed = range(end, end)
        for entry in reader.entries(self._mission, after=self._indexed.stop - 1):
            self._add(entry)
            self._indexed = range(self._indexed.start, entry.seq + 1)

    def _index_older(self, reader: Reader, count: int) -> None:
        start = self._indexed.start
        found = list(reader.entries(self._mission, before=start, newest_first=True, limit=count))
        for entry in found:
            self._add(entry)
        self._indexed = range(found[-1].seq if found else 1, self._indexed.stop)

    def _add(self, entry: Entry) -> None:
        for passed in _filters(entry):
            insort(self._matches[passed], -entry.seq)


def _search(
    reader: Reader, mission: str, wanted: TimelineFilter, before: int, viewer: Viewer
) -> Neighbours:
    """Search without the index. A reply also matches if its call does."""
    named = reader.resolve(wanted.search, mission)
    hits = {named.seq} if named else reader.containing(mission, wanted.search)
    if not hits:
        return Neighbours([], [])

    def matching(entries: Iterable[Entry]) -> list[int]:
        found = (
            entry.seq
            for entry in entries
            if entry.seq in hits or (isinstance(entry.fact, Replied) and entry.fact.call in hits)
            if wanted._replace(search="") in _filters(entry)
            # A match would reveal what a hidden entry says.
            if named or not is_hidden(reader, entry, viewer)
        )
        return list(islice(found, ENTRIES_PER_PAGE + 1))

    older = reader.entries(mission, after=min(hits) - 1, before=before, newest_first=True)
    return Neighbours(matching(older), matching(reader.entries(mission, after=before - 1)))


def _filters(entry: Entry) -> list[TimelineFilter]:
    name = entry.fact.name if isinstance(entry.fact, Called | Replied) else ""
    return [TimelineFilter(*pair) for pair in product(_categories(entry), {"", name})]


def _categories(entry: Entry) -> Iterator[EntryCategory]:
    yield EntryCategory.EVERYTHING
    fact = entry.fact
    if entry.role in (Role.OPERATOR, Role.MENTOR):
        yield EntryCategory.PEOPLE
    if isinstance(fact, Stopped):
        yield from (EntryCategory.STOPS, EntryCategory.PROBLEMS)
    if isinstance(fact, Replied):
        passes = {
            EntryCategory.PROBLEMS: fact.status in _PROBLEMS
            or bool(fact.proof and not fact.proof.passed),
            EntryCategory.CHANGES: fact.changes,
            EntryCategory.PROOFS: is_check(fact),
            EntryCategory.WAITING: fact.status is Status.WAITING,
        }
        yield from (show for show, passed in passes.items() if passed)


class TimelineRow(Value):
    receipt: str
    at: datetime
    role: Role
    what: str
    detail: str
    veiled: bool
    request: str | None = None
    """For a reply, the call that it answers."""
    answered: bool = False
    """For a call, whether it has a reply."""


class ReceiptDetail(TimelineRow):
    fact: Json | None
    body: Json | None


class TimelinePage(Value):
    entries: list[TimelineRow]
    older: int | None
    """The `before` of the next page, if there is one."""
    newer: int | None

    @property
    def exchanges(self) -> list[TimelineRow]:
        """The rows without the calls that a reply's row already shows."""
        return [row for row in self.entries if not row.answered] or self.entries


class Timelines:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._index = lru_cache(_CACHED_INDEXES)(TimelineIndex)

    def page(
        self, mission: str, wanted: TimelineFilter, before: int = NEWEST, *, viewer: Viewer
    ) -> TimelinePage:
        """Return one page of entries, newest first."""
        with self._journal.reading() as reader:
            if wanted.search:
                older, newer = _search(reader, mission, wanted, before, viewer)
            else:
                older, newer = self._index(mission).around(
                    reader, wanted, before, ENTRIES_PER_PAGE + 1
                )
            entries = filter(None, map(reader.entry, older[:ENTRIES_PER_PAGE]))
            rows = [_row(reader, entry, viewer) for entry in entries]
        above = newer[-1] if len(newer) > ENTRIES_PER_PAGE else NEWEST
        return TimelinePage(
            entries=rows,
            older=older[-2] if len(older) > ENTRIES_PER_PAGE else None,
            newer=above if newer else None,
        )


def exchange(journal: Journal, mission: str, receipt: str, viewer: Viewer) -> list[ReceiptDetail]:
    """Return the entry for a receipt, together with its call or its immediate reply."""
    with journal.reading() as reader:
        if (entry := reader.resolve(receipt, mission)) is None:
            raise NotFoundError(f"{mission} has no receipt {receipt!r}.")
        entries = entries_for(reader, receipt)
        return [_detail(reader, entry, viewer) for entry in (*entries, *_replies(reader, entry))]


def rows_of(
    journal: Journal, mission: str, receipts: Iterable[str], viewer: Viewer
) -> dict[str, TimelineRow]:
    with journal.reading() as reader:
        entries = (reader.resolve(receipt, mission) for receipt in receipts)
        return {entry.receipt: _row(reader, entry, viewer) for entry in entries if entry}


def _replies(reader: Reader, call: Entry) -> Iterator[Entry]:
    if isinstance(call.fact, Called):
        later = reader.entries(call.mission, after=call.seq, limit=_REPLY_SEARCH_LIMIT)
        yield from (e for e in later if isinstance(e.fact, Replied) and e.fact.call == call.seq)


def _row(reader: Reader, entry: Entry, viewer: Viewer) -> TimelineRow:
    if hidden := is_hidden(reader, entry, viewer):
        what, detail = "veiled", HIDDEN_MESSAGE
    else:
        line = describe(reader, entry, viewer)
        what, detail = line.what, line.detail
    call = reader.entry(entry.fact.call) if isinstance(entry.fact, Replied) else None
    return TimelineRow(
        receipt=entry.receipt,
        at=entry.at,
        role=entry.role,
        what=what,
        detail=detail,
        veiled=hidden,
        request=describe(reader, call, viewer).detail if call and not hidden else None,
        answered=any(_replies(reader, entry)),
    )


def _detail(reader: Reader, entry: Entry, viewer: Viewer) -> ReceiptDetail:
    row = _row(reader, entry, viewer)
    if row.veiled:
        return ReceiptDetail(**dict(row), fact=None, body=None)
    fact = entry.fact.model_dump(mode="json", exclude_none=True)
    return ReceiptDetail(**dict(row), fact=fact, body=reader.body(entry.seq))
