"""JPEG: a walk over the segments before the picture, with Pillow for a file that breaks form.

PNG: a walk over the chunks. Pillow would decode the picture to reach the tags after it.

HEIC and AVIF: a walk over the table of items. pi-heif can crash the process on a corrupt one.

Pictures that Pillow reads: WebP, GIF and BMP.
"""

import io
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import BinaryIO

from fractal_librarian.archive.media.binary import LARGEST_READ, Span, boxes, descend
from fractal_librarian.archive.media.exif import Directory, Tiff, read_exif, read_iptc
from fractal_librarian.archive.media.libraries import lend_picture
from fractal_librarian.archive.media.tags import Damaged, Findings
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


def read_jpeg(file: Span, found: Findings) -> None:
    """Read a JPEG's header, and check that its picture has an end."""
    scan = _walk(file, found) or _ask_pillow(file, found)
    if not _has_end(file.part(scan)):
        raise Damaged("its picture is cut short")


def _walk(file: Span, found: Findings) -> int | None:
    """Give the offset of the picture's data, or None on meeting anything unusual."""
    offset = 2
    while len(head := file.read(offset, 9)) == 9:
        marker, length = head[1], head[2] << 8 | head[3]
        if head[0] != 0xFF or marker not in _SEGMENTS or length < 2:
            break
        if marker == _SCAN:
            return offset if found.width else None
        if marker in _FRAMES:
            found.offer_size(int.from_bytes(head[7:9]), int.from_bytes(head[5:7]))
        elif marker in (_APP1, _APP2, _APP13):
            _read_segment(marker, file.part(offset + 4, length - 2), found)
        offset += 2 + length
    return None


def _ask_pillow(file: Span, found: Findings) -> int:
    file.end_trial()
    from PIL.JpegImagePlugin import JpegImageFile

    with lend_picture(file) as stream:
        image = JpegImageFile(stream)
        scan = stream.tell()
    found.offer_size(*image.size)
    for name, data in image.applist:
        if name.startswith("APP"):
            _read_segment(0xE0 + int(name[3:]), Span.of(data), found)
    return scan


def _read_segment(marker: int, body: Span, found: Findings) -> None:
    label = body.read(0, len(_XMP))
    if marker == _APP1 and label.startswith(b"Exif\0"):
        read_exif(body, found)
    elif marker == _APP1 and label == _XMP:
        read_xmp(body.part(len(_XMP)), found)
    elif marker == _APP13:
        read_iptc(body, found)
    elif marker == _APP2 and label.startswith(b"MPF\0") and _is_multi_frame(Tiff(body.part(4))):
        found.format = "MPO"


def _is_multi_frame(index: Tiff) -> bool:
    """Tell a stereo pair from a phone's photo, which lists its preview or gain map here too."""
    first = Directory(index, index.first, (_PICTURE_LIST,)).value(_PICTURE_LIST).read(0, 4)
    return int.from_bytes(first, index.order) >> 16 & 0xFF == _MULTI_FRAME


def _has_end(scan: Span) -> bool:
    """The marker is usually last, but phones append whole videos after it."""
    if _END in scan.read(max(0, scan.size - 64)):
        return True
    return any(_END in scan.read(at, _BLOCK + 1) for at in range(0, scan.size, _BLOCK))


_DATES = {b"creation time": "PNG:CreationTime", b"create-date": "PNG:CreateDate"}
# ImageMagick and GIMP store other formats' blocks as hexadecimal text.
_PROFILES = {
    b"raw profile type exif": read_exif,
    b"raw profile type app1": read_exif,
    b"raw profile type iptc": read_iptc,
    b"raw profile type 8bim": read_iptc,
    b"raw profile type xmp": read_xmp,
}


def read_png(file: Span, found: Findings) -> None:
    """Read a PNG's size and tags, and check that it has an end."""
    offset = 8
    while len(head := file.read(offset, 8)) == 8:
        size, kind = int.from_bytes(head[:4]), head[4:]
        if not kind.isalpha():
            break
        if kind == b"IEND" and found.width:
            return
        _read_chunk(kind, file.part(offset + 8, size), found)
        offset += size + 12
    raise Damaged("its picture is cut short or malformed")


def _read_chunk(kind: bytes, body: Span, found: Findings) -> None:
    if kind == b"IHDR":
        found.offer_size(int.from_bytes(body.read(0, 4)), int.from_bytes(body.read(4, 4)))
    elif kind in (b"eXIf", b"exIf"):
        read_exif(body, found)
    elif kind == b"tIME" and len(clock := body.read(0, 7)) == 7:
        spelling = "{:04}:{:02}:{:02} {:02}:{:02}:{:02}"
        found.add_date("PNG:ModifyDate", spelling.format(*struct.unpack(">H5B", clock)))
    elif kind in (b"tEXt", b"zTXt", b"iTXt"):
        keyword, _, rest = body.read().partition(b"\0")
        if kind == b"zTXt" or (kind == b"iTXt" and rest.startswith(b"\1")):
            body.end_trial()  # A little compressed text can unpack to a great deal of work.
        # A garbled comment does not spoil the picture.
        with suppress(zlib.error, ValueError):
            _read_text(keyword.lower(), kind, rest, found)


def _read_text(keyword: bytes, kind: bytes, rest: bytes, found: Findings) -> None:
    if keyword in _DATES:
        found.add_date(_DATES[keyword], _unpack(kind, rest))
    elif keyword == b"xml:com.adobe.xmp":
        read_xmp(Span.of(_unpack(kind, rest)), found)
    elif keyword in _PROFILES:
        *_name_and_length, digits = _unpack(kind, rest).split(b"\n", 3)
        _PROFILES[keyword](Span.of(bytes.fromhex(digits.decode())), found)


def _unpack(kind: bytes, rest: bytes) -> bytes:
    if kind == b"tEXt":
        return rest
    if kind == b"zTXt":
        compressed, text = True, rest[1:]
    else:
        _language, _translation, text = rest[2:].split(b"\0", 2)
        compressed = rest.startswith(b"\1")
    return zlib.decompressobj().decompress(text, LARGEST_READ) if compressed else text


_IN_FILE, _IN_TABLE = 0, 1
_MOST_EXTENTS = 256


def read_heif(file: Span, found: Findings) -> None:
    """Read the size and metadata, and check that every item lies within the file."""
    meta = descend(file, b"meta")
    for kind, body in boxes(descend(meta, b"iprp", b"ipco")):
        if kind == b"ispe":
            found.offer_size(int.from_bytes(body.read(4, 4)), int.from_bytes(body.read(8, 4)))
    if not found.width and descend(file, b"moov").size:
        read_movie(file, found)  # A sequence need not have a still.
        return
    readers = dict(_metadata_items(descend(meta, b"iinf")))
    stores = {_IN_FILE: file, _IN_TABLE: descend(meta, b"idat")}
    whole = True
    for item, method, extents in _locations(descend(meta, b"iloc")):
        if store := stores.get(method):
            whole &= all(offset + size <= store.size for offset, size in extents)
            if read := readers.pop(item, None):
                data = b"".join(store.read(offset, min(size, 1 << 18)) for offset, size in extents)
                read(Span.of(data), found)
    if not whole:
        raise Damaged("its picture is cut short")


def _metadata_items(listing: Span) -> Iterator[tuple[int, Callable[[Span, Findings], None]]]:
    for _, body in boxes(listing.part(6 if listing.read(0, 1) == b"\0" else 8)):
        entry = body.read(0, 256)
        end = 8 if entry.startswith(b"\3") else 6
        item, kind = int.from_bytes(entry[4:end]), entry[end + 2 : end + 6]
        if kind == b"Exif":
            yield item, _read_exif_item
        elif kind == b"mime" and b"application/rdf+xml" in entry:
            yield item, read_xmp


def _read_exif_item(item: Span, found: Findings) -> None:
    """The item should start with its block's offset, but some writers leave that out."""
    bare = item.read(0, 2) in (b"II", b"MM", b"Ex")
    read_exif(item if bare else item.part(4 + int.from_bytes(item.read(0, 4))), found)


def _locations(box: Span) -> Iterator[tuple[int, int, list[tuple[int, int]]]]:
    """Yield each item's number, where it is stored, and the offset and size of its pieces."""
    table = io.BytesIO(box.read())

    def take(width: int) -> int:
        if len(field := table.read(width)) < width:
            raise Damaged
        return int.from_bytes(field)

    version = take(4) >> 24
    offset_width, size_width = divmod(take(1), 16)
    base_width, index_width = divmod(take(1), 16)
    item_width = 4 if version == 2 else 2
    for _ in range(take(item_width)):
        item, method = take(item_width), take(2) & 15 if version else _IN_FILE
        _reference, base, count = take(2), take(base_width), take(2)
        if count > _MOST_EXTENTS:
            raise Damaged
        extents = []
        for _ in range(count):
            take(index_width if version else 0)
            extents.append((base + take(offset_width), take(size_width)))
        yield item, method, extents


_GIF_XMP = b"\x21\xff\x0bXMP DataXMP"


def read_picture(file: Span, found: Findings) -> None:
    """Read a picture's header, decoding no pixels."""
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
    with lend_picture(file) as stream:
        image = plugins[found.format](stream)
    found.offer_size(*image.size)
    read_exif(Span.of(image.info.get("exif", b"")), found)
    # Pillow passes over a GIF's packet.
    packet = file.read().partition(_GIF_XMP)[2] if found.format == "GIF" else image.info.get("xmp")
    read_xmp(Span.of(packet or b""), found)
