"""The two ways for an agent to end its mission: complete it with proof, or give up."""

from datetime import UTC, datetime

from fractal_librarian.base.text import gist
from fractal_librarian.broker import jobs, replies
from fractal_librarian.broker.call import Call
from fractal_librarian.broker.replies import Denied, refusal
from fractal_librarian.evals.evidence import Evidence
from fractal_librarian.evals.figures import unsupported
from fractal_librarian.evals.mission_status import figures_of, next_step
from fractal_librarian.journal import Entry, Json, Reader, Role
from fractal_librarian.lease.decision import Rule, check_halted, missing_proofs
from fractal_librarian.lease.facts import Completed, GaveUp, Replied, Status
from fractal_librarian.lease.mission_state import Mission, load
from fractal_librarian.lease.terms import Lease
from fractal_librarian.workspace.changes import own_changes

_NOTHING_CHANGED = "nothing_changed"
_REPLIES_READ = 100
_MAX_SUMMARY_CHECKED = 20_000
"""In characters. The limit is needed because the journal is locked during the check."""


def complete_mission(call: Call, summary: str, receipts: list[str] | None) -> Json:
    """Record the mission as complete, and return the figures that the agent may report.

    Raises Denied if a receipt is unknown or a proof is missing, and Halted if the mission is
    stopped or has ended. `receipts` defaults to the proofs that the mission holds.
    """
    idle = _has_done_nothing(call)
    with call.journal.writing() as writer:
        mission = load(writer, call.mission.id)
        if halted := check_halted(mission.state, datetime.now(UTC)):
            raise refusal(halted)
        held = [p.receipt for p in mission.state.proofs if p.name in mission.lease.done_when]
        cited = _resolve_receipts(writer, mission, held if receipts is None else receipts)
        _require_proof(call, writer, mission, [entry.receipt for entry in cited])
        if idle and (receipts is None or _evades_refusal(writer, mission, cited)):
            raise _nothing_changed(mission.lease)
        fact = Completed(receipts=tuple(dict.fromkeys(entry.receipt for entry in cited)))
        report = _report(writer, mission, summary, cited)
        writer.append(mission.id, Role.AGENT, fact, {"summary": summary, **report})
        writer.durable = True
    return report


def give_up_mission(call: Call, reason: str) -> None:
    """End the mission as not done. This works during a stop, and after the lease has expired."""
    with call.journal.writing() as writer:
        state = load(writer, call.mission.id).state
        if state.ended and (halted := check_halted(state, datetime.now(UTC))):
            raise refusal(halted)
        writer.append(call.mission.id, Role.AGENT, GaveUp(), {"reason": reason})
        writer.durable = True


def _has_done_nothing(call: Call) -> bool:
    """Return whether a mission that needs no proof could change things, and has not."""
    lease, state = call.lease, call.mission.state
    if lease.done_when or (lease.sources and lease.roots == lease.sources and not lease.bind):
        return False
    # Snapshots show only workspaces. A change that named no path may have had any effect.
    elsewhere = state.has_changed and (lease.destinations or state.changed_workspaces is None)
    return not (elsewhere or own_changes(call.services.snapshots, call.mission, 0))


def _evades_refusal(reader: Reader, mission: Mission, cited: list[Entry]) -> bool:
    """Return whether the agent was asked for receipts, and cites no call that succeeded."""
    recent = reader.entries(mission.id, [Replied], newest_first=True, limit=_REPLIES_READ)
    asked = any(isinstance(e.fact, Replied) and e.fact.code == _NOTHING_CHANGED for e in recent)
    return asked and not any(
        isinstance(e.fact, Replied) and e.fact.status is Status.OK for e in cited
    )


def _nothing_changed(lease: Lease) -> Denied:
    advice = (
        f"The goal: {gist(lease.goal, 300)} If you can do that, do it now. If no capability can, "
        "invoke mission.give_up. Only if it needs no change, complete with receipts that show that."
    )
    message = "The mission is not complete. You have not written or changed anything."
    return Denied(_NOTHING_CHANGED, message, advice, rule=Rule.DONE_WHEN)


def _resolve_receipts(reader: Reader, mission: Mission, receipts: list[str]) -> list[Entry]:
    found = {receipt: reader.resolve(receipt, mission.id) for receipt in receipts}
    replied = {r: entry for r, entry in found.items() if entry and isinstance(entry.fact, Replied)}
    if unknown := [receipt[:40] for receipt in found if receipt not in replied]:
        message = f"This mission has no receipt {', '.join(unknown[:5])}."
        step = replies.completion_step(mission.lease, mission.state)
        advice = step or "Cite only receipts from replies that you got."
        raise Denied("unknown_receipt", message, advice, rule=Rule.DONE_WHEN)
    return list(replied.values())


def _require_proof(call: Call, reader: Reader, mission: Mission, cited: list[str]) -> None:
    open_jobs = jobs.unfinished(reader, mission.id)
    proofs = mission.state.proofs
    missing = [
        f"the end of job {job.name}"
        for job in open_jobs
        if job.changes or any(proof.is_rechecked_by(job.capability) for proof in proofs)
    ]
    as_cited = mission.state.but(proofs=tuple(p for p in proofs if p.receipt in cited))
    missing += missing_proofs(mission.lease, as_cited)
    if missing:
        message = f"The mission is not complete. Still needed: {'; '.join(missing)}."
        advice = next_step(call.journal, reader, mission, open_jobs)
        raise Denied("not_proved", message, advice, rule=Rule.DONE_WHEN, missing=missing)


def _report(reader: Reader, mission: Mission, summary: str, cited: list[Entry]) -> Json:
    """Return the figures from the cited receipts, and flag what the receipts do not support."""
    citations = Evidence(reader, mission.id).cite(entry.receipt for entry in cited)
    not_evidence = {c.receipt: c.flaw for c in citations if c.flaw}
    unproved = unsupported(summary[:_MAX_SUMMARY_CHECKED], (c.text for c in citations))
    flags = {"unsupported": [f.text[:200] for f in unproved[:20]], "not_evidence": not_evidence}
    figures = {e.receipt: _figures(reader, e) for e in cited if e.receipt not in not_evidence}
    return {"figures": figures, **{key: flag for key, flag in flags.items() if flag}}


def _figures(reader: Reader, entry: Entry) -> Json:
    """Return a receipt's figures, with any warning first and what it proved last."""
    assert isinstance(entry.fact, Replied)
    figures, proof = figures_of(reader, entry), entry.fact.proof
    warning = (reader.body(entry.seq) or {}).get("result", {}).get("warning")
    if proof and isinstance(warning, str):
        figures = {"warning": warning[:300], **figures}
    if proof and proof.destination:
        figures |= {"sources": proof.covers, "destination": proof.destination}
    return {**figures, "totals": proof.totals} if proof and proof.totals else figures
