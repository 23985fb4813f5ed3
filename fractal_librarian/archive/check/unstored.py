"""Reports the contents that the archive should hold and does not: lost files and damaged copies."""

import os
from collections.abc import Sequence

from fractal_librarian.archive.audit import Run
from fractal_librarian.archive.check.source_check import Outcome, SourceCheck
from fractal_librarian.archive.errors import reason_of
from fractal_librarian.archive.findings import Fault, Findings, Fix
from fractal_librarian.archive.index import Index, Unstored

_NO_SOURCE = (
    "No source that was checked has these bytes. Put the file back from a backup, import a "
    "folder that has it, or waive it."
)
_LOST = (
    "It is lost: it changed or left the source before it was copied. Import a folder that has it, "
    "or waive it."
)


def report_unstored(
    index: Index, runs: Sequence[Run], sources: Sequence[SourceCheck], findings: Findings
) -> dict[Run, int]:
    """Returns how many files of each run wait to be copied from a source that is not connected."""
    in_sources = {
        content
        for source in sources
        for _, content, *_ in source.entries(Outcome.MISSING)
        if content
    }
    reported = set()
    for content in sorted(in_sources):
        _report_copy(index, content, "Copy again to restore it.", Fix.COPY, findings)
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
            if not _report_copy(index, each.hash, advice, Fix.WAIVE, findings) and not away:
                findings.add(Fault.LOST, each.path, _LOST, Fix.WAIVE, run.source)
    return waiting


def _not_read(source: SourceCheck) -> tuple[str, ...]:
    """The full paths of what may hide a file, each with a slash after it."""
    paths = (*source.paths(Outcome.UNREADABLE), *source.paths(Outcome.EXCLUDED))
    return tuple(f"{source.source.path}/{path}/" for path in paths)


def _may_be_there(index: Index, run: Run, each: Unstored, source: SourceCheck | None) -> bool:
    """Whether its source had it when last classified, and has not been read whole since."""
    return each.present and index.archive.is_active(run) and (source is None or source.pilot)


def _report_copy(index: Index, content: bytes, advice: str, fix: Fix, findings: Findings) -> bool:
    """Say what became of the content's latest copy. False if it never had one."""
    key = index.value("SELECT destination FROM copies WHERE hash = ? ORDER BY rowid DESC", content)
    if key is None:
        return False
    path = os.fsdecode(key)
    trouble = index.value("SELECT trouble FROM read_back WHERE path = ?", key)
    try:
        there = index.archive.folder.stat(path) is not None
    except OSError as error:
        there, trouble = True, reason_of(error)
    if trouble:
        kind, what = Fault.UNREADABLE_COPY, f"It cannot serve as a copy: {trouble}. Fix that, or:"
    elif there and index.value("SELECT hash FROM stored WHERE path = ?", key):
        kind, what = (
            Fault.ALTERED_COPY,
            "Its bytes have changed. If nobody edited it, check the disk.",
        )
    else:
        kind, what = Fault.MISSING_COPY, "The copy is missing."
    findings.add(kind, path, f"{what} {advice}", fix)
    return True
