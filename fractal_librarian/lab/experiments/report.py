"""What a report may claim. A result is consistent with an idea, and never proves it.

What an experiment came to, and all that a reader needs in order to doubt it.

The report as one page that needs no other file.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from math import ceil, log10
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from fractal_librarian.journal import Json
from fractal_librarian.lab.experiments import classifiers, registration
from fractal_librarian.lab.experiments.classifiers import Contrast, Thesis
from fractal_librarian.lab.experiments.design import Cell
from fractal_librarian.lab.experiments.engine import JUDGE
from fractal_librarian.lab.experiments.judging import mark
from fractal_librarian.lab.experiments.plan import Kind
from fractal_librarian.lab.experiments.registration import Registered
from fractal_librarian.lab.experiments.results import Lane, Scored, Standing, lane_of
from fractal_librarian.lab.experiments.storage import Folder

CLAIMS: dict[str, str] = {
    Thesis.THESIS_REPLICATES_UNIVERSALLY: "the thesis survived a pre-registered challenge. "
    "That is consistent with maintained state helping more than a raw or compressed log.",
    Thesis.COMPRESSION_FINDING_DOES_NOT_GENERALIZE: "a compressed log did about as well as "
    "maintained state for at least one model. Their difference appears to depend on the model.",
    Thesis.THESIS_PARTIALLY_GENERALIZES: "maintained state appears to help most models, and "
    "not all. Read each model's result by itself.",
    Thesis.THESIS_DOES_NOT_GENERALIZE: "for most models, maintained state showed no effect or did "
    "worse than the raw log. The thesis did not survive.",
    Thesis.UNCLASSIFIED: "the differences fit no outcome that was registered, and none is forced.",
    Contrast.HELPS: "{arm} appears to do better than {baseline}. This is a working hypothesis.",
    Contrast.HURTS: "{arm} appears to do worse than {baseline}.",
    Contrast.MIXED: "how {arm} compares with {baseline} appears to depend on the model.",
    Contrast.NO_DIFFERENCE_SHOWN: "{arm} and {baseline} could not be told apart. "
    "That does not show that they are equal.",
}
NO_CLAIM = {
    "stale": "The reasoning loop has changed since the lock, so these figures describe an older "
    "loop. Amend the plan and run it again.",
    "incomplete": "Some cells have not been run, so nothing is claimed. Run the plan to go on.",
    "unavailable": "No model could be run. That is no result, and not a result of zero.",
    "directional": "Some scores rest on a heuristic, so no lift is claimed. Judge the packets.",
}
DRY = "A dry run: the answers are a stand-in's guesses, and no lift is claimed."
DOUBTFUL = "the registered thresholds give this outcome, but it may be chance."


@dataclass(frozen=True)
class Report:
    registered: Registered
    lanes: tuple[Lane, ...]
    dry: bool
    cautions: tuple[str, ...]

    @property
    def scored(self) -> list[Scored]:
        return [cell for lane in self.lanes for cell in lane.scored]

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
        return all(lane.arms and not any(a.unscored for a in lane.arms) for lane in self.lanes)

    @property
    def outcome(self) -> str:
        """One of the plan's outcomes, or the reason why none can be claimed."""
        ran = [lane for lane in self.lanes if lane.standing is Standing.SCORED]
        if self.registered.stale:
            return "stale"
        if any(lane.standing is Standing.INCOMPLETE for lane in self.lanes):
            return "incomplete"
        if not ran:
            return "unavailable"
        if self.directional:
            return "directional"
        if self.registered.plan.kind is Kind.STATE:
            return classifiers.thesis([lane.matches[0] for lane in ran])
        return classifiers.across([lane.contrast for lane in ran if lane.contrast])

    @property
    def action(self) -> str | None:
        return self.registered.plan.actions.get(self.outcome)

    @property
    def claim(self) -> str:
        if self.action is None:
            return DRY if self.dry else NO_CLAIM[self.outcome]
        ran = sum(lane.standing is Standing.SCORED for lane in self.lanes)
        arm, baseline = self.registered.plan.shape.pairs[0]
        said = CLAIMS[self.outcome].format(arm=arm, baseline=baseline)
        if doubts := " ".join(lane.doubt for lane in self.lanes if lane.doubt):
            said = f"{DOUBTFUL} {doubts}"
        return f"On these questions, with {ran} of {len(self.lanes)} planned models: {said}"

    def finding(self, lane: Lane) -> str:
        withheld = self.directional and lane.standing is Standing.SCORED
        return "directional only" if withheld else lane.finding

    def to_json(self) -> Json:
        first, *amendments = self.registered.locks
        told = {"at", "reason", "changed", "after_data", "digest"}
        return {
            "version": 1,
            "outcome": self.outcome,
            "action": self.action,
            "claim": self.claim,
            "directional": self.directional,
            "stale": self.registered.stale,
            "loop_version": self.registered.lock.loop_version,
            "lock": first.digest,
            "amendments": [one.model_dump(mode="json", include=told) for one in amendments],
            "judged": self.judged,
            "conflicts": self.conflicts,
            "cautions": self.cautions,
            "models": {lane.model: self._lane_json(lane) for lane in self.lanes},
        }

    def _lane_json(self, lane: Lane) -> Json:
        if lane.standing is not Standing.SCORED:
            return {"status": lane.standing, "reason": lane.reason}
        classed = {"class": lane.matches[0], "matches": lane.matches} if lane.matches else {}
        return {
            "status": lane.standing,
            "finding": self.finding(lane),
            **({} if self.directional else classed),
            "arms": {a.name: asdict(a) | {"interval": a.rate.interval} for a in lane.arms},
            "comparisons": [
                asdict(c)
                | {"difference": float(c.paired.difference), "interval": c.paired.interval}
                for c in lane.comparisons
            ],
        }


def report(folder: Folder) -> Report:
    registered = registration.load(folder)
    cells, kind = registered.cells(), registered.plan.kind
    # Read against the order of writing, so that a runner at work leaves no row without its ground.
    verdicts = {row.cell: row.correct for row in folder.verdicts.rows()}
    answers = {row.cell: row for row in folder.answers.rows()}
    contexts = {row.cell: row for row in folder.contexts.rows()}
    scored = [
        Scored(c, contexts[c.id], answer, mark(kind, c.question, answer), verdicts.get(c.id))
        for c in cells
        if (answer := answers.get(c.id)) and c.id in contexts
    ]
    lanes = tuple(_lane(folder, registered, m, cells, scored) for m in registered.plan.models)
    cautions = (*_of_plan(registered, len(answers) - len(scored)), *_of_data(folder, lanes, scored))
    return Report(registered, lanes, folder.dry, cautions)


def _lane(
    folder: Folder, registered: Registered, model: str, cells: list[Cell], scored: list[Scored]
) -> Lane:
    own = [one for one in scored if one.cell.model == model]
    left = {cell.id for cell in cells if cell.model == model} - {one.cell.id for one in own}
    built = {row.cell: row.at for row in folder.contexts.rows()}
    faults = {
        fault.cell: fault.reason
        for fault in folder.faults.rows()
        if fault.cell in left and fault.at >= built.get(fault.cell, fault.at)
    }
    if untried := len(left) - len(faults):
        last = max([registered.lock.at, *(w.at for one in own for w in (one.context, one.answer))])
        if down := [o for o in folder.outages.rows() if o.model == model and o.at > last]:
            return Lane(model, Standing.UNAVAILABLE, down[-1].reason)
        return Lane(model, Standing.INCOMPLETE, f"{untried} of its cells have not been run.")
    if lane := lane_of(model, registered.plan, len(registered.questions), own):
        return lane
    ((commonest, _),) = Counter(faults.values()).most_common(1)
    return Lane(model, Standing.UNAVAILABLE, f"No question was answered in every arm: {commonest}")


def _of_plan(registered: Registered, set_aside: int) -> Iterator[str]:
    for one in registered.locks[1:]:
        when = "AFTER data" if one.after_data else "before any data"
        yield f"Amended {when}: {'; '.join(one.changed)}. Reason: {one.reason}"
    if set_aside:
        yield f"Answers from before an amendment that are left out: {set_aside}."
    if registered.plan.kind is Kind.STATE:
        ((word, times),) = Counter(q.expected for q in registered.questions).most_common(1)
        yield f"Always answering {word[0]} would get {times} of {len(registered.questions)} right."


def _of_data(folder: Folder, lanes: Sequence[Lane], scored: Sequence[Scored]) -> Iterator[str]:
    last_context = max((one.context.at for one in scored), default=None)
    judged = min((row.at for row in folder.verdicts.rows()), default=None)
    counts = {
        "Cells lost to infrastructure faults, whose questions are left out of every arm": sum(
            arm.unscored for lane in lanes for arm in lane.arms
        ),
        "Scores that rest on a heuristic until they are judged": sum(s.heuristic for s in scored),
        "Contexts that were cut to the budget": sum(one.context.clipped for one in scored),
        "Answers given before a retry or an amendment built the last context": sum(
            bool(last_context and one.answer.at < last_context) for one in scored
        ),
        "Answers given after judging had begun": sum(
            bool(judged and one.answer.at > judged) for one in scored
        ),
    }
    yield from (f"{what}: {count}." for what, count in counts.items() if count)
    down = [outage for outage in folder.outages.rows() if outage.model == JUDGE]
    if down and any(one.verdict is None for one in scored):
        yield f"The judge was unavailable: {down[-1].reason}"


_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 590, 14, 224
_LABEL_HEIGHT = 16


@dataclass(frozen=True)
class _Point:
    label: str
    x: float
    y: float
    low: float
    high: float
    label_y: float


def write_page(report: Report, path: Path) -> None:
    pages = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    page = pages.get_template("report.html").render(report=report, plot=_plot)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8", errors="replace")


def _plot(lane: Lane) -> dict[str, object]:
    most = max(4, *(arm.input_tokens for arm in lane.arms))
    unit = 10 ** int(log10(most / 4))
    step: int = ceil(most / 4 / unit) * unit

    def x(tokens: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * tokens / (4 * step), 1)

    def y(share: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * share, 1)

    points: list[_Point] = []
    # Labels stand in the margin, in the points' order, since arms often score alike.
    for place, arm in enumerate(
        sorted(lane.arms, key=lambda a: (-a.rate.successes, a.input_tokens))
    ):
        across, up = x(arm.input_tokens), y(arm.rate.value or 0)
        below = points[-1].label_y + _LABEL_HEIGHT if points else _TOP
        label_y = min(max(up, below), _BOTTOM - _LABEL_HEIGHT * (len(lane.arms) - 1 - place))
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
