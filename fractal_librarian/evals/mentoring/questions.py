"""Read questions and advice from the journal, for a mentor's inbox."""

import re
from collections.abc import Container
from datetime import UTC, datetime

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.text import truncate
from fractal_librarian.evals.mentoring.facts import (
    PENDING,
    Advised,
    Asked,
    LeftForPerson,
    PendingMentoring,
)
from fractal_librarian.journal import Entry, Json, Reader, Value, receipt_of, to_json
from fractal_librarian.lease.facts import Replied, Status
from fractal_librarian.lease.mission_state import MissionStatus, load
from fractal_librarian.lease.stops import Stop

LABEL = "This is advice. It is neither permission nor proof."
ERASED = "(erased)"
FIELDS = ("goal", "attempted", "observed", "uncertainty", "question")

_LONGEST_EXCERPT = 400
_FORGE = re.compile(r"(?<![a-z])forge[._]", re.IGNORECASE)


class CallExcerpt(Value):
    """A call and its reply, truncated."""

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
    """The receipt of the question, or None if the agent did not ask."""
    text: str
    unsupported: tuple[str, ...]
    """Hashes, counts and paths in the text that no receipt contained at the time."""
    delivered: bool
    label: str = LABEL


class MentorQuestion(Value):
    receipt: str
    mission: str
    state: MissionStatus
    """The mission's state now."""
    pupil: str | None
    at: datetime
    goal: str
    attempted: str
    observed: str
    uncertainty: str
    question: str
    receipts: tuple[CallExcerpt, ...]
    """The preceding calls, from the journal. The five text fields come from the agent."""
    stops: tuple[Stop, ...]
    """The stops that are in effect now."""
    answers: tuple[Advice, ...]
    model_failure: str | None
    """Why the configured model did not answer."""


def inbox(reader: Reader, *, answered: bool = False, limit: int = 200) -> list[MentorQuestion]:
    """Return open questions, oldest first. With `answered`, add answered ones, newest first."""
    waiting = unanswered(reader)
    seqs = waiting[:limit]
    if answered:
        latest = reader.entries(None, [Asked], newest_first=True, limit=limit)
        seqs += [entry.seq for entry in latest if entry.seq not in waiting]
    return [question(reader, receipt_of(seq)) for seq in seqs[:limit]]


def unanswered(reader: Reader, last: Container[str] = ()) -> list[int]:
    """Return the entry numbers of the open questions, oldest first, but `last` missions' last."""
    rows = reader.rows(PENDING).items()
    keys = ((mission in last, seq) for mission, row in rows for seq in row.questions)
    return [seq for _, seq in sorted(keys)]


def latest_advice(reader: Reader, limit: int) -> list[Advice]:
    """Return the latest answers and unasked advice, newest first."""
    latest = list(reader.entries(None, [Advised], newest_first=True, limit=limit))
    return [advice(reader, entry) for entry in latest]


def open_count(reader: Reader, without: Container[str]) -> int:
    """Count the open questions, leaving out those of the missions in `without`."""
    rows = reader.rows(PENDING).items()
    return sum(len(row.questions) for mission, row in rows if mission not in without)


def question(reader: Reader, receipt: str) -> MentorQuestion:
    entry, asked = find(reader, receipt)
    mission, body = load(reader, entry.mission), reader.body(entry.seq) or {}
    replies = [
        reply
        for reply in reader.entries(mission.id, [Advised, LeftForPerson], after=entry.seq)
        if isinstance(reply.fact, Advised | LeftForPerson) and reply.fact.question == entry.seq
    ]
    failures = [reader.body(e.seq) or {} for e in replies if isinstance(e.fact, LeftForPerson)]
    attached = (reader.resolve(cited, mission.id) for cited in asked.receipts)
    return MentorQuestion(
        receipt=entry.receipt,
        mission=mission.id,
        state=mission.state.status(datetime.now(UTC)),
        pupil=mission.lease.pupil,
        at=entry.at,
        **{field: body.get(field, ERASED) for field in FIELDS},
        receipts=tuple(call_excerpt(reader, reply) for reply in attached if reply),
        stops=() if mission.state.ended else mission.state.stops,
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
        delivered=entry.seq
        not in (reader.row(PENDING, entry.mission) or PendingMentoring()).advice,
    )


def call_excerpt(reader: Reader, entry: Entry) -> CallExcerpt:
    reply = entry.fact
    assert isinstance(reply, Replied)
    sent, got = reader.body(reply.call), reader.body(entry.seq)
    name = reply.name or str((sent or {}).get("name", ""))[:100]
    if reply.operation != "invoke":
        name = f"{reply.operation} {name}".strip()
    return CallExcerpt(
        receipt=entry.receipt,
        name=name,
        status=reply.status,
        arguments=truncate(to_json(sent.get("arguments", sent)), _LONGEST_EXCERPT)
        if sent
        else ERASED,
        said=truncate(_reply_text(got), _LONGEST_EXCERPT) if got else ERASED,
    )


def may_hold_rating(name: str, arguments: Json) -> bool:
    """Return whether a call may contain a self-rating, which must be hidden from mentors."""
    return "metal" in arguments or bool(_FORGE.search(f"{name} {arguments.get('name', '')}"))


def _reply_text(body: Json) -> str:
    return str(body["error"]["message"]) if "error" in body else to_json(body.get("result", body))
