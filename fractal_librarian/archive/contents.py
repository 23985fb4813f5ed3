"""Keep the index in step with the files in the archive, including files that others put there.

Listing names is cheap, so every command does it. Files with unknown names are hashed, which finds
an existing library and copies that the owner moved. Changed bytes under a known name are found when
a check reads them back.
"""

import errno
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field

from fractal_librarian.archive import disk
from fractal_librarian.archive.errors import ErrorStreak, reason_of
from fractal_librarian.archive.folders import (
    EntryType,
    FolderEntries,
    identity_in,
    join,
    stamp_of,
    walk,
)
from fractal_librarian.archive.index import ArchiveIndex
from fractal_librarian.archive.records import (
    AUDIT,
    BROWSER_FILES,
    SYSTEM_FOLDERS,
    TEMPORARY_FOLDERS,
    UNSUPPORTED,
)
from fractal_librarian.archive.supervisor import PhaseCounter

HARD_LINK = "It is a hard link to the original, which is not a copy"


@dataclass
class DestinationListing:
    """The archive's folders, and the system files and folders that were ignored."""

    folders: set[str] = field(default_factory=set)
    ignored: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class StoredFile:
    """A file that was just read. If it cannot count as a copy, `failure` says why."""

    path: str
    hash: bytes | None = None
    stamp: str | None = None
    failure: str | None = None


def list_destination(index: ArchiveIndex) -> DestinationListing:
    """Remove missing files from the index, and add new ones without hashing them."""
    destination, listing = index.archive.folder, DestinationListing()
    phase = PhaseCounter(index.archive.supervisor, "listing the archive")

    def is_entered(path: str) -> bool:
        name = path.rpartition("/")[2]
        if path.casefold() == AUDIT or destination.fenced(path):
            return False
        temporary = name in SYSTEM_FOLDERS or TEMPORARY_FOLDERS.fullmatch(name)
        # Under `_unsupported`, such a folder was copied from a source.
        if temporary and not path.startswith(f"{UNSUPPORTED}/"):
            listing.ignored.append(path)
            return False
        return True

    for folder, entries in walk(destination.scan, is_entered):
        listing.folders.add(folder)
        _compare(index, folder, {} if isinstance(entries, OSError) else entries, listing)
        phase.step(1 if isinstance(entries, OSError) else len(entries))
    for (key,) in index.execute("SELECT DISTINCT folder FROM stored").fetchall():
        if os.fsdecode(key) not in listing.folders:
            _compare(index, os.fsdecode(key), {}, listing)
    return listing


def hash_new_files(index: ArchiveIndex) -> None:
    """Hash each file of the destination that has no hash in the index."""
    index.working_table("unhashed", "(path)")
    total = index.execute(
        "INSERT INTO unhashed SELECT path FROM stored WHERE hash IS NULL"
    ).rowcount
    if total:
        phase = PhaseCounter(index.archive.supervisor, "indexing the archive", total)
        stamps = index.execute("SELECT stamp FROM files WHERE NOT gone AND stamp NOT NULL")
        rows = ((identity_in(stamp),) for (stamp,) in stamps)
        index.executemany("INSERT OR IGNORE INTO originals VALUES (?)", rows)
        paths = (os.fsdecode(path) for (path,) in index.execute("SELECT path FROM unhashed"))
        for _ in read_stored(index, paths, phase.tick):
            phase.step()


def read_stored(
    index: ArchiveIndex, paths: Iterable[str], tick: Callable[[], None]
) -> Iterator[StoredFile]:
    """Hash these files from the disk, bypassing the cache, and correct the index.

    The caller must fill the table `originals` with the identities of the sources' files.
    """
    destination = index.archive.folder
    streak = ErrorStreak(destination.path)
    with closing(disk.opened_uncached(paths, destination.open)) as files:
        for path, file in files:
            read = _read(index, path, file, tick)
            known = index.value("SELECT hash FROM stored WHERE path = ?", os.fsencode(path))
            if known != read.hash:
                index.log_found(path, read.hash)
            streak.note(io_error=known is not None and read.failure == os.strerror(errno.EIO))
            yield read


def _read(
    index: ArchiveIndex, path: str, file: int | OSError, tick: Callable[[], None]
) -> StoredFile:
    if isinstance(file, OSError):
        return StoredFile(path, failure=reason_of(file))
    try:
        stamp = stamp_of(os.fstat(file))  # Taken first, so that a change during the read shows.
        if index.value("SELECT 1 FROM originals WHERE identity = ?", identity_in(stamp)):
            return StoredFile(path, failure=HARD_LINK)
        return StoredFile(path, disk.hash_rest(file, tick), stamp)
    except OSError as error:
        return StoredFile(path, failure=reason_of(error))


def _compare(
    index: ArchiveIndex, folder: str, entries: FolderEntries, listing: DestinationListing
) -> None:
    rows = index.execute("SELECT path FROM stored WHERE folder = ?", (os.fsencode(folder),))
    known = {os.fsdecode(path) for (path,) in rows}
    there = {join(folder, name) for name, type_ in entries.items() if type_ is not EntryType.FOLDER}
    for path in known - there:
        index.remove_name(path)
    for path in sorted(there - known):
        if path.rpartition("/")[2] in BROWSER_FILES or path.casefold() == AUDIT:
            listing.ignored.append(path)
        else:
            index.add_name(path)
