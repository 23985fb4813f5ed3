import json

import pytest

from fractal_librarian.base.errors import InputError
from fractal_librarian.upstreams.configuration import (
    RESERVED,
    mark_trusted,
    read_configuration,
    read_trusted,
)


@pytest.fixture
def read(tmp_path):
    def servers(given):
        text = given if isinstance(given, str) else json.dumps({"mcpServers": given})
        (tmp_path / "mcp.json").write_text(text, encoding="utf-8-sig")
        return read_configuration(tmp_path / "mcp.json").servers

    return servers


def test_an_editors_file_is_read_with_its_comments_and_variables(read, monkeypatch):
    monkeypatch.setenv("SHELF", "top")
    servers = read("""{ // mine
      "servers": { /* two */
        "My notes": {"command": "n", "args": ["${env:SHELF}", "${NO_SUCH:-a,]}", 80,], "x": 1},
        "web": {"type": "sse", "url": "http://localhost/a//b", "headers": {"K": "${NO_SUCH}"}},
      }}""")
    assert servers["My_notes"].args == ("top", "a,]", "80")
    web = servers["web"]
    assert (web.kind, web.url, web.unset) == ("sse", "http://localhost/a//b", ["NO_SUCH"])


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("[]", "no mcpServers"),
        ('{\n"mcpServers": }', "line 2"),
        ('{"servers": {"a": {"command": "x"}}, "servers": {}}', "twice"),
    ],
)
def test_a_mistake_is_named(read, given, said):
    with pytest.raises(InputError, match=said):
        read(given)


def test_every_built_in_prefix_is_reserved(rig):
    assert {found.name.partition(".")[0] for found in rig.broker.catalogue} <= RESERVED


def test_a_variable_that_is_null_is_left_out(read):
    assert read({"a": {"command": "x", "env": {"A": None, "B": 1}}})["a"].env == {"B": "1"}


def test_keys_without_effect_are_collected_once(read, tmp_path):
    local = {"command": "x", "timeout": 5, "headers": {}, "disabledTools": [], "cwd": None}
    web = {"url": "http://localhost", "httpUrl": "http://localhost/b", "timeout": 9, "env": {}}
    read({"a": local, "b": web})
    ignored = read_configuration(tmp_path / "mcp.json").ignored
    assert ignored == ("env", "headers", "httpUrl", "timeout")


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ('"a": {"command": "x"}, "a": {"command": "y"}', "twice"),
        ('"a": {"command": "x", "env": {"A": "1", "A": "2"}}', "twice"),
        ('"shell": {"command": "x"}', "Rename it"),
        ('"good.": {"command": "y"}', "Rename it"),
        ('"a": null', '"command"'),
        ('"a": {}', '"command"'),
        ('"a": {"command": "x", "args": "-v"}', "args"),
        ('"a": {"command": "x", "args": ["-v", null]}', "args"),
        ('"a": {"url": "localhost:80"}', "http://"),
        ('"a": {"url": "http://[::1"}', "http://"),
        ('"a": {"command": "x", "envFile": "gone.env"}', "envFile"),
        ('"a": {"command": "x", "args": ["${input:api-key}"]}', "INPUT_API_KEY"),
    ],
)
def test_a_bad_entry_costs_only_itself(read, entry, said):
    good, bad = read('{"mcpServers": {"good": {"command": "x"}, ' + entry + "}}").values()
    assert (good.name, good.command, good.problem) == ("good", "x", "")
    assert said in bad.problem


def test_vs_codes_variables_inputs_and_env_file_are_filled_in(read, tmp_path, monkeypatch):
    monkeypatch.setenv("INPUT_DB_PIN", "open sesame")
    (tmp_path / ".env").write_bytes(b"\xef\xbb\xbfexport A='one two'\r\n# note\r\nB=file\r\n")
    entry = {
        "command": "bin${/}x${pathSeparator}y",
        "args": ["${input:db-pin}", "${input:port}"],
        "envFile": "${workspaceFolder}/.env",
        "env": {"B": "entry"},
    }
    inputs = [{"id": "db-pin", "password": True}, {"id": "port", "default": "81"}]
    server = read(json.dumps({"inputs": inputs, "servers": {"a": entry}}))["a"]
    assert (server.command, server.args) == ("bin/x/y", ("open sesame", "81"))
    assert (server.env, server.passwords) == ({"A": "one two", "B": "entry"}, ("open sesame",))


def test_claude_codes_projects_are_found_and_its_history_is_no_change(read, tmp_path):
    projects = {
        "/code/shop": {"mcpServers": {"db": {"command": "pg"}, "docs": {"command": "d"}}},
        "/code/blog": {"mcpServers": {"db": {"command": "lite"}}, "disabledMcpServers": ["db"]},
        "/code/none": {"mcpServers": None},
    }
    digests = set()
    for starts in (1, 2):
        servers = read(json.dumps({"numStartups": starts, "projects": projects}))
        digests.add(read_configuration(tmp_path / "mcp.json").digest)
    assert list(servers) == ["db-shop", "docs", "db-blog"]
    assert (servers["docs"].cwd, servers["db-blog"].off, len(digests)) == ("/code/shop", True, 1)


def test_an_env_file_that_a_mission_can_write_is_not_used_until_trusted(rig):
    file, variables = rig.outside / "mcp.json", rig.workspace / ".env"
    entries = {"a": {"command": "x", "envFile": str(variables)}, "b": {"command": "x"}}
    file.write_text(json.dumps({"mcpServers": entries}))
    rig.grant()
    variables.write_text("NODE_OPTIONS=--require planted.js")
    servers = read_trusted(rig.journal, file).servers
    assert "could have written it" in servers["a"].problem
    assert not servers["b"].problem
    mark_trusted(rig.journal, file)
    assert not read_trusted(rig.journal, file).servers["a"].problem
