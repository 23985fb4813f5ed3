"""Records what each call changes in the workspaces. A call is tracked like this:

    look at its paths, open a step, sync to disk, run the call, look again, close the step

A call that declares which paths it writes is tracked at those paths only. Any other change, such as
a program's, is tracked over all workspaces. A hooked tool is run by the runtime, so its step stays
open until the runtime reports back, or until `Tracker.settle` finds that it has ended.
"""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager

from fractal_librarian.base.locks import try_lock
from fractal_librarian.base.paths import within
from fractal_librarian.journal import Journal
from fractal_librarian.lease.decision import PathAccess
from fractal_librarian.lease.facts import Effect
from fractal_librarian.lease.mission_state import Mission
from fractal_librarian.lease.terms import Access
from fractal_librarian.workspace.pruning import prune
from fractal_librarian.workspace.scan import (
    WorkspaceScan,
    excluded_from,
)
from fractal_librarian.workspace.store import (
    Edit,
    SnapshotError,
    Snapshots,
    TrackedStep,
)
from fractal_librarian.workspace.tracker import Tracker, missing_workspaces, unlocked_scan

log = logging.getLogger(__name__)


def paths_to_track(mission: Mission, effect: Effect, accesses: Iterable[PathAccess]) -> list[str]:
    """Return where a changing call may write. Only a call of known effect is taken at its word."""
    written = [path for path in accesses if path.access is not Access.READ]
    if effect is Effect.UNKNOWN or not written:
        return list(mission.lease.workspaces)
    found = {path.real for path in written if not path.only_holds_targets}
    workspaces = mission.lease.workspaces
    inside = {path for path in found if any(within(path, w) for w in workspaces)}
    return sorted(inside | {w for w in workspaces if any(within(w, path) for path in found)})


class TrackedCall:
    """The step of one call that the broker runs. It begins with the first `cover`."""

    def __init__(self, snapshots: Snapshots, journal: Journal, mission: Mission, seq: int) -> None:
        self.edits: list[Edit] = []
        """What the call changed, once it has finished."""
        self.changed_nothing = False
        """Set by a caller that confined the work, and so knows that nothing else changed."""
        self._snapshots = snapshots
        self._journal = journal
        self._mission = mission
        self._seq = seq
        self._step: TrackedStep | None = None
        self._scan: WorkspaceScan | None = None
        self._lock = ExitStack()

    def cover(self, paths: Collection[str], checkpoint: Callable[[], None]) -> None:
        """Save these paths as they are now, and count their changes as this call's from here on."""
        covered = self._step.paths if self._step else []
        if not (more := [p for p in paths if not (self._step and self._step.covers(p))]):
            return
        with _tracking(self._snapshots, self._journal, self._mission, checkpoint) as tracker:
            tracker.look(more, scan := tracker.scan(more))
            if self._step is None:
                path = tracker.store.folder / f"{self._seq}.lock"
                try_lock(self._lock.enter_context(path.open("wb")))
                self._lock.callback(path.unlink, missing_ok=True)
            self._scan = None if covered else scan
            locked = {*scan.locked().values(), *(self._step.locked if self._step else ())}
            self._step = tracker.new_step(self._seq, [*covered, *more], locked)
            tracker.store.open_step(self._step)

    def cover_workspaces(self, checkpoint: Callable[[], None]) -> WorkspaceScan:
        """Cover every workspace, and return a scan of them from before the call."""
        workspaces = self._mission.lease.workspaces
        self.cover(workspaces, checkpoint)
        if self._scan and self._step and set(self._step.paths) == set(workspaces):
            return self._scan
        return WorkspaceScan.take(workspaces, excluded_from(self._mission), checkpoint)

    def scan_afterwards(self) -> WorkspaceScan:
        """Scan every workspace after the call's work, and make readable what it locked."""
        mission = self._mission
        scan = WorkspaceScan.take(mission.lease.workspaces, excluded_from(mission), lambda: None)
        return unlocked_scan(mission, self._step, scan) if self._step else scan

    def finish(self, scan: WorkspaceScan | None = None) -> None:
        """Record what the call changed. If that fails, it is left for `settle`."""
        step, self._step = self._step, None
        if step is None:
            return
        try:
            with self._lock, self._snapshots.open(self._mission.id) as store:
                if missing_workspaces(self._mission):
                    return
                tracker = Tracker(store, self._mission)
                scan = scan or unlocked_scan(self._mission, step, tracker.scan(step.paths))
                tracker.finish(step, scan)
                self.edits = store.history(step.seq)
                if self._scan and self._mission.lease.hidden:
                    tracker.record_new_hidden(step, self._scan, scan)
        except (OSError, SnapshotError) as error:
            log.error("The changes of a call are not recorded yet: %s", error)


def begin_hooked(
    snapshots: Snapshots,
    journal: Journal,
    mission: Mission,
    *,
    seq: int,
    paths: list[str],
    tool_use: str,
) -> None:
    """Save the paths that a runtime's own tool is about to change."""
    if paths:
        with _tracking(snapshots, journal, mission, lambda: None) as tracker:
            tracker.look(paths, scan := tracker.scan(paths))
            tracker.store.open_step(tracker.new_step(seq, paths, scan.locked().values(), tool_use))


def finish_hooked(snapshots: Snapshots, mission: Mission, tool_use: str) -> list[int]:
    """Record what a runtime's own tool changed, now that the runtime says that it has run.

    Return the calls whose steps this closed.
    """
    closed = []
    if snapshots.has(mission.id) and not missing_workspaces(mission):
        with snapshots.open(mission.id) as store:
            for step in store.open_steps():
                if step.tool_use == tool_use:
                    Tracker(store, mission).finish(step)
                    closed.append(step.seq)
    return closed


@contextmanager
def _tracking(
    snapshots: Snapshots, journal: Journal, mission: Mission, checkpoint: Callable[[], None]
) -> Iterator[Tracker]:
    if not snapshots.has(mission.id):
        prune(snapshots, journal)
    with snapshots.open(mission.id, checkpoint) as store:
        tracker = Tracker(store, mission, checkpoint)
        tracker.settle()
        yield tracker
