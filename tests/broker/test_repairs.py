import json

import pytest

from fractal_librarian import Effect, capability
from fractal_librarian.lease.facts import Called
from fractal_librarian.upstreams.client import UpstreamTool
from tests.upstreams.linked import offer


def recorded(rig):
    with rig.journal.reading() as reader:
        return [(entry.fact, reader.body(entry.seq)) for entry in reader.entries(kinds=[Called])]


def named(name, arguments):
    return {"name": name, "arguments": arguments}


@pytest.mark.parametrize(
    "misspell",
    [
        lambda name, given: {"tool": name, "arguments": given},
        lambda name, given: named("invoke", named(name, given)),
        lambda name, given: named("invoke", json.dumps(named("invoke", named(name, given)))),
        lambda name, given: named(name, named(name, given)),
        lambda name, given: named(name, {"arguments": given}),
        lambda name, given: named(f"{name}<|channel|>commentary", given),
        lambda name, given: named(f"`{name}()`", given),
        lambda name, given: {"tool": "functions.invoke<|call|>", "arguments": named(name, given)},
    ],
)
def test_a_repaired_call_is_decided_and_recorded_as_the_plain_one(rig, misspell):
    agent, where = rig.grant(allow=["files.list"]), {"path": str(rig.workspace)}
    plain = agent.invoke("files.list", **where)
    assert agent.send("invoke", misspell("files.list", where)).result == plain.result
    (plain_fact, plain_body), (fact, body) = recorded(rig)
    assert body.pop("repairs")
    assert (fact, body) == (plain_fact, plain_body)
    write = misspell("files.write", {"path": str(rig.workspace / "a"), "text": "x"})
    assert agent.send("invoke", write).status == "denied"
    assert not list(rig.workspace.iterdir())


def test_a_search_is_unwrapped_but_never_becomes_an_invoke(rig):
    agent = rig.grant()
    assert agent.send("invoke", named("discover", {"query": "read a file"})).result["matches"]
    write = named("files.write", {"path": rig.workspace / "a", "text": "x"})
    for operation in ("discover", "inspect"):
        assert agent.send(operation, named("invoke", write)).status == "invalid"
    assert not list(rig.workspace.iterdir())


def test_what_is_not_plainly_a_mistake_is_left_alone(rig):
    @capability("functions.invoke", effect=Effect.READ)
    def run(name: str, arguments: dict[str, str]) -> dict[str, str]:
        """Run a cloud function."""
        return {"ran": name}

    rig.offer(run)
    agent = rig.grant()
    for name in ("functions.invoke", "functions.invoke<|call|>"):
        assert agent.invoke(name, name="files.list", arguments={}).result == {"ran": "files.list"}
    assert agent.invoke("files.list or files.read").error["code"] == "unknown_name"


def test_an_example_with_placeholders_is_refused_and_names_them(rig):
    agent = rig.grant()
    example = agent.send("inspect", {"name": "files.write"}).result["example"]
    assert agent.send("invoke", example).error["missing"] == ["path", "text"]
    half = agent.invoke("files.write", **example["arguments"] | {"text": "Plums."})
    assert (half.status, half.error["missing"]) == ("invalid", ["path"])
    assert agent.invoke("files.delete", path=[rig.workspace / "<name>"]).status == "invalid"
    assert agent.invoke("shell.run", argv=["<program>", "a"]).error["missing"] == ["argv"]
    assert not list(rig.workspace.iterdir())
    assert agent.invoke("files.write", path=rig.workspace / "a", text="<name>").status == "ok"


def test_a_placeholder_does_not_reach_an_upstream_server(rig):
    sent = []
    schema = {"type": "object", "properties": {"to": {"type": "string"}}, "required": ["to"]}
    offer(rig, "mail", [UpstreamTool(name="send", input_schema=schema)], lambda *a: sent.append(a))
    agent = rig.grant(allow=["mail.send"], bind={"mail.send": {"to": "text"}})
    reply = agent.follow(agent.invoke("mail.send"))
    assert (reply.error["code"], reply.error["missing"], sent) == ("placeholder", ["to"], [])
