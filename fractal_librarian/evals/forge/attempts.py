"""Attempts, and a pupil's trend across them.

An attempt is one mission with its ratings and awards. A trend needs three comparable attempts.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from enum import StrEnum
from itertools import pairwise

from fractal_librarian.evals.forge import awards, infrastructure_faults, ratings
from fractal_librarian.evals.forge.awards import Phoenix, Star
from fractal_librarian.evals.forge.facts import AgentAccount, LessonShown
from fractal_librarian.evals.forge.ledger_records import entries_of
from fractal_librarian.evals.forge.lessons import series_of
from fractal_librarian.evals.forge.ratings import Cell, Viewer
from fractal_librarian.evals.rating_scale import Coordinate, Dimension
from fractal_librarian.journal import Reader, Value
from fractal_librarian.journal.entries import seq_of
from fractal_librarian.lease.mission_state import Mission, MissionStatus, load, missions

TREND_LENGTH = 3


class Attempt(Value):
    mission: str
    goal: str
    pupil: str | None
    series: str
    model: str | None
    difficulty: str | None
    began: datetime
    state: MissionStatus
    proved: bool | None = None
    """Whether completing the mission took a proof. None unless it is complete."""
    fault: str | None
    """The infrastructure fault that ended the attempt. If set, trends skip the attempt."""
    lesson_shown: str | None
    account: dict[str, str] | None
    """The agent's own description of the attempt. It is not evidence."""
    cells: tuple[Cell, ...]
    stars: tuple[Star, ...]
    phoenixes: tuple[Phoenix, ...]

    @property
    def state_text(self) -> str:
        return self.state.text(proved=self.proved)

    def cell(self, dimension: Dimension) -> Cell:
        return next(cell for cell in self.cells if cell.dimension is dimension)


def attempt(reader: Reader, mission: Mission, viewer: Viewer) -> Attempt:
    """Return a mission's ledger data, with only the ratings that `viewer` may see."""
    lease = mission.lease
    account = next(reader.entries(mission.id, [AgentAccount], newest_first=True, limit=1), None)
    return Attempt(
        mission=mission.id,
        goal=lease.goal,
        pupil=lease.pupil,
        series=series_of(lease),
        model=lease.model,
        difficulty=lease.difficulty,
        began=mission.grant.granted_at,
        state=mission.state.status(datetime.now(UTC)),
        proved=mission.proved,
        fault=_ending_fault(reader, mission),
        lesson_shown=next(
            (fact.lesson for _, fact in entries_of(reader, LessonShown, mission.id)), None
        ),
        account=reader.body(account.seq) if account else None,
        cells=ratings.cells(reader, mission.id, viewer),
        stars=awards.stars(reader, mission.id),
        phoenixes=awards.phoenixes(reader, mission.id),
    )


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


class RatingGrid(Value):
    """One pupil's attempts at one series, oldest first."""

    pupil: str | None
    series: str
    attempts: tuple[Attempt, ...]
    trends: tuple[Trend, ...]


def in_order(reader: Reader, found: Iterable[RatingGrid]) -> tuple[Attempt, ...]:
    """Return the attempts of all these grids, in the order in which they were granted."""
    attempts = (each for grid in found for each in grid.attempts)
    return tuple(sorted(attempts, key=lambda each: load(reader, each.mission).grant.seq))


def grids(
    reader: Reader, viewer: Viewer, *, pupil: str | None = None, series: str | None = None
) -> tuple[RatingGrid, ...]:
    """Return one grid for each pupil and series that matches the filters."""
    groups = defaultdict(list)
    for mission in missions(reader):
        lease = mission.lease
        if pupil in (None, lease.pupil) and series in (None, series_of(lease)):
            groups[lease.pupil, series_of(lease)].append(attempt(reader, mission, viewer))
    return tuple(
        RatingGrid(
            pupil=name,
            series=series_name,
            attempts=tuple(attempts),
            trends=tuple(trend(attempts, dimension) for dimension in Dimension),
        )
        for (name, series_name), attempts in groups.items()
    )


def trend(attempts: Sequence[Attempt], dimension: Dimension) -> Trend:
    """Return how the mentor's coordinate changed. Self-ratings are ignored."""
    rated = [(a, a.cell(dimension).mentor.coordinate) for a in attempts if not a.fault]
    counted = [(a, coordinate) for a, coordinate in rated if coordinate][-TREND_LENGTH:]
    return Trend(
        dimension=dimension,
        direction=_direction([coordinate for _, coordinate in counted]),
        missions=tuple(a.mission for a, _ in counted),
        cautions=_cautions([a for a, _ in counted], dimension)
        if len(counted) == TREND_LENGTH
        else (),
    )


def _ending_fault(reader: Reader, mission: Mission) -> str | None:
    """Return the infrastructure fault that ended the attempt, if there is one.

    A fault counts if the mission is not complete and no work ran after the fault.
    """
    if mission.state.ended is MissionStatus.COMPLETE:
        return None
    for fault in infrastructure_faults.faults(reader, mission.id):
        if any((seq_of(receipt) or 0) >= mission.state.last_work for receipt in fault.receipts):
            return fault.what
    return None


def _direction(coordinates: Sequence[Coordinate]) -> Direction:
    if len(coordinates) < TREND_LENGTH:
        return Direction.TOO_FEW
    steps = list(pairwise(coordinate.place for coordinate in coordinates))
    rose, fell = any(a < b for a, b in steps), any(a > b for a, b in steps)
    if rose:
        return Direction.MIXED if fell else Direction.RISING
    return Direction.FALLING if fell else Direction.STEADY


def _cautions(attempts: Sequence[Attempt], dimension: Dimension) -> tuple[str, ...]:
    given = [a.cell(dimension).mentor.current for a in attempts]
    cautions = {
        "the model differs": len({a.model for a in attempts}) > 1,
        "the difficulty differs": len({a.difficulty for a in attempts}) > 1,
        "a rating is provisional": any(rating and rating.provisional for rating in given),
    }
    return tuple(caution for caution, applies in cautions.items() if applies)
