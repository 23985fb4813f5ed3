"""Verify the whole journal, and make verified backups."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from fractal_librarian.base.files import sync_path
from fractal_librarian.journal import database
from fractal_librarian.journal.database import JournalError
from fractal_librarian.journal.entries import GENESIS, Entry, digest, receipt_of, unseal
from fractal_librarian.journal.erasure import Erased
from fractal_librarian.journal.store import DamagedRow, Journal, Reader, Replay, StoredEntry


@dataclass(frozen=True)
class JournalReport:
    entries: int
    head: str
    problems: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return not self.problems


def verify(journal: Journal, earlier_head: str | None = None) -> JournalReport:
    """Check the chain, the bodies and the derived tables, and report every problem.

    Removing the newest entries leaves a valid chain. Only `earlier_head`, a hash that was saved
    elsewhere, can detect that.
    """
    chain = _ChainCheck(Replay(journal.views))
    problems: list[str] = []
    head_seen = earlier_head in (None, GENESIS)
    with journal.reading() as reader:
        for stored in reader.stored():
            problems += (f"{receipt_of(stored.seq)} {problem}" for problem in chain.step(stored))
            head_seen |= stored.hash == earlier_head
        problems += chain.unexplained_gaps()
        problems += _stale_rows(reader, chain.replay)
    if not head_seen:
        problems.append("no entry has the earlier head hash: the tail was cut, or all rewritten")
    return JournalReport(chain.count, chain.head, tuple(problems))


@dataclass
class _ChainCheck:
    replay: Replay
    count: int = 0
    last: int = 0
    head: str = GENESIS
    missing_bodies: list[tuple[int, str]] = field(default_factory=list)
    erasures: list[Erased] = field(default_factory=list)

    def step(self, stored: StoredEntry) -> Iterator[str]:
        last, head = self.last, self.head
        self.count, self.last, self.head = self.count + 1, stored.seq, stored.hash
        if stored.seq != last + 1:
            yield f"follows {receipt_of(last)}: the entries between were dropped"
        try:
            if digest(stored.envelope) != stored.hash:
                yield "was edited: its hash disagrees"
            envelope = json.loads(stored.envelope)
            entry = unseal(envelope)
            if (entry.seq, entry.mission, entry.kind) != stored[:3]:
                yield f"was moved or relabelled: it was written as {entry.receipt}, {entry.kind}"
            elif stored.seq == last + 1 and envelope["previous"] != head:
                yield "does not link to the entry before it"
            yield from self._check_body(stored, envelope["body"])
            self._take(entry)
        except (ValueError, KeyError, TypeError, AttributeError):
            yield "cannot be read as an entry"

    def unexplained_gaps(self) -> Iterator[str]:
        for seq, mission in self.missing_bodies:
            if not any(span.covers(seq, mission) for span in self.erasures):
                yield f"{receipt_of(seq)} lost its body, and no erasure was recorded"

    def _check_body(self, stored: StoredEntry, expected: str | None) -> Iterator[str]:
        if stored.body is None:
            if expected is not None:
                self.missing_bodies.append((stored.seq, stored.mission))
        elif digest(stored.body, stored.salt or b"") != expected:
            yield "has an edited body"

    def _take(self, entry: Entry) -> None:
        if isinstance(entry.fact, Erased):
            self.erasures.append(entry.fact)
        self.replay.take(entry)


def _stale_rows(reader: Reader, replay: Replay) -> Iterator[str]:
    for view, expected in replay.rows.items():
        try:
            found = reader.rows(view)
        except DamagedRow:
            yield f"the derived table {view.name} cannot be read"
            continue
        for key in sorted(found.keys() | expected.keys()):
            if found.get(key) != expected.get(key):
                yield f"the derived table {view.name} disagrees with the entries at {key}"


def back_up(journal: Journal, target: Path) -> JournalReport:
    """Copy a snapshot to a new file without blocking writers. Keep it only if it verifies."""
    with TemporaryDirectory(prefix=".librarian-backup-", dir=target.parent) as scratch:
        copy = Path(scratch, "journal.db")
        try:
            _snapshot(journal.path, copy)
        except sqlite3.Error as cause:
            raise JournalError(
                f"No backup was made: {cause}. Check the free space in {target.parent}, "
                "and run `librarian journal verify`."
            ) from cause
        with closing(Journal(copy, journal.views)) as opened:
            found = verify(opened)
        if not found.ok:
            raise JournalError(
                f"No backup was made, as the copy does not verify: {found.problems[0]}. "
                "Keep your earlier backups, and run `librarian journal verify`."
            )
        sync_path(copy)
        # Reserve the name with an empty file, because FAT has no hard links.
        target.touch(mode=0o600, exist_ok=False)
        copy.replace(target)
    sync_path(target.parent)
    return found


def _snapshot(source: Path, copy: Path) -> None:
    copy.touch(mode=0o600)
    with closing(database.connect(source)) as connection:
        # Unlike copying the pages, this leaves no trace of erased bodies.
        connection.execute("VACUUM INTO CAST(? AS TEXT)", (os.fsencode(copy.absolute()),))
    with closing(database.connect(copy)) as connection:
        connection.execute(
            "PRAGMA journal_mode = WAL"
        ).fetchone()  # so that it can be used directly
