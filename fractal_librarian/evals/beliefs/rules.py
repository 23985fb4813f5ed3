"""The kinds of belief, and the table of rules that add beliefs and change their state."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto


class BeliefKind(StrEnum):
    """The kinds of belief, most urgent first."""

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


class BeliefState(StrEnum):
    ACTIVE = auto()
    WEAKENED = auto()
    """A later event may have made it false, and nothing has confirmed or disproved it."""
    CONTRADICTED = auto()
    """A later entry showed the opposite."""
    RETIRED = auto()
    """It no longer applies."""


class BeliefEvent(Enum):
    """An event that rules react to. One entry can produce several."""

    JOB_BEGAN = auto()
    JOB_ENDED = auto()
    ADMITTED = auto()
    SUCCEEDED = auto()
    READ = auto()
    CHANGED = auto()
    FAILED = auto()
    RUN_FAILED = auto()
    """A job or a check failed."""
    CHECK_PASSED = auto()
    CHECK_INSUFFICIENT = auto()
    CHECK_FAILED = auto()
    SETTLED = auto()
    """A check passed, in a mission that names no proofs."""
    PROVED = auto()
    """The mission's proofs now satisfy `done_when`."""
    UNPROVED = auto()
    REFUSED = auto()
    APPROVAL_NEEDED = auto()
    APPROVED = auto()
    DECLINED = auto()
    STOPPED = auto()
    STOP_CLEARED = auto()
    ENDED = auto()
    REOPENED = auto()


class RuleScope(Enum):
    CALL = auto()
    """Beliefs about this exact call."""
    CAPABILITY = auto()
    """Beliefs about any call of this capability."""
    MISSION = auto()


@dataclass(frozen=True)
class AddBelief:
    """A rule that adds a belief, or renews the current one in its scope."""

    kind: BeliefKind
    scope: RuleScope
    claim: str
    given: BeliefKind | None = None
    """The rule needs an active belief of this kind. It cites that belief, which fills `{about}`."""
    unless: BeliefKind | None = None


@dataclass(frozen=True)
class SetState:
    """A rule that sets the state of the current beliefs in its scope."""

    kind: BeliefKind
    scope: RuleScope
    state: BeliefState


BLOCKED, READY = BeliefKind.ACTION_BLOCKED, BeliefKind.ACTION_READY
APPROVAL, REPORT = BeliefKind.USER_APPROVAL_PENDING, BeliefKind.REPORT_READY
RUNNING, RUN_FAILED = BeliefKind.PIPELINE_RUNNING, BeliefKind.PIPELINE_FAILED
PENDING, VALID = BeliefKind.VALIDATION_PENDING, BeliefKind.VALIDATION_COMPLETE
FAILURE, FIX = BeliefKind.FAILURE_SIGNATURE_ACTIVE, BeliefKind.FIX_ATTEMPTED
DIAGNOSIS = BeliefKind.ISSUE_UNDER_DIAGNOSIS
CALL, CAPABILITY, MISSION = RuleScope
ACTIVE, WEAKENED, CONTRADICTED, RETIRED = BeliefState

RULES: dict[BeliefEvent, tuple[AddBelief | SetState, ...]] = {
    BeliefEvent.JOB_BEGAN: (AddBelief(RUNNING, CALL, "{name} runs as job {detail}"),),
    BeliefEvent.JOB_ENDED: (SetState(RUNNING, CALL, RETIRED),),
    BeliefEvent.ADMITTED: (
        SetState(APPROVAL, CALL, RETIRED),
        SetState(READY, CALL, RETIRED),
        SetState(BLOCKED, CALL, CONTRADICTED),
        SetState(BLOCKED, CAPABILITY, WEAKENED),
    ),
    BeliefEvent.SUCCEEDED: (
        SetState(FAILURE, CALL, CONTRADICTED),
        SetState(FAILURE, CAPABILITY, WEAKENED),
        SetState(RUN_FAILED, CALL, CONTRADICTED),
        SetState(RUN_FAILED, CAPABILITY, WEAKENED),
        SetState(DIAGNOSIS, CAPABILITY, RETIRED),
        SetState(FIX, CAPABILITY, RETIRED),
    ),
    BeliefEvent.READ: (
        AddBelief(
            DIAGNOSIS, CAPABILITY, "looking into why {about} failed", FAILURE, unless=DIAGNOSIS
        ),
    ),
    BeliefEvent.CHANGED: (
        AddBelief(
            FIX, CAPABILITY, "{name} came after {about} failed; not tried again", given=FAILURE
        ),
        AddBelief(PENDING, MISSION, "{name} {detail}; no check has passed since"),
        SetState(DIAGNOSIS, MISSION, RETIRED),
        SetState(VALID, MISSION, WEAKENED),
        SetState(REPORT, MISSION, WEAKENED),
    ),
    BeliefEvent.FAILED: (
        AddBelief(FAILURE, CALL, "{name} gave {detail}"),
        SetState(FIX, CALL, CONTRADICTED),
    ),
    BeliefEvent.RUN_FAILED: (AddBelief(RUN_FAILED, CALL, "{name} failed"),),
    BeliefEvent.CHECK_PASSED: (
        AddBelief(VALID, CAPABILITY, "{name} passed"),
        SetState(PENDING, MISSION, RETIRED),
    ),
    BeliefEvent.CHECK_INSUFFICIENT: (
        AddBelief(PENDING, MISSION, "{name} ran, and is no proof yet"),
        SetState(VALID, CAPABILITY, CONTRADICTED),
    ),
    BeliefEvent.CHECK_FAILED: (
        SetState(VALID, CAPABILITY, CONTRADICTED),
        SetState(REPORT, MISSION, WEAKENED),
    ),
    BeliefEvent.SETTLED: (
        AddBelief(
            REPORT, MISSION, "{name} passed after the last change", PENDING, unless=RUN_FAILED
        ),
    ),
    BeliefEvent.PROVED: (AddBelief(REPORT, MISSION, "the goal is proved"),),
    BeliefEvent.UNPROVED: (SetState(REPORT, MISSION, CONTRADICTED),),
    BeliefEvent.REFUSED: (AddBelief(BLOCKED, CALL, "a call of {name} was {detail}"),),
    BeliefEvent.APPROVAL_NEEDED: (AddBelief(APPROVAL, CALL, "{name} waits for the operator"),),
    BeliefEvent.DECLINED: (SetState(APPROVAL, CALL, RETIRED),),
    BeliefEvent.APPROVED: (
        AddBelief(READY, CALL, "{about} is approved, once", given=APPROVAL),
        SetState(APPROVAL, CALL, RETIRED),
    ),
    BeliefEvent.STOPPED: (AddBelief(BLOCKED, CALL, "all work is stopped: {name}"),),
    BeliefEvent.STOP_CLEARED: (SetState(BLOCKED, CALL, RETIRED),),
    BeliefEvent.ENDED: tuple(
        SetState(kind, MISSION, RETIRED) for kind in BeliefKind if kind is not VALID
    ),
    BeliefEvent.REOPENED: (SetState(VALID, MISSION, RETIRED),),
}
