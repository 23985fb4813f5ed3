import io
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from PIL import Image

from fractal_librarian.archive import isolation
from fractal_librarian.archive.media import read_media
from fractal_librarian.archive.media.binary import NeedsIsolation
from fractal_librarian.archive.media.reader import READ_FAILED, read_in_process, read_isolated
from tests.archive.drives import Job, fill, jpeg


def gif():
    Image.new("P", (3, 2)).save(stream := io.BytesIO(), "GIF")
    return stream.getvalue()


def replace_pillow(folder, monkeypatch, code):
    """New processes find a picture library that runs this code."""
    (folder / "PIL.py").write_text(code)
    monkeypatch.setenv("PYTHONPATH", str(folder))
    monkeypatch.setattr(isolation, "TIMEOUT_SECONDS", 0.5)


CHOKING = pytest.mark.parametrize("code", ["import os; os._exit(139)", "while True: pass"])


def test_an_ordinary_photo_needs_no_process(monkeypatch):
    monkeypatch.delattr(isolation, "Worker")
    assert read_isolated(io.BytesIO(jpeg())) == read_media(io.BytesIO(jpeg()), None)


def test_an_unusual_file_reads_the_same_apart(tmp_path):
    (path := tmp_path / "a.gif").write_bytes(gif())
    expected = read_media(io.BytesIO(gif()), None)
    with path.open("rb") as file:
        assert read_isolated(file) == expected
    assert (expected.width, expected.height) == (3, 2)


@pytest.mark.parametrize(
    "content",
    [
        b"\xff\xd8\xff\x00 a JPEG that breaks form",
        b"\0\0\0\x0cftypisom\0\0\0\x10moov\0\0\0\x08cmov",
        b"\0\0\0\x0cftypisom" + b"\0\0\0\x08free" * 5000,
        b"\x89PNG\r\n\x1a\n\0\0\0\x04zTXta\0\0x",
        b"\x1a\x45\xdf\xa3",
    ],
    ids=["odd JPEG", "packed movie", "endless boxes", "packed text", "Matroska"],
)
def test_libraries_and_long_work_are_never_risked_here(content):
    with pytest.raises(NeedsIsolation):
        read_in_process(io.BytesIO(content), None)


@CHOKING
@pytest.mark.usefixtures("no_forking")
def test_a_choking_library_costs_the_caller_only_the_metadata(tmp_path, monkeypatch, code):
    replace_pillow(tmp_path, monkeypatch, code)
    (path := tmp_path / "a.gif").write_bytes(gif())
    with path.open("rb") as file:
        assert read_isolated(file) == READ_FAILED


@CHOKING
@pytest.mark.usefixtures("no_forking")
def test_a_choking_library_costs_a_pilot_one_records_metadata(tmp_path, monkeypatch, code):
    replace_pillow(tmp_path, monkeypatch, code)
    job = Job.of(tmp_path, {"a.gif": gif(), "b.jpg": jpeg()})
    assert job.finish().complete
    assert set(job.stored()) == {"_unsupported/a.gif", "2020/11/b.jpg"}


def first_byte(descriptor):
    byte = os.pread(descriptor, 1, 0)
    if byte == b"!":
        os._exit(139)
    return byte


def test_the_files_after_a_crash_get_a_new_worker(tmp_path):
    with ExitStack() as stack:
        fill(tmp_path, {"1": b"a", "2": b"!", "3": b"!", "4": b"b"})
        files = [stack.enter_context((tmp_path / name).open("rb")).fileno() for name in "1234"]
        assert isolation.map_isolated(first_byte, files, None) == [b"a", None, None, b"b"]


FORKING = """
import os, sys
from pathlib import Path
from fractal_librarian.archive.scan import readers
from tests.archive.drives import Job
real = readers.read_media
def inspect(stream, zone):
    held = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    if b"CRASH" in stream.getvalue() or any("_audit" in path for path in held):
        os._exit(139)
    return real(stream, zone)
readers.MAX_IN_PROCESS, readers.read_media = 0, inspect
Job(Path(sys.argv[1]), Path(sys.argv[2])).classify()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Readers are forked only on Linux")
def test_forked_readers_hold_nothing_of_the_archive_and_a_crash_spares_the_batch(tmp_path):
    files = {f"{n:02}.jpg": jpeg(salt="CRASH" if n == 2 else n) for n in range(60)}
    job = Job.of(tmp_path, files)
    command = [sys.executable, "-c", FORKING, job.source, job.destination]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[3])
    classes = {path: record["class"] for path, record in job.records().items()}
    assert classes == dict.fromkeys(files, "reliable") | {"02.jpg": "unsupported"}
