"""Runs a locked plan in three phases: contexts, answers, judging.

Each result is saved at once, so an interrupted run resumes at the next cell.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random

from fractal_librarian.broker.search.token_cost import estimate_tokens
from fractal_librarian.journal import Json
from fractal_librarian.lab.experiments import judging, registration
from fractal_librarian.lab.experiments.designs import (
    ExperimentCell,
    ExperimentDesign,
    ReasoningDesign,
    ScenarioDesign,
    StateDesign,
)
from fractal_librarian.lab.experiments.plan import ExperimentKind, ExperimentPlan
from fractal_librarian.lab.experiments.storage import (
    CellFault,
    ExperimentFolder,
    JudgeVerdict,
    ModelOutage,
)
from fractal_librarian.lab.model import Completion, Message, Model, ModelFault, ModelUnavailable
from fractal_librarian.lab.providers import ModelSpec
from fractal_librarian.lab.scenarios import MakeBroker

Connect = Callable[[ModelSpec], Model]
OnProgress = Callable[[str, int, int], None]
"""Called with the phase, the number of cells done and the total."""

JUDGE = ""
"""The judge's model name. No model in a plan can have it."""


def run(
    folder: ExperimentFolder,
    connect: Connect,
    make_broker: MakeBroker,
    progress: OnProgress = lambda phase, done, total: None,
) -> None:
    with folder.locked():
        locked = registration.load_unchanged(folder)
        plan, cells = locked.plan, locked.cells()
        design = _design(plan, folder, make_broker)
        runner = _CellRunner(
            folder, plan, (lambda _: _GuessingModel(plan)) if folder.dry else connect, progress
        )

        def build(cell: ExperimentCell, model: Model) -> None:
            folder.contexts.append(design.context(cell, model).but(cell=cell.id))

        def answer(cell: ExperimentCell, model: Model) -> None:
            folder.answers.append(design.answer(cell, contexts[cell.id], model).but(cell=cell.id))

        def judge(cell: ExperimentCell, model: Model) -> None:
            correct = judging.ask_judge(model, packets[cell.id])
            folder.verdicts.append(JudgeVerdict(cell=cell.id, judge=model.name, correct=correct))

        built = {row.cell for row in folder.contexts.rows()}
        runner.run_phase("contexts", [c for c in cells if c.id not in built], build)

        contexts = {row.cell: row.text for row in folder.contexts.rows()}
        unanswered = contexts.keys() - {row.cell for row in folder.answers.rows()}
        runner.run_phase("answers", [c for c in cells if c.id in unanswered], answer)

        packets = judging.write_packets(folder, locked)
        if plan.judge and not folder.dry:
            unjudged = packets.keys() - {row.cell for row in folder.verdicts.rows()}
            runner.run_phase("judging", [c for c in cells if c.id in unjudged], judge, JUDGE)


@dataclass
class _CellRunner:
    """Runs cells on their models. An unavailable model is skipped for the rest of the run."""

    folder: ExperimentFolder
    plan: ExperimentPlan
    connect: Connect
    progress: OnProgress
    _models: dict[tuple[str, int | None], Model] = field(default_factory=dict)
    _unavailable: set[str] = field(default_factory=set)

    def run_phase(
        self,
        phase: str,
        cells: Sequence[ExperimentCell],
        step: Callable[[ExperimentCell, Model], None],
        model_name: str | None = None,
    ) -> None:
        for done, cell in enumerate(cells, 1):
            name = cell.model if model_name is None else model_name
            try:
                if name not in self._unavailable:
                    step(cell, self._model(name, cell.seed))
            except ModelUnavailable as cause:
                self._unavailable.add(name)
                self.folder.outages.append(ModelOutage(model=name, reason=str(cause)))
            except ModelFault as fault:
                self.folder.faults.append(CellFault(cell=cell.id, reason=f"{fault.kind}: {fault}"))
            self.progress(phase, done, len(cells))

    def _model(self, name: str, seed: int | None) -> Model:
        if (name, seed) not in self._models:
            spec = self.plan.judge if name == JUDGE else self.plan.models[name]
            assert spec is not None
            self._models[name, seed] = self.connect(spec if seed is None else spec.but(seed=seed))
        return self._models[name, seed]


@dataclass(frozen=True)
class _GuessingModel:
    """Answers at random, so that a dry run tests everything except the model."""

    plan: ExperimentPlan
    name: str = "dry run"

    def complete(self, messages: Sequence[Message], tools: Sequence[Json] = ()) -> Completion:
        prompt = "\n".join([*(message.text for message in messages), *map(str, tools)])
        rng = Random(f"{self.plan.seed}{prompt}".encode(errors="replace"))
        word, verdict = rng.choice(["YES", "NO"]), rng.choice(["ACCEPT", "REJECT", "DEFER"])
        text = f"{word}. This is a dry run's guess. Verdict: {verdict}"
        return Completion(
            Message("assistant", text), estimate_tokens(prompt), estimate_tokens(text)
        )


def _design(
    plan: ExperimentPlan, folder: ExperimentFolder, make_broker: MakeBroker
) -> ExperimentDesign:
    if plan.kind.plays_scenarios:
        return ScenarioDesign(plan, folder.root, make_broker)
    if plan.kind is ExperimentKind.STATE:
        return StateDesign(plan.context.budget)
    return ReasoningDesign()
