"""Keeps every mission's state in memory, so that a page costs the same however many there are.

Each request reloads only the missions that have new entries. A view in the journal could do the
same, but would slow every call.
"""

import threading
from functools import lru_cache

from fractal_librarian.evals.forge.lessons import series_of
from fractal_librarian.journal import Journal
from fractal_librarian.lease.mission_state import GRANTS, Mission, MissionStatus, load, missions
from fractal_librarian.service.missions.outcome import WorkTally
from fractal_librarian.workspace.store import Snapshots

_CACHED_TALLIES = 32


class MissionIndex:
    def __init__(self, journal: Journal, snapshots: Snapshots) -> None:
        self.journal, self.snapshots = journal, snapshots
        self.tally = lru_cache(_CACHED_TALLIES)(lambda _mission: WorkTally())
        self._lock = threading.Lock()
        self._seen = 0
        self._missions: dict[str, tuple[str, Mission]] = {}  # with the series, in order of grant
        self._blocked: dict[str, Mission] = {}
        self._revoked: set[str] = set()

    def newest_first(self, series: str = "") -> list[Mission]:
        with self._lock:
            self._catch_up()
            known = reversed(self._missions.values())
            return [mission for its_series, mission in known if not series or its_series == series]

    def blocked(self) -> list[Mission]:
        """Return the missions that have a stop or a waiting call, oldest first."""
        with self._lock:
            self._catch_up()
            return sorted(self._blocked.values(), key=_grant_order)

    def revoked(self) -> frozenset[str]:
        with self._lock:
            self._catch_up()
            return frozenset(self._revoked)

    def _catch_up(self) -> None:
        with self.journal.reading() as reader:
            if self._seen:
                names = reader.missions_after(self._seen)
                changed = [load(reader, name) for name in names if reader.row(GRANTS, name)]
            else:
                changed = missions(reader)
            self._seen = reader.head()[0]
        for mission in sorted(changed, key=_grant_order):
            self._missions[mission.id] = series_of(mission.lease), mission
            self._blocked.pop(mission.id, None)
            if (mission.state.stops or mission.state.waiting) and not mission.state.ended:
                self._blocked[mission.id] = mission
            if mission.state.ended is MissionStatus.REVOKED:
                self._revoked.add(mission.id)


def _grant_order(mission: Mission) -> int:
    return mission.grant.seq
