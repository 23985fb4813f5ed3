"""Parse and format durations and sizes."""

import re
from decimal import Decimal

_SECONDS = {"week": 604_800, "day": 86_400, "hour": 3_600, "minute": 60, "second": 1}
_SHORT_UNITS = {"wk": "week", "hr": "hour", "min": "minute", "sec": "second"} | {
    unit[0]: unit for unit in _SECONDS
}
_NUMBER = r"\d+(?:\.\d+)?|\.\d+"
_DURATION_PART = re.compile(rf"({_NUMBER})\s*([a-z]+)(?:\s*(?:,|and)\s*|\s*)")
_ISO_DURATION = re.compile(r"p(\d+w)?(\d+d)?(?:t(\d+h)?(\d+m)?(\d+s)?)?")
_SIZE = re.compile(rf"({_NUMBER})\s*(?:([kmgtp])(i)?)?(?:b|bytes?)?")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:[, _]\d{3})+(?!\d)")


def parse_duration(text: str) -> int:
    """Return the seconds in "7d", "90 minutes", "1h 30m" or "P7D"."""
    rest = text.strip().lower()
    if iso := _ISO_DURATION.fullmatch(rest):
        rest = "".join(part or "" for part in iso.groups())
    total = Decimal(0)
    while part := _DURATION_PART.match(rest):
        unit = part[2] if part[2] in ("s", "ms") else part[2].removesuffix("s")
        if (seconds := _SECONDS.get(_SHORT_UNITS.get(unit, unit))) is None:
            break
        total += Decimal(part[1]) * seconds
        rest = rest[part.end() :]
    if rest or total < 1:
        raise ValueError(f'{text!r} is not a duration; write it like "7d", "12h" or "90 minutes"')
    return int(total)


def parse_size(text: str) -> int:
    """Return the bytes in "2 TB" (powers of 1000) or "512 MiB" (powers of 1024)."""
    found = _SIZE.fullmatch(ungroup(text).lower())
    if not found:
        raise ValueError(f'{text!r} is not a size; write it like "2 TB", "1.5 GB" or "512 MiB"')
    power = "kmgtp".index(found[2]) + 1 if found[2] else 0
    scale: int = (1024 if found[3] else 1000) ** power
    return int(Decimal(found[1]) * scale)


def ungroup(text: str) -> str:
    """Drop the thousands separators of a leading number, as in "5,000"."""
    text = " ".join(text.split())
    grouped = _GROUPED.match(text)
    return re.sub("[, _]", "", grouped[0]) + text[grouped.end() :] if grouped else text


def format_duration(seconds: float) -> str:
    """Round a duration to the largest unit of which it has at least two."""
    unit, size = next((u for u in _SECONDS.items() if seconds >= 2 * u[1]), ("second", 1))
    count = round(seconds / size)
    return f"{count} {unit}{'' if count == 1 else 's'}"


def format_size(size: int) -> str:
    if size == 1:
        return "1 byte"
    power = min((len(str(size)) - 1) // 3, 5)
    return f"{size / 1000**power:.4g} {' kMGTP'[power]}B" if power else f"{size} bytes"
