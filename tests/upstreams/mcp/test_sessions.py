"""Missions that share a server: their state, their cancels and their turns."""

import asyncio
import json
import threading
import uuid

import pytest
import uvicorn
from mcp.server.mcpserver import MCPServer
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from fractal_librarian.lease.facts import Operation
from fractal_librarian.service.dispatch import Dispatcher
from fractal_librarian.service.http.server import in_background
from fractal_librarian.service.missions.reports import revoke
from tests.rig import eventually
from tests.upstreams.stage import Stage, tool


@pytest.fixture
def stage(rig):
    stage = Stage(rig)
    stage.lists(*map(tool, ("pid", "ignore", "hang")))
    return stage


def pid(agent):
    return agent.invoke("s.pid").result["text"]


def test_each_mission_can_have_its_own_server_until_it_ends(stage):
    stage.configure(s=stage.entry | {"perMission": True})
    with stage.serving():
        one, two = stage.agent(), stage.agent()
        pid(one)
        pid(two)
        pid(one)
        assert len(stage.events("start")) == 3
        for agent in (one, two):
            revoke(stage.rig.journal, agent.mission)
        eventually(lambda: not stage.children())


def test_a_cancel_or_timeout_does_not_restart_a_working_server_under_another_mission(stage):
    with stage.serving(call_timeout="2s"):
        one, two = stage.agent(), stage.agent()
        pid(one)
        stage.rig.broker.runner.wait_seconds = 0.05
        job = two.start("s.ignore").result["job"]
        eventually(lambda: stage.events("ignore"))
        two.invoke("jobs.cancel", job=job)
        assert "call_timeout" in two.invoke("s.ignore", word="again").error["message"]
        pid(one)
    assert len(stage.events("start")) == 2  # one for the first listing


def test_waiting_calls_hold_no_threads_and_leave_room_for_other_missions(stage):
    with stage.serving():
        busy, other = stage.agent(stop={"repeated_refusals": 0}), stage.agent()
        pid(other)
        dispatcher, before = Dispatcher(stage.rig.broker), threading.active_count()
        stage.rig.broker.runner.wait_seconds = 600

        async def flood():
            calls = [{"name": "s.ignore", "arguments": {"word": str(n)}} for n in range(40)]
            replies = asyncio.gather(
                *(dispatcher.answer(Operation.INVOKE, busy.token, call) for call in calls)
            )
            await asyncio.to_thread(eventually, lambda: busy.state.calls == 40)
            await asyncio.to_thread(eventually, lambda: threading.active_count() < before + 10)
            served = await dispatcher.answer(Operation.INVOKE, other.token, {"name": "s.pid"})
            assert (served.status, replies.done()) == ("ok", False)
            revoke(stage.rig.journal, busy.mission)
            return await replies

        assert {reply.status for reply in asyncio.run(flood())} == {"stopped"}
        dispatcher.close()


@pytest.mark.parametrize(("paging", "last"), [("continues", True), ("ends", False)])
def test_an_empty_cursor_is_followed_unless_it_repeats_a_page(stage, paging, last):
    stage.configure(s=stage.entry | {"env": {"EMPTY_CURSOR": paging}})
    with stage.serving():
        assert (stage.offers("s.pid"), stage.offers("s.hang")) == (True, last)


def test_a_server_that_did_not_start_is_named_only_to_missions_that_may_use_it(stage):
    stage.configure(git={"command": "no-such"}, shell=stage.entry, s=stage.entry)
    with stage.serving():
        agent, other = stage.agent(allow=["git.status", "s.*"]), stage.agent(allow=["s.*"])
        assert "no program 'no-such'" in agent.invoke("git.status").error["message"]
        assert agent.send("inspect", {"name": "git.status"}).error["code"] == "unavailable"
        assert agent.send("discover", {"query": "git"}).result["unavailable_servers"] == ["git"]
        assert other.invoke("git.status").error["code"] == "unknown_name"
        assert "unavailable_servers" not in other.send("discover", {"query": "git"}).result
        stage.configure(git=stage.entry)
        eventually(lambda: stage.offers("git.pid"))
        eventually(lambda: agent.invoke("git.status").error["code"] == "unknown_name")


@pytest.mark.parametrize("status", [400, 404])
def test_a_lost_session_is_replaced_but_a_refused_call_is_not_repeated(stage, status):
    sessions, called = set(), []
    about = {"protocolVersion": "2025-06-18", "serverInfo": {"name": "s", "version": "1"}}
    results = {
        "initialize": {**about, "capabilities": {"tools": {}}},
        "tools/list": {"tools": [tool("echo")]},
        "tools/call": {"content": []},
    }

    async def serve(request):
        sent, session = await request.json(), request.headers.get("mcp-session-id")
        if sent["method"] == "initialize":
            sessions.add(session := uuid.uuid4().hex)
        if session not in sessions:
            return Response(status_code=status)
        if "id" not in sent:
            return Response(status_code=202)
        if sent["method"] == "tools/call":
            called.append(sent["params"]["arguments"]["word"])
        if "wrong" in json.dumps(sent):
            return Response(status_code=400)
        reply = {"jsonrpc": "2.0", "id": sent["id"], "result": results[sent["method"]]}
        return JSONResponse(reply, headers={"mcp-session-id": session})

    with in_background(Starlette(routes=[Route("/mcp", serve, methods=["POST"])])) as url:
        stage.configure(web={"url": f"{url}/mcp"})
        with stage.serving():
            agent = stage.agent()
            assert agent.invoke("web.echo", word="before").status == "ok"
            sessions.clear()
            assert agent.invoke("web.echo", word="after").status == "ok"
            assert agent.invoke("web.echo", word="wrong").error["code"] == "upstream_error"
    assert (called, len(sessions)) == (["before", "after", "wrong"], 1)


def test_a_server_on_a_unix_socket_is_called(stage, tmp_path_factory):
    server, socket = MCPServer("sums", log_level="ERROR"), tmp_path_factory.mktemp("u") / "s"
    server.tool("one")(lambda: 1)
    app = server.streamable_http_app(host="socket")
    web = uvicorn.Server(uvicorn.Config(app, uds=str(socket), log_config=None))
    thread = threading.Thread(target=web.run, daemon=True)
    thread.start()
    try:
        eventually(lambda: web.started)
        stage.configure(near={"url": f"unix://{socket}#/mcp"})
        with stage.serving():
            assert stage.agent().invoke("near.one").result == {"text": "1"}
    finally:
        web.should_exit = True
        thread.join()
