"""The plan file: everything that is decided before any data is collected."""

from dataclasses import dataclass
from decimal import Decimal
from enum import StrEnum, auto
from fractions import Fraction
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.text import nearest
from fractal_librarian.base.toml import parse_toml, read_text, validate
from fractal_librarian.lab.experiments.classifiers import (
    STATE_ARMS,
    ContrastOutcome,
    ThesisOutcome,
    Thresholds,
)
from fractal_librarian.lab.providers import ModelSpec

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
SHIPPED = files(__package__) / "plans"

WITH_LESSON, WITHOUT_LESSON = "with_lesson", "without_lesson"

_ABLATIONS = ("minus_sweep", "minus_gate", "minus_plan", "intake_route_only")


class ExperimentKind(StrEnum):
    STATE = auto()
    REASONING = auto()
    SURFACE = auto()
    LESSON = auto()

    @property
    def plays_scenarios(self) -> bool:
        return self in (ExperimentKind.SURFACE, ExperimentKind.LESSON)


@dataclass(frozen=True)
class ArmLayout:
    arms: tuple[str, ...]
    pairs: tuple[tuple[str, str], ...]
    """Each is (arm, baseline). Except in a state plan, the first pair decides the outcome."""
    outcomes: tuple[str, ...]
    required: tuple[str, ...]


LAYOUTS = {
    ExperimentKind.STATE: ArmLayout(
        arms=STATE_ARMS,
        pairs=(("B", "A"), ("C", "A"), ("B", "A'"), ("C", "A'"), ("A'", "A")),
        outcomes=tuple(ThesisOutcome),
        required=STATE_ARMS,
    ),
    ExperimentKind.REASONING: ArmLayout(
        arms=("control", "full_loop", *_ABLATIONS),
        pairs=(("full_loop", "control"), *((arm, "full_loop") for arm in _ABLATIONS)),
        outcomes=tuple(ContrastOutcome),
        required=("control", "full_loop"),
    ),
    ExperimentKind.SURFACE: ArmLayout(
        arms=("flat", "operations"),
        pairs=(("operations", "flat"),),
        outcomes=tuple(ContrastOutcome),
        required=("flat", "operations"),
    ),
    ExperimentKind.LESSON: ArmLayout(
        arms=(WITHOUT_LESSON, WITH_LESSON),
        pairs=((WITH_LESSON, WITHOUT_LESSON),),
        outcomes=tuple(ContrastOutcome),
        required=(WITHOUT_LESSON, WITH_LESSON),
    ),
}


class PlanSection(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class ThresholdSettings(PlanSection):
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


class QuestionSource(PlanSection):
    missions: tuple[Text, ...] = ()
    per_category: Annotated[int, Field(ge=1, le=1000)] = 15
    probes: Text | None = None
    scenarios: tuple[Text, ...] = ()
    seeds: Annotated[int, Field(ge=1, le=100)] = 1
    """A lesson plan plays each scenario with the seeds from 1 to this."""


class ContextSettings(PlanSection):
    turns: Annotated[int, Field(ge=1, le=1000)] = 20
    budget: Annotated[int, Field(ge=30, le=100_000)] = 285


class ExperimentPlan(PlanSection):
    version: Literal[1] = 1
    kind: ExperimentKind
    question: Text
    seed: int
    arms: tuple[str, ...]
    models: Annotated[dict[Text, ModelSpec], Field(min_length=1)]
    judge: ModelSpec | None = None
    lesson: Text | None = None
    questions: QuestionSource = QuestionSource()
    context: ContextSettings = ContextSettings()
    thresholds: ThresholdSettings = ThresholdSettings()
    actions: dict[str, Text]

    @property
    def layout(self) -> ArmLayout:
        return LAYOUTS[self.kind]

    @model_validator(mode="after")
    def _validate_for_kind(self) -> Self:
        layout = self.layout
        _validate_names("arms", self.arms, layout.arms, layout.required)
        _validate_names("actions", tuple(self.actions), layout.outcomes, layout.outcomes)
        if (self.kind is ExperimentKind.LESSON) != bool(self.lesson):
            raise ValueError("lesson: give it in a lesson plan, and only there")
        if self.questions.seeds > 1 and not self.lesson:
            raise ValueError("questions.seeds: only a lesson plan has seeds")
        return self


def read_plan(path: Path) -> ExperimentPlan:
    text = read_text(path)
    return validate(ExperimentPlan, parse_toml(text, str(path)), str(path), text)


def write_plan(kind: ExperimentKind, path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} exists already. Choose another folder.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((SHIPPED / f"{kind}.toml").read_bytes())


def _validate_names(
    key: str, given: tuple[str, ...], known: tuple[str, ...], required: tuple[str, ...]
) -> None:
    for name in given:
        if name not in known:
            raise ValueError(f"{key}: {name} is unknown. {nearest(name, known).rstrip('.')}")
        if given.count(name) > 1:
            raise ValueError(f"{key}: {name} is given twice")
    if missing := [name for name in required if name not in given]:
        raise ValueError(f"{key}: add {', '.join(missing)}")
