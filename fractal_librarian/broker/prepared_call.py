"""Turns an invoke into exactly what would run, so that the lease can decide on that."""

import hashlib
import json
import logging
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from fractal_librarian.broker.capability import Capability, Pace, Prepared, effect_under
from fractal_librarian.broker.catalogue import Catalogue
from fractal_librarian.broker.lease_check import binding_faults
from fractal_librarian.broker.replies import Invalid, Setback, refusal
from fractal_librarian.broker.requests import Sent, as_recorded, read_invoke, unknown_name, unwrap
from fractal_librarian.broker.schemas import normalise, properties_of
from fractal_librarian.journal import Json, to_json
from fractal_librarian.lease.admission import UNDECIDED
from fractal_librarian.lease.decision import Decision, Request
from fractal_librarian.lease.facts import Effect, Status
from fractal_librarian.lease.terms import Lease
from fractal_librarian.lease.volumes import ALL_WELL, Survey

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Order:
    body: Json
    """What the journal keeps: the name and the normalised arguments."""
    work: Prepared | Setback
    """Ready to run, or why it is not."""
    capability: Capability | None = None
    effect: Effect = Effect.UNKNOWN

    @property
    def is_job(self) -> bool:
        return self.capability is not None and self.capability.pace is not Pace.QUICK

    def request(self, roots: Survey = ALL_WELL) -> Request:
        ready = self.work if isinstance(self.work, Prepared) else None
        claims = ready.claims if ready else ()
        return Request(
            name=self.capability.name if self.capability else "",
            now=datetime.now(UTC),
            effect=self.effect,
            fingerprint=fingerprint([self.body, [claim.real for claim in claims]]),
            claims=claims,
            unbound=ready.unbound if ready else (),
            well_formed=ready is not None,
            roots=roots,
        )

    def refused(self, decision: Decision) -> Setback:
        if decision.status is Status.INVALID and isinstance(self.work, Setback):
            return self.work
        return refusal(decision)


def read_order(catalogue: Catalogue, lease: Lease, sent: Sent) -> Order:
    try:
        name, arguments = read_invoke(sent)
    except Invalid as flaw:
        return Order(as_recorded(sent), flaw)
    body = {"name": name, "arguments": arguments}
    if (found := catalogue.get(name)) is None:
        return Order(body, unknown_name(name, catalogue.nearest(name, lease.offers)))
    effect = effect_under(lease, found)
    try:
        schema = found.input_schema
        arguments = normalise(unwrap(name, arguments, properties_of(schema)), schema)
        body["arguments"] = arguments
        work = found.prepare(arguments, lease)
        if fault := next(binding_faults(lease, catalogue, found), None):
            work = replace(work, unbound=(f"any call of {name} until it is amended ({fault})",))
        return Order(body, work, found, effect)
    except Invalid as flaw:
        flaw.error["contract"] = contract = found.contract(lease)
        if not arguments:
            # Some runtimes drop the keys that a model puts beside `name`.
            flaw.next = f"Put the arguments inside arguments: {to_json(contract['example'])}"
        return Order(body, flaw, found, effect)
    except Exception:
        log.exception("Checking the arguments of %s failed", name)
        return Order(body, refusal(UNDECIDED), found, effect)


def fingerprint(value: object) -> str:
    """Equal for equal calls, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
