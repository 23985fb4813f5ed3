"""Parses and validates an invoke, so that the lease decides on exactly what will run.

A dry run prepares a call and asks the lease in the same way, but goes no further.
"""

import hashlib
import json
import logging
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

from fractal_librarian.broker.capability import Capability, Pace, PreparedWork, effective_effect
from fractal_librarian.broker.catalogue import Catalogue
from fractal_librarian.broker.lease_validation import binding_problems
from fractal_librarian.broker.replies import CallError, Invalid, refusal
from fractal_librarian.broker.requests import (
    RawRequest,
    parse_invoke,
    reject_placeholders,
    unknown_name,
    unparsed_body,
)
from fractal_librarian.broker.schemas import normalise
from fractal_librarian.journal import Json, to_json
from fractal_librarian.lease.admission import UNDECIDED, decide_or_deny
from fractal_librarian.lease.decision import Decision, Request
from fractal_librarian.lease.facts import Effect, Status
from fractal_librarian.lease.mission_state import Grant, Mission, MissionState
from fractal_librarian.lease.protected_files import ProtectedFiles
from fractal_librarian.lease.terms import Lease
from fractal_librarian.lease.volumes import NO_ROOT_PROBLEMS, RootProblems

log = logging.getLogger(__name__)

_MAX_EXAMPLE_CHARS = 1000


@dataclass(frozen=True)
class PreparedCall:
    body: Json
    """The name and the normalised arguments, as recorded in the journal."""
    work: PreparedWork | CallError
    """The work to run, or the error that prevents it."""
    capability: Capability | None = None
    effect: Effect = Effect.UNKNOWN

    @property
    def is_job(self) -> bool:
        return self.capability is not None and self.capability.pace is not Pace.QUICK

    def request(self, roots: RootProblems = NO_ROOT_PROBLEMS) -> Request:
        ready = self.work if isinstance(self.work, PreparedWork) else None
        accesses = ready.accesses if ready else ()
        return Request(
            name=self.capability.name if self.capability else "",
            now=datetime.now(UTC),
            effect=self.effect,
            fingerprint=fingerprint([self.body, [path.real for path in accesses]]),
            accesses=accesses,
            unbound=ready.unbound if ready else (),
            well_formed=ready is not None,
            roots=roots,
            check_first=self.capability.check_first if self.capability else None,
        )

    def refused(self, decision: Decision) -> CallError:
        """Return the error for a call that the lease did not allow."""
        if decision.status is Status.INVALID and isinstance(self.work, CallError):
            return self.work
        return refusal(decision)

    def dry_run(self, mission: Mission, request: Request) -> Json:
        """Return the lease's decision on `request`, without running or recording the call."""
        decision = decide_or_deny(mission, request)
        return {
            "allowed": decision.allowed,
            "status": decision.status,
            "rule": decision.rule,
            "reason": decision.reason if decision.allowed else str(self.refused(decision)),
        }


def prepare_call(catalogue: Catalogue, lease: Lease, raw: RawRequest) -> PreparedCall:
    """Parse an invoke and validate its arguments. A bad request is returned, never raised."""
    try:
        name, arguments = parse_invoke(raw)
    except Invalid as invalid:
        return PreparedCall(unparsed_body(raw), invalid)
    body = {"name": name, "arguments": arguments}
    catalogue = catalogue.under(lease)
    if (found := catalogue.get(name)) is None:
        down = catalogue.why_unavailable(name, lease)
        return PreparedCall(body, down or unknown_name(name, catalogue.nearest(name, lease.offers)))
    effect = effective_effect(lease, found)
    try:
        schema = found.input_schema
        arguments = normalise(arguments, schema)
        body["arguments"] = arguments
        reject_placeholders(arguments, schema)
        work = found.prepare(arguments, lease)
        # A tool that runs elsewhere may read everything in a folder that it is given.
        examine = partial(ProtectedFiles(lease).examine, recursive=found.effect is Effect.UNKNOWN)
        work = replace(work, accesses=tuple(map(examine, work.accesses)))
        if problem := next(binding_problems(lease, catalogue, found), None):
            work = replace(work, unbound=(f"any call of {name} until it is amended ({problem})",))
        return PreparedCall(body, work, found, effect)
    except Invalid as invalid:
        invalid.error["contract"] = contract = found.contract(lease)
        if not arguments:
            # Some runtimes drop the keys that a model puts beside `name`.
            example = to_json(contract["example"])
            shown = example if len(example) <= _MAX_EXAMPLE_CHARS else "see error.contract."
            invalid.next = f"Put your own values inside arguments: {shown}"
        return PreparedCall(body, invalid, found, effect)
    except Exception:
        log.exception("Checking the arguments of %s failed", name)
        return PreparedCall(body, refusal(UNDECIDED), found, effect)


def dry_run_lease(
    catalogue: Catalogue, lease: Lease, private: tuple[str, ...], name: str, arguments: Json
) -> Json:
    """Dry-run a call as the first one of a new mission, under a lease that is not yet granted."""
    grant = Grant(lease=lease, digest=lease.digest(), granted_at=datetime.now(UTC))
    state = MissionState(expires_at=datetime.max.replace(tzinfo=UTC), private=private)
    prepared = prepare_call(catalogue, lease, {"name": name, "arguments": arguments})
    result = prepared.dry_run(Mission("", grant, state), prepared.request())
    if not prepared.capability and (similar := catalogue.nearest(name, lambda _: True)):
        result["reason"] += f" Did you mean {similar[0]}?"
    return result


def fingerprint(value: object) -> str:
    """Return a hash that is the same for equal calls, regardless of key order."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
