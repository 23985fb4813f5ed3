import io
import struct
from datetime import UTC, datetime

import pytest

from fractal_librarian.archive.media import read_media
from tests.archive.media.builders import (
    WHEN,
    avi,
    box,
    exif,
    keys,
    matroska,
    movie,
    movie_header,
    picture,
    read,
    xmp,
)

IN_UTC = WHEN.replace(tzinfo=UTC)
LOCAL = b"2019-07-24T11:25:40+0300"
VALUE = box(b"data", bytes(8), LOCAL)


@pytest.mark.parametrize(
    ("brand", "kind"), [(b"mp42", "MP4"), (b"qt  ", "MOV"), (b"3gp5", "3GP"), (None, "MOV")]
)
def test_a_movie_with_no_tracks_is_sound_and_dated(brand, kind):
    found = read(movie(brand=brand))
    assert (found.format, found.taken.when, found.damage) == (kind, IN_UTC, None)


@pytest.mark.parametrize("options", [{"version": 1}, {"epoch": datetime(1970, 1, 1)}])
def test_wide_clocks_and_clocks_from_1970_are_understood(options):
    assert read(movie(movie_header(**options))).taken.when == IN_UTC


@pytest.mark.parametrize("when", [datetime(1904, 1, 1), datetime(1904, 3, 2), datetime(1970, 1, 1)])
def test_an_unset_movie_clock_gives_no_date(when):
    assert read(movie(movie_header(when))).taken is None


def test_the_size_is_the_video_tracks():
    sizes = [(0, 0), (1920 << 16, 1080 << 16)]
    tracks = (box(b"trak", box(b"tkhd", struct.pack(">76xII", *size))) for size in sizes)
    found = read(movie(movie_header(), *tracks))
    assert (found.width, found.height) == (1920, 1080)


@pytest.mark.parametrize(
    "tags",
    [
        box(
            b"meta",
            box(b"keys", bytes(8), box(b"mdta", b"com.apple.quicktime.creationdate")),
            box(b"ilst", box(b"\0\0\0\1", VALUE)),
        ),
        box(b"udta", box(b"meta", bytes(4), box(b"ilst", box(b"\xa9day", VALUE)))),
        box(b"udta", box(b"\xa9day", struct.pack(">HH", len(LOCAL), 0), LOCAL)),
        box(b"udta", box(b"XMP_", xmp(f'xmp:CreateDate="{LOCAL.decode()}"'))),
        box(b"udta", box(b"CNTH", box(b"CNDA", picture(exif=exif(more={0x9011: "+03:00"}))))),
    ],
    ids=["keys", "item list", "user data", "xmp", "canon still"],
)
def test_the_cameras_clock_beats_a_rewritten_movie_header(tags):
    found = read(movie(movie_header(datetime(2022, 2, 2)), tags))
    assert found.taken.when.isoformat() == "2019-07-24T11:25:40+03:00"
    assert "2022:02:02" in found.conflicts[0]


def test_a_recording_cut_before_its_index_is_damaged():
    assert "no index" in read(movie()[:50]).damage


def test_a_20_gb_movie_is_read_by_seeking(tmp_path):
    class Counting(io.FileIO):
        total = 0

        def read(self, size=-1):
            assert size >= 0
            self.total += size
            return super().read(size)

    with Counting(tmp_path / "sparse", "w+") as stream:
        stream.write(box(b"ftyp", b"isom") + struct.pack(">I4sQ", 1, b"mdat", 20 << 30))
        stream.seek(12 + (20 << 30))
        stream.write(box(b"moov", movie_header()))
        assert read_media(stream, UTC).taken.when == IN_UTC
    (tmp_path / "sparse").unlink()
    assert stream.total < 4096


def test_an_avi_has_the_cameras_wall_clock():
    found = read(avi())
    assert (found.format, found.width, found.height, found.taken.when) == ("AVI", 24, 16, WHEN)


@pytest.mark.parametrize(("doctype", "kind"), [(b"matroska", "MKV"), (b"webm", "WEBM")])
def test_matroska_has_a_utc_clock(doctype, kind):
    found = read(matroska(doctype))
    assert (found.format, found.width, found.height, found.taken.when) == (kind, 24, 16, IN_UTC)


JUNE_IN_UTC = movie_header(datetime(2021, 6, 1, 2, 30))
SONY = b"USMT" + bytes.fromhex("21d24fcebb88695cfac9c740")
SONY_XML = b'<CreationDate value="2021-05-31T19:30:00-07:00"/>'
NIKON = b"\0\0\0\x11\0\2\0\x142021:05:31 19:30:00\0" + b"\0\0\0\x19\0\2\0\x07-07:00\0"


@pytest.mark.parametrize(
    "data",
    [
        movie(JUNE_IN_UTC, keys(com__samsung__android__utc_offset=b"-0700")),
        movie(
            JUNE_IN_UTC, box(b"uuid", SONY, box(b"MTDT", struct.pack(">HHI4xh", 1, 12, 11, -420)))
        ),
        movie(JUNE_IN_UTC) + box(b"meta", bytes(4), box(b"xml ", bytes(4), SONY_XML)),
        movie(JUNE_IN_UTC, box(b"udta", box(b"GPMF", b"TZONs\2\0\1", struct.pack(">h2x", -420)))),
        movie(JUNE_IN_UTC, box(b"udta", box(b"NCDT", box(b"NCTG", NIKON)))),
    ],
    ids=["samsung", "sony", "sony xml", "gopro", "nikon"],
)
def test_a_videos_own_zone_decides_its_day(data):
    assert read(data).taken.when.isoformat() == "2021-05-31T19:30:00-07:00"


def chunked(length):
    table = box(b"stbl", box(b"stco", struct.pack(">4xIII", 2, 300, 900)))
    index = box(b"moov", movie_header(), box(b"trak", box(b"mdia", box(b"minf", table))))
    return box(b"ftyp", b"isom") + index + struct.pack(">I4s", length, b"mdat") + bytes(1000)


@pytest.mark.parametrize(
    "whole",
    [
        chunked(1008),
        chunked(0),
        movie() + (box(b"moof", bytes(8)) + box(b"mdat", bytes(900))) * 2,
        b"RIFF" + struct.pack("<I", len(avi()) + 892) + avi()[8:] + bytes(900),
    ],
    ids=["index first", "data without a length", "fragments", "avi"],
)
def test_a_video_that_is_cut_short_is_damaged_but_trailing_bytes_are_not(whole):
    assert read(whole).damage is read(whole + b"a maker's trailer").damage is None
    assert "cut short" in read(whole[:-500]).damage
