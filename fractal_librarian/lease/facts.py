"""What the journal records of a mission's life. Field names here are a stored format."""

from datetime import datetime
from enum import StrEnum
from typing import ClassVar

from fractal_librarian.journal import Fact, Value
from fractal_librarian.lease.stops import Stop, StopKind
from fractal_librarian.lease.terms import Lease
from fractal_librarian.lease.veto import Arm, Bearing
from fractal_librarian.lease.volumes import Identity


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
    """What a check showed: whether it passed, and the folders that it covers whole.

    A proof of copies also names the `destination` that holds them. `totals` go into the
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
    """The librarian's own folders, which no root reaches."""
    roots: dict[str, Identity] = {}  # noqa: RUF012
    arm: Arm | None = None
    """What the mission drew, if its lease leaves the veto to chance."""


class Amended(Fact):
    """The whole lease as it stands from here on. The body holds the operator's reason."""

    kind: ClassVar[str] = "amended"
    lease: Lease
    digest: str
    expires_at: datetime
    roots: dict[str, Identity]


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
    """Those that a change may touch. None if it may touch any."""
    job: bool = False
    runtime: str | None = None
    """The runtime's own tool, if the broker was only asked to clear the call."""
    bearing: Bearing | None = None
    """Only while a veto watches."""


class Replied(Fact):
    """The answer to a call, or a job's outcome. The body holds the result or the error."""

    kind: ClassVar[str] = "reply"
    call: int
    operation: Operation
    name: str
    effect: Effect
    fingerprint: str
    status: Status
    code: str | None = None
    changes: bool = False
    outcome_of_job: bool = False
    proof: Proof | None = None
    runtime: str | None = None
    """If set, `ok` means only cleared: nobody saw this tool run, so it is no evidence."""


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
    """Bytes reserved before they are written. A negative size returns what was not used."""

    kind: ClassVar[str] = "spent"
    size: int


class Revoked(Fact):
    kind: ClassVar[str] = "revoked"


class Imported(Fact):
    """Ends a mission at its grant: it only holds what a transcript reports."""

    kind: ClassVar[str] = "imported"
    source: str
    opening: str
    """A digest of how the conversation begins, by which it is found again."""


class Completed(Fact):
    """The body holds the agent's summary, beside the figures of the cited receipts."""

    kind: ClassVar[str] = "completed"
    receipts: tuple[str, ...]
