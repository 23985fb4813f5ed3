"""A pupil's grid over time. One attempt is a snapshot; a trend needs three that are comparable."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import StrEnum
from itertools import pairwise

from fractal_librarian.evals.forge.attempts import Attempt, attempt
from fractal_librarian.evals.forge.lessons import series_of
from fractal_librarian.evals.forge.ratings import Viewer
from fractal_librarian.evals.forge.scale import Coordinate, Dimension
from fractal_librarian.journal import Reader, Value
from fractal_librarian.lease.standing import load, missions

NEEDED = 3


class Direction(StrEnum):
    RISING = "rising"
    STEADY = "steady"
    FALLING = "falling"
    MIXED = "mixed"
    TOO_FEW = "too few attempts"


class Trend(Value):
    dimension: Dimension
    direction: Direction
    missions: tuple[str, ...]
    """The latest attempts that count, at most three."""
    cautions: tuple[str, ...]


class Grid(Value):
    """One pupil's attempts at one series, oldest first."""

    pupil: str | None
    series: str
    attempts: tuple[Attempt, ...]
    trends: tuple[Trend, ...]


def in_order(reader: Reader, found: Iterable[Grid]) -> tuple[Attempt, ...]:
    """The attempts of these grids, in the journal's order."""
    attempts = (each for grid in found for each in grid.attempts)
    return tuple(sorted(attempts, key=lambda each: load(reader, each.mission).grant.seq))


def grids(
    reader: Reader, viewer: Viewer, *, pupil: str | None = None, series: str | None = None
) -> tuple[Grid, ...]:
    groups = defaultdict(list)
    for mission in missions(reader):
        lease = mission.lease
        if pupil in (None, lease.pupil) and series in (None, series_of(lease)):
            groups[lease.pupil, series_of(lease)].append(attempt(reader, mission, viewer))
    return tuple(
        Grid(
            pupil=who,
            series=what,
            attempts=tuple(attempts),
            trends=tuple(trend(attempts, dimension) for dimension in Dimension),
        )
        for (who, what), attempts in groups.items()
    )


def trend(attempts: Sequence[Attempt], dimension: Dimension) -> Trend:
    """How the mentor's coordinate moved. Self-ratings make no trend. Pure."""
    rated = [(a, a.cell(dimension).mentor.coordinate) for a in attempts if not a.fault]
    counted = [(a, coordinate) for a, coordinate in rated if coordinate][-NEEDED:]
    return Trend(
        dimension=dimension,
        direction=_direction([coordinate for _, coordinate in counted]),
        missions=tuple(a.mission for a, _ in counted),
        cautions=_cautions([a for a, _ in counted], dimension) if len(counted) == NEEDED else (),
    )


def _direction(coordinates: Sequence[Coordinate]) -> Direction:
    if len(coordinates) < NEEDED:
        return Direction.TOO_FEW
    steps = list(pairwise(coordinate.place for coordinate in coordinates))
    rose, fell = any(a < b for a, b in steps), any(a > b for a, b in steps)
    if rose:
        return Direction.MIXED if fell else Direction.RISING
    return Direction.FALLING if fell else Direction.STEADY


def _cautions(attempts: Sequence[Attempt], dimension: Dimension) -> tuple[str, ...]:
    given = [a.cell(dimension).mentor.current for a in attempts]
    holds = {
        "the model differs": len({a.model for a in attempts}) > 1,
        "the difficulty differs": len({a.difficulty for a in attempts}) > 1,
        "a rating is provisional": any(rating and rating.provisional for rating in given),
    }
    return tuple(caution for caution, so in holds.items() if so)
