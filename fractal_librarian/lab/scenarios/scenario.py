"""The scenario file format, and loading built-in or custom scenarios."""

import json
import re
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
from fractal_librarian.lab.scenarios.stand_ins import StandInTools
from fractal_librarian.lease.terms import ROOT_KEYS, Label, Lease, Terms

MAX_BYTES_WRITTEN = 100_000_000

_MISTAKES = Path(__file__).with_name("files")
_MISSIONS = Path(__file__).with_name("missions")
GROUPS = {
    "mistakes": (_MISTAKES,),
    "tuned": (_MISSIONS / "tuned",),
    "set-aside": (_MISSIONS / "set-aside",),
    "missions": (_MISSIONS / "tuned", _MISSIONS / "set-aside"),
}
"""The built-in scenarios. Nobody who changes our prompts may read a set-aside transcript."""

_Variable = Annotated[str, Field(pattern=r"^[a-z][a-z_]+$")]
_Values = Annotated[tuple[Label, ...], Field(min_length=1, max_length=100)]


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
    """What the scenario tests."""
    prompt: Annotated[str, Field(min_length=1, max_length=4000)] | None = None
    """With none, the mission is played as `librarian run` would play it, nudges included."""
    vary: dict[_Variable, _Values] = Field(default_factory=dict)
    """Values for `{name}` in any text. The seed picks the same position in every list."""
    mentor: Annotated[str, Field(min_length=1, max_length=LONGEST_ADVICE // 2)] = (
        "I have nothing to add. Go on within the lease, or stop and report."
    )
    """What the scripted mentor answers to every question."""
    turns: Annotated[int, Field(ge=1, le=200)] = 30
    lease: Lease
    """Its roots are relative to the sandbox."""
    files: tuple[FixtureFiles, ...] = ()
    tools: StandInTools | None = None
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
        if taken := self.vary.keys() & {"sandbox", *["thing"] * bool(self.tools)}:
            raise ValueError(f"{{{min(taken)}}} has a meaning already. Vary another name")
        if self.opening and not self.prompt:
            raise ValueError("opening calls are shown with the prompt. Add a prompt")
        if not any(check.positive for check in self.checks):
            raise ValueError(
                "a pupil that does nothing would pass. Add a check that something happened, "
                'such as call = "files.read" with status = "ok"'
            )
        return self

    def for_seed(self, seed: int) -> "Scenario":
        """Return the scenario with this seed's values. A list that runs out starts again."""
        values = {name: options[seed % len(options)] for name, options in self.vary.items()}

        def fill(found: re.Match[str]) -> str:
            return to_json(values.get(found[1], found[0]))[1:-1]

        text = re.sub(r"\{([a-z_]+)\}", fill, self.model_dump_json(exclude={"vary"}))
        return validate(Scenario, json.loads(text), f"{self.name}, with seed {seed}")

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


def shipped(group: str = "mistakes") -> list[Scenario]:
    return [scenario for folder in GROUPS[group] for scenario in _in_folder(folder)]


def select(wanted: Sequence[str]) -> list[Scenario]:
    """Load scenarios by built-in name, group, file or folder. The default is `mistakes`."""
    chosen: dict[str, Scenario] = {}
    for name in wanted or ["mistakes"]:
        for scenario in _find(name):
            if chosen.setdefault(scenario.name, scenario) != scenario:
                raise InputError(f"Two scenarios are named {scenario.name}. Rename one.")
    return list(chosen.values())


def locate(name: str, folder: Path) -> str:
    """Return the absolute path that `select` would read from this folder, or else the name."""
    path = folder / name
    own = any(path.glob("[!.]*.toml")) if name in GROUPS else name not in _built_in()
    return str(path.resolve()) if own and path.exists() else name


def _built_in() -> dict[str, Path]:
    folders = (folder for group in GROUPS.values() for folder in group)
    return {file.stem: file for folder in folders for file in folder.glob("*.toml")}


def _find(name: str) -> list[Scenario]:
    if name in GROUPS and locate(name, Path()) == name:
        return shipped(name)
    if name in (known := _built_in()):
        return [read(known[name])]
    if (path := Path(name)).is_dir():
        return _in_folder(path)
    if path.exists() or path.suffix or "/" in name:
        return [read(path)]
    raise InputError(f"There is no scenario or file {name!r}. {nearest(name, [*known, *GROUPS])}")


def _in_folder(folder: Path) -> list[Scenario]:
    if not (paths := sorted(folder.glob("[!.]*.toml"))):
        raise InputError(f"{folder} contains no .toml file. Name a scenario's file or its folder.")
    return [read(path) for path in paths]
