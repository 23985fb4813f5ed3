"""Record, revise and read ratings.

The agent and the mentor each rate an attempt. Rating is blind: neither sees the other's rating of a
dimension before giving their own. `blind_rating.py` applies that rule to raw journal entries.
"""

from collections.abc import Sequence
from enum import StrEnum

from fractal_librarian.base.errors import InputError
from fractal_librarian.evals.forge.facts import Rated
from fractal_librarian.evals.forge.ledger_records import (
    LedgerRecord,
    entries_of,
    record_fields,
    valid_name,
    valid_receipts,
    valid_text,
)
from fractal_librarian.evals.rating_scale import Coordinate, Dimension, format_coordinate
from fractal_librarian.journal import Entry, Journal, Reader, Role, Value, receipt_of
from fractal_librarian.lease import operator_actions


class Viewer(StrEnum):
    AGENT = "agent"
    MENTOR = "mentor"
    EXPORT = "export"
    """Sees every rating. Never use this viewer for a page or a reply."""


class Delta(StrEnum):
    """The agent's self-rating compared with the mentor's rating."""

    ABOVE = "above"
    SAME = "same"
    BELOW = "below"


class Rating(LedgerRecord):
    dimension: Dimension
    coordinate: Coordinate | None
    """Null for Not observed."""
    reason: str
    provisional: bool
    blind: bool
    """True if the rater gave this rating before seeing the other side's."""
    revises: str | None

    def __str__(self) -> str:
        return format_coordinate(self.coordinate) + (" (provisional)" if self.provisional else "")


class Side(Value):
    """The ratings of one dimension by either the agent or the mentor."""

    current: Rating | None = None
    earlier: tuple[Rating, ...] = ()
    """Ratings that have since been revised, oldest first."""
    veiled: bool = False
    """True if a rating exists but is hidden until the viewer gives their own."""

    def __str__(self) -> str:
        return "veiled" if self.veiled else str(self.current or "-")

    @property
    def coordinate(self) -> Coordinate | None:
        return self.current.coordinate if self.current else None


class Cell(Value):
    dimension: Dimension
    agent: Side
    mentor: Side
    delta: Delta | None


def cells(reader: Reader, mission: str, viewer: Viewer) -> tuple[Cell, ...]:
    """Return a mission's ratings in all seven dimensions, as `viewer` may see them."""
    given = [
        (e.role is Role.AGENT, _rating(reader, e, f)) for e, f in entries_of(reader, Rated, mission)
    ]
    found = []
    for dimension in Dimension:
        agent = _side([r for own, r in given if own and r.dimension is dimension])
        mentor = _side([r for own, r in given if not own and r.dimension is dimension])
        if viewer is Viewer.MENTOR and agent.current and not mentor.current:
            agent = Side(veiled=True)
        if viewer is Viewer.AGENT and mentor.current and not agent.current:
            mentor = Side(veiled=True)
        delta = _delta(agent.coordinate, mentor.coordinate)
        found.append(Cell(dimension=dimension, agent=agent, mentor=mentor, delta=delta))
    return tuple(found)


def cell(reader: Reader, mission: str, dimension: Dimension, viewer: Viewer) -> Cell:
    return next(c for c in cells(reader, mission, viewer) if c.dimension is dimension)


def rate(
    journal: Journal,
    mission: str,
    dimension: Dimension,
    coordinate: Coordinate | None,
    *,
    reason: str,
    receipts: Sequence[str] = (),
    provisional: bool = False,
    by: str = "mentor",
    role: Role = Role.MENTOR,
    must_revise: bool = False,
) -> Cell:
    """Record a rating, and return its cell as the rater now sees it.

    Rating a dimension again is a revision: the old rating is kept, and `reason` explains the
    change.
    """
    reason, own = valid_text("reason", reason), role is Role.AGENT
    with journal.writing() as writer:
        mission = operator_actions.find(writer, mission).id
        before = [e for e, f in entries_of(writer, Rated, mission) if f.dimension is dimension]
        mine = [entry for entry in before if (entry.role is Role.AGENT) == own]
        if must_revise and not mine:
            raise InputError(f"{mission} has no rating of {dimension} to revise. Rate it first.")
        fact = Rated(
            dimension=dimension,
            coordinate=coordinate,
            receipts=valid_receipts(writer, mission, receipts, needed=coordinate is not None),
            by=valid_name(by),
            provisional=provisional,
            # Ratings become visible only after both sides have rated.
            blind=len(mine) in (0, len(before)),
            revises=mine[-1].seq if mine else None,
        )
        if not (mine and _is_duplicate(writer, mine[-1], fact, reason)):
            writer.append(mission, role, fact, {"reason": reason})
        return cell(writer, mission, dimension, Viewer.AGENT if own else Viewer.MENTOR)


def _is_duplicate(reader: Reader, last: Entry, fact: Rated, reason: str) -> bool:
    """Return whether this repeats the last rating, as when a form is submitted twice."""
    same = last.fact.but(blind=fact.blind, revises=fact.revises) == fact
    return same and reader.body(last.seq) == {"reason": reason}


def _rating(reader: Reader, entry: Entry, fact: Rated) -> Rating:
    revises = receipt_of(fact.revises) if fact.revises else None
    return Rating.model_validate(record_fields(reader, entry, "reason") | {"revises": revises})


def _side(ratings: Sequence[Rating]) -> Side:
    return Side(current=ratings[-1], earlier=tuple(ratings[:-1])) if ratings else Side()


def _delta(agent: Coordinate | None, mentor: Coordinate | None) -> Delta | None:
    if agent is None or mentor is None:
        return None
    if agent == mentor:
        return Delta.SAME
    return Delta.ABOVE if agent.place > mentor.place else Delta.BELOW
