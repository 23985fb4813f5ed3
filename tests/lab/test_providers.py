import json
import socket
import sys
import threading

import pytest
from pydantic import ValidationError

from fractal_librarian.client import TOOLS
from fractal_librarian.lab.model import (
    Completion,
    ContextFull,
    Message,
    ModelFault,
    ModelUnavailable,
)
from fractal_librarian.lab.providers import ModelSpec, connect
from fractal_librarian.lab.runner import RunOptions
from fractal_librarian.lab.runner.loop import run_mission
from tests.lab.scripted import Http, Scripted, call, chat_completion, invoke, listening, serving

pytest.importorskip("pydantic_ai")

KEY = "sk-made-up-for-this-test"
ASKED = [Message("system", "Be brief."), Message("user", "Look.")]
ARGUMENTS = {"name": "files.list", "arguments": {"path": "/photos"}}
PROVIDERS = ["openai", "ollama", "anthropic", "google"]
every_provider = pytest.mark.parametrize("provider", PROVIDERS)


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    monkeypatch.setenv("TEST_KEY", KEY)


def model_at(url, provider="openai", **quirks):
    chosen = {"model": f"{provider}:pupil", "base_url": url, "key_variable": "TEST_KEY"}
    return connect(ModelSpec(**chosen | quirks))


def a_call(provider, cut_off=False):
    """One call of `invoke`, at 11 tokens in and 7 out, in the provider's wire format."""
    if provider == "anthropic":
        thought = {"type": "thinking", "thinking": "Hm.", "signature": "c2lnbmVk"}
        use = {"type": "tool_use", "id": "t1", "name": "invoke", "input": ARGUMENTS}
        body = {"id": "m1", "type": "message", "role": "assistant", "model": "pupil"}
        body |= {"content": [thought, use], "stop_reason": "max_tokens" if cut_off else "tool_use"}
        return Http(200, body | {"usage": {"input_tokens": 11, "output_tokens": 7}})
    if provider == "google":
        part = {"functionCall": {"name": "invoke", "args": ARGUMENTS}}
        content = {"role": "model", "parts": [part | {"thoughtSignature": "c2lnbmVk"}]}
        candidate = {"content": content, "finishReason": "MAX_TOKENS" if cut_off else "STOP"}
        usage = {"promptTokenCount": 11, "candidatesTokenCount": 7, "totalTokenCount": 18}
        return Http(200, {"candidates": [candidate], "usageMetadata": usage})
    answer = Completion(call("invoke", ARGUMENTS), 11, 4096 if cut_off else 7)
    return Http(200, chat_completion(answer, "length" if cut_off else None))


def refusal(status, message, **more):
    error = {"code": status, "message": message, "type": "invalid_request_error", **more}
    return Http(status, {"type": "error", "error": error}, {"retry-after-ms": 1})


@every_provider
def test_a_call_and_its_result_make_the_round_trip(provider):
    with listening(lambda _: a_call(provider)) as server:
        model = model_at(server.url, provider)
        first = model.complete(ASKED, TOOLS)
        (made,) = first.message.calls
        model.complete([*ASKED, first.message, Message("tool", "a.jpg", answers=made)], TOOLS)
    assert (made.name, json.loads(made.arguments)) == ("invoke", ARGUMENTS)
    assert (first.input_tokens, first.output_tokens) == (11, 7)
    sent = json.dumps(server.requests[1].body)
    assert all(part in sent for part in ("Be brief.", "discover", "/photos", "a.jpg"))
    assert ("c2lnbmVk" in sent) == (provider in ("anthropic", "google"))
    assert "temperature" not in sent
    assert KEY in str(server.requests[1].headers)


@pytest.mark.parametrize(
    ("provider", "quirks", "expected"),
    [
        ("openai", {"seed": 5, "temperature": 0}, ['"seed": 5', '"temperature": 0']),
        ("ollama", {"max_tokens": 99}, ['"max_tokens": 99']),
        ("anthropic", {"thinking_budget": 1024}, ['"budget_tokens": 1024', '"max_tokens": 5120']),
        ("anthropic", {"thinking_budget": 5}, ['"budget_tokens": 1024', '"max_tokens": 5120']),
        ("anthropic", {"model": "anthropic:claude-opus-4-7", "thinking_budget": 5}, ["adaptive"]),
        ("anthropic", {}, ["cache_control"]),
        ("ollama", {"thinking_budget": 0}, ['"reasoning_effort": "none"']),
        ("openai", {"thinking_budget": 0}, ['"reasoning_effort": "none"']),
        ("google", {"thinking_budget": 128, "seed": 5}, ['udget": 128', '"seed": 5']),
    ],
)
def test_quirks_reach_the_wire(provider, quirks, expected):
    with listening(lambda _: a_call(provider)) as server:
        model_at(server.url, provider, **quirks).complete(ASKED, TOOLS)
    assert [part for part in expected if part not in json.dumps(server.requests[0].body)] == []


@pytest.mark.parametrize("provider", ["openai", "anthropic", "google"])
def test_a_rate_limit_is_retried(provider):
    answers = iter([refusal(429, "Slow down."), a_call(provider)])
    with listening(lambda _: next(answers)) as server:
        assert model_at(server.url, provider).complete(ASKED, TOOLS).message.calls


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_retries_end_in_a_fault(provider):
    with listening(lambda _: refusal(503, "Busy.")) as server, pytest.raises(ModelFault) as fault:
        model_at(server.url, provider).complete(ASKED)
    assert (fault.value.kind, len(server.requests)) == ("provider", 3)


@every_provider
def test_a_refused_key_is_neither_retried_nor_quoted(provider):
    with (
        listening(lambda _: refusal(401, f"Bad: {KEY}")) as s,
        pytest.raises(ModelUnavailable) as error,
    ):
        model_at(s.url, provider).complete(ASKED)
    assert "Bad: [secret]" in str(error.value)
    assert len(s.requests) == 1


@every_provider
def test_the_usual_key_does_not_go_to_another_server(provider, monkeypatch):
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", KEY)
    with listening(lambda _: a_call(provider)) as server:
        model_at(server.url, provider, key_variable=None).complete(ASKED, TOOLS)
    assert KEY not in str(server.requests)


@every_provider
def test_an_answer_that_is_cut_off_is_a_runaway(provider):
    with listening(lambda _: a_call(provider, True)) as server, pytest.raises(ModelFault) as fault:
        model_at(server.url, provider).complete(ASKED, TOOLS)
    assert fault.value.kind == "runaway"


@pytest.mark.parametrize(
    ("provider", "words"),
    [
        ("openai", "This model's maximum context length is 8192 tokens."),
        ("openai", "request (5000 tokens) exceeds the available context size (4096 tokens)"),
        ("anthropic", "prompt is too long: 210000 tokens > 200000 maximum"),
        ("google", "The input token count (9) exceeds the maximum number of tokens allowed (8)."),
    ],
)
def test_a_full_context_is_told_apart(provider, words):
    with listening(lambda _: refusal(400, words)) as server, pytest.raises(ContextFull):
        model_at(server.url, provider).complete(ASKED)


@every_provider
@pytest.mark.parametrize("body", [b"<html>Welcome</html>", {}], ids=["page", "empty"])
def test_an_answer_in_another_format_is_a_fault(provider, body):
    with listening(lambda _: Http(200, body)) as server, pytest.raises(ModelFault):
        model_at(server.url, provider, retries=0).complete(ASKED)


def test_a_loop_in_the_output_is_a_fault_and_a_long_list_is_not():
    listing = "".join(f"Copied IMG_{n:04}.jpg\n" for n in range(200))
    with serving(Scripted(listing, "Well. " + "I will now proceed. " * 40)) as server:
        assert model_at(server.url).complete(ASKED).message.text == listing
        with pytest.raises(ModelFault) as fault:
            model_at(server.url).complete(ASKED)
    assert fault.value.kind == "repetition"


@pytest.mark.parametrize(
    "name", ["openai:pupil", "ollama:granite4", "ollama:gemma3", "ollama:qwen3"]
)
def test_the_arguments_of_invoke_are_declared_open(name):
    with serving(Scripted()) as server:
        model_at(server.url, model=name).complete(ASKED, TOOLS)
    invoke = server.requests[0].body["tools"][-1]["function"]["parameters"]
    assert invoke["properties"]["arguments"] == {"type": "object", "additionalProperties": True}


def test_malformed_arguments_arrive_as_written():
    with serving(Scripted(call("invoke", '{"name": "a", }'))) as server:
        (made,) = model_at(server.url).complete(ASKED, TOOLS).message.calls
    assert made.arguments == '{"name": "a", }'


def test_a_silent_server_is_a_timeout():
    released = threading.Event()
    with listening(lambda _: released.wait(30) and a_call("openai")) as server:
        with pytest.raises(ModelFault) as fault:
            model_at(server.url, timeout=0.1).complete(ASKED)
        released.set()
    assert fault.value.kind == "timeout"


def test_what_is_missing_is_named(monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(ModelUnavailable, match=f"No model answers at {url}"):
            model_at(url, retries=0).complete(ASKED)
        with pytest.raises(ModelUnavailable, match="Set NO_SUCH_KEY"):
            model_at(url, key_variable="NO_SUCH_KEY")
        monkeypatch.setitem(sys.modules, "fractal_librarian.lab.providers.client", None)
        with pytest.raises(ModelUnavailable, match=r"-m pip install .pydantic-ai-slim"):
            model_at(url)


@pytest.mark.parametrize(
    "wrong", [{"model": "llama3"}, {"base_url": "localhost"}, {"base_url": "http://a:b@localhost"}]
)
def test_a_wrong_spec_is_refused(wrong):
    with pytest.raises(ValidationError):
        ModelSpec(**{"model": "openai:pupil"} | wrong)


LOADED = [{"name": "b:8b", "context_length": 99}, {"name": "pupil:latest", "context_length": 4096}]
OLLAMA = {"/api/ps": {"models": LOADED}}
LLAMA_CPP = {"/props": {"default_generation_settings": {"n_ctx": 4096}}}


@pytest.mark.parametrize(
    ("provider", "pages", "size"),
    [
        ("ollama", OLLAMA, 4096),
        ("openai", OLLAMA, 4096),
        ("openai", LLAMA_CPP, 4096),
        ("openai", {"/props": ["other"], "/api/ps": b"<html>"}, None),
    ],
)
def test_the_server_is_asked_for_its_context_size(provider, pages, size):
    with serving(Scripted(), pages) as server:
        assert model_at(server.url, provider).complete(ASKED).context_tokens == size


@pytest.mark.parametrize("chosen", [None, 16_000])
def test_a_run_fits_the_servers_context_and_keeps_the_goal_and_the_last_reply(rig, chosen):
    (rig.source / "a").write_text("This shelf holds a jar of plums.\n" * 150)
    pupil = Scripted(then=invoke("files.read", path=rig.source / "a"))
    options = RunOptions(context_tokens=chosen, most_turns=5)
    with serving(pupil, OLLAMA) as server:
        run_mission(rig.broker, rig.grant().mission, model_at(server.url, "ollama"), options)
    assert max(len(json.dumps(request.body)) // 4 for request in server.requests) < 4096
    assert ["Sort the photos." in seen[0].text for seen in pupil.seen] == [True] * 5
    assert all("plums" in seen[-1].text for seen in pupil.seen[1:])


@pytest.mark.parametrize("pages", [LLAMA_CPP, {}])
def test_a_context_that_fills_during_the_answer_is_no_runaway(pages):
    cut = chat_completion(Completion(Message("assistant", "I will"), 4000, 96), "length")
    with listening(lambda _: Http(200, cut), pages) as server, pytest.raises(ContextFull):
        model_at(server.url).complete(ASKED)


@pytest.mark.parametrize(
    ("status", "words", "error"),
    [
        (500, "Context size has been exceeded.", ContextFull),
        (500, "tools param requires --jinja flag", ModelUnavailable),
        (400, "library/gemma3:1b does not support tools", ModelUnavailable),
    ],
)
def test_a_local_servers_error_is_put_down_to_its_cause(status, words, error):
    with listening(lambda _: refusal(status, words)) as server, pytest.raises(error):
        model_at(server.url, retries=0).complete(ASKED, TOOLS)


def test_a_call_that_the_server_cannot_parse_is_the_models_mistake(rig):
    unparsed = refusal(500, "error parsing tool call: raw='{', err=unexpected end of JSON input")
    pupil = Scripted(then=unparsed)
    with serving(pupil) as server:
        model = model_at(server.url, "ollama", retries=0)
        ending = run_mission(rig.broker, rig.grant().mission, model, RunOptions(most_nudges=1))
    assert (ending.reason, ending.fault, ending.turns) == ("paused", None, 2)
    assert "could not be parsed" in pupil.seen[1][-1].text
