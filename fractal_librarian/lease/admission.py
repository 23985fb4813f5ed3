"""Decide a call and record it, and trigger the stops that follow from it.

The functions that take a `Writer` run inside the caller's transaction. The decision and its record
are therefore atomic, and two calls cannot both spend the last of a budget.
"""

import logging
from dataclasses import dataclass, replace

from fractal_librarian.base.paths import within
from fractal_librarian.journal import Journal, Json, Reader, Role, Writer, receipt_of
from fractal_librarian.lease.decision import Decision, Request, Rule, decide
from fractal_librarian.lease.facts import Called, Operation, Replied, Resumed, Status, Stopped
from fractal_librarian.lease.mission_state import Mission, MissionState, PendingCall, load
from fractal_librarian.lease.stops import Stop, StopKind
from fractal_librarian.lease.terms import Access, Lease, always_allowed

REFUSALS_IN_A_ROW = 8
IO_ERRORS_IN_A_ROW = 3
UNDECIDED = Decision(Status.DENIED, Rule.ERROR, "The lease could not be checked.")

log = logging.getLogger(__name__)


def stop_after_refusal(lease: Lease, state: MissionState, fingerprint: str) -> Stop | None:
    """Return the loop stop that one more refusal of this call triggers, if any."""
    limit = lease.stop.repeated_refusals
    if not limit or state.stops or state.ended:
        return None
    if state.refusals.count(fingerprint) + 1 >= limit:
        return Stop(kind=StopKind.LOOP, what=f"The same call was refused {limit} times.")
    if (count := state.refusals_in_a_row + 1) >= max(limit, REFUSALS_IN_A_ROW):
        return Stop(kind=StopKind.LOOP, what=f"{count} calls in a row were refused.")
    return None


def stop_after_io_error(lease: Lease, state: MissionState, fingerprint: str) -> Stop | None:
    """Return the corruption stop that one more I/O error triggers, if any.

    Only distinct calls count: one unreadable file does not mean that the disk is failing.
    """
    if lease.stop.corruption and len({*state.io_errors, fingerprint}) >= IO_ERRORS_IN_A_ROW:
        what = f"{IO_ERRORS_IN_A_ROW} different calls in a row failed with input/output errors."
        return Stop(kind=StopKind.CORRUPTION, what=what)
    return None


@dataclass(frozen=True, slots=True)
class RecordedCall:
    """A call that is in the journal and has no reply yet."""

    mission: str
    seq: int
    call: Called

    def replied(self, status: Status, code: str | None = None) -> Replied:
        """Return the fact that records this call's reply."""
        return Replied(
            call=self.seq,
            operation=self.call.operation,
            name=self.call.name,
            effect=self.call.effect,
            fingerprint=self.call.fingerprint,
            status=status,
            code=code,
            changes=self.call.changes and status is not Status.RUNNING,
            runtime=self.call.runtime,
        )


def decide_or_deny(mission: Mission, request: Request) -> Decision:
    """Decide a call. Deny it if deciding raises an exception."""
    try:
        return decide(mission.lease, mission.state, request)
    except Exception:
        log.exception("The decision on %s failed", request.name)
        return UNDECIDED


def load_current(journal: Journal, mission_id: str) -> Mission:
    """Load a mission, first clearing its hardware stop if the volume is connected again."""
    with journal.reading() as reader:
        mission = load(reader, mission_id)
    return resume_if_connected(journal, mission)


def resume_if_connected(journal: Journal, mission: Mission) -> Mission:
    """Clear a mission's hardware stop if the volume is connected again, and return the mission."""
    if not _is_waiting_for_volume(mission) or mission.root_problems().absent:
        return mission
    with journal.writing() as writer:
        if _is_waiting_for_volume(load(writer, mission.id)):
            writer.append(mission.id, Role.LIBRARIAN, Resumed(lifted=(StopKind.MISSING_HARDWARE,)))
            writer.durable = True
        return load(writer, mission.id)


def _is_waiting_for_volume(mission: Mission) -> bool:
    return mission.state.stopped_by(StopKind.MISSING_HARDWARE) and not mission.state.ended


def admit(
    writer: Writer,
    mission: str,
    request: Request,
    body: Json,
    *,
    job: bool = False,
    runtime: str | None = None,
    objection: Decision | None = None,
) -> tuple[RecordedCall, Decision]:
    """Decide an invoke and record it. The record also charges one call to the budget.

    `objection` is the caller's own refusal. It cannot allow a call, and the lease's denials and
    stops take priority over it.
    """
    found = load(writer, mission)
    decision = decide_or_deny(found, request)
    if decision.rule is Rule.DECLINED:
        (declined,) = (d for d in found.state.declined if d.fingerprint == request.fingerprint)
        if reason := decline_reason(writer, declined):
            decision = replace(decision, reason=f"{decision.reason} Reason: {reason}")
    if objection and decision.status not in (Status.DENIED, Status.STOPPED):
        decision = decision if objection.allowed else objection
    call = Called(
        operation=Operation.INVOKE,
        name=request.name,
        effect=request.effect,
        fingerprint=request.fingerprint,
        admitted=decision.allowed,
        rule=decision.rule,
        charged=decision.allowed and not always_allowed(request.name),
        changes=decision.allowed and request.changes,
        workspaces=_workspaces_written(found, request) if decision.allowed else None,
        job=decision.allowed and job,
        runtime=runtime,
        bearing=request.veto_marks,
    )
    writer.durable |= call.changes
    return record_call(writer, mission, call, body), decision


def decline_reason(reader: Reader, call: PendingCall) -> str | None:
    """Return the operator's reason for declining a call, or None if it was erased."""
    entry = reader.resolve(call.receipt, None)
    return ((entry and reader.body(entry.seq)) or {}).get("reason")


def _workspaces_written(mission: Mission, request: Request) -> tuple[str, ...] | None:
    """Return None for a change that names no path, such as a program's: it may write to any."""
    written = [path.real for path in request.accesses if path.access is not Access.READ]
    if not written:
        return None
    workspaces = mission.lease.workspaces
    return tuple(w for w in workspaces if any(within(p, w) or within(w, p) for p in written))


def record_call(writer: Writer, mission: str, call: Called, body: Json) -> RecordedCall:
    return RecordedCall(mission, writer.append(mission, Role.AGENT, call, body).seq, call)


def trigger_stop(writer: Writer, mission: str, stop: Stop, evidence: int) -> None:
    """Record a stop, unless one of its kind is already active or the mission has ended."""
    state = load(writer, mission).state
    if not (state.ended or state.stopped_by(stop.kind)):
        fact = Stopped(stop=stop.but(evidence=receipt_of(evidence)))
        writer.append(mission, Role.LIBRARIAN, fact)
        writer.durable = True
