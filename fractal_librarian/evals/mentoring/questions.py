"""Questions and advice as a mentor reads them."""

import re
from datetime import datetime

from fractal_librarian.base.text import cut
from fractal_librarian.base.toml import InputError
from fractal_librarian.evals.mentoring.facts import PENDING, Advised, Asked, LeftForPerson, Pending
from fractal_librarian.journal import Entry, Json, Reader, Value, receipt_of, to_json
from fractal_librarian.lease.facts import Replied, Status
from fractal_librarian.lease.mission_state import load
from fractal_librarian.lease.stops import Stop

LABEL = "This is advice. It is neither permission nor proof."
ERASED = "(erased)"
FIELDS = ("goal", "attempted", "observed", "uncertainty", "question")

_LONGEST_EXCERPT = 400
_FORGE = re.compile(r"(?<![a-z])forge[._]", re.IGNORECASE)


class Exchange(Value):
    """A call and its reply, cut short."""

    receipt: str
    name: str
    status: Status
    arguments: str
    said: str


class Advice(Value):
    receipt: str
    mission: str
    at: datetime
    mentor: str
    model: bool
    question: str | None
    """The receipt of the question. None for a correction that nobody asked for."""
    text: str
    unsupported: tuple[str, ...]
    """Its hashes, counts and paths that no receipt held when it was given."""
    delivered: bool
    label: str = LABEL


class Question(Value):
    receipt: str
    mission: str
    pupil: str | None
    at: datetime
    goal: str
    attempted: str
    observed: str
    uncertainty: str
    question: str
    receipts: tuple[Exchange, ...]
    """What the journal shows of the calls before it. The five fields are the agent's word."""
    stops: tuple[Stop, ...]
    """Those that hold now."""
    answers: tuple[Advice, ...]
    model_failure: str | None
    """Why the configured model left it for a person."""


def inbox(reader: Reader, *, answered: bool = False, limit: int = 200) -> list[Question]:
    """Open questions, oldest first. With `answered`, the latest others follow, newest first."""
    waiting = sorted(seq for row in reader.rows(PENDING).values() for seq in row.questions)
    seqs = waiting[:limit]
    if answered:
        latest = reader.entries(None, [Asked], newest_first=True, limit=limit)
        seqs += [entry.seq for entry in latest if entry.seq not in waiting]
    return [question(reader, receipt_of(seq)) for seq in seqs[:limit]]


def open_count(reader: Reader) -> int:
    return sum(len(row.questions) for row in reader.rows(PENDING).values())


def question(reader: Reader, receipt: str) -> Question:
    entry, asked = find(reader, receipt)
    mission, body = load(reader, entry.mission), reader.body(entry.seq) or {}
    replies = [
        reply
        for reply in reader.entries(mission.id, [Advised, LeftForPerson], after=entry.seq)
        if isinstance(reply.fact, Advised | LeftForPerson) and reply.fact.question == entry.seq
    ]
    failures = [reader.body(e.seq) or {} for e in replies if isinstance(e.fact, LeftForPerson)]
    attached = (reader.resolve(cited, mission.id) for cited in asked.receipts)
    return Question(
        receipt=entry.receipt,
        mission=mission.id,
        pupil=mission.lease.pupil,
        at=entry.at,
        **{field: body.get(field, ERASED) for field in FIELDS},
        receipts=tuple(exchange(reader, reply) for reply in attached if reply),
        stops=() if mission.standing.ended else mission.standing.stops,
        answers=tuple(advice(reader, e) for e in replies if isinstance(e.fact, Advised)),
        model_failure=failures[-1].get("reason", ERASED) if failures else None,
    )


def find(reader: Reader, receipt: str) -> tuple[Entry, Asked]:
    entry = reader.resolve(receipt, None)
    if entry is None or not isinstance(entry.fact, Asked):
        listing = "`librarian mentor inbox` lists them."
        raise InputError(f"There is no question {receipt[:40]!r}. {listing}")
    return entry, entry.fact


def advice(reader: Reader, entry: Entry) -> Advice:
    fact, body = entry.fact, reader.body(entry.seq) or {}
    assert isinstance(fact, Advised)
    return Advice(
        receipt=entry.receipt,
        mission=entry.mission,
        at=entry.at,
        mentor=fact.mentor,
        model=fact.model,
        question=receipt_of(fact.question) if fact.question else None,
        text=body.get("text", ERASED),
        unsupported=tuple(body.get("unsupported", ())),
        delivered=entry.seq not in (reader.row(PENDING, entry.mission) or Pending()).advice,
    )


def exchange(reader: Reader, entry: Entry) -> Exchange:
    reply = entry.fact
    assert isinstance(reply, Replied)
    sent, got = reader.body(reply.call), reader.body(entry.seq)
    name = reply.name or str((sent or {}).get("name", ""))[:100]
    if reply.operation != "invoke":
        name = f"{reply.operation} {name}".strip()
    return Exchange(
        receipt=entry.receipt,
        name=name,
        status=reply.status,
        arguments=cut(to_json(sent.get("arguments", sent)), _LONGEST_EXCERPT) if sent else ERASED,
        said=cut(_said(got), _LONGEST_EXCERPT) if got else ERASED,
    )


def may_hold_rating(name: str, arguments: Json) -> bool:
    """Whether a call may hold the agent's self-rating, which a mentor must not see too soon."""
    return "metal" in arguments or bool(_FORGE.search(f"{name} {arguments.get('name', '')}"))


def _said(body: Json) -> str:
    return str(body["error"]["message"]) if "error" in body else to_json(body.get("result", body))
