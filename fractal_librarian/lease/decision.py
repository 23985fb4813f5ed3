"""Decide whether a lease allows a call, and whether a mission's proofs are complete.

`decide` is a pure function of the lease, the mission's state and a `Request`. The caller gathers
everything from the disk and the clock into the request beforehand. No capability is known here by
name: what is special about one is declared on it and arrives in the request.

The checks run in this order. Each returns a refusal or None, and the first refusal wins.

    1. halted *   the mission has ended, expired or been stopped
    2. lease *    the lease has a rule that cannot be enforced
    3. name       `deny` matches the capability, or neither `allow` nor `ask` does
    4. arguments  they are malformed, or break a rule of `[bind]`
    5. roots *    a root is unplugged, replaced or inaccessible
    6. paths      a path is outside the roots, is hidden, or may not be written
    7. budget *   no calls are left, in all or of this capability
    8. veto       this is the first change, and nothing was checked before it
    9. approval   `ask` matches, and the operator has not approved this exact call

Capabilities that are always allowed skip the checks marked *, so that a stopped agent can still
read its status and ask its mentor. Approval comes last, so that the operator is never asked about a
call that would be refused anyway.

A decision may carry a `Stop`. Recording it is the caller's job: see `admission.py`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from fnmatch import fnmatchcase

from fractal_librarian.base.paths import holding, within
from fractal_librarian.base.text import counted
from fractal_librarian.journal import Json
from fractal_librarian.lease.argument_rules import unenforceable
from fractal_librarian.lease.facts import Effect, Status
from fractal_librarian.lease.mission_state import MAX_WAITING, HeldProof, MissionState
from fractal_librarian.lease.protection import Protection, protection_of
from fractal_librarian.lease.stops import Stop, StopKind
from fractal_librarian.lease.terms import Access, Lease, Permission, always_allowed
from fractal_librarian.lease.veto import VETO, VetoCheck, VetoMarks, candidate_checks
from fractal_librarian.lease.volumes import NO_ROOT_PROBLEMS, RootProblems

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
    HIDDEN = "hidden"
    READ_ONLY = "read_only"
    DONE_WHEN = "done_when"
    BUDGET = "budget"
    EXPIRES_IN = "expires_in"
    VETO = VETO
    STOP = "stop"
    ENDED = "ended"
    CONTRACT = "contract"
    ERROR = "error"


@dataclass(frozen=True, slots=True)
class PathAccess:
    """A path that a call will read or write.

    `real` has its links resolved. Replies show only `typed`, so they reveal no link's target.
    """

    typed: str
    real: str
    access: Access
    protection: Protection | None = None
    """What `ProtectedFiles.examine` found, which includes links and hard links."""
    holds: Protection | None = None
    """The strictest protection inside a folder, if the call reaches everything in it."""
    only_holds_targets: bool = False
    """Set for a folder in which the call writes only to paths that it checks separately."""


@dataclass(frozen=True, slots=True)
class Request:
    """Everything that the decision needs to know about one call."""

    name: str
    """Empty when no capability has the name that was asked for."""
    now: datetime
    effect: Effect = Effect.READ
    fingerprint: str = ""
    accesses: tuple[PathAccess, ...] = ()
    unbound: tuple[str, ...] = ()
    """Arguments that break a rule of `[bind]`, or that need one and have none."""
    well_formed: bool = True
    roots: RootProblems = NO_ROOT_PROBLEMS
    veto_marks: VetoMarks | None = None
    """Set only while a veto is armed."""
    check_first: VetoCheck | None = None
    """The check that the capability declares for its changes."""

    @property
    def changes(self) -> bool:
        """Whether running this call invalidates the proofs made so far."""
        if self.effect is Effect.CHECK or always_allowed(self.name):
            return False
        writes = any(path.access is not Access.READ for path in self.accesses)
        return writes or self.effect is not Effect.READ


@dataclass(frozen=True, slots=True)
class Decision:
    status: Status
    rule: Rule
    reason: str
    stop: Stop | None = None
    """The stop that this decision triggers, if any."""
    check: tuple[str, Json] | None = None
    """After a veto, the name and arguments of the call that would clear it."""

    @property
    def allowed(self) -> bool:
        return self.status is Status.OK


ALLOWED = Decision(Status.OK, Rule.ALLOW, "The lease allows this call.")


def decide(lease: Lease, state: MissionState, request: Request) -> Decision:
    restricted = not always_allowed(request.name)
    return (
        (check_halted(state, request.now) if restricted else None)
        or (_check_lease(lease) if restricted else None)
        or check_name(lease, request.name)
        or _check_arguments(request)
        or (check_roots(lease, request.roots) if restricted else None)
        or check_paths(lease, state, request.accesses)
        or (_check_budget(lease, state, request.name) if restricted else None)
        or _check_veto(lease, state, request)
        or _check_approval(lease, state, request)
        or ALLOWED
    )


def check_halted(state: MissionState, now: datetime) -> Decision | None:
    """Refuse new work if the mission has ended, expired or been stopped."""
    if state.ended:
        return Decision(Status.STOPPED, Rule.ENDED, f"The mission is {state.ended.text()}.")
    if now >= state.expires_at and not state.stopped_by(StopKind.EXPIRY):
        return _stop_decision(StopKind.EXPIRY, Rule.EXPIRES_IN, "The lease has expired.")
    if state.stops:
        return Decision(Status.STOPPED, Rule.STOP, state.stops[-1].what)
    return None


def check_jobs_halted(state: MissionState, now: datetime) -> Decision | None:
    """Like `check_halted`, for running jobs. Only some kinds of stop halt them."""
    halting = tuple(stop for stop in state.stops if stop.condition.halts_jobs)
    return check_halted(state.but(stops=halting), now)


def check_roots(lease: Lease, roots: RootProblems) -> Decision | None:
    if roots.absent and lease.stop.missing_hardware:
        what = f"{roots.absent[0]} is missing, or is not the folder that was granted."
        return _stop_decision(StopKind.MISSING_HARDWARE, Rule.STOP, what)
    if roots.forbidden and lease.stop.authentication:
        what = f"Permission is refused at {roots.forbidden[0]}."
        return _stop_decision(StopKind.AUTHENTICATION, Rule.STOP, what)
    return None


def check_paths(
    lease: Lease, state: MissionState, accesses: Iterable[PathAccess]
) -> Decision | None:
    refusals = [o for path in accesses if (o := _check_path(lease, state, path))]
    return max(refusals, key=lambda refusal: refusal.stop is not None, default=None)


def check_spending(lease: Lease, state: MissionState, size: int) -> Decision | None:
    limit = lease.budget.bytes_written
    if limit is None or state.bytes_written + size <= limit:
        return None
    return _budget_stop("bytes_written", f"The budget of {limit:,} bytes is too small.")


def check_name(lease: Lease, name: str) -> Decision | None:
    match lease.permission(name) if name else None:
        case Permission.DENY:
            return Decision(Status.DENIED, Rule.DENY, f"The lease denies {name}.")
        case Permission.UNLISTED:
            return Decision(Status.DENIED, Rule.ALLOW, f"The lease does not allow {name}.")
    return None


def _check_lease(lease: Lease) -> Decision | None:
    """Granting rejects an unenforceable rule, but a stored lease may still have one."""
    if problem := next(unenforceable(lease), None):
        what = f"A rule of the lease cannot be enforced: {problem}"
        return _stop_decision(StopKind.UNENFORCEABLE, Rule.STOP, what)
    return None


def _check_arguments(request: Request) -> Decision | None:
    if not (request.name and request.well_formed):
        return Decision(Status.INVALID, Rule.CONTRACT, "The call's name or arguments are invalid.")
    if request.unbound:
        reason = f"The lease has no binding that allows {', '.join(request.unbound)}."
        return Decision(Status.DENIED, Rule.BIND, reason)
    return None


def _check_path(lease: Lease, state: MissionState, path: PathAccess) -> Decision | None:
    if _inside(path, state.private) or not _inside(path, lease.roots):
        reason = f"{path.typed} is outside the lease's folders."
        if not lease.stop.out_of_scope_path:
            return Decision(Status.DENIED, Rule.ROOTS, reason)
        stop = Stop(kind=StopKind.OUT_OF_SCOPE_PATH, what="A call named a path outside the lease.")
        return Decision(Status.STOPPED, Rule.ROOTS, reason, stop)
    if path.access is not Access.READ and (restriction := _write_restriction(lease, state, path)):
        return Decision(Status.DENIED, restriction[0], f"{path.typed} {restriction[1]}.")
    return check_protection(lease, path)


def check_protection(lease: Lease, path: PathAccess) -> Decision | None:
    """Refuse a path that is hidden or read-only, or a folder that holds such a path."""
    own = (path.protection, protection_of(lease, path.real))
    writes = path.access is not Access.READ
    if Protection.HIDDEN in own:
        rule, what = Rule.HIDDEN, "is hidden by the lease"
    elif writes and Protection.READ_ONLY in own:
        rule, what = Rule.READ_ONLY, "is read-only under the lease"
    elif path.holds is Protection.HIDDEN:
        rule, what = Rule.HIDDEN, "holds hidden files. Name a file or folder inside it"
    elif writes and path.holds:
        rule, what = Rule.READ_ONLY, "holds read-only files. Name a file or folder inside it"
    else:
        return None
    return Decision(Status.DENIED, rule, f"{path.typed} {what}.")


def _write_restriction(
    lease: Lease, state: MissionState, path: PathAccess
) -> tuple[Rule, str] | None:
    """Return why a path may not be written, if so. Where roots overlap, the strictest wins."""
    if _inside(path, lease.sources):
        return Rule.SOURCES, "is in a source, and sources are read-only"
    root = min(holding(path.real, lease.roots), key=len)
    # exFAT and SMB ignore case, and trailing dots and spaces.
    if AUDIT_FOLDER in (part.rstrip(". ").lower() for part in path.real[len(root) :].split("/")):
        return Rule.AUDIT, f"is under {AUDIT_FOLDER}, which only the archive writes"
    if path.access is Access.CREATE:
        return None
    if _inside(path, lease.destinations):
        return Rule.DESTINATIONS, "is in a destination, where no file is changed or deleted"
    protected = (*lease.sources, *lease.destinations, *state.private)
    if any(within(folder, path.real) for folder in protected):
        return Rule.SOURCES, "contains a folder that must not change"
    return None


def _inside(path: PathAccess, folders: Iterable[str]) -> bool:
    return bool(holding(path.real, folders))


def _check_budget(lease: Lease, state: MissionState, name: str) -> Decision | None:
    """One capability's limit only denies the call, since the mission can go on with others."""
    for pattern, most in lease.budget.calls_of.items():
        if fnmatchcase(name, pattern) and state.calls_matching(pattern) >= most:
            reason = f"The lease allows {counted(most, 'call')} of {pattern}, and none is left."
            return Decision(Status.DENIED, Rule.BUDGET, reason)
    limit = lease.budget.calls
    if limit is None or state.calls < limit:
        return None
    return _budget_stop("calls", f"The budget of {limit:,} calls is used up.")


def _check_veto(lease: Lease, state: MissionState, request: Request) -> Decision | None:
    """Deny an unverified first change, but only if the lease allows a check that verifies it.

    Otherwise the mission could never continue.
    """
    watch, veto_marks = state.watch, request.veto_marks
    if not (watch and veto_marks and veto_marks.needs) or watch.verifies(veto_marks):
        return None
    paths = [path.typed for path in request.accesses]
    checks = candidate_checks(lease, request.check_first, paths, veto_marks)
    if check := next((check for check in checks if lease.offers(check[0])), None):
        reason = "Nothing was checked before this first change."
        return Decision(Status.DENIED, Rule.VETO, reason, check=check)
    return None


def _check_approval(lease: Lease, state: MissionState, request: Request) -> Decision | None:
    asks = lease.permission(request.name) is Permission.ASK
    if asks and request.fingerprint not in state.approved:
        if any(call.fingerprint == request.fingerprint for call in state.declined):
            return Decision(Status.DENIED, Rule.DECLINED, "The operator declined this call.")
        waiting = {call.fingerprint for call in state.waiting}
        if len(waiting) >= MAX_WAITING and request.fingerprint not in waiting:
            reason = f"{MAX_WAITING} calls already wait for approval. Wait for the operator."
            return Decision(Status.DENIED, Rule.ASK, reason)
        reason = f"The operator must approve this call of {request.name}."
        return Decision(Status.WAITING, Rule.ASK, reason)
    return None


def _budget_stop(limit: str, what: str) -> Decision:
    stop = Stop(kind=StopKind.BUDGET, what=what, limit=limit)
    return Decision(Status.STOPPED, Rule.BUDGET, what, stop)


def _stop_decision(kind: StopKind, rule: Rule, what: str) -> Decision:
    return Decision(Status.STOPPED, rule, what, Stop(kind=kind, what=what))


def missing_proofs(lease: Lease, state: MissionState) -> list[str]:
    """Describe each proof in `done_when` that the mission still lacks."""
    proofs = state.proofs
    missing = []
    for name in lease.done_when:
        own = [proof for proof in proofs if proof.name == name and _is_in_destination(lease, proof)]
        covered = [folder for proof in own for folder in proof.covers]
        uncovered = [
            s
            for s in _folders_to_cover(lease, state, own)
            if not any(within(s, folder) for folder in covered)
        ]
        if uncovered or not own:
            scope = f" that covers all of {', '.join(uncovered)}" if uncovered else ""
            if any(proof.name == name and proof not in own for proof in proofs):
                scope += f", with the copies in {' or '.join(lease.destinations)}"
            missing.append(f"a passing {name}{scope}, begun after the last change")
    return missing


def _folders_to_cover(
    lease: Lease, state: MissionState, proofs: Sequence[HeldProof]
) -> tuple[str, ...]:
    """Return the sources and the changed workspaces or, if there are none, all workspaces.

    A proof of copies, or one that names no folder, need not cover workspaces.
    """
    if not any(proof.covers and proof.destination is None for proof in proofs):
        return lease.sources
    changed = state.changed_workspaces
    workspaces = (w for w in lease.workspaces if changed is None or w in changed)
    return (*lease.sources, *workspaces) or lease.workspaces


def _is_in_destination(lease: Lease, proof: HeldProof) -> bool:
    """If the lease has destinations, copies anywhere else do not count."""
    if proof.destination is None or not lease.destinations:
        return True
    return any(within(proof.destination, folder) for folder in lease.destinations)
