"""A mission's lease and current state, derived from its journal entries.

Nothing sets this state directly. Two views fold each new entry into a stored row, in the
transaction that appends it. `GRANTS` holds the lease, which rarely changes. `MISSION_STATES` holds
a `MissionState`, which changes on most calls:

    fact               effect on the state
    Granted            creates it, and arms the veto if the lease has one
    Called             charges the budget and uses up an approval; a change drops all proofs
    Replied            adds or revokes a proof; counts refusals, I/O errors and waiting calls
    Spent              adds to `bytes_written`
    TurnTaken          adds to `tokens`
    Stopped, Resumed   add and clear stops
    Amended            sets `expires_at`, and drops the proofs made by commands
    Approved, Declined move a call from `waiting` to `approved` or `declined`
    Completed, GaveUp, Revoked, Imported   set `ended`
    Undone             drops all proofs
    Reopened           clears `ended`, and drops all proofs

A change drops the proofs twice, when it is called and when it replies. A check that overlaps a
change in any way therefore proves nothing. The proofs come back if the reply shows that nothing
changed, unless another change or a check came in between.

Expiry is not an entry: `MissionState.status` compares the clock with `expires_at`.

The rows are stored as JSON. If you change a field or a fold, raise the view's version.
"""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from fnmatch import fnmatchcase

from fractal_librarian.journal import Entry, Reader, Value, View, receipt_of
from fractal_librarian.journal.store import DamagedRow
from fractal_librarian.lease import facts
from fractal_librarian.lease.facts import Operation, Replied, Status
from fractal_librarian.lease.stops import Stop, StopKind
from fractal_librarian.lease.terms import PROOF, Lease, always_allowed
from fractal_librarian.lease.veto import VETO, VetoArm, VetoState
from fractal_librarian.lease.volumes import RootIdentity, RootProblems, find_root_problems

IO_ERROR = "io_error"
"""The error code of a call that failed on a disk error."""

MAX_WAITING = 100
"""How many calls may wait for approval. More are denied."""

_MAX_KEPT = 32
"""The limit on stored refusals and proofs, which keeps each row small."""
_RECENT_CALLS = 8
_SHORT_HASH = 8


class MissionStatus(StrEnum):
    ACTIVE = "active"
    STOPPED = "stopped"
    EXPIRED = "expired"
    COMPLETE = "complete"
    GIVEN_UP = "given_up"
    REVOKED = "revoked"
    IMPORTED = "imported"

    def text(self, *, proved: bool | None = None) -> str:
        """Return the status as people read it. Pass `Mission.proved`."""
        return "complete (unproved)" if proved is False else self.replace("_", " ")


ENDINGS: dict[type[Value], MissionStatus] = {
    facts.Revoked: MissionStatus.REVOKED,
    facts.Completed: MissionStatus.COMPLETE,
    facts.GaveUp: MissionStatus.GIVEN_UP,
    facts.Imported: MissionStatus.IMPORTED,
}


class Grant(Value):
    lease: Lease
    digest: str
    granted_at: datetime
    seq: int = 0
    """The number of its entry. Missions are ordered by this, because the clock can be set back."""
    roots: dict[str, RootIdentity] = {}  # noqa: RUF012
    amendments: int = 0


class HeldProof(Value):
    """A passing proof that is still valid."""

    name: str
    receipt: str
    covers: tuple[str, ...]
    destination: str | None = None
    fingerprint: str = ""

    def is_rechecked_by(self, name: str) -> bool:
        """Checks of copies, such as `archive.check` and `archive.verify`, read the same files."""
        related = self.destination and name.rpartition(".")[0] == self.name.rpartition(".")[0]
        return name == self.name or bool(related)


class PendingCall(Value):
    """A call that needs the operator's approval."""

    name: str
    receipt: str
    fingerprint: str


class BeforeChange(Value):
    """What a running job has reset in the state, in case it turns out to change nothing."""

    call: int
    last_change: int
    changed_workspaces: tuple[str, ...] | None
    proofs: tuple[HeldProof, ...]


class MissionState(Value):
    """Everything that a decision needs, apart from the lease and the request."""

    expires_at: datetime
    private: tuple[str, ...] = ()
    ended: MissionStatus | None = None
    ended_by: int = 0
    """The number of the entry that ended the mission."""
    reopened_by: int = 0
    """The number of the entry that last reopened it."""
    stops: tuple[Stop, ...] = ()
    calls: int = 0
    calls_of: dict[str, int] = {}  # noqa: RUF012
    bytes_written: int = 0
    tokens: int = 0
    refused: int = 0
    """How many calls were invalid, denied or blocked by a stop, in all."""
    refusals: tuple[str, ...] = ()
    refusals_in_a_row: int = 0
    io_errors: tuple[str, ...] = ()
    """The distinct calls that hit an I/O error since the last successful call."""
    waiting: tuple[PendingCall, ...] = ()
    approved: tuple[str, ...] = ()
    declined: tuple[PendingCall, ...] = ()
    """Each has the receipt of the operator's decision, whose body holds the reason."""
    last_change: int = 0
    changed_workspaces: tuple[str, ...] | None = ()
    """None once a call ran that may have changed any of them."""
    proofs: tuple[HeldProof, ...] = ()
    """Passing proofs that began after the last change, and that no later check has revoked."""
    before_change: BeforeChange | None = None
    last_work: int = 0
    """The number of the last reply to a call that ran, not counting always-allowed ones."""
    last_name: str = ""
    streak: int = 0
    """How often in a row `last_name` has run."""
    has_changed: bool = False
    """Whether a call that changes things has succeeded."""
    since_change: tuple[str, ...] = ()
    """The last few calls that succeeded since then, by the start of their fingerprints."""
    arm: VetoArm | None = None
    watch: VetoState | None = None
    """Set while a veto is armed, which lasts until the first change."""

    def status(self, now: datetime) -> MissionStatus:
        if self.ended:
            return self.ended
        if now >= self.expires_at:
            return MissionStatus.EXPIRED
        return MissionStatus.STOPPED if self.stops else MissionStatus.ACTIVE

    @property
    def latest_stop(self) -> Stop | None:
        """The stop to report to the agent. None if the mission has ended."""
        return self.stops[-1] if self.stops and not self.ended else None

    def calls_matching(self, pattern: str) -> int:
        return sum(count for name, count in self.calls_of.items() if fnmatchcase(name, pattern))

    def after_charge(self, name: str) -> "MissionState":
        calls_of = self.calls_of | {name: self.calls_of.get(name, 0) + 1}
        return self.but(calls=self.calls + 1, calls_of=calls_of)

    def repeats(self, reply: Replied) -> bool:
        """Return whether this call succeeded recently, with no change in between."""
        return not reply.changes and reply.fingerprint[:_SHORT_HASH] in self.since_change

    def stopped_by(self, kind: StopKind) -> bool:
        return any(stop.kind is kind for stop in self.stops)

    def proofs_after(self, reply: Replied, seq: int) -> tuple[HeldProof, ...]:
        """Return the valid proofs after a reply. A failed check revokes those on the same files."""
        proof = reply.proof
        if reply.runtime:
            return self.proofs
        interrupted = reply.status is Status.FAILED or (
            reply.outcome_of_job and reply.status is not Status.OK
        )
        if (proof and not proof.passed) or (interrupted and reply.effect is facts.Effect.CHECK):
            return tuple(each for each in self.proofs if not each.is_rechecked_by(reply.name))
        if proof is None or reply.call < self.last_change:
            return self.proofs
        new = HeldProof(
            name=reply.name,
            receipt=receipt_of(seq),
            covers=proof.covers,
            destination=proof.destination,
            fingerprint=reply.fingerprint,
        )
        subject = new.name, new.covers, new.destination
        others = (p for p in self.proofs if (p.name, p.covers, p.destination) != subject)
        return (*others, new)[-_MAX_KEPT:]


@dataclass(frozen=True)
class Mission:
    id: str
    grant: Grant
    state: MissionState

    @property
    def lease(self) -> Lease:
        return self.grant.lease

    @property
    def proved(self) -> bool | None:
        """Whether completing the mission took a proof. None unless it is complete."""
        return bool(self.lease.done_when) if self.state.ended is MissionStatus.COMPLETE else None

    def status_text(self, now: datetime) -> str:
        return self.state.status(now).text(proved=self.proved)

    def root_problems(self) -> RootProblems:
        """Check the roots on disk now."""
        return find_root_problems(self.lease, self.grant.roots)


def load(reader: Reader, mission: str) -> Mission:
    return _with_state(reader, mission, reader.row(GRANTS, mission))


def _with_state(reader: Reader, mission: str, grant: Grant | None) -> Mission:
    state = reader.row(MISSION_STATES, mission)
    if grant is None and state is None:
        raise LookupError(f"there is no mission {mission!r}")
    if grant is None or state is None:
        raise DamagedRow(GRANTS.name if grant is None else MISSION_STATES.name)
    return Mission(mission, grant, state)


def ending_text(reader: Reader, mission: Mission) -> str | None:
    """Return the summary of a complete mission, or the reason for giving up, unless erased."""
    body = (mission.state.ended_by and reader.body(mission.state.ended_by)) or {}
    return body.get("summary") or body.get("reason")


def missions(reader: Reader) -> list[Mission]:
    """Return all missions, oldest first."""
    found = (_with_state(reader, mission, grant) for mission, grant in reader.rows(GRANTS).items())
    return sorted(found, key=lambda mission: mission.grant.seq)


def _fold_grant(grant: Grant | None, entry: Entry) -> Grant | None:
    fact = entry.fact
    assert isinstance(fact, facts.Granted | facts.Amended)
    terms = {"lease": fact.lease, "digest": fact.digest, "roots": fact.roots}
    if grant:
        return grant.but(**terms, amendments=grant.amendments + 1)
    return Grant.model_validate({**terms, "granted_at": entry.at, "seq": entry.seq})


def _fold(state: MissionState | None, entry: Entry) -> MissionState | None:
    fact = entry.fact
    if isinstance(fact, facts.Granted):
        watch = VetoState() if fact.lease.veto == "on" or fact.arm is VetoArm.VETO else None
        return MissionState(
            expires_at=fact.expires_at, private=fact.private, arm=fact.arm, watch=watch
        )
    if state is None:
        return None
    if state.watch:
        state = state.but(watch=_veto_after(state.watch, entry))
    match fact:
        case facts.Called():
            return _after_call(state, fact, entry.seq)
        case Replied():
            return _after_reply(state, fact, entry.seq)
        case facts.TurnTaken():
            return state.but(tokens=state.tokens + fact.input_tokens + fact.output_tokens)
        case facts.Spent():
            return state.but(bytes_written=state.bytes_written + fact.size)
    return _after_event(state, entry)


def _veto_after(watch: VetoState, entry: Entry) -> VetoState | None:
    match entry.fact:
        case facts.Called(admitted=True, bearing=marks) if marks:
            return None if marks.needs else watch.after_read(entry.seq, marks.gives)
        case facts.Called(rule=rule) if rule == VETO:
            return watch.but(vetoed=True)
        case Replied(status=status, call=call, code=code):
            if status not in (Status.OK, Status.RUNNING):
                return watch.after_failure(call, ran=code != "missing_program")
        case facts.Amended(lease=lease) if lease.veto == "off":
            return None
    return watch


def _after_event(state: MissionState, entry: Entry) -> MissionState:
    match entry.fact:
        case facts.Stopped(stop=stop):
            return state.but(stops=(*state.stops, stop))
        case facts.Resumed(lifted=lifted):
            stops = tuple(stop for stop in state.stops if stop.kind not in lifted)
            return state.but(stops=stops, refusals=(), refusals_in_a_row=0, io_errors=())
        case facts.Amended(expires_at=expires_at):
            # The amendment may have changed a proof's command, or what it runs with.
            proofs = tuple(proof for proof in state.proofs if not proof.name.startswith(PROOF))
            return state.but(expires_at=expires_at, proofs=proofs)
        case facts.Approved(fingerprint=call):
            waiting = tuple(w for w in state.waiting if w.fingerprint != call)
            declined = tuple(d for d in state.declined if d.fingerprint != call)
            approved = (*state.approved, call)
            return state.but(waiting=waiting, declined=declined, approved=approved)
        case facts.Declined(name=name, fingerprint=call):
            refused = PendingCall(name=name, receipt=entry.receipt, fingerprint=call)
            return state.but(
                waiting=tuple(w for w in state.waiting if w.fingerprint != call),
                approved=tuple(other for other in state.approved if other != call),
                declined=(*state.declined, refused)[-MAX_WAITING:],
            )
        case facts.Undone():
            return state.but(last_change=entry.seq, proofs=())
        case facts.Reopened():
            # Anything may have changed while the mission was over.
            seq = entry.seq
            return state.but(ended=None, ended_by=0, reopened_by=seq, last_change=seq, proofs=())
        case ending if type(ending) in ENDINGS:
            return state.but(ended=ENDINGS[type(ending)], ended_by=entry.seq, waiting=())
    return state


def _after_call(state: MissionState, call: facts.Called, seq: int) -> MissionState:
    if call.charged:
        state = state.after_charge(call.name)
    if call.admitted and call.fingerprint in state.approved:
        unused = tuple(other for other in state.approved if other != call.fingerprint)
        state = state.but(approved=unused)
    if call.admitted and state.proofs:  # Starting a check again revokes its last proof.
        others = (proved for proved in state.proofs if proved.fingerprint != call.fingerprint)
        state = state.but(proofs=tuple(others))
    if state.before_change and call.effect is facts.Effect.CHECK:
        state = state.but(before_change=None)
    if not call.changes:
        return state
    if call.job:
        before = BeforeChange(
            call=seq,
            last_change=state.last_change,
            changed_workspaces=state.changed_workspaces,
            proofs=state.proofs,
        )
        state = state.but(before_change=before)
    changed = None
    if state.changed_workspaces is not None and call.workspaces is not None:
        changed = tuple(dict.fromkeys((*state.changed_workspaces, *call.workspaces)))
    return state.but(last_change=seq, proofs=(), changed_workspaces=changed)


def _restored_if_unchanged(
    state: MissionState, before: BeforeChange, reply: Replied
) -> MissionState:
    if reply.changed_nothing and reply.call == before.call == state.last_change:
        return state.but(
            last_change=before.last_change,
            changed_workspaces=before.changed_workspaces,
            proofs=before.proofs,
            before_change=None,
        )
    outdated = reply.changes or reply.proof or reply.effect is facts.Effect.CHECK
    return state.but(before_change=None) if outdated else state


def _after_reply(state: MissionState, reply: Replied, seq: int) -> MissionState:
    if state.before_change:
        state = _restored_if_unchanged(state, state.before_change, reply)
    if reply.changes:
        state = state.but(last_change=seq, proofs=())
    if reply.proof or state.proofs:
        state = state.but(proofs=state.proofs_after(reply, seq))
    if reply.status in (Status.INVALID, Status.DENIED, Status.STOPPED):
        state = state.but(refused=state.refused + 1)
    if reply.status in (Status.INVALID, Status.DENIED):
        refusals = (*state.refusals, reply.fingerprint)[-_MAX_KEPT:]
        return state.but(refusals=refusals, refusals_in_a_row=state.refusals_in_a_row + 1)
    if reply.status is Status.WAITING:
        if any(waiting.fingerprint == reply.fingerprint for waiting in state.waiting):
            return state
        waiting = PendingCall(
            name=reply.name, receipt=receipt_of(seq), fingerprint=reply.fingerprint
        )
        return state.but(waiting=(*state.waiting, waiting))
    if reply.status is Status.STOPPED or reply.name == "jobs.status":
        return state
    state = _after_success(state, reply) if reply.status is Status.OK else state
    if reply.operation is not Operation.INVOKE or always_allowed(reply.name) or reply.runtime:
        return state.but(refusals_in_a_row=0) if state.refusals_in_a_row else state
    streak = state.streak + 1 if reply.name == state.last_name else 1
    return state.but(
        refusals_in_a_row=0,
        io_errors=_io_errors_after(state.io_errors, reply),
        last_work=seq,
        last_name=reply.name,
        streak=streak,
    )


def _after_success(state: MissionState, reply: Replied) -> MissionState:
    if reply.changes:
        return state.but(has_changed=True, since_change=())
    if state.repeats(reply):
        return state
    calls = (*state.since_change, reply.fingerprint[:_SHORT_HASH])
    return state.but(since_change=calls[-_RECENT_CALLS:])


def _io_errors_after(before: tuple[str, ...], reply: Replied) -> tuple[str, ...]:
    if reply.code == IO_ERROR:
        return tuple(dict.fromkeys((*before, reply.fingerprint)))[-_MAX_KEPT:]
    return () if reply.status is Status.OK else before


def _grant_key(entry: Entry) -> str | None:
    return entry.mission if isinstance(entry.fact, facts.Granted | facts.Amended) else None


GRANTS = View("grants", 5, Grant, _grant_key, _fold_grant)
MISSION_STATES = View("standings", 11, MissionState, lambda entry: entry.mission or None, _fold)
