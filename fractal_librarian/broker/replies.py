"""The results and errors of a call, and the reply that an agent receives.

Every reply has a `next` that tells the agent what to do. Its wording is short and fixed.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

from fractal_librarian.base.text import gist
from fractal_librarian.journal import Json, to_json
from fractal_librarian.lease.decision import Decision, Rule, missing_proofs
from fractal_librarian.lease.facts import Proof, Status
from fractal_librarian.lease.mission_state import Mission, MissionState
from fractal_librarian.lease.stops import Stop, StopKind
from fractal_librarian.lease.terms import Lease, Permission, proves_an_archive

ResultT = TypeVar("ResultT")

AFTER_DECLINE = "Do not send this call again. Follow the reason, or go on another way."

REVOKED = "The operator has revoked this mission. Make no more calls, and end your turn."
GO_ON = "Go on with the goal. The lease covers it: do not ask."
REPEATED = "You have made this call before, and nothing has changed since. Do not repeat it."
_OR_GIVE_UP = "If no capability can do it, invoke mission.give_up."
_MAX_GOAL_REPEATED = 300
BULK_AFTER = 5

AFTER_ERROR = {
    Status.FAILED: "Read error.message, and change the call. If you cannot, invoke mentor.ask.",
    Status.INVALID: "Read error.message, and change the call.",
    Status.DENIED: "Do not repeat this call. Invoke mission.status to see what the lease allows.",
    Status.WAITING: "Tell the operator to approve this call. Then send it again unchanged.",
}


@dataclass(frozen=True, slots=True)
class Attachment:
    """An image or other binary data that is sent with a result. It is never truncated."""

    mime_type: str
    data: str
    """In base64."""

    def as_json(self) -> Json:
        """Return it as a data URL, the only form in which Open WebUI shows a model an image."""
        kind = self.mime_type.partition(";")[0].strip()
        return {"mime_type": self.mime_type, "url": f"data:{kind};base64,{self.data}"}

    @classmethod
    def from_json(cls, sent: Json) -> "Attachment":
        """Read another librarian's attachment. Release 0.1.0 sends bare base64 in `data`."""
        return cls(sent["mime_type"], (sent.get("url") or sent["data"]).rpartition(",")[2])


@dataclass(frozen=True, slots=True)
class BrokerReply:
    status: Status
    receipt: str | None
    """None if nothing was recorded, because of a journal failure or a bad or revoked token."""
    next: str
    result: Json | None = None
    error: Json | None = None
    notes: tuple[str, ...] = ()
    attachments: tuple[Attachment, ...] = ()
    step: "Step | None" = field(default=None, compare=False)
    """The call that `next` describes. It is stored in the journal, but not sent."""

    def as_json(self) -> Json:
        outcome = {"result": self.result} if self.error is None else {"error": self.error}
        notes: Json = {"notes": self.notes} if self.notes else {}
        if self.attachments:
            notes["attachments"] = [attachment.as_json() for attachment in self.attachments]
        return {
            "status": self.status,
            "receipt": self.receipt,
            **outcome,
            **notes,
            "next": self.next,
        }


@dataclass(frozen=True)
class Step:
    """A suggested next call. The agent sees it only if the lease offers that capability."""

    purpose: str
    name: str
    arguments: Json
    approved: bool = False
    """Whether the operator has already approved this call."""

    def __str__(self) -> str:
        return f"{self.purpose}: invoke {to_json({'name': self.name, 'arguments': self.arguments})}"


@dataclass(frozen=True)
class Done(Generic[ResultT]):
    """A result, with an optional next step and proof.

    A capability may also return a bare result.
    """

    result: ResultT
    next: Step | str | None = None
    proof: Proof | None = None
    stop: Stop | None = None
    """A stop that this result triggers."""
    whole: bool = False
    """Do not truncate the result, because the capability has already limited its size."""
    attachments: tuple[Attachment, ...] = ()
    changed_nothing: bool = False
    """Set by the broker, when it saw that a call that could change things did not."""


@dataclass(frozen=True)
class Running:
    """The call continues as a job, which `result` describes."""

    result: Json
    next: Step | str


class CallError(Exception):
    """Ends a call with an error. `message` says what went wrong, and `next` what to do."""

    status: ClassVar[Status]

    def __init__(
        self, code: str, message: str, next: Step | str | None = None, **details: Any
    ) -> None:
        super().__init__(message)
        self.error: Json = {"code": code, "message": message, **details}
        self.next = next
        self.stop: Stop | None = None
        self.changed_nothing = False


class Failed(CallError):
    """The capability ran, and failed."""

    status = Status.FAILED


class Invalid(CallError):
    """The request or its arguments are not valid."""

    status = Status.INVALID


class Denied(CallError):
    status = Status.DENIED


class NeedsApproval(CallError):
    status = Status.WAITING


class Halted(CallError):
    """The mission is stopped or has ended, or this error stops it."""

    status = Status.STOPPED


CallResult = Done[Json] | Running | CallError | BrokerReply
"""A BrokerReply here is an earlier reply that is relayed unchanged, such as a job's outcome."""


def refusal(decision: Decision) -> CallError:
    """Return the error for a decision that does not allow a call."""
    kind = {error.status: error for error in (Invalid, Denied, NeedsApproval, Halted)}
    code = decision.stop.kind if decision.stop else decision.status
    check = (
        Step("Check first, then send this call again", *decision.check) if decision.check else None
    )
    advice = AFTER_DECLINE if decision.rule is Rule.DECLINED else check
    if decision.rule is Rule.HIDDEN:
        advice = "Do without hidden files. files.list and files.search leave them out."
    failure = kind[decision.status](code, decision.reason, advice, rule=decision.rule)
    failure.stop = decision.stop
    return failure


def describe_step(lease: Lease, next: Step | str | None) -> str | None:
    """Return the text for a next step, or None if the lease does not offer its capability."""
    if not isinstance(next, Step):
        return next
    if next.approved:
        return f"{next}."
    match lease.permission(next.name):
        case Permission.ALLOW:
            return f"{next}. The lease covers it: do not ask."
        case Permission.ASK:
            return f"{next}. The operator will be asked to approve it."
    return None


def after_error(lease: Lease, failure: CallError) -> str:
    return describe_step(lease, failure.next) or AFTER_ERROR[failure.status]


def after_stop(stop: Stop | None) -> str:
    if stop is None:
        return "The mission has ended. Report what the receipts show, and end your turn."
    if stop.kind is StopKind.LOOP:
        return "Do not repeat the call. Invoke mentor.ask: an answer clears this stop."
    return f"Do not retry. Tell the operator: {stop.what} Then end your turn."


def completion_step(lease: Lease, state: MissionState) -> Step | None:
    """Return the call that completes the mission, or None if a proof is missing."""
    if not lease.done_when or missing_proofs(lease, state):
        return None
    arguments = {"summary": "The required checks have passed."}
    return Step("Finish the mission", "mission.complete", arguments)


def towards_goal(lease: Lease, *, changed: bool) -> str:
    """Return the `next` of a reply that suggests nothing itself.

    It repeats the goal, because a small model attends to the last message above all.
    """
    if changed:
        finish = " and ".join(lease.done_when) or "mission.complete"
        advice = f"If any of it is left to do, do that now. If not, invoke {finish}."
    elif lease.destinations or lease.workspaces:
        advice = f"You have changed nothing yet. If you know enough, do it now. {_OR_GIVE_UP}"
    else:
        advice = f"Take the next step. {_OR_GIVE_UP}"
    return f"The goal: {gist(lease.goal, _MAX_GOAL_REPEATED)} {advice}"


def bulk_fits(lease: Lease, name: str, bulk: str) -> bool:
    """Return whether `bulk` could replace many calls of `name`. The archive is only for photos."""
    about_photos = proves_an_archive(lease) or name.startswith("media.")
    can_archive = about_photos and bool(lease.destinations or lease.workspaces)
    return lease.offers(bulk) and (can_archive or not bulk.startswith("archive."))


def bulk_hint(mission: Mission, name: str, bulk: str | None) -> str | None:
    """Suggest the bulk capability after several single-file calls in a row."""
    state = mission.state
    runs = state.streak + 1 if state.last_name == name else 1
    if bulk and runs >= BULK_AFTER and bulk_fits(mission.lease, name, bulk):
        return f"One file a call is too slow for many files. Inspect {bulk}: it does them all."
    return None
