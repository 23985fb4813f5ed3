"""The commands that show missions: list and show."""

import json
from datetime import UTC, datetime

from fractal_librarian.base.quantities import format_size
from fractal_librarian.base.text import counted, gist
from fractal_librarian.broker.lease_validation import problems
from fractal_librarian.journal import Journal, Json
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.admission import load_current
from fractal_librarian.lease.decision import missing_proofs
from fractal_librarian.lease.explanation import explain
from fractal_librarian.lease.mission_state import Mission, MissionStatus, PendingCall, missions
from fractal_librarian.lease.operator_actions import arguments_of
from fractal_librarian.service.cli.output import (
    AsJson,
    print_json,
    print_table,
    say,
)
from fractal_librarian.service.wiring import load_catalogue, open_journal


def list_missions(*, as_json: AsJson = False) -> None:
    """List the missions."""
    journal = open_journal()
    with journal.reading() as reader:
        known = missions(reader)
    found = [describe(journal, load_current(journal, mission.id)) for mission in known]
    if as_json:
        print_json({"missions": found})
    elif not found:
        say("No missions yet. Grant one with: librarian lease grant FILE")
    else:
        rows = (
            [m["mission"], m["state"], m["calls"], len(m["waiting"]), gist(m["lease"]["goal"], 60)]
            for m in found
        )
        print_table(("Mission", "State", "Calls", "Waiting", "Goal"), rows)


def show(mission: str, /, *, as_json: AsJson = False) -> None:
    """Show a mission's lease, its state, and the calls waiting for approval."""
    journal = open_journal()
    found = look_up(journal, mission)
    seen = describe(journal, found)
    if as_json:
        print_json(seen)
        return
    if found.state.ended is MissionStatus.IMPORTED:
        say(f"{found.id} was imported from a transcript: reported, not witnessed. It has no lease.")
        return
    calls = counted(seen["calls"], "call")
    written = format_size(seen["bytes_written"])
    say(f"{found.id} is {seen['state']}, after {calls} and {written} written.")
    for sentence in explain(found.lease):
        say(f"  {sentence}")
    say(f"  Its expiry is {format_expiry(found)}.")
    for stop in seen["stops"]:
        say(f"Stopped: {stop['what']} Evidence: librarian journal show {stop['evidence']}")
        say(f"  It can be cleared by {stop['lifted_by']}.", f"  {stop['how']}")
    for call in seen["waiting"]:
        say(f"Waiting: {format_call(call)}")
        say(f"  To let it run once: librarian lease approve {call['receipt']}")
        say(f"  To refuse it: librarian lease decline {call['receipt']} --reason WHY")
    for problem in [] if found.state.ended else problems(found.lease, load_catalogue()):
        say(f"Problem: {problem}")
    for missing in seen["to_prove"]:
        say(f"Still to prove: {missing}.")


def look_up(journal: Journal, name: str) -> Mission:
    with journal.reading() as reader:
        found = operator_actions.find(reader, name)
    return load_current(journal, found.id)


def describe(journal: Journal, mission: Mission) -> Json:
    state = mission.state
    return {
        "mission": mission.id,
        "state": state.status(datetime.now(UTC)),
        "digest": mission.grant.digest,
        "granted_at": mission.grant.granted_at.isoformat(),
        "expires_at": state.expires_at.isoformat(),
        "amendments": mission.grant.amendments,
        "calls": state.calls,
        "bytes_written": state.bytes_written,
        "stops": [stop.explain(mission.id) for stop in state.stops],
        "waiting": [describe_call(journal, waiting) for waiting in state.waiting],
        "to_prove": missing_proofs(mission.lease, state),
        "lease": mission.lease.model_dump(mode="json"),
    }


def describe_call(journal: Journal, waiting: PendingCall) -> Json:
    with journal.reading() as reader:
        arguments = arguments_of(reader, waiting)
    return {"receipt": waiting.receipt, "name": waiting.name, "arguments": arguments}


def format_call(call: Json) -> str:
    if call["arguments"] is None:
        return f"{call['name']}, whose arguments are not in the journal"
    return f"{call['name']} {format_value(call['arguments'])}"


def format_value(value: object) -> str:
    """Return the full value as JSON, escaping invisible characters that could disguise a path."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)


def format_expiry(mission: Mission) -> str:
    return f"{mission.state.expires_at.astimezone():%Y-%m-%d %H:%M %Z}"
