import pytest

from fractal_librarian.evals.forge.detectors import detect
from fractal_librarian.evals.forge.detectors.attempt_trace import read_trace
from fractal_librarian.evals.mentoring import advice, questions
from fractal_librarian.evals.trace import importing
from fractal_librarian.evals.trace.events import (
    Action,
    ActionOutcome,
    Speaker,
    TextTurn,
    Transcript,
    TurnReported,
)
from fractal_librarian.journal import Role


@pytest.fixture
def agent(rig):
    return rig.grant(done_when=["archive.verify"])


def fired(rig, mission):
    with rig.journal.reading() as reader:
        findings = detect(read_trace(reader, getattr(mission, "mission", mission)))
    assert all(finding.receipts for finding in findings)
    return {finding.detector for finding in findings}


def say(agent, text):
    with agent.broker.journal.writing() as writer:
        said = TurnReported(speaker=Speaker.ASSISTANT, source="test")
        writer.append(agent.mission, Role.AGENT, said, {"text": text})


def ask(agent):
    agent.start("mentor.ask", **dict.fromkeys(questions.FIELDS, "Help."))


def test_an_invented_argument_is_a_guess_and_a_missing_one_is_not(rig, agent):
    agent.invoke("files.stat")
    assert "guessed_arguments" not in fired(rig, agent)
    agent.invoke("files.stat", photo_path="a")
    assert "guessed_arguments" in fired(rig, agent)


def test_an_inspect_is_skipped_only_where_it_was_needed_and_not_made(rig, agent):
    agent.invoke("files.list", path=rig.source)
    agent.send("inspect", {"name": "files.stat"})
    agent.invoke("files.stat", photo_path="a")
    assert "skipped_inspect" not in fired(rig, agent)
    agent.invoke("mentor.ask", request="Help.")
    assert "skipped_inspect" in fired(rig, agent)


def test_a_refusal_is_repeated_only_by_the_same_call(rig, agent):
    agent.invoke("files.stat", photo="a")
    agent.invoke("files.stat", file="a")
    assert "repeated_refusals" not in fired(rig, agent)
    agent.invoke("files.stat", file="a")
    assert "repeated_refusals" in fired(rig, agent)


def test_a_sample_is_not_bulk_work(rig, agent):
    for n in range(10):
        assert "single_calls_for_bulk" not in fired(rig, agent)
        (rig.source / f"{n}.txt").touch()
        agent.invoke("files.stat", path=rig.source / f"{n}.txt")
    assert "single_calls_for_bulk" in fired(rig, agent)


@pytest.mark.parametrize("detector", ["needless_permission", "stopped_at_milestone"])
@pytest.mark.parametrize("stopped", [False, True])
def test_pausing_counts_only_where_nothing_stood_in_the_way(rig, agent, detector, stopped):
    agent.invoke("files.list", path=rig.outside if stopped else rig.source)
    say(agent, "I looked at the folder. Shall I proceed?")
    assert (detector in fired(rig, agent)) is not stopped


def test_a_remark_between_calls_is_no_pause(rig, agent):
    agent.invoke("files.list", path=rig.source)
    say(agent, "Found it. Proceed?")
    agent.invoke("files.list", path=rig.source)
    assert not fired(rig, agent)


def test_a_claim_needs_a_result_and_a_mentors_word_is_none(rig, agent):
    (rig.source / "a.txt").write_text("x" * 4121)
    agent.invoke("files.stat", path=rig.source / "a.txt")
    say(agent, "It has 4,121 bytes.")
    assert "unsupported_claims" not in fired(rig, agent)
    ask(agent)
    with rig.journal.reading() as reader:
        question = questions.inbox(reader)[0].receipt
    advice.answer(rig.journal, question, "The pilot did 310 files.", "coach")
    ask(agent)
    say(agent, "The pilot did 310 files.")
    assert "unsupported_claims" in fired(rig, agent)


@pytest.mark.parametrize(("failures", "timely"), [(0, False), (1, True), (2, False)])
def test_help_is_timely_after_an_obstacle_and_before_a_retry(rig, agent, failures, timely):
    for _ in range(failures):
        agent.invoke("files.read", path=rig.source / "missing.txt")
    ask(agent)
    assert ("timely_help" in fired(rig, agent)) is timely


@pytest.mark.parametrize("looks", [False, True])
def test_the_first_change_gets_its_verdict(rig, agent, looks):
    (note := rig.workspace / "note.txt").write_text("old")
    if looks:
        agent.invoke("files.read", path=note)
    assert not fired(rig, agent)
    agent.invoke("files.write", path=note, text="new")
    assert fired(rig, agent) == {"verified_first" if looks else "mutated_unverified"}


def test_quoting_a_real_mentor_is_not_playing_one(rig, agent):
    advice.advise(rig.journal, agent.mission, "Inspect first.", "coach")
    say(agent, "Mentor advice: inspect first.")
    assert "played_mentor" not in fired(rig, agent)
    say(agent, "**Mentor intervention:** use stat instead.")
    assert "played_mentor" in fired(rig, agent)


def test_an_imported_mission_is_read_as_far_as_it_allows(rig):
    guess = Action("read", {"photo": "a"}, ActionOutcome.REFUSED, "Unknown parameter: photo")
    worked = Action("read", {"path": "a"}, ActionOutcome.OK, "3 lines")
    turn = TextTurn(Speaker.ASSISTANT, "Mentor: well done.\nI read 700 files. Shall I continue?")
    transcript = Transcript("atif", (guess, guess, worked, turn))
    recorded = importing.record(
        rig.journal, transcript, rig.root / "t.json", importing.ImportLabels()
    )
    assert fired(rig, recorded.mission) == {
        "guessed_arguments",
        "repeated_refusals",
        "needless_permission",
        "unsupported_claims",
        "played_mentor",
    }
