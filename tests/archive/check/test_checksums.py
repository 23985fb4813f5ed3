import json
import shutil
import subprocess

import pytest
from blake3 import blake3

from tests.archive.drives import Job, Steered, fill, jpeg

pytestmark = pytest.mark.skipif(not shutil.which("b3sum"), reason="b3sum is not installed")

ODD = ["two  spaces", " lead", "line\nbreak", "back\\slash", "\\n", "mid\rdle", "-c", "été 写真"]
UNLISTABLE = ["caf\udce9", "caf\ufffd", "last\r"]


def b3sum(job, proof):
    command = ["b3sum", "-c", proof.checksums]
    return subprocess.run(command, cwd=job.destination, capture_output=True, check=False)


def test_b3sum_accepts_the_list_until_a_copy_is_altered(tmp_path):
    job = Job.of(tmp_path, {f"{name}.jpg": jpeg(salt=name) for name in ODD})
    checked = b3sum(job, job.finish())
    assert (checked.returncode, checked.stdout.count(b": OK\n")) == (0, len(ODD))
    fill(job.destination, {"2020/11/-c.jpg": b"rot"})
    checked = b3sum(job, job.verify())
    assert (checked.returncode, checked.stdout.count(b": FAILED")) == (1, 1)


def test_any_logged_name_is_listed_or_is_named_as_left_out(tmp_path):
    job = Job.of(tmp_path, {"a.jpg": jpeg()})
    job.finish()
    with job.audit("copies.jsonl").open("a") as log:
        for name in ODD + UNLISTABLE:
            fill(job.destination, {name: b"x"})
            entry = {"path": "a", "destination": name, "size": 1, "at": "", "version": 1}
            print(json.dumps(entry | {"blake3": blake3(b"x").hexdigest()}), file=log)
    proof = job.verify()
    checked = b3sum(job, proof)
    assert (checked.returncode, checked.stdout.count(b": OK\n")) == (0, 1 + len(ODD))
    assert proof.notes[-1].endswith("lacks them: caf\\xe9, caf\ufffd, last\r.")


def test_verifying_one_source_keeps_the_others_on_the_list(tmp_path):
    first = Job.of(tmp_path, {"a.jpg": jpeg()})
    second = Job.of(tmp_path, {"b.jpg": jpeg(salt="b")}, "second")
    first.finish()
    second.finish()
    proof = second.verify(Steered(sources=[second.source]))
    assert b3sum(second, proof).stdout.count(b": OK\n") == 2
    assert "not checked: 1" in proof.notes[0]


def test_before_the_first_copy_there_is_no_list(tmp_path):
    job = Job.of(tmp_path, {"a.jpg": jpeg()})
    job.classify()
    assert job.verify().checksums is None
    assert not list(job.destination.glob("_audit/checksums*"))
