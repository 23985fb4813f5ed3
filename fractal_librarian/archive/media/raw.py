"""TIFF and camera RAW, which is mostly TIFF under another name."""

from contextlib import suppress

from fractal_librarian.archive.media.binary import Span, boxes, descend
from fractal_librarian.archive.media.exif import EXIF_DIRECTORY, Directory, Tiff, read_exif
from fractal_librarian.archive.media.pictures import read_jpeg
from fractal_librarian.archive.media.tags import Damaged, Findings
from fractal_librarian.archive.media.videos import read_movie

_SUBFILE_TYPE, _WIDTH, _HEIGHT, _PHOTOMETRIC, _MAKE = 0x00FE, 0x0100, 0x0101, 0x0106, 0x010F
_SUBDIRECTORIES, _EXIF_WIDTH, _EXIF_HEIGHT, _DNG_VERSION = 0x014A, 0xA002, 0xA003, 0xC612
_RW2_BORDERS, _RW2_PREVIEW = (4, 5, 6, 7), 0x002E
_EVERY_TAG = range(1 << 16)
_SENSOR_MOSAIC = 32803
_MAKES = {b"NIKON": "NEF", b"SONY": "ARW", b"PENTAX": "PEF", b"RICOH": "PEF", b"SAMSUNG": "SRW"}
_CANON_UUID = bytes.fromhex("85c0b687820f11e08111f4ce462b6a48")
_RAF_CROPPED_SIZE = 0x0111


def read_tiff(file: Span, found: Findings) -> None:
    """Read the dates, and the size of the picture rather than of its preview."""
    tiff = Tiff(file)
    main = _main_directory(tiff)
    read_exif(file, found)
    if found.format == "TIFF":
        found.format = _flavour(main)
    below = [Directory(tiff, at, _EVERY_TAG) for at in main.numbers(_SUBDIRECTORIES)]
    for picture in (main, *below):
        if not picture.number(_SUBFILE_TYPE) & 1:
            found.offer_size(picture.number(_WIDTH), picture.number(_HEIGHT))
    if found.format == "CR2" or not found.width:  # A CR2's preview is not marked as one.
        exif = Directory(tiff, main.number(EXIF_DIRECTORY), _EVERY_TAG)
        found.offer_size(exif.number(_EXIF_WIDTH), exif.number(_EXIF_HEIGHT))


def read_rw2(file: Span, found: Findings) -> None:
    """Read Panasonic's RAW, whose full EXIF is in its preview."""
    main = _main_directory(Tiff(file))
    read_exif(file, found)
    _read_preview(main.value(_RW2_PREVIEW), found)
    top, left, bottom, right = map(main.number, _RW2_BORDERS)
    found.offer_size(right - left, bottom - top)


def read_raf(file: Span, found: Findings) -> None:
    """Read Fujifilm's RAW: a header that points to a preview and to a list of records."""
    preview, length, records = (int.from_bytes(file.read(at, 4)) for at in (84, 88, 92))
    if not 0 < preview < file.size:
        raise Damaged
    _read_preview(file.part(preview, length), found)
    offset = records + 4
    for _ in range(min(int.from_bytes(file.read(records, 4)), 256)):
        tag, size, height, width = (int.from_bytes(file.read(offset + n, 2)) for n in (0, 2, 4, 6))
        if tag == _RAF_CROPPED_SIZE:
            found.offer_size(width, height)
        offset += 4 + size


def read_cr3(file: Span, found: Findings) -> None:
    """Read Canon's RAW: a movie's boxes, with each EXIF directory as a TIFF of its own."""
    for kind, body in boxes(descend(file, b"moov")):
        if kind == b"uuid" and body.read(0, 16) == _CANON_UUID:
            read_tiff(descend(body.part(16), b"CMT1"), found)
            read_exif(descend(body.part(16), b"CMT2"), found)
    size = found.width, found.height
    read_movie(file, found)
    found.width, found.height = size  # The tracks include the sensor's masked border.


def _main_directory(tiff: Tiff) -> Directory:
    main = Directory(tiff, tiff.first, _EVERY_TAG)
    if not main.entries:
        raise Damaged
    return main


def _flavour(main: Directory) -> str:
    if _DNG_VERSION in main.entries:
        return "DNG"
    if _SUBDIRECTORIES in main.entries or main.number(_PHOTOMETRIC) == _SENSOR_MOSAIC:
        make = main.value(_MAKE).read(0, 32).upper()
        return next((name for maker, name in _MAKES.items() if make.startswith(maker)), "TIFF")
    return "TIFF"


def _read_preview(jpeg: Span, found: Findings) -> None:
    """Take a preview's dates, but neither its size nor its flaws."""
    with suppress(Damaged):
        read_jpeg(jpeg, Findings("JPEG", dates=found.dates))
