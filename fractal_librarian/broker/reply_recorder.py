"""Cuts a big result down to what a small context can hold, keeping its shape.

Writes down how a call ended, and makes the reply from what was written.
"""

import json
import logging
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace

from fractal_librarian.broker import replies
from fractal_librarian.broker.catalogue import Catalogue
from fractal_librarian.broker.replies import Attachment, Done, Ending, Reply, Running, Setback, Step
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
from fractal_librarian.lease.admission import Ticket, judge_io_error, judge_refusal, latch
from fractal_librarian.lease.facts import Replied, Status
from fractal_librarian.lease.mission_state import IO_ERROR, Mission, load
from fractal_librarian.lease.stops import Stop

BUDGET = 6000
"""Characters of JSON: about 1,500 tokens."""
_SHOWN_OF_EACH_END = 1200


def cut(result: Json) -> tuple[Json, int | None]:
    """The result as it is sent, and its full length if it had to be cut."""
    length = len(text := to_json(result))
    if length <= BUDGET:
        return result, None
    for items, characters in ((64, 4000), (32, 2000), (16, 1000), (8, 500), (4, 250), (2, 120)):
        shorter = {key: _shorten(value, items, characters) for key, value in result.items()}
        if len(to_json(shorter)) <= BUDGET:
            return shorter, length
    return {"text": text[: BUDGET // 2]}, length


def cut_error(error: Json) -> tuple[Json, int | None]:
    """As `cut`, but a long text keeps its end too, where a program says what went wrong."""
    if (length := len(to_json(error))) <= BUDGET:
        return error, None
    shorter, end = dict(error), _SHOWN_OF_EACH_END
    for key, text in error.items():
        if isinstance(text, str) and (left_out := len(text) - 2 * end) > 0:
            shorter[key] = f"{text[:end]}\n[{left_out:,} characters left out]\n{text[-end:]}"
    return shorter, None if shorter == error else length


def most_that_fit(count: int, page: Callable[[int], Json]) -> int:
    """How many of `count` items make a page that needs no cutting. One, if none fits."""
    fitting = bisect_right(range(1, count + 1), BUDGET, key=lambda n: len(to_json(page(n))))
    return max(fitting, min(count, 1))


def _shorten(value: object, items: int, characters: int) -> object:
    match value:
        case str() if len(value) > characters:
            return value[:characters] + "…"
        case list():
            return [_shorten(item, items, characters) for item in value[:items]]
        case dict():
            kept = list(value.items())[: max(items, 24)]
            return {key: _shorten(item, items, characters) for key, item in kept}
    return value


log = logging.getLogger(__name__)

Advisor = Callable[[Writer, Mission, Replied], str | None]
"""May add a note to a reply, and record that it did. It never changes what happens."""

SECRETS_REMOVED = "secrets_removed"
"""Marks a stored reply that differs from the one that the agent got."""

_MOST_ORIGINALS = 32


class Clerk:
    def __init__(
        self, catalogue: Catalogue, secrets: Secrets, advisors: Sequence[Advisor] = ()
    ) -> None:
        self._catalogue = catalogue
        self._secrets = secrets
        self._advisors = advisors
        self._originals: dict[int, Json] = {}

    def close(
        self, writer: Writer, ticket: Ticket, ending: Ending, *, outcome_of_job: bool = False
    ) -> Reply:
        """Record the reply, and begin the stop that it calls for."""
        mission = load(writer, ticket.mission)
        stop = _stop_begun(mission, ticket, ending)
        fact = _fact(ticket, ending, stop, outcome_of_job)
        notes = self._notes(writer, mission, fact)
        seq = writer.head()[0] + 1
        body: Json
        if isinstance(ending, Reply):
            reply, body = ending, {"result": {"relayed": ending.receipt}}
        else:
            reply = self._word(mission, fact, seq, ending, stop)
            body = _as_kept(reply)
        body = {**body, "notes": notes} if notes else body
        if self._secrets.found_in(body):
            self._keep_original(seq, body)
            stored = json.loads(within_limit(self._secrets.json_without(body)))
            body = {**stored, SECRETS_REMOVED: True}
        writer.append(mission.id, Role.LIBRARIAN, fact, body)
        writer.durable |= outcome_of_job
        if stop:
            latch(writer, mission.id, stop, seq)
        if notes:
            reply = replace(reply, notes=notes)
        may_cut = isinstance(ending, Setback) or (isinstance(ending, Done) and not ending.whole)
        return _fit(reply) if may_cut else reply

    def original(self, reader: Reader, entry: Entry) -> Json | None:
        """A reply's body as the agent got it, if this process still has that; else as stored."""
        body = reader.body(entry.seq)
        return self._originals.get(entry.seq, body) if body and SECRETS_REMOVED in body else body

    def _keep_original(self, seq: int, body: Json) -> None:
        """The journal holds no secret, yet a file that is read in pages must arrive unchanged."""
        self._originals[seq] = json.loads(within_limit(to_json(body)))
        if len(self._originals) > _MOST_ORIGINALS:
            del self._originals[next(iter(self._originals))]

    def _word(
        self,
        mission: Mission,
        fact: Replied,
        seq: int,
        ending: Done[Json] | Running | Setback,
        stop: Stop | None,
    ) -> Reply:
        receipt = receipt_of(seq)
        if fact.status is Status.STOPPED:
            assert isinstance(ending, Setback)
            return _stopped(mission, receipt, ending, stop)
        if isinstance(ending, Setback):
            advice = replies.after_setback(mission.lease, ending)
            return Reply(fact.status, receipt, advice, error=ending.error)
        found = self._catalogue.get(fact.name)
        proofs = mission.standing.proofs_after(fact, seq) if fact.proof else ()
        paging = isinstance(ending.next, Step) and ending.next.name == fact.name
        next = (
            (replies.after_stop(stop) if stop else None)
            or replies.to_bulk(mission, fact.name, found.bulk if found and not paging else None)
            or (
                replies.to_completion(mission.lease, mission.standing.but(proofs=proofs))
                if proofs
                else None
            )
            or ending.next
        )
        advice = replies.spell(mission.lease, next) or replies.GO_ON
        attachments = ending.attachments if isinstance(ending, Done) else ()
        return Reply(fact.status, receipt, advice, ending.result, attachments=attachments)

    def _notes(self, writer: Writer, mission: Mission, fact: Replied) -> tuple[str, ...]:
        notes = []
        for advisor in self._advisors:
            try:
                notes.append(advisor(writer, mission, fact))
            except Exception:
                log.exception("An advisor failed, and the reply goes without its note")
        return tuple(note for note in notes if note)


def recall(entry: Entry, body: Json | None) -> Reply:
    """A reply as it was given, made again from its entry."""
    assert isinstance(entry.fact, Replied)
    body = body or {"erased": True}
    if "next" not in body:
        return _fit(Reply(entry.fact.status, entry.receipt, replies.GO_ON, body))
    notes = tuple(body.get("notes", ()))
    if SECRETS_REMOVED in body:
        notes += ("[secret] stands for a value that was not stored. Do not write it to a file.",)
    parts = body["next"], body.get("result"), body.get("error"), notes
    attachments = tuple(Attachment(**a) for a in body.get("attachments", ()) if "data" in a)
    return _fit(Reply(entry.fact.status, entry.receipt, *parts, attachments))


def _as_kept(reply: Reply) -> Json:
    """Attachments too large for a body are kept as hashes, so that the result stays whole."""
    body = reply.as_json()
    del body["status"], body["receipt"]
    if sum(len(attachment.data) for attachment in reply.attachments) > BODY_LIMIT // 2:
        body["attachments"] = [
            {"mime_type": a.mime_type, "base64_sha256": digest(a.data)} for a in reply.attachments
        ]
    return body


def _stop_begun(mission: Mission, ticket: Ticket, ending: Ending) -> Stop | None:
    if isinstance(ending, Setback) and ending.status in (Status.INVALID, Status.DENIED):
        return judge_refusal(mission.lease, mission.standing, ticket.call.fingerprint)
    if isinstance(ending, Setback) and ending.error["code"] == IO_ERROR:
        return judge_io_error(mission.lease, mission.standing, ticket.call.fingerprint)
    return ending.stop if isinstance(ending, Setback | Done) else None


def _fact(ticket: Ticket, ending: Ending, stop: Stop | None, outcome_of_job: bool) -> Replied:
    status, code = Status.OK, None
    if isinstance(ending, Setback):
        status, code = Status.STOPPED if stop else ending.status, ending.error["code"]
    elif isinstance(ending, Running):
        status = Status.RUNNING
    fact = ticket.replied(status, code)
    proof = ending.proof if isinstance(ending, Done) else None
    return fact.but(outcome_of_job=outcome_of_job, proof=proof) if outcome_of_job or proof else fact


def _stopped(mission: Mission, receipt: str, setback: Setback, begun: Stop | None) -> Reply:
    stop = begun.but(evidence=receipt) if begun else mission.standing.latest_stop
    error = dict(setback.error)
    if stop:
        error |= {"code": stop.kind, "stop": stop.explain(mission.id)}
    return Reply(Status.STOPPED, receipt, replies.after_stop(stop), error=error)


def _fit(reply: Reply) -> Reply:
    if reply.result is not None:
        part, (shorter, length) = "result", cut(reply.result)
    elif reply.error and reply.status is Status.FAILED:
        part, (shorter, length) = "error", cut_error(reply.error)
    else:
        return reply
    if length is None:
        return reply
    more = Step("To read it all", "results.read", {"receipt": reply.receipt})
    notes = (*reply.notes, f"This {part} was cut from {length:,} characters. {more}")
    if part == "error":
        return replace(reply, error={**shorter, "cut": True}, notes=notes)
    return replace(reply, result={**shorter, "cut": True}, notes=notes)
