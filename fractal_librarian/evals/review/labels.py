"""The identifiers of reviews, log entries and assessments. Each is one searchable word.

An assessment is identified by a VVN, such as iv_Ada_OOv1r0p0_2026m03d27. It gives the track, the
assessor, the stage, the version, release and patch, and the date.
"""

import re
import unicodedata
from dataclasses import dataclass
from datetime import date
from string import ascii_lowercase

from fractal_librarian.base.errors import InputError

_LONGEST_NAME = 40
_VVN = re.compile(
    r"(?P<track>iv|dv)_(?P<name>[A-Za-z0-9]+)_(?P<stage>MM|NN|OO|PP|QQ|RR|SS|JJ|KK)"
    r"v(?P<version>\d{1,9})(?:r(?P<release>\d{1,9})(?:p(?P<patch>\d{1,9}))?)?"
    r"_(?P<year>\d{4})m(?P<month>\d\d)d(?P<day>\d\d)",
    re.ASCII,
)


@dataclass(frozen=True)
class Vvn:
    track: str
    name: str
    stage: str
    version: int
    release: int | None
    patch: int | None
    on: date


def sortable_number(n: int) -> str:
    """Return a1 to a9, b10 to b99, c100... The letter gives the length, so text sorts by value."""
    if not 1 <= n < 10 ** len(ascii_lowercase):
        raise ValueError(f"Cannot label {n}: numbering starts at 1 and allows at most 26 digits.")
    return f"{ascii_lowercase[len(str(n)) - 1]}{n}"


def review_id(number: int, started: date) -> str:
    return f"s{sortable_number(number)}_{_day(started)}"


def label(review_id: str, round: int, verb: str, entry: int) -> str:
    return f"forge_{review_id}_r{sortable_number(round)}_{verb.lower()}_e{sortable_number(entry)}"


def vvn(
    track: str,
    name: str,
    stage: str,
    version: int,
    release: int | None,
    patch: int | None,
    on: date,
) -> str:
    """Format an assessment's VVN. A patch without a release belongs to release 0."""
    numbers = f"v{version}"
    if release is not None or patch is not None:
        numbers += f"r{release or 0}"
    if patch is not None:
        numbers += f"p{patch}"
    text = f"{track}_{_ascii_name(name)}_{stage}{numbers}_{_day(on)}"
    parse_vvn(text)
    return text


def parse_vvn(text: str) -> Vvn:
    found = _VVN.fullmatch(text.strip())
    if not found:
        raise InputError(f"{text[:80]!r} is not a VVN. Write it as in iv_Ada_OOv1r0p0_2026m03d27.")
    try:
        on = date(int(found["year"]), int(found["month"]), int(found["day"]))
    except ValueError:
        raise InputError(f"{text[:80]!r} ends in a day that does not exist.") from None
    release, patch = (int(n) if n else None for n in found.group("release", "patch"))
    version = int(found["version"])
    return Vvn(found["track"], found["name"], found["stage"], version, release, patch, on)


def _day(day: date) -> str:
    return f"{day.year:04}m{day.month:02}d{day.day:02}"


def _ascii_name(name: str) -> str:
    """Keep letters and digits. Write non-ASCII ones as code points, so names stay distinct."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    joined = "".join(c for c in plain if c.isalnum())
    escaped = "".join(c if c.isascii() else f"u{ord(c):04x}" for c in joined)
    return escaped[:_LONGEST_NAME] or "anonymous"
