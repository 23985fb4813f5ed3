"""Whether a source is safe to wipe is read from bytes, now."""

import os
import shutil
from dataclasses import astuple

import pytest

from fractal_librarian.archive.errors import ArchiveError
from tests.archive.drives import Job, Steered, fail_to_open, faults, fill, jpeg


@pytest.fixture
def job(tmp_path):
    job = Job.of(tmp_path, {f"{name}.jpg": jpeg(salt=name) for name in "abc"})
    assert job.import_().check.safe
    return job


def during(phase, action):
    """A supervisor that does something once, when a phase begins."""
    done = []
    return Steered(watch=lambda now: now.phase == phase and not done and done.append(action()))


def test_each_entry_has_one_outcome_and_the_totals_add_up(job, monkeypatch):
    names = ("twin.jpg", "x.tmp", "bad.jpg", "waived.jpg")
    fill(job.source, dict.fromkeys(names, jpeg(salt="a")))
    (job.source / "link").symlink_to("a.jpg")
    fail_to_open(monkeypatch, 5, "bad.jpg", "waived.jpg")
    job.classify(exclude=["*.tmp"])
    job.waive("waived.jpg")
    fill(job.source, {"new.jpg": jpeg(salt="new")})
    found = job.check()
    assert astuple(found.counts) == (9, 4, 1, 1, 1, 1, 1, 1, 0, 0)
    assert (found.missing, found.unreadable, found.excluded, found.waived, found.not_followed) == (
        ("new.jpg",),
        ("bad.jpg",),
        ("x.tmp",),
        ("waived.jpg",),
        ("link",),
    )
    assert job.verify().totals == found.counts


def test_a_folder_that_was_never_imported_is_judged_by_its_bytes(job, tmp_path):
    other = Job.of(tmp_path, {"renamed.jpg": jpeg(salt="a")}, "other")
    assert other.check().safe
    fill(job.destination, {"2020/11/a.jpg": jpeg(salt="A")})
    found = other.check()
    assert (found.missing, found.corrupt) == (("renamed.jpg",), True)


def test_any_folder_can_be_the_destination_and_nothing_is_written_there(tmp_path):
    job = Job.of(tmp_path, {"a.jpg": jpeg()})
    fill(job.destination, {"mine.jpg": jpeg()})
    assert job.check().safe
    assert os.listdir(job.destination) == ["mine.jpg"]


def test_an_empty_or_nested_source_is_never_called_safe(job):
    for source in (job.destination / "2020", job.destination.parent, job.source / "none"):
        with pytest.raises(ArchiveError):
            Job(source, job.destination).check()


def test_an_edit_that_no_stamp_shows_is_found_and_then_imported(job, monkeypatch):
    """As on FAT, which has neither ctimes nor lasting inodes."""
    for module in ("scan.observe", "scan.changes", "check.source_check"):
        monkeypatch.setattr(
            f"fractal_librarian.archive.{module}.stamp_of", lambda status: f"{status.st_size} 0"
        )
    job.classify()
    fill(job.source, {"a.jpg": jpeg(salt="A")})
    assert job.classify().read == 0
    assert job.import_().check.safe
    assert jpeg(salt="A") in job.stored().values()


@pytest.mark.parametrize("name", ["late.jpg", "a.jpg"])
def test_a_file_added_or_changed_during_the_check_is_seen(job, name):
    late = during("reading back", lambda: fill(job.source, {name: jpeg(salt="late")}))
    assert job.check(late).missing == (name,)


def test_a_source_that_never_stops_changing_is_not_safe(job):
    def add(now):
        if now.phase == "listing the archive again":
            fill(job.source, {f"{len(os.listdir(job.source))}.jpg": jpeg(salt="a")})

    assert not job.check(Steered(watch=add)).safe


def test_a_copy_deleted_after_it_was_read_does_not_count(job):
    copy = job.destination / "2020/11/a.jpg"
    assert job.check(during("listing the archive again", copy.unlink)).missing == ("a.jpg",)


def test_a_copy_in_the_recycle_bin_is_not_stored(job):
    (job.destination / ".Trash-1000").mkdir()
    (job.destination / "2020/11/a.jpg").rename(job.destination / ".Trash-1000/a.jpg")
    assert job.check().missing == ("a.jpg",)


def test_a_link_is_safe_only_if_what_it_leads_to_is_stored(job, tmp_path):
    disk = Job.of(tmp_path, {"trip/d.jpg": jpeg(salt="d")}, "disk")
    (disk.source / "trip/loop").symlink_to(disk.source)
    (job.source / "Holidays").symlink_to(disk.source)
    (job.source / "nowhere").symlink_to("nothing")
    found = job.check()
    assert (found.safe, faults(found)) == (False, {("linked_files", "Holidays")})
    disk.import_()
    assert job.check().safe
    assert not job.check(Steered(sources=[job.source])).safe, "a lease cannot look there"
    disk.source.rename(tmp_path / "unplugged")
    assert not job.check().safe


def test_a_links_waiver_ends_when_it_leads_elsewhere(job, tmp_path):
    link = job.source / "link"
    link.symlink_to(fill(tmp_path / "one", {"d.jpg": b"d"}))
    assert not job.check().safe
    job.waive("link")
    assert (job.check().safe, job.check().waived) == (True, ("link",))
    link.unlink()
    link.symlink_to(fill(tmp_path / "two", {"e.jpg": b"e"}))
    assert not job.import_().check.safe


def test_a_new_card_at_the_same_path_is_judged_alone_and_the_old_ones_losses_are_named(job):
    fill(job.source, {"never copied.jpg": jpeg(salt="n")})
    job.classify()
    shutil.rmtree(job.source)
    fill(job.source, {"a.jpg": jpeg(salt="second card")})
    assert not job.check().safe
    found = job.import_().check
    assert (found.safe, faults(found)) == (True, {("lost", "never copied.jpg")})
    assert not job.verify().complete


@pytest.mark.parametrize(("change", "complete"), [(None, True), ("fewer", False), ("pilot", False)])
def test_a_source_that_is_away_passes_only_if_a_checked_one_holds_it_all(job, change, complete):
    if change == "pilot":
        fill(job.source, {"d.jpg": jpeg(salt="d"), "e.jpg": jpeg(salt="e")})
        job.classify(limit=1)
    moved = Job(job.source.rename(job.source.with_name("elsewhere")), job.destination)
    if change == "fewer":
        (moved.source / "a.jpg").unlink()
    proof = moved.finish()
    assert (proof.ok, proof.complete) == (True, complete)
    assert proof.runs[0].state == ("covered" if complete else "away")


def test_a_source_is_not_covered_if_its_last_check_met_unclassified_files(job, tmp_path):
    clone = Job(shutil.copytree(job.source, tmp_path / "clone"), job.destination)
    clone.import_()
    fill(job.source, {"new.jpg": jpeg(salt="new")})
    job.verify()
    job.source.rename(tmp_path / "unplugged")
    assert [job.verify().complete for _ in range(2)] == [False, False]


@pytest.mark.parametrize("next_card", [{"z.jpg": b"z"}, {"bad.jpg": jpeg(salt="a")}])
def test_a_file_that_could_never_be_read_is_lost_once_it_has_left(job, monkeypatch, next_card):
    fill(job.source, {"bad.jpg": b"unread"})
    with monkeypatch.context() as patch:
        fail_to_open(patch, 5, "bad.jpg")
        job.import_()
    shutil.rmtree(job.source)
    fill(job.source, next_card)
    assert job.verify().remaining == "classify"
    assert faults(job.finish()) == {("lost", "bad.jpg")}
    job.waive("bad.jpg")
    assert job.verify().complete


def test_a_check_names_what_was_lost_from_a_folder_inside_the_source(job):
    inner = Job(fill(job.source / "in", {"d.jpg": b"d", "e.jpg": b"e"}), job.destination)
    inner.classify()
    (inner.source / "d.jpg").unlink()
    assert faults(job.import_().check) == {("lost", "d.jpg")}


def test_a_retired_runs_photo_is_missed_even_without_its_copy_log(job):
    job.retire()
    job.audit("copies.jsonl").unlink()
    (job.destination / "2020/11/a.jpg").unlink()
    assert faults(job.verify()) == {("lost", "a.jpg")}


def test_no_second_archive_is_begun_inside_the_first(job):
    with pytest.raises(ArchiveError, match="inside the archive"):
        Job(job.source, job.destination / "two").classify()


def test_another_case_does_not_hide_that_the_source_is_in_the_destination(tmp_path, monkeypatch):
    """As with exFAT through FUSE, where each spelling of a folder has its own inode."""
    fill(tmp_path, {"Photos/2020/a.jpg": jpeg(), "photos/2020/a.jpg": jpeg()})
    job, listdir = Job(tmp_path / "Photos/2020", tmp_path / "photos"), os.listdir
    assert job.check().safe
    monkeypatch.setattr(os, "listdir", lambda path: [n for n in listdir(path) if n != "photos"])
    with pytest.raises(ArchiveError, match="overlap"):
        job.check()
