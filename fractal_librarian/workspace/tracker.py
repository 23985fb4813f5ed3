"""Compares a mission's workspaces with its snapshot, and keeps the contents that undo needs.

`Tracker.look` compares some paths on disk with the store, and saves what differs. A difference
enters the history if an open step covers its path. Any other difference is somebody else's work,
such as the owner's. A step whose process died stays open, and `settle` takes its last look later.
"""

import errno
import marshal
import os
import stat
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from blake3 import blake3

from fractal_librarian.base.locks import try_lock
from fractal_librarian.base.paths import within
from fractal_librarian.base.quantities import parse_duration
from fractal_librarian.lease.mission_state import Mission
from fractal_librarian.lease.paths import ReadPath
from fractal_librarian.lease.protected_files import ProtectedFiles
from fractal_librarian.lease.protection import Protection, names_to_check, protection_of
from fractal_librarian.workspace.scan import (
    Stamp,
    WorkspaceScan,
    excluded_from,
    opened_folder,
    stamp_of,
)
from fractal_librarian.workspace.store import (
    SMALL_FILE,
    Edit,
    Known,
    MissionStore,
    SnapshotError,
    TrackedStep,
    Version,
    is_file,
    is_folder,
)

STAGED_NAME = ".librarian-undo.partial"

_UNREAD = b"unread"
_COMMIT_SECONDS = 5
_COARSE_TICK_NS = 2_000_000_000
_FINE_TICK_NS = 20_000_000
_READ_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


def missing_workspaces(mission: Mission) -> list[str]:
    """Return the workspaces that are unplugged or replaced. Their files only look deleted."""
    absent = mission.root_problems().absent
    return [workspace for workspace in mission.lease.workspaces if workspace in absent]


def _in_snapshot(mission: Mission, path: str, *, folder: bool) -> bool:
    return (
        any(within(path, workspace) for workspace in mission.lease.workspaces)
        and not any(within(path, excluded) for excluded in excluded_from(mission))
        and protection_of(mission.lease, path, is_folder=folder) is not Protection.HIDDEN
    )


def unlocked_scan(mission: Mission, step: TrackedStep, scan: WorkspaceScan) -> WorkspaceScan:
    """Let the owner read what a step made unreadable, and return a scan that includes it.

    Otherwise `chmod 0` on a folder would hide everything else that the step did inside it.
    """
    tried = set(step.locked)
    while locked := {path: ino for path, ino in scan.locked().items() if ino not in tried}:
        tried.update(locked.values())
        for path in locked:
            if _in_snapshot(mission, path, folder=path in scan.unread):
                _let_owner_read(path)
        scan = WorkspaceScan.take(step.paths, excluded_from(mission), lambda: None)
    return scan


def _let_owner_read(path: str) -> None:
    folder, name = os.path.split(path)
    # Python raises ValueError if the path has become a link.
    with suppress(OSError, ValueError), opened_folder(folder) as parent:
        mode = os.lstat(name, dir_fd=parent).st_mode
        needed = stat.S_IRUSR | (stat.S_IXUSR if stat.S_ISDIR(mode) else 0)
        os.chmod(name, stat.S_IMODE(mode) | needed, dir_fd=parent, follow_symlinks=False)


@dataclass(slots=True)
class _Difference:
    name: str
    known: Known | None
    stamp: Stamp | None


@dataclass
class Tracker:
    """Keeps one mission's open store up to date with the disk."""

    store: MissionStore
    mission: Mission
    checkpoint: Callable[[], None] = lambda: None
    _steps: list[TrackedStep] = field(default_factory=list)
    _unread_before: list[str] = field(default_factory=list)
    _next_commit: float = 0

    @property
    def terms(self) -> str:
        seen = self.mission.lease.hidden, self.mission.lease.workspaces, self.mission.lease.roots
        return blake3(ascii(seen).encode()).hexdigest(8)

    def sees(self, path: str, *, folder: bool = False) -> bool:
        """Return whether the snapshot includes this path. Hidden files are left out."""
        return _in_snapshot(self.mission, path, folder=folder)

    def current(self, path: str) -> Version | None:
        """Return what the last look found at a path."""
        return known.version if (known := self.store.known(path)) else None

    def new_step(
        self, seq: int, paths: list[str], locked: Iterable[int] = (), tool_use: str | None = None
    ) -> TrackedStep:
        now, seconds = time.time_ns(), parse_duration(self.mission.lease.shell.time_limit)
        deadline = now + int(seconds * 1e9)
        return TrackedStep(seq, paths, self.terms, now, deadline, tool_use, locked=sorted(locked))

    def scan(self, paths: Collection[str]) -> WorkspaceScan:
        return WorkspaceScan.take(paths, excluded_from(self.mission), self.checkpoint)

    def look(self, paths: Collection[str], scan: WorkspaceScan | None = None) -> None:
        """Save what differs at these paths, at the folders above them, and in a scan below them."""
        self._steps = self.store.open_steps()
        self._next_commit = time.monotonic() + _COMMIT_SECONDS
        differences = self._differences_at(paths)
        listings = self._differences_in(scan, differences) if scan else {}
        # Small files go first, so that a few large ones cannot use up the size limit.
        large = [(folder, [d]) for folder, found in differences.items() for d in found if _large(d)]
        large.sort(key=lambda item: item[1][0].stamp.size if item[1][0].stamp else 0)
        small = [(f, [d for d in found if not _large(d)]) for f, found in differences.items()]
        for folder, found in (*small, *large):
            if found and not self._save(folder, found):
                listings.pop(folder, None)
        for folder, listing in listings.items():
            self.store.set_listing(folder, listing)

    def finish(self, step: TrackedStep, scan: WorkspaceScan | None = None) -> None:
        """Take a step's second look, and close it."""
        if step.targets is None:
            self.look(step.paths, scan or unlocked_scan(self.mission, step, self.scan(step.paths)))
        else:
            for folder in {os.path.dirname(path) for path in step.targets}:
                with suppress(OSError), opened_folder(folder) as descriptor:
                    os.unlink(STAGED_NAME, dir_fd=descriptor)
            self.look(step.targets)
        self.store.close_step(step.seq)

    def record_new_hidden(
        self, step: TrackedStep, before: WorkspaceScan, after: WorkspaceScan
    ) -> None:
        """Record each hidden name that appeared during a step, without reading what it holds."""
        for folder, listing in after.listings.items():
            earlier = before.listings.get(folder, {})
            if listing == earlier or any(within(folder, unread) for unread in before.unread):
                continue
            for name in names_to_check(self.mission.lease, list(listing.keys() - earlier.keys())):
                path, made = os.path.join(folder, name), _version_of(Stamp(*listing[name]))
                if self.sees(folder, folder=True) and not self.sees(path, folder=is_folder(made)):
                    self.store.record(Edit(step.seq, path, None, made))

    def settle(self, *, hooked: bool = False) -> list[TrackedStep]:
        """Finish the steps that have ended unseen, and return those that may still be running.

        With `hooked`, also record what the hooked tools that are still open have done so far.
        """
        running = []
        for step in self.store.open_steps():
            if step.tool_use is None:
                ended = not _is_locked(self.store.folder / f"{step.seq}.lock")
            elif not (ended := time.time_ns() > step.deadline_ns) and hooked:
                scan = unlocked_scan(self.mission, step, self.scan(step.paths))
                self.look(step.paths, scan)
                # A tool that writes one file has ended once that file has changed.
                ended = not scan.listings and bool(self.store.history(step.seq))
            if ended and not missing_workspaces(self.mission):
                self.finish(step)
            else:
                running.append(step)
        return running

    def _differences_at(self, paths: Collection[str]) -> dict[str, list[_Difference]]:
        workspaces, wanted = self.mission.lease.workspaces, set()
        for path in paths:
            while path not in wanted and any(within(path, w) for w in workspaces):
                wanted.add(path)
                path = os.path.dirname(path)
        found: dict[str, list[_Difference]] = {}
        for path in sorted(wanted):
            try:
                stamp = stamp_of(ReadPath(Path(path), Path(path)).stat())
            except (FileNotFoundError, NotADirectoryError):
                stamp = None
            except OSError:
                continue
            known = self.store.known(path)
            if _differs(known, stamp) and (stamp or path not in workspaces):
                folder, name = os.path.split(path)
                found.setdefault(folder, []).append(_Difference(name, known, stamp))
        return found

    def _differences_in(
        self, scan: WorkspaceScan, found: dict[str, list[_Difference]]
    ) -> dict[str, bytes]:
        """Add a scan's differences to `found`. Return the new hashes of the listings."""
        stored = {f: h for top in scan.tops for f, h in self.store.listings(top).items()}
        self._unread_before = [folder for folder, listing in stored.items() if listing == _UNREAD]
        hashes, terms = dict.fromkeys(scan.unread, _UNREAD), self.terms
        for folder, listing in scan.listings.items():
            digest = blake3(marshal.dumps((terms, listing), 2)).digest(16)
            if stored.get(folder) != digest and self.sees(folder, folder=True):
                hashes[folder] = digest
                known = self.store.known_in(folder)
                found[folder] = [
                    _Difference(name, known.get(name), Stamp(*stamp) if stamp else None)
                    for name in {**listing, **known}
                    if _differs(known.get(name), stamp := listing.get(name))
                ]
        return hashes

    def _save(self, folder: str, differences: list[_Difference]) -> bool:
        """Save some entries of one folder. Return False if any must be read again next time."""
        self.checkpoint()
        if time.monotonic() > self._next_commit:
            self.store.commit()
            self._next_commit = time.monotonic() + _COMMIT_SECONDS
        self.store.set_listing(folder, None)
        lease, prefix, trusted = self.mission.lease, folder.rstrip("/") + "/", True
        doubtful = {os.path.basename(path) for path in excluded_from(self.mission)}
        doubtful.update(names_to_check(lease, [entry.name for entry in differences]))
        visible = self.sees(folder, folder=True)
        seen: dict[str, Known | None] = {}
        with ExitStack() as stack:
            stack.callback(self.store.remember, folder, seen)
            parent = None
            with suppress(OSError):
                parent = stack.enter_context(opened_folder(folder))
            for entry in differences:
                path, before = prefix + entry.name, entry.known.version if entry.known else None
                a_folder = stat.S_ISDIR(entry.stamp.mode) if entry.stamp else is_folder(before)
                plain = visible and entry.name not in doubtful
                gone_with_folder = entry.stamp is None and self.store.known(path) is None
                if gone_with_folder or not (plain or self.sees(path, folder=a_folder)):
                    continue
                if entry.stamp and self._is_linked_to_hidden(path, entry.stamp):
                    continue
                now = self._read(parent, entry.name, entry.stamp, before) if entry.stamp else None
                trusted &= now is None or now.stamp is not None
                seen[entry.name] = now
                if is_folder(before) and not (now and is_folder(now.version)):
                    for inner, version in self.store.forget_below(path).items():
                        if self.sees(inner, folder=is_folder(version)):
                            self._record(inner, version, None, None)
                if self._steps:
                    self._record(path, before, now.version if now else None, entry.stamp)
        return trusted

    def _is_linked_to_hidden(self, path: str, stamp: Stamp) -> bool:
        linked = self.mission.lease.hidden and stamp.nlink > 1 and stat.S_ISREG(stamp.mode)
        return bool(linked) and self._protected.of(path) is Protection.HIDDEN

    @cached_property
    def _protected(self) -> ProtectedFiles:
        return ProtectedFiles(self.mission.lease, self.checkpoint)

    def _read(self, parent: int | None, name: str, stamp: Stamp, before: Version | None) -> Known:
        if stat.S_ISDIR(stamp.mode):
            return Known(_packed(stamp), _version_of(stamp)._replace(size=0))
        # A second write within one tick of the file system's clock would leave the same stamp.
        tick = _FINE_TICK_NS if stamp.ctime_ns % 1_000_000 else _COARSE_TICK_NS
        recent = abs(time.time_ns() - stamp.ctime_ns) < tick
        content = self._content(parent, name, stamp) if parent is not None else None
        if (
            content is None
            and before
            and is_file(before)
            and before[1:3] == _version_of(stamp)[1:3]
        ):
            content = before.content  # Only the permission to read it has changed.
        return Known(None if recent else _packed(stamp), _version_of(stamp, content))

    def _content(self, parent: int, name: str, stamp: Stamp) -> str | None:
        try:
            if not stat.S_ISREG(stamp.mode):
                return os.readlink(name, dir_fd=parent) if stat.S_ISLNK(stamp.mode) else None
            descriptor = os.open(name, _READ_FLAGS, dir_fd=parent)
        except OSError:
            return None
        try:
            return self.store.keep(descriptor, stamp.size, self.checkpoint)
        except OSError as error:
            if error.errno != errno.EIO:  # One damaged file must not block every change.
                raise
            return None
        finally:
            os.close(descriptor)

    def _record(
        self, path: str, before: Version | None, after: Version | None, stamp: Stamp | None
    ) -> None:
        if before == after:
            return
        step = next((s for s in self._steps if self._made_by(s, path, after, stamp)), None)
        if step is None:
            return
        # A file that could not be seen before is not new, and undo must not remove it.
        if before or not (
            step.terms != self.terms or any(within(path, f) for f in self._unread_before)
        ):
            self.store.record(Edit(step.seq, path, before, after))

    def _made_by(
        self, step: TrackedStep, path: str, after: Version | None, stamp: Stamp | None
    ) -> bool:
        if step.targets is not None:
            # After a killed undo, anything but its own result is somebody's later work.
            if path not in step.targets:
                return False
            target = step.targets[path]
            if after is None or target is None:
                return after is None or is_folder(after)
            return is_folder(after) or after.content == target.content
        if not (step.covers(path) or path in step.folders_above):
            return False
        late = stamp is not None and stamp.ctime_ns > step.deadline_ns and not is_folder(after)
        return not late or _is_locked(self.store.folder / f"{step.seq}.lock")


def give_up_waiting() -> None:
    raise SnapshotError("The mission's snapshot is in use.")


def _is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return not try_lock(file)
    except FileNotFoundError:
        return False


def _version_of(stamp: Stamp, content: str | None = None) -> Version:
    return Version(stamp.mode, stamp.mtime_ns, stamp.size, content, stamp.uid, stamp.gid)


def _packed(stamp: tuple[int, ...]) -> bytes:
    return marshal.dumps(tuple(stamp), 2)


def _differs(known: Known | None, stamp: tuple[int, ...] | None) -> bool:
    return known.stamp != _packed(stamp) if known and stamp else bool(known or stamp)


def _large(difference: _Difference) -> bool:
    return difference.stamp is not None and difference.stamp.size > SMALL_FILE
