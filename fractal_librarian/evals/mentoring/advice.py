"""Record an agent's question and a mentor's advice, and deliver the advice.

`ask` records each distinct question once, with the receipts that led to it, and leaves a job
waiting for the answer. `answer` and `advise` are the only functions that record advice. They flag
any hash, count or path in it that no receipt contains. The agent gets each piece of advice once,
labelled as advice: as the result of the waiting job, or as a note on its next reply.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import islice

from fractal_librarian.base.errors import InputError
from fractal_librarian.broker import jobs
from fractal_librarian.broker.call import Call
from fractal_librarian.broker.prepared_call import fingerprint
from fractal_librarian.broker.replies import CallResult, Done, Failed
from fractal_librarian.evals import figures
from fractal_librarian.evals.evidence import Evidence
from fractal_librarian.evals.mentoring import questions
from fractal_librarian.evals.mentoring.facts import (
    PENDING,
    AdviceDelivered,
    Advised,
    Asked,
    PendingMentoring,
)
from fractal_librarian.evals.mentoring.questions import Advice
from fractal_librarian.journal import Entry, Journal, Json, Reader, Role, Writer, to_json
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.facts import Replied, Resumed, Status
from fractal_librarian.lease.mission_state import Mission, MissionStatus, load
from fractal_librarian.lease.stops import StopKind

TRY_IT = "Try the advice within the lease, and report only what your own receipts show."
LONGEST_ADVICE = 4000
MOST_OPEN = 10
RECEIPTS_ATTACHED = 10

_LONGEST_NAME = 100
_REPLIES_SEARCHED = 200
_ASK_AGAIN = "This answer is from before the stop. Invoke mentor.ask with what has happened since."


def as_result(advice: Advice) -> Json:
    result: Json = {"label": advice.label, "mentor": advice.mentor, "advice": advice.text}
    return result | ({"unsupported": list(advice.unsupported)} if advice.unsupported else {})


def as_note(advice: Advice) -> str:
    opening = "Your mentor answers" if advice.question else "Your mentor says"
    note = f"{opening}: {advice.text}\n{advice.label}"
    if advice.unsupported:
        note += (
            f" No receipt contains these, so do not repeat them: {'; '.join(advice.unsupported)}."
        )
    return note


def take_unread(writer: Writer, mission: str) -> list[Advice]:
    """Return the advice that the agent has not received, and mark it as delivered."""
    unread = (writer.row(PENDING, mission) or PendingMentoring()).advice
    mark_delivered(writer, mission, unread)
    return [questions.advice(writer, entry) for seq in unread if (entry := writer.entry(seq))]


def mark_delivered(writer: Writer, mission: str, advice: Sequence[int]) -> None:
    unread = (writer.row(PENDING, mission) or PendingMentoring()).advice
    if fresh := tuple(seq for seq in advice if seq in unread):
        writer.append(mission, Role.LIBRARIAN, AdviceDelivered(advice=fresh))


def mentor_note(writer: Writer, mission: Mission, reply: Replied) -> str | None:
    """Return unread advice as a note for a reply. With none, this costs one cached lookup."""
    unread, pending = _left_in_job(writer, mission.id, reply), writer.row(PENDING, mission.id)
    if pending and pending.advice and _reaches_agent(writer, mission.id, reply):
        relayed = _relayed(writer, mission.id, reply)
        unread += (one for one in take_unread(writer, mission.id) if as_result(one) != relayed)
    return "\n".join(map(as_note, unread)) or None


def answer(
    journal: Journal,
    question: str,
    text: str,
    mentor: str,
    *,
    model: bool = False,
    answers_seen: int | None = None,
) -> Advice:
    """Answer the question with this receipt. A question can be answered more than once.

    Raise InputError if it has more answers than `answers_seen`, so that those are read first.
    """
    with journal.reading() as reader:
        entry, asked = questions.find(reader, question)
        body = _advice_body(reader, entry.mission, text, asked.receipts)
    with journal.writing() as writer:
        if answers_seen is not None:
            _check_no_new_answer(writer, entry.receipt, answers_seen)
        fact = Advised(mentor=_name(mentor), model=model, question=entry.seq)
        advice = _record_advice(writer, entry.mission, fact, body)
        if asked.call and (job := jobs.find(writer, entry.mission, jobs.name_of(asked.call))):
            jobs.finish_parked(writer, job, as_result(advice), TRY_IT)
        return advice


def advise(journal: Journal, mission: str, text: str, mentor: str) -> Advice:
    """Give advice that the agent did not ask for."""
    with journal.reading() as reader:
        mission = operator_actions.find(reader, mission).id
        body = _advice_body(reader, mission, text, ())
    with journal.writing() as writer:
        return _record_advice(writer, mission, Advised(mentor=_name(mentor)), body)


def delivery(reader: Reader, advice: Advice) -> str:
    """Say whether the agent has received the advice, or can still receive it."""
    if advice.delivered:
        return "Delivered."
    status = load(reader, advice.mission).state.status(datetime.now(UTC))
    if status is MissionStatus.ACTIVE or status is MissionStatus.STOPPED:
        return f"Not delivered yet. The agent of {advice.mission} gets it on its next call."
    if status is MissionStatus.REVOKED or status is MissionStatus.IMPORTED:
        return f"Not delivered. {advice.mission} is {status.text()}, so no agent will get it."
    return (
        f"Not delivered. {advice.mission} is {status.text()}, so its agent gets it only if it "
        "calls again. To reach later attempts, write a lesson."
    )


def ask(call: Call, fields: dict[str, str]) -> CallResult:
    """Record a question. Return its answer if it has one, or else the job that waits for it."""
    mission = call.mission.id
    digest = fingerprint([fields[name].casefold().split() for name in questions.FIELDS])
    with call.journal.writing() as writer:
        earlier = entry = _find_duplicate(writer, mission, digest)
        if entry is None:
            _check_open_limit(writer, mission)
            recent = _recent(writer, mission)
            asked = Asked(fingerprint=digest, receipts=recent, call=call.park(writer))
            entry = writer.append(mission, Role.AGENT, asked, fields)
            writer.durable = True
        return _answer_or_wait(writer, entry, again=earlier is not None)


def _check_no_new_answer(reader: Reader, question: str, seen: int) -> None:
    if new := questions.question(reader, question).answers[seen:]:
        raise InputError(
            f"Not sent: {new[-1].mentor} has just answered {question}. Read that answer, and send "
            "yours again if it adds something."
        )


def _reaches_agent(reader: Reader, mission: str, reply: Replied) -> bool:
    """The agent may never read a job's final or paused reply, and the hook drops notes."""
    if reply.outcome_of_job or reply.runtime:
        return False
    return reply.status is Status.RUNNING or not jobs.find(reader, mission, str(reply.call))


def _left_in_job(reader: Reader, mission: str, reply: Replied) -> list[Advice]:
    """Return the answer that a repeated question marked as delivered, if that call timed out.

    The agent gets this `running` reply instead of the answer, and may never read the job's result.
    """
    if reply.name != "mentor.ask" or reply.status is not Status.RUNNING:
        return []
    marks = reader.entries(mission, [AdviceDelivered], after=reply.call)
    seqs = [seq for mark in marks for seq in dict(mark.fact)["advice"]]
    return [questions.advice(reader, entry) for seq in seqs if (entry := reader.entry(seq))]


def _relayed(reader: Reader, mission: str, reply: Replied) -> object:
    """Return the job's result that this jobs.status reply contains, if any."""
    if reply.name != "jobs.status" or reply.status is not Status.OK:
        return None
    arguments = (reader.body(reply.call) or {}).get("arguments", {})
    job = jobs.find(reader, mission, str(arguments.get("job", "")))
    return (reader.body(job.outcome) or {}).get("result") if job and job.outcome else None


def _record_advice(writer: Writer, mission: str, fact: Advised, body: Json) -> Advice:
    entry = writer.append(mission, Role.MENTOR, fact, body)
    state = load(writer, mission).state
    if state.stopped_by(StopKind.LOOP) and not state.ended:
        writer.append(mission, Role.MENTOR, Resumed(lifted=(StopKind.LOOP,)))
    return questions.advice(writer, entry)


def _advice_body(reader: Reader, mission: str, text: str, attached: tuple[str, ...]) -> Json:
    """Validate the advice, and list its figures that are in neither the lease nor a receipt."""
    if not (text := _clean(text)):
        raise InputError("The advice is empty. Say what the agent should try next.")
    if len(text) > LONGEST_ADVICE:
        raise InputError(
            f"The advice has {len(text):,} characters. Shorten it to {LONGEST_ADVICE:,}: "
            "it must fit in a small model's context."
        )
    evidence = Evidence(reader, mission)
    sources = [
        to_json(load(reader, mission).lease.roots),
        *(c.text for c in evidence.cite(attached)),
    ]
    unmatched = figures.unsupported(text, sources)
    found = evidence.holders(unmatched)
    return {
        "text": text,
        "unsupported": [str(figure) for figure in unmatched if figure not in found],
    }


def _name(mentor: str) -> str:
    return " ".join(_clean(mentor).split())[:_LONGEST_NAME] or "mentor"


def _clean(text: str) -> str:
    return text.encode(errors="replace").decode().replace("\r\n", "\n").strip()


def _answer_or_wait(writer: Writer, entry: Entry, *, again: bool) -> CallResult:
    mission, asked = entry.mission, entry.fact
    assert isinstance(asked, Asked)
    later = writer.entries(mission, [Advised], after=entry.seq)
    if answers := [e for e in later if getattr(e.fact, "question", None) == entry.seq]:
        mark_delivered(writer, mission, [answers[-1].seq])
        state = load(writer, mission).state
        looping = state.stopped_by(StopKind.LOOP) and not state.ended
        result = as_result(questions.advice(writer, answers[-1]))
        return Done(result, _ASK_AGAIN if looping else TRY_IT, whole=True)
    job = jobs.find(writer, mission, str(asked.call))
    if job is None or job.outcome:
        next_step = "Do not ask again: the answer will come in the notes of a later reply."
        return Done({"answered": False}, next_step)
    waiting = jobs.parked_status(writer, job, entry.at)
    # A repeated question runs as a new job, which must end here. Only the first one waits.
    return Done({"answered": False, "job": job.name}, waiting.next) if again else waiting


def _find_duplicate(reader: Reader, mission: str, digest: str) -> Entry | None:
    asked = reader.entries(mission, [Asked])
    return next((e for e in asked if getattr(e.fact, "fingerprint", None) == digest), None)


def _check_open_limit(reader: Reader, mission: str) -> None:
    if len((reader.row(PENDING, mission) or PendingMentoring()).questions) >= MOST_OPEN:
        message = f"{MOST_OPEN} of your questions have no answer yet."
        raise Failed("too_many_questions", message, "Do not ask again. End your turn.")


def _recent(reader: Reader, mission: str) -> tuple[str, ...]:
    """Return the receipts of the latest replies, oldest first, without polls and questions."""
    replies = reader.entries(mission, [Replied], newest_first=True, limit=_REPLIES_SEARCHED)
    relevant = (entry.receipt for entry in list(replies) if _is_worth_attaching(reader, entry))
    return tuple(islice(relevant, RECEIPTS_ATTACHED))[::-1]


def _is_worth_attaching(reader: Reader, entry: Entry) -> bool:
    reply = entry.fact
    assert isinstance(reply, Replied)
    if questions.may_hold_rating(reply.name, reader.body(reply.call) or {}):
        return False
    went_through = reply.status in (Status.OK, Status.RUNNING)
    return not (went_through and reply.name in ("jobs.status", "mentor.ask"))
