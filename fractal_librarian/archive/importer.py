"""Import: classify, copy and check one source."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fractal_librarian.archive.check.checker import SourceCheckResult, check
from fractal_librarian.archive.problems import ArchiveProblem, ProblemFix, ProblemKind
from fractal_librarian.archive.scan.classifier import classify
from fractal_librarian.archive.store.copier import copy
from fractal_librarian.archive.supervisor import Supervisor

_DAMAGE = (ProblemKind.MISSING_COPY, ProblemKind.ALTERED_COPY, ProblemKind.UNREADABLE_COPY)


@dataclass(frozen=True)
class ImportResult:
    """`check` is the final check. `not_copied` lists the files that could not be copied.

    `restored` lists damaged copies that the first check found and that were then copied again.
    """

    run: str
    copied: int
    bytes_copied: int
    not_copied: tuple[ArchiveProblem, ...]
    restored: tuple[str, ...]
    notes: tuple[str, ...]
    check: SourceCheckResult


def import_source(
    source: Path,
    destination: Path,
    supervisor: Supervisor,
    *,
    timezone: str | None = None,
    layout: str | None = None,
    exclude: Sequence[str] = (),
    include: Sequence[str] = (),
) -> ImportResult:
    """Classify, copy and check. Repeat once if the check finds more to do, such as a bad copy."""
    rounds = []
    for _ in range(2):
        run = classify(
            source,
            destination,
            supervisor,
            timezone=timezone,
            layout=layout,
            exclude=exclude,
            include=include,
        ).run
        copied = copy(destination, supervisor, source=source)
        checked = check(source, destination, supervisor)
        rounds.append((copied, checked))
        not_copied = tuple(each for each in copied.problems if each.fix is ProblemFix.BY_HAND)
        if checked.safe or checked.remaining is None or not_copied:
            break
    damaged = [{each.path for each in c.problems if each.kind in _DAMAGE} for _, c in rounds]
    return ImportResult(
        run=run,
        copied=sum(each.copied for each, _ in rounds),
        bytes_copied=sum(each.bytes_copied for each, _ in rounds),
        not_copied=not_copied,
        restored=tuple(sorted(damaged[0] - damaged[-1])),
        notes=tuple(note for each, _ in rounds for note in each.notes),
        check=checked,
    )
