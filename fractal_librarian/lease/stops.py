"""The kinds of stop, with what each one halts and how it is cleared."""

from dataclasses import dataclass
from enum import StrEnum

from fractal_librarian.journal import Value


class StopKind(StrEnum):
    """The first four are also the names of their switches in a lease's `[stop]` table."""

    OUT_OF_SCOPE_PATH = "out_of_scope_path"
    MISSING_HARDWARE = "missing_hardware"
    AUTHENTICATION = "authentication"
    CORRUPTION = "corruption"
    LOOP = "loop"
    BUDGET = "budget"
    EXPIRY = "expiry"
    UNENFORCEABLE = "unenforceable"


@dataclass(frozen=True)
class StopCondition:
    halts_jobs: bool
    cleared_by: str
    how: str


_RESUME = "librarian lease resume {mission}"
_AMEND = "librarian lease amend {mission}"
_MORE = f"{_AMEND} --set budget.calls+=1000 (or budget.bytes_written+=1GB, budget.tokens+=100000)"
_RECONNECT = f"Connect the volume again. To accept the folder that is there now: {_RESUME}"

CONDITIONS = {
    StopKind.OUT_OF_SCOPE_PATH: StopCondition(False, "the operator", _RESUME),
    StopKind.LOOP: StopCondition(False, "a mentor's answer, or the operator", _RESUME),
    StopKind.MISSING_HARDWARE: StopCondition(
        True, "reconnecting the volume, or the operator", _RECONNECT
    ),
    StopKind.AUTHENTICATION: StopCondition(
        True, "the operator", f"Fix the permissions, then: {_RESUME}"
    ),
    StopKind.CORRUPTION: StopCondition(True, "the operator", f"Check the disk, then: {_RESUME}"),
    StopKind.BUDGET: StopCondition(True, "the operator", _MORE),
    StopKind.EXPIRY: StopCondition(True, "the operator", f"{_AMEND} --extend 1d"),
    StopKind.UNENFORCEABLE: StopCondition(True, "the operator", f"{_AMEND} --set KEY-=VALUE"),
}


class Stop(Value):
    """`what` cannot be erased, so it never quotes the agent. The `evidence` entry's body does."""

    kind: StopKind
    what: str
    evidence: str = ""
    limit: str | None = None
    """For a stop on the budget, its key in the lease's `[budget]` table."""

    @property
    def condition(self) -> StopCondition:
        return CONDITIONS[self.kind]

    def explain(self, mission: str) -> dict[str, str]:
        return {
            "kind": self.kind,
            "what": self.what,
            "evidence": self.evidence,
            "lifted_by": self.condition.cleared_by,
            "how": self.condition.how.format(mission=mission),
        }
