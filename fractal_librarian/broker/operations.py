"""Discover and inspect: what the catalogue holds, as far as one lease offers it.

The three operations. Each reads top to bottom: parse, find, decide, record, run, reply.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from fractal_librarian.broker import jobs, replies
from fractal_librarian.broker.call import Call
from fractal_librarian.broker.capability import Prepared, terms_under
from fractal_librarian.broker.catalogue import Catalogue
from fractal_librarian.broker.job_runner import Runner
from fractal_librarian.broker.jobs import Hold
from fractal_librarian.broker.prepared_call import Order, fingerprint, read_order
from fractal_librarian.broker.replies import Done, Ending, Reply, Setback, refusal
from fractal_librarian.broker.reply_recorder import Advisor, Clerk
from fractal_librarian.broker.requests import (
    Sent,
    as_recorded,
    read_discover,
    read_inspect,
    unknown_name,
)
from fractal_librarian.broker.search.index import Match
from fractal_librarian.broker.search.keywords import prose_of
from fractal_librarian.broker.search.results import card_of
from fractal_librarian.journal import Journal, JournalError, Json, Writer
from fractal_librarian.lease import admission
from fractal_librarian.lease.admission import Ticket
from fractal_librarian.lease.decision import Request, halt, judge_name
from fractal_librarian.lease.facts import Called, Effect, Operation, Status
from fractal_librarian.lease.mission_state import GRANTS, STANDINGS, Mission, State, load
from fractal_librarian.lease.terms import Lease, Permission, on_desk
from fractal_librarian.lease.tokens import TOKENS
from fractal_librarian.lease.veto import Bearing


@dataclass(frozen=True)
class Lookup:
    body: Json
    ending: Done[Json] | Setback
    name: str = ""


def discover(catalogue: Catalogue, lease: Lease, sent: Sent) -> Lookup:
    query, limit = read_discover(sent)
    matches = catalogue.search(query, lease.offers, limit)
    result = {"matches": [card_of(match, lease) for match in matches]}
    return Lookup({"query": query, "limit": limit}, Done(result, _advice(matches), whole=True))


def inspect(catalogue: Catalogue, lease: Lease, sent: Sent) -> Lookup:
    name = read_inspect(sent)
    body = {"name": name}
    if (found := catalogue.get(name)) is None:
        return Lookup(body, unknown_name(name, catalogue.nearest(name, lease.offers)))
    if objection := judge_name(lease, name):
        return Lookup(body, refusal(objection), name)
    asks = lease.permission(name) is Permission.ASK
    result = {
        "name": name,
        "description": prose_of(found),
        **terms_under(lease, found),
        **found.contract(lease),
        "output_schema": found.output_schema,
        "lease": "The operator must approve each call." if asks else "Allowed without asking.",
    }
    advice = "Invoke it as in example, with your own values."
    return Lookup(body, Done(result, advice, whole=True), name)


def _advice(matches: list[Match]) -> str:
    if not matches:
        return "Nothing fits. Try other words, or invoke mentor.ask."
    if matches[0].weak:
        return "The best match is weak. If none fits, try other words, or invoke mentor.ask."
    return f"Inspect the one that fits, such as {matches[0].capability.name}."


log = logging.getLogger(__name__)

VIEWS = (GRANTS, STANDINGS, TOKENS, jobs.JOBS, jobs.OPEN_JOBS)
"""The derived tables that a broker's journal must be opened with."""

REVOKED = Reply(
    Status.STOPPED,
    None,
    replies.REVOKED,
    error={"code": "stopped", "message": "The mission is revoked.", "rule": "ended"},
)
"""All that a revoked mission's token gets. It is not recorded, so it cannot fill the journal."""


class Broker:
    """Safe to share between threads, and beside other brokers on the same journal."""

    def __init__(
        self,
        journal: Journal,
        catalogue: Catalogue,
        advisors: Sequence[Advisor] = (),
        patience: float = 3.0,
        bearing: Callable[[str, Json, Effect], Bearing] | None = None,
    ) -> None:
        """`patience` is how many seconds a call waits for a job before it answers `running`.

        `bearing` says what a call means to the veto; with none, no veto denies anything.
        """
        self._bearing = bearing
        self.journal = journal
        self.catalogue = catalogue
        self.clerk = Clerk(catalogue, journal.secrets, advisors)
        self.runner = Runner(self, patience)

    def answer(self, operation: Operation, mission_id: str, sent: Sent) -> Reply:
        """Carry out one operation for a mission whose token the face has checked."""
        try:
            mission = admission.current(self.journal, mission_id)
            if mission.standing.ended is State.REVOKED:
                return REVOKED
            if operation is Operation.INVOKE:
                return self._invoke(mission, read_order(self.catalogue, mission.lease, sent))
            look = discover if operation is Operation.DISCOVER else inspect
            return self._look_up(operation, look, mission, sent)
        except (JournalError, OSError) as error:
            log.error("%s", error)
            return unrecorded()

    def request(self, mission: Mission, order: Order) -> Request:
        """What the lease decides on."""
        request = order.request(mission.survey())
        if not (mission.standing.watch and self._bearing and request.well_formed):
            return request
        bearing = self._bearing(request.name, order.body["arguments"], request.effect)
        return replace(request, bearing=bearing)

    def _invoke(self, mission: Mission, order: Order) -> Reply:
        request = self.request(mission, order)
        with ExitStack() as on_error, self.journal.writing() as writer:
            if order.is_job and (joined := self._join_twin(writer, mission.id, order, request)):
                return joined
            ticket, decision = admission.admit(
                writer, mission.id, request, order.body, job=order.is_job
            )
            if not decision.allowed:
                return self.clerk.close(writer, ticket, order.refused(decision))
            # Taken before the commit, so that nobody ever sees this job without an owner.
            hold = Hold.take(self.journal, ticket.seq) if order.is_job else None
            if hold:
                on_error.push(lambda error, *_: hold.release() if error else None)
        assert isinstance(order.work, Prepared)
        if hold is None:
            return self._close(ticket, Call(self, mission, ticket).perform(order.work.run))
        if reply := self.runner.run(mission, ticket, order.work, hold):
            return reply
        job = jobs.begun(mission.id, ticket.seq, ticket.call)
        return self._close(ticket, self.runner.running(job))

    def _join_twin(
        self, writer: Writer, mission: str, order: Order, request: Request
    ) -> Reply | None:
        """The same call while its job runs gets the same job, at no cost."""
        twins = [
            j for j in jobs.unfinished(writer, mission) if j.fingerprint == request.fingerprint
        ]
        if not twins or twins[0].cancelled:
            return None
        if not on_desk(request.name) and halt(load(writer, mission).standing, request.now):
            return None
        call = Called(
            operation=Operation.INVOKE,
            name=request.name,
            effect=request.effect,
            fingerprint=request.fingerprint,
            admitted=True,
        )
        ticket = admission.enter(writer, mission, call, order.body)
        return self.clerk.close(writer, ticket, self.runner.running(twins[0]))

    def _look_up(
        self,
        operation: Operation,
        look: Callable[[Catalogue, Lease, Sent], Lookup],
        mission: Mission,
        sent: Sent,
    ) -> Reply:
        try:
            found = look(self.catalogue, mission.lease, sent)
        except Setback as setback:
            found = Lookup(as_recorded(sent), setback)
        call = Called(
            operation=operation,
            name=found.name,
            effect=Effect.READ,
            fingerprint=fingerprint([operation, found.body]),
            admitted=not isinstance(found.ending, Setback),
        )
        with self.journal.writing() as writer:
            ticket = admission.enter(writer, mission.id, call, found.body)
            return self.clerk.close(writer, ticket, found.ending)

    def _close(self, ticket: Ticket, ending: Ending) -> Reply:
        with self.journal.writing() as writer:
            return self.clerk.close(writer, ticket, ending)


def unrecorded() -> Reply:
    message = "The journal cannot be written, so this call has no receipt and nothing more runs."
    error = {"code": "journal_unavailable", "message": message}
    return Reply(Status.FAILED, None, "Tell the operator, and end your turn.", error=error)
