"""The open journal: transactions that any thread of any process may begin."""

import shutil
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fractal_librarian.journal import database, reserve
from fractal_librarian.journal.database import JournalError
from fractal_librarian.journal.reading import Reader
from fractal_librarian.journal.secrecy import Secrets
from fractal_librarian.journal.views import View
from fractal_librarian.journal.writing import Memory, Writer

_LEAST_FREE = 1 << 20


class Journal:
    """Every process that writes to one file must open it with the same views."""

    def __init__(self, path: Path, views: Iterable[View[Any]] = ()) -> None:
        self.path = path
        self.views = tuple(views)
        self.secrets = Secrets()
        self._memory = Memory()
        self._idle_readers: list[sqlite3.Connection] = []
        # Threads queue here, since SQLite's own wait for a lock sleeps in coarse steps.
        self._write_lock = threading.Lock()
        try:
            database.prepare(path)
            self._write_link = database.connect(path)
            self._lock_file = database.open_lock(path)
        except (OSError, sqlite3.Error) as cause:
            raise database.failure(path, cause) from cause
        with self.writing() as writer:
            writer.rebuild()
        reserve.top_up(path.parent)

    @contextmanager
    def reading(self) -> Iterator[Reader]:
        """A snapshot, which blocks no writer."""
        try:
            link = self._reader_link()
            link.execute("BEGIN")
            try:
                yield Reader(link)
            finally:
                link.rollback()
                self._idle_readers.append(link)
        except sqlite3.Error as cause:
            raise database.failure(self.path, cause) from cause

    @contextmanager
    def writing(self) -> Iterator[Writer]:
        """One atomic read-then-append. Keep it short: every other writer waits for it."""
        link = self._write_link
        try:
            with self._write_lock, database.exclusive(self._lock_file):
                link.execute("BEGIN IMMEDIATE")
                try:
                    (version,) = link.execute("PRAGMA data_version").fetchone()
                    if version != self._memory.data_version:
                        self._memory = Memory(version)
                    yield (writer := Writer(link, self.views, self.secrets, self._memory))
                    link.commit()
                except BaseException:
                    self._memory = Memory()
                    link.rollback()
                    raise
        except sqlite3.Error as cause:
            raise database.failure(self.path, cause) from cause
        if writer.durable:
            try:
                database.sync(self.path)
            except OSError as cause:
                raise database.failure(self.path, cause) from cause

    def empty_log(self) -> bool:
        """Empty the write-ahead log, which holds old pages. False if a reader stood in the way."""
        try:
            with self._write_lock, database.exclusive(self._lock_file):
                busy, _, _ = self._write_link.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        except sqlite3.Error as cause:
            raise database.failure(self.path, cause) from cause
        return not busy

    def trouble(self) -> str | None:
        """Why calls cannot be recorded, or soon will not be. It tries a write to find out."""
        reserve.top_up(self.path.parent)
        try:
            if shutil.disk_usage(self.path.parent).free < _LEAST_FREE:
                return "The journal's disk is full."
            with self.writing():
                (version,) = self._write_link.execute("PRAGMA user_version").fetchone()
                self._write_link.execute(f"PRAGMA user_version = {version}")
        except (JournalError, OSError):
            return "The journal cannot be written."
        return None

    def close(self) -> None:
        with self._write_lock:
            while self._idle_readers:
                self._idle_readers.pop().close()
            self._write_link.close()
            self._lock_file.close()

    def _reader_link(self) -> sqlite3.Connection:
        try:
            return self._idle_readers.pop()
        except IndexError:
            return database.connect(self.path)
