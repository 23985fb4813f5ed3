"""How `librarian experiment` shows a lock, its progress and a report."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fractal_librarian.lab.experiments.engine import Progress
from fractal_librarian.lab.experiments.oracle import Category
from fractal_librarian.lab.experiments.plan import Kind
from fractal_librarian.lab.experiments.registration import Registered
from fractal_librarian.lab.experiments.report import Report, report, write_page
from fractal_librarian.lab.experiments.results import Lane
from fractal_librarian.lab.experiments.storage import Folder
from fractal_librarian.service.cli.output import print_json, print_table, say


def show_lock(registered: Registered, folder: Path, *, as_json: bool) -> None:
    lock, asked, cells = registered.lock, len(registered.questions), len(registered.cells())
    if as_json:
        told = lock.model_dump(include={"digest", "changed", "after_data"})
        print_json(told | {"questions": asked, "cells": cells})
        return
    if lock.changed:
        when = "after" if lock.after_data else "before any"
        say(f"Amended {when} data: {'; '.join(lock.changed)}.")
    say(f"Locked as {lock.digest}: {asked} questions, {cells} cells.")
    if registered.plan.kind is Kind.STATE:
        seen = Counter((one.category, *one.expected) for one in registered.questions)
        rows = ((category, seen[category, "YES"], seen[category, "NO"]) for category in Category)
        print_table(("Category", "Yes", "No"), rows)
    say(f"Next: librarian experiment run {folder}")


@contextmanager
def progress_bar() -> Iterator[Progress]:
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


def show_report(folder: Folder, *, as_json: bool) -> Report:
    write_page(made := report(folder), folder.page)
    if as_json:
        print_json(made.to_json() | {"page": str(folder.page.absolute())})
        return made
    say(f"Outcome: {made.outcome}", f"{made.claim}")
    if made.action:
        say(f"Promised action: {made.action}")
    for caution in made.cautions:
        say(f"- {caution}")
    for lane in made.lanes:
        say("", f"{lane.model}: {made.finding(lane)}. {lane.reason}".rstrip())
        if lane.arms:
            _show_lane(lane)
    if made.judged:
        say("", f"Judged blind: {made.judged}. Conflicts, which the oracle won: {made.conflicts}.")
    say("", f"The page: {folder.page}")
    return made


def _show_lane(lane: Lane) -> None:
    rows = (
        (a.name, a.rate, f"{a.input_tokens:,.0f}", f"{a.output_tokens:,.0f}", f"{a.seconds:.2f}")
        for a in lane.arms
    )
    print_table(("Arm", "Correct", "Tokens in", "Tokens out", "Seconds"), rows)
    for one in lane.comparisons:
        points, low, high = (100.0 * n for n in (one.paired.difference, *one.paired.interval))
        say(f"{one.arm} against {one.baseline}: {points:+.1f} points ({low:+.1f} to {high:+.1f})")
