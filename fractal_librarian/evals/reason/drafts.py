"""The stages after a verdict. Each drafts something for the Forge, and records nothing."""

from collections.abc import Sequence

from fractal_librarian.evals import figures
from fractal_librarian.evals.forge.scale import Dimension, Metal
from fractal_librarian.evals.reason import LOOP_VERSION
from fractal_librarian.evals.reason.citations import Citation, Flaw, unsupported
from fractal_librarian.evals.reason.stages import METHODS
from fractal_librarian.evals.reason.tasks import Task, clip
from fractal_librarian.journal import Value


class Lesson(Value):
    when: str
    do: str
    because: str
    receipts: tuple[str, ...]


class Row(Value):
    dimension: Dimension
    metal: Metal
    quarter: int
    reason: str
    receipts: tuple[str, ...]


class Reflection(Value):
    lesson: Lesson
    cautions: tuple[str, ...]
    recorded: bool = False
    loop_version: int = LOOP_VERSION


class Evaluation(Value):
    row: Row
    cautions: tuple[str, ...]
    recorded: bool = False
    loop_version: int = LOOP_VERSION


def reflect(task: Task, outcome: str, next_time: str, cited: Sequence[Citation]) -> Reflection:
    failed = [citation.name for citation in cited if citation.failed]
    worked = [c.name for c in cited if c.name and not c.failed and c.name not in failed]
    advice = f"Get {METHODS[task.type].evidence}."
    if worked:
        steps = ", then ".join(list(dict.fromkeys(worked))[:4])
        advice = f"If {failed[0]} fails, use {steps}." if failed else f"Use {steps}. {advice}"
    cautions = _cautions(outcome, cited)
    if particular := figures.find(next_time):
        cautions.append(f"The {particular[0]} may not carry over to another task.")
    lesson = Lesson(
        when=f"{task.type.capitalize()}, such as: {task.question}",
        do=clip(next_time, 300) or advice,
        because=clip(outcome, 300),
        receipts=_real(cited),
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
    row = Row(
        dimension=dimension,
        metal=metal,
        quarter=quarter,
        reason=clip(reason, 500),
        receipts=_real(cited),
    )
    return Evaluation(row=row, cautions=tuple(cautions))


def _real(cited: Sequence[Citation]) -> tuple[str, ...]:
    """A refusal or a question shows how an agent behaved, though it proves no claim."""
    return tuple(citation.receipt for citation in cited if citation.flaw is not Flaw.UNKNOWN)


def _cautions(text: str, cited: Sequence[Citation]) -> list[str]:
    found = [c.objection() for c in cited if c.flaw in (Flaw.UNKNOWN, Flaw.REPORTED)][:5]
    if not _real(cited):
        found.append("It cites no receipt.")
    loose = unsupported(text, cited)
    return found + [f"No cited receipt holds the {figure}." for figure in loose[:5]]
