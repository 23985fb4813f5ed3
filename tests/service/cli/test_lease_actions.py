import re
import shlex

import pytest

from fractal_librarian.lease import facts
from tests.rig import eventually


@pytest.fixture
def agent(rig):
    return rig.grant(ask=["files.write"])


def printed(librarian, mission):
    """The words of the lease command that `lease show` tells the operator to run."""
    shown = librarian("lease", "show", mission).out
    return shlex.split(re.search("librarian (lease .*)", shown)[1])


def test_an_approval_covers_that_exact_call_once(rig, librarian, agent):
    path = rig.workspace / "a"
    assert agent.invoke("files.write", path=path, text="one").status == "waiting"
    assert '"text": "one"' in librarian("lease", "show", agent.mission).out
    assert '"text": "one"' in librarian(*printed(librarian, agent.mission)).out
    assert not path.exists()
    assert agent.invoke("files.write", path=path, text="two").status == "waiting"
    assert agent.invoke("files.write", path=path, text="one").status == "ok"
    assert agent.invoke("files.write", path=path, text="one").status == "waiting"
    assert path.read_text() == "one"


def test_waiting_is_no_loop_and_costs_nothing(rig, librarian, agent):
    for _ in range(10):
        assert agent.invoke("files.write", path=rig.workspace / "a", text="").status == "waiting"
    assert (agent.state.calls, len(agent.state.waiting)) == (0, 1)
    assert librarian("lease", "approve", agent.mission).status == 0


def test_an_approval_must_say_which_call_and_stays_in_its_mission(rig, librarian, agent):
    other = rig.grant(ask=["files.write"])
    _, second = (agent.invoke("files.write", path=rig.workspace / n, text="") for n in "ab")
    other.invoke("files.write", path=rig.workspace / "b", text="")
    assert second.receipt in librarian("lease", "approve", agent.mission).err
    assert librarian("lease", "approve", other.mission, second.receipt).status == 2
    assert librarian("lease", "approve", agent.mission, second.receipt).status == 0
    assert other.invoke("files.write", path=rig.workspace / "b", text="").status == "waiting"
    assert agent.invoke("files.write", path=rig.workspace / "b", text="").status == "ok"


def test_a_waiting_call_hides_nothing_from_the_operator(rig, librarian, agent):
    agent.invoke("files.write", path=rig.workspace / "a", text="x" * 5000 + "\u202e\x1b\nend")
    assert "x" * 5000 + "\\u202e\\u001b\\nend" in librarian("lease", "show", agent.mission).out


def test_only_a_larger_budget_clears_a_budget_stop(rig, librarian):
    agent = rig.grant(budget={"calls": 1})
    assert [agent.invoke("files.list", path=rig.source).status for _ in "ab"] == ["ok", "stopped"]
    amend = ("lease", "amend", agent.mission, "--set")
    assert "Still stopped" in librarian(*amend, "budget.bytes_written=5").out
    out = librarian(*amend, "budget.calls+=1", "--reason", "one more look").out
    assert "budget.calls: 1 -> 2\nCleared" in out
    assert [agent.invoke("files.list", path=rig.source).status for _ in "ab"] == ["ok", "stopped"]
    assert "one more look" in librarian("journal", "export").out
    assert librarian("journal", "verify").status == 0


def test_the_printed_command_clears_an_expiry(rig, librarian):
    agent = rig.grant(expires_in="1s")
    eventually(lambda: agent.invoke("files.list", path=rig.source).status == "stopped")
    assert "Cleared" in librarian(*printed(librarian, agent.mission)).out
    assert agent.invoke("files.list", path=rig.source).status == "ok"


def test_a_job_paused_by_its_budget_goes_on_after_an_amendment(rig, librarian):
    for name in "abc":
        (rig.source / f"{name}.txt").write_text(name * 100_000)
    agent = rig.grant(budget={"bytes_written": 150_000})
    agent.invoke("archive.classify", source=rig.source, destination=rig.destination)
    assert agent.invoke("archive.copy", destination=rig.destination).status == "stopped"
    job = agent.invoke("mission.status").result["jobs"][-1]["job"]
    librarian("lease", "amend", agent.mission, "--set", "budget.bytes_written=1 MB")
    assert agent.invoke("jobs.status", job=job).result["complete"]
    assert len(list(rig.destination.glob("_unsupported/**/*.txt"))) == 3


def test_show_and_list_see_that_a_volume_is_back(rig, librarian, agent):
    away = rig.source.rename(rig.root / "away")
    agent.invoke("files.list", path=rig.source)
    assert librarian("lease", "show", agent.mission, "--json").json["state"] == "stopped"
    away.rename(rig.source)
    assert librarian("lease", "list", "--json").json["missions"][0]["state"] == "active"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "changes nothing"),
        ("--extend soon", "not a duration"),
        ("--extend 99999999999999d", "at most 3650 days"),
        ("--set destinations+=photos/out", "read-only source"),
        ("--set workspaces+=home", "own state"),
    ],
)
def test_a_wrong_amendment_leaves_no_trace(rig, librarian, agent, monkeypatch, words, message):
    monkeypatch.chdir(rig.root)
    ran = librarian("lease", "amend", agent.mission, *words.split())
    assert (ran.status, message in ran.err) == (2, True)
    assert librarian("lease", "show", agent.mission, "--json").json["amendments"] == 0
    assert not (rig.source / "out").exists()


def test_no_capability_amends_or_approves(rig, agent):
    waiting = agent.invoke("files.write", path=rig.workspace / "a", text="")
    for name in ("lease.amend", "mission.amend", "mission.approve"):
        assert agent.invoke(name, receipt=waiting.receipt).error["code"] == "unknown_name"
    assert not [c.name for c in rig.broker.catalogue if re.search("amend|approve|grant", c.name)]
    with rig.journal.reading() as reader:
        assert not list(reader.entries(kinds=[facts.Amended, facts.Approved]))
