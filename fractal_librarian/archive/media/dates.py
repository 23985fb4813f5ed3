"""Parse the dates in a file's tags, and choose the best one.

`parse_date` accepts the many formats that cameras and editors write. `choose_date` goes through
the tags in the order of `PRECEDENCE`, and takes the first plausible date.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta, timezone, tzinfo

from fractal_librarian.archive.media.tags import BestDate, DateSource, EmbeddedDate

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YEAR = r"(?P<year>\d{4})"
_DAY = r"(?P<day>\d\d?)"
_MONTH_NAME = rf"(?P<month>{'|'.join(MONTHS)})[a-z]*"
_WEEKDAY = r"(?:[a-z]{3,9},? +)?"
_TIME = (
    r"(?P<hour>\d\d?)[:.-] ?(?P<minute>\d\d?)(?:[:.-] ?(?P<second>\d\d?)(?:[.,]\d+)?)?"
    r"(?: ?(?P<half>[ap]m))?"
)
_PACKED_TIME = r"(?P<hour>\d\d):?(?P<minute>\d\d):?(?P<second>\d\d)?(?:\.\d+)?"
_ZONE = r" *(?P<zone>(?:utc|gmt)?[+-]\d\d?(?::?\d\d)?|z|utc|gmt)?"
_DATE_PATTERNS = tuple(
    re.compile(pattern, re.ASCII | re.IGNORECASE)
    for pattern in (
        # 2012:09:10 20:52:00 and 2012-09-10T20:52+02:00
        rf"{_YEAR}[:/.-] ?(?P<month>\d\d?)[:/.-] ?{_DAY}(?!\d)(?:[ T:/_]+{_TIME})?{_ZONE}",
        # 20120910 205200+0200
        rf"{_YEAR}(?P<month>\d\d)(?P<day>\d\d)(?:[ T_]?{_PACKED_TIME})?(?!\d){_ZONE}",
        # MON SEP 10 20:52:00 2012
        rf"{_WEEKDAY}{_MONTH_NAME} +{_DAY} +{_TIME} +{_YEAR}{_ZONE}",
        # Monday September 10,2012 8:52 PM GMT
        rf"{_WEEKDAY}{_MONTH_NAME} +{_DAY}(?:, *| +){_YEAR}(?:,? +{_TIME})?{_ZONE}",
        # Mon, 10 Sep 2012 20:52:00 GMT
        rf"{_WEEKDAY}{_DAY} +{_MONTH_NAME} +{_YEAR}(?: +{_TIME})?{_ZONE}",
    )
)
_EXIF_DATE = re.compile(r"\d{4}:\d\d:\d\d (?!24)\d\d:\d\d:\d\d", re.ASCII)
_OFFSET = re.compile(r"([+-])(\d\d?):?(\d\d)?$")


def parse_date(raw: str) -> datetime | None:
    """Parse a date to the second. Return None unless it has a valid year, month and day.

    A missing time is midnight. The zone is `datetime.UTC` itself only if the text says Z, UTC or
    GMT. "+00:00" is a local time, so it gets a separate zone object.
    """
    text = raw.strip()
    try:
        if _EXIF_DATE.fullmatch(text):  # A fast path for the most common format.
            return datetime.fromisoformat(text.replace(":", "-", 2))
        for pattern in _DATE_PATTERNS:
            if match := pattern.match(text):
                return _build_datetime(match.groupdict(""))
    except ValueError:
        return None
    return None


def _build_datetime(parts: dict[str, str]) -> datetime:
    month, hour = parts["month"], int(parts["hour"] or 0)
    if hour == 24:  # Some phones number the hours from 1 to 24, so this is just after midnight.
        hour = 0
    if half := parts.get("half"):
        hour = hour % 12 + (12 if half.lower() == "pm" else 0)
    return datetime(
        int(parts["year"]),
        int(month) if month.isdigit() else MONTHS.index(month.lower()) + 1,
        int(parts["day"]),
        hour,
        int(parts["minute"] or 0),
        int(parts["second"] or 0),
        tzinfo=_zone(parts["zone"]) if parts["zone"] else None,
    )


def _zone(text: str) -> timezone | None:
    match = _OFFSET.search(text)
    if match is None:
        return UTC
    offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
    if offset > timedelta(hours=14):
        return None
    return timezone(-offset if match[1] == "-" else offset, text)


@dataclass(frozen=True, slots=True)
class DateRule:
    """How to interpret one tag. `rest` names the tag that holds its time or UTC offset.

    A `weak` tag may instead be the time when the file was scanned, converted or uploaded.
    """

    tag: str
    source: DateSource = DateSource.CAPTURE
    utc: bool = False
    rest: str | None = None
    weak: bool = False


VIDEO_ZONE = "QuickTime:TimeZone"
"""The UTC offset of the place where a video was taken, from whichever tag its maker uses."""
TAKEOUT_UPLOAD = "Takeout:creationTime"
"""The time of upload, which Google Photos gives as the date of a photo that has none."""

PRECEDENCE = (
    DateRule("EXIF:DateTimeOriginal", rest="EXIF:OffsetTimeOriginal"),
    DateRule("XMP:DateTimeOriginal"),
    DateRule("QuickTime:CreationDate"),
    DateRule("QuickTime:DateTimeOriginal"),
    DateRule("QuickTime:ContentCreateDate"),
    DateRule("Nikon:CreateDate", rest=VIDEO_ZONE),
    DateRule("CanonRaw:DateTimeOriginal"),
    DateRule("RIFF:DateTimeOriginal"),
    DateRule("H264:DateTimeOriginal"),
    DateRule("XMP:DateCreated"),
    DateRule("IPTC:DateCreated", rest="IPTC:TimeCreated"),
    DateRule("EXIF:CreateDate", rest="EXIF:OffsetTimeDigitized", weak=True),
    DateRule("XMP:CreateDate", weak=True),
    DateRule("XMP:DateTimeDigitized", weak=True),
    DateRule("QuickTime:CreateDate", utc=True, weak=True),
    DateRule("Matroska:DateUTC", utc=True, weak=True),
    DateRule("ASF:CreationDate", utc=True, weak=True),
    DateRule("PNG:CreationTime", weak=True),
    DateRule("Takeout:photoTakenTime", DateSource.SIDECAR, utc=True),
    DateRule(TAKEOUT_UPLOAD, DateSource.SIDECAR, utc=True, weak=True),
    DateRule("iCloud:originalCreationDate", DateSource.SIDECAR, utc=True),
    DateRule("EXIF:ModifyDate", DateSource.EDIT, rest="EXIF:OffsetTime"),
    DateRule("XMP:ModifyDate", DateSource.EDIT),
    DateRule("XMP:DateTime", DateSource.EDIT),
    DateRule("QuickTime:ModifyDate", DateSource.EDIT, utc=True),
    DateRule("PNG:ModifyDate", DateSource.EDIT, utc=True),
    DateRule("RIFF:DateCreated", DateSource.EDIT),  # Editors also write it.
)
_RANKS = {rule.tag: rank for rank, rule in enumerate(PRECEDENCE)}
WEAK_TAGS = frozenset(rule.tag for rule in PRECEDENCE if rule.weak)

_FIRST_PHOTOGRAPH = 1826
_EPOCHS = {(1899, 12, 30), (1904, 1, 1), (1969, 12, 31), (1970, 1, 1)}
# Many cameras restart on 1 January of these years when their battery runs out.
_RESTART_YEARS = (1980, 2000, 2001)
_ANDROID_CONSTANT = datetime(2002, 12, 8, 12)
# Two times in unknown zones can differ by this much and still be the same moment.
_TOLERANCE = timedelta(days=1)


def choose_date(
    dates: Sequence[EmbeddedDate], zone: tzinfo | None, now: datetime
) -> tuple[BestDate | None, tuple[str, ...]]:
    """Return the best plausible date, and a note on each implausible or conflicting one.

    UTC times are converted to `zone`, or to the local zone if it is None. `now` is naive.
    """
    if not dates:
        return None, ()
    taken = None
    notes = []
    ranked = sorted((date for date in dates if date.tag in _RANKS), key=lambda d: _RANKS[d.tag])
    for date in ranked:
        rule = PRECEDENCE[_RANKS[date.tag]]
        if taken and taken.source is not rule.source:
            break  # An edit after the capture is not a conflict.
        when = parse_date(_full_text(date, rule, dates))
        if when is None:
            continue
        if problem := _why_implausible(when, rule, now):
            notes.append(f"{date.tag} says {date.raw}, {problem}")
        elif taken is None:
            taken = _in_local_time(when, rule, zone, _stated_zone(dates))
        elif abs(when.replace(tzinfo=None) - taken.when.replace(tzinfo=None)) > _TOLERANCE:
            notes.append(f"{date.tag} says {date.raw}, over a day from {taken.tag}")
    return taken, tuple(notes)


def _full_text(date: EmbeddedDate, rule: DateRule, dates: Sequence[EmbeddedDate]) -> str:
    for other in dates:
        if other.tag == rule.rest:
            return f"{date.raw.strip()} {other.raw}"
    return date.raw


def _why_implausible(when: datetime, rule: DateRule, now: datetime) -> str | None:
    if when.year < _FIRST_PHOTOGRAPH:
        return "which is before photography"
    if when.year >= now.year and when.replace(tzinfo=None) - now > _TOLERANCE:
        return "which is in the future"
    return "a clock that was never set" if _never_set(when.replace(tzinfo=None), rule) else None


def _never_set(when: datetime, rule: DateRule) -> bool:
    if (when.year, when.month, when.day) in _EPOCHS or when == _ANDROID_CONSTANT:
        return True
    # A sidecar's early date is one that a person typed.
    if rule.utc and when.year <= 1970 and rule.source is not DateSource.SIDECAR:
        return True
    if (when.month, when.day) != (1, 1):
        return False
    on_the_hour = when.minute == when.second == 0  # As when a person dates a scan by its year.
    return when.time() == time.min or (when.year in _RESTART_YEARS and not on_the_hour)


def _stated_zone(dates: Sequence[EmbeddedDate]) -> timezone | None:
    offsets = (date.raw.strip() for date in dates if date.tag == VIDEO_ZONE)
    return next((_zone(offset) for offset in offsets if _OFFSET.search(offset)), None)


def _in_local_time(
    when: datetime, rule: DateRule, zone: tzinfo | None, stated: timezone | None
) -> BestDate:
    """Convert a UTC time to `zone`, or to the file's `stated` zone if the day differs there."""
    if not (when.tzinfo is UTC or (rule.utc and when.tzinfo is None)):
        return BestDate(when, rule.source, rule.tag)
    local = when.replace(tzinfo=UTC).astimezone(zone)
    if stated and local.astimezone(stated).date() != local.date():
        local = local.astimezone(stated)
    return BestDate(local, rule.source, rule.tag, zone_assumed=stated is None)
