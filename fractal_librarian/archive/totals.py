"""The totals of a check, which every command, the report and a mission's proof all give."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass

from fractal_librarian.archive.records import Line
from fractal_librarian.base.text import counted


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
