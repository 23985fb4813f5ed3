"""An archive that release 0.1.0 wrote, with exclusions, a waiver, a moved run and a reused path."""

import errno
import itertools
import os
import shutil
import tarfile
from pathlib import Path

import pytest

from tests.archive.drives import Job, fail_to_open, kill_at

PINNED = Path(__file__).parent / "pinned/0.1.0/decided-archive.tar.gz"
LOGS = ("observations.jsonl", "copies.jsonl", "decisions.jsonl")


def unpack(root):
    with tarfile.open(PINNED) as pinned:
        pinned.extractall(root, filter="data")
    for name in ("run.json", "summary.json", "decisions.jsonl"):
        for file in root.glob(f"archive/_audit/*/{name}"):
            file.write_text(file.read_text().replace("/tmp/librarian-formats", str(root)))
    return Job(root / "moved", root / "archive")


def logs(job):
    return {p: p.read_bytes() for name in LOGS for p in job.destination.glob(f"_audit/*/{name}")}


def assert_whole(job):
    proof = job.verify()
    assert (proof.complete, proof.copies_checked) == (True, 11), proof
    assert [(run.run, Path(run.source).name, run.state) for run in proof.runs] == [
        ("001-first", "moved", "checked"),
        ("002-card", "card", "retired"),
        ("003-card", "card", "checked"),
    ]
    assert (proof.totals.excluded, proof.totals.waived) == (2, 1)
    assert proof.left_out.patterns == ("*.tmp", "old")


@pytest.fixture(autouse=True)
def the_waived_file_is_still_unreadable(monkeypatch):
    fail_to_open(monkeypatch, errno.EIO, "bad.jpg")


def test_it_is_complete_before_and_after_the_first_write_and_no_log_line_changes(tmp_path):
    job = unpack(tmp_path.resolve())
    stored, before = job.stored(), logs(job)
    assert_whole(job)
    assert job.import_().copied == 0
    assert_whole(job)
    assert job.stored() == stored
    assert all(logs(job)[path].startswith(lines) for path, lines in before.items())


def test_the_earlier_card_at_a_reused_path_keeps_its_copies_checked(tmp_path):
    job = unpack(tmp_path.resolve())
    job.copy()
    (job.destination / "2020/11/spring0.jpg").unlink()
    assert [problem.kind for problem in job.verify().problems] == ["missing_copy"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_first_write_can_be_killed_at_any_point(tmp_path):
    for moment in itertools.count():
        job = unpack(tmp_path.resolve() / "upgraded")
        if (child := os.fork()) == 0:
            try:
                kill_at(moment)
                job.copy()
            finally:
                os._exit(0)
        if not os.WIFSIGNALED(os.waitpid(child, 0)[1]):
            break
        assert job.verify().ok
        job.copy()
        assert_whole(job)
        shutil.rmtree(job.destination.parent)
    assert moment > 30
