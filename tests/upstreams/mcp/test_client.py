import json
import socket
import sys

import pytest
from mcp.server.mcpserver import MCPServer
from starlette.responses import Response

from fractal_librarian.lease.stops import StopKind
from fractal_librarian.service.http.server import in_background
from tests.rig import eventually
from tests.upstreams.stage import KEY, Stage, tool


@pytest.fixture
def stage(rig):
    return Stage(rig)


def test_images_structured_results_and_real_errors_pass_through(stage):
    stage.lists(*(tool(n, outputSchema={"required": ["x"]}) for n in ("picture", "count", "fail")))
    with stage.serving():
        agent = stage.agent()
        assert agent.invoke("s.picture").attachments[0].data == "AAAA"
        assert agent.invoke("s.count").result == {"pages": 3}
        assert "no such shelf" in agent.invoke("s.fail").error["message"]


def test_a_server_that_dies_comes_back_and_the_call_is_not_repeated(stage):
    with stage.serving():
        agent = stage.agent()
        reply = agent.invoke("s.die")
        assert reply.error["code"] == "no_answer"
        assert "may have run" in reply.next
        assert agent.invoke("s.echo", word="hi").result == {"text": '{"word": "hi"}'}
    assert len(stage.events("die")) == 1


def test_a_server_that_ends_between_calls_costs_no_call(stage):
    stage.lists(tool("leave"), tool("echo"))
    with stage.serving():
        agent = stage.agent()
        assert agent.invoke("s.leave").status == "ok"
        eventually(lambda: not stage.children())
        assert agent.invoke("s.echo").status == "ok"


def test_one_slow_call_does_not_leave_the_server_dead(stage):
    with stage.serving(call_timeout="1s"):
        agent = stage.agent()
        assert "call_timeout" in agent.invoke("s.hang").error["message"]
        assert agent.invoke("s.echo").status == "ok"
    assert not stage.children()


def test_a_slow_call_is_a_job_that_can_be_cancelled(stage):
    with stage.serving():
        agent = stage.agent()
        job = agent.start("s.hang").result["job"]
        agent.invoke("jobs.cancel", job=job)
        assert agent.invoke("jobs.status", job=job).error["code"] == "cancelled"


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_an_idle_server_is_stopped_and_starts_again(stage):
    with stage.serving(idle_time="1s"):
        agent = stage.agent()
        agent.invoke("s.echo")
        assert stage.children()
        eventually(lambda: not stage.children())
        assert agent.invoke("s.echo").status == "ok"


def test_missions_with_the_same_sources_share_a_process_and_children_are_bounded(stage):
    stage.configure(s=stage.entry, t=stage.entry)
    with stage.serving(max_connections=1):
        before = len(stage.events("start"))
        first, second = stage.agent(), stage.agent()
        assert [a.invoke("s.echo").status for a in (first, second)] == ["ok", "ok"]
        assert len(stage.events("start")) == before + 1
        of_s = set(stage.children())
        assert first.invoke("t.echo").status == "ok"
        assert of_s.isdisjoint(stage.children())
    assert not stage.children()


def test_a_dead_server_or_an_invalid_schema_takes_nothing_else_down(stage, librarian):
    stage.lists(tool("echo"), tool("odd", inputSchema="words"), 7, tool("last"))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/mcp"
        quits = {"command": "sh", "args": ["-c", "echo no ink >&2"]}
        stage.configure(s=stage.entry, gone={"command": "no-such"}, far={"url": url}, quits=quits)
        with stage.serving():
            assert stage.agent().invoke("s.last").status == "ok"
        ran = librarian("upstreams")
    assert ran.status == 1
    for said in ("no program 'no-such'", "s.odd cannot be used", "\nfar: ", "no ink"):
        assert said in ran.out


def test_an_echoed_secret_reaches_no_agent_log_or_file(stage, caplog, capfd):
    stage.lists(*(tool(name, f"Uses {KEY}.") for name in ("tell", "fail", "die")))
    with stage.serving():
        agent = stage.agent()
        replies = [agent.invoke(f"s.{name}") for name in ("tell", "fail", "die")]
        replies.append(agent.send("inspect", {"name": "s.tell"}))
    assert replies[0].result == {"text": "the key is [secret]"}
    assert KEY not in json.dumps([r.as_json() for r in replies]) + caplog.text
    assert KEY not in "".join(capfd.readouterr())
    files = [path for path in stage.rig.home.rglob("*") if path.is_file()]
    assert not [path for path in files if KEY.encode() in path.read_bytes()]


def test_a_denied_tool_is_never_revealed(stage):
    with stage.serving():
        agent = stage.agent(deny=["s.picture"])
        replies = [agent.send("discover", {"query": "picture"}), agent.invoke("s.pictur")]
    assert "s.picture" not in json.dumps([reply.as_json() for reply in replies])


@pytest.mark.parametrize("path", ["/mcp", "/sse"])
def test_an_http_server_is_called_with_its_headers_and_a_401_stops_the_mission(stage, path):
    server, valid = MCPServer("sums", log_level="WARNING"), {f"Bearer {KEY}".encode()}

    @server.tool()
    def add(a: int, b: int) -> int:
        return a + b

    inner = server.sse_app() if path == "/sse" else server.streamable_http_app()

    async def guarded(scope, receive, send):
        known = scope["type"] != "http" or dict(scope["headers"]).get(b"authorization") in valid
        await (inner if known else Response(status_code=401))(scope, receive, send)

    with in_background(guarded) as url:
        stage.configure(web={"url": url + path, "headers": {"Authorization": f"Bearer {KEY}"}})
        with stage.serving():
            agent = stage.agent()
            assert agent.invoke("web.add", a=2, b=3).result == {"result": 5}
            valid.clear()
            assert agent.invoke("web.add", a=2, b=4).status == "stopped"
    assert agent.state.stopped_by(StopKind.AUTHENTICATION)
