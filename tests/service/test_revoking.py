"""Revoking always works, and leaves the token with nothing."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

import httpx2
import pytest

from fractal_librarian.journal import Role, store, verify
from fractal_librarian.lease import operator_actions
from fractal_librarian.service import wiring
from fractal_librarian.service.doctor import checks
from fractal_librarian.service.http.app import make_app
from fractal_librarian.service.http.server import in_background
from fractal_librarian.service.settings import ServerSettings
from tests.rig import Rig

DAMAGE = ["UPDATE derived SET row = substr(row, 2)", "DELETE FROM derived"]


def client(url, token):
    return httpx2.Client(
        base_url=url, headers={"Authorization": f"Bearer {token}"}, trust_env=False
    )


def damage(rig, statement, view, key="%"):
    with closing(sqlite3.connect(rig.journal.path)) as link, link:
        assert link.execute(f"{statement} WHERE view = ? AND key LIKE ?", (view, key)).rowcount


def test_revoking_a_finished_mission_keeps_its_ending_and_ends_its_tokens(rig, url):
    agent, other = rig.grant(), rig.grant()
    agent.invoke("mission.give_up", reason="The folder is empty.")
    operator_actions.revoke(rig.journal, agent.mission)
    for token, code in ((agent.token, 401), (other.token, 200)):
        with client(url, token) as web:
            assert web.post("/invoke", json={"name": "mission.status"}).status_code == code
    assert agent.state.ended == "given_up"


def test_a_revoked_token_only_learns_that_it_is_revoked(rig, url):
    (rig.source / "a.txt").write_text("Private.")
    agent = rig.grant()
    receipt = agent.invoke("files.read", path=rig.source / "a.txt").receipt
    operator_actions.revoke(rig.journal, agent.mission)
    before = verify(rig.journal).head
    question = dict.fromkeys(("goal", "attempted", "observed", "uncertainty", "question"), "Why?")
    with client(url, agent.token) as web:
        answers = [
            web.post("/invoke", json={"name": "results.read", "arguments": {"receipt": receipt}}),
            web.post("/invoke", json={"name": "mentor.ask", "arguments": question}),
            web.post("/invoke", json={"name": "mission.status"}),
            web.post("/discover", json={"query": "read"}),
            web.post("/inspect", json={"name": "files.read"}),
            web.post("/turns", json={"source": "a", "id": "1", "speaker": "user", "text": "Hi."}),
            web.get("/catalogue"),
        ]
    assert [answer.status_code for answer in answers] == [200] * 5 + [403] * 2
    (text,) = {answer.text for answer in answers}
    reply = json.loads(text)
    assert (reply["status"], reply["receipt"], "result" in reply) == ("stopped", None, False)
    assert reply["error"]["message"] == "The mission is revoked."
    assert verify(rig.journal).head == before


def test_mcp_on_standard_streams_refuses_an_unknown_token(rig):
    env = rig.env | {"LIBRARIAN_TOKEN": "wrong"}
    server = rig.spawn("mcp", env=env, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE)
    assert "is not the token" in server.communicate()[1]
    assert server.returncode == 2


@pytest.mark.parametrize("statement", DAMAGE)
@pytest.mark.parametrize("view", ["standings", "grants"])
@pytest.mark.parametrize("whose", ["old-1", "live-1"])
def test_a_damaged_row_does_not_prevent_it(rig, librarian, statement, view, whose):
    rig.grant(name="old")
    live = rig.grant(name="live")
    damage(rig, statement, view, whose)
    assert librarian("lease", "revoke", "live").status == 0
    assert live.state.ended == "revoked"


def test_over_admin_a_missions_own_damaged_row_is_named_and_does_not_prevent_it(rig, url):
    mission = rig.grant().mission
    token = operator_actions.issue_token(rig.journal, Role.OPERATOR, None, "test")
    damage(rig, DAMAGE[0], "standings")
    with client(f"{url}/admin", token) as admin:
        assert "journal verify --repair" in admin.get(f"/missions/{mission}").json()["detail"]
        assert admin.post(f"/missions/{mission}/revoke").json()["state"] == "revoked"


def test_a_damaged_row_does_not_prevent_withdrawing_a_token(rig, librarian):
    agent = rig.grant()
    damage(rig, DAMAGE[0], "tokens")
    assert librarian("token", "revoke", agent.token).status == 0
    assert agent.mission not in librarian("token", "list").out


def test_after_the_clock_was_set_back_a_name_still_means_the_newest(rig, librarian, monkeypatch):
    class Yesterday(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) - timedelta(days=1)

    older = rig.grant()
    monkeypatch.setattr(store, "datetime", Yesterday)
    newer = rig.grant()
    assert librarian("lease", "revoke", "test", "--json").json == {"mission": newer.mission}
    assert older.state.ended is None
    attempts = librarian("forge", "list", "--json").json["attempts"]
    assert [each["mission"] for each in attempts] == [older.mission, newer.mission]


def act_on_a_full_disk(root):
    """The journal itself fills the disk, and another file takes whatever is left."""
    (root / "home").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", root / "home"], check=True)
    rig = Rig(root)
    first, second, third = (rig.grant() for _ in range(3))
    operator = operator_actions.issue_token(rig.journal, Role.OPERATOR, None, "test")

    def fill():
        with (rig.home / "ballast").open("ab") as ballast:
            ballast.write(bytes(shutil.disk_usage(rig.home).free))

    def librarian(*words):
        fill()
        assert rig.spawn(*words).wait() == 0, words

    def write(agent):
        return agent.invoke("files.write", path=rig.workspace / "note", text="Private." * 20_000)

    with in_background(make_app(rig.broker)) as url, client(url, operator) as web:
        settings = ServerSettings(port=int(url.rpartition(":")[2]))
        assert checks.server(settings).verdict == "ok"
        while (reply := write(first)).status == "ok" or reply.error["code"] == "no_snapshot":
            pass
        assert reply.error["code"] == "journal_unavailable"
        health = web.get("/healthz")
        assert (health.status_code, health.json()["ok"]) == (503, False)
        finding = checks.server(settings)
        assert (finding.verdict, "disk is full" in str(finding)) == ("failure", True)

        fill()
        assert web.post(f"/admin/missions/{first.mission}/revoke").json()["state"] == "revoked"
        librarian("lease", "revoke", second.mission)
        librarian("token", "revoke", operator)
        librarian("journal", "prune", "--older-than", "1s")
        assert second.state.ended == "revoked"
        with rig.journal.reading() as reader:
            assert not any("Private." in (stored.body or "") for stored in reader.stored())
        assert write(third).status == "ok"
    assert verify(wiring.open_journal(rig.home)).ok


def test_a_full_disk_shows_in_the_health_and_prevents_neither_revoking_nor_pruning(tmp_path):
    wrapper = ["unshare", "--map-root-user", "--mount"]
    trial = [*wrapper, "mount", "-t", "tmpfs", "tmpfs", tmp_path]
    if not shutil.which("unshare") or subprocess.run(trial, check=False).returncode:
        pytest.skip("a private tmpfs cannot be mounted here")
    command = [*wrapper, sys.executable, "-m", __spec__.name, tmp_path]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)


if __name__ == "__main__":
    act_on_a_full_disk(Path(sys.argv[1]).resolve())
