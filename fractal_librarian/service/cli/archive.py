"""The `librarian archive` commands, which work without an agent."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from fractal_librarian.archive import decisions, importer
from fractal_librarian.archive.check import checker, verifier
from fractal_librarian.archive.errors import ArchiveError, ErrorCause
from fractal_librarian.archive.scan import classifier
from fractal_librarian.archive.store import copier, refiling
from fractal_librarian.archive.supervisor import ArchiveProgress, Supervisor, Unrestricted
from fractal_librarian.service.cli import archive_output
from fractal_librarian.service.cli.output import AsJson, CommandError, Exit, print_json, say


@contextmanager
def supervised() -> Iterator[Supervisor]:
    try:
        with _progress_bar() as show:
            yield Unrestricted(show)
    except ArchiveError as error:
        status = Exit.BAD_INPUT if error.cause is ErrorCause.BAD_INPUT else Exit.FAILED
        raise CommandError(str(error), status) from error


@contextmanager
def _progress_bar() -> Iterator[Callable[[ArchiveProgress], None]]:
    if not sys.stderr.isatty():
        yield lambda progress: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn
    from rich.progress import Progress as Bar

    columns = (*Bar.get_default_columns(), MofNCompleteColumn())
    with Bar(*columns, console=Console(stderr=True), transient=True) as bar:

        def show(progress: ArchiveProgress) -> None:
            shown = [(task.description, task.total) for task in bar.tasks]
            if shown != [(progress.phase, progress.total)]:
                for task in bar.task_ids:
                    bar.remove_task(task)
                bar.add_task(progress.phase, total=progress.total)
            bar.update(bar.task_ids[0], completed=progress.done)

        yield show


app = App(name="archive", help="Sort, copy and verify photos, with no agent.")

_Patterns = Annotated[tuple[str, ...], Parameter(negative=(), show_default=False)]
_DryRun = Annotated[bool, Parameter(negative=(), help="List the moves, and make none.")]
_Yes = Annotated[bool, Parameter(negative=(), help="On a terminal, do not ask first.")]


@app.command(name="import", sort_key=1)
def import_source(
    source: Path,
    destination: Path,
    *,
    timezone: str | None = None,
    layout: str | None = None,
    exclude: _Patterns = (),
    include: _Patterns = (),
    as_json: AsJson = False,
) -> Exit:
    """Copy a card or folder into the archive, and say whether it is safe to wipe.

    Args:
        source: The folder to import. It is only read.
        destination: The archive. It is created if it is missing.
        timezone: The zone for dates stored in UTC, such as Europe/Paris. Default: local time.
        layout: The folders of a new archive, which remembers them. Default: {year}/{month}.
            {day} works too.
        exclude: Leave out names such as '*.tmp', or paths such as old/cache. Repeatable, and
            remembered for this source.
        include: Remove an earlier exclude pattern.
    """
    with supervised() as supervisor:
        result = importer.import_source(
            source,
            destination,
            supervisor,
            timezone=timezone,
            layout=layout,
            exclude=exclude,
            include=include,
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
    layout: str | None = None,
    exclude: _Patterns = (),
    include: _Patterns = (),
    as_json: AsJson = False,
) -> Exit:
    """Hash and date the files of a source, and plan where they go. Nothing is copied.

    Args:
        source: The folder to sort. It is only read.
        destination: The archive. It is created if it is missing.
        limit: Classify this many more files. Run the command again to continue.
        timezone: The zone for dates stored in UTC, such as Europe/Paris. Default: local time.
        layout: The folders of a new archive, which remembers them. Default: {year}/{month}.
            {day} works too.
        exclude: Leave out names such as '*.tmp', or paths such as old/cache. Repeatable, and
            remembered by the run.
        include: Remove an earlier exclude pattern.
    """
    with supervised() as supervisor:
        result = classifier.classify(
            source,
            destination,
            supervisor,
            limit=limit,
            timezone=timezone,
            layout=layout,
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
        limit: Copy this many more files. Run the command again to continue.
    """
    with supervised() as supervisor:
        result = copier.copy(destination, supervisor, limit=limit)
    if as_json:
        print_json(asdict(result))
    else:
        archive_output.show_copied(result, destination)
    return Exit.FAILED if result.problem_count else Exit.DONE


@app.command(sort_key=5)
def verify(destination: Path, *, sample: str | None = None, as_json: AsJson = False) -> Exit:
    """Read back the whole archive, and check every source that is connected.

    Args:
        destination: The archive.
        sample: Read only this share of the copies, such as 5%, starting with those that were read
            longest ago. No source is read, so the result is never complete.
    """
    with supervised() as supervisor:
        result = verifier.verify(destination, supervisor, sample=sample)
    if as_json:
        print_json(asdict(result))
    else:
        archive_output.show_verified(result, destination)
    return Exit.DONE if result.ok else Exit.FAILED


@app.command(sort_key=6)
def waive(destination: Path, /, *paths: Path, reason: str, as_json: AsJson = False) -> Exit:
    """Record that the archive may do without lost files, unreadable files or outside links.

    Args:
        destination: The archive.
        paths: What to waive, as listed or by its full path. A folder includes everything in it.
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


@app.command(sort_key=8)
def redate(
    destination: Path,
    /,
    *paths: Path,
    date: str,
    dry_run: _DryRun = False,
    yes: _Yes = False,
    as_json: AsJson = False,
) -> Exit:
    """Give stored files their true date, and move them and their companions to its folder.

    Args:
        destination: The archive.
        paths: Files or folders in the archive, such as _uncertain/2025/06.
        date: A year, a month or a day: 1998, 1998-07 or 1998-07-04.
    """
    return _move(partial(refiling.redate, destination, paths, date), dry_run, yes, as_json)


@app.command(sort_key=9)
def refile(
    destination: Path,
    /,
    *,
    layout: str | None = None,
    dry_run: _DryRun = False,
    yes: _Yes = False,
    as_json: AsJson = False,
) -> Exit:
    """Move the copies whose date has improved since they were made.

    Args:
        destination: The archive.
        layout: Change the archive's folders to a pattern such as {year}/{month}/{day}.
    """
    return _move(partial(refiling.refile, destination, layout=layout), dry_run, yes, as_json)


def _move(
    command: Callable[..., refiling.RefileResult], dry_run: bool, yes: bool, as_json: bool
) -> Exit:
    """Run redate or refile. On a terminal, first show the moves and ask."""
    if sys.stdin.isatty() and sys.stdout.isatty() and not (dry_run or yes or as_json):
        from rich.prompt import Confirm

        with supervised() as supervisor:
            preview = command(supervisor, dry_run=True)
        if preview.moves:
            archive_output.show_moves(preview, every=False)
            try:
                agreed = Confirm.ask("Move them?", default=False)
            except EOFError:
                agreed = False
            if not agreed:
                raise CommandError("Nothing was moved.", Exit.FAILED)
    with supervised() as supervisor:
        result = command(supervisor, dry_run=dry_run)
    if as_json:
        print_json(asdict(result))
    else:
        archive_output.show_moves(result, every=dry_run)
    return Exit.FAILED if result.problem_count else Exit.DONE


@app.command
def report(destination: Path, /, *, output: Path | None = None, as_json: AsJson = False) -> None:
    """Write one HTML page that shows what the archive holds.

    Args:
        destination: The archive.
        output: A new file for the page. Default: _audit/report.html in the archive.
    """
    from fractal_librarian.archive.report.page import write_report  # Jinja is slow to import

    with supervised() as supervisor:
        page = write_report(destination, supervisor, output)
    if as_json:
        print_json({"report": str(page)})
    else:
        say(f"Open this in a browser: {page}")
