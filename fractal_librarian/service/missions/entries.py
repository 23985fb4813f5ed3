"""Finds the entries of a mission that pass a filter, reading each entry at most once.

An index in the journal would tax every call for the sake of a page that is seldom open. So this
one is in memory, and reaches back only as far as someone has had to look.

A mission's entries for people to read: a page of them, or one. Self-ratings stay veiled.
"""

import threading
from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from enum import StrEnum
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from fractal_librarian.evals.forge.ratings import VEILED, veiled
from fractal_librarian.journal import Entry, Journal, Json, Reader, Role, Value
from fractal_librarian.lease.facts import Called, Replied, Status, Stopped
from fractal_librarian.service.missions.reports import Missing
from fractal_librarian.service.timeline import behind, describe


class Show(StrEnum):
    EVERYTHING = "everything"
    PROBLEMS = "problems"
    CHANGES = "changes"
    PROOFS = "proofs"
    WAITING = "waiting"
    STOPS = "stops"
    PEOPLE = "people"


class Filter(NamedTuple):
    show: Show = Show.EVERYTHING
    capability: str = ""


class Found(NamedTuple):
    older: list[int]
    """Entries before the place asked for, the nearest first."""
    newer: list[int]
    """Entries from that place on, the nearest first."""


_PROBLEMS = (Status.FAILED, Status.INVALID, Status.DENIED, Status.STOPPED)


class Index:
    def __init__(self, mission: str) -> None:
        self._mission = mission
        self._lock = threading.Lock()
        self._read = range(0)
        # Negated, so that reaching further back appends.
        self._passing: defaultdict[Filter, list[int]] = defaultdict(list)

    def around(self, reader: Reader, wanted: Filter, before: int, count: int) -> Found:
        """Up to `count` entries on each side of `before`."""
        end = reader.head()[0] + 1
        before = min(before, end)
        if wanted == Filter():
            older = reader.entries(self._mission, before=before, newest_first=True, limit=count)
            newer = reader.entries(self._mission, after=before - 1, limit=count)
            return Found([entry.seq for entry in older], [entry.seq for entry in newer])
        with self._lock:
            self._catch_up(reader, end)
            while self._read.start > 1 and len(self._cut(wanted, before, count).older) < count:
                self._reach_back(reader, count)
            return self._cut(wanted, before, count)

    def _cut(self, wanted: Filter, before: int, count: int) -> Found:
        passing = self._passing.get(wanted, [])
        place = bisect_right(passing, -before)
        older, newer = passing[place : place + count], passing[max(place - count, 0) : place]
        return Found([-seq for seq in older], [-seq for seq in reversed(newer)])

    def _catch_up(self, reader: Reader, end: int) -> None:
        if not self._read.stop:
            self._read = range(end, end)
        for entry in reader.entries(self._mission, after=self._read.stop - 1):
            self._take(entry)
            self._read = range(self._read.start, entry.seq + 1)

    def _reach_back(self, reader: Reader, count: int) -> None:
        start = self._read.start
        found = list(reader.entries(self._mission, before=start, newest_first=True, limit=count))
        for entry in found:
            self._take(entry)
        self._read = range(found[-1].seq if found else 1, self._read.stop)

    def _take(self, entry: Entry) -> None:
        name = entry.fact.name if isinstance(entry.fact, Called | Replied) else ""
        for show, capability in product(_shown_under(entry), {"", name}):
            insort(self._passing[Filter(show, capability)], -entry.seq)


def _shown_under(entry: Entry) -> Iterator[Show]:
    yield Show.EVERYTHING
    fact = entry.fact
    if entry.role in (Role.OPERATOR, Role.MENTOR):
        yield Show.PEOPLE
    if isinstance(fact, Stopped):
        yield from (Show.STOPS, Show.PROBLEMS)
    if isinstance(fact, Replied):
        passes = {
            Show.PROBLEMS: fact.status in _PROBLEMS or bool(fact.proof and not fact.proof.passed),
            Show.CHANGES: fact.changes,
            Show.PROOFS: fact.proof is not None,
            Show.WAITING: fact.status is Status.WAITING,
        }
        yield from (show for show, passed in passes.items() if passed)


ENTRIES_A_PAGE = 50
NEWEST = 2**62
_INDEXES_KEPT = 32
_REPLY_WITHIN = 50


class Row(Value):
    receipt: str
    at: datetime
    role: Role
    what: str
    detail: str
    veiled: bool


class Receipt(Row):
    fact: Json | None
    body: Json | None


class Page(Value):
    entries: list[Row]
    older: int | None
    """The `before` of the next page, if there is one."""
    newer: int | None


class Timelines:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._index = lru_cache(_INDEXES_KEPT)(Index)

    def page(self, mission: str, wanted: Filter, before: int = NEWEST) -> Page:
        """Newest first."""
        with self._journal.reading() as reader:
            older, newer = self._index(mission).around(reader, wanted, before, ENTRIES_A_PAGE + 1)
            entries = filter(None, map(reader.entry, older[:ENTRIES_A_PAGE]))
            rows = [_row(reader, entry) for entry in entries]
        above = newer[-1] if len(newer) > ENTRIES_A_PAGE else NEWEST
        return Page(
            entries=rows,
            older=older[-2] if len(older) > ENTRIES_A_PAGE else None,
            newer=above if newer else None,
        )


def exchange(journal: Journal, mission: str, receipt: str) -> list[Receipt]:
    """The entry that a receipt names, with its call or its prompt reply."""
    with journal.reading() as reader:
        if (entry := reader.resolve(receipt, mission)) is None:
            raise Missing(f"{mission} has no receipt {receipt!r}.")
        entries = behind(reader, receipt)
        if isinstance(entry.fact, Called):
            later = reader.entries(mission, after=entry.seq, limit=_REPLY_WITHIN)
            entries += [
                e for e in later if isinstance(e.fact, Replied) and e.fact.call == entry.seq
            ]
        return [_whole(reader, entry) for entry in entries]


def _row(reader: Reader, entry: Entry) -> Row:
    if hidden := veiled(reader, entry):
        what, detail = "veiled", VEILED
    else:
        line = describe(reader, entry)
        what, detail = line.what, line.detail
    return Row(
        receipt=entry.receipt, at=entry.at, role=entry.role, what=what, detail=detail, veiled=hidden
    )


def _whole(reader: Reader, entry: Entry) -> Receipt:
    row = _row(reader, entry)
    if row.veiled:
        return Receipt(**dict(row), fact=None, body=None)
    fact = entry.fact.model_dump(mode="json", exclude_none=True)
    return Receipt(**dict(row), fact=fact, body=reader.body(entry.seq))
