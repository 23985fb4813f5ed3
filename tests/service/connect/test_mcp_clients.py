import asyncio
import json
import subprocess

from mcp import ClientSession, StdioServerParameters, stdio_client

from fractal_librarian import Client
from fractal_librarian.journal.secret_masking import TOKEN_PREFIX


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
