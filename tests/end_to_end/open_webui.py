"""The real Open WebUI, with a scripted model. `make clients` runs this; `make test` does not."""

import base64
import io
import json
import os
import subprocess
import time
import uuid
from collections import deque

import httpx2
import pytest
from PIL import Image

from fractal_librarian import Done, Effect, capability
from fractal_librarian.broker.replies import Attachment
from fractal_librarian.client import PROMPT
from fractal_librarian.evals.trace.events import TurnReported
from fractal_librarian.service.connect.open_webui.api import AdminApi
from fractal_librarian.service.demo.samples import make_samples
from fractal_librarian.service.http.app import make_app
from fractal_librarian.service.http.server import in_background, listen, url_of
from tests.end_to_end.scripted_model import ScriptedModel, invoke, photo_mission
from tests.rig import eventually

THREE = {"discover", "inspect", "invoke"}
SERVERS = "/api/v1/configs/tool_servers"


class Chat:
    """A saved chat, sent as the browser sends it but with no `tool_ids`."""

    def __init__(self, admin, model, name="pupil"):
        self.admin, self.model, self.name, self.parent = admin, model, name, None
        self.id = admin.post("/api/v1/chats/new", {"chat": {"history": {"messages": {}}}})["id"]

    def turn(self, text, *calls):
        """Gives the requests that reached the model."""
        self.model.calls, self.model.requests = deque(calls), []
        said = {"id": str(uuid.uuid4()), "role": "user", "content": text, "parentId": self.parent}
        ids = {"chat_id": self.id, "parent_id": self.parent, "id": str(uuid.uuid4())}
        request = {"model": self.name, "stream": True, "messages": [said], "user_message": said}
        self.admin.post("/api/chat/completions", {**request, **ids, "session_id": "test"})
        self.parent = ids["id"]
        eventually(lambda: time.sleep(0.2) or self.reply.get("done"), 90)
        return self.model.requests

    @property
    def reply(self):
        return self.admin.get(f"/api/v1/chats/{self.id}")["chat"]["history"]["messages"][
            self.parent
        ]


def tools_in(request):
    return {tool["function"]["name"] for tool in request.get("tools", ())}


def unused_url():
    with listen("127.0.0.1", 0) as listener:
        return url_of(listener)


def answers(url):
    time.sleep(0.5)
    try:
        return httpx2.get(f"{url}/health").is_success
    except httpx2.TransportError:
        return False


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder, url = tmp_path_factory.mktemp("open-webui"), unused_url()
    settings = {
        "DATA_DIR": str(folder),
        "WEBUI_SECRET_KEY": uuid.uuid4().hex,
        "OFFLINE_MODE": "true",
        "RAG_EMBEDDING_ENGINE": "openai",
        "ENABLE_OLLAMA_API": "false",
        "ENABLE_OPENAI_API": "false",
    }
    port = url.rpartition(":")[2]
    command = [os.environ["OPEN_WEBUI"], "serve", "--host", "127.0.0.1", "--port", port]
    with subprocess.Popen(command, env=os.environ | settings, cwd=folder) as process:
        try:
            eventually(lambda: process.poll() is not None or answers(url), 900)
            yield url
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def admin(address):
    account = {"name": "Admin", "email": "admin@example.com", "password": "only for this test"}
    reply = httpx2.post(f"{address}/api/v1/auths/signup", json=account, timeout=60)
    session, settings = AdminApi(address, reply.json()["token"]), "/api/v1/auths/admin/config"
    session.post(settings, session.get(settings) | {"ENABLE_API_KEYS": True})
    return AdminApi(address, session.post("/api/v1/auths/api_key")["api_key"])


@pytest.fixture(scope="module")
def model(admin):
    scripted = ScriptedModel()
    with in_background(scripted.app) as url:
        settings = {"OPENAI_API_BASE_URLS": [f"{url}/v1"], "OPENAI_API_KEYS": ["none"]}
        switches = {"ENABLE_OPENAI_API": True, "OPENAI_API_CONFIGS": {}}
        admin.post("/openai/config/update", settings | switches)
        yield scripted


@pytest.fixture
def connect(librarian, admin, model, url):
    def run(*words):
        return librarian("connect", "open-webui", "--url", admin.url, "--key", admin.key, *words)

    yield lambda *words, broker=url: run("--broker-url", broker, *words)
    assert run("--remove").status == 0


@pytest.mark.parametrize("tool_search", [False, True])
def test_a_pilot_is_classified_and_verified_over_five_turns(
    rig, admin, model, connect, tool_search
):
    search = {"ENABLE_TOOL_SEARCH": tool_search, "TOOL_SEARCH_DEFER_THRESHOLD": 50}
    admin.post("/api/v1/chats/config", admin.get("/api/v1/chats/config") | search)
    make_samples(rig.source)
    ran = connect("--mission", (agent := rig.grant()).mission)
    assert ran.status == 0, ran.err
    assert ("Tool Search is on" in ran.out) == tool_search

    chat, there = Chat(admin, model), {"destination": str(rig.destination)}
    script = [
        ("discover", {"query": "sort photos by date"}),
        ("inspect", {"name": "archive.classify"}),
        invoke("archive.classify", source=str(rig.source), limit=5, **there),
        invoke("archive.copy", **there),
        invoke("archive.verify", **there),
    ]
    for number, call in enumerate(script):
        requests = chat.turn(f"Step {number}.", call)
        for request in requests:
            assert tools_in(request) >= THREE
            assert ("search_tools" in tools_in(request)) == tool_search
            system = request["messages"][0]["content"]
            assert system.count(PROMPT) == system.count("Goal: Sort the photos.") == 1
            assert "<name>invoke</name>" not in system
        reply = json.loads(requests[-1]["messages"][-1]["content"])
        assert reply["status"] == "ok", reply
    assert (reply["result"]["ok"], reply["result"]["records"]) == (True, 5)
    assert reply["result"]["copies_checked"] > 0

    def texts():
        with rig.journal.reading() as reader:
            return [
                reader.body(e.seq)["text"] for e in reader.entries(agent.mission, [TurnReported])
            ]

    eventually(lambda: len(texts()) >= 10)
    assert texts() == [text for number in range(5) for text in (f"Step {number}.", "Done.")]
    assert rig.spawn("journal", "verify").wait() == 0


def test_a_mission_is_completed_in_one_turn(rig, admin, model, connect):
    agent, calls = photo_mission(rig)
    assert connect(agent.mission).status == 0
    Chat(admin, model).turn("Go on.", *calls)
    assert agent.state.ended == "complete"


def test_an_image_reaches_the_model_as_an_image_and_no_file_as_text(rig, admin, model, connect):
    Image.new("RGB", (64, 64), "red").save(png := io.BytesIO(), "PNG")
    image, pdf = base64.b64encode(png.getvalue()).decode(), "JVBERi0x" * 50_000

    @capability("test.draw", effect=Effect.READ)
    def draw() -> Done[str]:
        """Draw."""
        files = Attachment("image/png", image), Attachment("application/pdf", pdf)
        return Done("drawn", attachments=files)

    rig.offer(draw)
    assert connect(rig.grant().mission).status == 0
    messages = Chat(admin, model).turn("Draw.", invoke("test.draw"))[-1]["messages"]
    parts = [part for m in messages if isinstance(m["content"], list) for part in m["content"]]
    shown = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
    assert shown == [f"data:image/png;base64,{image}"]
    assert len(json.dumps(messages)) < 10_000


def test_connecting_is_previewed_repeated_replaced_and_undone(rig, admin, connect, librarian, url):
    theirs = {"url": url, "path": "", "auth_type": "none", "key": "", "config": {"enable": False}}
    before = admin.post(SERVERS, {"TOOL_SERVER_CONNECTIONS": [theirs]})
    first, second = rig.grant(name="first"), rig.grant(name="second")

    def connected():
        tokens = librarian("token", "list", "--json").json["tokens"]
        return [token["mission"] for token in tokens if token["label"].startswith("open-webui")]

    preview = connect("first", "--dry-run", "--json").json["changes"]
    assert (admin.get(SERVERS), connected()) == (before, [])
    assert connect("first", "--json").json["changes"] == preview
    assert connect("first", "--json").json["changes"] == []
    assert connected() == [first.mission]
    assert (rig.home / "open-webui.json").stat().st_mode & 0o777 == 0o600
    assert librarian("connect", "open-webui", "second", "--json").json["receipt"]
    assert connected() == [second.mission]
    assert librarian("connect", "open-webui", "--remove").status == 0
    assert (admin.get(SERVERS), admin.get("/api/v1/functions/"), connected()) == (before, [], [])


def test_only_the_chosen_models_and_users_get_the_mission(rig, admin, model, connect):
    for name in ("pupil", "other"):
        grant = {"principal_type": "user", "principal_id": "*", "permission": "read"}
        entry = {"id": name, "name": name, "meta": {}, "access_grants": [grant]}
        params = {"function_calling": "legacy"} if name == "other" else {}
        admin.post("/api/v1/models/create", {**entry, "params": params})
    account = {"name": "Guest", "email": "guest@example.com", "password": "only for this test"}
    guest = AdminApi(
        admin.url, admin.post("/api/v1/auths/add", {**account, "role": "user"})["token"]
    )

    def briefed(who, name):
        request = Chat(who, model, name).turn("Hello.")[-1]
        return "invoke" in tools_in(request), "Goal:" in json.dumps(request["messages"])

    assert "cannot chain calls in a turn (other)" in connect(rig.grant().mission).out
    assert connect("--model", "pupil").status == 0
    assert briefed(admin, "other") == briefed(guest, "pupil") == (False, False)
    assert connect("--user", account["email"]).status == 0
    assert briefed(guest, "pupil") == (True, True)
    assert "Did you mean pupil?" in connect("--model", "pupl").err
    assert "has no user" in connect("--user", "nobody@example.com").err
    widened = connect("--model", "", "--user", "", "--json").json
    assert (widened["models"], widened["users"]) == ([], ["admin@example.com"])


def test_a_broker_out_of_reach_gets_the_fix_and_changes_nothing(rig, admin, connect):
    ran = connect(rig.grant().mission, broker=unused_url())
    assert ran.status == 1
    assert "--allow-host host.docker.internal" in ran.err
    assert admin.get("/api/v1/functions/") == []


def test_a_broker_that_goes_down_is_named_in_the_chat(rig, admin, model, connect):
    with in_background(make_app(rig.broker)) as url:
        assert connect(rig.grant().mission, broker=url).status == 0
    chat = Chat(admin, model)
    assert tools_in(chat.turn("Go on.")[0]) >= THREE
    assert "is not answering" in chat.reply["statusHistory"][0]["description"]
