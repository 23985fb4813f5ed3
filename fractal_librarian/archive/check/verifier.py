"""Verify: read the whole archive and every connected source, and report what is left to do.

Finding no problems is not enough for `complete`. Every run that is not retired needs a source that
was just read and found safe. A run whose source is not connected passes only if it was fully
classified, and the sources that were read hold all of its content.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from enum import StrEnum
from itertools import chain, islice
from pathlib import Path

from fractal_librarian.archive import audit
from fractal_librarian.archive.audit import SourceRun
from fractal_librarian.archive.check import checker, checksums
from fractal_librarian.archive.check.checkpoint import open_checkpoint
from fractal_librarian.archive.check.manifest_check import ManifestCheck
from fractal_librarian.archive.check.read_back import ReadBack
from fractal_librarian.archive.check.sample import ReadTimes, parse_percentage
from fractal_librarian.archive.check.source_check import EntryOutcome, SourceCheck, read_everything
from fractal_librarian.archive.check.unstored import report_unstored
from fractal_librarian.archive.contents import list_destination
from fractal_librarian.archive.errors import ArchiveError, ErrorCause
from fractal_librarian.archive.folders import refuse_nesting
from fractal_librarian.archive.index import ArchiveIndex, discard_saved_index, open_index
from fractal_librarian.archive.problems import (
    MAX_LISTED,
    ArchiveProblem,
    ArchiveProblems,
    LastCheck,
    LeftOut,
    ProblemFix,
    ProblemKind,
    SourceTotals,
    UnreadableFile,
    sum_totals,
)
from fractal_librarian.archive.records import DAMAGED
from fractal_librarian.archive.sources import open_source
from fractal_librarian.archive.supervisor import Supervisor
from fractal_librarian.base.text import counted, valid_text

_NOT_SEEN_AGAIN = """
SELECT 1 FROM files WHERE run = ? AND NOT gone AND CASE
    WHEN hash NOT NULL THEN hash NOT IN (SELECT hash FROM entries WHERE hash NOT NULL)
    WHEN class = 'unreadable' OR reason = 'link' THEN path NOT IN (SELECT path FROM entries)
END
"""
_COPIES_READ = """
SELECT count(*) FROM read_back WHERE hash NOT NULL
AND (hash IN (SELECT hash FROM copies) OR path IN (SELECT destination FROM copies))
"""
_NOT_OURS = """
SELECT path FROM stored WHERE path NOT IN (SELECT destination FROM copies)
AND NOT EXISTS (SELECT 1 FROM copies WHERE hash = stored.hash)
"""
_NOT_IN_PLACE = """
SELECT DISTINCT destination FROM copies
WHERE NOT EXISTS (SELECT 1 FROM stored WHERE path = destination AND hash = copies.hash)
AND EXISTS (SELECT 1 FROM stored WHERE hash = copies.hash)
"""
_ASIDE = f"CAST(path AS TEXT) GLOB '{DAMAGED}/*'"
_NAME_IN_USE = "destination IN (SELECT path FROM stored)"


class SourceState(StrEnum):
    CHECKED = "checked"
    AWAY = "away"
    COVERED = "covered"
    """It is not connected, but the sources that were checked hold all of its contents."""
    RETIRED = "retired"
    NOT_READ = "not_read"
    """Only a sample of the copies was verified."""


@dataclass(frozen=True)
class VerifiedRun:
    """`safe` and `totals` describe the run's source. A hash is None if its file is missing."""

    run: str
    source: str
    state: SourceState
    safe: bool
    totals: SourceTotals | None
    records: int
    classified: bool
    to_classify: bool
    source_checked: bool
    manifest_blake3: str | None
    summary_blake3: str | None
    samples_blake3: str | None


@dataclass(frozen=True)
class VerifyResult:
    """The result of `verify`.

    `ok` means that no problem was found, and `complete` that every source file is also stored.
    `corrupt` means that stored bytes do not match their hash. `problems` lists the first few of
    each kind. If an interrupted verify was resumed, `began` is its first start and `copies_resumed`
    counts the files read before this call. `checksums` is the path of the list for `b3sum -c`, if
    one was written. `notes` describe what was left out, and anything else worth knowing.
    `sample` is the percentage of the copies that was asked for, or None if all were read.
    """

    warning: str | None
    ok: bool
    complete: bool
    destination: str
    totals: SourceTotals
    records: int
    copies_checked: int
    source_checked: bool
    corrupt: bool
    remaining: ProblemFix | None
    problem_count: int
    problem_counts: dict[ProblemKind, int]
    problems: tuple[ArchiveProblem, ...]
    notes: tuple[str, ...]
    left_out: LeftOut
    runs: tuple[VerifiedRun, ...]
    began: str
    copies_resumed: int
    checksums: str | None
    sample: float | None


def verify(destination: Path, supervisor: Supervisor, *, sample: str | None = None) -> VerifyResult:
    """Verify the runs whose source the supervisor may read. The saved index is not trusted.

    With a `sample` such as "5%", read only the copies that were read longest ago, and no source.
    """
    percentage = None if sample is None else parse_percentage(sample)
    audit.require_archive(destination, supervisor)
    with audit.open_for_checking(destination, supervisor) as archive, ExitStack() as stack:
        runs = archive.own_runs()
        index = stack.enter_context(open_index(archive, rebuild=True))
        return _Verification(index, runs, stack, percentage).run()


class _Verification:
    def __init__(
        self, index: ArchiveIndex, runs: list[SourceRun], stack: ExitStack, sample: float | None
    ) -> None:
        self._sample = sample
        self._index, self._archive, self._runs = index, index.archive, runs
        self._problems, self._notes = ArchiveProblems(), list[str]()
        self._listed = {run: run.fully_listed() and not _has_unclassified(run) for run in runs}
        self._records = {run: ManifestCheck(index, run, self._problems).check() for run in runs}
        self._report_damaged_logs()
        if self._problems.count:
            discard_saved_index(self._archive)
        opened = {
            run: self._open_source(run, stack)
            for run in runs
            if self._archive.is_active(run) and not sample
        }
        self._sources = {run: source for run, source in opened.items() if source}
        checker.forget_last_check(self._sources)
        self._checkpoint = None if sample else stack.enter_context(open_checkpoint(index))

    def run(self) -> VerifyResult:
        index, problems, sources = self._index, self._problems, list(self._sources.values())
        ignored = list_destination(index).ignored
        began = self._checkpoint.began if self._checkpoint else audit.now()
        read_back, times = ReadBack(index, self._checkpoint), ReadTimes(index)
        read_everything(
            index, sources, read_back, times.choose(self._sample) if self._sample else "TRUE"
        )
        if not self._archive.read_only:
            with self._archive.if_writable():
                times.save()
        totals = {run: source.judge(read_back, problems) for run, source in self._sources.items()}
        waiting = report_unstored(index, self._runs, sources, problems)
        runs = [self._describe(run, totals.get(run), waiting[run]) for run in self._runs]
        listed = self._write_checksums()
        for run, source in self._sources.items():
            checker.save_last_check(self._archive, source, totals[run], problems)
        total = sum_totals(totals.values())
        to_copy = any(waiting.values()) if self._sample else total.missing > 0
        remaining = checker.next_step(problems, to_copy=to_copy)
        if any(source.pilot for source in sources):
            remaining = ProblemFix.CLASSIFY
        none_away = not self._sample and all(run.state is not SourceState.AWAY for run in runs)
        all_safe = all(run.safe for run in runs if run.state is SourceState.CHECKED)
        return VerifyResult(
            warning=total.warning,
            ok=not problems.count,
            complete=none_away and all_safe and not problems.count and remaining is None,
            destination=valid_text(str(self._archive.folder.path)),
            totals=total,
            records=sum(self._records.values()),
            copies_checked=index.value(_COPIES_READ),
            source_checked=none_away,
            corrupt=ProblemKind.ALTERED_COPY in problems.counts,
            remaining=remaining,
            problem_count=problems.count,
            problem_counts=problems.counts,
            problems=tuple(problems.listed),
            notes=(
                *checker.notes_on(sources),
                *checker.waived_as_lost(self._runs),
                *_notes_on_destination(index, self._runs, ignored),
                *self._notes,
            ),
            left_out=_left_out(sources, total),
            runs=tuple(runs),
            began=began,
            copies_resumed=read_back.resumed,
            checksums=listed,
            sample=self._sample,
        )

    def _report_damaged_logs(self) -> None:
        """Report unreadable log lines. One may have been the only record of some content."""
        own = self._archive.audit.path(audit.DATES), *(run.path("") for run in self._runs)
        for path, what in self._index.damaged:
            if path.startswith(own):
                message = f"{what} Restore the log from a backup, or remove that line."
                self._problems.add(ProblemKind.TORN_LINE, path, message, ProblemFix.BY_HAND)

    def _open_source(self, run: SourceRun, stack: ExitStack) -> SourceCheck | None:
        try:
            source = stack.enter_context(open_source(run.source, self._archive.supervisor))
            refuse_nesting(source.path, self._archive.folder.path)
        except ArchiveError as error:
            if error.cause is not ErrorCause.SOURCE_GONE:
                message = f"{error} Or retire run {run.name}."
                self._problems.add(
                    ProblemKind.SOURCE_UNREADABLE, ".", message, ProblemFix.RETIRE, run.source
                )
            return None
        summary = run.summary()
        return SourceCheck(self._index, source, run, pilot=not (summary and summary.walk_ended))

    def _describe(self, run: SourceRun, totals: SourceTotals | None, waiting: int) -> VerifiedRun:
        source, summary = self._sources.get(run), run.summary()
        if source:
            state = SourceState.CHECKED
        elif not self._archive.is_active(run):
            state = SourceState.RETIRED
        elif self._sample:
            state = SourceState.NOT_READ
        elif self._listed[run] and not self._index.value(_NOT_SEEN_AGAIN, run.name):
            state = SourceState.COVERED
        else:
            state = SourceState.AWAY
            unstored = (
                f", and {counted(waiting, 'file')} of it must still be copied" if waiting else ""
            )
            self._notes.append(
                valid_text(
                    f"The source {run.source} is not connected or is empty{unstored}. Connect it "
                    f"and verify again. If it was wiped, retire run {run.name}."
                )
            )
        return VerifiedRun(
            run=run.name,
            source=valid_text(str(run.source)),
            state=state,
            safe=bool(source and totals and checker.is_safe(source, totals)),
            totals=totals,
            records=self._records[run],
            classified=self._listed[run] and bool(summary and summary.complete),
            to_classify=bool(source and (source.pilot or run.source in self._problems.to_classify)),
            source_checked=source is not None,
            manifest_blake3=run.digest(audit.MANIFEST),
            summary_blake3=run.digest(audit.SUMMARY),
            samples_blake3=run.digest(audit.SAMPLES),
        )

    def _write_checksums(self) -> str | None:
        """Write the checksum list and return its path. There is none before the first copy."""
        archive = self._archive
        if not archive.read_only and self._index.value("SELECT 1 FROM copies"):
            with archive.if_writable():
                left_out = checksums.write_checksums(self._index)
                self._notes += checker.paths_note(
                    "b3sum cannot take these names, so its list lacks them", left_out
                )
                return valid_text(str(archive.folder.path / archive.audit.path(checksums.FILE)))
        if archive.read_only:
            self._notes.append(f"No checksum list or progress was saved: {archive.read_only}.")
        return None


def _has_unclassified(run: SourceRun) -> bool:
    """Whether the last check met files with no record, and none has been classified since."""
    last = next(run.read(audit.LAST_CHECK, LastCheck), None)
    return last is not None and last.unclassified_at == run.size(audit.OBSERVATIONS)


def _notes_on_destination(
    index: ArchiveIndex, runs: list[SourceRun], ignored: list[str]
) -> Iterator[str]:
    def paths(query: str) -> Iterator[str]:
        return (os.fsdecode(path) for (path,) in index.execute(query))

    title = "Copies that were moved or removed, and whose bytes are elsewhere in the archive"
    yield from checker.paths_note(title, paths(f"{_NOT_IN_PLACE} AND NOT {_NAME_IN_USE}"))
    title = "Damaged or edited files, whose original bytes are elsewhere in the archive"
    yield from checker.paths_note(title, paths(f"{_NOT_IN_PLACE} AND {_NAME_IN_USE}"))
    title = "Files that the archive did not put there, and leaves alone"
    yield from checker.paths_note(title, chain(paths(f"{_NOT_OURS} AND NOT {_ASIDE}"), ignored))
    title = "Damaged copies that were moved aside, and that you may delete"
    yield from checker.paths_note(title, paths(f"{_NOT_OURS} AND {_ASIDE}"))
    if others := len(index.archive.runs) - len(runs):
        yield f"Runs of sources that are not yours were not checked: {others}."


def _left_out(sources: Sequence[SourceCheck], totals: SourceTotals) -> LeftOut:
    patterns = (each for source in sources if source.run for each in source.run.patterns_in_force)
    unreadable = (
        UnreadableFile(valid_text(path), reason or "")
        for source in sources
        for path, _, _, reason in source.entries(EntryOutcome.UNREADABLE)
    )
    return LeftOut(
        excluded=totals.excluded,
        waived=totals.waived,
        patterns=tuple(dict.fromkeys(map(valid_text, patterns))),
        unreadable=tuple(islice(unreadable, MAX_LISTED)),
    )
