"""Supervises archive work for a person at a terminal."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from fractal_librarian.archive.errors import ArchiveError, Cause
from fractal_librarian.archive.supervisor import Progress, Supervisor
from fractal_librarian.service.commands.output import Exit, Failure


@dataclass(frozen=True)
class _Operator:
    """The supervisor of a command: whatever the user's account may do is allowed."""

    show: Callable[[Progress], None]

    def open_folder(self, path: Path, *, write: bool) -> int:
        if write and not path.exists():
            path.mkdir(parents=True, exist_ok=True)
        return os.open(path, os.O_RDONLY | os.O_DIRECTORY)

    def may_read(self, path: Path) -> bool:
        return True

    def fenced(self, *, write: bool) -> Sequence[Path]:
        return ()

    def spend(self, size: int) -> None:
        """An operator has no budget."""

    def checkpoint(self, progress: Progress) -> None:
        self.show(progress)


@contextmanager
def supervised() -> Iterator[Supervisor]:
    try:
        with _progress_bar() as show:
            yield _Operator(show)
    except ArchiveError as error:
        status = Exit.BAD_INPUT if error.cause is Cause.BAD_INPUT else Exit.FAILED
        raise Failure(str(error), status) from error


@contextmanager
def _progress_bar() -> Iterator[Callable[[Progress], None]]:
    if not sys.stderr.isatty():
        yield lambda progress: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn
    from rich.progress import Progress as Bar

    columns = (*Bar.get_default_columns(), MofNCompleteColumn())
    with Bar(*columns, console=Console(stderr=True), transient=True) as bar:

        def show(progress: Progress) -> None:
            shown = [(task.description, task.total) for task in bar.tasks]
            if shown != [(progress.phase, progress.total)]:
                for task in bar.task_ids:
                    bar.remove_task(task)
                bar.add_task(progress.phase, total=progress.total)
            bar.update(bar.task_ids[0], completed=progress.done)

        yield show
