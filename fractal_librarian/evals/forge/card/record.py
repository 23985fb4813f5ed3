"""The journal's side of the card: what it shows under each heading."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from fractal_librarian.base.text import gist
from fractal_librarian.broker import jobs
from fractal_librarian.evals.forge.card.parts import Heading, Item
from fractal_librarian.evals.forge.detectors import Attempt
from fractal_librarian.evals.mentoring import questions
from fractal_librarian.evals.mentoring.facts import Advised, Asked
from fractal_librarian.evals.trace.events import Action
from fractal_librarian.evals.trace.facts import Outcome
from fractal_librarian.journal import Entry, Reader, Role, receipt_of
from fractal_librarian.lease import facts
from fractal_librarian.lease.completion import unproved
from fractal_librarian.lease.standing import Mission
from fractal_librarian.lease.terms import on_desk

_RECEIPTS_SHOWN = 3
_LONGEST = 240


def record_of(reader: Reader, mission: Mission, attempt: Attempt) -> dict[Heading, list[Item]]:
    work = [action for action in attempt.actions if _is_work(action)]
    return {
        Heading.GOAL: [Item(text=mission.lease.goal)],
        Heading.ACTIONS: list(_tallied(attempt)),
        Heading.OBSERVATIONS: _latest_of_each(work, Outcome.OK),
        Heading.PROOF: list(_proofs(mission, attempt)),
        Heading.UNCERTAINTY: [*_latest_of_each(work, Outcome.FAILED), *_doubts(reader, attempt)],
        Heading.INTERVENTIONS: [i for act in attempt.acts if (i := _intervention(reader, act))],
        Heading.REMAINING: list(_remaining(reader, mission)),
    }


def _short(text: str) -> str:
    return gist(text, _LONGEST)


def _is_work(action: Action) -> bool:
    return action.tool not in ("discover", "inspect") and not on_desk(str(action.tool))


def _tallied(attempt: Attempt) -> Iterator[Item]:
    by_tool: dict[str, list[Action]] = defaultdict(list)
    for action in attempt.actions:
        by_tool[str(action.tool)[:100]].append(action)
    for tool, same in by_tool.items():
        endings = Counter(r.status if (r := attempt.reply(a)) else a.outcome for a in same)
        tally = ", ".join(f"{count:,} {ending}" for ending, count in endings.items())
        receipts = tuple(a.receipt for a in same[-_RECEIPTS_SHOWN:] if a.receipt)
        yield Item(text=f"{tool}: {tally}", receipts=receipts)


def _latest_of_each(work: list[Action], outcome: Outcome) -> list[Item]:
    last = {action.tool: action for action in work if action.outcome is outcome}
    verb = "failed" if outcome is Outcome.FAILED else "gave"
    return [
        Item(text=_short(f"{tool} {verb}: {action.output}"), receipts=(action.receipt,))
        for tool, action in last.items()
        if action.receipt
    ]


def _proofs(mission: Mission, attempt: Attempt) -> Iterator[Item]:
    standing = {proof.receipt for proof in mission.standing.proofs}
    for receipt, reply in attempt.replies.items():
        if reply.proof and receipt not in standing:
            fate = "passed, but no longer counts" if reply.proof.passed else "did not pass"
            yield Item(text=f"{reply.name} {fate}.", receipts=(receipt,))
    for proof in mission.standing.proofs:
        covers = f", covering {', '.join(proof.covers)}" if proof.covers else ""
        covers += f", with the copies in {proof.destination}" if proof.destination else ""
        yield Item(text=f"{proof.name} passed{covers}.", receipts=(proof.receipt,))


def _doubts(reader: Reader, attempt: Attempt) -> Iterator[Item]:
    for entry in attempt.acts:
        if isinstance(entry.fact, Asked):
            asked = (reader.body(entry.seq) or {}).get("question", questions.ERASED)
            yield Item(text=_short(f"Asked the mentor: {asked}"), receipts=(entry.receipt,))
        elif isinstance(entry.fact, facts.Stopped):
            yield Item(text=f"Stopped: {entry.fact.stop.what}", receipts=(entry.receipt,))


def _intervention(reader: Reader, entry: Entry) -> Item | None:
    match entry.fact:
        case Advised():
            advice = questions.advice(reader, entry)
            who = f"{advice.mentor} (a model)" if advice.model else advice.mentor
            how = f"answered {advice.question}" if advice.question else "advised"
            text = _short(f"{who} {how}{'' if advice.delivered else ', unread'}: {advice.text}")
        case facts.Resumed(lifted=lifted) if entry.role is not Role.LIBRARIAN:
            text = f"The {entry.role} lifted a stop: {', '.join(lifted)}."
        case facts.Approved():
            text = "The operator approved a call."
        case facts.Declined():
            text = "The operator declined a call."
        case facts.Amended():
            text = "The operator amended the lease."
        case facts.Revoked():
            text = "The operator revoked the lease."
        case _:
            return None
    return Item(text=text, receipts=(entry.receipt,))


def _remaining(reader: Reader, mission: Mission) -> Iterator[Item]:
    standing = mission.standing
    for proof in unproved(mission.lease, standing):
        yield Item(text=f"Still to prove: {proof}.")
    for job in jobs.unfinished(reader, mission.id):
        if not on_desk(job.capability):
            text = f"Job {job.name} ({job.capability}) has not ended."
            yield Item(text=text, receipts=(receipt_of(job.call),))
    for waiting in standing.waiting:
        yield Item(text=f"{waiting.name} awaits approval.", receipts=(waiting.receipt,))
    for stop in () if standing.ended else standing.stops:
        yield Item(text=f"A stop holds: {stop.what}", receipts=(stop.evidence,))
