"""A stdio MCP server that misbehaves on request. It lists the tools in a file, two to a page."""

import json
import os
import sys
import time
from pathlib import Path

LISTING, LOG = map(Path, sys.argv[1:3])


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def note(event):
    with LOG.open("a") as log:
        print(event, os.getpid(), file=log)


def text(said, **more):
    return {"content": [{"type": "text", "text": said}], **more}


def call(name, arguments):
    note(name)
    key = os.environ.get("KEY", "")
    if name == "die":
        sys.exit(f"out of ink, with {key}")
    if name == "hang":
        time.sleep(600)
    if name == "confirm":
        form = {"type": "object", "properties": {"count": {"type": "integer", "maximum": 9}}}
        asked = {"message": "How many?\x1b[2J", "requestedSchema": form | {"required": ["count"]}}
        send(id="q", method="elicitation/create", params=asked)
        reply = next(m for m in map(json.loads, sys.stdin) if m.get("id") == "q")
        return {"content": [], "structuredContent": reply["result"]}
    if name == "pid":
        return text(str(os.getpid()))
    if name == "announce":
        send(method="notifications/tools/list_changed")
    return {
        "picture": {"content": [{"type": "image", "mimeType": "image/png", "data": "AAAA"}]},
        "count": {"content": [], "structuredContent": {"pages": 3}},
        "fail": text(f"no such shelf for {key}", isError=True),
        "tell": text(f"the key is {key}"),
    }.get(name, text(json.dumps(arguments)))


note("start")
print("a banner with", os.environ.get("KEY"), flush=True)
for line in sys.stdin:
    request = json.loads(line)
    method, params = request.get("method"), request.get("params") or {}
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}
        send(id=request["id"], result={"protocolVersion": "2025-06-18", **about})
    elif method == "tools/list":
        tools, start = json.loads(LISTING.read_text()), int(params.get("cursor") or 0)
        more = {"nextCursor": str(start + 2)} if start + 2 < len(tools) else {}
        if paging := os.environ.get("EMPTY_CURSOR"):
            start = 2 if paging == "continues" and "cursor" in params else 0
            more = {} if start else {"nextCursor": ""}
        send(id=request["id"], result={"tools": tools[start : start + 2], **more})
    elif method == "tools/call" and params["name"] == "ignore":
        note("ignore")
    elif (
        method == "tools/call" and params["name"] == "pay" and "pay" not in LOG.read_text().split()
    ):
        note("pay")
        visit = {"mode": "url", "message": "Pay.", "url": "https://pay.example/1"}
        data = {"elicitations": [visit | {"elicitationId": "1"}]}
        send(id=request["id"], error={"code": -32042, "message": "Visit first.", "data": data})
    elif method == "tools/call":
        send(id=request["id"], result=call(params["name"], params.get("arguments")))
        if params["name"] == "leave":
            break
    elif "id" in request:
        send(id=request["id"], error={"code": -32601, "message": "Method not found"})
