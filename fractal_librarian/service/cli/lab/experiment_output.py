"""Terminal output for `librarian experiment`: locks, progress and reports."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fractal_librarian.lab.experiments.engine import OnProgress
from fractal_librarian.lab.experiments.oracle import QuestionCategory
from fractal_librarian.lab.experiments.plan import ExperimentKind
from fractal_librarian.lab.experiments.registration import LockedPlan
from fractal_librarian.lab.experiments.report import ExperimentReport, report, write_page
from fractal_librarian.lab.experiments.scoring import ModelResult
from fractal_librarian.lab.experiments.storage import ExperimentFolder
from fractal_librarian.service.cli.output import print_json, print_table, say


def show_lock(locked: LockedPlan, folder: Path, *, as_json: bool) -> None:
    lock, asked, cells = locked.lock, len(locked.questions), len(locked.cells())
    if as_json:
        fields = lock.model_dump(include={"digest", "changed", "after_data"})
        print_json(fields | {"questions": asked, "cells": cells})
        return
    if lock.changed:
        when = "after" if lock.after_data else "before any"
        say(f"Amended {when} data: {'; '.join(lock.changed)}.")
    say(f"Locked as {lock.digest}: {asked} questions, {cells} cells.")
    if locked.plan.kind is ExperimentKind.STATE:
        seen = Counter((one.category, *one.expected) for one in locked.questions)
        rows = (
            (category, seen[category, "YES"], seen[category, "NO"]) for category in QuestionCategory
        )
        print_table(("Category", "Yes", "No"), rows)
    say(f"Next: librarian experiment run {folder}")


@contextmanager
def progress_bar() -> Iterator[OnProgress]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn
    from rich.progress import Progress as Bar

    columns = (*Bar.get_default_columns(), MofNCompleteColumn())
    console, quiet = Console(stderr=True), not sys.stderr.isatty()
    with Bar(*columns, console=console, transient=True, disable=quiet) as bar:
        task = bar.add_task("starting", total=None)

        def show(phase: str, done: int, total: int) -> None:
            if done == 1:
                bar.reset(task, description=phase, total=total)
            bar.update(task, completed=done)

        yield show


def show_report(folder: ExperimentFolder, *, as_json: bool) -> ExperimentReport:
    write_page(result := report(folder), folder.page)
    if as_json:
        print_json(result.to_json() | {"page": str(folder.page.absolute())})
        return result
    say(f"Outcome: {result.outcome}", f"{result.claim}")
    if result.action:
        say(f"Promised action: {result.action}")
    for caution in result.cautions:
        say(f"- {caution}")
    for lane in result.lanes:
        say("", f"{lane.model}: {result.finding(lane)}. {lane.reason}".rstrip())
        if lane.arms:
            _show_model(lane)
    if result.judged:
        say("", f"Judged blind: {result.judged}. Overridden by the oracle: {result.conflicts}.")
    say("", f"The page: {folder.page}")
    return result


def _show_model(lane: ModelResult) -> None:
    rows = (
        (a.name, a.rate, f"{a.input_tokens:,.0f}", f"{a.output_tokens:,.0f}", f"{a.seconds:.2f}")
        for a in lane.arms
    )
    print_table(("Arm", "Correct", "Tokens in", "Tokens out", "Seconds"), rows)
    for one in lane.comparisons:
        points, low, high = (100.0 * n for n in (one.paired.difference, *one.paired.interval))
        say(f"{one.arm} against {one.baseline}: {points:+.1f} points ({low:+.1f} to {high:+.1f})")
