"""Update a run's observations from its source, reading only new and changed files."""

import os
from contextlib import closing
from functools import partial
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from fractal_librarian.archive import audit
from fractal_librarian.archive.errors import ErrorStreak, reason_of, source_gone
from fractal_librarian.archive.folders import (
    EntryType,
    FolderEntries,
    join,
    stamp_of,
    walk,
)
from fractal_librarian.archive.index import ArchiveIndex
from fractal_librarian.archive.media.reader import READER_VERSION
from fractal_librarian.archive.records import (
    SYSTEM_FOLDERS,
    DateClass,
    Observation,
    OperatorAction,
    OperatorDecision,
    SkipReason,
)
from fractal_librarian.archive.scan.listing import SourceListing
from fractal_librarian.archive.scan.observe import CHANGING, IO_ERROR, unreadable
from fractal_librarian.archive.scan.readers import ReaderPool
from fractal_librarian.archive.sources import SourceFolder
from fractal_librarian.archive.supervisor import PhaseCounter

_NOT_FILES = {EntryType.LINK: SkipReason.LINK, EntryType.SPECIAL: SkipReason.SPECIAL}
_IN_FOLDER = f"""
SELECT path, CASE WHEN reader >= {READER_VERSION} THEN stamp END,
       class = 'unreadable' OR reason IS 'waived'
FROM files WHERE run = ? AND folder = ? AND NOT gone
"""


class _LimitReached(Exception):
    pass


class ChangeScanner:
    """Call `find`, then `read`. At most `limit` new or changed entries are recorded."""

    def __init__(
        self, index: ArchiveIndex, run: audit.SourceRun, source: SourceFolder, limit: int | None
    ) -> None:
        self._index, self._run, self._source, self._left = index, run, source, limit
        self._listing = SourceListing(source, partial(index.observation, run))
        self._listed: set[str] = set()
        self._unlisted: list[str] = []
        index.working_table("to_read", "(path)")
        index.working_table("absent", "(folder, path, PRIMARY KEY (folder, path)) WITHOUT ROWID")

    def find(self) -> bool:
        """List the source. Return False if the limit was reached before the end."""
        phase = PhaseCounter(self._index.archive.supervisor, "listing")
        self._record_never_read()
        try:
            for folder, entries in walk(self._listing.scan, self._is_entered):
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
        """Read the new and changed files that `find` listed, and return how many there were."""
        total = self._index.value("SELECT count(*) FROM to_read")
        phase = PhaseCounter(self._index.archive.supervisor, "reading", total)
        streak = ErrorStreak(self._source.path)
        paths = (os.fsdecode(path) for (path,) in self._index.execute("SELECT path FROM to_read"))
        with closing(ReaderPool(self._source, zone, phase.tick).observe(paths, total)) as batches:
            for batch in batches:
                self._record_read([seen for seen in batch if seen.blake3])
                for seen in batch:
                    # A known error does not count again, so that each resume gets further.
                    new_error = not seen.blake3 and self._record_failure(seen)
                    streak.note(io_error=new_error and seen.reason == IO_ERROR)
                phase.step(len(batch))
        self._run.append(audit.OBSERVATIONS, b"")  # Syncs the log.
        return phase.done

    def _compare(self, folder: str, entries: FolderEntries) -> None:
        self._listed.add(folder)
        key = os.fsencode(folder)
        rows = self._index.execute(_IN_FOLDER, (self._run.name, key))
        known = {os.fsdecode(path): (stamp, retry) for path, stamp, retry in rows}
        for name in sorted(entries):
            path, type_ = join(folder, name), entries[name]
            if skip := self._skip(path, type_):
                known.pop(path, None)
                if skip is SkipReason.OFF_LIMITS:
                    self._unlisted.append(f"{path}/")
                self._record_unread(Observation(path=path, class_=DateClass.SKIPPED, reason=skip))
            elif type_ is EntryType.FILE:
                stamp, retry = known.pop(path, (None, False))
                if stamp is None or stamp != self._stamp(path):
                    # Retries do not count, or a few unreadable files would use up the limit.
                    self._count(0 if retry else 1)
                    self._index.execute("INSERT INTO to_read VALUES (?)", (os.fsencode(path),))
            elif path in self._listing.zips and _is_waived(
                self._index.observation(self._run, path), self._source.describe(path)
            ):
                del known[path]  # Keeps the waiver of a fault that only check looks for.
        absent = ((key, os.fsencode(path)) for path in known if path not in self._source.hidden)
        self._index.executemany("INSERT INTO absent VALUES (?, ?)", absent)

    def _stamp(self, path: str) -> str | None:
        try:
            status = self._source.stat(path)
        except OSError:
            return None
        return stamp_of(status) if status else None

    def _is_entered(self, path: str) -> bool:
        return self._skip(path, EntryType.FOLDER) is None

    def _skip(self, path: str, type_: EntryType) -> SkipReason | None:
        if self._source.fenced(path):
            return SkipReason.OFF_LIMITS
        if self._run.patterns and self._run.excludes(path):
            return SkipReason.EXCLUDED
        if type_ is EntryType.FILE:
            return None
        if type_ is EntryType.FOLDER and path.rpartition("/")[2] in SYSTEM_FOLDERS:
            return SkipReason.EXCLUDED
        return _NOT_FILES.get(type_)

    def _count(self, entries: int) -> None:
        if self._left is not None:
            if entries > self._left:
                raise _LimitReached
            self._left -= entries

    def _record_read(self, batch: list[Observation]) -> None:
        """Record files that were read. If waived content has reappeared, cancel its waiver."""
        if waived := self._run.waived_contents:
            back = (seen for seen in batch if bytes.fromhex(seen.blake3 or "") in waived)
            at = audit.now()
            self._run.decide(
                [
                    OperatorDecision(
                        act=OperatorAction.UNWAIVE, path=s.path, blake3=s.blake3, at=at
                    )
                    for s in back
                ]
            )
        self._index.log_observations(self._run, batch, sync=False)

    def _record_failure(self, seen: Observation) -> bool:
        self._require_source()
        return self._record_unread(seen, counts=False)

    def _record_unread(self, seen: Observation, *, counts: bool = True) -> bool:
        """Record an entry that has no hash. Return False if it is already recorded or is waived."""
        key = os.fsencode(seen.path)
        self._index.execute(
            "DELETE FROM absent WHERE (folder, path) = (?, ?)", (key.rpartition(b"/")[0], key)
        )
        if seen.class_ is DateClass.UNREADABLE or seen.reason == SkipReason.LINK:
            seen = replace(seen, stamp=self._source.describe(seen.path))
        known = self._index.observation(self._run, seen.path)
        if _is_waived(known, seen.stamp) or known == seen:
            return False
        self._count(int(counts))
        self._index.log_observations(self._run, [seen], sync=False)
        return True

    def _record_never_read(self) -> None:
        """Record unreadable files that have since been removed or replaced as lost.

        A file that was still being written is expected to change, so it is lost only if removed.
        """
        left = [
            seen
            for seen in self._index.unreadable(self._run)
            if self._source.has_left(seen.path, None if seen.reason == CHANGING else seen.stamp)
        ]
        self._require_source()
        self._index.log_never_read(self._run, left)

    def _record_gone(self) -> None:
        """Record files that have left the source, except in folders that could not be listed."""
        index, run = self._index, self._run.name
        unlisted = (*self._unlisted, *(f"{path}/" for path in self._source.hidden))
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


def _is_waived(known: Observation | None, stamp: str | None) -> bool:
    return known is not None and known.reason == SkipReason.WAIVED and known.stamp in (None, stamp)
