"""Find dates in the names of files and folders, and weigh them against a file's own date.

A date from a path is never reliable. It replaces a worse fallback, and it overrules a capture date
that is itself in doubt: a weak tag, or the first hour of a year, where a camera's clock restarts.
"""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache

from msgspec import structs

from fractal_librarian.archive.media import DateSource
from fractal_librarian.archive.media.dates import MONTHS, TAKEOUT_UPLOAD, WEAK_TAGS
from fractal_librarian.archive.records import WITH_NAME, DateClass, Observation

DAY = timedelta(days=1)
_YEAR = timedelta(days=366)
_MAX_OFFSET = timedelta(hours=14, minutes=30)
_SAME_CLOCK = timedelta(minutes=30)
_EARLIEST_FILE_TIME = datetime(1980, 1, 3)

_YYYY = r"(?<![0-9])(?P<year>18[4-9][0-9]|19[0-9]{2}|20[0-9]{2})"
_MONTH_NAME = (
    r"(?<![a-z])(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?"
    r"|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)(?![a-z])"
)
_MM = r"(?P<month>0[1-9]|1[0-2])(?![0-9])"
_DD = r"(?<![0-9])(?P<day>[0-3]?[0-9])(?![0-9])(?:st|nd|rd|th)?"

# IMG_20201117_071233, PXL_20201117_071233456, IMG-20201117-WA0003,
# Screenshot_2020-11-17-07-12-33, Screen Shot 2020-11-17 at 7.12.33 PM
_DATE = re.compile(
    rf"{_YYYY}(?P<gap>[-_. /]?)(?P<month>[01][0-9])(?P=gap)(?P<day>[0-3][0-9])"
    r"(?:(?:[-_ T]|\s[^\W\d]{1,3}\s)?"
    r"(?P<hour>[0-9]{2}|[0-9](?=[-.:]))(?P<tick>[-_.:]?)(?P<minute>[0-9]{2})(?P=tick)"
    r"(?P<second>[0-9]{2})(?:[0-9]{3})?(?:\s?(?P<half>[AaPp])[Mm]\b)?)?(?![0-9])"
)
_EPOCH_MILLISECONDS = re.compile(r"(?<![0-9])(?:1[2-9]|2[0-4])[0-9]{11}(?![0-9])")
_YEAR_LAST = re.compile(rf"(?<![0-9])([0-3]?[0-9])([-_.])([0-3]?[0-9])\2{_YYYY}(?![0-9])")
_WRITTEN_DATES = tuple(
    re.compile(pattern, re.IGNORECASE | re.ASCII)
    for pattern in (
        rf"{_DD}[-_. ]*{_MONTH_NAME}[-_., ]*{_YYYY}(?![0-9])",  # 14 Aug 2003
        rf"{_MONTH_NAME}[-_. ]*{_DD}[-_., ]+{_YYYY}(?![0-9])",  # August 14, 2003
        rf"{_MONTH_NAME}[-_., ]*{_YYYY}(?![0-9])",  # August 2003
        rf"(?:\A|[ /]){_YYYY}[-_. /]*{_MONTH_NAME}",  # 2003 August
        rf"(?:\A|[ /]){_YYYY}[-_./]{_MM}",  # 2003-08
        rf"\A{_YYYY} +[^0-9(]",  # 2003 Wedding, but not IMG_2003 or 2003.jpg
    )
)
_FOLDER_YEAR = re.compile(rf"(?<![A-Z]){_YYYY}(?![0-9A-Za-z])")
# Every date above has a year or a timestamp, which starts like this.
_ANY_DATE = re.compile(r"(?:1[2-9]|2[0-4])(?<![0-9]..)[0-9]{2}")
# Eight digits in a hash or a UUID are not a date.
_RANDOM = re.compile(r"(?=[0-9]{0,64}[a-f])[0-9a-f]{16}|[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-", re.I)


@dataclass(frozen=True, slots=True)
class Period:
    """A moment, day, month or year. `text` is ISO 8601, such as `1998-07` for a month."""

    text: str
    start: datetime
    end: datetime

    def includes(self, when: datetime) -> bool:
        """Allow a day on each side, since the time zones are unknown."""
        return self.start.date() - DAY <= when.date() <= self.end.date() + DAY


@dataclass(frozen=True, slots=True)
class PathDates:
    """Dates one run's files. `top` is the name of its source, and `began` is when it started."""

    top: str
    began: str
    zone: tzinfo | None

    def apply(self, seen: Observation) -> Observation:
        """Return the observation with the date that its path gives it, or unchanged."""
        if seen.class_ is DateClass.UNSUPPORTED:
            return seen
        parent, _, name = f"{self.top}/{seen.path}".rpartition("/")
        named, folder = date_in_name(name, self.zone), _date_in_folders(parent)
        if named and self._is_future(named, seen):
            seen = with_note(seen, f"The name says {named.text[:10]}, which is in the future")
            named = None
        if folder and self._is_future(folder, seen):
            folder = None
        weigh = _weigh_reliable if seen.class_ is DateClass.RELIABLE else _weigh_fallback
        return weigh(seen, named, folder)

    def _is_future(self, period: Period, seen: Observation) -> bool:
        """The current time is not used, so that the plan is the same whenever it is made."""
        return (period.start - DAY).isoformat() > max(self.began, seen.mtime or "")


def _weigh_reliable(seen: Observation, named: Period | None, folder: Period | None) -> Observation:
    own, weak, restarted = taken_at(seen), seen.date_tag in WEAK_TAGS, _may_have_restarted(seen)
    if named and named.includes(own):
        return _in_zone_of_name(seen, named)
    if named and (weak or restarted):
        return _overruled(seen, named, DateSource.FILENAME)
    if named:
        return with_note(seen, f"The name says {named.text[:10]}, over a day from {seen.date_tag}")
    # A folder is often named after the start of a trip or a project, so it must be much older.
    if folder and ((weak and own > folder.end + _YEAR) or (restarted and not folder.includes(own))):
        return _overruled(seen, folder, DateSource.FOLDER)
    if restarted and not folder:
        return _unconfirmed(seen, "is in a year's first hour, where clocks restart")
    if seen.date_tag == TAKEOUT_UPLOAD:
        return _unconfirmed(seen, "is only the time of upload")
    return seen


def _unconfirmed(seen: Observation, why: str) -> Observation:
    seen = with_note(seen, f"{seen.date_tag} {why}")
    return structs.replace(seen, class_=DateClass.FALLBACK, date_source=DateSource.UNCONFIRMED)


def _weigh_fallback(seen: Observation, named: Period | None, folder: Period | None) -> Observation:
    """A file is edited or copied after it is taken, so an earlier date in its path is better."""
    own = taken_at(seen)
    if named and seen.date_source is not DateSource.EDIT:
        less_exact = "T" not in named.text and named.start <= own <= named.end
        return seen if less_exact else _dated(seen, named, DateSource.FILENAME)
    if named:
        return _dated(seen, named, DateSource.FILENAME) if own > named.end + DAY else seen
    if folder and not _EARLIEST_FILE_TIME <= own <= folder.end:
        return _dated(seen, folder, DateSource.FOLDER)
    return seen


def _may_have_restarted(seen: Observation) -> bool:
    """Whether a camera's clock is in the first hour of a year, and the file's time is not."""
    taken = seen.taken or ""
    if seen.hints.zone_assumed:
        taken = _parsed(taken).astimezone(UTC).isoformat()[:19]
    # A camera that knows its UTC offset has been set.
    if taken[4:13] != "-01-01T00" or len(taken) > 19 or seen.format == "XMP":
        return False
    modified = _parsed(seen.mtime).replace(tzinfo=None)
    return seen.date_source is DateSource.CAPTURE and abs(modified - taken_at(seen)) > DAY


def _in_zone_of_name(seen: Observation, named: Period) -> Observation:
    """Phones write a video's tag in UTC and its name in local time, which settles its day."""
    if not seen.hints.zone_assumed or named.start != named.end:
        return seen
    offset = abs(named.start.replace(tzinfo=UTC) - _parsed(seen.taken).astimezone(UTC))
    if _SAME_CLOCK < offset <= _MAX_OFFSET and named.start.date() != taken_at(seen).date():
        return structs.replace(seen, taken=named.text, date_tag=f"{seen.date_tag}{WITH_NAME}")
    return seen


def _overruled(seen: Observation, period: Period, source: DateSource) -> Observation:
    note = f"{seen.date_tag} says {seen.taken}, but the {source} says {period.text[:10]}"
    return _dated(with_note(seen, note), period, source)


def _dated(seen: Observation, period: Period, source: DateSource) -> Observation:
    tag = "name" if source is DateSource.FILENAME else "folder"
    return structs.replace(
        seen, class_=DateClass.FALLBACK, taken=period.text, date_source=source, date_tag=tag
    )


def date_in_name(name: str, zone: tzinfo | None = UTC) -> Period | None:
    """Return the first valid date in a name. Epoch milliseconds are converted to `zone`."""
    if not _ANY_DATE.search(name) or _RANDOM.search(name):
        return None
    if match := _DATE.search(name):
        return _moment(match)
    if match := _EPOCH_MILLISECONDS.search(name):
        when = datetime.fromtimestamp(int(match[0]) // 1000, zone).replace(tzinfo=None)
        return Period(when.isoformat(), when, when)
    if match := _YEAR_LAST.search(name):
        year, (low, high) = int(match["year"]), sorted((int(match[1]), int(match[3])))
        # 03.04.2004 is in March in one country, and in April in another.
        return _period(year, low, high) if high > 12 or low == high else _period(year)
    for pattern in _WRITTEN_DATES:
        if match := pattern.search(name):
            parts = match.groupdict()
            word = parts.get("month", "0")
            month = int(word) if word.isdigit() else MONTHS.index(word[:3].lower()) + 1
            return _period(int(parts["year"]), month, int(parts.get("day", 0)))
    return None


@lru_cache(maxsize=16)
def _date_in_folders(path: str) -> Period | None:
    """Return the date of the deepest folder that has one. It may go on below, as in 2003/08/14."""
    folders = path.split("/")
    for depth, folder in reversed(list(enumerate(folders))):
        if folder.lower().startswith("takeout") or _RANDOM.search(folder):
            continue  # An export is named after the day when it was made.
        years = {int(year) for year in _FOLDER_YEAR.findall(folder)}
        if len(years) > 1:
            return None
        below = date_in_name("/".join(folders[depth:])) if folder.isdigit() else None
        if period := below or date_in_name(folder) or (_period(*years) if years else None):
            return period
    return None


def _moment(match: re.Match[str]) -> Period | None:
    year, month, day = (int(match[part]) for part in ("year", "month", "day"))
    period = _period(year, month, day) if month and day else None
    if period is None or match["hour"] is None:
        return period
    hour = int(match["hour"])
    if match["half"]:
        hour = hour % 12 + (12 if match["half"] in "Pp" else 0)
    try:
        when = datetime(year, month, day, hour, int(match["minute"]), int(match["second"]))
    except ValueError:
        return period
    never_set = when == datetime(year, 1, 1) or (year, month, day) == (1970, 1, 1)
    return None if never_set else Period(when.isoformat(), when, when)


def _period(year: int, month: int = 0, day: int = 0) -> Period | None:
    try:
        start = datetime(year, month or 1, day or 1)
    except ValueError:
        return None
    if day:
        text, after = start.isoformat(), start + DAY
    elif month:
        text, after = f"{year}-{month:02}", (start + 31 * DAY).replace(day=1)
    else:
        text, after = str(year), start.replace(year=year + 1)
    return Period(text, start, after - timedelta(seconds=1))


def taken_at(seen: Observation) -> datetime:
    """Return the file's local time. For a month or a year, return its start."""
    taken = seen.taken or ""
    when = _parsed(taken[:19] + "0001-01-01"[len(taken) :])
    return when.replace(tzinfo=None) if when.tzinfo else when


def _parsed(text: str | None) -> datetime:
    try:
        return datetime.fromisoformat(text or "")
    except ValueError:  # The log is not trusted.
        return datetime(1000, 1, 1)


def with_note(seen: Observation, note: str) -> Observation:
    return structs.replace(seen, conflicts=(*seen.conflicts, note))
