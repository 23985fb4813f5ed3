"""Small media files, built byte by byte or by Pillow."""

import io
import struct
import zlib
from datetime import UTC, datetime

from PIL import Image
from PIL.ExifTags import IFD

from fractal_librarian.archive.media import read_media

STAMP = "2019:07:24 11:25:40"
WHEN = datetime(2019, 7, 24, 11, 25, 40)


def read(data, zone=UTC):
    return read_media(io.BytesIO(data), zone)


def exif(original=STAMP, *, endian="<", main=(), more=()):
    block = Image.Exif()
    block.endian = endian
    block.update(main)
    block[IFD.Exif] = {0x9003: original, **dict(more)}
    return block.tobytes()


def picture(kind="JPEG", size=(24, 16), **options):
    buffer = io.BytesIO()
    Image.linear_gradient("L").resize(size).convert("RGB").save(buffer, kind, **options)
    return buffer.getvalue()


def with_segment(jpeg, marker, body):
    return jpeg[:2] + struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body + jpeg[2:]


def with_chunk(png, kind, body):
    """Add a chunk after the picture, where editors often put them."""
    chunk = struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
    return png[:-12] + chunk + png[-12:]


def xmp(attributes="", children=""):
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description xmlns:xmp="http://ns.adobe.com/xap/1.0/" '
        f'xmlns:mm="http://ns.adobe.com/xap/1.0/mm/" {attributes}>{children}'
        "</rdf:Description></rdf:RDF></x:xmpmeta>"
    ).encode()


def tiff(*directories, magic=b"II*\0\x08\0\0\0"):
    """Each directory, a dict of numbers or bytes by tag, starts at 8 + 512 times its index."""
    data = magic
    for index, tags in enumerate(directories):
        start = 8 + 512 * index
        table, values = struct.pack("<H", len(tags)), b""
        for tag, value in tags.items():
            if isinstance(value, int):
                table += struct.pack("<HHII", tag, 4, 1, value)
            else:
                table += struct.pack("<HHII", tag, 2, len(value), start + 256 + len(values))
                values += value
        data = data.ljust(start, b"\0") + table.ljust(256, b"\0") + values
    return data


def box(kind, *parts):
    body = b"".join(parts)
    return struct.pack(">I", len(body) + 8) + kind + body


def movie_header(when=WHEN, *, version=0, epoch=datetime(1904, 1, 1)):
    seconds = int((when - epoch).total_seconds())
    layout = ">B3xQQIQ80x" if version else ">B3xIIII80x"
    return box(b"mvhd", struct.pack(layout, version, seconds, seconds, 1000, 1000))


def movie(*index, brand=b"isom"):
    start = box(b"ftyp", brand, bytes(4)) if brand else b""
    return start + box(b"mdat", bytes(40)) + box(b"moov", *(index or [movie_header()]))


def avi(stamp=b"WED JUL 24 11:25:40 2019\n\0"):
    def chunk(kind, body):
        return kind + struct.pack("<I", len(body)) + body + bytes(len(body) % 2)

    header = chunk(b"avih", struct.pack("<32xII16x", 24, 16)) + chunk(b"JUNK", b"odd")
    header += chunk(b"IDIT", stamp)
    return chunk(b"RIFF", b"AVI " + chunk(b"LIST", b"hdrl" + header) + chunk(b"LIST", b"movi"))


def matroska(doctype=b"matroska"):
    def element(code, *parts):
        body = b"".join(parts)
        return bytes.fromhex(code) + (0x4000 | len(body)).to_bytes(2) + body

    nanoseconds = int((WHEN - datetime(2001, 1, 1)).total_seconds()) * 10**9
    info = element("1549a966", element("4461", nanoseconds.to_bytes(8)))
    video = element("e0", element("b0", b"\x18"), element("ba", b"\x10"))
    track = element(
        "ae", element("d7", b"\1"), element("83", b"\1"), element("86", b"V_VP8"), video
    )
    segment = element("18538067", info, element("1654ae6b", track))
    return element("1a45dfa3", element("4282", doctype)) + segment


def keys(**items):
    """A movie's metadata. In each name, two underscores stand for a dot."""
    names = (box(b"mdta", name.replace("__", ".").encode()) for name in items)
    values = (
        box(number.to_bytes(4), box(b"data", bytes(8), value))
        for number, value in enumerate(items.values(), 1)
    )
    return box(b"meta", box(b"keys", bytes(8), *names), box(b"ilst", *values))
