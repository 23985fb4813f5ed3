"""`librarian experiment ...`."""

from pathlib import Path
from typing import Literal

from cyclopts import App

from fractal_librarian.service.cli.output import AsJson, Exit, print_json, print_table, say

app = App("experiment", help="Lock, run and report an experiment.")


@app.command
def new(kind: Literal["state", "reasoning", "surface"], folder: Path, /) -> None:
    """Write a commented plan into a folder."""
    from fractal_librarian.lab.experiments.plan import ExperimentKind, write_plan
    from fractal_librarian.lab.experiments.storage import ExperimentFolder

    write_plan(ExperimentKind(kind), plan := ExperimentFolder(folder).plan)
    say(f"Name your models in {plan}. Then: librarian experiment lock {folder}")


@app.command
def lock(folder: Path, /, *, as_json: AsJson = False) -> None:
    """Lock the plan and its questions by hash, before collecting any data."""
    from fractal_librarian.lab.experiments import registration
    from fractal_librarian.lab.experiments.storage import ExperimentFolder
    from fractal_librarian.service.cli.lab.experiment_output import show_lock
    from fractal_librarian.service.wiring import open_journal

    show_lock(registration.lock(ExperimentFolder(folder), open_journal), folder, as_json=as_json)


@app.command
def amend(folder: Path, /, *, reason: str, as_json: AsJson = False) -> None:
    """Record a change to a locked plan.

    Args:
        reason: The reason for the change. Every later report shows it.
    """
    from fractal_librarian.lab.experiments import registration
    from fractal_librarian.lab.experiments.storage import ExperimentFolder
    from fractal_librarian.service.cli.lab.experiment_output import show_lock
    from fractal_librarian.service.wiring import open_journal

    show_lock(
        registration.amend(ExperimentFolder(folder), reason, open_journal), folder, as_json=as_json
    )


@app.command
def run(folder: Path, /, *, dry_run: bool = False, as_json: AsJson = False) -> Exit:
    """Run the remaining cells of a locked plan, and report.

    Args:
        dry_run: Use random answers instead of a model, and store them separately.
    """
    from fractal_librarian.lab.experiments import engine
    from fractal_librarian.lab.experiments.storage import ExperimentFolder
    from fractal_librarian.lab.providers import connect
    from fractal_librarian.service.cli.lab.experiment_output import progress_bar, show_report
    from fractal_librarian.service.wiring import make_broker, open_journal

    place = ExperimentFolder(folder, dry=dry_run)
    with progress_bar() as progress:
        engine.run(place, connect, lambda home: make_broker(open_journal(home)), progress)
    return Exit.DONE if show_report(place, as_json=as_json).whole else Exit.FAILED


@app.command
def judge(folder: Path, verdicts: Path, /, *, by: str = "outside", as_json: AsJson = False) -> None:
    """Import verdicts on the blind packets, and report.

    Args:
        verdicts: One {"packet": "...", "correct": true} on each line.
        by: The judge's name.
    """
    from fractal_librarian.lab.experiments.judging import import_verdicts
    from fractal_librarian.lab.experiments.storage import ExperimentFolder

    added = import_verdicts(ExperimentFolder(folder), verdicts, by)
    if not as_json:
        say(f"New verdicts: {added}.", "")
    report(folder, as_json=as_json)


@app.command
def report(folder: Path, /, *, dry_run: bool = False, as_json: AsJson = False) -> None:
    """Show an experiment's outcome, and write it as one HTML page.

    Args:
        dry_run: Report on the dry run.
    """
    from fractal_librarian.lab.experiments.storage import ExperimentFolder
    from fractal_librarian.service.cli.lab.experiment_output import show_report

    show_report(ExperimentFolder(folder, dry=dry_run), as_json=as_json)


@app.command
def classify(file: Path, /, *, as_json: AsJson = False) -> None:
    """Classify the counts of a state experiment, for each model and across them.

    Args:
        file: JSON such as {"n": 75, "correct": {"MODEL": {"A": 67, "A'": 70, "B": 72, "C": 75}}}.
    """
    from fractal_librarian.lab.experiments.classifiers import (
        Thresholds,
        matching_classes,
        read_counts,
        thesis,
    )

    counts = read_counts(file)
    found = {
        name: matching_classes(arms, counts.n, Thresholds())
        for name, arms in counts.correct.items()
    }
    outcome = thesis([matches[0] for matches in found.values()])
    if as_json:
        models = {n: {"class": m[0], "label": m[0].label, "matches": m} for n, m in found.items()}
        print_json({"models": models, "outcome": outcome})
        return
    say(f"Outcome: {outcome}", "")
    rows = ((n, f"{m[0]}, {m[0].label}", ", ".join(map(str, m))) for n, m in found.items())
    print_table(("Model", "Class", "Matches"), rows)
