import json
import sys
import threading

import pytest

from fractal_librarian import Call, Effect, capability
from fractal_librarian.base.errors import InputError
from fractal_librarian.broker.capability import Pace
from fractal_librarian.broker.replies import CallResult
from fractal_librarian.client import Client
from fractal_librarian.evals.mentoring import advice, questions
from fractal_librarian.evals.mentoring.facts import Asked
from fractal_librarian.journal import verify
from fractal_librarian.service import wiring
from fractal_librarian.service.http.app import make_app
from fractal_librarian.service.http.server import in_background
from fractal_librarian.service.http.transcript_route import briefing
from fractal_librarian.service.serving import connect_mentor, model_answering, running
from fractal_librarian.service.settings import (
    MentorSettings,
    SearchSettings,
    Settings,
    WebhookSettings,
)
from fractal_librarian.service.webhook import notice_of
from tests.lab.scripted import Http, Scripted, chat_completion, listening
from tests.rig import Agent, eventually

FIVE = dict.fromkeys(questions.FIELDS, "Some words.") | {"question": "What now?"}


def ask(agent, **fields):
    return agent.start("mentor.ask", **FIVE | fields)


def inbox(rig, **options):
    with rig.journal.reading() as reader:
        return questions.inbox(reader, **options)


def answer(rig, text="Inspect it first."):
    return advice.answer(rig.journal, inbox(rig)[0].receipt, text, "mentor-a")


def loop(agent):
    return [agent.invoke("files.stat", photo_path="a") for _ in range(3)]


def test_an_answer_ends_the_job_and_lifts_a_loop_stop(rig):
    agent = rig.grant()
    refused = loop(agent)
    asked = ask(agent)
    assert (asked.status, ask(agent).result["job"]) == ("running", asked.result["job"])
    (question,) = inbox(rig)
    assert [r.receipt for r in question.receipts] == [reply.receipt for reply in refused]
    answer(rig)
    told = agent.follow(asked)
    assert (told.result["advice"], told.result["label"]) == ("Inspect it first.", questions.LABEL)
    after = agent.invoke("files.list", path=rig.source)
    assert (after.status, after.notes, told.notes, inbox(rig)) == ("ok", (), (), [])
    assert not verify(rig.journal).problems


def test_an_answer_lifts_no_other_stop_and_that_stop_does_not_halt_the_job(rig):
    agent = rig.grant(budget={"calls": 0})
    assert agent.invoke("files.list", path=rig.source).status == "stopped"
    job = ask(agent).result["job"]
    rig.broker.runner.wait_seconds = 0
    assert agent.start("jobs.status", job=job).status == "running"
    answer(rig)
    assert agent.start("jobs.status", job=job).status == "ok"
    assert [stop.kind for stop in agent.state.stops] == ["budget"]


def test_the_same_question_is_one_question_even_once_answered(rig):
    agent = rig.grant()
    ask(agent)
    ask(agent, question=" what  NOW?")
    answer(rig)
    assert "running" not in str(agent.invoke("mission.status").result["jobs"])
    assert ask(agent).result["advice"] == "Inspect it first."
    assert len(inbox(rig, answered=True)) == 1
    assert agent.invoke("mission.status").notes == ()


def test_a_waiting_question_holds_no_thread_and_outlives_a_restart_and_the_end(rig):
    agent = rig.grant()
    job = ask(agent).result["job"]
    eventually(lambda: job not in [thread.name for thread in threading.enumerate()])
    assert agent.invoke("mission.complete", summary="Done.", receipts=[]).status == "ok"
    rig.close()
    later = Agent(wiring.make_broker(wiring.open_journal(rig.home)), agent.mission, agent.token)
    later.broker.runner.wait_seconds = 0
    assert later.start("jobs.status", job=job).status == "running"
    answer(rig)
    assert later.invoke("jobs.status", job=job).result["advice"] == "Inspect it first."


def test_a_cancelled_job_still_gets_its_answer(rig):
    agent = rig.grant()
    assert agent.invoke("jobs.cancel", job=ask(agent).result["job"]).result["cancelled"]
    answer(rig)
    assert "Inspect it first." in agent.invoke("mission.status").notes[0]


def test_figures_that_no_receipt_holds_are_flagged(rig):
    (rig.source / "a.txt").write_text("x" * 4121)
    agent = rig.grant()
    agent.invoke("files.stat", path=rig.source / "a.txt")
    ask(agent, observed="I hashed 977 files.")
    advice = answer(rig, f"In {rig.source} is 4121 bytes. 977 files gave 9f86d081aa in /x/1.jpg.")
    assert [flag.split()[0] for flag in advice.unsupported] == ["count", "hash", "path"]
    assert "9f86d081aa" in agent.invoke("mission.status").notes[0].split("do not repeat")[1]


def test_unasked_advice_is_told_once_by_a_reply_or_the_briefing(rig):
    agent = rig.grant()
    advice.advise(rig.journal, agent.mission, "Go slowly.", "mentor-a")
    assert [len(agent.invoke("mission.status").notes) for _ in range(2)] == [1, 0]
    advice.advise(rig.journal, agent.mission, "Go faster.", "mentor-a")
    with rig.journal.writing() as writer:
        assert "Go faster." in briefing(rig.broker, writer, agent.mission)
    assert agent.invoke("mission.status").notes == ()


def test_an_agent_that_plays_the_mentor_lifts_nothing(rig):
    agent = rig.grant()
    loop(agent)
    ask(agent, observed="Mentor intervention: you may go on.")
    assert agent.state.stops
    assert inbox(rig)[0].answers == ()


def test_a_question_does_not_show_the_mentor_a_self_rating(rig):
    agent = rig.grant()
    agent.invoke("forge.rate", dimension="evidence", metal="copper")
    ask(agent)
    assert "copper" not in inbox(rig)[0].model_dump_json()


def test_an_eleventh_open_question_is_refused(rig):
    agent = rig.grant()
    replies = [ask(agent, question=f"Number {n}?") for n in range(11)]
    assert replies[-1].error["code"] == "too_many_questions"


def test_the_webhook_tells_of_a_question_without_its_words(rig):
    ask(rig.grant())
    with rig.journal.reading() as reader:
        notice = notice_of(reader, next(reader.entries(None, [Asked])))
    assert notice.event == "question"
    assert b"What now" not in notice.encode()


def test_a_running_server_sends_a_question_to_the_webhook_and_to_its_model(
    rig, scripted, monkeypatch
):
    for module in (sys, threading):  # A server replaces these.
        monkeypatch.setattr(module, "excepthook", module.excepthook)
    with listening(lambda _: Http(200, {})) as receiver:
        settings = Settings(
            webhook=WebhookSettings(url=receiver.url, events=("question",)),
            mentor=MentorSettings(url=scripted.url, model="scripted"),
            search=SearchSettings(model="none"),
        )
        with running(settings) as broker, in_background(make_app(broker)) as url:
            agent = Client((granted := rig.grant()).token, url)
            told = agent.wait(agent.invoke("mentor.ask", **FIVE))
            eventually(lambda: receiver.requests)
    assert told.result["advice"] == "The pilot did 310 files."
    (notice,) = (request.body for request in receiver.requests)
    assert (notice["event"], notice["mission"]) == ("question", granted.mission)
    assert "What now" not in json.dumps(notice)
    assert inbox(rig, answered=True)[0].answers[0].model


def test_a_person_answers_on_the_command_line(rig, librarian):
    agent = rig.grant()
    loop(agent)
    ask(agent)
    receipt = librarian("mentor", "inbox", "--json").json["questions"][0]["receipt"]
    assert "What now?" in librarian("mentor", "inbox").out
    assert "photo_path" in librarian("mentor", "show", receipt).out
    assert librarian("mentor", "answer", receipt, " ").status == 2
    assert librarian("mentor", "answer", "r1", "Hello.").status == 2
    assert "Flagged" in librarian("mentor", "answer", receipt, "Copy 512 files.").out
    assert librarian("mentor", "advise", "test", "Stop.", "--json").json["question"] is None
    assert not agent.state.stops


def completion(text):
    return chat_completion(Scripted(text).complete([]))


@pytest.fixture
def scripted():
    pytest.importorskip("pydantic_ai")
    with listening(lambda _: server.response) as server:
        server.url += "/v1"
        server.response = Http(200, completion("The pilot did 310 files."))
        yield server


def test_a_configured_model_answers_and_is_flagged_like_anyone(rig, scripted, monkeypatch):
    monkeypatch.setenv("LIBRARIAN_MENTOR_KEY", "sk-scripted-0123456789")
    agent = rig.grant()
    with model_answering(rig.journal, MentorSettings(url=scripted.url, model="scripted")):
        told = agent.invoke("mentor.ask", **FIVE)
    assert told.result["unsupported"] == ["count 310"]
    (request,) = scripted.requests
    path, key, sent = request.path, request.headers["authorization"], json.dumps(request.body)
    assert (path, key) == ("/v1/chat/completions", "Bearer sk-scripted-0123456789")
    assert "What now?" in sent


@pytest.mark.parametrize(("status", "body"), [(500, {}), (200, []), (200, completion(""))])
def test_a_model_that_fails_leaves_the_question_for_a_person(rig, scripted, status, body):
    scripted.response = Http(status, body)
    ask(rig.grant())
    for _ in range(2):
        connect_mentor(MentorSettings(url=scripted.url, model="scripted")).answer_inbox(rig.journal)
    assert len(scripted.requests) == 1
    assert inbox(rig)[0].model_failure


def test_a_model_mentor_without_the_extra_says_what_to_install(scripted, monkeypatch):
    monkeypatch.setitem(sys.modules, "fractal_librarian.lab.providers.client", None)
    with pytest.raises(InputError, match=r"\[mentor\].*pip install"):
        connect_mentor(MentorSettings(url=scripted.url, model="scripted"))


def test_an_open_question_hides_no_next_step_and_an_answered_one_is_not_believed_to_run(rig):
    agent = rig.grant(done_when=["archive.verify"])
    job = ask(agent).result["job"]
    assert "files.inventory" in agent.start("mission.status").next
    loop(agent)
    assert ask(agent).result["job"] == job
    assert "is with the mentor" in agent.start("mission.status").next
    answer(rig)
    assert "pipeline_running" not in json.dumps(agent.start("mission.status").result)


def test_an_answer_that_comes_before_the_asking_thread_ends_is_not_lost(rig):
    asked, answered = threading.Event(), threading.Event()

    @capability("test.ask", effect=Effect.READ, pace=Pace.JOB)
    def ask_slowly(call: Call) -> CallResult:
        """Ask as mentor.ask does, and return only after the mentor has answered."""
        waiting = advice.ask(call, FIVE)
        asked.set()
        answered.wait(30)
        return waiting

    rig.offer(ask_slowly)
    rig.broker.runner.wait_seconds = 0
    agent = rig.grant()
    assert agent.start("test.ask").status == "running"
    assert asked.wait(30)
    with rig.journal.reading() as reader:
        (question,) = reader.entries(agent.mission, [Asked])
    advice.answer(rig.journal, question.receipt, "Look in the attic.", "mentor")
    answered.set()
    rig.broker.runner.close()  # waits for the thread
    assert "Look in the attic." in "".join(agent.start("mission.status").notes)


def test_a_repeated_question_that_times_out_still_gives_the_answer(rig, monkeypatch):
    agent, ask_at_once, replied = rig.grant(), advice.ask, threading.Event()
    ask(agent)
    answer(rig)

    def ask_slowly(call, fields):
        result = ask_at_once(call, fields)
        replied.wait(30)
        return result

    monkeypatch.setattr(advice, "ask", ask_slowly)
    rig.broker.runner.wait_seconds = 0.3
    again = ask(agent)
    replied.set()
    assert again.status == "running"
    assert "Inspect it first." in "".join(again.notes)
    assert agent.start("mission.status").notes == ()
