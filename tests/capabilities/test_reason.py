import json
import threading

import pytest
from PIL import Image

from fractal_librarian import Effect, capability
from fractal_librarian.broker.capability import Pace
from fractal_librarian.broker.operations import Broker
from fractal_librarian.evals.evidence import Evidence
from fractal_librarian.evals.figures import find
from fractal_librarian.evals.reason.gate import NotEvidence
from fractal_librarian.evals.trace.events import CallReported
from fractal_librarian.journal import Role
from fractal_librarian.lease.facts import Completed, Replied
from fractal_librarian.service.hook.decision import clear
from tests.rig import Agent

TRIED = ["Compared the manifest with the source."]


@pytest.fixture
def agent(rig):
    for n in range(12):
        Image.new("RGB", (8, 8), (n * 20, 0, 0)).save(rig.source / f"p{n}.jpg")
    return rig.grant()


def gate(agent, claim, *receipts, verdict="ACCEPT", **more):
    given = {"falsification_attempts": TRIED} | more
    reply = agent.invoke(
        "reason.verdict_gate", verdict=verdict, claim=claim, receipts=receipts, **given
    )
    return reply.result


def flaws(rig, agent, *receipts):
    with rig.journal.reading() as reader:
        return [citation.flaw for citation in Evidence(reader, agent.mission).cite(receipts)]


def test_an_invented_pilot_fails_and_the_real_one_passes(agent, rig):
    counted = agent.invoke("files.inventory", path=rig.source)
    invented = gate(
        agent, "10 files piloted; the first has hash 3fa9c1d27be04a55.", counted.receipt
    )
    assert (invented["passed"], invented["unsupported"]) == (False, ["10", "3fa9c1d27be04a55"])
    assert "provenance, not truth" in invented["note"]

    pilot = agent.invoke(
        "archive.classify", source=rig.source, destination=rig.destination, limit=10
    )
    hashed = agent.invoke("files.hash", path=rig.source / "p0.jpg")
    report = f"10 files piloted; p0.jpg has hash {hashed.result['blake3'][:16]}."
    assert gate(agent, report, pilot.receipt, hashed.receipt)["passed"]
    assert not gate(agent, report, pilot.receipt)["passed"]
    assert not gate(agent, report, pilot.receipt, hashed.receipt, falsification_attempts=["n/a"])[
        "passed"
    ]


@pytest.mark.parametrize("verdict", ["DEFER", "blocked"])
def test_an_open_verdict_needs_a_concrete_plan(agent, verdict):
    for plan, passed in (
        (["Run archive.verify"], True),
        (["look into it later"], False),
        ([], False),
    ):
        assert (
            gate(agent, "All 12 are copied.", verdict=verdict, fetch_plan=plan)["passed"] is passed
        )


def test_only_what_was_seen_to_run_is_evidence(agent, rig):
    note = rig.workspace / "note.txt"
    agent.invoke("files.write", path=note, text="I piloted 4711 files.")
    advice = agent.invoke("reason.intake", task="Copy 4711 files.")
    real = agent.invoke("files.list", path=rig.source)
    expected = [
        (real, None),
        (agent.invoke("results.read", receipt=real.receipt), None),
        (advice, NotEvidence.ADVICE),
        (agent.invoke("results.read", receipt=advice.receipt), NotEvidence.ADVICE),
        (agent.invoke("mission.check", name="files.list"), NotEvidence.ADVICE),
        (agent.invoke("files.read", path=note), NotEvidence.OWN_WORDS),
        (agent.invoke("files.list", wrong=4711), NotEvidence.NOT_RUN),
        (agent.send("discover", {"query": "4711"}), NotEvidence.NOT_A_RESULT),
        (rig.grant().invoke("files.list", path=rig.source), NotEvidence.UNKNOWN),
    ]
    assert flaws(rig, agent, *(r.receipt for r, _ in expected)) == [flaw for _, flaw in expected]
    with rig.journal.reading() as reader:
        held = Evidence(reader, agent.mission).holders(find("4711 or 12"))
    assert {figure.text: receipt for figure, receipt in held.items()} == {"12": real.receipt}


def test_a_figure_that_a_tool_only_echoes_is_not_held(agent, rig):
    @capability("demo.greet", effect=Effect.READ)
    def greet(words: str) -> dict[str, str]:
        """Answer with the words and a count."""
        return {"answer": f"You said {words}, and I count 58."}

    rig.offer(greet)
    reply = agent.invoke("demo.greet", words="4,711 files")
    assert gate(agent, "4711 files and 58 more", reply.receipt)["unsupported"] == ["4711"]


def test_what_a_shell_echoes_is_not_evidence_and_what_it_counts_is(rig):
    agent = rig.grant(shell={"unconfined": True})
    scripts = ("echo 4711 files", "echo 58 > count", "cat count", "seq 3 | wc -c")
    echoed, _, again, counted = (
        agent.invoke("shell.run", argv=["sh", "-c", script]).receipt for script in scripts
    )
    assert flaws(rig, agent, echoed, again) == [NotEvidence.OWN_WORDS, NotEvidence.OWN_WORDS]
    assert gate(agent, "6 bytes, with exit code 0", counted)["passed"]


def test_a_jobs_outcome_is_evidence_and_its_start_is_not(agent, rig):
    go = threading.Event()

    @capability("demo.count", effect=Effect.READ, pace=Pace.JOB)
    def count() -> int:
        """Count, when told to."""
        go.wait(30)
        return 58

    rig.offer(count)
    hasty = Agent(
        Broker(rig.journal, rig.broker.catalogue, wait_seconds=0), agent.mission, agent.token
    )
    started = hasty.start("demo.count")
    go.set()
    outcome = agent.invoke("jobs.status", job=started.result["job"])
    with rig.journal.reading() as reader:
        relay = next(reader.entries(agent.mission, (Replied,), newest_first=True))
    assert flaws(rig, agent, started.receipt) == [NotEvidence.RUNNING]
    assert all(gate(agent, "58 files", r)["passed"] for r in (outcome.receipt, relay.receipt))


def test_a_reported_call_is_not_proof(agent, rig):
    fact = CallReported(
        tool="Bash", outcome="ok", move="neutral", fingerprint="f", source="s", key="k"
    )
    with rig.journal.writing() as writer:
        entry = writer.append(agent.mission, Role.OPERATOR, fact, {"output": "58 passed"})
    ruling = gate(agent, "58 passed", entry.receipt)
    assert not ruling["passed"]
    assert "Reported calls are not proof" in ruling["reasons"][0]


def test_an_erased_reply_holds_nothing(agent, rig, librarian):
    listed = agent.invoke("files.list", path=rig.source)
    assert librarian("journal", "redact", listed.receipt, "--reason", "private").status == 0
    assert flaws(rig, agent, listed.receipt) == [NotEvidence.ERASED]


def test_completion_flags_loose_figures_and_reasoning_outdates_no_proof(agent, rig):
    agent = rig.grant(done_when=["archive.verify"])
    sent = {"tool_name": "Read", "tool_input": {"file_path": f"{rig.source}/p0.jpg"}}
    clear(rig.journal, agent.token, json.dumps(sent).encode())
    with rig.journal.reading() as reader:
        cleared = next(reader.entries(agent.mission, (Replied,))).receipt
    agent.invoke("archive.classify", source=rig.source, destination=rig.destination)
    agent.invoke("archive.copy", destination=rig.destination)
    proof = agent.invoke("archive.verify", destination=rig.destination).receipt
    assert gate(agent, "12 files are copied.", proof)["passed"]
    summary = "12 files copied, 99 skipped."
    done = agent.invoke("mission.complete", summary=summary, receipts=[proof, cleared]).result
    assert (done["unsupported"], list(done["figures"])) == (["99"], [proof])
    with rig.journal.reading() as reader:
        entry = next(reader.entries(agent.mission, (Completed,)))
        assert reader.body(entry.seq)["unsupported"] == ["99"]


def test_the_commands_and_the_capabilities_give_the_same(agent, rig, librarian):
    task, said = "Why does /srv/sync.py drop 3 files?", "12 files, 99 lost"
    receipt = agent.invoke("files.list", path=rig.source).receipt
    cite, cited = ("--mission", agent.mission, "--receipt", receipt), {"receipts": [receipt]}
    row = {"dimension": "goal", "metal": "gold", "quarter": 2, "reason": said}
    plain = ("intake", "route", "plan", "rubric", "sweep_checklist")
    cases = {name: ((task,), {"task": task}) for name in plain} | {
        "verdict_gate": (("ACCEPT", said, *cite), {"verdict": "ACCEPT", "claim": said, **cited}),
        "reflect": ((task, said, *cite), {"task": task, "outcome": said, **cited}),
        "eval": ((*row.values(), *cite), row | cited),
    }
    for name, (words, arguments) in cases.items():
        result = agent.invoke(f"reason.{name}", **arguments).result
        assert librarian("reason", name, *words, "--json").json == result
    assert len(result["cautions"]) == 2


def test_complete_is_refused_on_a_receipt_that_says_otherwise(agent, rig):
    places = {"source": rig.source, "destination": rig.destination}
    agent.invoke("archive.classify", **places, limit=10)
    early = agent.invoke("archive.verify", destination=rig.destination).receipt
    for claim in ("The archive is complete.", "All photos were copied, not one is lost."):
        assert not gate(agent, claim, early)["passed"]
        assert gate(agent, claim, early, verdict="REJECT")["passed"]
    assert gate(agent, "The archive is not complete.", early)["passed"]


def test_a_total_of_one_field_is_held_and_a_repeated_call_counts_once(agent, rig):
    for n in range(7):
        (rig.workspace / f"{n}.txt").touch()
    folders = (rig.source, rig.workspace, rig.workspace)
    receipts = [agent.invoke("files.inventory", path=path).receipt for path in folders]
    passed = [gate(agent, f"Two folders: {n} files.", *receipts)["passed"] for n in (19, 20, 26)]
    assert passed == [True, False, False]
