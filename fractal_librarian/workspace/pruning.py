"""Frees the space that the snapshots of ended missions take."""

import logging
import shutil
import time
from datetime import UTC, datetime

from fractal_librarian.base.quantities import parse_duration
from fractal_librarian.journal import Journal
from fractal_librarian.lease.mission_state import MissionStatus, load
from fractal_librarian.workspace.store import (
    SnapshotError,
    Snapshots,
)
from fractal_librarian.workspace.tracker import Tracker, give_up_waiting

log = logging.getLogger(__name__)


def prune(snapshots: Snapshots, journal: Journal) -> None:
    """Compact the stores of missions that have ended, and delete those past the age limit."""
    oldest = time.time() - parse_duration(snapshots.limits.max_age)
    for name in snapshots.missions():
        folder = snapshots.folder / name
        try:
            marker = folder / "last-change"
            too_old = (marker if marker.exists() else folder).stat().st_mtime < oldest
            if not too_old and (folder / "compacted").exists():
                continue
            with journal.reading() as reader:
                mission = load(reader, name)
            status = mission.state.status(datetime.now(UTC))
            if status in (MissionStatus.ACTIVE, MissionStatus.STOPPED):
                continue
            with snapshots.open(name, give_up_waiting) as store:
                if too_old:
                    shutil.rmtree(folder)
                elif not Tracker(store, mission).settle():
                    store.compact()
        except (OSError, LookupError, SnapshotError) as error:
            log.info("The snapshot of %s was not pruned: %s", name, error)
