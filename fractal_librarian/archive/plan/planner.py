"""Keeps the plan and the manifests up to date with the logs and the destination.

A place is provisional until its copy is logged. Whenever anything has changed, every provisional
place is dropped and planned again, together with the files that are new. So the plan does not
depend on limits, interruptions or the order in which files were read, and a file whose copy is in
place costs nothing. A copy that was moved, deleted or damaged makes its place provisional again.

Planning takes two passes. The first goes folder by folder, groups companions and settles their
dates. The second places the groups by run, then best date source, earliest date and path.

A large plan does not fit in SQLite's cache, where writing rows in a scattered order costs a page
each. So each pass appends to a working table, which is then sorted into the order of the next step.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter
from typing import Any
from zoneinfo import ZoneInfo

from fractal_librarian.archive import audit
from fractal_librarian.archive.audit import Archive, SourceRun
from fractal_librarian.archive.contents import hash_new_files, list_destination
from fractal_librarian.archive.index import COLUMNS, ArchiveIndex, observation_of, open_index
from fractal_librarian.archive.media.sidecars import ICLOUD
from fractal_librarian.archive.plan import names
from fractal_librarian.archive.plan.companions import (
    CompanionGroup,
    ListedDates,
    PlannedFile,
    dated_by_owner,
    groups,
    set_apart,
)
from fractal_librarian.archive.plan.manifest import restore_log_from_manifest, write_manifest
from fractal_librarian.archive.plan.path_dates import PathDates
from fractal_librarian.archive.plan.placement import GroupMember, PlaceAssigner
from fractal_librarian.archive.records import Observation
from fractal_librarian.archive.supervisor import PhaseCounter

_DROP_PROVISIONAL = """
DELETE FROM places WHERE file IN (
    SELECT id FROM places JOIN files ON id = file WHERE hash NOT NULL AND NOT EXISTS (
        SELECT 1 FROM stored WHERE stored.path = places.destination AND stored.hash = files.hash
        AND EXISTS (SELECT 1 FROM copies WHERE hash = stored.hash AND destination = stored.path)
    )
)
"""
_FOLDERS = """
SELECT folder, min(id IN (SELECT file FROM places)) FROM files WHERE run = ? GROUP BY folder
"""
# A file that has left the source is placed only if the archive has its bytes.
_IN_FOLDER = f"""
SELECT {COLUMNS}, id, id IN (SELECT file FROM places),
       hash NOT NULL AND (NOT gone OR EXISTS (SELECT 1 FROM stored WHERE hash = files.hash))
FROM files WHERE run = ? AND folder = ?
"""
_PATH, _CLASS, _HASH, _FORMAT, _ID, _PLANNED, _TO_PLACE = 0, 1, 3, 4, -3, -2, -1
_QUEUE = "(run, rank, clock, leader_path, leader, home, file, path, hash, sidecar, beside)"
# Most contents occur once, so that placing them needs no search by hash.
_FIND_SHARED = """
INSERT INTO shared SELECT hash FROM queue GROUP BY hash
HAVING count(*) > 1 OR EXISTS (SELECT 1 FROM stored WHERE hash = queue.hash)
    OR EXISTS (SELECT 1 FROM copies WHERE hash = queue.hash)
"""
_IN_ORDER = """
SELECT run, leader, home, file, path, hash, beside, hash IN shared FROM queue
ORDER BY run, rank, clock, leader_path, beside, path != leader_path, path
"""

_Row = tuple[Any, ...]


class ArchivePlanner:
    def __init__(self, index: ArchiveIndex) -> None:
        self.index, self._archive = index, index.archive
        self._walk_ended = {run: run.fully_listed() for run in self._archive.runs}
        self._outdated = set(self._archive.runs if index.changed else ())
        for run in self._outdated:
            restore_log_from_manifest(index, run)

    def set_walk_ended(self, run: SourceRun, walk_ended: bool) -> None:
        self._walk_ended[run] = walk_ended

    def update(self) -> None:
        """Look at the destination, plan what needs it, and write the manifests that changed."""
        index = self.index
        for run in self._archive.runs:
            if not self._archive.is_active(run):
                index.log_never_read(run, index.unreadable(run))
                index.log_gone(run, "TRUE")
        folders = list_destination(index).folders
        hash_new_files(index)
        if index.changed:
            index.execute(_DROP_PROVISIONAL)
            self._plan(folders)
        if self._archive.dry_run:
            return
        for run, walk_ended in self._walk_ended.items():
            summary = run.summary()
            written = summary and (summary.walk_ended, summary.observed_bytes, summary.lost)
            lost = sum(1 for _ in index.lost(run))
            current = walk_ended, run.size(audit.OBSERVATIONS), lost
            if run in self._outdated or written != current or run.size(audit.SUMMARY + audit.DRAFT):
                write_manifest(index, run, walk_ended, lost)
        self._outdated.clear()
        index.save()

    def _plan(self, folders: set[str]) -> None:
        """Place every unplanned file. `folders` are the archive's existing folders."""
        index = self.index
        index.working_table("queue", _QUEUE)
        for number, run in enumerate(self._archive.runs):
            unplanned = self._unplanned_folders(run)
            phase = PhaseCounter(self._archive.supervisor, "dating", len(unplanned))
            for parts in unplanned:
                self._outdated.add(run)
                self._queue_folder(number, parts)
                phase.step()
        queued = index.execute("REPLACE INTO groups SELECT file, leader, sidecar FROM queue")
        phase = PhaseCounter(self._archive.supervisor, "planning", queued.rowcount, stride=256)
        index.working_table("shared", "(hash PRIMARY KEY) WITHOUT ROWID")
        index.execute(_FIND_SHARED)
        index.working_table("placed", "(file, destination, placement, first_path, first_run)")
        rows = self._places(PlaceAssigner(index, folders), phase)
        index.executemany("INSERT INTO placed VALUES (?, ?, ?, ?, ?)", rows)
        index.execute("REPLACE INTO places SELECT * FROM placed ORDER BY file")

    def _places(self, places: PlaceAssigner, phase: PhaseCounter) -> Iterator[_Row]:
        for (run, _, home), rows in groupby(self.index.execute(_IN_ORDER), itemgetter(0, 1, 2)):
            group = [GroupMember.of(*row[3:]) for row in rows]
            yield from places.assign(self._archive.runs[run].name, group, home)
            phase.step(len(group))

    def _unplanned_folders(self, run: SourceRun) -> list[list[bytes]]:
        """Return the folders that have unplanned files, each with its parts in a split export."""
        parts, unplanned = defaultdict[str, list[bytes]](list), set()
        for folder, planned in self.index.execute(_FOLDERS, (run.name,)):
            whole = names.without_part(f"{os.fsdecode(folder)}/")
            parts[whole].append(folder)
            if not planned:
                unplanned.add(whole)
        return [parts[whole] for whole in sorted(unplanned)]

    def _queue_folder(self, number: int, parts: list[bytes]) -> None:
        """Date and queue the unplanned families in one folder of the run with this number."""
        index, run = self.index, self._archive.runs[number]
        rows = [row for part in parts for row in index.execute(_IN_FOLDER, (run.name, part))]
        listed = ListedDates(observation_of(row) for row in rows if row[_FORMAT] == ICLOUD)
        by_path = PathDates(run.source.name, run.origin.started, zone_of(run))
        has_owner_dates = index.value("SELECT 1 FROM owner_dates")
        families = _unplanned_families(rows)
        ids = ((row[_ID],) for family in families for row, _ in family)
        index.executemany("DELETE FROM redated WHERE file = ?", ids)
        queue: list[_Row] = []
        for family in families:
            files, observed = [], {}
            for row, subject in family:
                if row[_TO_PLACE]:
                    seen = observation_of(row)
                    observed[seen.path] = row, seen
                    files.append(listed.apply(PlannedFile(by_path.apply(set_apart(seen)), subject)))
                else:
                    index.execute("REPLACE INTO places (file) VALUES (?)", (row[_ID],))
            for group in groups(files):
                dated = self._with_owner_date(group) if has_owner_dates else group
                queue += self._queue_rows(number, dated, observed)
        index.executemany("INSERT INTO queue VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", queue)

    def _with_owner_date(self, group: CompanionGroup) -> CompanionGroup:
        photos = [each for each in group.files if not each.sidecar] or group.files
        taken = self.index.owner_date(bytes.fromhex(p.seen.blake3 or "") for p in photos)
        return dated_by_owner(group, taken) if taken else group

    def _queue_rows(
        self, run: int, group: CompanionGroup, observed: dict[str, tuple[_Row, Observation]]
    ) -> Iterator[_Row]:
        """Yield each member's row of the queue, and record the dates that changed."""
        first = group.leader.seen
        home = names.default_folder(first.path, first.class_, first.taken, self._archive.layout)
        leader = observed[first.path][0]
        order = run, group.leader.rank, (first.taken or "")[:19], leader[_PATH], leader[_ID], home
        for member in group.files:
            seen, sidecar = member.seen, member.sidecar
            row, original = observed[seen.path]
            if seen is not original:
                date = seen.class_, seen.taken, seen.date_source, seen.date_tag
                date_file = member.date_file and os.fsencode(member.date_file)
                self.index.execute(
                    "INSERT INTO redated VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                    (row[_ID], *date, "\0".join(seen.conflicts), date_file, seen.reason),
                )
            # A sidecar that has left the source cannot be copied again, so any copy of it will do.
            beside = sidecar and not seen.gone
            yield *order, row[_ID], row[_PATH], row[_HASH], int(sidecar), int(beside)


def _unplanned_families(rows: list[_Row]) -> list[list[tuple[_Row, str | None]]]:
    """Return each family of one stem that has an unplanned member, or may be in a new list."""
    new_list = any(row[_FORMAT] == ICLOUD and not row[_PLANNED] for row in rows)
    unplanned = {position for position, row in enumerate(rows) if new_list or not row[_PLANNED]}
    return [
        [(rows[position], subject) for position, subject in members]
        for members in names.families([(os.fsdecode(row[_PATH]), row[_CLASS]) for row in rows])
        if not unplanned.isdisjoint(dict(members))
    ]


@contextmanager
def planning(archive: Archive) -> Iterator[ArchivePlanner]:
    """Yield a planner for an archive that is open for writing. Call `update` after any change."""
    with open_index(archive) as index:
        yield ArchivePlanner(index)


def zone_of(run: SourceRun) -> ZoneInfo | None:
    """A run's zone may be unknown on the machine that the archive was moved to."""
    try:
        return ZoneInfo(run.origin.timezone) if run.origin.timezone else None
    except (KeyError, ValueError, OSError):
        return None
