"""Keeps every mission's state in memory, so that a page costs the same however many there are.

Each request reloads only the missions that have new entries. A view in the journal could do the
same, but would slow every call.
"""

import threading
from dataclasses import dataclass

from fractal_librarian.journal import Journal
from fractal_librarian.lease.mission_state import GRANTS, Mission, load, missions


@dataclass(frozen=True)
class IndexedMissions:
    newest_first: tuple[Mission, ...] = ()
    blocked: tuple[Mission, ...] = ()
    """Those that have a stop or a waiting call, oldest first."""


class MissionIndex:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self._lock = threading.Lock()
        self._seen = 0
        self._missions: dict[str, Mission] = {}  # in the order of their grants
        self._blocked: dict[str, Mission] = {}

    def current(self) -> IndexedMissions:
        with self._lock, self.journal.reading() as reader:
            if self._seen:
                names = reader.missions_after(self._seen)
                changed = [load(reader, name) for name in names if reader.row(GRANTS, name)]
            else:
                changed = missions(reader)
            for mission in sorted(changed, key=_grant_order):
                self._missions[mission.id] = mission
                self._blocked.pop(mission.id, None)
                if (mission.state.stops or mission.state.waiting) and not mission.state.ended:
                    self._blocked[mission.id] = mission
            self._seen = reader.head()[0]
            return IndexedMissions(
                tuple(reversed(self._missions.values())),
                tuple(sorted(self._blocked.values(), key=_grant_order)),
            )


def _grant_order(mission: Mission) -> int:
    return mission.grant.seq
