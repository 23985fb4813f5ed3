"""Copy: store each planned file, from any connected source that has it. Nothing is overwritten."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from fractal_librarian.archive import audit
from fractal_librarian.archive.audit import SourceRun
from fractal_librarian.archive.check.checker import paths_note
from fractal_librarian.archive.contents import read_stored
from fractal_librarian.archive.errors import (
    ArchiveError,
    ErrorCause,
    ErrorStreak,
    check_limit,
    reason_of,
    source_gone,
)
from fractal_librarian.archive.folders import (
    open_with_status,
    real_path,
    refuse_nesting,
)
from fractal_librarian.archive.index import ArchiveIndex
from fractal_librarian.archive.plan.planner import planning
from fractal_librarian.archive.problems import (
    ArchiveProblem,
    ArchiveProblems,
    ProblemFix,
    ProblemKind,
)
from fractal_librarian.archive.records import DateClass, Observation
from fractal_librarian.archive.sources import SourceFolder, open_source
from fractal_librarian.archive.store.damaged import set_damaged_aside
from fractal_librarian.archive.store.moves import finish_moves
from fractal_librarian.archive.store.old_sidecars import (
    rename_old_sidecars,
    restore_reverted_sidecars,
)
from fractal_librarian.archive.store.staging import (
    CopyBatch,
    CopyTask,
    Original,
    SourceFailed,
    open_batch,
)
from fractal_librarian.archive.supervisor import PhaseCounter, Supervisor
from fractal_librarian.archive.zips import OpenZip
from fractal_librarian.base.text import counted

# Duplicates are tasks too: they are used when the first file with those bytes cannot be read.
_ADD_TASKS = """
INSERT INTO tasks
SELECT run, first_path NOT NULL, destination IN (SELECT path FROM stored),
       path, destination, size, hash
FROM files JOIN places ON file = id
WHERE run = ? AND destination NOT NULL
  AND NOT (gone AND destination NOT IN (SELECT path FROM stored))
  AND NOT (destination IN (SELECT path FROM stored) AND EXISTS (
      SELECT 1 FROM copies WHERE hash = files.hash AND copies.destination = places.destination))
ORDER BY folder, path
"""
_TASKS = "SELECT path, destination, size, hash FROM tasks WHERE (run, duplicate, adopt) = (?, ?, ?)"
_OPEN = "NOT adopt AND destination NOT IN (SELECT path FROM stored)"
_BYTES_NEEDED = f"""
SELECT total((size + :block - 1) / :block * :block) FROM (
    SELECT size FROM tasks WHERE {_OPEN} AND run NOT IN away GROUP BY destination
    ORDER BY min(duplicate * (1 << 40) + rowid) LIMIT :limit)
"""
_ALL_MAY_READ = stat.S_IRGRP | stat.S_IROTH
_ALL_MAY_ENTER = stat.S_IXGRP | stat.S_IXOTH


@dataclass(frozen=True)
class CopyResult:
    """The result of `copy`.

    `complete` means that every planned file is stored, and `classified` that the plans cover their
    sources. `adopted` counts files that were already in the archive with the right bytes.
    """

    copied: int
    complete: bool
    bytes_copied: int
    adopted: int
    files_left: int
    classified: bool
    problems: tuple[ArchiveProblem, ...]
    problem_count: int
    notes: tuple[str, ...]


def copy(
    destination: Path,
    supervisor: Supervisor,
    *,
    limit: int | None = None,
    source: Path | None = None,
) -> CopyResult:
    """Copy up to `limit` more files: of one source, or of all that the supervisor may read."""
    check_limit(limit)
    with audit.open_for_writing(destination, supervisor) as archive, planning(archive) as planner:
        runs = [run for run in archive.own_runs() if not source or run.source == real_path(source)]
        problems = ArchiveProblems()
        finish_moves(planner.index, problems)
        planner.update()
        if aside := set_damaged_aside(planner.index, runs, problems, limit):
            planner.update()
        if renamed := rename_old_sidecars(planner.index, runs, problems):
            planner.update()
        if restore_reverted_sidecars(planner.index, runs, problems):
            planner.update()
        copier = _Copier(planner.index, runs, limit, problems)
        copier.copy_all()
        planner.update()
        left = copier.load_tasks()
        return CopyResult(
            copied=copier.copied,
            complete=not left,
            bytes_copied=copier.bytes_copied,
            adopted=copier.adopted,
            files_left=left,
            classified=ProblemFix.CLASSIFY not in copier.problems.fixes
            and all(run.fully_listed() for run in runs if archive.is_active(run)),
            problems=tuple(copier.problems.listed),
            problem_count=copier.problems.count,
            notes=(
                *paths_note("Damaged copies were moved aside", (m.destination for m in aside)),
                *paths_note("Older sidecars were renamed", (m.destination for m in renamed)),
                *copier.notes(),
            ),
        )


class _Copier:
    def __init__(
        self,
        index: ArchiveIndex,
        runs: list[SourceRun],
        limit: int | None,
        problems: ArchiveProblems,
    ) -> None:
        self._index, self._runs, self._limit = index, runs, limit
        self._supervisor = index.archive.supervisor
        self.problems = problems
        self.copied = self.adopted = self.bytes_copied = self._exposed = 0
        left = self.load_tasks()
        self._phase = PhaseCounter(self._supervisor, "copying", min(left, limit or left))

    def load_tasks(self) -> int:
        """Fill the table `tasks` from the plan, and return the number of files left to copy."""
        self._index.working_table("tasks", "(run, duplicate, adopt, path, destination, size, hash)")
        for run in self._runs:
            self._index.execute(_ADD_TASKS, (run.name,))
        return int(
            self._index.value(f"SELECT count(DISTINCT destination) FROM tasks WHERE {_OPEN}")
        )

    def copy_all(self) -> None:
        """Copy from every connected source, and report those that are not connected."""
        away = {run: error for run in self._runs if (error := self._open_error(run))}
        self._require_room(away)
        for duplicates in (False, True):
            for run in self._runs:
                self._adopt(run, duplicates)
                if run not in away:
                    self._copy(run, duplicates)
        for run, error in away.items():
            query = f"SELECT count(DISTINCT destination) FROM tasks WHERE run = ? AND {_OPEN}"
            if (left := self._index.value(query, run.name)) and self.copied != self._limit:
                message = f"Not copied: {counted(left, 'file')}. {error} Or retire run {run.name}."
                self.problems.add(
                    ProblemKind.SOURCE_AWAY, ".", message, ProblemFix.RETIRE, run.source
                )

    def notes(self) -> Iterator[str]:
        if self._exposed:
            yield (
                f"This disk keeps no permissions, so other accounts can read "
                f"{counted(self._exposed, 'copy', 'copies')} of private files. Mount it for your "
                "account only."
            )

    def _open_error(self, run: SourceRun) -> ArchiveError | None:
        try:
            if self._index.value("SELECT 1 FROM tasks WHERE run = ? AND NOT adopt", run.name):
                with open_source(run.source, self._supervisor) as source:
                    refuse_nesting(source.path, run.destination.path)
        except ArchiveError as error:
            return error
        return None

    def _require_room(self, away: dict[SourceRun, ArchiveError]) -> None:
        destination = self._index.archive.folder
        volume = os.fstatvfs(destination.descriptor)
        self._index.working_table("away", "(run)")
        self._index.executemany("INSERT INTO away VALUES (?)", [(run.name,) for run in away])
        given = {"block": min(volume.f_frsize, 4096) or 1, "limit": min(self._limit or -1, 1 << 62)}
        (needed,) = self._index.execute(_BYTES_NEEDED, given).fetchone()
        free = volume.f_bavail * volume.f_frsize
        if volume.f_blocks and needed > free:  # Some mounts report no sizes at all.
            raise ArchiveError(
                ErrorCause.NO_SPACE,
                f"The plan needs {needed / 1e6:,.1f} MB, and {destination.path} has "
                f"{free / 1e6:,.1f} MB free. Make room, or give copy a limit.",
            )

    def _tasks(self, run: SourceRun, duplicates: bool, *, adopt: bool) -> Iterator[CopyTask]:
        """Yield the tasks that no earlier batch has done, in the source's order."""
        done = (
            "SELECT 1 FROM copies WHERE destination = ?1 AND hash = ?2"
            if adopt
            else "SELECT 1 FROM stored WHERE path = ?1 AND hash = ?2"
        )
        for path, place, size, content in self._index.execute(
            _TASKS, (run.name, duplicates, adopt)
        ):
            # Each new destination has one first file, so nothing can have done that task.
            if not (duplicates or adopt) or not self._index.value(done, place, content):
                yield CopyTask(os.fsdecode(path), os.fsdecode(place), size, content)

    def _adopt(self, run: SourceRun, duplicates: bool) -> None:
        """Log the planned files that are there already, so that verify expects them from now on."""
        tasks = self._tasks(run, duplicates, adopt=True)
        if first := next(tasks, None):
            with open_batch(self._index, run, self._phase.tick) as batch:
                for task in chain([first], tasks):
                    if task.destination not in batch.destinations:
                        (read,) = read_stored(self._index, [task.destination], self._phase.tick)
                        if read.hash == task.hash:
                            batch.adopt(task)
                            self.adopted += 1
                    if batch.full():
                        batch.commit()
                batch.commit()

    def _copy(self, run: SourceRun, duplicates: bool) -> None:
        tasks = self._tasks(run, duplicates, adopt=False)
        if self.copied == self._limit or not (first := next(tasks, None)):
            return
        with (
            open_source(run.source, self._supervisor) as folder,
            open_batch(self._index, run, self._phase.tick) as batch,
        ):
            source = _CopySource(run, folder)
            try:
                for task in chain([first], tasks):
                    if task.destination not in batch.destinations:
                        self._stage(task, source, batch)
                        self._phase.step()
                    if self.copied == self._limit:
                        break
                    if batch.full():
                        self._commit(batch, run)
            except Exception:
                # Keep what was staged before the disk or budget ran out. A stop fails this too.
                with suppress(Exception):
                    self._commit(batch, run)
                raise
            self._commit(batch, run)
            self._exposed += batch.exposed

    def _stage(self, task: CopyTask, source: "_CopySource", batch: CopyBatch) -> None:
        run = source.run
        if source.folder.fenced(task.path):
            message = "A file was not copied, because the lease hides it."
            self.problems.add(
                ProblemKind.SOURCE_UNREADABLE, ".", message, ProblemFix.BY_HAND, run.source
            )
            return
        if run.destination.fenced(task.destination, write=True):
            raise PermissionError(errno.EACCES, "It is off limits", task.destination)
        try:
            with closing(source.open(task.path)) as original:
                self._supervisor.spend(task.size)
                same = batch.stage(task, original)
        except SourceFailed as failure:
            self._source_failed(task, source, failure.error)
            return
        except OSError as error:
            if error.errno != errno.EFBIG:
                raise
            message = (
                "It is too large for the destination's file system (FAT32 stops at 4 GB). Move the "
                "archive to another disk, or keep this file elsewhere and exclude it."
            )
            self.problems.add(
                ProblemKind.CANNOT_STORE, task.path, message, ProblemFix.BY_HAND, run.source
            )
            return
        source.errors.note(io_error=False)
        if same:
            self.copied += 1
            self.bytes_copied += task.size
        elif seen := self._index.observation(run, task.path):
            if seen.stamp:  # Without one, the next classify reads it even if it looks the same.
                self._index.log_observations(run, [replace(seen, stamp=None)], sync=False)
            message = "It changed after it was classified. Classify again, then copy."
            self.problems.add(
                ProblemKind.SOURCE_CHANGED, task.path, message, ProblemFix.CLASSIFY, run.source
            )

    def _source_failed(self, task: CopyTask, source: "_CopySource", error: OSError) -> None:
        run, folder, reason = source.run, source.folder, reason_of(error)
        if not folder.present():
            raise source_gone(folder.path) from error
        missing = isinstance(error, FileNotFoundError)
        if not missing:
            stamp = folder.describe(task.path)
            seen = Observation(
                path=task.path, class_=DateClass.UNREADABLE, reason=reason, stamp=stamp
            )
            self._index.log_observations(run, [seen])
        kind = ProblemKind.SOURCE_MISSING if missing else ProblemKind.SOURCE_UNREADABLE
        message = f"Not copied: {reason}. Classify again, then copy."
        self.problems.add(kind, task.path, message, ProblemFix.CLASSIFY, run.source)
        source.errors.note(io_error=error.errno == errno.EIO)

    def _commit(self, batch: CopyBatch, run: SourceRun) -> None:
        for task, error in batch.commit():
            self.copied -= 1
            self.bytes_copied -= task.size
            if error.errno in (errno.EEXIST, errno.ENOTDIR, errno.ELOOP):
                message = "Something else took this name, and was left alone. Copy again."
                self.problems.add(
                    ProblemKind.NAME_TAKEN, task.destination, message, ProblemFix.COPY
                )
            else:
                message = (
                    f"It cannot be stored as {task.destination}: {reason_of(error)}. "
                    "Make that folder writable, then copy again."
                )
                self.problems.add(
                    ProblemKind.CANNOT_STORE, task.path, message, ProblemFix.BY_HAND, run.source
                )


class _CopySource:
    """A run's source while it is being copied."""

    def __init__(self, run: SourceRun, folder: SourceFolder) -> None:
        self.run, self.folder = run, folder
        self.errors = ErrorStreak(folder.path)
        self._is_open_to_all = cache(self._folders_are_public)

    def open(self, path: str) -> Original:
        try:
            if member := self.folder.member(path):
                return self._open_member(path, *member)
            return self._open_file(path)
        except OSError as error:
            raise SourceFailed(error) from error

    def _open_member(self, path: str, opened: OpenZip, name: str) -> Original:
        public = self._is_public(path.removesuffix(f"/{name}"), opened.descriptor, opened.status)
        modified = opened.modified_ns(name)
        return Original(opened.open(name).read, lambda: None, (modified, modified), public)

    def _open_file(self, path: str) -> Original:
        file, status = open_with_status(*self.folder.locate(path))
        times, public = (
            (status.st_atime_ns, status.st_mtime_ns),
            self._is_public(path, file, status),
        )
        return Original(partial(os.read, file), partial(os.close, file), times, public)

    def _is_public(self, path: str, file: int, status: os.stat_result) -> bool:
        """Whether every account can read the original. If not, its copy is private."""
        readable = status.st_mode & _ALL_MAY_READ == _ALL_MAY_READ
        return readable and self._is_open_to_all(path.rpartition("/")[0]) and not _has_acl(file)

    def _folders_are_public(self, folder: str) -> bool:
        path = self.folder.path / folder
        try:
            listable = path.stat().st_mode & _ALL_MAY_READ == _ALL_MAY_READ
            return listable and all(
                each.stat().st_mode & _ALL_MAY_ENTER == _ALL_MAY_ENTER and not _has_acl(each)
                for each in (path, *path.parents)
            )
        except OSError:
            return False


def _has_acl(file: int | Path) -> bool:
    """Whether the file has an access control list, which may deny what its mode allows."""
    try:
        return "system.posix_acl_access" in os.listxattr(file)
    except (OSError, AttributeError):
        return False
