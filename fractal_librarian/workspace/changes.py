"""What a mission has changed: the net effect of its history, with moves, receipts and diffs."""

import difflib
import os
import stat
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from enum import StrEnum

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.paths import real_path, within
from fractal_librarian.base.quantities import format_size
from fractal_librarian.base.text import counted, encoding_of
from fractal_librarian.journal import Journal, Value, receipt_of
from fractal_librarian.lease.facts import Replied
from fractal_librarian.lease.mission_state import Mission
from fractal_librarian.lease.protection import Protection, protection_of
from fractal_librarian.lease.terms import Lease
from fractal_librarian.workspace.scan import Stamp, WorkspaceScan
from fractal_librarian.workspace.store import (
    SAVED_COUNT,
    SMALL_FILE,
    Edit,
    MissionStore,
    SnapshotError,
    Snapshots,
    Version,
    alike,
    is_file,
    is_folder,
)
from fractal_librarian.workspace.tracker import Tracker, give_up_waiting

MAX_DIFFS = 200
_MAX_MEASURED_FOLDERS = 20_000
_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}


class ChangeKind(StrEnum):
    MADE = "made"
    CHANGED = "changed"
    MOVED = "moved"
    DELETED = "deleted"


class Change(Value):
    action: ChangeKind
    path: str
    kind: str
    """file, folder, link or special."""
    moved_from: str | None = None
    detail: str = ""
    """What a diff would not show, such as a new mode."""
    receipts: tuple[str, ...] = ()
    restorable: bool = True
    diff: str | None = None


class MissionChanges(Value):
    mission: str
    changes: list[Change]
    diffs_left_out: int = 0


class ChangeSummary(Value):
    """A few of the changed paths, short enough for an agent's reply."""

    count: int
    paths: list[str]


@dataclass
class NetEdit:
    """Consecutive edits of one path, with nobody else's change between them."""

    path: str
    before: Version | None
    after: Version | None
    steps: list[int] = field(default_factory=list)

    @property
    def matters(self) -> bool:
        return not alike(self.before, self.after)


def net_edits(history: Iterable[Edit]) -> list[NetEdit]:
    """Merge the history, sorted by path. A path has several if somebody else also changed it."""
    by_path: dict[str, list[NetEdit]] = defaultdict(list)
    for edit in history:
        merged = by_path[edit.path]
        if not (merged and alike(merged[-1].after, edit.before)):
            merged.append(NetEdit(edit.path, edit.before, edit.before))
        merged[-1].after = edit.after
        if not alike(edit.before, edit.after):
            merged[-1].steps.append(edit.step)
    return [edit for path in sorted(by_path) for edit in by_path[path]]


def find_moves(edits: Collection[NetEdit]) -> dict[str, NetEdit]:
    """Pair each new file with a deleted one of equal content and time. Keys are the new paths."""
    deleted: dict[object, list[NetEdit]] = defaultdict(list)
    for edit in edits:
        if edit.before and edit.before.content and edit.after is None:
            deleted[edit.before[:4]].append(edit)
    by_name = {(key, os.path.basename(e.path)): e for key, found in deleted.items() for e in found}
    made = [(e.path, e.after[:4]) for e in edits if e.before is None and e.after]
    moves = {
        path: origin
        for path, key in made
        if (origin := by_name.pop((key, os.path.basename(path)), None))
    }
    taken = {id(origin) for origin in moves.values()}
    for path, key in made:
        while path not in moves and deleted.get(key):
            if id(origin := deleted[key].pop()) not in taken:
                moves[path] = origin
    return moves


def describe(edits: Collection[NetEdit]) -> Iterator[tuple[NetEdit, Change]]:
    """Yield each change with its edit. A move is one change, from its origin's `before`."""
    moves = find_moves(edits)
    origins = {id(origin) for origin in moves.values()}
    for edit in edits:
        if not edit.matters or id(edit) in origins:
            continue
        before, after, origin = edit.before, edit.after, None
        if before is None and (origin := moves.pop(edit.path, None)):
            steps = sorted({*origin.steps, *edit.steps})
            action, edit = ChangeKind.MOVED, NetEdit(edit.path, origin.before, after, steps)
        else:
            action = (
                ChangeKind.CHANGED
                if before and after
                else ChangeKind.MADE
                if after
                else ChangeKind.DELETED
            )
        yield (
            edit,
            Change(
                action=action,
                path=edit.path,
                kind=_kind(after or before),
                moved_from=origin.path if origin else None,
                detail=_detail(before, after) if before and after else "",
            ),
        )


def summarise(history: Iterable[Edit], most: int) -> ChangeSummary | None:
    """Name up to `most` changes, or return None if there are none.

    Deletions and edits go first. All that changed inside a `.git` counts as one change.
    """
    changes = [change for _, change in describe(net_edits(history))]
    parents = {os.path.dirname(p) for c in changes for p in (c.path, c.moved_from) if p}
    changes = [c for c in changes if c.path not in parents or c.action is ChangeKind.CHANGED]
    changes, repositories = split_off_git(changes)
    changes.sort(key=lambda change: change.action is ChangeKind.MADE)
    lines = [
        *map(line_of, changes[:most]),
        *(f"{counted(count, 'change')} in {git}" for git, count in repositories.items()),
    ]
    count = len(changes) + len(repositories)
    return ChangeSummary(count=count, paths=lines[:most]) if count else None


def split_off_git(changes: Collection[Change]) -> tuple[list[Change], Counter[str]]:
    """Return the changes outside any `.git`, and the number inside each."""
    repositories = Counter(filter(None, (git_folder(change.path) for change in changes)))
    return [change for change in changes if not git_folder(change.path)], repositories


def line_of(change: Change) -> str:
    origin = f"{change.moved_from} to " if change.moved_from else ""
    return f"{change.action} {origin}{change.path}{'/' if change.kind == 'folder' else ''}"


def git_folder(path: str) -> str | None:
    """Return the `.git` that this path is, or is in."""
    above, found, _ = f"{path}/".partition("/.git/")
    return f"{above}/.git" if found else None


@contextmanager
def recorded(
    snapshots: Snapshots, mission: Mission, waiting: Callable[[], None] = lambda: None
) -> Iterator[Tracker | None]:
    """Open a mission's store, brought up to date. Yield None if the mission changed nothing."""
    if snapshots.has(mission.id):
        with snapshots.open(mission.id, waiting) as store:
            tracker = Tracker(store, mission)
            tracker.settle(hooked=True)
            yield tracker
    elif mission.lease.workspaces and mission.state.changed_workspaces != ():
        raise SnapshotError(
            f"{mission.id} has no snapshot, so its changes are not known. A snapshot is deleted "
            f"{snapshots.limits.max_age} after an ended mission's last change (snapshots.max_age)."
        )
    else:
        yield None


def visible_history(tracker: Tracker) -> list[Edit]:
    """Return the history, without hidden paths, which only the operator may learn of."""
    lease, history = tracker.mission.lease, tracker.store.history()
    if not lease.hidden:
        return history
    return [e for e in history if not is_hidden(lease, e.path, is_folder(e.before or e.after))]


def list_changes(
    snapshots: Snapshots,
    journal: Journal,
    mission: Mission,
    paths: Collection[str] = (),
    *,
    diffs: bool = True,
) -> MissionChanges:
    """Return the changes that have not been undone, at or below `paths` if any are given."""
    changes, wanted, paths = [], 0, full_paths(mission.lease, paths)
    with recorded(snapshots, mission) as tracker:
        if tracker is None:
            return MissionChanges(mission=mission.id, changes=[])
        store, receipts = tracker.store, _receipts(journal, mission.id)
        for edit, change in describe(net_edits(store.history())):
            if not selected(change, paths):
                continue
            diff, hidden = None, is_hidden(mission.lease, edit.path, change.kind == "folder")
            shown = diffs and not hidden and (paths or not git_folder(edit.path))
            if shown and _has_diff(store, edit):
                diff = _diff(store, edit) if (wanted := wanted + 1) <= MAX_DIFFS else None
            cited = tuple(receipts.get(step) or receipt_of(step) for step in edit.steps)
            restorable = change.action is ChangeKind.MOVED or can_restore(store, edit)
            detail = "hidden, so undo leaves it" if hidden else change.detail
            changes.append(
                change.but(detail=detail, receipts=cited, restorable=restorable, diff=diff)
            )
    return MissionChanges(
        mission=mission.id, changes=changes, diffs_left_out=max(wanted - MAX_DIFFS, 0)
    )


def own_changes(snapshots: Snapshots, mission: Mission, most: int) -> ChangeSummary | None:
    """Summarise a mission's changes for its agent, without waiting for a snapshot in progress."""
    with suppress(OSError, SnapshotError), recorded(snapshots, mission, give_up_waiting) as tracker:
        return summarise(visible_history(tracker), most) if tracker else None
    return None


def count_changes(snapshots: Snapshots, mission: Mission) -> int | None:
    """Count the changed paths without waiting, or return None if they are not known."""
    if not (mission.lease.workspaces or snapshots.has(mission.id)):
        return None
    # The count depends on the lease, since an amendment can hide paths.
    saved, prefix = snapshots.folder / mission.id / SAVED_COUNT, f"{mission.grant.digest} "
    with suppress(OSError, ValueError):
        if (text := saved.read_text()).startswith(prefix):
            return int(text.removeprefix(prefix))
    with suppress(OSError, SnapshotError), recorded(snapshots, mission, give_up_waiting) as tracker:
        found = summarise(visible_history(tracker), 0) if tracker else None
        count = found.count if found else 0
        if tracker and not tracker.store.open_steps():
            with suppress(OSError):
                saved.write_text(f"{prefix}{count}")
        return count
    return None


def full_paths(lease: Lease, given: Collection[str]) -> list[str]:
    """Resolve paths that a person gave. A relative one starts at the first workspace."""
    start, found = next(iter(lease.workspaces), "/"), []
    for path in given:
        if "\0" in path:
            raise InputError(f"{path!r} is not a legal path.")
        full = os.path.normpath(os.path.join(start, path))
        # A link in a workspace stands for itself, but a link to a workspace stands for that.
        itself = os.path.join(real_path(os.path.dirname(full)), os.path.basename(full))
        found.append(
            itself if any(within(itself, w) for w in lease.workspaces) else real_path(full)
        )
    return found


def selected(change: Change, paths: Collection[str]) -> bool:
    ends = filter(None, (change.path, change.moved_from))
    return not paths or any(within(end, path) for end in ends for path in paths)


def can_restore(store: MissionStore, edit: NetEdit) -> bool:
    before, after = edit.before, edit.after
    if before is None or is_folder(before) or stat.S_ISLNK(before.mode):
        return True
    in_place = after is not None and is_file(after) and after.content == before.content
    return is_file(before) and (in_place or store.holds(before.content))


def size_warnings(snapshots: Snapshots, lease: Lease) -> list[str]:
    """Warn if the workspaces may not fit in the store."""
    room, folders = snapshots.room(), iter(range(_MAX_MEASURED_FOLDERS))
    excluded = {*lease.sources, *lease.destinations, str(snapshots.folder.parent)}

    def count_folder() -> None:
        next(folders)

    try:
        files: Iterable[tuple[str, Stamp]] = WorkspaceScan.take(
            lease.workspaces, excluded, count_folder
        ).files()
    except StopIteration:
        held = f"over {_MAX_MEASURED_FOLDERS:,} folders"
    else:
        if (size := sum(stamp.size for _, stamp in files)) <= room:
            return []
        held = format_size(size)
    return [
        f"The workspaces hold {held}, and the snapshot store has room for {format_size(room)}. "
        "Undo cannot restore a deleted or rewritten file that did not fit. Raise "
        "snapshots.max_size in settings.toml, or choose smaller workspaces."
    ]


def is_hidden(lease: Lease, path: str, folder: bool = False) -> bool:
    return protection_of(lease, path, is_folder=folder) is Protection.HIDDEN


def _receipts(journal: Journal, mission: str) -> dict[int, str]:
    """Return the receipt of each call's last reply, which is the one that the agent cites."""
    with journal.reading() as reader:
        entries = reader.entries(mission, [Replied])
        return {e.fact.call: e.receipt for e in entries if isinstance(e.fact, Replied)}


def _kind(version: Version | None) -> str:
    return _KINDS.get(stat.S_IFMT(version.mode if version else 0), "special")


def _detail(before: Version, after: Version) -> str:
    if _kind(before) != _kind(after):
        return f"was a {_kind(before)}"
    if before.mode != after.mode:
        return f"mode {stat.S_IMODE(before.mode):o} to {stat.S_IMODE(after.mode):o}"
    if before.content == after.content:
        return "only its time"
    return f"led to {before.content}, now to {after.content}" if stat.S_ISLNK(after.mode) else ""


def _has_diff(store: MissionStore, edit: NetEdit) -> bool:
    sides = [version for version in (edit.before, edit.after) if version]
    same = len(sides) == 2 and sides[0].content == sides[1].content
    return not same and all(
        is_file(v) and v.size <= SMALL_FILE and store.holds(v.content) for v in sides
    )


def _diff(store: MissionStore, edit: NetEdit) -> str | None:
    """Return a unified diff without its file header, or None for a binary file."""
    sides = []
    for version in (edit.before, edit.after):
        data = b""
        if version and version.content:
            with store.read(version.content) as file:
                data = file.read()
        if "\0" in (text := data.decode(encoding_of(data), "backslashreplace")):
            return None
        sides.append(text.removesuffix("\n").split("\n") if text else [])
    return "\n".join(list(difflib.unified_diff(sides[0], sides[1], lineterm=""))[2:]) or None
