import errno
import json
import os
import shutil
import subprocess
import sys

import pytest
from blake3 import blake3

from fractal_librarian.archive import disk
from fractal_librarian.archive.errors import ArchiveError, ErrorCause
from fractal_librarian.base import files as base_files
from tests.archive.drives import MARCH_2019, Halted, Job, Steered, album, faults, fill, jpeg, kinds

# Forks once for each moment, and kills the child as it makes its Nth write or rename.
KILLER = """
import itertools, os, signal, sys
from pathlib import Path
from fractal_librarian.archive import disk
from fractal_librarian.base import files as base_files
from fractal_librarian.archive.store import staging
from tests.archive.drives import Job
staging.BATCH_FILES = 2
def arm(moment):
    calls = itertools.count()
    def fatal(real):
        def call(*arguments, **options):
            if next(calls) == moment:
                if real.__name__ == "write_all":
                    real(arguments[0], arguments[1][: len(arguments[1]) // 2])
                os.kill(os.getpid(), signal.SIGKILL)
            return real(*arguments, **options)
        return call
    base_files.write_all, disk.publish = fatal(base_files.write_all), fatal(disk.publish)
    os.replace = fatal(os.replace)
root = Path(sys.argv[1])
for moment in itertools.count():
    if os.fork() == 0:
        arm(moment)
        job = Job(root / "drive", root / f"killed-{moment}")
        job.classify(), job.copy()
        os._exit(0)
    if not os.WIFSIGNALED(os.wait()[1]):
        break
"""


@pytest.fixture
def job(tmp_path):
    job = Job.of(tmp_path, {f"{name}.jpg": jpeg(salt=name) for name in "abc"})
    job.classify()
    return job


def test_copies_keep_their_time_and_their_provenance_and_the_source_is_untouched(job):
    before = [path.stat().st_ctime_ns for path in sorted(job.source.iterdir())]
    steps = [job.copy(limit=2), job.copy(limit=2), job.copy()]
    assert [(s.copied, s.files_left, s.complete) for s in steps] == [
        (2, 1, False),
        (1, 0, True),
        (0, 0, True),
    ]
    assert (job.destination / "2020/11/a.jpg").stat().st_mtime == MARCH_2019
    first = json.loads(job.audit("copies.jsonl").read_text().splitlines()[0])
    assert (first["path"], first["destination"]) == ("a.jpg", "2020/11/a.jpg")
    assert [path.stat().st_ctime_ns for path in sorted(job.source.iterdir())] == before


def test_a_kill_at_any_write_leaves_only_whole_files_and_the_same_calls_finish(tmp_path):
    job = Job.of(tmp_path, album(6))
    job.finish()
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", KILLER, tmp_path.resolve()], env=environment, check=True)
    wrecks = [Job(job.source, path) for path in tmp_path.glob("killed-*")]
    assert len(wrecks) > 15
    for wreck in wrecks:
        assert wreck.stored().items() <= job.stored().items()
        if any(wreck.destination.glob("_audit/*/run.json")):
            assert wreck.verify().ok
        wreck.classify()
        wreck.copy()
        assert wreck.verify().complete
        assert wreck.stored() == job.stored()


def test_a_file_changed_behind_the_same_size_and_time_is_not_copied_under_its_old_record(job):
    fill(job.source, {"b.jpg": jpeg(salt="B")})
    result = job.copy()
    assert (result.complete, faults(result)) == (False, {("source_changed", "b.jpg")})
    assert "2020/11/b.jpg" not in job.stored()
    assert faults(job.finish()) == {("lost", "b.jpg")}  # The version that was classified first.
    assert job.stored()["2020/11/b.jpg"] == jpeg(salt="B")


@pytest.mark.parametrize("means", ["rename", "link", "neither"])
def test_a_file_that_appears_at_the_last_moment_is_not_replaced(job, monkeypatch, means):
    def no_links(*arguments, **options):
        raise OSError(errno.EPERM, "no links here")

    def squat(progress):
        if progress.phase == "copying":
            fill(job.destination, {"2020/11/a.jpg": b"theirs"})

    if means != "rename":
        monkeypatch.setattr(disk, "libc_rename", None)
    if means == "neither":
        monkeypatch.setattr(os, "link", no_links)
        monkeypatch.setattr(disk, "libc_syncfs", None)
    result = job.copy(Steered(watch=squat))
    assert (result.copied, faults(result)) == (2, {("name_taken", "2020/11/a.jpg")})
    assert job.finish().complete
    assert job.stored()["2020/11/a.jpg"] == b"theirs"


def test_a_mount_that_refuses_times_still_takes_copies(job, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(errno.EPERM, "no")

    monkeypatch.setattr(os, "utime", refuse)
    assert job.copy().complete


def test_a_copy_that_reads_back_wrong_is_never_published(job, monkeypatch):
    write = base_files.write_all
    monkeypatch.setattr(base_files, "write_all", lambda file, data: write(file, data[::-1]))
    with pytest.raises(ArchiveError) as caught:
        job.copy()
    assert (caught.value.cause, job.stored()) == (ErrorCause.CORRUPTION, {})


def test_a_full_disk_leaves_no_cut_file(job, monkeypatch):
    write = base_files.write_all

    def fill_up(file, data):
        if data == jpeg(salt="b"):
            write(file, data[:10])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(file, data)

    with monkeypatch.context() as patch:
        patch.setattr(base_files, "write_all", fill_up)
        with pytest.raises(ArchiveError) as caught:
            job.copy()
    assert caught.value.cause is ErrorCause.NO_SPACE
    assert job.stored() == {"2020/11/a.jpg": jpeg(salt="a")}
    assert job.copy().complete


def test_a_plan_that_does_not_fit_is_refused_at_once(job, monkeypatch):
    two_blocks = os.statvfs_result((4096, 4096, 100, 2, 2, 0, 0, 0, 0, 255))
    monkeypatch.setattr(os, "fstatvfs", lambda descriptor: two_blocks)
    with pytest.raises(ArchiveError, match="Make room"):
        job.copy()
    assert job.copy(limit=2).copied == 2


def test_no_byte_is_written_beyond_the_budget(job):
    with pytest.raises(Halted):
        job.copy(Steered(budget=2.5 * len(jpeg(salt="a"))))
    assert len(job.stored()) == 2
    assert job.copy().copied == 1


def test_nothing_is_published_after_a_halt(job):
    def halt(progress):
        if (progress.phase, progress.done) == ("copying", 2):
            raise Halted

    with pytest.raises(Halted):
        job.copy(Steered(watch=halt))
    assert job.stored() == {}
    assert job.finish().complete


def test_nothing_is_written_where_it_is_fenced(job):
    with pytest.raises(ArchiveError) as caught:
        job.copy(Steered(unwritable=[job.destination / "2020" / "11"]))
    assert caught.value.cause is ErrorCause.PERMISSION
    assert os.listdir(job.destination) == ["_audit"]


def test_a_run_that_is_not_held_is_not_opened_and_a_duplicate_stands_in(job, tmp_path):
    second = Job.of(tmp_path, {"twin.jpg": jpeg(salt="a")}, "second")
    second.classify()
    lease = Steered(sources=[second.source])
    assert second.copy(lease).complete
    assert second.verify(lease).complete
    assert job.source not in lease.opened
    assert set(job.stored()) == {"2020/11/a.jpg"}
    assert job.verify().remaining == "copy"


def test_an_unplugged_drive_is_named_after_the_others_are_copied(job, tmp_path):
    second = Job.of(tmp_path, {"d.jpg": jpeg()}, "second")
    second.classify()
    shutil.rmtree(job.source)
    job.source.mkdir()
    result = job.copy()
    assert (result.complete, kinds(result), set(job.stored())) == (
        False,
        {"source_away"},
        {"2020/11/d.jpg"},
    )


def test_links_put_in_after_classify_lead_nowhere(tmp_path):
    job = Job.of(tmp_path, {"in/a.jpg": jpeg(), "b.txt": b"b", "c.txt": b"c"})
    job.classify()
    (job.source / "in").rename(tmp_path / "moved")
    (job.source / "in").symlink_to(tmp_path / "moved")
    (job.source / "c.txt").unlink()
    os.mkfifo(job.source / "c.txt")
    (tmp_path / "outside").mkdir()
    (job.destination / "_unsupported").symlink_to(tmp_path / "outside")
    result = job.copy()
    assert (result.copied, result.problem_count) == (1, 2)
    assert job.stored() == {"_unsupported_2/b.txt": b"b"}
    assert os.listdir(tmp_path / "outside") == []


@pytest.mark.parametrize("field", ["path", "destination"])
@pytest.mark.parametrize("path", ["../escape.jpg", "{root}/escape.jpg", "a/../../escape.jpg"])
def test_a_path_out_of_the_folder_is_not_followed_even_in_a_sealed_manifest(job, field, path):
    root = job.source.parent
    if field == "path":
        fill(root, {"escape.jpg": jpeg(salt="a")})
    records = job.records()
    records["a.jpg"][field] = path.format(root=root)
    manifest = "".join(json.dumps(record) + "\n" for record in records.values()).encode()
    summary = json.loads(job.audit("summary.json").read_text())
    summary["manifest_blake3"] = blake3(manifest).hexdigest()
    job.audit("manifest.jsonl").write_bytes(manifest)
    job.audit("summary.json").write_text(json.dumps(summary) + "\n")
    assert "torn_line" in kinds(job.verify())
    assert job.copy().complete
    assert job.records()["a.jpg"]["destination"] == "2020/11/a.jpg"
    assert (root / "escape.jpg").exists() == (field == "path")


def test_an_edited_manifest_is_not_followed(job):
    manifest = job.audit("manifest.jsonl")
    manifest.write_text(manifest.read_text().replace("2020/11", "1999/01"))
    assert job.copy().complete
    assert {path[:7] for path in job.stored()} == {"2020/11"}
    assert "1999/01" not in manifest.read_text()


def test_a_missing_destination_is_not_created(tmp_path):
    job = Job.of(tmp_path, {})
    for call in (job.copy, job.verify):
        with pytest.raises(ArchiveError, match="holds no archive"):
            call()
    assert not job.destination.exists()
