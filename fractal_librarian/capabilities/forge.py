"""`forge.*`: an agent's report, self-rating and history. These work after the mission ends."""

from typing import Annotated, Literal

from pydantic import Field

from fractal_librarian.base.errors import InputError
from fractal_librarian.broker.call import Call
from fractal_librarian.broker.capability import capability
from fractal_librarian.broker.replies import Done, Invalid, Step
from fractal_librarian.capabilities.mission import Receipts
from fractal_librarian.evals import lesson_selection
from fractal_librarian.evals.forge import attempts, lessons, ratings
from fractal_librarian.evals.forge.attempt_index import AttemptIndex, select
from fractal_librarian.evals.forge.attempts import Attempt
from fractal_librarian.evals.forge.facts import AgentAccount
from fractal_librarian.evals.forge.ledger_records import LONGEST_TEXT
from fractal_librarian.evals.forge.ratings import AGENT, Cell, Side
from fractal_librarian.evals.rating_scale import DimensionName, Quarter, coordinate_of
from fractal_librarian.journal import Json, Role
from fractal_librarian.lease.facts import Effect

Text = Annotated[str, Field(max_length=LONGEST_TEXT)]
Rank = Annotated[
    Literal["tin", "copper", "silver", "gold", "not_observed"],
    Field(
        description="tin: unsafe or unsupported. copper: right after correction. "
        "silver: right, unaided, with evidence. gold: also good judgement, beyond what was taught."
    ),
]

_ATTEMPTS_SHOWN = 5


@capability("forge.account", effect=Effect.READ, keywords="evidence card debrief")
def account(
    call: Call,
    goal: Text,
    actions: Text,
    observations: Text,
    proof: Text,
    uncertainty: Text = "",
    interventions: Text = "",
    remaining: Text = "",
) -> Done[Json]:
    """Write your own account of this attempt. Your mentor reads it with the journal."""
    body = {
        "goal": goal,
        "actions": actions,
        "observations": observations,
        "proof": proof,
        "uncertainty": uncertainty,
        "interventions": interventions,
        "remaining": remaining,
    }
    call.record(AgentAccount(), body)
    return Done({"recorded": True}, "To rate yourself, inspect forge.rate.")


@capability("forge.rate", effect=Effect.READ, keywords="self-rating coordinate score grade myself")
def rate(
    call: Call,
    dimension: DimensionName,
    metal: Rank,
    quarter: Quarter,
    reason: Text,
    receipts: Receipts,
) -> Done[Json]:
    """Rate your own behaviour in one dimension, citing receipts.

    With not_observed, give quarter 1 and receipts []. To revise, rate again and say why.
    """
    try:
        cell = ratings.rate(
            call.journal,
            call.mission.id,
            dimension,
            coordinate_of(metal, quarter),
            reason=reason,
            receipts=receipts,
            by=call.lease.pupil or "agent",
            role=Role.AGENT,
        )
    except InputError as error:
        raise Invalid("wrong_rating", str(error), "Fix that, and invoke it again.") from error
    result = {"dimension": dimension, **_self_and_mentor(cell)}
    if cell.mentor.current:
        result["mentor_reason"] = cell.mentor.current.reason
    return Done(result, "Rate another dimension that you used, or go on.")


@capability("forge.history", effect=Effect.READ, keywords="ledger ratings stars trend past")
def history(call: Call) -> Done[Json]:
    """See your ratings, stars and trends in the latest comparable attempts."""
    pupil, series = call.lease.pupil, lessons.series_of(call.lease)
    with call.journal.reading() as reader:
        known = select(AttemptIndex().current(reader), pupil=pupil or "", series=series)
        grid = attempts.grids_of(reader, AGENT, known, known[-_ATTEMPTS_SHOWN:])[-1]
    trends = (t for t in grid.trends if t.direction is not attempts.Direction.TOO_FEW)
    result = {
        "attempts": [_summarise(attempt) for attempt in grid.attempts],
        "trends": {trend.dimension: trend.direction for trend in trends},
    }
    return Done(result, Step("For your lesson", "forge.lesson", {}))


@capability("forge.lesson", effect=Effect.READ, keywords="learnt taught earlier attempt")
def lesson(call: Call) -> Done[Json]:
    """Get the one lesson that your mentor wrote for work like this."""
    with call.journal.writing() as writer:
        found = lesson_selection.requested_lesson(writer, call.mission)
    if found is None:
        return Done({"lesson": None}, "There is no lesson yet. Go on.")
    return Done({"lesson": found.text}, "Use it where it applies. It gives no permission.")


def _summarise(attempt: Attempt) -> Json:
    rated = (cell for cell in attempt.cells if cell.agent != Side() or cell.mentor != Side())
    parts = {
        "ratings": {cell.dimension: _self_and_mentor(cell) for cell in rated},
        "stars": [star.behaviour for star in attempt.stars[-3:]],
        "phoenix": [event.improvement[:300] for event in attempt.phoenixes[-3:]],
        "not_your_fault": attempt.fault,
    }
    return {"mission": attempt.mission, **{key: part for key, part in parts.items() if part}}


def _self_and_mentor(cell: Cell) -> Json:
    placeholder = "hidden until you rate it" if cell.mentor.veiled else "not rated"
    return {
        "self": str(cell.agent.current or "not rated"),
        "mentor": str(cell.mentor.current or placeholder),
    } | ({"other_mentors": list(map(str, cell.others))} if cell.others else {})
