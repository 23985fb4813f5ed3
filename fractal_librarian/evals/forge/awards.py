"""Gold stars and Phoenix Gold. Neither changes a rating."""

from collections.abc import Sequence

from fractal_librarian.evals.forge.facts import Starred, Transformed
from fractal_librarian.evals.forge.marks import Mark, cited, each, fields, signed, written
from fractal_librarian.journal import Journal, Reader, Role
from fractal_librarian.lease import operator_actions


class Star(Mark):
    behaviour: str


class Phoenix(Mark):
    """Its receipts show the failure."""

    failure: str
    improvement: str


def star(
    journal: Journal, mission: str, behaviour: str, *, receipts: Sequence[str], by: str = "mentor"
) -> Star:
    """Praise a behaviour by name."""
    body = {"behaviour": written("behaviour", behaviour, 300)}
    with journal.writing() as writer:
        mission = operator_actions.find(writer, mission).id
        fact = Starred(receipts=cited(writer, mission, receipts), by=signed(by))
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
    """Link a failure, which the receipts show, to the durable improvement that it led to."""
    body = {
        "failure": written("failure", failure),
        "improvement": written("improvement", improvement),
    }
    with journal.writing() as writer:
        mission = operator_actions.find(writer, mission).id
        fact = Transformed(receipts=cited(writer, mission, receipts), by=signed(by))
        writer.append(mission, Role.MENTOR, fact, body)
        return phoenixes(writer, mission)[-1]


def stars(reader: Reader, mission: str) -> tuple[Star, ...]:
    found = each(reader, Starred, mission)
    return tuple(Star.model_validate(fields(reader, entry, "behaviour")) for entry, _ in found)


def phoenixes(reader: Reader, mission: str) -> tuple[Phoenix, ...]:
    found = (
        fields(reader, e, "failure", "improvement") for e, _ in each(reader, Transformed, mission)
    )
    return tuple(map(Phoenix.model_validate, found))
