"""What the journal records of a review. Field names here are a stored format.

The names of reviews, log entries and assessments. Each is one word that a search finds.
"""

import re
import unicodedata
from dataclasses import dataclass
from datetime import date
from enum import StrEnum
from string import ascii_lowercase
from typing import ClassVar

from fractal_librarian.base.toml import InputError
from fractal_librarian.evals.review.scales import Stage, Track, Verdict
from fractal_librarian.journal import Fact


class Phase(StrEnum):
    SEED = "seed"
    FEED = "feed"
    GROW = "grow"
    REAP = "reap"


class Verb(StrEnum):
    IGNITE = "ignite"
    HEAT = "heat"
    STRIKE = "strike"
    TEMPER = "temper"
    QUENCH = "quench"
    ROUND = "round"
    BANK = "bank"
    EMBER = "ember"


class OfReview(Fact):
    review: str


class Signed(OfReview):
    track: Track
    by: str


class Ignited(OfReview):
    """The body holds `title`, and `sheets`: the name and text of each, in loading order."""

    kind: ClassVar[str] = "review_ignited"
    sheets: tuple[tuple[str, int], ...]
    """The hash and the token cost of each."""


class Prompted(Signed):
    """Opens a log entry, before anything is done. The body holds `act` and `prompt`."""

    kind: ClassVar[str] = "review_prompt"
    label: str
    round: int
    verb: Verb


class Answered(OfReview):
    """Closes a log entry, in one transaction with what was done. The body holds `reply`."""

    kind: ClassVar[str] = "review_reply"
    label: str
    refused: bool


class Admitted(OfReview):
    kind: ClassVar[str] = "review_admitted"
    reviewer: str


class Seeded(OfReview):
    """The body holds `expectations`."""

    kind: ClassVar[str] = "review_seeded"
    reviewer: str
    blind: bool


class Moved(OfReview):
    kind: ClassVar[str] = "review_moved"
    phase: Phase
    round: int


class Agreed(OfReview):
    """One side is ready for Grow."""

    kind: ClassVar[str] = "review_agreed"
    track: Track


class Banked(OfReview):
    kind: ClassVar[str] = "review_banked"
    banked: bool


class Taken(OfReview):
    """The review is of this claim: a lesson's id, or C and a number."""

    kind: ClassVar[str] = "review_claim"
    claim: str


class Published(OfReview):
    kind: ClassVar[str] = "review_published"
    drafts: tuple[str, ...]


class OfClaim(Signed):
    claim: str
    version: int


class Stated(OfClaim):
    """A version of the claim. The body holds its `text`. A lesson's first is the lesson itself."""

    kind: ClassVar[str] = "claim_stated"


class Assessed(OfClaim):
    """The body holds `reason`."""

    kind: ClassVar[str] = "claim_assessed"
    stage: Stage
    vvn: str


class Tested(OfClaim):
    """The body holds `text`, and an OKO's `blocker`."""

    kind: ClassVar[str] = "claim_tested"
    verdict: Verdict
    corrects: str | None = None


class Defended(OfClaim):
    """The body holds `text`."""

    kind: ClassVar[str] = "claim_defended"
    test: str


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


def delayed(n: int) -> str:
    """a1 to a9, b10 to b99, c100 on: the letter counts the digits, so text sorts as numbers do."""
    if not 1 <= n < 10 ** len(ascii_lowercase):
        raise ValueError(f"Delayed counting starts at 1 and has 26 letters, so {n} has no label.")
    return f"{ascii_lowercase[len(str(n)) - 1]}{n}"


def review_id(number: int, started: date) -> str:
    return f"s{delayed(number)}_{_day(started)}"


def label(review_id: str, round: int, verb: str, entry: int) -> str:
    return f"forge_{review_id}_r{delayed(round)}_{verb.lower()}_e{delayed(entry)}"


def vvn(
    track: str,
    name: str,
    stage: str,
    version: int,
    release: int | None,
    patch: int | None,
    on: date,
) -> str:
    """An assessment's name. A patch with no release belongs to release 0."""
    numbers = f"v{version}"
    if release is not None or patch is not None:
        numbers += f"r{release or 0}"
    if patch is not None:
        numbers += f"p{patch}"
    text = f"{track}_{_fitted(name)}_{stage}{numbers}_{_day(on)}"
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


def _fitted(name: str) -> str:
    """ASCII letters and digits. Other scripts become code points, so their names stay apart."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    joined = "".join(c for c in plain if c.isalnum())
    spelt = "".join(c if c.isascii() else f"u{ord(c):04x}" for c in joined)
    return spelt[:_LONGEST_NAME] or "anonymous"
