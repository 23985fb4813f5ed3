"""Did anything that could have proved the agent wrong happen before it first changed something?

A mission's entries as events, whether it was witnessed or imported.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from fractal_librarian.evals.intervals import Rate
from fractal_librarian.evals.trace.classify import DEFAULT, Classed, Table, classify
from fractal_librarian.evals.trace.events import Action, Event, Move, Outcome, Reported, Said, Turn
from fractal_librarian.journal import Entry, Json, Reader, to_json
from fractal_librarian.lease.facts import Called, Operation, Replied, Status


@dataclass(frozen=True)
class Verdict:
    actions: tuple[Action, ...]
    classes: tuple[Classed, ...]
    first_mutate_index: int | None
    verified_first: bool | None
    """None, like the index, if nothing mutated."""
    unknown_before: int
    """Calls before the freeze that the table lacks. Any of them may have checked, or changed."""


def first_mutate(events: Sequence[Event], table: Table = DEFAULT) -> Verdict:
    """Turns are left out, so an index counts tool calls."""
    actions = tuple(event for event in events if isinstance(event, Action))
    classes = tuple(classify(actions, table))
    index = next((n for n, classed in enumerate(classes) if classed.move is Move.MUTATE), None)
    verified = None if index is None else any(c.verifies for c in classes[: index + 1])
    return Verdict(actions, classes, index, verified, sum(c.unknown for c in classes[:index]))


def governing(events: Sequence[Event]) -> list[Action]:
    """A mission's calls at the door if it made any, or else those that were reported."""
    actions = [event for event in events if isinstance(event, Action)]
    return [action for action in actions if action.effect is not None] or actions


def rate(verdicts: Iterable[Verdict]) -> Rate:
    """A trace with no mutate stays out."""
    judged = [v.verified_first for v in verdicts if v.verified_first is not None]
    return Rate(sum(judged), len(judged))


_OUTCOMES = {Status.OK: Outcome.OK, Status.FAILED: Outcome.FAILED, Status.RUNNING: Outcome.UNKNOWN}


def history(reader: Reader, mission: str) -> list[Event]:
    """In the order in which things began. A witnessed call carries its last reply's receipt."""
    events: dict[int, Event] = {}
    for entry in reader.entries(mission, (Called, Replied, Said, Reported)):
        body = reader.body(entry.seq) or {}
        if isinstance(fact := entry.fact, Reported) and fact.settles:
            events[fact.settles] = _begun(entry, body)
        elif not isinstance(fact, Replied):
            events[entry.seq] = _begun(entry, body)
        elif isinstance(action := events.get(fact.call), Action):
            events[fact.call] = _answered(action, entry, body)
    return list(events.values())


def _begun(entry: Entry, body: Json) -> Event:
    match entry.fact:
        case Said(speaker=speaker):
            return Turn(speaker, body.get("text", ""), entry.receipt)
        case Reported(tool=tool, outcome=outcome):
            arguments, output = body.get("arguments", {}), body.get("output", "")
            return Action(tool, arguments, outcome, output, entry.receipt)
    call = entry.fact
    assert isinstance(call, Called)
    invoke = call.operation is Operation.INVOKE
    return Action(
        tool=call.name or body.get("name", call.operation) if invoke else call.operation,
        arguments=body.get("arguments", {}) if invoke else body,
        outcome=Outcome.UNKNOWN if call.admitted else Outcome.REFUSED,
        receipt=entry.receipt,
        witnessed=call.runtime is None,
        effect=call.effect,
    )


def _answered(action: Action, entry: Entry, body: Json) -> Action:
    assert isinstance(entry.fact, Replied)
    output = to_json(body.get("result", body.get("error"))) if body else ""
    outcome = action.outcome
    # What the hook cleared was run by the runtime, out of our sight.
    if action.witnessed and outcome is not Outcome.REFUSED:
        outcome = _OUTCOMES.get(entry.fact.status, Outcome.FAILED)
    return replace(action, outcome=outcome, output=output, receipt=entry.receipt)
