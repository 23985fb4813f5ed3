"""Builds the reply to a call, records it in the journal, and triggers any stop that it causes.

The journal gets the whole result, with secrets removed. The agent gets a result that is truncated
to fit a small context, and can read the rest with `results.read`.
"""

import json
import logging
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace

from fractal_librarian.broker import replies
from fractal_librarian.broker.catalogue import Catalogue
from fractal_librarian.broker.replies import (
    Attachment,
    BrokerReply,
    CallError,
    CallResult,
    Done,
    Running,
    Step,
)
from fractal_librarian.journal import (
    BODY_LIMIT,
    Entry,
    Json,
    Reader,
    Role,
    Writer,
    receipt_of,
    to_json,
)
from fractal_librarian.journal.entries import digest
from fractal_librarian.journal.secret_masking import Secrets
from fractal_librarian.journal.store import within_limit
from fractal_librarian.lease.admission import (
    RecordedCall,
    stop_after_io_error,
    stop_after_refusal,
    trigger_stop,
)
from fractal_librarian.lease.facts import Replied, Status
from fractal_librarian.lease.mission_state import IO_ERROR, Mission, load
from fractal_librarian.lease.stops import Stop

log = logging.getLogger(__name__)

MAX_RESULT_CHARS = 6000
"""Characters of JSON: about 1,500 tokens."""
_ERROR_END_CHARS = 1200

Advisor = Callable[[Writer, Mission, Replied], str | None]
"""Returns a note to add to a reply, or None. It cannot change the outcome of the call."""

NEXT_STEP = "step"
"""The key of a stored reply that holds its `next` as data, or null if that is not a call."""

SECRETS_REMOVED = "secrets_removed"
"""Marks a stored reply from which secrets were removed."""

_MAX_ORIGINALS = 32


def most_that_fit(count: int, page: Callable[[int], Json]) -> int:
    """Return how many of `count` items fit in a result without truncation, and at least one."""
    fitting = bisect_right(
        range(1, count + 1), MAX_RESULT_CHARS, key=lambda n: len(to_json(page(n)))
    )
    return max(fitting, min(count, 1))


class ReplyRecorder:
    def __init__(
        self, catalogue: Catalogue, secrets: Secrets, advisors: Sequence[Advisor] = ()
    ) -> None:
        self._catalogue = catalogue
        self._secrets = secrets
        self._advisors = advisors
        self._originals: dict[int, Json] = {}

    def record(
        self,
        writer: Writer,
        recorded: RecordedCall,
        outcome: CallResult,
        *,
        outcome_of_job: bool = False,
    ) -> BrokerReply:
        """Record the reply to a call, trigger any stop that it causes, and return the reply."""
        mission = load(writer, recorded.mission)
        stop = _triggered_stop(mission, recorded, outcome)
        fact = _fact(recorded, outcome, stop, outcome_of_job)
        notes = self._notes(writer, mission, fact)
        seq = writer.head()[0] + 1
        body: Json
        if isinstance(outcome, BrokerReply):
            reply, body = outcome, {"result": {"relayed": outcome.receipt}}
        else:
            reply = self._build_reply(mission, fact, seq, outcome, stop)
            body = _stored_body(reply)
        body = {**body, "notes": notes} if notes else body
        if self._secrets.found_in(body):
            self._keep_original(seq, body)
            stored = json.loads(within_limit(self._secrets.json_without(body)))
            body = {**stored, SECRETS_REMOVED: True}
        writer.append(mission.id, Role.LIBRARIAN, fact, body)
        writer.durable |= outcome_of_job
        if stop:
            trigger_stop(writer, mission.id, stop, seq)
        if notes:
            reply = replace(reply, notes=notes)
        may_truncate = isinstance(outcome, CallError) or (
            isinstance(outcome, Done) and not outcome.whole
        )
        return _truncate(reply) if may_truncate else reply

    def original(self, reader: Reader, entry: Entry) -> Json | None:
        """Return a reply's body with its secrets if that is still cached, or else as stored."""
        body = reader.body(entry.seq)
        return self._originals.get(entry.seq, body) if body and SECRETS_REMOVED in body else body

    def _keep_original(self, seq: int, body: Json) -> None:
        """Cache a body that has secrets, so that a file read in pages arrives unchanged."""
        self._originals[seq] = json.loads(within_limit(to_json(body)))
        if len(self._originals) > _MAX_ORIGINALS:
            del self._originals[next(iter(self._originals))]

    def _build_reply(
        self,
        mission: Mission,
        fact: Replied,
        seq: int,
        outcome: Done[Json] | Running | CallError,
        stop: Stop | None,
    ) -> BrokerReply:
        receipt = receipt_of(seq)
        if fact.status is Status.STOPPED:
            assert isinstance(outcome, CallError)
            return _stopped(mission, receipt, outcome, stop)
        if isinstance(outcome, CallError):
            advice = replies.after_error(mission.lease, outcome)
            step = _offered_step(mission, outcome.next)
            return BrokerReply(fact.status, receipt, advice, error=outcome.error, step=step)
        found = self._catalogue.get(fact.name)
        proofs = mission.state.proofs_after(fact, seq) if fact.proof else ()
        paging = isinstance(outcome.next, Step) and outcome.next.name == fact.name
        next = (
            (replies.after_stop(stop) if stop else None)
            or replies.bulk_hint(mission, fact.name, found.bulk if found and not paging else None)
            or (
                replies.completion_step(mission.lease, mission.state.but(proofs=proofs))
                if proofs
                else None
            )
            or outcome.next
        )
        advice = replies.describe_step(mission.lease, next) or replies.towards_goal(
            mission.lease, changed=fact.changes or mission.state.has_changed
        )
        if not (isinstance(next, Step) or stop) and mission.state.repeats(fact):
            advice = f"{replies.REPEATED} {advice}"
        attachments = outcome.attachments if isinstance(outcome, Done) else ()
        step = _offered_step(mission, next)
        return BrokerReply(
            fact.status, receipt, advice, outcome.result, attachments=attachments, step=step
        )

    def _notes(self, writer: Writer, mission: Mission, fact: Replied) -> tuple[str, ...]:
        notes = []
        for advisor in self._advisors:
            try:
                notes.append(advisor(writer, mission, fact))
            except Exception:
                log.exception("An advisor failed, so its note is left out of the reply")
        return tuple(note for note in notes if note)


def rebuild_reply(entry: Entry, body: Json | None) -> BrokerReply:
    """Rebuild a reply from its journal entry."""
    assert isinstance(entry.fact, Replied)
    body = body or {"erased": True}
    if "next" not in body:
        return _truncate(BrokerReply(entry.fact.status, entry.receipt, replies.GO_ON, body))
    notes = tuple(body.get("notes", ()))
    if SECRETS_REMOVED in body:
        notes += ("[secret] replaces a value that was not stored. Do not write it to a file.",)
    parts = body["next"], body.get("result"), body.get("error"), notes
    attachments = tuple(Attachment(**a) for a in body.get("attachments", ()) if "data" in a)
    return _truncate(BrokerReply(entry.fact.status, entry.receipt, *parts, attachments))


def stored_step(body: Json) -> Step | None:
    """Return the call that a stored reply suggested. Release 0.1.0 did not store one."""
    return Step(**step) if (step := body.get(NEXT_STEP)) else None


def _truncate_result(result: Json) -> tuple[Json, int | None]:
    """Return the result to send, and its full length if it was truncated."""
    length = len(text := to_json(result))
    if length <= MAX_RESULT_CHARS:
        return result, None
    return _shorten_fields(result, MAX_RESULT_CHARS) or {
        "text": text[: MAX_RESULT_CHARS // 2]
    }, length


def _truncate_error(error: Json) -> tuple[Json, int | None]:
    """Truncate an error. A long text keeps its end, where programs report what went wrong."""
    if (length := len(to_json(error))) <= MAX_RESULT_CHARS:
        return error, None
    shorter, end = dict(error), _ERROR_END_CHARS
    for key, text in error.items():
        if isinstance(text, str) and (left_out := len(text) - 2 * end) > 0:
            shorter[key] = f"{text[:end]}\n[{left_out:,} characters left out]\n{text[-end:]}"
    if isinstance(contract := shorter.pop("contract", None), dict):
        room = MAX_RESULT_CHARS - len(to_json(shorter))
        shorter["contract"] = _shorten_fields(contract, room) or {}
    return shorter, None if shorter == error else length


def _shorten_fields(fields: Json, room: int) -> Json | None:
    """Shorten the longest fields first, until all fit. Return None if they never do."""
    shorter, length = dict(fields), len(to_json(fields))
    sizes = {key: len(to_json(value)) for key, value in fields.items()}
    for items, characters in ((64, 4000), (32, 2000), (16, 1000), (8, 500), (4, 250), (2, 120)):
        for key in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if sizes[key] <= characters:
                break
            shorter[key] = _shorten(fields[key], items, characters)
            size = len(to_json(shorter[key]))
            length, sizes[key] = length - sizes[key] + size, size
            if length <= room:
                return shorter
    return None


def _shorten(value: object, items: int, characters: int) -> object:
    match value:
        case str() if len(value) > characters:
            return value[:characters] + "…"
        case list():
            return [_shorten(item, items, characters) for item in value[:items]]
        case dict():
            kept = list(value.items())[: max(items, 24) if items > 4 else 12]
            return {key: _shorten(item, items, characters) for key, item in kept}
    return value


def _offered_step(mission: Mission, step: Step | str | None) -> Step | None:
    return step if isinstance(step, Step) and mission.lease.offers(step.name) else None


def _stored_body(reply: BrokerReply) -> Json:
    """Return the body to store. Large attachments become hashes, to leave room for the result."""
    body = reply.as_json()
    del body["status"], body["receipt"]
    step = reply.step
    body[NEXT_STEP] = step and {
        "purpose": step.purpose,
        "name": step.name,
        "arguments": step.arguments,
    }
    if sum(len(attachment.data) for attachment in reply.attachments) > BODY_LIMIT // 2:
        body["attachments"] = [
            {"mime_type": a.mime_type, "base64_sha256": digest(a.data)} for a in reply.attachments
        ]
    elif reply.attachments:
        body["attachments"] = [asdict(attachment) for attachment in reply.attachments]
    return body


def _triggered_stop(mission: Mission, recorded: RecordedCall, outcome: CallResult) -> Stop | None:
    if isinstance(outcome, CallError) and outcome.status in (Status.INVALID, Status.DENIED):
        return stop_after_refusal(mission.lease, mission.state, recorded.call.fingerprint)
    if isinstance(outcome, CallError) and outcome.error["code"] == IO_ERROR:
        return stop_after_io_error(mission.lease, mission.state, recorded.call.fingerprint)
    return outcome.stop if isinstance(outcome, CallError | Done) else None


def _fact(
    recorded: RecordedCall, outcome: CallResult, stop: Stop | None, outcome_of_job: bool
) -> Replied:
    status, code = Status.OK, None
    if isinstance(outcome, CallError):
        status, code = Status.STOPPED if stop else outcome.status, outcome.error["code"]
        if stop and recorded.call.runtime:
            code = stop.kind  # The hook's entries name the stop that they triggered.
    elif isinstance(outcome, Running):
        status = Status.RUNNING
    fact = recorded.replied(status, code)
    if fact.changes and isinstance(outcome, Done | CallError) and outcome.changed_nothing:
        fact = fact.but(changes=False, changed_nothing=True)
    proof = outcome.proof if isinstance(outcome, Done) else None
    return fact.but(outcome_of_job=outcome_of_job, proof=proof) if outcome_of_job or proof else fact


def _stopped(
    mission: Mission, receipt: str, failure: CallError, triggered: Stop | None
) -> BrokerReply:
    stop = triggered.but(evidence=receipt) if triggered else mission.state.latest_stop
    error = dict(failure.error)
    if stop:
        error |= {"code": stop.kind, "stop": stop.explain(mission.id)}
    return BrokerReply(Status.STOPPED, receipt, replies.after_stop(stop), error=error)


def _truncate(reply: BrokerReply) -> BrokerReply:
    if reply.result is not None:
        part, (shorter, length) = "result", _truncate_result(reply.result)
    elif reply.error and reply.status in (Status.FAILED, Status.INVALID):
        part, (shorter, length) = "error", _truncate_error(reply.error)
    else:
        return reply
    if length is None:
        return reply
    more = Step("To read it all", "results.read", {"receipt": reply.receipt})
    notes = (*reply.notes, f"This {part} was cut from {length:,} characters. {more}")
    if part == "error":
        return replace(reply, error={**shorter, "cut": True}, notes=notes)
    return replace(reply, result={**shorter, "cut": True}, notes=notes)
