import errno
import json
import os

import pytest

from fractal_librarian.archive import decisions
from fractal_librarian.archive.errors import ArchiveError, ErrorCause
from tests.archive.drives import Job, Steered, fail_to_open, faults, fill, jpeg

NAMES = ("a.jpg", "a.tmp", "old/b.tmp", "old/cache/c.jpg", "new/old/cache/d.jpg")


@pytest.fixture
def job(tmp_path):
    return Job.of(tmp_path, {name: jpeg(salt=name) for name in NAMES})


def skipped(job):
    return {path: r["reason"] for path, r in job.records().items() if r["class"] == "skipped"}


@pytest.mark.parametrize(
    ("pattern", "excluded"),
    [
        ("*.tmp", {"a.tmp", "old/b.tmp"}),
        ("cache/", {"old/cache", "new/old/cache"}),
        ("old/cache", {"old/cache"}),
        ("/*.tmp", {"a.tmp"}),
        ("./old", {"old"}),
        ("{source}/old/*", {"old/b.tmp", "old/cache"}),
        ("*.TMP", set()),
    ],
)
def test_a_pattern_is_remembered_recorded_and_counted(job, pattern, excluded):
    job.classify(limit=1, exclude=[pattern.format(source=job.source)])
    assert job.finish().complete
    assert skipped(job) == dict.fromkeys(excluded, "excluded")
    assert job.verify().left_out.excluded == len(excluded)


@pytest.mark.parametrize("copied", [False, True])
def test_files_excluded_after_they_were_recorded_are_not_lost(job, copied):
    job.finish() if copied else job.classify()
    assert job.classify(exclude=["old"]).lost == 0
    assert job.finish().complete
    assert len(job.stored()) == (5 if copied else 2)


def test_a_withdrawn_pattern_lets_its_files_in(job):
    job.classify(exclude=["old"])
    assert job.classify(include=["old"]).left_out.patterns == ()
    assert job.finish().complete
    assert len(job.stored()) == 5


@pytest.mark.parametrize("pattern", ["", "/", "../x", "**/x", "a\0"])
def test_a_bad_pattern_is_refused_before_anything_is_written(job, pattern):
    with pytest.raises(ArchiveError, match="is not a pattern"):
        job.classify(exclude=[pattern])
    assert not job.destination.exists()


def test_the_verifier_judges_exclusions_by_the_patterns_not_the_records(job):
    job.classify(exclude=["*.tmp", "old/cache"])
    job.copy()
    fill(job.source, {"later.tmp": b"1", "new/old/cache/e.jpg": b"2"})
    log = job.audit("decisions.jsonl")
    log.write_text(log.read_text().splitlines(keepends=True)[0])
    assert faults(job.verify()) == {
        ("unrecorded_file", "old/cache/c.jpg"),
        ("unrecorded_file", "new/old/cache/e.jpg"),
    }


def test_the_verifier_takes_no_waiver_that_the_operator_did_not_log(job, monkeypatch):
    fail_to_open(monkeypatch, errno.EACCES, "a.jpg")
    job.finish()
    job.waive("a.jpg")
    job.audit("decisions.jsonl").unlink()
    assert faults(job.verify()) == {("source_unreadable", "a.jpg")}


def test_a_waiver_completes_the_run_until_the_file_can_be_read(job, monkeypatch):
    with monkeypatch.context() as patch:
        fail_to_open(patch, errno.EACCES, "a.jpg", "new")
        assert not job.finish().complete
        assert job.waive("a.jpg", job.source / "new").to_classify == ()
        assert job.verify().complete
        assert job.classify().left_out.waived == 2
    logged = map(json.loads, job.audit("decisions.jsonl").read_text().splitlines())
    assert [(d["path"], d["reason"]) for d in logged] == [
        ("a.jpg", "bad sector"),
        ("new", "bad sector"),
    ]
    assert job.verify().remaining == "classify"
    assert job.finish().complete
    assert (skipped(job), len(job.stored())) == ({}, 5)


def test_a_waived_file_that_opens_but_cannot_be_read_stays_waived(job, monkeypatch):
    with monkeypatch.context() as patch:
        fail_to_open(patch, errno.EIO, "a.jpg")
        job.classify()
        job.waive("a.jpg")

    def bad_sector(*_):
        raise OSError(errno.EIO, "Input/output error")

    read, inode = os.read, (job.source / "a.jpg").stat().st_ino
    monkeypatch.setattr(
        os,
        "read",
        lambda file, n: bad_sector() if os.fstat(file).st_ino == inode else read(file, n),
    )
    assert job.classify().left_out.waived == 1
    assert job.finish().complete


def test_a_spent_waiver_does_not_excuse_a_later_failure(job, monkeypatch):
    with monkeypatch.context() as patch:
        fail_to_open(patch, errno.EACCES, "new")
        job.classify()
        job.waive("new")
    job.classify()
    fail_to_open(monkeypatch, errno.EACCES, "new")
    assert not job.classify().complete
    job.waive("new")
    assert job.classify().lost == 0
    assert job.finish().complete


@pytest.mark.parametrize(
    ("paths", "reason"), [(["a.jpg", "a.tmp"], "x"), (["nope"], "x"), ([], "x"), (["a.jpg"], " ")]
)
def test_only_what_is_unreadable_can_be_waived_and_only_with_a_reason(
    job, monkeypatch, paths, reason
):
    fail_to_open(monkeypatch, errno.EACCES, "a.jpg")
    job.classify()
    with pytest.raises(ArchiveError) as caught:
        job.waive(*paths, reason=reason)
    assert caught.value.cause is ErrorCause.BAD_INPUT
    assert not job.audit("decisions.jsonl").exists()


def test_a_waiver_does_not_pass_to_another_cards_file_of_that_name(job, monkeypatch):
    fail_to_open(monkeypatch, errno.EIO, "a.jpg")
    job.finish()
    job.waive("a.jpg")
    fill(job.source, {"a.jpg": jpeg(salt="the next card's")})
    assert job.check().unreadable == ("a.jpg",)


def test_a_waived_content_that_turns_up_again_is_expected_again(job):
    job.classify()
    (job.source / "a.jpg").unlink()
    job.waive("a.jpg")
    assert job.finish().complete
    fill(job.source, {"a.jpg": jpeg(salt="a.jpg")})
    job.finish()
    (job.source / "a.jpg").unlink()
    (job.destination / "2020/11/a.jpg").unlink()
    assert faults(job.verify()) == {("missing_copy", "2020/11/a.jpg")}


def test_a_file_that_only_waits_to_be_copied_cannot_be_waived(job):
    job.classify()
    with pytest.raises(ArchiveError, match="not on record as lost"):
        job.waive("a.jpg")


def test_a_retired_run_is_not_expected_but_its_copies_are(job):
    job.classify()
    job.copy(limit=1)
    assert len(job.retire().given_up) == 4
    assert (job.copy().copied, job.verify().complete) == (0, True)
    (stored,) = job.stored()
    fill(job.destination, {stored: b"rot"})
    assert faults(job.verify()) == {("altered_copy", stored)}


def test_classifying_a_retired_path_brings_the_run_back_without_what_was_given_up(job):
    job.classify()
    job.retire()
    (job.source / "a.jpg").unlink()
    assert job.classify().lost == 0
    assert job.verify().remaining == "copy"
    (job.source / "a.tmp").unlink()
    assert faults(job.finish()) == {("lost", "a.tmp")}


def test_retiring_an_unknown_run_lists_the_real_ones(job):
    job.classify()
    with pytest.raises(ArchiveError, match="001-drive"):
        decisions.retire(job.destination, "2", "why", Steered())
    assert decisions.retire(job.destination, "1", "why", Steered()).run == "001-drive"
