"""Redate and refile: the operator's commands that move copies to the folder of a better date.

Files move in *sets*: the files of one folder that are companions in any source, and the sidecars
beside them that no source has now, such as an older XMP or one that an editor wrote. If a name is
taken in the new folder, the whole set gets one suffix.

The owner's dates are logged by hash in `_audit/dates.jsonl`. So they hold for every later import of
the same bytes, from any source.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from msgspec.structs import replace

from fractal_librarian.archive import audit
from fractal_librarian.archive.audit import SourceRun
from fractal_librarian.archive.contents import list_destination
from fractal_librarian.archive.errors import ArchiveError, ErrorCause
from fractal_librarian.archive.folders import folded, real_path
from fractal_librarian.archive.index import COLUMNS, ArchiveIndex, observation_of
from fractal_librarian.archive.media import DateSource
from fractal_librarian.archive.media.reader import READER_VERSION
from fractal_librarian.archive.plan import names
from fractal_librarian.archive.plan.companions import RANKS
from fractal_librarian.archive.plan.placement import PlaceAssigner
from fractal_librarian.archive.plan.planner import ArchivePlanner, planning, zone_of
from fractal_librarian.archive.problems import (
    ArchiveProblem,
    ArchiveProblems,
    ProblemFix,
    ProblemKind,
)
from fractal_librarian.archive.records import (
    UNCERTAIN,
    UNSUPPORTED,
    DateClass,
    Observation,
    OwnerDate,
    PlannedMove,
)
from fractal_librarian.archive.scan.readers import ReaderPool
from fractal_librarian.archive.store.damaged import ALTERED
from fractal_librarian.archive.store.moves import finish_moves, move_files, plan_move
from fractal_librarian.archive.supervisor import PhaseCounter, Supervisor
from fractal_librarian.base.text import valid_text

_FIRST_YEAR = 1826
_TYPED_DATE = re.compile(r"([0-9]{4})(?:[-/]([0-9]{1,2})(?:[-/]([0-9]{1,2}))?)?")
_SUFFIX = re.compile(r"_[0-9a-f]{8}(?:_[0-9]+)?(?=\.|\Z)")

# Sidecars of different photos can have the same bytes, so one belongs only to its first file.
_FILL_FILED = """
INSERT INTO filed SELECT stored.path, leader, sidecar
FROM places JOIN groups USING (file) JOIN files ON id = file
JOIN stored ON stored.path = destination AND stored.hash = files.hash
WHERE NOT sidecar OR first_path IS NULL
"""
_IN_FOLDER = """
SELECT stored.path, hash, leader, sidecar FROM stored LEFT JOIN filed USING (path)
WHERE folder = ? AND hash NOT NULL ORDER BY stored.path
"""
_GROUP_DATE = """
SELECT path, coalesce(redated.class, files.class),
       iif(redated.class IS NULL, files.taken, redated.taken),
       iif(redated.class IS NULL, files.date_source, redated.date_source),
       sidecar OR date_file NOT NULL, coalesce(redated.conflicts, files.conflicts) != ''
FROM files JOIN groups ON groups.file = id LEFT JOIN redated ON redated.file = id WHERE id = ?
"""
_READ_BY_OLDER_VERSION = f"""
SELECT {COLUMNS}, destination FROM files JOIN places ON file = id
JOIN stored ON stored.path = destination AND stored.hash = files.hash
WHERE run = ? AND reader < {READER_VERSION} LIMIT 5000 OFFSET ?
"""


@dataclass(frozen=True)
class MovedFile:
    path: str
    destination: str


@dataclass(frozen=True)
class RefileResult:
    """The result of `redate` or `refile`. After a `dry_run`, it says what would be done.

    `dated` counts the files that were given the date, which may be in the right folder already.
    """

    dry_run: bool
    layout: str
    dated: int
    moves: tuple[MovedFile, ...]
    problem_count: int
    problems: tuple[ArchiveProblem, ...]


@dataclass(eq=False)
class _FileSet:
    """Stored files that move together, with their hashes. `leaders` identify their groups."""

    files: dict[str, bytes] = field(default_factory=dict)
    sidecars: set[str] = field(default_factory=set)
    leaders: set[int] = field(default_factory=set)

    @property
    def photos(self) -> list[str]:
        """Return the files that are not sidecars, or all files if there are none."""
        return [path for path in self.files if path not in self.sidecars] or list(self.files)

    @property
    def folder(self) -> str:
        return next(iter(self.files)).rpartition("/")[0]


@dataclass(frozen=True)
class _KnownDate:
    """`borrowed` means that another file gave the date, and `doubted` that it has conflicts."""

    path: str
    class_: str
    taken: str | None
    source: str | None
    borrowed: bool = False
    doubted: bool = False

    @property
    def rank(self) -> tuple[bool, bool, int]:
        """Between the same bytes in two places, a sidecar's date is a correction, so it wins."""
        corrected = self.borrowed and self.class_ == DateClass.RELIABLE
        return self.source != DateSource.OWNER, not corrected, RANKS[self.source]


def redate(
    destination: Path,
    paths: Sequence[Path],
    taken: str,
    supervisor: Supervisor,
    *,
    dry_run: bool = False,
) -> RefileResult:
    """Give stored files, or all files in a folder, a year, a month or a day, and move them there.

    A path is relative to the archive, or else to the working folder. If any is invalid, nothing
    changes.
    """
    taken = _parse_date(taken)
    if not paths:
        raise ArchiveError(ErrorCause.BAD_INPUT, "Give at least one file or folder to date.")
    with (
        audit.open_for_writing(destination, supervisor, dry_run=dry_run) as archive,
        planning(archive) as planner,
    ):
        refiling = _Refiling(planner)
        chosen = refiling.sets_at(paths)
        at, home = audit.now(), archive.layout.folder(taken) or ""
        dates = [
            OwnerDate(path=path, blake3=each.files[path].hex(), taken=taken, at=at)
            for each in chosen
            for path in each.photos
        ]
        for each in chosen:
            refiling.plan(each, home)
        if not dry_run:
            planner.index.log_dates(dates)
        return refiling.finish(dated=sum(len(each.files) for each in chosen))


def refile(
    destination: Path, supervisor: Supervisor, *, layout: str | None = None, dry_run: bool = False
) -> RefileResult:
    """Move the copies whose date has improved or, given a `layout`, all copies to that layout.

    Files that the owner moved or added stay where they are.
    """
    wanted = audit.parse_layout(layout)
    with (
        audit.open_for_writing(destination, supervisor, dry_run=dry_run) as archive,
        planning(archive) as planner,
    ):
        refiling = _Refiling(planner, read_again=True)
        archive.layout = wanted or archive.layout
        folders = planner.index.execute("SELECT DISTINCT folder FROM stored").fetchall()
        phase = PhaseCounter(supervisor, "comparing dates", len(folders))
        for (folder,) in folders:
            for each in refiling.sets_in(folder):
                if home := refiling.better_folder(each, new_layout=wanted is not None):
                    refiling.plan(each, home)
            phase.step()
        if wanted and not dry_run:
            archive.save_layout(wanted)
            planner.index.forget_plan()
        return refiling.finish()


class _Refiling:
    def __init__(self, planner: ArchivePlanner, *, read_again: bool = False) -> None:
        self._planner, self._dry_run = planner, planner.index.archive.dry_run
        self._index = index = planner.index
        self._archive = index.archive
        self._problems = ArchiveProblems()
        self._moves: list[PlannedMove] = []
        self._resumed = (
            list(index.archive.audit.read(audit.MOVING, PlannedMove))
            if self._dry_run
            else finish_moves(index, self._problems)
        )
        planner.update()
        if read_again:
            for run in self._archive.runs:
                _read_dates_again(index, run)
            planner.update()
        self._places = PlaceAssigner(index, list_destination(index).folders)
        self._altered = {os.fsdecode(path) for path, _ in index.execute(ALTERED)}
        index.working_table("filed", "(path, leader, sidecar)")
        index.execute(_FILL_FILED)
        index.execute("CREATE INDEX filed_by_path ON filed (path)")
        index.execute("CREATE INDEX filed_by_leader ON filed (leader)")

    def sets_in(self, folder: bytes) -> list[_FileSet]:
        links: dict[str, list[object]] = {}
        hashes, sidecars, leaders = {}, set(), defaultdict[str, set[int]](set)
        for key, content, leader, sidecar in self._index.execute(_IN_FOLDER, (folder,)):
            hashes[path := os.fsdecode(key)] = content
            if leader is None:
                sidecar = names.is_sidecar(path, DateClass.FALLBACK)
            else:
                leaders[path].add(leader)
            if sidecar:
                sidecars.add(path)
        media = [path for path in hashes if path not in sidecars]
        photos = {folded(names.without_extension(path)): path for path in media}
        photos |= {folded(path): path for path in media}
        for path in hashes:
            subject = names.without_extension(path)
            links[path] = [path, *leaders[path]]
            if not leaders[path]:
                links[path].append(folded(subject))
            if not leaders[path] and path in sidecars:
                subjects = folded(subject), folded(_SUFFIX.sub("", subject, count=1))
                links[path] += [photos[each] for each in subjects if each in photos][:1]
        return [
            _FileSet(
                {path: hashes[path] for path in paths},
                sidecars.intersection(paths),
                {leader for path in paths for leader in leaders[path]},
            )
            for paths in _connected(links)
        ]

    def sets_at(self, paths: Sequence[Path]) -> list[_FileSet]:
        """Return the sets of these files and folders, and of their companions in other folders."""
        waiting = [key for path in paths for key in self._stored_at(path)]
        sets: dict[str, _FileSet] = {}
        chosen: dict[_FileSet, None] = {}
        for key in waiting:
            if (path := os.fsdecode(key)) not in sets:
                sets |= {p: s for s in self.sets_in(key.rpartition(b"/")[0]) for p in s.files}
            if (each := sets[path]) not in chosen:
                chosen[each] = None
                for leader in each.leaders:
                    rows = self._index.execute("SELECT path FROM filed WHERE leader = ?", (leader,))
                    waiting += [other for (other,) in rows]
        return [each for each in chosen if self._is_intact(each)]

    def better_folder(self, files: _FileSet, *, new_layout: bool) -> str | None:
        """Return the folder where a set belongs, or None if it should stay."""
        if not all(self._was_placed_by_archive(path, files.files[path]) for path in files.photos):
            return None
        homes = {
            date: names.default_folder(date.path, date.class_, date.taken, self._archive.layout)
            for date in self._dates_of(files, read=new_layout)
        }
        if not homes:
            return None
        best = min(homes, key=lambda date: (date.rank, homes[date] != files.folder))
        now, then = files.folder.partition("/")[0], homes[best].partition("/")[0]
        if now == UNSUPPORTED:
            stays = then == UNSUPPORTED
        elif then == UNCERTAIN and best.source in (DateSource.FILESYSTEM, None):
            # A file's time changes when it is copied or touched, which improves nothing.
            stays = not (new_layout if now == UNCERTAIN else best.doubted)
        else:
            stays = False
        return None if stays or homes[best] == files.folder else homes[best]

    def plan(self, files: _FileSet, home: str) -> None:
        home = self._places.folder(home)
        if home == files.folder or not self._is_intact(files):
            return
        if any(move.path in files.files for move in self._resumed if self._dry_run):
            return
        members = [
            (path, files.files[path]) for path in dict.fromkeys((*files.photos, *files.files))
        ]
        for (path, content), new in zip(members, self._places.reserve(members, home), strict=True):
            self._moves.append(plan_move(self._archive.folder, path, new, content))

    def finish(self, dated: int = 0) -> RefileResult:
        moves = self._moves
        if not self._dry_run:
            moves = move_files(self._index, moves, self._problems)
            self._planner.update()
        return RefileResult(
            dry_run=self._dry_run,
            layout=self._archive.layout.pattern,
            dated=dated,
            moves=tuple(
                MovedFile(valid_text(move.path), valid_text(move.destination))
                for move in (*self._resumed, *moves)
            ),
            problem_count=self._problems.count,
            problems=tuple(self._problems.listed),
        )

    def _stored_at(self, given: Path) -> list[bytes]:
        root = self._archive.folder.path
        query = (
            "SELECT path FROM stored WHERE hash NOT NULL AND (path = ?1 OR path > ?2 AND path < ?3)"
        )
        for full in (real_path(root / given), real_path(given)):
            if root in full.parents:
                key = os.fsencode(full.relative_to(root))
                # "0" is the character after "/".
                if rows := self._index.execute(query, (key, key + b"/", key + b"0")).fetchall():
                    return [path for (path,) in rows]
                if any(f"{m.path}/".startswith(f"{os.fsdecode(key)}/") for m in self._resumed):
                    return []  # An interrupted command had listed it, and has now been finished.
        raise ArchiveError(
            ErrorCause.BAD_INPUT,
            f"{given} is not a stored file or a folder of them in {root}. Give a path in the "
            f"archive, such as {UNCERTAIN}/2019/03. If it is only planned, copy first.",
        )

    def _is_intact(self, files: _FileSet) -> bool:
        altered = sorted(self._altered.intersection(files.photos))
        for path in altered:
            message = "It was not moved, because its bytes have changed. Copy again to restore it."
            self._problems.add(ProblemKind.ALTERED_COPY, path, message, ProblemFix.COPY)
        return not altered

    def _was_placed_by_archive(self, path: str, content: bytes) -> bool:
        query = "SELECT min(adopted) FROM copies WHERE hash = ? AND destination = ?"
        adopted = self._index.value(query, content, os.fsencode(path))
        # A copy that was killed before it wrote its log adopts its own files.
        in_default_folder = re.fullmatch(rf"{UNCERTAIN}/(undated|[-/0-9]+)/[^/]+", path)
        return adopted == 0 or (adopted == 1 and in_default_folder is not None)

    def _dates_of(self, files: _FileSet, *, read: bool) -> Iterator[_KnownDate]:
        """Yield the date of each group, the newest first.

        A photo has no group once another file has taken its path in the source. Its date is then
        the owner's or, if `read` is set, the one in its copy.
        """
        for leader in sorted(files.leaders, reverse=True):
            path, *rest = self._index.execute(_GROUP_DATE, (leader,)).fetchone()
            yield _KnownDate(os.fsdecode(path), *rest)
        if files.leaders:
            return
        if taken := self._index.owner_date([files.files[path] for path in files.photos]):
            yield _KnownDate("", DateClass.RELIABLE, taken, DateSource.OWNER)
        elif read:
            for seen in _observe(self._index, self._archive.runs[0], files.photos):
                if seen.class_ is DateClass.RELIABLE or (
                    seen.class_ is DateClass.FALLBACK and seen.path.startswith(f"{UNCERTAIN}/")
                ):
                    yield _KnownDate(seen.path, seen.class_, seen.taken, seen.date_source)


def _connected(links: dict[str, list[object]]) -> Iterator[list[str]]:
    """Split the paths into groups, in which each shares a link with another."""
    linked = defaultdict[object, list[str]](list)
    for path, keys in links.items():
        for key in keys:
            linked[key].append(path)
    for path in links:
        group = [path] if path in linked else []
        for member in group:
            for key in links[member]:
                group += [other for other in linked.pop(key, ()) if other not in group]
        if group:
            yield sorted(group)


def _read_dates_again(index: ArchiveIndex, run: SourceRun) -> None:
    """Read the copies of files that an older version classified, whose source may be long gone."""
    failed = 0
    while rows := index.execute(_READ_BY_OLDER_VERSION, (run.name, failed)).fetchall():
        paths = list(dict.fromkeys(os.fsdecode(row[-1]) for row in rows))
        copies = {seen.blake3: seen for seen in _observe(index, run, paths)}
        fresh = [
            _as_original(copies[old.blake3], old)
            for old in map(observation_of, rows)
            if old.blake3 in copies
        ]
        index.log_observations(run, fresh)
        failed += len(rows) - len(fresh)


def _as_original(copy: Observation, old: Observation) -> Observation:
    """Keep what only the source can tell. With no stamp, classify reads the original again."""
    taken = old.mtime if copy.date_source is DateSource.FILESYSTEM else copy.taken
    times = {"taken": taken, "mtime": old.mtime, "mtime_ns": old.mtime_ns}
    return replace(copy, path=old.path, gone=old.gone, stamp=None, **times)


def _observe(index: ArchiveIndex, run: SourceRun, paths: Sequence[str]) -> Iterator[Observation]:
    phase = PhaseCounter(index.archive.supervisor, "reading dates", len(paths))
    readers = ReaderPool(index.archive.folder, zone_of(run), phase.tick)
    with closing(readers.observe(paths, len(paths))) as batches:
        for batch in batches:
            yield from batch
            phase.step(len(batch))


def _parse_date(text: str) -> str:
    """Return a year, a month or a day in ISO form."""
    if typed := _TYPED_DATE.fullmatch(text.strip()):
        year, month, day = (int(part or 1) for part in typed.groups())
        with suppress(ValueError):
            if date(_FIRST_YEAR, 1, 1) <= date(year, month, day) <= date.today():
                return "-".join(part.zfill(2) for part in typed.groups() if part)
    raise ArchiveError(
        ErrorCause.BAD_INPUT,
        f"{text!r} is not a date between {_FIRST_YEAR} and today. "
        "Give a year, a month or a day, as in 1998, 1998-07 or 1998-07-04.",
    )
