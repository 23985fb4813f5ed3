"""The values that media readers produce.

A format's reader collects `RawTags`. `read_media` then chooses a date and returns `ParsedMedia`.
"""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

# No real file reaches these limits. They stop a crafted file from filling a manifest.
_MAX_DATES = 64
_MAX_DATE_LENGTH = 80


class DateSource(StrEnum):
    """Where a date came from, best first."""

    CAPTURE = "capture"
    SIDECAR = "sidecar"
    EDIT = "edit"
    FILENAME = "filename"
    FILESYSTEM = "filesystem"

    @property
    def reliable(self) -> bool:
        """Whether a date from this source is the time when the picture was taken."""
        return self in (DateSource.CAPTURE, DateSource.SIDECAR)


@dataclass(frozen=True, slots=True)
class EmbeddedDate:
    """One date tag as written in the file. A binary timestamp is given in EXIF format."""

    tag: str
    raw: str


@dataclass(frozen=True, slots=True)
class BestDate:
    """A file's best date, in local time. It has a time zone only if the UTC offset is known."""

    when: datetime
    source: DateSource
    tag: str


@dataclass(frozen=True, slots=True)
class ParsedMedia:
    """A file's format (None if it is not media), size in pixels before rotation, and dates.

    `conflicts` describes each date that is implausible or disagrees with `taken`.
    `damage` says why the file cannot be read as its format.
    """

    format: str | None = None
    width: int | None = None
    height: int | None = None
    dates: tuple[EmbeddedDate, ...] = ()
    taken: BestDate | None = None
    conflicts: tuple[str, ...] = ()
    damage: str | None = None


class DamagedMedia(Exception):
    """The file cannot be read as the format that its signature shows. The message says why."""

    def __init__(self, reason: str = "its header is cut short or malformed") -> None:
        super().__init__(reason)


@dataclass(slots=True)
class RawTags:
    """The tags collected so far. They are kept even if the reader then finds damage."""

    format: str
    width: int | None = None
    height: int | None = None
    dates: list[EmbeddedDate] = field(default_factory=list)

    def add_date(self, tag: str, raw: str | bytes) -> None:
        """Add a date tag, truncated at its first NUL. Duplicates are ignored."""
        text = raw if isinstance(raw, str) else raw.decode("utf-8", "replace")
        date = EmbeddedDate(tag, text[:_MAX_DATE_LENGTH].partition("\0")[0])
        if len(self.dates) < _MAX_DATES and date not in self.dates:
            self.dates.append(date)

    def add_size(self, width: int | None, height: int | None) -> None:
        """Add a picture size. The largest is kept, because the others are previews."""
        if not width or not height or min(width, height) < 0:
            return
        if width * height > (self.width or 0) * (self.height or 0):
            self.width, self.height = width, height
