"""Runs a locked plan: all contexts, then all answers, then all judging. Any cell resumes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random

from fractal_librarian.broker.search.results import tokens_in
from fractal_librarian.journal import Json
from fractal_librarian.lab.experiments import judging, registration
from fractal_librarian.lab.experiments.design import Cell, Design
from fractal_librarian.lab.experiments.designs import Reasoning, State, Surface
from fractal_librarian.lab.experiments.plan import Kind, Plan
from fractal_librarian.lab.experiments.storage import Fault, Folder, Outage, Verdict
from fractal_librarian.lab.model import Completion, Message, Model, ModelFault, Unavailable
from fractal_librarian.lab.providers import Spec
from fractal_librarian.lab.scenarios import MakeBroker

Connect = Callable[[Spec], Model]
Progress = Callable[[str, int, int], None]
"""Is told the phase, the cells done in it, and how many it has."""

JUDGE = ""
"""The judge's lane. No model of a plan can have this name."""


def run(
    folder: Folder,
    connect: Connect,
    make_broker: MakeBroker,
    progress: Progress = lambda phase, done, total: None,
) -> None:
    with folder.held():
        registered = registration.load_unchanged(folder)
        plan, cells = registered.plan, registered.cells()
        design = _design(plan, make_broker)
        lanes = _Lanes(
            folder, plan, (lambda _: _StandIn(plan)) if folder.dry else connect, progress
        )

        def build(cell: Cell, model: Model) -> None:
            folder.contexts.append(design.context(cell, model).but(cell=cell.id))

        def answer(cell: Cell, model: Model) -> None:
            folder.answers.append(design.answer(cell, contexts[cell.id], model).but(cell=cell.id))

        def judge(cell: Cell, model: Model) -> None:
            correct = judging.ask_judge(model, packets[cell.id])
            folder.verdicts.append(Verdict(cell=cell.id, judge=model.name, correct=correct))

        built = {row.cell for row in folder.contexts.rows()}
        lanes.work("contexts", [c for c in cells if c.id not in built], build)

        contexts = {row.cell: row.text for row in folder.contexts.rows()}
        unanswered = contexts.keys() - {row.cell for row in folder.answers.rows()}
        lanes.work("answers", [c for c in cells if c.id in unanswered], answer)

        packets = judging.write_packets(folder, registered)
        if plan.judge and not folder.dry:
            unjudged = packets.keys() - {row.cell for row in folder.verdicts.rows()}
            lanes.work("judging", [c for c in cells if c.id in unjudged], judge, JUDGE)


def _design(plan: Plan, make_broker: MakeBroker) -> Design:
    if plan.kind is Kind.STATE:
        return State(plan.context.budget)
    return Reasoning() if plan.kind is Kind.REASONING else Surface(make_broker)


@dataclass
class _Lanes:
    """The models of one run. One that is unavailable is left alone until the next."""

    folder: Folder
    plan: Plan
    connect: Connect
    progress: Progress
    _models: dict[str, Model] = field(default_factory=dict)
    _down: set[str] = field(default_factory=set)

    def work(
        self,
        phase: str,
        cells: Sequence[Cell],
        step: Callable[[Cell, Model], None],
        lane: str | None = None,
    ) -> None:
        for done, cell in enumerate(cells, 1):
            name = cell.model if lane is None else lane
            try:
                if name not in self._down:
                    step(cell, self._model(name))
            except Unavailable as cause:
                self._down.add(name)
                self.folder.outages.append(Outage(model=name, reason=str(cause)))
            except ModelFault as fault:
                self.folder.faults.append(Fault(cell=cell.id, reason=f"{fault.kind}: {fault}"))
            self.progress(phase, done, len(cells))

    def _model(self, name: str) -> Model:
        if name not in self._models:
            spec = self.plan.judge if name == JUDGE else self.plan.models[name]
            assert spec is not None
            self._models[name] = self.connect(spec)
        return self._models[name]


@dataclass(frozen=True)
class _StandIn:
    """Guesses, so that a dry run exercises everything but a model."""

    plan: Plan
    name: str = "dry run"

    def complete(self, messages: Sequence[Message], tools: Sequence[Json] = ()) -> Completion:
        prompt = "\n".join([*(message.text for message in messages), *map(str, tools)])
        chance = Random(f"{self.plan.seed}{prompt}".encode(errors="replace"))
        word, verdict = chance.choice(["YES", "NO"]), chance.choice(["ACCEPT", "REJECT", "DEFER"])
        text = f"{word}. This is a dry run's guess. Verdict: {verdict}"
        return Completion(Message("assistant", text), tokens_in(prompt), tokens_in(text))
