"""The base class of ledger records, with functions to read records and validate their input."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import TypeVar

from fractal_librarian.base.errors import InputError
from fractal_librarian.evals.forge import facts
from fractal_librarian.journal import Entry, Fact, Reader, Value

ERASED = "(erased)"
LONGEST_TEXT = 2000
MOST_RECEIPTS = 50

_JUDGEMENTS = (
    facts.Rated,
    facts.StarAwarded,
    facts.PhoenixAwarded,
    facts.LessonWritten,
    facts.LessonTrialled,
    facts.TransferChecked,
)

FactT = TypeVar("FactT", bound=Fact)


class LedgerRecord(Value):
    """A rating, award, lesson or transfer check: its author, time and cited receipts."""

    receipt: str
    at: datetime
    mission: str
    by: str
    receipts: tuple[str, ...]


def entries_of(
    reader: Reader, kind: type[FactT], mission: str | None
) -> Iterator[tuple[Entry, FactT]]:
    """Yield the entries of one kind, oldest first, from one mission or (with None) all."""
    for entry in reader.entries(mission, [kind]):
        if isinstance(entry.fact, kind):
            yield entry, entry.fact


def record_fields(reader: Reader, entry: Entry, *texts: str) -> dict[str, object]:
    """Return an entry's receipt, time and mission, its fact's fields, and the named body texts."""
    body = reader.body(entry.seq) or {}
    stamp = {"receipt": entry.receipt, "at": entry.at, "mission": entry.mission}
    return dict(entry.fact) | stamp | {name: body.get(name, ERASED) for name in texts}


def valid_text(what: str, text: str, limit: int = LONGEST_TEXT) -> str:
    """Return the text stripped. Raise InputError if it is empty or too long."""
    text = text.encode(errors="replace").decode().strip()
    if not text:
        raise InputError(f"The {what} is empty. Write it in a few words.")
    if len(text) > limit:
        raise InputError(f"The {what} has {len(text):,} characters. Shorten it to {limit:,}.")
    return text


def valid_name(name: str) -> str:
    return valid_text("mentor's name", name, 200)


def valid_receipts(
    reader: Reader, mission: str, receipts: Iterable[str], *, needed: bool = True
) -> tuple[str, ...]:
    """Return the receipts in canonical form, without duplicates.

    Raise InputError if one is from another mission, or is a judgement instead of an action.
    """
    given = [word for receipt in receipts for word in receipt.replace(",", " ").split()]
    if needed and not given:
        raise InputError(f"Cite at least one receipt of {mission} as evidence.")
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
