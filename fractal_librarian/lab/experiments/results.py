"""Scores one model's cells, on the questions that every arm answered. Pure."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from statistics import fmean

from fractal_librarian.evals.intervals import Paired, Rate
from fractal_librarian.lab.experiments import classifiers
from fractal_librarian.lab.experiments.design import Cell, Mark
from fractal_librarian.lab.experiments.judging import pauses
from fractal_librarian.lab.experiments.plan import Kind, Plan
from fractal_librarian.lab.experiments.storage import Work


class Standing(StrEnum):
    SCORED = auto()
    INCOMPLETE = auto()
    UNAVAILABLE = auto()


@dataclass(frozen=True)
class Scored:
    cell: Cell
    context: Work
    answer: Work
    mark: Mark
    verdict: bool | None

    @property
    def correct(self) -> bool:
        return self.mark.correct if self.mark.certain or self.verdict is None else self.verdict

    @property
    def conflict(self) -> bool:
        return self.mark.certain and self.verdict not in (None, self.mark.correct)

    @property
    def heuristic(self) -> bool:
        return not self.mark.certain and self.verdict is None


@dataclass(frozen=True)
class Arm:
    """Tokens and seconds are means for one question."""

    name: str
    rate: Rate
    input_tokens: float
    output_tokens: float
    context_tokens: float
    """Spent beforehand, on having the model write the context."""
    seconds: float
    needless_pauses: int
    unscored: int
    """Cells lost to faults. If one arm has most of them, its rate may flatter it."""


@dataclass(frozen=True)
class Comparison:
    arm: str
    baseline: str
    paired: Paired


@dataclass(frozen=True)
class Lane:
    model: str
    standing: Standing
    reason: str = ""
    arms: tuple[Arm, ...] = ()
    comparisons: tuple[Comparison, ...] = ()
    matches: tuple[classifiers.Class, ...] = ()
    contrast: classifiers.Contrast | None = None
    scored: tuple[Scored, ...] = ()

    @property
    def doubt(self) -> str:
        """Why a class may be chance: the thresholds alone can be met by a model that guesses."""
        if not self.matches:
            return ""
        answers = Counter(one.cell.question.expected for one in self.scored)
        if max(a.rate.successes for a in self.arms) * len(self.arms) <= max(answers.values()):
            return f"No arm of {self.model} did better than always giving one answer."
        clear = {(c.arm, c.baseline) for c in self.comparisons if c.paired.interval[0] > 0}
        replicated = (classifiers.Class.FULL_REPLICATION, classifiers.Class.PARTIAL_REPLICATION)
        ahead = any({(arm, "A"), (arm, "A'")} <= clear for arm in "BC")
        if self.matches[0] in replicated and not ahead:
            return f"The class of {self.model} rests on a difference whose interval holds zero."
        return ""

    @property
    def finding(self) -> str:
        if not self.matches:
            return (self.contrast or self.standing).replace("_", " ")
        first, *others = (f"class {found.value}, {found.label}" for found in self.matches)
        return first + (f" (also matches {'; '.join(others)})" if others else "")


def lane_of(model: str, plan: Plan, questions: int, scored: Sequence[Scored]) -> Lane | None:
    """None if no question was answered in every arm."""
    by_arm = {
        arm: {s.cell.question.id: s for s in scored if s.cell.arm == arm} for arm in plan.arms
    }
    if not (shared := sorted(set.intersection(*map(set, by_arm.values())))):
        return None
    kept = {arm: [cells[question] for question in shared] for arm, cells in by_arm.items()}
    arms = tuple(_arm(arm, cells, questions - len(by_arm[arm])) for arm, cells in kept.items())
    right = {arm: [s.correct for s in cells] for arm, cells in kept.items()}
    comparisons = tuple(
        Comparison(arm, baseline, Paired.of(right[arm], right[baseline]))
        for arm, baseline in plan.shape.pairs
        if arm in right
    )
    limits, counts = plan.thresholds.exact, {arm: sum(marks) for arm, marks in right.items()}
    state = plan.kind is Kind.STATE
    return Lane(
        model,
        Standing.SCORED,
        arms=arms,
        comparisons=comparisons,
        matches=tuple(classifiers.matching(counts, len(shared), limits)) if state else (),
        contrast=None if state else classifiers.contrast(comparisons[0].paired, limits),
        scored=tuple(s for cells in kept.values() for s in cells),
    )


def _arm(name: str, cells: Sequence[Scored], unscored: int) -> Arm:
    return Arm(
        name,
        Rate(sum(s.correct for s in cells), len(cells)),
        input_tokens=fmean(s.answer.input_tokens for s in cells),
        output_tokens=fmean(s.answer.output_tokens for s in cells),
        context_tokens=fmean(s.context.input_tokens + s.context.output_tokens for s in cells),
        seconds=fmean(s.context.seconds + s.answer.seconds for s in cells),
        needless_pauses=sum(pauses(s.cell.question, s.answer) for s in cells),
        unscored=unscored,
    )
