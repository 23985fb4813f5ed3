"""The Filter and its route, against a real broker. tests/end_to_end has the real Open WebUI."""

import asyncio

import httpx2
import pytest

from fractal_librarian.evals.trace.events import TurnReported
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.facts import Called
from fractal_librarian.service.connect.open_webui import changes
from fractal_librarian.service.connect.open_webui.filter import MAX_TEXT_LENGTH, TOOL_ID, Filter
from fractal_librarian.service.http.server import listen, url_of

ADMIN = {"id": "u1", "role": "admin"}


class Chat:
    def __init__(self, url, agent, **valves):
        self.agent, self.events, self.filter = agent, [], Filter()
        self.filter.valves = Filter.Valves(broker_url=url, token=agent.token, **valves)

    async def emit(self, event):
        self.events.append(event["data"]["description"])

    def ask(self, content, turn="1", user=ADMIN, before=(), **more):
        body = {"model": "pupil", "messages": [*before, {"role": "user", "content": content}]}
        return asyncio.run(
            self.filter.inlet(body | more, user, {"user_message_id": turn}, self.emit)
        )

    def answer(self, text, turn="1"):
        body = {"model": "pupil", "id": turn, "messages": [{"role": "assistant", "content": text}]}
        asyncio.run(self.filter.outlet(body, ADMIN, self.emit))

    @property
    def said(self):
        with self.agent.broker.journal.reading() as reader:
            entries = reader.entries(self.agent.mission, [TurnReported])
            return [(entry.fact.speaker, reader.body(entry.seq)["text"]) for entry in entries]


def test_a_turn_gains_the_tools_the_prompt_and_the_status(rig, url):
    chat = Chat(url, rig.grant(done_when=["archive.verify"]), prompt="Work well.")
    body = chat.ask("Go.", before=[{"role": "system", "content": "Be kind."}], tool_ids=["theirs"])
    assert body["tool_ids"] == [TOOL_ID, "theirs"]
    system, _ = body["messages"]
    assert system["content"].startswith("Be kind.\n\nWork well.\n\nMission: ")
    for line in ("Goal: Sort the photos.", "To prove: ", "Next: Begin by looking"):
        assert f"\n{line}" in system["content"]


def test_the_briefing_reports_a_stop(rig, url):
    chat = Chat(url, rig.grant())
    chat.agent.invoke("files.list", path=rig.outside)
    status = chat.ask("Go.")["messages"][0]["content"]
    assert "(stopped)" in status
    assert "\nStop: " in status
    assert "\nNext: Do not retry." in status


def test_each_turn_is_recorded_once_and_never_as_a_call(rig, url):
    chat = Chat(url, rig.grant())
    for turn in ("1", "1", "2"):
        chat.ask([{"type": "text", "text": "Go."}, {"type": "image_url"}], turn)
        chat.answer("Gone.", turn)
    assert chat.said == [("user", "Go."), ("assistant", "Gone.")] * 2
    with rig.journal.reading() as reader:
        assert not list(reader.entries(kinds=[Called]))


def test_the_closing_report_is_recorded_and_later_chats_are_not(rig, url):
    chat = Chat(url, rig.grant())
    chat.ask("Finish.")
    assert chat.agent.invoke("mission.complete", summary="Done.", receipts=[]).status == "ok"
    chat.answer("Finished.")
    chat.ask("Something private.", "2")
    chat.answer("Indeed.", "2")
    assert chat.said == [("user", "Finish."), ("assistant", "Finished.")]


def test_a_huge_or_broken_text_is_cut_and_still_recorded(rig, url):
    chat = Chat(url, rig.grant())
    chat.ask("\ud800" + "📷" * (MAX_TEXT_LENGTH + 4))
    assert chat.said[0][1].endswith("📷 [5 more characters]")


@pytest.mark.parametrize(
    ("valves", "user"),
    [({}, {"id": "u2", "role": "user"}), ({"users": ["u2"]}, ADMIN), ({"models": ["x"]}, ADMIN)],
)
def test_other_users_and_models_get_nothing_and_are_not_recorded(rig, url, valves, user):
    chat = Chat(url, rig.grant(), **valves)
    body = chat.ask("Hello.", user=user, tool_ids=[TOOL_ID])
    assert (body["tool_ids"], len(body["messages"]), chat.said) == ([], 1, [])


def test_a_broker_that_is_down_is_named_to_the_user_and_the_model(rig):
    with listen("127.0.0.1", 0) as listener:
        chat = Chat(url_of(listener), rig.grant())
    assert "is not answering" in chat.ask("Go.")["messages"][0]["content"]
    assert "librarian serve" in chat.events[0]


def test_a_withdrawn_token_records_nothing_and_names_the_fix(rig, url):
    chat = Chat(url, rig.grant())
    operator_actions.revoke_token(rig.journal, chat.agent.token)
    chat.ask("Go.")
    assert "librarian connect open-webui" in chat.events[0]
    assert chat.said == []


@pytest.mark.parametrize(
    "body", [b"", b"[]", b'{"source": "x", "id": "1", "speaker": "mentor", "text": "Yes."}']
)
def test_a_malformed_turn_is_refused(rig, url, body):
    headers = {"Authorization": f"Bearer {rig.grant().token}"}
    reply = httpx2.post(f"{url}/turns", content=body, headers=headers)
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "bad_turn")


def test_a_remembered_key_is_private_and_for_one_address_only(rig, url):
    changes.save_options(changes.InstallOptions(url=url, key="secret", broker_url=url))
    assert (rig.home / "open-webui.json").stat().st_mode & 0o777 == 0o600
    assert changes.load_options(None)["key"] == changes.load_options(f"{url}/")["key"] == "secret"
    assert changes.load_options(f"{url}/elsewhere") == {}


def test_the_command_names_what_is_missing_or_wrong(rig, url, librarian):
    def complaint(*words):
        ran = librarian("connect", "open-webui", *words)
        assert ran.status == 2
        return ran.err

    assert "--url" in complaint()
    assert "--mission" in complaint("--url", url)
    assert "--key" in complaint("test", "--url", url)
    assert "http://" in complaint("test", "--url", "nowhere", "--key", "k")
    assert "Check --url" in complaint("test", "--url", url, "--key", "k")
