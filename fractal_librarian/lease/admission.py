"""The stops that a run of bad endings begins. Pure, and asked after a call, not before it.

The door: decide, reserve and record, all inside the caller's one transaction.
"""

import logging
from dataclasses import dataclass, replace

from fractal_librarian.journal import Journal, Json, Reader, Role, Writer, receipt_of
from fractal_librarian.lease.decision import Decision, Request, Rule, decide, within
from fractal_librarian.lease.facts import Called, Operation, Replied, Resumed, Status, Stopped
from fractal_librarian.lease.mission_state import Mission, Standing, Waiting, load
from fractal_librarian.lease.stops import Stop, StopKind
from fractal_librarian.lease.terms import Access, Lease, on_desk

REFUSALS_IN_A_ROW = 8
IO_ERRORS_IN_A_ROW = 3


def judge_refusal(lease: Lease, standing: Standing, fingerprint: str) -> Stop | None:
    """The loop stop that one more refusal of this call begins, if it does."""
    limit = lease.stop.repeated_refusals
    if not limit or standing.stops or standing.ended:
        return None
    if standing.refusals.count(fingerprint) + 1 >= limit:
        return Stop(kind=StopKind.LOOP, what=f"The same call was refused {limit} times.")
    if (count := standing.refusals_in_a_row + 1) >= max(limit, REFUSALS_IN_A_ROW):
        return Stop(kind=StopKind.LOOP, what=f"{count} calls in a row were refused.")
    return None


def judge_io_error(lease: Lease, standing: Standing, fingerprint: str) -> Stop | None:
    """One unreadable file is no stop, however often it is tried. Several are a failing disk."""
    if lease.stop.corruption and len({*standing.io_errors, fingerprint}) >= IO_ERRORS_IN_A_ROW:
        what = f"{IO_ERRORS_IN_A_ROW} different calls in a row met input/output errors."
        return Stop(kind=StopKind.CORRUPTION, what=what)
    return None


log = logging.getLogger(__name__)

UNDECIDED = Decision(Status.DENIED, Rule.ERROR, "The lease could not be checked.")


@dataclass(frozen=True, slots=True)
class Ticket:
    """A call that is on record, and awaits its reply."""

    mission: str
    seq: int
    call: Called

    def replied(self, status: Status, code: str | None = None) -> Replied:
        """The fact that answers this call."""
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


def judge(mission: Mission, request: Request) -> Decision:
    """Decide, and deny if deciding fails."""
    try:
        return decide(mission.lease, mission.standing, request)
    except Exception:
        log.exception("The decision on %s failed", request.name)
        return UNDECIDED


def current(journal: Journal, mission_id: str) -> Mission:
    """The mission as it stands, once a hardware stop whose volume is back has been lifted."""
    with journal.reading() as reader:
        mission = load(reader, mission_id)
    if not _awaits_volume(mission) or mission.survey().absent:
        return mission
    with journal.writing() as writer:
        if _awaits_volume(load(writer, mission_id)):
            writer.append(mission_id, Role.LIBRARIAN, Resumed(lifted=(StopKind.MISSING_HARDWARE,)))
            writer.durable = True
        return load(writer, mission_id)


def _awaits_volume(mission: Mission) -> bool:
    return mission.standing.stopped_by(StopKind.MISSING_HARDWARE) and not mission.standing.ended


def admit(
    writer: Writer,
    mission: str,
    request: Request,
    body: Json,
    *,
    job: bool = False,
    runtime: str | None = None,
    objection: Decision | None = None,
) -> tuple[Ticket, Decision]:
    """Decide an invoke and record it. The record is also the reservation of one call.

    A caller's `objection` can only refuse, and yields to the lease's own denials and stops.
    """
    found = load(writer, mission)
    decision = judge(found, request)
    if decision.rule is Rule.DECLINED:
        (meant,) = (d for d in found.standing.declined if d.fingerprint == request.fingerprint)
        if reason := why_declined(writer, meant):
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
        charged=decision.allowed and not on_desk(request.name),
        changes=decision.allowed and request.changes,
        workspaces=_workspaces_written(found, request) if decision.allowed else None,
        job=decision.allowed and job,
        runtime=runtime,
        bearing=request.bearing,
    )
    writer.durable |= call.changes
    return enter(writer, mission, call, body), decision


def why_declined(reader: Reader, call: Waiting) -> str | None:
    """The operator's reason for one of a standing's `declined`, unless it was erased."""
    entry = reader.resolve(call.receipt, None)
    return ((entry and reader.body(entry.seq)) or {}).get("reason")


def _workspaces_written(mission: Mission, request: Request) -> tuple[str, ...] | None:
    """A change that names no path, such as a program's, may be anywhere."""
    written = [claim.real for claim in request.claims if claim.access is not Access.READ]
    if not written:
        return None
    workspaces = mission.lease.workspaces
    return tuple(w for w in workspaces if any(within(p, w) or within(w, p) for p in written))


def enter(writer: Writer, mission: str, call: Called, body: Json) -> Ticket:
    return Ticket(mission, writer.append(mission, Role.AGENT, call, body).seq, call)


def latch(writer: Writer, mission: str, stop: Stop, evidence: int) -> None:
    """Begin a stop, unless one of its kind holds already or the mission has ended."""
    standing = load(writer, mission).standing
    if not (standing.ended or standing.stopped_by(stop.kind)):
        fact = Stopped(stop=stop.but(evidence=receipt_of(evidence)))
        writer.append(mission, Role.LIBRARIAN, fact)
        writer.durable = True
