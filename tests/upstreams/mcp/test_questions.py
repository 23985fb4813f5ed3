import time
from typing import Annotated

import httpx2
import pytest
from mcp.server.mcpserver import Elicit, MCPServer, Resolve
from pydantic import BaseModel

from fractal_librarian.journal import Role
from fractal_librarian.lab.runner import RunOptions
from fractal_librarian.lab.runner.loop import run_mission
from fractal_librarian.lease import tokens
from fractal_librarian.service.http.app import make_app
from fractal_librarian.service.http.server import in_background
from fractal_librarian.upstreams.questions import open_questions
from tests.lab.scripted import Scripted, invoke
from tests.rig import eventually
from tests.upstreams.stage import Stage, tool


@pytest.fixture
def stage(rig):
    stage = Stage(rig)
    stage.lists(tool("confirm"), tool("echo"))
    rig.broker.runner.wait_seconds = 0.05
    return stage


def waiting(rig):
    with rig.journal.reading() as reader:
        return open_questions(reader)


def asked(rig, agent, name):
    """Start a call, and return its job and the question that it causes."""
    job = agent.start(name).result["job"]
    return job, eventually(lambda: waiting(rig))[0].receipt


def test_the_operator_answers_on_the_command_line_and_the_timeout_waits(stage, librarian):
    with stage.serving(call_timeout="1s"):
        agent = stage.agent()
        job, question = asked(stage.rig, agent, "s.confirm")
        assert "upstreams questions" in agent.start("jobs.status", job=job).next
        assert "> How many?\\x1b[2J" in librarian("upstreams", "questions").out
        for wrong in ([], ["count=10"], ["count=x"], ["count=1", "other=1"], ["count"]):
            assert librarian("upstreams", "answer", question, *wrong).status == 2
        time.sleep(1.1)
        assert librarian("upstreams", "answer", question, "count=3").status == 0
        result = agent.invoke("jobs.status", job=job).result
        assert result == {"action": "accept", "content": {"count": 3}}
        assert librarian("upstreams", "answer", question, "count=4").status == 2
        job, question = asked(stage.rig, agent, "s.confirm")
        librarian("upstreams", "answer", question, "--decline")
        assert agent.invoke("jobs.status", job=job).result == {"action": "decline"}


def test_a_cancel_withdraws_the_question_and_frees_a_shared_server(stage):
    with stage.serving():
        agent, other = stage.agent(), stage.agent()
        other.invoke("s.echo")
        job, _ = asked(stage.rig, agent, "s.confirm")
        agent.invoke("jobs.cancel", job=job)
        assert not waiting(stage.rig)
        eventually(lambda: agent.start("jobs.status", job=job).status == "failed")
        assert other.invoke("s.echo", word="still there").status == "ok"


def test_a_call_that_needs_a_visit_is_sent_again_after_it(stage, librarian):
    stage.lists(tool("pay"))
    with stage.serving():
        agent = stage.agent()
        job, question = asked(stage.rig, agent, "s.pay")
        assert "https://pay.example/1" in librarian("upstreams", "questions").out
        assert librarian("upstreams", "answer", question).status == 0
        assert agent.invoke("jobs.status", job=job).status == "ok"


class Shelf(BaseModel):
    name: str
    top: bool = True


def which_shelf():
    return Elicit("Which shelf?", Shelf)


def test_only_an_operator_answers_a_stateless_server_through_admin(stage):
    rig, server = stage.rig, MCPServer("shelves", log_level="ERROR")

    @server.tool()
    def shelve(shelf: Annotated[Shelf, Resolve(which_shelf)]) -> str:
        return f"{shelf.name} {shelf.top}"

    with rig.journal.writing() as writer:
        operator, mentor = (tokens.create(writer, role) for role in (Role.OPERATOR, Role.MENTOR))
    with in_background(server.streamable_http_app()) as far:
        stage.configure(web={"url": f"{far}/mcp"})
        with stage.serving(), in_background(make_app(rig.broker)) as url:
            agent = stage.agent()
            job, question = asked(rig, agent, "web.shelve")
            address = f"{url}/admin/upstreams/questions"
            listed = httpx2.get(address, headers={"Authorization": f"Bearer {operator}"}).json()
            assert listed["questions"][0]["message"] == "Which shelf?"
            accepted = [
                httpx2.post(
                    f"{address}/{question}/answer",
                    json={"values": {"name": "oak"}},
                    headers={"Authorization": f"Bearer {token}"},
                ).is_success
                for token in (agent.token, mentor, operator)
            ]
            assert accepted == [False, False, True]
            assert agent.invoke("jobs.status", job=job).result == {"result": "oak True"}


def test_an_unattended_run_waits_neither_for_a_server_question_nor_for_a_mentor(stage):
    parts = ("goal", "attempted", "observed", "uncertainty", "question")
    with stage.serving():
        for step in (invoke("s.confirm"), invoke("mentor.ask", **dict.fromkeys(parts, "Which?"))):
            mission, options = stage.agent().mission, RunOptions(unattended=True)
            ending = run_mission(stage.rig.broker, mission, Scripted(step), options)
            assert (ending.reason, ending.turns) == ("waiting", 2)
