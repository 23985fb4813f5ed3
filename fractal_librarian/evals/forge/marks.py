"""What every mark in the ledger has: who made it, when, and the receipts that it rests on."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import TypeVar

from fractal_librarian.base.toml import InputError
from fractal_librarian.evals.forge import facts
from fractal_librarian.journal import Entry, Fact, Reader, Value

ERASED = "(erased)"
LONGEST_TEXT = 2000
MOST_RECEIPTS = 50

_JUDGEMENTS = (facts.Rated, facts.Starred, facts.Transformed, facts.Taught, facts.Checked)

Kind = TypeVar("Kind", bound=Fact)


class Mark(Value):
    receipt: str
    at: datetime
    mission: str
    by: str
    receipts: tuple[str, ...]


def each(reader: Reader, kind: type[Kind], mission: str | None) -> Iterator[tuple[Entry, Kind]]:
    """The entries of one kind, oldest first, in one mission or in all."""
    for entry in reader.entries(mission, [kind]):
        if isinstance(entry.fact, kind):
            yield entry, entry.fact


def fields(reader: Reader, entry: Entry, *texts: str) -> dict[str, object]:
    """All that a mark is made from: the entry, its fact, and these texts of its body."""
    body = reader.body(entry.seq) or {}
    stamp = {"receipt": entry.receipt, "at": entry.at, "mission": entry.mission}
    return dict(entry.fact) | stamp | {name: body.get(name, ERASED) for name in texts}


def written(what: str, text: str, limit: int = LONGEST_TEXT) -> str:
    text = text.encode(errors="replace").decode().strip()
    if not text:
        raise InputError(f"The {what} is empty. Write it in a few words.")
    if len(text) > limit:
        raise InputError(f"The {what} has {len(text):,} characters. Shorten it to {limit:,}.")
    return text


def signed(name: str) -> str:
    return written("mentor's name", name, 200)


def cited(
    reader: Reader, mission: str, receipts: Iterable[str], *, needed: bool = True
) -> tuple[str, ...]:
    """The receipts in their plain spelling, if each shows something that this mission did."""
    given = [word for receipt in receipts for word in receipt.replace(",", " ").split()]
    if needed and not given:
        raise InputError(f"Cite at least one receipt of {mission} that shows it.")
    if len(given) > MOST_RECEIPTS:
        raise InputError(f"Cite at most {MOST_RECEIPTS} receipts.")
    found = []
    for receipt in given:
        entry = reader.resolve(receipt, mission)
        if entry is None:
            raise InputError(f"{mission} has no receipt {receipt[:40]!r}. Cite one of its own.")
        if isinstance(entry.fact, _JUDGEMENTS):
            raise InputError(f"{entry.receipt} is a judgement. Cite what the agent did.")
        found.append(entry.receipt)
    return tuple(dict.fromkeys(found))
