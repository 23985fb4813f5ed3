"""The three operations: discover, inspect and invoke.

`Broker._invoke` takes every invoke through the same steps:

    repair          `repair` corrects a wrong form, such as a second envelope
    parse, find     `prepare_call` finds the capability and validates the arguments
    decide, record  `admission.admit` asks the lease and writes the call to the journal
    run             `Call.perform` on this thread, or `JobRunner.run` for a job
    record, reply   `ReplyRecorder.record` writes the reply to the journal and returns it

Deciding and recording share one transaction, so two calls cannot spend the same budget. Nothing
runs until that transaction has committed. A refused call is recorded too.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from fractal_librarian.broker import jobs, replies
from fractal_librarian.broker.briefing import fitting, line_of
from fractal_librarian.broker.call import Call, CallServices
from fractal_librarian.broker.capability import PreparedWork, lease_terms
from fractal_librarian.broker.catalogue import Catalogue
from fractal_librarian.broker.job_runner import JobRunner
from fractal_librarian.broker.jobs import JobLock
from fractal_librarian.broker.prepared_call import PreparedCall, fingerprint, prepare_call
from fractal_librarian.broker.repairs import RepairedRequest, repair
from fractal_librarian.broker.replies import BrokerReply, CallError, CallResult, Done, refusal
from fractal_librarian.broker.reply_recorder import Advisor, ReplyRecorder
from fractal_librarian.broker.requests import (
    RawRequest,
    parse_discover,
    parse_inspect,
    unknown_name,
    unparsed_body,
)
from fractal_librarian.broker.search.index import SearchMatch
from fractal_librarian.broker.search.keywords import full_description
from fractal_librarian.broker.search.results import format_match
from fractal_librarian.broker.waiting import Pending, then
from fractal_librarian.journal import Journal, JournalError, Json, Writer
from fractal_librarian.lease import admission
from fractal_librarian.lease.admission import RecordedCall
from fractal_librarian.lease.decision import Request, check_halted, check_name
from fractal_librarian.lease.facts import Called, Effect, Operation, Status
from fractal_librarian.lease.mission_state import (
    GRANTS,
    MISSION_STATES,
    Mission,
    MissionStatus,
    load,
)
from fractal_librarian.lease.terms import Lease, Permission, always_allowed
from fractal_librarian.lease.tokens import TOKENS
from fractal_librarian.lease.veto import VetoMarks
from fractal_librarian.workspace.pruning import prune
from fractal_librarian.workspace.store import Snapshots

log = logging.getLogger(__name__)

_NO_WAY = "If no capability can do it, invoke mentor.ask or mission.give_up."

VIEWS = (GRANTS, MISSION_STATES, TOKENS, jobs.JOBS, jobs.OPEN_JOBS)
"""The views that the broker needs. Open its journal with them."""

REVOKED = BrokerReply(
    Status.STOPPED,
    None,
    replies.REVOKED,
    error={"code": "stopped", "message": "The mission is revoked.", "rule": "ended"},
)
"""The reply to every call of a revoked mission. It is not recorded, so it cannot fill the disk."""


@dataclass(frozen=True)
class LookupResult:
    """The outcome of a discover or inspect, with the request body to record."""

    body: Json
    outcome: Done[Json] | CallError
    name: str = ""


def discover(catalogue: Catalogue, lease: Lease, raw: RawRequest) -> LookupResult:
    query, limit = parse_discover(raw)
    matches = catalogue.under(lease).search(query, lease.offers, limit)
    result: Json = {"matches": [format_match(match, lease) for match in matches]}
    if down := catalogue.unavailable_to(lease):
        result["unavailable_servers"] = down[:10]
    return LookupResult(
        {"query": query, "limit": limit}, Done(result, _after_discover(matches), whole=True)
    )


def inspect(catalogue: Catalogue, lease: Lease, raw: RawRequest) -> LookupResult:
    name = parse_inspect(raw)
    body, catalogue = {"name": name}, catalogue.under(lease)
    if (found := catalogue.get(name)) is None:
        down = catalogue.why_unavailable(name, lease)
        return LookupResult(body, down or unknown_name(name, catalogue.nearest(name, lease.offers)))
    if denial := check_name(lease, name):
        return LookupResult(body, refusal(denial), name)
    asks = lease.permission(name) is Permission.ASK
    result = {
        "name": name,
        "description": full_description(found),
        **lease_terms(lease, found),
        **found.contract(lease),
        "output_schema": found.output_schema,
        "lease": "The operator must approve each call." if asks else "Allowed without asking.",
    }
    advice = "Invoke it like the example, with your own values."
    return LookupResult(body, Done(result, advice), name)


class Broker:
    """Checks and records every call. Threads may share one, and brokers may share a journal."""

    def __init__(
        self,
        journal: Journal,
        catalogue: Catalogue,
        advisors: Sequence[Advisor] = (),
        wait_seconds: float = 3.0,
        veto_marks: Callable[[str, Json, Effect], VetoMarks] | None = None,
        snapshots: Snapshots | None = None,
    ) -> None:
        """A call waits `wait_seconds` for a job before it replies `running`.

        `veto_marks` classifies a call for the veto. Without it, the veto denies nothing.
        """
        self._veto_marks = veto_marks
        self.journal = journal
        self.catalogue = catalogue
        self._recorder = ReplyRecorder(catalogue, journal.secrets, advisors)
        self.snapshots = snapshots or Snapshots.at(journal.path.parent)
        tidy_up = partial(prune, self.snapshots, journal)
        self.runner = JobRunner(
            catalogue, self._recorder, journal, self._new_call, wait_seconds, tidy_up
        )
        self._services = CallServices(
            journal=journal,
            snapshots=self.snapshots,
            shutting_down=lambda: self.runner.closing,
            follow_job=self.runner.await_job,
            watch=self.runner.journal_watch,
            original_reply=self._recorder.original,
            dry_run=self._dry_run,
            fitting_capabilities=lambda lease: [*map(line_of, fitting(catalogue, lease))],
        )

    def answer(self, operation: Operation, mission_id: str, raw: RawRequest) -> BrokerReply:
        """Perform one operation. The caller must have checked the mission's token."""
        try:
            mission = self.journal.look_up(lambda reader: load(reader, mission_id))
        except JournalError as error:
            log.error("%s", error)
            return journal_unavailable()
        reply = self.begin(operation, mission, raw)
        return reply.wait() if isinstance(reply, Pending) else reply

    def begin(
        self, operation: Operation, mission: Mission, raw: RawRequest
    ) -> BrokerReply | Pending[BrokerReply]:
        """Like `answer`, for a mission just loaded. Return `Pending` instead of waiting."""
        if mission.state.ended is MissionStatus.REVOKED:
            return REVOKED
        try:
            mission = admission.resume_if_connected(self.journal, mission)
            sent = repair(self.catalogue.under(mission.lease), operation, raw)
            if sent.operation is Operation.INVOKE:
                reply = self._invoke(mission, sent)
                if isinstance(reply, Pending):
                    return replace(reply, resume=partial(_resume, reply))
                return reply
            return self._look_up(mission, sent)
        except (JournalError, OSError) as error:
            log.error("%s", error)
            return journal_unavailable()

    def _invoke(
        self, mission: Mission, sent: RepairedRequest
    ) -> BrokerReply | Pending[BrokerReply]:
        prepared = prepare_call(self.catalogue, mission.lease, sent.raw)
        request, body = self._request(mission, prepared), sent.noted_in(prepared.body)
        with ExitStack() as on_error, self.journal.writing() as writer:
            if prepared.is_job and (reply := self._join_job(writer, mission.id, body, request)):
                return reply
            recorded, decision = admission.admit(
                writer, mission.id, request, body, job=prepared.is_job
            )
            if not decision.allowed:
                return self._recorder.record(writer, recorded, prepared.refused(decision))
            # Lock before the commit, so that no other process sees this job without an owner.
            if lock := JobLock.take(self.journal, recorded.seq) if prepared.is_job else None:
                on_error.push(lambda error, *_: lock.release() if error else None)
        assert isinstance(prepared.work, PreparedWork)
        if lock:
            return self.runner.run(mission, recorded, prepared.work, lock)
        outcome = self._new_call(mission, recorded, None).perform(
            prepared.work.run, prepared.work.accesses
        )
        return then(outcome, partial(self._record, recorded))

    def _record(self, recorded: RecordedCall, outcome: CallResult) -> BrokerReply:
        with self.journal.writing() as writer:
            return self._recorder.record(writer, recorded, outcome)

    def _request(self, mission: Mission, prepared: PreparedCall) -> Request:
        """Return the request that the lease decides on."""
        request = prepared.request(mission.root_problems())
        if not (mission.state.watch and self._veto_marks and request.well_formed):
            return request
        veto_marks = self._veto_marks(request.name, prepared.body["arguments"], request.effect)
        return replace(request, veto_marks=veto_marks)

    def _join_job(
        self, writer: Writer, mission: str, body: Json, request: Request
    ) -> BrokerReply | None:
        """If an identical call is running as a job, report that job and charge nothing."""
        same = [j for j in jobs.unfinished(writer, mission) if j.fingerprint == request.fingerprint]
        if not same or same[0].cancelled:
            return None
        if not always_allowed(request.name) and check_halted(
            load(writer, mission).state, request.now
        ):
            return None
        call = Called(
            operation=Operation.INVOKE,
            name=request.name,
            effect=request.effect,
            fingerprint=request.fingerprint,
            admitted=True,
        )
        recorded = admission.record_call(writer, mission, call, body)
        return self._recorder.record(writer, recorded, jobs.running(self.journal, same[0]))

    def _look_up(self, mission: Mission, sent: RepairedRequest) -> BrokerReply:
        operation, raw = sent.operation, sent.raw
        look = discover if operation is Operation.DISCOVER else inspect
        try:
            found = look(self.catalogue, mission.lease, raw)
        except CallError as failure:
            found = LookupResult(unparsed_body(raw), failure)
        call = Called(
            operation=operation,
            name=found.name,
            effect=Effect.READ,
            fingerprint=fingerprint([operation, found.body]),
            admitted=not isinstance(found.outcome, CallError),
        )
        with self.journal.writing() as writer:
            recorded = admission.record_call(writer, mission.id, call, sent.noted_in(found.body))
            return self._recorder.record(writer, recorded, found.outcome)

    def _new_call(self, mission: Mission, recorded: RecordedCall, lock: JobLock | None) -> Call:
        return Call(self._services, mission, recorded, lock)

    def _dry_run(self, mission: Mission, name: str, arguments: Json) -> Json:
        raw = {"name": name, "arguments": arguments}
        sent = repair(self.catalogue.under(mission.lease), Operation.INVOKE, raw)
        prepared = prepare_call(self.catalogue, mission.lease, sent.raw)
        return prepared.dry_run(mission, self._request(mission, prepared))


def _resume(pending: Pending[BrokerReply]) -> BrokerReply:
    try:
        return pending.resume()
    except (JournalError, OSError) as error:
        log.error("%s", error)
        return journal_unavailable()


def journal_unavailable() -> BrokerReply:
    """Return the reply for a call that could not be recorded."""
    message = "The journal cannot be written, so this call has no receipt and nothing more runs."
    error = {"code": "journal_unavailable", "message": message}
    return BrokerReply(Status.FAILED, None, "Tell the operator, and end your turn.", error=error)


def _after_discover(matches: list[SearchMatch]) -> str:
    if not matches:
        return f"Nothing fits. Try other words. {_NO_WAY}"
    if matches[0].weak:
        return f"The best match is weak. If none fits, try other words. {_NO_WAY}"
    return "Invoke the one that fits. For its exact arguments, inspect it first."
