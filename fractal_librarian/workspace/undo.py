"""Takes a mission's changes back, and spares whatever somebody else has changed since.

An undo is itself a step in the history. It first stores what it will replace, then writes its plan
to the store, and only then touches the workspace, with one atomic operation at a time:

    1. make folders, from the top down, and give their owner access to those that change
    2. rename moved files back
    3. remove what should not exist, from the bottom up
    4. write files and links under a temporary name, check them, and rename them into place
    5. set the folders' modes and times, from the bottom up

So after a kill, each path holds a version that the history explains, and a second undo goes on from
there. For the same reason, an undo can be undone. Finally, every path is read back and compared.
"""

import errno
import os
import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum

from fractal_librarian.archive.disk import publish
from fractal_librarian.base.errors import InputError
from fractal_librarian.base.files import sync
from fractal_librarian.base.paths import folders_above, within
from fractal_librarian.journal import Journal, Role, Value, receipt_of
from fractal_librarian.lease.facts import Undone
from fractal_librarian.lease.mission_state import Mission
from fractal_librarian.workspace.changes import (
    Change,
    NetEdit,
    can_restore,
    describe,
    find_moves,
    full_paths,
    git_folder,
    net_edits,
    recorded,
    selected,
)
from fractal_librarian.workspace.scan import opened_folder
from fractal_librarian.workspace.store import (
    Edit,
    Snapshots,
    Version,
    alike,
    hash_file,
    is_file,
    is_folder,
)
from fractal_librarian.workspace.tracker import STAGED_NAME, Tracker, missing_workspaces


class Reason(StrEnum):
    """Why undo leaves a path as it is."""

    CHANGED_SINCE = "it has changed since the mission left it"
    CHANGED_BETWEEN = "somebody else changed it during the mission, and that version is kept"
    NOT_EMPTY = "it holds files that stay"
    NO_FOLDER = "something else has taken the place of its folder"
    GIT_USED = "the repository has been used since, and undoing part of it could damage it"
    ORIGIN_TAKEN = "it cannot go back to where it was moved from"
    NOT_LEASED = "the lease hides it, or no longer has it in a workspace"
    NOT_STORED = "its earlier content is not in the snapshot"
    NO_ROOM = "the snapshot has no copy of it, so removing it could not be undone"


_FAILURES = (Reason.NOT_STORED, Reason.NO_ROOM)


class LeftAlone(Value):
    path: str
    reason: str


class UndoReport(Value):
    mission: str
    preview: bool
    changes: list[Change] = []  # noqa: RUF012
    """What the undo does to the workspaces. A file that comes back is `made`."""
    spared: list[LeftAlone] = []  # noqa: RUF012
    """Left on purpose, to protect somebody else's work."""
    failed: list[LeftAlone] = []  # noqa: RUF012
    receipt: str | None = None
    redo_to: str | None = None
    """Undoing to this receipt takes this undo back."""


@dataclass
class _Plan:
    edits: dict[str, NetEdit] = field(default_factory=dict)
    """By path, from what is on disk to what should be."""
    moves: dict[str, NetEdit] = field(default_factory=dict)
    """By the path that a file returns to, the edit that removes it from where it is."""
    left: dict[str, str] = field(default_factory=dict)

    def leave(self, path: str, reason: Reason) -> None:
        self.edits.pop(path, None)
        self.left[path] = reason


def undo(
    snapshots: Snapshots,
    journal: Journal,
    mission: Mission,
    *,
    to: str | None = None,
    paths: Collection[str] = (),
    preview: bool = False,
) -> UndoReport:
    """Undo a mission's changes: all, those after the receipt `to`, or those at or below `paths`.

    Raise InputError if a call is still changing the workspaces, or a workspace is not connected.
    """
    after = _entry_number(journal, mission, to) if to else 0
    paths = full_paths(mission.lease, paths)
    with recorded(snapshots, mission) as tracker:
        history = tracker.store.history() if tracker else []
        if unknown := [p for p in paths if not any(within(edit.path, p) for edit in history)]:
            raise InputError(
                f"{mission.id} changed nothing at {unknown[0]}. "
                f"`librarian lease changes {mission.id}` lists what it changed."
            )
        if tracker is None:
            return UndoReport(mission=mission.id, preview=preview)
        _require_idle(tracker)
        plan = _plan(tracker, history, after, paths)
        if preview or all(edit.before == edit.after for edit in plan.edits.values()):
            return _report(mission, plan, {}, preview=preview)
        for hooked in tracker.store.open_steps():
            tracker.store.close_step(hooked.seq)
        with journal.writing() as writer:
            (last,) = writer.entries(mission.id, newest_first=True, limit=1)
            seq = writer.append(
                mission.id, Role.OPERATOR, Undone(to=after), {"paths": list(paths)}
            ).seq
        errors = _Restorer(tracker, plan).run(seq)
    report = _report(mission, plan, errors, preview=False)
    return report.but(receipt=receipt_of(seq), redo_to=last.receipt)


def _entry_number(journal: Journal, mission: Mission, receipt: str) -> int:
    with journal.reading() as reader:
        if entry := reader.resolve(receipt, mission.id):
            return entry.seq
    raise InputError(
        f"{mission.id} has no receipt {receipt!r}. "
        f"`librarian lease changes {mission.id}` gives the receipt of each change."
    )


def _require_idle(tracker: Tracker) -> None:
    mission = tracker.mission
    if missing := missing_workspaces(mission):
        raise InputError(f"{missing[0]} is missing, or is not the folder that was granted.")
    if running := [step for step in tracker.store.open_steps() if step.tool_use is None]:
        raise InputError(
            f"Call {receipt_of(running[0].seq)} is still changing the workspaces. "
            f"Wait for it, or end it with: librarian lease revoke {mission.id}"
        )


def _report(mission: Mission, plan: _Plan, errors: dict[str, str], *, preview: bool) -> UndoReport:
    done = [plan.edits[path] for path in sorted(plan.edits) if path not in errors]
    left = [LeftAlone(path=p, reason=why) for p, why in sorted((plan.left | errors).items())]
    failed = [each for each in left if each.path in errors or each.reason in _FAILURES]
    return UndoReport(
        mission=mission.id,
        preview=preview,
        changes=[change for _, change in describe(done)],
        spared=[e for e in left if e.path not in errors and e.reason not in _FAILURES],
        failed=failed,
    )


def _plan(tracker: Tracker, history: list[Edit], after: int, paths: Collection[str]) -> _Plan:
    plan, edits = _Plan(), net_edits(edit for edit in history if edit.step > after)
    latest = {edit.path: edit for edit in edits}
    chosen = _choose(latest, paths)
    tracker.look(chosen)
    for edit in edits:
        if edit.path in chosen and edit.matters and edit is not latest[edit.path]:
            plan.left[edit.path] = Reason.CHANGED_BETWEEN
    for path in chosen:
        edit, now = latest[path], tracker.current(path)
        if not tracker.sees(path, folder=is_folder(edit.before or edit.after)):
            if edit.matters:
                plan.leave(path, Reason.NOT_LEASED)
        elif now and edit.before and is_folder(now) and alike(now, edit.after or edit.before):
            untouched = edit.after is not None and now.mtime_ns == edit.after.mtime_ns
            keep_time = is_folder(edit.before) and not untouched
            target = edit.before._replace(mtime_ns=now.mtime_ns) if keep_time else edit.before
            plan.edits[path] = NetEdit(path, now, target)
        elif edit.matters and not alike(now, edit.before):
            if alike(now, edit.after):
                plan.edits[path] = NetEdit(path, now, edit.before)
            else:
                plan.leave(path, Reason.CHANGED_SINCE)
    _spare_used_repositories(tracker, plan, history)
    _spare_without_folder(tracker, plan)
    _spare_without_origin(plan, latest.values())
    plan.moves = find_moves(plan.edits.values())
    _spare_unstored(tracker, plan)
    _spare_folders_in_use(plan)
    _add_parents(tracker, plan)
    return plan


def _choose(latest: dict[str, NetEdit], paths: Collection[str]) -> set[str]:
    """Return the paths asked for, both ends of their moves, and the deleted folders above them."""
    if not paths:
        return set(latest)
    changes = (change for _, change in describe(latest.values()) if selected(change, paths))
    chosen = {end for change in changes for end in (change.path, change.moved_from) if end}
    above = {folder for path in chosen for folder in folders_above(path) if folder in latest}
    return chosen | {folder for folder in above if not is_folder(latest[folder].after)}


def _spare_used_repositories(tracker: Tracker, plan: _Plan, history: list[Edit]) -> None:
    """Undo all of a `.git` or none of it, since a later commit needs the mission's objects."""
    changed = [path for path, edit in plan.edits.items() if edit.matters]
    for git in {folder for path in changed if (folder := git_folder(path))}:
        own = [edit for edit in history if within(edit.path, git)]
        began, known = tracker.store.began_ns(own[0].step), {edit.path for edit in own}
        files = tracker.scan([git]).files()
        used = any(stamp.mtime_ns > began and path not in known for path, stamp in files)
        if used or any(within(path, git) for path in plan.left):
            plan.edits = {p: edit for p, edit in plan.edits.items() if not within(p, git)}
            plan.left = {p: why for p, why in plan.left.items() if not within(p, git)}
            plan.left[git] = Reason.GIT_USED


def _spare_without_folder(tracker: Tracker, plan: _Plan) -> None:
    def blocks(folder: str) -> bool:
        edit = plan.edits.get(folder)
        version = edit.after if edit else tracker.current(folder)
        return version is not None and not is_folder(version)

    for path, edit in sorted(plan.edits.items()):
        if edit.after and any(map(blocks, folders_above(path))):
            plan.leave(path, Reason.NO_FOLDER)


def _spare_without_origin(plan: _Plan, edits: Collection[NetEdit]) -> None:
    for path, origin in find_moves(edits).items():
        if origin.path in plan.left and origin.path not in plan.edits and path in plan.edits:
            plan.leave(path, Reason.ORIGIN_TAKEN)


def _spare_unstored(tracker: Tracker, plan: _Plan) -> None:
    renamed = {*plan.moves, *(origin.path for origin in plan.moves.values())}
    for path, edit in list(plan.edits.items()):
        if path in renamed:
            continue
        if not can_restore(tracker.store, NetEdit(path, edit.after, edit.before)):
            plan.leave(path, Reason.NOT_STORED)
        elif is_file(edit.before) and not can_restore(tracker.store, edit):
            plan.leave(path, Reason.NO_ROOM)


def _spare_folders_in_use(plan: _Plan) -> None:
    """Keep each folder that will hold something: a file that stays, or one that comes back."""
    needed = {folder for p, edit in plan.edits.items() if edit.after for folder in folders_above(p)}
    for path, edit in sorted(plan.edits.items(), reverse=True):
        if is_folder(edit.before) and not is_folder(edit.after):
            names = []
            with suppress(OSError), opened_folder(path) as folder:
                names = os.listdir(folder)
            inside = (plan.edits.get(f"{path}/{name}") for name in names)
            if path in needed or any(inner is None for inner in inside):
                plan.leave(path, Reason.NOT_EMPTY)


def _add_parents(tracker: Tracker, plan: _Plan) -> None:
    """Plan for the folders whose entries change, so that they exist and keep their modes."""
    workspaces = tracker.mission.lease.workspaces
    for path in [path for path, edit in plan.edits.items() if edit.matters]:
        for folder in folders_above(path):
            if folder in plan.edits:
                continue
            if root := next((w for w in workspaces if within(folder, w)), None):
                now = tracker.current(folder)
                plan.edits[folder] = NetEdit(folder, now, now or tracker.current(root))


@dataclass
class _Restorer:
    tracker: Tracker
    plan: _Plan
    errors: dict[str, str] = field(default_factory=dict)
    _done: set[str] = field(default_factory=set)

    def run(self, seq: int) -> dict[str, str]:
        """Carry out the plan as the step `seq`. Return what went wrong, by path."""
        edits = [self.plan.edits[path] for path in sorted(self.plan.edits)]
        store, targets = self.tracker.store, {edit.path: edit.after for edit in edits}
        step = replace(self.tracker.new_step(seq, []), targets=targets)
        store.open_step(step)
        store.commit()
        folders = [edit for edit in edits if is_folder(edit.before) or is_folder(edit.after)]
        self._each(self._open_up, folders)
        self._each(self._move_back, [edit for edit in edits if edit.path in self.plan.moves])
        self._each(self._remove, [edit for edit in reversed(edits) if _must_go(edit)])
        self._each(self._write, [e for e in edits if e.after and not is_folder(e.after)])
        self._each(self._close_up, [edit for edit in reversed(edits) if is_folder(edit.after)])
        for edit in folders:
            with suppress(OSError), opened_folder(edit.path) as descriptor:
                sync(descriptor)
        self.tracker.finish(step)
        for edit in edits:
            if not _restored(self.tracker.current(edit.path), edit.after):
                self.errors.setdefault(edit.path, "it differs when it is read back")
        return self.errors

    def _each(self, action: Callable[[NetEdit], None], edits: list[NetEdit]) -> None:
        for edit in edits:
            try:
                if edit.path not in self.errors:
                    action(edit)
            except OSError as error:
                self.errors[edit.path] = error.strerror or str(error)

    def _open_up(self, edit: NetEdit) -> None:
        with _place(edit) as (parent, name):
            if edit.before and is_folder(edit.before):
                if edit.before.mode & stat.S_IRWXU != stat.S_IRWXU:
                    _chmod(parent, name, edit.before.mode | stat.S_IRWXU)
                return
            if edit.before:
                os.unlink(name, dir_fd=parent)
            os.mkdir(name, 0o700, dir_fd=parent)

    def _move_back(self, edit: NetEdit) -> None:
        origin = self.plan.moves[edit.path]
        try:
            with _place(origin) as (here, name), _place(edit) as (there, old_name):
                publish(here, name, there, old_name)
        except OSError as error:
            if error.errno == errno.EXDEV and can_restore(self.tracker.store, origin):
                return  # It is on another file system, so it is removed and written again.
            self.errors[origin.path] = Reason.ORIGIN_TAKEN
            raise
        self._done |= {edit.path, origin.path}

    def _remove(self, edit: NetEdit) -> None:
        if edit.path not in self._done:
            with _place(edit) as (parent, name):
                (os.rmdir if is_folder(edit.before) else os.unlink)(name, dir_fd=parent)

    def _write(self, edit: NetEdit) -> None:
        if edit.path in self._done:
            return
        edit = NetEdit(edit.path, None, edit.after) if is_folder(edit.before) else edit
        before, target = edit.before, edit.after
        assert target is not None
        with _place(edit) as (parent, name):
            if before and is_file(before) and is_file(target) and before.content == target.content:
                _set_attributes(parent, name, target)
                return
            try:
                self._stage(parent, target)
                _require_unchanged(parent, name, before)
                if before:
                    os.rename(STAGED_NAME, name, src_dir_fd=parent, dst_dir_fd=parent)
                else:
                    publish(parent, STAGED_NAME, parent, name)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(STAGED_NAME, dir_fd=parent)

    def _stage(self, parent: int, target: Version) -> None:
        assert target.content is not None
        if stat.S_ISLNK(target.mode):
            os.symlink(target.content, STAGED_NAME, dir_fd=parent)
        else:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with (
                open(os.open(STAGED_NAME, flags, 0o600, dir_fd=parent), "wb") as copy,
                self.tracker.store.read(target.content) as stored,
            ):
                if hash_file(stored, lambda: None, copy) != target.content:
                    raise OSError(errno.EIO, "its copy in the snapshot is damaged")
                copy.flush()
                sync(copy.fileno(), flush_drive=False)
        _set_attributes(parent, STAGED_NAME, target)

    def _close_up(self, edit: NetEdit) -> None:
        assert edit.after is not None
        with opened_folder(os.path.dirname(edit.path)) as parent:
            _set_attributes(parent, os.path.basename(edit.path), edit.after)


def _must_go(edit: NetEdit) -> bool:
    replaced_folder = is_folder(edit.before) and not is_folder(edit.after)
    return replaced_folder or (edit.before is not None and edit.after is None)


def _restored(now: Version | None, target: Version | None) -> bool:
    """Compare with the target. A link's mode and time cannot be set on every system."""
    if now and target and stat.S_ISLNK(target.mode):
        return stat.S_ISLNK(now.mode) and now.content == target.content
    return alike(now, target)


@contextmanager
def _place(edit: NetEdit) -> Iterator[tuple[int, str]]:
    """Open the folder of an edit's path, which must still be as it was when the plan was made."""
    folder, name = os.path.split(edit.path)
    with opened_folder(folder) as parent:
        _require_unchanged(parent, name, edit.before)
        yield parent, name


def _require_unchanged(parent: int, name: str, expected: Version | None) -> None:
    try:
        now = os.lstat(name, dir_fd=parent)
    except FileNotFoundError:
        unchanged = expected is None
    else:
        if is_folder(expected):
            unchanged = stat.S_ISDIR(now.st_mode)
        else:
            seen = now.st_mode, now.st_mtime_ns, now.st_size
            unchanged = expected is not None and expected[:3] == seen
    if not unchanged:
        raise OSError(errno.EBUSY, "it changed while the undo ran")


def _set_attributes(parent: int, name: str, version: Version) -> None:
    now = os.lstat(name, dir_fd=parent)
    if (now.st_uid, now.st_gid) != (version.uid, version.gid):
        with suppress(PermissionError):  # Only root can give a file away.
            os.chown(name, version.uid, version.gid, dir_fd=parent, follow_symlinks=False)
    if now.st_mtime_ns != version.mtime_ns:
        times = now.st_atime_ns, version.mtime_ns
        os.utime(name, ns=times, dir_fd=parent, follow_symlinks=False)
    if now.st_mode != version.mode and not stat.S_ISLNK(now.st_mode):
        _chmod(parent, name, version.mode)


def _chmod(parent: int, name: str, mode: int) -> None:
    os.chmod(name, stat.S_IMODE(mode), dir_fd=parent)
