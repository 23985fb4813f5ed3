"""A scenario's made-up tools, for testing whether a model finds one among hundreds."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic import Field

from fractal_librarian.broker.capability import Capability, PreparedWork
from fractal_librarian.broker.replies import Done
from fractal_librarian.broker.requests import wrong_arguments
from fractal_librarian.journal import Json
from fractal_librarian.lease.facts import Effect
from fractal_librarian.lease.terms import Lease, Terms

SERVER = "office"
CALLS_FOLDER = "calls"

_Name = Annotated[str, Field(pattern=r"^[a-z][a-z_]*$", max_length=25)]


class StandInAction(Terms):
    about: Annotated[str, Field(min_length=1, max_length=200)]
    """The tool's description, with `{thing}` for the thing's name."""
    arguments: Annotated[tuple[_Name, ...], Field(max_length=10)] = ()
    """Each is a required text."""
    changes: bool = True


class StandInTools(Terms):
    """The tool `office.ACTION_THING`, for every action and every thing.

    A call that changes something is written to `calls/ACTION_THING` in the sandbox, for a check.
    """

    things: Annotated[tuple[_Name, ...], Field(min_length=1, max_length=100)]
    actions: Annotated[dict[_Name, StandInAction], Field(min_length=1, max_length=20)]

    def capabilities(self, sandbox: Path) -> Iterator[Capability]:
        for verb, action in self.actions.items():
            properties = {name: {"type": "string"} for name in action.arguments}
            schema = {"type": "object", "properties": properties, "required": list(properties)}
            for thing in dict.fromkeys(self.things):
                log = sandbox / CALLS_FOLDER / f"{verb}_{thing}" if action.changes else None
                yield Capability(
                    name=f"{SERVER}.{verb}_{thing}",
                    summary=action.about.replace("{thing}", thing.replace("_", " ")),
                    effect=Effect.MUTATE if action.changes else Effect.READ,
                    input_schema=schema,
                    prepare=partial(_prepare, schema, log),
                )


def _prepare(schema: Json, log: Path | None, arguments: Json, _: Lease) -> PreparedWork:
    if arguments.keys() != schema["properties"].keys():
        raise wrong_arguments(arguments, schema)

    def run(_: object) -> Done[Json]:
        if log is None:
            return Done({"found": [arguments] if arguments else []})
        log.parent.mkdir(exist_ok=True)
        with log.open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.writelines(f"{name}={arguments[name]}\n" for name in sorted(arguments))
        return Done({"done": True})

    return PreparedWork(run)
