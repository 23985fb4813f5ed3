"""Read a file's metadata: detect its format, collect its tags, and choose its date.

To add a format, add its signature and its reader to `FORMATS`.
"""

import codecs
import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import BinaryIO, cast

from fractal_librarian.archive.isolation import map_isolated
from fractal_librarian.archive.media import pictures, raw, sidecars, videos, xmp
from fractal_librarian.archive.media.binary import ByteRange, LimitedStream, NeedsIsolation
from fractal_librarian.archive.media.dates import choose_date
from fractal_librarian.archive.media.tags import DamagedMedia, ParsedMedia, RawTags

READER_VERSION = 1
"""Raise this when a reader improves, so that files which were read earlier are read again."""
HEAD_BYTES = 1024
READ_FAILED = ParsedMedia(damage="Reading its metadata crashed or took too long")

_MAX_LIST_NOTES = 20
_PURE_PYTHON_READERS = (pictures.read_jpeg, pictures.read_png, videos.read_movie)


@dataclass(frozen=True, slots=True)
class MediaFormat:
    """A file signature and its reader. The reader may replace `name` with a more exact one."""

    name: str
    signature: bytes
    read: Callable[[ByteRange, RawTags], None]


# The first match wins.
FORMATS = (
    MediaFormat("JPEG", rb"\xff\xd8\xff", pictures.read_jpeg),
    MediaFormat("PNG", rb"\x89PNG\r\n\x1a\n", pictures.read_png),
    MediaFormat("HEIC", rb"....ftyp(?:hei[cxms]|hev[cxms])", pictures.read_heif),
    MediaFormat("HEIF", rb"....ftyp(?:mif[12]|msf1)", pictures.read_heif),
    MediaFormat("AVIF", rb"....ftypavi[fs]", pictures.read_heif),
    MediaFormat("JXL", rb"\0\0\0\x0cJXL \r\n\x87\n|\xff\x0a", pictures.read_jpeg_xl),
    MediaFormat("CR3", rb"....ftypcrx ", raw.read_cr3),
    MediaFormat("3GP", rb"....ftyp3g[pegrs]", videos.read_movie),
    MediaFormat("3G2", rb"....ftyp3g2", videos.read_movie),
    MediaFormat("MOV", rb"....ftypqt  ", videos.read_movie),
    MediaFormat("MP4", rb"\0...ftyp(?!M4[ABP] )", videos.read_movie),
    # QuickTime is older than the ftyp box.
    MediaFormat("MOV", rb"\0...(?:moov|wide|pnot|free|skip)|[^\t-~]...mdat", videos.read_movie),
    MediaFormat("CR2", rb"II\*\0....CR\x02", raw.read_tiff),
    MediaFormat("CRW", rb"II....HEAPCCDR", raw.read_crw),
    MediaFormat("MRW", rb"\0MRM", pictures.read_embedded_metadata),
    MediaFormat("ORF", rb"IIR[OS]\x08\0|MMOR\0\0", raw.read_tiff),
    MediaFormat("RW2", rb"IIU\0", raw.read_rw2),
    MediaFormat("RAF", rb"FUJIFILMCCD-RAW ", raw.read_raf),
    MediaFormat("TIFF", rb"II[*+]\0|MM\0[*+]", raw.read_tiff),
    MediaFormat("WEBP", rb"RIFF....WEBP", pictures.read_with_pillow),
    MediaFormat("GIF", rb"GIF8[79]a", pictures.read_with_pillow),
    MediaFormat("BMP", rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0", pictures.read_with_pillow),
    MediaFormat("AVI", rb"RIFF....AVI ", videos.read_avi),
    MediaFormat("WEBM", rb"\x1a\x45\xdf\xa3.{0,60}webm", videos.read_with_mediainfo),
    MediaFormat("MKV", rb"\x1a\x45\xdf\xa3", videos.read_with_mediainfo),
    MediaFormat("WMV", rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11", videos.read_with_mediainfo),
    MediaFormat("MPEG", rb"\0\0\x01[\xba\xb3]", videos.read_with_mediainfo),
    # A transport stream has no header. Each packet starts with G, and the first one is a table.
    MediaFormat("M2TS", rb"G[@-_].[\x10-\x1f]\0.{183}(?:G.{187}){3}", videos.read_with_mediainfo),
    MediaFormat("M2TS", rb"(?=.*\0)(?:....G.{187}){5}", videos.read_with_mediainfo),
    MediaFormat(
        "XMP",
        rb"\s*(?:<[?!][^>]*>\s*)*<(?:\w+:x[ma]pmeta|rdf:RDF.*ns\.adobe\.com/|\?xpacket)",
        xmp.read_xmp,
    ),
    MediaFormat(
        "AAE", rb"\s*<.*<key>adjustment(?:BaseVersion|Data|Format)", sidecars.read_adjustments
    ),
    # After a long description the date is beyond HEAD_BYTES, so the title is matched too.
    MediaFormat(
        sidecars.TAKEOUT,
        rb'\s*\{(?:.*"photoTakenTime"\s*:'
        rb'|\s*"title": ?"[^"]*\.\w{2,4}",\s*"description": ?"[^\n]{100})',
        sidecars.read_takeout,
    ),
    MediaFormat(
        sidecars.ICLOUD,
        rb"(?i:(?=[^\0]*img.?name)[^\0]*original.?creation.?date)",
        sidecars.read_photo_details,
    ),
)
_SIGNATURES = re.compile(b"|".join(b"(%b)" % each.signature for each in FORMATS), re.DOTALL)
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_UNKNOWN = MediaFormat("", b"", pictures.read_unknown)


def detect_format(head: bytes) -> MediaFormat | None:
    """Return the format of a file from its first `HEAD_BYTES`, or None if it is not media.

    A binary file with no known signature gets a format with no name, whose reader asks Pillow.
    """
    if head.startswith(_BYTE_ORDER_MARKS):
        head = head.decode(json.detect_encoding(head), "replace").encode()
    if (match := _SIGNATURES.match(head)) and match.lastindex:
        return FORMATS[match.lastindex - 1]
    return None if head.isascii() and b"\0" not in head else _UNKNOWN


def read_media(stream: BinaryIO, zone: tzinfo | None) -> ParsedMedia:
    """Read the format, size and dates of a seekable stream. This moves the stream's position.

    UTC times are converted to `zone`, or to the local zone if it is None. Bad data never raises an
    exception, but an OSError from the stream does.
    """
    file = ByteRange(stream, 0, stream.seek(0, os.SEEK_END))
    kind = detect_format(file.read(0, HEAD_BYTES))
    if kind is None:
        return ParsedMedia()
    found, damage = RawTags(kind.name), None
    try:
        kind.read(file, found)
    except DamagedMedia as error:
        damage = str(error)
    if not found.format:
        return ParsedMedia()
    now = datetime.now()
    taken, conflicts = choose_date(found.dates, zone, now)
    listed, unusable = _listed_dates(found, zone, now)
    return ParsedMedia(
        format=found.format,
        width=found.width,
        height=found.height,
        dates=tuple(found.dates),
        taken=taken,
        conflicts=conflicts + unusable,
        damage=damage,
        device=found.device,
        listed=listed,
    )


def _listed_dates(
    found: RawTags, zone: tzinfo | None, now: datetime
) -> tuple[tuple[tuple[str, datetime], ...], tuple[str, ...]]:
    """Return the usable dates that a file gives for other files, and notes on the first others."""
    listed, notes = [], []
    for name, date in found.listed:
        if taken := choose_date([date], zone, now)[0]:
            listed.append((name, taken.when))
        elif date.raw:
            notes.append(
                f"The date of {name[:255]!r}, {date.raw!r}, is implausible or ambiguous. "
                "Write it like 2019-03-09 15:21"
            )
    return tuple(listed), tuple(notes[:_MAX_LIST_NOTES])


def read_in_process(stream: BinaryIO, zone: tzinfo | None) -> ParsedMedia:
    """Like `read_media`, but raise NeedsIsolation if the file needs a library or a lot of work."""
    stream.seek(0)
    kind = detect_format(stream.read(HEAD_BYTES))
    if kind and kind.read not in _PURE_PYTHON_READERS:
        raise NeedsIsolation
    return read_media(cast(BinaryIO, LimitedStream(stream)), zone)


def read_isolated(file: BinaryIO) -> ParsedMedia:
    """Like `read_media` in the local time zone, but a damaged file cannot crash or hang the caller.

    Ordinary photos and movies are read in this process, and anything else in a child process.
    """
    try:
        return read_in_process(file, None)
    except NeedsIsolation:
        [result] = map_isolated(_read_descriptor, [file.fileno()], READ_FAILED)
    if isinstance(result, OSError):
        raise result
    return result


def _read_descriptor(descriptor: int) -> ParsedMedia | OSError:
    try:
        with open(descriptor, "rb", closefd=False) as file:
            return read_media(file, None)
    except OSError as error:
        return error
