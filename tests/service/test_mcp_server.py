import asyncio
import json
import os
import sys

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from fractal_librarian import PROMPT, Done, Effect, capability
from fractal_librarian import Client as AgentClient
from fractal_librarian.broker.replies import Attachment
from fractal_librarian.lease import operator_actions


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def over_http(url, token, work, mode="auto"):
    async def main():
        async with httpx2.AsyncClient(headers=bearer(token)) as http:
            transport = streamable_http_client(f"{url}/mcp", http_client=http)
            async with Client(transport, mode=mode) as client:
                return await work(client)

    return asyncio.run(main())


def invoking(name, **arguments):
    return lambda client: client.call_tool("invoke", {"name": name, "arguments": arguments})


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_sdks_client_sees_three_tools_and_the_replies_of_http(rig, url, mode):
    agent = rig.grant()
    listed = over_http(url, agent.token, lambda client: client.list_tools(), mode)
    assert [tool.name for tool in listed.tools] == ["discover", "inspect", "invoke"]
    assert [tool.annotations.read_only_hint for tool in listed.tools] == [True, True, None]
    assert listed.tools[2].input_schema["required"] == ["name"]
    sent = [tool.model_dump_json(by_alias=True, exclude_none=True) for tool in listed.tools]
    assert len(",".join(sent)) < 1000
    for arguments in ({"path": str(rig.source)}, {"folder": "x"}):
        got = over_http(url, agent.token, invoking("files.list", **arguments), mode)
        call = {"name": "files.list", "arguments": arguments}
        plain = httpx2.post(f"{url}/invoke", json=call, headers=bearer(agent.token)).json()
        assert json.loads(got.content[0].text) == got.structured_content
        assert plain["next"].endswith(got.structured_content["next"])  # It may note the repeat.
        assert got.structured_content | {key: plain[key] for key in ("receipt", "next")} == plain
        assert got.is_error == ("error" in plain)


@pytest.mark.parametrize("revision", ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"])
def test_each_older_revision_completes_the_handshake(rig, url, revision):
    about = {"name": "old", "version": "1"}
    params = {"protocolVersion": revision, "capabilities": {}, "clientInfo": about}
    hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}
    headers = bearer(rig.grant().token) | {"Accept": "application/json, text/event-stream"}
    answer = httpx2.post(f"{url}/mcp", json=hello, headers=headers).json()
    assert answer["result"]["protocolVersion"] == revision
    assert answer["result"]["instructions"] == PROMPT


def test_a_wrong_token_and_a_foreign_origin_are_rejected(rig, url):
    assert httpx2.post(f"{url}/mcp", json={}, headers=bearer("wrong")).status_code == 401
    headers = bearer(rig.grant().token) | {"Origin": "http://site.test"}
    assert httpx2.post(f"{url}/mcp", json={}, headers=headers).status_code == 403


def test_a_capability_called_as_a_tool_is_invoked(rig, url):
    (rig.source / "a").touch()
    where = {"path": str(rig.source)}
    got = over_http(url, rig.grant().token, lambda client: client.call_tool("files.list", where))
    assert got.structured_content["result"]["entries"][0]["name"] == "a"
    over_plain_http = AgentClient(url=url, token=rig.grant().token).answer("files.list", where)
    assert json.loads(over_plain_http)["result"] == got.structured_content["result"]


def test_a_name_that_is_not_utf8_arrives_escaped(rig, url):
    (rig.source / os.fsdecode(b"caf\xe9")).touch()
    got = over_http(url, rig.grant().token, invoking("files.list", path=str(rig.source)))
    assert json.loads(got.content[0].text)["result"]["entries"][0]["name"] == "caf\udce9"


def test_an_image_arrives_as_an_image_and_not_as_text(rig, url):
    @capability("test.draw", effect=Effect.READ)
    def draw() -> Done[str]:
        """Draw."""
        return Done("drawn", attachments=(Attachment("image/png", "AAAA" * 200_000),))

    rig.offer(draw)
    text, image = over_http(url, rig.grant().token, invoking("test.draw")).content
    assert (image.mime_type, len(image.data), len(text.text) < 400) == ("image/png", 800_000, True)
    headers = bearer(rig.grant().token)
    (sent,) = httpx2.post(f"{url}/invoke", json={"name": "test.draw"}, headers=headers).json()[
        "attachments"
    ]
    assert sent["url"] == f"data:image/png;base64,{image.data}"
    assert Attachment.from_json(sent) == Attachment("image/png", image.data)


def test_stdio_serves_the_tokens_mission_until_the_token_is_withdrawn(rig):
    agent = rig.grant()
    env = rig.env | {"LIBRARIAN_TOKEN": agent.token}
    words = ["-m", "fractal_librarian", "mcp"]

    async def main():
        async with Client(StdioServerParameters(command=sys.executable, args=words, env=env)) as c:
            before = await invoking("mission.status")(c)
            operator_actions.revoke_token(rig.journal, agent.token)
            return before, await invoking("mission.status")(c)

    before, after = asyncio.run(main())
    assert before.structured_content["result"]["mission"] == agent.mission
    assert after.structured_content["error"]["code"] == "bad_token"


def test_stdio_without_a_token_says_where_to_get_one(librarian, monkeypatch):
    monkeypatch.delenv("LIBRARIAN_TOKEN", raising=False)
    ran = librarian("mcp")
    assert (ran.status, ran.out) == (2, "")
    assert "lease grant" in ran.err
