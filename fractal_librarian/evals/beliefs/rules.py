"""What may be believed, and the one table that says when. Pure."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto


class Kind(StrEnum):
    """The types of belief, the most urgent first."""

    ACTION_BLOCKED = auto()
    USER_APPROVAL_PENDING = auto()
    PIPELINE_RUNNING = auto()
    PIPELINE_FAILED = auto()
    ACTION_READY = auto()
    REPORT_READY = auto()
    VALIDATION_PENDING = auto()
    FAILURE_SIGNATURE_ACTIVE = auto()
    FIX_ATTEMPTED = auto()
    ISSUE_UNDER_DIAGNOSIS = auto()
    VALIDATION_COMPLETE = auto()


class State(StrEnum):
    ACTIVE = auto()
    WEAKENED = auto()
    """Something happened that may have changed it, and nothing has shown either way."""
    CONTRADICTED = auto()
    """A later entry showed the opposite."""
    RETIRED = auto()
    """It ran its course."""


class Event(Enum):
    """What an entry can mean. One entry may mean several things."""

    JOB_BEGAN = auto()
    JOB_ENDED = auto()
    ADMITTED = auto()
    WORKED = auto()
    LOOKED = auto()
    CHANGED = auto()
    FAILED = auto()
    RUN_FAILED = auto()
    """A job or a check failed."""
    CHECK_PASSED = auto()
    CHECK_FELL_SHORT = auto()
    CHECK_FAILED = auto()
    SETTLED = auto()
    """A check passed, in a mission that names no proofs."""
    PROVED = auto()
    """The proofs at hand now settle `done_when`."""
    UNPROVED = auto()
    REFUSED = auto()
    HELD = auto()
    APPROVED = auto()
    DECLINED = auto()
    STOPPED = auto()
    LIFTED = auto()
    ENDED = auto()


class Scope(Enum):
    CALL = auto()
    """Beliefs about this very call."""
    CAPABILITY = auto()
    """Beliefs about any call of this capability."""
    MISSION = auto()


@dataclass(frozen=True)
class Form:
    """Forms a belief, or renews the one that stands within the scope."""

    kind: Kind
    scope: Scope
    claim: str
    given: Kind | None = None
    """Only while a belief of this kind stands. It is cited, and is the claim's `{about}`."""
    unless: Kind | None = None


@dataclass(frozen=True)
class Revise:
    """Moves the beliefs that stand within the scope to another state."""

    kind: Kind
    scope: Scope
    state: State


BLOCKED, READY = Kind.ACTION_BLOCKED, Kind.ACTION_READY
APPROVAL, REPORT = Kind.USER_APPROVAL_PENDING, Kind.REPORT_READY
RUNNING, RUN_FAILED = Kind.PIPELINE_RUNNING, Kind.PIPELINE_FAILED
PENDING, VALID = Kind.VALIDATION_PENDING, Kind.VALIDATION_COMPLETE
FAILURE, FIX = Kind.FAILURE_SIGNATURE_ACTIVE, Kind.FIX_ATTEMPTED
DIAGNOSIS = Kind.ISSUE_UNDER_DIAGNOSIS
CALL, CAPABILITY, MISSION = Scope
ACTIVE, WEAKENED, CONTRADICTED, RETIRED = State

RULES: dict[Event, tuple[Form | Revise, ...]] = {
    Event.JOB_BEGAN: (Form(RUNNING, CALL, "{name} runs as job {detail}"),),
    Event.JOB_ENDED: (Revise(RUNNING, CALL, RETIRED),),
    Event.ADMITTED: (
        Revise(APPROVAL, CALL, RETIRED),
        Revise(READY, CALL, RETIRED),
        Revise(BLOCKED, CALL, CONTRADICTED),
        Revise(BLOCKED, CAPABILITY, WEAKENED),
    ),
    Event.WORKED: (
        Revise(FAILURE, CALL, CONTRADICTED),
        Revise(FAILURE, CAPABILITY, WEAKENED),
        Revise(RUN_FAILED, CALL, CONTRADICTED),
        Revise(RUN_FAILED, CAPABILITY, WEAKENED),
        Revise(DIAGNOSIS, CAPABILITY, RETIRED),
        Revise(FIX, CAPABILITY, RETIRED),
    ),
    Event.LOOKED: (
        Form(DIAGNOSIS, CAPABILITY, "looking into why {about} failed", FAILURE, unless=DIAGNOSIS),
    ),
    Event.CHANGED: (
        Form(FIX, CAPABILITY, "{name} came after {about} failed; not tried again", given=FAILURE),
        Form(PENDING, MISSION, "{name} {detail}; no check has passed since"),
        Revise(DIAGNOSIS, MISSION, RETIRED),
        Revise(VALID, MISSION, WEAKENED),
        Revise(REPORT, MISSION, WEAKENED),
    ),
    Event.FAILED: (
        Form(FAILURE, CALL, "{name} gave {detail}"),
        Revise(FIX, CALL, CONTRADICTED),
    ),
    Event.RUN_FAILED: (Form(RUN_FAILED, CALL, "{name} failed"),),
    Event.CHECK_PASSED: (
        Form(VALID, CAPABILITY, "{name} passed"),
        Revise(PENDING, MISSION, RETIRED),
    ),
    Event.CHECK_FELL_SHORT: (
        Form(PENDING, MISSION, "{name} ran, and is no proof yet"),
        Revise(VALID, CAPABILITY, CONTRADICTED),
    ),
    Event.CHECK_FAILED: (
        Revise(VALID, CAPABILITY, CONTRADICTED),
        Revise(REPORT, MISSION, WEAKENED),
    ),
    Event.SETTLED: (
        Form(REPORT, MISSION, "{name} passed after the last change", PENDING, unless=RUN_FAILED),
    ),
    Event.PROVED: (Form(REPORT, MISSION, "the goal is proved"),),
    Event.UNPROVED: (Revise(REPORT, MISSION, CONTRADICTED),),
    Event.REFUSED: (Form(BLOCKED, CALL, "a call of {name} was {detail}"),),
    Event.HELD: (Form(APPROVAL, CALL, "{name} waits for the operator"),),
    Event.DECLINED: (Revise(APPROVAL, CALL, RETIRED),),
    Event.APPROVED: (
        Form(READY, CALL, "{about} is approved, once", given=APPROVAL),
        Revise(APPROVAL, CALL, RETIRED),
    ),
    Event.STOPPED: (Form(BLOCKED, CALL, "all work is stopped: {name}"),),
    Event.LIFTED: (Revise(BLOCKED, CALL, RETIRED),),
    Event.ENDED: tuple(Revise(kind, MISSION, RETIRED) for kind in Kind if kind is not VALID),
}
