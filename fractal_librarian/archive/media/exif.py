"""Read dates from EXIF and IPTC blocks.

An EXIF block has the structure of a TIFF file: a header, then directories of tagged values.
`TiffHeader` and `TiffDirectory` parse that structure, also for BigTIFF and most camera RAW files.
"""

import re
import struct
from collections.abc import Container
from typing import Literal

from fractal_librarian.archive.media.binary import ByteRange
from fractal_librarian.archive.media.tags import RawTags
from fractal_librarian.archive.media.xmp import read_xmp

# The size in bytes of one value of each field type. Other types have size 1.
_WIDTHS = {3: 2, 4: 4, 5: 8, 8: 2, 9: 4, 10: 8, 13: 4, 16: 8, 18: 8}
_ENTRIES = {
    ("little", 4): struct.Struct("<HHI4s"),
    ("little", 8): struct.Struct("<HHQ8s"),
    ("big", 4): struct.Struct(">HHI4s"),
    ("big", 8): struct.Struct(">HHQ8s"),
}
_MAX_ENTRIES = 1024
_MAX_NUMBERS = 16

_IPTC_DATES = {
    55: "IPTC:DateCreated",
    60: "IPTC:TimeCreated",
    62: "IPTC:DigitalCreationDate",
    63: "IPTC:DigitalCreationTime",
}
# A marker, record 2, the data set's number, a short length and digits. A false match is unlikely.
_IPTC_DATA_SET = re.compile(
    rb"\x1c\x02([%b])\0([\x04-\x20])(?=\d\d)" % re.escape(bytes(_IPTC_DATES))
)

EXIF_DIRECTORY = 0x8769
_GPS_DIRECTORY = 0x8825
_MAKE, _MODEL = 0x010F, 0x0110
_XMP = 0x02BC
_IPTC = 0x83BB
_DATES = {
    0x0132: "EXIF:ModifyDate",
    0x9003: "EXIF:DateTimeOriginal",
    0x9004: "EXIF:CreateDate",
    0x9010: "EXIF:OffsetTime",
    0x9011: "EXIF:OffsetTimeOriginal",
    0x9012: "EXIF:OffsetTimeDigitized",
}
_GPS_DATES = {0x001D: "EXIF:GPSDateStamp"}
_MAIN_TAGS = frozenset({*_DATES, EXIF_DIRECTORY, _GPS_DIRECTORY, _MAKE, _MODEL, _XMP, _IPTC})


class TiffDirectory:
    """The requested tags of one directory. A missing or out-of-bounds value is empty."""

    def __init__(self, tiff: "TiffHeader", offset: int, wanted: Container[int]) -> None:
        self._tiff = tiff
        counter = 8 if tiff.word == 8 else 2
        count = int.from_bytes(tiff.span.read(offset, counter), tiff.order) if offset else 0
        size = min(count, _MAX_ENTRIES) * tiff.entry.size
        table = tiff.span.read(offset + counter, size) if count else b""
        usable = len(table) - len(table) % tiff.entry.size
        self.entries: dict[int, tuple[int, int, int, bytes]] = {
            entry[0]: entry
            for entry in tiff.entry.iter_unpack(table[:usable])
            if entry[0] in wanted
        }

    def value(self, tag: int) -> ByteRange:
        """Return the range that holds a tag's bytes."""
        _, kind, count, field = self.entries.get(tag, (tag, 0, 0, b""))
        size = count * _WIDTHS.get(kind, 1)
        if size <= len(field):
            return ByteRange.of(field[:size])
        return self._tiff.span.part(int.from_bytes(field, self._tiff.order), size)

    def numbers(self, tag: int) -> list[int]:
        """Return a tag's first few integers."""
        if tag not in self.entries:
            return []
        width = _WIDTHS.get(self.entries[tag][1], 1)
        data = self.value(tag).read(0, width * _MAX_NUMBERS)
        starts = range(0, len(data), width)
        return [int.from_bytes(data[at : at + width], self._tiff.order) for at in starts]

    def number(self, tag: int) -> int:
        """Return a tag's first integer, or 0."""
        if tag not in self.entries:
            return 0
        _, kind, count, field = self.entries[tag]
        width = _WIDTHS.get(kind, 1)
        data = field[:width] if count == 1 else self.value(tag).read(0, width)
        return int.from_bytes(data, self._tiff.order)


class TiffHeader:
    """The byte order, the width of an offset, and the offset of the first directory."""

    def __init__(self, span: ByteRange) -> None:
        head = span.read(0, 16)
        self.span = span
        self.order: Literal["little", "big"] = "little" if head[:2] == b"II" else "big"
        self.word = 8 if head[:4] in (b"II+\0", b"MM\0+") else 4
        self.entry = _ENTRIES[self.order, self.word]
        first = int.from_bytes(head[self.word : 2 * self.word], self.order)
        self.first = first if head[:2] in (b"II", b"MM") else 0


def read_iptc(block: ByteRange, found: RawTags) -> None:
    """Read the creation dates and times from an IPTC record or from Photoshop's resources."""
    data = block.read()
    for match in _IPTC_DATA_SET.finditer(data):
        found.add_date(_IPTC_DATES[ord(match[1])], data[match.end() : match.end() + ord(match[2])])


def read_exif(block: ByteRange, found: RawTags) -> None:
    """Read the main picture's dates, but not the thumbnail's. Damaged parts are skipped."""
    tiff = TiffHeader(block.part(6) if block.read(0, 5) == b"Exif\0" else block)
    main = TiffDirectory(tiff, tiff.first, _MAIN_TAGS)
    if offset := main.number(EXIF_DIRECTORY):
        _add_dates(TiffDirectory(tiff, offset, _DATES), _DATES, found)
    _add_dates(main, _DATES, found)
    if _MAKE in main.entries:
        found.add_device(main.value(_MAKE).read(0, 64), main.value(_MODEL).read(0, 64))
    if offset := main.number(_GPS_DIRECTORY):
        _add_dates(TiffDirectory(tiff, offset, _GPS_DATES), _GPS_DATES, found)
    if _XMP in main.entries:
        read_xmp(main.value(_XMP), found)
    if _IPTC in main.entries:
        read_iptc(main.value(_IPTC), found)


def _add_dates(directory: TiffDirectory, names: dict[int, str], found: RawTags) -> None:
    for tag in directory.entries:
        if tag in names:
            found.add_date(names[tag], directory.value(tag).read(0, 64))
