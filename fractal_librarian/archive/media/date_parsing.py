"""The many ways in which cameras and editors spell a date."""

import re
from datetime import UTC, datetime, timedelta, timezone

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
