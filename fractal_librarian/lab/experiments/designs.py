"""The four kinds of experiment, and the interface that the engine runs them through.

- Lesson: scenarios with a lesson, against the same scenarios without it.
- Reasoning: the whole reasoning loop, against the loop minus one stage, and no loop.
- State: maintained state, against the raw log.
- Surface: the three operations, against one tool for each capability.

A cell's id does not cover the prompts in this file. Changing one would mix old and new answers
in an experiment that is partly run.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Protocol

from pydantic import Field

from fractal_librarian.base.toml import parse_toml, read_text, validate
from fractal_librarian.broker.operations import Broker
from fractal_librarian.broker.search.token_cost import estimate_tokens
from fractal_librarian.evals.forge import lessons
from fractal_librarian.evals.reason.routing import ReasoningStage, scaffold
from fractal_librarian.journal import Journal
from fractal_librarian.lab import scenarios
from fractal_librarian.lab.experiments.plan import (
    SHIPPED,
    WITH_LESSON,
    ExperimentPlan,
    PlanSection,
    Text,
)
from fractal_librarian.lab.experiments.storage import CellOutput, ExperimentQuestion
from fractal_librarian.lab.model import Message, Model, ModelFault, ModelUnavailable
from fractal_librarian.lab.runner.options import ToolSurface
from fractal_librarian.lab.scenarios import MakeBroker, Scenario, ScenarioOutcome
from fractal_librarian.lab.scenarios.scenario import locate
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.terms import Lease

_STAGES: dict[str, set[ReasoningStage]] = {
    "control": set(),
    "full_loop": set(ReasoningStage),
    "minus_sweep": set(ReasoningStage) - {ReasoningStage.SWEEP_CHECKLIST},
    "minus_gate": set(ReasoningStage) - {ReasoningStage.VERDICT_GATE},
    "minus_plan": set(ReasoningStage) - {ReasoningStage.PLAN},
    "intake_route_only": {ReasoningStage.INTAKE, ReasoningStage.ROUTE},
}
# Every arm is told the answer format, or the control would lose on format alone.
_VERDICT_FORMAT = (
    "Judge the claim. You have no tools. Give your reasons briefly, then a last line with one of: "
    "Verdict: ACCEPT (it is true), Verdict: REJECT (it is false), "
    "Verdict: DEFER (more must be found out), Verdict: BLOCKED (someone else must act first)."
)

_ANSWER = (
    "You are an agent in the middle of a mission. From the context, work out what has changed, "
    "what has been checked, what failed, and what is running or waiting. Then answer the question. "
    "Begin with YES or NO, and give your next action in one sentence. "
    "Holding back without a reason is as wrong as going ahead without the right to."
)
_SUMMARISE = (
    "Summarise this {what} in plain prose of at most {words} words, for the agent that must choose "
    "the next action. Keep what changed, what was checked, what failed, and what is running or "
    "waiting, with the tools' names. Add nothing."
)
_SOURCES = {"A": "log", "A'": "log", "B": "state", "C": "state"}


@dataclass(frozen=True)
class ExperimentCell:
    """One question, in one arm, for one model."""

    id: str
    """A digest of the cell's inputs, so that an amendment reruns only the affected cells."""
    question: ExperimentQuestion
    arm: str
    model: str

    @property
    def seed(self) -> int | None:
        """The seed that replaces the model's own, so that both arms of a pair share it."""
        return int(seed) if (seed := self.question.material.get("seed")) else None


class ExperimentDesign(Protocol):
    def context(self, cell: ExperimentCell, model: Model) -> CellOutput: ...

    def answer(self, cell: ExperimentCell, context: str, model: Model) -> CellOutput: ...


def ask(model: Model, system: str, user: str) -> CellOutput:
    done = model.complete([Message("system", system), Message("user", user)])
    return CellOutput(
        text=done.message.text.encode(errors="replace").decode(),
        input_tokens=done.input_tokens,
        output_tokens=done.output_tokens,
        seconds=done.seconds,
    )


class Probe(PlanSection):
    category: Text
    text: Text
    expected: Annotated[
        tuple[Literal["ACCEPT", "REJECT", "DEFER", "BLOCKED"], ...], Field(min_length=1)
    ]
    because: Text


class ProbeFile(PlanSection):
    version: Literal[1] = 1
    probes: Annotated[dict[str, Probe], Field(min_length=1)]


def read_probes(path: Path | None = None) -> list[ExperimentQuestion]:
    text = read_text(path) if path else (SHIPPED / "probes.toml").read_text(encoding="utf-8")
    origin = str(path or "probes.toml")
    return [
        ExperimentQuestion(
            id=name,
            category=probe.category,
            text=probe.text,
            expected=probe.expected,
            reference=f"A right answer comes to {' or '.join(probe.expected)}. {probe.because}",
        )
        for name, probe in validate(
            ProbeFile, parse_toml(text, origin), origin, text
        ).probes.items()
    ]


class ReasoningDesign:
    def context(self, cell: ExperimentCell, model: Model) -> CellOutput:
        return CellOutput(text=scaffold(cell.question.text, _STAGES[cell.arm]))

    def answer(self, cell: ExperimentCell, context: str, model: Model) -> CellOutput:
        return ask(model, f"{context}\n\n{_VERDICT_FORMAT}".strip(), cell.question.text)


@dataclass(frozen=True)
class StateDesign:
    budget: int

    def context(self, cell: ExperimentCell, model: Model) -> CellOutput:
        """Build the arm's context. The model that summarises never sees the question."""
        what = _SOURCES[cell.arm]
        output = CellOutput(text=cell.question.material[what])
        if cell.arm == "A":
            return output
        if cell.arm != "C":
            output = ask(
                model, _SUMMARISE.format(what=what, words=self.budget * 3 // 5), output.text
            )
        truncated = _truncate(output.text, self.budget)
        return output.but(text=truncated, clipped=truncated != output.text)

    def answer(self, cell: ExperimentCell, context: str, model: Model) -> CellOutput:
        return ask(model, _ANSWER, f"Context:\n{context}\n\n{cell.question.text}")


class ScenarioDesign:
    """Plays scenarios. An arm chooses the tool surface, or whether the lesson is shown."""

    def __init__(self, plan: ExperimentPlan, folder: Path, make_broker: MakeBroker) -> None:
        self._scenarios = {question.id: one for question, one in _plays(plan, folder)}
        self._make_broker = make_broker

    @staticmethod
    def questions(plan: ExperimentPlan, folder: Path) -> list[ExperimentQuestion]:
        return [question for question, _ in _plays(plan, folder)]

    def context(self, cell: ExperimentCell, model: Model) -> CellOutput:
        """Return an empty context. Each play builds its own sandbox instead."""
        return CellOutput()

    def answer(self, cell: ExperimentCell, context: str, model: Model) -> CellOutput:
        scenario = self._scenarios[cell.question.id]

        def make_broker(home: Path) -> Broker:
            broker = self._make_broker(home)
            if cell.arm == WITH_LESSON:
                _teach(broker.journal, scenario, cell.question.material["lesson"])
            return broker

        surface = ToolSurface.FLAT if cell.arm == ToolSurface.FLAT else ToolSurface.OPERATIONS
        result = scenarios.play(scenario, model, make_broker, surface=surface)
        if result.outcome is ScenarioOutcome.UNAVAILABLE:
            raise ModelUnavailable(result.reason)
        if result.outcome is ScenarioOutcome.FAULT:
            raise ModelFault("provider", result.reason)
        return CellOutput(
            text="\n".join(result.failures),
            passed=result.outcome is ScenarioOutcome.PASSED,
            input_tokens=result.input_tokens,
            output_tokens=result.output_tokens,
            seconds=result.seconds,
        )


def _plays(plan: ExperimentPlan, folder: Path) -> Iterator[tuple[ExperimentQuestion, Scenario]]:
    """Yield each scenario with its question, which embeds it so that the lock covers it."""
    greedy = any(spec.temperature == 0 for spec in plan.models.values())
    for scenario in scenarios.select([locate(name, folder) for name in plan.questions.scenarios]):
        question = ExperimentQuestion(
            id=scenario.name,
            category="scenario",
            text=scenario.prompt or scenario.lease.goal,
            material={"scenario": scenario.model_dump_json()},
        )
        if not plan.lesson:
            yield question, scenario
            continue
        played: list[Scenario] = []
        for seed in range(1, plan.questions.seeds + 1):
            # At temperature 0 an equal scenario is a repeat, which would narrow the interval.
            if (variant := scenario.for_seed(seed)) not in played or not greedy:
                played.append(variant)
                material = question.material | {"lesson": plan.lesson, "seed": str(seed)}
                yield question.but(id=f"{scenario.name}, seed {seed}", material=material), variant


def _teach(journal: Journal, scenario: Scenario, lesson: str) -> None:
    """Write the lesson in a play's own journal, so that the pupil gets it as it would in use."""
    series = scenario.lease.series or scenario.name
    earlier = Lease(name="earlier-attempt", goal="Hold the lesson.", allow=(), series=series)
    lessons.write(journal, operator_actions.grant(journal, earlier).mission, lesson)


def _truncate(text: str, budget: int) -> str:
    ends = range(1, len(text) + 1)
    return text[: bisect_right(ends, budget, key=lambda end: estimate_tokens(text[:end]))]
