import errno
import io
import random
import subprocess
import sys

import pytest

from fractal_librarian.archive.media import ParsedMedia, read_media
from tests.archive.media.builders import avi, exif, matroska, movie, picture, read

SOUND = {
    **{kind: picture(kind, exif=exif()) for kind in ("JPEG", "PNG", "TIFF", "WEBP", "AVIF", "GIF")},
    "MP4": movie(),
    "AVI": avi(),
    "MKV": matroska(),
}


@pytest.mark.parametrize(
    "data",
    [b"", b"BMW service notes, 2019", b"The free world", b"G" * 2000, movie(brand=b"M4A ")],
    ids=["empty", "like BMP", "like MOV", "like M2TS", "audio"],
)
def test_what_is_not_media_has_an_empty_reading(data):
    assert read(data) == ParsedMedia()


@pytest.mark.parametrize("kind", SOUND)
def test_a_signature_with_nothing_behind_it_is_damage(kind):
    found = read(SOUND[kind][:12])
    assert found.format == kind
    assert found.damage


@pytest.mark.parametrize("kind", SOUND)
def test_mangled_files_never_raise_or_make_a_noise(kind, capfd, caplog, recwarn):
    rng = random.Random(kind)
    readings = set()
    for _ in range(30 if kind == "MKV" else 300):
        data = bytearray(SOUND[kind])
        for _ in range(rng.randint(1, 6)):
            at = rng.randrange(len(data))
            data[at : at + 4] = rng.choice([rng.randbytes(4), bytes(4), b"\xff" * 4, b""])
        readings.add(read(bytes(data)))
    assert len(readings) > 1
    assert (*capfd.readouterr(), caplog.text, recwarn.list) == ("", "", "", [])


@pytest.mark.parametrize("kind", SOUND)
def test_a_failing_disk_is_never_mistaken_for_damage(kind):
    class Failing(io.BytesIO):
        reads = 0

        def read(self, size=-1):
            self.reads += 1
            if self.reads > 1:
                raise OSError(errno.EIO, "bad sector")
            return super().read(size)

    with pytest.raises(OSError, match="bad sector"):
        read_media(Failing(SOUND[kind]), None)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "MP4"])
def test_an_ordinary_file_loads_no_library(kind):
    script = (
        "import io, sys; from fractal_librarian.archive.media import read_media;"
        "assert read_media(io.BytesIO(sys.stdin.buffer.read()), None).taken;"
        "print({'PIL', 'pymediainfo'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], input=SOUND[kind]) == b"set()\n"
