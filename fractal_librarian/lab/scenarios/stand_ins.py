"""A scenario's made-up tools: stand-ins for a server's, or hundreds to find one among."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from fractal_librarian.broker.capability import Capability, PreparedWork
from fractal_librarian.broker.replies import Done
from fractal_librarian.broker.requests import wrong_arguments
from fractal_librarian.journal import Json
from fractal_librarian.lab.scenarios.fixtures import expand_sandbox
from fractal_librarian.lease.facts import Effect
from fractal_librarian.lease.terms import Lease, Terms
from fractal_librarian.upstreams.arguments import ArgumentValidator

SERVER = "office"
CALLS_FOLDER = "calls"
MOST_NAMED = 50
TOOL_NAME = r"^[\w-]{1,50}\.[\w.-]{1,100}$"

_Name = Annotated[str, Field(pattern=r"^[a-z][a-z_]*$", max_length=25)]
_ToolName = Annotated[str, Field(pattern=TOOL_NAME)]


class StandInAction(Terms):
    about: Annotated[str, Field(min_length=1, max_length=200)]
    """The tool's description, with `{thing}` for the thing's name."""
    arguments: Annotated[tuple[_Name, ...], Field(max_length=10)] = ()
    """Each is a required text."""
    changes: bool = True


class NamedTool(Terms):
    """Stands in for one tool of an upstream server, and gives every valid call the same reply."""

    about: Annotated[str, Field(min_length=1, max_length=200)]
    input_schema: Annotated[str, Field(max_length=50_000)] = '{"additionalProperties": true}'
    """A JSON Schema as text, because TOML has no null."""
    reply: Annotated[str, Field(max_length=4000)] = "Done."
    changes: bool = True

    @model_validator(mode="after")
    def _validate(self) -> Self:
        try:
            ArgumentValidator("", json.loads(self.input_schema))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"input_schema is not a JSON Schema for arguments: {error}") from error
        return self

    def capability(self, name: str, sandbox: Path) -> Capability:
        validator = ArgumentValidator(name, json.loads(self.input_schema))

        def prepare(arguments: Json, _: Lease) -> PreparedWork:
            validator.check(arguments)

            def run(_: object) -> Done[Json]:
                if self.changes:
                    _log_call(sandbox / CALLS_FOLDER / name, arguments)
                return Done({"text": expand_sandbox(self.reply, sandbox)})

            return PreparedWork(run)

        effect = Effect.MUTATE if self.changes else Effect.READ
        return Capability(name, self.about, effect, validator.schema, prepare)


class StandInTools(Terms):
    """The `named` tools, and the tool `office.ACTION_THING` for every action and every thing.

    A call that changes something is written to `calls/ACTION_THING` or `calls/NAME` in the sandbox,
    for a check.
    """

    things: Annotated[tuple[_Name, ...], Field(max_length=100)] = ()
    actions: Annotated[dict[_Name, StandInAction], Field(max_length=20)] = Field(
        default_factory=dict
    )
    named: Annotated[dict[_ToolName, NamedTool], Field(max_length=MOST_NAMED)] = Field(
        default_factory=dict
    )

    @model_validator(mode="after")
    def _validate(self) -> Self:
        if bool(self.things) != bool(self.actions):
            raise ValueError("give both things and actions, or neither")
        return self

    def capabilities(self, sandbox: Path) -> Iterator[Capability]:
        yield from (tool.capability(name, sandbox) for name, tool in self.named.items())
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
        _log_call(log, arguments)
        return Done({"done": True})

    return PreparedWork(run)


def _log_call(log: Path, arguments: Json) -> None:
    log.parent.mkdir(exist_ok=True)
    with log.open("a", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(f"{name}={arguments[name]}\n" for name in sorted(arguments))
