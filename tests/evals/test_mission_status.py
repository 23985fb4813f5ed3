"""The agent here is a script that keeps nothing: before each call it reads mission.status alone."""

import threading

import pytest
from PIL import Image

from fractal_librarian.archive.store import copier
from fractal_librarian.broker import reply_recorder
from fractal_librarian.broker.search.token_cost import estimate_tokens
from fractal_librarian.evals.mission_status import TOKEN_BUDGET, overview
from fractal_librarian.journal import to_json
from fractal_librarian.lease import operator_actions


@pytest.fixture
def agent(rig):
    for n in range(12):
        Image.new("RGB", (8, 6), (n * 20, 0, 0)).save(rig.source / f"{n}.png")
    return rig.grant(done_when=["archive.verify"], workspaces=[rig.workspace])


def step(agent):
    return agent.follow(agent.invoke("mission.status"))


def finish(agent, between=lambda: None):
    """Return the number of calls made. `between` runs after each call until there is a proof."""
    for made in range(1, 15):
        if (step(agent).result or {}).get("state") == "complete":
            return made
        if not agent.state.proofs:
            between()
    raise AssertionError(agent.invoke("mission.status"))


def cleared_stop(agent, rig):
    assert agent.invoke("files.list", path=rig.outside).status == "stopped"
    assert "Do not retry" in agent.invoke("mission.status").next
    operator_actions.resume(rig.journal, agent.mission)


INTERRUPTIONS = {
    "nothing": lambda agent, rig: None,
    "a look": lambda agent, rig: agent.invoke("files.stat", path=rig.source / "0.png"),
    "a job": lambda agent, rig: agent.invoke("files.hash", path=rig.source / "0.png"),
    "a note": lambda agent, rig: agent.invoke("files.write", path=rig.workspace / "n", text="x"),
    "a failed read": lambda agent, rig: agent.invoke("files.read", path=rig.source / "0.png"),
    "a failed check": lambda agent, rig: agent.invoke("archive.verify", destination=rig.workspace),
    "a cleared stop": cleared_stop,
}


@pytest.mark.parametrize("interruption", INTERRUPTIONS)
def test_status_alone_finishes_the_mission_whatever_comes_between(agent, rig, interruption):
    INTERRUPTIONS[interruption](agent, rig)
    assert finish(agent, lambda: INTERRUPTIONS[interruption](agent, rig)) == 8
    assert len(list(rig.destination.glob("_uncertain/*/*/*.png"))) == 12


def test_a_proof_that_a_change_outdated_is_made_again(agent, rig):
    while not agent.state.proofs:
        step(agent)
    INTERRUPTIONS["a note"](agent, rig)
    assert agent.invoke("mission.status").next.startswith("Check again")
    assert finish(agent) == 2


def test_a_check_that_fell_short_is_made_again_once_its_stop_is_cleared(agent, rig):
    while "copied" not in step(agent).result:
        pass
    copy = next(rig.destination.glob("_uncertain/*/*/*.png"))
    sound = copy.read_bytes()
    copy.chmod(0o600)
    copy.write_bytes(sound[::-1])
    step(agent)
    assert agent.invoke("mission.status").result["state"] == "stopped"
    copy.write_bytes(sound)
    operator_actions.resume(rig.journal, agent.mission)
    assert finish(agent) == 2


def test_counting_the_wrong_folder_is_no_trap(agent, rig):
    agent.invoke("files.inventory", path=rig.destination)
    finish(agent)


def test_erased_bodies_do_not_lose_the_way(agent, rig):
    for _ in range(4):
        step(agent)
    with rig.journal.writing() as writer:
        writer.erase_bodies(range(writer.head()[0] + 1))
    finish(agent)


def test_the_next_step_is_stored_as_data(agent, rig):
    reply = step(agent)
    with rig.journal.reading() as reader:
        stored = reader.body(reader.resolve(reply.receipt, agent.mission).seq)["step"]
    assert stored["name"] == "archive.classify"
    assert stored["arguments"]["source"] == str(rig.source)
    assert "step" not in reply.as_json()
    assert agent.invoke("mission.status").next == reply.next


def test_replies_stored_without_a_step_get_a_general_one(agent, monkeypatch):
    with monkeypatch.context() as as_in_release_0_1_0:
        as_in_release_0_1_0.setattr(reply_recorder, "NEXT_STEP", "unknown_key")
        reply = step(agent)
        for _ in range(3):
            reply = agent.follow(reply)
    assert agent.invoke("mission.status").next.startswith("Begin by looking")
    finish(agent)


def test_a_running_job_is_waited_for(agent, rig, monkeypatch):
    go, copy = threading.Event(), copier.copy
    monkeypatch.setattr(copier, "copy", lambda *a, **k: go.wait(30) and copy(*a, **k))
    while "archive.copy" not in agent.invoke("mission.status").next:
        step(agent)
    with monkeypatch.context() as impatient:
        impatient.setattr(rig.broker.runner, "wait_seconds", 0.01)
        job = agent.start("archive.copy", destination=rig.destination).result["job"]
    status = agent.invoke("mission.status")
    go.set()
    assert status.result["beliefs"][0].startswith(
        f"pipeline_running :: archive.copy runs as job {job}"
    )
    assert agent.follow(status).result["copied"] == 12
    assert finish(agent) == 2


def test_a_step_that_keeps_failing_is_told_with_its_reason(agent, rig, monkeypatch):
    def broken(*_, **__):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as full:
        full.setattr(copier, "copy", broken)
        while step(agent).status == "ok":
            pass
        step(agent)
        status = agent.invoke("mission.status")
    assert status.next.startswith("archive.copy keeps failing: ")
    assert status.result["beliefs"][0].startswith("pipeline_failed :: archive.copy")
    assert finish(agent) == 3


def test_a_step_that_needs_approval_waits_and_then_goes_on(agent, rig):
    agent = rig.grant(done_when=["archive.verify"], ask=["archive.copy"])
    while (reply := step(agent)).status == "ok":
        pass
    assert f"approve {reply.receipt}" in agent.invoke("mission.status").next
    operator_actions.approve(rig.journal, agent.mission)
    assert finish(agent) == 3


def test_an_ordinary_status_keeps_to_its_tokens(agent, rig):
    def size():
        status = agent.invoke("mission.status")
        text = to_json(status.result) + status.next
        # The scratch folder's name is far longer than a real one.
        sizes.append(estimate_tokens(text.replace(str(rig.root), "/home/me")))

    sizes = []
    finish(agent, size)
    assert max(sizes) <= TOKEN_BUDGET


def test_a_long_goal_displaces_neither_itself_nor_the_most_urgent_belief(rig):
    agent = rig.grant(goal="Sort the photos well. " * 80)
    agent.invoke("files.write", path=rig.workspace / "n", text="x")
    agent.invoke("files.read", path=rig.source / "absent")
    agent.invoke("files.list", path=rig.outside)
    seen = agent.invoke("mission.status").result
    assert seen["goal"].count("Sort") == 80
    assert seen["sources"] == [str(rig.source)]
    assert seen["beliefs"][0].startswith("action_blocked :: all work is stopped")
    assert len(seen["beliefs"]) < 3


def test_status_reads_no_more_of_a_long_journal(agent, rig):
    def steps_of_the_database():
        steps = []
        with rig.journal.reading() as reader:
            reader._connection.set_progress_handler(lambda: steps.append(1), 1)
            overview(rig.broker.journal, reader, agent.mission)
            reader._connection.set_progress_handler(None, 1)
        return len(steps)

    for _ in range(4):
        step(agent)
    INTERRUPTIONS["a look"](agent, rig)
    steps_of_the_database()
    short = steps_of_the_database()
    for _ in range(300):
        INTERRUPTIONS["a look"](agent, rig)
    assert 0 < steps_of_the_database() <= short
