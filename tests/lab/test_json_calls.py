import json

import pytest
from jsonschema import Draft202012Validator

from fractal_librarian.lab.model import Completion, Message
from fractal_librarian.lab.providers import ModelSpec, connect
from fractal_librarian.lab.runner import RunOptions, ToolSurface
from fractal_librarian.lab.runner.loop import run_mission
from tests.lab.scripted import Http, Scripted, chat_completion, invoke, listening, serving

pytest.importorskip("pydantic_ai")

DRAFT = {"seen": "I now know that it is empty.", "plan": "Next I will go on."}
GIVE_UP = json.dumps({"name": "mission.give_up", "arguments": {"reason": "No."}})


def written(name, /, **arguments):
    return {**DRAFT, "name": name, "arguments": {k: str(v) for k, v in arguments.items()}}


def run(rig, url, terms=(), **options):
    model = connect(ModelSpec(model="openai:small", base_url=url, retries=0))
    mission = rig.grant(**dict(terms)).mission
    return run_mission(rig.broker, mission, model, RunOptions(wait=False, **options))


def accepts(request, answer):
    schema = request.body["response_format"]["json_schema"]["schema"]
    return Draft202012Validator(schema).is_valid(answer)


def test_a_model_that_only_talks_is_asked_for_json_and_can_finish(rig):
    write = written("files.write", path=rig.workspace / "a.txt", text="Hello")
    finish = written("mission.complete", summary="Wrote it.")
    look = invoke("files.list", path=rig.workspace)
    with serving(Scripted(look, "I would write it.", *map(json.dumps, (write, finish)))) as server:
        assert run(rig, server.url).reason == "complete"
    assert (rig.workspace / "a.txt").read_text() == "Hello"
    assert ["tools" in r.body for r in server.requests] == [True, True, False, False]
    assert accepts(server.requests[2], write)
    shown = server.requests[3].body["messages"]
    assert [m["role"] for m in shown] == ["system", "user", *["assistant", "user"] * 2]
    assert json.loads(shown[4]["content"]) == write
    assert "I would write it." not in json.dumps(shown)


@pytest.mark.parametrize(
    ("pages", "small"),
    [
        ({"/v1/models": {"data": [{"id": "a.gguf", "meta": {"n_params": 3 * 10**9}}]}}, True),
        ({"/v1/models": {"data": [{"id": "a.gguf", "meta": {"n_params": 8 * 10**9}}]}}, False),
        (
            {
                "/api/tags": {
                    "models": [{"name": "small:latest", "details": {"parameter_size": "751.63M"}}]
                }
            },
            True,
        ),
        ({"/api/tags": {"models": [{"name": "small", "details": {"parameter_size": ""}}]}}, False),
    ],
)
def test_a_model_that_its_server_says_is_small_starts_with_json(rig, pages, small):
    with serving(Scripted(GIVE_UP), pages) as server:
        run(rig, server.url)
    assert ("response_format" in server.requests[0].body) is small


def test_the_schema_admits_only_real_names_arguments_and_folders(rig):
    look = json.dumps(written("files.list", path=rig.source))
    with serving(Scripted(look, look, GIVE_UP)) as server:
        run(rig, server.url, {"deny": ["files.delete"]}, surface=ToolSurface.JSON)
    first, second, third = server.requests
    assert accepts(first, {"name": "files.list", "arguments": {"path": str(rig.source)}})
    assert accepts(second, written("files.read", path=rig.source / "a.txt"))
    assert accepts(second, written("discover", query="send mail"))
    for wrong in (
        written("files.read", filename=rig.source / "a.txt"),
        written("files.read", path="a.txt"),
        written("files.read", path=f"{rig.source}-other/a.txt"),
        written("files.write", path=rig.source / "a.txt", text="x"),
        written("files.write", path=rig.workspace, text="x"),
        written("files.delete", path=rig.workspace / "a.txt"),
    ):
        assert not accepts(second, wrong)
    assert [accepts(request, json.loads(look)) for request in (second, third)] == [True, False]


@pytest.mark.parametrize(("endless_turns", "ending"), [(1, "given_up"), (2, "fault")])
def test_rambling_is_a_fault_only_if_it_goes_on_under_the_schema(rig, endless_turns, ending):
    cut_off = Http(200, chat_completion(Completion(Message("assistant", "So"), 9, 4096), "length"))
    with serving(Scripted(*[cut_off] * endless_turns, GIVE_UP)) as server:
        ended = run(rig, server.url)
    assert (ended.reason, ended.output_tokens >= 4096) == (ending, True)


def test_a_server_that_refuses_the_schema_is_asked_without_it(rig):
    def respond(request):
        if "response_format" in request.body:
            return Http(400, {"error": {"message": "response_format is not supported"}})
        return Http(200, chat_completion(Completion(Message("assistant", GIVE_UP), 9, 9)))

    with listening(respond) as server:
        assert run(rig, f"{server.url}/v1", surface=ToolSurface.JSON).reason == "given_up"
