"""Derived tables: each is a pure fold over the entries, so it can be rebuilt and checked."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Generic, TypeVar, cast

from fractal_librarian.journal.database import JournalError
from fractal_librarian.journal.entries import Entry, Value

Row = TypeVar("Row", bound=Value)


class DamagedRow(JournalError):
    """A derived row cannot be read, or is missing."""

    def __init__(self, view: str) -> None:
        super().__init__(
            f"A row of the journal's derived table {view} is damaged. The entries are not "
            "affected. Rebuild it with: librarian journal verify --repair"
        )


@dataclass(frozen=True, eq=False)
class View(Generic[Row]):
    """Rows by key, updated in the transaction that appends each entry.

    `key` names the row that an entry touches, if any. `fold` gives that row's next value, or None
    to drop it. Raise `version` when either changes, and the view is rebuilt at the next start.
    """

    name: str
    version: int
    row: type[Row]
    key: Callable[[Entry], str | None]
    fold: Callable[[Row | None, Entry], Row | None]

    def parse(self, text: str) -> Row:
        return cast(Row, _parse(self, text))


@lru_cache(maxsize=256)
def _parse(view: View[Any], text: str) -> Any:
    try:
        return view.row.model_validate_json(text)
    except ValueError as cause:
        raise DamagedRow(view.name) from cause


class Replay:
    """Views folded in memory, from the first entry on."""

    def __init__(self, views: tuple[View[Any], ...]) -> None:
        self.rows: dict[View[Any], dict[str, Value]] = {view: {} for view in views}

    def take(self, entry: Entry) -> None:
        for view, rows in self.rows.items():
            if (key := view.key(entry)) is None:
                continue
            if (row := view.fold(rows.get(key), entry)) is None:
                rows.pop(key, None)
            else:
                rows[key] = row
