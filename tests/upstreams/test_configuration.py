import json

import pytest

from fractal_librarian.base.errors import InputError
from fractal_librarian.upstreams.configuration import RESERVED, read_configuration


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
        ('{"servers": {"a": {"command": "x"}, "a": {"command": "y"}}}', "twice"),
        ({"mentor": {"command": "x"}}, "Rename it"),
        ({"a": {}}, '"command"'),
        ({"a": {"command": "x", "args": "-v"}}, "args"),
        ({"a": {"url": "localhost:80"}}, "http://"),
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
