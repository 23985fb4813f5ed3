"""The directories of tagged values inside TIFF, BigTIFF, EXIF and most camera RAW.

The dates in an IPTC record, bare or among Photoshop's resources.

The dates in an EXIF block.
"""

import re
import struct
from collections.abc import Container
from typing import Literal

from fractal_librarian.archive.media.binary import Span
from fractal_librarian.archive.media.tags import Findings
from fractal_librarian.archive.media.xmp import read_xmp

# The bytes in one value of each field type; the other types count as bytes.
_WIDTHS = {3: 2, 4: 4, 5: 8, 8: 2, 9: 4, 10: 8, 13: 4, 16: 8, 18: 8}
_MOST_ENTRIES = 1024
_MOST_NUMBERS = 16


class Directory:
    """The wanted tags of one directory. A value that is missing or out of bounds is empty."""

    def __init__(self, tiff: "Tiff", offset: int, wanted: Container[int]) -> None:
        self._tiff = tiff
        counter = 8 if tiff.word == 8 else 2
        count = int.from_bytes(tiff.span.read(offset, counter), tiff.order) if offset else 0
        size = min(count, _MOST_ENTRIES) * tiff.entry.size
        table = tiff.span.read(offset + counter, size) if count else b""
        whole = len(table) - len(table) % tiff.entry.size
        self.entries: dict[int, tuple[int, int, int, bytes]] = {
            entry[0]: entry for entry in tiff.entry.iter_unpack(table[:whole]) if entry[0] in wanted
        }

    def value(self, tag: int) -> Span:
        """A tag's bytes, unread."""
        _, kind, count, field = self.entries.get(tag, (tag, 0, 0, b""))
        size = count * _WIDTHS.get(kind, 1)
        if size <= len(field):
            return Span.of(field[:size])
        return self._tiff.span.part(int.from_bytes(field, self._tiff.order), size)

    def numbers(self, tag: int) -> list[int]:
        """A tag's first few whole numbers."""
        if tag not in self.entries:
            return []
        width = _WIDTHS.get(self.entries[tag][1], 1)
        data = self.value(tag).read(0, width * _MOST_NUMBERS)
        starts = range(0, len(data), width)
        return [int.from_bytes(data[at : at + width], self._tiff.order) for at in starts]

    def number(self, tag: int) -> int:
        """A tag's first whole number, or 0."""
        if tag not in self.entries:
            return 0
        _, kind, count, field = self.entries[tag]
        width = _WIDTHS.get(kind, 1)
        data = field[:width] if count == 1 else self.value(tag).read(0, width)
        return int.from_bytes(data, self._tiff.order)


class Tiff:
    """A TIFF header: the byte order, the width of an offset, and where the first directory is."""

    def __init__(self, span: Span) -> None:
        head = span.read(0, 16)
        self.span = span
        self.order: Literal["little", "big"] = "little" if head[:2] == b"II" else "big"
        self.word = 8 if head[:4] in (b"II+\0", b"MM\0+") else 4
        layout = "HHQ8s" if self.word == 8 else "HHI4s"
        self.entry = struct.Struct(("<" if self.order == "little" else ">") + layout)
        first = int.from_bytes(head[self.word : 2 * self.word], self.order)
        self.first = first if head[:2] in (b"II", b"MM") else 0


_NAMES = {
    55: "IPTC:DateCreated",
    60: "IPTC:TimeCreated",
    62: "IPTC:DigitalCreationDate",
    63: "IPTC:DigitalCreationTime",
}
# A marker, record 2, the data set's number, a short length, then digits: too exact to be chance.
_DATA_SET = re.compile(rb"\x1c\x02([%b])\0([\x04-\x20])(?=\d\d)" % re.escape(bytes(_NAMES)))


def read_iptc(block: Span, found: Findings) -> None:
    """Read the dates and times of creation."""
    data = block.read()
    for match in _DATA_SET.finditer(data):
        found.add_date(_NAMES[ord(match[1])], data[match.end() : match.end() + ord(match[2])])


EXIF_DIRECTORY = 0x8769
_GPS_DIRECTORY = 0x8825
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
_MAIN_TAGS = frozenset({*_DATES, EXIF_DIRECTORY, _GPS_DIRECTORY, _XMP, _IPTC})


def read_exif(block: Span, found: Findings) -> None:
    """Read the main picture's dates, never the thumbnail's. A broken block gives what it can."""
    tiff = Tiff(block.part(6) if block.read(0, 5) == b"Exif\0" else block)
    main = Directory(tiff, tiff.first, _MAIN_TAGS)
    if offset := main.number(EXIF_DIRECTORY):
        _add_dates(Directory(tiff, offset, _DATES), _DATES, found)
    _add_dates(main, _DATES, found)
    if offset := main.number(_GPS_DIRECTORY):
        _add_dates(Directory(tiff, offset, _GPS_DATES), _GPS_DATES, found)
    if _XMP in main.entries:
        read_xmp(main.value(_XMP), found)
    if _IPTC in main.entries:
        read_iptc(main.value(_IPTC), found)


def _add_dates(directory: Directory, names: dict[int, str], found: Findings) -> None:
    for tag in directory.entries:
        if tag in names:
            found.add_date(names[tag], directory.value(tag).read(0, 64))
