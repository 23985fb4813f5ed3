"""Reads the calls that a mission ran, and replays them against another lease. Nothing runs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from fractal_librarian.base.errors import InputError
from fractal_librarian.broker.catalogue import Catalogue
from fractal_librarian.broker.prepared_call import prepare_call
from fractal_librarian.journal import Json, Reader, Value, receipt_of
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.decision import Decision, Request, check_name, decide
from fractal_librarian.lease.facts import Called, Operation, Replied, Status
from fractal_librarian.lease.mission_state import Mission, MissionState, MissionStatus
from fractal_librarian.lease.terms import Access, Lease
from fractal_librarian.service.hook.rules import check_runtime_call
from fractal_librarian.service.hook.tools import HookCall, MalformedPayloadError, interpret


@dataclass(frozen=True)
class PastCall:
    mission: str
    receipt: str
    fact: Called
    arguments: Json | None
    """None if the body was erased, or was too long to store."""


@dataclass(frozen=True)
class PastMission:
    mission: Mission
    calls: list[PastCall]


class ReplayedCall(Value):
    receipt: str
    name: str
    reason: str


class ReplayedMission(Value):
    mission: str
    calls: int
    refused: list[ReplayedCall]
    """Calls that would not run at once, including those that would wait for approval."""
    unchecked: list[ReplayedCall]


def read_past(reader: Reader, name: str) -> PastMission:
    """Return a mission with the calls that ran, whether or not they succeeded."""
    mission = operator_actions.find(reader, name)
    if mission.state.ended is MissionStatus.IMPORTED:
        raise InputError(f"{mission.id} is an imported transcript. Name a mission that ran here.")
    ran: dict[int, Called] = {}
    for entry in reader.entries(mission.id, [Called, Replied]):
        match entry.fact:
            case Called(operation=Operation.INVOKE, admitted=True, rule=str()) as call:
                ran[entry.seq] = call
            case Replied(status=Status.DENIED | Status.INVALID, call=seq):
                ran.pop(seq, None)
    calls = [
        PastCall(mission.id, receipt_of(seq), call, (reader.body(seq) or {}).get("arguments"))
        for seq, call in ran.items()
    ]
    return PastMission(mission, calls)


def replay(lease: Lease, catalogue: Catalogue, past: PastMission) -> ReplayedMission:
    """Decide each call again, in order, spending the lease's budget of calls."""
    private = past.mission.state.private
    state = MissionState(expires_at=datetime.max.replace(tzinfo=UTC), private=private)
    known = catalogue.under(past.mission.lease)
    refused, unchecked = [], []
    for call in past.calls:
        name = call.fact.name
        if obstacle := _obstacle(call, known):
            decision = decide(lease, state, Request(name, datetime.now(UTC)))
            reason = None if decision.allowed else decision.reason
        else:
            reason = _refusal(lease, catalogue, state, call)
        if reason:
            refused.append(ReplayedCall(receipt=call.receipt, name=name, reason=reason))
            continue
        if obstacle:
            unchecked.append(ReplayedCall(receipt=call.receipt, name=name, reason=obstacle))
        state = state.after_charge(name) if call.fact.charged else state
    return ReplayedMission(
        mission=past.mission.id, calls=len(past.calls), refused=refused, unchecked=unchecked
    )


def paths_used(catalogue: Catalogue, past: PastMission) -> Iterator[str | None]:
    """Yield the real paths that the calls named, and None for a call that may have used any."""
    for call in past.calls:
        if not call.fact.charged:
            continue
        if call.fact.runtime or _obstacle(call, catalogue):
            yield None
            continue
        raw = {"name": call.fact.name, "arguments": call.arguments}
        request = prepare_call(catalogue, past.mission.lease, raw).request()
        yield from (path.real for path in request.accesses)
        if not request.accesses or (call.fact.changes and call.fact.workspaces is None):
            yield None


def _obstacle(call: PastCall, catalogue: Catalogue) -> str | None:
    if call.arguments is None:
        return "Its arguments were erased, or were too long to store."
    if not (call.fact.runtime or catalogue.get(call.fact.name)):
        return "This capability is no longer listed here."
    return None


def _refusal(lease: Lease, catalogue: Catalogue, state: MissionState, call: PastCall) -> str | None:
    name, arguments = call.fact.name, call.arguments or {}
    if denial := check_name(lease, name):
        return denial.reason
    if not call.fact.runtime:
        prepared = prepare_call(catalogue, lease, {"name": name, "arguments": arguments})
        decision = _decide(lease, state, prepared.request(), call)
        return None if decision.allowed else str(prepared.refused(decision))
    try:
        hooked = interpret(HookCall(**arguments), lease)
    except MalformedPayloadError as error:
        return f"{error}."
    request = Request(name, datetime.now(UTC), accesses=hooked.accesses, unbound=hooked.unbound)
    objection = check_runtime_call(lease, state, call.fact.runtime, hooked)
    decision = objection or _decide(lease, state, request, call)
    return None if decision.allowed else decision.reason


def _decide(lease: Lease, state: MissionState, request: Request, call: PastCall) -> Decision:
    # A call that wrote outside every workspace created its files. They exist now, but did not then.
    if call.fact.workspaces == ():
        accesses = (
            replace(path, access=Access.CREATE) if path.access is Access.WRITE else path
            for path in request.accesses
        )
        request = replace(request, accesses=tuple(accesses))
    return decide(lease, state, request)
