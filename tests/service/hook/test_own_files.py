import json

import pytest

from fractal_librarian.service.hook.decision import clear

PROJECT = "claude/projects/-work"


@pytest.fixture
def ask(rig):
    def run(agent, tool, path="", **given):
        full = str(rig.outside / path)
        sent = {
            "transcript_path": f"{rig.outside}/{PROJECT}/s1.jsonl",
            "scratchpad_dir": f"{rig.outside}/tmp/s1/scratchpad",
            "cwd": str(rig.workspace),
            "tool_name": tool,
            "tool_input": {"file_path": full, "path": full, "content": "x", "pattern": "x"} | given,
        }
        answer = clear(rig.journal, agent.token, json.dumps(sent).encode())
        said = answer["hookSpecificOutput"]
        verdict = "halt" if "stopReason" in answer else said["permissionDecision"]
        return verdict, said["permissionDecisionReason"]

    return run


@pytest.mark.parametrize(
    ("tool", "path", "expected"),
    [
        ("Write", "claude/plans/p.md", "allow"),
        ("Grep", "claude/plans", "deny"),
        ("Read", f"{PROJECT}/s1/tool-results/b1.txt", "allow"),
        ("Grep", f"{PROJECT}/s1/tool-results/b1.txt", "allow"),
        ("Read", f"{PROJECT}/s2/tool-results/b1.txt", "deny"),
        ("Read", f"{PROJECT}/memory/MEMORY.md", "allow"),
        ("Write", f"{PROJECT}/memory/MEMORY.md", "deny"),
        ("Read", "claude/projects/-other/memory/MEMORY.md", "deny"),
        ("Write", "tmp/s1/scratchpad/try.py", "allow"),
        ("Read", "tmp/s1/tasks/b1.output", "allow"),
        ("StructuredOutput", "", "allow"),
        ("TaskStop", "", "allow"),
        ("Read", f"{PROJECT}/s2.jsonl", "halt"),
        ("Write", "claude/settings.json", "halt"),
        ("Write", "claude/plans/../CLAUDE.md", "halt"),
        ("Write", "claude/plans/link.md", "halt"),
    ],
)
def test_only_the_conversations_own_files_are_free(rig, ask, tool, path, expected):
    (rig.folder("outside/claude/plans") / "link.md").symlink_to(rig.outside / "other.md")
    assert ask(rig.grant(), tool, path)[0] == expected


def test_the_plans_of_other_conversations_are_not_read_or_overwritten(rig, ask):
    plans, agent = rig.folder("outside/claude/plans"), rig.grant(stop={"repeated_refusals": 0})
    own, others = ["red-fox", "red-fox-agent-a1", "blue-owl"], ["red", "old-elk", "old-elk-agent-a"]
    for name in own + others:
        (plans / f"{name}.md").write_text("A plan.")
    assert ask(agent, "Read", "claude/plans/red-fox.md")[0] == "deny"
    claimed = {"slug": "old-elk", "attachment": {"planFilePath": f"{plans}/old-elk.md"}}
    entries = [
        {"type": "assistant", "message": {"content": [{"type": "tool_use", "input": claimed}]}},
        {"type": "user", "slug": "red-fox"},
        {"attachment": {"type": "plan_mode", "planFilePath": f"{plans}/blue-owl.md"}},
    ]
    lines = [*map(json.dumps, entries), '{"slug": "cut sh']
    (rig.folder(f"outside/{PROJECT}") / "s1.jsonl").write_text("\n".join(lines))
    for tool in ("Read", "Write"):
        verdicts = [ask(agent, tool, f"claude/plans/{name}.md")[0] for name in own + others]
        assert verdicts == ["allow"] * 3 + ["deny"] * 3
    assert ask(rig.grant(allow=["runtime.plan"]), "Read", "claude/plans/old-elk.md")[0] == "allow"


def test_the_lease_decides_on_them_by_name_and_by_its_roots(rig, ask):
    memory, plan = f"{PROJECT}/memory/MEMORY.md", "claude/plans/p.md"
    assert ask(rig.grant(allow=["runtime.memory"]), "Write", memory)[0] == "allow"
    assert ask(rig.grant(deny=["runtime.plan"]), "Write", plan)[0] == "deny"
    assert ask(rig.grant(sources=[rig.outside]), "Write", plan)[0] == "deny"


@pytest.mark.parametrize("allow", ["shell.run", "files.*"])
def test_a_denied_shell_points_to_shell_run_only_if_that_is_offered(rig, ask, allow):
    verdict, reason = ask(rig.grant(allow=[allow]), "Bash", command="ls")
    assert (verdict, '{"name":"shell.run"' in reason) == ("deny", allow == "shell.run")
