"""How a call can end, and the one shape in which an agent hears of it.

Chooses a reply's `next`: short, the same words each time, and always something to do.
"""

from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Generic, TypeVar

from fractal_librarian.journal import Json, to_json
from fractal_librarian.lease.decision import Decision, Rule, unproved
from fractal_librarian.lease.facts import Proof, Status
from fractal_librarian.lease.mission_state import Mission, Standing
from fractal_librarian.lease.stops import Stop, StopKind
from fractal_librarian.lease.terms import Lease, Permission

Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class Attachment:
    """An image or other bytes, which travel beside a result and are never cut."""

    mime_type: str
    data: str
    """In base64."""


@dataclass(frozen=True, slots=True)
class Reply:
    status: Status
    receipt: str | None
    """None if nothing was recorded: the journal cannot be written, or the token is of no use."""
    next: str
    result: Json | None = None
    error: Json | None = None
    notes: tuple[str, ...] = ()
    attachments: tuple[Attachment, ...] = ()

    def as_json(self) -> Json:
        outcome = {"result": self.result} if self.error is None else {"error": self.error}
        notes: Json = {"notes": self.notes} if self.notes else {}
        if self.attachments:
            notes["attachments"] = [asdict(attachment) for attachment in self.attachments]
        return {
            "status": self.status,
            "receipt": self.receipt,
            **outcome,
            **notes,
            "next": self.next,
        }


@dataclass(frozen=True)
class Step:
    """The call that should follow. The agent is told of it only if the lease offers it."""

    purpose: str
    name: str
    arguments: Json

    def __str__(self) -> str:
        return f"{self.purpose}: invoke {to_json({'name': self.name, 'arguments': self.arguments})}"


@dataclass(frozen=True)
class Done(Generic[Result]):
    """A result, with what follows from it. A capability may also return a bare result."""

    result: Result
    next: Step | str | None = None
    proof: Proof | None = None
    stop: Stop | None = None
    """A stop that this result calls for."""
    whole: bool = False
    """Send the result uncut, since it is sized for the agent already."""
    attachments: tuple[Attachment, ...] = ()


@dataclass(frozen=True)
class Running:
    """Work goes on as the job that `result` describes."""

    result: Json
    next: Step | str


class Setback(Exception):
    """Ends a call with an error. Say what went wrong in `message`, and what to do in `next`."""

    status: ClassVar[Status]

    def __init__(
        self, code: str, message: str, next: Step | str | None = None, **details: Any
    ) -> None:
        super().__init__(message)
        self.error: Json = {"code": code, "message": message, **details}
        self.next = next
        self.stop: Stop | None = None


class Failed(Setback):
    """The capability ran, and failed."""

    status = Status.FAILED


class Invalid(Setback):
    """The call does not fit the contract."""

    status = Status.INVALID


class Denied(Setback):
    status = Status.DENIED


class Waiting(Setback):
    status = Status.WAITING


class Halted(Setback):
    """A stop holds or begins, or the mission has ended."""

    status = Status.STOPPED


Ending = Done[Json] | Running | Setback | Reply
"""A Reply here is an earlier one that is passed on as it was, such as a job's outcome."""


AFTER_DECLINE = "Do not send this call again. Follow the reason, or go on another way."


def refusal(decision: Decision) -> Setback:
    kind = {Status.DENIED: Denied, Status.WAITING: Waiting, Status.STOPPED: Halted}
    code = decision.stop.kind if decision.stop else decision.status
    check = (
        Step("Check first, then send this call again", *decision.check) if decision.check else None
    )
    advice = AFTER_DECLINE if decision.rule is Rule.DECLINED else check
    setback = kind[decision.status](code, decision.reason, advice, rule=decision.rule)
    setback.stop = decision.stop
    return setback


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
