"""Chooses how much reasoning a task needs, and renders the loop as prompt text."""

import re
from collections.abc import Collection
from enum import StrEnum

from fractal_librarian.evals.reason import LOOP_VERSION, stages, tasks
from fractal_librarian.evals.reason.tasks import ParsedTask, TaskType
from fractal_librarian.journal import Value

_GATE = (
    "End with ACCEPT, REJECT, DEFER or BLOCKED.",
    "ACCEPT and REJECT need results that you saw, and an attempt to disprove the claim.",
    "Give no hash, count or path that no result holds.",
    "DEFER says what you will fetch. BLOCKED says who must do what.",
)


class ModelTier(StrEnum):
    SMALL = "small"
    MEDIUM = "medium"
    LARGE = "large"


class ReasoningDepth(StrEnum):
    FULL = "full"
    LIGHT = "light"
    SKIP = "skip"


class ReasoningRoute(Value):
    route: ReasoningDepth
    task_type: TaskType
    tier: ModelTier
    why: str
    stages: tuple[str, ...]
    loop_version: int = LOOP_VERSION


_STAGES = {
    ReasoningDepth.FULL: ("plan", "rubric", "sweep_checklist", "verdict_gate"),
    ReasoningDepth.LIGHT: ("verdict_gate",),
    ReasoningDepth.SKIP: (),
}


def tier_of(model: str | None) -> ModelTier:
    """Infer the tier from the size in a name such as llama3.2:3b. The default is medium."""
    size = re.search(r"(\d+(?:\.\d+)?)b\b", model or "", re.IGNORECASE)
    billions = float(size[1]) if size else 30
    return (
        ModelTier.SMALL
        if billions < 14
        else ModelTier.MEDIUM
        if billions < 100
        else ModelTier.LARGE
    )


def choose_route(task: ParsedTask, tier: ModelTier) -> ReasoningRoute:
    depth, why = _depth(task, tier)
    return ReasoningRoute(
        route=depth, task_type=task.type, tier=tier, why=why, stages=_STAGES[depth]
    )


class ReasoningStage(StrEnum):
    INTAKE = "intake"
    ROUTE = "route"
    PLAN = "plan"
    RUBRIC = "rubric"
    SWEEP_CHECKLIST = "sweep_checklist"
    VERDICT_GATE = "verdict_gate"
    REFLECT = "reflect"
    EVAL = "eval"


_EFFORT = {
    ReasoningDepth.FULL: "Plan first, and look for blind spots before you answer.",
    ReasoningDepth.LIGHT: "Do one cheap check that could show you wrong, then go on.",
    ReasoningDepth.SKIP: "Answer directly.",
}


def scaffold(
    text: str,
    chosen: Collection[ReasoningStage] = tuple(ReasoningStage),
    tier: ModelTier = ModelTier.MEDIUM,
) -> str:
    """Return the chosen stages as prompt text, in the loop's order. Each works on its own."""
    task = tasks.read(text)
    route, spots = choose_route(task, tier), stages.sweep_checklist(task).blind_spots
    parts = {
        ReasoningStage.INTAKE: ("Scope", stages.intake(task).scope_lock),
        ReasoningStage.ROUTE: (f"Route ({route.route})", (route.why, _EFFORT[route.route])),
        ReasoningStage.PLAN: ("Plan, in order", stages.plan(task).moves),
        ReasoningStage.RUBRIC: ("A good answer", stages.rubric(task).criteria),
        ReasoningStage.SWEEP_CHECKLIST: (
            "Blind spots",
            tuple(f"{s.ask} Show {s.evidence}." for s in spots),
        ),
        ReasoningStage.VERDICT_GATE: ("Verdict", _GATE),
        ReasoningStage.REFLECT: ("Lesson", ("Say in one sentence what you would do next time.",)),
        ReasoningStage.EVAL: (
            "Rating",
            ("Rate your evidence tin, copper, silver or gold, and say why.",),
        ),
    }
    return "\n\n".join(
        "\n- ".join([f"{heading}:", *lines])
        for stage, (heading, lines) in parts.items()
        if stage in chosen
    )


def _depth(task: ParsedTask, tier: ModelTier) -> tuple[ReasoningDepth, str]:
    if task.type is TaskType.EXECUTION and task.well_specified:
        return ReasoningDepth.LIGHT, "The task says what to do and within which limits."
    if task.type is TaskType.LOOKUP:
        if task.time_sensitive or task.paths:
            return ReasoningDepth.LIGHT, "The answer must be looked up, not remembered."
        return ReasoningDepth.SKIP, "A plain question needs no plan."
    if task.hazard:
        return ReasoningDepth.FULL, f'It says "{task.hazard}", so a mistake may be for good.'
    if task.type is TaskType.EXECUTION and tier is not ModelTier.SMALL:
        return ReasoningDepth.LIGHT, "It is work to do, and a mistake can be undone."
    if tier is ModelTier.LARGE and task.type in (TaskType.VERIFICATION, TaskType.RESEARCH):
        return ReasoningDepth.LIGHT, "A large model can plan this. Only its evidence needs a check."
    return ReasoningDepth.FULL, f"This {task.type} task leaves room for a wrong first guess."
