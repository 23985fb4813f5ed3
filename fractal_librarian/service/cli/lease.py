"""The commands that take a lease from a draft to a grant.

The commands that show how missions stand.

The commands that act on a mission under way.

`librarian lease ...`.
"""

import json
import os
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from fractal_librarian.base.quantities import parse_duration, spell_size
from fractal_librarian.base.text import counted, gist
from fractal_librarian.broker.lease_check import problems, require_sound, warnings_under
from fractal_librarian.journal import Journal, Json
from fractal_librarian.journal.reserve import using_reserve
from fractal_librarian.lease import drafting, operator_actions
from fractal_librarian.lease.admission import current
from fractal_librarian.lease.decision import unproved
from fractal_librarian.lease.explanation import changes, explain
from fractal_librarian.lease.file import override, read_lease, root_faults, schema_text
from fractal_librarian.lease.mission_state import Mission, State, Waiting, missions
from fractal_librarian.lease.operator_actions import arguments_of
from fractal_librarian.lease.terms import Lease
from fractal_librarian.service.cli.output import AsJson, Exit, Failure, print_json, print_table, say
from fractal_librarian.service.dry_run import rehearse
from fractal_librarian.service.settings import home, with_settings
from fractal_librarian.service.wiring import load_catalogue, open_journal

Settings = Annotated[
    tuple[str, ...],
    Parameter(
        name="--set",
        help="KEY=VALUE, such as budget.calls=500. KEY+=VALUE adds, and KEY-=VALUE takes away.",
    ),
]


def draft(
    *,
    source: Annotated[tuple[Path, ...], Parameter(help="A read-only folder.")] = (),
    destination: Annotated[tuple[Path, ...], Parameter(help="A folder for new files.")] = (),
    workspace: Annotated[tuple[Path, ...], Parameter(help="A folder that may change.")] = (),
    name: Annotated[str, Parameter(help="Its missions are NAME-1, NAME-2 and so on.")] = "",
    goal: Annotated[str, Parameter(help="What the agent is to achieve.")] = "",
    as_json: AsJson = False,
) -> None:
    """Print a short, commented lease for these folders."""
    roots = (
        [str(Path(os.path.expanduser(path)).absolute()) for path in paths]
        for paths in (source, destination, workspace)
    )
    text = drafting.draft(*roots, name=name, goal=goal)
    if as_json:
        print_json({"text": text})
    else:
        print(text, end="")


def check(
    file: Path,
    arguments: Annotated[str | None, Parameter(help="For --call: a JSON object.")] = None,
    /,
    *,
    call: Annotated[str | None, Parameter(help="Ask whether this capability would run.")] = None,
    settings: Settings = (),
    as_json: AsJson = False,
) -> Exit:
    """Explain a lease, and warn of what is too wide or cannot work. Changes nothing."""
    lease = with_settings(override(read_lease(file), settings, Path.cwd()))
    private = (str(home()),)
    if call is not None:
        answer = rehearse(load_catalogue(), lease, private, call, _object(arguments or "{}"))
        verdict = "Allowed" if answer["allowed"] else answer["status"].capitalize()
        if as_json:
            print_json(answer)
        else:
            say(f"{verdict} (rule: {answer['rule']}). {answer['reason']}")
        return Exit.DONE if answer["allowed"] else Exit.FAILED
    if arguments is not None:
        raise Failure("Check one file at a time. Arguments go with --call NAME.")
    catalogue = load_catalogue()
    faults = [*root_faults(lease, private), *problems(lease, catalogue)]
    doubts = warnings_under(lease, catalogue, file)
    if as_json:
        found = {"explanation": list(explain(lease)), "warnings": doubts, "problems": faults}
        print_json({"ok": not faults, **found, "lease": lease.model_dump(mode="json")})
    else:
        say(f"{lease.name} {'cannot be granted yet' if faults else 'can be granted'}.")
        _tell(lease, doubts)
        for fault in faults:
            say(f"Problem: {fault}")
    return Exit.FAILED if faults else Exit.DONE


def grant(
    file: Path | None = None,
    /,
    *,
    again: Annotated[str | None, Parameter(help="Reuse this mission's lease.")] = None,
    settings: Settings = (),
    as_json: AsJson = False,
) -> None:
    """Freeze a lease as a new mission, and print its token."""
    lease = with_settings(override(_lease_from(file, again), settings, Path.cwd()))
    catalogue = load_catalogue()
    require_sound(lease, catalogue)
    doubts = [] if as_json else warnings_under(lease, catalogue, file)
    issued = operator_actions.grant(open_journal(), lease)
    if as_json:
        return print_json({"mission": issued.mission, "token": issued.token})
    say(f"Granted {issued.mission}.")
    _tell(lease, doubts)
    say("Next: `librarian serve`, and give the agent its token or use `librarian connect`.")
    return say("The agent's token, which is shown only now:", f"  {issued.token}")


def schema(*, as_json: AsJson = True) -> None:
    """Print the JSON Schema of a lease file, for editors."""
    print(schema_text(), end="")


def _lease_from(file: Path | None, again: str | None) -> Lease:
    if file and not again:
        return read_lease(file)
    if again and not file:
        with open_journal().reading() as reader:
            return operator_actions.find(reader, again).lease
    raise Failure("Give either a lease's FILE, or --again MISSION.")


def _tell(lease: Lease, doubts: list[str]) -> None:
    for sentence in explain(lease):
        say(f"  {sentence}")
    for doubt in doubts:
        say(f"Warning: {doubt}")


def _object(text: str) -> Json:
    try:
        if isinstance(value := json.loads(text), dict):
            return value
    except (ValueError, RecursionError):
        pass
    raise Failure("""Give the arguments as one JSON object, such as '{"path": "/photos"}'.""")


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
        found = operator_actions.find(reader, name)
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


def approve(mission: str, receipt: str | None = None, /, *, as_json: AsJson = False) -> None:
    """Let one waiting call run, once. Give its receipt, or a mission where only one waits."""
    journal = open_journal()
    if receipt is None:
        with journal.reading() as reader:
            mission, receipt = operator_actions.locate(reader, mission)
    call = describe_call(journal, operator_actions.approve(journal, mission, receipt))
    if as_json:
        print_json(call)
    else:
        say(f"Approved, once: {spell_call(call)}", "It runs when the agent sends it again.")


def decline(
    mission: str, receipt: str | None = None, /, *, reason: str, as_json: AsJson = False
) -> None:
    """Refuse one waiting call. Give its receipt, or a mission where only one waits.

    Args:
        reason: Why, in words for the agent.
    """
    journal = open_journal()
    if receipt is None:
        with journal.reading() as reader:
            mission, receipt = operator_actions.locate(reader, mission)
    call = describe_call(journal, operator_actions.decline(journal, mission, receipt, reason))
    if as_json:
        print_json(call)
    else:
        say(
            f"Declined: {spell_call(call)}",
            "The agent gets your reason if it sends it again.",
        )


def amend(
    mission: str,
    /,
    *,
    settings: Settings = (),
    extend: Annotated[str | None, Parameter(help="More time, such as 1d.")] = None,
    reason: Annotated[str, Parameter(help="Why, for the journal.")] = "",
    as_json: AsJson = False,
) -> None:
    """Change or extend a mission's lease, on record. Its token stays the same."""
    journal, more = open_journal(), _time(extend)
    old = look_up(journal, mission)
    catalogue = load_catalogue()
    operator_actions.amend(
        journal,
        old.id,
        lambda lease: require_sound(override(lease, settings, Path.cwd()), catalogue, lease),
        extend=more,
        reason=reason,
    )
    new = look_up(journal, old.id)
    changed = changes(old.lease, new.lease)
    lifted = [stop for stop in old.standing.stops if stop not in new.standing.stops]
    if as_json:
        kinds = [stop.kind for stop in lifted]
        print_json({**describe(journal, new), "changed": changed, "lifted": kinds})
        return
    say(f"Amended {new.id}.")
    for key, change in changed.items():
        was, now = ("unset" if v is None else spell_value(v) for v in change.values())
        say(f"  {key}: {was} -> {now}")
    if new.standing.expires_at != old.standing.expires_at:
        say(f"  expiry: {spell_expiry(old)} -> {spell_expiry(new)}")
    known = warnings_under(old.lease, catalogue)
    for doubt in (doubt for doubt in warnings_under(new.lease, catalogue) if doubt not in known):
        say(f"Warning: {doubt}")
    for stop in lifted:
        say(f"Lifted: {stop.what}")
    for stop in new.standing.stops:
        say(f"Still stopped: {stop.what} {stop.explain(new.id)['how']}")


def resume(mission: str, /, *, as_json: AsJson = False) -> None:
    """Lift a mission's stops."""
    lifted = operator_actions.resume(open_journal(), mission)
    if as_json:
        print_json({"lifted": [stop.kind for stop in lifted]})
    else:
        say(*[f"Lifted: {stop.what}" for stop in lifted] or [f"{mission} was not stopped."])


def revoke(mission: str, /, *, as_json: AsJson = False) -> None:
    """End a mission for good. Its jobs halt at the next file."""
    with using_reserve(home()):  # Even opening the journal needs room.
        ended = operator_actions.revoke(open_journal(), mission)
    if as_json:
        print_json({"mission": ended})
    else:
        say(f"{ended} has ended.")


def _time(text: str | None) -> timedelta:
    try:
        return timedelta(seconds=0 if text is None else parse_duration(text))
    except ValueError as error:
        raise Failure(f"--extend: {error}.") from error
    except OverflowError as error:
        raise Failure("A lease lasts at most 3650 days. Extend it by less.") from error


_COMMANDS: dict[str, Callable[..., object]] = {
    "draft": draft,
    "check": check,
    "grant": grant,
    "list": list_missions,
    "show": show,
    "approve": approve,
    "decline": decline,
    "amend": amend,
    "resume": resume,
    "revoke": revoke,
    "schema": schema,
}

app = App(
    "lease", help="Grant and govern missions. MISSION is an id, or a lease's name for its newest."
)
for _place, (_name, _command) in enumerate(_COMMANDS.items()):
    app.command(_command, name=_name, sort_key=_place)
