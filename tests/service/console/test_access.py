import os
import re
import subprocess

import httpx2
import pytest

from fractal_librarian.lease import operator_actions
from fractal_librarian.service.console import sessions
from fractal_librarian.service.console.app import make_console
from fractal_librarian.service.console.sessions import login_link


def routes(rig, mission):
    return [
        (method.upper(), re.sub(r"\{.*?}", "r1", path.replace("{mission}", mission)))
        for path, methods in make_console(rig.broker).openapi()["paths"].items()
        for method in methods
        if path != "/login"
    ]


def head(rig):
    with rig.journal.reading() as reader:
        return reader.head()


def test_no_page_opens_without_a_login_or_with_an_agents_token(rig, log_in):
    agent, visitor = rig.grant(), log_in()
    assert visitor.post("/login", data={"token": agent.token}).status_code == 401
    assert visitor.get("/login", params={"code": agent.token}).status_code == 401
    cookie = f"librarian_{visitor.base_url.port}={agent.token}"
    walked = routes(rig, agent.mission)
    assert ("POST", "/leases/grant") in walked
    for headers in ({}, {"Authorization": f"Bearer {agent.token}", "Cookie": cookie}):
        for method, path in walked:
            reply = visitor.request(method, path, headers=headers)
            assert reply.status_code == 303, path
            assert reply.headers["location"].startswith("/login")


def test_no_form_works_without_its_key_or_from_another_origin(rig, log_in):
    agent, operator = rig.grant(), log_in("operator")
    before = head(rig)
    for path in (path for method, path in routes(rig, agent.mission) if method == "POST"):
        assert operator.post(path, data={"form_key": "é"}).status_code == 403, path
    operator.headers["Origin"] = "http://other.example"
    assert operator.post(f"/missions/{agent.mission}/revoke").status_code == 403
    assert head(rig) == before


def test_a_mentor_reads_a_mission_and_cannot_govern_or_grant(rig, log_in):
    agent, mentor = rig.grant(ask=["files.stat"]), log_in("mentor")
    waiting = agent.invoke("files.stat", path=rig.source)
    agent.invoke("files.list", path=rig.outside)
    here, before = f"/missions/{agent.mission}", head(rig)
    page = mentor.get(here).text
    assert "waits for approval" in page
    assert re.findall(r'<form.*action="(.*?)"', page) == ["/logout"]
    paths = [
        f"{here}/{act}" for act in ("resume", "revoke", "extend", f"approve/{waiting.receipt}")
    ]
    for path in (*paths, "/leases/new", "/leases/check", "/leases/grant"):
        assert mentor.submit(path, time="1d").status_code == 403, path
    assert head(rig) == before


def test_a_link_works_once_and_is_kept_nowhere(rig, url, log_in, librarian):
    link = librarian("console", "--url", url, "--json").json["link"]
    code = link.partition("=")[2]
    assert not any(code in path.name for path in rig.home.rglob("*"))
    first, second = log_in(), log_in()
    cookie = first.get(link).headers["set-cookie"].lower()
    assert "httponly" in cookie
    assert "samesite=lax" in cookie
    assert first.get("/leases/new").status_code == 200
    assert second.get(link).status_code == 401
    for secret in (code, *first.cookies.values()):
        assert rig.journal.secrets.remove_from(secret) == "[secret]"


@pytest.mark.parametrize(("seconds_left", "code"), [(60, 303), (-1, 401)])
def test_a_link_expires(rig, url, log_in, seconds_left, code):
    link = login_link(rig.home, url)
    made = sessions.time.time() - sessions.LINK_SECONDS + seconds_left
    os.utime(next((rig.home / "logins").iterdir()), (made, made))
    assert log_in().get(link).status_code == code


def test_a_session_ends_with_its_token_a_logout_or_its_time(rig, log_in, monkeypatch):
    revoked, left = log_in("mentor"), log_in("operator")
    assert [visitor.get("/").status_code for visitor in (revoked, left)] == [200, 200]
    operator_actions.revoke_token(rig.journal, revoked.token)
    kept = dict(left.cookies)
    left.submit("/logout")
    left.cookies.update(kept)
    lapsed = log_in("mentor")
    assert lapsed.get("/").status_code == 200
    later = sessions.time.time() + sessions.SESSION_SECONDS
    assert [visitor.get("/").status_code for visitor in (revoked, left)] == [303, 303]
    cookie = "=".join(*lapsed.cookies.items())
    monkeypatch.setattr(sessions.time, "time", lambda: later)
    assert lapsed.get("/", headers={"Cookie": cookie}).status_code == 303


def test_a_login_leads_only_to_our_own_pages(log_in):
    visitor = log_in("mentor")
    leads = {"/inbox?a=1": "/inbox?a=1", "//other.example": "/", "/\\x": "/", "https://x": "/"}
    for then, expected in leads.items():
        reply = visitor.post("/login", data={"token": visitor.token, "then": then})
        assert reply.headers["location"] == expected


@pytest.mark.parametrize("path", ["/", "/missions/none"])
def test_pages_forbid_inline_scripts_and_framing(log_in, path):
    policy = log_in("mentor").get(path).headers["content-security-policy"]
    assert "script-src 'self';" in policy
    assert "frame-ancestors 'none'" in policy


def test_serve_prints_a_link_that_logs_in_and_console_finds_its_port(rig, librarian):
    with rig.spawn("serve", "--port", 0, stdout=subprocess.PIPE) as server:
        try:
            link = next(line for line in server.stdout if "/login?" in line).split()[-1]
            assert "No missions yet" in httpx2.get(link, follow_redirects=True, timeout=30).text
            another = librarian("console", "--json").json["link"]
            assert another.partition("?")[0] == link.partition("?")[0]
        finally:
            server.terminate()
