"""Read and append to the journal, and maintain the tables derived from it.

`Journal.reading()` gives a `Reader` over one consistent snapshot. `Journal.writing()` gives a
`Writer` that holds the only write lock, so reading the state and appending to it is atomic across
threads and processes.

Current state lives in views. A `View` is a pure fold over the entries, and its rows are updated in
the transaction that appends each entry. A view can therefore always be rebuilt from the entries, or
checked against them.
"""

import json
import os
import shutil
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar, cast

from fractal_librarian.journal import database, reserve
from fractal_librarian.journal.database import JournalError
from fractal_librarian.journal.entries import (
    GENESIS,
    Entry,
    Fact,
    Json,
    Role,
    Value,
    digest,
    receipt_of,
    seal,
    seq_of,
    to_json,
    unseal,
)
from fractal_librarian.journal.secret_masking import Secrets

BODY_LIMIT = 1_000_000
"""In characters of JSON. A longer body is truncated, and kept as text under `truncated`."""

_MAX_SEQ = 2**63 - 1
_MAX_CACHED_ROWS = 1024
_MIN_FREE_BYTES = 1 << 20
_COMMON_KINDS = {"call", "reply"}

Row = TypeVar("Row", bound=Value)
T = TypeVar("T")


class DamagedRow(JournalError):
    """A derived row cannot be read, or is missing."""

    def __init__(self, view: str) -> None:
        super().__init__(
            f"A row of the journal's derived table {view} is damaged. The entries are not "
            "affected. Rebuild it with: librarian journal verify --repair"
        )


@dataclass(frozen=True, eq=False)
class View(Generic[Row]):
    """A derived table of rows by key.

    `key` returns the key of the row that an entry affects, if any. `fold` returns that row's next
    value, or None to delete it. Raise `version` when either changes, and the view is rebuilt at the
    next start.
    """

    name: str
    version: int
    row: type[Row]
    key: Callable[[Entry], str | None]
    fold: Callable[[Row | None, Entry], Row | None]

    def parse(self, text: str) -> Row:
        return cast(Row, _parse(self, text))


@lru_cache(maxsize=256)
def _parse(view: View[Any], text: str) -> Any:
    try:
        return view.row.model_validate_json(text)
    except ValueError as cause:
        raise DamagedRow(view.name) from cause


class Replay:
    """Views folded in memory, from the first entry on."""

    def __init__(self, views: tuple[View[Any], ...]) -> None:
        self.rows: dict[View[Any], dict[str, Value]] = {view: {} for view in views}

    def take(self, entry: Entry) -> None:
        for view, rows in self.rows.items():
            if (key := view.key(entry)) is None:
                continue
            if (row := view.fold(rows.get(key), entry)) is None:
                rows.pop(key, None)
            else:
                rows[key] = row


class StoredEntry(NamedTuple):
    seq: int
    mission: str
    kind: str
    envelope: str
    hash: str
    salt: bytes | None
    body: str | None

    def exported(self) -> Json:
        """Return the entry as JSON, with all that is needed to verify it independently."""
        return {
            **json.loads(self.envelope),
            "receipt": receipt_of(self.seq),
            "body": json.loads(self.body) if self.body else None,
            "hash": self.hash,
            "envelope": self.envelope,
            "salt": self.salt.hex() if self.salt else None,
        }


class Reader:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def head(self) -> tuple[int, str]:
        """Return the last entry's number and hash."""
        query = "SELECT seq, hash FROM entries ORDER BY seq DESC LIMIT 1"
        return self._connection.execute(query).fetchone() or (0, GENESIS)

    def row(self, view: View[Row], key: str) -> Row | None:
        query = "SELECT row FROM derived WHERE view = ? AND key = ?"
        found = self._connection.execute(query, (view.name, key)).fetchone()
        return view.parse(found[0]) if found else None

    def rows(self, view: View[Row], prefix: str = "", *, last: int = -1) -> dict[str, Row]:
        """Return the rows whose keys start with `prefix`, in key order, or only the `last` few."""
        query = (
            "SELECT key, row FROM derived WHERE view = ? AND key >= ? AND key < ? "
            "ORDER BY key DESC LIMIT ?"
        )
        found = self._connection.execute(query, (view.name, prefix, prefix + "\U0010ffff", last))
        return {key: view.parse(text) for key, text in reversed(found.fetchall())}

    def entry(self, seq: int) -> Entry | None:
        return next(self.entries(after=seq - 1, before=seq + 1), None)

    def resolve(self, receipt: str, mission: str | None) -> Entry | None:
        """Return the entry with this receipt in this mission. Pass None only for operators."""
        entry = self.entry(seq) if (seq := seq_of(receipt)) else None
        return entry if entry and mission in (None, entry.mission) else None

    def body(self, seq: int) -> Json | None:
        """Return an entry's body, or None if it had none or it was erased."""
        found = self._connection.execute("SELECT text FROM bodies WHERE seq = ?", (seq,)).fetchone()
        return json.loads(found[0]) if found else None

    def entries(
        self,
        mission: str | None = None,
        kinds: Sequence[type[Fact]] = (),
        *,
        after: int = 0,
        before: int = _MAX_SEQ,
        newest_first: bool = False,
        limit: int = -1,
    ) -> Iterator[Entry]:
        """Yield entries lazily. Consume them before the snapshot ends."""
        where = ["seq > ?", "seq < ?"]
        values: list[object] = [after, before]
        table = "entries"
        if mission is not None:
            where.append("mission = ?")
            values.append(mission)
        if names := [fact.kind for fact in kinds]:
            where.append(f"kind IN ({', '.join('?' * len(names))})")
            values.extend(names)
            if _COMMON_KINDS.isdisjoint(names):
                table = "entries INDEXED BY rare_entries"
                where.append("kind NOT IN ('call', 'reply')")
        order = "DESC" if newest_first else "ASC"
        query = f"SELECT envelope FROM {table} WHERE {' AND '.join(where)} ORDER BY seq {order}"
        for (envelope,) in self._connection.execute(f"{query} LIMIT ?", [*values, limit]):
            yield unseal(json.loads(envelope))

    def containing(self, mission: str, text: str) -> set[int]:
        """Return the entries whose body contains the text. Only ASCII letters ignore case."""
        query = (
            "SELECT seq FROM entries JOIN bodies USING (seq) "
            "WHERE mission = ? AND instr(lower(text), lower(?))"
        )
        return {seq for (seq,) in self._connection.execute(query, (mission, to_json(text)[1:-1]))}

    def missions_after(self, seq: int) -> list[str]:
        """Return the missions that have an entry after this one."""
        query = "SELECT DISTINCT mission FROM entries NOT INDEXED WHERE seq > ?"
        return [mission for (mission,) in self._connection.execute(query, (seq,))]

    def stored(self, mission: str | None = None) -> Iterator[StoredEntry]:
        """Yield every entry exactly as it is stored, for verification and export."""
        query = (
            "SELECT seq, mission, kind, envelope, hash, salt, text FROM entries "
            "LEFT JOIN bodies USING (seq) WHERE ?1 IS NULL OR mission = ?1 ORDER BY seq"
        )
        return map(StoredEntry._make, self._connection.execute(query, (mission,)))


def within_limit(text: str) -> str:
    """Truncate a body's JSON if it is longer than `BODY_LIMIT`."""
    if len(text) <= BODY_LIMIT:
        return text
    return to_json({"truncated": text[: BODY_LIMIT // 2], "length": len(text)})


@dataclass
class WriterCache:
    """What this process last read or wrote. A rollback or another process's write resets it."""

    data_version: int | None = None
    head: tuple[int, str] | None = None
    rows: dict[tuple[View[Any], str], Any] = field(default_factory=dict)

    def keep(self, view: View[Any], key: str, row: Value | None) -> None:
        if len(self.rows) > _MAX_CACHED_ROWS:
            self.rows.clear()
        self.rows[view, key] = row


class _CachedReader(Reader):
    """Reads through the write connection, whose cache knows when another process has written."""

    def __init__(self, connection: sqlite3.Connection, cache: WriterCache) -> None:
        super().__init__(connection)
        self._cache = cache

    def head(self) -> tuple[int, str]:
        return self._cache.head or super().head()

    def row(self, view: View[Row], key: str) -> Row | None:
        try:
            row: Row | None = self._cache.rows[view, key]
        except KeyError:
            self._cache.keep(view, key, row := super().row(view, key))
        return row


class Writer(_CachedReader):
    """Reads and appends while holding the journal's one write lock."""

    def __init__(
        self,
        connection: sqlite3.Connection,
        views: tuple[View[Any], ...],
        secrets: Secrets,
        cache: WriterCache,
    ) -> None:
        super().__init__(connection, cache)
        self._views = views
        self._secrets = secrets
        self.durable = False
        """If set, the transaction is synced to disk when it commits."""

    def append(self, mission: str, role: Role, fact: Fact, body: Json | None = None) -> Entry:
        """Append an entry. An operator's or mentor's entry is always synced to disk."""
        last, previous = self.head()
        entry = Entry(last + 1, datetime.now(UTC), mission, role, fact.kind, fact)
        body_digest = None if body is None else self._store_body(entry.seq, body)
        envelope = seal(entry, previous, body_digest)
        self._cache.head = (entry.seq, entry_hash := digest(envelope))
        self._connection.execute(
            "INSERT INTO entries (seq, mission, kind, envelope, hash) VALUES (?, ?, ?, ?, ?)",
            (entry.seq, mission, entry.kind, envelope, entry_hash),
        )
        for view in self._views:
            if (key := view.key(entry)) is not None:
                before = self.row(view, key)
                if (after := view.fold(before, entry)) is not before:
                    self._put(view, key, after)
        self.durable |= role in (Role.OPERATOR, Role.MENTOR)
        return entry

    def bodies_in(self, first: int, last: int, mission: str | None) -> list[tuple[int, int]]:
        """Return the number and byte size of each body in this range, optionally by mission."""
        return self._connection.execute(
            "SELECT seq, length(CAST(text AS BLOB)) FROM entries JOIN bodies USING (seq) "
            "WHERE seq BETWEEN ?1 AND ?2 AND (?3 IS NULL OR mission = ?3)",
            (first, last, mission),
        ).fetchall()

    def erase_bodies(self, seqs: Iterable[int]) -> None:
        self._connection.execute("PRAGMA secure_delete = ON")
        self._connection.executemany("DELETE FROM bodies WHERE seq = ?", zip(seqs))

    def rebuild(self, *, everything: bool = False) -> None:
        """Rebuild the views that are new or have a new version, or else all of them."""
        built = dict(self._connection.execute("SELECT name, version FROM views"))
        stale = tuple(v for v in self._views if everything or built.get(v.name) != v.version)
        if not stale:
            return
        self._cache.rows.clear()
        replay = Replay(stale)
        for entry in self.entries():
            replay.take(entry)
        for view, rows in replay.rows.items():
            self._connection.execute("DELETE FROM derived WHERE view = ?", (view.name,))
            self._connection.execute("REPLACE INTO views VALUES (?, ?)", (view.name, view.version))
            for key, row in rows.items():
                self._put(view, key, row)

    def _store_body(self, seq: int, body: Json) -> str:
        text = within_limit(self._secrets.json_without(body))
        # The salt is erased with the body, so an erased body cannot be guessed from its digest.
        salt = os.urandom(16)
        self._connection.execute("INSERT INTO bodies VALUES (?, ?, ?)", (seq, salt, text))
        return digest(text, salt)

    def _put(self, view: View[Any], key: str, row: Value | None) -> None:
        self._cache.keep(view, key, row)
        if row is None:
            self._connection.execute(
                "DELETE FROM derived WHERE view = ? AND key = ?", (view.name, key)
            )
        else:
            self._connection.execute(
                "INSERT INTO derived VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET row = excluded.row",
                (view.name, key, row.model_dump_json()),
            )


class Journal:
    """An open journal. Every process that writes to one file must use the same views."""

    def __init__(self, path: Path, views: Iterable[View[Any]] = ()) -> None:
        self.path = path
        self.views = tuple(views)
        self.secrets = Secrets()
        self._cache = WriterCache()
        self._idle_readers: list[sqlite3.Connection] = []
        # Threads queue here, since SQLite's own wait for a lock sleeps in coarse steps.
        self._write_lock = threading.Lock()
        try:
            database.prepare(path)
            self._write_connection = database.connect(path)
            self._lock_file = database.open_lock(path)
        except (OSError, sqlite3.Error) as cause:
            raise database.failure(path, cause) from cause
        with self.writing() as writer:
            writer.rebuild()
        reserve.top_up(path.parent)

    @contextmanager
    def reading(self) -> Iterator[Reader]:
        """Open a snapshot. It does not block writers."""
        try:
            connection = self._reader_connection()
            connection.execute("BEGIN")
            try:
                yield Reader(connection)
            finally:
                connection.rollback()
                self._idle_readers.append(connection)
        except sqlite3.Error as cause:
            raise database.failure(self.path, cause) from cause

    def look_up(self, read: Callable[[Reader], T]) -> T:
        """Run `read` on a snapshot, from the cache of rows unless a thread is writing.

        It is as current as `reading`, but writers wait for it, so read only a few rows.
        """
        if not self._write_lock.acquire(blocking=False):
            with self.reading() as reader:
                return read(reader)
        connection = self._write_connection
        try:
            connection.execute("BEGIN")
            try:
                return read(_CachedReader(connection, self._current_cache()))
            finally:
                connection.rollback()
        except sqlite3.Error as cause:
            raise database.failure(self.path, cause) from cause
        finally:
            self._write_lock.release()

    @contextmanager
    def writing(self) -> Iterator[Writer]:
        """Open a write transaction. Keep it short, because every other writer waits for it."""
        connection = self._write_connection
        try:
            with self._write_lock, database.exclusive(self._lock_file):
                connection.execute("BEGIN IMMEDIATE")
                try:
                    cache = self._current_cache()
                    yield (writer := Writer(connection, self.views, self.secrets, cache))
                    connection.commit()
                except BaseException:
                    self._cache = WriterCache()
                    connection.rollback()
                    raise
        except sqlite3.Error as cause:
            raise database.failure(self.path, cause) from cause
        if writer.durable:
            try:
                database.sync(self.path)
            except OSError as cause:
                raise database.failure(self.path, cause) from cause

    def empty_log(self) -> bool:
        """Empty the write-ahead log, which holds old pages. Return False if a reader blocks it."""
        try:
            with self._write_lock, database.exclusive(self._lock_file):
                busy, _, _ = self._write_connection.execute(
                    "PRAGMA wal_checkpoint(TRUNCATE)"
                ).fetchone()
        except sqlite3.Error as cause:
            raise database.failure(self.path, cause) from cause
        return not busy

    def trouble(self) -> str | None:
        """Try a write. Return why calls cannot be recorded, now or soon, or None if they can."""
        reserve.top_up(self.path.parent)
        try:
            if shutil.disk_usage(self.path.parent).free < _MIN_FREE_BYTES:
                return "The journal's disk is full."
            with self.writing():
                (version,) = self._write_connection.execute("PRAGMA user_version").fetchone()
                self._write_connection.execute(f"PRAGMA user_version = {version}")
        except (JournalError, OSError):
            return "The journal cannot be written."
        return None

    def close(self) -> None:
        with self._write_lock:
            while self._idle_readers:
                self._idle_readers.pop().close()
            self._write_connection.close()
            self._lock_file.close()

    def _current_cache(self) -> WriterCache:
        (version,) = self._write_connection.execute("PRAGMA data_version").fetchone()
        if version != self._cache.data_version:
            self._cache = WriterCache(version)
        return self._cache

    def _reader_connection(self) -> sqlite3.Connection:
        try:
            return self._idle_readers.pop()
        except IndexError:
            return database.connect(self.path)
