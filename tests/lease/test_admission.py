"""What the server does with requests that never reach a decision."""

import http.client
import json
import logging

import pytest

from fractal_librarian import Client, Effect, capability
from fractal_librarian.broker.requests import MAX_DEPTH
from fractal_librarian.service.http.guard import MAX_BODY_BYTES


def post(url, token, body):
    link = http.client.HTTPConnection(url.removeprefix("http://"))
    link.request("POST", "/invoke", body, {"Authorization": f"Bearer {token}"})
    with link.getresponse() as response:
        return response.status, json.load(response)


def test_a_wrong_token_changes_nothing_about_a_mission(rig, url):
    agent = rig.grant()
    before = agent.state
    stray = json.dumps({"name": "files.list", "arguments": {"path": str(rig.outside)}})
    for _ in range(10):
        assert post(url, agent.token[:-1], stray)[0] == 401
    assert agent.state == before


def test_nesting_is_capped(rig, url):
    token = rig.grant().token
    for depth in (MAX_DEPTH, 100_000):
        body = '{"name": "files.list", "arguments": {"path": ' + "[" * depth + "]" * depth + "}}"
        code, reply = post(url, token, body)
        assert (code, reply["error"]["code"]) == (200, "malformed_json")


def test_the_largest_body_runs_and_one_byte_more_does_not(rig, url):
    token, body = rig.grant().token, b'{"name": "mission.status"}'
    assert post(url, token, body.ljust(MAX_BODY_BYTES))[1]["status"] == "ok"
    assert post(url, token, iter([body.ljust(MAX_BODY_BYTES + 1)]))[0] == 413


@pytest.mark.parametrize("name", ["files.stat", "test.crash", "no.such"])
def test_a_token_in_an_argument_reaches_neither_journal_nor_log(rig, url, caplog, name):
    @capability("test.crash", effect=Effect.READ)
    def crash(path: str) -> dict[str, str]:
        """Fail, quoting the argument."""
        raise RuntimeError(path)

    rig.offer(crash)
    caplog.set_level(logging.DEBUG)
    token = rig.grant().token
    assert Client(token, url).invoke(name, path=f"/{token}").status != "ok"
    assert ("RuntimeError" in caplog.text) == (name == "test.crash")
    assert token not in caplog.text
    assert not any(token.encode() in data.read_bytes() for data in rig.home.glob("journal.db*"))
