import json
import runpy
from pathlib import Path

from fastapi import FastAPI

from fractal_librarian import PROMPT, TOOLS
from fractal_librarian.broker.requests import OPERATION_TOOLS
from fractal_librarian.service.http.server import in_background


def test_the_tools_are_the_brokers_own():
    assert [tool["function"] for tool in TOOLS] == [
        {"name": name, "description": tool.description, "parameters": tool.schema}
        for name, tool in OPERATION_TOOLS.items()
    ]


def test_the_example_agent_works_a_scripted_mission(rig, url, monkeypatch, capsys):
    note = {"path": str(rig.workspace / "note.txt"), "text": "hello"}
    script = [("write_note", note), ("invoke", {"name": "files.write", "arguments": note})]
    model, seen = FastAPI(), []

    @model.post("/v1/chat/completions")
    def complete(request: dict):
        seen.append(request)
        message = {"role": "assistant", "content": "Written."}
        if script:
            name, arguments = script.pop(0)
            function = {"name": name, "arguments": json.dumps(arguments)}
            message["tool_calls"] = [{"id": name, "type": "function", "function": function}]
        return {"choices": [{"message": message}]}

    with in_background(model) as address:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{address}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        monkeypatch.setenv("MODEL", "scripted")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("LIBRARIAN_URL", url)
        monkeypatch.setenv("LIBRARIAN_TOKEN", rig.grant().token)
        runpy.run_path(str(Path(__file__).parents[1] / "examples" / "agent.py"))
    messages = seen[-1]["messages"]
    replies = [json.loads(m["content"])["status"] for m in messages if m["role"] == "tool"]
    assert replies == ["invalid", "ok"]
    assert (messages[0]["content"], seen[-1]["tools"]) == (PROMPT, TOOLS)
    assert (rig.workspace / "note.txt").read_text() == "hello"
    assert "Written." in capsys.readouterr().out
