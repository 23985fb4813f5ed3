import shutil

import pytest

from fractal_librarian.archive.errors import ArchiveError
from tests.archive.drives import Job, Steered, faults, fill, jpeg


@pytest.fixture
def job(tmp_path):
    job = Job.of(tmp_path, {f"{n}.jpg": jpeg(salt=n) for n in range(8)})
    job.import_()
    return job


def test_each_sample_reads_the_copies_that_were_read_longest_ago(job):
    assert job.verify(sample="25%").copies_checked == 2
    job.redate("2020/11/0.jpg", "1998")
    fill(job.destination, {path: path.encode() for path in job.stored()})
    found = [{path[-5] for _, path in faults(job.verify(sample="25%"))} for _ in range(4)]
    assert found == [set("23"), set("2345"), set("234567"), set("01234567")]


def test_a_full_verify_counts_as_a_reading(job):
    job.verify(sample="50%")
    job.verify()
    fill(job.destination, {"2020/11/0.jpg": b"rot"})
    proof = job.verify(sample="1%")
    assert (proof.corrupt, proof.remaining) == (True, "copy")


def test_it_reads_no_source_and_is_never_complete(job):
    supervisor = Steered()
    proof = job.verify(supervisor, sample="100%")
    assert (proof.ok, proof.complete, proof.copies_checked) == (True, False, 8)
    assert job.source not in supervisor.opened
    shutil.rmtree(job.source)
    job.retire()
    assert (job.verify().complete, job.verify(sample="100%").complete) == (True, False)


def test_a_missing_copy_is_found_outside_the_sample_and_a_moved_one_is_no_problem(job):
    (job.destination / "2020/11/7.jpg").unlink()
    (job.destination / "2020/11/6.jpg").rename(job.destination / "best.jpg")
    assert faults(job.verify(sample="1%")) == {("missing_copy", "2020/11/7.jpg")}


@pytest.mark.parametrize("sample", ["5", "0%", "101%", "-1%", "nan%", "%", ""])
def test_a_sample_is_a_percentage(job, sample):
    with pytest.raises(ArchiveError, match="such as 5%"):
        job.verify(sample=sample)
