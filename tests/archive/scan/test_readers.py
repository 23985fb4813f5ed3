import os
import subprocess
import sys

import pytest

from fractal_librarian.archive import isolation
from fractal_librarian.archive.errors import ArchiveError
from fractal_librarian.archive.scan import readers
from tests.archive.drives import Job, album, jpeg

# The real reader, around a metadata library that chokes on two files.
CHOKING = """
import os, time
from fractal_librarian.archive import isolation
from fractal_librarian.archive.scan import readers
real = readers.read_media
def choking(stream, zone):
    if b"CRASH" in stream.getvalue():
        os._exit(139)
    if b"HANG" in stream.getvalue():
        time.sleep(600)
    return real(stream, zone)
readers.read_media = choking
isolation.main()
"""
STUCK = """
import os, time
from fractal_librarian.archive import isolation
from fractal_librarian.archive.scan import readers
def stuck(stream, zone):
    with open(os.environ["PIPE"], "w") as pipe:
        time.sleep(20)
        pipe.write("outlived its parent")
readers.read_media = stuck
isolation.main()
"""
PARENT = """
import sys, threading, time
from pathlib import Path
from fractal_librarian.archive import isolation
from fractal_librarian.archive.scan import readers
from tests.archive.drives import Job
readers.MAX_IN_PROCESS, isolation.PROGRAM = 0, sys.argv[1]
threading.Thread(target=time.sleep, args=[60], daemon=True).start()  # Prevents forking.
Job(Path(sys.argv[2]), Path(sys.argv[3])).classify()
"""


@pytest.fixture(autouse=True)
def always_in_processes(monkeypatch, no_forking):
    monkeypatch.setattr(readers, "MAX_IN_PROCESS", 0)


def test_a_crash_or_a_hang_costs_only_that_files_metadata(tmp_path, monkeypatch):
    monkeypatch.setattr(isolation, "PROGRAM", CHOKING)
    monkeypatch.setattr(isolation, "TIMEOUT_SECONDS", 1.5)
    files = {"a/1.jpg": jpeg(), "a/2.jpg": jpeg(salt="CRASH"), "b/3.jpg": jpeg(salt="HANG")}
    job = Job.of(tmp_path, files)
    assert job.finish().complete
    assert set(job.stored()) == {"2020/11/1.jpg", "_unsupported/a/2.jpg", "_unsupported/b/3.jpg"}
    assert "crashed" in job.records()["a/2.jpg"]["reason"]


def test_a_reader_that_cannot_start_is_blamed_on_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(isolation, "PROGRAM", "raise SystemExit(1)")
    job = Job.of(tmp_path, album(6))
    with pytest.raises(ArchiveError, match="could not start"):
        job.classify()
    assert not job.audit("observations.jsonl").exists()


def test_a_busy_reader_dies_with_its_parent(tmp_path):
    job, pipe = Job.of(tmp_path, {"a.jpg": jpeg()}), tmp_path / "pipe"
    os.mkfifo(pipe)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "PIPE": str(pipe)}
    command = [sys.executable, "-c", PARENT, STUCK, job.source, job.destination]
    with subprocess.Popen(command, env=environment) as parent, pipe.open() as from_the_reader:
        parent.kill()
        assert from_the_reader.read() == ""
