"""The stop conditions, as one table."""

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
class Condition:
    halts_jobs: bool
    lifted_by: str
    how: str


_RESUME = "librarian lease resume {mission}"
_AMEND = "librarian lease amend {mission}"
_MORE = f"{_AMEND} --set budget.calls+=1000 (or budget.bytes_written+=1GB)"
_RECONNECT = f"Connect the volume again. To accept the folder that is there now: {_RESUME}"

CONDITIONS = {
    StopKind.OUT_OF_SCOPE_PATH: Condition(False, "the operator", _RESUME),
    StopKind.LOOP: Condition(False, "a mentor's answer, or the operator", _RESUME),
    StopKind.MISSING_HARDWARE: Condition(
        True, "the same volume's return, or the operator", _RECONNECT
    ),
    StopKind.AUTHENTICATION: Condition(True, "the operator", f"Mend the access, then: {_RESUME}"),
    StopKind.CORRUPTION: Condition(True, "the operator", f"Examine the disk, then: {_RESUME}"),
    StopKind.BUDGET: Condition(True, "the operator", _MORE),
    StopKind.EXPIRY: Condition(True, "the operator", f"{_AMEND} --extend 1d"),
    StopKind.UNENFORCEABLE: Condition(True, "the operator", f"{_AMEND} --set KEY-=VALUE"),
}


class Stop(Value):
    """`what` is permanent, so it holds no text of the agent's; the evidence's body does."""

    kind: StopKind
    what: str
    evidence: str = ""

    @property
    def condition(self) -> Condition:
        return CONDITIONS[self.kind]

    def explain(self, mission: str) -> dict[str, str]:
        return {
            "kind": self.kind,
            "what": self.what,
            "evidence": self.evidence,
            "lifted_by": self.condition.lifted_by,
            "how": self.condition.how.format(mission=mission),
        }
