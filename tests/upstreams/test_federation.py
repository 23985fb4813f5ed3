import threading
from contextlib import ExitStack

import httpx2
import pytest
from fastapi import FastAPI

from fractal_librarian.broker.call import Call
from fractal_librarian.broker.capability import Pace, capability
from fractal_librarian.broker.operations import Broker
from fractal_librarian.journal.secret_masking import Secrets
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.facts import Called, Effect
from fractal_librarian.service.http.app import make_app
from fractal_librarian.service.http.server import in_background
from fractal_librarian.upstreams import federation
from fractal_librarian.upstreams.client import UpstreamError
from fractal_librarian.upstreams.federation import CHAIN_HEADER, librarian_id
from tests.rig import Rig, eventually
from tests.upstreams.linked import offer

AS_TEXT = {"*": {"*": "text"}}


@pytest.fixture
def machine(tmp_path):
    with ExitStack() as stack:

        def start(name):
            made = Rig(tmp_path.resolve() / name)
            made.broker = Broker(made.journal, made.broker.catalogue, wait_seconds=0.05)
            made.url = stack.enter_context(in_background(make_app(made.broker)))
            return made

        yield start


def join(near, name, far, **terms):
    """Make `far` an upstream of `near`, and give the mission that serves it there."""
    mission = far.grant(bind=AS_TEXT, **terms)
    headers = {"Authorization": f"Bearer {mission.token}"}
    link = federation.connect(near.journal, name, f"{far.url}/mcp", headers, 30, Secrets())
    offer(near, name, link.tools(), link.call)
    return mission


def called(rig):
    with rig.journal.reading() as reader:
        return [e.fact.name for e in reader.entries() if isinstance(e.fact, Called)]


def test_discover_reaches_through_and_both_journals_record_the_call(rig, machine):
    far = machine("far")
    join(rig, "nas", far, allow=["files.list"])
    (far.source / "a.jpg").touch()
    agent = rig.grant(allow=["nas.*"], bind=AS_TEXT)
    assert [it.name for it in rig.broker.catalogue if "nas." in it.name] == ["nas.files.list"]
    matches = agent.send("discover", {"query": "list a folder"}).result["matches"]
    assert matches[0]["name"] == "nas.files.list"
    example = agent.send("inspect", {"name": "nas.files.list"}).result["example"]
    result = agent.invoke(example["name"], **example["arguments"]).result
    assert result["entries"][0]["name"] == "a.jpg"
    assert called(far) == ["files.list"]
    assert "nas.files.list" in called(rig)
    assert agent.invoke("results.read", receipt=result["far_receipt"]).status == "invalid"


def test_the_remote_lease_denies_asks_and_stops_without_stopping_us(rig, machine):
    far = machine("far")
    there, agent = join(rig, "nas", far, ask=["files.stat"]), rig.grant(bind=AS_TEXT)
    assert (
        agent.invoke("nas.files.write", path=far.source / "a", text="").error["rule"] == "sources"
    )
    assert agent.invoke("nas.files.stat", path=far.source).status == "waiting"
    operator_actions.approve(far.journal, there.mission)
    assert agent.invoke("nas.files.stat", path=far.source).status == "ok"
    error = agent.invoke("nas.files.list", path=far.outside).error
    assert error["code"] == "far_stop"
    assert f"librarian lease resume {there.mission}" in error["message"]
    assert not agent.state.stops
    operator_actions.revoke_token(far.journal, there.token)
    assert agent.invoke("nas.files.list", path=far.source).error["code"] == "authentication"


def test_the_next_page_of_a_remote_file_has_our_name(rig, machine):
    far = machine("far")
    join(rig, "nas", far)
    (far.source / "long").write_text("x" * 7000 + "end")
    agent = rig.grant(bind=AS_TEXT)
    first = agent.invoke("nas.files.read", path=far.source / "long")
    assert agent.follow(first).result["text"].endswith("xend")


@pytest.mark.parametrize("cancel", [False, True])
def test_a_remote_job_is_followed_or_cancelled_as_our_own(machine, cancel):
    near, far, may_end = machine("near"), machine("far"), threading.Event()

    @capability("slow.work", effect=Effect.READ, pace=Pace.JOB)
    def work(call: Call) -> int:
        """Work until told."""
        while not may_end.wait(0.01):
            call.checkpoint("working", 1, 2)
        return 7

    far.offer(work)
    there, agent = join(near, "nas", far), near.grant()
    job = agent.start("nas.slow.work").result["job"]
    eventually(lambda: agent.start("jobs.status", job=job).result["phase"] == "working")
    if cancel:
        agent.invoke("jobs.cancel", job=job)
        eventually(lambda: there.invoke("mission.status").result["jobs"][0]["status"] == "failed")
    else:
        may_end.set()
        assert agent.invoke("jobs.status", job=job).result["value"] == 7


def test_three_in_a_ring_reach_each_other_and_never_themselves(machine):
    a, b, c = map(machine, "abc")
    join(b, "c", c)
    join(a, "b", b)
    join(c, "a", a)
    names = {it.name for it in c.broker.catalogue}
    assert "a.b.files.list" in names
    assert "a.b.c.files.list" not in names
    agent = a.grant(bind=AS_TEXT)
    assert agent.invoke("b.c.files.list", path=c.source).status == "ok"
    assert called(c) == ["files.list"]
    headers = {"Authorization": f"Bearer {agent.token}", CHAIN_HEADER: librarian_id(c.journal)}
    body = {"name": "b.c.files.list", "arguments": {"path": str(c.source)}}
    reply = httpx2.post(f"{a.url}/invoke", json=body, headers=headers).json()
    if reply["status"] == "running":
        reply = agent.invoke("jobs.status", job=reply["result"]["job"]).as_json()
    assert reply["error"]["code"] == "cycle"
    assert called(c) == ["files.list"]


def test_pointing_at_ourselves_or_with_a_bad_token_is_refused(machine):
    own = machine("own")
    with pytest.raises(UpstreamError, match="this same librarian"):
        join(own, "me", own)
    with pytest.raises(UpstreamError, match="not a mission's token"):
        federation.connect(own.journal, "me", own.url, {}, 30, Secrets()).tools()


def test_a_stranger_is_no_librarian_and_silence_is_an_error(rig):
    with in_background(FastAPI()) as url:
        assert federation.connect(rig.journal, "x", url, {}, 30, Secrets()) is None
    with pytest.raises(UpstreamError, match="cannot be reached"):
        federation.connect(rig.journal, "x", url, {}, 30, Secrets())
