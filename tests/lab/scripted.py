"""Scripted stand-ins for a model: one in this process, and one behind real HTTP.

A script's step is text, a `call(...)` or `invoke(...)`, a Message, an exception to raise, or a
function from the messages so far to one of those. When the script runs out, `then` is the step.
"""

import json
import os
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

from fractal_librarian.lab.model import Completion, Message, ModelToolCall

_IDS = count(1)
_A_CALL = 'invoke {"name"'


def call(tool, arguments, text=""):
    """One tool call. Arguments that are text go as they are."""
    written = arguments if isinstance(arguments, str) else json.dumps(arguments, default=os.fspath)
    return Message("assistant", text, (ModelToolCall(f"call{next(_IDS)}", tool, written),))


def invoke(name, /, **arguments):
    return call("invoke", {"name": name, "arguments": arguments})


def last_reply(messages):
    return json.loads(next(m.text for m in reversed(messages) if m.role == "tool"))


def follow(messages):
    """A step that makes the call which the last message's `next` names."""
    last = messages[-1]
    advice = last_reply(messages)["next"] if last.role == "tool" else last.text.split("Next: ")[-1]
    if _A_CALL not in advice:
        return "I see no next step."
    named, _ = json.JSONDecoder().raw_decode(advice, advice.index(_A_CALL) + len("invoke "))
    return call("invoke", named)


class Scripted:
    """A Model. `seen` holds the messages of each turn, and `tools` those last shown."""

    def __init__(self, *steps, then="That is all.", name="scripted"):
        self.name = name
        self.seen = []
        self.tools = ()
        self._steps = iter(steps)
        self._then = then

    def complete(self, messages, tools=()):
        self.seen.append(list(messages))
        self.tools = tools
        step = next(self._steps, self._then)
        step = step(messages) if callable(step) else step
        if isinstance(step, BaseException):
            raise step
        message = Message("assistant", step) if isinstance(step, str) else step
        read = _tokens(messages) + len(json.dumps(list(tools))) // 4
        return Completion(message, read, _tokens([message]), 0.001)


def _tokens(messages):
    return sum(1 + len(m.text + "".join(c.arguments for c in m.calls)) // 4 for m in messages)


@dataclass
class Http(Exception):
    """A response as it goes on the wire. As a step of a served script, it is sent as it is."""

    status: int
    body: object
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    path: str
    headers: dict
    body: dict


@dataclass
class Server:
    url: str
    requests: list


@contextmanager
def listening(respond, pages=None):
    """A loopback server that answers each Request with the Http that `respond` gives.

    `pages` holds the bodies for GET, by path.
    """
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = Request(self.path, {k.lower(): v for k, v in self.headers.items()}, body)
            requests.append(request)
            self.answer(respond(request))

        def do_GET(self):
            page = (pages or {}).get(self.path.partition("?")[0])
            self.answer(Http(200, page) if page else Http(404, b"404 page not found"))

        def answer(self, answer):
            sent = answer.body
            sent = sent if isinstance(sent, bytes) else json.dumps(sent).encode()
            usual = {"Content-Type": "application/json", "Content-Length": len(sent)}
            with suppress(ConnectionError):
                self.send_response(answer.status)
                for name, value in (usual | answer.headers).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(sent)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield Server(f"http://127.0.0.1:{server.server_port}", requests)
        finally:
            server.shutdown()


@contextmanager
def serving(model, pages=None):
    """Any Model as an OpenAI-compatible server. Its `url` is the base URL."""

    def respond(request):
        try:
            answer = model.complete(_messages(request.body), request.body.get("tools", ()))
        except Http as response:
            return response
        return Http(200, chat_completion(answer))

    with listening(respond, pages) as server:
        yield Server(f"{server.url}/v1", server.requests)


def chat_completion(answer, finish=None):
    calls = [
        {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
        for c in answer.message.calls
    ]
    message = {"role": "assistant", "content": answer.message.text, "tool_calls": calls or None}
    finish = finish or ("tool_calls" if calls else "stop")
    return {
        "id": "scripted",
        "object": "chat.completion",
        "created": 1,
        "model": "scripted",
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": answer.input_tokens,
            "completion_tokens": answer.output_tokens,
            "total_tokens": answer.input_tokens + answer.output_tokens,
        },
    }


def _messages(body):
    made, messages = {}, []
    for sent in body["messages"]:
        calls = tuple(
            ModelToolCall(c["id"], c["function"]["name"], c["function"]["arguments"])
            for c in sent.get("tool_calls") or ()
        )
        made |= {c.id: c for c in calls}
        answers = made.get(sent.get("tool_call_id"))
        messages.append(Message(sent["role"], sent.get("content") or "", calls, answers))
    return messages
