import os
import threading
from itertools import permutations

import pytest

from fractal_librarian.broker.replies import Done
from fractal_librarian.upstreams.bindings import propose
from fractal_librarian.upstreams.client import UpstreamTool
from tests.rig import Agent
from tests.upstreams.linked import offer

TEXT = {"type": "string"}
FIELDS = {
    "path": TEXT,
    "content": TEXT,
    "order": {"enum": ["name", "size"]},
    "options": {"type": "object", "properties": {"path": TEXT}},
    "extraFiles": {"type": "array", "items": TEXT},
    "env": {"type": "object", "additionalProperties": TEXT},
}
TOOL = UpstreamTool(name="do", description="Do a thing.", input_schema={"properties": FIELDS})


@pytest.fixture
def bound(rig):
    def grant(lines, tool=TOOL, run=lambda _, arguments, __: Done(arguments), **terms):
        offer(rig, "fs", [tool], run)
        return rig.grant(bind={"fs.*": lines}, **terms)

    return grant


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"content": "x"}, "content"),
        ({"options": {"path": "/x"}}, "options.path"),
        ({"extraFiles": ["/x"]}, "extraFiles"),
        ({"env": {"A": "x"}}, "env.(key), env.A"),
    ],
)
def test_an_unbound_string_denies_wherever_it_is(bound, arguments, named):
    error = bound({"path": "text"}).invoke("fs.do", **arguments).error
    assert error["message"] == f"The lease has no binding that allows {named}."


def test_the_server_gets_the_path_that_was_judged(rig, bound):
    (rig.workspace / "link").symlink_to(rig.source)
    reply = bound({"path": "read"}).invoke("fs.do", path=f"{rig.workspace}/x/../link/a")
    assert reply.result == {"path": f"{rig.source}/a"}


def delete(_, arguments, __):
    os.unlink(arguments["path"])
    return Done({})


def test_a_tool_that_deletes_a_link_leaves_its_target_and_the_link_is_tracked(rig, bound):
    (target := rig.workspace / "target").write_text("kept")
    (link := rig.workspace / "link").symlink_to(target)
    agent = bound({"path": "write"}, run=delete)
    assert agent.invoke("fs.do", path=link).status == "ok"
    assert (link.is_symlink(), target.read_text()) == (False, "kept")
    with rig.broker.snapshots.open(agent.mission) as store:
        assert [edit.path for edit in store.history() if edit.after is None] == [str(link)]


@pytest.mark.parametrize(("link_in", "target_in"), [*permutations(["workspace", "source"])])
def test_a_link_is_changed_only_if_both_its_ends_may_be(rig, bound, link_in, target_in):
    (target := getattr(rig, target_in) / "target").write_text("kept")
    (link := getattr(rig, link_in) / "link").symlink_to(target)
    reply = bound({"path": "write"}, run=delete).invoke("fs.do", path=link)
    assert (reply.error["rule"], link.read_text()) == ("sources", "kept")


def test_a_link_outside_the_roots_stands_for_its_target(rig, bound, tmp_path):
    (link := tmp_path / "project").symlink_to(rig.workspace)
    assert bound({"path": "write"}).invoke("fs.do", path=link).result["path"] == str(rig.workspace)


def test_an_enum_needs_no_binding_but_a_list_narrows_it(bound):
    assert bound({}).invoke("fs.do", order="size").status == "ok"
    assert (
        "only 'name'" in bound({"order": ["name"]}).invoke("fs.do", order="size").error["message"]
    )


def test_no_pattern_turns_a_path_into_text(rig, bound):
    bound({})
    lines = {"fs.*": {"path": "write"}, "fs.do": {"*": "text"}}
    for arguments in ({"path": rig.source / "a"}, {"options": {"path": rig.source / "a"}}):
        arguments.setdefault("path", rig.workspace / "a")
        assert rig.grant(bind=lines).invoke("fs.do", **arguments).error["rule"] == "sources"


def test_the_most_specific_tool_pattern_wins(rig, bound):
    bound({})
    agent = rig.grant(bind={"fs.do": {"path": "read"}, "fs.*": {"path": "write"}})
    assert agent.invoke("fs.do", path=rig.source).status == "ok"


def test_free_form_keys_can_be_paths(rig, bound):
    agent = bound({"env.(key)": "write", "env.*": "text"})
    assert agent.invoke("fs.do", env={f"{rig.workspace}/a": "x"}).status == "ok"
    assert agent.invoke("fs.do", env={f"{rig.source}/a": "x"}).error["rule"] == "sources"


def test_create_overwrites_only_in_a_workspace(rig, bound):
    agent = bound({"path": "create"})
    for folder in (rig.destination, rig.workspace):
        (folder / "old").write_text("kept")
    assert agent.invoke("fs.do", path=rig.destination / "new").status == "ok"
    assert agent.invoke("fs.do", path=rig.workspace / "old").status == "ok"
    assert agent.invoke("fs.do", path=rig.destination / "old").error["rule"] == "destinations"


def test_two_calls_cannot_create_one_file_at_once(rig, bound):
    began, may_end = threading.Event(), threading.Event()

    def slow(*_):
        began.set()
        return Done({"ended": may_end.wait(30)})

    agent, path = bound({"path": "create", "content": "text"}, run=slow), rig.destination / "a"
    first = threading.Thread(target=lambda: agent.invoke("fs.do", path=path, content="one"))
    first.start()
    began.wait(30)
    second = agent.start("fs.do", path=path, content="two")
    may_end.set()
    first.join()
    assert second.error["rule"] == "destinations"


def test_a_hard_link_is_not_written_through(rig, bound):
    (rig.source / "a").write_text("kept")
    os.link(rig.source / "a", rig.workspace / "a")
    assert bound({"path": "write"}).invoke("fs.do", path=rig.workspace / "a").status == "denied"


def test_a_folder_that_holds_our_state_is_not_handed_over(rig, bound):
    agent = bound({"path": "read"}, sources=[rig.root], destinations=[], workspaces=[])
    assert agent.invoke("fs.do", path=rig.root).error["rule"] == "roots"
    assert agent.invoke("fs.do", path=rig.source).status == "ok"


def test_a_default_path_is_judged_too(rig, bound):
    def omitting(default):
        schema = {"properties": {"path": {**TEXT, "default": str(default)}}}
        return bound({"path": "read"}, TOOL.but(input_schema=schema)).invoke("fs.do")

    assert omitting(rig.source).result == {"path": str(rig.source)}
    assert omitting(rig.outside).status == "stopped"
    assert "path: must be a full path" in omitting(".").error["message"]


def test_a_proposal_covers_every_free_string():
    paths = dict.fromkeys(["path", "options.path", "extraFiles"], "write")
    assert propose(TOOL) == paths | dict.fromkeys(["content", "env.(key)", "env.*"], "text")
    assert propose(TOOL.but(read_only_hint=True))["path"] == "read"
    assert propose(TOOL.but(via=("far",)))["path"] == "text"


def test_the_lease_states_an_upstreams_effect_and_never_a_built_ins(rig, bound):
    agent = bound({"path": "read"}, effects={"*": "mutate", "fs.do": "read"})
    seen = agent.send("inspect", {"name": "fs.do"}).result
    assert (seen["effect"], seen["bindings"]["path"]) == ("read", "a path to read")
    assert seen["bindings"]["content"].startswith("not bound")
    assert agent.send("discover", {"query": "fs.do thing"}).result["matches"][0]["effect"] == "read"
    replies = agent.invoke("fs.do"), agent.invoke("files.list", path=rig.source)
    with rig.journal.reading() as reader:
        assert [reader.resolve(r.receipt, None).fact.effect for r in replies] == ["read", "read"]


def test_settings_are_frozen_at_grant_and_the_lease_wins(rig, bound, librarian):
    bound({})
    settings, file = rig.home / "settings.toml", rig.root / "lease.toml"
    settings.write_text(
        '[bind."fs.do"]\ncontent = "text"\npath = "read"\n[effects]\n"fs.*" = "read"'
    )
    file.write_text('name = "a"\ngoal = "b"\nallow = ["fs.*"]\n[bind."fs.*"]\ncontent = ["yes"]')
    assert librarian("lease", "check", file, "--json").json["lease"]["effects"] == {"fs.*": "read"}
    agent = Agent(rig.broker, **librarian("lease", "grant", file, "--json").json)
    settings.unlink()
    seen = agent.send("inspect", {"name": "fs.do"}).result["bindings"]
    assert (seen["path"], seen["content"]) == ("a path to read", "only 'yes'")


def test_a_bound_path_may_not_reach_a_hidden_or_read_only_file(rig, bound):
    (rig.folder("work/app") / ".env").touch()
    (rig.folder("work/lib/tests") / "t.py").touch()
    terms = {"hidden": [".env"], "read_only": ["tests/"]}
    for access, name, rule in (
        ("read", "app/.env", "hidden"),
        ("read", "app", "hidden"),
        ("read", "lib", None),
        ("write", "lib", "read_only"),
        ("create", "lib/tests/new.py", "read_only"),
    ):
        reply = bound({"path": access}, **terms).invoke("fs.do", path=rig.workspace / name)
        assert (reply.error or {}).get("rule") == rule
