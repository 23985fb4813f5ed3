"""Read every byte of a source, and give each of its entries exactly one outcome.

This module walks folders and matches patterns with its own code, so that a bug in classify cannot
hide a file from both. The run's records never make an entry count as stored. They only determine
which fix is suggested, and whether a zip is compared whole or member by member.
"""

import errno
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from enum import StrEnum
from functools import cache, partial
from pathlib import Path, PurePosixPath

from blake3 import blake3
from msgspec.structs import replace

from fractal_librarian.archive import disk
from fractal_librarian.archive.audit import SourceRun
from fractal_librarian.archive.check.read_back import ReadBack
from fractal_librarian.archive.check.zip_layout import lists_all_data
from fractal_librarian.archive.errors import ErrorStreak, reason_of, source_gone
from fractal_librarian.archive.folders import (
    ClosingDescriptor,
    EntryType,
    OpenFolder,
    identity_in,
    join,
    real_path,
    stamp_of,
)
from fractal_librarian.archive.index import ArchiveIndex
from fractal_librarian.archive.media.reader import HEAD_BYTES, detect_format
from fractal_librarian.archive.problems import (
    ArchiveProblems,
    ProblemFix,
    ProblemKind,
    SourceTotals,
)
from fractal_librarian.archive.records import SYSTEM_FOLDERS, DateClass, Observation, SkipReason
from fractal_librarian.archive.sources import SourceFolder
from fractal_librarian.archive.supervisor import PhaseCounter
from fractal_librarian.archive.zips import OpenZip

_LISTINGS = 3
_PACKED = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".7z", ".rar")
_UNLISTED = "The zip has data that its list of files leaves out. Download it again"
_STORED_WHOLE = "SELECT 1 FROM files JOIN stored USING (hash) WHERE size = ?"
_TOTALS = """
SELECT count(hash) - count(DISTINCT hash), total(NOT media), total(packed)
FROM entries WHERE source = ? AND outcome = 'stored'
"""


class EntryOutcome(StrEnum):
    STORED = "stored"
    MISSING = "missing"
    UNREADABLE = "unreadable"
    EXCLUDED = "excluded"
    WAIVED = "waived"
    NOT_FOLLOWED = "not_followed"


_Entry = tuple[str, EntryOutcome, str | None, str | None]
"""A path, with its outcome so far, its stamp and its reason."""


class SourceCheck:
    """One source's rows in the table `entries`. A file is `missing` until its copy is read.

    `pilot` means that classify stopped at a limit. Files that it did not reach are not read.
    """

    def __init__(
        self,
        index: ArchiveIndex,
        source: SourceFolder,
        run: SourceRun | None,
        *,
        pilot: bool = False,
    ) -> None:
        self._index, self.source, self.run, self.pilot = index, source, run, pilot
        self._key = os.fsencode(source.path)
        self._supervisor = index.archive.supervisor
        patterns = run.patterns_in_force if run else ()
        self._patterns = [
            "/" + each.removeprefix("/") if "/" in each else each for each in patterns
        ]
        self.blocking_links = 0
        self._sound_zips: set[str] = set()
        self._evicted: OpenZip | None = None

    def list_again(self) -> int:
        """Record the entries that are new or changed since the last listing, and count them."""
        phase, changed = PhaseCounter(self._supervisor, "listing the source", stride=256), 0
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
        """Hash the files that have no hash yet, bypassing the cache."""
        index = self._index
        index.working_table("unread", "(path)")
        rows = zip(
            map(os.fsencode, filter(self._is_due, self.paths(EntryOutcome.MISSING, "hash IS NULL")))
        )
        total = index.executemany("INSERT INTO unread VALUES (?)", rows).rowcount
        phase = PhaseCounter(self._supervisor, "reading the source", total)
        streak = ErrorStreak(self.source.path)
        paths = (os.fsdecode(path) for (path,) in index.execute("SELECT path FROM unread"))
        with closing(disk.opened_uncached(paths, self.source.open)) as files:
            for path, file in files:
                try:
                    self._read(path, file, phase)
                    streak.note(io_error=False)
                except OSError as error:
                    self._require_source()
                    self._set(path, EntryOutcome.UNREADABLE, reason_of(error))
                    new = self._log_unread(path, DateClass.UNREADABLE, reason_of(error))
                    streak.note(io_error=new and error.errno == errno.EIO)
                phase.step()

    def follow_links(self, read_back: ReadBack) -> None:
        """Accept each link whose target files are all in this source or stored."""
        for path in list(self.paths(EntryOutcome.NOT_FOLLOWED, "reason = 'link'")):
            if self._is_waived(path):
                self._set(path, EntryOutcome.WAIVED, None)
            elif self._leads_to_stored_files(self.source.path / path, read_back):
                self._set(path, EntryOutcome.NOT_FOLLOWED, None)

    def judge(self, read_back: ReadBack, problems: ArchiveProblems) -> SourceTotals:
        """Decide each entry's outcome, report the problems, and return the totals."""
        index = self._index
        index.working_table("held", "(path)")
        query = "SELECT path, hash, stamp FROM entries WHERE source = ? AND hash NOT NULL"
        rows = index.execute(query, (self._key,))
        held = ((path,) for path, content, stamp in rows if read_back.holds(content, stamp))
        index.executemany("INSERT INTO held VALUES (?)", held)
        index.execute(
            "UPDATE entries SET outcome = 'stored' WHERE source = ? AND path IN held", (self._key,)
        )
        self._report_missing(problems)
        self._report_never_read(problems)
        self._report_unread(problems)
        query = "SELECT outcome, count(*) FROM entries WHERE source = ? GROUP BY outcome"
        outcomes = Counter(dict(index.execute(query, (self._key,))))
        outcomes.update(self._report_hidden(problems))
        duplicates, not_media, unopened = map(int, index.execute(_TOTALS, (self._key,)).fetchone())
        return SourceTotals(
            sum(outcomes.values()),
            **outcomes,
            duplicates=duplicates,
            not_media=not_media,
            unopened=unopened,
        )

    def paths(self, outcome: EntryOutcome, condition: str = "TRUE") -> Iterator[str]:
        return (path for path, *_ in self.entries(outcome, condition))

    def entries(
        self, outcome: EntryOutcome, condition: str = "TRUE"
    ) -> Iterator[tuple[str, bytes | None, str | None, str | None]]:
        """Yield the path, hash, stamp and reason of each entry with this outcome, in path order."""
        query = "SELECT path, hash, stamp, reason FROM entries WHERE source = ? AND outcome = ?"
        rows = self._index.execute(f"{query} AND {condition}", (self._key, outcome))
        for path, content, stamp, reason in rows:
            yield os.fsdecode(path), content, stamp, reason

    def _walk(self) -> Iterator[_Entry]:
        folders = [""]
        self.source.hidden.clear()
        while folders:
            folder = folders.pop()
            try:
                entries = self.source.scan(folder)
            except OSError as error:
                self._require_source()
                if not folder:
                    raise
                yield folder, EntryOutcome.UNREADABLE, None, reason_of(error)
                continue
            for name, type_ in entries.items():
                path = join(folder, name)
                if self.source.fenced(path) or self._is_excluded(path, type_):
                    yield path, EntryOutcome.EXCLUDED, None, None
                elif type_ is EntryType.FOLDER:
                    folders.append(path)
                elif type_ is EntryType.FILE and self.source.is_export(path):
                    yield from self._walk_zip(folder, name)
                elif type_ is EntryType.FILE:
                    yield path, EntryOutcome.MISSING, self._stamp(folder, name), None
                else:
                    reason = "link" if type_ is EntryType.LINK else None
                    yield path, EntryOutcome.NOT_FOLLOWED, self.source.describe(path), reason

    def _walk_zip(self, folder: str, name: str) -> Iterator[_Entry]:
        """Yield a zip's members. The zip itself is an entry only if they do not account for it."""
        path, stamp = join(folder, name), self._stamp(folder, name)
        try:
            if self._is_kept_whole(path):
                yield path, EntryOutcome.MISSING, stamp, None
                return
            opened = self.source.open_zip(path)
            if stamp in self._sound_zips or lists_all_data(opened):
                self._sound_zips.add(stamp)
            else:
                yield path, EntryOutcome.UNREADABLE, stamp, _UNLISTED
        except OSError as error:
            self._require_source()
            yield path, EntryOutcome.UNREADABLE, stamp, reason_of(error)
            return
        excluded_above = cache(partial(self._excluded_folder, path))
        for member in opened.members:
            inner = join(path, member)
            if above := excluded_above(member.rpartition("/")[0]):
                yield above, EntryOutcome.EXCLUDED, None, None
            elif self.source.fenced(inner):
                self.source.hidden[inner] = EntryType.FILE
            elif self._is_excluded(inner, EntryType.FILE):
                yield inner, EntryOutcome.EXCLUDED, None, None
            else:
                yield inner, EntryOutcome.MISSING, stamp, None

    def _is_kept_whole(self, path: str) -> bool:
        """Whether to look for a copy of the zip itself, which is what release 0.1.0 stored."""
        if (status := self.source.stat(path)) is None:
            return False
        if self.run is None:
            return bool(self._index.value(_STORED_WHOLE, status.st_size))
        seen = self._recorded(path)
        return seen is not None and seen.size == status.st_size

    def _excluded_folder(self, top: str, folder: str) -> str | None:
        """Return the first excluded folder on the way from `top` to a folder below it."""
        for name in folder.split("/") if folder else ():
            top = join(top, name)
            if self.source.fenced(top):
                break
            if self._is_excluded(top, EntryType.FOLDER):
                return top
        return None

    def _is_excluded(self, path: str, type_: EntryType) -> bool:
        return (type_ is EntryType.FOLDER and os.path.basename(path) in SYSTEM_FOLDERS) or any(
            PurePosixPath("/", path).match(pattern) for pattern in self._patterns
        )

    def _stamp(self, folder: str, name: str) -> str:
        try:
            return stamp_of(os.lstat(name, dir_fd=self.source.inner(folder)))
        except OSError as error:
            return reason_of(error)

    def _is_due(self, path: str) -> bool:
        return not self.pilot or self._recorded(path) is not None

    def _read(self, path: str, file: int | OSError, phase: PhaseCounter) -> None:
        # The stamp is taken first, so that the next listing sees any change.
        if isinstance(file, int):
            stamp = stamp_of(os.fstat(file))
            content, head = disk.hash_rest(file, phase.tick), os.pread(file, HEAD_BYTES, 0)
        elif member := self.source.member(path):
            stamp = stamp_of(member[0].status)
            content, head = self._hash_member(*member, phase.tick)
        else:
            raise file
        media = int(detect_format(head) is not None)
        self._index.execute(
            "UPDATE entries SET hash = ?, stamp = ?, media = ? WHERE (source, path) = (?, ?)",
            (content, stamp, media, self._key, os.fsencode(path)),
        )
        self._index.execute("INSERT OR IGNORE INTO originals VALUES (?)", (identity_in(stamp),))

    def _hash_member(
        self, opened: OpenZip, name: str, tick: Callable[[], None]
    ) -> tuple[bytes, bytes]:
        """Return a member's hash and its first bytes."""
        if opened is not self._evicted:
            disk.evict(opened.descriptor)
            self._evicted = opened
        member = opened.open(name)
        digest = blake3(head := member.read(HEAD_BYTES))
        while chunk := member.read(disk.CHUNK):
            digest.update(chunk)
            if len(chunk) == disk.CHUNK:
                tick()
        return digest.digest(), head

    def _set(self, path: str, outcome: EntryOutcome, reason: str | None) -> None:
        self._index.execute(
            "UPDATE entries SET outcome = ?, reason = ? WHERE (source, path) = (?, ?)",
            (outcome, reason, self._key, os.fsencode(path)),
        )

    def _is_waived(self, path: str) -> bool:
        """Whether the entry is waived. A waiver ends once the file is read or replaced."""
        seen = self._recorded(path) if self.run and path in self.run.waived_paths else None
        if seen is None or seen.reason != SkipReason.WAIVED:
            return False
        return seen.stamp in (None, self.source.describe(path))

    def _leads_to_stored_files(self, link: Path, read_back: ReadBack) -> bool:
        waiting, visited = [link], set()
        tick = PhaseCounter(self._supervisor, "following links").tick
        while waiting:
            target = real_path(waiting.pop())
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
            OpenFolder(file.parent, self._supervisor) as folder,
            ClosingDescriptor(folder.open(file.name)) as opened,
        ):
            stamp, content = stamp_of(os.fstat(opened)), disk.hash_rest(opened, tick)
        read_back.read("hash = ?", content)
        return read_back.holds(content, stamp)

    def _report_missing(self, problems: ArchiveProblems) -> None:
        """Report unrecorded and changed files.

        A file that is waiting to be copied is not a problem.
        """
        source = self.source.path
        for path, content, stamp, _ in self.entries(EntryOutcome.MISSING):
            seen = self._recorded(path)
            if seen is None or seen.blake3 is None:
                if not self.pilot:
                    message = "It is not stored, and has no record. Classify again, then copy."
                    problems.add(
                        ProblemKind.UNRECORDED_FILE, path, message, ProblemFix.CLASSIFY, source
                    )
            elif content != bytes.fromhex(seen.blake3):
                if seen.stamp == stamp:  # It looks unchanged, so classify must be told to read it.
                    self._log(replace(seen, stamp=None))
                message = "It changed after it was classified. Classify again, then copy."
                problems.add(ProblemKind.SOURCE_CHANGED, path, message, ProblemFix.CLASSIFY, source)

    def _report_hidden(self, problems: ArchiveProblems) -> list[str]:
        """Return the outcome of each hidden entry. Wiping would lose it, so it is unreadable."""
        outcomes = [
            EntryOutcome.EXCLUDED if self._is_excluded(path, type_) else EntryOutcome.UNREADABLE
            for path, type_ in self.source.hidden.items()
        ]
        if count := outcomes.count(EntryOutcome.UNREADABLE):
            message = (
                f"Files and folders that the lease hides, and so were not checked: {count:,}. "
                "The operator must store them and move them out, or exclude them."
            )
            source = self.source.path
            problems.add(ProblemKind.SOURCE_UNREADABLE, ".", message, ProblemFix.BY_HAND, source)
        return [str(outcome) for outcome in outcomes]

    def _report_never_read(self, problems: ArchiveProblems) -> None:
        for seen in self._index.unreadable(self.run) if self.run else ():
            if self.source.has_left(seen.path, seen.stamp):
                message = "It could not be read, and has since changed or left. Classify again."
                problems.add(
                    ProblemKind.SOURCE_CHANGED,
                    seen.path,
                    message,
                    ProblemFix.CLASSIFY,
                    self.source.path,
                )

    def _report_unread(self, problems: ArchiveProblems) -> None:
        source, fix = self.source.path, ProblemFix.WAIVE if self.run else ProblemFix.CLASSIFY
        for path, _, _, reason in list(self.entries(EntryOutcome.UNREADABLE)):
            if self._is_waived(path):
                self._set(path, EntryOutcome.WAIVED, None)
                continue
            self._log_unread(path, DateClass.UNREADABLE, reason)
            message = f"It cannot be read: {reason}. Make it readable, or waive it."
            problems.add(ProblemKind.SOURCE_UNREADABLE, path, message, fix, source)
        for path in self.paths(EntryOutcome.NOT_FOLLOWED, "reason = 'link'"):
            self.blocking_links += 1
            self._log_unread(path, DateClass.SKIPPED, SkipReason.LINK)
            message = (
                "It is a link that leads out of the source, to files that are not known to be "
                "stored. Import the folder that it leads to, or waive the link."
            )
            problems.add(ProblemKind.LINKED_FILES, path, message, fix, source)

    def _log_unread(self, path: str, class_: DateClass, reason: str | None) -> bool:
        """Record an entry so that it can be waived. Return False if it was already recorded."""
        seen, stamp = self._recorded(path), self.source.describe(path)
        # A new line would hide that another unreadable file was here. Classify handles that.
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
    index: ArchiveIndex, sources: Sequence[SourceCheck], read_back: ReadBack, copies: str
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
