import io
import struct
import zlib

import brotli
import exifread
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from fractal_librarian.archive.media import EmbeddedDate
from tests.archive.media.builders import (
    STAMP,
    WHEN,
    box,
    exif,
    movie,
    movie_header,
    picture,
    read,
    tiff,
    with_chunk,
    with_segment,
    xmp,
)

CREATED = 'xmp:CreateDate="2019-07-24T11:25:40"'
RAW_STAMP = STAMP.encode()


def summary(data):
    found = read(data)
    return found.format, found.width, found.height, found.taken and found.taken.when, found.damage


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
def test_exif_is_read_from_each_format(kind):
    assert summary(picture(kind, exif=exif())) == (kind, 24, 16, WHEN, None)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "GIF", "BMP"])
def test_an_undated_picture_gets_no_date(kind):
    assert summary(picture(kind)) == (kind, 24, 16, None, None)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    size=st.tuples(st.integers(1, 300), st.integers(1, 300)),
    stamp=st.datetimes().map(lambda when: f"{when:%Y:%m:%d %H:%M:%S}"),
    endian=st.sampled_from("<>"),
    progressive=st.booleans(),
)
def test_the_jpeg_walk_agrees_with_the_libraries(size, stamp, endian, progressive):
    data = picture(size=size, exif=exif(stamp, endian=endian), progressive=progressive)
    found = read(data)
    theirs = exifread.process_file(io.BytesIO(data))["EXIF DateTimeOriginal"].values
    assert found.dates == (EmbeddedDate("EXIF:DateTimeOriginal", theirs),)
    assert (found.width, found.height) == Image.open(io.BytesIO(data)).size


def test_every_date_tag_is_listed_as_spelt():
    block = exif(main={0x0132: "0000:00:00 00:00:00"}, more={0x9011: "+03:00"})
    assert [(date.tag, date.raw) for date in read(picture(exif=block)).dates] == [
        ("EXIF:DateTimeOriginal", STAMP),
        ("EXIF:OffsetTimeOriginal", "+03:00"),
        ("EXIF:ModifyDate", "0000:00:00 00:00:00"),
    ]


def test_junk_between_jpeg_segments_is_passed_over():
    data = picture(exif=exif()).replace(b"\xff\xe1", b"junk\xff\xff\xe1", 1)
    assert summary(data) == ("JPEG", 24, 16, WHEN, None)


def test_bytes_after_a_jpegs_end_are_not_damage():
    assert summary(picture(exif=exif()) + bytes(100_000)) == ("JPEG", 24, 16, WHEN, None)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "AVIF"])
def test_a_cut_picture_is_damaged_and_keeps_its_date(kind):
    found = read(picture(kind, exif=exif())[:-20])
    assert "cut short" in found.damage
    assert found.taken.when == WHEN


def test_a_broken_exif_block_does_not_spoil_the_picture():
    assert summary(picture(exif=b"Exif\0\0II*\0\xff\xff\xff\xff")) == ("JPEG", 24, 16, None, None)


def test_iptc_date_and_time_are_joined():
    record = b"Photoshop 3.0\0\x1c\x02\x37\0\x0820190724\x1c\x02\x3c\0\x06112540"
    assert read(with_segment(picture(), 0xED, record)).taken.when == WHEN


@pytest.mark.parametrize(
    "packet",
    [
        xmp(CREATED),
        xmp(children="<xmp:CreateDate>\n 2019-07-24T11:25:40\n</xmp:CreateDate>"),
        xmp(f'xmp:Label="caf?" {CREATED}').replace(b"?", b"\xe9"),
        xmp(CREATED)[:-20],
        xmp(CREATED).decode().encode("utf-16"),
    ],
    ids=["attribute", "element", "latin-1", "cut", "utf-16"],
)
def test_xmp_is_read_embedded_or_alone(packet):
    assert read(picture(xmp=packet)).taken.when == WHEN
    assert summary(packet) == ("XMP", None, None, WHEN, None)


def test_the_xmp_date_of_an_ingredient_is_not_the_files():
    assert read(xmp(children=f"<mm:Pantry><rdf:Description {CREATED}/></mm:Pantry>")).dates == ()


def test_xmp_entities_are_not_expanded():
    packet = b'<!DOCTYPE x [<!ENTITY e "2019-07-24">]>' + xmp('xmp:CreateDate="&e;"')
    assert read(picture(xmp=packet)).dates == ()


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        (b"tEXt", b"Creation Time\0Wed, 24 Jul 2019 11:25:40"),
        (b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(xmp(CREATED))),
        (
            b"zTXt",
            b"Raw profile type exif\0\0" + zlib.compress(b"\nexif\n 70\n" + exif().hex().encode()),
        ),
        (b"tIME", struct.pack(">H5B", 2019, 7, 24, 11, 25, 40)),
    ],
    ids=["text", "xmp", "profile", "time"],
)
def test_png_tags_after_the_picture_are_found(kind, body):
    assert read(with_chunk(picture("PNG"), kind, body)).taken.when.replace(tzinfo=None) == WHEN


def test_a_heif_gives_its_xmp_and_its_size_before_rotation():
    data = picture("AVIF", xmp=xmp(CREATED), exif=exif("", main={0x0112: 6}))
    assert summary(data.replace(b"ftypavif", b"ftypheic")) == ("HEIC", 24, 16, WHEN, None)


def test_bigtiff_is_read():
    data = picture("TIFF", big_tiff=True, tiffinfo={0x0132: STAMP})
    assert summary(data) == ("TIFF", 24, 16, WHEN, None)


@pytest.mark.parametrize(
    ("tags", "kind"),
    [({0x10F: b"NIKON CORPORATION"}, "NEF"), ({0x10F: b"SONY\0"}, "ARW"), ({0xC612: 1}, "DNG")],
)
def test_a_raw_file_gives_its_full_size_not_its_previews(tags, kind):
    preview = {0xFE: 1, 0x100: 160, 0x101: 120, 0x14A: 520, 0x9003: RAW_STAMP, **tags}
    assert summary(tiff(preview, {0x100: 6000, 0x101: 4000})) == (kind, 6000, 4000, WHEN, None)


def test_a_scanners_tiff_is_not_taken_for_raw():
    assert read(tiff({0x100: 160, 0x101: 120, 0x10F: b"Nikon\0"})).format == "TIFF"


def test_rw2_takes_its_date_from_its_preview():
    tags = {4: 6, 5: 8, 6: 3006, 7: 4008, 0x2E: picture(exif=exif())}
    assert summary(tiff(tags, magic=b"IIU\0\x08\0\0\0")) == ("RW2", 4000, 3000, WHEN, None)


def test_raf_takes_its_date_from_its_preview():
    preview, records = picture(exif=exif()), struct.pack(">I4H", 1, 0x111, 4, 3000, 4000)
    header = b"FUJIFILMCCD-RAW ".ljust(84) + struct.pack(">3I", 108, len(preview), 96)
    assert summary(header + records + preview) == ("RAF", 4000, 3000, WHEN, None)


def test_cr3_prefers_its_exif_to_its_movie_header():
    canon = box(
        b"uuid",
        bytes.fromhex("85c0b687820f11e08111f4ce462b6a48"),
        box(b"CMT1", tiff({0x100: 6000, 0x101: 4000})),
        box(b"CMT2", tiff({0x9003: RAW_STAMP})),
    )
    data = movie(canon, movie_header(WHEN.replace(hour=3)), brand=b"crx ")
    assert summary(data) == ("CR3", 6000, 4000, WHEN, None)


def test_hour_24_is_just_after_midnight():
    found = read(picture(exif=exif("2019:07:31 24:25:40")))
    assert found.taken.when.isoformat() == "2019-07-31T00:25:40"


def test_a_panorama_needs_no_end_marker_before_samsungs_trailer():
    panorama = picture()[:-2] + b"SEFH" + bytes(8) + struct.pack("<I", 12) + b"SEFT"
    assert read(panorama).damage is None
    assert read(panorama[:-6]).damage


@pytest.mark.parametrize("packed", [False, True])
def test_jpeg_xl_is_dated_by_plain_or_compressed_exif(packed):
    block = bytes(4) + exif()[6:]
    tags = box(b"brob", b"Exif", brotli.compress(block)) if packed else box(b"Exif", block)
    data = box(b"JXL ", b"\r\n\x87\n") + tags + box(b"jxlc", b"\xff\x0a", bytes(40))
    found = read(data)
    assert (found.format, found.taken.when, found.damage) == ("JXL", WHEN, None)
    assert read(data[:-9]).damage


def test_a_crw_has_the_cameras_wall_clock():
    def heap(tag, data):
        return data + struct.pack("<HHIII", 1, tag, len(data), 0, len(data))

    records = heap(0x300A, heap(0x180E, struct.pack("<III", 1_563_967_540, 0, 0)))
    found = read(b"II\x0e\0\0\0HEAPCCDR" + records)
    assert (found.format, found.taken.when) == ("CRW", WHEN)


def test_pillow_is_asked_about_a_format_with_no_reader():
    found = read(picture("JPEG2000") + box(b"uuid", b"JpgTiffExif->JP2", exif()[6:]))
    assert (found.format, found.width, found.taken.when) == ("JPEG2000", 24, WHEN)
    assert read(picture("ICO")).format is read(b"PK\3\4\0" + picture(exif=exif())).format is None
