import tomllib

import pytest

from fractal_librarian.sandbox import Mechanism, probe

pytestmark = pytest.mark.skipif(probe().mechanism is Mechanism.NONE, reason="needs a sandbox")

GREEN = {"tests": {"argv": ["grep", "-q", "green", "state"]}}


@pytest.fixture
def agent(rig):
    (rig.workspace / "state").write_text("green")
    return rig.grant(allow=["files.*"], proofs=GREEN, done_when=["proof.tests"])


def finish(agent, proof):
    return agent.invoke("mission.complete", summary="Done.", receipts=[proof.receipt])


def test_a_proof_needs_no_allow_and_leads_to_a_proved_completion(agent):
    matches = agent.send("discover", {"query": "run the tests"}).result["matches"]
    assert matches[0]["name"] == "proof.tests"
    assert "grep -q green" in agent.send("inspect", {"name": "proof.tests"}).result["description"]
    assert agent.follow(agent.invoke("proof.tests")).result["proved"] is True


def test_a_proof_belongs_to_its_own_lease_and_takes_no_arguments(rig, agent):
    assert rig.grant().invoke("proof.tests").status == "invalid"
    assert agent.invoke("proof.tests", argv=["true"]).status == "invalid"


def test_a_change_ends_a_proof(rig, agent):
    proof = agent.invoke("proof.tests")
    agent.invoke("files.write", path=rig.workspace / "other", text="a")
    assert finish(agent, proof).status == "denied"


def test_a_failing_run_is_no_proof_and_ends_the_earlier_one(rig, agent):
    proof = agent.invoke("proof.tests")
    (rig.workspace / "state").write_text("red")
    failed = agent.invoke("proof.tests")
    assert (failed.status, failed.error["exit_code"]) == ("failed", 1)
    assert [finish(agent, each).status for each in (proof, failed)] == ["denied", "denied"]


def test_amending_the_command_or_reopening_ends_a_proof(agent, librarian):
    proof = agent.invoke("proof.tests")
    assert librarian("lease", "amend", "test", "--set", 'proofs.tests.argv=["true"]').status == 0
    assert finish(agent, proof).status == "denied"
    assert finish(agent, proof := agent.invoke("proof.tests")).status == "ok"
    librarian("lease", "reopen", "test", "--reason", "Not done.")
    assert finish(agent, proof).status == "denied"


def test_a_proof_runs_confined_in_its_cwd(rig):
    (rig.workspace / "sub").mkdir()
    command = {"argv": ["sh", "-c", f"pwd; ! touch {rig.source}/a"], "cwd": "sub"}
    reply = rig.grant(proofs={"here": command}).invoke("proof.here")
    assert reply.result["stdout"] == f"{rig.workspace}/sub\n"


@pytest.mark.parametrize(
    ("read_only", "warned"), [("[]", "check.sh or tests."), ('["tests/", "*.sh"]', None)]
)
def test_check_warns_if_the_mission_can_rewrite_the_proof(rig, librarian, read_only, warned):
    (rig.workspace / "tests").mkdir()
    (rig.workspace / "check.sh").touch()
    (file := rig.root / "lease.toml").write_text(
        f'name = "a"\ngoal = "b"\nallow = ["files.*"]\nworkspaces = ["work"]\n'
        f'read_only = {read_only}\ndone_when = ["proof.tests"]\n'
        '[proofs.tests]\nargv = ["sh", "-c", "./check.sh && pytest"]'
    )
    checked = librarian("lease", "check", file, "--json").json
    assert checked["ok"]
    warnings = [warning for warning in checked["warnings"] if "rewriting" in warning]
    assert [warned in warning for warning in warnings] == ([True] if warned else [])


@pytest.mark.parametrize(
    ("proof", "said"),
    [
        ('argv = ["make test"]', "each word in its own quotes"),
        ('argv = ["no-such-program"]', "there is no program no-such-program"),
        ('argv = ["true"]\ncwd = ".."', "outside the lease's folders"),
        ('argv = ["true"]', "done_when lacks proof.tests"),
    ],
)
def test_check_explains_a_proof_that_cannot_work(rig, librarian, proof, said):
    (file := rig.root / "lease.toml").write_text(
        f'name = "a"\ngoal = "b"\nallow = []\nworkspaces = ["work"]\n[proofs.tests]\n{proof}'
    )
    checked = librarian("lease", "check", file)
    assert said in checked.out + checked.err


def test_a_learnt_lease_keeps_the_proof(agent, librarian):
    finish(agent, agent.invoke("proof.tests"))
    learnt = librarian("lease", "learn", "test").out
    assert tomllib.loads(learnt)["proofs"] == GREEN
    assert "Warning" not in learnt
