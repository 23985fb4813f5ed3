import json
import shutil
import subprocess
import sys
from dataclasses import asdict

import pytest
from blake3 import blake3
from pydantic import TypeAdapter

from tests.archive.drives import Job, faults, fill, jpeg, kinds


@pytest.fixture
def job(tmp_path):
    job = Job.of(tmp_path, {f"roll/{name}.jpg": jpeg(salt=name) for name in "abc"})
    assert job.finish().complete
    return job


def edit(path, change):
    path.write_text("".join(change(path.read_text().splitlines(keepends=True))))


def test_each_stage_is_ok_and_names_the_step_that_remains(tmp_path):
    job = Job.of(tmp_path, {"a.jpg": jpeg(), "b.jpg": jpeg(salt=1), "twin.jpg": jpeg()})
    seen = []
    for step in (lambda: job.classify(limit=1), job.classify, lambda: job.copy(limit=1), job.copy):
        step()
        proof = job.verify()
        seen.append(
            (proof.ok, proof.records, proof.copies_checked, proof.remaining, proof.complete)
        )
    assert seen == [
        (True, 1, 0, "classify", False),
        (True, 3, 0, "copy", False),
        (True, 3, 1, "copy", False),
        (True, 3, 2, None, True),
    ]


def test_the_proof_names_its_source_and_the_hashes_of_its_records(job):
    (run,) = job.verify().runs
    assert run.source == str(job.source)
    assert [run.manifest_blake3, run.summary_blake3, run.samples_blake3] == [
        blake3(job.audit(file).read_bytes()).hexdigest()
        for file in ("manifest.jsonl", "summary.json", "samples.json")
    ]


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (lambda lines: [lines[0][:40] + "\n", *lines[1:]], "torn_line"),
        (lambda lines: [*lines[:2], lines[2][:-1]], "torn_line"),
        (lambda lines: [*lines, "[]\n", "null\n", '{"version": 1}\n'], "torn_line"),
        (lambda lines: [line.replace('"width": 8', '"width": "8"') for line in lines], "torn_line"),
        (lambda lines: [line.replace('"size": ', '"size": 1') for line in lines], "edited_line"),
        (lambda lines: [line.replace("T07:12", "T08:12") for line in lines], "edited_line"),
        (lambda lines: [line.replace("2020/11/", "2020/12/") for line in lines], "edited_line"),
        (lambda lines: lines[1:], "missing_line"),
        (lambda lines: [*lines, lines[0]], "repeated_line"),
    ],
)
def test_a_damaged_manifest_is_found_and_classify_rebuilds_it(job, change, kind):
    edit(job.audit("manifest.jsonl"), change)
    proof = job.verify()
    assert kinds(proof) >= {kind, "summary_disagrees"}
    assert (proof.ok, proof.complete, proof.corrupt) == (False, False, False)
    job.classify()
    assert job.verify().complete


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"records": 3', '"records": 4'),
        ('"new": 3', '"new": 2'),
        ('"total_bytes": ', '"total_bytes": 1'),
        ("{", ""),
    ],
)
def test_a_summary_that_disagrees_is_found(job, old, new):
    edit(job.audit("summary.json"), lambda lines: [lines[0].replace(old, new)])
    assert kinds(job.verify()) == {"summary_disagrees"}


@pytest.mark.parametrize(
    "file", ["manifest.jsonl", "summary.json", "samples.json", "observations.jsonl"]
)
def test_a_missing_audit_file_is_found(job, file):
    job.audit(file).unlink()
    assert "missing_audit_file" in kinds(job.verify())
    assert job.finish().complete


def test_a_lost_copy_log_is_rebuilt_without_copying_again(job):
    job.audit("copies.jsonl").unlink()
    result = job.copy()
    assert (result.copied, result.adopted) == (0, 3)


def test_every_finding_is_reported_at_once(job):
    (job.destination / "2020/11/a.jpg").unlink()
    fill(job.destination, {"2020/11/b.jpg": jpeg(salt="B"), "2020/stray": b"mine"})
    fill(job.source, {"new/d.jpg": jpeg(), "roll/c.jpg": b"changed"})
    proof = job.verify()
    assert faults(proof) == {
        ("missing_copy", "2020/11/a.jpg"),
        ("altered_copy", "2020/11/b.jpg"),
        ("unrecorded_file", "new/d.jpg"),
        ("source_changed", "roll/c.jpg"),
    }
    assert proof.corrupt
    (job.destination / "2020/11/b.jpg").unlink()
    assert job.finish().complete


def test_a_link_to_the_original_is_no_copy(job):
    (job.destination / "2020/11/a.jpg").unlink()
    (job.destination / "2020/11/a.jpg").symlink_to(job.source / "roll/a.jpg")
    assert faults(job.verify()) == {("unreadable_copy", "2020/11/a.jpg")}


def test_a_flood_of_one_kind_is_counted_and_hides_no_other(job):
    fill(job.source, {f"{n}.txt": b"" for n in range(50)})
    (job.destination / "2020/11/a.jpg").unlink()
    proof = job.verify()
    assert (proof.problem_count, kinds(proof)) == (51, {"unrecorded_file", "missing_copy"})
    assert len(proof.problems) < 30


@pytest.mark.parametrize("mount_point_stays", [True, False])
def test_with_the_source_unplugged_copies_are_checked_but_nothing_is_proven(job, mount_point_stays):
    shutil.rmtree(job.source)
    if mount_point_stays:
        job.source.mkdir()
    proof = job.verify()
    assert (proof.ok, proof.copies_checked) == (True, 3)
    assert (proof.source_checked, proof.complete) == (False, False)


def test_results_are_json_by_pydantic_and_by_asdict(job):
    fill(job.destination, {"stray\udcff": b""})
    for result in (job.verify(), job.classify(), job.copy()):
        by_pydantic = json.loads(TypeAdapter(type(result)).dump_json(result))
        assert json.loads(json.dumps(asdict(result))) == by_pydantic


def test_importing_the_archive_loads_no_heavy_library():
    program = "import sys, fractal_librarian.archive.importer; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"pydantic", "PIL", "rich"} & set(loaded)
