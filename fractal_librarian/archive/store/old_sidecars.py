"""Rename the copy of a sidecar that was edited since, so that the new version can take its name.

Editors find a sidecar only by its photo's name. The old version stays beside it, with a suffix.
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


def rename_old_sidecars(
    index: ArchiveIndex, runs: Sequence[SourceRun], problems: ArchiveProblems
) -> list[PlannedMove]:
    """Free the names that updated sidecars in connected sources need, and return the moves."""
    moves = {move.path: move for run in runs for move in _moves(index, run)}
    return move_files(index, list(moves.values()), problems)


def _moves(index: ArchiveIndex, run: SourceRun) -> Iterator[PlannedMove]:
    archive = index.archive.folder
    waiting = index.execute(_WAITING, (run.name,)).fetchall()
    if not waiting or not _is_connected(index, run):
        return
    phase = PhaseCounter(index.archive.supervisor, "comparing sidecars", len(waiting))
    for path, content, modified, planned, photo in waiting:
        phase.step()
        wanted = os.fsdecode(planned).replace(names.hash_suffix(content), "")
        old = index.execute(_OLD_COPY, (run.name, path, folded(wanted))).fetchone()
        if not old or planned.rpartition(b"/")[0] != photo.rpartition(b"/")[0]:
            continue
        stored, old_content, same_original = os.fsdecode(old[0]), old[1], old[2]
        status = archive.stat(stored)
        if not (same_original or (status and status.st_mtime_ns < int(modified))):
            continue
        # A copy that the owner has edited in the archive stays where it is.
        (read,) = read_stored(index, [stored], phase.tick)
        folder, slash, name = stored.rpartition("/")
        aside = folder + slash + names.suffixed(name, names.hash_suffix(old_content))
        if read.hash == old_content and archive.stat(aside) is None:
            yield plan_move(archive, stored, aside, old_content)


def _is_connected(index: ArchiveIndex, run: SourceRun) -> bool:
    with suppress(ArchiveError), open_source(run.source, index.archive.supervisor):
        return True
    return False
