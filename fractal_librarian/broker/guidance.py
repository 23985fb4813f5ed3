"""Chooses a reply's `next`: short, the same words each time, and always something to do."""

from fractal_librarian.broker.replies import Setback, Step
from fractal_librarian.lease.completion import unproved
from fractal_librarian.lease.facts import Status
from fractal_librarian.lease.standing import Mission, Standing
from fractal_librarian.lease.stops import Stop, StopKind
from fractal_librarian.lease.terms import Lease, Permission

REVOKED = "The operator has revoked this mission. Make no more calls, and end your turn."
GO_ON = "Go on with the goal. The lease covers it: do not ask."
BULK_AFTER = 5

AFTER_SETBACK = {
    Status.FAILED: "Read error.message, and change the call. If you cannot, invoke mentor.ask.",
    Status.INVALID: "Read error.message, and change the call.",
    Status.DENIED: "Do not repeat this call. Invoke mission.status to see what the lease allows.",
    Status.WAITING: "Tell the operator to approve this call. Then send it again unchanged.",
}


def spell(lease: Lease, next: Step | str | None) -> str | None:
    """A step is never named to an agent whose lease does not offer it."""
    if not isinstance(next, Step):
        return next
    match lease.permission(next.name):
        case Permission.ALLOW:
            return f"{next}. The lease covers it: do not ask."
        case Permission.ASK:
            return f"{next}. The operator will be asked to approve it."
    return None


def after_setback(lease: Lease, setback: Setback) -> str:
    return spell(lease, setback.next) or AFTER_SETBACK[setback.status]


def after_stop(stop: Stop | None) -> str:
    if stop is None:
        return "The mission has ended. Report what the receipts show, and end your turn."
    if stop.kind is StopKind.LOOP:
        return "Do not repeat the call. Invoke mentor.ask: an answer lifts this stop."
    return f"Do not retry. Tell the operator: {stop.what} Then end your turn."


def to_completion(lease: Lease, standing: Standing) -> Step | None:
    """The call that completes the mission, once its proofs are enough."""
    if not lease.done_when or unproved(lease, standing):
        return None
    latest = {
        (p.name, p.covers, p.destination): p.receipt
        for p in standing.proofs
        if p.name in lease.done_when
    }
    arguments = {"summary": "<what was done>", "receipts": list(latest.values())}
    return Step("Finish the mission", "mission.complete", arguments)


def to_bulk(mission: Mission, name: str, bulk: str | None) -> str | None:
    """After a run of single-file calls, the capability that does them all."""
    standing = mission.standing
    runs = standing.streak + 1 if standing.last_name == name else 1
    if bulk and runs >= BULK_AFTER and mission.lease.offers(bulk):
        return f"One file a call is too slow for many files. Inspect {bulk}: it does them all."
    return None
