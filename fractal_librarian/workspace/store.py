"""The snapshot store: one private folder for each mission, under `snapshots/`.

`index.db` is SQLite, and has these tables:

    steps     each call or undo that could change a workspace, and whether it is still open
    history   what each step did to each path: the version before, and the version after
    contents  file contents by BLAKE3 hash; large ones are files beside the database
    known     the version that each path had when it was last seen
    folders   a hash of each folder's last listing, so that an unchanged folder costs one comparison

The first three are the record. The last two are needed only while a mission can still change
things, and `compact` drops them, along with every content that the history does not name.
"""

import fcntl
import io
import json
import os
import shutil
import sqlite3
import stat
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from blake3 import blake3

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.files import sync_path
from fractal_librarian.base.locks import try_lock
from fractal_librarian.base.paths import folders_above
from fractal_librarian.lease.terms import Duration, Size, Terms

FORMAT_VERSION = 1
SAVED_COUNT = "count"
"""A file that caches the number of changes until the next step opens."""

NO_SNAPSHOT = "no_snapshot"
"""The error code of a call that did nothing, because it could not use the store."""

SMALL_FILE = 256 * 1024
"""Contents up to this size go in the database, which is much faster than a file for each."""

_BLOCK = 2**20
_FICLONE = 0x40049409
_LOCK_POLL_SECONDS = 0.05
_SCHEMA = f"""
PRAGMA page_size = 16384;
BEGIN;
CREATE TABLE steps (seq INTEGER PRIMARY KEY, open INTEGER NOT NULL, step TEXT NOT NULL);
CREATE INDEX open_steps ON steps (seq) WHERE open;
CREATE TABLE history (id INTEGER PRIMARY KEY, step INTEGER, path BLOB, before TEXT, after TEXT);
CREATE INDEX history_by_step ON history (step);
CREATE TABLE contents (hash TEXT PRIMARY KEY, data BLOB);
CREATE TABLE known (
    folder BLOB, name BLOB, stamp BLOB, version TEXT, PRIMARY KEY (folder, name)
) WITHOUT ROWID;
CREATE TABLE folders (folder BLOB PRIMARY KEY, listing BLOB) WITHOUT ROWID;
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_AT_OR_BELOW = "folder = ?1 OR (folder >= ?2 AND folder < ?3)"


class SnapshotError(InputError):
    """A mission's snapshot cannot be read or written."""


class SnapshotLimits(Terms):
    max_size: Size = 10_000_000_000
    """For all missions together."""
    max_age: Duration = "30d"
    """How long after its last change an ended mission can be undone."""


class Version(NamedTuple):
    """What one path held at one time."""

    mode: int
    mtime_ns: int
    size: int
    content: str | None
    """A file's hash, or a link's target. None for an unreadable file, and for anything else."""
    uid: int
    gid: int


def is_folder(version: Version | None) -> bool:
    return version is not None and stat.S_ISDIR(version.mode)


def is_file(version: Version | None) -> bool:
    return version is not None and stat.S_ISREG(version.mode)


def alike(one: Version | None, other: Version | None) -> bool:
    """Compare versions, ignoring owners and a folder's time, which follows from its entries."""
    if one is None or other is None:
        return one is other
    return one.mode == other.mode and (is_folder(one) or one[1:4] == other[1:4])


class Edit(NamedTuple):
    """One row of the history. None means that the path did not exist."""

    step: int
    path: str
    before: Version | None
    after: Version | None


class Known(NamedTuple):
    stamp: bytes | None
    """The status with which `version` was read. None if the file must be read again."""
    version: Version


@dataclass(frozen=True)
class TrackedStep:
    """A call or an undo. While it is open, changes at or below its `paths` count as its own."""

    seq: int
    """Its entry in the journal."""
    paths: list[str]
    terms: str
    """Identifies what the lease let a scan see when the step began."""
    began_ns: int
    deadline_ns: int
    """If nobody sees the step end, it is assumed to have ended by then."""
    tool_use: str | None = None
    """The runtime's id for a hooked tool call."""
    targets: dict[str, Version | None] | None = None
    """For an undo, the version that it will give each path."""
    locked: Collection[int] = ()
    """The inodes that this account could not read when the step began."""

    def covers(self, path: str) -> bool:
        return not self._path_set.isdisjoint((path, *folders_above(path), "/"))

    @cached_property
    def folders_above(self) -> set[str]:
        """The folders that the step may create, or whose times it may change."""
        return {folder for path in self.paths for folder in folders_above(path)}

    @cached_property
    def _path_set(self) -> set[str]:
        return set(self.paths)


@dataclass(frozen=True)
class Snapshots:
    """The folder that holds every mission's store."""

    folder: Path
    limits: SnapshotLimits

    @classmethod
    def at(cls, state_folder: Path, limits: SnapshotLimits | None = None) -> Self:
        return cls(state_folder / "snapshots", limits or SnapshotLimits())

    def missions(self) -> list[str]:
        return [index.parent.name for index in self.folder.glob("*/index.db")]

    def has(self, mission: str) -> bool:
        return (self.folder / mission / "index.db").exists()

    def room(self) -> int:
        """Return how many more bytes may be stored. Half of the free space is always left."""
        used = 0
        for folder, _, names in os.walk(self.folder):
            for name in names:
                with suppress(FileNotFoundError):
                    used += os.lstat(f"{folder}/{name}").st_size
        existing = next(path for path in (self.folder, *self.folder.parents) if path.exists())
        return max(min(self.limits.max_size - used, shutil.disk_usage(existing).free // 2), 0)

    @contextmanager
    def open(
        self, mission: str, waiting: Callable[[], None] = lambda: None
    ) -> Iterator["MissionStore"]:
        """Lock and open a mission's store. `waiting` is called while another has it, and may raise.

        What was written is committed even after an error, so an interrupted snapshot can go on.
        """
        folder = self.folder / mission
        self.folder.mkdir(mode=0o700, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            while not try_lock(lock, _LOCK_POLL_SECONDS):
                waiting()
            os.close(os.open(folder / "index.db", os.O_CREAT | os.O_RDONLY, 0o600))
            with closing(sqlite3.connect(folder / "index.db")) as connection:
                store = MissionStore(self, folder, connection)
                try:
                    yield store
                finally:
                    store.commit()
        except sqlite3.Error as error:
            raise SnapshotError(f"The snapshot in {folder} cannot be used: {error}.") from error
        finally:
            os.close(lock)


class MissionStore:
    def __init__(self, snapshots: Snapshots, folder: Path, connection: sqlite3.Connection) -> None:
        self.folder = folder
        self._snapshots = snapshots
        self._db = connection
        self._added = 0
        self._new_files = False
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise SnapshotError(f"A newer librarian wrote {folder}. Upgrade this one.")
        if not version:
            connection.executescript(_SCHEMA)
        # A deleted content needs no overwriting, and SQLite would write each page twice for it.
        connection.execute("PRAGMA secure_delete = OFF")
        # New contents would push the index of hashes, which is written at random, out of 2 MB.
        connection.execute("PRAGMA cache_size = -16000")

    def commit(self) -> None:
        """Sync to disk. The names of large contents go first, since the database refers to them."""
        if self._new_files:
            sync_path(self.folder)
            self._new_files = False
        self._db.commit()

    # Contents

    def keep(self, descriptor: int, size: int, checkpoint: Callable[[], None]) -> str:
        """Return the hash of an open file, and store its content if there is room."""
        if size <= SMALL_FILE and len(data := os.read(descriptor, size + 1)) == size:
            digest = blake3(data).hexdigest()
            if self._added + size <= self._room:
                added = self._db.execute(
                    "INSERT OR IGNORE INTO contents VALUES (?, ?)", (digest, data)
                )
                self._added += size * added.rowcount
            return digest
        with open(descriptor, "rb", closefd=False) as file:
            digest = hash_file(file, checkpoint)
            if self.holds(digest) or self._added + size > self._room:
                return digest
            return self._keep_large(file, checkpoint)

    def _keep_large(self, file: BinaryIO, checkpoint: Callable[[], None]) -> str:
        staged = self.folder / "partial"
        try:
            with open(staged, "w+b", opener=lambda p, flags: os.open(p, flags, 0o600)) as copy:
                # Hash the copy itself, since the file may have changed since it was hashed.
                cloned = _reflink(file, copy)
                digest = hash_file(copy if cloned else file, checkpoint, None if cloned else copy)
                copy.flush()
                os.fsync(copy.fileno())
                self._added += copy.tell()
            staged.replace(self.folder / digest)
        finally:
            staged.unlink(missing_ok=True)
        self._new_files = True
        self._db.execute("INSERT OR IGNORE INTO contents VALUES (?, NULL)", (digest,))
        return digest

    @cached_property
    def _room(self) -> int:
        return self._snapshots.room()

    def holds(self, digest: str | None) -> bool:
        return bool(self._db.execute("SELECT 1 FROM contents WHERE hash = ?", (digest,)).fetchone())

    def read(self, digest: str) -> BinaryIO:
        """Open a content that the store holds."""
        (data,) = self._db.execute("SELECT data FROM contents WHERE hash = ?", (digest,)).fetchone()
        return (self.folder / digest).open("rb") if data is None else io.BytesIO(data)

    # What was last seen

    def known(self, path: str) -> Known | None:
        query = "SELECT stamp, version FROM known WHERE folder = ? AND name = ?"
        row = self._db.execute(query, os.path.split(os.fsencode(path))).fetchone()
        return Known(row[0], Version(*json.loads(row[1]))) if row else None

    def known_in(self, folder: str) -> dict[str, Known]:
        """Return the entries of one folder, by name."""
        query = "SELECT name, stamp, version FROM known WHERE folder = ?"
        rows = self._db.execute(query, (os.fsencode(folder),))
        return {os.fsdecode(name): Known(stamp, Version(*json.loads(v))) for name, stamp, v in rows}

    def remember(self, folder: str, entries: Mapping[str, Known | None]) -> None:
        """Store some entries of one folder, by name. None forgets an entry."""
        above = os.fsencode(folder)
        gone = [(above, os.fsencode(name)) for name, known in entries.items() if known is None]
        rows = [
            (above, os.fsencode(name), known.stamp, json.dumps(known.version))
            for name, known in entries.items()
            if known
        ]
        self._db.executemany("DELETE FROM known WHERE folder = ? AND name = ?", gone)
        self._db.executemany("REPLACE INTO known VALUES (?, ?, ?, ?)", rows)

    def forget_below(self, folder: str) -> dict[str, Version]:
        """Forget everything in a folder, at any depth. Return it by path."""
        top = os.fsencode(folder)
        bounds = (top, top + b"/", top + b"0")  # "0" follows "/"
        query = f"SELECT folder, name, version FROM known WHERE {_AT_OR_BELOW}"
        rows = self._db.execute(query, bounds).fetchall()
        self._db.execute(f"DELETE FROM known WHERE {_AT_OR_BELOW}", bounds)
        self._db.execute(f"DELETE FROM folders WHERE {_AT_OR_BELOW}", bounds)
        return {os.fsdecode(b"/".join(row[:2])): Version(*json.loads(row[2])) for row in rows}

    def listings(self, folder: str) -> dict[str, bytes]:
        """Return the stored hash of each listing at or below a folder."""
        top = os.fsencode(folder)
        query = f"SELECT folder, listing FROM folders WHERE {_AT_OR_BELOW}"
        rows = self._db.execute(query, (top, top + b"/", top + b"0"))
        return {os.fsdecode(path): listing for path, listing in rows}

    def set_listing(self, folder: str, listing: bytes | None) -> None:
        if listing is None:
            self._db.execute("DELETE FROM folders WHERE folder = ?", (os.fsencode(folder),))
        else:
            self._db.execute("REPLACE INTO folders VALUES (?, ?)", (os.fsencode(folder), listing))

    # Steps and history

    def open_step(self, step: TrackedStep) -> None:
        stored = {each.name: getattr(step, each.name) for each in fields(step)}
        self._db.execute("REPLACE INTO steps VALUES (?, 1, ?)", (step.seq, json.dumps(stored)))
        (self.folder / "compacted").unlink(missing_ok=True)
        (self.folder / SAVED_COUNT).unlink(missing_ok=True)
        (self.folder / "last-change").touch(0o600)

    def close_step(self, seq: int) -> None:
        self._db.execute("UPDATE steps SET open = 0 WHERE seq = ?", (seq,))

    def first_step(self) -> int | None:
        first: int | None = self._db.execute("SELECT min(seq) FROM steps").fetchone()[0]
        return first

    def began_ns(self, seq: int) -> int:
        (text,) = self._db.execute("SELECT step FROM steps WHERE seq = ?", (seq,)).fetchone()
        return int(json.loads(text)["began_ns"])

    def open_steps(self) -> list[TrackedStep]:
        """Return the open steps, newest first."""
        steps = []
        for (text,) in self._db.execute("SELECT step FROM steps WHERE open ORDER BY seq DESC"):
            stored = json.loads(text)
            if targets := stored["targets"]:
                stored["targets"] = {path: v and Version(*v) for path, v in targets.items()}
            steps.append(TrackedStep(**stored))
        return steps

    def record(self, edit: Edit) -> None:
        row = (edit.step, os.fsencode(edit.path), json.dumps(edit.before), json.dumps(edit.after))
        self._db.execute("INSERT INTO history VALUES (NULL, ?, ?, ?, ?)", row)

    def history(self, step: int | None = None) -> list[Edit]:
        """Return the edits of one step, or of all, oldest first."""
        where, values = ("", ()) if step is None else ("WHERE step = ?", (step,))
        query = f"SELECT step, path, before, after FROM history {where} ORDER BY id"
        return [
            Edit(seq, os.fsdecode(path), _version(before), _version(after))
            for seq, path, before, after in self._db.execute(query, values)
        ]

    def compact(self) -> None:
        """Keep only what undo needs. A later change starts a new snapshot."""
        versions: Iterable[Version | None] = (v for edit in self.history() for v in edit[2:])
        needed = {version.content for version in versions if version}
        stored = {digest for (digest,) in self._db.execute("SELECT hash FROM contents")}
        self._db.executemany("DELETE FROM contents WHERE hash = ?", zip(stored - needed))
        self._db.execute("DELETE FROM known")
        self._db.execute("DELETE FROM folders")
        self.commit()
        for path in self.folder.iterdir():
            if path.name not in ("index.db", "last-change") and path.name not in needed:
                path.unlink()
        self._db.execute("VACUUM")
        (self.folder / "compacted").touch(0o600)


def hash_file(file: BinaryIO, checkpoint: Callable[[], None], copy: BinaryIO | None = None) -> str:
    """Hash a whole file, and write it to `copy` if that is given."""
    hasher = blake3()
    file.seek(0)
    while block := file.read(_BLOCK):
        checkpoint()
        hasher.update(block)
        if copy:
            copy.write(block)
    return hasher.hexdigest()


def _reflink(source: BinaryIO, copy: BinaryIO) -> bool:
    """Share the source's blocks with the copy. Return False if the file system cannot."""
    if sys.platform == "linux":
        with suppress(OSError):
            fcntl.ioctl(copy, _FICLONE, source.fileno())
            return True
    return False


def _version(text: str) -> Version | None:
    return Version(*stored) if (stored := json.loads(text)) else None
