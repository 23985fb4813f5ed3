"""Move damaged copies to `_damaged`, so that copy can restore them under their own names.

A copy is moved only if a connected source has its original bytes. A file that looks edited on
purpose stays where its owner put it, and its original is stored beside it with a suffix.
"""

import os
from collections.abc import Sequence
from contextlib import closing, suppress

from fractal_librarian.archive.audit import SourceRun
from fractal_librarian.archive.errors import ArchiveError
from fractal_librarian.archive.index import COLUMNS, ArchiveIndex, observation_of
from fractal_librarian.archive.plan import names
from fractal_librarian.archive.plan.placement import PlaceAssigner
from fractal_librarian.archive.problems import ArchiveProblems
from fractal_librarian.archive.records import DAMAGED, DateClass, Observation, PlannedMove
from fractal_librarian.archive.scan.readers import ReaderPool
from fractal_librarian.archive.sources import open_source
from fractal_librarian.archive.store.moves import move_files, plan_move
from fractal_librarian.archive.supervisor import PhaseCounter

# The path holds bytes that were never copied, and the bytes that were copied there are nowhere.
ALTERED = """
SELECT DISTINCT stored.path, copies.hash FROM copies JOIN stored ON stored.path = destination
WHERE stored.hash != copies.hash AND stored.hash NOT IN (SELECT hash FROM copies)
  AND NOT EXISTS (SELECT 1 FROM stored AS other WHERE other.hash = copies.hash)
"""
_ORIGINALS = f"""
SELECT {COLUMNS}, altered.path FROM files JOIN altered USING (hash) WHERE run = ? AND NOT gone
"""


def set_damaged_aside(
    index: ArchiveIndex, runs: Sequence[SourceRun], problems: ArchiveProblems, limit: int | None
) -> list[PlannedMove]:
    """Move up to `limit` damaged copies that these runs can restore, and return the moves."""
    index.working_table("altered", "(path, hash)")
    if not index.execute(f"INSERT INTO altered {ALTERED}").rowcount:
        return []
    originals = {path: seen for run in runs for path, seen in _originals(index, run).items()}
    archive, places, moves = index.archive.folder, PlaceAssigner(index, ()), []
    phase = PhaseCounter(index.archive.supervisor, "reading damaged copies", len(originals))
    with closing(ReaderPool(archive, None, phase.tick).observe(originals, len(originals))) as read:
        for copy in (seen for batch in read for seen in batch):
            if copy.blake3 and _is_damaged(copy, originals[copy.path]):
                content, home = bytes.fromhex(copy.blake3), f"{DAMAGED}/{copy.path}"
                (aside,) = places.reserve([(copy.path, content)], home.rpartition("/")[0])
                moves.append(plan_move(archive, copy.path, aside, content))
            phase.step()
    return move_files(index, moves[:limit], problems)


def _originals(index: ArchiveIndex, run: SourceRun) -> dict[str, Observation]:
    """Return the originals that are in the run's source now, by the path of their copy."""
    found = {}
    if rows := index.execute(_ORIGINALS, (run.name,)).fetchall():
        with suppress(ArchiveError), open_source(run.source, index.archive.supervisor) as source:
            for row in rows:
                seen = observation_of(row)
                with suppress(OSError):
                    if source.size(seen.path) == seen.size:
                        found[os.fsdecode(row[-1])] = seen
    return found


def _is_damaged(copy: Observation, original: Observation) -> bool:
    """Whether the copy differs from its original, and was not just saved by an editor.

    A failing disk leaves a file's time alone. An editor sets it, leaves a readable file, and
    changes its size, unless it is a sidecar in which one digit may be all that changed.
    """
    readable = copy.class_ is not DateClass.UNSUPPORTED and copy.format == original.format
    resaved = copy.size != original.size or names.is_sidecar(copy.path, copy.class_)
    edited = copy.mtime_ns != original.mtime_ns and readable and resaved
    return copy.blake3 != original.blake3 and not edited
