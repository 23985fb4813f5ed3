"""Brings a run's observations up to date with its source, reading only what is new or changed."""

import os
from contextlib import closing
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from fractal_librarian.archive import audit
from fractal_librarian.archive.errors import ErrorStreak, reason_of, source_gone
from fractal_librarian.archive.folders import EntryType, Folder, Listing, join, stamp_of, walk
from fractal_librarian.archive.index import Index
from fractal_librarian.archive.records import (
    SYSTEM_FOLDERS,
    Act,
    DateClass,
    Decision,
    Observation,
    Skip,
)
from fractal_librarian.archive.scan.observe import CHANGING, IO_ERROR, unreadable
from fractal_librarian.archive.scan.readers import Readers
from fractal_librarian.archive.supervisor import Phase

_NOT_FILES = {EntryType.LINK: Skip.LINK, EntryType.SPECIAL: Skip.SPECIAL}
_IN_FOLDER = """
SELECT path, stamp, class = 'unreadable' OR reason IS 'waived'
FROM files WHERE run = ? AND folder = ? AND NOT gone
"""


class _LimitReached(Exception):
    pass


class Changes:
    """Call `find`, then `read`. At most `limit` new or changed entries are recorded."""

    def __init__(self, index: Index, run: audit.Run, source: Folder, limit: int | None) -> None:
        self._index, self._run, self._source, self._left = index, run, source, limit
        self._listed: set[str] = set()
        self._unlisted: list[str] = []
        index.working_table("to_read", "(path)")
        index.working_table("absent", "(folder, path, PRIMARY KEY (folder, path)) WITHOUT ROWID")

    def find(self) -> bool:
        """List the source. True if the listing came to its end, and not to the limit."""
        phase = Phase(self._index.archive.supervisor, "listing")
        self._record_never_read()
        try:
            for folder, entries in walk(self._source, self._is_entered):
                if isinstance(entries, OSError):
                    self._require_source()
                    self._unlisted.append(f"{folder}/")
                    self._record_unread(unreadable(folder, reason_of(entries)))
                else:
                    self._compare(folder, entries)
                    phase.step(len(entries))
        except _LimitReached:
            return False
        self._require_source()
        self._record_gone()
        return True

    def read(self, zone: ZoneInfo | None) -> int:
        """Read the files that `find` found new or changed, and say how many they were."""
        total = self._index.value("SELECT count(*) FROM to_read")
        phase = Phase(self._index.archive.supervisor, "reading", total)
        streak = ErrorStreak(self._source.path)
        paths = (os.fsdecode(path) for (path,) in self._index.execute("SELECT path FROM to_read"))
        with closing(Readers(self._source, zone, phase.tick).observe(paths, total)) as batches:
            for batch in batches:
                self._record_read([seen for seen in batch if seen.blake3])
                for seen in batch:
                    # A known error does not count again, so that each resume gets further.
                    new_error = not seen.blake3 and self._record_failure(seen)
                    streak.note(io_error=new_error and seen.reason == IO_ERROR)
                phase.step(len(batch))
        self._run.append(audit.OBSERVATIONS, b"")  # Syncs the log.
        return phase.done

    def _compare(self, folder: str, entries: Listing) -> None:
        self._listed.add(folder)
        key = os.fsencode(folder)
        rows = self._index.execute(_IN_FOLDER, (self._run.name, key))
        known = {os.fsdecode(path): (stamp, retry) for path, stamp, retry in rows}
        for name in sorted(entries):
            path, type_ = join(folder, name), entries[name]
            if skip := self._skip(path, type_):
                known.pop(path, None)
                if skip is Skip.FENCED:
                    self._unlisted.append(f"{path}/")
                self._record_unread(Observation(path=path, class_=DateClass.SKIPPED, reason=skip))
            elif type_ is EntryType.FILE:
                stamp, retry = known.pop(path, (None, False))
                if stamp is None or stamp != self._stamp(folder, name):
                    # Retries do not count, or a few unreadable files would use up every pilot.
                    self._count(0 if retry else 1)
                    self._index.execute("INSERT INTO to_read VALUES (?)", (os.fsencode(path),))
        absent = ((key, os.fsencode(path)) for path in known)
        self._index.executemany("INSERT INTO absent VALUES (?, ?)", absent)

    def _stamp(self, folder: str, name: str) -> str | None:
        try:
            return stamp_of(os.lstat(name, dir_fd=self._source.inner(folder)))
        except OSError:
            return None

    def _is_entered(self, path: str) -> bool:
        return self._skip(path, EntryType.FOLDER) is None

    def _skip(self, path: str, type_: EntryType) -> Skip | None:
        if self._source.fenced(path):
            return Skip.FENCED
        if self._run.patterns and self._run.excludes(path):
            return Skip.EXCLUDED
        if type_ is EntryType.FILE:
            return None
        if type_ is EntryType.FOLDER and path.rpartition("/")[2] in SYSTEM_FOLDERS:
            return Skip.EXCLUDED
        return _NOT_FILES.get(type_)

    def _count(self, entries: int) -> None:
        if self._left is not None:
            if entries > self._left:
                raise _LimitReached
            self._left -= entries

    def _record_read(self, batch: list[Observation]) -> None:
        """A waived content that turns up again must be stored after all."""
        if waived := self._run.waived_contents:
            back = (seen for seen in batch if bytes.fromhex(seen.blake3 or "") in waived)
            at = audit.now()
            self._run.decide(
                [Decision(act=Act.UNWAIVE, path=s.path, blake3=s.blake3, at=at) for s in back]
            )
        self._index.log_observations(self._run, batch, sync=False)

    def _record_failure(self, seen: Observation) -> bool:
        self._require_source()
        return self._record_unread(seen, counts=False)

    def _record_unread(self, seen: Observation, *, counts: bool = True) -> bool:
        """Record an entry that has no hash. False if it is on record like this, or is waived."""
        key = os.fsencode(seen.path)
        self._index.execute(
            "DELETE FROM absent WHERE (folder, path) = (?, ?)", (key.rpartition(b"/")[0], key)
        )
        if seen.class_ is DateClass.UNREADABLE or seen.reason == Skip.LINK:
            seen = replace(seen, stamp=self._source.describe(seen.path))
        known = self._index.observation(self._run, seen.path)
        still_waived = known and known.reason == Skip.WAIVED and known.stamp in (None, seen.stamp)
        if still_waived or known == seen:
            return False
        self._count(int(counts))
        self._index.log_observations(self._run, [seen], sync=False)
        return True

    def _record_never_read(self) -> None:
        """A file that was still being written is expected to change, so it is lost only if gone."""
        left = [
            seen
            for seen in self._index.unreadable(self._run)
            if self._source.has_left(seen.path, None if seen.reason == CHANGING else seen.stamp)
        ]
        self._require_source()
        self._index.log_never_read(self._run, left)

    def _record_gone(self) -> None:
        """What is in a folder that could not be listed is not known to be gone."""
        index, run, unlisted = self._index, self._run.name, tuple(self._unlisted)
        folders = index.execute("SELECT DISTINCT folder FROM files WHERE run = ?", (run,))
        for (key,) in folders.fetchall():
            folder = os.fsdecode(key)
            if folder not in self._listed and not f"{folder}/".startswith(unlisted):
                index.execute(
                    "INSERT INTO absent SELECT folder, path FROM files "
                    "WHERE run = ? AND folder = ? AND NOT gone",
                    (run, key),
                )
        index.log_gone(self._run, "(folder, path) IN absent")

    def _require_source(self) -> None:
        if not self._source.present():
            raise source_gone(self._source.path)
