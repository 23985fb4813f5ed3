"""The templates' filters: values as people read them."""

import json
from datetime import UTC, datetime
from urllib.parse import quote

from fractal_librarian.base.text import counted
from fractal_librarian.lease.quantities import spell_duration, spell_size


def when(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    if seconds < 0:
        return f"in {spell_duration(-seconds)}"
    return f"{spell_duration(seconds)} ago" if seconds >= 10 else "just now"


def visible(text: object) -> str:
    """With nothing unseen: a mark that reverses text could disguise a path."""
    return "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in str(text))


def exact(value: object) -> str:
    return visible(json.dumps(value, ensure_ascii=False, indent=2))


def mission_url(mission: str) -> str:
    return f"/missions/{quote(mission, safe='')}"


FILTERS = {
    "when": when,
    "ago": ago,
    "visible": visible,
    "exact": exact,
    "counted": counted,
    "mission_url": mission_url,
    "number": "{:,}".format,
    "size": spell_size,
    "duration": spell_duration,
}
