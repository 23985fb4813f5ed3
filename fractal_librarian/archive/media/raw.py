"""Read TIFF and camera RAW files. Most RAW formats are based on TIFF."""

import struct
from contextlib import suppress
from datetime import UTC, datetime

from fractal_librarian.archive.media.binary import ByteRange, boxes, find_box
from fractal_librarian.archive.media.exif import (
    EXIF_DIRECTORY,
    TiffDirectory,
    TiffHeader,
    read_exif,
)
from fractal_librarian.archive.media.pictures import read_jpeg
from fractal_librarian.archive.media.tags import DamagedMedia, RawTags
from fractal_librarian.archive.media.videos import read_movie_tags

_SUBFILE_TYPE, _WIDTH, _HEIGHT, _PHOTOMETRIC, _MAKE = 0x00FE, 0x0100, 0x0101, 0x0106, 0x010F
_SUBDIRECTORIES, _EXIF_WIDTH, _EXIF_HEIGHT, _DNG_VERSION = 0x014A, 0xA002, 0xA003, 0xC612
_RW2_BORDERS, _RW2_PREVIEW = (4, 5, 6, 7), 0x002E
_EVERY_TAG = range(1 << 16)
_SENSOR_MOSAIC = 32803
_MAKES = {b"NIKON": "NEF", b"SONY": "ARW", b"PENTAX": "PEF", b"RICOH": "PEF", b"SAMSUNG": "SRW"}
_CANON_UUID = bytes.fromhex("85c0b687820f11e08111f4ce462b6a48")
_RAF_CROPPED_SIZE = 0x0111
_CRW_DEVICE, _CRW_TIME, _CRW_SIZE = 0x080A, 0x180E, 0x1810
_CRW_HEAPS = (0x28, 0x30)
_MAX_CRW_DEPTH, _MAX_CRW_RECORDS = 3, 64


def read_tiff(file: ByteRange, found: RawTags) -> None:
    """Read the dates, and the size of the picture rather than of its preview."""
    tiff = TiffHeader(file)
    main = _main_directory(tiff)
    read_exif(file, found)
    if found.format == "TIFF":
        found.format = _tiff_format(main)
    below = [TiffDirectory(tiff, at, _EVERY_TAG) for at in main.numbers(_SUBDIRECTORIES)]
    for picture in (main, *below):
        if not picture.number(_SUBFILE_TYPE) & 1:
            found.add_size(picture.number(_WIDTH), picture.number(_HEIGHT))
    if found.format == "CR2" or not found.width:  # A CR2's preview is not marked as one.
        exif = TiffDirectory(tiff, main.number(EXIF_DIRECTORY), _EVERY_TAG)
        found.add_size(exif.number(_EXIF_WIDTH), exif.number(_EXIF_HEIGHT))


def read_rw2(file: ByteRange, found: RawTags) -> None:
    """Read Panasonic's RAW, whose full EXIF is in its preview."""
    main = _main_directory(TiffHeader(file))
    read_exif(file, found)
    _read_preview(main.value(_RW2_PREVIEW), found)
    top, left, bottom, right = map(main.number, _RW2_BORDERS)
    found.add_size(right - left, bottom - top)


def read_raf(file: ByteRange, found: RawTags) -> None:
    """Read Fujifilm's RAW, whose header points to a preview and to a list of records."""
    preview, length, records = (int.from_bytes(file.read(at, 4)) for at in (84, 88, 92))
    if not 0 < preview < file.size:
        raise DamagedMedia
    _read_preview(file.part(preview, length), found)
    offset = records + 4
    for _ in range(min(int.from_bytes(file.read(records, 4)), 256)):
        tag, size, height, width = (int.from_bytes(file.read(offset + n, 2)) for n in (0, 2, 4, 6))
        if tag == _RAF_CROPPED_SIZE:
            found.add_size(width, height)
        offset += 4 + size


def read_cr3(file: ByteRange, found: RawTags) -> None:
    """Read Canon's RAW, which uses MP4 boxes and stores each EXIF directory as a separate TIFF."""
    for kind, body in boxes(find_box(file, b"moov")):
        if kind == b"uuid" and body.read(0, 16) == _CANON_UUID:
            read_tiff(find_box(body.part(16), b"CMT1"), found)
            read_exif(find_box(body.part(16), b"CMT2"), found)
    size = found.width, found.height
    read_movie_tags(file, found)
    found.width, found.height = size  # The tracks include the sensor's masked border.


def read_crw(file: ByteRange, found: RawTags) -> None:
    """Read Canon's old RAW: nested heaps, each of which ends with the offset of its records."""
    _read_heap(file.part(int.from_bytes(file.read(2, 4), "little")), found, depth=1)
    if not (found.dates or found.width):
        raise DamagedMedia


def _read_heap(heap: ByteRange, found: RawTags, depth: int) -> None:
    table = heap.part(int.from_bytes(heap.read(heap.size - 4, 4), "little"))
    count = min(int.from_bytes(table.read(0, 2), "little"), _MAX_CRW_RECORDS)
    records = table.read(2, 10 * count)
    for tag, size, offset in struct.iter_unpack("<HII", records[: len(records) // 10 * 10]):
        body = heap.part(offset, size)
        if tag >> 8 in _CRW_HEAPS and depth < _MAX_CRW_DEPTH:
            _read_heap(body, found, depth + 1)
        elif tag == _CRW_TIME:  # Counted like a Unix time, but on the camera's local clock.
            when = datetime.fromtimestamp(int.from_bytes(body.read(0, 4), "little"), UTC)
            found.add_date("CanonRaw:DateTimeOriginal", f"{when:%Y:%m:%d %H:%M:%S}")
        elif tag == _CRW_SIZE and body.size >= 8:
            found.add_size(*struct.unpack("<II", body.read(0, 8)))
        elif tag == _CRW_DEVICE:
            make, _, model = body.read(0, 128).partition(b"\0")
            found.add_device(make, model)


def _main_directory(tiff: TiffHeader) -> TiffDirectory:
    main = TiffDirectory(tiff, tiff.first, _EVERY_TAG)
    if not main.entries:
        raise DamagedMedia
    return main


def _tiff_format(main: TiffDirectory) -> str:
    if _DNG_VERSION in main.entries:
        return "DNG"
    if _SUBDIRECTORIES in main.entries or main.number(_PHOTOMETRIC) == _SENSOR_MOSAIC:
        make = main.value(_MAKE).read(0, 32).upper()
        return next((name for maker, name in _MAKES.items() if make.startswith(maker)), "TIFF")
    return "TIFF"


def _read_preview(jpeg: ByteRange, found: RawTags) -> None:
    """Read a preview's dates, ignoring its size and any damage."""
    with suppress(DamagedMedia):
        read_jpeg(jpeg, RawTags("JPEG", dates=found.dates))
