"""Problems with single files, and the totals of a check.

A problem is reported, but does not stop the work. The commands, the report and a mission's proof
all show the same totals.
"""

from collections.abc import Iterable
from dataclasses import astuple, dataclass
from enum import StrEnum
from pathlib import Path

from fractal_librarian.archive.records import AuditLine
from fractal_librarian.base.text import counted, valid_text

MAX_LISTED = 20


class ProblemKind(StrEnum):
    # In the files under `_audit`.
    TORN_LINE = "torn_line"
    EDITED_LINE = "edited_line"
    MISSING_LINE = "missing_line"
    REPEATED_LINE = "repeated_line"
    SUMMARY_DISAGREES = "summary_disagrees"
    MISSING_AUDIT_FILE = "missing_audit_file"
    # In a source.
    UNRECORDED_FILE = "unrecorded_file"
    SOURCE_CHANGED = "source_changed"
    SOURCE_MISSING = "source_missing"
    SOURCE_UNREADABLE = "source_unreadable"
    SOURCE_AWAY = "source_away"
    LINKED_FILES = "linked_files"
    LOST = "lost"
    # In the destination.
    MISSING_COPY = "missing_copy"
    ALTERED_COPY = "altered_copy"
    UNREADABLE_COPY = "unreadable_copy"
    NAME_TAKEN = "name_taken"
    CANNOT_STORE = "cannot_store"
    CANNOT_MOVE = "cannot_move"


class ProblemFix(StrEnum):
    """The action that fixes a problem. Only the operator can take the last three."""

    CLASSIFY = "classify"
    COPY = "copy"
    WAIVE = "waive"
    RETIRE = "retire"
    BY_HAND = "by_hand"


@dataclass(frozen=True)
class ArchiveProblem:
    """`path` is relative to `source`, or to the archive if `source` is None."""

    kind: ProblemKind
    path: str
    message: str
    fix: ProblemFix
    source: str | None = None


class ArchiveProblems:
    """Counts all problems, and lists the first few of each kind so that every kind is shown."""

    def __init__(self) -> None:
        self.listed: list[ArchiveProblem] = []
        self.counts: dict[ProblemKind, int] = {}
        self.fixes: set[ProblemFix] = set()
        self.to_classify: set[Path | None] = set()

    def add(
        self,
        kind: ProblemKind,
        path: str,
        message: str,
        fix: ProblemFix,
        source: Path | None = None,
    ) -> None:
        self.counts[kind] = self.counts.get(kind, 0) + 1
        self.fixes.add(fix)
        if fix is ProblemFix.CLASSIFY:
            self.to_classify.add(source)
        if self.counts[kind] <= MAX_LISTED:
            within = valid_text(str(source)) if source else None
            self.listed.append(
                ArchiveProblem(kind, valid_text(path), valid_text(message), fix, within)
            )

    @property
    def count(self) -> int:
        return sum(self.counts.values())


@dataclass(frozen=True)
class UnreadableFile:
    path: str
    reason: str


@dataclass(frozen=True)
class LeftOut:
    """What was not stored. A folder counts as one entry. `unreadable` lists only the first few."""

    excluded: int
    waived: int
    patterns: tuple[str, ...]
    unreadable: tuple[UnreadableFile, ...]


@dataclass(frozen=True)
class SourceTotals:
    """Each of a source's `entries` is counted in exactly one of the next six fields.

    Among the `stored` files, `duplicates` have the same bytes as another file of the source,
    `not_media` are not photos or videos, and `unopened` are containers such as zip files.
    """

    entries: int = 0
    stored: int = 0
    missing: int = 0
    unreadable: int = 0
    excluded: int = 0
    waived: int = 0
    not_followed: int = 0
    duplicates: int = 0
    not_media: int = 0
    unopened: int = 0

    def sentences(self) -> list[str]:
        """Describe what is stored, and then what is not."""
        lines = [f"In the archive: {self.stored:,} of {counted(self.entries, 'file')}."]
        if self.duplicates:
            lines[0] += f" Duplicates among them, stored once: {self.duplicates:,}."
        reasons = {
            "missing": self.missing,
            "unreadable": self.unreadable,
            "excluded": self.excluded,
            "waived": self.waived,
            "not followed (links or special files)": self.not_followed,
        }
        if left := [f"{number:,} {reason}" for reason, number in reasons.items() if number]:
            lines.append(f"Not in the archive: {', '.join(left)}.")
        return lines

    @property
    def warning(self) -> str | None:
        return mostly_not_media(self.not_media, self.stored)


class LastCheck(AuditLine, frozen=True, kw_only=True):
    """checked.json: the last check of a run's source. It is outdated once `logs` has changed.

    If the check found unrecorded files, `unclassified_at` is the size of the run's observation log
    at that time.
    """

    at: str
    safe: bool
    totals: SourceTotals
    logs: str
    unclassified_at: int | None = None


def sum_totals(totals: Iterable[SourceTotals]) -> SourceTotals:
    return SourceTotals(*map(sum, zip(*map(astuple, totals), strict=True)))


def mostly_not_media(not_media: int, files: int) -> str | None:
    """Return a warning if most files are not media, which suggests that the folder is wrong."""
    if not_media * 2 <= files:
        return None
    return (
        f"Most files are not photos or videos: {not_media:,} of {files:,}. They go under "
        "_unsupported, and are not sorted by date. Check that this is the right folder."
    )
