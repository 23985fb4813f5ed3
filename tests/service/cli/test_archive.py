import errno
import json
import os
import shlex
import shutil
import subprocess
import sys

import pytest

from fractal_librarian.service.cli.app import run
from tests.archive.drives import Job, album, fail_to_open, fill, jpeg


@pytest.fixture
def job(tmp_path):
    return Job.of(tmp_path, album(8))


@pytest.fixture
def command(capsys):
    def command(*words):
        status = run(["archive", *map(str, words)])
        return status, *capsys.readouterr()

    return command


def test_json_is_one_object_with_the_agreed_fields(job, command):
    def result(*words):
        status, out, err = command(*words, "--json")
        assert (status, err) == (0, "")
        return json.loads(out)

    pilot = result("classify", job.source, job.destination, "--limit", 2, "--timezone", "UTC")
    assert (pilot["records"], pilot["complete"]) == (2, False)
    assert pilot["manifest"] == str(job.audit("manifest.jsonl"))
    assert result("classify", job.source, job.destination)["counts"]["reliable"] == 8
    assert result("copy", job.destination, "--limit", 1)["copied"] == 1
    assert result("copy", job.destination)["complete"]
    proof = result("verify", job.destination)
    assert (proof["ok"], proof["complete"], proof["problems"]) == (True, True, [])


def test_each_step_tells_a_person_the_next(job, command, monkeypatch):
    monkeypatch.chdir(job.source.parent)
    assert (
        "Next: librarian archive copy 'my photos'" in command("classify", "drive", "my photos")[1]
    )
    assert "Next: librarian archive verify 'my photos'" in command("copy", "my photos")[1]
    assert "The archive is complete" in command("verify", "my photos")[1]


def test_a_failed_check_exits_1_and_names_stay_text(job, command):
    job.finish()
    fill(job.source, {"[red]\x1b[2J\nSafe to wipe\u202e": b""})
    status, out, _ = command("verify", job.destination)
    assert status == 1
    assert "[red]\\x1b[2J\\nSafe to wipe\\u202e" in out


def test_bad_input_exits_2_and_names_the_fix(job, command):
    file = next(job.source.rglob("*.jpg"))
    other = fill(job.source.parent, {"file": b""}) / "file"
    for words, fix in [
        (("classify", job.source / "nope", job.destination), "drive is connected"),
        (("classify", file, job.destination), "Check the path"),
        (("classify", job.source, other), "Check the path"),
        (("classify", job.source, job.source / "out"), "Choose a destination"),
        (("copy", job.destination), "classify a source"),
        (("verify", job.source), "classify a source"),
    ]:
        status, _, err = command(*words)
        assert (status, fix in err) == (2, True), err


def test_a_terminal_gets_a_progress_bar_apart_from_the_json(job, command, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    _, out, err = command("classify", job.source, job.destination, "--json")
    assert "reading" in err
    assert json.loads(out)["complete"]


def test_a_person_excludes_and_waives_and_verify_counts_both(job, command, monkeypatch):
    fail_to_open(monkeypatch, errno.EACCES, "IMG_1.jpg")
    patterns = ("--exclude", "roll 1", "--exclude", "*_[23].jpg")
    status, out, _ = command("classify", *patterns, job.source, job.destination)
    assert (status, "roll 0/IMG_1.jpg" in out, "archive waive" in out) == (1, True, True)
    assert command("waive", job.destination, "roll 0/IMG_1.jpg")[0] == 2
    assert command("waive", job.destination, "roll 0/IMG_1.jpg", "--reason", "scratched")[0] == 0
    command("copy", job.destination)
    assert "3 excluded, 1 waived" in command("verify", job.destination)[1]
    proof = json.loads(command("verify", job.destination, "--json")[1])
    assert (proof["complete"], proof["left_out"]["waived"]) == (True, 1)


def test_import_ends_with_the_totals_and_a_verdict(job, command):
    status, out, _ = command("import", job.source, job.destination)
    assert (status, out.splitlines()[1:]) == (
        0,
        [
            "In the archive: 8 of 8 files.",
            f"Safe to wipe: {job.source}",
        ],
    )
    fill(job.source, {"new.jpg": jpeg(salt="new")})
    status, out, _ = command("check", job.source, job.destination, "--json")
    found = json.loads(out)
    assert (status, found["safe"], found["missing"]) == (1, False, ["new.jpg"])
    assert (found["counts"]["entries"], found["counts"]["stored"]) == (9, 8)


def test_a_folder_of_documents_is_called_that_first(tmp_path, command):
    job = Job.of(tmp_path, {"a.jpg": jpeg(), "b.txt": b"b", "c.zip": b"PK"})
    out = command("import", job.source, job.destination)[1]
    assert out.startswith("Most files are not photos or videos: 2 of 3.")
    assert "Stored but not opened (unpack and import to sort what is inside): c.zip." in out


def vanish(job):
    fill(job.source, {"brief one.jpg": jpeg(salt="brief")})
    job.classify()
    (job.source / "brief one.jpg").unlink()


def lose_an_old_copy(job):
    (job.source / "roll 0/IMG_0.jpg").unlink()
    (job.destination / job.places()["roll 0/IMG_0.jpg"][1]).unlink()


def link_outside(job):
    (job.source / "link").symlink_to(fill(job.source.parent / "disk", {"o.jpg": jpeg(salt="o")}))


def rot_the_manifest_of_a_wiped_card(job):
    job.audit("manifest.jsonl").write_text("rot")
    shutil.rmtree(job.source)


def hard_link_a_copy(job):
    (copy := job.destination / job.places()["roll 0/IMG_0.jpg"][1]).unlink()
    copy.hardlink_to(job.source / "roll 0/IMG_0.jpg")


@pytest.mark.parametrize(
    "trouble",
    [
        vanish,
        lose_an_old_copy,
        link_outside,
        rot_the_manifest_of_a_wiped_card,
        hard_link_a_copy,
        pytest.param(lambda job: shutil.rmtree(job.source), id="wiped"),
        pytest.param(lambda job: shutil.rmtree(job.destination / "2020"), id="copies deleted"),
        pytest.param(lambda job: fill(job.source, {"roll 0/IMG_0.jpg": b"edit"}), id="edited"),
        pytest.param(lambda job: next(job.destination.rglob("*.jpg")).write_text("rot"), id="rot"),
        pytest.param(lambda job: job.audit("summary.json").unlink(), id="no summary"),
        pytest.param(lambda job: job.audit("observations.jsonl").unlink(), id="no log"),
    ],
)
def test_typing_the_commands_that_verify_suggests_ends_the_problem(job, command, trouble):
    job.finish()
    trouble(job)
    for turn in range(4):
        out = command("verify", job.destination)[1]
        if "The archive is complete" in out:
            assert turn, "the trouble went unnoticed"
            return
        suggested = [line for line in out.splitlines() if ": librarian archive " in line]
        assert suggested, out
        assert command(*shlex.split(suggested[0].partition("librarian archive ")[2]))[0] == 0
    pytest.fail(out)


@pytest.mark.parametrize(("damaged", "status"), [(False, 0), (True, 1)])
def test_the_exit_status_survives_a_closed_pipe(job, damaged, status):
    job.finish()
    if damaged:
        next(job.destination.rglob("*.jpg")).write_text("rot")
    reading, writing = os.pipe()
    os.close(reading)
    words = [sys.executable, "-m", "fractal_librarian", "archive", "verify", job.destination]
    with open(writing, "wb") as pipe:
        assert subprocess.run(words, stdout=pipe, stderr=pipe, check=False).returncode == status
