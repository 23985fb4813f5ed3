"""Erase bodies, and record that. The chain holds only their digests, so it still verifies."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile
from typing import ClassVar

from fractal_librarian.journal.entries import Entry, Fact, Role
from fractal_librarian.journal.reserve import SIZE, using_reserve
from fractal_librarian.journal.store import Journal

_ROW_BYTES = 1024


class Erased(Fact):
    """The bodies from `first` to `last` were erased. `only` limits this to one mission."""

    kind: ClassVar[str] = "erased"
    first: int
    last: int
    only: str | None = None
    reason: str

    def covers(self, seq: int, mission: str) -> bool:
        return self.first <= seq <= self.last and self.only in (None, mission)


@dataclass(frozen=True)
class Erasure:
    bodies: int
    overwritten: bool
    """False while a long read keeps old pages in the write-ahead log."""


def redact(journal: Journal, entries: Iterable[Entry], reason: str) -> Erasure:
    """Erase the bodies of these entries."""
    spans = [Erased(first=e.seq, last=e.seq, only=e.mission, reason=reason) for e in entries]
    return _erase(journal, spans)


def prune(journal: Journal, before: datetime, mission: str | None = None) -> Erasure:
    """Erase the bodies of all entries older than `before`."""
    with journal.reading() as reader:
        old = takewhile(lambda entry: entry.at < before, reader.entries(mission))
        last = max((entry.seq for entry in old), default=0)
    reason = f"older than {before.isoformat(timespec='seconds')}"
    return _erase(journal, [Erased(first=1, last=last, only=mission, reason=reason)])


def _erase(journal: Journal, spans: list[Erased]) -> Erasure:
    """Record the erasure, then erase. After an interruption, the same command erases the rest."""
    with using_reserve(journal.path.parent):
        bodies: dict[int, int] = {}
        with journal.writing() as writer:
            for span in spans:
                if found := writer.bodies_in(span.first, span.last, span.only):
                    writer.append(span.only or "", Role.OPERATOR, span)
                    bodies.update(found)
        overwritten = journal.empty_log()
        for batch in _batches(bodies):
            with journal.writing() as writer:
                writer.erase_bodies(batch)
                writer.durable = True
            overwritten = overwritten and journal.empty_log()
        return Erasure(len(bodies), overwritten)


def _batches(sizes: dict[int, int]) -> Iterator[list[int]]:
    """Each erased page passes through the write-ahead log, so a batch must fit in the reserve."""
    batch, total = [], 0
    for seq, size in sizes.items():
        batch.append(seq)
        if (total := total + size + _ROW_BYTES) >= SIZE // 8:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
