"""Check: say whether one source can be wiped now."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from fractal_librarian.archive import audit
from fractal_librarian.archive.check.read_back import ReadBack
from fractal_librarian.archive.check.source_check import EntryOutcome, SourceCheck, read_everything
from fractal_librarian.archive.check.unstored import report_unstored
from fractal_librarian.archive.contents import list_destination
from fractal_librarian.archive.errors import ArchiveError, ErrorCause, missing_source
from fractal_librarian.archive.folders import real_path, refuse_nesting
from fractal_librarian.archive.index import logs_digest, open_index
from fractal_librarian.archive.problems import (
    ArchiveProblem,
    ArchiveProblems,
    LastCheck,
    ProblemFix,
    ProblemKind,
    SourceTotals,
)
from fractal_librarian.archive.records import encode
from fractal_librarian.archive.sources import SourceFolder, open_source
from fractal_librarian.archive.supervisor import Supervisor
from fractal_librarian.base.text import valid_text

_NAMED_IN_A_NOTE = 5


@dataclass(frozen=True)
class SourceCheckResult:
    """The result of `check`.

    `safe` means that each file of the source was read back from the archive, or is recorded as left
    out. The lists name the entries in `counts`. `problems` also includes lost files that were at
    this path earlier, which wiping does not affect. `remaining` is the next step to take.
    """

    warning: str | None
    safe: bool
    source: str
    destination: str
    counts: SourceTotals
    missing: tuple[str, ...]
    unreadable: tuple[str, ...]
    excluded: tuple[str, ...]
    waived: tuple[str, ...]
    not_followed: tuple[str, ...]
    unopened: tuple[str, ...]
    corrupt: bool
    remaining: ProblemFix | None
    problem_count: int
    problem_counts: dict[ProblemKind, int]
    problems: tuple[ArchiveProblem, ...]
    notes: tuple[str, ...]


def check(
    source: Path, destination: Path, supervisor: Supervisor, *, most_listed: int | None = None
) -> SourceCheckResult:
    """Read the source and its copies. This works even without a run or an `_audit` folder."""
    problems = ArchiveProblems()
    with audit.open_for_checking(destination, supervisor) as archive:
        run = archive.run_of(real_path(source))
        with _open(source, supervisor) as folder, open_index(archive) as index:
            forget_last_check([run] if run else [])
            refuse_nesting(folder.path, archive.folder.path)
            list_destination(index)
            read_back, checked = ReadBack(index), SourceCheck(index, folder, run)
            wanted = "hash IS NULL OR hash IN (SELECT hash FROM entries)"
            read_everything(index, [checked], read_back, wanted)
            totals = checked.judge(read_back, problems)
            runs = [each for each in archive.runs if each.source.is_relative_to(folder.path)]
            report_unstored(index, runs, [checked], problems)
            save_last_check(archive, checked, totals, problems)

            def listed(outcome: EntryOutcome, condition: str = "TRUE") -> tuple[str, ...]:
                return tuple(
                    map(valid_text, islice(checked.paths(outcome, condition), most_listed))
                )

            return SourceCheckResult(
                warning=totals.warning,
                safe=is_safe(checked, totals),
                source=valid_text(str(folder.path)),
                destination=valid_text(str(archive.folder.path)),
                counts=totals,
                missing=listed(EntryOutcome.MISSING),
                unreadable=listed(EntryOutcome.UNREADABLE),
                excluded=listed(EntryOutcome.EXCLUDED),
                waived=listed(EntryOutcome.WAIVED),
                not_followed=listed(EntryOutcome.NOT_FOLLOWED),
                unopened=listed(EntryOutcome.STORED, "packed"),
                corrupt=ProblemKind.ALTERED_COPY in problems.counts,
                remaining=next_step(problems, to_copy=totals.missing > 0),
                problem_count=problems.count,
                problem_counts=problems.counts,
                problems=tuple(problems.listed),
                notes=(*notes_on([checked]), *waived_as_lost(runs)),
            )


def is_safe(source: SourceCheck, totals: SourceTotals) -> bool:
    return not (totals.missing or totals.unreadable or source.blocking_links)


def next_step(problems: ArchiveProblems, *, to_copy: bool) -> ProblemFix | None:
    """Return the next step that needs no operator, if there is one."""
    if ProblemFix.CLASSIFY in problems.fixes:
        return ProblemFix.CLASSIFY
    return ProblemFix.COPY if to_copy or ProblemFix.COPY in problems.fixes else None


def notes_on(sources: Sequence[SourceCheck]) -> Iterator[str]:
    """Yield notes on what was left out on purpose, and on what was stored unopened."""
    for title, outcome, condition in (
        ("Excluded, so not checked", EntryOutcome.EXCLUDED, "TRUE"),
        ("Waived, so not stored", EntryOutcome.WAIVED, "TRUE"),
        ("Links and special files, which are not copied", EntryOutcome.NOT_FOLLOWED, "TRUE"),
        (
            "Stored but not opened (unpack and import to sort what is inside)",
            EntryOutcome.STORED,
            "packed",
        ),
    ):
        yield from paths_note(
            title, (path for each in sources for path in each.paths(outcome, condition))
        )


def waived_as_lost(runs: Iterable[audit.SourceRun]) -> Iterator[str]:
    if contents := set().union(*(run.waived_contents for run in runs)):
        yield f"Lost files that the operator gave up, as decisions.jsonl lists: {len(contents):,}."


def paths_note(title: str, paths: Iterable[str]) -> Iterator[str]:
    """Yield one sentence that names the first few paths, or nothing if there are none."""
    rest = iter(paths)
    if named := list(islice(rest, _NAMED_IN_A_NOTE)):
        more = sum(1 for _ in rest)
        yield valid_text(f"{title}: {', '.join(named)}{f' and {more:,} more' if more else ''}.")


def forget_last_check(runs: Iterable[audit.SourceRun]) -> None:
    """Delete the last check's result, so that the report cannot show an outdated one."""
    for run in runs:
        with suppress(OSError):
            run.remove(audit.LAST_CHECK)


def save_last_check(
    archive: audit.Archive, source: SourceCheck, totals: SourceTotals, problems: ArchiveProblems
) -> None:
    if source.run and not archive.read_only:
        safe, logs = is_safe(source, totals), logs_digest(archive)
        unclassified = source.source.path in problems.to_classify
        size = source.run.size(audit.OBSERVATIONS) or 0
        with archive.if_writable(), source.run.create(audit.LAST_CHECK) as file:
            file.write(
                encode(
                    LastCheck(
                        at=audit.now(),
                        safe=safe,
                        totals=totals,
                        logs=logs,
                        unclassified_at=size if unclassified else None,
                    )
                )
            )


def _open(source: Path, supervisor: Supervisor) -> SourceFolder:
    try:
        return open_source(source, supervisor)
    except ArchiveError as error:
        if error.cause is ErrorCause.SOURCE_GONE:
            raise missing_source(source) from error
        raise
