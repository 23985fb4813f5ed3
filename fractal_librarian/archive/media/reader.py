"""Tell a format from a file's first bytes, and name the reader for it.

Sniff the format, collect the raw tags, choose the date.
"""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import BinaryIO

from fractal_librarian.archive.media import pictures, raw, sidecars, videos, xmp
from fractal_librarian.archive.media.binary import Span
from fractal_librarian.archive.media.dates import choose_date
from fractal_librarian.archive.media.sidecars import TAKEOUT, choose_takeout_date
from fractal_librarian.archive.media.tags import Damaged, Findings, Reading

HEAD = 1024


@dataclass(frozen=True, slots=True)
class Format:
    """A signature and its reader, which may go on to find a more exact name."""

    name: str
    signature: bytes
    read: Callable[[Span, Findings], None]


# The first match wins.
FORMATS = (
    Format("JPEG", rb"\xff\xd8\xff", pictures.read_jpeg),
    Format("PNG", rb"\x89PNG\r\n\x1a\n", pictures.read_png),
    Format("HEIC", rb"....ftyp(?:hei[cxms]|hev[cxms])", pictures.read_heif),
    Format("HEIF", rb"....ftyp(?:mif[12]|msf1)", pictures.read_heif),
    Format("AVIF", rb"....ftypavi[fs]", pictures.read_heif),
    Format("CR3", rb"....ftypcrx ", raw.read_cr3),
    Format("3GP", rb"....ftyp3g[pegrs]", videos.read_movie),
    Format("3G2", rb"....ftyp3g2", videos.read_movie),
    Format("MOV", rb"....ftypqt  ", videos.read_movie),
    Format("MP4", rb"\0...ftyp(?!M4[ABP] )", videos.read_movie),
    # QuickTime is older than the ftyp box.
    Format("MOV", rb"\0...(?:moov|wide|pnot|free|skip)|[^\t-~]...mdat", videos.read_movie),
    Format("CR2", rb"II\*\0....CR\x02", raw.read_tiff),
    Format("ORF", rb"IIR[OS]\x08\0|MMOR\0\0", raw.read_tiff),
    Format("RW2", rb"IIU\0", raw.read_rw2),
    Format("RAF", rb"FUJIFILMCCD-RAW ", raw.read_raf),
    Format("TIFF", rb"II[*+]\0|MM\0[*+]", raw.read_tiff),
    Format("WEBP", rb"RIFF....WEBP", pictures.read_picture),
    Format("GIF", rb"GIF8[79]a", pictures.read_picture),
    Format("BMP", rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0", pictures.read_picture),
    Format("AVI", rb"RIFF....AVI ", videos.read_avi),
    Format("WEBM", rb"\x1a\x45\xdf\xa3.{0,60}webm", videos.read_video),
    Format("MKV", rb"\x1a\x45\xdf\xa3", videos.read_video),
    Format("WMV", rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11", videos.read_video),
    Format("MPEG", rb"\0\0\x01[\xba\xb3]", videos.read_video),
    # A transport stream has no header, only a G before each packet, of which the first is a table.
    Format("M2TS", rb"G[@-_].[\x10-\x1f]\0.{183}(?:G.{187}){3}", videos.read_video),
    Format("M2TS", rb"(?=.*\0)(?:....G.{187}){5}", videos.read_video),
    Format("XMP", rb"(?:\xef\xbb\xbf)?\s*(?:<\?[^>]*>\s*)*<x:x[ma]pmeta", xmp.read_xmp),
    Format("XMP", rb"(?:\xff\xfe|\xfe\xff\0)<\0(?:\?\0x\0p\0a\0c\0k|x\0:\0x\0m\0p)", xmp.read_xmp),
    Format("AAE", rb"\s*<.*<key>adjustment(?:BaseVersion|Data|Format)", sidecars.read_adjustments),
    # A long description can push the date out of the head, but not the title before it.
    Format(
        sidecars.TAKEOUT,
        rb'(?:\xef\xbb\xbf)?\s*\{(?:.*"photoTakenTime"\s*:'
        rb'|\s*"title": "[^"]*\.\w{2,4}",\s*"description": "[^\n]{400})',
        sidecars.read_takeout,
    ),
)
_SIGNATURES = re.compile(b"|".join(b"(%b)" % each.signature for each in FORMATS), re.DOTALL)


def sniff(head: bytes) -> Format | None:
    """Name the format of a file that starts with these `HEAD` bytes, or None if it is not media."""
    match = _SIGNATURES.match(head)
    return FORMATS[match.lastindex - 1] if match and match.lastindex else None


def read_media(stream: BinaryIO, zone: tzinfo | None) -> Reading:
    """Read a seekable stream's format, size and dates, leaving its position anywhere.

    A UTC clock is moved to `zone`; None is this machine's. Whatever the bytes, the only
    exception is an OSError from the stream itself.
    """
    file = Span(stream, 0, stream.seek(0, os.SEEK_END))
    kind = sniff(file.read(0, HEAD))
    if kind is None:
        return Reading()
    found, damage = Findings(kind.name), None
    try:
        kind.read(file, found)
    except Damaged as error:
        damage = str(error)
    choose = choose_takeout_date if kind.name == TAKEOUT else choose_date
    taken, conflicts = choose(found.dates, zone, datetime.now())
    dates = tuple(found.dates)
    return Reading(found.format, found.width, found.height, dates, taken, conflicts, damage)
