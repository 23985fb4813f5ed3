"""Reads every byte of a source, and gives each of its entries exactly one outcome.

It walks and matches patterns with code of its own, so that a mistake in classify cannot hide a
file from both. The run's records never make an entry count as stored. They only choose the advice.
"""

import errno
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from enum import StrEnum
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from fractal_librarian.archive import disk
from fractal_librarian.archive.audit import Run
from fractal_librarian.archive.check.read_back import ReadBack
from fractal_librarian.archive.errors import ErrorStreak, reason_of, source_gone
from fractal_librarian.archive.findings import Fault, Findings, Fix, Totals
from fractal_librarian.archive.folders import (
    Closing,
    EntryType,
    Folder,
    identity_in,
    join,
    real,
    stamp_of,
)
from fractal_librarian.archive.index import Index
from fractal_librarian.archive.media.reader import HEAD, sniff
from fractal_librarian.archive.records import SYSTEM_FOLDERS, DateClass, Observation, Skip
from fractal_librarian.archive.supervisor import Phase

_LISTINGS = 3
_PACKED = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".7z", ".rar")
_TOTALS = """
SELECT count(hash) - count(DISTINCT hash), total(NOT media), total(packed)
FROM entries WHERE source = ? AND outcome = 'stored'
"""


class Outcome(StrEnum):
    STORED = "stored"
    MISSING = "missing"
    UNREADABLE = "unreadable"
    EXCLUDED = "excluded"
    WAIVED = "waived"
    NOT_FOLLOWED = "not_followed"


class SourceCheck:
    """One source's rows of the table `entries`. A file is `missing` until its copy is read.

    In a `pilot`, classify has not reached every file yet, and the others are not read.
    """

    def __init__(
        self, index: Index, source: Folder, run: Run | None, *, pilot: bool = False
    ) -> None:
        self._index, self.source, self.run, self.pilot = index, source, run, pilot
        self._key = os.fsencode(source.path)
        self._supervisor = index.archive.supervisor
        patterns = run.patterns_in_force if run else ()
        self._patterns = [
            "/" + each.removeprefix("/") if "/" in each else each for each in patterns
        ]
        self.blocking_links = 0

    def list_again(self) -> int:
        """Record the entries that are new or changed since the last listing, and count them."""
        phase, changed = Phase(self._supervisor, "listing the source", stride=256), 0
        known = "SELECT 1 FROM entries WHERE (source, path) = (?, ?) AND stamp IS ?"
        for path, outcome, stamp, reason in self._walk():
            key = os.fsencode(path)
            if not self._index.value(known, self._key, key, stamp):
                row = (
                    self._key,
                    key,
                    str(outcome),
                    stamp,
                    reason,
                    int(path.lower().endswith(_PACKED)),
                )
                self._index.execute("REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, NULL, 0)", row)
                changed += 1
            phase.step()
        self._require_source()
        return changed

    def read_files(self) -> None:
        """Hash the files that have no hash yet, as the disk holds them."""
        index = self._index
        index.working_table("unread", "(path)")
        rows = zip(
            map(os.fsencode, filter(self._is_due, self.paths(Outcome.MISSING, "hash IS NULL")))
        )
        total = index.executemany("INSERT INTO unread VALUES (?)", rows).rowcount
        phase = Phase(self._supervisor, "reading the source", total)
        streak = ErrorStreak(self.source.path)
        paths = (os.fsdecode(path) for (path,) in index.execute("SELECT path FROM unread"))
        with closing(disk.opened_uncached(paths, self.source.open)) as files:
            for path, file in files:
                try:
                    self._read(path, file, phase)
                    streak.note(io_error=False)
                except OSError as error:
                    self._require_source()
                    self._set(path, Outcome.UNREADABLE, reason_of(error))
                    new = self._log_unread(path, DateClass.UNREADABLE, reason_of(error))
                    streak.note(io_error=new and error.errno == errno.EIO)
                phase.step()

    def follow_links(self, read_back: ReadBack) -> None:
        """A link is harmless if every file that it leads to is in this source or is stored."""
        for path in list(self.paths(Outcome.NOT_FOLLOWED, "reason = 'link'")):
            if self._is_waived(path):
                self._set(path, Outcome.WAIVED, None)
            elif self._leads_to_stored_files(self.source.path / path, read_back):
                self._set(path, Outcome.NOT_FOLLOWED, None)

    def judge(self, read_back: ReadBack, findings: Findings) -> Totals:
        """Settle the outcomes, and report what the next classify or the operator must do."""
        index = self._index
        index.working_table("held", "(path)")
        query = "SELECT path, hash, stamp FROM entries WHERE source = ? AND hash NOT NULL"
        rows = index.execute(query, (self._key,))
        held = ((path,) for path, content, stamp in rows if read_back.holds(content, stamp))
        index.executemany("INSERT INTO held VALUES (?)", held)
        index.execute(
            "UPDATE entries SET outcome = 'stored' WHERE source = ? AND path IN held", (self._key,)
        )
        self._report_missing(findings)
        self._report_never_read(findings)
        self._report_unread(findings)
        query = "SELECT outcome, count(*) FROM entries WHERE source = ? GROUP BY outcome"
        outcomes = dict(index.execute(query, (self._key,)))
        duplicates, not_media, unopened = map(int, index.execute(_TOTALS, (self._key,)).fetchone())
        return Totals(
            sum(outcomes.values()),
            **outcomes,
            duplicates=duplicates,
            not_media=not_media,
            unopened=unopened,
        )

    def paths(self, outcome: Outcome, condition: str = "TRUE") -> Iterator[str]:
        return (path for path, *_ in self.entries(outcome, condition))

    def entries(
        self, outcome: Outcome, condition: str = "TRUE"
    ) -> Iterator[tuple[str, bytes | None, str | None, str | None]]:
        """The path, hash, stamp and reason of each entry with this outcome, by path."""
        query = "SELECT path, hash, stamp, reason FROM entries WHERE source = ? AND outcome = ?"
        rows = self._index.execute(f"{query} AND {condition}", (self._key, outcome))
        for path, content, stamp, reason in rows:
            yield os.fsdecode(path), content, stamp, reason

    def _walk(self) -> Iterator[tuple[str, Outcome, str | None, str | None]]:
        folders = [""]
        while folders:
            folder = folders.pop()
            try:
                entries = self.source.scan(folder)
            except OSError as error:
                self._require_source()
                if not folder:
                    raise
                yield folder, Outcome.UNREADABLE, None, reason_of(error)
                continue
            for name, type_ in entries.items():
                path = join(folder, name)
                if self._is_excluded(path, type_):
                    yield path, Outcome.EXCLUDED, None, None
                elif type_ is EntryType.FOLDER:
                    folders.append(path)
                elif type_ is EntryType.FILE:
                    yield path, Outcome.MISSING, self._stamp(folder, name), None
                else:
                    reason = "link" if type_ is EntryType.LINK else None
                    yield path, Outcome.NOT_FOLLOWED, self.source.describe(path), reason

    def _is_excluded(self, path: str, type_: EntryType) -> bool:
        return (
            self.source.fenced(path)
            or (type_ is EntryType.FOLDER and os.path.basename(path) in SYSTEM_FOLDERS)
            or any(PurePosixPath("/", path).match(pattern) for pattern in self._patterns)
        )

    def _stamp(self, folder: str, name: str) -> str:
        try:
            return stamp_of(os.lstat(name, dir_fd=self.source.inner(folder)))
        except OSError as error:
            return reason_of(error)

    def _is_due(self, path: str) -> bool:
        return not self.pilot or self._recorded(path) is not None

    def _read(self, path: str, file: int | OSError, phase: Phase) -> None:
        if isinstance(file, OSError):
            raise file
        stamp = stamp_of(os.fstat(file))  # Taken first, so that the next listing sees any change.
        content = disk.hash_rest(file, phase.tick)
        media = int(sniff(os.pread(file, HEAD, 0)) is not None)
        self._index.execute(
            "UPDATE entries SET hash = ?, stamp = ?, media = ? WHERE (source, path) = (?, ?)",
            (content, stamp, media, self._key, os.fsencode(path)),
        )
        self._index.execute("INSERT OR IGNORE INTO originals VALUES (?)", (identity_in(stamp),))

    def _set(self, path: str, outcome: Outcome, reason: str | None) -> None:
        self._index.execute(
            "UPDATE entries SET outcome = ?, reason = ? WHERE (source, path) = (?, ?)",
            (outcome, reason, self._key, os.fsencode(path)),
        )

    def _is_waived(self, path: str) -> bool:
        """A waiver is for one file: it ends once that is read, or something else has its path."""
        seen = self._recorded(path) if self.run and path in self.run.waived_paths else None
        if seen is None or seen.reason != Skip.WAIVED:
            return False
        return seen.stamp in (None, self.source.describe(path))

    def _leads_to_stored_files(self, link: Path, read_back: ReadBack) -> bool:
        waiting, visited = [link], set()
        tick = Phase(self._supervisor, "following links").tick
        while waiting:
            target = real(waiting.pop())
            inside = (self.source.path, self._index.archive.folder.path)
            if target in visited or any(map(target.is_relative_to, inside)):
                continue
            visited.add(target)
            tick()
            try:
                # A target that is missing may be on a drive that is not connected.
                if not (self._supervisor.may_read(target) and target.exists()):
                    return False
                if target.is_dir():
                    waiting += target.iterdir()
                elif target.is_file() and not self._is_stored(target, read_back, tick):
                    return False
            except OSError:
                return False
        return True

    def _is_stored(self, file: Path, read_back: ReadBack, tick: Callable[[], None]) -> bool:
        with (
            Folder(file.parent, self._supervisor) as folder,
            Closing(folder.open(file.name)) as opened,
        ):
            stamp, content = stamp_of(os.fstat(opened)), disk.hash_rest(opened, tick)
        read_back.read("hash = ?", content)
        return read_back.holds(content, stamp)

    def _report_missing(self, findings: Findings) -> None:
        """A file that is on record with these bytes only waits to be copied, which is no fault."""
        source = self.source.path
        for path, content, stamp, _ in self.entries(Outcome.MISSING):
            seen = self._recorded(path)
            if seen is None or seen.blake3 is None:
                if not self.pilot:
                    message = "It is not stored, and has no record. Classify again, then copy."
                    findings.add(Fault.UNRECORDED_FILE, path, message, Fix.CLASSIFY, source)
            elif content != bytes.fromhex(seen.blake3):
                if seen.stamp == stamp:  # It looks unchanged, so classify must be told to read it.
                    self._log(replace(seen, stamp=None))
                message = "It changed after it was classified. Classify again, then copy."
                findings.add(Fault.SOURCE_CHANGED, path, message, Fix.CLASSIFY, source)

    def _report_never_read(self, findings: Findings) -> None:
        for seen in self._index.unreadable(self.run) if self.run else ():
            if self.source.has_left(seen.path, seen.stamp):
                message = "It could not be read, and has since changed or left. Classify again."
                findings.add(
                    Fault.SOURCE_CHANGED, seen.path, message, Fix.CLASSIFY, self.source.path
                )

    def _report_unread(self, findings: Findings) -> None:
        source, fix = self.source.path, Fix.WAIVE if self.run else Fix.CLASSIFY
        for path, _, _, reason in list(self.entries(Outcome.UNREADABLE)):
            if self._is_waived(path):
                self._set(path, Outcome.WAIVED, None)
                continue
            self._log_unread(path, DateClass.UNREADABLE, reason)
            message = f"It cannot be read: {reason}. Make it readable, or waive it."
            findings.add(Fault.SOURCE_UNREADABLE, path, message, fix, source)
        for path in self.paths(Outcome.NOT_FOLLOWED, "reason = 'link'"):
            self.blocking_links += 1
            self._log_unread(path, DateClass.SKIPPED, Skip.LINK)
            message = (
                "It is a link that leads out of the source, to files that are not known to be "
                "stored. Import the folder that it leads to, or waive the link."
            )
            findings.add(Fault.LINKED_FILES, path, message, fix, source)

    def _log_unread(self, path: str, class_: DateClass, reason: str | None) -> bool:
        """Put an entry on record, so that it can be waived. False if it was there already."""
        seen, stamp = self._recorded(path), self.source.describe(path)
        # A new line would hide that another unreadable file was here. Classify sorts that out.
        if self._is_waived(path) or (seen and seen.class_ is DateClass.UNREADABLE):
            return False
        if seen and (seen.class_, seen.stamp) == (class_, stamp):
            return False
        self._log(Observation(path=path, class_=class_, reason=reason, stamp=stamp))
        return True

    def _recorded(self, path: str) -> Observation | None:
        return self._index.observation(self.run, path) if self.run else None

    def _log(self, seen: Observation) -> None:
        archive = self._index.archive
        if self.run and not self.run.retired and not archive.read_only:
            with archive.if_writable():
                self._index.log_observations(self.run, [seen], sync=False)

    def _require_source(self) -> None:
        if not self.source.present():
            raise source_gone(self.source.path)


def read_everything(
    index: Index, sources: Sequence[SourceCheck], read_back: ReadBack, copies: str
) -> None:
    """Read the sources and the stored files that the condition `copies` selects.

    The sources are then listed again, and what has appeared or changed is read too. Anything that
    the last listing finds stays unread, and so counts as missing.
    """
    index.working_table(
        "entries",
        "(source, path, outcome, stamp, reason, packed, hash, media, PRIMARY KEY (source, path)) "
        "WITHOUT ROWID",
    )
    for source in sources:
        source.list_again()
    for _ in range(_LISTINGS):
        for source in sources:
            source.read_files()
        read_back.read(copies)
        for source in sources:
            source.follow_links(read_back)
        read_back.forget_changed()
        if not sum(source.list_again() for source in sources):
            return
