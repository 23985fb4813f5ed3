"""What is wrong with single files, or left out. It is reported, and the work goes on."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from fractal_librarian.base.text import valid_text

MOST_LISTED = 20


class Fault(StrEnum):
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


class Fix(StrEnum):
    """What ends a problem. Only the operator can do the last three."""

    CLASSIFY = "classify"
    COPY = "copy"
    WAIVE = "waive"
    RETIRE = "retire"
    BY_HAND = "by_hand"


@dataclass(frozen=True)
class Finding:
    """`path` is relative to `source`, or to the destination if that is None."""

    kind: Fault
    path: str
    message: str
    fix: Fix
    source: str | None = None


class Findings:
    """Counts all, and lists the first few of each kind, so that many of one hide no other."""

    def __init__(self) -> None:
        self.listed: list[Finding] = []
        self.counts: dict[Fault, int] = {}
        self.fixes: set[Fix] = set()
        self.to_classify: set[Path | None] = set()

    def add(
        self, kind: Fault, path: str, message: str, fix: Fix, source: Path | None = None
    ) -> None:
        self.counts[kind] = self.counts.get(kind, 0) + 1
        self.fixes.add(fix)
        if fix is Fix.CLASSIFY:
            self.to_classify.add(source)
        if self.counts[kind] <= MOST_LISTED:
            within = valid_text(str(source)) if source else None
            self.listed.append(Finding(kind, valid_text(path), valid_text(message), fix, within))

    @property
    def count(self) -> int:
        return sum(self.counts.values())


@dataclass(frozen=True)
class Unreadable:
    path: str
    reason: str


@dataclass(frozen=True)
class LeftOut:
    """A folder counts as one. `unreadable` lists the first few that are not yet read or waived."""

    excluded: int
    waived: int
    patterns: tuple[str, ...]
    unreadable: tuple[Unreadable, ...]
