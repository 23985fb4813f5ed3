"""Read the archive's files back. Content counts as stored only if it was read here."""

import os
from collections.abc import Iterator
from contextlib import suppress

from fractal_librarian.archive.check.checkpoint import VerifyCheckpoint
from fractal_librarian.archive.contents import StoredFile, read_stored
from fractal_librarian.archive.folders import identity_in, stamp_of
from fractal_librarian.archive.index import ArchiveIndex
from fractal_librarian.archive.supervisor import PhaseCounter


class ReadBack:
    """Records the hash of each file that this check has read, in the table `read_back`."""

    def __init__(self, index: ArchiveIndex, checkpoint: VerifyCheckpoint | None = None) -> None:
        self._index, self._checkpoint = index, checkpoint
        self.resumed = 0
        """How many of the files were read by the earlier part of an interrupted verify."""
        index.working_table("read_back", "(path PRIMARY KEY, hash, stamp, failure) WITHOUT ROWID")
        index.execute("CREATE INDEX read_back_by_hash ON read_back (hash)")

    def read(self, condition: str, *parameters: object) -> None:
        """Read the stored files that meet a condition in SQL, unless this check has read them."""
        index = self._index
        index.working_table("due", "(path, hash)")
        total = index.execute(
            f"INSERT INTO due SELECT path, hash FROM stored WHERE ({condition}) "
            "AND path NOT IN (SELECT path FROM read_back) ORDER BY path",
            parameters,
        ).rowcount
        if total:
            phase = PhaseCounter(index.archive.supervisor, "reading back", total)
            for file in read_stored(index, self._not_read_earlier(phase), phase.tick):
                self._add(file)
                if self._checkpoint and file.hash:
                    self._checkpoint.add(file)
                phase.step()

    def holds(self, content: bytes, original: str) -> bool:
        """Whether a file other than the one with the stamp `original` was read with these bytes."""
        stamps = self._index.execute("SELECT stamp FROM read_back WHERE hash = ?", (content,))
        return any(identity_in(stamp) != identity_in(original) for (stamp,) in stamps)

    def forget_changed(self) -> None:
        """Handle copies that were changed or deleted after this check read them."""
        index = self._index
        phase = PhaseCounter(index.archive.supervisor, "listing the archive again", stride=256)
        changed = []
        for key, stamp in index.execute("SELECT path, stamp FROM read_back WHERE hash NOT NULL"):
            if (now := self._stamp(os.fsdecode(key))) != stamp:
                changed.append((key, now))
            phase.step()
        for key, now in changed:
            index.execute("DELETE FROM read_back WHERE path = ?", (key,))
            if now is None:
                index.remove_name(os.fsdecode(key))
            else:
                self.read("path = ?", key)

    def _not_read_earlier(self, phase: PhaseCounter) -> Iterator[str]:
        checkpoint = self._checkpoint
        for key, content in self._index.execute("SELECT path, hash FROM due"):
            path = os.fsdecode(key)
            if checkpoint and checkpoint.resumed:
                file = StoredFile(path, content, self._stamp(path))
                if checkpoint.has(file):
                    self._add(file)
                    self.resumed += 1
                    phase.step()
                    continue
            yield path

    def _add(self, file: StoredFile) -> None:
        row = os.fsencode(file.path), file.hash, file.stamp, file.failure
        self._index.execute("INSERT INTO read_back VALUES (?, ?, ?, ?)", row)

    def _stamp(self, path: str) -> str | None:
        with suppress(OSError):
            if status := self._index.archive.folder.stat(path):
                return stamp_of(status)
        return None
