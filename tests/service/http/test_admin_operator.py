import json
import re

import httpx2
import pytest

from fractal_librarian.journal import Role
from fractal_librarian.lease import operator_actions
from tests.rig import Agent


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture
def admin(rig, url):
    token = operator_actions.issue_token(rig.journal, Role.OPERATOR, None, "test")
    with httpx2.Client(base_url=f"{url}/admin", headers=bearer(token), trust_env=False) as client:
        yield client


def routes(admin, mission, tag=None):
    return [
        (method, re.sub(r"\{.*?}", "r2", path.replace("{mission}", mission)))
        for path, methods in admin.get("/openapi.json").json()["paths"].items()
        for method, operation in methods.items()
        if tag is None or tag in operation.get("tags", ())
    ]


def test_an_operator_takes_a_mission_from_draft_to_revocation(rig, admin):
    text = admin.post("/leases/draft", json={"sources": [str(rig.source)]}).json()["text"]
    lease = {"text": text.replace("ask = []", 'ask = ["files.stat"]')}
    assert admin.post("/leases/check", json=lease).json()["problems"] == []
    agent = Agent(rig.broker, **admin.post("/leases/grant", json=lease).json())
    here = f"/missions/{agent.mission}"
    agent.invoke("files.stat", path=rig.source)
    agent.invoke("files.list", path=rig.outside)
    assert admin.get("/missions").json()["missions"][0]["state"] == "stopped"
    (waiting,) = admin.get(here).json()["waiting"]
    assert waiting["arguments"] == {"path": str(rig.source)}
    assert admin.post(f"{here}/resume").json()["lifted"][0]["kind"] == "out_of_scope_path"
    admin.post(f"{here}/approve/{waiting['receipt']}")
    assert agent.invoke("files.stat", path=rig.source).status == "ok"
    admin.post(f"{here}/extend", json={"time": "1d", "calls": 5})
    assert admin.get(here).json()["lease"]["budget"]["calls"] == 5005
    assert admin.post(f"{here}/revoke").json()["state"] == "revoked"


def test_agents_reach_no_route_and_mentors_change_no_mission(rig, admin):
    agent = rig.grant()
    mentor = operator_actions.issue_token(rig.journal, Role.MENTOR, None, "test")
    for method, path in [("get", "/openapi.json"), *routes(admin, agent.mission)]:
        assert admin.request(method, path, headers=bearer("wrong")).status_code == 401, path
        assert admin.request(method, path, headers=bearer(agent.token)).status_code == 403, path
    for method, path in routes(admin, agent.mission, "operator"):
        code = admin.request(method, path, headers=bearer(mentor)).status_code
        assert code == (403 if method == "post" or path.endswith("/changes") else 200), path


def test_bad_input_is_never_a_server_error(rig, admin):
    mission = rig.grant(budget={"calls": 1}).mission
    values = ["\ud800", "\0", "9" * 5000 + "d", 10**30, -1, float("nan"), ["\udcff"], {}]
    fields = {
        "/leases/draft": ["sources", "name"],
        "/leases/check": ["text"],
        "/leases/grant": ["text", "\ud800"],
        f"/missions/{mission}/extend": ["time", "calls", "bytes_written", "reason"],
    }
    admin.headers["Content-Type"] = "application/json"
    for path, names in fields.items():
        bodies = [json.dumps({name: value}) for name in names for value in values]
        for body in [*bodies, "{", "[" * 100_000, b"\xff"]:
            assert admin.post(path, content=body).status_code < 500, (path, body[:40])
    assert admin.post("/missions/none/resume").status_code == 404


def test_a_name_that_is_not_utf8_can_be_read(rig, admin):
    agent = rig.grant(ask=["files.stat"])
    receipt = agent.invoke("files.stat", path=rig.source / "caf\udce9").receipt
    for tail in ("", "/timeline", f"/receipts/{receipt}"):
        assert "dce9" in admin.get(f"/missions/{agent.mission}{tail}").text, tail


def test_a_decline_reaches_the_agent_and_the_timeline(rig, admin):
    agent = rig.grant(ask=["files.stat"])
    here = f"/missions/{agent.mission}"
    route = f"{here}/decline/{agent.invoke('files.stat', path=rig.source).receipt}"
    assert admin.post(route, json={"reason": " "}).status_code == 400
    assert admin.post(route, json={"reason": "Not now."}).json()["name"] == "files.stat"
    newest = admin.get(f"{here}/timeline").json()["entries"][0]
    assert (newest["what"], newest["detail"]) == ("declined", "Not now.")
    assert "Not now." in agent.invoke("files.stat", path=rig.source).error["message"]


def test_revoking_takes_an_id_and_never_a_leases_name(rig, admin):
    agent = rig.grant(name="photos")
    for name in ("none", "photos"):
        assert admin.post(f"/missions/{name}/revoke").status_code == 404
    assert agent.state.ended is None
