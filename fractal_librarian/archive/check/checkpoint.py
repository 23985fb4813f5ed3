"""Save the progress of a verify, so that the next call can resume it.

Only the reading of copies is resumed. A source is always read again, because a different card can
look exactly the same.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

from blake3 import blake3

from fractal_librarian.archive import audit
from fractal_librarian.archive.contents import StoredFile
from fractal_librarian.archive.index import ArchiveIndex
from fractal_librarian.archive.records import AuditLine, decode, encode

_LIFETIME = timedelta(days=1)
_SAVE_MARKS = 1000
_SAVE_SECONDS = 1.0


class _CheckpointStart(AuditLine, frozen=True, kw_only=True):
    began: str


class _CheckpointMarks(AuditLine, frozen=True, kw_only=True):
    """Each line after the first. A mark identifies one file in the state in which it was read."""

    marks: tuple[str, ...]


class VerifyCheckpoint:
    """`began` is when the verify first started. Errors in saving the checkpoint are ignored."""

    def __init__(self, index: ArchiveIndex) -> None:
        self._index, self._archive = index, index.archive
        self._unsaved: list[str] = []
        self._saved_at = time.monotonic()
        self.began = audit.now()
        index.working_table("marks", "(mark PRIMARY KEY) WITHOUT ROWID")
        self.resumed = self._load()
        if not self.resumed:
            self.drop()
            self._append(_CheckpointStart(began=self.began))

    def has(self, file: StoredFile) -> bool:
        return bool(self._index.value("SELECT 1 FROM marks WHERE mark = ?", _mark(file)))

    def add(self, file: StoredFile) -> None:
        self._unsaved.append(_mark(file))
        if len(self._unsaved) >= _SAVE_MARKS or time.monotonic() - self._saved_at > _SAVE_SECONDS:
            self.save()

    def save(self) -> None:
        marks, self._unsaved, self._saved_at = self._unsaved, [], time.monotonic()
        if marks:
            self._append(_CheckpointMarks(marks=tuple(marks)))

    def drop(self) -> None:
        self._unsaved = []
        with suppress(OSError):
            self._archive.audit.remove(audit.CHECKPOINT)

    def _append(self, line: AuditLine) -> None:
        """Append without syncing: if a mark is lost, its file is just read again."""
        if not self._archive.read_only:
            with self._archive.if_writable():
                self._archive.audit.append(audit.CHECKPOINT, encode(line), sync=False)

    def _load(self) -> bool:
        """Load a recent checkpoint.

        A read-only one is ignored, or every later verify would use it.
        """
        files = self._archive.audit
        try:
            began = decode(_CheckpointStart, next(files.lines(audit.CHECKPOINT), b"")).began
            age = datetime.now(UTC) - datetime.fromisoformat(began)
        except (ValueError, TypeError, OSError):
            return False
        self._append(_CheckpointMarks(marks=()))
        if self._archive.read_only or not timedelta() <= age <= _LIFETIME:
            return False
        for line in files.read(audit.CHECKPOINT, _CheckpointMarks):
            self._index.executemany("INSERT OR IGNORE INTO marks VALUES (?)", zip(line.marks))
        self.began = began
        return True


@contextmanager
def open_checkpoint(index: ArchiveIndex) -> Iterator[VerifyCheckpoint]:
    """Yield a checkpoint that is saved if the block raises, and deleted if it finishes."""
    checkpoint = VerifyCheckpoint(index)
    try:
        yield checkpoint
        checkpoint.drop()
    finally:
        checkpoint.save()


def _mark(file: StoredFile) -> str:
    return blake3(os.fsencode(f"{file.path}\0{file.stamp}") + (file.hash or b"")).hexdigest(16)
