import http.client
import json

import pytest

from fractal_librarian import Client
from fractal_librarian.client import ClientError
from fractal_librarian.journal import Role
from fractal_librarian.lease import operator_actions
from fractal_librarian.service.http.guard import MAX_BODY_BYTES

STATUS = b'{"name": "mission.status"}'


def send(url, method, route, body=None, **headers):
    link = http.client.HTTPConnection(url.removeprefix("http://"))
    link.request(method, route, body, headers)
    response = link.getresponse()
    return response.status, json.loads(response.read())


def test_the_document_has_exactly_three_operations(url):
    paths = send(url, "GET", "/openapi.json")[1]["paths"]
    assert [route["post"]["operationId"] for route in paths.values()] == [
        "discover",
        "inspect",
        "invoke",
    ]
    assert send(url, "GET", "/healthz") == (200, {"ok": True, "indexing": False})


def test_refusals_come_with_200_and_need_no_content_type(rig, url):
    code, reply = send(url, "POST", "/invoke", b"{", Authorization=f"Bearer {rig.grant().token}")
    assert (code, reply["status"]) == (200, "invalid")


def test_only_a_working_agents_token_gets_in(rig, url):
    agent = rig.grant()
    mentor = operator_actions.issue_token(rig.journal, Role.MENTOR, None, "")
    withdrawn = operator_actions.issue_token(rig.journal, Role.AGENT, agent.mission, "")
    operator_actions.revoke_token(rig.journal, withdrawn)
    for token in ("", "é", mentor, withdrawn) * 3:
        assert send(url, "POST", "/invoke", STATUS, Authorization=f"Bearer {token}")[0] == 401
    assert Client(agent.token, url).invoke("mission.status").result["state"] == "active"


@pytest.mark.parametrize(
    "headers", [{"Origin": "http://evil.example"}, {"Origin": "null"}, {"Host": "evil.example"}]
)
def test_a_web_page_is_rejected(rig, url, headers):
    bearer = f"Bearer {rig.grant().token}"
    assert send(url, "POST", "/invoke", STATUS, Authorization=bearer, **headers)[0] == 403


def test_an_oversized_body_is_refused_whether_declared_or_streamed(url):
    assert send(url, "POST", "/invoke", **{"Content-Length": str(10**12)})[0] == 413
    assert send(url, "POST", "/invoke", iter([b"x" * (MAX_BODY_BYTES + 1)]))[0] == 413


def test_a_token_is_never_stored_even_if_the_agent_sends_it(rig, url):
    token = rig.grant().token
    Client(token, url).discover(f"my token is {token}")
    assert all(token.encode() not in path.read_bytes() for path in rig.home.glob("journal.db*"))


def test_the_client_names_a_bad_token(url):
    with pytest.raises(ClientError, match="401"):
        Client("wrong", url).discover("x")
