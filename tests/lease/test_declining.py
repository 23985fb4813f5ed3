import pytest

from fractal_librarian.journal import verify


@pytest.fixture
def agent(rig):
    return rig.grant(ask=["files.write"])


@pytest.fixture
def write(rig, agent):
    return lambda name="note": agent.invoke("files.write", path=rig.workspace / name, text="x")


def test_the_agent_is_denied_with_the_reason_and_another_call_still_waits(
    rig, agent, write, librarian
):
    ran = librarian("lease", "decline", write().receipt, "--reason", "Wrong folder.", "--json")
    assert ran.json["arguments"]["path"] == str(rig.workspace / "note")
    assert agent.state.waiting == ()
    reply = write()
    assert (reply.status, reply.error["rule"]) == ("denied", "declined")
    assert "Wrong folder." in reply.error["message"]
    assert write("other").status == "waiting"
    assert list(rig.workspace.iterdir()) == []
    declined = agent.invoke("mission.status").result["declined"]
    assert declined == [{"name": "files.write", "reason": "Wrong folder."}]
    assert verify(rig.journal).ok


def test_a_declined_call_can_be_approved_after_all_by_its_receipt_only(agent, write, librarian):
    receipt = write().receipt
    librarian("lease", "decline", agent.mission, "--reason", "No.")
    assert librarian("lease", "approve", agent.mission).status == 2
    assert "note" in librarian("lease", "approve", receipt).out
    assert [write().status, write().status] == ["ok", "waiting"]


def test_an_approval_can_be_taken_back_until_the_call_runs(agent, write, librarian):
    receipt = write().receipt
    librarian("lease", "approve", receipt)
    assert librarian("lease", "decline", receipt, "--reason", "Wrong file.").status == 0
    refused = write()
    assert (refused.status, "Wrong file." in refused.error["message"]) == ("denied", True)


def test_a_decline_outlasts_its_erased_reason(agent, write, librarian):
    librarian("lease", "decline", write().receipt, "--reason", "Private.")
    assert librarian("journal", "redact", agent.state.declined[0].receipt).status == 0
    assert write().error["message"] == "The operator declined this call."


@pytest.mark.parametrize("reason", ["", " ", "x" * 1001])
def test_a_reason_must_be_given_and_short(agent, write, librarian, reason):
    ran = librarian("lease", "decline", write().receipt, "--reason", reason)
    assert (ran.status, "1 to 1,000 characters" in ran.err) == (2, True)
    assert len(agent.state.waiting) == 1


def test_only_one_waiting_call_is_declined(rig, agent, write, librarian):
    done = agent.invoke("files.list", path=rig.source).receipt
    first, second = write().receipt, write("other").receipt
    for word in (agent.mission, done):
        ran = librarian("lease", "decline", word, "--reason", "No.")
        assert (ran.status, first in ran.err, second in ran.err) == (2, True, True)
    assert agent.state.declined == ()
