"""`reason.*`: scope a task, plan it, and check a verdict against the calls that really ran."""

from typing import Annotated

from pydantic import BeforeValidator, Field, StringConstraints

from fractal_librarian.broker.call import Call
from fractal_librarian.broker.capability import capability
from fractal_librarian.broker.replies import Done, Step
from fractal_librarian.evals.evidence import Evidence
from fractal_librarian.evals.rating_scale import DimensionName, MetalName
from fractal_librarian.evals.reason import gate, routing, stages, tasks
from fractal_librarian.evals.reason.gate import Citation
from fractal_librarian.evals.reason.routing import ModelTier, ReasoningDepth
from fractal_librarian.lease.facts import Effect

Text = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=tasks.MAX_LENGTH)
]
TaskText = Annotated[Text | None, Field(description="The default is the mission's goal.")]
Lines = Annotated[
    tuple[Annotated[str, Field(max_length=tasks.MAX_LENGTH)], ...],
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given or ()),
    Field(max_length=100),
]
AnyCase = BeforeValidator(lambda given: given.strip().upper() if isinstance(given, str) else given)

_DRAFT = "This is a draft. Nothing was recorded."


@capability("reason.intake", effect=Effect.READ, keywords="think understand question")
def intake(call: Call, task: TaskText = None) -> Done[stages.Intake]:
    """Get a task's type, and lock its scope."""
    return Done(stages.intake(_parse_task(call, task)), _next_stage("route", task))


@capability("reason.route", effect=Effect.READ, keywords="effort think")
def route(
    call: Call, task: TaskText = None, tier: ModelTier | None = None
) -> Done[routing.ReasoningRoute]:
    """Get how much reasoning a task needs: full, light or skip."""
    parsed = _parse_task(call, task)
    found = routing.choose_route(parsed, tier or routing.tier_of(call.lease.model))
    if found.route is ReasoningDepth.FULL:
        return Done(found, _next_stage("plan", task))
    return Done(
        found, "Answer directly." if found.route is ReasoningDepth.SKIP else _first_move(parsed)
    )


@capability("reason.plan", effect=Effect.READ, keywords="think approach strategy")
def plan(call: Call, task: TaskText = None) -> Done[stages.ReasoningPlan]:
    """Get six moves for reasoning through a task. The first is the cheapest way to disprove it."""
    return Done(stages.plan(_parse_task(call, task)), "Make the first move.")


@capability("reason.rubric", effect=Effect.READ, keywords="quality standard")
def rubric(call: Call, task: TaskText = None) -> Done[stages.Rubric]:
    """Get the criteria for a good answer to a task."""
    return Done(stages.rubric(_parse_task(call, task)), "Check your answer against each.")


@capability("reason.sweep_checklist", effect=Effect.READ, keywords="overlooked assumptions")
def sweep_checklist(call: Call, task: TaskText = None) -> Done[stages.BlindSpotChecklist]:
    """List a task's blind spots, and the evidence needed for each."""
    advice = "Get a receipt for each. Then invoke reason.verdict_gate."
    return Done(stages.sweep_checklist(_parse_task(call, task)), advice)


@capability("reason.verdict_gate", effect=Effect.READ, keywords="conclusion provenance invented")
def verdict_gate(
    call: Call,
    verdict: Annotated[gate.ClaimVerdict, AnyCase],
    claim: Text,
    receipts: Lines,
    falsification_attempts: Lines = (),
    fetch_plan: Lines = (),
) -> Done[gate.GateResult]:
    """Test whether a claim's figures come from its receipts, before you report it.

    ACCEPT and REJECT need receipts and falsification_attempts. DEFER (you can fetch it) and
    BLOCKED (someone else must act) need a fetch_plan. It checks provenance, not truth.
    """
    cited = _cite(call, receipts)
    ruling = gate.verdict_gate(verdict, claim, cited, falsification_attempts, fetch_plan)
    if ruling.passed:
        return Done(ruling, "Report it unchanged." if verdict.final else "Follow your plan.")
    return Done(ruling, "Do not report this. Fix each problem, or DEFER with a fetch_plan.")


@capability("reason.reflect", effect=Effect.READ, keywords="learned hindsight")
def reflect(
    call: Call,
    outcome: Text,
    receipts: Lines = (),
    next_time: Text | None = None,
    task: TaskText = None,
) -> Done[stages.Reflection]:
    """Draft a lesson from how a task turned out."""
    cited = _cite(call, receipts)
    return Done(stages.reflect(_parse_task(call, task), outcome, next_time or "", cited), _DRAFT)


@capability("reason.eval", effect=Effect.READ, keywords="self-assessment")
def evaluate(
    call: Call,
    dimension: DimensionName,
    metal: MetalName,
    quarter: Annotated[int, Field(ge=1, le=4)],
    reason: Text,
    receipts: Lines,
) -> Done[stages.Evaluation]:
    """Draft a row for the Forge ledger, and list what its receipts do not show."""
    return Done(stages.evaluate(dimension, metal, quarter, reason, _cite(call, receipts)), _DRAFT)


def _parse_task(call: Call, task: str | None) -> tasks.ParsedTask:
    return tasks.read(task or call.lease.goal)


def _first_move(task: tasks.ParsedTask) -> str:
    return stages.plan(task).moves[0]


def _next_stage(stage: str, task: str | None) -> Step | str:
    if task and len(task) > 200:
        return f"Invoke reason.{stage} with the same task."
    return Step("Next", f"reason.{stage}", {"task": task} if task else {})


def _cite(call: Call, receipts: tuple[str, ...]) -> list[Citation]:
    with call.journal.reading() as reader:
        return Evidence(reader, call.mission.id).cite(receipts)
