"""The journal facts of a mission. Their kinds and field names are a stored format."""

from datetime import datetime
from enum import StrEnum
from typing import ClassVar

from fractal_librarian.journal import Fact, Value
from fractal_librarian.lease.stops import Stop, StopKind
from fractal_librarian.lease.terms import Lease
from fractal_librarian.lease.veto import VetoArm, VetoMarks
from fractal_librarian.lease.volumes import RootIdentity


class Effect(StrEnum):
    READ = "read"
    CHECK = "check"
    MUTATE = "mutate"
    UNKNOWN = "unknown"


class Status(StrEnum):
    OK = "ok"
    RUNNING = "running"
    FAILED = "failed"
    INVALID = "invalid"
    DENIED = "denied"
    WAITING = "waiting"
    STOPPED = "stopped"


class Operation(StrEnum):
    DISCOVER = "discover"
    INSPECT = "inspect"
    INVOKE = "invoke"


class Proof(Value):
    """The result of a check: whether it passed, and which folders it covers completely.

    A proof of copies also names the `destination` that contains them. `totals` go into the
    mission's final record.
    """

    passed: bool
    covers: tuple[str, ...] = ()
    destination: str | None = None
    totals: dict[str, int] = {}  # noqa: RUF012


class Granted(Fact):
    kind: ClassVar[str] = "granted"
    lease: Lease
    digest: str
    expires_at: datetime
    private: tuple[str, ...]
    """The librarian's own folders, which are off limits even inside a root."""
    roots: dict[str, RootIdentity] = {}  # noqa: RUF012
    arm: VetoArm | None = None
    """The randomly chosen arm, if the lease has `veto = "random"`."""


class Amended(Fact):
    """The complete lease after an amendment. The body holds the operator's reason."""

    kind: ClassVar[str] = "amended"
    lease: Lease
    digest: str
    expires_at: datetime
    roots: dict[str, RootIdentity]


class Called(Fact):
    """A request and the decision on it. The body holds the arguments."""

    kind: ClassVar[str] = "call"
    operation: Operation
    name: str
    """Empty unless the catalogue has such a capability."""
    effect: Effect
    fingerprint: str
    admitted: bool
    rule: str | None = None
    charged: bool = False
    changes: bool = False
    workspaces: tuple[str, ...] | None = None
    """The workspaces that this change may touch. None if it may touch any."""
    job: bool = False
    runtime: str | None = None
    """The runtime's own tool, if the broker was only asked to clear the call."""
    bearing: VetoMarks | None = None
    """Set only while a veto is armed."""


class Replied(Fact):
    """The reply to a call, or a job's outcome. The body holds the result or the error."""

    kind: ClassVar[str] = "reply"
    call: int
    operation: Operation
    name: str
    effect: Effect
    fingerprint: str
    status: Status
    code: str | None = None
    changes: bool = False
    changed_nothing: bool | None = None
    """Set if a call that could have changed something is known not to have."""
    outcome_of_job: bool = False
    proof: Proof | None = None
    runtime: str | None = None
    """If set, `ok` only means cleared. The broker did not see the tool run, so it is no proof."""


class Stopped(Fact):
    kind: ClassVar[str] = "stopped"
    stop: Stop


class Resumed(Fact):
    kind: ClassVar[str] = "resumed"
    lifted: tuple[StopKind, ...]


class Approved(Fact):
    kind: ClassVar[str] = "approved"
    fingerprint: str


class Declined(Fact):
    """The operator refused a call that had not run yet. The body holds the reason."""

    kind: ClassVar[str] = "declined"
    name: str
    fingerprint: str


class Spent(Fact):
    """Bytes reserved before they are written. A negative size refunds unused bytes."""

    kind: ClassVar[str] = "spent"
    size: int


class Undone(Fact):
    """The operator began to undo the changes after entry `to`. The body holds any chosen paths."""

    kind: ClassVar[str] = "undone"
    to: int


class TurnTaken(Fact):
    """The cost of one turn of `librarian run`. The body holds the model's raw `calls`."""

    kind: ClassVar[str] = "run_turn"
    input_tokens: int
    output_tokens: int
    seconds: float


class Revoked(Fact):
    kind: ClassVar[str] = "revoked"


class GaveUp(Fact):
    """The mission ended without reaching its goal. The body holds the reason."""

    kind: ClassVar[str] = "gave_up"
    cause: str | None = None
    """How an unattended run ended, if the run gave up and not the agent."""
    what: str | None = None
    """The cause as a sentence. It cannot be erased, so it never quotes the agent."""


class Reopened(Fact):
    """The operator let an ended mission continue. The body holds the reason."""

    kind: ClassVar[str] = "reopened"


class Imported(Fact):
    """Marks a mission that only holds an imported transcript. It ends as soon as it is granted."""

    kind: ClassVar[str] = "imported"
    source: str
    opening: str
    """A digest of the conversation's first messages, used to recognise it later."""


class Completed(Fact):
    """The body holds the agent's summary and the totals of the cited receipts."""

    kind: ClassVar[str] = "completed"
    receipts: tuple[str, ...]
