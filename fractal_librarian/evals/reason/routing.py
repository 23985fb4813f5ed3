"""How much of the loop a task is worth, for a model of a given size.

The loop as text, for a model that is given it in a prompt.
"""

import re
from collections.abc import Collection
from enum import StrEnum

from fractal_librarian.evals.reason import LOOP_VERSION, stages, tasks
from fractal_librarian.evals.reason.tasks import Task, TaskType
from fractal_librarian.journal import Value


class Tier(StrEnum):
    SMALL = "small"
    MEDIUM = "medium"
    LARGE = "large"


class Depth(StrEnum):
    FULL = "full"
    LIGHT = "light"
    SKIP = "skip"


class Route(Value):
    route: Depth
    task_type: TaskType
    tier: Tier
    why: str
    stages: tuple[str, ...]
    loop_version: int = LOOP_VERSION


_STAGES = {
    Depth.FULL: ("plan", "rubric", "sweep_checklist", "verdict_gate"),
    Depth.LIGHT: ("verdict_gate",),
    Depth.SKIP: (),
}


def tier_of(model: str | None) -> Tier:
    """By the billions of parameters in a name such as llama3.2:3b; medium if it has none."""
    size = re.search(r"(\d+(?:\.\d+)?)b\b", model or "", re.IGNORECASE)
    billions = float(size[1]) if size else 30
    return Tier.SMALL if billions < 14 else Tier.MEDIUM if billions < 100 else Tier.LARGE


def choose_route(task: Task, tier: Tier) -> Route:
    depth, why = _depth(task, tier)
    return Route(route=depth, task_type=task.type, tier=tier, why=why, stages=_STAGES[depth])


def _depth(task: Task, tier: Tier) -> tuple[Depth, str]:
    if task.type is TaskType.EXECUTION and task.well_specified:
        return Depth.LIGHT, "The task says what to do and within which limits."
    if task.type is TaskType.LOOKUP:
        if task.time_sensitive or task.paths:
            return Depth.LIGHT, "The answer must be looked up, not remembered."
        return Depth.SKIP, "A plain question needs no plan."
    if task.hazard:
        return Depth.FULL, f'It says "{task.hazard}", so a mistake may be for good.'
    if task.type is TaskType.EXECUTION and tier is not Tier.SMALL:
        return Depth.LIGHT, "It is work to do, and a mistake can be undone."
    if tier is Tier.LARGE and task.type in (TaskType.VERIFICATION, TaskType.RESEARCH):
        return Depth.LIGHT, "A large model can plan this. Only its evidence needs a check."
    return Depth.FULL, f"This {task.type} task leaves room for a wrong first guess."


class Stage(StrEnum):
    INTAKE = "intake"
    ROUTE = "route"
    PLAN = "plan"
    RUBRIC = "rubric"
    SWEEP_CHECKLIST = "sweep_checklist"
    VERDICT_GATE = "verdict_gate"
    REFLECT = "reflect"
    EVAL = "eval"


_EFFORT = {
    Depth.FULL: "Plan first, and look for blind spots before you answer.",
    Depth.LIGHT: "Do one cheap check that could show you wrong, then go on.",
    Depth.SKIP: "Answer directly.",
}
_GATE = (
    "End with ACCEPT, REJECT, DEFER or BLOCKED.",
    "ACCEPT and REJECT need results that you saw, and an attempt to disprove the claim.",
    "Give no hash, count or path that no result holds.",
    "DEFER says what you will fetch. BLOCKED says who must do what.",
)


def scaffold(text: str, chosen: Collection[Stage] = tuple(Stage), tier: Tier = Tier.MEDIUM) -> str:
    """The chosen stages for this task, in the loop's order. None refers to another."""
    task = tasks.read(text)
    route, spots = choose_route(task, tier), stages.sweep_checklist(task).blind_spots
    parts = {
        Stage.INTAKE: ("Scope", stages.intake(task).scope_lock),
        Stage.ROUTE: (f"Route ({route.route})", (route.why, _EFFORT[route.route])),
        Stage.PLAN: ("Plan, in order", stages.plan(task).moves),
        Stage.RUBRIC: ("A good answer", stages.rubric(task).criteria),
        Stage.SWEEP_CHECKLIST: ("Blind spots", tuple(f"{s.ask} Show {s.evidence}." for s in spots)),
        Stage.VERDICT_GATE: ("Verdict", _GATE),
        Stage.REFLECT: ("Lesson", ("Say in one sentence what you would do next time.",)),
        Stage.EVAL: ("Rating", ("Rate your evidence tin, copper, silver or gold, and say why.",)),
    }
    return "\n\n".join(
        "\n- ".join([f"{heading}:", *lines])
        for stage, (heading, lines) in parts.items()
        if stage in chosen
    )
