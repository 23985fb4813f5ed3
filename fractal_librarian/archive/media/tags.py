"""What a file's own bytes say about it.

What a reader collects from a file, before any date is parsed or chosen.
"""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum


class DateSource(StrEnum):
    """Where a date came from, best first."""

    CAPTURE = "capture"
    SIDECAR = "sidecar"
    EDIT = "edit"
    FILENAME = "filename"
    FILESYSTEM = "filesystem"

    @property
    def reliable(self) -> bool:
        """Whether a date from here says when the picture was taken."""
        return self in (DateSource.CAPTURE, DateSource.SIDECAR)


@dataclass(frozen=True, slots=True)
class EmbeddedDate:
    """One date tag, as the file spells it. A binary clock is spelt in EXIF's way."""

    tag: str
    raw: str


@dataclass(frozen=True, slots=True)
class Taken:
    """A file's best date: the wall clock, aware only if its offset is known."""

    when: datetime
    source: DateSource
    tag: str


@dataclass(frozen=True, slots=True)
class Reading:
    """A file's format (None if it is not media), size in pixels before rotation, and dates.

    `conflicts` explains each date that disagrees with `taken` or was not believed.
    `damage` says why media cannot be read as such.
    """

    format: str | None = None
    width: int | None = None
    height: int | None = None
    dates: tuple[EmbeddedDate, ...] = ()
    taken: Taken | None = None
    conflicts: tuple[str, ...] = ()
    damage: str | None = None


# Far beyond any real file; they keep a crafted one from filling a manifest.
_MOST_DATES = 64
_LONGEST_DATE = 80


class Damaged(Exception):
    """The file cannot be read as the format that it claims. The message says why."""

    def __init__(self, reason: str = "its header is cut short or malformed") -> None:
        super().__init__(reason)


@dataclass(slots=True)
class Findings:
    """Filled in as a reader goes, so that what it found before meeting damage is kept."""

    format: str
    width: int | None = None
    height: int | None = None
    dates: list[EmbeddedDate] = field(default_factory=list)

    def add_date(self, tag: str, raw: str | bytes) -> None:
        """Note a date tag, up to its first NUL. A repeat is dropped."""
        text = raw if isinstance(raw, str) else raw.decode("utf-8", "replace")
        date = EmbeddedDate(tag, text[:_LONGEST_DATE].partition("\0")[0])
        if len(self.dates) < _MOST_DATES and date not in self.dates:
            self.dates.append(date)

    def offer_size(self, width: int | None, height: int | None) -> None:
        """Note a picture's size. The largest stands, since the others are previews."""
        if not width or not height or min(width, height) < 0:
            return
        if width * height > (self.width or 0) * (self.height or 0):
            self.width, self.height = width, height
