"""A small summary of every attempt, from which a page picks the few that it reads in full.

A server keeps one index, and each request reads only the grants and ratings that are new.
"""

import threading
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from fractal_librarian.evals.forge.facts import Rated
from fractal_librarian.evals.forge.lessons import series_of
from fractal_librarian.evals.forge.ratings import Viewer, name_key
from fractal_librarian.evals.rating_scale import Dimension
from fractal_librarian.journal import Entry, Reader, Role
from fractal_librarian.lease.facts import Amended, Granted

Dimensions = frozenset[Dimension]

_NONE: Dimensions = frozenset()


@dataclass(frozen=True, slots=True)
class IndexedAttempt:
    mission: str
    seq: int
    """The number of its grant."""
    pupil: str | None
    series: str
    by_mentor: dict[str, Dimensions]
    """The dimensions that each mentor has rated, by `name_key`."""
    by_any_mentor: Dimensions = _NONE
    by_agent: Dimensions = _NONE
    observed: Dimensions = _NONE
    """The dimensions in which a mentor has given a coordinate."""


class AttemptIndex:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seen = 0
        self._attempts: dict[str, IndexedAttempt] = {}

    def current(self, reader: Reader) -> list[IndexedAttempt]:
        """Return the attempts in the reader's snapshot, oldest first."""
        head = reader.head()[0]
        with self._lock:
            if head > self._seen:
                for entry in reader.entries(None, [Granted, Amended, Rated], after=self._seen):
                    self._take(entry)
                self._seen = head
            attempts = list(self._attempts.values())
        return attempts[: bisect_right(attempts, head, key=lambda attempt: attempt.seq)]

    def _take(self, entry: Entry) -> None:
        name = entry.mission
        match entry.fact:
            case Granted(lease=lease):
                new = IndexedAttempt(name, entry.seq, lease.pupil, series_of(lease), {})
            case Amended(lease=lease):
                new = replace(self._attempts[name], pupil=lease.pupil, series=series_of(lease))
            case Rated(dimension=dimension) if entry.role is Role.AGENT:
                old = self._attempts[name]
                new = replace(old, by_agent=old.by_agent | {dimension})
            case Rated(dimension=dimension, coordinate=coordinate, by=by):
                old, key = self._attempts[name], name_key(by)
                new = replace(
                    old,
                    by_mentor=old.by_mentor | {key: old.by_mentor.get(key, _NONE) | {dimension}},
                    by_any_mentor=old.by_any_mentor | {dimension},
                    observed=old.observed | {dimension} if coordinate else old.observed,
                )
        self._attempts[name] = new


def select(
    attempts: Iterable[IndexedAttempt], *, pupil: str | None = None, series: str | None = None
) -> list[IndexedAttempt]:
    """Filter attempts. An empty `pupil` selects those that name no pupil."""
    return [a for a in attempts if pupil in (None, a.pupil or "") and series in (None, a.series)]


def rated_by(attempts: Sequence[IndexedAttempt], viewer: Viewer) -> list[Dimensions]:
    """Return the dimensions that the viewer has rated in each. For the operator, any mentor's."""
    if viewer.role is Role.MENTOR:
        key = name_key(viewer.name)
        return [attempt.by_mentor.get(key, _NONE) for attempt in attempts]
    return [a.by_agent if viewer.role is Role.AGENT else a.by_any_mentor for a in attempts]


def unrated(attempts: Sequence[IndexedAttempt], viewer: Viewer) -> list[IndexedAttempt]:
    """Return the attempts that the viewer has not rated, or where a self-rating awaits theirs."""
    pairs = zip(attempts, rated_by(attempts, viewer), strict=True)
    return [attempt for attempt, rated in pairs if not rated or not attempt.by_agent <= rated]
