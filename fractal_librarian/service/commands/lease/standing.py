"""The commands that show how missions stand."""

import json
from datetime import UTC, datetime

from fractal_librarian.base.text import counted, gist
from fractal_librarian.broker.lease_check import problems
from fractal_librarian.journal import Journal, Json
from fractal_librarian.lease import acts
from fractal_librarian.lease.admission import current
from fractal_librarian.lease.approvals import arguments_of
from fractal_librarian.lease.completion import unproved
from fractal_librarian.lease.explanation import explain
from fractal_librarian.lease.quantities import spell_size
from fractal_librarian.lease.standing import Mission, State, Waiting, missions
from fractal_librarian.service.commands.output import AsJson, print_json, print_table, say
from fractal_librarian.service.wiring import load_catalogue, open_journal


def list_missions(*, as_json: AsJson = False) -> None:
    """List the missions."""
    journal = open_journal()
    with journal.reading() as reader:
        known = missions(reader)
    found = [describe(journal, current(journal, mission.id)) for mission in known]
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
    """Show a mission's lease, how it stands, and the calls that wait for you."""
    journal = open_journal()
    found = look_up(journal, mission)
    seen = describe(journal, found)
    if as_json:
        print_json(seen)
        return
    if found.standing.ended is State.IMPORTED:
        say(f"{found.id} was imported from a transcript: reported, not witnessed. It has no lease.")
        return
    calls = counted(seen["calls"], "call")
    written = spell_size(seen["bytes_written"])
    say(f"{found.id} is {seen['state']}, after {calls} and {written} written.")
    for sentence in explain(found.lease):
        say(f"  {sentence}")
    say(f"  Its expiry is {spell_expiry(found)}.")
    for stop in seen["stops"]:
        say(f"Stopped: {stop['what']} Evidence: librarian journal show {stop['evidence']}")
        say(f"  It can be lifted by {stop['lifted_by']}.", f"  {stop['how']}")
    for call in seen["waiting"]:
        say(f"Waiting: {spell_call(call)}")
        say(f"  To let it run once: librarian lease approve {call['receipt']}")
        say(f"  To refuse it: librarian lease decline {call['receipt']} --reason WHY")
    for problem in [] if found.standing.ended else problems(found.lease, load_catalogue()):
        say(f"Problem: {problem}")
    for missing in seen["to_prove"]:
        say(f"Still to prove: {missing}.")


def look_up(journal: Journal, name: str) -> Mission:
    with journal.reading() as reader:
        found = acts.find(reader, name)
    return current(journal, found.id)


def describe(journal: Journal, mission: Mission) -> Json:
    standing = mission.standing
    return {
        "mission": mission.id,
        "state": standing.state(datetime.now(UTC)),
        "digest": mission.grant.digest,
        "granted_at": mission.grant.granted_at.isoformat(),
        "expires_at": standing.expires_at.isoformat(),
        "amendments": mission.grant.amendments,
        "calls": standing.calls,
        "bytes_written": standing.bytes_written,
        "stops": [stop.explain(mission.id) for stop in standing.stops],
        "waiting": [describe_call(journal, waiting) for waiting in standing.waiting],
        "to_prove": unproved(mission.lease, standing),
        "lease": mission.lease.model_dump(mode="json"),
    }


def describe_call(journal: Journal, waiting: Waiting) -> Json:
    with journal.reading() as reader:
        arguments = arguments_of(reader, waiting)
    return {"receipt": waiting.receipt, "name": waiting.name, "arguments": arguments}


def spell_call(call: Json) -> str:
    if call["arguments"] is None:
        return f"{call['name']}, whose arguments the journal does not hold"
    return f"{call['name']} {spell_value(call['arguments'])}"


def spell_value(value: object) -> str:
    """Whole, and with nothing invisible: a mark that reverses text could disguise a path."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)


def spell_expiry(mission: Mission) -> str:
    return f"{mission.standing.expires_at.astimezone():%Y-%m-%d %H:%M %Z}"
