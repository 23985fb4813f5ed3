from collections import Counter
from datetime import UTC

import pytest
from PIL import Image
from pymediainfo import MediaInfo

from fractal_librarian.archive.media import read_media
from fractal_librarian.service.demo.samples import make_samples


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): (path.read_bytes(), path.stat().st_mtime) for path in files}


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples") / "drive"
    make_samples(folder)
    return folder


@pytest.fixture(scope="module")
def readings(drive):
    def read(path):
        with (drive / path).open("rb") as stream:
            return read_media(stream, UTC)

    return {path: read(path) for path in contents(drive)}


def test_the_samples_are_the_same_each_time(drive, tmp_path):
    make_samples(tmp_path)
    assert contents(tmp_path) == contents(drive)


def test_the_samples_are_mostly_dated_photos_over_several_years(readings):
    kinds = Counter((each.format, each.taken is not None) for each in readings.values())
    assert kinds == {
        ("JPEG", True): 135,
        ("JPEG", False): 7,
        ("PNG", False): 6,
        ("MP4", True): 1,
        (None, False): 1,
    }
    assert len({each.taken.when.year for each in readings.values() if each.taken}) == 7
    assert not any(each.damage or each.conflicts for each in readings.values())


def test_only_the_backup_holds_duplicates(drive):
    files = contents(drive)
    originals = [data for path, (data, _) in files.items() if path.parts[0] != "Backup"]
    copies = {data for path, (data, _) in files.items() if path.parts[0] == "Backup"}
    assert len(set(originals)) == len(originals)
    assert len(copies & set(originals)) == 12


def test_one_name_is_used_by_two_different_photos_in_a_month(readings):
    places = Counter(
        (path.name, f"{each.taken.when:%Y-%m}")
        for path, each in readings.items()
        if each.taken and path.parts[0] != "Backup"
    )
    assert [place for place, count in places.items() if count > 1] == [("IMG_0001.JPG", "2014-05")]


def test_every_picture_decodes_and_the_movie_has_frames(drive, readings):
    for path, reading in readings.items():
        if reading.format in ("JPEG", "PNG"):
            with Image.open(drive / path) as image:
                assert image.convert("RGB").size == (reading.width, reading.height)
    (track,) = MediaInfo.parse(next(drive.rglob("*.mp4"))).video_tracks
    assert (track.format, int(track.frame_count), track.duration) == ("JPEG", 12, 1000)
