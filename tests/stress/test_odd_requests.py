"""The routes that no OpenAPI document describes never answer with a server error."""

import html
import json
import os
import random
import re
from urllib.parse import quote, urlencode, urljoin

import httpx2
import pytest

from fractal_librarian.journal import Role
from fractal_librarian.lease import operator_actions
from fractal_librarian.service.console.mentor.attempt import FORMS
from tests.stress import samples
from tests.stress.mutations import ODD, spoil

ROUNDS = int(os.environ.get("STRESS_ROUNDS", "1"))
WORDS = [str(odd).encode(errors="surrogatepass") for odd in ODD]
_FORM = re.compile(r'<form[^>]*"post" action="([^"#]*)[^>]*>(.*?)</form>', re.DOTALL)
_TOOL_CALL = {"name": "invoke", "arguments": {"name": "mission.status", "arguments": {}}}
BODIES = {
    "/turns": [samples.lines({"source": "a", "id": "1", "speaker": "user", "text": "Go on."})],
    "/hook": samples.PAYLOADS,
    "/mcp": [
        samples.lines({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": _TOOL_CALL})
    ],
    "/invoke": [samples.lines(_TOOL_CALL["arguments"])],
    "/discover": [samples.lines({"query": "copy photos", "limit": 3})],
    "/inspect": [samples.lines({"name": "files.read"})],
}


@pytest.fixture
def web(url):
    # A server error closes its connection, which must not fail the next request instead.
    headers = {"accept": "application/json, text/event-stream", "connection": "close"}
    with httpx2.Client(base_url=url, headers=headers, trust_env=False, timeout=30) as client:
        yield client


def test_no_body_breaks_an_agents_route(rig, web):
    dice, broken = random.Random(ROUNDS), {}
    for path, sound in BODIES.items():
        agent = rig.grant(stop={"repeated_refusals": 0, "out_of_scope_path": False})
        headers = {"authorization": f"Bearer {agent.token}", "content-type": "application/json"}
        assert web.post(path, content=sound[0], headers=headers).status_code == 200
        for _ in range(25 * ROUNDS):
            body = spoil(dice, dice.choice(sound))
            if web.post(path, content=body, headers=headers).is_server_error:
                broken[path] = body[:300]
    assert not broken, broken


@pytest.mark.parametrize("path", ["/catalogue", "/metrics", "/mcp", "/admin/missions", "/"])
def test_no_header_breaks_a_route(rig, web, path):
    for name in ("authorization", "host", "origin", "cookie", "mcp-protocol-version"):
        for value in (b"", b"Bearer \xff", b"http://[", b"localhost:" + b"9" * 5000):
            assert not web.get(path, headers={name: value}).is_server_error, (name, value[:20])


def test_no_field_breaks_a_page_of_the_console(rig, web):
    dice, broken, agent = random.Random(ROUNDS), {}, rig.grant()
    needs = ("goal", "attempted", "observed", "uncertainty", "question")
    asked = agent.start("mentor.ask", **dict.fromkeys(needs, "Which folder?")).receipt
    web.post(
        "/login",
        data={"token": operator_actions.issue_token(rig.journal, Role.OPERATOR, None, "Ada")},
    )
    own = f"/missions/{agent.mission}"
    shown = [own, "/inbox", *(f"{own}/forge?form={name}" for name in FORMS), "/leases/new"]
    forms = [
        (urljoin(page, html.unescape(action)), fields_of(form))
        for page in shown
        for action, form in _FORM.findall(web.get(page).text)
        if action != "/logout"
    ]
    assert len(forms) > 8
    forms.append(("/leases/check", forms[-1][1] | {"text": ["name = 1"]}))
    pages = [f"{own}/receipts/", "/missions/", "/claims/", "/lessons/", "/static/", "/login?code="]
    pages += [f"{own}/timeline?{key}=" for key in ("before", "after", "show", "capability")]
    for _ in range(6 * ROUNDS):
        for page in pages:
            if web.get(address := page + quote(dice.choice(WORDS))).is_server_error:
                broken[page] = address[-100:]
        for action, fields in forms:
            sent = {key: dice.choice(values or ["1", asked]) for key, values in fields.items()}
            sent[dice.choice(list(sent))] = dice.choice(WORDS)
            kind = {"content-type": "application/x-www-form-urlencoded"}
            if web.post(action, content=urlencode(sent), headers=kind).is_server_error:
                broken[action] = ascii(sent)[:400]
    assert not broken, json.dumps(broken, indent=1)


def fields_of(form):
    """Each field's name, with the values that the page offers for it."""
    fields = {}
    for name, rest in re.findall(r' name="(\w+)"(.*?)(?= name="|$)', form, re.DOTALL):
        fields.setdefault(name, []).extend(re.findall(r'value="([^"]*)"', rest))
    return fields
