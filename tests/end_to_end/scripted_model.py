"""A script behind an OpenAI-compatible API, for driving real clients. It is not a model."""

import json
import uuid
from collections import deque

from fastapi import FastAPI, Request
from starlette.responses import StreamingResponse

from fractal_librarian.service.demo.samples import make_samples

FOLLOW = ("follow", {})
"""Stands for the call that the last reply's `next` spells out."""


class ScriptedModel:
    """Makes the calls that it is given, waits for their jobs, and keeps what it was sent."""

    def __init__(self, calls=()):
        self.calls, self.requests, self.app = deque(calls), [], FastAPI()
        self.app.get("/v1/models")(lambda: {"data": [{"id": "pupil"}, {"id": "other"}]})
        self.app.post("/v1/chat/completions")(self.complete)

    async def complete(self, request: Request):
        self.requests.append(sent := await request.json())
        call = self.next_call(reply_in(sent["messages"][-1]))
        message = {"role": "assistant"} | ({"tool_calls": [call]} if call else {"content": "Done."})
        choice = {"index": 0, "finish_reason": "tool_calls" if call else "stop"}
        if not sent.get("stream"):
            about = {"id": "1", "object": "chat.completion", "created": 1, "model": sent["model"]}
            return about | {"choices": [choice | {"message": message}]}
        chunk = json.dumps({"choices": [choice | {"delta": message}]})
        events = [f"data: {chunk}\n\n", "data: [DONE]\n\n"]
        return StreamingResponse(events, media_type="text/event-stream")

    def next_call(self, reply):
        if reply.get("status") == "running":
            self.calls.appendleft(invoke("jobs.status", job=reply["result"]["job"]))
        if not self.calls:
            return None
        name, arguments = call = self.calls.popleft()
        if call is FOLLOW:
            name, arguments = "invoke", first_object(reply["next"])
        function = {"name": name, "arguments": json.dumps(arguments)}
        return {"index": 0, "id": uuid.uuid4().hex, "type": "function", "function": function}


def invoke(name, **arguments):
    return "invoke", {"name": name, "arguments": arguments}


def first_object(text):
    return json.JSONDecoder().raw_decode(text, text.index("{"))[0]


def reply_in(message):
    """The broker's reply in a tool message, however the client wrapped it. Otherwise {}."""
    found = message["content"] if message["role"] == "tool" else {}
    while found and not (isinstance(found, dict) and "status" in found):
        match found:
            case str():
                found = first_object(found)
            case [first, *_] | {"text": first} | {"error": first}:
                found = first
            case _:
                raise AssertionError(f"No reply in {message}")
    return found


def photo_mission(rig):
    """A mission and the calls that complete it, with one bare call and two wrong ones."""
    make_samples(rig.source)
    there = {"destination": str(rig.destination)}
    return rig.grant(done_when=["archive.verify"]), [
        ("invoke", {"name": "mission.status"}),
        ("discover", {"query": "sort photos by date"}),
        ("inspect", {"name": "archive.classify"}),
        invoke("archive.sort"),
        invoke("archive.classify", folder=str(rig.source)),
        invoke("archive.classify", source=str(rig.source), **there),
        invoke("archive.copy", **there),
        invoke("archive.verify", **there),
        FOLLOW,
    ]
