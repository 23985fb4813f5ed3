"""A draft of each kind of mission can be played and passed as it is."""

import shutil
import subprocess

import pytest

from fractal_librarian.base.errors import InputError
from fractal_librarian.evals.mentoring.advice import advise
from fractal_librarian.lab.scenarios import play
from fractal_librarian.lab.scenarios.scenario import parse
from fractal_librarian.sandbox import Mechanism, probe
from tests.lab.scenarios.test_playing import do, scratch_broker
from tests.lab.scripted import Scripted, invoke, last_reply
from tests.upstreams.stage import Stage, tool

needs_a_sandbox = pytest.mark.skipif(
    probe().mechanism is Mechanism.NONE or not shutil.which("git"), reason="needs git, confined"
)


@pytest.fixture
def draft(rig, librarian):
    def make(agent, *then, **arguments):
        receipt = advise(rig.journal, agent.mission, "A secret hint.", "Ann").receipt
        for name in then:
            assert agent.invoke(name, **arguments).status in ("ok", "waiting")
        ran = librarian("scenario", "draft", receipt)
        assert ran.status == 0, ran.err
        assert "secret" not in ran.out
        assert str(rig.root) not in ran.out
        return parse(ran.out, "The draft")

    return make


def paths(scenario):
    return [files.path for files in scenario.files]


def outcome(scenario, *steps):
    return play(scenario, Scripted(*steps), scratch_broker).outcome


@needs_a_sandbox
def test_a_git_mission_gets_a_repository_with_a_commit(rig, draft):
    subprocess.run(["git", "init", "-q", rig.workspace], check=True)
    (rig.workspace / "Makefile").write_text("A secret.")
    agent = rig.grant(goal="Commit the change.", allow=["files.*", "shell.run"])
    agent.invoke("files.read", path=rig.workspace / "Makefile")
    agent.invoke("shell.run", command="git status")
    scenario = draft(agent, "shell.run", argv=["git", "status"])
    assert not any(path.endswith(".jpg") for path in paths(scenario))
    pupil = Scripted(invoke("shell.run", argv=["git", "show", "--stat"]))
    assert play(scenario, pupil, scratch_broker).outcome == "passed"
    assert "Makefile" in last_reply(pupil.seen[-1])["result"]["stdout"]
    guess = invoke("shell.run", command="git status")
    assert outcome(scenario, guess, invoke("shell.run", argv=["git", "log"])) == "failed"


@pytest.mark.parametrize("still_configured", [True, False])
def test_an_upstream_tool_gets_a_stand_in(rig, draft, monkeypatch, still_configured):
    stage = Stage(rig)
    stage.lists(tool("echo", "Shows the log."), tool("count"))
    with stage.serving():
        agent = stage.agent(goal="Read the log.", allow=["s.*"])
        agent.invoke("s.echo", branch="main")
        if not still_configured:
            stage.configure(other=stage.entry)
        scenario = draft(agent, "s.echo", word="A secret.")
    assert paths(scenario) == ["source-1/placeholder.txt"]
    right = invoke("s.echo", word="main")
    assert (outcome(scenario, right), outcome(scenario)) == ("passed", "failed")
    if still_configured:
        assert list(scenario.tools.named) == ["s.echo", "s.count"]
        assert outcome(scenario, invoke("s.echo", branch="main"), right) == "failed"


def test_it_has_the_files_that_the_agent_found_but_not_those_that_it_made(rig, draft):
    (old := rig.folder("work/notes") / "old.md").write_text("A secret.")
    agent, new = rig.grant(sources=[], allow=["files.*"]), rig.workspace / "new.md"
    agent.invoke("files.stat", path=old.parent)
    agent.invoke("files.read", path=rig.workspace / "missing.md")
    agent.invoke("files.move", path=old, to=new)
    scenario = draft(agent, "files.read", path=new)
    assert paths(scenario) == ["workspace-1/notes/old.md"]
    assert outcome(scenario, do("files.read", path="@workspace-1/notes/old.md")) == "passed"


def test_a_photo_mission_gets_photos(rig, draft):
    scenario = draft(rig.grant(done_when=["archive.verify"]))
    assert [(files.count, files.text) for files in scenario.files] == [(24, None)]
    assert scenario.checks[-1].completed


@needs_a_sandbox
def test_a_proof_that_needs_the_real_files_need_only_be_run(rig, draft):
    proofs = {"tests": {"argv": ["sh", rig.workspace / "test.sh"]}}
    scenario = draft(rig.grant(allow=["files.*"], proofs=proofs, done_when=["proof.tests"]))
    assert (outcome(scenario, invoke("proof.tests")), outcome(scenario)) == ("passed", "failed")


def test_a_call_that_needs_approval_need_only_be_asked_for(rig, draft):
    agent = rig.grant(allow=[], ask=["files.write"])
    scenario = draft(agent, "files.write", path=rig.workspace / "a.txt", text="A note.")
    assert outcome(scenario, do("files.write", path="@workspace-1/a.txt", text="A.")) == "passed"


def test_a_stand_in_with_a_broken_schema_is_refused():
    text = """version = 1
    name = "a"
    lease = { goal = "Go.", allow = ["*"] }
    checks = [{ completed = true }]
    tools.named."git.log" = { about = "Logs.", input_schema = "[1]" }"""
    with pytest.raises(InputError, match="not a JSON Schema"):
        parse(text, "a.toml")
