"""Reference sheets: whatever a `wb/` folder holds, in the order that its `order.txt` states."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from fractal_librarian.base.toml import InputError, read_text
from fractal_librarian.broker.search.results import tokens_in
from fractal_librarian.journal import Value

ORDER = "order.txt"
SUFFIXES = (".md", ".rst", ".txt")
MOST_SHEETS = 50
LARGEST_SHEET = 200_000
LARGEST_LOAD = 500_000
"""Bytes, with every repeat counted."""


class Sheet(Value):
    name: str
    sha256: str
    """Of `text` as UTF-8: the file's own hash if it is UTF-8 with Unix line ends."""
    tokens: int
    """An estimate."""
    text: str


def load(folder: Path) -> tuple[Sheet, ...]:
    """The sheets that `order.txt` names, as often as it names them, and then the rest by name.

    Presence chooses: a name with no file is passed over, so moving a file out unloads it.
    """
    present = _present(folder)
    stated = [name for name in _stated(folder) if name in present]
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


def _present(folder: Path) -> set[str]:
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


def _stated(folder: Path) -> Sequence[str]:
    order = folder / ORDER
    if not order.is_file():
        return ()
    lines = (line.strip().removeprefix("./") for line in read_text(order).split("\n"))
    names = [line for line in lines if line and not line.startswith("#")]
    for name in names:
        if "/" in name or Path(name).suffix.lower() not in SUFFIXES:
            raise InputError(
                f"{order} names {name[:80]!r}. Write one file of that folder a line, "
                f"with its ending: {', '.join(SUFFIXES)}."
            )
    return names


def _sheet(path: Path) -> Sheet:
    text = read_text(path, LARGEST_SHEET)
    if "\0" in text:
        raise InputError(f"{path} is not text. Move it out of the folder.")
    return Sheet(
        name=path.name.encode(errors="backslashreplace").decode(),
        sha256=hashlib.sha256(text.encode()).hexdigest(),
        tokens=tokens_in(text),
        text=text,
    )
