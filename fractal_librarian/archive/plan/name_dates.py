"""The date that a phone, a messenger or a screenshot tool put in a file's name."""

import re
from datetime import datetime

# IMG_20201117_071233, PXL_20201117_071233456, IMG-20201117-WA0003,
# Screenshot_2020-11-17-07-12-33, Screen Shot 2020-11-17 at 7.12.33 PM
_DATE = re.compile(
    r"(?<![0-9])(?P<year>19[89][0-9]|20[0-9]{2})(?P<gap>[-_.]?)(?P<month>[01][0-9])(?P=gap)"
    r"(?P<day>[0-3][0-9])"
    r"(?:(?:[-_ T]|\s[^\W\d]{1,3}\s)?"
    r"(?P<hour>[0-9]{2}|[0-9](?=[-.:]))(?P<tick>[-_.:]?)(?P<minute>[0-9]{2})(?P=tick)"
    r"(?P<second>[0-9]{2})(?:[0-9]{3})?(?:\s?(?P<half>[AaPp])[Mm]\b)?)?(?![0-9])"
)
# Eight digits in a hash or a UUID are no date.
_RANDOM = re.compile(r"(?=[0-9]{0,64}[a-f])[0-9a-f]{16}|[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-", re.I)


def date_in(name: str) -> datetime | None:
    """The first real date in the name, at midnight if no real time follows it."""
    match = _DATE.search(name)
    if match is None or _RANDOM.search(name):
        return None
    try:
        day = datetime(int(match["year"]), int(match["month"]), int(match["day"]))
    except ValueError:
        return None
    if match["hour"] is None:
        return day
    hour = int(match["hour"])
    if match["half"]:
        hour = hour % 12 + (12 if match["half"] in "Pp" else 0)
    try:
        when = day.replace(hour=hour, minute=int(match["minute"]), second=int(match["second"]))
    except ValueError:
        return day
    never_set = when == datetime(when.year, 1, 1)
    return None if never_set else when
