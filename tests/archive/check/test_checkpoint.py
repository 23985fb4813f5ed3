import errno
import json
import os
from datetime import UTC, datetime, timedelta

import pytest

from fractal_librarian.archive import disk
from tests.archive.drives import Halted, Job, Steered, faults, fill, jpeg


@pytest.fixture
def job(tmp_path):
    job = Job.of(tmp_path, {f"{name}.jpg": jpeg(salt=name) for name in "abcde"})
    job.classify()
    job.copy()
    return job


def cut_off(job, after=3):
    def halt(progress):
        if progress.phase == "reading back" and progress.done == after:
            raise Halted

    with pytest.raises(Halted):
        job.verify(Steered(watch=halt))
    return job.destination / "_audit/verifying.jsonl"


def backdate(checkpoint, **age):
    first, *rest = checkpoint.read_text().splitlines(keepends=True)
    began = (datetime.now(UTC) - timedelta(**age)).isoformat(timespec="seconds")
    checkpoint.write_text("".join([json.dumps(json.loads(first) | {"began": began}), "\n", *rest]))
    return began


def test_a_verification_goes_on_without_reading_again_and_says_when_it_began(job, monkeypatch):
    cut_off(job, after=1)
    began = backdate(cut_off(job), hours=23)
    reads, read = [], disk.hash_rest
    monkeypatch.setattr(
        disk, "hash_rest", lambda file, tick: reads.append(os.pread(file, 2, 0)) or read(file, tick)
    )
    proof = job.verify()
    assert (proof.complete, proof.copies_checked, proof.copies_resumed) == (True, 5, 3)
    assert (proof.began, reads.count(b"\xff\xd8")) == (
        began,
        2 + 5,
    )  # A source is always read whole.


@pytest.mark.parametrize(
    "between",
    [
        pytest.param(lambda job, _: job.verify(), id="it finished"),
        pytest.param(lambda job, _: job.copy(), id="a copy"),
        pytest.param(lambda job, _: job.classify(), id="a classify"),
        pytest.param(lambda _, checkpoint: backdate(checkpoint, hours=25), id="a day"),
        pytest.param(lambda _, checkpoint: backdate(checkpoint, hours=-1), id="a clock set back"),
        pytest.param(lambda _, checkpoint: checkpoint.write_text("[]\n"), id="damage"),
    ],
)
def test_progress_is_dropped(job, between):
    between(job, cut_off(job))
    proof = job.verify()
    assert (proof.complete, proof.copies_checked, proof.copies_resumed) == (True, 5, 0)


def test_a_copy_altered_behind_the_same_size_and_time_is_read_again(job):
    cut_off(job)
    fill(job.destination, {"2020/11/a.jpg": jpeg(salt="A")})
    proof = job.verify()
    assert (faults(proof), proof.copies_resumed) == ({("altered_copy", "2020/11/a.jpg")}, 2)


def test_a_finding_from_before_the_cut_is_not_forgotten(job):
    fill(job.destination, {"2020/11/a.jpg": jpeg(salt="A")})
    cut_off(job)
    assert faults(job.verify()) == {("altered_copy", "2020/11/a.jpg")}


def test_a_halt_leaves_no_file_open(job):
    before = len(os.listdir("/dev/fd"))
    cut_off(job, after=1)
    assert len(os.listdir("/dev/fd")) == before


class ReadOnly(Steered):
    def open_folder(self, path, *, write):
        if write:
            raise PermissionError(errno.EACCES, "The lease only reads here")
        return super().open_folder(path, write=write)


@pytest.mark.parametrize("fenced", [False, True])
def test_without_permission_to_write_it_proves_all_the_same_and_says_what_it_left(job, fenced):
    before = sorted(job.destination.rglob("*"))
    proof = job.verify(Steered(unwritable=[job.destination / "_audit"]) if fenced else ReadOnly())
    assert (proof.complete, proof.checksums) == (True, None)
    assert proof.notes[-1].startswith("No checksum list or progress was saved")
    assert sorted(job.destination.rglob("*")) == before


def test_a_checkpoint_that_cannot_be_removed_is_not_used(job):
    cut_off(job)
    assert job.verify(ReadOnly()).copies_resumed == 0
