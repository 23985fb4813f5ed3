import json
import random
import shutil

import pytest

from fractal_librarian.archive.folders import folded
from fractal_librarian.archive.plan import names
from fractal_librarian.archive.plan.path_dates import date_in_name
from tests.archive.drives import Halted, Job, Steered, fill, jpeg, kinds

MAY_DAY = 1_588_289_400  # 2020-04-30 23:30 in UTC
AAE = b'<?xml version="1.0"?><plist><dict><key>adjustmentBaseVersion</key></dict></plist>'
LONG = "a long name that the export has no room for at all"


def takeout(timestamp=MAY_DAY, description=""):
    fields = {"title": "a.jpg", "description": description, "creationTime": {"timestamp": "16"}}
    return json.dumps(
        {**fields, "photoTakenTime": {"timestamp": str(timestamp)}}, indent=2
    ).encode()


def xmp(taken="2020-11-17T07:12:33"):
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<r:RDF xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f'<r:Description xmlns:e="http://ns.adobe.com/exif/1.0/" e:DateTimeOriginal="{taken}"/>'
        "</r:RDF></x:xmpmeta>"
    ).encode()


def archived(tmp_path, files, zone="UTC"):
    job = Job.of(tmp_path, files)
    job.classify(timezone=zone)
    planned = job.places()
    assert job.finish().complete
    job.classify()
    assert job.places() == planned
    return job


def destinations(job):
    return {path: destination for path, (_, destination) in job.places().items()}


@pytest.mark.parametrize(
    ("photo", "sidecar"),
    [
        ("IMG.JPG", "IMG.JPG.xmp"),
        ("IMG.JPG", "img.XMP"),
        ("a.b.jpg", "a.b.xmp"),
        ("caf\udce9.jpg", "caf\udce9.xmp"),
        ("IMG.jpg", "IMG.jpg.json"),
        ("IMG.jpg", "IMG.json"),
        ("IMG(1).jpg", "IMG.JPG(1).json"),
        ("IMG(1).jpg", "IMG(1).jpg.json"),
        ("IMG(2).jpg", "IMG.jpg.supplemental-metadata(2).json"),
        ("IMG.jpg", "IMG.jpg.supplemental-me.json"),
        ("IMG.jpg", "IMG.jpg..json"),
        ("IMG-edited.jpg", "IMG.jpg.json"),
        ("IMG-bearbeitet(1).jpg", "IMG.jpg(1).json"),
        (f"{LONG[:47]}.jpg", f"{LONG[:46]}.json"),
        (f"{LONG[:47]}(1).jpg", f"{LONG[:46]}(1).json"),
        (f"{LONG[:43]}.jpg", f"{LONG[:43]}.jp.json"),
    ],
)
def test_a_sidecar_dates_its_photo_and_goes_with_it(tmp_path, photo, sidecar):
    content = takeout() if sidecar.endswith("json") else xmp("2020-04-30T23:30:00")
    job = archived(tmp_path, {photo: jpeg(None), sidecar: content})
    assert set(job.stored()) == {
        f"2020/04/{names.portable_name(name)}" for name in (photo, sidecar)
    }
    (record,) = (each for each in job.records().values() if each["format"] == "JPEG")
    assert (record["class"], record["date_source"]) == ("reliable", "sidecar")
    assert record["date_file"] in job.records().keys() - {record["path"]}
    assert record["date_tag"] in ("Takeout:photoTakenTime", "XMP:DateTimeOriginal")


def test_takeout_namesakes_each_get_their_own_date(tmp_path):
    files = {name: jpeg(None, name) for name in ("IMG.jpg", "IMG(1).jpg", "IMG.png")}
    files |= {"IMG.jpg.json": takeout(), "IMG.jpg(1).json": takeout(10**9, "x" * 2000)}
    job = archived(tmp_path, files | {"IMG.png.json": takeout(12 * 10**8)})
    assert [destinations(job)[name][:4] for name in files] == [
        "2020",
        "2001",
        "2008",
        "2020",
        "2001",
    ]


def test_a_zone_moves_takeouts_clock_but_never_a_cameras(tmp_path):
    files = {"a.jpg": jpeg(None), "a.jpg.json": takeout(), "b.jpg": jpeg("2020:05:01 00:10:00")}
    job = archived(tmp_path, files, "Europe/Paris")
    assert job.records()["a.jpg"]["taken"] == "2020-05-01T01:30:00+02:00"
    assert destinations(job)["b.jpg"] == "2020/05/b.jpg"


@pytest.mark.parametrize(
    "sidecar", [takeout(0), takeout(10**30), takeout("soon"), takeout()[:-9], xmp("12:30:00")]
)
def test_bad_dates_neither_end_the_run_nor_give_today_or_the_year_12(tmp_path, sidecar):
    job = archived(tmp_path, {"a.jpg": jpeg("12:30:00"), "a.jpg.json": sidecar})
    assert destinations(job)["a.jpg"] == "_uncertain/2019/03/a.jpg"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("IMG_20201117_071233.jpg", "2020-11-17 07:12:33"),
        ("PXL_20201117_071233456.MP.jpg", "2020-11-17 07:12:33"),
        ("IMG-20201117-WA0003.jpg", "2020-11-17 00:00:00"),
        ("WhatsApp Image 2020-11-17 at 07.12.33.jpeg", "2020-11-17 07:12:33"),
        ("Screenshot_2020-11-17-07-12-33-123_app.png", "2020-11-17 07:12:33"),
        ("Screenshot 2020-11-17 at 7.12.33\u202fPM.png", "2020-11-17 19:12:33"),
        ("1962-06-09 wedding.jpg", "1962-06-09 00:00:00"),
        ("FB_IMG_1554000000000.jpg", "2019-03-31 02:40:00"),
        ("31.12.2004 party.jpg", "2004-12-31 00:00:00"),
        ("12-31-2004.jpg", "2004-12-31 00:00:00"),
        ("03.04.2004.jpg", "2004"),
        ("Rome, 14th Aug 2003.jpg", "2003-08-14 00:00:00"),
        ("1998-07 Rome.jpg", "1998-07"),
        ("IMG_1998.jpg", "None"),
        ("1998.jpg", "None"),
        ("IMG_20201317_071233.jpg", "None"),
        ("IMG_20000101_000000.jpg", "None"),
        ("received_120201117456.jpg", "None"),
        ("ab20201117cdef0123456789.jpg", "None"),
    ],
)
def test_dates_in_names(name, expected):
    found = date_in_name(name)
    assert str(found and found.text).replace("T", " ") == expected


def test_a_name_beats_only_the_files_time(tmp_path):
    files = {f"IMG-{year}0704-WA01.jpg": jpeg(None, year) for year in (2015, 2098)}
    job = archived(tmp_path, files | {"20150704.jpg": jpeg(), "IMG-20150704-WA01.aae": AAE})
    records = job.records()
    assert [records[name]["date_source"] for name in files] == ["filename", "filesystem"]
    assert "_uncertain/2015/07/IMG-20150704-WA01.aae" in job.stored()
    assert records["20150704.jpg"]["date_source"] == "capture"
    assert "The name says 2015-07-04" in records["20150704.jpg"]["conflicts"][0]


def test_companions_stay_together_across_a_months_end_with_one_suffix(tmp_path):
    group = {"x.heic": jpeg("2020:11:30 23:59:59"), "x.mov": jpeg("2020:12:01 00:00:01")}
    group |= {"x.cr2": jpeg(None), "x.aae": AAE, "x.thm": jpeg(None, 1), "x.heic.xmp": xmp("")}
    job = archived(tmp_path, group | {"older/x.mov": jpeg()})
    suffix = job.records()["x.heic"]["blake3"][:8]
    assert [destinations(job)[n] for n in group] == [f"2020/11/x_{suffix}{n[1:]}" for n in group]


def test_dates_over_a_day_apart_part_namesakes_and_are_noted(tmp_path):
    job = archived(tmp_path, {"x.jpg": jpeg(), "x.mov": jpeg("2015:01:02 03:04:05")})
    assert set(job.stored()) == {"2020/11/x.jpg", "2015/01/x.mov"}
    assert job.records()["x.jpg"]["conflicts"][0].startswith("x.mov says 2015-01-02")


def test_a_sidecar_is_a_duplicate_only_with_its_photo(tmp_path):
    files = {"a.jpg": jpeg(), "b.jpg": jpeg(salt=1), "c.jpg": jpeg()}
    job = archived(tmp_path, files | {"a.aae": AAE, "b.aae": AAE, "c.aae": AAE, "c.xmp": xmp()})
    assert sorted(p[8:] for p in job.stored()) == ["a.aae", "a.jpg", "a.xmp", "b.aae", "b.jpg"]
    assert job.places()["c.aae"] == ("duplicate", "2020/11/a.aae")


def test_the_best_dated_of_identical_files_decides_the_month(tmp_path):
    job = archived(tmp_path, {"a.jpg": jpeg(None), "z.jpg": jpeg(None), "z.xmp": xmp()})
    assert job.places()["a.jpg"] == ("duplicate", "2020/11/z.jpg")


def test_a_damaged_photo_keeps_its_sidecar(tmp_path):
    job = archived(tmp_path, {"a.jpg": jpeg()[:40], "a.xmp": xmp()})
    assert set(job.stored()) == {"_unsupported/a.jpg", "_unsupported/a.xmp"}


def test_a_late_companion_joins_its_copied_photo(tmp_path):
    job = archived(tmp_path, {"1/x.jpg": jpeg(None, 1), "2/x.jpg": jpeg(None, 2)})
    photo = destinations(job)["2/x.jpg"]
    fill(job.source, {"2/x.jpg.xmp": xmp(), "2/x.mov": jpeg()})
    assert job.finish().complete
    assert {photo, f"{photo}.xmp", f"{photo[:-3]}mov"} < job.stored().keys()


@pytest.mark.parametrize("path", ["a.jpg", "20150704.jpg"])
def test_verify_sees_an_edit_to_a_borrowed_date(tmp_path, path):
    job = archived(tmp_path, {"a.jpg": jpeg(None), "a.xmp": xmp(), "20150704.jpg": jpeg(None, 1)})
    records = job.records()
    records[path]["taken"] = "2001-02-03T04:05:06"
    job.audit("manifest.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records.values()))
    assert kinds(job.verify()) == {"summary_disagrees"}


@pytest.mark.parametrize("seed", range(8))
def test_a_tangled_plan_loses_nothing_and_ignores_limits_and_interruptions(tmp_path, seed):
    rng, files = random.Random(seed), {}
    dates = [None, "2020:11:30 23:00:00", "2020:12:01 01:00:00", "2020:11:02 01:00:00"]
    sidecars = {".xmp": xmp(), ".jpg.xmp": xmp(""), ".aae": AAE, ".jpg.json": takeout()}
    for _ in range(400 if seed == 0 else 50):  # The first is large enough for reader processes.
        end = rng.choice([".jpg", ".JPG", ".mov", "-edited.jpg", *sidecars])
        path = f"{rng.choice('abc')}/{rng.choice('xXyzuvwst'[: 3 if seed else 9])}{end}"
        files[path] = sidecars.get(end) or jpeg(rng.choice(dates), rng.randrange(4))
    job = Job.of(tmp_path, files)
    job.classify()
    at_once = job.audit("manifest.jsonl").read_bytes()
    shutil.rmtree(job.destination)

    def halt(progress):
        if rng.random() < 0.1:
            raise Halted

    for _ in range(4):
        try:
            job.classify(Steered(watch=halt), limit=rng.randint(1, 20))
        except Halted:
            continue
    while not job.classify(limit=60).complete:
        pass
    assert job.audit("manifest.jsonl").read_bytes() == at_once
    assert job.finish().complete
    stored = job.stored()
    assert {path: stored[place] for path, place in destinations(job).items()} == files
    assert len({folded(path) for path in stored}) == len(stored)
