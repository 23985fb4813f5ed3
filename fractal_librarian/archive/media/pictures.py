"""Read JPEG, PNG, HEIF, AVIF, JPEG XL, WebP, GIF and BMP files, and any other that Pillow knows.

The common formats are parsed here, without decoding any pixels:

- JPEG: the segments before the image data. Pillow reads a JPEG with an unusual structure.
- PNG: the chunks. Pillow would decode the image to reach the tags after it.
- HEIF and AVIF: the table of items. pi-heif can crash the process on a corrupt file.

Pillow reads the other formats.
"""

import io
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import BinaryIO

from fractal_librarian.archive.media.binary import MAX_READ, ByteRange, boxes, cut_box, find_box
from fractal_librarian.archive.media.exif import TiffDirectory, TiffHeader, read_exif, read_iptc
from fractal_librarian.archive.media.tags import DamagedMedia, RawTags
from fractal_librarian.archive.media.third_party import pillow_stream
from fractal_librarian.archive.media.videos import read_movie
from fractal_librarian.archive.media.xmp import read_xmp

_APP1, _APP2, _APP13, _SCAN = 0xE1, 0xE2, 0xED, 0xDA
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SEGMENTS = frozenset(range(0xC0, 0xFF)) - frozenset(range(0xD0, 0xDA))
_END = b"\xff\xd9"
_XMP = b"http://ns.adobe.com/xap/1.0/\0"
_PICTURE_LIST = 0xB002
_MULTI_FRAME = 0x02
_BLOCK = 1 << 16

_PNG_DATES = {b"creation time": "PNG:CreationTime", b"create-date": "PNG:CreateDate"}
# ImageMagick and GIMP store other formats' blocks as hexadecimal text.
_PNG_PROFILES = {
    b"raw profile type exif": read_exif,
    b"raw profile type app1": read_exif,
    b"raw profile type iptc": read_iptc,
    b"raw profile type 8bim": read_iptc,
    b"raw profile type xmp": read_xmp,
}

_IN_FILE, _IN_TABLE = 0, 1
_MAX_EXTENTS = 256

_GIF_XMP = b"\x21\xff\x0bXMP DataXMP"

_JXL_PICTURE = (b"jxlc", b"jxlp")
_TIFF_START = re.compile(rb"II\*\0\x08\0\0\0|MM\0\*\0\0\0\x08")
# Pillow also opens icons, drawings and scientific data.
_NOT_PHOTOS = frozenset(("BUFR", "CUR", "DIB", "EPS", "GBR", "GRIB", "HDF5", "ICNS", "ICO", "WMF"))


def read_jpeg(file: ByteRange, found: RawTags) -> None:
    """Read a JPEG's header, and check that its image data has an end marker."""
    scan = _read_segments(file, found) or _read_jpeg_with_pillow(file, found)
    if not _has_end(file.part(scan)):
        raise DamagedMedia("its picture is cut short")


def _read_segments(file: ByteRange, found: RawTags) -> int | None:
    """Return the offset of the image data, or None if the structure is unusual."""
    offset = 2
    while len(head := file.read(offset, 9)) == 9:
        marker, length = head[1], head[2] << 8 | head[3]
        if head[0] != 0xFF or marker not in _SEGMENTS or length < 2:
            break
        if marker == _SCAN:
            return offset if found.width else None
        if marker in _FRAMES:
            found.add_size(int.from_bytes(head[7:9]), int.from_bytes(head[5:7]))
        elif marker in (_APP1, _APP2, _APP13):
            _read_segment(marker, file.part(offset + 4, length - 2), found)
        offset += 2 + length
    return None


def _read_jpeg_with_pillow(file: ByteRange, found: RawTags) -> int:
    file.require_isolation()
    from PIL.JpegImagePlugin import JpegImageFile

    with pillow_stream(file) as stream:
        image = JpegImageFile(stream)
        scan = stream.tell()
    found.add_size(*image.size)
    for name, data in image.applist:
        if name.startswith("APP"):
            _read_segment(0xE0 + int(name[3:]), ByteRange.of(data), found)
    return scan


def _read_segment(marker: int, body: ByteRange, found: RawTags) -> None:
    label = body.read(0, len(_XMP))
    if marker == _APP1 and label.startswith(b"Exif\0"):
        read_exif(body, found)
    elif marker == _APP1 and label == _XMP:
        read_xmp(body.part(len(_XMP)), found)
    elif marker == _APP13:
        read_iptc(body, found)
    elif (
        marker == _APP2 and label.startswith(b"MPF\0") and _is_multi_frame(TiffHeader(body.part(4)))
    ):
        found.format = "MPO"


def _is_multi_frame(index: TiffHeader) -> bool:
    """Distinguish a stereo pair from a phone photo, which lists its preview or gain map here."""
    first = TiffDirectory(index, index.first, (_PICTURE_LIST,)).value(_PICTURE_LIST).read(0, 4)
    return int.from_bytes(first, index.order) >> 16 & 0xFF == _MULTI_FRAME


def _has_end(scan: ByteRange) -> bool:
    """Look for the end marker. It is usually last, but phones append videos after it."""
    tail = scan.read(max(0, scan.size - 64))
    if _END in tail:
        return True
    if tail.endswith(b"SEFT"):  # Samsung's panoramas have no marker before their trailer.
        index = scan.size - 8 - int.from_bytes(tail[-8:-4], "little")
        if scan.read(index, 4) == b"SEFH":
            return True
    return any(_END in scan.read(at, _BLOCK + 1) for at in range(0, scan.size, _BLOCK))


def read_png(file: ByteRange, found: RawTags) -> None:
    """Read a PNG's size and tags, and check that it has an end chunk."""
    offset = 8
    while len(head := file.read(offset, 8)) == 8:
        size, kind = int.from_bytes(head[:4]), head[4:]
        if not kind.isalpha():
            break
        if kind == b"IEND" and found.width:
            return
        _read_chunk(kind, file.part(offset + 8, size), found)
        offset += size + 12
    raise DamagedMedia("its picture is cut short or malformed")


def _read_chunk(kind: bytes, body: ByteRange, found: RawTags) -> None:
    if kind == b"IHDR":
        found.add_size(int.from_bytes(body.read(0, 4)), int.from_bytes(body.read(4, 4)))
    elif kind in (b"eXIf", b"exIf"):
        read_exif(body, found)
    elif kind == b"tIME" and len(clock := body.read(0, 7)) == 7:
        template = "{:04}:{:02}:{:02} {:02}:{:02}:{:02}"
        found.add_date("PNG:ModifyDate", template.format(*struct.unpack(">H5B", clock)))
    elif kind in (b"tEXt", b"zTXt", b"iTXt"):
        keyword, _, rest = body.read().partition(b"\0")
        if kind == b"zTXt" or (kind == b"iTXt" and rest.startswith(b"\1")):
            body.require_isolation()  # A small compressed text can expand to a huge one.
        # A malformed comment does not make the picture damaged.
        with suppress(zlib.error, ValueError):
            _read_text(keyword.lower(), kind, rest, found)


def _read_text(keyword: bytes, kind: bytes, rest: bytes, found: RawTags) -> None:
    if keyword in _PNG_DATES:
        found.add_date(_PNG_DATES[keyword], _chunk_text(kind, rest))
    elif keyword == b"xml:com.adobe.xmp":
        read_xmp(ByteRange.of(_chunk_text(kind, rest)), found)
    elif keyword in _PNG_PROFILES:
        *_name_and_length, digits = _chunk_text(kind, rest).split(b"\n", 3)
        _PNG_PROFILES[keyword](ByteRange.of(bytes.fromhex(digits.decode())), found)


def _chunk_text(kind: bytes, rest: bytes) -> bytes:
    if kind == b"tEXt":
        return rest
    if kind == b"zTXt":
        compressed, text = True, rest[1:]
    else:
        _language, _translation, text = rest[2:].split(b"\0", 2)
        compressed = rest.startswith(b"\1")
    return zlib.decompressobj().decompress(text, MAX_READ) if compressed else text


def read_heif(file: ByteRange, found: RawTags) -> None:
    """Read the size and metadata, and check that every item is within the file."""
    meta = find_box(file, b"meta")
    for kind, body in boxes(find_box(meta, b"iprp", b"ipco")):
        if kind == b"ispe":
            found.add_size(int.from_bytes(body.read(4, 4)), int.from_bytes(body.read(8, 4)))
    if not found.width and find_box(file, b"moov").size:
        read_movie(file, found)  # An image sequence may have no still image.
        return
    readers = dict(_metadata_items(find_box(meta, b"iinf")))
    stores = {_IN_FILE: file, _IN_TABLE: find_box(meta, b"idat")}
    complete = True
    for item, method, extents in _locations(find_box(meta, b"iloc")):
        if store := stores.get(method):
            complete &= all(offset + size <= store.size for offset, size in extents)
            if read := readers.pop(item, None):
                data = b"".join(store.read(offset, min(size, 1 << 18)) for offset, size in extents)
                read(ByteRange.of(data), found)
    if not complete:
        raise DamagedMedia("its picture is cut short")


def _metadata_items(
    listing: ByteRange,
) -> Iterator[tuple[int, Callable[[ByteRange, RawTags], None]]]:
    for _, body in boxes(listing.part(6 if listing.read(0, 1) == b"\0" else 8)):
        entry = body.read(0, 256)
        end = 8 if entry.startswith(b"\3") else 6
        item, kind = int.from_bytes(entry[4:end]), entry[end + 2 : end + 6]
        if kind == b"Exif":
            yield item, _read_exif_item
        elif kind == b"mime" and b"application/rdf+xml" in entry:
            yield item, read_xmp


def _read_exif_item(item: ByteRange, found: RawTags) -> None:
    """Read an EXIF item. It should start with the block's offset, but some writers omit that."""
    bare = item.read(0, 2) in (b"II", b"MM", b"Ex")
    read_exif(item if bare else item.part(4 + int.from_bytes(item.read(0, 4))), found)


def _locations(box: ByteRange) -> Iterator[tuple[int, int, list[tuple[int, int]]]]:
    """Yield each item's number, its storage method, and the offset and size of each extent."""
    table = io.BytesIO(box.read())

    def take(width: int) -> int:
        if len(field := table.read(width)) < width:
            raise DamagedMedia
        return int.from_bytes(field)

    version = take(4) >> 24
    offset_width, size_width = divmod(take(1), 16)
    base_width, index_width = divmod(take(1), 16)
    item_width = 4 if version == 2 else 2
    for _ in range(take(item_width)):
        item, method = take(item_width), take(2) & 15 if version else _IN_FILE
        _reference, base, count = take(2), take(base_width), take(2)
        if count > _MAX_EXTENTS:
            raise DamagedMedia
        extents = []
        for _ in range(count):
            take(index_width if version else 0)
            extents.append((base + take(offset_width), take(size_width)))
        yield item, method, extents


def read_jpeg_xl(file: ByteRange, found: RawTags) -> None:
    """Read the metadata boxes, which are usually compressed. A bare codestream has none."""
    import brotli  # type: ignore[import-untyped]

    if file.read(0, 1) == b"\xff":
        return
    has_picture = False
    for kind, body in boxes(file):
        has_picture |= kind in _JXL_PICTURE
        if kind == b"brob":
            with suppress(brotli.error):
                data = brotli.Decompressor().process(body.read(4), output_buffer_limit=MAX_READ)
                kind, body = body.read(0, 4), ByteRange.of(data)
        if kind == b"Exif":
            _read_exif_item(body, found)
        elif kind == b"xml ":
            read_xmp(body, found)
    if not has_picture or cut_box(file) in _JXL_PICTURE:
        raise DamagedMedia("its picture is cut short")


def read_unknown(file: ByteRange, found: RawTags) -> None:
    """Name the format if Pillow knows it as a picture, or if it is a dated variant of TIFF."""
    from PIL import Image

    Image.init()
    head = file.read(0, 16)
    for name, (factory, accepts) in Image.OPEN.items():
        # Image.open would also try the formats that have no signature, and refuse a panorama.
        with suppress(DamagedMedia, IndexError, struct.error):
            if name not in _NOT_PHOTOS and accepts and accepts(head) is True:
                with pillow_stream(file) as stream:
                    found.add_size(*factory(stream, "").size)
                found.format = name
                read_embedded_metadata(file, found)
                return
    read_exif(file, found)
    if found.dates:
        found.format = "TIFF"


def read_embedded_metadata(file: ByteRange, found: RawTags) -> None:
    """Search the start of a picture for an EXIF block and an XMP packet."""
    head = file.read(0, 1 << 20)
    if tiff := _TIFF_START.search(head):
        read_exif(file.part(tiff.start()), found)
    if (packet := head.find(b"<x:xmpmeta")) >= 0:
        read_xmp(file.part(packet), found)


def read_with_pillow(file: ByteRange, found: RawTags) -> None:
    """Read a picture's header without decoding any pixels."""
    from PIL.BmpImagePlugin import BmpImageFile
    from PIL.GifImagePlugin import GifImageFile
    from PIL.Image import Image
    from PIL.WebPImagePlugin import WebPImageFile

    # Image.open would refuse a large panorama as a decompression bomb.
    plugins: dict[str, Callable[[BinaryIO], Image]] = {
        "BMP": BmpImageFile,
        "GIF": GifImageFile,
        "WEBP": WebPImageFile,
    }
    with pillow_stream(file) as stream:
        image = plugins[found.format](stream)
    found.add_size(*image.size)
    read_exif(ByteRange.of(image.info.get("exif", b"")), found)
    # Pillow ignores the XMP packet in a GIF.
    packet = file.read().partition(_GIF_XMP)[2] if found.format == "GIF" else image.info.get("xmp")
    read_xmp(ByteRange.of(packet or b""), found)
