"""Scores one model's cells, using only the questions that every arm answered."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from statistics import fmean

from fractal_librarian.evals.intervals import PairedCounts, Rate
from fractal_librarian.lab.experiments import classifiers
from fractal_librarian.lab.experiments.designs import ExperimentCell
from fractal_librarian.lab.experiments.judging import AutoScore, pauses_needlessly
from fractal_librarian.lab.experiments.plan import ExperimentKind, ExperimentPlan
from fractal_librarian.lab.experiments.storage import CellOutput


class ModelStatus(StrEnum):
    SCORED = auto()
    INCOMPLETE = auto()
    UNAVAILABLE = auto()


@dataclass(frozen=True)
class ScoredCell:
    cell: ExperimentCell
    context: CellOutput
    answer: CellOutput
    auto_score: AutoScore
    verdict: bool | None

    @property
    def correct(self) -> bool:
        return (
            self.auto_score.correct
            if self.auto_score.certain or self.verdict is None
            else self.verdict
        )

    @property
    def conflict(self) -> bool:
        return self.auto_score.certain and self.verdict not in (None, self.auto_score.correct)

    @property
    def heuristic(self) -> bool:
        return not self.auto_score.certain and self.verdict is None


@dataclass(frozen=True)
class ArmResult:
    """Tokens and seconds are means for one question."""

    name: str
    rate: Rate
    input_tokens: float
    output_tokens: float
    context_tokens: float
    """Tokens that the model used to write the context."""
    seconds: float
    needless_pauses: int
    unscored: int
    """Cells lost to faults. If one arm has most of them, its rate may be too high."""


@dataclass(frozen=True)
class ArmComparison:
    arm: str
    baseline: str
    paired: PairedCounts


@dataclass(frozen=True)
class ModelResult:
    model: str
    status: ModelStatus
    reason: str = ""
    arms: tuple[ArmResult, ...] = ()
    comparisons: tuple[ArmComparison, ...] = ()
    matches: tuple[classifiers.ResultClass, ...] = ()
    contrast: classifiers.ContrastOutcome | None = None
    scored: tuple[ScoredCell, ...] = ()

    @property
    def chance_warning(self) -> str:
        """Why the class may be due to chance. A guessing model can meet the thresholds."""
        if not self.matches:
            return ""
        answers = Counter(scored_cell.cell.question.expected for scored_cell in self.scored)
        if max(a.rate.successes for a in self.arms) * len(self.arms) <= max(answers.values()):
            return f"No arm of {self.model} did better than always giving one answer."
        significant = {(c.arm, c.baseline) for c in self.comparisons if c.paired.interval[0] > 0}
        replicated = (
            classifiers.ResultClass.FULL_REPLICATION,
            classifiers.ResultClass.PARTIAL_REPLICATION,
        )
        ahead = any({(arm, "A"), (arm, "A'")} <= significant for arm in "BC")
        if self.matches[0] in replicated and not ahead:
            return (
                f"The class of {self.model} depends on a difference whose interval includes zero."
            )
        return ""

    @property
    def finding(self) -> str:
        if not self.matches:
            return (self.contrast or self.status).replace("_", " ")
        first, *others = (f"class {found.value}, {found.label}" for found in self.matches)
        return first + (f" (also matches {'; '.join(others)})" if others else "")


def score_model(
    model: str, plan: ExperimentPlan, questions: int, scored: Sequence[ScoredCell]
) -> ModelResult | None:
    """Return None if no question was answered in every arm."""
    by_arm = {
        arm: {s.cell.question.id: s for s in scored if s.cell.arm == arm} for arm in plan.arms
    }
    if not (shared := sorted(set.intersection(*map(set, by_arm.values())))):
        return None
    kept = {arm: [cells[question] for question in shared] for arm, cells in by_arm.items()}
    arms = tuple(_arm(arm, cells, questions - len(by_arm[arm])) for arm, cells in kept.items())
    right = {arm: [s.correct for s in cells] for arm, cells in kept.items()}
    comparisons = tuple(
        ArmComparison(arm, baseline, PairedCounts.of(right[arm], right[baseline]))
        for arm, baseline in plan.layout.pairs
        if arm in right
    )
    thresholds, counts = plan.thresholds.exact, {arm: sum(marks) for arm, marks in right.items()}
    state = plan.kind is ExperimentKind.STATE
    return ModelResult(
        model,
        ModelStatus.SCORED,
        arms=arms,
        comparisons=comparisons,
        matches=tuple(classifiers.matching_classes(counts, len(shared), thresholds))
        if state
        else (),
        contrast=None if state else classifiers.contrast(comparisons[0].paired, thresholds),
        scored=tuple(s for cells in kept.values() for s in cells),
    )


def _arm(name: str, cells: Sequence[ScoredCell], unscored: int) -> ArmResult:
    return ArmResult(
        name,
        Rate(sum(s.correct for s in cells), len(cells)),
        input_tokens=fmean(s.answer.input_tokens for s in cells),
        output_tokens=fmean(s.answer.output_tokens for s in cells),
        context_tokens=fmean(s.context.input_tokens + s.context.output_tokens for s in cells),
        seconds=fmean(s.context.seconds + s.answer.seconds for s in cells),
        needless_pauses=sum(pauses_needlessly(s.cell.question, s.answer) for s in cells),
        unscored=unscored,
    )
