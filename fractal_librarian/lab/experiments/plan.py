"""The plan: all that is decided before any data."""

from dataclasses import dataclass
from decimal import Decimal
from enum import StrEnum, auto
from fractions import Fraction
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

from fractal_librarian.base.toml import InputError, nearest, parse_toml, read_text, validate
from fractal_librarian.lab.experiments.classifiers import STATE_ARMS, Contrast, Thesis, Thresholds
from fractal_librarian.lab.providers import Spec

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
SHIPPED = files(__package__) / "plans"


class Kind(StrEnum):
    STATE = auto()
    REASONING = auto()
    SURFACE = auto()


@dataclass(frozen=True)
class Shape:
    arms: tuple[str, ...]
    pairs: tuple[tuple[str, str], ...]
    """Each is an arm and its baseline. Outside the state plan, the first decides the outcome."""
    outcomes: tuple[str, ...]
    needed: tuple[str, ...]


_CUT_DOWN = ("minus_sweep", "minus_gate", "minus_plan", "intake_route_only")
SHAPES = {
    Kind.STATE: Shape(
        arms=STATE_ARMS,
        pairs=(("B", "A"), ("C", "A"), ("B", "A'"), ("C", "A'"), ("A'", "A")),
        outcomes=tuple(Thesis),
        needed=STATE_ARMS,
    ),
    Kind.REASONING: Shape(
        arms=("control", "full_loop", *_CUT_DOWN),
        pairs=(("full_loop", "control"), *((arm, "full_loop") for arm in _CUT_DOWN)),
        outcomes=tuple(Contrast),
        needed=("control", "full_loop"),
    ),
    Kind.SURFACE: Shape(
        arms=("flat", "operations"),
        pairs=(("operations", "flat"),),
        outcomes=tuple(Contrast),
        needed=("flat", "operations"),
    ),
}


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Limits(Table):
    effect: Annotated[Decimal, Field(gt=0, le=100, decimal_places=6)] = Decimal(3)
    noise: Annotated[Decimal, Field(ge=0, le=100, decimal_places=6)] = Decimal(2)

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.noise >= self.effect:
            raise ValueError("noise must be less than effect")
        return self

    @property
    def exact(self) -> Thresholds:
        return Thresholds(Fraction(self.effect), Fraction(self.noise))


class Source(Table):
    missions: tuple[Text, ...] = ()
    per_category: Annotated[int, Field(ge=1, le=1000)] = 15
    probes: Text | None = None
    scenarios: tuple[Text, ...] = ()


class Context(Table):
    turns: Annotated[int, Field(ge=1, le=1000)] = 20
    budget: Annotated[int, Field(ge=30, le=100_000)] = 285


class Plan(Table):
    version: Literal[1] = 1
    kind: Kind
    question: Text
    seed: int
    arms: tuple[str, ...]
    models: Annotated[dict[Text, Spec], Field(min_length=1)]
    judge: Spec | None = None
    questions: Source = Source()
    context: Context = Context()
    thresholds: Limits = Limits()
    actions: dict[str, Text]

    @property
    def shape(self) -> Shape:
        return SHAPES[self.kind]

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        shape = self.shape
        _expect("arms", self.arms, shape.arms, shape.needed)
        _expect("actions", tuple(self.actions), shape.outcomes, shape.outcomes)
        return self


def _expect(
    key: str, given: tuple[str, ...], known: tuple[str, ...], needed: tuple[str, ...]
) -> None:
    for name in given:
        if name not in known:
            raise ValueError(f"{key}: {name} is unknown. {nearest(name, known).rstrip('.')}")
        if given.count(name) > 1:
            raise ValueError(f"{key}: {name} is given twice")
    if missing := [name for name in needed if name not in given]:
        raise ValueError(f"{key}: add {', '.join(missing)}")


def read_plan(path: Path) -> Plan:
    text = read_text(path)
    return validate(Plan, parse_toml(text, str(path)), str(path), text)


def write_plan(kind: Kind, path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} exists already. Choose another folder.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((SHIPPED / f"{kind}.toml").read_bytes())
