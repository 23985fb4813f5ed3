import subprocess
import threading

import pytest
from PIL import Image

from tests.lab.scripted import Http, Scripted, follow, invoke, serving

pytest.importorskip("pydantic_ai")

KEY = "sk-made-up-for-this-test"


@pytest.fixture
def lease(rig):
    Image.new("RGB", (8, 8)).save(rig.source / "a.jpg")
    path = rig.root / "lease.toml"
    path.write_text(
        'name = "photos"\ngoal = "Sort them."\nsources = ["photos"]\ndestinations = ["archive"]\n'
        'allow = ["files.*", "archive.*"]\ndone_when = ["archive.verify"]\n'
    )
    return path


def test_a_killed_run_resumes_with_its_choices_and_never_beside_itself(rig, lease, librarian):
    reached, released = threading.Event(), threading.Event()

    def hang(_):
        reached.set()
        released.wait(60)
        return "Too late."

    with serving(Scripted(follow, follow, hang, then=follow)) as server:
        words = ("run", lease, "--model", "openai:pupil", "--base-url", server.url)
        first = rig.spawn(*words, stderr=subprocess.DEVNULL)
        try:
            assert reached.wait(60)
            assert "Another run" in librarian("run", "--resume", "photos-1").err
        finally:
            first.kill()
            first.wait()
            released.set()
        ran = librarian("run", "--resume", "photos-1", "--json")
    assert (ran.status, ran.json["reason"]) == (0, "complete")
    assert "archive.verify" in ran.err
    assert "archive.classify" not in ran.err
    assert "openai:pupil" in librarian("forge", "card", "photos-1").out


def test_a_key_that_the_server_quotes_is_written_nowhere(rig, lease, librarian, monkeypatch):
    monkeypatch.setenv("TEST_KEY", KEY)
    with serving(Scripted(f"I saw {KEY}.", then=Http(400, {"error": {"message": KEY}}))) as server:
        where = ("--base-url", server.url, "--key-variable", "TEST_KEY")
        ran = librarian("run", lease, "--model", "openai:pupil", *where)
    assert (ran.status, "infrastructure fault (provider)" in ran.out) == (1, True)
    assert KEY not in ran.out + ran.err + librarian("journal", "export").out
    assert librarian("journal", "verify").status == 0


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "Name a model"),
        (["--model", "llama3"], "PROVIDER:NAME"),
        (["--model", "openai:x", "--most-turns", "0"], "most_turns"),
        (["--model", "openai:x", "--key-variable", "NO_SUCH_KEY"], "Set NO_SUCH_KEY"),
        (["--resume", "photos-1"], "either"),
    ],
)
def test_bad_input_grants_nothing(lease, librarian, words, cause):
    ran = librarian("run", lease, *words)
    assert (ran.status, cause in ran.err) == (2, True)
    assert librarian("journal", "export").out == ""


def test_a_model_can_work_the_demo(rig, librarian, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(rig.root))
    with serving(Scripted(then=follow)) as server:
        ran = librarian("demo", "--model", "openai:pupil", "--base-url", server.url)
    assert (ran.status, "a script" in ran.out, "demo-1: complete" in ran.out) == (0, False, True)
    assert list(rig.root.glob("librarian-demo-*/archive/2014/05/*.JPG"))


def test_giving_up_ends_the_run_with_1_and_the_reason(lease, librarian):
    with serving(Scripted(invoke("mission.give_up", reason="No photos."))) as server:
        ran = librarian("run", lease, "--model", "openai:pupil", "--base-url", server.url)
    assert (ran.status, "given up. No photos." in ran.out) == (1, True)
