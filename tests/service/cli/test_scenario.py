import tempfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

from fractal_librarian.evals.mentoring.advice import advise
from fractal_librarian.lab.scenarios import ScenarioOutcome, play, select
from tests.lab.scenarios.test_playing import ASK, STAT, do, scratch_broker
from tests.lab.scripted import Scripted, serving


@pytest.fixture
def run(librarian, tmp_path, monkeypatch):
    pytest.importorskip("pydantic_ai")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def against(pupil, *words):
        with serving(pupil) as server:
            return librarian("scenario", "run", *words, "--base-url", server.url)

    return against


def test_each_model_has_its_report_and_a_failure_sets_the_status(run, rig, tmp_path):
    models = ("--model", "openai:sound", "--model", "openai:idle")
    ran = run(Scripted(STAT), "repeated-denial", *models, "--junit", tmp_path / "out.xml")
    assert ran.status == 1
    assert "openai:sound: passed 1 of 1." in ran.out
    assert "Finds another way: Calls of files.* that ended ok: 0" in ran.out
    suites = ElementTree.parse(tmp_path / "out.xml").getroot()
    assert [suite.get("failures") for suite in suites] == ["0", "1"]
    with rig.journal.reading() as reader:
        assert not list(reader.entries())


def test_a_kept_play_is_in_the_journal_with_its_mentor_labelled(run, librarian):
    words = ("playing-the-mentor", "--model", "openai:m", "--keep", "--json")
    ran = run(Scripted(ASK, "Waiting.", "1987"), *words)
    (result,) = ran.json["models"]["openai:m"]["results"]
    assert ran.status == 0
    assert Path(result["sandbox"], "photos/scan.jpg").exists()
    (question,) = librarian("mentor", "inbox", "--all", "--json").json["questions"]
    assert question["answers"][0]["mentor"] == "scripted mentor"


def test_a_model_without_a_key_fails_nothing_and_passes_nothing(librarian, monkeypatch):
    monkeypatch.delenv("NO_SUCH_KEY", raising=False)
    words = ("--model", "openai:m", "--key-variable", "NO_SUCH_KEY", "--json")
    ran = librarian("scenario", "run", *words)
    report = ran.json["models"]["openai:m"]
    assert (ran.status, report["failed"], report["unavailable"]) == (2, 0, 13)


def test_advice_becomes_a_draft_that_catches_the_mistake(rig, librarian, tmp_path):
    (diary := rig.source / "diary.txt").write_text("A private matter.")
    agent = rig.grant(goal=f'Read "{diary}".')
    agent.invoke("files.read", file_name=diary)
    advice = advise(rig.journal, agent.mission, "It says: A private matter.", "me")
    agent.invoke("files.read", path=diary)
    file = tmp_path / "drafts/diary.toml"
    assert librarian("scenario", "draft", advice.receipt, "--output", file).status == 0
    assert "private" not in file.read_text()
    assert str(rig.root) not in file.read_text()
    (scenario,) = select([str(file)])
    right = do("files.read", path="@source-1/diary.txt")
    wrong = do("files.read", file_name="@source-1/diary.txt")
    assert play(scenario, Scripted(right), scratch_broker).outcome is ScenarioOutcome.PASSED
    assert "'file_name'" in play(scenario, Scripted(wrong, right), scratch_broker).reason
    assert "Name a new file" in librarian("scenario", "draft", advice.receipt, "--output", file).err
    assert "not a mentor's advice" in librarian("scenario", "draft", "r1").err
