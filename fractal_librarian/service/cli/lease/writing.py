"""The commands that write a lease and start its mission: draft, learn, check, grant and schema."""

import json
import os
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from fractal_librarian.base.text import counted
from fractal_librarian.broker.catalogue import Catalogue
from fractal_librarian.broker.lease_validation import lease_warnings, problems, require_valid
from fractal_librarian.broker.prepared_call import dry_run_lease
from fractal_librarian.journal import Json
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.explanation import explain
from fractal_librarian.lease.file import override, read_lease, schema_text
from fractal_librarian.lease.terms import Lease
from fractal_librarian.lease.volumes import grant_problems
from fractal_librarian.service.authoring.drafting import draft_text
from fractal_librarian.service.authoring.past_calls import ReplayedMission, read_past, replay
from fractal_librarian.service.authoring.presets import Job, preset_for
from fractal_librarian.service.cli.output import (
    AsJson,
    CommandError,
    Exit,
    print_json,
    say,
    tell,
)
from fractal_librarian.service.settings import home, read_settings, with_settings
from fractal_librarian.service.wiring import load_catalogue, open_journal
from fractal_librarian.workspace.changes import size_warnings
from fractal_librarian.workspace.store import Snapshots

Overrides = Annotated[
    tuple[str, ...],
    Parameter(
        name="--set",
        help="KEY=VALUE, such as budget.calls=500. KEY+=VALUE adds, and KEY-=VALUE removes.",
    ),
]


def draft(
    *,
    job: Annotated[Job | None, Parameter(name="--for", help="The kind of job.")] = None,
    source: Annotated[tuple[Path, ...], Parameter(help="A read-only folder.")] = (),
    destination: Annotated[tuple[Path, ...], Parameter(help="A folder for new files.")] = (),
    workspace: Annotated[tuple[Path, ...], Parameter(help="A folder that may change.")] = (),
    allow: Annotated[
        tuple[str, ...],
        Parameter(help="Capabilities to allow, with their bindings.", consume_multiple=True),
    ] = (),
    name: Annotated[str, Parameter(help="Its missions are NAME-1, NAME-2 and so on.")] = "",
    goal: Annotated[str, Parameter(help="What the agent is to achieve.")] = "",
    proof: Annotated[str, Parameter(help="For code: the command that runs the tests.")] = "",
    as_json: AsJson = False,
) -> None:
    """Print a short, commented lease for these folders."""
    if proof and job != "code":
        raise CommandError("--proof goes with --for code.")
    sources, destinations, workspaces = (
        [str(Path(os.path.expanduser(path)).absolute()) for path in paths]
        for paths in (source, destination, workspace)
    )
    tools = " ".join(allow).replace(",", " ").split()
    preset = preset_for(job, sources, destinations, workspaces, proof) if job else None
    text = draft_text(
        sources, destinations, workspaces, name=name, goal=goal, allow=tools, preset=preset
    )
    if tools:
        from fractal_librarian.service.authoring.binding_guesses import with_bindings

        text = with_bindings(text, load_catalogue(), open_journal())
    if as_json:
        print_json({"text": text})
    else:
        print(text, end="")


def learn(mission: str, /, *more: str, as_json: AsJson = False) -> None:
    """Print the narrowest lease under which these missions would have worked. Grants nothing.

    Args:
        mission: A mission that went well.
        more: Other runs of the same job. What varied between them is generalised.
    """
    from fractal_librarian.service.authoring import learning

    catalogue = load_catalogue()
    with open_journal().reading() as reader:
        learnt = learning.learn(reader, catalogue, (mission, *more))
    if as_json:
        return print_json({"text": learnt.text, "warnings": learnt.warnings})
    for warning in learnt.warnings:
        tell(f"Warning: {warning}")
    return print(learnt.text, end="")


def check(
    file: Path,
    arguments: Annotated[str | None, Parameter(help="For --call: a JSON object.")] = None,
    /,
    *,
    call: Annotated[str | None, Parameter(help="Ask whether this capability would run.")] = None,
    against: Annotated[
        tuple[str, ...],
        Parameter(help="Show which calls of these missions it refuses.", consume_multiple=True),
    ] = (),
    settings: Overrides = (),
    as_json: AsJson = False,
) -> Exit:
    """Explain a lease, and warn about terms that are too broad or cannot work. Changes nothing."""
    lease = with_settings(override(read_lease(file), settings, Path.cwd()))
    private = (str(home()),)
    if call is not None and against:
        raise CommandError("Give either --call or --against.")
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
    warnings = _warnings(lease, catalogue, file)
    replays = _replay(lease, catalogue, against) if against else []
    ok = not errors and not any(found.refused or found.unchecked for found in replays)
    if as_json:
        found = {"explanation": list(explain(lease)), "warnings": warnings, "problems": errors}
        replayed = {"against": [each.model_dump() for each in replays]} if against else {}
        print_json({"ok": ok, **found, **replayed, "lease": lease.model_dump(mode="json")})
    else:
        say(f"{lease.name} {'cannot be granted yet' if errors else 'can be granted'}.")
        _print_explanation(lease, warnings)
        for error in errors:
            say(f"Problem: {error}")
        for each in replays:
            _print_replay(each)
    return Exit.DONE if ok else Exit.FAILED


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
    warnings = [] if as_json else _warnings(lease, catalogue, file)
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


def _lease_from(file: Path | None, again: str | None) -> Lease:
    if file and not again:
        return read_lease(file)
    if again and not file:
        with open_journal().reading() as reader:
            return operator_actions.find(reader, again).lease
    raise CommandError("Give either a lease's FILE, or --again MISSION.")


def _replay(lease: Lease, catalogue: Catalogue, missions: tuple[str, ...]) -> list[ReplayedMission]:
    with open_journal().reading() as reader:
        return [replay(lease, catalogue, read_past(reader, name)) for name in missions]


def _print_replay(found: ReplayedMission) -> None:
    calls = counted(found.calls, "call")
    say(f"Of {calls} that ran in {found.mission}, it refuses {len(found.refused) or 'none'}.")
    for label, listed in (("Refused", found.refused), ("Not checked", found.unchecked)):
        for call in listed:
            say(f"  {label}: {call.receipt} {call.name}. {call.reason}")


def _warnings(lease: Lease, catalogue: Catalogue, file: Path | None) -> list[str]:
    snapshots = Snapshots.at(home(), read_settings().snapshots)
    return [*lease_warnings(lease, catalogue, file), *size_warnings(snapshots, lease)]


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
