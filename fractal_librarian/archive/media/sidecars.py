"""Read the sidecar files of Google Takeout and Apple Photos."""

import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, tzinfo

from fractal_librarian.archive.media.binary import ByteRange
from fractal_librarian.archive.media.dates import choose_date
from fractal_librarian.archive.media.tags import (
    BestDate,
    DamagedMedia,
    DateSource,
    EmbeddedDate,
    RawTags,
)

TAKEOUT = "Takeout"
_TAG = "Takeout:photoTakenTime"
_VALIDATED_AS = "QuickTime:CreateDate"  # Also a UTC timestamp, so the same checks apply.


def read_takeout(file: ByteRange, found: RawTags) -> None:
    """Read `photoTakenTime`. `creationTime` is ignored, because it is the time of upload."""
    try:
        fields = json.loads(file.read().decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError):
        raise DamagedMedia("it is not whole JSON") from None
    with suppress(LookupError, TypeError, ValueError, OverflowError, OSError):
        when = datetime.fromtimestamp(int(fields["photoTakenTime"]["timestamp"]), UTC)
        found.add_date(_TAG, f"{when:%Y:%m:%d %H:%M:%S}Z")


def read_adjustments(file: ByteRange, found: RawTags) -> None:
    """Read nothing: an AAE file's only date is when another file was edited."""


def choose_takeout_date(
    dates: Sequence[EmbeddedDate], zone: tzinfo | None, now: datetime
) -> tuple[BestDate | None, tuple[str, ...]]:
    taken, notes = choose_date([EmbeddedDate(_VALIDATED_AS, date.raw) for date in dates], zone, now)
    return (
        BestDate(taken.when, DateSource.SIDECAR, _TAG) if taken else None,
        tuple(note.replace(_VALIDATED_AS, _TAG) for note in notes),
    )
