"""Coordinates: giving them, revising them, and who may see which.

Which entries would show a mentor the agent's coordinate before they give their own.
"""

from collections.abc import Sequence
from enum import StrEnum

from fractal_librarian.base.toml import InputError
from fractal_librarian.evals.forge.facts import Rated
from fractal_librarian.evals.forge.marks import Mark, cited, each, fields, signed, written
from fractal_librarian.evals.forge.scale import Coordinate, Dimension, spell
from fractal_librarian.journal import Entry, Journal, Json, Reader, Role, Value, receipt_of, to_json
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.facts import Called, Operation, Replied


class Viewer(StrEnum):
    AGENT = "agent"
    MENTOR = "mentor"
    EXPORT = "export"
    """Sees both sides whole. No page or reply is made for this viewer."""


class Delta(StrEnum):
    """Where the agent put itself, against where the mentor put it."""

    ABOVE = "above"
    SAME = "same"
    BELOW = "below"


class Rating(Mark):
    dimension: Dimension
    coordinate: Coordinate | None
    """Null for Not observed."""
    reason: str
    provisional: bool
    blind: bool
    """Whether the other side's coordinate was still unseen."""
    revises: str | None

    def __str__(self) -> str:
        return spell(self.coordinate) + (" (provisional)" if self.provisional else "")


class Side(Value):
    """The agent's ratings of one dimension, or the mentor's."""

    current: Rating | None = None
    earlier: tuple[Rating, ...] = ()
    """Those that were revised, oldest first."""
    veiled: bool = False
    """There is a rating, and the viewer must give their own first."""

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
    """A mission's seven dimensions, as this viewer may see them."""
    given = [(e.role is Role.AGENT, _rating(reader, e, f)) for e, f in each(reader, Rated, mission)]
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
    """Give a coordinate, and get the cell as its giver now sees it.

    To rate again is to revise: the old rating stays, and `reason` says why it changed.
    """
    reason, own = written("reason", reason), role is Role.AGENT
    with journal.writing() as writer:
        mission = operator_actions.find(writer, mission).id
        before = [e for e, f in each(writer, Rated, mission) if f.dimension is dimension]
        mine = [entry for entry in before if (entry.role is Role.AGENT) == own]
        if must_revise and not mine:
            raise InputError(f"{mission} has no rating of {dimension} to revise. Rate it first.")
        fact = Rated(
            dimension=dimension,
            coordinate=coordinate,
            receipts=cited(writer, mission, receipts, needed=coordinate is not None),
            by=signed(by),
            provisional=provisional,
            # The veil lifts only once both sides have rated.
            blind=len(mine) in (0, len(before)),
            revises=mine[-1].seq if mine else None,
        )
        if not (mine and _repeats(writer, mine[-1], fact, reason)):
            writer.append(mission, role, fact, {"reason": reason})
        return cell(writer, mission, dimension, Viewer.AGENT if own else Viewer.MENTOR)


def _repeats(reader: Reader, last: Entry, fact: Rated, reason: str) -> bool:
    """A form or a call that is sent twice is no revision."""
    same = last.fact.but(blind=fact.blind, revises=fact.revises) == fact
    return same and reader.body(last.seq) == {"reason": reason}


def _rating(reader: Reader, entry: Entry, fact: Rated) -> Rating:
    revises = receipt_of(fact.revises) if fact.revises else None
    return Rating.model_validate(fields(reader, entry, "reason") | {"revises": revises})


def _side(ratings: Sequence[Rating]) -> Side:
    return Side(current=ratings[-1], earlier=tuple(ratings[:-1])) if ratings else Side()


def _delta(agent: Coordinate | None, mentor: Coordinate | None) -> Delta | None:
    if agent is None or mentor is None:
        return None
    if agent == mentor:
        return Delta.SAME
    return Delta.ABOVE if agent.place > mentor.place else Delta.BELOW


VEILED = "Veiled until a mentor has rated this dimension."

_SELF_RATING = ("forge.rate", "reason.eval")


def veiled(reader: Reader, entry: Entry) -> bool:
    """Whether this entry's fact and body must be kept from a mentor for now."""
    match entry.fact:
        case Rated(dimension=dimension):
            return dimension not in _mentor_rated(reader, entry.mission)
        case Called(operation=Operation.INVOKE, name=name):
            return _call_veiled(reader, entry.mission, name, entry.seq)
        case Replied(operation=Operation.INVOKE, name="forge.history"):
            attempts = (reader.body(entry.seq) or {}).get("result", {}).get("attempts", ())
            return any(_awaits_mentor(reader, told["mission"], entry.seq) for told in attempts)
        case Replied(operation=Operation.INVOKE, name="results.read", call=call):
            receipt = str(_arguments(reader, call).get("receipt", ""))
            read = reader.resolve(receipt, entry.mission)
            return read is not None and read.seq < call and veiled(reader, read)
        case Replied(operation=Operation.INVOKE, name=name, call=call):
            return _call_veiled(reader, entry.mission, name, call)
    return False


def _call_veiled(reader: Reader, mission: str, name: str, call: int) -> bool:
    """A rating that was refused, misnamed or only rehearsed tells as much as one that stands."""
    if name not in (*_SELF_RATING, "mission.check", ""):
        return False
    sent = to_json(reader.body(call)).lower()
    if name not in _SELF_RATING and not any(word in sent for word in ("metal", *_SELF_RATING)):
        return False
    given = _arguments(reader, call).get("dimension")
    named = {d for d in Dimension if d == given} or {d for d in Dimension if d in sent}
    rated = _mentor_rated(reader, mission)
    return not (named or set(Dimension)) <= rated


def _arguments(reader: Reader, call: int) -> Json:
    arguments = (reader.body(call) or {}).get("arguments")
    return arguments if isinstance(arguments, dict) else {}


def _awaits_mentor(reader: Reader, mission: str, before: int) -> bool:
    own = {f.dimension for e, f in each(reader, Rated, mission) if e.seq < before}
    return not own <= _mentor_rated(reader, mission)


def _mentor_rated(reader: Reader, mission: str) -> set[Dimension]:
    return {
        fact.dimension
        for entry, fact in each(reader, Rated, mission)
        if entry.role is not Role.AGENT
    }
