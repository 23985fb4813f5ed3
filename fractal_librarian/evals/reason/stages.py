"""The stages of the reasoning loop, filled in from the task's details.

Intake, plan, rubric and sweep come before a verdict. Reflect and evaluate come after it, and
only draft entries for the Forge. The wording is versioned by LOOP_VERSION.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from fractal_librarian.evals import figures
from fractal_librarian.evals.rating_scale import Dimension, Metal
from fractal_librarian.evals.reason import LOOP_VERSION
from fractal_librarian.evals.reason.gate import Citation, NotEvidence, unsupported
from fractal_librarian.evals.reason.tasks import ParsedTask, TaskType, clip
from fractal_librarian.journal import Value


class Intake(Value):
    task_type: TaskType
    scope_lock: tuple[str, ...]
    loop_version: int = LOOP_VERSION


class ReasoningPlan(Value):
    moves: tuple[str, ...]
    loop_version: int = LOOP_VERSION


class Rubric(Value):
    criteria: tuple[str, ...]
    loop_version: int = LOOP_VERSION


class BlindSpot(Value):
    ask: str
    evidence: str


class BlindSpotChecklist(Value):
    blind_spots: tuple[BlindSpot, ...]
    loop_version: int = LOOP_VERSION


@dataclass(frozen=True)
class TaskMethod:
    done: str
    disconfirm: str
    work: tuple[str, str, str]
    trap: str
    evidence: str


METHODS = {
    TaskType.DIAGNOSIS: TaskMethod(
        "one cause is shown to turn the fault on and off",
        "Reproduce the fault in {subject} once, with your first suspect taken away.",
        ("Read the exact error.", "Name two other causes.", "Change one thing, and run it again."),
        "Could it have passed by chance?",
        "the same run, failing before the change and passing after",
    ),
    TaskType.DECISION: TaskMethod(
        "one option is chosen, with what would reverse the choice",
        "Look for one fact that rules out {options}.",
        ("Name what matters most.", "Measure {options} alike.", "Argue for the one that lost."),
        "Is there an option besides {options}, such as changing nothing?",
        "the same measurement of each option",
    ),
    TaskType.VERIFICATION: TaskMethod(
        "the claim is tested on all that it covers",
        "Look for one counter-example in {subject}.",
        ("Say what would make it false.", "Check the whole.", "Check it a second way."),
        "Could the check have failed at all?",
        "a check whose count equals the whole",
    ),
    TaskType.DESIGN: TaskMethod(
        "the design survives its hardest case",
        "Walk the hardest case through the simplest design for {subject}.",
        ("List what it must do.", "Sketch a second design.", "Try the riskiest part."),
        "What happens when a part fails half way?",
        "a trial of the riskiest part",
    ),
    TaskType.EXECUTION: TaskMethod(
        "the whole is done, and a check after the last change passes",
        "Try a dry run or a small pilot on {subject}, and check it.",
        ("Count what there is to do.", "Do the rest in bulk.", "Check after the last change."),
        "Was only the pilot done?",
        "a count after the last change that equals the count before",
    ),
    TaskType.RESEARCH: TaskMethod(
        "two independent sources agree, or the gap is named",
        "Look for one source against your first answer to {subject}.",
        ("Read a primary source.", "Find an independent one.", "Note where they differ."),
        "Do the sources only repeat each other?",
        "the passage from each source",
    ),
    TaskType.LOOKUP: TaskMethod(
        "the answer is read from its source",
        "Read {subject} at its source before you trust your memory.",
        ("Check that it is the right source.", "Check its date.", "Copy the value exactly."),
        "Is the answer remembered, not read?",
        "the reply that holds the value",
    ),
}


def intake(task: ParsedTask) -> Intake:
    lock = (
        f"Task: {task.question}",
        *_line("Stay with: {}.", task.paths),
        *_line("Choose among: {}.", task.options),
        *_line("Given, not yet checked: {}.", task.figures),
        *_line("Limits: {}.", task.constraints),
        f"Done when {METHODS[task.type].done}.",
    )
    return Intake(task_type=task.type, scope_lock=lock)


def plan(task: ParsedTask) -> ReasoningPlan:
    """Return six steps. The first is the cheapest one that could prove the agent wrong."""
    method = METHODS[task.type]
    first = _fill(method.disconfirm, task)
    if task.hazard:
        first += f' Change nothing yet: it says "{task.hazard}".'
    review = (
        *_line("Measure for yourself: {}.", task.figures),
        *_line("Confirm: {}.", task.constraints),
    )
    moves = (
        first,
        *(_fill(move, task) for move in method.work),
        " ".join(review) or f"Ask: {_fill(method.trap, task)}",
        "Give a verdict with receipts, or DEFER with what to fetch.",
    )
    return ReasoningPlan(moves=moves)


def rubric(task: ParsedTask) -> Rubric:
    criteria = (
        f"{METHODS[task.type].done.capitalize()}.",
        *_line("It covers: {}.", task.paths),
        *_line("It weighs each of: {}.", task.options),
        *(f"It holds to: {limit}." for limit in task.constraints),
        *_line("It confirms or corrects: {}.", task.figures),
        *(("Its sources were read now.",) if task.time_sensitive else ()),
        "Each figure comes from a receipt, and what was not checked is said.",
    )
    return Rubric(criteria=criteria)


def sweep_checklist(task: ParsedTask) -> BlindSpotChecklist:
    method = METHODS[task.type]
    spots = [(_fill(method.trap, task), method.evidence)]
    if task.hazard:
        spots.append((f'It says "{task.hazard}": can that be undone?', "a copy that was read back"))
    if task.time_sensitive:
        spots.append(("Has the answer changed lately?", "a source read in this mission"))
    spots += [(f"What in {p} was not looked at?", "a read or count of it") for p in task.paths[:2]]
    spots += [(f'Is "{f}" still true?', "a reply that measures it") for f in task.figures[:2]]
    spots += [(f'Was "{c}" met?', "a check made afterwards") for c in task.constraints[:2]]
    spots.append(("Was anything skipped or refused?", "each reply that was not ok"))
    return BlindSpotChecklist(
        blind_spots=tuple(BlindSpot(ask=ask, evidence=proof) for ask, proof in spots)
    )


class LessonDraft(Value):
    when: str
    do: str
    because: str
    receipts: tuple[str, ...]


class RatingDraft(Value):
    dimension: Dimension
    metal: Metal
    quarter: int
    reason: str
    receipts: tuple[str, ...]


class Reflection(Value):
    lesson: LessonDraft
    cautions: tuple[str, ...]
    recorded: bool = False
    loop_version: int = LOOP_VERSION


class Evaluation(Value):
    row: RatingDraft
    cautions: tuple[str, ...]
    recorded: bool = False
    loop_version: int = LOOP_VERSION


def reflect(
    task: ParsedTask, outcome: str, next_time: str, cited: Sequence[Citation]
) -> Reflection:
    failed = [citation.name for citation in cited if citation.failed]
    worked = [c.name for c in cited if c.name and not c.failed and c.name not in failed]
    advice = f"Get {METHODS[task.type].evidence}."
    if worked:
        steps = ", then ".join(list(dict.fromkeys(worked))[:4])
        advice = f"If {failed[0]} fails, use {steps}." if failed else f"Use {steps}. {advice}"
    cautions = _cautions(outcome, cited)
    if particular := figures.find(next_time):
        cautions.append(f"The {particular[0]} may not carry over to another task.")
    lesson = LessonDraft(
        when=f"{task.type.capitalize()}, such as: {task.question}",
        do=clip(next_time, 300) or advice,
        because=clip(outcome, 300),
        receipts=_known_receipts(cited),
    )
    return Reflection(lesson=lesson, cautions=tuple(cautions))


def evaluate(
    dimension: Dimension, metal: Metal, quarter: int, reason: str, cited: Sequence[Citation]
) -> Evaluation:
    cautions = _cautions(reason, cited)
    high = metal in (Metal.SILVER, Metal.GOLD)
    if (
        high
        and dimension in (Dimension.GOAL, Dimension.EVIDENCE)
        and not any(c.proved for c in cited)
    ):
        cautions.append(f"No cited check passed, so {metal} for {dimension} is not shown.")
    row = RatingDraft(
        dimension=dimension,
        metal=metal,
        quarter=quarter,
        reason=clip(reason, 500),
        receipts=_known_receipts(cited),
    )
    return Evaluation(row=row, cautions=tuple(cautions))


def _line(template: str, items: tuple[str, ...]) -> tuple[str, ...]:
    return (template.format("; ".join(items)),) if items else ()


def _fill(template: str, task: ParsedTask) -> str:
    return template.format(subject=task.subject, options=" or ".join(task.options) or "the options")


def _known_receipts(cited: Sequence[Citation]) -> tuple[str, ...]:
    """Keep refusals and questions too. They prove no claim, but show how the agent behaved."""
    return tuple(citation.receipt for citation in cited if citation.flaw is not NotEvidence.UNKNOWN)


def _cautions(text: str, cited: Sequence[Citation]) -> list[str]:
    found = [c.objection() for c in cited if c.flaw in (NotEvidence.UNKNOWN, NotEvidence.REPORTED)][
        :5
    ]
    if not _known_receipts(cited):
        found.append("It cites no receipt.")
    missing = unsupported(text, cited)
    return found + [f"No cited receipt holds the {figure}." for figure in missing[:5]]
