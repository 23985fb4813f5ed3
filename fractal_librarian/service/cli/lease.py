"""`librarian lease`: draft, check and grant leases, then show and control their missions."""

import json
import os
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from fractal_librarian.base.quantities import format_size, parse_duration
from fractal_librarian.base.text import counted, gist
from fractal_librarian.broker.lease_validation import lease_warnings, problems, require_valid
from fractal_librarian.broker.prepared_call import dry_run_lease
from fractal_librarian.journal import Journal, Json
from fractal_librarian.journal.reserve import using_reserve
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.admission import load_current
from fractal_librarian.lease.decision import missing_proofs
from fractal_librarian.lease.explanation import changes, explain
from fractal_librarian.lease.file import draft_text, override, read_lease, schema_text
from fractal_librarian.lease.mission_state import Mission, MissionStatus, PendingCall, missions
from fractal_librarian.lease.operator_actions import arguments_of
from fractal_librarian.lease.terms import Lease
from fractal_librarian.lease.volumes import grant_problems
from fractal_librarian.service.cli.output import (
    AsJson,
    CommandError,
    Exit,
    print_json,
    print_table,
    say,
)
from fractal_librarian.service.settings import home, with_settings
from fractal_librarian.service.wiring import load_catalogue, open_journal

Overrides = Annotated[
    tuple[str, ...],
    Parameter(
        name="--set",
        help="KEY=VALUE, such as budget.calls=500. KEY+=VALUE adds, and KEY-=VALUE removes.",
    ),
]

app = App(
    "lease",
    help="Grant and manage missions. MISSION is an id, or a lease's name for its newest mission.",
)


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
    text = draft_text(*roots, name=name, goal=goal)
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
    settings: Overrides = (),
    as_json: AsJson = False,
) -> Exit:
    """Explain a lease, and warn about terms that are too broad or cannot work. Changes nothing."""
    lease = with_settings(override(read_lease(file), settings, Path.cwd()))
    private = (str(home()),)
    if call is not None:
        answer = dry_run_lease(
            load_catalogue(), lease, private, call, _parse_arguments(arguments or "{}")
        )
        verdict = "Allowed" if answer["allowed"] else answer["status"].capitalize()
        if as_json:
            print_json(answer)
        else:
            say(f"{verdict} (rule: {answer['rule']}). {answer['reason']}")
        return Exit.DONE if answer["allowed"] else Exit.FAILED
    if arguments is not None:
        raise CommandError("Check one file at a time. Arguments go with --call NAME.")
    catalogue = load_catalogue()
    errors = [*grant_problems(lease, private), *problems(lease, catalogue)]
    warnings = lease_warnings(lease, catalogue, file)
    if as_json:
        found = {"explanation": list(explain(lease)), "warnings": warnings, "problems": errors}
        print_json({"ok": not errors, **found, "lease": lease.model_dump(mode="json")})
    else:
        say(f"{lease.name} {'cannot be granted yet' if errors else 'can be granted'}.")
        _print_explanation(lease, warnings)
        for error in errors:
            say(f"Problem: {error}")
    return Exit.FAILED if errors else Exit.DONE


def grant(
    file: Path | None = None,
    /,
    *,
    again: Annotated[str | None, Parameter(help="Reuse this mission's lease.")] = None,
    settings: Overrides = (),
    as_json: AsJson = False,
) -> None:
    """Start a new mission under a lease, and print its token."""
    lease = with_settings(override(_lease_from(file, again), settings, Path.cwd()))
    catalogue = load_catalogue()
    require_valid(lease, catalogue)
    warnings = [] if as_json else lease_warnings(lease, catalogue, file)
    issued = operator_actions.grant(open_journal(), lease)
    if as_json:
        return print_json({"mission": issued.mission, "token": issued.token})
    say(f"Granted {issued.mission}.")
    _print_explanation(lease, warnings)
    say("Next: `librarian serve`, and give the agent its token or use `librarian connect`.")
    return say("The agent's token, which is shown only now:", f"  {issued.token}")


def schema(*, as_json: AsJson = True) -> None:
    """Print the JSON Schema of a lease file, for editors."""
    print(schema_text(), end="")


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


def approve(mission: str, receipt: str | None = None, /, *, as_json: AsJson = False) -> None:
    """Let a waiting call run once. Give its receipt, or its mission if only one call waits."""
    journal = open_journal()
    if receipt is None:
        with journal.reading() as reader:
            mission, receipt = operator_actions.locate(reader, mission)
    call = describe_call(journal, operator_actions.approve(journal, mission, receipt))
    if as_json:
        print_json(call)
    else:
        say(f"Approved, once: {format_call(call)}", "It runs when the agent sends it again.")


def decline(
    mission: str, receipt: str | None = None, /, *, reason: str, as_json: AsJson = False
) -> None:
    """Refuse one waiting call. Give its receipt, or its mission if only one call waits.

    Args:
        reason: The reason, which the agent will read.
    """
    journal = open_journal()
    if receipt is None:
        with journal.reading() as reader:
            mission, receipt = operator_actions.locate(reader, mission)
    call = describe_call(journal, operator_actions.decline(journal, mission, receipt, reason))
    if as_json:
        print_json(call)
    else:
        say(f"Declined: {format_call(call)}", "The agent gets your reason if it sends it again.")


def amend(
    mission: str,
    /,
    *,
    settings: Overrides = (),
    extend: Annotated[str | None, Parameter(help="More time, such as 1d.")] = None,
    reason: Annotated[str, Parameter(help="Why, for the journal.")] = "",
    as_json: AsJson = False,
) -> None:
    """Change or extend a mission's lease. The change is recorded, and the token stays the same."""
    journal, more = open_journal(), _parse_extension(extend)
    old = look_up(journal, mission)
    catalogue = load_catalogue()
    operator_actions.amend(
        journal,
        old.id,
        lambda lease: require_valid(override(lease, settings, Path.cwd()), catalogue, lease),
        extend=more,
        reason=reason,
    )
    new = look_up(journal, old.id)
    changed = changes(old.lease, new.lease)
    cleared = [stop for stop in old.state.stops if stop not in new.state.stops]
    if as_json:
        kinds = [stop.kind for stop in cleared]
        print_json({**describe(journal, new), "changed": changed, "lifted": kinds})
        return
    say(f"Amended {new.id}.")
    for key, change in changed.items():
        was, now = ("unset" if v is None else format_value(v) for v in change.values())
        say(f"  {key}: {was} -> {now}")
    if new.state.expires_at != old.state.expires_at:
        say(f"  expiry: {format_expiry(old)} -> {format_expiry(new)}")
    known = lease_warnings(old.lease, catalogue)
    for warning in (
        warning for warning in lease_warnings(new.lease, catalogue) if warning not in known
    ):
        say(f"Warning: {warning}")
    for stop in cleared:
        say(f"Cleared: {stop.what}")
    for stop in new.state.stops:
        say(f"Still stopped: {stop.what} {stop.explain(new.id)['how']}")


def resume(mission: str, /, *, as_json: AsJson = False) -> None:
    """Clear a mission's stops."""
    cleared = operator_actions.resume(open_journal(), mission)
    if as_json:
        print_json({"lifted": [stop.kind for stop in cleared]})
    else:
        say(*[f"Cleared: {stop.what}" for stop in cleared] or [f"{mission} was not stopped."])


def revoke(mission: str, /, *, as_json: AsJson = False) -> None:
    """End a mission permanently. Its jobs stop at the next file."""
    with using_reserve(home()):  # Even opening the journal needs disk space.
        ended = operator_actions.revoke(open_journal(), mission)
    if as_json:
        print_json({"mission": ended})
    else:
        say(f"{ended} has ended.")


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
for _place, (_name, _command) in enumerate(_COMMANDS.items()):
    app.command(_command, name=_name, sort_key=_place)


def _lease_from(file: Path | None, again: str | None) -> Lease:
    if file and not again:
        return read_lease(file)
    if again and not file:
        with open_journal().reading() as reader:
            return operator_actions.find(reader, again).lease
    raise CommandError("Give either a lease's FILE, or --again MISSION.")


def _print_explanation(lease: Lease, warnings: list[str]) -> None:
    for sentence in explain(lease):
        say(f"  {sentence}")
    for warning in warnings:
        say(f"Warning: {warning}")


def _parse_arguments(text: str) -> Json:
    try:
        if isinstance(value := json.loads(text), dict):
            return value
    except (ValueError, RecursionError):
        pass
    raise CommandError("""Give the arguments as one JSON object, such as '{"path": "/photos"}'.""")


def _parse_extension(text: str | None) -> timedelta:
    try:
        return timedelta(seconds=0 if text is None else parse_duration(text))
    except ValueError as error:
        raise CommandError(f"--extend: {error}.") from error
    except OverflowError as error:
        raise CommandError("A lease lasts at most 3650 days. Extend it by less.") from error
