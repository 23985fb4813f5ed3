"""The decision on one call: a pure function that denies by default and gives its reason.

Whether the proofs at hand complete a mission. Pure.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from posixpath import normpath

from fractal_librarian.journal import Json
from fractal_librarian.lease.argument_rules import unenforceable
from fractal_librarian.lease.facts import Effect, Status
from fractal_librarian.lease.mission_state import Proved, Standing
from fractal_librarian.lease.stops import Stop, StopKind
from fractal_librarian.lease.terms import Access, Lease, Permission, on_desk
from fractal_librarian.lease.veto import VETO, Bearing, marks_of_read
from fractal_librarian.lease.volumes import ALL_WELL, Survey

AUDIT_FOLDER = "_audit"


class Rule(StrEnum):
    """The rule that decided, as `error.rule` names it."""

    ALLOW = "allow"
    ASK = "ask"
    DECLINED = "declined"
    DENY = "deny"
    BIND = "bind"
    ROOTS = "roots"
    SOURCES = "sources"
    DESTINATIONS = "destinations"
    AUDIT = "audit"
    DONE_WHEN = "done_when"
    BUDGET = "budget"
    EXPIRES_IN = "expires_in"
    VETO = VETO
    STOP = "stop"
    ENDED = "ended"
    CONTRACT = "contract"
    ERROR = "error"


@dataclass(frozen=True, slots=True)
class Claim:
    """A path that a call will use. `real` has no links; only `typed` is ever said back."""

    typed: str
    real: str
    access: Access


@dataclass(frozen=True, slots=True)
class Request:
    name: str
    """Empty when no capability has the name that was asked for."""
    now: datetime
    effect: Effect = Effect.READ
    fingerprint: str = ""
    claims: tuple[Claim, ...] = ()
    unbound: tuple[str, ...] = ()
    """Arguments that break a rule of `[bind]`, or that need one and have none."""
    well_formed: bool = True
    roots: Survey = ALL_WELL
    bearing: Bearing | None = None
    """Worked out only while a veto watches."""

    @property
    def changes(self) -> bool:
        """Whether running this outdates the proofs made so far."""
        if self.effect is Effect.CHECK or on_desk(self.name):
            return False
        writes = any(claim.access is not Access.READ for claim in self.claims)
        return writes or self.effect is not Effect.READ


@dataclass(frozen=True, slots=True)
class Decision:
    status: Status
    rule: Rule
    reason: str
    stop: Stop | None = None
    """A stop that begins with this decision."""
    check: tuple[str, Json] | None = None
    """The capability, with its arguments, that would lift a veto."""

    @property
    def allowed(self) -> bool:
        return self.status is Status.OK


ALLOWED = Decision(Status.OK, Rule.ALLOW, "The lease allows this call.")


def decide(lease: Lease, standing: Standing, request: Request) -> Decision:
    """The first rule that objects decides."""
    on_duty = not on_desk(request.name)
    return (
        (halt(standing, request.now) if on_duty else None)
        or (_judge_lease(lease) if on_duty else None)
        or judge_name(lease, request.name)
        or _judge_arguments(request)
        or (judge_roots(lease, request.roots) if on_duty else None)
        or judge_paths(lease, standing, request.claims)
        or (_judge_budget(lease, standing) if on_duty else None)
        or _judge_veto(lease, standing, request)
        or _judge_approval(lease, standing, request)
        or ALLOWED
    )


def halt(standing: Standing, now: datetime) -> Decision | None:
    """Why no work may begin, if none may."""
    if standing.ended:
        return Decision(Status.STOPPED, Rule.ENDED, f"The mission is {standing.ended}.")
    if now >= standing.expires_at and not standing.stopped_by(StopKind.EXPIRY):
        return _stopping(StopKind.EXPIRY, Rule.EXPIRES_IN, "The lease has expired.")
    if standing.stops:
        return Decision(Status.STOPPED, Rule.STOP, standing.stops[-1].what)
    return None


def halt_jobs(standing: Standing, now: datetime) -> Decision | None:
    """Why work that has begun may not go on, if it may not."""
    halting = tuple(stop for stop in standing.stops if stop.condition.halts_jobs)
    return halt(standing.but(stops=halting), now)


def judge_roots(lease: Lease, roots: Survey) -> Decision | None:
    if roots.absent and lease.stop.missing_hardware:
        what = f"{roots.absent[0]} is gone, or is not the folder that was granted."
        return _stopping(StopKind.MISSING_HARDWARE, Rule.STOP, what)
    if roots.refusing and lease.stop.authentication:
        what = f"Permission is refused at {roots.refusing[0]}."
        return _stopping(StopKind.AUTHENTICATION, Rule.STOP, what)
    return None


def judge_paths(lease: Lease, standing: Standing, claims: Iterable[Claim]) -> Decision | None:
    objections = [o for claim in claims if (o := _judge_path(lease, standing, claim))]
    return max(objections, key=lambda objection: objection.stop is not None, default=None)


def judge_spending(lease: Lease, standing: Standing, size: int) -> Decision | None:
    limit = lease.budget.bytes_written
    if limit is None or standing.bytes_written + size <= limit:
        return None
    return _stopping(StopKind.BUDGET, Rule.BUDGET, f"The budget of {limit:,} bytes is too small.")


def within(path: str, folder: str) -> bool:
    """Whether a real path is that folder, or lies beneath it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def judge_name(lease: Lease, name: str) -> Decision | None:
    match lease.permission(name) if name else None:
        case Permission.DENY:
            return Decision(Status.DENIED, Rule.DENY, f"The lease denies {name}.")
        case Permission.UNLISTED:
            return Decision(Status.DENIED, Rule.ALLOW, f"The lease does not allow {name}.")
    return None


def _judge_lease(lease: Lease) -> Decision | None:
    """A grant refuses such a rule, but a stored mission may have one."""
    if fault := next(unenforceable(lease), None):
        what = f"A rule of the lease cannot be enforced: {fault}"
        return _stopping(StopKind.UNENFORCEABLE, Rule.STOP, what)
    return None


def _judge_arguments(request: Request) -> Decision | None:
    if not (request.name and request.well_formed):
        return Decision(Status.INVALID, Rule.CONTRACT, "The call does not fit a contract.")
    if request.unbound:
        reason = f"The lease has no binding that allows {', '.join(request.unbound)}."
        return Decision(Status.DENIED, Rule.BIND, reason)
    return None


def _judge_path(lease: Lease, standing: Standing, claim: Claim) -> Decision | None:
    if _inside(claim, standing.private) or not _inside(claim, lease.roots):
        reason = f"{claim.typed} is outside the lease's folders."
        if not lease.stop.out_of_scope_path:
            return Decision(Status.DENIED, Rule.ROOTS, reason)
        stop = Stop(kind=StopKind.OUT_OF_SCOPE_PATH, what="A call named a path outside the lease.")
        return Decision(Status.STOPPED, Rule.ROOTS, reason, stop)
    if claim.access is not Access.READ and (guard := _guarded(lease, standing, claim)):
        return Decision(Status.DENIED, guard[0], f"{claim.typed} {guard[1]}.")
    return None


def _guarded(lease: Lease, standing: Standing, claim: Claim) -> tuple[Rule, str] | None:
    """Why a path inside the roots may not be written. Where roots overlap, the strictest holds."""
    if _inside(claim, lease.sources):
        return Rule.SOURCES, "is in a source, and sources are read-only"
    root = min((root for root in lease.roots if within(claim.real, root)), key=len)
    # exFAT and SMB ignore case, and trailing dots and spaces.
    if AUDIT_FOLDER in (part.rstrip(". ").lower() for part in claim.real[len(root) :].split("/")):
        return Rule.AUDIT, f"is under {AUDIT_FOLDER}, which only the archive writes"
    if claim.access is Access.CREATE:
        return None
    if _inside(claim, lease.destinations):
        return Rule.DESTINATIONS, "is in a destination, where no file is changed or deleted"
    kept = (*lease.sources, *lease.destinations, *standing.private)
    if any(within(folder, claim.real) for folder in kept):
        return Rule.SOURCES, "holds a folder that must not change"
    return None


def _inside(claim: Claim, folders: Iterable[str]) -> bool:
    return any(within(claim.real, folder) for folder in folders)


def _judge_budget(lease: Lease, standing: Standing) -> Decision | None:
    limit = lease.budget.calls
    if limit is None or standing.calls < limit:
        return None
    return _stopping(StopKind.BUDGET, Rule.BUDGET, f"The budget of {limit:,} calls is spent.")


def _judge_veto(lease: Lease, standing: Standing, request: Request) -> Decision | None:
    """With no check to name there is no veto, or the mission could never go on."""
    watch, bearing = standing.watch, request.bearing
    if not (watch and bearing and bearing.needs) or watch.verifies(bearing):
        return None
    checks = _checks_before(lease, request, bearing)
    if check := next((check for check in checks if lease.offers(check[0])), None):
        reason = "Nothing was checked before this first change."
        return Decision(Status.DENIED, Rule.VETO, reason, check=check)
    return None


def _checks_before(lease: Lease, request: Request, bearing: Bearing) -> Iterator[tuple[str, Json]]:
    for claim in request.claims:
        if request.name == "archive.copy":
            yield "archive.verify", {"destination": claim.typed}
        elif not marks_of_read([normpath(claim.typed)]).isdisjoint(bearing.needs):
            yield "files.read", {"path": claim.typed}
    if request.name == "shell.run":
        yield "shell.run", {"argv": ["git", "status"]}
    for name, effect in lease.effects.items():
        if effect == "check" and {*name}.isdisjoint("*?["):
            yield name, {}


def _judge_approval(lease: Lease, standing: Standing, request: Request) -> Decision | None:
    asks = lease.permission(request.name) is Permission.ASK
    if asks and request.fingerprint not in standing.approved:
        if any(call.fingerprint == request.fingerprint for call in standing.declined):
            return Decision(Status.DENIED, Rule.DECLINED, "The operator declined this call.")
        reason = f"The operator must approve this call of {request.name}."
        return Decision(Status.WAITING, Rule.ASK, reason)
    return None


def _stopping(kind: StopKind, rule: Rule, what: str) -> Decision:
    return Decision(Status.STOPPED, rule, what, Stop(kind=kind, what=what))


def unproved(lease: Lease, standing: Standing) -> list[str]:
    """One phrase for each name in `done_when` that the mission's proofs do not settle."""
    proofs = standing.proofs
    missing = []
    for name in lease.done_when:
        own = [proof for proof in proofs if proof.name == name and _in_place(lease, proof)]
        covered = [folder for proof in own for folder in proof.covers]
        left = [
            s
            for s in _to_cover(lease, standing, own)
            if not any(within(s, folder) for folder in covered)
        ]
        if left or not own:
            scope = f" that covers all of {', '.join(left)}" if left else ""
            if any(proof.name == name and proof not in own for proof in proofs):
                scope += f", with the copies in {' or '.join(lease.destinations)}"
            missing.append(f"a passing {name}{scope}, begun after the last change")
    return missing


def _to_cover(lease: Lease, standing: Standing, proofs: Sequence[Proved]) -> tuple[str, ...]:
    """The sources, and the workspaces that were changed; with neither, every workspace.

    A proof of copies, or one that names no folder, is not about workspaces.
    """
    if not any(proof.covers and proof.destination is None for proof in proofs):
        return lease.sources
    changed = standing.changed_workspaces
    workspaces = (w for w in lease.workspaces if changed is None or w in changed)
    return (*lease.sources, *workspaces) or lease.workspaces


def proves_an_archive(lease: Lease) -> bool:
    return not {"archive.check", "archive.verify"}.isdisjoint(lease.done_when)


def _in_place(lease: Lease, proof: Proved) -> bool:
    """If the lease has destinations, copies anywhere else do not count."""
    if proof.destination is None or not lease.destinations:
        return True
    return any(within(proof.destination, folder) for folder in lease.destinations)
