"""`mission.*`: get the mission's status, test whether a call is allowed, finish or give up."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StringConstraints

from fractal_librarian.broker.call import Call
from fractal_librarian.broker.capability import capability
from fractal_librarian.broker.replies import Done
from fractal_librarian.evals.mission_completion import complete_mission, give_up_mission
from fractal_librarian.evals.mission_status import overview
from fractal_librarian.journal import Json
from fractal_librarian.lease.facts import Effect, Status
from fractal_librarian.lease.mission_state import MissionStatus
from fractal_librarian.workspace.changes import own_changes

_CHANGES_NAMED = 5

Receipts = Annotated[
    list[str],
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
    Field(max_length=100, description="Receipts from this mission's replies."),
]
Reason = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=4000),
    Field(description="What prevents the goal, and what was done so far."),
]


@capability("mission.status", effect=Effect.READ, keywords="lease permission progress remind where")
def status(call: Call) -> Done[Json]:
    """Get the goal, what the lease allows, the jobs, and what remains to be proved."""
    changes = own_changes(call.services.snapshots, call.mission, _CHANGES_NAMED)
    with call.journal.reading() as reader:
        found = overview(
            call.journal, reader, call.mission.id, changes.model_dump() if changes else None
        )
    state = call.mission.state
    if state.last_work or state.ended or state.stops:
        return found
    listed = call.services.fitting_capabilities(call.lease)
    return replace(found, result=found.result | {"capabilities": listed})


@capability("mission.check", effect=Effect.READ, keywords="permitted may rehearse")
def check(call: Call, name: str, arguments: dict[str, Any] = {}) -> Done[Json]:  # noqa: B006
    """Check whether a call would be allowed, and why, without running it or spending anything."""
    result = call.services.dry_run(call.mission, name, arguments)
    if result["allowed"] or result["status"] is Status.WAITING:
        return Done(result, "Invoke it.")
    return Done(result, "Do not invoke it like this.")


@capability("mission.complete", effect=Effect.READ, keywords="finish done end report")
def complete(call: Call, summary: str, receipts: Receipts | None = None) -> Done[Json]:
    """Finish the mission, once the whole goal is done.

    Without receipts, it cites the proofs that the mission holds.
    """
    report = complete_mission(call, summary, receipts)
    proved = bool(call.lease.done_when)
    result = {"mission": call.mission.id, "state": MissionStatus.COMPLETE, "proved": proved}
    others = "but not the unsupported ones" if "unsupported" in report else "and no others"
    state = MissionStatus.COMPLETE.text(proved=proved)
    return Done(result | report, f"The mission is {state}. Report these figures, {others}.")


@capability(
    "mission.give_up",
    effect=Effect.READ,
    keywords="cannot unable impossible failed abandon abort quit",
)
def give_up(call: Call, reason: Reason) -> Done[Json]:
    """Give up: end the mission as not done, when it cannot be done."""
    give_up_mission(call, reason)
    result = {"mission": call.mission.id, "state": MissionStatus.GIVEN_UP}
    return Done(result, "The mission has ended. Report that it is not done, and why.")
