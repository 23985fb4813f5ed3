"""Sources as people have them: mounted read-only, half forbidden, oddly named."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.archive.drives import Job, album, jpeg

NOBODY = 65534


@contextmanager
def ordinary_user():
    user = os.geteuid()
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)


def test_a_source_mounted_read_only_is_archived(tmp_path):
    job = Job.of(tmp_path, album(6))
    mounted = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", job.source, job.source]
    if not shutil.which("bwrap") or subprocess.run([*mounted, "true"], check=False).returncode:
        pytest.skip("no bind mount can be made here")
    script = (
        "import os, sys; from fractal_librarian.service.cli.app import run; _, *both = sys.argv\n"
        "assert os.statvfs(both[0]).f_flag & os.ST_RDONLY\n"
        "for words in (['classify', *both], ['copy', both[1]], ['verify', both[1]]):\n"
        "    assert run(['archive', *words]) == 0"
    )
    command = [*mounted, sys.executable, "-c", script, job.source, job.destination]
    assert b"The archive is complete" in subprocess.check_output(command)


def test_no_file_or_folder_of_the_source_has_its_ctime_changed(tmp_path):
    job = Job.of(tmp_path, album(6))

    def ctimes():
        return {path: path.stat().st_ctime_ns for path in (job.source, *job.source.rglob("*"))}

    before = ctimes()
    assert job.finish().complete
    assert ctimes() == before


def test_what_an_ordinary_user_may_not_read_is_listed_and_retried(tmp_path):
    Job.of(tmp_path, album(6)).finish()  # Loads the modules, which that user may not reach.
    with ordinary_user(), tempfile.TemporaryDirectory() as root:
        job = Job.of(Path(root), {name: jpeg(salt=name) for name in ("a.jpg", "b.jpg", "c/d.jpg")})
        for name in ("a.jpg", "c"):
            (job.source / name).chmod(0)
        assert [(each.path, each.reason) for each in job.classify().left_out.unreadable] == [
            ("a.jpg", "Permission denied"),
            ("c", "Permission denied"),
        ]
        assert not job.finish().complete
        for name in ("a.jpg", "c"):
            (job.source / name).chmod(0o700)
        assert job.finish().complete
        assert len(job.stored()) == 3


def test_odd_names_all_arrive(tmp_path):
    names = ["-rf", " ", "a\\b", "a:b?", "x.JPG", "x.jpg", "é", "e\u0301", "CON", "n" * 255, "a."]
    files = {name: jpeg(salt=number) for number, name in enumerate([*names, "_audit/run.json"])}
    job = Job.of(tmp_path, files)
    assert job.finish().complete
    assert set(job.records()) == set(files)
    assert sorted(job.stored().values()) == sorted(files.values())
