"""The reasoning experiment: the whole loop, the loop less one stage, and no loop.

The state experiment: does maintained state serve a model better than its raw log?

The surface experiment: every schema in context against the three operations.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from fractal_librarian.base.toml import InputError, nearest, parse_toml, read_text, validate
from fractal_librarian.broker.search.results import tokens_in
from fractal_librarian.evals.reason.routing import Stage, scaffold
from fractal_librarian.lab import scenarios
from fractal_librarian.lab.experiments.design import Cell, ask
from fractal_librarian.lab.experiments.plan import SHIPPED, Table, Text
from fractal_librarian.lab.experiments.storage import Question, Work
from fractal_librarian.lab.model import Model, ModelFault, Unavailable
from fractal_librarian.lab.runner.options import Surface as Shown
from fractal_librarian.lab.scenarios import MakeBroker, Outcome

_STAGES: dict[str, set[Stage]] = {
    "control": set(),
    "full_loop": set(Stage),
    "minus_sweep": set(Stage) - {Stage.SWEEP_CHECKLIST},
    "minus_gate": set(Stage) - {Stage.VERDICT_GATE},
    "minus_plan": set(Stage) - {Stage.PLAN},
    "intake_route_only": {Stage.INTAKE, Stage.ROUTE},
}
# Every arm is told the form, or the control would lose on form alone.
_FORM = (
    "Judge the claim. You have no tools. Give your reasons briefly, then a last line with one of: "
    "Verdict: ACCEPT (it is true), Verdict: REJECT (it is false), "
    "Verdict: DEFER (more must be found out), Verdict: BLOCKED (someone else must act first)."
)


class Probe(Table):
    category: Text
    text: Text
    expected: Annotated[
        tuple[Literal["ACCEPT", "REJECT", "DEFER", "BLOCKED"], ...], Field(min_length=1)
    ]
    because: Text


class Probes(Table):
    version: Literal[1] = 1
    probes: Annotated[dict[str, Probe], Field(min_length=1)]


def read_probes(path: Path | None = None) -> list[Question]:
    text = read_text(path) if path else (SHIPPED / "probes.toml").read_text(encoding="utf-8")
    origin = str(path or "probes.toml")
    return [
        Question(
            id=name,
            category=probe.category,
            text=probe.text,
            expected=probe.expected,
            reference=f"A right answer comes to {' or '.join(probe.expected)}. {probe.because}",
        )
        for name, probe in validate(Probes, parse_toml(text, origin), origin, text).probes.items()
    ]


class Reasoning:
    def context(self, cell: Cell, model: Model) -> Work:
        return Work(text=scaffold(cell.question.text, _STAGES[cell.arm]))

    def answer(self, cell: Cell, context: str, model: Model) -> Work:
        return ask(model, f"{context}\n\n{_FORM}".strip(), cell.question.text)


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
class State:
    budget: int

    def context(self, cell: Cell, model: Model) -> Work:
        """The summariser is never shown the question."""
        what = _SOURCES[cell.arm]
        made = Work(text=cell.question.material[what])
        if cell.arm == "A":
            return made
        if cell.arm != "C":
            made = ask(model, _SUMMARISE.format(what=what, words=self.budget * 3 // 5), made.text)
        fitting = _within(made.text, self.budget)
        return made.but(text=fitting, clipped=fitting != made.text)

    def answer(self, cell: Cell, context: str, model: Model) -> Work:
        return ask(model, _ANSWER, f"Context:\n{context}\n\n{cell.question.text}")


def _within(text: str, budget: int) -> str:
    ends = range(1, len(text) + 1)
    return text[: bisect_right(ends, budget, key=lambda end: tokens_in(text[:end]))]


def questions(names: Sequence[str]) -> list[Question]:
    """Each holds its whole scenario, so the lock covers that too."""
    known = {scenario.name: scenario for scenario in scenarios.shipped()}
    for name in names:
        if name not in known:
            raise InputError(f"There is no scenario {name!r}. {nearest(name, list(known))}")
    return [
        Question(
            id=name,
            category="scenario",
            text=known[name].prompt,
            material={"scenario": known[name].model_dump_json()},
        )
        for name in dict.fromkeys(names or known)
    ]


@dataclass(frozen=True)
class Surface:
    make_broker: MakeBroker

    def context(self, cell: Cell, model: Model) -> Work:
        """Empty: the context is the sandbox, which each play builds afresh."""
        return Work()

    def answer(self, cell: Cell, context: str, model: Model) -> Work:
        scenario = next(one for one in scenarios.shipped() if one.name == cell.question.id)
        played = scenarios.play(scenario, model, self.make_broker, surface=Shown(cell.arm))
        if played.outcome is Outcome.UNAVAILABLE:
            raise Unavailable(played.reason)
        if played.outcome is Outcome.FAULT:
            raise ModelFault("provider", played.reason)
        return Work(
            text="\n".join(played.failures),
            passed=played.outcome is Outcome.PASSED,
            input_tokens=played.input_tokens,
            output_tokens=played.output_tokens,
            seconds=played.seconds,
        )
