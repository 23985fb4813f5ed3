"""Classify: record a source's files and plan where they go. It writes only under `_audit`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from zoneinfo import ZoneInfo

from fractal_librarian.archive import audit, decisions
from fractal_librarian.archive.errors import ArchiveError, ErrorCause, check_limit, missing_source
from fractal_librarian.archive.folders import real_path, refuse_nesting
from fractal_librarian.archive.index import ArchiveIndex
from fractal_librarian.archive.plan.planner import planning
from fractal_librarian.archive.problems import MAX_LISTED, LeftOut, UnreadableFile, mostly_not_media
from fractal_librarian.archive.records import RecordCounts
from fractal_librarian.archive.scan.changes import ChangeScanner
from fractal_librarian.archive.sources import SourceFolder, open_source
from fractal_librarian.archive.supervisor import Supervisor
from fractal_librarian.base.text import valid_text


@dataclass(frozen=True)
class ClassifyResult:
    """The result of `classify`.

    `records` and `counts` cover the whole run, and `read` counts the files that this call read.
    `complete` means that every file of the source has a record with its hash. `lost` counts files
    that left the source and are not stored, and `lost_files` lists the first few.
    """

    warning: str | None
    run: str
    source: str
    manifest: str
    records: int
    complete: bool
    counts: RecordCounts
    read: int
    walk_ended: bool
    total_bytes: int
    lost: int
    lost_files: tuple[str, ...]
    left_out: LeftOut


def classify(
    source: Path,
    destination: Path,
    supervisor: Supervisor,
    *,
    limit: int | None = None,
    timezone: str | None = None,
    layout: str | None = None,
    exclude: Sequence[str] = (),
    include: Sequence[str] = (),
) -> ClassifyResult:
    """Record up to `limit` more files of the source, and plan where each will go.

    The run keeps each `exclude` pattern until `include` removes it. Only the operator may set
    them, because excluding files could make any archive count as complete.
    """
    check_limit(limit)
    _zone(timezone)
    wanted = audit.parse_layout(layout)
    exclude = [decisions.parse_pattern(pattern, real_path(source)) for pattern in exclude]
    include = [decisions.parse_pattern(pattern, real_path(source)) for pattern in include]
    with _open(source, destination, supervisor) as folder:
        refuse_nesting(folder.path, real_path(destination))
        with audit.open_for_writing(destination, supervisor, create=True) as archive:
            if wanted and wanted != archive.layout:
                _require_no_copies(archive)
                archive.save_layout(wanted)
            run = archive.run_of(folder.path) or archive.begin_run(folder.path, timezone)
            _require_same_zone(run, timezone)
            decisions.change_patterns(run, exclude, include)
            decisions.reopen(run)
            with planning(archive) as planner:
                changes = ChangeScanner(planner.index, run, folder, limit)
                walk_ended = changes.find()
                read = changes.read(_zone(run.origin.timezone))
                planner.set_walk_ended(run, walk_ended)
                planner.update()
                return _result(planner.index, run, read, len(folder.hidden))


def _result(index: ArchiveIndex, run: audit.SourceRun, read: int, hidden: int) -> ClassifyResult:
    summary = run.summary()
    assert summary
    counts, reasons, unreadable = summary.counts, [], []
    if counts.skipped or counts.unreadable:
        reasons = [seen.reason for seen in index.observations(run, "class = 'skipped'")]
        for seen in islice(index.unreadable(run), MAX_LISTED):
            unreadable.append(UnreadableFile(valid_text(seen.path), seen.reason or ""))
    lost = islice(index.lost(run), MAX_LISTED) if summary.lost else ()
    return ClassifyResult(
        warning=mostly_not_media(counts.unsupported, summary.records),
        run=run.name,
        source=valid_text(str(run.source)),
        manifest=valid_text(str(run.destination.path / run.path(audit.MANIFEST))),
        records=summary.records,
        complete=summary.complete and not hidden,
        counts=counts,
        read=read,
        walk_ended=summary.walk_ended,
        total_bytes=summary.total_bytes,
        lost=summary.lost,
        lost_files=tuple(valid_text(each.path) for each in lost),
        left_out=LeftOut(
            excluded=reasons.count("excluded") + reasons.count("fenced") + hidden,
            waived=reasons.count("waived"),
            patterns=tuple(map(valid_text, run.patterns_in_force)),
            unreadable=tuple(unreadable),
        ),
    )


def _open(source: Path, destination: Path, supervisor: Supervisor) -> SourceFolder:
    """Open the source. If it is missing, report it as unplugged if it has a run, or as mistyped."""
    try:
        return open_source(source, supervisor)
    except ArchiveError as error:
        if error.cause is not ErrorCause.SOURCE_GONE or _has_run(source, destination, supervisor):
            raise
        raise missing_source(source) from error


def _has_run(source: Path, destination: Path, supervisor: Supervisor) -> bool:
    with suppress(ArchiveError), audit.open_for_checking(destination, supervisor) as archive:
        return archive.run_of(real_path(source)) is not None
    return False


def _require_no_copies(archive: audit.Archive) -> None:
    if any(run.size(audit.COPIES) for run in archive.runs):
        raise ArchiveError(
            ErrorCause.BAD_INPUT,
            f"This archive has the layout {archive.layout.pattern}. Leave the layout out, or first "
            "move its files to the new one with refile --layout.",
        )


def _require_same_zone(run: audit.SourceRun, timezone: str | None) -> None:
    if timezone not in (None, run.origin.timezone):
        began = run.origin.timezone or "this machine's"
        raise ArchiveError(
            ErrorCause.BAD_INPUT,
            f"Run {run.name} began with another time zone ({began}), and a run keeps its zone. "
            "Leave the time zone out, or classify into a new destination.",
        )


def _zone(timezone: str | None) -> ZoneInfo | None:
    try:
        return None if timezone is None else ZoneInfo(timezone)
    except (KeyError, ValueError, OSError):
        message = f"{timezone!r} is not a time zone. Give a name such as Europe/Paris, or UTC."
        raise ArchiveError(ErrorCause.BAD_INPUT, message) from None
