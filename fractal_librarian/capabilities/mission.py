"""`mission.*`: where the mission stands, what it may do, and its completion."""

from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from fractal_librarian.broker import jobs, replies
from fractal_librarian.broker.call import Call
from fractal_librarian.broker.declaration import capability
from fractal_librarian.broker.prepared_call import read_order
from fractal_librarian.broker.replies import Denied, Done, refusal
from fractal_librarian.capabilities.mission_status import figures_of, overview, what_now
from fractal_librarian.evals.evidence import Evidence
from fractal_librarian.evals.figures import unsupported
from fractal_librarian.journal import Entry, Json, Reader, Role
from fractal_librarian.lease.admission import judge
from fractal_librarian.lease.decision import Rule, halt, unproved
from fractal_librarian.lease.facts import Completed, Effect, Replied, Status
from fractal_librarian.lease.mission_state import Mission, State, load

Receipts = Annotated[
    list[str],
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
    Field(max_length=100, description="Receipts from this mission's replies."),
]

_SUMMARY_CHECKED = 20_000
"""Characters. The journal is locked meanwhile."""


@capability("mission.status", effect=Effect.READ, keywords="lease permission progress remind where")
def status(call: Call) -> Done[Json]:
    """Give the goal, what the lease allows, the jobs, and what remains to be proved."""
    with call.broker.journal.reading() as reader:
        return overview(call.broker, reader, call.mission.id)


@capability("mission.check", effect=Effect.READ, keywords="permitted may rehearse")
def check(call: Call, name: str, arguments: dict[str, Any] = {}) -> Done[Json]:  # noqa: B006
    """Say whether a call would be allowed, and why, without running it or spending anything."""
    order = read_order(call.broker.catalogue, call.lease, {"name": name, "arguments": arguments})
    decision = judge(call.mission, call.broker.request(call.mission, order))
    reason = decision.reason if decision.allowed else str(order.refused(decision))
    result = {
        "allowed": decision.allowed,
        "status": decision.status,
        "rule": decision.rule,
        "reason": reason,
    }
    if decision.allowed or decision.status is Status.WAITING:
        return Done(result, "Invoke it.")
    return Done(result, "Do not invoke it like this.")


@capability("mission.complete", effect=Effect.READ, keywords="finish done end report")
def complete(call: Call, summary: str, receipts: Receipts) -> Done[Json]:
    """Finish the mission, citing the receipts that prove the whole goal."""
    with call.broker.journal.writing() as writer:
        mission = load(writer, call.mission.id)
        if halted := halt(mission.standing, datetime.now(UTC)):
            raise refusal(halted)
        cited = _cited(writer, mission, receipts)
        _require_proof(call, writer, mission, [entry.receipt for entry in cited])
        fact = Completed(receipts=tuple(dict.fromkeys(entry.receipt for entry in cited)))
        report = _report(writer, mission, summary, cited)
        writer.append(mission.id, Role.AGENT, fact, {"summary": summary, **report})
        writer.durable = True
    result = {"mission": mission.id, "state": State.COMPLETE, **report}
    if "unsupported" in report:
        return Done(result, "The mission is complete. Report these figures, and none unsupported.")
    return Done(result, "The mission is complete. Report these figures, and no others.")


def _report(reader: Reader, mission: Mission, summary: str, cited: list[Entry]) -> Json:
    """The figures of the receipts that are evidence, and those of the summary that none holds."""
    citations = Evidence(reader, mission.id).cite(entry.receipt for entry in cited)
    flaws = {c.receipt: c.flaw for c in citations if c.flaw}
    loose = unsupported(summary[:_SUMMARY_CHECKED], (c.text for c in citations))
    flags = {"unsupported": [f.text[:200] for f in loose[:20]], "not_evidence": flaws}
    figures = {e.receipt: _figures(reader, e) for e in cited if e.receipt not in flaws}
    return {"figures": figures, **{key: flag for key, flag in flags.items() if flag}}


def _figures(reader: Reader, entry: Entry) -> Json:
    """A receipt's figures, with its warning first, and with what it proved."""
    assert isinstance(entry.fact, Replied)
    figures, proof = figures_of(reader, entry), entry.fact.proof
    warning = (reader.body(entry.seq) or {}).get("result", {}).get("warning")
    if proof and isinstance(warning, str):
        figures = {"warning": warning[:300], **figures}
    if proof and proof.destination:
        figures |= {"sources": proof.covers, "destination": proof.destination}
    return {**figures, "totals": proof.totals} if proof and proof.totals else figures


def _cited(reader: Reader, mission: Mission, receipts: list[str]) -> list[Entry]:
    found = {receipt: reader.resolve(receipt, mission.id) for receipt in receipts}
    real = {r: entry for r, entry in found.items() if entry and isinstance(entry.fact, Replied)}
    if invented := [receipt[:40] for receipt in found if receipt not in real]:
        message = f"This mission has no receipt {', '.join(invented[:5])}."
        step = replies.to_completion(mission.lease, mission.standing)
        advice = step or "Cite only receipts from replies that you got."
        raise Denied("unknown_receipt", message, advice, rule=Rule.DONE_WHEN)
    return list(real.values())


def _require_proof(call: Call, reader: Reader, mission: Mission, cited: list[str]) -> None:
    open_jobs = jobs.unfinished(reader, mission.id)
    proofs = mission.standing.proofs
    missing = [
        f"the end of job {job.name}"
        for job in open_jobs
        if job.changes or any(proof.is_rechecked_by(job.capability) for proof in proofs)
    ]
    as_cited = mission.standing.but(proofs=tuple(p for p in proofs if p.receipt in cited))
    missing += unproved(mission.lease, as_cited)
    if missing:
        message = f"The mission is not complete. Still needed: {'; '.join(missing)}."
        advice = what_now(call.broker, reader, mission, open_jobs)
        raise Denied("not_proved", message, advice, rule=Rule.DONE_WHEN, missing=missing)
