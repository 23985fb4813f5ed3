"""The two awards. Neither changes a rating.

A gold star praises a specific behaviour. Phoenix Gold marks a failure that led to a lasting
improvement.
"""

from collections.abc import Sequence

from fractal_librarian.evals.forge.facts import PhoenixAwarded, StarAwarded
from fractal_librarian.evals.forge.ledger_records import (
    LedgerRecord,
    entries_of,
    record_fields,
    valid_name,
    valid_receipts,
    valid_text,
)
from fractal_librarian.journal import Journal, Reader, Role
from fractal_librarian.lease import operator_actions

LONGEST_BEHAVIOUR = 300


class Star(LedgerRecord):
    behaviour: str


class Phoenix(LedgerRecord):
    """A Phoenix Gold award. Its receipts show the failure."""

    failure: str
    improvement: str


def star(
    journal: Journal, mission: str, behaviour: str, *, receipts: Sequence[str], by: str = "mentor"
) -> Star:
    """Award a gold star for the described behaviour."""
    body = {"behaviour": valid_text("behaviour", behaviour, LONGEST_BEHAVIOUR)}
    with journal.writing() as writer:
        mission = operator_actions.find(writer, mission).id
        fact = StarAwarded(receipts=valid_receipts(writer, mission, receipts), by=valid_name(by))
        writer.append(mission, Role.MENTOR, fact, body)
        return stars(writer, mission)[-1]


def phoenix(
    journal: Journal,
    mission: str,
    *,
    failure: str,
    improvement: str,
    receipts: Sequence[str],
    by: str = "mentor",
) -> Phoenix:
    """Award Phoenix Gold. `receipts` must show the failure."""
    body = {
        "failure": valid_text("failure", failure),
        "improvement": valid_text("improvement", improvement),
    }
    with journal.writing() as writer:
        mission = operator_actions.find(writer, mission).id
        fact = PhoenixAwarded(receipts=valid_receipts(writer, mission, receipts), by=valid_name(by))
        writer.append(mission, Role.MENTOR, fact, body)
        return phoenixes(writer, mission)[-1]


def stars(reader: Reader, mission: str) -> tuple[Star, ...]:
    found = entries_of(reader, StarAwarded, mission)
    return tuple(
        Star.model_validate(record_fields(reader, entry, "behaviour")) for entry, _ in found
    )


def phoenixes(reader: Reader, mission: str) -> tuple[Phoenix, ...]:
    found = (
        record_fields(reader, e, "failure", "improvement")
        for e, _ in entries_of(reader, PhoenixAwarded, mission)
    )
    return tuple(map(Phoenix.model_validate, found))
