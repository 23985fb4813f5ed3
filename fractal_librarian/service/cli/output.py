"""Output shared by all commands: exit statuses, errors, JSON and tables."""

import io
import json
import sys
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from fractal_librarian.base.text import indented, one_line

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

AsJson = Annotated[bool, Parameter(name="--json", help="Print one JSON object.")]


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    BAD_INPUT = 2


class CommandError(Exception):
    """Ends a command with a message that names the cause and the fix."""

    def __init__(self, message: str, status: Exit = Exit.BAD_INPUT) -> None:
        super().__init__(message)
        self.status = status

    def show(self, *, as_json: bool) -> None:
        tell(f"librarian: {self}")
        if as_json:
            print_json({"ok": False, "error": str(self)})


def say(*lines: object) -> None:
    """Print each argument as exactly one line, so that a file name cannot forge another line."""
    print(*(one_line(str(line)) for line in lines), sep="\n", flush=True)


def say_document(text: str) -> None:
    """Print multi-line text, such as JSON or Markdown."""
    say(*text.split("\n"))


def tell(text: str) -> None:
    """Print to standard error. Further lines are indented."""
    print(indented(text, 2), file=sys.stderr, flush=True)


class PipeOutput(io.FileIO):
    """Discards output after the reader closes the pipe, so that the exit status is preserved."""

    reader_left = False

    def write(self, data: "ReadableBuffer") -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            PipeOutput.reader_left = True
            return memoryview(data).nbytes


def survive_closed_pipes() -> None:
    for name in ("stdout", "stderr"):
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            pipe = io.BufferedWriter(PipeOutput(stream.fileno(), "w", closefd=False))
            # A file name may not be encodable in the current locale.
            safe = io.TextIOWrapper(
                pipe, stream.encoding, "backslashreplace", line_buffering=stream.line_buffering
            )
            setattr(sys, name, safe)


def print_json(value: object) -> None:
    print(json.dumps(value), flush=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text(one_line(str(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)


def print_columns(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print one line for each row, however wide. Unlike `print_table`, this suits long lists."""
    from rich.cells import cell_len

    lines = [list(headings), *([one_line(cell) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        padded = (cell + " " * (n - cell_len(cell)) for cell, n in zip(line, widths, strict=True))
        print("  ".join(padded).rstrip())
    sys.stdout.flush()
