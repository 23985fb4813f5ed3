"""The text output of `librarian archive`: totals, problems, the result and the next command."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from fractal_librarian.archive.check.checker import SourceCheckResult, paths_note
from fractal_librarian.archive.check.verifier import SourceState, VerifyResult
from fractal_librarian.archive.decisions import RetireResult, WaiveResult
from fractal_librarian.archive.importer import ImportResult
from fractal_librarian.archive.problems import ArchiveProblem, ProblemFix, ProblemKind
from fractal_librarian.archive.scan.classifier import ClassifyResult
from fractal_librarian.archive.store.copier import CopyResult
from fractal_librarian.archive.store.refiling import RefileResult
from fractal_librarian.base.text import counted
from fractal_librarian.service.cli.output import print_table, say

_MAX_WAIVED_SHOWN = 20
_MAX_MOVES_SHOWN = 20
_STATES = {
    SourceState.CHECKED: "checked",
    SourceState.AWAY: "not connected, or empty",
    SourceState.COVERED: "not connected, but the checked sources hold all that it had",
    SourceState.RETIRED: "retired, so not checked",
    SourceState.NOT_READ: "not read for a sample",
}


def show_imported(result: ImportResult, destination: Path) -> None:
    _say_all(result.check.warning)
    say(f"Copied now: {counted(result.copied, 'file')} ({_size(result.bytes_copied)}).")
    _say_all(
        *paths_note("These copies were missing or damaged, and were made again", result.restored)
    )
    _say_all(*result.notes)
    _show_problems(result.not_copied, len(result.not_copied))
    _show_check(result.check, destination, can_import=not result.not_copied)


def show_checked(result: SourceCheckResult, destination: Path) -> None:
    _say_all(result.warning)
    _show_check(result, destination, can_import=True)


def show_classified(result: ClassifyResult, destination: Path) -> None:
    counts, left_out = result.counts, result.left_out
    _say_all(result.warning)
    say(f"Run {result.run}: {counted(result.records, 'record')}, {_size(result.total_bytes)}.")
    say(f"Files read this time: {result.read:,}.")
    print_table(
        ("Class", "Files", "Goes to"),
        [
            ("reliable", f"{counts.reliable:,}", "the folder of its date"),
            ("fallback", f"{counts.fallback:,}", "_uncertain"),
            ("unsupported", f"{counts.unsupported:,}", "_unsupported"),
            ("unreadable", f"{counts.unreadable:,}", "nowhere, until it can be read"),
            ("skipped", f"{counts.skipped:,}", "nowhere: links, devices, excluded, waived"),
        ],
    )
    say(
        f"Duplicates, stored once: {counts.duplicate:,}. Renamed for a clash: {counts.collision:,}."
    )
    if left_out.excluded or left_out.waived or left_out.patterns:
        say(f"Files and folders excluded: {left_out.excluded:,}. Waived: {left_out.waived:,}.")
    if left_out.patterns:
        say(f"Exclude patterns: {shlex.join(left_out.patterns)}")
    if left_out.unreadable:
        say("These cannot be read. Make each readable and classify again, or waive it.")
        say(*(f"  - {each.path}: {each.reason}" for each in left_out.unreadable))
        first = os.path.join(result.source, left_out.unreadable[0].path)
        _suggest("waive", destination, first, "--reason", "WHY", label="To give up on one")
    if result.lost:
        say(f"Lost, because they left the source and are not stored: {result.lost:,}.")
        say(*(f"  - {path}" for path in result.lost_files))
    say(f"Manifest: {result.manifest}")
    if result.walk_ended:
        _suggest("copy", destination)
    else:
        say("There are more files. Run this again to continue.")


def show_copied(result: CopyResult, destination: Path) -> None:
    say(f"Files copied and read back: {result.copied:,} ({_size(result.bytes_copied)}).")
    if result.adopted:
        say(f"Already in place: {result.adopted:,}.")
    _say_all(*result.notes)
    _show_problems(result.problems, result.problem_count)
    if result.files_left:
        say(f"Still to copy: {result.files_left:,}.")
    elif not result.classified:
        say("Not every file of the sources is classified yet. Classify again, then copy.")
    else:
        _suggest("verify", destination)


def show_verified(result: VerifyResult, destination: Path) -> None:
    _say_all(result.warning)
    say(f"Records: {result.records:,}. Copies read back: {result.copies_checked:,}.")
    for run in result.runs:
        say(f"Run {run.run}, from {run.source}: {_STATES[run.state]}")
        say(f"  manifest {run.manifest_blake3 or 'missing'}")
        say(f"  summary  {run.summary_blake3 or 'missing'}")
        say(f"  samples  {run.samples_blake3 or 'missing'}")
    if result.checksums:
        say(f"To check again, run in the archive: b3sum --check {shlex.quote(result.checksums)}")
    if result.totals.entries:
        say(*result.totals.sentences())
    if result.left_out.patterns:
        say(f"Exclude patterns: {shlex.join(result.left_out.patterns)}")
    _say_all(*result.notes)
    _show_problems(result.problems, result.problem_count)
    _show_verdict(result)
    _suggest_after_verify(result, destination)


def _show_verdict(result: VerifyResult) -> None:
    if result.sample and result.ok:
        say(
            f"Nothing is wrong in this sample of {result.sample:g}%. It proves nothing of the rest."
        )
    elif not result.complete:
        say(
            "Nothing is wrong so far, but the archive is not proven complete."
            if result.ok
            else "The archive is NOT complete."
        )
    elif result.totals.stored < result.totals.entries or result.left_out.patterns:
        say("The archive is complete, except for what is listed above as left out.")
    elif any(run.state is SourceState.RETIRED for run in result.runs):
        say("The archive is complete. Retired sources were not checked.")
    else:
        say("The archive is complete: every file is accounted for.")


def _suggest_after_verify(result: VerifyResult, destination: Path) -> None:
    for run in result.runs:
        if run.to_classify:
            _suggest("classify", run.source, destination)
    if result.remaining is ProblemFix.COPY:
        _suggest("copy", destination)
    elif not result.remaining:
        _suggest_waiving(result.problems, destination)
    for run in result.runs:
        if run.state is SourceState.AWAY:
            _suggest(
                "retire", destination, run.run, "--reason", "WHY", label="If it is permanently lost"
            )


def show_waived(result: WaiveResult, destination: Path) -> None:
    say(*(f"Waived: {path}" for path in result.waived[:_MAX_WAIVED_SHOWN]))
    if len(result.waived) > _MAX_WAIVED_SHOWN:
        say(f"Waived in all: {len(result.waived):,}.")
    say("What is waived is not in the archive. It is imported if it can be read one day.")
    for source in result.to_classify:
        _suggest("classify", source, destination)
    if not result.to_classify:
        _suggest("verify", destination)


def show_retired(result: RetireResult, destination: Path) -> None:
    say(f"Retired run {result.run}. Its copies are still verified, but {result.source} is not.")
    _say_all(*paths_note("Never stored, and now given up", result.given_up))
    say("Importing from that path brings the run back.")
    _suggest("verify", destination)


def show_moves(result: RefileResult, *, every: bool) -> None:
    shown = result.moves if every else result.moves[:_MAX_MOVES_SHOWN]
    _say_all(*(f"  {move.path} -> {move.destination}" for move in shown))
    if more := len(result.moves) - len(shown):
        say(f"  and {more:,} more{', which --dry-run lists' if result.dry_run else ''}")
    if result.dated:
        say(f"{'To date' if result.dry_run else 'Dated'}: {counted(result.dated, 'file')}.")
    say(f"{'To move' if result.dry_run else 'Moved'}: {counted(len(result.moves), 'file')}.")
    _show_problems(result.problems, result.problem_count)


def _show_check(result: SourceCheckResult, destination: Path, *, can_import: bool) -> None:
    counts = result.counts
    say(*counts.sentences())
    _say_all(*paths_note("Missing", result.missing), *result.notes)
    # The line above names these already, and importing fixes them.
    plain = (ProblemKind.UNRECORDED_FILE, ProblemKind.SOURCE_CHANGED)
    problems = [problem for problem in result.problems if problem.kind not in plain]
    _show_problems(problems, result.problem_count if len(problems) == len(result.problems) else 0)
    if not result.safe:
        say(f"NOT safe to wipe: {result.source}")
    elif counts.excluded or counts.waived:
        say(f"Safe to wipe, if you do not need what is excluded or waived: {result.source}")
    else:
        say(f"Safe to wipe: {result.source}")
    if result.safe and problems:
        say("But files that were at this path earlier are not in the archive. See above.")
    if result.remaining and can_import:
        _suggest("import", result.source, destination)
    else:
        _suggest_waiving(problems, destination)


def _show_problems(problems: Sequence[ArchiveProblem], count: int) -> None:
    """Print each message once, with its paths below it."""
    for kind, message in dict.fromkeys((each.kind, each.message) for each in problems):
        say(f"Problem ({kind}): {message}")
        say(*(f"  - {_full_path(each)}" for each in problems if each.message == message))
    if count > len(problems):
        say(f"Problems: {count:,}, of which {len(problems):,} are listed.")


def _suggest_waiving(problems: Sequence[ArchiveProblem], destination: Path) -> None:
    if first := next((problem for problem in problems if problem.fix is ProblemFix.WAIVE), None):
        path = _full_path(first) if first.source else os.path.abspath(destination / first.path)
        _suggest(
            "waive", destination, path, "--reason", "WHY", label="To give up on a file or folder"
        )


def _full_path(problem: ArchiveProblem) -> str:
    return os.path.normpath(os.path.join(problem.source or "", problem.path))


def _say_all(*lines: str | None) -> None:
    for line in filter(None, lines):
        say(line)


def _size(size: int) -> str:
    from rich.filesize import decimal

    return decimal(size)


def _suggest(command: str, *words: Path | str, label: str = "Next") -> None:
    say(f"{label}: librarian archive {command} {shlex.join(map(str, words))}")
