"""`media.*`: read the metadata of one photo or video."""

import os
from dataclasses import dataclass

from fractal_librarian.archive.media.reader import read_isolated
from fractal_librarian.broker.capability import capability
from fractal_librarian.broker.replies import Done
from fractal_librarian.lease.facts import Effect
from fractal_librarian.lease.paths import ReadPath
from fractal_librarian.workspace.listing import mtime_of


@dataclass(frozen=True)
class MediaMetadata:
    format: str | None
    width: int | None
    height: int | None
    size: int
    taken: str | None
    taken_from: str | None
    embedded_dates: dict[str, str]
    filesystem_mtime: str | None
    notes: list[str]


@capability(
    "media.read_metadata",
    effect=Effect.READ,
    bulk="archive.classify",
    keywords="EXIF when taken picture image camera capture time resolution single",
)
def read_metadata(path: ReadPath) -> Done[MediaMetadata]:
    """Read one photo's or video's embedded dates, format, dimensions and size.

    `taken` comes only from inside the file. `filesystem_mtime` is not a capture date.
    """
    with path.open() as file:
        status = os.fstat(file.fileno())
        reading = read_isolated(file)
    taken = reading.taken if reading.taken and reading.taken.source.reliable else None
    metadata = MediaMetadata(
        format=reading.format,
        width=reading.width,
        height=reading.height,
        size=status.st_size,
        taken=taken.when.isoformat() if taken else None,
        taken_from=taken.tag if taken else None,
        embedded_dates={date.tag: date.raw for date in reading.dates},
        filesystem_mtime=mtime_of(status),
        notes=[note for note in (reading.damage, *reading.conflicts) if note],
    )
    undated = "This file has no capture date. Do not use filesystem_mtime as one. Go on."
    return Done(metadata, None if taken else undated)
