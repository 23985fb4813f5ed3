from fractal_librarian.journal import verify
from fractal_librarian.lease import admission, operator_actions
from fractal_librarian.service import wiring
from tests.rig import Agent, eventually


def test_a_stray_path_stop_persists_across_a_restart_until_resumed(rig):
    agent = rig.grant()
    stopped = agent.invoke("files.stat", path=rig.outside)
    assert stopped.error["stop"]["evidence"] == stopped.receipt
    assert stopped.error["stop"]["how"] == f"librarian lease resume {agent.mission}"
    later = Agent(wiring.make_broker(wiring.open_journal(rig.home)), agent.mission, agent.token)
    assert later.invoke("files.list", path=rig.source).status == "stopped"
    assert later.invoke("mission.status").result["state"] == "stopped"
    operator_actions.resume(rig.journal, agent.mission)
    assert later.invoke("files.list", path=rig.source).status == "ok"
    assert verify(rig.journal).ok


def test_a_stray_path_is_only_denied_when_that_stop_is_off(rig):
    agent = rig.grant(stop={"out_of_scope_path": False})
    assert agent.invoke("files.stat", path=rig.outside).status == "denied"
    assert agent.invoke("files.stat", path=rig.source).status == "ok"


def test_the_third_same_refusal_stops_even_with_work_between(rig):
    agent = rig.grant()
    seen = []
    for _ in range(3):
        agent.invoke("files.list", path=rig.source)
        seen.append(agent.invoke("files.list", folder="x").status)
    assert seen == ["invalid", "invalid", "stopped"]


def test_eight_different_refusals_in_a_row_stop(rig):
    agent = rig.grant()
    seen = [agent.invoke(f"no.such{n}").status for n in range(8)]
    assert seen == ["invalid"] * 7 + ["stopped"]


def test_loop_stops_can_be_switched_off(rig):
    agent = rig.grant(stop={"repeated_refusals": 0})
    assert {agent.invoke("no.such").status for _ in range(12)} == {"invalid"}


def test_only_calls_that_run_spend_the_budget(rig):
    agent = rig.grant(budget={"calls": 2})
    agent.invoke("mission.status")
    agent.invoke("files.list")
    seen = [agent.invoke("files.list", path=rig.source) for _ in range(3)]
    assert [reply.status for reply in seen] == ["ok", "ok", "stopped"]
    assert seen[2].error["code"] == "budget"


def test_an_expired_lease_stops(rig):
    agent = rig.grant(expires_in="1s")
    refused = eventually(lambda: agent.invoke("files.list", path=rig.source).error)
    assert refused["code"] == "expiry"


def test_a_revoked_mission_runs_nothing(rig):
    agent = rig.grant()
    operator_actions.revoke(rig.journal, "test")
    assert agent.invoke("files.write", path=rig.workspace / "a", text="x").status == "stopped"
    assert not list(rig.workspace.iterdir())


def test_an_error_while_deciding_denies(rig, monkeypatch):
    agent = rig.grant()
    monkeypatch.setattr(admission, "decide", lambda *_: 1 / 0)
    reply = agent.invoke("files.write", path=rig.workspace / "a", text="x")
    assert (reply.status, reply.error["rule"]) == ("denied", "error")
    assert not list(rig.workspace.iterdir())
