import json
import os
import socket
import subprocess
import sys

import pytest

from fractal_librarian import Done, Effect, Proof, capability
from fractal_librarian.lease import operator_actions
from fractal_librarian.service.hook import command
from fractal_librarian.service.hook.decision import clear


def payload(cwd, tool, **given):
    sent = {
        "session_id": "abc123",
        "transcript_path": "/home/user/.claude/projects/p/transcript.jsonl",
        "cwd": cwd,
        "permission_mode": "default",
        "hook_event_name": "PreToolUse",
        "tool_name": tool,
        "tool_input": given,
        "tool_use_id": "toolu_01ABC123",
    }
    return json.dumps(sent, default=os.fspath)


def verdict(answer):
    decision = answer["hookSpecificOutput"]["permissionDecision"]
    return "halt" if answer.get("continue") is False and decision == "deny" else decision


@pytest.fixture
def ask(rig):
    def run(agent, tool, **given):
        sent = payload(rig.workspace, tool, **given).encode()
        return verdict(clear(rig.journal, agent.token, sent))

    return run


def hook(rig, sent, **env):
    inherited = {k: v for k, v in rig.env.items() if k not in ("LIBRARIAN_URL", "LIBRARIAN_TOKEN")}
    words = [sys.executable, "-X", "importtime", "-m", "fractal_librarian", "hook"]
    ran = subprocess.run(
        words, input=sent, env=inherited | env, text=True, capture_output=True, check=True
    )
    return verdict(json.loads(ran.stdout)), ran.stderr


EDIT = {"old_string": "a", "new_string": "b"}
# The fields are those of sdk-tools.d.ts in the Agent SDK. MultiEdit and LS are older tools.
CASES = [
    ("Read", {"file_path": "../photos/a.txt"}, "allow"),
    ("Read", {"file_path": "../outside/a.txt"}, "halt"),
    ("Read", {"file_path": "link/a.txt"}, "halt"),
    ("Read", {"file_path": "~/a.txt"}, "halt"),
    ("Read", {"file_path": 7}, "deny"),
    ("Write", {"file_path": "new.txt", "content": "x"}, "allow"),
    ("Write", {"file_path": "../archive/new.txt", "content": "x"}, "allow"),
    ("Write", {"file_path": "../archive/a.txt", "content": "x"}, "deny"),
    ("Write", {"file_path": "../archive/a.txt ", "content": "x"}, "deny"),
    ("Write", {"file_path": "../photos/new.txt", "content": "x"}, "deny"),
    ("Edit", {"file_path": "a.txt", **EDIT}, "allow"),
    ("Edit", {"file_path": "hard.txt", **EDIT}, "deny"),
    ("MultiEdit", {"file_path": "../archive/a.txt", "edits": [EDIT]}, "deny"),
    ("NotebookEdit", {"notebook_path": "../photos/n.ipynb", "new_source": "x"}, "deny"),
    ("Glob", {"pattern": "**/*.{ts,js}"}, "allow"),
    ("Glob", {"pattern": "../outside/*"}, "halt"),
    ("Glob", {"pattern": "{src,../outside}/*"}, "halt"),
    ("Glob", {"pattern": "*/../../*"}, "deny"),
    ("Grep", {"pattern": "TODO.*fix", "glob": "*.ts", "output_mode": "content"}, "allow"),
    ("Grep", {"pattern": "x", "path": "../outside", "-i": True, "head_limit": 5}, "halt"),
    ("Glob", {"pattern": "*.txt", "path": "../outside"}, "halt"),
    ("Read", {"file_path": "../photos/a.txt", "offset": 1, "limit": 5}, "allow"),
    ("NotebookEdit", {"notebook_path": "n.ipynb", "cell_id": "c", "new_source": "x"}, "allow"),
    ("Monitor", {"description": "Watch", "timeout_ms": 1000, "command": "tail -f a"}, "deny"),
    ("EnterWorktree", {"path": "../outside"}, "deny"),
    ("LS", {"path": "../outside"}, "halt"),
    ("Bash", {"command": "npm test", "description": "Run test suite"}, "deny"),
    ("WebSearch", {"query": "dates"}, "deny"),
    ("TodoWrite", {"todos": []}, "allow"),
]


@pytest.mark.parametrize(("tool", "given", "expected"), CASES)
def test_tools_are_judged_by_the_roots(rig, ask, tool, given, expected):
    for folder in (rig.source, rig.destination, rig.workspace):
        (folder / "a.txt").write_text("a")
    (rig.workspace / "link").symlink_to(rig.outside)
    (rig.workspace / "hard.txt").hardlink_to(rig.source / "a.txt")
    assert ask(rig.grant(), tool, **given) == expected


def test_unbound_tools_pass_only_where_the_lease_names_them(rig, ask):
    shell = {"unconfined": True}
    assert ask(rig.grant(shell=shell), "Bash", command="ls") == "allow"
    assert ask(rig.grant(shell=shell, allow=["files.*"]), "Bash", command="ls") == "deny"
    assert ask(rig.grant(allow=["runtime.WebSearch"]), "WebSearch", query="x") == "allow"


def test_a_search_may_not_descend_into_our_state(rig, ask):
    agent = rig.grant(sources=[rig.root], destinations=[], workspaces=[])
    assert ask(agent, "Grep", pattern="x", path=rig.root) == "deny"
    assert ask(agent, "Grep", pattern="x", path=rig.source) == "allow"


def test_bytes_count_against_the_budget(rig, ask):
    agent = rig.grant(budget={"bytes_written": 10})
    (rig.workspace / "a").write_text("aaaaaa")
    assert ask(agent, "Edit", file_path="a", replace_all=True, **EDIT) == "allow"
    assert ask(agent, "Write", file_path="b", content="12345") == "halt"
    assert agent.state.bytes_written == 6


def test_an_approval_clears_one_call(rig, ask):
    agent = rig.grant(ask=["files.write"])
    assert ask(agent, "Write", file_path="a", content="x") == "deny"
    operator_actions.approve(rig.journal, agent.mission)
    assert [ask(agent, "Write", file_path="a", content="x") for _ in "12"] == ["allow", "deny"]


def test_a_loop_halts_the_agent_but_not_the_brokers_tools(rig, ask):
    agent = rig.grant()
    tries = [ask(agent, "Bash", command="ls", description=words) for words in "abc"]
    assert tries == ["deny", "deny", "halt"]
    assert ask(agent, "Read", file_path="a") == "halt"
    assert ask(agent, "mcp__librarian__invoke", name="mission.status") == "allow"


def test_a_cleared_write_is_marked_and_outdates_proofs(rig, ask):
    @capability("test.prove", effect=Effect.CHECK)
    def prove() -> Done[dict[str, int]]:
        """Pass."""
        return Done({}, proof=Proof(passed=True))

    rig.offer(prove)
    agent = rig.grant()
    agent.invoke("test.prove")
    ask(agent, "Read", file_path="a")
    assert agent.state.proofs
    ask(agent, "Write", file_path="a", content="x")
    assert not agent.state.proofs
    with rig.journal.reading() as reader:
        reply = reader.entry(agent.state.last_change).fact
        assert reply.runtime == reader.entry(reply.call).fact.runtime == "Write"


@pytest.mark.parametrize("sent", [b"", b"[]", b"\xff", b'{"tool_name": "Read"}'])
def test_bad_input_denies(rig, sent):
    assert verdict(clear(rig.journal, rig.grant().token, sent)) == "deny"


def test_through_the_server_nothing_heavy_loads(rig, url):
    sent = payload(rig.workspace, "Read", file_path="a")
    said, imports = hook(rig, sent, LIBRARIAN_URL=url, LIBRARIAN_TOKEN=rig.grant().token)
    assert said == "allow"
    assert "pydantic" not in imports
    assert hook(rig, sent, LIBRARIAN_URL=url, LIBRARIAN_TOKEN="wrong")[0] == "deny"
    assert not rig.hook_processes()


def test_a_path_that_leads_elsewhere_for_the_runtime_is_denied(rig, ask, monkeypatch):
    monkeypatch.chdir(rig.workspace)
    (rig.workspace / "here").symlink_to("/proc/self/cwd")
    (rig.workspace / "further").symlink_to("../work/here")
    for path in ("/proc/self/cwd/a", "/proc/thread-self/cwd/a", "here/a", "further/a"):
        assert ask(rig.grant(), "Read", file_path=path) == "deny"


def test_a_silent_server_denies(rig, monkeypatch, capsys):
    (sent := rig.root / "payload").write_text(payload(rig.workspace, "Read", file_path="a"))
    with socket.create_server(("127.0.0.1", 0)) as silent, sent.open() as stdin:
        monkeypatch.setenv("LIBRARIAN_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("LIBRARIAN_TOKEN", rig.grant().token)
        monkeypatch.setattr(command, "TIMEOUT_SECONDS", 0.2)
        monkeypatch.setattr(sys, "stdin", stdin)
        command.run([])
    assert verdict(json.loads(capsys.readouterr().out)) == "deny"


def test_a_declined_call_is_denied_with_the_reason(rig):
    agent = rig.grant(ask=["files.write"])
    sent = payload(rig.workspace, "Write", file_path=rig.workspace / "a", content="x").encode()
    clear(rig.journal, agent.token, sent)
    operator_actions.decline(rig.journal, agent.mission, None, "Wrong folder.")
    answer = clear(rig.journal, agent.token, sent)
    assert verdict(answer) == "deny"
    assert "Wrong folder. Do not send this call again." in str(answer)


def test_a_revoked_token_clears_nothing_learns_nothing_and_records_nothing(rig, ask):
    agent = rig.grant()
    operator_actions.revoke(rig.journal, agent.mission)
    with rig.journal.reading() as reader:
        head = reader.head()
    assert ask(agent, "Read", file_path=rig.source / "a") == ask(agent, "TodoWrite") == "halt"
    opening = str(clear(rig.journal, agent.token, b'{"hook_event_name": "SessionStart"}'))
    assert "revoked" in opening
    assert str(rig.source) not in opening
    with rig.journal.reading() as reader:
        assert reader.head() == head
