import json
import sqlite3

import pytest
from pydantic import BaseModel

from fractal_librarian import Effect, ReadPath, capability
from fractal_librarian.broker.catalogue import CatalogueError
from fractal_librarian.broker.operations import Broker
from fractal_librarian.broker.reply_recorder import MAX_RESULT_CHARS
from fractal_librarian.journal import to_json
from fractal_librarian.lease.facts import Called, Replied
from fractal_librarian.upstreams.client import UpstreamTool
from tests.rig import Agent
from tests.upstreams.linked import offer


@capability("test.echo", effect=Effect.READ)
def echo(count: int, tags: list[str] = [], loud: bool = False) -> dict[str, object]:  # noqa: B006
    """Say the arguments back."""
    return {"count": count, "tags": tags, "loud": loud}


@pytest.fixture
def agent(rig):
    rig.offer(echo)
    return rig.grant()


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("when was this photo taken", "media.read_metadata"),
        ("sorting photos by years", "archive.classify"),
        ('prove that no "copy" is missing* (AND', "archive.verify"),
        ("cancelling jobs", "jobs.cancel"),
    ],
)
def test_discover_finds_by_stemmed_words(agent, query, name):
    assert agent.send("discover", {"query": query}).result["matches"][0]["name"] == name


def test_nothing_that_the_lease_withholds_is_revealed(rig):
    agent = rig.grant(allow=["files.*"], done_when=["archive.verify"])
    replies = [
        agent.send("discover", {"query": "classify photos archive"}),
        agent.invoke("archive.clasify"),
        *(agent.invoke("files.hash", path=rig.source / "a") for _ in range(6)),
        agent.invoke("files.inventory", path=rig.source),
    ]
    assert "archive.classify" not in to_json([reply.as_json() for reply in replies])
    assert "contract" not in agent.invoke("archive.classify").error
    assert agent.send("inspect", {"name": "archive.classify"}).status == "denied"


def test_the_example_that_inspect_gives_runs_as_it_is(agent):
    example = agent.send("inspect", {"name": "files.list"}).result["example"]
    assert agent.send("invoke", example).status == "ok"


def test_a_guessed_argument_is_not_run_and_gets_the_real_name(agent, rig):
    reply = agent.invoke("files.write", file_path=rig.workspace / "a", text="x")
    assert reply.error["suggestions"] == {"file_path": "path"}
    assert reply.error["contract"]["signature"] == "files.write(path: path, text: string)"
    assert not list(rig.workspace.iterdir())


def test_a_misspelt_name_gets_the_nearest(agent):
    assert agent.invoke("media.read_metdata").error["suggestions"][0] == "media.read_metadata"
    assert "files.list" in agent.invoke("list_files").error["suggestions"]


def test_malformed_json_gets_its_place_and_advice(agent):
    reply = agent.send("invoke", b'{"name": "a", "arguments": {"x": "a "b""}}')
    assert "column 38" in reply.error["message"]
    assert "smaller" in reply.next


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b"\xff\xfe\x00",
        b"[" * 100_000,
        b'{"name": 1}',
        b'{"name": "test.echo", "arguments": {"count": NaN}}',
        b'{"name": "test.echo", "arguments": {"count": true}}',
        b'{"name": "\\ud800"}',
        b'{"name": "test.echo", "arguments": {"\\ud800": 1}}',
    ],
)
def test_odd_bodies_are_invalid_and_recorded(agent, body):
    reply = agent.send("invoke", body)
    assert (reply.status, reply.receipt[0]) == ("invalid", "r")


@pytest.mark.parametrize(
    "arguments",
    [
        '{"count": 10, "tags": ["a"], "loud": true}',
        {"count": "10", "tags": '["a"]', "loud": "True"},
        {"name": "test.echo", "arguments": {"count": 10, "tags": ["a"], "loud": True}},
    ],
)
def test_spellings_that_lose_nothing_are_accepted(agent, arguments):
    reply = agent.send("invoke", {"name": "test.echo", "arguments": arguments})
    assert reply.result == {"count": 10, "tags": ["a"], "loud": True}


def test_a_name_nested_in_the_arguments_decides_nothing(agent, rig):
    inner = {"name": "files.write", "arguments": {"path": rig.workspace / "a", "text": "x"}}
    assert agent.send("invoke", {"name": "mission.status", "arguments": inner}).status == "invalid"
    assert not list(rig.workspace.iterdir())


def test_arguments_beside_the_name_get_the_right_nesting(agent, rig):
    beside = agent.send("invoke", {"name": "files.list", "path": rig.source})
    stripped = agent.send("invoke", {"name": "files.list"})
    assert [agent.follow(reply).status for reply in (beside, stripped)] == ["ok", "ok"]


def test_a_run_of_single_calls_is_pointed_to_the_bulk_capability(agent, rig):
    (rig.source / "a").touch()
    advice = [agent.invoke("media.read_metadata", path=rig.source / "a").next for _ in range(5)]
    assert ["archive.classify" in text for text in advice] == [False] * 4 + [True]


def test_a_big_result_is_cut_and_can_be_paged_whole(rig):
    text = 'é"line\n' * 4000

    @capability("test.long", effect=Effect.READ)
    def long() -> dict[str, str]:
        """Give a long text."""
        return {"text": text}

    rig.offer(long)
    agent = rig.grant()
    reply = agent.invoke("test.long")
    assert reply.result["cut"]
    assert len(to_json(reply.result)) <= MAX_RESULT_CHARS + 20
    pages = [agent.invoke("results.read", receipt=reply.receipt)]
    while pages[-1].result["next_offset"]:
        pages.append(agent.follow(pages[-1]))
    assert json.loads("".join(page.result["text"] for page in pages))["text"] == text
    assert rig.grant().invoke("results.read", receipt=reply.receipt).status == "invalid"


def test_a_path_nested_in_a_plugins_model_is_judged(rig):
    class Pair(BaseModel):
        paths: list[ReadPath]

    @capability("test.pair", effect=Effect.READ)
    def pair(pair: Pair) -> int:
        """Count paths."""
        return len(pair.paths)

    rig.offer(pair)
    agent = rig.grant()
    assert agent.invoke("test.pair", pair={"paths": [rig.source]}).result == {"value": 1}
    assert agent.invoke("test.pair", pair={"paths": [rig.source, rig.outside]}).status == "stopped"


def test_a_crash_is_a_recorded_failure(rig):
    @capability("test.crash", effect=Effect.READ)
    def crash() -> int:
        """Crash."""
        raise RuntimeError("boom")

    rig.offer(crash)
    assert rig.grant().invoke("test.crash").error["message"] == "RuntimeError: boom"


def test_a_duplicate_name_is_an_error(agent, rig):
    with pytest.raises(CatalogueError, match=r"both offer test\.echo"):
        rig.broker.catalogue.provide("another", [echo])


def test_the_call_is_synced_to_disk_before_a_mutation_runs(rig, monkeypatch):
    events = []

    @capability("test.change", effect=Effect.MUTATE)
    def change() -> int:
        """Change something."""
        with rig.journal.reading() as reader:
            events.append(next(reader.entries(kinds=[Called], newest_first=True)).fact.name)
        return 0

    rig.offer(change)
    agent = rig.grant()
    monkeypatch.setattr("fractal_librarian.journal.database.sync", lambda _: events.append("sync"))
    agent.invoke("test.change")
    assert events == ["sync", "test.change"]


def test_nothing_runs_when_the_journal_cannot_be_written(agent, rig):
    sqlite3.connect(rig.journal.path).execute(
        "CREATE TRIGGER full BEFORE INSERT ON entries BEGIN SELECT RAISE(ABORT, 'disk full'); END"
    )
    reply = agent.invoke("files.write", path=rig.workspace / "a", text="x")
    assert (reply.status, reply.error["code"]) == ("failed", "journal_unavailable")
    assert not list(rig.workspace.iterdir())


def test_an_advisor_adds_a_note_and_its_failure_costs_nothing(agent, rig):
    advisors = [lambda *_: 1 / 0, lambda _, __, reply: f"saw {reply.name}"]
    advised = Agent(Broker(rig.journal, rig.broker.catalogue, advisors), agent.mission, "")
    assert advised.invoke("test.echo", count=1).notes == ("saw test.echo",)
    with rig.journal.reading() as reader:
        assert [e.fact.status for e in reader.entries(kinds=[Replied])] == ["ok"]


def test_a_long_contract_is_cut_and_can_be_read_whole(rig):
    field = {"type": "integer", "description": "A setting of the resource. " * 10}
    fields = {f"f{number}": field for number in range(250)}
    schema = {"type": "object", "properties": fields, "required": ["f249"]}
    offer(rig, "cloud", [UpstreamTool(name="make", input_schema=schema)], lambda *_: None)
    agent = rig.grant()
    inspected, wrong = agent.send("inspect", {"name": "cloud.make"}), agent.invoke("cloud.make")
    for reply, contract in ((inspected, inspected.result), (wrong, wrong.error["contract"])):
        assert len(json.dumps(reply.as_json(), separators=",:")) < 6500
        assert contract["example"]["arguments"] == {"f249": 1}
        text, offset = "", 0
        while offset is not None:
            page = agent.invoke("results.read", receipt=reply.receipt, offset=offset).result
            text, offset = text + page["text"], page["next_offset"]
        whole = json.loads(text)
        assert whole.get("contract", whole)["input_schema"] == schema


def test_every_built_in_contract_fits_whole(rig):
    agent = rig.grant()
    replies = {c.name: agent.send("inspect", {"name": c.name}) for c in rig.broker.catalogue}
    assert [name for name, reply in replies.items() if "cut" in (reply.result or {})] == []


@pytest.mark.parametrize("done_when", [[], ["archive.verify"]])
def test_only_a_photo_mission_is_pointed_to_the_archive(rig, done_when):
    (rig.source / "a").touch()
    agent = rig.grant(done_when=done_when)
    advice = [agent.invoke("files.hash", path=rig.source / "a").next for _ in range(5)]
    assert ("archive.classify" in advice[-1]) == bool(done_when)


@pytest.mark.parametrize(("name", "photo"), [("a.zip", False), ("a.jpg", True)])
def test_only_an_unreadable_photo_is_pointed_to_its_metadata(agent, rig, name, photo):
    (rig.source / name).write_bytes(bytes(range(256)))
    assert ("media." in agent.invoke("files.read", path=rig.source / name).next) == photo
