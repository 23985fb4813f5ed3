"""Reads a mission's journal entries as trace events, whether witnessed or imported."""

from dataclasses import replace

from fractal_librarian.evals.trace.events import (
    Action,
    ActionOutcome,
    CallReported,
    TextTurn,
    TraceEvent,
    TurnReported,
)
from fractal_librarian.journal import Entry, Json, Reader, to_json
from fractal_librarian.lease.facts import Called, Operation, Replied, Status

_OUTCOMES = {
    Status.OK: ActionOutcome.OK,
    Status.FAILED: ActionOutcome.FAILED,
    Status.RUNNING: ActionOutcome.UNKNOWN,
}


def history(reader: Reader, mission: str) -> list[TraceEvent]:
    """Return the events in the order they started.

    A witnessed call has its last reply's receipt.
    """
    events: dict[int, TraceEvent] = {}
    for entry in reader.entries(mission, (Called, Replied, TurnReported, CallReported)):
        body = reader.body(entry.seq) or {}
        if isinstance(fact := entry.fact, CallReported) and fact.settles:
            events[fact.settles] = _to_event(entry, body)
        elif not isinstance(fact, Replied):
            events[entry.seq] = _to_event(entry, body)
        elif isinstance(action := events.get(fact.call), Action):
            events[fact.call] = _with_reply(action, entry, body)
    return list(events.values())


def _to_event(entry: Entry, body: Json) -> TraceEvent:
    match entry.fact:
        case TurnReported(speaker=speaker):
            return TextTurn(speaker, body.get("text", ""), entry.receipt)
        case CallReported(tool=tool, outcome=outcome):
            arguments, output = body.get("arguments", {}), body.get("output", "")
            return Action(tool, arguments, outcome, output, entry.receipt)
    call = entry.fact
    assert isinstance(call, Called)
    invoke = call.operation is Operation.INVOKE
    return Action(
        tool=call.name or body.get("name", call.operation) if invoke else call.operation,
        arguments=body.get("arguments", {}) if invoke else body,
        outcome=ActionOutcome.UNKNOWN if call.admitted else ActionOutcome.REFUSED,
        receipt=entry.receipt,
        witnessed=call.runtime is None,
        effect=call.effect,
    )


def _with_reply(action: Action, entry: Entry, body: Json) -> Action:
    assert isinstance(entry.fact, Replied)
    output = to_json(body.get("result", body.get("error"))) if body else ""
    outcome = action.outcome
    # The runtime runs a call that the hook cleared, so its outcome is unknown.
    if action.witnessed and outcome is not ActionOutcome.REFUSED:
        outcome = _OUTCOMES.get(entry.fact.status, ActionOutcome.FAILED)
    return replace(action, outcome=outcome, output=output, receipt=entry.receipt)
