"""Finds the contents that a mission has lost, for the proof `files.check_kept`."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from fractal_librarian.journal import Journal
from fractal_librarian.lease.facts import Called, Replied, Status
from fractal_librarian.lease.mission_state import Mission
from fractal_librarian.lease.paths import ReadPath
from fractal_librarian.workspace.changes import is_hidden, net_edits, recorded
from fractal_librarian.workspace.scan import WorkspaceScan
from fractal_librarian.workspace.store import (
    NO_SNAPSHOT,
    SnapshotError,
    Snapshots,
    hash_file,
    is_file,
)


def lost_files(
    snapshots: Snapshots, journal: Journal, mission: Mission, checkpoint: Callable[[], None]
) -> list[str]:
    """Return the files that the mission removed or rewrote, and whose content is in no root now.

    Hiding a file afterwards does not excuse its loss, so the result may include hidden paths.
    Raises SnapshotError unless the store has recorded the mission from its first change.
    """
    with recorded(snapshots, mission, checkpoint) as tracker:
        edits = net_edits(tracker.store.history()) if tracker else []
        first_step = tracker.store.first_step() if tracker else None
    if tracker and (receipt := _change_before(journal, mission.id, first_step)):
        raise SnapshotError(f"{mission.id} has no snapshot from before its change at {receipt}.")
    written = {edit.path for edit in edits if edit.after and edit.after.content}
    wanted = {(e.path, e.before) for e in edits if e.matters and e.before and is_file(e.before)}
    missing: dict[int, set[str | None]] = defaultdict(set)
    for _, version in wanted:
        missing[version.size].add(version.content)
    lease = mission.lease
    # Workspaces come first, because a source may be large and is seldom needed.
    for roots in (lease.workspaces, (*lease.destinations, *lease.sources)):
        if not any(missing.values()):
            break
        for path, stamp in WorkspaceScan.take(roots, mission.state.private, checkpoint).files():
            if missing.get(stamp.size) and (path in written or not is_hidden(lease, path)):
                with suppress(OSError), ReadPath(Path(path), Path(path)).open() as file:
                    missing[stamp.size].discard(hash_file(file, checkpoint))
    return sorted({path for path, version in wanted if version.content in missing[version.size]})


def _change_before(journal: Journal, mission: str, seq: int | None) -> str | None:
    """Return the receipt of a call that ran before this entry, and may have changed a workspace.

    A failed call counts only if it named no path. Otherwise it may have needed no step.
    """
    calls: dict[int, Called] = {}
    with journal.reading() as reader:
        for entry in reader.entries(mission, [Called, Replied], before=seq or reader.head()[0]):
            fact = entry.fact
            if isinstance(fact, Called) and fact.changes and fact.workspaces != ():
                calls[entry.seq] = fact
            elif isinstance(fact, Replied) and fact.call in calls and not fact.changed_nothing:
                failed = fact.status is Status.FAILED and fact.code != NO_SNAPSHOT
                if fact.status is Status.OK or (failed and calls[fact.call].workspaces is None):
                    return entry.receipt
    return None
