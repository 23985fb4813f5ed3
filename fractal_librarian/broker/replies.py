"""How a call can end, and the one shape in which an agent hears of it."""

from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Generic, TypeVar

from fractal_librarian.journal import Json, to_json
from fractal_librarian.lease.decision import Decision, Rule
from fractal_librarian.lease.facts import Proof, Status
from fractal_librarian.lease.stops import Stop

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
