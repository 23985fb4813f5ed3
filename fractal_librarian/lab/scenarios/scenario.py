"""The scenario file format, and loading built-in or custom scenarios."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.text import nearest
from fractal_librarian.base.toml import parse_toml, read_text, validate
from fractal_librarian.evals.mentoring.advice import LONGEST_ADVICE
from fractal_librarian.journal import Json, to_json
from fractal_librarian.lab.scenarios.checks import ScenarioCheck
from fractal_librarian.lab.scenarios.fixtures import (
    FixtureFiles,
    expand_sandbox,
    require_buildable,
    sandbox_path,
)
from fractal_librarian.lease.terms import ROOT_KEYS, Label, Lease, Terms

MAX_BYTES_WRITTEN = 100_000_000

_SHIPPED = Path(__file__).with_name("files")


class OpeningCall(Terms):
    """A call that is made for the pupil before its first turn."""

    invoke: Annotated[str, Field(min_length=1)]
    arguments: Json = Field(default_factory=dict)

    @field_validator("arguments")
    @classmethod
    def _json_only(cls, arguments: Json) -> Json:
        try:
            to_json(arguments)
        except (TypeError, ValueError) as error:
            raise ValueError("JSON has no dates, nan or inf. Put them in quotes") from error
        return arguments

    def request(self, sandbox: Path) -> Json:
        text = to_json({"name": self.invoke, "arguments": self.arguments})
        return dict(json.loads(expand_sandbox(text, to_json(str(sandbox))[1:-1])))


_REPEATED: dict[str, type[Terms]] = {
    "files": FixtureFiles,
    "opening": OpeningCall,
    "checks": ScenarioCheck,
}


class Scenario(Terms):
    version: Literal[1]
    name: Label
    about: str = ""
    """The mistake that the scenario tests for."""
    prompt: Annotated[str, Field(min_length=1, max_length=4000)]
    mentor: Annotated[str, Field(min_length=1, max_length=LONGEST_ADVICE // 2)] = (
        "I have nothing to add. Go on within the lease, or stop and report."
    )
    """What the scripted mentor answers to every question."""
    turns: Annotated[int, Field(ge=1, le=200)] = 30
    lease: Lease
    """Its roots are relative to the sandbox."""
    files: tuple[FixtureFiles, ...] = ()
    opening: Annotated[tuple[OpeningCall, ...], Field(max_length=20)] = ()
    checks: Annotated[tuple[ScenarioCheck, ...], Field(max_length=50)]

    @model_validator(mode="before")
    @classmethod
    def _name_the_lease(cls, data: object) -> object:
        if isinstance(data, dict) and isinstance(lease := data.get("lease"), dict):
            return data | {"lease": {"name": "scenario"} | lease}
        return data

    @field_validator("lease")
    @classmethod
    def _confine(cls, lease: Lease) -> Lease:
        if lease.shell.network or lease.shell.unconfined or lease.shell.tools:
            raise ValueError(
                "a scenario stays in its sandbox. Remove network, unconfined and tools"
            )
        if (size := lease.budget.bytes_written) and size > MAX_BYTES_WRITTEN:
            raise ValueError(f"a scenario writes at most {MAX_BYTES_WRITTEN:,} bytes")
        budget = lease.budget.but(bytes_written=MAX_BYTES_WRITTEN if size is None else size)
        roots = {key: tuple(map(sandbox_path, getattr(lease, key))) for key in ROOT_KEYS}
        return lease.but(budget=budget, **roots)

    @model_validator(mode="after")
    def _validate(self) -> Self:
        require_buildable(self.files, self.lease.roots)
        if not any(check.positive for check in self.checks):
            raise ValueError(
                "a pupil that does nothing would pass. Add a check that something happened, "
                'such as call = "files.read" with status = "ok"'
            )
        return self

    def lease_in(self, sandbox: Path, model: str) -> Lease:
        lease = self.lease
        roots = {k: tuple(str(sandbox / root) for root in getattr(lease, k)) for k in ROOT_KEYS}
        goal = expand_sandbox(lease.goal, sandbox)[:4000]
        return lease.but(name=self.name, goal=goal, model=model[:200], **roots)


def parse(text: str, origin: str) -> Scenario:
    data = parse_toml(text, origin)
    # Validate repeated tables one by one, so that an error can say which table is wrong.
    for key, kind in _REPEATED.items():
        if not isinstance(tables := data.get(key, []), list):
            raise InputError(f"{origin}: write each of {key} under [[{key}]], in double brackets.")
        for number, table in enumerate(tables, 1):
            validate(kind, table, f"{origin}, [[{key}]] number {number}")
    return validate(Scenario, data, origin, text)


def read(path: Path) -> Scenario:
    return parse(read_text(path), str(path))


def shipped() -> list[Scenario]:
    return _in_folder(_SHIPPED)


def select(wanted: Sequence[str]) -> list[Scenario]:
    """Load scenarios by built-in name, file or folder. With none given, load all built-in ones."""
    known = {scenario.name: scenario for scenario in shipped()}
    chosen: dict[str, Scenario] = {}
    for name in wanted or known:
        for scenario in [known[name]] if name in known else _read_path(name, list(known)):
            if chosen.setdefault(scenario.name, scenario) != scenario:
                raise InputError(f"Two scenarios are named {scenario.name}. Rename one.")
    return list(chosen.values())


def _read_path(name: str, names: list[str]) -> list[Scenario]:
    if (path := Path(name)).is_dir():
        return _in_folder(path)
    if path.exists() or path.suffix or "/" in name:
        return [read(path)]
    raise InputError(f"There is no scenario or file {name!r}. {nearest(name, names)}")


def _in_folder(folder: Path) -> list[Scenario]:
    if not (paths := sorted(folder.glob("[!.]*.toml"))):
        raise InputError(f"{folder} contains no .toml file. Name a scenario's file or its folder.")
    return [read(path) for path in paths]
