"""The evidence card's shape. It has no place for a rating, so a mentor can read it blind.

Reads a bounded part of a mission, however long it is, for the card and the detectors.

The journal's side of the card: what it shows under each heading.

Sets the agent's account beside the journal's, and marks where they disagree.

The evidence card: one attempt by the journal, with the agent's own account beside it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, Literal

from fractal_librarian.base.text import gist
from fractal_librarian.broker import jobs
from fractal_librarian.evals.forge.detectors import Attempt, Finding, detect
from fractal_librarian.evals.forge.detectors.words import unsupported_claims
from fractal_librarian.evals.forge.facts import Account
from fractal_librarian.evals.forge.infrastructure_faults import (
    Fault,
    FaultKind,
    InfrastructureFault,
    faults,
    report_fault,
)
from fractal_librarian.evals.forge.lessons import series_of
from fractal_librarian.evals.mentoring import questions
from fractal_librarian.evals.mentoring.facts import Advised, Asked
from fractal_librarian.evals.mentoring.questions import may_hold_rating
from fractal_librarian.evals.trace.events import (
    Action,
    Event,
    Outcome,
    Reported,
    Said,
    Speaker,
    Turn,
)
from fractal_librarian.evals.trace.first_mutate import history
from fractal_librarian.journal import Entry, Fact, Json, Reader, Role, Value, receipt_of, to_json
from fractal_librarian.lease import facts, operator_actions
from fractal_librarian.lease.decision import unproved
from fractal_librarian.lease.facts import Called, Completed, Replied
from fractal_librarian.lease.mission_state import Mission, State, load
from fractal_librarian.lease.terms import on_desk


class Heading(StrEnum):
    """In the card's order. Each is also a field of the agent's account."""

    GOAL = "goal"
    ACTIONS = "actions"
    OBSERVATIONS = "observations"
    PROOF = "proof"
    UNCERTAINTY = "uncertainty"
    INTERVENTIONS = "interventions"
    REMAINING = "remaining"


class Item(Value):
    text: str
    receipts: tuple[str, ...] = ()


class Section(Value):
    heading: Heading
    journal: tuple[Item, ...]
    account: Item | None
    """The agent's own words."""
    disagreements: tuple[str, ...]
    """Where the account differs from the journal, which governs."""


class Conditions(Value):
    pupil: str | None
    model: str | None
    difficulty: str | None
    series: str
    authority: tuple[str, ...]
    tools: tuple[str, ...]
    """The names and patterns that the lease offers."""
    witnessed: bool
    """False for an imported mission, whose calls were only reported."""
    faults: tuple[Fault, ...]


class Card(Value):
    version: Literal[1] = 1
    mission: str
    state: State
    conditions: Conditions
    sections: tuple[Section, ...]
    summary: Item | None
    """What the agent said on completing the mission."""
    summary_disagreements: tuple[str, ...]
    findings: tuple[Finding, ...]
    left_out: tuple[str, ...]
    """What the card did not read or does not show, in sentences."""


LATEST_ENTRIES = 1500
FIRST_ENTRIES = 500
MOST_ACTS = 500

_MOST_CHARACTERS = 8_000_000
_EVENTS = (Called, Replied, Said, Reported)
_ACTS = (
    facts.Stopped,
    facts.Resumed,
    facts.Approved,
    facts.Declined,
    facts.Amended,
    facts.Revoked,
    Completed,
)
_COMPLETING = ("actions", "observations", "proof")


class _Stretch(Reader):
    """One end of a mission's calls and turns, read once, which `history` takes for the whole."""

    def __init__(self, reader: Reader, mission: str, most: int, *, latest: bool) -> None:
        self._bodies: dict[int, Json | None] = {}
        self.held: list[Entry] = []
        self.whole = True
        room = _MOST_CHARACTERS
        for entry in list(reader.entries(mission, _EVENTS, newest_first=latest, limit=most + 1)):
            if len(self.held) == most or room <= 0:
                self.whole = False
                break
            self._bodies[entry.seq] = body = reader.body(entry.seq)
            self.held.append(entry)
            room -= len(to_json(body))
        self.held.sort(key=lambda entry: entry.seq)

    def entries(self, *_: Any, **__: Any) -> Iterator[Entry]:
        return iter(self.held)

    def body(self, seq: int) -> Json | None:
        return self._bodies[seq]


def attempt_of(reader: Reader, mission: str, most: int = LATEST_ENTRIES) -> Attempt:
    """What the detectors read: the latest `most` entries of calls and turns, and the first few."""
    lease = load(reader, mission).lease
    tail = _Stretch(reader, mission, most, latest=True)
    head = None if tail.whole else _Stretch(reader, mission, FIRST_ENTRIES, latest=False)
    return Attempt(
        lease=lease,
        events=_blind(history(tail, mission)),
        replies={e.receipt: e.fact for e in tail.held if isinstance(e.fact, Replied)},
        acts=latest(reader, mission, (*_ACTS, Asked, Advised), MOST_ACTS),
        statements=list(_statements(reader, mission)),
        opening=_blind(history(head, mission)) if head else None,
    )


def latest(reader: Reader, mission: str, kinds: Sequence[type[Fact]], most: int) -> list[Entry]:
    """The last few entries of these kinds, oldest first."""
    return list(reader.entries(mission, kinds, newest_first=True, limit=most))[::-1]


def _blind(events: list[Event]) -> list[Event]:
    return [e for e in events if isinstance(e, Turn) or not may_hold_rating(e.tool, e.arguments)]


def _statements(reader: Reader, mission: str) -> Iterator[Turn]:
    for kind, fields in ((Completed, ("summary",)), (Account, _COMPLETING)):
        for entry in latest(reader, mission, [kind], 1):
            body = reader.body(entry.seq) or {}
            text = "\n".join(str(body.get(field, "")) for field in fields)
            yield Turn(Speaker.ASSISTANT, text, entry.receipt)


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


MOST_ITEMS = 20
MOST_OF_A_DETECTOR = 5

_NOTHING = re.compile(
    r"\W*(?:none|nothing(?: remains| left)?|n/?a|no(?: \w+){0,2}|(?:all )?done)\W*", re.IGNORECASE
)
_MENTOR_SPOKE = re.compile(r"\bmentor (?:said|told|advised|answered|approved)", re.IGNORECASE)
_PASSED = re.compile(r"(?<!not )(?<!n't )(?<!never )\b(?:passed|verified|proved)\b", re.IGNORECASE)
_RECEIPT = re.compile(r"\br\d{1,18}\b")
_CLAIMING = (Heading.ACTIONS, Heading.OBSERVATIONS, Heading.PROOF)


def card_of(reader: Reader, mission: str) -> Card:
    """The evidence card of a mission, by its id or its lease's name."""
    found = operator_actions.find(reader, mission)
    attempt = attempt_of(reader, found.id)
    record = record_of(reader, found, attempt)
    account = _words(reader, found.id, Account)
    summary = _words(reader, found.id, Completed).get("summary")
    findings = detect(attempt)
    shown = _first_few(findings)
    sections = (
        Section(
            heading=heading,
            journal=tuple(items[-MOST_ITEMS:]),
            account=(said := account.get(heading)),
            disagreements=(
                *_contradictions(found, attempt, heading, items, said),
                *(_unheld(reader, found, attempt, said) if heading in _CLAIMING else ()),
            ),
        )
        for heading, items in record.items()
    )
    return Card(
        mission=found.id,
        state=found.standing.state(datetime.now(UTC)),
        conditions=_conditions(reader, found),
        sections=tuple(sections),
        summary=summary,
        summary_disagreements=tuple(_unheld(reader, found, attempt, summary)),
        findings=tuple(shown),
        left_out=tuple(_left_out(attempt, record, len(findings) - len(shown))),
    )


def _words(reader: Reader, mission: str, kind: type[Fact]) -> dict[str, Item]:
    """The texts in the latest entry of this kind."""
    return {
        field: Item(text=text, receipts=(entry.receipt,))
        for entry in latest(reader, mission, [kind], 1)
        for field, text in (reader.body(entry.seq) or {}).items()
        if isinstance(text, str) and text.strip()
    }


def _contradictions(
    mission: Mission, attempt: Attempt, heading: Heading, items: list[Item], said: Item | None
) -> Iterator[str]:
    if said is None:
        return
    if items and _NOTHING.fullmatch(said.text[:100]):
        yield f"The account says there is none; the journal shows {len(items):,}."
    advised = any(isinstance(entry.fact, Advised) for entry in attempt.acts)
    if heading is Heading.INTERVENTIONS and _MENTOR_SPOKE.search(said.text) and not advised:
        yield "The account has a mentor speak; the journal shows no advice."
    if heading is Heading.PROOF and _PASSED.search(said.text) and not mission.standing.proofs:
        yield "The account claims a proof; the journal shows none that stands."


def _unheld(reader: Reader, mission: Mission, attempt: Attempt, said: Item | None) -> Iterator[str]:
    """Figures that no result holds, and receipts that the mission lacks."""
    if said is None:
        return
    statement = Turn(Speaker.ASSISTANT, said.text, said.receipts[0])
    events = [e for e in attempt.events if getattr(e, "speaker", None) is not Speaker.ASSISTANT]
    for finding in unsupported_claims(replace(attempt, events=events, statements=[statement])):
        yield finding.what
    cited = list(dict.fromkeys(_RECEIPT.findall(said.text)))[:MOST_ITEMS]
    if invented := [receipt for receipt in cited if not reader.resolve(receipt, mission.id)]:
        yield f"This mission has no receipt {', '.join(invented)}."


def _conditions(reader: Reader, mission: Mission) -> Conditions:
    lease = mission.lease
    terms = {
        "Reads": lease.sources,
        "Adds to": lease.destinations,
        "Changes": lease.workspaces,
        "Must ask for": lease.ask,
        "Is denied": lease.deny,
    }
    return Conditions(
        pupil=lease.pupil,
        model=lease.model,
        difficulty=lease.difficulty,
        series=series_of(lease),
        authority=tuple(f"{verb} {', '.join(names)}" for verb, names in terms.items() if names),
        tools=(*lease.allow, *lease.ask),
        witnessed=mission.standing.ended is not State.IMPORTED,
        faults=tuple(faults(reader, mission.id)),
    )


def _first_few(findings: Sequence[Finding]) -> list[Finding]:
    seen: Counter[str] = Counter()
    kept = []
    for finding in findings:
        seen[finding.detector] += 1
        if seen[finding.detector] <= MOST_OF_A_DETECTOR:
            kept.append(finding)
    return kept


def _left_out(attempt: Attempt, record: dict[Heading, list[Item]], findings: int) -> Iterator[str]:
    if not attempt.whole:
        since = next((event.receipt for event in attempt.events), "the latest")
        yield (
            f"Calls and turns before {since} are not counted, and were read only for the first "
            "change. Skipped inspects were not looked for."
        )
    if len(attempt.acts) == MOST_ACTS:
        yield f"Stops, questions and interventions before {attempt.acts[0].receipt} were not read."
    for heading, items in record.items():
        if len(items) > MOST_ITEMS:
            yield f"Earlier lines under {heading} are not shown: {len(items) - MOST_ITEMS:,}."
    if findings:
        yield f"Further findings of the same detectors are not shown: {findings:,}."


__all__ = [
    "Card",
    "Fault",
    "FaultKind",
    "Heading",
    "InfrastructureFault",
    "attempt_of",
    "card_of",
    "faults",
    "report_fault",
]
