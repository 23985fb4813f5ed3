"""Rename the copy of a sidecar that was edited since, so that the new version can take its name.

Editors find a sidecar only by its photo's name. The old version stays beside it, with a suffix.
If an edit is undone, the earlier version is stored already, and is renamed back.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from fractal_librarian.archive.audit import SourceRun
from fractal_librarian.archive.contents import read_stored
from fractal_librarian.archive.errors import ArchiveError
from fractal_librarian.archive.folders import folded
from fractal_librarian.archive.index import ArchiveIndex
from fractal_librarian.archive.plan import names
from fractal_librarian.archive.problems import ArchiveProblems
from fractal_librarian.archive.records import PlannedMove
from fractal_librarian.archive.sources import open_source
from fractal_librarian.archive.store.moves import move_files, plan_move
from fractal_librarian.archive.supervisor import PhaseCounter

# Sidecars that would be copied with a suffix. Their photo must be stored in that folder, or the
# name may belong to the sidecar of an unrelated photo.
_WAITING = """
SELECT path, hash, mtime_ns, places.destination, photo.destination FROM files
JOIN places ON places.file = id JOIN groups AS own ON own.file = id
JOIN groups AS other ON other.leader = own.leader AND NOT other.sidecar
JOIN places AS photo ON photo.file = other.file
WHERE run = ? AND NOT gone AND own.sidecar AND places.placement = 'collision'
  AND places.destination NOT IN (SELECT path FROM stored)
  AND photo.destination IN (SELECT path FROM stored)
"""
_OLD_COPY = """
SELECT stored.path, stored.hash, max((run, copies.path) = (?, ?)) FROM stored
JOIN copies ON copies.hash = stored.hash AND destination = stored.path
WHERE key = ? GROUP BY stored.path
"""
# Sidecars that have returned to earlier bytes, which are stored beside their photo.
_REVERTED = """
SELECT path, hash, mtime_ns, destination FROM former JOIN files USING (run, path, hash)
JOIN places ON places.file = id JOIN groups ON groups.file = id
WHERE run = ? AND NOT gone AND sidecar AND destination IN (SELECT path FROM stored)
"""
# If another source has the undone version and is no older, two imports would keep swapping them.
_UNDONE_COPY = """
SELECT stored.path, hash FROM stored JOIN former USING (hash)
WHERE (key, run, former.path) = (?, ?, ?) AND NOT EXISTS (
    SELECT 1 FROM files JOIN places ON file = id
    WHERE destination = stored.path AND NOT gone AND CAST(mtime_ns AS REAL) >= CAST(? AS REAL))
"""
_NAME_IN_USE = """
SELECT 1 FROM stored WHERE key = ? UNION ALL SELECT 1 FROM copies WHERE destination = ?
"""


def rename_old_sidecars(
    index: ArchiveIndex, runs: Sequence[SourceRun], problems: ArchiveProblems
) -> list[PlannedMove]:
    """Free the names that updated sidecars in connected sources need, and return the moves."""
    moves = {move.path: move for run in runs for move in _moves(index, run)}
    return move_files(index, list(moves.values()), problems)


def restore_reverted_sidecars(
    index: ArchiveIndex, runs: Sequence[SourceRun], problems: ArchiveProblems
) -> list[PlannedMove]:
    """Give sidecars whose edit was undone the names that `rename_old_sidecars` has freed."""
    moves = {
        wanted: plan_move(index.archive.folder, stored, wanted, content)
        for run in runs
        for _, content, _, stored, wanted in _reverted(index, run)
        if not index.value(_NAME_IN_USE, folded(wanted), os.fsencode(wanted))
    }
    return move_files(index, list(moves.values()), problems)


def _moves(index: ArchiveIndex, run: SourceRun) -> Iterator[PlannedMove]:
    archive = index.archive.folder
    outdated = [*_replaced_copies(index, run), *_undone_copies(index, run)]
    if not outdated or not _is_connected(index, run):
        return
    phase = PhaseCounter(index.archive.supervisor, "comparing sidecars", len(outdated))
    for stored, content in outdated:
        phase.step()
        # A copy that the owner has edited in the archive stays where it is.
        (read,) = read_stored(index, [stored], phase.tick)
        folder, slash, name = stored.rpartition("/")
        aside = folder + slash + names.suffixed(name, names.hash_suffix(content))
        if read.hash == content and archive.stat(aside) is None:
            yield plan_move(archive, stored, aside, content)


def _replaced_copies(index: ArchiveIndex, run: SourceRun) -> Iterator[tuple[str, bytes]]:
    """Yield the path and hash of each copy whose name a new version needs."""
    for path, content, modified, planned, photo in index.execute(_WAITING, (run.name,)):
        wanted = os.fsdecode(planned).replace(names.hash_suffix(content), "")
        old = index.execute(_OLD_COPY, (run.name, path, folded(wanted))).fetchone()
        if not old or planned.rpartition(b"/")[0] != photo.rpartition(b"/")[0]:
            continue
        stored, old_content, same_original = os.fsdecode(old[0]), old[1], old[2]
        status = index.archive.folder.stat(stored)
        if same_original or (status and status.st_mtime_ns < int(modified)):
            yield stored, old_content


def _undone_copies(index: ArchiveIndex, run: SourceRun) -> Iterator[tuple[str, bytes]]:
    """Yield the path and hash of each copy whose name an earlier version needs again."""
    for path, _, modified, _, wanted in _reverted(index, run):
        given = folded(wanted), run.name, path, modified
        for stored, content in index.execute(_UNDONE_COPY, given):
            yield os.fsdecode(stored), content


def _reverted(index: ArchiveIndex, run: SourceRun) -> Iterator[tuple[bytes, bytes, str, str, str]]:
    """Yield each sidecar's path, hash and time, and its copy's path with and without the suffix."""
    for path, content, modified, place in index.execute(_REVERTED, (run.name,)):
        folder, slash, name = os.fsdecode(place).rpartition("/")
        if (plain := name.replace(names.hash_suffix(content), "", 1)) != name:
            yield path, content, modified, folder + slash + name, folder + slash + plain


def _is_connected(index: ArchiveIndex, run: SourceRun) -> bool:
    with suppress(ArchiveError), open_source(run.source, index.archive.supervisor):
        return True
    return False
