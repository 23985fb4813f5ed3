import json
import os
import shutil

import pytest

from fractal_librarian.archive import disk
from fractal_librarian.archive.errors import ArchiveError
from tests.archive.drives import Job, faults, fill, jpeg, kinds, run_killed, xmp

UNSURE = "_uncertain/2019/03"
SCANS = {"a.jpg": jpeg(None, "a"), "a.aae": b"<plist/>", "b.jpg": jpeg(None, "b"), "c.jpg": jpeg()}


@pytest.fixture
def job(tmp_path):
    job = Job.of(tmp_path, SCANS)
    assert job.import_().check.safe
    return job


def every_file(job):
    return {path: path.read_bytes() for path in job.destination.rglob("*") if path.is_file()}


def is_sound(job):
    """Verify finds every copy where the logs say that it is."""
    proof = job.verify()
    return proof.complete and not proof.notes


@pytest.mark.parametrize(
    ("date", "folder"), [("1998", "1998"), ("1998-07", "1998/07"), (" 1998/7/4", "1998/07")]
)
def test_a_file_takes_its_companions_along_and_no_import_undoes_it(job, tmp_path, date, folder):
    assert job.redate(f"{UNSURE}/a.jpg", date).dated == 2
    expected = {
        f"{folder}/a.jpg": SCANS["a.jpg"],
        f"{folder}/a.aae": SCANS["a.aae"],
        f"{UNSURE}/b.jpg": SCANS["b.jpg"],
        "2020/11/c.jpg": SCANS["c.jpg"],
    }
    assert (job.stored(), is_sound(job)) == (expected, True)
    record = job.records()["a.jpg"]
    assert (record["class"], record["date_source"]) == ("reliable", "owner")

    (job.destination / "_audit/index.sqlite").unlink()
    assert job.import_().copied == Job.of(tmp_path, SCANS, "again").import_().copied == 0
    assert (job.refile().moves, job.stored()) == ((), expected)


def test_a_folder_is_dated_after_its_source_is_gone(job):
    shutil.rmtree(job.source)
    job.retire()
    job.redate(job.destination / UNSURE, "1998-07")
    assert set(job.stored()) == {"1998/07/a.jpg", "1998/07/a.aae", "1998/07/b.jpg", "2020/11/c.jpg"}
    assert not (job.destination / "_uncertain").exists()
    assert is_sound(job)


def test_a_preview_lists_the_same_moves_and_records_nothing(job):
    before = job.stored(), job.records()
    preview = job.redate(UNSURE, "1998", dry_run=True)
    assert len(job.refile(layout="{year}", dry_run=True).moves) == 4
    assert (job.refile().moves, job.stored(), job.records()) == ((), *before)
    assert job.redate(UNSURE, "1998").moves == preview.moves


def test_a_taken_name_gives_all_companions_one_suffix(job):
    fill(job.destination, {"1998/A.JPG": b"mine"})
    moves = job.redate(f"{UNSURE}/a.aae", "1998").moves
    (stem,) = {move.destination.partition(".")[0] for move in moves}
    assert (len(moves), stem[:7], job.stored()["1998/A.JPG"]) == (2, "1998/a_", b"mine")


def test_sidecars_that_no_source_has_now_move_too(job):
    for rating in (1, 2):
        fill(job.source, {"c.xmp": xmp("2020-11-17T07:12:33", rating)})
        job.import_()
    fill(job.destination, {"2020/11/c.jpg.xmp": b"from an editor", "2020/11/cat.xmp": b"other"})
    assert len(job.redate("2020/11/c.jpg", "2001").moves) == 4
    assert [path for path in job.stored() if path.startswith("2020")] == ["2020/11/cat.xmp"]
    assert "which the owner corrected" in job.records()["c.jpg"]["conflicts"][-1]


def test_a_sidecar_whose_edit_was_undone_gets_its_name_back(job):
    for rating in (1, 2, 1, 2, 3, 1):
        current = xmp("2020-11-17T07:12:33", rating)
        fill(job.source, {"c.xmp": current})
        assert job.import_().check.safe
        assert job.stored()["2020/11/c.xmp"] == current
    assert (sum(path.endswith(".xmp") for path in job.stored()), is_sound(job)) == (3, True)


def test_two_sources_that_undid_opposite_edits_do_not_keep_swapping(job, tmp_path):
    one, two = (xmp("2020-11-17T07:12:33", rating) for rating in (1, 2))
    other = Job.of(tmp_path, {"c.jpg": SCANS["c.jpg"]}, "other")
    for each, versions in ((job, (one, two, one)), (other, (two, one, two))):
        for version in versions:
            fill(each.source, {"c.xmp": version})
            each.import_()
    os.utime(other.source / "c.xmp")
    for each in (other, job, other, job):
        each.import_()
        assert job.stored()["2020/11/c.xmp"] == two


def test_the_same_sidecar_beside_another_photo_stays(tmp_path):
    job = Job.of(tmp_path, SCANS | {"b.aae": SCANS["a.aae"]})
    job.import_()
    job.redate(f"{UNSURE}/a.jpg", "1998")
    assert {f"{UNSURE}/b.aae", "1998/a.aae"} <= job.stored().keys()
    assert is_sound(job)


def test_a_private_copy_gets_a_private_folder(tmp_path):
    job = Job.of(tmp_path, SCANS)
    (job.source / "b.jpg").chmod(0o600)
    job.import_()
    (job.destination / "1998").mkdir(0o755)
    job.redate(f"{UNSURE}/b.jpg", "1998")
    assert (job.destination / "1998").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("path", "date"),
    [
        *((UNSURE, date) for date in ("98", "1998-13", "1998-02-30", "2999", "07/04/1998", "")),
        *((path, "1998") for path in (".", "..", "_audit", "_uncertain/2019/0", "../drive/a.jpg")),
    ],
)
def test_bad_input_changes_nothing(job, path, date):
    before = job.stored()
    with pytest.raises(ArchiveError, match="is not a"):
        job.redate(path, date)
    assert job.stored() == before


def test_verify_notices_that_the_log_of_dates_is_lost(job):
    job.redate(f"{UNSURE}/b.jpg", "1998")
    (job.destination / "_audit/dates.jsonl").write_text("rot\n")
    assert faults(job.verify()) == {("edited_line", "b.jpg"), ("torn_line", "_audit/dates.jsonl")}


def test_a_damaged_copy_is_not_moved_until_it_is_restored(job):
    fill(job.destination, {f"{UNSURE}/b.jpg": b"rot"})
    job.verify()
    assert kinds(job.redate(UNSURE, "1998")) == {"altered_copy"}
    job.copy()
    job.redate(UNSURE, "1998")
    assert job.stored()["1998/b.jpg"] == SCANS["b.jpg"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_kill_at_any_write_loses_nothing_and_parts_no_companions(job, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    monkeypatch.setattr(disk, "libc_rename", None)  # Then a rename itself takes two steps.
    whole = shutil.copytree(job.destination, job.destination.with_name("whole"))
    moment = 0
    while run_killed(moment, lambda: job.redate(f"{UNSURE}/a.jpg", "1998")):
        assert set(job.stored().values()) == set(SCANS.values())
        assert job.verify().complete
        job.import_()
        job.refile()
        (folder,) = {path.rpartition("/")[0] for path in job.stored() if "/a." in path}
        assert folder == ("1998" if job.records()["a.jpg"]["taken"] == "1998" else UNSURE)
        assert (len(job.stored()), is_sound(job)) == (4, True)
        shutil.rmtree(job.destination)
        shutil.copytree(whole, job.destination)
        moment += 1
    assert moment > 10


def test_refile_follows_a_date_that_came_later_and_import_does_not(job):
    fill(job.source, {"b.jpg.xmp": xmp("1998-07-04T12:00:00")})
    job.import_()
    assert f"{UNSURE}/b.jpg" in job.stored()
    assert [move.destination for move in job.refile().moves] == [
        "1998/07/b.jpg",
        "1998/07/b.jpg.xmp",
    ]
    assert (job.refile().moves, is_sound(job)) == ((), True)


def test_refile_follows_a_correction_from_another_source(job, tmp_path):
    corrected = {"c.jpg": SCANS["c.jpg"], "c.xmp": xmp("2001-02-03T04:05:06")}
    Job.of(tmp_path, corrected, "edited").import_()
    assert [move.destination for move in job.refile().moves] == ["2001/02/c.jpg", "2001/02/c.xmp"]


def test_refile_leaves_touched_files_and_what_the_owner_moved(job):
    os.utime(job.source / "b.jpg", (1e9, 1e9))
    (job.destination / "2020/11/c.jpg").rename(job.destination / "2020/best.jpg")
    job.import_()
    assert job.refile().moves == ()


def test_refile_reads_copies_that_an_older_version_dated(job):
    shutil.rmtree(job.source)
    job.retire()
    log = job.audit("observations.jsonl")
    old = [json.loads(line) | {"reader": 0} for line in log.read_text().splitlines()]
    log.write_text(
        "".join(json.dumps(line).replace("2020-11-17", "2020-12-17") + "\n" for line in old)
    )
    copies = job.audit("copies.jsonl")
    copies.write_text(copies.read_text().replace("2020/11/", "2020/12/"))
    (job.destination / "2020/11").rename(job.destination / "2020/12")
    job.copy()
    fill(job.destination, {"mine.txt": b"not hashed yet"})
    before = every_file(job)
    preview = job.refile(dry_run=True)
    job.redate(UNSURE, "1998", dry_run=True)
    assert every_file(job) == before
    assert [(m.path, m.destination) for m in preview.moves] == [("2020/12/c.jpg", "2020/11/c.jpg")]
    (job.destination / "mine.txt").unlink()
    assert job.refile().moves == preview.moves
    assert is_sound(job)


@pytest.mark.parametrize(
    ("layout", "day", "month"),
    [
        ("{year}", "2020", "1998"),
        ("{year}/{month}/{day}", "2020/11/17", "1998/07"),
        ("By date/{year}/{year}-{month}-{day}", "By date/2020/2020-11-17", "By date/1998/1998-07"),
    ],
)
def test_the_archive_remembers_its_layout(tmp_path, layout, day, month):
    job = Job.of(tmp_path, {"a.jpg": jpeg()})
    job.import_(layout=layout)
    Job.of(tmp_path, {"b.jpg": jpeg(salt=1), "c.jpg": jpeg(salt=2)}, "second").import_()
    job.redate(f"{day}/c.jpg", "1998-07")
    assert set(job.stored()) == {f"{day}/a.jpg", f"{day}/b.jpg", f"{month}/c.jpg"}


@pytest.mark.parametrize(
    ("layout", "folder"),
    [
        ("{year}/{year}-{month}-{day}", "1998"),
        ("{year}/Month {month}", "1998"),
        ("Photos/{year}-{month}/{day}", "Photos/1998"),
    ],
)
def test_a_year_alone_gets_one_folder(tmp_path, layout, folder):
    job = Job.of(tmp_path, {"1998 Summer/a.jpg": jpeg(None)})
    job.import_(layout=layout)
    assert set(job.stored()) == {f"_uncertain/{folder}/a.jpg"}


def test_only_refile_changes_the_layout_of_an_archive_with_copies(job):
    fill(job.source, {"c.jpg": jpeg(salt="the next card")})
    job.import_()
    with pytest.raises(ArchiveError, match="refile --layout"):
        job.import_(layout="{year}")
    job.refile(layout="{year}")
    fill(job.source, {"d.jpg": jpeg(salt="d")})
    job.import_()
    assert {path.rpartition("/")[0] for path in job.stored()} == {"2020", "_uncertain/2019"}
    assert is_sound(job)


@pytest.mark.parametrize(
    "layout",
    [
        "",
        "photos",
        "{month}/{year}",
        "{year}/{day}",
        "{year}/../x",
        "/{year}",
        "_audit/{year}",
        "%Y",
    ],
)
def test_a_bad_layout_is_refused_before_anything_is_made(tmp_path, layout):
    job = Job.of(tmp_path, SCANS)
    with pytest.raises(ArchiveError, match="is not a layout"):
        job.import_(layout=layout)
    assert not job.destination.exists()
