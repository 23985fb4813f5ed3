"""The values that media readers produce.

A format's reader collects `RawTags`. `read_media` then chooses a date and returns `ParsedMedia`.
"""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from msgspec import Struct

# No real file reaches these limits. They stop a crafted file from filling a manifest.
_MAX_DATES = 64
_MAX_DATE_LENGTH = 80


class DateSource(StrEnum):
    """Where a date came from, best first."""

    OWNER = "owner"
    CAPTURE = "capture"
    SIDECAR = "sidecar"
    EDIT = "edit"
    FILENAME = "filename"
    FOLDER = "folder"
    UNCONFIRMED = "unconfirmed"
    FILESYSTEM = "filesystem"

    @property
    def reliable(self) -> bool:
        """Whether a date from this source is the time when the picture was taken."""
        return self in (DateSource.OWNER, DateSource.CAPTURE, DateSource.SIDECAR)


class EmbeddedDate(Struct, frozen=True):
    """One date tag as written in the file. A binary timestamp is given in EXIF format."""

    tag: str
    raw: str


class BestDate(Struct, frozen=True):
    """A file's best date, in local time. It has a time zone only if the UTC offset is known.

    `zone_assumed` means that the file gave the time in UTC, and did not say where it was taken.
    """

    when: datetime
    source: DateSource
    tag: str
    zone_assumed: bool = False


class ParsedMedia(Struct, frozen=True):
    """A file's format (None if it is not media), size in pixels before rotation, and dates.

    `conflicts` describes each date that is implausible or disagrees with `taken`.
    `damage` says why the file cannot be read as its format.
    `device` is the camera's make and model. `listed` has the dates that it gives for other files.
    """

    format: str | None = None
    width: int | None = None
    height: int | None = None
    dates: tuple[EmbeddedDate, ...] = ()
    taken: BestDate | None = None
    conflicts: tuple[str, ...] = ()
    damage: str | None = None
    device: str | None = None
    listed: tuple[tuple[str, datetime], ...] = ()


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
    make: str = ""
    model: str = ""
    listed: list[tuple[str, EmbeddedDate]] = field(default_factory=list)

    @property
    def device(self) -> str | None:
        """The make's first word and the model, since one camera may spell its make in two ways."""
        return " ".join([*self.make.split()[:1], *self.model.split()]) if self.make else None

    def add_date(self, tag: str, raw: str | bytes) -> None:
        """Add a date tag, truncated at its first NUL. Duplicates are ignored."""
        date = EmbeddedDate(tag, _text(raw))
        if len(self.dates) < _MAX_DATES and date not in self.dates:
            self.dates.append(date)

    def add_device(self, make: str | bytes = "", model: str | bytes = "") -> None:
        """Add the camera's make or model. The first of each is kept."""
        self.make = self.make or _text(make).strip()
        self.model = self.model or _text(model).strip()

    def add_size(self, width: int | None, height: int | None) -> None:
        """Add a picture size. The largest is kept, because the others are previews."""
        if not width or not height or min(width, height) < 0:
            return
        if width * height > (self.width or 0) * (self.height or 0):
            self.width, self.height = width, height


def _text(raw: str | bytes) -> str:
    text = raw if isinstance(raw, str) else raw.decode("utf-8", "replace")
    return text[:_MAX_DATE_LENGTH].partition("\0")[0]
