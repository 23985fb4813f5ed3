import asyncio
import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import ClientSession, StdioServerParameters, stdio_client

from fractal_librarian import Client
from fractal_librarian.base.toml import parse_json
from fractal_librarian.journal.secret_masking import TOKEN_PREFIX
from fractal_librarian.service.connect.json_edits import edited
from tests.upstreams.stage import Stage


def connect(librarian, agent, project, *more):
    words = ("--mission", agent.mission, "--project", project, "--write", "--json")
    return librarian("connect", "claude-code", *words, *more)


def test_writing_keeps_what_was_there_and_the_hook_works(rig, librarian, url):
    settings = rig.folder("outside/.claude") / "settings.local.json"
    theirs = {"matcher": "Bash", "hooks": [{"type": "command", "command": "true"}]}
    settings.write_text(json.dumps({"model": "m", "hooks": {"PreToolUse": [theirs]}}))
    connect(librarian, rig.grant(), rig.outside, "--url", url)
    agent = rig.grant()
    assert not connect(librarian, agent, rig.outside, "--url", url).err
    assert connect(librarian, agent, rig.outside, "--url", url).json["changed"] == []
    written = json.loads(settings.read_text())
    kept, ours = written["hooks"]["PreToolUse"]
    assert (written["model"], kept, ours["hooks"][0]["onFailure"]) == ("m", theirs, "block")
    token = (rig.home / "tokens" / f"{agent.mission}.claude-code").read_text().strip()
    assert token.startswith(TOKEN_PREFIX)
    assert token not in settings.read_text() + (rig.outside / ".mcp.json").read_text()
    sent = json.dumps({"tool_name": "Read", "tool_input": {"file_path": f"{rig.source}/a"}})
    said = subprocess.check_output(["sh", "-c", ours["hooks"][0]["command"]], input=sent, text=True)
    assert json.loads(said)["hookSpecificOutput"]["permissionDecision"] == "allow"
    assert agent.state.calls == 1


def test_settings_in_the_agents_reach_are_warned_of(rig, librarian):
    assert "lets the agent write" in connect(librarian, rig.grant(), rig.workspace).err


def test_a_broken_file_stops_all_writing(rig, librarian):
    (rig.folder("outside/.claude") / "settings.local.json").write_text("{oops")
    assert connect(librarian, rig.grant(), rig.outside).status == 2
    assert not (rig.outside / ".mcp.json").exists()


def test_the_written_server_answers_a_real_client(rig, librarian):
    agent, path = rig.grant(), rig.outside / "mcp.json"
    path.write_text('{"mcpServers": {"other": {"command": "x"}}}')
    librarian("connect", "mcp-json", "--mission", agent.mission, "--write", path)
    servers = json.loads(path.read_text())["mcpServers"]
    assert servers["other"] == {"command": "x"}
    servers["librarian"]["env"]["LIBRARIAN_SEARCH_MODEL"] = "none"

    async def status():
        server = StdioServerParameters(**servers["librarian"])
        async with stdio_client(server) as streams, ClientSession(*streams) as session:
            await session.initialize()
            return await session.call_tool("invoke", {"name": "mission.status", "arguments": {}})

    assert agent.mission in asyncio.run(status()).content[0].text


def test_the_http_entry_holds_a_working_token(rig, librarian, url):
    ran = librarian("connect", "mcp-json", "--mission", rig.grant().mission, "--url", url)
    token = ran.json["mcpServers"]["librarian"]["headers"]["Authorization"].split()[1]
    assert Client(token, url).invoke("mission.status").ok


COMMENTED = """\
// My servers, {and} "more"
{
\t"servers": {
\t\t"mine": {"url": "http://127.0.0.1:1/a//b", /* keep */ }, // the wiki
\t},
}
"""


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_vs_code_file_keeps_every_line_and_gets_the_entry_under_servers(rig, librarian, ending):
    path = rig.outside / "mcp.json"
    path.write_text(COMMENTED, newline=ending)
    for agent in (rig.grant(), rig.grant()):
        assert not librarian("connect", "mcp-json", "--mission", agent.mission, "--write", path).err
    text = path.read_bytes().decode()
    assert set(COMMENTED.splitlines()) <= set(text.split(ending))
    ((key, servers),) = parse_json(text, "", "").items()
    assert (key, servers.keys()) == ("servers", {"mine", "librarian"})
    assert agent.mission in servers["librarian"]["env"]["LIBRARIAN_TOKEN_FILE"]


def test_a_new_file_for_vs_code_uses_its_key(rig, librarian):
    path = rig.folder("outside/.vscode") / "mcp.json"
    librarian("connect", "mcp-json", "--mission", rig.grant().mission, "--write", path)
    assert list(json.loads(path.read_text())) == ["servers"]


WORDS = st.text('a/*"\\{],: é', max_size=3)
VALUES = st.recursive(
    st.none() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)


@given(VALUES, VALUES, st.sampled_from([None, 2]))
def test_edited_text_parses_as_the_new_value(one, other, indent):
    for old, new in (({"a": one}, {"a": other, "b": one}), ([one], [other, one]), (one, other)):
        text = edited(f"/* x */ {json.dumps(old, indent=indent)} // y\n", old, new)
        assert parse_json(text, "", "") == new


def test_the_entry_offers_the_served_upstreams_but_never_itself(rig, librarian):
    stage = Stage(rig)
    with stage.serving():
        mission = stage.agent().mission
    librarian("connect", "mcp-json", "--mission", mission, "--write", stage.file)
    entry = json.loads(stage.file.read_text())["mcpServers"]["librarian"]
    assert entry["args"][-2:] == ["--mcp-config", str(stage.file)]
    faults = {s["name"]: s["fault"] for s in librarian("upstreams", "--json").json["servers"]}
    assert faults["s"] is None
    assert "itself" in faults["librarian"]
