"""The operator's decisions: exclude files, waive files, or retire a run."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fractal_librarian.archive import audit
from fractal_librarian.archive.audit import SourceRun
from fractal_librarian.archive.errors import ArchiveError, ErrorCause
from fractal_librarian.archive.folders import real_path, stamp_of
from fractal_librarian.archive.index import ArchiveIndex, UnstoredContent
from fractal_librarian.archive.plan.planner import planning
from fractal_librarian.archive.records import (
    DateClass,
    Observation,
    OperatorAction,
    OperatorDecision,
    SkipReason,
    check_relative,
)
from fractal_librarian.archive.sources import open_source
from fractal_librarian.archive.supervisor import Supervisor
from fractal_librarian.base.text import one_line, valid_text

_MAX_REASON = 1000


@dataclass(frozen=True)
class WaiveResult:
    """`to_classify` names the sources that need another classify before they can be complete."""

    waived: tuple[str, ...]
    to_classify: tuple[str, ...]


@dataclass(frozen=True)
class RetireResult:
    """`given_up` lists the files that were seen in the source but never stored."""

    run: str
    source: str
    given_up: tuple[str, ...]


@dataclass(frozen=True)
class _Waivable:
    """A link, an unreadable entry or lost content, with the paths that refer to it."""

    run: SourceRun
    item: Observation | UnstoredContent
    paths: tuple[tuple[Path, str], ...]


def parse_pattern(pattern: str, source: Path) -> str:
    """Return the pattern's stored form.

    One that starts with the source's path is anchored there.
    """
    stored = pattern.rstrip("/")
    for top in (str(source), "."):
        if stored.startswith(f"{top}/"):
            stored = stored.removeprefix(top)
    with suppress(ValueError):
        check_relative(stored.removeprefix("/"))
        if "**" not in stored:
            return stored
    raise ArchiveError(
        ErrorCause.BAD_INPUT,
        f"{pattern!r} is not a pattern. Give a name such as '*.tmp', which matches at any depth, "
        "or a path in the source such as 'old/cache*', with no '**' or '..'.",
    )


def change_patterns(run: SourceRun, exclude: Sequence[str], include: Sequence[str]) -> None:
    """Log the patterns that are added or removed."""
    in_force = run.patterns_in_force
    if unknown := [pattern for pattern in include if pattern not in run.patterns]:
        raise ArchiveError(
            ErrorCause.BAD_INPUT,
            f"Run {run.name} does not exclude {unknown[0]!r}. "
            f"Give one of its patterns: {', '.join(map(repr, in_force)) or 'it has none'}.",
        )
    changes = [
        (OperatorAction.EXCLUDE, each) for each in dict.fromkeys(exclude) if each not in in_force
    ]
    changes += [(OperatorAction.INCLUDE, each) for each in include if each in in_force]
    run.decide(
        [OperatorDecision(act=act, path=pattern, at=audit.now()) for act, pattern in changes]
    )


def waive(
    destination: Path, paths: Sequence[Path], reason: str, supervisor: Supervisor
) -> WaiveResult:
    """Waive lost files, unreadable files and links. If any path is invalid, nothing is waived.

    A path is absolute, or as a problem lists it. A folder includes everything in it.
    """
    reason = _validate_reason(reason)
    if not paths:
        raise ArchiveError(ErrorCause.BAD_INPUT, "Give at least one path to waive.")
    with audit.open_for_writing(destination, supervisor) as archive, planning(archive) as planner:
        planner.update()
        index, runs = planner.index, archive.own_runs()
        waivable = [each for run in runs for each in _waivable(index, run)]
        chosen = list(dict.fromkeys(each for path in paths for each in _matching(path, waivable)))
        contents = {each.item.hash for each in chosen if isinstance(each.item, UnstoredContent)}
        # Waive the same content in every run that has seen it.
        also = (
            w for w in waivable if isinstance(w.item, UnstoredContent) and w.item.hash in contents
        )
        chosen = list(dict.fromkeys((*chosen, *also)))
        for run in runs:
            _log_waivers(index, run, [each.item for each in chosen if each.run is run], reason)
        planner.update()
        unfinished = (run for run in runs if archive.is_active(run) and not run.fully_listed())
        return WaiveResult(
            waived=tuple(
                dict.fromkeys(valid_text(str(w.run.source / w.item.path)) for w in chosen)
            ),
            to_classify=tuple(valid_text(str(run.source)) for run in unfinished),
        )


def retire(destination: Path, name: str, reason: str, supervisor: Supervisor) -> RetireResult:
    """Stop expecting a source, given by its run's name or number or by its path.

    Its unstored files are waived, so that they do not count against the next card at that path.
    """
    reason = _validate_reason(reason)
    with audit.open_for_writing(destination, supervisor) as archive, planning(archive) as planner:
        run = _find_run(archive, name)
        planner.update()
        planner.index.log_never_read(run, planner.index.unreadable(run))
        never_stored = list(planner.index.unstored(run, "SELECT hash FROM copies"))
        _log_waivers(planner.index, run, never_stored, reason)
        run.decide(
            [
                OperatorDecision(
                    act=OperatorAction.RETIRE, path=str(run.source), reason=reason, at=audit.now()
                )
            ]
        )
        planner.update()
    given_up = dict.fromkeys(valid_text(each.path) for each in never_stored)
    return RetireResult(run.name, valid_text(str(run.source)), tuple(given_up))


def reopen(run: SourceRun) -> None:
    """Reopen the run if it is retired."""
    if run.retired:
        run.decide(
            [OperatorDecision(act=OperatorAction.REOPEN, path=str(run.source), at=audit.now())]
        )


def _validate_reason(reason: str) -> str:
    if not 0 < len(reason.strip()) <= _MAX_REASON:
        message = f"Give a reason of 1 to {_MAX_REASON:,} characters."
        raise ArchiveError(ErrorCause.BAD_INPUT, message)
    return valid_text(reason.strip())


def _find_run(archive: audit.Archive, name: str) -> SourceRun:
    runs = archive.own_runs()
    for run in reversed(runs):
        if name == run.name or name.lstrip("0") == run.name.partition("-")[0].lstrip("0"):
            return run
    for run in reversed(runs):
        if name and run.source == real_path(Path(name)):
            return run
    known = ", ".join(f"{run.name} ({run.source})" for run in runs)
    raise ArchiveError(
        ErrorCause.BAD_INPUT, f"There is no run {name!r}. Give one of these: {known}."
    )


def _waivable(index: ArchiveIndex, run: SourceRun) -> list[_Waivable]:
    unread = index.observations(run, "(class = 'unreadable' OR reason IN ('link', 'waived'))")
    found = [_Waivable(run, seen, ((run.source, seen.path),)) for seen in unread]
    unstored = list(index.unstored(run))
    waiting = _still_in_source(index, run, [each for each in unstored if each.present])
    for each in unstored:
        if each.hash not in waiting:
            logged = index.execute("SELECT destination FROM copies WHERE hash = ?", (each.hash,))
            copies = ((run.destination.path, os.fsdecode(path)) for (path,) in logged)
            found.append(_Waivable(run, each, ((run.source, each.path), *copies)))
    return found


def _still_in_source(
    index: ArchiveIndex, run: SourceRun, files: Sequence[UnstoredContent]
) -> set[bytes]:
    """Return the hashes that are waiting to be copied. They are not lost, so cannot be waived."""
    waiting = set()
    with suppress(ArchiveError), open_source(run.source, index.archive.supervisor) as source:
        for each in files:
            with suppress(OSError):
                seen, status = index.observation(run, each.path), source.stat(each.path)
                if seen and status and seen.stamp == stamp_of(status):
                    waiting.add(each.hash)
    return waiting


def _matching(given: Path, waivable: Sequence[_Waivable]) -> list[_Waivable]:
    full = real_path(given.parent) / given.name
    # A name may be typed as it was printed, with escapes.
    wanted = tuple(f"{one_line(valid_text(str(path)))}/" for path in (given, full))
    found, tops = [], set()
    for each in waivable:
        for top, path in each.paths:
            spellings = (f"{one_line(valid_text(text))}/" for text in (path, f"{top}/{path}"))
            if any(spelling.startswith(wanted) for spelling in spellings):
                found.append(each)
                tops.add(top)
                break
    if len(tops) > 1 and not given.is_absolute():
        message = f"More than one source has a {given} to waive. Give its full path."
    elif not found:
        message = (
            f"{given} is not on record as lost, unreadable or a link, so nothing was waived. "
            "Verify lists what is. To leave out a file that can be read, classify with --exclude."
        )
    else:
        return found
    raise ArchiveError(ErrorCause.BAD_INPUT, message)


def _log_waivers(
    index: ArchiveIndex, run: SourceRun, items: Sequence[Observation | UnstoredContent], reason: str
) -> None:
    lost = [item for item in items if isinstance(item, UnstoredContent)]
    unread = [item for item in items if isinstance(item, Observation)]
    # First mark them as gone. If one reappears, classify then reads it and ends its waiver.
    index.working_table("given_up", "(hash)")
    index.executemany("INSERT INTO given_up VALUES (?)", ((item.hash,) for item in lost))
    index.log_gone(run, "hash IN given_up")
    waivers = [(item.path, None) for item in unread] + [(i.path, i.hash.hex()) for i in lost]
    at = audit.now()
    run.decide(
        [
            OperatorDecision(act=OperatorAction.WAIVE, path=p, blake3=h, reason=reason, at=at)
            for p, h in waivers
        ]
    )
    waived = [
        Observation(
            path=seen.path, class_=DateClass.SKIPPED, reason=SkipReason.WAIVED, stamp=seen.stamp
        )
        for seen in unread
    ]
    index.log_observations(run, waived)
