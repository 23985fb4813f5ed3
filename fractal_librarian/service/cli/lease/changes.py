"""`librarian lease changes` and `librarian lease undo`."""

import os
import sys
from collections import Counter
from collections.abc import Sequence
from functools import partial

from fractal_librarian.base.paths import real_path, within
from fractal_librarian.base.text import counted
from fractal_librarian.lease.mission_state import Mission
from fractal_librarian.service.cli.lease.listing import look_up
from fractal_librarian.service.cli.output import AsJson, Exit, print_json, say
from fractal_librarian.service.wiring import open_journal, open_snapshots
from fractal_librarian.workspace.changes import Change, ChangeKind, list_changes, split_off_git
from fractal_librarian.workspace.undo import UndoReport, undo

_MAX_DIFF_LINES = 40
_MAX_RECEIPTS = 5
_UNDO_VERBS = {
    ChangeKind.MADE: "restore",
    ChangeKind.CHANGED: "revert",
    ChangeKind.MOVED: "move",
    ChangeKind.DELETED: "remove",
}


def show_changes(
    mission: str, /, *paths: str, brief: bool = False, as_json: AsJson = False
) -> None:
    """List what a mission made, changed, moved and deleted, with diffs and receipts.

    Args:
        paths: Only these files or folders, with their diffs in full.
        brief: Leave out the diffs.
    """
    journal = open_journal()
    found = look_up(journal, mission)
    report = list_changes(
        open_snapshots(journal), journal, found, _from_here(found, paths), diffs=not brief
    )
    if as_json:
        return print_json(report.model_dump())
    if not report.changes:
        return say(f"{found.id} has no changes {'there' if paths else 'in its workspaces'}.")
    outside, _ = split_off_git(report.changes)
    counts = Counter(change.action for change in (report.changes if paths else outside))
    totals = ", ".join(f"{action} {counts[action]:,}" for action in ChangeKind if counts[action])
    say(f"{found.id} {totals or 'changed only what git stores'}{_place(found)}")
    for change in report.changes if paths else _outside_git(found, report.changes):
        receipts = ("…",) * (len(change.receipts) > _MAX_RECEIPTS) + change.receipts[
            -_MAX_RECEIPTS:
        ]
        notes = [
            change.detail,
            "" if change.restorable else "cannot be restored",
            " ".join(receipts),
        ]
        say(f"  {change.action:<8}{_names(found, change)}  ({'; '.join(filter(None, notes))})")
        lines = [line.rstrip("\r") for line in change.diff.split("\n")] if change.diff else []
        if not paths and (more := len(lines) - _MAX_DIFF_LINES) > 0:
            lines[_MAX_DIFF_LINES:] = [f"… and {counted(more, 'more line')}"]
        for line in lines:
            say(f"      {line.expandtabs()}")
    if report.diffs_left_out:
        say(f"Left out: {counted(report.diffs_left_out, 'diff')}. Name a path to see its diff.")
    return say(f"To take them back: librarian lease undo {found.id} [PATH...]")


def undo_changes(
    mission: str,
    /,
    *paths: str,
    to: str | None = None,
    dry_run: bool = False,
    yes: bool = False,
    as_json: AsJson = False,
) -> Exit:
    """Take back a mission's changes, except where somebody has changed a file since.

    Args:
        paths: Only these files or folders.
        to: Go back to how things were at this receipt.
        dry_run: Only show what would happen.
        yes: Do not ask first. It asks only on a terminal.
    """
    journal = open_journal()
    found = look_up(journal, mission)
    run = partial(
        undo, open_snapshots(journal), journal, found, to=to, paths=_from_here(found, paths)
    )
    asks = sys.stdin.isatty() and not (yes or dry_run or as_json)
    report = run(preview=dry_run or asks)
    if asks and report.changes:
        _print_report(found, report)
        print("Undo these changes? [y/N] ", end="", flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            say("Nothing was undone.")
            return Exit.FAILED
        report = run(preview=False)
    if as_json:
        print_json({"ok": not report.failed, **report.model_dump()})
    else:
        _print_report(found, report, listed=asks)
    return Exit.FAILED if report.failed else Exit.DONE


def _print_report(mission: Mission, report: UndoReport, *, listed: bool = False) -> None:
    count = counted(len(report.changes), "change")
    if not report.changes:
        say(f"Nothing of {mission.id} {'can be undone' if report.failed else 'is left to undo'}.")
    elif report.preview:
        say(f"This would undo {count} of {mission.id}{_place(mission)}")
    else:
        end = "." if listed else _place(mission)
        say(f"Undid {count} of {mission.id}, and checked the result{end}")
    for change in [] if listed else _outside_git(mission, report.changes):
        say(f"  {_UNDO_VERBS[change.action]:<8}{_names(mission, change)}")
    for label, left in (("Spared", report.spared), ("Not undone", report.failed)):
        for each in left:
            say(f"{label}: {_short(mission, each.path)}: {each.reason}.")
    if report.redo_to and report.changes:
        say(f"To take this undo back: librarian lease undo {mission.id} --to {report.redo_to}")


def _outside_git(mission: Mission, changes: Sequence[Change]) -> list[Change]:
    """Print one line for each `.git` that has changes, and return the other changes."""
    outside, repositories = split_off_git(changes)
    for git, count in repositories.items():
        say(f"  {counted(count, 'change')} in {_short(mission, git)}")
    return outside


def _from_here(mission: Mission, paths: Sequence[str]) -> list[str]:
    """Start a relative path at the current folder, if that puts it in a workspace."""
    workspaces = mission.lease.workspaces
    return [
        os.path.abspath(path) if any(within(real_path(path), w) for w in workspaces) else path
        for path in paths
    ]


def _place(mission: Mission) -> str:
    workspaces = mission.lease.workspaces
    return f", in {workspaces[0]}:" if len(workspaces) == 1 else ":"


def _names(mission: Mission, change: Change) -> str:
    origin = f"{_short(mission, change.moved_from)} -> " if change.moved_from else ""
    return f"{origin}{_short(mission, change.path)}{'/' if change.kind == 'folder' else ''}"


def _short(mission: Mission, path: str) -> str:
    workspaces = mission.lease.workspaces
    return path.removeprefix(f"{workspaces[0]}/") if len(workspaces) == 1 else path
