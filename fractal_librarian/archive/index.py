"""An SQLite index of the logs, which keeps memory use constant and makes a rerun fast.

Every `log_*` method appends to a log first and then updates the tables. A rebuild replays the logs
through the same statements, so the index never holds anything that the logs do not.

A command works on a private copy in a local temporary file. SQLite therefore never runs over a
network share, and a read-only or full archive can still be checked. A command that finishes saves
its copy as `_audit/index.sqlite`, with a seal: the file's hash, and the size and time of every log.
If the seal does not match, for example after a crash, the index is rebuilt.
"""

import os
import shutil
import sqlite3
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from os import fsdecode, fsencode
from typing import IO, Any

import msgspec
from blake3 import blake3
from msgspec.structs import replace

from fractal_librarian.archive import audit, disk
from fractal_librarian.archive.audit import Archive, SourceRun
from fractal_librarian.archive.errors import no_working_space
from fractal_librarian.archive.folders import folded, scratch_folder
from fractal_librarian.archive.media import DateSource
from fractal_librarian.archive.records import (
    BROWSER_FILES,
    NEVER_READ,
    NO_HINTS,
    CopyRecord,
    DateClass,
    DateHints,
    FoundFile,
    Observation,
    OwnerDate,
    PlannedMove,
    encode,
)
from fractal_librarian.archive.supervisor import PhaseCounter

_FILE, _SEAL = "index.sqlite", "index.seal"
_SEALED = (audit.OBSERVATIONS, audit.COPIES, audit.MANIFEST, audit.SAMPLES, audit.SUMMARY)
_CACHE_KIB = 16_000
_BATCH = 5000

# Paths are bytes, and hashes are 32 bytes. `mtime_ns` is text, because it can overflow an integer.
_SCHEMA = """
-- The latest observation of each path of each run, and the contents that a path had before.
CREATE TABLE files (
    id INTEGER PRIMARY KEY, run, folder, path, class, size, hash, format, width, height, taken,
    date_source, date_tag, conflicts, mtime, mtime_ns, reason, gone, stamp, reader, hints,
    UNIQUE (run, folder, path)
);
CREATE TABLE former (run, path, hash, PRIMARY KEY (run, path, hash)) WITHOUT ROWID;

-- The copy logs: what the destination should hold.
CREATE TABLE copies (
    hash, run, path, destination, adopted, at, UNIQUE (hash, run, path, destination)
);

-- The dates that the owner gave. The last row for a hash is in force.
CREATE TABLE owner_dates (hash, taken);
CREATE INDEX owner_dates_by_hash ON owner_dates (hash);

-- The content index: what it does hold. `hash` is null for what cannot serve as a copy, `key` is
-- the folded path, and `found` says that the row comes from found.jsonl.
CREATE TABLE stored (path PRIMARY KEY, folder, key, hash, found) WITHOUT ROWID;
CREATE INDEX stored_by_folder ON stored (folder);
CREATE INDEX stored_by_key ON stored (key);
CREATE INDEX stored_by_hash ON stored (hash, found);

-- The plan. A file with no row in `places` has yet to be planned. `redated` holds the dates that
-- come from a file's name, a companion or the owner. A group's `leader` is the file that dates it.
CREATE TABLE groups (file INTEGER PRIMARY KEY, leader, sidecar);
CREATE INDEX groups_by_leader ON groups (leader);
CREATE TABLE places (file INTEGER PRIMARY KEY, destination, placement, first_path, first_run);
CREATE TABLE redated (
    file INTEGER PRIMARY KEY, class, taken, date_source, date_tag, conflicts, date_file, reason
);

CREATE TRIGGER file_changed AFTER UPDATE ON files
WHEN (old.hash, old.class, old.taken, old.reason, old.gone, old.reader)
    IS NOT (new.hash, new.class, new.taken, new.reason, new.gone, new.reader)
BEGIN
    INSERT INTO former SELECT old.run, old.path, old.hash
        WHERE old.hash NOT NULL AND old.hash IS NOT new.hash ON CONFLICT DO NOTHING;
    DELETE FROM places WHERE file = old.id;
END;
"""
COLUMNS = (
    "files.path, files.class, size, files.hash, format, width, height, files.taken, "
    "files.date_source, files.date_tag, files.conflicts, mtime, mtime_ns, files.reason, gone, "
    "stamp, reader, hints"
)
"""The columns of `files` that `observation_of` takes."""
_NAMES = COLUMNS.replace("files.", "")
_OBSERVE = f"""
INSERT INTO files (run, folder, {_NAMES}) VALUES ({", ".join("?" * 20)})
ON CONFLICT DO UPDATE SET ({_NAMES}) = (excluded.{_NAMES.replace(", ", ", excluded.")})
"""
_TAKE_COPY = "DELETE FROM copies WHERE (hash, run, path, destination) = (?, ?, ?, ?) RETURNING at"
_UNSTORED = """
SELECT path, hash, max(present), max(copied) FROM (
    SELECT path, hash, NOT gone AS present, 0 AS copied FROM files WHERE run = :run
    UNION ALL SELECT path, hash, 0, 0 FROM former WHERE run = :run
    UNION ALL SELECT path, hash, 0, 1 FROM copies WHERE run = :run
) AS seen
WHERE hash NOT NULL AND NOT EXISTS (SELECT 1 FROM stored WHERE stored.hash = seen.hash)
  AND hash NOT IN ({except_hashes})
GROUP BY path, hash
"""
_CLASSES = {str(each): each for each in DateClass}
_DATE_SOURCES = {str(each): each for each in DateSource}


@dataclass(frozen=True, slots=True)
class UnstoredContent:
    """Content that a run has seen and the archive does not have.

    `present` means that the path held it at the last classify, and `copied` that the run once
    stored it.
    """

    path: str
    hash: bytes
    present: bool
    copied: bool


class ArchiveIndex:
    """`changed` means that the plan may be outdated. `damaged` lists unreadable log lines."""

    def __init__(
        self, archive: Archive, connection: sqlite3.Connection, file: IO[bytes], rebuild: bool
    ) -> None:
        self.archive = archive
        self.changed = False
        self.damaged: list[tuple[str, str]] = []
        self.execute, self.executemany = connection.execute, connection.executemany
        self._file = file
        self._saved_state = logs_digest(archive)
        loaded = not rebuild and _load(archive, self._saved_state, file)
        for schema in ("main", "temp"):
            connection.executescript(
                f"PRAGMA {schema}.journal_mode = OFF; PRAGMA {schema}.synchronous = OFF;"
                f"PRAGMA {schema}.cache_size = -{_CACHE_KIB};"
            )
        connection.executescript(f"{'' if loaded else _SCHEMA} BEGIN")
        self.working_table("originals", "(identity PRIMARY KEY) WITHOUT ROWID")
        if not loaded:
            self._rebuild()

    def value(self, query: str, *parameters: object) -> Any:
        """Return the first column of the first row, or None."""
        row = self.execute(query, parameters).fetchone()
        return row and row[0]

    def working_table(self, name: str, definition: str) -> None:
        """Make an empty table that is not saved."""
        self.execute(f"CREATE TEMP TABLE IF NOT EXISTS {name} {definition}")
        self.execute(f"DELETE FROM {name}")

    def observation(self, run: SourceRun, path: str) -> Observation | None:
        """Return the latest observation of a path, or None if it has left the source."""
        key = fsencode(path)
        query = f"SELECT {COLUMNS} FROM files WHERE (run, folder, path) = (?, ?, ?) AND NOT gone"
        row = self.execute(query, (run.name, key.rpartition(b"/")[0], key)).fetchone()
        return observation_of(row) if row else None

    def observations(self, run: SourceRun, condition: str) -> Iterator[Observation]:
        """Return the observations that match an SQL condition and are still in the source."""
        query = f"SELECT {COLUMNS} FROM files WHERE run = ? AND NOT gone AND {condition}"
        return map(observation_of, self.execute(f"{query} ORDER BY folder, path", (run.name,)))

    def unreadable(self, run: SourceRun) -> list[Observation]:
        return list(self.observations(run, "class = 'unreadable'"))

    def unstored(self, run: SourceRun, except_hashes: str = "") -> Iterator[UnstoredContent]:
        """Yield what the run must still store, except the hashes that a query selects.

        An excluded path need not be stored, unless it was copied before.
        """
        query = _UNSTORED.format(except_hashes=except_hashes)
        for key, content, present, copied in self.execute(query, {"run": run.name}):
            path = fsdecode(key)
            if content in run.waived_contents or path.rpartition("/")[2] in BROWSER_FILES:
                continue
            if copied or not run.excludes(path):
                yield UnstoredContent(path, content, bool(present), bool(copied))

    def lost(self, run: SourceRun) -> Iterator[UnstoredContent]:
        """Yield what the run must store but no source held at its last classify."""
        if self.value("SELECT 1 FROM files WHERE gone UNION ALL SELECT 1 FROM former LIMIT 1"):
            unreadable = {seen.path for seen in self.unreadable(run)}
            anywhere = "SELECT hash FROM files WHERE NOT gone AND hash NOT NULL"
            yield from (u for u in self.unstored(run, anywhere) if u.path not in unreadable)

    def log_observations(
        self, run: SourceRun, seen: Sequence[Observation], *, sync: bool = True
    ) -> None:
        if seen:
            if not self.archive.dry_run:
                run.append(audit.OBSERVATIONS, b"".join(map(encode, seen)), sync=sync)
            self._observe(run, seen)

    def log_gone(self, run: SourceRun, condition: str) -> None:
        """Record that the files which meet a condition in SQL have left the source."""
        self.working_table("leaving", "(id INTEGER PRIMARY KEY)")
        query = f"SELECT id FROM files WHERE run = ? AND NOT gone AND {condition}"
        self.execute(f"INSERT INTO leaving {query}", (run.name,))
        rows = self.execute(f"SELECT {COLUMNS} FROM leaving CROSS JOIN files USING (id)")
        while some := rows.fetchmany(_BATCH):
            self.log_observations(run, [replace(observation_of(row), gone=True) for row in some])

    def log_never_read(self, run: SourceRun, unreadable: Iterable[Observation]) -> None:
        """Record that these unreadable files have left the source, and so are lost."""
        self.log_observations(run, [replace(u, reason=NEVER_READ, gone=True) for u in unreadable])

    def log_copies(self, run: SourceRun, copies: Sequence[CopyRecord]) -> None:
        run.append(audit.COPIES, b"".join(map(encode, copies)))
        self._copy(run, copies)
        self._store_copies((fsencode(c.destination), bytes.fromhex(c.blake3)) for c in copies)

    def log_moves(self, moves: Sequence[PlannedMove]) -> None:
        """Record renames in the log of each run that has the copy, or else in found.jsonl."""
        lines, at = defaultdict[str, list[CopyRecord]](list), audit.now()
        query = "SELECT run, path FROM copies WHERE hash = ? AND destination = ?"
        for move in moves:
            content, status = bytes.fromhex(move.blake3), self.archive.folder.stat(move.destination)
            logged = self.execute(query, (content, fsencode(move.path))).fetchall()
            self.remove_name(move.path)
            if logged:
                self.remove_name(move.destination)
            elif not self.value(query, content, fsencode(move.destination)):
                self.log_found(move.destination, content, moved_from=move.path)
            for name, path in logged:
                lines[name].append(
                    CopyRecord(
                        path=fsdecode(path),
                        destination=move.destination,
                        size=status.st_size if status else 0,
                        blake3=move.blake3,
                        at=at,
                        moved_from=move.path,
                    )
                )
        for run in self.archive.runs:
            if run.name in lines:
                self.log_copies(run, lines[run.name])

    def log_dates(self, dates: Sequence[OwnerDate]) -> None:
        if dates:
            self.archive.audit.append(audit.DATES, b"".join(map(encode, dates)))
            self._date(dates)
            self.forget_plan("hash IN (SELECT hash FROM owner_dates)")

    def owner_date(self, contents: Iterable[bytes]) -> str | None:
        """Return the date that the owner last gave to any of these contents."""
        query = "SELECT rowid, taken FROM owner_dates WHERE hash = ?"
        given = [row for content in contents for row in self.execute(query, (content,))]
        return str(max(given)[1]) if given else None

    def forget_plan(self, condition: str = "TRUE") -> None:
        """Have the files that meet a condition in SQL planned again. Copies keep their places."""
        self.execute(f"DELETE FROM places WHERE file IN (SELECT id FROM files WHERE {condition})")
        self.changed = True

    def log_found(self, path: str, content: bytes | None, moved_from: str | None = None) -> None:
        """Record the hash of a file in the archive.

        If the line is lost, the file is hashed again.
        """
        found = FoundFile(
            path=path, blake3=content.hex() if content else None, moved_from=moved_from
        )
        self._append_found(found)
        self._store(path, content, found=True)

    def add_name(self, path: str) -> None:
        """Add a file in the archive that has not been hashed yet."""
        self._store(path, None, found=False)

    def remove_name(self, path: str) -> None:
        if self.value("SELECT found FROM stored WHERE path = ?", fsencode(path)):
            self._append_found(FoundFile(path=path, gone=True))
        self.execute("DELETE FROM stored WHERE path = ?", (fsencode(path),))
        self.changed = True

    def save(self) -> None:
        """Keep the index for the next command. The plan must be up to date."""
        state = logs_digest(self.archive)
        if state == self._saved_state and not self.changed:
            return
        self.execute("COMMIT")
        self.execute("BEGIN")
        files = self.archive.audit
        try:
            self._file.seek(0)
            with files.create(_FILE) as saved:
                shutil.copyfileobj(self._file, saved, disk.CHUNK)
            with files.create(_SEAL) as seal:
                seal.write(_seal(state, self._file))
        except OSError:
            discard_saved_index(self.archive)
        self._saved_state, self.changed = state, False

    def _rebuild(self) -> None:
        step = PhaseCounter(self.archive.supervisor, "loading", stride=1024).step
        for run in self.archive.runs:
            seen = run.read(audit.OBSERVATIONS, Observation, self.damaged)
            while observations := list(islice(seen, _BATCH)):
                self._observe(run, observations)
                step(len(observations))
            logged = run.read(audit.COPIES, CopyRecord, self.damaged)
            while copies := list(islice(logged, _BATCH)):
                self._copy(run, copies)
                step(len(copies))
        self._store_copies(self.execute("SELECT destination, hash FROM copies ORDER BY rowid"))
        self._date(self.archive.audit.read(audit.DATES, OwnerDate, self.damaged))
        self.working_table("found", "(path PRIMARY KEY, hash, gone) WITHOUT ROWID")
        for found in self.archive.audit.read(audit.FOUND, FoundFile):
            row = fsencode(found.path), found.blake3 and bytes.fromhex(found.blake3), found.gone
            self.execute("REPLACE INTO found VALUES (?, ?, ?)", row)
        for path, content in self.execute("SELECT path, hash FROM found WHERE NOT gone"):
            self._store(fsdecode(path), content, found=True)
            step()
        self.changed = True

    def _observe(self, run: SourceRun, seen: Sequence[Observation]) -> None:
        self.executemany(_OBSERVE, (_row_of(run.name, each) for each in seen))
        # A file that was never read has no hash. A placeholder lets it be reported and waived.
        never_read = ((fsencode(u.path), u.stamp) for u in seen if u.reason == NEVER_READ)
        rows = ((run.name, row[0], blake3(ascii(row).encode()).digest()) for row in never_read)
        self.executemany("INSERT OR IGNORE INTO former VALUES (?, ?, ?)", rows)
        self.changed = True

    def _copy(self, run: SourceRun, copies: Sequence[CopyRecord]) -> None:
        def row(copy: CopyRecord) -> tuple[object, ...]:
            key, at = (bytes.fromhex(copy.blake3), run.name, fsencode(copy.path)), copy.at
            if copy.moved_from:  # A rename reads nothing, so the copy keeps its time.
                at = self.value(_TAKE_COPY, *key, fsencode(copy.moved_from)) or at
            return *key, fsencode(copy.destination), int(copy.adopted), at

        self.executemany("REPLACE INTO copies VALUES (?, ?, ?, ?, ?, ?)", map(row, copies))

    def _store_copies(self, copies: Iterable[tuple[bytes, bytes]]) -> None:
        self.executemany(
            "INSERT INTO stored VALUES (?, ?, ?, ?, 0) "
            "ON CONFLICT DO UPDATE SET hash = excluded.hash",
            ((p, p.rpartition(b"/")[0], folded(fsdecode(p)), content) for p, content in copies),
        )

    def _date(self, dates: Iterable[OwnerDate]) -> None:
        rows = ((bytes.fromhex(date.blake3), date.taken) for date in dates)
        self.executemany("INSERT INTO owner_dates VALUES (?, ?)", rows)

    def _store(self, path: str, content: bytes | None, *, found: bool) -> None:
        key = fsencode(path)
        row = key, key.rpartition(b"/")[0], folded(path), content, int(found)
        self.execute("REPLACE INTO stored VALUES (?, ?, ?, ?, ?)", row)
        self.changed = True

    def _append_found(self, found: FoundFile) -> None:
        if not (self.archive.read_only or self.archive.dry_run):
            with self.archive.if_writable():
                self.archive.audit.append(audit.FOUND, encode(found), sync=False)


@contextmanager
def open_index(archive: Archive, *, rebuild: bool = False) -> Iterator[ArchiveIndex]:
    """Load the saved index, or rebuild it if its seal does not match or `rebuild` is set."""
    # The file is unlinked at once, so a killed process leaves nothing.
    try:
        descriptor, name = tempfile.mkstemp(prefix="librarian-index-", dir=scratch_folder())
    except OSError as error:
        raise no_working_space(error) from error
    with (
        open(descriptor, "r+b", buffering=0) as file,
        closing(sqlite3.connect(name, isolation_level=None)) as connection,
    ):
        os.unlink(name)
        yield ArchiveIndex(archive, connection, file, rebuild)


def discard_saved_index(archive: Archive) -> None:
    """Make the next command rebuild the index, and with it every manifest."""
    with suppress(OSError):
        archive.audit.remove(_SEAL)
        archive.audit.remove(_FILE)


def logs_digest(archive: Archive) -> str:
    """Return a hash that changes whenever a log, a manifest or the schema changes."""
    paths = [run.path(file) for run in archive.runs for file in _SEALED]
    paths += map(archive.audit.path, (audit.FOUND, audit.DATES, audit.LAYOUT))
    statuses = {path: archive.folder.stat(path) for path in paths}
    state = [(p, status.st_size, status.st_mtime_ns) for p, status in statuses.items() if status]
    return blake3(f"{_SCHEMA}{state}".encode()).hexdigest()


def observation_of(row: Sequence[Any]) -> Observation:
    """Build an observation from the values of `COLUMNS`."""
    hints = msgspec.json.decode(row[17], type=DateHints) if row[17] else NO_HINTS
    return Observation(**described_by(row), stamp=row[15], reader=row[16], hints=hints)


def described_by(row: Sequence[Any]) -> dict[str, Any]:
    """Return the fields of a FileDescription from the values of `COLUMNS`."""
    return {
        "path": fsdecode(row[0]),
        "class_": _CLASSES[row[1]],
        "size": row[2],
        "blake3": row[3] and row[3].hex(),
        "format": row[4],
        "width": row[5],
        "height": row[6],
        "taken": row[7],
        "date_source": _DATE_SOURCES.get(row[8]),
        "date_tag": row[9],
        "conflicts": tuple(row[10].split("\0")) if row[10] else (),
        "mtime": row[11],
        "mtime_ns": None if row[12] is None else int(row[12]),
        "reason": row[13],
        "gone": bool(row[14]),
    }


def _row_of(run: str, seen: Observation) -> tuple[object, ...]:
    path = fsencode(seen.path)
    return (
        *(run, path.rpartition(b"/")[0], path, str(seen.class_), seen.size),
        *(seen.blake3 and bytes.fromhex(seen.blake3), seen.format),
        *(_plausible(seen.width), _plausible(seen.height), seen.taken),
        *(seen.date_source and str(seen.date_source), seen.date_tag, "\0".join(seen.conflicts)),
        *(seen.mtime, None if seen.mtime_ns is None else str(seen.mtime_ns)),
        *(seen.reason, int(seen.gone), seen.stamp, min(max(seen.reader, 0), 1 << 31)),
        None if seen.hints == NO_HINTS else msgspec.json.encode(seen.hints),
    )


def _plausible(pixels: int | None) -> int | None:
    return pixels if pixels and 0 < pixels < 1 << 63 else None


def _load(archive: Archive, state: str, file: IO[bytes]) -> bool:
    files = archive.audit
    with suppress(OSError):
        if (seal := next(files.lines(_SEAL), b"")).startswith(state.encode()):
            with open(archive.folder.open(files.path(_FILE)), "rb") as saved:
                shutil.copyfileobj(saved, file, disk.CHUNK)
            if seal == _seal(state, file):
                return True
    file.truncate(0)
    return False


def _seal(state: str, file: IO[bytes]) -> bytes:
    file.seek(0)
    return f"{state} {disk.hash_rest(file.fileno(), lambda: None).hex()}\n".encode()
