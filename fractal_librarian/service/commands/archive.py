"""`librarian archive`: the archive's commands, for people with no agent."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from fractal_librarian.archive import decisions, importer
from fractal_librarian.archive.check import checker, verifier
from fractal_librarian.archive.scan import classifier
from fractal_librarian.archive.store import copier
from fractal_librarian.service.commands import archive_output
from fractal_librarian.service.commands.output import (
    AsJson,
    Exit,
    print_json,
)
from fractal_librarian.service.commands.supervision import supervised

app = App(name="archive", help="Sort, copy and verify photos, with no agent.")
app.command(
    "fractal_librarian.service.commands.report:report",
    name="report",
    help="Write one HTML page that shows what the archive holds.",
)

_Patterns = Annotated[tuple[str, ...], Parameter(negative=(), show_default=False)]


@app.command(name="import", sort_key=1)
def import_source(
    source: Path,
    destination: Path,
    *,
    timezone: str | None = None,
    exclude: _Patterns = (),
    include: _Patterns = (),
    as_json: AsJson = False,
) -> Exit:
    """Copy a card or folder into the archive, and say whether it is safe to wipe.

    Args:
        source: The folder to import. It is only read.
        destination: The archive. It is made if it is missing.
        timezone: Where clocks that run on UTC are read, such as Europe/Paris. Default: here.
        exclude: Leave out names such as '*.tmp', or paths such as old/cache. Repeatable, and
            remembered for this source.
        include: Withdraw a pattern that was excluded earlier.
    """
    with supervised() as supervisor:
        result = importer.import_source(
            source, destination, supervisor, timezone=timezone, exclude=exclude, include=include
        )
    if as_json:
        fields = asdict(result)
        print_json({**fields.pop("check"), **fields, "notes": result.notes + result.check.notes})
    else:
        archive_output.show_imported(result, destination)
    return Exit.DONE if result.check.safe else Exit.FAILED


@app.command(sort_key=2)
def check(source: Path, destination: Path, *, as_json: AsJson = False) -> Exit:
    """Say whether a card or folder is safe to wipe, by reading it and its copies.

    Args:
        source: The folder to check. It need not have been imported under this path.
        destination: The archive.
    """
    with supervised() as supervisor:
        result = checker.check(source, destination, supervisor)
    if as_json:
        print_json(asdict(result))
    else:
        archive_output.show_checked(result, destination)
    return Exit.DONE if result.safe else Exit.FAILED


@app.command(sort_key=3)
def classify(
    source: Path,
    destination: Path,
    *,
    limit: int | None = None,
    timezone: str | None = None,
    exclude: _Patterns = (),
    include: _Patterns = (),
    as_json: AsJson = False,
) -> Exit:
    """Hash and date the files of a source, and plan their places. Nothing is copied.

    Args:
        source: The folder to sort. It is only read.
        destination: The archive. It is made if it is missing.
        limit: Do this many more files. The same command again goes on from there.
        timezone: Where clocks that run on UTC are read, such as Europe/Paris. Default: here.
        exclude: Leave out names such as '*.tmp', or paths such as old/cache. Repeatable, and
            remembered by the run.
        include: Withdraw a pattern that was excluded earlier.
    """
    with supervised() as supervisor:
        result = classifier.classify(
            source,
            destination,
            supervisor,
            limit=limit,
            timezone=timezone,
            exclude=exclude,
            include=include,
        )
    if as_json:
        print_json(asdict(result))
    else:
        archive_output.show_classified(result, destination)
    return Exit.FAILED if result.counts.unreadable else Exit.DONE


@app.command(sort_key=4)
def copy(destination: Path, *, limit: int | None = None, as_json: AsJson = False) -> Exit:
    """Copy what is planned, and read each copy back. No file is ever replaced.

    Args:
        destination: The archive.
        limit: Copy this many more files. The same command again goes on from there.
    """
    with supervised() as supervisor:
        result = copier.copy(destination, supervisor, limit=limit)
    if as_json:
        print_json(asdict(result))
    else:
        archive_output.show_copied(result, destination)
    return Exit.FAILED if result.problem_count else Exit.DONE


@app.command(sort_key=5)
def verify(destination: Path, *, as_json: AsJson = False) -> Exit:
    """Read back the whole archive, and check every source that is connected.

    Args:
        destination: The archive.
    """
    with supervised() as supervisor:
        result = verifier.verify(destination, supervisor)
    if as_json:
        print_json(asdict(result))
    else:
        archive_output.show_verified(result, destination)
    return Exit.DONE if result.ok else Exit.FAILED


@app.command(sort_key=6)
def waive(destination: Path, /, *paths: Path, reason: str, as_json: AsJson = False) -> Exit:
    """Give up, on record, on lost files, unreadable files, or links that lead out of a source.

    Args:
        destination: The archive.
        paths: What to waive, as it is listed or by its full path. A folder stands for all in it.
        reason: Why the archive may do without it.
    """
    with supervised() as supervisor:
        result = decisions.waive(destination, paths, reason, supervisor)
    if as_json:
        print_json(asdict(result))
    else:
        archive_output.show_waived(result, destination)
    return Exit.DONE


@app.command(sort_key=7)
def retire(destination: Path, run: str, /, *, reason: str, as_json: AsJson = False) -> Exit:
    """Stop expecting a source, such as a card that was wiped. Its copies are still verified.

    Args:
        destination: The archive.
        run: The run's name or number, as verify lists it, or the source's path.
        reason: Why the source is no longer needed.
    """
    with supervised() as supervisor:
        result = decisions.retire(destination, run, reason, supervisor)
    if as_json:
        print_json(asdict(result))
    else:
        archive_output.show_retired(result, destination)
    return Exit.DONE
