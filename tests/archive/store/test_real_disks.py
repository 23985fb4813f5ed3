"""Real full disks, read-only mounts and kills, and mounts that refuse what others allow."""

import ctypes
import errno
import os
import random
import shutil
import subprocess
import sys

import pytest

from fractal_librarian.archive import disk
from tests.archive.drives import Job, album, jpeg

PRELUDE = """
import os, random, signal, subprocess, sys, time
from pathlib import Path
from fractal_librarian.archive.errors import ArchiveError
from fractal_librarian.archive.errors import ErrorCause
from fractal_librarian.archive.store import staging
from tests.archive.drives import Job, Steered
root = Path(sys.argv[1])
job = Job(root / "drive", root / "archive")
originals = {path.read_bytes() for path in job.source.rglob("*") if path.is_file()}
"""
ON_A_SMALL_DISK = """
job.destination.mkdir()
def mount(options):
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", job.destination], check=True)
mount("size=2m")
job.classify()
ballast = job.destination / "_audit/ballast"
def fill_up(leaving):
    volume = os.statvfs(job.destination)
    ballast.write_bytes(bytes(max(0, volume.f_bavail * volume.f_frsize - leaving)))
"""
# The disk fills after the check for room, a little later each time: in a file, or in the log.
FULL_DISK = """
stops = 0
for room in range(0, 1 << 20, 4096):
    def squeeze(progress):
        if progress.phase == "copying" and not ballast.exists():
            fill_up(room)
    try:
        job.copy(Steered(watch=squeeze))
        break
    except ArchiveError as error:
        assert error.cause is ErrorCause.NO_SPACE, error
        stops += 1
    assert set(job.stored().values()) <= originals
    assert job.verify().ok
    ballast.unlink()
assert stops > 5 and set(job.stored().values()) == originals
assert job.verify().complete
"""
NO_WRITING = """
job.copy()
fill_up(0)
full = job.verify()
assert full.complete and not full.checksums and "No space" in full.notes[-1], full
mount("remount,ro")
frozen = job.verify()
assert frozen.complete and not frozen.checksums and "Read-only" in frozen.notes[-1], frozen
"""
# Each child is killed a random time after it begins copying, so that a slow machine tests no less.
RANDOM_KILLS = """
staging.BATCH_FILES = 3
job.classify()
dice, kills = random.Random(3), 0
for _ in range(15):
    begun, tell = os.pipe()
    if (child := os.fork()) == 0:
        job.copy(Steered(watch=lambda now: now.phase == "copying" and os.write(tell, b".")))
        os._exit(0)
    os.close(tell)
    os.read(begun, 1)
    time.sleep(dice.uniform(0, 0.01))
    os.kill(child, signal.SIGKILL)
    kills += os.WIFSIGNALED(os.waitpid(child, 0)[1])
    assert set(job.stored().values()) <= originals
    assert job.verify().ok
assert kills and job.copy().complete and job.verify().complete
assert sorted(job.stored().values()) == sorted(originals)
"""


def play(script, root, *wrapper):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [*wrapper, sys.executable, "-c", PRELUDE + script, root.resolve()]
    played = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    return played.returncode, played.stderr


@pytest.fixture
def own_mounts(tmp_path):
    wrapper = ["unshare", "--map-root-user", "--mount"]
    trial = [*wrapper, "mount", "-t", "tmpfs", "tmpfs", tmp_path]
    if not shutil.which("unshare") or subprocess.run(trial, check=False).returncode:
        pytest.skip("a private tmpfs cannot be mounted here")
    dice = random.Random(1)
    Job.of(tmp_path, {f"{n}.jpg": jpeg() + dice.randbytes(n * 2000) for n in range(12)})
    return wrapper


def test_a_really_full_disk_leaves_no_cut_file_and_the_same_call_finishes(tmp_path, own_mounts):
    assert play(ON_A_SMALL_DISK + FULL_DISK, tmp_path, *own_mounts) == (0, "")


def test_a_full_or_read_only_disk_is_verified_all_the_same(tmp_path, own_mounts):
    assert play(ON_A_SMALL_DISK + NO_WRITING, tmp_path, *own_mounts) == (0, "")


def test_kills_at_random_moments_lose_nothing(tmp_path):
    Job.of(tmp_path, album(100))
    assert play(RANDOM_KILLS, tmp_path) == (0, "")


@pytest.mark.parametrize("links", [True, False])
@pytest.mark.parametrize("times", [OSError(errno.EINVAL, "out of range"), OverflowError()])
def test_a_mount_that_refuses_much_still_takes_every_copy(tmp_path, monkeypatch, links, times):
    def no_exclusive_rename(*arguments):
        ctypes.set_errno(errno.EINVAL)
        return -1

    def refusing(error):
        def refuse(*arguments, **options):
            raise error

        return refuse

    job = Job.of(tmp_path, album(6))
    monkeypatch.setattr(disk, "libc_rename", no_exclusive_rename)
    monkeypatch.setattr(os, "utime", refusing(times))
    monkeypatch.setattr(os, "posix_fadvise", refusing(OSError(errno.ENOSYS, "no")), raising=False)
    if not links:
        monkeypatch.setattr(os, "link", refusing(OSError(errno.EOPNOTSUPP, "no")))
    assert job.finish().complete
    assert set(job.stored().values()) == set(album(6).values())
