"""Read the sidecar files of Google Takeout, iCloud and Apple Photos."""

import csv
import io
import json
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from fractal_librarian.archive.media.binary import MAX_READ, ByteRange
from fractal_librarian.archive.media.dates import TAKEOUT_UPLOAD
from fractal_librarian.archive.media.tags import DamagedMedia, EmbeddedDate, RawTags
from fractal_librarian.base.text import encoding_of

TAKEOUT = "Takeout"
ICLOUD = "iCloud"
ICLOUD_TAG = "iCloud:originalCreationDate"

_NOT_A_TIMESTAMP = (LookupError, TypeError, ValueError, OverflowError, OSError)
_SAME_MOMENT = timedelta(minutes=1)
_ICLOUD_HEADER = re.compile(
    r"^(?=.*img.?name).*original.?creation.?date.*", re.IGNORECASE | re.MULTILINE
)


def read_takeout(file: ByteRange, found: RawTags) -> None:
    """Read `photoTakenTime`. If Google knew none, it repeats `creationTime`, the time of upload."""
    data = file.read()
    try:
        fields = json.loads(data.decode(json.detect_encoding(data), "replace"))
    except (ValueError, RecursionError):
        raise DamagedMedia("it is not whole JSON") from None
    with suppress(*_NOT_A_TIMESTAMP):
        tag, taken = "Takeout:photoTakenTime", _moment(fields["photoTakenTime"]["timestamp"])
        with suppress(*_NOT_A_TIMESTAMP):
            if abs(_moment(fields["creationTime"]["timestamp"]) - taken) < _SAME_MOMENT:
                tag = TAKEOUT_UPLOAD
        found.add_date(tag, f"{taken:%Y:%m:%d %H:%M:%S}Z")


def _moment(timestamp: str) -> datetime:
    return datetime.fromtimestamp(int(timestamp), UTC)


def read_photo_details(file: ByteRange, found: RawTags) -> None:
    """Read the names and dates in iCloud's `Photo Details.csv`, also as a spreadsheet saves it."""
    if file.size > MAX_READ:
        raise DamagedMedia(f"it is over {MAX_READ >> 20} MiB, too large to read as a list of dates")
    data = file.read()
    text = io.StringIO(data.decode(encoding_of(data), "replace"), newline=None).read()
    if not (header := _ICLOUD_HEADER.search(text)):
        raise DamagedMedia
    delimiter = max(",;\t|", key=header[0].count)
    rows = csv.reader(
        io.StringIO(text[header.start() :]), delimiter=delimiter, skipinitialspace=True
    )
    try:
        columns = [re.sub("[^a-z]", "", column.lower()) for column in next(rows)]
        name, date = columns.index("imgname"), columns.index("originalcreationdate")
        for row in rows:
            if len(row) > max(name, date) and row[name].strip():
                raw = " ".join(row[date].split())[:80]
                found.listed.append((row[name].strip(), EmbeddedDate(ICLOUD_TAG, raw)))
    except (csv.Error, ValueError):
        raise DamagedMedia("it is not a valid CSV table") from None


def read_adjustments(file: ByteRange, found: RawTags) -> None:
    """Read nothing: an AAE file's only date is when another file was edited."""
