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
from tests.lab.scripted import Http, Scripted, call, chat_completion, listening, serving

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
    answer = Completion(call("invoke", ARGUMENTS), 11, 7)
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


def test_the_arguments_of_invoke_are_declared_open():
    with serving(Scripted()) as server:
        model_at(server.url).complete(ASKED, TOOLS)
    invoke = server.requests[0].body["tools"][-1]["function"]["parameters"]
    assert invoke["properties"]["arguments"]["additionalProperties"] is True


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
