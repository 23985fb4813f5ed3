"""Record, revise and read ratings.

The agent and each mentor rate an attempt separately. Rating is blind: nobody sees another's rating
of a dimension before giving their own. `blind_rating.py` applies that rule to raw journal entries.

A rating stands until a later one names it in `revises`. Raters now revise only their own, but in
journals of 0.1.0 one mentor's rating can revise another's.
"""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum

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
from fractal_librarian.journal.entries import seq_of
from fractal_librarian.lease import operator_actions


def name_key(name: str) -> str:
    """Return a form of a mentor's name that ignores case, spacing and how accents were typed."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


@dataclass(frozen=True)
class Viewer:
    """Who is reading, which decides the ratings that are hidden.

    The operator oversees the mentors, and so sees all of their ratings.
    """

    role: Role
    name: str = ""

    def is_named(self, name: str) -> bool:
        return self.role is not Role.AGENT and name_key(name) == name_key(self.name)

    def has_rated(self, mentors: Iterable[str]) -> bool:
        """Given the mentors who have rated, return whether the self-rating may be shown."""
        return any(self.role is not Role.MENTOR or self.is_named(name) for name in mentors)


AGENT = Viewer(Role.AGENT)
OPERATOR = Viewer(Role.OPERATOR)
EXPORT = Viewer(Role.LIBRARIAN)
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
    """True if the rater gave this rating before seeing anyone else's."""
    revises: str | None

    def __str__(self) -> str:
        return format_coordinate(self.coordinate) + (" (provisional)" if self.provisional else "")


class Side(Value):
    """The ratings of one dimension by the agent or by one mentor."""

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
    """The viewer's own ratings, or else those of the mentor whose coordinate is in the middle."""
    others: tuple[Side, ...] = ()
    """The other mentors' ratings."""
    disagree: bool = False
    """True if the mentors gave different coordinates."""
    delta: Delta | None

    @property
    def standing(self) -> tuple[Rating, ...]:
        """Each mentor's current rating."""
        return tuple(side.current for side in (self.mentor, *self.others) if side.current)

    def rating_by(self, name: str) -> Rating | None:
        return next((r for r in self.standing if name_key(r.by) == name_key(name)), None)


def middle(given: Iterable[Rating]) -> Rating | None:
    """Return the median rating, or the lower of two. Not observed does not count."""
    ranked = [(rating.coordinate.place, rating) for rating in given if rating.coordinate]
    ranked.sort(key=lambda pair: pair[0])
    return ranked[(len(ranked) - 1) // 2][1] if ranked else None


def cells(reader: Reader, mission: str, viewer: Viewer) -> tuple[Cell, ...]:
    """Return a mission's ratings in all seven dimensions, as `viewer` may see them."""
    given = [
        (e.role is Role.AGENT, _rating(reader, e, f)) for e, f in entries_of(reader, Rated, mission)
    ]
    return tuple(
        _cell(
            dimension,
            [r for own, r in given if own and r.dimension is dimension],
            [r for own, r in given if not own and r.dimension is dimension],
            viewer,
        )
        for dimension in Dimension
    )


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
) -> Cell:
    """Record a rating, and return its cell as the rater now sees it.

    Rating a dimension again revises the rater's own rating. The old one is kept, and `reason`
    explains the change.
    """
    reason, viewer = valid_text("reason", reason), Viewer(role, valid_name(by))
    is_agent = role is Role.AGENT
    with journal.writing() as writer:
        mission = operator_actions.find(writer, mission).id
        before = cell(writer, mission, dimension, viewer)
        last = before.agent.current if is_agent else before.rating_by(by)
        fact = Rated(
            dimension=dimension,
            coordinate=coordinate,
            receipts=valid_receipts(writer, mission, receipts, needed=coordinate is not None),
            by=viewer.name,
            provisional=provisional,
            blind=all(seen in (None, last) for seen in (before.agent.current, *before.standing)),
            revises=seq_of(last.receipt) if last else None,
        )
        if not (last and _repeats(last, fact, reason)):
            writer.append(mission, role if is_agent else Role.MENTOR, fact, {"reason": reason})
        return cell(writer, mission, dimension, viewer)


def _repeats(last: Rating, fact: Rated, reason: str) -> bool:
    said = fact.coordinate, fact.receipts, fact.provisional, reason
    return said == (last.coordinate, last.receipts, last.provisional, last.reason)


def _cell(
    dimension: Dimension, by_agent: Sequence[Rating], by_mentors: Sequence[Rating], viewer: Viewer
) -> Cell:
    agent, mentors = next(iter(_sides(by_agent)), Side()), _sides(by_mentors)
    has_rated = viewer.has_rated(rating.by for rating in by_mentors)
    if by_agent and not has_rated and viewer.role in (Role.MENTOR, Role.OPERATOR):
        agent = Side(veiled=True)
    if mentors and not (by_agent if viewer.role is Role.AGENT else has_rated):
        return Cell(dimension=dimension, agent=agent, mentor=Side(veiled=True), delta=None)
    standing = [side.current for side in mentors if side.current]
    own = next((rating for rating in standing if viewer.is_named(rating.by)), None)
    first = own or middle(standing) or next(iter(standing), None)
    mentor = next((side for side in mentors if side.current is first), Side())
    return Cell(
        dimension=dimension,
        agent=agent,
        mentor=mentor,
        others=tuple(side for side in mentors if side is not mentor),
        disagree=len({rating.coordinate for rating in standing}) > 1,
        delta=_delta(agent.coordinate, mentor.coordinate),
    )


def _rating(reader: Reader, entry: Entry, fact: Rated) -> Rating:
    revises = receipt_of(fact.revises) if fact.revises else None
    return Rating.model_validate(record_fields(reader, entry, "reason") | {"revises": revises})


def _sides(ratings: Sequence[Rating]) -> list[Side]:
    """Group each standing rating with the ones that it revised."""
    chains: dict[str, tuple[Rating, ...]] = {}
    for rating in ratings:
        chains[rating.receipt] = (*chains.pop(rating.revises or "", ()), rating)
    return [Side(current=chain[-1], earlier=chain[:-1]) for chain in chains.values()]


def _delta(agent: Coordinate | None, mentor: Coordinate | None) -> Delta | None:
    if agent is None or mentor is None:
        return None
    if agent == mentor:
        return Delta.SAME
    return Delta.ABOVE if agent.place > mentor.place else Delta.BELOW
