"""Keeps the plan and the manifests up to date with the logs and the destination.

A place is provisional until its copy is logged. Whenever anything has changed, every provisional
place is dropped and planned again, together with the files that are new. So the plan does not
depend on limits, interruptions or the order in which files were read, and a file whose copy is in
place costs nothing. A copy that was moved, deleted or damaged makes its place provisional again.

Planning takes two passes. The first goes folder by folder, groups companions and settles their
dates. The second places the groups by run, then best date source, earliest date and path.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter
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
_IN_ORDER = """
SELECT leader, home, file, path, hash, sidecar FROM queue
ORDER BY rank, clock, leader, sidecar, path != leader, path
"""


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
            places = PlaceAssigner(index, folders)
            self._outdated.update([run for run in self._archive.runs if self._plan(run, places)])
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

    def _plan(self, run: SourceRun, places: PlaceAssigner) -> bool:
        """Place the run's unplanned files. Return False if there were none."""
        index = self.index
        folders = self._unplanned_folders(run)
        index.working_table("queue", "(rank, clock, leader, home, file, path, hash, sidecar)")
        phase = PhaseCounter(self._archive.supervisor, "dating", len(folders))
        for parts in folders:
            self._queue_folder(run, parts)
            phase.step()
        total = index.value("SELECT count(*) FROM queue")
        phase = PhaseCounter(self._archive.supervisor, "planning", total, stride=256)
        for (_, home), rows in groupby(index.execute(_IN_ORDER), itemgetter(0, 1)):
            group = [GroupMember(row[2], os.fsdecode(row[3]), row[4], row[5]) for row in rows]
            places.assign(run.name, group, home)
            phase.step(len(group))
        return bool(folders)

    def _unplanned_folders(self, run: SourceRun) -> list[list[bytes]]:
        """Return the folders that have unplanned files, each with its parts in a split export."""
        parts, unplanned = defaultdict[str, list[bytes]](list), set()
        for folder, planned in self.index.execute(_FOLDERS, (run.name,)):
            whole = names.without_part(f"{os.fsdecode(folder)}/")
            parts[whole].append(folder)
            if not planned:
                unplanned.add(whole)
        return [parts[whole] for whole in sorted(unplanned)]

    def _queue_folder(self, run: SourceRun, parts: list[bytes]) -> None:
        """Queue each family of one stem that has an unplanned member, or may be in a new list."""
        index = self.index
        rows = [row for part in parts for row in index.execute(_IN_FOLDER, (run.name, part))]
        lists = [row for row in rows if row[4] == ICLOUD]
        listed, new_list = ListedDates(map(observation_of, lists)), not all(r[-2] for r in lists)
        by_path = PathDates(run.source.name, run.origin.started, zone_of(run))
        for members in names.families([(os.fsdecode(row[0]), row[1]) for row in rows]):
            family = [(rows[position], subject) for position, subject in members]
            if not new_list and all(row[-2] for row, _ in family):
                continue
            files, observed = [], {}
            for row, subject in family:
                *_, file, _, placed = row
                index.execute("DELETE FROM redated WHERE file = ?", (file,))
                if placed:
                    seen = observation_of(row)
                    observed[seen.path] = file, seen
                    files.append(listed.apply(PlannedFile(by_path.apply(set_apart(seen)), subject)))
                else:
                    index.execute("REPLACE INTO places (file) VALUES (?)", (file,))
            for group in groups(files):
                self._queue_group(group, observed)

    def _queue_group(
        self, group: CompanionGroup, observed: dict[str, tuple[int, Observation]]
    ) -> None:
        photos = [each for each in group.files if not each.sidecar] or group.files
        if taken := self.index.owner_date(bytes.fromhex(p.seen.blake3 or "") for p in photos):
            group = dated_by_owner(group, taken)
        first = group.leader.seen
        home = names.default_folder(first.path, first.class_, first.taken, self._archive.layout)
        order = group.leader.rank, (first.taken or "")[:19], os.fsencode(first.path)
        for member in group.files:
            seen = member.seen
            file, original = observed[seen.path]
            row = file, observed[first.path][0], member.sidecar
            self.index.execute("REPLACE INTO groups VALUES (?, ?, ?)", row)
            if seen is not original:
                date = seen.class_, seen.taken, seen.date_source, seen.date_tag
                date_file = member.date_file and os.fsencode(member.date_file)
                self.index.execute(
                    "INSERT INTO redated VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                    (file, *date, "\0".join(seen.conflicts), date_file, seen.reason),
                )
            # A sidecar that has left the source cannot be copied again, so any copy of it will do.
            sidecar = int(member.sidecar and not seen.gone)
            self.index.execute(
                "INSERT INTO queue VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (
                    *order,
                    home,
                    file,
                    os.fsencode(seen.path),
                    bytes.fromhex(seen.blake3 or ""),
                    sidecar,
                ),
            )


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
