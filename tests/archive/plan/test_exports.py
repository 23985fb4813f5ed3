"""Libraries as phones, editors and cloud services export them."""

import json
from datetime import datetime

import pytest

from tests.archive.drives import Job, fill, jpeg
from tests.archive.media.builders import exif, keys, movie, movie_header, picture, xmp

AAE = b'<?xml version="1.0"?><plist><dict><key>adjustmentBaseVersion</key></dict></plist>'
AUGUST_1987 = 554_817_600
SCANNED = picture(exif=exif("", more={0x9004: "2024:11:02 10:00:00"}))
DETAILS = 'imgName,favorite,originalCreationDate\n{},no,"Saturday March 9,2019 3:21 PM GMT"\n'


def takeout(taken=AUGUST_1987, uploaded=1_600_000_000):
    times = {"photoTakenTime": taken, "creationTime": uploaded}
    return json.dumps({key: {"timestamp": str(time)} for key, time in times.items()}).encode()


def sidecar(taken):
    return xmp(f'xmlns:e="http://ns.adobe.com/exif/1.0/" e:DateTimeOriginal="{taken}"')


def video(*when, **tags):
    return movie(movie_header(datetime(*when or (1904, 1, 1))), keys(**tags))


def imported(tmp_path, files):
    job = Job.of(tmp_path, files)
    job.classify(timezone="UTC")
    assert job.finish().complete
    return job


def folders(job):
    return {path: place.rpartition("/")[0] for path, (_, place) in job.places().items()}


@pytest.mark.parametrize(
    ("path", "content", "folder"),
    [
        ("1998 Summer/a.jpg", jpeg(None), "_uncertain/1998"),
        ("2003/08/14/a.jpg", jpeg(None), "_uncertain/2003/08"),
        ("2010 scans/August 1975/roll 1/a.jpg", jpeg(None), "_uncertain/1975/08"),
        ("1998-2003/a.jpg", jpeg(None), "_uncertain/2019/03"),
        ("1920x1080/a.jpg", jpeg(None), "_uncertain/2019/03"),
        ("Backup 2021/a.jpg", jpeg(None), "_uncertain/2019/03"),
        ("1998 Summer/a.jpg", jpeg(), "2020/11"),
        ("a.jpg", SCANNED, "2024/11"),
        ("1998-07-04 picnic.jpg", SCANNED, "_uncertain/1998/07"),
        ("1998/a.jpg", SCANNED, "_uncertain/1998"),
        ("2024-10-20 Trip/a.jpg", SCANNED, "2024/11"),
        ("a.jpg", jpeg("2008:01:01 00:03:12"), "_uncertain/2008/01"),
        ("20080101_000312.jpg", jpeg("2008:01:01 00:03:12"), "2008/01"),
        ("VID_20210531_193000.mp4", video(2021, 6, 1, 2, 30), "2021/05"),
        ("@eaDir/a.jpg/XL.jpg", jpeg(), "_unsupported/@eaDir/a.jpg"),
        ("a.lrdata/1.jpg", jpeg(), "_unsupported/a.lrdata"),
        ("A.photoslibrary/originals/1.jpg", jpeg(), "2020/11"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_path_is_weighed_against_the_files_own_date(tmp_path, path, content, folder):
    assert folders(imported(tmp_path, {path: content})) == {path: folder}


def test_a_deleted_copy_never_takes_the_place_of_the_photo(tmp_path):
    job = imported(tmp_path, {".Trashes/a.jpg": jpeg(), "z.jpg": jpeg()})
    assert set(job.stored()) == {"2020/11/z.jpg"}
    assert "recycle bin" in job.records()[".Trashes/a.jpg"]["reason"]


@pytest.mark.parametrize(
    ("photo", "companion", "content"),
    [
        ("PXL_1234.MP.jpg", "PXL_1234.MP", video()),
        ("PXL_1234.RAW-01.COVER.jpg", "PXL_1234.RAW-02.ORIGINAL.dng", jpeg(None)),
        ("IMG_0300.JPG", "IMG_0300_HEVC.MOV", video(2020, 10, 31, 23)),
        ("IMG_0300.JPG", "IMG_0300.MOV", video(com__apple__quicktime__make=b"Apple")),
        ("IMG_0300.JPG", "IMG_O0300.AAE", AAE),
        ("IMG_0300.JPG", "IMG_E0300.JPG", jpeg(None)),
        ("IMG_0300.JPG", "IMG_0300-編集済み.png", picture("PNG")),
        ("beach.jpg", "beach-EFFECTS-edited.jpg", jpeg(None)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_companions_follow_their_photo(tmp_path, photo, companion, content):
    tags = exif("2020:11:01 08:00:00", main={0x010F: "Apple", 0x0110: "iPhone 11"})
    job = imported(tmp_path, {photo: picture(exif=tags), companion: content})
    assert set(folders(job).values()) == {"2020/11"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("beach.mov", video(com__apple__quicktime__make=b"Apple")),
        ("beach.png", picture("PNG")),
        ("beach-party.jpg", jpeg(None)),
    ],
    ids=["another device", "a screenshot", "a longer name"],
)
def test_an_unrelated_file_does_not_borrow_a_date(tmp_path, name, content):
    photo = picture(exif=exif(main={0x010F: "Canon"}))
    job = imported(tmp_path, {"beach.jpg": photo, name: content})
    assert folders(job) == {"beach.jpg": "2019/07", name: "_uncertain/2019/03"}


def test_in_takeout_any_word_marks_a_copy_that_has_no_sidecar(tmp_path):
    files = {name: jpeg(None, name) for name in ("a.jpg", "a-editat.jpg", "a-b.jpg")}
    job = imported(tmp_path, files | {"a.jpg.json": takeout(), "a-b.jpg.json": takeout(10**9)})
    assert [folders(job)[name] for name in files] == ["1987/08", "1987/08", "2001/09"]


@pytest.mark.parametrize(
    ("name", "content"), [("a.xmp", sidecar("1987-08-01T12:00")), ("a.jpg.json", takeout())]
)
def test_a_corrected_date_moves_the_whole_group_and_is_recorded(tmp_path, name, content):
    job = imported(tmp_path, {"a.jpg": jpeg(), "a.cr2": jpeg(salt=1), name: content})
    assert set(folders(job).values()) == {"1987/08"}
    record = job.records()["a.jpg"]
    assert (record["date_source"], record["date_file"]) == ("sidecar", name)
    assert record["conflicts"] == [
        f"EXIF:DateTimeOriginal says 2020-11-17T07:12:33, which {name} corrects"
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.xmp", xmp('xmp:CreateDate="2023-01-02"')), ("a.jpg.json", takeout(uploaded=AUGUST_1987))],
)
def test_the_time_of_an_export_or_upload_corrects_nothing(tmp_path, name, content):
    job = imported(tmp_path, {"a.jpg": jpeg(), name: content})
    assert set(folders(job).values()) == {"2020/11"}


@pytest.mark.parametrize(
    ("name", "folder"), [("scan.jpg", "_uncertain/2019/03"), ("IMG_20200913.jpg", "2020/09")]
)
def test_the_time_of_upload_is_reliable_only_if_the_name_agrees(tmp_path, name, folder):
    job = imported(tmp_path, {name: jpeg(None), f"{name}.json": takeout(taken=1_600_000_000)})
    assert set(folders(job).values()) == {folder}


@pytest.mark.parametrize(
    ("first", "second", "folder"),
    [
        ("takeout-20240101T000000Z-001/Takeout", "takeout-20240101T000000Z-002/Takeout", "1987/08"),
        ("Takeout", "Takeout 2", "1987/08"),
        ("zips/part1/Takeout", "zips/part2/Takeout", "1987/08"),
        ("mine/Takeout", "yours/Takeout", "_uncertain/2019/03"),
        ("2011/Takeout", "2012/Takeout", "_uncertain/2011"),
        ("roll 1", "roll 2", "_uncertain/2019/03"),
    ],
)
def test_a_sidecar_is_found_in_another_part_of_its_export(tmp_path, first, second, folder):
    photo = f"{first}/Album/a.jpg"
    job = imported(tmp_path, {photo: jpeg(None), f"{second}/Album/a.jpg.json": takeout()})
    assert folders(job)[photo] == folder


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_iclouds_list_dates_a_photo_and_its_companions(tmp_path, encoding):
    files = {"P/a.jpg": jpeg(None), "P/a.aae": AAE}
    details = {"P/Photo Details-1.csv": DETAILS.format("a.jpg").encode(encoding)}
    records = imported(tmp_path, files | details).records()
    assert {(records[path]["taken"], records[path]["date_file"]) for path in files} == {
        ("2019-03-09T15:21:00+00:00", "P/Photo Details-1.csv")
    }


def test_a_list_with_an_ambiguous_date_or_name_dates_nothing_and_says_so(tmp_path):
    details = DETAILS.format("a.jpg") + "a.jpg,no,2011-01-02\nb.jpg,no,03/04/2011\n"
    files = {"a.jpg": jpeg(None), "b.jpg": jpeg(None, 1), "Photo Details.csv": details.encode()}
    records = imported(tmp_path, files).records()
    assert records["a.jpg"]["class"] == records["b.jpg"]["class"] == "fallback"
    assert "several dates" in records["a.jpg"]["conflicts"][0]
    assert "'03/04/2011'" in records["Photo Details.csv"]["conflicts"][0]


def test_a_list_that_comes_later_improves_the_record_and_moves_nothing(tmp_path):
    job = imported(tmp_path, {"a.jpg": jpeg(None)})
    fill(job.source, {"Photo Details.csv": DETAILS.format("a.jpg").encode()})
    assert job.finish().complete
    record = job.records()["a.jpg"]
    assert (record["class"], record["destination"]) == ("reliable", "_uncertain/2019/03/a.jpg")


def test_a_file_that_an_older_reader_saw_is_read_again_and_not_moved(tmp_path):
    job = Job.of(tmp_path, {"a.jpg": jpeg()})
    job.classify()
    log = job.audit("observations.jsonl")
    line = json.loads(log.read_text()) | {"taken": "2011-02-03T04:05:06"}
    del line["reader"], line["hints"]
    log.write_text(json.dumps(line) + "\n")
    job.copy()
    assert (job.classify().read, job.classify().read) == (1, 0)
    assert job.records()["a.jpg"]["taken"] == "2020-11-17T07:12:33"
    assert job.finish().complete
    assert set(job.stored()) == {"2011/02/a.jpg"}


OLD = sidecar("2020-11-17T07:12:33")
NEW = OLD + b"<!-- five stars -->"


@pytest.mark.parametrize("source", ["drive", "another drive"])
def test_an_updated_sidecar_takes_the_name_and_the_old_one_is_kept(tmp_path, source):
    imported(tmp_path, {"a.jpg": jpeg(), "a.xmp": OLD})
    job = Job.of(tmp_path, {"a.jpg": jpeg()}, source)
    fill(job.source, {"a.xmp": NEW}, mtime=1_700_000_000)
    assert job.finish().complete
    stored = job.stored()
    assert stored["2020/11/a.xmp"] == NEW
    assert sorted(stored.values()) == sorted([jpeg(), OLD, NEW])
    assert job.finish().complete
    assert job.stored() == stored


@pytest.mark.parametrize(
    ("photos", "mtime"),
    [({"a.jpg": jpeg()}, 10**9), ({}, 1_700_000_000), ({"a.jpg": jpeg(salt=1)}, 1_700_000_000)],
    ids=["older", "without a photo", "of another photo"],
)
def test_any_other_sidecar_leaves_the_name_alone(tmp_path, photos, mtime):
    imported(tmp_path, {"a.jpg": jpeg(), "a.xmp": OLD})
    job = Job.of(tmp_path, photos, "backup")
    fill(job.source, {"a.xmp": NEW}, mtime)
    assert job.finish().complete
    assert job.stored()["2020/11/a.xmp"] == OLD


def test_a_sidecar_that_was_edited_in_the_archive_keeps_its_name(tmp_path):
    job = imported(tmp_path, {"a.jpg": jpeg(), "a.xmp": OLD})
    (job.destination / "2020/11/a.xmp").write_bytes(OLD + b"<!-- mine -->")
    fill(job.source, {"a.xmp": NEW})
    job.finish()
    assert job.stored()["2020/11/a.xmp"].endswith(b"<!-- mine -->")
