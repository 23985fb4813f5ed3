"""A mission's authority and how it stands, folded from its entries."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from fractal_librarian.journal import Entry, Reader, Value, View, receipt_of
from fractal_librarian.journal.store import DamagedRow
from fractal_librarian.lease import facts
from fractal_librarian.lease.facts import Operation, Replied, Status
from fractal_librarian.lease.stops import Stop, StopKind
from fractal_librarian.lease.terms import Lease, on_desk
from fractal_librarian.lease.veto import VETO, Arm, Watch
from fractal_librarian.lease.volumes import Identity, Survey, survey

IO_ERROR = "io_error"
"""The code of a call that failed because a disk did."""

_REMEMBERED = 32
"""How many refusals, proofs and waiting calls a standing keeps, so that its size is bounded."""


class State(StrEnum):
    ACTIVE = "active"
    STOPPED = "stopped"
    EXPIRED = "expired"
    COMPLETE = "complete"
    REVOKED = "revoked"
    IMPORTED = "imported"


_ENDINGS: dict[type[Value], State] = {
    facts.Revoked: State.REVOKED,
    facts.Completed: State.COMPLETE,
    facts.Imported: State.IMPORTED,
}


class Grant(Value):
    lease: Lease
    digest: str
    granted_at: datetime
    seq: int = 0
    """Its entry. Missions are ordered by this, since the clock can be set back."""
    roots: dict[str, Identity] = {}  # noqa: RUF012
    amendments: int = 0


class Proved(Value):
    name: str
    receipt: str
    covers: tuple[str, ...]
    destination: str | None = None
    fingerprint: str = ""

    def is_rechecked_by(self, name: str) -> bool:
        """Checks of copies, such as `archive.check` and `archive.verify`, read the same files."""
        related = self.destination and name.rpartition(".")[0] == self.name.rpartition(".")[0]
        return name == self.name or bool(related)


class Waiting(Value):
    name: str
    receipt: str
    fingerprint: str


class Standing(Value):
    """All that a decision needs beside the lease and the request."""

    expires_at: datetime
    private: tuple[str, ...] = ()
    ended: State | None = None
    stops: tuple[Stop, ...] = ()
    calls: int = 0
    bytes_written: int = 0
    refusals: tuple[str, ...] = ()
    refusals_in_a_row: int = 0
    io_errors: tuple[str, ...] = ()
    """The distinct calls that met an I/O error since the last one that worked."""
    waiting: tuple[Waiting, ...] = ()
    approved: tuple[str, ...] = ()
    declined: tuple[Waiting, ...] = ()
    """Each with the receipt of the operator's decision, whose body holds the reason."""
    last_change: int = 0
    changed_workspaces: tuple[str, ...] | None = ()
    """None once a call ran that may have changed any of them."""
    proofs: tuple[Proved, ...] = ()
    """Passing proofs that began after the last change, and that no later check has revoked."""
    last_work: int = 0
    """The last reply of a capability that ran under the lease."""
    last_name: str = ""
    streak: int = 0
    """How often in a row `last_name` has run."""
    arm: Arm | None = None
    watch: Watch | None = None
    """Present while a veto waits for the first change."""

    def state(self, now: datetime) -> State:
        if self.ended:
            return self.ended
        if now >= self.expires_at:
            return State.EXPIRED
        return State.STOPPED if self.stops else State.ACTIVE

    @property
    def latest_stop(self) -> Stop | None:
        """The one to tell an agent of. A mission that has ended has none."""
        return self.stops[-1] if self.stops and not self.ended else None

    def stopped_by(self, kind: StopKind) -> bool:
        return any(stop.kind is kind for stop in self.stops)

    def proofs_after(self, reply: Replied, seq: int) -> tuple[Proved, ...]:
        """A check that ends without passing revokes the proofs about the same files."""
        proof = reply.proof
        if reply.runtime:
            return self.proofs
        broke_off = reply.status is Status.FAILED or (
            reply.outcome_of_job and reply.status is not Status.OK
        )
        if (proof and not proof.passed) or (broke_off and reply.effect is facts.Effect.CHECK):
            return tuple(each for each in self.proofs if not each.is_rechecked_by(reply.name))
        if proof is None or reply.call < self.last_change:
            return self.proofs
        new = Proved(
            name=reply.name,
            receipt=receipt_of(seq),
            covers=proof.covers,
            destination=proof.destination,
            fingerprint=reply.fingerprint,
        )
        subject = new.name, new.covers, new.destination
        others = (p for p in self.proofs if (p.name, p.covers, p.destination) != subject)
        return (*others, new)[-_REMEMBERED:]


@dataclass(frozen=True)
class Mission:
    id: str
    grant: Grant
    standing: Standing

    @property
    def lease(self) -> Lease:
        return self.grant.lease

    def survey(self) -> Survey:
        """Look at the roots as they are on disk now."""
        return survey(self.lease, self.grant.roots)


def load(reader: Reader, mission: str) -> Mission:
    grant, standing = reader.row(GRANTS, mission), reader.row(STANDINGS, mission)
    if grant is None and standing is None:
        raise LookupError(f"there is no mission {mission!r}")
    if grant is None or standing is None:
        raise DamagedRow(GRANTS.name if grant is None else STANDINGS.name)
    return Mission(mission, grant, standing)


def missions(reader: Reader) -> list[Mission]:
    """All missions, oldest first."""
    found = (load(reader, mission) for mission in reader.rows(GRANTS))
    return sorted(found, key=lambda mission: mission.grant.seq)


def _fold_grant(grant: Grant | None, entry: Entry) -> Grant | None:
    fact = entry.fact
    assert isinstance(fact, facts.Granted | facts.Amended)
    terms = {"lease": fact.lease, "digest": fact.digest, "roots": fact.roots}
    if grant:
        return grant.but(**terms, amendments=grant.amendments + 1)
    return Grant.model_validate({**terms, "granted_at": entry.at, "seq": entry.seq})


def _fold(standing: Standing | None, entry: Entry) -> Standing | None:
    fact = entry.fact
    if isinstance(fact, facts.Granted):
        watch = Watch() if fact.lease.veto == "on" or fact.arm is Arm.VETO else None
        return Standing(expires_at=fact.expires_at, private=fact.private, arm=fact.arm, watch=watch)
    if standing is None:
        return None
    if standing.watch:
        standing = standing.but(watch=_watch_after(standing.watch, entry))
    match fact:
        case facts.Called():
            return _after_call(standing, fact, entry.seq)
        case Replied():
            return _after_reply(standing, fact, entry.seq)
        case facts.Spent():
            return standing.but(bytes_written=standing.bytes_written + fact.size)
    return _after_act(standing, entry)


def _watch_after(watch: Watch, entry: Entry) -> Watch | None:
    match entry.fact:
        case facts.Called(admitted=True, bearing=bearing) if bearing:
            return None if bearing.needs else watch.after_look(entry.seq, bearing.gives)
        case facts.Called(rule=rule) if rule == VETO:
            return watch.but(vetoed=True)
        case Replied(status=status, call=call, code=code):
            if status not in (Status.OK, Status.RUNNING):
                return watch.after_failure(call, ran=code != "missing_program")
        case facts.Amended(lease=lease) if lease.veto == "off":
            return None
    return watch


def _after_act(standing: Standing, entry: Entry) -> Standing:
    match entry.fact:
        case facts.Stopped(stop=stop):
            return standing.but(stops=(*standing.stops, stop))
        case facts.Resumed(lifted=lifted):
            stops = tuple(stop for stop in standing.stops if stop.kind not in lifted)
            return standing.but(stops=stops, refusals=(), refusals_in_a_row=0, io_errors=())
        case facts.Amended(expires_at=expires_at):
            return standing.but(expires_at=expires_at)
        case facts.Approved(fingerprint=call):
            waiting = tuple(w for w in standing.waiting if w.fingerprint != call)
            declined = tuple(d for d in standing.declined if d.fingerprint != call)
            approved = (*standing.approved, call)
            return standing.but(waiting=waiting, declined=declined, approved=approved)
        case facts.Declined(name=name, fingerprint=call):
            refused = Waiting(name=name, receipt=entry.receipt, fingerprint=call)
            return standing.but(
                waiting=tuple(w for w in standing.waiting if w.fingerprint != call),
                approved=tuple(other for other in standing.approved if other != call),
                declined=(*standing.declined, refused)[-_REMEMBERED:],
            )
        case ending if type(ending) in _ENDINGS:
            return standing.but(ended=_ENDINGS[type(ending)], waiting=())
    return standing


def _after_call(standing: Standing, call: facts.Called, seq: int) -> Standing:
    if call.charged:
        standing = standing.but(calls=standing.calls + 1)
    if call.admitted and call.fingerprint in standing.approved:
        unused = tuple(other for other in standing.approved if other != call.fingerprint)
        standing = standing.but(approved=unused)
    if call.admitted and standing.proofs:  # Starting a check again revokes its last proof.
        others = (proved for proved in standing.proofs if proved.fingerprint != call.fingerprint)
        standing = standing.but(proofs=tuple(others))
    if not call.changes:
        return standing
    changed = None
    if standing.changed_workspaces is not None and call.workspaces is not None:
        changed = tuple(dict.fromkeys((*standing.changed_workspaces, *call.workspaces)))
    return standing.but(last_change=seq, proofs=(), changed_workspaces=changed)


def _after_reply(standing: Standing, reply: Replied, seq: int) -> Standing:
    if reply.changes:
        standing = standing.but(last_change=seq, proofs=())
    if reply.proof or standing.proofs:
        standing = standing.but(proofs=standing.proofs_after(reply, seq))
    if reply.status in (Status.INVALID, Status.DENIED):
        refusals = (*standing.refusals, reply.fingerprint)[-_REMEMBERED:]
        return standing.but(refusals=refusals, refusals_in_a_row=standing.refusals_in_a_row + 1)
    if reply.status is Status.WAITING:
        if any(waiting.fingerprint == reply.fingerprint for waiting in standing.waiting):
            return standing
        waiting = Waiting(name=reply.name, receipt=receipt_of(seq), fingerprint=reply.fingerprint)
        return standing.but(waiting=(*standing.waiting, waiting)[-_REMEMBERED:])
    if reply.status is Status.STOPPED or reply.name == "jobs.status":
        return standing
    if reply.operation is not Operation.INVOKE or on_desk(reply.name) or reply.runtime:
        return standing.but(refusals_in_a_row=0) if standing.refusals_in_a_row else standing
    streak = standing.streak + 1 if reply.name == standing.last_name else 1
    return standing.but(
        refusals_in_a_row=0,
        io_errors=_io_errors_after(standing.io_errors, reply),
        last_work=seq,
        last_name=reply.name,
        streak=streak,
    )


def _io_errors_after(before: tuple[str, ...], reply: Replied) -> tuple[str, ...]:
    if reply.code == IO_ERROR:
        return tuple(dict.fromkeys((*before, reply.fingerprint)))[-_REMEMBERED:]
    return () if reply.status is Status.OK else before


def _grant_key(entry: Entry) -> str | None:
    return entry.mission if isinstance(entry.fact, facts.Granted | facts.Amended) else None


GRANTS = View("grants", 3, Grant, _grant_key, _fold_grant)
STANDINGS = View("standings", 5, Standing, lambda entry: entry.mission or None, _fold)
