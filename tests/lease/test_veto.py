import json

import pytest

from fractal_librarian.base.errors import InputError
from fractal_librarian.lease import operator_actions
from fractal_librarian.service.hook.decision import clear
from fractal_librarian.service.wiring import veto_marks_of


@pytest.fixture
def note(rig):
    (rig.workspace / "other").write_text("other")
    (path := rig.workspace / "note").write_text("old")
    return path


@pytest.fixture
def verified(librarian):
    command = ("trace", "first-mutate", "--json", "--mission")
    return lambda agent: librarian(*command, agent.mission).json["verified_first"]


@pytest.mark.parametrize(
    ("first", "given", "passes"),
    [
        ("files.read", "note", True),
        ("files.hash", "note", True),
        ("files.read", "other", False),
        ("files.stat", "note", False),
        ("media.read_metadata", "missing", False),
        ("shell.run", ["diff", "note", "other"], True),
        ("shell.run", ["cat", "note"], True),
        ("shell.run", ["cat", "note", "missing"], False),
        ("shell.run", ["ls"], False),
    ],
)
def test_the_veto_agrees_with_the_verdict(rig, note, verified, first, given, passes):
    agent = rig.grant(veto="on")
    arguments = {"argv": given} if first == "shell.run" else {"path": rig.workspace / given}
    assert agent.invoke(first, **arguments).status in ("ok", "failed")
    assert (agent.invoke("files.write", path=note, text="new").status == "ok") is passes
    assert verified(agent) is passes


@pytest.mark.parametrize("name", ["note", "new"])
def test_the_check_that_next_names_clears_the_veto_and_a_retry_does_not(rig, note, name):
    agent, write = rig.grant(veto="on"), {"path": rig.workspace / name, "text": "new"}
    assert not agent.invoke("mission.check", name="files.write", arguments=write).result["allowed"]
    for _ in range(2):
        denied = agent.invoke("files.write", **write)
        assert denied.error["rule"] == "veto"
    agent.follow(denied)
    assert agent.invoke("files.write", **write).status == "ok"
    assert agent.state.watch is None


def test_a_copy_waits_for_verify_and_classify_is_not_enough(rig):
    (rig.source / "a.txt").write_text("a")
    agent = rig.grant(veto="on")
    agent.invoke("archive.classify", source=rig.source, destination=rig.destination)
    denied = agent.invoke("archive.copy", destination=rig.destination)
    assert "archive.verify" in denied.next
    agent.follow(denied)
    assert agent.invoke("archive.copy", destination=rig.destination).status == "ok"


@pytest.mark.parametrize("terms", [{}, {"veto": "on", "allow": ["files.write"]}])
def test_nothing_is_vetoed_by_default_or_with_nothing_to_check(rig, note, terms):
    assert rig.grant(**terms).invoke("files.write", path=note, text="new").status == "ok"


@pytest.mark.parametrize(("side", "status"), [(0, "denied"), (1, "ok")])
def test_only_the_veto_arm_is_denied(rig, note, monkeypatch, side, status):
    monkeypatch.setattr("secrets.choice", lambda arms: arms[side])
    assert rig.grant(veto="random").invoke("files.write", path=note, text="x").status == status


def test_an_amendment_turns_the_veto_off_and_never_on(rig, note):
    agent = rig.grant(veto="on")
    operator_actions.amend(rig.journal, agent.mission, lambda lease: lease.but(veto="off"))
    assert agent.invoke("files.write", path=note, text="new").status == "ok"
    with pytest.raises(InputError, match="Grant a new mission"):
        operator_actions.amend(rig.journal, agent.mission, lambda lease: lease.but(veto="on"))


def test_a_runtimes_own_tools_count_at_the_hook(rig, note, verified):
    def ask(agent, tool):
        given = {"file_path": str(note), "content": "x"}
        payload = {"tool_name": tool, "tool_input": given, "cwd": str(rig.workspace)}
        return str(clear(rig.journal, agent.token, json.dumps(payload).encode()))

    hasty, careful = rig.grant(veto="on"), rig.grant(veto="on")
    assert "Read the file first" in ask(hasty, "Write")
    ask(careful, "Read")
    assert "The lease allows" in ask(careful, "Write")
    assert (verified(hasty), verified(careful)) == (False, True)


def test_a_change_to_the_tool_table_applies_without_a_restart(rig):
    assert not veto_marks_of("frobnicate", {"id": "7"}, None).needs
    (rig.home / "tools.toml").write_text('[tools]\nmutate = ["frobnicate"]\n')
    assert veto_marks_of("frobnicate", {"id": "7"}, None).needs
