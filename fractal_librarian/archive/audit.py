"""Open and lock an archive, and read and write the files under `_audit`.

Each source has a run: a folder with append-only logs, and files that are derived from the logs and
replaced atomically.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import BinaryIO

from fractal_librarian.archive import disk
from fractal_librarian.archive.errors import ArchiveError, ErrorCause, as_archive_errors, reason_of
from fractal_librarian.archive.folders import ClosingDescriptor, EntryType, OpenFolder, real_path
from fractal_librarian.archive.layout import Layout
from fractal_librarian.archive.records import (
    AUDIT,
    MAX_LINE_BYTES,
    AnyLine,
    OperatorAction,
    OperatorDecision,
    RunOrigin,
    RunSummary,
    SavedLayout,
    decode,
    encode,
)
from fractal_librarian.archive.supervisor import Supervisor
from fractal_librarian.base import files, jsonl
from fractal_librarian.base.locks import try_lock

ORIGIN = "run.json"
OBSERVATIONS = "observations.jsonl"
DECISIONS = "decisions.jsonl"
COPIES = "copies.jsonl"
MANIFEST = "manifest.jsonl"
SAMPLES = "samples.json"
SUMMARY = "summary.json"
LAST_CHECK = "checked.json"
STAGING = "staging"

FOUND = "found.jsonl"
DATES = "dates.jsonl"
LAYOUT = "layout.json"
MOVING = "moving.jsonl"
CHECKPOINT = "verifying.jsonl"
DRAFT = ".draft"

_RUN_NAME = re.compile(r"([0-9]{3,9})-[\w-]*", re.ASCII)


class AuditFiles:
    """The files of one folder: `_audit` itself, or a run's folder in it."""

    def __init__(self, destination: OpenFolder, folder: str) -> None:
        self.destination, self._folder = destination, folder

    def path(self, file: str) -> str:
        return f"{self._folder}/{file}"

    def size(self, file: str) -> int | None:
        status = self.destination.stat(self.path(file))
        return status.st_size if status else None

    def lines(self, file: str) -> Iterator[bytes]:
        """Yield the file's lines, or nothing if it is missing. An overlong line is split."""
        if self.size(file) is not None:
            with open(self.destination.open(self.path(file)), "rb") as stream:
                yield from iter(partial(stream.readline, MAX_LINE_BYTES), b"")

    def read(
        self, file: str, shape: type[AnyLine], damaged: list[tuple[str, str]] | None = None
    ) -> Iterator[AnyLine]:
        """Yield the valid records. Add the path and error of each invalid line to `damaged`."""
        for number, line in jsonl.complete_lines(self.lines(file)):
            try:
                record = decode(shape, line)
            except ValueError as error:
                if damaged is not None:
                    damaged.append((self.path(file), f"Line {number} cannot be read: {error}."))
            else:
                yield record

    def digest(self, file: str) -> str | None:
        if self.size(file) is None:
            return None
        with ClosingDescriptor(self.destination.open(self.path(file))) as descriptor:
            return disk.hash_rest(descriptor, lambda: None).hex()

    def append(self, file: str, lines: bytes, *, sync: bool = True) -> None:
        """Append complete lines to a log, first removing a last line left incomplete by a crash."""
        flags = os.O_RDWR | os.O_CREAT | os.O_APPEND
        with ClosingDescriptor(self.destination.open(self.path(file), flags)) as log:
            is_new = not os.fstat(log).st_size
            jsonl.append(log, lines)
            if sync:
                files.sync(log)
        if is_new:
            files.sync(self.destination.inner(self._folder))

    def create(self, file: str) -> BinaryIO:
        """Open a new, empty file in place of any old one."""
        self.remove(file)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        return open(self.destination.open(self.path(file), flags), "wb")

    def remove(self, file: str) -> None:
        self.destination.remove(self.path(file))

    @contextmanager
    def draft(self, file: str) -> Iterator[BinaryIO]:
        """Write the file's new content to a draft, which `publish` moves into place."""
        with self.create(file + DRAFT) as stream:
            yield stream
            stream.flush()
            files.sync(stream.fileno())

    def publish(self, *names: str) -> None:
        for file in names:
            folder, name = self.destination.locate(self.path(file), write=True)
            disk.replace(folder, name + DRAFT, name)
            files.sync(folder)


class SourceRun(AuditFiles):
    """One source path, the history of its files, and the operator's decisions about it."""

    def __init__(self, destination: OpenFolder, name: str, origin: RunOrigin) -> None:
        super().__init__(destination, f"{AUDIT}/{name}")
        self.name, self.origin = name, origin
        self.source = Path(origin.source)
        self.retired = False
        self.patterns: dict[str, bool] = {}
        """Every exclude pattern ever given, and whether it is in force."""
        self.waived_paths: set[str] = set()
        self.waived_contents: set[bytes] = set()
        for decision in self.read(DECISIONS, OperatorDecision):
            self._apply(decision)

    def decide(self, decisions: Sequence[OperatorDecision]) -> None:
        if decisions:
            self.append(DECISIONS, b"".join(map(encode, decisions)))
        for decision in decisions:
            self._apply(decision)

    @property
    def patterns_in_force(self) -> tuple[str, ...]:
        return tuple(pattern for pattern, in_force in self.patterns.items() if in_force)

    def excludes(self, path: str) -> bool:
        """Whether a pattern matches the path or a folder above it.

        A pattern with no slash matches a name at any depth. One with a slash matches from the top.
        """
        names = path.split("/")
        for pattern in self.patterns_in_force:
            wanted = pattern.removeprefix("/").split("/")
            if "/" not in pattern:
                if any(fnmatchcase(name, pattern) for name in names):
                    return True
            elif len(wanted) <= len(names) and all(map(fnmatchcase, names, wanted)):
                return True
        return False

    def summary(self) -> RunSummary | None:
        return next(self.read(SUMMARY, RunSummary), None)

    def fully_listed(self) -> bool:
        """Whether the last classify listed the whole source, and nothing was logged after it."""
        summary = self.summary()
        size = self.size(OBSERVATIONS)
        return summary is not None and summary.walk_ended and summary.observed_bytes == size

    def _apply(self, decision: OperatorDecision) -> None:
        match decision:
            case OperatorDecision(act=OperatorAction.EXCLUDE | OperatorAction.INCLUDE):
                self.patterns[decision.path] = decision.act is OperatorAction.EXCLUDE
            case OperatorDecision(act=OperatorAction.WAIVE, blake3=None):
                self.waived_paths.add(decision.path)
            case OperatorDecision(act=OperatorAction.WAIVE, blake3=str(content)):
                self.waived_contents.add(bytes.fromhex(content))
            case OperatorDecision(act=OperatorAction.UNWAIVE, blake3=str(content)):
                self.waived_contents.discard(bytes.fromhex(content))
            case OperatorDecision(act=OperatorAction.RETIRE | OperatorAction.REOPEN):
                self.retired = decision.act is OperatorAction.RETIRE
            case OperatorDecision(act=OperatorAction.MOVE):
                self.source = Path(decision.path)


@dataclass
class Archive:
    """An open, locked archive. If it cannot be written, `read_only` says why.

    In a `dry_run`, what would be logged changes only the command's private copy of the index.
    """

    folder: OpenFolder
    supervisor: Supervisor
    read_only: str | None = None
    dry_run: bool = False
    runs: list[SourceRun] = field(default_factory=list)
    layout: Layout = field(default_factory=Layout)

    @property
    def audit(self) -> AuditFiles:
        return AuditFiles(self.folder, AUDIT)

    def run_of(self, source: Path) -> SourceRun | None:
        """Return a source's newest run. Release 0.1.0 could create several for one path."""
        return next((run for run in reversed(self.runs) if run.source == source), None)

    def is_active(self, run: SourceRun) -> bool:
        """Whether the files at the run's path must be stored."""
        return not run.retired and self.run_of(run.source) is run

    def own_runs(self) -> list[SourceRun]:
        """Return the runs whose source may be read. Raise ArchiveError if there are none."""
        if runs := [run for run in self.runs if self.supervisor.may_read(run.source)]:
            return runs
        message = f"None of your sources is classified into {self.folder.path}. Classify one first."
        raise ArchiveError(ErrorCause.BAD_INPUT, message)

    def begin_run(self, source: Path, timezone: str | None) -> SourceRun:
        number = max(map(_number, _run_names(self.folder)), default=0) + 1
        label = re.sub(r"\W+", "-", source.name, flags=re.ASCII).strip("-")[:40] or "source"
        origin = RunOrigin(source=str(source), timezone=timezone, started=now())
        run = SourceRun(self.folder, f"{number:03}-{label}", origin)
        with run.draft(ORIGIN) as stream:
            stream.write(encode(origin))
        run.publish(ORIGIN)
        files.sync(self.folder.inner(AUDIT))
        files.sync(self.folder.descriptor)
        self.runs.append(run)
        return run

    def save_layout(self, layout: Layout) -> None:
        with self.audit.draft(LAYOUT) as stream:
            stream.write(encode(SavedLayout(layout=layout.pattern)))
        self.audit.publish(LAYOUT)
        self.layout = layout

    @contextmanager
    def if_writable(self) -> Iterator[None]:
        """Wrap an optional write. If it fails, set `read_only` and continue."""
        try:
            yield
        except OSError as error:
            self.read_only = self.read_only or reason_of(error)


@contextmanager
def open_for_writing(
    path: Path, supervisor: Supervisor, *, create: bool = False, dry_run: bool = False
) -> Iterator[Archive]:
    """Open and lock an archive. It must already exist unless `create` is set."""
    with as_archive_errors(path):
        if not create:
            require_archive(path, supervisor)
        elif not (path / AUDIT).exists():
            _refuse_inside_archive(real_path(path))
        with OpenFolder(path, supervisor, write=True) as folder:
            disk.make_private(folder.inner(AUDIT, create=True))
            with _locked(folder):
                archive = Archive(folder, supervisor, dry_run=dry_run, runs=_load_runs(folder))
                archive.layout = _load_layout(archive.audit)
                if not dry_run:
                    archive.audit.remove(CHECKPOINT)  # A verify must restart after a change.
                yield archive


@contextmanager
def open_for_checking(path: Path, supervisor: Supervisor) -> Iterator[Archive]:
    """Open and lock any existing folder as an archive, for writing if possible."""
    with as_archive_errors(path), ExitStack() as stack:
        archive = Archive(stack.enter_context(OpenFolder(path, supervisor)), supervisor)
        if archive.folder.stat(AUDIT) is None:
            archive.read_only = "The folder holds no archive yet"
        else:
            stack.enter_context(_locked(archive.folder))
            with archive.if_writable():
                archive.folder = stack.enter_context(OpenFolder(path, supervisor, write=True))
            archive.runs = _load_runs(archive.folder)
        yield archive


def require_archive(path: Path, supervisor: Supervisor) -> None:
    with (
        as_archive_errors(path),
        suppress(FileNotFoundError),
        OpenFolder(path, supervisor) as folder,
    ):
        if folder.stat(AUDIT):
            return
    message = f"{path} holds no archive. Check the path, or classify a source into it first."
    raise ArchiveError(ErrorCause.BAD_INPUT, message)


def parse_layout(pattern: str | None) -> Layout | None:
    try:
        return None if pattern is None else Layout(pattern)
    except ValueError as error:
        raise ArchiveError(ErrorCause.BAD_INPUT, f"{error}.") from None


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _refuse_inside_archive(path: Path) -> None:
    """A nested archive would store everything again, and would not know which files are lost."""
    for outer in path.parents:
        if any((outer / AUDIT).glob(f"*/{ORIGIN}")):
            message = f"{path} is inside the archive {outer}. Give that as the destination."
            raise ArchiveError(ErrorCause.BAD_INPUT, message)


@contextmanager
def _locked(destination: OpenFolder) -> Iterator[None]:
    """One command at a time. The lock ends with its process."""
    with ClosingDescriptor(
        os.open(".", os.O_RDONLY, dir_fd=destination.inner(AUDIT))
    ) as descriptor:
        if not try_lock(descriptor):
            raise ArchiveError(
                ErrorCause.BUSY,
                f"Another command is working in {destination.path}. "
                "Wait until it ends, then run this again.",
            )
        yield


def _load_layout(files: AuditFiles) -> Layout:
    if files.size(LAYOUT) is None:
        return Layout()
    try:
        return Layout(decode(SavedLayout, next(files.lines(LAYOUT), b"")).layout)
    except ValueError as error:
        raise ArchiveError(
            ErrorCause.BAD_INPUT,
            f"Cannot read {files.destination.path / files.path(LAYOUT)}: {error}. Restore that "
            "file, or remove it and give the layout again with refile --layout.",
        ) from error


def _load_runs(destination: OpenFolder) -> list[SourceRun]:
    """Return every run, oldest first."""
    runs = []
    for name in sorted(_run_names(destination), key=lambda name: (_number(name), name)):
        path = f"{AUDIT}/{name}/{ORIGIN}"
        if not destination.scan(f"{AUDIT}/{name}").keys() - {ORIGIN + DRAFT}:
            continue  # The command that began it was killed before it wrote anything.
        try:
            with open(destination.open(path), "rb") as stream:
                origin = decode(RunOrigin, stream.read(MAX_LINE_BYTES))
        except (ValueError, FileNotFoundError) as error:
            raise ArchiveError(
                ErrorCause.BAD_INPUT,
                f"Cannot read {destination.path / path}: {error}. Restore that file, or move its "
                f"folder out of {AUDIT} and classify the source again.",
            ) from error
        runs.append(SourceRun(destination, name, origin))
    return runs


def _run_names(destination: OpenFolder) -> list[str]:
    folders = (name for name, type_ in destination.scan(AUDIT).items() if type_ is EntryType.FOLDER)
    return [name for name in folders if _RUN_NAME.fullmatch(name)]


def _number(name: str) -> int:
    return int(name.partition("-")[0])
