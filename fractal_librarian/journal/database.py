"""The journal's SQLite file: connections, schema, migrations and syncing."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from fractal_librarian.base.files import sync_path
from fractal_librarian.base.locks import try_lock, unlock

if TYPE_CHECKING:
    from sqlite_utils import Database

SCHEMA_VERSION = 1
_TIMEOUT_SECONDS = 20


class JournalError(Exception):
    """The journal cannot be opened, read or written."""


def failure(path: Path, cause: Exception) -> JournalError:
    return JournalError(
        f"The journal at {path} cannot be used: {cause}. Check that its disk has free space and "
        "that you may write there; if the file is damaged, restore it from a backup."
    )


def connect(path: Path) -> sqlite3.Connection:
    """Open a connection with explicit transactions, for use by one thread at a time."""
    connection = sqlite3.connect(
        path, _TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
    )
    # NORMAL survives a killed process; `sync` also covers a power cut where that matters.
    connection.execute("PRAGMA synchronous = NORMAL")
    # Without this, REPLACE would bypass the triggers that keep entries append-only.
    connection.execute("PRAGMA recursive_triggers = ON")
    return connection


def open_lock(path: Path) -> TextIO:
    return open(path.with_suffix(".lock"), "a")


@contextmanager
def exclusive(lock: TextIO) -> Iterator[None]:
    """Keep other processes from writing or checkpointing. Every commit must happen inside this.

    Before 3.51.3, SQLite can lose pages if one connection commits just as another begins a
    checkpoint (the "WAL-reset bug"). Its own write lock does not cover checkpoints.
    """
    try:
        if not try_lock(lock, _TIMEOUT_SECONDS):
            raise sqlite3.OperationalError("database is locked")
    except (OSError, ValueError) as cause:  # ValueError: the journal was closed
        raise sqlite3.OperationalError(f"it cannot be locked ({cause})") from cause
    try:
        yield
    finally:
        unlock(lock)


def prepare(path: Path) -> None:
    """Create the file, or migrate it to this release's schema."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open_lock(path) as lock, exclusive(lock):
        if not path.exists():
            path.touch(mode=0o600)
        connection = connect(path)
        try:
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > SCHEMA_VERSION:
                raise JournalError(
                    f"The journal at {path} has format {version}, and this release reads up to "
                    f"{SCHEMA_VERSION}. Upgrade fractal-librarian."
                )
            if version < SCHEMA_VERSION:
                _migrate(connection)
        finally:
            connection.close()


def sync(path: Path) -> None:
    """Make every commit so far survive a power cut.

    The need to sync is known only inside a transaction, where SQLite cannot change `synchronous`.
    So this syncs the write-ahead log itself. SQLite holds no lock on that file, so opening it is
    safe.
    """
    sync_path(Path(f"{path}-wal"))


def _migrate(connection: sqlite3.Connection) -> None:
    from sqlite_utils import Database, Migrations  # slow to import, and rarely needed

    migrations = Migrations("journal")
    migrations(name="create_tables")(_create_tables)
    database = Database(connection, execute_plugins=False)
    database.enable_wal()
    migrations.apply(database)
    connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")


def _create_tables(database: "Database") -> None:
    entry = {"seq": int, "mission": str, "kind": str, "envelope": str, "hash": str}
    entries = database.table("entries").create(entry, pk="seq", not_null=list(entry))
    entries.create_index(["mission"])
    # Calls and replies are nearly all entries. Leaving them out keeps their appends cheap.
    database.execute(
        "CREATE INDEX rare_entries ON entries (kind, mission) WHERE kind NOT IN ('call', 'reply')"
    )
    for change in ("UPDATE", "DELETE"):
        database.execute(
            f"CREATE TRIGGER no_{change.lower()} BEFORE {change} ON entries "
            "BEGIN SELECT RAISE(ABORT, 'the journal is append-only'); END"
        )
    database.table("bodies").create({"seq": int, "salt": bytes, "text": str}, pk="seq")
    database.table("views").create({"name": str, "version": int}, pk="name")
    database.execute(
        "CREATE TABLE derived (view TEXT, key TEXT, row TEXT NOT NULL, PRIMARY KEY (view, key)) "
        "WITHOUT ROWID"
    )
