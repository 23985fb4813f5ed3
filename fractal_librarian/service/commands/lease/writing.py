"""The commands that take a lease from a draft to a grant."""

import json
import os
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from fractal_librarian.broker.lease_check import problems, require_sound, warnings_under
from fractal_librarian.journal import Json
from fractal_librarian.lease import acts, drafting
from fractal_librarian.lease.explanation import explain
from fractal_librarian.lease.file import read_lease
from fractal_librarian.lease.overrides import override
from fractal_librarian.lease.roots import root_faults
from fractal_librarian.lease.schema import schema_text
from fractal_librarian.lease.terms import Lease
from fractal_librarian.service.commands.output import AsJson, Exit, Failure, print_json, say
from fractal_librarian.service.rehearsal import rehearse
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
    issued = acts.grant(open_journal(), lease)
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
            return acts.find(reader, again).lease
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
