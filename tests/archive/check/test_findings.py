"""Each finding about a file, by one kind of damage. The manifest's are in test_verifier."""

import errno
import shutil

import pytest

from tests.archive.drives import Job, fail_to_open, faults, fill, jpeg

COPY = "2020/11/a_b.jpg"


@pytest.fixture
def job(tmp_path):
    job = Job.of(tmp_path, {"roll/a:b.jpg": jpeg(), "c.jpg": jpeg(salt="c")})
    job.classify()
    return job


@pytest.mark.parametrize(
    ("kind", "path", "damage"),
    [
        ("missing_copy", COPY, lambda job: (job.destination / COPY).unlink()),
        ("altered_copy", COPY, lambda job: fill(job.destination, {COPY: jpeg()[:-1]})),
        ("unrecorded_file", "roll/d", lambda job: fill(job.source, {"roll/d": b"new"})),
        ("source_changed", "c.jpg", lambda job: fill(job.source, {"c.jpg": b""})),
    ],
)
def test_damage_after_the_copy_gives_its_finding_and_no_other(job, kind, path, damage):
    job.copy()
    damage(job)
    proof = job.verify()
    assert (faults(proof), proof.ok, proof.complete) == ({(kind, path)}, False, False)
    assert proof.corrupt == (kind == "altered_copy")


def test_a_file_that_leaves_before_its_copy_is_lost(job):
    shutil.rmtree(job.source / "roll")
    assert faults(job.verify()) == {("lost", "roll/a:b.jpg")}


@pytest.mark.parametrize(
    ("name", "kind", "step"),
    [("a_b.jpg", "unreadable_copy", "copy"), ("roll", "source_unreadable", None)],
)
def test_what_cannot_be_read_is_named(job, monkeypatch, name, kind, step):
    job.copy()
    fail_to_open(monkeypatch, errno.EIO, name)
    proof = job.verify()
    assert ({problem.kind for problem in proof.problems}, proof.remaining) == ({kind}, step)


def test_a_torn_line_of_the_copy_log_is_found(job):
    job.copy()
    log = job.audit("copies.jsonl")
    log.write_bytes(log.read_bytes()[5:])
    assert faults(job.verify()) == {("torn_line", "_audit/001-drive/copies.jsonl")}
