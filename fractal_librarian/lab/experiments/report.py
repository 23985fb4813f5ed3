"""An experiment's report: the outcome, what may be claimed, the caveats, and the HTML page.

A result can be consistent with a hypothesis, but never proves it. The wording reflects that.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from math import ceil, log10
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from fractal_librarian.journal import Json
from fractal_librarian.lab.experiments import classifiers, registration
from fractal_librarian.lab.experiments.classifiers import ContrastOutcome, ThesisOutcome
from fractal_librarian.lab.experiments.designs import ExperimentCell
from fractal_librarian.lab.experiments.engine import JUDGE
from fractal_librarian.lab.experiments.judging import auto_score
from fractal_librarian.lab.experiments.plan import ExperimentKind
from fractal_librarian.lab.experiments.registration import LockedPlan
from fractal_librarian.lab.experiments.scoring import (
    ModelResult,
    ModelStatus,
    ScoredCell,
    score_model,
)
from fractal_librarian.lab.experiments.storage import ExperimentFolder

CLAIMS: dict[str, str] = {
    ThesisOutcome.THESIS_REPLICATES_UNIVERSALLY: "the thesis survived a pre-registered challenge. "
    "That is consistent with maintained state helping more than a raw or compressed log.",
    ThesisOutcome.COMPRESSION_FINDING_DOES_NOT_GENERALIZE: "a compressed log did about as well "
    "as maintained state for at least one model. Their difference appears to depend on the model.",
    ThesisOutcome.THESIS_PARTIALLY_GENERALIZES: "maintained state appears to help most models, and "
    "not all. Read each model's result by itself.",
    ThesisOutcome.THESIS_DOES_NOT_GENERALIZE: "for most models, maintained state showed no "
    "effect or did worse than the raw log. The thesis did not survive.",
    ThesisOutcome.UNCLASSIFIED: "the differences match no registered outcome.",
    ContrastOutcome.HELPS: "{arm} appears to do better than {baseline}. "
    "This is a working hypothesis.",
    ContrastOutcome.HURTS: "{arm} appears to do worse than {baseline}.",
    ContrastOutcome.MIXED: "how {arm} compares with {baseline} appears to depend on the model.",
    ContrastOutcome.NO_DIFFERENCE_SHOWN: "{arm} and {baseline} could not be told apart. "
    "That does not show that they are equal.",
}
NO_CLAIM = {
    "stale": "The reasoning loop has changed since the lock, so these figures describe an older "
    "loop. Amend the plan and run it again.",
    "incomplete": "Some cells have not been run, so nothing is claimed. Run the plan to finish.",
    "unavailable": "No model could be run. There is no result, which is not a score of zero.",
    "directional": "Some scores are heuristic, so no gain is claimed. Judge the packets.",
}
DRY = "A dry run: the answers are random guesses, and no gain is claimed."
MAY_BE_CHANCE = "the registered thresholds give this outcome, but it may be chance."

_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 590, 14, 224
_LABEL_HEIGHT = 16


@dataclass(frozen=True)
class ExperimentReport:
    registered: LockedPlan
    lanes: tuple[ModelResult, ...]
    dry: bool
    cautions: tuple[str, ...]

    @property
    def scored(self) -> list[ScoredCell]:
        return [cell for result in self.lanes for cell in result.scored]

    @property
    def judged(self) -> int:
        return sum(cell.verdict is not None for cell in self.scored)

    @property
    def conflicts(self) -> int:
        return sum(cell.conflict for cell in self.scored)

    @property
    def directional(self) -> bool:
        return self.dry or any(cell.heuristic for cell in self.scored)

    @property
    def whole(self) -> bool:
        """Whether every cell of the plan has an answer."""
        return all(
            result.arms and not any(a.unscored for a in result.arms) for result in self.lanes
        )

    @property
    def outcome(self) -> str:
        """One of the plan's outcomes, or the reason why none can be claimed."""
        ran = [result for result in self.lanes if result.status is ModelStatus.SCORED]
        if self.registered.stale:
            return "stale"
        if any(result.status is ModelStatus.INCOMPLETE for result in self.lanes):
            return "incomplete"
        if not ran:
            return "unavailable"
        if self.directional:
            return "directional"
        if self.registered.plan.kind is ExperimentKind.STATE:
            return classifiers.thesis([result.matches[0] for result in ran])
        return classifiers.combine_contrasts([result.contrast for result in ran if result.contrast])

    @property
    def action(self) -> str | None:
        return self.registered.plan.actions.get(self.outcome)

    @property
    def claim(self) -> str:
        if self.action is None:
            return DRY if self.dry else NO_CLAIM[self.outcome]
        ran = sum(result.status is ModelStatus.SCORED for result in self.lanes)
        arm, baseline = self.registered.plan.layout.pairs[0]
        text = CLAIMS[self.outcome].format(arm=arm, baseline=baseline)
        if warnings := " ".join(
            result.chance_warning for result in self.lanes if result.chance_warning
        ):
            text = f"{MAY_BE_CHANCE} {warnings}"
        return f"On these questions, with {ran} of {len(self.lanes)} planned models: {text}"

    def finding(self, result: ModelResult) -> str:
        withheld = self.directional and result.status is ModelStatus.SCORED
        return "directional only" if withheld else result.finding

    def to_json(self) -> Json:
        first, *amendments = self.registered.locks
        fields = {"at", "reason", "changed", "after_data", "digest"}
        return {
            "version": 1,
            "outcome": self.outcome,
            "action": self.action,
            "claim": self.claim,
            "directional": self.directional,
            "stale": self.registered.stale,
            "loop_version": self.registered.lock.loop_version,
            "lock": first.digest,
            "amendments": [one.model_dump(mode="json", include=fields) for one in amendments],
            "judged": self.judged,
            "conflicts": self.conflicts,
            "cautions": self.cautions,
            "models": {result.model: self._model_json(result) for result in self.lanes},
        }

    def _model_json(self, result: ModelResult) -> Json:
        if result.status is not ModelStatus.SCORED:
            return {"status": result.status, "reason": result.reason}
        classes = {"class": result.matches[0], "matches": result.matches} if result.matches else {}
        return {
            "status": result.status,
            "finding": self.finding(result),
            **({} if self.directional else classes),
            "arms": {a.name: asdict(a) | {"interval": a.rate.interval} for a in result.arms},
            "comparisons": [
                asdict(c)
                | {"difference": float(c.paired.difference), "interval": c.paired.interval}
                for c in result.comparisons
            ],
        }


def report(folder: ExperimentFolder) -> ExperimentReport:
    registered = registration.load(folder)
    cells, kind = registered.cells(), registered.plan.kind
    # Read in reverse order of writing, so that during a run every row has its inputs.
    verdicts = {row.cell: row.correct for row in folder.verdicts.rows()}
    answers = {row.cell: row for row in folder.answers.rows()}
    contexts = {row.cell: row for row in folder.contexts.rows()}
    scored = [
        ScoredCell(
            c, contexts[c.id], answer, auto_score(kind, c.question, answer), verdicts.get(c.id)
        )
        for c in cells
        if (answer := answers.get(c.id)) and c.id in contexts
    ]
    lanes = tuple(
        _model_result(folder, registered, m, cells, scored) for m in registered.plan.models
    )
    cautions = (
        *_plan_cautions(registered, len(answers) - len(scored)),
        *_data_cautions(folder, lanes, scored),
    )
    return ExperimentReport(registered, lanes, folder.dry, cautions)


@dataclass(frozen=True)
class _Point:
    label: str
    x: float
    y: float
    low: float
    high: float
    label_y: float


def write_page(report: ExperimentReport, path: Path) -> None:
    """Write the report as one self-contained HTML file."""
    pages = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    page = pages.get_template("report.html").render(report=report, plot=_plot)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8", errors="replace")


def _model_result(
    folder: ExperimentFolder,
    registered: LockedPlan,
    model: str,
    cells: list[ExperimentCell],
    scored: list[ScoredCell],
) -> ModelResult:
    own = [one for one in scored if one.cell.model == model]
    missing = {cell.id for cell in cells if cell.model == model} - {one.cell.id for one in own}
    built = {row.cell: row.at for row in folder.contexts.rows()}
    faults = {
        fault.cell: fault.reason
        for fault in folder.faults.rows()
        if fault.cell in missing and fault.at >= built.get(fault.cell, fault.at)
    }
    if untried := len(missing) - len(faults):
        last = max([registered.lock.at, *(w.at for one in own for w in (one.context, one.answer))])
        if outages := [o for o in folder.outages.rows() if o.model == model and o.at > last]:
            return ModelResult(model, ModelStatus.UNAVAILABLE, outages[-1].reason)
        return ModelResult(
            model, ModelStatus.INCOMPLETE, f"{untried} of its cells have not been run."
        )
    if result := score_model(model, registered.plan, len(registered.questions), own):
        return result
    ((most_common, _),) = Counter(faults.values()).most_common(1)
    return ModelResult(
        model, ModelStatus.UNAVAILABLE, f"No question was answered in every arm: {most_common}"
    )


def _plan_cautions(registered: LockedPlan, superseded: int) -> Iterator[str]:
    for one in registered.locks[1:]:
        when = "AFTER data" if one.after_data else "before any data"
        yield f"Amended {when}: {'; '.join(one.changed)}. Reason: {one.reason}"
    if superseded:
        yield f"Answers from before an amendment that are left out: {superseded}."
    if registered.plan.kind is ExperimentKind.STATE:
        ((word, times),) = Counter(q.expected for q in registered.questions).most_common(1)
        yield f"Always answering {word[0]} would get {times} of {len(registered.questions)} right."


def _data_cautions(
    folder: ExperimentFolder, lanes: Sequence[ModelResult], scored: Sequence[ScoredCell]
) -> Iterator[str]:
    last_context = max((one.context.at for one in scored), default=None)
    judged = min((row.at for row in folder.verdicts.rows()), default=None)
    counts = {
        "Cells lost to infrastructure faults, whose questions are left out of every arm": sum(
            arm.unscored for result in lanes for arm in result.arms
        ),
        "Scores that are heuristic until they are judged": sum(s.heuristic for s in scored),
        "Contexts that were truncated to the budget": sum(one.context.clipped for one in scored),
        "Answers given before a retry or an amendment built the last context": sum(
            bool(last_context and one.answer.at < last_context) for one in scored
        ),
        "Answers given after judging had begun": sum(
            bool(judged and one.answer.at > judged) for one in scored
        ),
    }
    yield from (f"{what}: {count}." for what, count in counts.items() if count)
    outages = [outage for outage in folder.outages.rows() if outage.model == JUDGE]
    if outages and any(one.verdict is None for one in scored):
        yield f"The judge was unavailable: {outages[-1].reason}"


def _plot(result: ModelResult) -> dict[str, object]:
    most = max(4, *(arm.input_tokens for arm in result.arms))
    unit = 10 ** int(log10(most / 4))
    step: int = ceil(most / 4 / unit) * unit

    def x(tokens: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * tokens / (4 * step), 1)

    def y(share: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * share, 1)

    points: list[_Point] = []
    # Labels go in the margin, in the points' order, because arms often have similar scores.
    for place, arm in enumerate(
        sorted(result.arms, key=lambda a: (-a.rate.successes, a.input_tokens))
    ):
        across, up = x(arm.input_tokens), y(arm.rate.value or 0)
        below = points[-1].label_y + _LABEL_HEIGHT if points else _TOP
        label_y = min(max(up, below), _BOTTOM - _LABEL_HEIGHT * (len(result.arms) - 1 - place))
        low, high = map(y, arm.rate.interval)
        points.append(_Point(arm.name, across, up, low, high, label_y))
    return {
        "points": points,
        "across": [(x(n * step), n * step) for n in range(5)],
        "up": [(y(n / 4), n * 25) for n in range(5)],
        "left": _LEFT,
        "right": _RIGHT,
        "bottom": _BOTTOM,
    }
