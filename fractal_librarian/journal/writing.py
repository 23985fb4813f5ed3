"""Appending, inside one write transaction."""

import os
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, cast

from fractal_librarian.journal.entries import Entry, Fact, Json, Role, Value, digest, seal, to_json
from fractal_librarian.journal.reading import Reader
from fractal_librarian.journal.secrecy import Secrets
from fractal_librarian.journal.views import Replay, Row, View

BODY_LIMIT = 1_000_000
"""Characters of JSON. Of a longer body, the start is kept as text under `truncated`."""


_REMEMBERED_ROWS = 1024


def within_limit(text: str) -> str:
    """A body's JSON as it is stored."""
    if len(text) <= BODY_LIMIT:
        return text
    return to_json({"truncated": text[: BODY_LIMIT // 2], "length": len(text)})


@dataclass
class Memory:
    """What this process last read or wrote. It holds until another one writes, or a rollback."""

    data_version: int | None = None
    head: tuple[int, str] | None = None
    rows: dict[tuple[View[Any], str], Any] = field(default_factory=dict)


class Writer(Reader):
    """Reads and appends while holding the journal's one write lock."""

    def __init__(
        self,
        link: sqlite3.Connection,
        views: tuple[View[Any], ...],
        secrets: Secrets,
        memory: Memory,
    ) -> None:
        super().__init__(link)
        self._views = views
        self._secrets = secrets
        self._memory = memory
        self.durable = False
        """Set this, and the transaction is synced to disk before it returns."""

    def head(self) -> tuple[int, str]:
        return self._memory.head or super().head()

    def row(self, view: View[Row], key: str) -> Row | None:
        known = self._memory.rows
        if (view, key) not in known:
            known[view, key] = super().row(view, key)
        return cast(Row | None, known[view, key])

    def append(self, mission: str, role: Role, fact: Fact, body: Json | None = None) -> Entry:
        """Add an entry. What a person did is always synced."""
        last, previous = self.head()
        entry = Entry(last + 1, datetime.now(UTC), mission, role, fact.kind, fact)
        body_digest = None if body is None else self._store_body(entry.seq, body)
        envelope = seal(entry, previous, body_digest)
        self._memory.head = (entry.seq, link := digest(envelope))
        self._link.execute(
            "INSERT INTO entries (seq, mission, kind, envelope, hash) VALUES (?, ?, ?, ?, ?)",
            (entry.seq, mission, entry.kind, envelope, link),
        )
        for view in self._views:
            if (key := view.key(entry)) is not None:
                before = self.row(view, key)
                if (after := view.fold(before, entry)) is not before:
                    self._put(view, key, after)
        self.durable |= role in (Role.OPERATOR, Role.MENTOR)
        return entry

    def bodies_in(self, first: int, last: int, mission: str | None) -> list[tuple[int, int]]:
        """The number and the size in bytes of each body in this span, of one mission or of all."""
        return self._link.execute(
            "SELECT seq, length(CAST(text AS BLOB)) FROM entries JOIN bodies USING (seq) "
            "WHERE seq BETWEEN ?1 AND ?2 AND (?3 IS NULL OR mission = ?3)",
            (first, last, mission),
        ).fetchall()

    def erase_bodies(self, seqs: Iterable[int]) -> None:
        self._link.execute("PRAGMA secure_delete = ON")
        self._link.executemany("DELETE FROM bodies WHERE seq = ?", zip(seqs))

    def rebuild(self, *, everything: bool = False) -> None:
        """Fold afresh the views that are new or changed since the journal was last opened."""
        built = dict(self._link.execute("SELECT name, version FROM views"))
        stale = tuple(v for v in self._views if everything or built.get(v.name) != v.version)
        if not stale:
            return
        self._memory.rows.clear()
        replay = Replay(stale)
        for entry in self.entries():
            replay.take(entry)
        for view, rows in replay.rows.items():
            self._link.execute("DELETE FROM derived WHERE view = ?", (view.name,))
            self._link.execute("REPLACE INTO views VALUES (?, ?)", (view.name, view.version))
            for key, row in rows.items():
                self._put(view, key, row)

    def _store_body(self, seq: int, body: Json) -> str:
        text = within_limit(self._secrets.json_without(body))
        # The salt goes with the body, so an erased body cannot be guessed from its digest.
        salt = os.urandom(16)
        self._link.execute("INSERT INTO bodies VALUES (?, ?, ?)", (seq, salt, text))
        return digest(text, salt)

    def _put(self, view: View[Any], key: str, row: Value | None) -> None:
        if len(self._memory.rows) > _REMEMBERED_ROWS:
            self._memory.rows.clear()
        self._memory.rows[view, key] = row
        if row is None:
            self._link.execute("DELETE FROM derived WHERE view = ? AND key = ?", (view.name, key))
        else:
            self._link.execute(
                "INSERT INTO derived VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET row = excluded.row",
                (view.name, key, row.model_dump_json()),
            )
