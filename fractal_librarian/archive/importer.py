"""Import: classify, copy and check one source."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fractal_librarian.archive.check.checker import Checked, check
from fractal_librarian.archive.findings import Fault, Finding, Fix
from fractal_librarian.archive.scan.classifier import classify
from fractal_librarian.archive.store.copier import copy
from fractal_librarian.archive.supervisor import Supervisor

_DAMAGE = (Fault.MISSING_COPY, Fault.ALTERED_COPY, Fault.UNREADABLE_COPY)


@dataclass(frozen=True)
class Imported:
    """`check` is the verdict. `not_copied` says why copy failed for a file, where it did.

    `restored` lists damaged copies that the first check found, and that were then made again.
    """

    run: str
    copied: int
    bytes_copied: int
    not_copied: tuple[Finding, ...]
    restored: tuple[str, ...]
    notes: tuple[str, ...]
    check: Checked


def import_source(
    source: Path,
    destination: Path,
    supervisor: Supervisor,
    *,
    timezone: str | None = None,
    exclude: Sequence[str] = (),
    include: Sequence[str] = (),
) -> Imported:
    """A check can find what classify could not, such as a damaged copy. Then it runs once more."""
    rounds = []
    for _ in range(2):
        run = classify(
            source, destination, supervisor, timezone=timezone, exclude=exclude, include=include
        ).run
        copied = copy(destination, supervisor, source=source)
        checked = check(source, destination, supervisor)
        rounds.append((copied, checked))
        not_copied = tuple(each for each in copied.problems if each.fix is Fix.BY_HAND)
        if checked.safe or checked.remaining is None or not_copied:
            break
    damaged = [{each.path for each in c.problems if each.kind in _DAMAGE} for _, c in rounds]
    return Imported(
        run=run,
        copied=sum(each.copied for each, _ in rounds),
        bytes_copied=sum(each.bytes_copied for each, _ in rounds),
        not_copied=not_copied,
        restored=tuple(sorted(damaged[0] - damaged[-1])),
        notes=tuple(note for each, _ in rounds for note in each.notes),
        check=checked,
    )
