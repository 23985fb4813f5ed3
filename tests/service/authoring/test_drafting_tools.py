"""`lease draft --allow` writes the bindings of the named tools only, fitted to the roots."""

import tomllib

import pytest

from tests.upstreams.stage import Stage, tool

SCHEMA = {"properties": {"path": {"type": "string"}, "note": {"type": "string"}}}


@pytest.fixture(autouse=True)
def listed(rig):
    stage = Stage(rig)
    reads = tool("get", inputSchema=SCHEMA, annotations={"readOnlyHint": True})
    stage.lists(reads, tool("put", inputSchema=SCHEMA), tool("other"))
    with stage.serving():
        assert stage.offers("s.get")


@pytest.mark.parametrize(("kind", "access"), [("destination", "create"), ("workspace", "write")])
def test_a_draft_binds_only_its_tools_and_checks_clean(rig, librarian, kind, access):
    root, file = getattr(rig, kind), rig.root / "lease.toml"
    file.write_text(librarian("lease", "draft", "--allow", "s.get", "s.put", f"--{kind}", root).out)
    assert tomllib.loads(file.read_text())["bind"] == {
        "s.get": {"path": "read", "note": "text"},
        "s.put": {"path": access, "note": "text"},
    }
    checked = librarian("lease", "check", file, "--json").json
    assert (checked["ok"], checked["warnings"]) == (True, [])


def test_a_draft_names_what_cannot_work(rig, librarian):
    draft = librarian("lease", "draft", "--allow", "s.put", "--source", rig.source).out
    assert 'path = "write"  # DENIED without a workspace' in draft
    assert "Did you mean s.put?" in librarian("lease", "draft", "--allow", "s.putt").err
