"""Check: say whether one source can be wiped now."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from fractal_librarian.archive import audit
from fractal_librarian.archive.check.read_back import ReadBack
from fractal_librarian.archive.check.source_check import Outcome, SourceCheck, read_everything
from fractal_librarian.archive.check.unstored import report_unstored
from fractal_librarian.archive.errors import ArchiveError, Cause, missing_source
from fractal_librarian.archive.findings import Fault, Finding, Findings, Fix, LastCheck, Totals
from fractal_librarian.archive.folders import Folder, open_source, real, refuse_nesting
from fractal_librarian.archive.index import logs_digest, open_index
from fractal_librarian.archive.records import encode
from fractal_librarian.archive.store.contents import list_destination
from fractal_librarian.archive.supervisor import Supervisor
from fractal_librarian.base.text import valid_text

_NAMED_IN_A_NOTE = 5


@dataclass(frozen=True)
class Checked:
    """`safe`: each file of the source was read back from the archive, or is left out on record.

    The lists name the entries that `counts` counts. `problems` also has what was seen at this
    path earlier and is lost, which wiping cannot make worse. `remaining` is the step to take next.
    """

    warning: str | None
    safe: bool
    source: str
    destination: str
    counts: Totals
    missing: tuple[str, ...]
    unreadable: tuple[str, ...]
    excluded: tuple[str, ...]
    waived: tuple[str, ...]
    not_followed: tuple[str, ...]
    unopened: tuple[str, ...]
    corrupt: bool
    remaining: Fix | None
    problem_count: int
    problems: tuple[Finding, ...]
    notes: tuple[str, ...]


def check(
    source: Path, destination: Path, supervisor: Supervisor, *, most_listed: int | None = None
) -> Checked:
    """Read the source and its copies. The source needs no run, and the destination no `_audit`."""
    findings = Findings()
    with audit.open_for_checking(destination, supervisor) as archive:
        run = archive.run_of(real(source))
        with _open(source, supervisor) as folder, open_index(archive) as index:
            forget_last_check([run] if run else [])
            refuse_nesting(folder.path, archive.folder.path)
            list_destination(index)
            read_back, checked = ReadBack(index), SourceCheck(index, folder, run)
            wanted = "hash IS NULL OR hash IN (SELECT hash FROM entries)"
            read_everything(index, [checked], read_back, wanted)
            totals = checked.judge(read_back, findings)
            runs = [each for each in archive.runs if each.source.is_relative_to(folder.path)]
            report_unstored(index, runs, [checked], findings)
            save_last_check(archive, checked, totals, findings)

            def listed(outcome: Outcome, condition: str = "TRUE") -> tuple[str, ...]:
                return tuple(
                    map(valid_text, islice(checked.paths(outcome, condition), most_listed))
                )

            return Checked(
                warning=totals.warning,
                safe=is_safe(checked, totals),
                source=valid_text(str(folder.path)),
                destination=valid_text(str(archive.folder.path)),
                counts=totals,
                missing=listed(Outcome.MISSING),
                unreadable=listed(Outcome.UNREADABLE),
                excluded=listed(Outcome.EXCLUDED),
                waived=listed(Outcome.WAIVED),
                not_followed=listed(Outcome.NOT_FOLLOWED),
                unopened=listed(Outcome.STORED, "packed"),
                corrupt=Fault.ALTERED_COPY in findings.counts,
                remaining=next_step(findings, to_copy=totals.missing > 0),
                problem_count=findings.count,
                problems=tuple(findings.listed),
                notes=(*notes_on([checked]), *waived_as_lost(runs)),
            )


def is_safe(source: SourceCheck, totals: Totals) -> bool:
    return not (totals.missing or totals.unreadable or source.blocking_links)


def next_step(findings: Findings, *, to_copy: bool) -> Fix | None:
    """The step that needs no operator, if one would help."""
    if Fix.CLASSIFY in findings.fixes:
        return Fix.CLASSIFY
    return Fix.COPY if to_copy or Fix.COPY in findings.fixes else None


def notes_on(sources: Sequence[SourceCheck]) -> Iterator[str]:
    """Names what was left out without being a problem, and what was stored unopened."""
    for title, outcome, condition in (
        ("Excluded, so not checked", Outcome.EXCLUDED, "TRUE"),
        ("Waived, so not stored", Outcome.WAIVED, "TRUE"),
        ("Links and special files, which are not copied", Outcome.NOT_FOLLOWED, "TRUE"),
        (
            "Stored but not opened (unpack and import to sort what is inside)",
            Outcome.STORED,
            "packed",
        ),
    ):
        yield from note(
            title, (path for each in sources for path in each.paths(outcome, condition))
        )


def waived_as_lost(runs: Iterable[audit.Run]) -> Iterator[str]:
    if contents := set().union(*(run.waived_contents for run in runs)):
        yield f"Lost files that the operator gave up, as decisions.jsonl lists: {len(contents):,}."


def note(title: str, paths: Iterable[str]) -> Iterator[str]:
    """One sentence that names the first few paths, or none if there are no paths."""
    rest = iter(paths)
    if named := list(islice(rest, _NAMED_IN_A_NOTE)):
        more = sum(1 for _ in rest)
        yield valid_text(f"{title}: {', '.join(named)}{f' and {more:,} more' if more else ''}.")


def forget_last_check(runs: Iterable[audit.Run]) -> None:
    """Starting a check revokes the last one, whose result the report would show."""
    for run in runs:
        with suppress(OSError):
            run.remove(audit.LAST_CHECK)


def save_last_check(
    archive: audit.Archive, source: SourceCheck, totals: Totals, findings: Findings
) -> None:
    if source.run and not archive.read_only:
        safe, logs = is_safe(source, totals), logs_digest(archive)
        unclassified = source.source.path in findings.to_classify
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


def _open(source: Path, supervisor: Supervisor) -> Folder:
    try:
        return open_source(source, supervisor)
    except ArchiveError as error:
        if error.cause is Cause.SOURCE_GONE:
            raise missing_source(source) from error
        raise
