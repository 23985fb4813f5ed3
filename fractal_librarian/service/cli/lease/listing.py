"""The commands that show missions: list and show."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime

from fractal_librarian.base.quantities import format_duration, format_size
from fractal_librarian.base.text import counted, gist
from fractal_librarian.broker.lease_validation import problems
from fractal_librarian.journal import Journal, Json, Reader
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.admission import load_current
from fractal_librarian.lease.decision import missing_proofs
from fractal_librarian.lease.explanation import explain
from fractal_librarian.lease.facts import GaveUp
from fractal_librarian.lease.mission_state import (
    Mission,
    MissionStatus,
    PendingCall,
    ending_text,
)
from fractal_librarian.lease.operator_actions import arguments_of
from fractal_librarian.service.cli.output import (
    AsJson,
    print_columns,
    print_json,
    say,
)
from fractal_librarian.service.missions import reports
from fractal_librarian.service.missions.index import MissionIndex
from fractal_librarian.service.missions.outcome import CheckVerdict, WorkTally, outcome_of
from fractal_librarian.service.wiring import load_catalogue, open_journal
from fractal_librarian.workspace.store import Snapshots

_HEADINGS = ("Mission", "State", "Started", "Took", "Calls", "Refused", "Tokens", "Files", "Notes")


def list_missions(*, series: str = "", since: str = "", as_json: AsJson = False) -> None:
    """List the missions, oldest first, with how each one ended and what it cost.

    Args:
        series: Only this series. A lease's series is its name, unless it sets one.
        since: Only missions granted since a date, such as 2026-03-01, or in the last 7d or 12h.
    """
    journal = open_journal()
    index = MissionIndex(journal, Snapshots.at(journal.path.parent))
    rows = reports.listing(index, series=series, since=since).missions[::-1]
    if as_json:
        missions = {mission.id: mission for mission in index.newest_first()}
        details = (describe(journal, missions[row.mission]) for row in rows)
        both = zip(rows, details, strict=True)
        found = [
            row.model_dump(mode="json") | more | {"summary": row.summary} for row, more in both
        ]
        print_json({"missions": found})
    elif rows:
        print_columns(_HEADINGS, map(_cells, rows))
    elif series or since:
        say("No mission matches. To see them all: librarian lease list")
    else:
        say("No missions yet. Grant one with: librarian lease grant FILE")


def _cells(row: reports.MissionRow) -> list[str]:
    said = row.summary and f"The agent said: {format_value(gist(row.summary, 100))}"
    notes = " ".join(filter(None, (row.reason and gist(row.reason, 120), said)))
    return [
        row.mission,
        row.state_text,
        f"{row.granted_at.astimezone():%Y-%m-%d %H:%M}",
        format_duration(row.seconds),
        f"{row.calls:,}",
        f"{row.refusals:,}",
        f"{row.tokens:,}" if row.tokens else "-",
        "-" if row.files_changed is None else f"{row.files_changed:,}",
        notes or f"Goal: {gist(row.goal, 60)}",
    ]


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
    say(f"{found.id} is {_state_text(seen)}, after {calls} and {written} written.")
    with journal.reading() as reader:
        for line in _ending_lines(reader, found):
            say(line)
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


def _state_text(seen: Json) -> str:
    return MissionStatus(seen["state"]).text(proved=seen["proved"])


def _ending_lines(reader: Reader, mission: Mission) -> Iterator[str]:
    """Yield what the agent said at the end, and then what the journal shows."""
    if mission.state.ended not in (MissionStatus.COMPLETE, MissionStatus.GIVEN_UP):
        return
    said, ending = ending_text(reader, mission), reader.entry(mission.state.ended_by)
    if ending and isinstance(ending.fact, GaveUp) and ending.fact.what:
        yield f"Its unattended run ended it: {said or ending.fact.what}"
        if last := (reader.body(ending.seq) or {}).get("said"):
            yield f"The agent last said: {format_value(last)}"
    else:
        yield f"The agent said: {format_value(said or '(erased)')}"
    yield "The journal shows:"
    if mission.proved is False:
        yield "  No proof: the lease has no done_when, so nothing checked that the goal was met."
    outcome = outcome_of(reader, mission, WorkTally())
    last = {check.name: check for check in outcome.checks}
    for check in outcome.checks:
        which = "The last" if last[check.name] is check else "An earlier"
        verdict = "was incomplete" if check.verdict is CheckVerdict.INCOMPLETE else check.verdict
        yield f"  {which} {check.name} ({check.receipt}) {verdict}."
        yield from (f"    {finding}" for finding in check.findings)
    yield f"  {counted(outcome.changing_calls, 'successful call')} that could change something."
    if outcome.unsuccessful_calls:
        calls = counted(outcome.unsuccessful_calls, "call")
        yield f"  {calls} that failed or did not run, most recently {outcome.last_unsuccessful}."
    for claim in outcome.unsupported:
        yield f"  No cited receipt supports {format_value(claim)}."


def look_up(journal: Journal, name: str) -> Mission:
    with journal.reading() as reader:
        found = operator_actions.find(reader, name)
    return load_current(journal, found.id)


def describe(journal: Journal, mission: Mission) -> Json:
    state = mission.state
    with journal.reading() as reader:
        said = ending_text(reader, mission)
    return {
        "mission": mission.id,
        "state": state.status(datetime.now(UTC)),
        "proved": mission.proved,
        "summary": said,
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
