import shutil

import pytest

from tests.archive.drives import Job, faults, fill, jpeg, xmp

COPY, PHOTO = "2020/11/a.jpg", jpeg()
FLIPPED = PHOTO[:-3] + bytes([PHOTO[-3] ^ 1]) + PHOTO[-2:]


@pytest.fixture
def job(tmp_path):
    job = Job.of(tmp_path, {"a.jpg": PHOTO})
    job.import_()
    return job


@pytest.mark.parametrize("rotten", [FLIPPED, PHOTO[:-40], b""])
def test_a_damaged_copy_gets_its_name_back_and_its_bad_bytes_are_kept(job, rotten):
    (job.destination / COPY).write_bytes(rotten)
    result = job.import_()
    assert (result.check.safe, result.restored) == (True, (COPY,))
    assert job.stored() == {COPY: PHOTO, f"_damaged/{COPY}": rotten}
    proof = job.verify()
    assert proof.complete
    assert [f"_damaged/{COPY}" in note and "you may delete" in note for note in proof.notes] == [
        True
    ]

    (job.destination / COPY).write_bytes(b"again")
    job.import_()
    assert sorted(job.stored().values()) == sorted([PHOTO, rotten, b"again"])


def test_it_stays_until_any_source_has_its_bytes(job, tmp_path):
    shutil.rmtree(job.source)
    fill(job.destination, {COPY: FLIPPED})
    assert faults(job.verify(sample="1%")) == {("altered_copy", COPY)}
    job.copy()
    assert job.stored() == {COPY: FLIPPED}
    Job.of(tmp_path, {"other name.jpg": PHOTO}, "backup").import_()
    assert job.stored() == {COPY: PHOTO, f"_damaged/{COPY}": FLIPPED}


def test_what_the_owner_edited_in_the_archive_stays_in_place(job):
    fill(job.source, {"a.xmp": xmp("2020-11-17T07:12:33", 1)})
    job.import_()
    edits = {COPY: jpeg(salt="tagged"), "2020/11/a.xmp": xmp("2020-11-17T07:12:33", 5)}
    fill(job.destination, edits, mtime=1_700_000_000)
    assert job.import_().check.safe
    assert job.stored().items() > edits.items()
