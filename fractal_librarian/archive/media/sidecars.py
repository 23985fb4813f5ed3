"""The sidecars of Google Takeout and of Apple's Photos."""

import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, tzinfo

from fractal_librarian.archive.media.binary import Span
from fractal_librarian.archive.media.dates import choose_date
from fractal_librarian.archive.media.tags import Damaged, DateSource, EmbeddedDate, Findings, Taken

TAKEOUT = "Takeout"
_TAG = "Takeout:photoTakenTime"
_JUDGED_AS = "QuickTime:CreateDate"  # Another count of seconds in UTC, with the same faults.


def read_takeout(file: Span, found: Findings) -> None:
    """Only `photoTakenTime` is read: `creationTime` is when the photo was uploaded."""
    try:
        fields = json.loads(file.read().decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError):
        raise Damaged("it is not whole JSON") from None
    with suppress(LookupError, TypeError, ValueError, OverflowError, OSError):
        when = datetime.fromtimestamp(int(fields["photoTakenTime"]["timestamp"]), UTC)
        found.add_date(_TAG, f"{when:%Y:%m:%d %H:%M:%S}Z")


def read_adjustments(file: Span, found: Findings) -> None:
    """An AAE file has nothing to give: its one date is that of an edit to another file."""


def choose_takeout_date(
    dates: Sequence[EmbeddedDate], zone: tzinfo | None, now: datetime
) -> tuple[Taken | None, tuple[str, ...]]:
    taken, notes = choose_date([EmbeddedDate(_JUDGED_AS, date.raw) for date in dates], zone, now)
    return (
        Taken(taken.when, DateSource.SIDECAR, _TAG) if taken else None,
        tuple(note.replace(_JUDGED_AS, _TAG) for note in notes),
    )
