"""Report content that is missing from the archive: lost files and damaged copies."""

import os
from collections.abc import Sequence

from fractal_librarian.archive.audit import SourceRun
from fractal_librarian.archive.check.source_check import EntryOutcome, SourceCheck
from fractal_librarian.archive.errors import reason_of
from fractal_librarian.archive.index import ArchiveIndex, UnstoredContent
from fractal_librarian.archive.problems import ArchiveProblems, ProblemFix, ProblemKind

_NO_SOURCE = (
    "No source that was checked has these bytes. Put the file back from a backup, import a "
    "folder that has it, or waive it."
)
_LOST = (
    "It is lost: it changed or left the source before it was copied. Import a folder that has it, "
    "or waive it."
)


def report_unstored(
    index: ArchiveIndex,
    runs: Sequence[SourceRun],
    sources: Sequence[SourceCheck],
    problems: ArchiveProblems,
) -> dict[SourceRun, int]:
    """Report the problems. Return each run's number of files waiting for an unconnected source."""
    in_sources = {
        content
        for source in sources
        for _, content, *_ in source.entries(EntryOutcome.MISSING)
        if content
    }
    reported = set()
    for content in sorted(in_sources):
        _report_copy(index, content, "Copy again to restore it.", ProblemFix.COPY, problems)
    waiting = dict.fromkeys(runs, 0)
    for run in runs:
        around = [each for each in sources if run.source.is_relative_to(each.source.path)]
        source = max(around, key=lambda each: each.source.path, default=None)
        not_read = _not_read(source) if source else ()
        for each in index.unstored(run):
            hidden = not each.copied and f"{run.source}/{each.path}/".startswith(not_read)
            if hidden or each.hash in in_sources:
                continue
            away = _may_be_there(index, run, each, source)
            waiting[run] += away
            if each.hash in reported:
                continue
            reported.add(each.hash)
            advice = f"Connect {run.source} and copy again, or waive it." if away else _NO_SOURCE
            if not _report_copy(index, each.hash, advice, ProblemFix.WAIVE, problems) and not away:
                problems.add(ProblemKind.LOST, each.path, _LOST, ProblemFix.WAIVE, run.source)
    return waiting


def _not_read(source: SourceCheck) -> tuple[str, ...]:
    """Return the full paths of unreadable and excluded entries, each with a trailing slash."""
    paths = (*source.paths(EntryOutcome.UNREADABLE), *source.paths(EntryOutcome.EXCLUDED))
    return tuple(f"{source.source.path}/{path}/" for path in paths)


def _may_be_there(
    index: ArchiveIndex, run: SourceRun, each: UnstoredContent, source: SourceCheck | None
) -> bool:
    """Whether its source had it at the last classify, and has not been fully read since."""
    return each.present and index.archive.is_active(run) and (source is None or source.pilot)


def _report_copy(
    index: ArchiveIndex, content: bytes, advice: str, fix: ProblemFix, problems: ArchiveProblems
) -> bool:
    """Report what happened to the content's latest copy. Return False if it was never copied."""
    key = index.value("SELECT destination FROM copies WHERE hash = ? ORDER BY rowid DESC", content)
    if key is None:
        return False
    path = os.fsdecode(key)
    failure = index.value("SELECT failure FROM read_back WHERE path = ?", key)
    try:
        there = index.archive.folder.stat(path) is not None
    except OSError as error:
        there, failure = True, reason_of(error)
    if failure:
        kind, what = (
            ProblemKind.UNREADABLE_COPY,
            f"It cannot serve as a copy: {failure}. Fix that, or:",
        )
    elif there and index.value("SELECT hash FROM stored WHERE path = ?", key):
        kind, what = (
            ProblemKind.ALTERED_COPY,
            "Its bytes have changed. If nobody edited it, check the disk.",
        )
    else:
        kind, what = ProblemKind.MISSING_COPY, "The copy is missing."
    problems.add(kind, path, f"{what} {advice}", fix)
    return True
