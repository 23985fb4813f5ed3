"""Attempts, and a pupil's trend across them.

An attempt is one mission with its ratings and awards. A trend compares the last three attempts that
have a mentor's coordinate.

Mentors differ in strictness, so each is compared with themself where possible. If some mentors
rated all three attempts, the trend is the direction that they share, or mixed if they share none.
If nobody did, it follows each attempt's middle coordinate.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from enum import StrEnum
from functools import cache
from itertools import islice, pairwise

from fractal_librarian.evals.forge import awards, infrastructure_faults, ratings
from fractal_librarian.evals.forge.attempt_index import (
    AttemptIndex,
    IndexedAttempt,
    rated_by,
    select,
)
from fractal_librarian.evals.forge.awards import Phoenix, Star
from fractal_librarian.evals.forge.facts import AgentAccount
from fractal_librarian.evals.forge.lessons import series_of, shown_to
from fractal_librarian.evals.forge.ratings import Cell, Rating, Viewer, middle
from fractal_librarian.evals.rating_scale import Dimension
from fractal_librarian.journal import Reader, Value
from fractal_librarian.journal.entries import seq_of
from fractal_librarian.lease.mission_state import Mission, MissionStatus, load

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
        lesson_shown=shown_to(reader, mission.id),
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
    by_mentor: dict[str, Direction] = {}  # noqa: RUF012
    """The direction of each mentor who rated all three."""


class RatingGrid(Value):
    """One pupil's attempts at one series, oldest first."""

    pupil: str | None
    series: str
    attempts: tuple[Attempt, ...]
    """On a page, only that page's attempts."""
    total: int
    trends: tuple[Trend, ...]
    """These always follow the latest attempts, whichever page this is."""


def read(reader: Reader, viewer: Viewer, chosen: Sequence[IndexedAttempt]) -> tuple[Attempt, ...]:
    return tuple(attempt(reader, load(reader, each.mission), viewer) for each in chosen)


def grids(
    reader: Reader, viewer: Viewer, *, pupil: str | None = None, series: str | None = None
) -> tuple[RatingGrid, ...]:
    """Return one whole grid for each pupil and series that matches the filters."""
    known = select(AttemptIndex().current(reader), pupil=pupil, series=series)
    return grids_of(reader, viewer, known, known)


def grids_of(
    reader: Reader,
    viewer: Viewer,
    known: Sequence[IndexedAttempt],
    shown: Sequence[IndexedAttempt],
) -> tuple[RatingGrid, ...]:
    """Return grids that hold only the `shown` attempts, with trends over all the `known` ones."""

    @cache
    def read_once(mission: str) -> Attempt:
        return attempt(reader, load(reader, mission), viewer)

    groups = _grouped(known)
    return tuple(
        RatingGrid(
            pupil=pupil,
            series=series,
            attempts=tuple(read_once(each.mission) for each in page),
            total=len(groups[pupil, series]),
            trends=_trends(groups[pupil, series], viewer, read_once),
        )
        for (pupil, series), page in _grouped(shown).items()
    )


def _grouped(
    attempts: Sequence[IndexedAttempt],
) -> dict[tuple[str | None, str], list[IndexedAttempt]]:
    groups = defaultdict(list)
    for each in attempts:
        groups[each.pupil, each.series].append(each)
    return groups


def _trends(
    group: Sequence[IndexedAttempt], viewer: Viewer, read_once: Callable[[str], Attempt]
) -> tuple[Trend, ...]:
    observed = [each for each in reversed(group) if each.observed]
    pairs = [pair for pair in zip(observed, rated_by(observed, viewer), strict=True) if pair[1]]

    def latest(dimension: Dimension) -> list[Attempt]:
        visible = (a for a, rated in pairs if dimension in rated and dimension in a.observed)
        found = (read_once(each.mission) for each in visible)
        counted = (a for a in found if not a.fault and middle(a.cell(dimension).standing))
        return list(islice(counted, TREND_LENGTH))[::-1]

    return tuple(_trend(latest(dimension), dimension) for dimension in Dimension)


def _trend(counted: Sequence[Attempt], dimension: Dimension) -> Trend:
    missions = tuple(each.mission for each in counted)
    if len(counted) < TREND_LENGTH:
        return Trend(
            dimension=dimension, direction=Direction.TOO_FEW, missions=missions, cautions=()
        )
    cells = [each.cell(dimension) for each in counted]
    own = {r.by: _direction([cell.rating_by(r.by) for cell in cells]) for r in cells[-1].standing}
    by_mentor: dict[str, Direction] = {
        name: way for name, way in own.items() if way is not Direction.TOO_FEW
    }
    directions = set(by_mentor.values()) or {_direction([middle(c.standing) for c in cells])}
    cautions = {
        "the model differs": len({a.model for a in counted}) > 1,
        "the difficulty differs": len({a.difficulty for a in counted}) > 1,
        "a rating is provisional": any(r.provisional for cell in cells for r in cell.standing),
        "the mentors disagree": any(cell.disagree for cell in cells),
    }
    return Trend(
        dimension=dimension,
        direction=directions.pop() if len(directions) == 1 else Direction.MIXED,
        missions=missions,
        cautions=tuple(caution for caution, applies in cautions.items() if applies),
        by_mentor=by_mentor,
    )


def place_in_trends(reader: Reader, mission: str) -> str:
    """Say whether the attempt counts in trends, given its faults."""
    found = load(reader, mission)
    if _ending_fault(reader, found):
        until = "" if found.state.ended else ", unless the agent does more work"
        return f"{mission} is left out of trends{until}."
    if found.state.ended is MissionStatus.COMPLETE:
        return f"{mission} counts in trends, because it was completed."
    return f"{mission} counts in trends, because no fault ended it."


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


def _direction(given: Sequence[Rating | None]) -> Direction:
    coordinates = [rating.coordinate for rating in given if rating and rating.coordinate]
    if len(coordinates) < TREND_LENGTH:
        return Direction.TOO_FEW
    steps = list(pairwise(coordinate.place for coordinate in coordinates))
    rose, fell = any(a < b for a, b in steps), any(a > b for a, b in steps)
    if rose:
        return Direction.MIXED if fell else Direction.RISING
    return Direction.FALLING if fell else Direction.STEADY
