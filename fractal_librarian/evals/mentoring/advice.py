"""Puts advice before the agent: labelled, with its loose figures flagged, and once.

The mentor's channel. Nothing else appends an intervention.

The agent's side: a question is recorded once, with the receipts that led to it.
"""

from collections.abc import Sequence
from itertools import islice

from fractal_librarian.base.toml import InputError
from fractal_librarian.broker import jobs, waiting_jobs
from fractal_librarian.broker.call import Call
from fractal_librarian.broker.prepared_call import fingerprint
from fractal_librarian.broker.replies import Done, Ending, Failed
from fractal_librarian.evals import figures
from fractal_librarian.evals.evidence import Evidence
from fractal_librarian.evals.mentoring import questions
from fractal_librarian.evals.mentoring.facts import PENDING, Advised, Asked, Delivered, Pending
from fractal_librarian.evals.mentoring.questions import Advice
from fractal_librarian.journal import Entry, Journal, Json, Reader, Role, Writer, to_json
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.facts import Replied, Resumed, Status
from fractal_librarian.lease.mission_state import Mission, load
from fractal_librarian.lease.stops import StopKind

TRY_IT = "Try the advice within the lease, and report only what your own receipts show."


def as_result(advice: Advice) -> Json:
    result: Json = {"label": advice.label, "mentor": advice.mentor, "advice": advice.text}
    return result | ({"unsupported": list(advice.unsupported)} if advice.unsupported else {})


def as_note(advice: Advice) -> str:
    opening = "Your mentor answers" if advice.question else "Your mentor says"
    note = f"{opening}: {advice.text}\n{advice.label}"
    if advice.unsupported:
        note += f" No receipt holds these, so do not repeat them: {'; '.join(advice.unsupported)}."
    return note


def take_unread(writer: Writer, mission: str) -> list[Advice]:
    """The advice that the agent has not had, which is marked as delivered in the same step."""
    unread = (writer.row(PENDING, mission) or Pending()).advice
    mark_delivered(writer, mission, unread)
    return [questions.advice(writer, entry) for seq in unread if (entry := writer.entry(seq))]


def mark_delivered(writer: Writer, mission: str, advice: Sequence[int]) -> None:
    unread = (writer.row(PENDING, mission) or Pending()).advice
    if fresh := tuple(seq for seq in advice if seq in unread):
        writer.append(mission, Role.LIBRARIAN, Delivered(advice=fresh))


def mentor_note(writer: Writer, mission: Mission, reply: Replied) -> str | None:
    """An advisor. With nothing unread, it costs one look at a row that the writer remembers."""
    pending = writer.row(PENDING, mission.id)
    if pending is None or not pending.advice or not _reaches_agent(writer, mission.id, reply):
        return None
    relayed = _relayed(writer, mission.id, reply)
    unread = (advice for advice in take_unread(writer, mission.id) if as_result(advice) != relayed)
    return "\n".join(map(as_note, unread)) or None


def _reaches_agent(reader: Reader, mission: str, reply: Replied) -> bool:
    """A job may end or pause with nobody listening, and the hook passes no notes on."""
    if reply.outcome_of_job or reply.runtime:
        return False
    return reply.status is Status.RUNNING or not jobs.find(reader, mission, str(reply.call))


def _relayed(reader: Reader, mission: str, reply: Replied) -> object:
    """The result that this reply passes on, if it is that of a job."""
    if reply.name != "jobs.status" or reply.status is not Status.OK:
        return None
    arguments = (reader.body(reply.call) or {}).get("arguments", {})
    job = jobs.find(reader, mission, str(arguments.get("job", "")))
    return (reader.body(job.outcome) or {}).get("result") if job and job.outcome else None


LONGEST_ADVICE = 4000
_LONGEST_NAME = 100


def answer(
    journal: Journal, question: str, text: str, mentor: str, *, model: bool = False
) -> Advice:
    """Answer the question with this receipt. It may be answered again, to add or to correct."""
    with journal.reading() as reader:
        entry, asked = questions.find(reader, question)
        body = _checked(reader, entry.mission, text, asked.receipts)
    with journal.writing() as writer:
        fact = Advised(mentor=_name(mentor), model=model, question=entry.seq)
        advice = _give(writer, entry.mission, fact, body)
        if asked.call and (job := jobs.find(writer, entry.mission, jobs.name_of(asked.call))):
            waiting_jobs.settle(writer, job, as_result(advice), TRY_IT)
        return advice


def advise(journal: Journal, mission: str, text: str, mentor: str) -> Advice:
    """Give a correction that nobody asked for."""
    with journal.reading() as reader:
        mission = operator_actions.find(reader, mission).id
        body = _checked(reader, mission, text, ())
    with journal.writing() as writer:
        return _give(writer, mission, Advised(mentor=_name(mentor)), body)


def _give(writer: Writer, mission: str, fact: Advised, body: Json) -> Advice:
    entry = writer.append(mission, Role.MENTOR, fact, body)
    standing = load(writer, mission).standing
    if standing.stopped_by(StopKind.LOOP) and not standing.ended:
        writer.append(mission, Role.MENTOR, Resumed(lifted=(StopKind.LOOP,)))
    return questions.advice(writer, entry)


def _checked(reader: Reader, mission: str, text: str, attached: tuple[str, ...]) -> Json:
    """The advice, with the figures that neither the lease nor a receipt holds."""
    if not (text := _plain(text)):
        raise InputError("The advice is empty. Say what the agent should try next.")
    if len(text) > LONGEST_ADVICE:
        raise InputError(
            f"The advice has {len(text):,} characters. Shorten it to {LONGEST_ADVICE:,}: "
            "a small model must hold it all."
        )
    evidence = Evidence(reader, mission)
    held = [to_json(load(reader, mission).lease.roots), *(c.text for c in evidence.cite(attached))]
    loose = figures.unsupported(text, held)
    found = evidence.holders(loose)
    return {"text": text, "unsupported": [str(figure) for figure in loose if figure not in found]}


def _name(mentor: str) -> str:
    return " ".join(_plain(mentor).split())[:_LONGEST_NAME] or "mentor"


def _plain(text: str) -> str:
    return text.encode(errors="replace").decode().replace("\r\n", "\n").strip()


MOST_OPEN = 10
RECEIPTS_ATTACHED = 10

_REPLIES_SEARCHED = 200
_ASK_ANEW = "This answer is from before the stop. Invoke mentor.ask with what has happened since."


def ask(call: Call, fields: dict[str, str]) -> Ending:
    """The answer if there is one; else the job that awaits it."""
    mission = call.mission.id
    words = fingerprint([fields[name].casefold().split() for name in questions.FIELDS])
    with call.broker.journal.writing() as writer:
        earlier = entry = _earlier(writer, mission, words)
        if entry is None:
            _require_room(writer, mission)
            recent = _recent(writer, mission)
            asked = Asked(fingerprint=words, receipts=recent, call=call.park(writer))
            entry = writer.append(mission, Role.AGENT, asked, fields)
            writer.durable = True
        return _how_it_stands(writer, entry, again=earlier is not None)


def _how_it_stands(writer: Writer, entry: Entry, *, again: bool) -> Ending:
    mission, asked = entry.mission, entry.fact
    assert isinstance(asked, Asked)
    later = writer.entries(mission, [Advised], after=entry.seq)
    if answers := [e for e in later if getattr(e.fact, "question", None) == entry.seq]:
        mark_delivered(writer, mission, [answers[-1].seq])
        standing = load(writer, mission).standing
        looping = standing.stopped_by(StopKind.LOOP) and not standing.ended
        result = as_result(questions.advice(writer, answers[-1]))
        return Done(result, _ASK_ANEW if looping else TRY_IT, whole=True)
    job = jobs.find(writer, mission, str(asked.call))
    if job is None or job.outcome:
        later_on = "Do not ask again: the answer will come in the notes of a later reply."
        return Done({"answered": False}, later_on)
    waiting = waiting_jobs.waiting(writer, job, entry.at)
    # A repeat is a job of its own, and must end here: only the first awaits the answer.
    return Done({"answered": False, "job": job.name}, waiting.next) if again else waiting


def _earlier(reader: Reader, mission: str, words: str) -> Entry | None:
    asked = reader.entries(mission, [Asked])
    return next((e for e in asked if getattr(e.fact, "fingerprint", None) == words), None)


def _require_room(reader: Reader, mission: str) -> None:
    if len((reader.row(PENDING, mission) or Pending()).questions) >= MOST_OPEN:
        message = f"{MOST_OPEN} of your questions have no answer yet."
        raise Failed("too_many_questions", message, "Do not ask again. End your turn.")


def _recent(reader: Reader, mission: str) -> tuple[str, ...]:
    """The latest replies, oldest first. Polling and asking would only crowd out the rest."""
    replies = reader.entries(mission, [Replied], newest_first=True, limit=_REPLIES_SEARCHED)
    telling = (entry.receipt for entry in list(replies) if _tells(reader, entry))
    return tuple(islice(telling, RECEIPTS_ATTACHED))[::-1]


def _tells(reader: Reader, entry: Entry) -> bool:
    reply = entry.fact
    assert isinstance(reply, Replied)
    if questions.may_hold_rating(reply.name, reader.body(reply.call) or {}):
        return False
    went_through = reply.status in (Status.OK, Status.RUNNING)
    return not (went_through and reply.name in ("jobs.status", "mentor.ask"))
