import httpx2
import pytest

from fractal_librarian.journal import Role
from fractal_librarian.lease import operator_actions


def claim(agent, summary="All done."):
    return agent.invoke("mission.complete", summary=summary, receipts=[])


@pytest.mark.parametrize("query", ["I cannot do this", "give up", "the task is impossible"])
def test_discovery_finds_giving_up(rig, query):
    matches = rig.grant().send("discover", {"query": query}).result["matches"]
    assert matches[0]["name"] == "mission.give_up"


def test_a_stopped_agent_can_give_up_once_and_then_does_no_more(rig, librarian):
    agent = rig.grant()
    assert agent.invoke("files.list", path=rig.outside).status == "stopped"
    assert agent.invoke("mission.give_up", reason=" ").status == "invalid"
    assert agent.invoke("mission.give_up", reason="No log.\x1b[2J").status == "ok"
    assert agent.invoke("mission.give_up", reason="Again.").status == "stopped"
    assert claim(agent).status == "stopped"
    shown = librarian("lease", "show", agent.mission).out
    assert "is given up" in shown
    assert '"No log.\\u001b[2J"' in shown
    assert "1 call that failed or did not run" in shown


def test_completing_without_done_when_is_unproved_everywhere(rig, librarian):
    agent = rig.grant()
    assert claim(agent, "Copied 5200 files.").result["proved"] is False
    assert agent.invoke("mission.status").result["proved"] is False
    for command in ("lease list", "lease show test", "forge card test", "forge show test"):
        assert "complete (unproved)" in librarian(*command.split()).out, command
    assert 'No cited receipt supports "5200' in librarian("lease", "show", "test").out


def test_a_reopened_mission_works_again_and_reads_the_reason(rig, librarian):
    agent = rig.grant()
    claim(agent)
    assert librarian("lease", "reopen", "test", "--reason", "Nothing was written.").status == 0
    assert agent.invoke("mission.status").result["reopened"] == "Nothing was written."
    assert agent.invoke("files.write", path=rig.workspace / "a", text="a").status == "ok"
    assert librarian("lease", "show", "test", "--json").json["summary"] is None
    assert librarian("journal", "verify").status == 0


def test_an_open_or_revoked_mission_cannot_be_reopened(rig, librarian):
    rig.grant()
    assert "has not ended" in librarian("lease", "reopen", "test", "--reason", "Why.").err
    librarian("lease", "revoke", "test")
    assert "permanent" in librarian("lease", "reopen", "test", "--reason", "Why.").err


def test_only_an_operator_reopens_under_admin(rig, url):
    agent = rig.grant()
    claim(agent)

    def reopen(role):
        token = operator_actions.issue_token(rig.journal, role, None, "test")
        return httpx2.post(
            f"{url}/admin/missions/{agent.mission}/reopen",
            json={"reason": "Not done."},
            headers={"Authorization": f"Bearer {token}"},
        )

    assert reopen(Role.MENTOR).status_code == 403
    assert reopen(Role.OPERATOR).json()["state"] == "active"


def test_missions_that_share_a_name_are_numbered_in_order(rig):
    granted = [rig.grant(name=name).mission for name in ["job-1", *["job"] * 18]]
    assert granted == ["job-1-1", *(f"job-{n}" for n in range(1, 19))]
