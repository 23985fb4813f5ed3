"""The content index knows every file of the destination, whoever put it there."""

import shutil

import pytest

from tests.archive.drives import Job, Steered, faults, fill, jpeg


@pytest.fixture
def job(tmp_path):
    return Job.of(tmp_path, {"a.jpg": jpeg(salt="a"), "b.jpg": jpeg(salt="b")})


def test_an_existing_library_is_hashed_once_and_nothing_is_stored_twice(job):
    fill(job.destination, {"Holidays/other name.jpg": jpeg(salt="a")})
    assert job.finish().complete
    assert set(job.stored()) == {"Holidays/other name.jpg", "2020/11/b.jpg"}
    assert job.places()["a.jpg"] == ("duplicate", "Holidays/other name.jpg")
    (job.destination / "_audit/index.sqlite").unlink()
    phases = set()
    job.classify(Steered(watch=lambda now: phases.add(now.phase)))
    assert "indexing the archive" not in phases
    shutil.rmtree(job.source)
    shutil.rmtree(job.destination / "Holidays")
    assert faults(job.verify()) == {("missing_copy", "Holidays/other name.jpg")}


def test_a_copy_moved_by_hand_is_found_by_its_hash(job):
    job.finish()
    (job.destination / "2020/11/a.jpg").rename(job.destination / "wedding.jpg")
    assert job.verify().complete
    assert job.copy().copied == 0
    assert job.records()["a.jpg"]["destination"] == "wedding.jpg"
    assert "  wedding.jpg\n" in (job.destination / "_audit/checksums.b3").read_text()


def test_what_a_system_writes_in_the_archive_is_a_note(job):
    fill(job.source, {".DS_Store": b"finder"})
    job.finish()
    litter = ("_unsupported/.DS_Store", "2020/Thumbs.db", "2020/@eaDir/x", "notes.txt")
    fill(job.destination, dict.fromkeys(litter, b"x"))
    proof = job.verify()
    assert (proof.complete, proof.problems) == (True, ())
    assert "notes.txt" in proof.notes[-1]


def test_a_hard_link_to_the_original_is_no_copy(job):
    (job.destination / "2020/11").mkdir(parents=True)
    (job.destination / "2020/11/a.jpg").hardlink_to(job.source / "a.jpg")
    assert job.check().missing == ("a.jpg", "b.jpg")
    assert job.import_().copied == 2
    (job.source / "a.jpg").write_bytes(b"an edit changes both names")
    assert jpeg(salt="a") in job.stored().values()


def test_a_missing_copy_keeps_its_name_against_a_newcomer(job, tmp_path):
    job.finish()
    (job.destination / "2020/11/a.jpg").unlink()
    second = Job.of(tmp_path, {"a.jpg": jpeg(salt="other")}, "second")
    second.import_()
    assert faults(job.verify()) == {("missing_copy", "2020/11/a.jpg")}
    job.copy()
    assert job.stored()["2020/11/a.jpg"] == jpeg(salt="a")


def test_a_rerun_with_nothing_new_writes_nothing(job):
    job.finish()
    files = [path for path in job.destination.rglob("*") if path.is_file()]
    before = [path.stat().st_mtime_ns for path in files]
    assert (job.classify().read, job.copy().copied) == (0, 0)
    assert [path.stat().st_mtime_ns for path in files] == before


@pytest.mark.parametrize("damage", [b"", b"rot", None])
def test_a_damaged_index_is_rebuilt_to_the_same_manifest(job, damage):
    job.finish()
    index, manifest = job.destination / "_audit/index.sqlite", job.audit("manifest.jsonl")
    before = manifest.read_bytes()
    index.write_bytes(index.read_bytes().replace(b"a.jpg", b"x.jpg") if damage is None else damage)
    assert (job.classify().read, manifest.read_bytes()) == (0, before)


def test_a_lost_log_does_not_erase_the_manifest_of_a_wiped_card(job):
    job.finish()
    shutil.rmtree(job.source)
    job.audit("observations.jsonl").unlink()
    job.copy()
    assert (set(job.records()), job.verify().ok) == ({"a.jpg", "b.jpg"}, True)
