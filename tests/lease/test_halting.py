"""What a stop does to work that has begun."""

import threading
from itertools import count

import pytest

from fractal_librarian import Call, Effect, Pace, capability
from fractal_librarian.broker.operations import Broker
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.admission import trigger_stop
from fractal_librarian.lease.stops import Stop, StopKind
from tests.rig import eventually


class Job:
    def __init__(self, rig):
        self.files, self.left = 0, threading.Event()

        @capability("test.work", effect=Effect.MUTATE, pace=Pace.JOB)
        def work(call: Call) -> dict[str, int]:
            """Work until halted."""
            try:
                for self.files in count():
                    call.checkpoint("working", self.files)
                    self.left.wait(0.011)  # longer than the checkpoint interval, so each one checks
            finally:
                self.left.set()
            return {}

        rig.offer(work)
        rig.broker = Broker(rig.journal, rig.broker.catalogue, wait_seconds=0.01)
        self.agent = rig.grant()
        self.name = self.agent.start("test.work").result["job"]
        eventually(lambda: self.files)  # The snapshot comes first, and a stop would end that.

    def halts_at_the_next_file(self):
        before = self.files
        assert self.left.wait(30)
        outcome = self.agent.invoke("jobs.status", job=self.name)
        return self.files <= before + 1 and outcome.status == "stopped"

    def goes_on(self):
        before = self.files
        eventually(lambda: self.files > before + 3 or self.left.is_set())
        return not self.left.is_set()


def test_a_revocation_halts_a_running_job(rig):
    job = Job(rig)
    operator_actions.revoke(rig.journal, job.agent.mission)
    assert job.halts_at_the_next_file()


@pytest.mark.parametrize(
    "kind", ["missing_hardware", "authentication", "corruption", "budget", "expiry"]
)
def test_a_stop_halts_a_running_job(rig, kind):
    job = Job(rig)
    with rig.journal.writing() as writer:
        trigger_stop(writer, job.agent.mission, Stop(kind=StopKind(kind), what="Stopped."), 1)
    assert job.halts_at_the_next_file()


def test_a_loop_leaves_a_job_running(rig):
    job = Job(rig)
    replies = [job.agent.invoke("files.read", wrong=1) for _ in range(3)]
    assert replies[-1].error["code"] == "loop"
    assert job.goes_on()


def test_another_missions_end_leaves_a_job_running(rig):
    job = Job(rig)
    operator_actions.revoke(rig.journal, rig.grant().mission)
    assert job.goes_on()
