"""Destinations as people have them: shares, FAT, macOS, and machines with other accounts."""

import errno
import fcntl
import os
import resource
import stat
import tempfile
from pathlib import Path

import pytest

from fractal_librarian.archive import disk
from tests.archive.drives import Job, faults, fill, jpeg


def test_a_share_that_refuses_to_rename_over_a_file(tmp_path, monkeypatch):
    def replace(old, new, *, src_dir_fd, dst_dir_fd):
        if os.access(new, os.F_OK, dir_fd=dst_dir_fd):
            raise OSError(errno.EEXIST, "File exists")
        os.rename(old, new, src_dir_fd=src_dir_fd, dst_dir_fd=dst_dir_fd)

    monkeypatch.setattr(os, "replace", replace)
    job = Job.of(tmp_path, {"a.jpg": jpeg()})
    job.finish()
    fill(job.source, {"b.jpg": jpeg(salt=1)})
    proof = job.finish()
    assert (proof.complete, proof.records, bool(proof.checksums)) == (True, 2, True)


def test_a_file_too_large_for_the_file_system_is_named_and_the_rest_go_on(tmp_path):
    job = Job.of(tmp_path, {"a film.mp4": bytes(3_000_000), "b.jpg": jpeg()})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, limits[1]))
    try:
        result = job.import_()
        assert faults(job.copy()) == {("cannot_store", "a film.mp4")}
        assert (result.check.safe, result.check.missing) == (False, ("a film.mp4",))
        assert job.import_(exclude=["a film.mp4"]).check.safe
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert set(job.stored()) == {"2020/11/b.jpg"}


def test_a_path_beyond_the_systems_limit_gets_one_that_other_programs_can_open(tmp_path):
    job = Job.of(tmp_path, {"a.jpg": jpeg()})
    folder = os.open(job.source, os.O_RDONLY)
    for _ in range(100):
        os.mkdir("d" * 60, dir_fd=folder)
        folder, parent = os.open("d" * 60, os.O_RDONLY, dir_fd=folder), folder
        os.close(parent)
    os.close(os.open("note.txt", os.O_CREAT, dir_fd=folder))
    os.close(folder)
    assert job.finish().complete
    assert max(map(len, job.stored())) < 700
    assert len(job.stored()) == 2


def test_on_macos_the_drive_is_flushed_before_a_copy_is_named_and_reads_skip_the_cache(
    tmp_path, monkeypatch
):
    job = Job.of(tmp_path, {"a.jpg": jpeg()})
    job.classify()
    events, publish = [], disk.publish
    monkeypatch.setattr("fractal_librarian.base.files.F_FULLFSYNC", "flush")
    monkeypatch.setattr(disk, "F_NOCACHE", "uncached")
    monkeypatch.setattr(disk, "libc_syncfs", None)
    monkeypatch.setattr(disk, "publish", lambda *given: events.append("name") or publish(*given))
    monkeypatch.setattr(fcntl, "fcntl", lambda file, command, *_: events.append(command))
    assert job.copy().complete
    assert events[:5] == ["uncached", "flush", "uncached", "name", "flush"]


@pytest.fixture
def shared():
    """A folder that every account can reach."""
    umask = os.umask(0o022)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)
    os.umask(umask)


def modes(job, *paths):
    return [stat.S_IMODE((job.destination / path).stat().st_mode) for path in paths]


@pytest.mark.parametrize(
    ("path", "mode", "expected"),
    [
        ("in/a.jpg", 0o644, [0o644, 0o755]),
        ("in/a.jpg", 0o640, [0o600, 0o700]),
        ("in", 0o700, [0o600, 0o700]),
        (".", 0o750, [0o600, 0o700]),
        ("..", 0o700, [0o600, 0o700]),
    ],
)
def test_a_copy_is_as_private_as_the_way_to_its_original(shared, path, mode, expected):
    job = Job.of(shared, {"in/a.jpg": jpeg()})
    (job.source / path).chmod(mode)
    job.finish()
    assert modes(job, "2020/11/a.jpg", "2020/11", "_audit") == [*expected, 0o700]


@pytest.mark.parametrize(("owners_files", "expected"), [({}, 0o700), ({"2020/11/x": b"x"}, 0o755)])
def test_a_private_copy_closes_its_folder_unless_the_owner_keeps_files_there(
    shared, owners_files, expected
):
    job = Job.of(shared, {"a.jpg": jpeg()})
    fill(job.destination, owners_files)
    job.finish()
    (fill(job.source, {"b.jpg": jpeg(salt=1)}) / "b.jpg").chmod(0o600)
    job.finish()
    assert modes(job, "2020/11/b.jpg", "2020/11") == [0o600, expected]
