"""The many ways in which cameras and editors spell a date.

Which of a file's dates to believe: one table, and one pure function over it.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta, timezone, tzinfo

from fractal_librarian.archive.media.tags import DateSource, EmbeddedDate, Taken

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YEAR = r"(?P<year>\d{4})"
_DAY = r"(?P<day>\d\d?)"
_MONTH_NAME = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*"
_WEEKDAY = r"(?:[a-z]{3,9},? +)?"
_TIME = (
    r"(?P<hour>\d\d?)[:.-] ?(?P<minute>\d\d?)(?:[:.-] ?(?P<second>\d\d?)(?:[.,]\d+)?)?"
    r"(?: ?(?P<half>[ap]m))?"
)
_PACKED_TIME = r"(?P<hour>\d\d):?(?P<minute>\d\d):?(?P<second>\d\d)?(?:\.\d+)?"
_ZONE = r" *(?P<zone>(?:utc|gmt)?[+-]\d\d?(?::?\d\d)?|z|utc|gmt)?"
_SPELLINGS = tuple(
    re.compile(spelling, re.ASCII | re.IGNORECASE)
    for spelling in (
        # 2012:09:10 20:52:00 and 2012-09-10T20:52+02:00
        rf"{_YEAR}[:/.-] ?(?P<month>\d\d?)[:/.-] ?{_DAY}(?!\d)(?:[ T:/_]+{_TIME})?{_ZONE}",
        # 20120910 205200+0200
        rf"{_YEAR}(?P<month>\d\d)(?P<day>\d\d)(?:[ T_]?{_PACKED_TIME})?(?!\d){_ZONE}",
        # MON SEP 10 20:52:00 2012
        rf"{_WEEKDAY}{_MONTH_NAME} +{_DAY} +{_TIME} +{_YEAR}{_ZONE}",
        # Mon, 10 Sep 2012 20:52:00 GMT
        rf"{_WEEKDAY}{_DAY} +{_MONTH_NAME} +{_YEAR}(?: +{_TIME})?{_ZONE}",
    )
)
_PLAIN = re.compile(r"\d{4}:\d\d:\d\d \d\d:\d\d:\d\d", re.ASCII)
_OFFSET = re.compile(r"([+-])(\d\d?):?(\d\d)?$")


def parse_date(raw: str) -> datetime | None:
    """Read a date to the second, or None unless it has a real year, month and day.

    A missing time is midnight. The zone is `datetime.UTC` itself only where the text says
    Z, UTC or GMT: "+00:00" is somebody's wall clock, and gets a zone of its own.
    """
    text = raw.strip()
    try:
        if _PLAIN.fullmatch(text):  # Nearly every date, and several times quicker this way.
            return datetime.fromisoformat(text.replace(":", "-", 2))
        for spelling in _SPELLINGS:
            if match := spelling.match(text):
                return _assemble(match.groupdict(""))
    except ValueError:
        return None
    return None


def _assemble(parts: dict[str, str]) -> datetime:
    month, hour = parts["month"], int(parts["hour"] or 0)
    if half := parts.get("half"):
        hour = hour % 12 + (12 if half.lower() == "pm" else 0)
    return datetime(
        int(parts["year"]),
        int(month) if month.isdigit() else _MONTHS.index(month.lower()) + 1,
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
class Rule:
    """How to read one tag. `rest` names the tag that holds its time or its offset."""

    tag: str
    source: DateSource = DateSource.CAPTURE
    utc: bool = False
    rest: str | None = None


PRECEDENCE = (
    Rule("EXIF:DateTimeOriginal", rest="EXIF:OffsetTimeOriginal"),
    Rule("XMP:DateTimeOriginal"),
    Rule("QuickTime:CreationDate"),
    Rule("QuickTime:DateTimeOriginal"),
    Rule("QuickTime:ContentCreateDate"),
    Rule("RIFF:DateTimeOriginal"),
    Rule("H264:DateTimeOriginal"),
    Rule("XMP:DateCreated"),
    Rule("IPTC:DateCreated", rest="IPTC:TimeCreated"),
    Rule("EXIF:CreateDate", rest="EXIF:OffsetTimeDigitized"),
    Rule("XMP:CreateDate"),
    Rule("XMP:DateTimeDigitized"),
    Rule("QuickTime:CreateDate", utc=True),
    Rule("Matroska:DateUTC", utc=True),
    Rule("ASF:CreationDate", utc=True),
    Rule("PNG:CreationTime"),
    Rule("EXIF:ModifyDate", DateSource.EDIT, rest="EXIF:OffsetTime"),
    Rule("XMP:ModifyDate", DateSource.EDIT),
    Rule("XMP:DateTime", DateSource.EDIT),
    Rule("QuickTime:ModifyDate", DateSource.EDIT, utc=True),
    Rule("PNG:ModifyDate", DateSource.EDIT, utc=True),
    Rule("RIFF:DateCreated", DateSource.EDIT),  # Editors stamp it too.
)
_RANKS = {rule.tag: rank for rank, rule in enumerate(PRECEDENCE)}

_FIRST_PHOTOGRAPH = 1826
_EPOCHS = {(1899, 12, 30), (1904, 1, 1), (1969, 12, 31), (1970, 1, 1)}
# Two clocks of unknown zones may be this far apart and still mean one moment.
_SLACK = timedelta(days=1)


def choose_date(
    dates: Sequence[EmbeddedDate], zone: tzinfo | None, now: datetime
) -> tuple[Taken | None, tuple[str, ...]]:
    """Give the best believable date, and a note on each that is doubted or disagrees with it.

    A UTC clock is moved to `zone` (None is this machine's). `now` is naive.
    """
    if not dates:
        return None, ()
    taken = None
    notes = []
    ranked = sorted((date for date in dates if date.tag in _RANKS), key=lambda d: _RANKS[d.tag])
    for date in ranked:
        rule = PRECEDENCE[_RANKS[date.tag]]
        if taken and taken.source is not rule.source:
            break  # An edit after the capture is no conflict.
        when = parse_date(_whole(date, rule, dates))
        if when is None:
            continue
        if doubt := _doubt(when, rule, now):
            notes.append(f"{date.tag} says {date.raw}, {doubt}")
        elif taken is None:
            taken = Taken(_wall_clock(when, rule, zone), rule.source, rule.tag)
        elif abs(when.replace(tzinfo=None) - taken.when.replace(tzinfo=None)) > _SLACK:
            notes.append(f"{date.tag} says {date.raw}, over a day from {taken.tag}")
    return taken, tuple(notes)


def _whole(date: EmbeddedDate, rule: Rule, dates: Sequence[EmbeddedDate]) -> str:
    for other in dates:
        if other.tag == rule.rest:
            return f"{date.raw.strip()} {other.raw}"
    return date.raw


def _doubt(when: datetime, rule: Rule, now: datetime) -> str | None:
    if when.year < _FIRST_PHOTOGRAPH:
        return "which is before photography"
    if when.year >= now.year and when.replace(tzinfo=None) - now > _SLACK:
        return "which is in the future"
    new_year = (when.month, when.day) == (1, 1) and when.time() == time.min
    near_epoch = (when.year, when.month, when.day) in _EPOCHS or (rule.utc and when.year <= 1970)
    return "a clock that was never set" if new_year or near_epoch else None


def _wall_clock(when: datetime, rule: Rule, zone: tzinfo | None) -> datetime:
    if when.tzinfo is UTC or (rule.utc and when.tzinfo is None):
        return when.replace(tzinfo=UTC).astimezone(zone)
    return when
