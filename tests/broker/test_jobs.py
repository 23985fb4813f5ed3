import threading
import time
from itertools import count

import pytest

from fractal_librarian import Call, Effect, Pace, capability
from fractal_librarian.broker import jobs
from fractal_librarian.broker.operations import Broker
from fractal_librarian.journal import verify
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.admission import trigger_stop
from fractal_librarian.lease.stops import Stop, StopKind
from tests.rig import Agent, eventually


class Slow:
    """Jobs that run until they are told to end, on a broker that waits only briefly."""

    def __init__(self, rig):
        self.rig, self.end, self.starts = rig, threading.Event(), []

        def work(call: Call) -> dict[str, bool]:
            """Work slowly."""
            self.starts.append(call.resumed)
            for done in count():
                call.checkpoint("working", done, 10**6)
                if self.end.wait(0.002):
                    break
            return {"finished": True}

        rig.offer(
            capability("test.resumable", effect=Effect.MUTATE, pace=Pace.RESUMABLE)(work),
            capability("test.once", effect=Effect.MUTATE, pace=Pace.JOB)(work),
        )
        self.agent = rig.grant()
        self.restart()

    def restart(self):
        self.agent.broker.runner.close()
        self.rig.broker = Broker(self.rig.journal, self.rig.broker.catalogue, wait_seconds=0.05)
        self.agent = Agent(self.rig.broker, self.agent.mission, self.agent.token)

    def start(self, name="test.resumable"):
        return self.agent.start(name).result["job"]

    def outcome(self, job):
        return self.agent.invoke("jobs.status", job=job)


@pytest.fixture
def slow(rig):
    return Slow(rig)


def test_the_same_call_joins_its_job_and_the_outcome_has_its_own_receipt(slow):
    first = slow.agent.start("test.resumable")
    assert slow.start() == first.result["job"]
    slow.end.set()
    outcome = slow.outcome(first.result["job"])
    assert outcome.result == {"finished": True}
    assert outcome.receipt != first.receipt
    assert slow.outcome(first.result["job"]) == outcome
    assert slow.agent.state.calls == 1
    assert slow.agent.invoke("mission.status").result["jobs"][0]["receipt"] == outcome.receipt
    assert verify(slow.rig.journal).ok


def test_with_much_time_left_the_agent_is_told_to_end_its_turn(slow, monkeypatch):
    job = slow.start()
    eventually(lambda: "end your turn" in slow.agent.start("jobs.status", job=job).next)
    monkeypatch.setattr(jobs, "LONG_SECONDS", 10**9)
    assert "jobs.status" in slow.agent.start("jobs.status", job=job).next


def test_a_cancel_from_another_broker_ends_the_job(slow, rig):
    job = slow.start()
    other = Agent(Broker(rig.journal, rig.broker.catalogue), slow.agent.mission, "")
    assert other.invoke("jobs.cancel", job=job).result == {"job": job, "cancelled": True}
    assert slow.outcome(job).error["code"] == "cancelled"


def test_another_mission_cannot_see_the_job(slow, rig):
    assert rig.grant().invoke("jobs.cancel", job=slow.start()).error["code"] == "unknown_job"


def test_after_a_restart_a_resumable_job_goes_on_under_its_name(slow):
    resumable, once = slow.start(), slow.start("test.once")
    slow.restart()
    slow.rig.broker.runner.watch()
    eventually(lambda: slow.starts == [False, False, True])
    slow.end.set()
    assert slow.outcome(resumable).status == "ok"
    assert slow.outcome(once).error["code"] == "cut_off"


def test_a_job_is_not_taken_up_once_its_mission_is_revoked(slow, rig):
    job = slow.start()
    slow.restart()
    operator_actions.revoke(rig.journal, slow.agent.mission)
    assert slow.outcome(job).status == "stopped"
    assert slow.starts == [False]


def test_a_stop_pauses_a_job_and_a_resume_takes_it_up(slow, rig):
    job = slow.start()
    with rig.journal.writing() as writer:
        trigger_stop(
            writer, slow.agent.mission, Stop(kind=StopKind.CORRUPTION, what="Bad disk."), 1
        )
    eventually(lambda: not list((rig.home / "jobs").iterdir()))
    assert slow.outcome(job).status == "stopped"
    operator_actions.resume(rig.journal, slow.agent.mission)
    slow.end.set()
    assert slow.outcome(job).status == "ok"
    assert slow.starts == [False, True]


def test_a_stray_path_leaves_jobs_running(slow, rig):
    job = slow.start()
    assert slow.agent.invoke("files.stat", path=rig.outside).status == "stopped"
    time.sleep(0.05)
    slow.end.set()
    assert slow.outcome(job).status == "ok"
    assert slow.starts == [False]


def test_a_mission_is_not_complete_while_a_job_changes_things(slow):
    job = slow.start()
    reply = slow.agent.invoke("mission.complete", summary="Done.", receipts=[])
    assert reply.error["missing"] == [f"the end of job {job}"]


def test_a_repaired_call_is_resumed_too(slow):
    job = slow.start("test.resumable<|call|>")
    slow.restart()
    slow.end.set()
    assert slow.outcome(job).status == "ok"
