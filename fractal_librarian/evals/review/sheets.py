"""Load a review's reference sheets: the text files in a `wb/` folder."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.toml import read_text
from fractal_librarian.broker.search.token_cost import estimate_tokens
from fractal_librarian.journal import Value

ORDER = "order.txt"
SUFFIXES = (".md", ".rst", ".txt")
MOST_SHEETS = 50
LARGEST_SHEET = 200_000
LARGEST_LOAD = 500_000
"""In bytes, counting repeated sheets each time."""


class ReferenceSheet(Value):
    name: str
    sha256: str
    """The hash of `text` as UTF-8. It matches a UTF-8 file with Unix line endings."""
    tokens: int
    """An estimate."""
    text: str


def load(folder: Path) -> tuple[ReferenceSheet, ...]:
    """Return the sheets listed in `order.txt`, including repeats, and then the rest by name.

    A listed name with no file is skipped, so moving a file out of the folder unloads it.
    """
    present = _sheet_names(folder)
    stated = [name for name in _ordered_names(folder) if name in present]
    names = stated + sorted(present.difference(stated))
    if len(names) > MOST_SHEETS:
        raise InputError(
            f"{folder} gives {len(names):,} sheets, repeats included. Keep at most {MOST_SHEETS}."
        )
    read = {name: _sheet(folder / name) for name in dict.fromkeys(names)}
    sheets = tuple(read[name] for name in names)
    if (size := sum(len(sheet.text.encode()) for sheet in sheets)) > LARGEST_LOAD:
        raise InputError(
            f"The sheets in {folder} come to {size:,} bytes, repeats included. "
            f"Move some out, to stay within {LARGEST_LOAD:,}."
        )
    return sheets


def _sheet_names(folder: Path) -> set[str]:
    try:
        return {
            path.name
            for path in folder.iterdir()
            if path.suffix.lower() in SUFFIXES
            and path.name != ORDER
            and not path.name.startswith(".")
            and path.is_file()
        }
    except OSError as error:
        raise InputError(
            f"Cannot list {folder}: {error.strerror}. Name a folder of reference sheets."
        ) from error


def _ordered_names(folder: Path) -> Sequence[str]:
    order = folder / ORDER
    if not order.is_file():
        return ()
    lines = (line.strip().removeprefix("./") for line in read_text(order).split("\n"))
    names = [line for line in lines if line and not line.startswith("#")]
    for name in names:
        if "/" in name or Path(name).suffix.lower() not in SUFFIXES:
            raise InputError(
                f"{order} names {name[:80]!r}. List one file from that folder per line, "
                f"with its extension: {', '.join(SUFFIXES)}."
            )
    return names


def _sheet(path: Path) -> ReferenceSheet:
    text = read_text(path, LARGEST_SHEET)
    if "\0" in text:
        raise InputError(f"{path} is not text. Move it out of the folder.")
    return ReferenceSheet(
        name=path.name.encode(errors="backslashreplace").decode(),
        sha256=hashlib.sha256(text.encode()).hexdigest(),
        tokens=estimate_tokens(text),
        text=text,
    )
