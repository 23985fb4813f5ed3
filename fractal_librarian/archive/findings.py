"""What is wrong with single files, or left out. It is reported, and the work goes on.

The totals of a check, which every command, the report and a mission's proof all give.
"""

from collections.abc import Iterable
from dataclasses import astuple, dataclass
from enum import StrEnum
from pathlib import Path

from fractal_librarian.archive.records import Line
from fractal_librarian.base.text import counted, valid_text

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


@dataclass(frozen=True)
class Totals:
    """Each of a source's `entries` has exactly one of the next six outcomes.

    Of the `stored`, `duplicates` have the same bytes as another file of the source, `not_media`
    are no photo or video, and `unopened` are zips and the like.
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
        """The totals in words: what is stored, and then what is not."""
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


class LastCheck(Line, frozen=True, kw_only=True):
    """checked.json: the last check of a run's source. It is outdated once `logs` has changed.

    If it met files that have no record, `unclassified_at` is the size that the run's log of
    observations had then.
    """

    at: str
    safe: bool
    totals: Totals
    logs: str
    unclassified_at: int | None = None


def added_up(totals: Iterable[Totals]) -> Totals:
    return Totals(*map(sum, zip(*map(astuple, totals), strict=True)))


def mostly_not_media(not_media: int, files: int) -> str | None:
    """A warning to give first, since a proof of such a folder is true but sorts nothing."""
    if not_media * 2 <= files:
        return None
    return (
        f"Most files are not photos or videos: {not_media:,} of {files:,}. They go under "
        "_unsupported, and are not sorted by date. Check that this is the right folder."
    )
