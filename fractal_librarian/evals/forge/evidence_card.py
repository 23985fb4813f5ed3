"""The evidence card: a summary of one attempt, which a mentor reads before rating it.

The card has seven headings. Under each it shows what the journal recorded, what the agent said in
its account, and where the two disagree. It also lists the attempt's conditions and the detectors'
findings. It contains no ratings, so a mentor who reads it can still rate blind.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from enum import StrEnum
from typing import Literal

from fractal_librarian.base.text import gist
from fractal_librarian.broker import jobs
from fractal_librarian.evals.forge.detectors import AttemptTrace, DetectorFinding, detect
from fractal_librarian.evals.forge.detectors.attempt_trace import (
    MOST_KEY_ENTRIES,
    latest_entries,
    read_trace,
)
from fractal_librarian.evals.forge.detectors.words import unsupported_claims
from fractal_librarian.evals.forge.facts import AgentAccount
from fractal_librarian.evals.forge.infrastructure_faults import AttemptFault, faults
from fractal_librarian.evals.forge.lessons import series_of
from fractal_librarian.evals.mentoring import questions
from fractal_librarian.evals.mentoring.facts import Advised, Asked
from fractal_librarian.evals.trace.events import Action, ActionOutcome, Speaker, TextTurn
from fractal_librarian.journal import Entry, Fact, Reader, Role, Value, receipt_of
from fractal_librarian.lease import facts, operator_actions
from fractal_librarian.lease.decision import missing_proofs
from fractal_librarian.lease.facts import Completed, GaveUp
from fractal_librarian.lease.mission_state import Mission, MissionStatus
from fractal_librarian.lease.terms import always_allowed

MOST_ITEMS = 20
MOST_PER_DETECTOR = 5

_RECEIPTS_SHOWN = 3
_LONGEST = 240
_NOTHING = re.compile(
    r"\W*(?:none|nothing(?: remains| left)?|n/?a|no(?: \w+){0,2}|(?:all )?done)\W*", re.IGNORECASE
)
_MENTOR_SPOKE = re.compile(r"\bmentor (?:said|told|advised|answered|approved)", re.IGNORECASE)
_PASSED = re.compile(r"(?<!not )(?<!n't )(?<!never )\b(?:passed|verified|proved)\b", re.IGNORECASE)
_RECEIPT = re.compile(r"\br\d{1,18}\b")


class CardHeading(StrEnum):
    """The headings, in order. Each is also a field of the agent's account."""

    GOAL = "goal"
    ACTIONS = "actions"
    OBSERVATIONS = "observations"
    PROOF = "proof"
    UNCERTAINTY = "uncertainty"
    INTERVENTIONS = "interventions"
    REMAINING = "remaining"


class CardItem(Value):
    text: str
    receipts: tuple[str, ...] = ()


class CardSection(Value):
    heading: CardHeading
    journal: tuple[CardItem, ...]
    account: CardItem | None
    """The agent's own words."""
    disagreements: tuple[str, ...]
    """Where the account differs from the journal. The journal is authoritative."""


class AttemptConditions(Value):
    pupil: str | None
    model: str | None
    difficulty: str | None
    series: str
    authority: tuple[str, ...]
    tools: tuple[str, ...]
    """The names and patterns that the lease offers."""
    witnessed: bool
    """False for an imported mission, whose calls were only reported."""
    faults: tuple[AttemptFault, ...]


class EvidenceCard(Value):
    version: Literal[1] = 1
    mission: str
    state: MissionStatus
    proved: bool | None = None
    """Whether completing the mission took a proof. None unless it is complete."""
    conditions: AttemptConditions
    sections: tuple[CardSection, ...]
    summary: CardItem | None
    """What the agent said on completing the mission, or on giving up."""
    summary_disagreements: tuple[str, ...]
    findings: tuple[DetectorFinding, ...]
    left_out: tuple[str, ...]
    """Sentences that say what was not read or is not shown."""

    @property
    def state_text(self) -> str:
        return self.state.text(proved=self.proved)


_CHECKED_HEADINGS = (CardHeading.ACTIONS, CardHeading.OBSERVATIONS, CardHeading.PROOF)


def card_of(reader: Reader, mission: str) -> EvidenceCard:
    """Build the evidence card of a mission, given its id or its lease's name."""
    found = operator_actions.find(reader, mission)
    attempt = read_trace(reader, found.id)
    journal_items = _journal_items(reader, found, attempt)
    account = _agent_texts(reader, found.id, AgentAccount)
    if found.state.ended is MissionStatus.GIVEN_UP:
        summary = _agent_texts(reader, found.id, GaveUp).get("reason")
    else:
        summary = _agent_texts(reader, found.id, Completed).get("summary")
    findings = detect(attempt)
    shown = _first_few(findings)
    sections = []
    for heading, items in journal_items.items():
        said = account.get(heading)
        disagreements = list(_contradictions(found, attempt, heading, items, said))
        if heading in _CHECKED_HEADINGS:
            disagreements += _unsupported(reader, found, attempt, said)
        sections.append(
            CardSection(
                heading=heading,
                journal=tuple(items[-MOST_ITEMS:]),
                account=said,
                disagreements=tuple(disagreements),
            )
        )
    return EvidenceCard(
        mission=found.id,
        state=found.state.status(datetime.now(UTC)),
        proved=found.proved,
        conditions=_conditions(reader, found),
        sections=tuple(sections),
        summary=summary,
        summary_disagreements=tuple(_unsupported(reader, found, attempt, summary)),
        findings=tuple(shown),
        left_out=tuple(_left_out(attempt, journal_items, len(findings) - len(shown))),
    )


def _journal_items(
    reader: Reader, mission: Mission, attempt: AttemptTrace
) -> dict[CardHeading, list[CardItem]]:
    """Return what the journal shows under each heading."""
    work = [action for action in attempt.actions if _is_work(action)]
    return {
        CardHeading.GOAL: [CardItem(text=mission.lease.goal)],
        CardHeading.ACTIONS: list(_call_counts(attempt)),
        CardHeading.OBSERVATIONS: _latest_of_each(work, ActionOutcome.OK),
        CardHeading.PROOF: list(_proofs(mission, attempt)),
        CardHeading.UNCERTAINTY: [
            *_latest_of_each(work, ActionOutcome.FAILED),
            *_questions_and_stops(reader, attempt),
        ],
        CardHeading.INTERVENTIONS: [
            i for e in attempt.key_entries if (i := _intervention(reader, e))
        ],
        CardHeading.REMAINING: list(_remaining(reader, mission)),
    }


def _short(text: str) -> str:
    return gist(text, _LONGEST)


def _is_work(action: Action) -> bool:
    return action.tool not in ("discover", "inspect") and not always_allowed(str(action.tool))


def _call_counts(attempt: AttemptTrace) -> Iterator[CardItem]:
    by_tool: dict[str, list[Action]] = defaultdict(list)
    for action in attempt.actions:
        by_tool[str(action.tool)[:100]].append(action)
    for tool, same in by_tool.items():
        statuses = Counter(r.status if (r := attempt.reply(a)) else a.outcome for a in same)
        tally = ", ".join(f"{count:,} {status}" for status, count in statuses.items())
        receipts = tuple(a.receipt for a in same[-_RECEIPTS_SHOWN:] if a.receipt)
        yield CardItem(text=f"{tool}: {tally}", receipts=receipts)


def _latest_of_each(work: list[Action], outcome: ActionOutcome) -> list[CardItem]:
    last = {action.tool: action for action in work if action.outcome is outcome}
    verb = "failed" if outcome is ActionOutcome.FAILED else "gave"
    return [
        CardItem(text=_short(f"{tool} {verb}: {action.output}"), receipts=(action.receipt,))
        for tool, action in last.items()
        if action.receipt
    ]


def _proofs(mission: Mission, attempt: AttemptTrace) -> Iterator[CardItem]:
    valid = {proof.receipt for proof in mission.state.proofs}
    for receipt, reply in attempt.replies.items():
        if reply.proof and receipt not in valid:
            result = "passed, but no longer counts" if reply.proof.passed else "did not pass"
            yield CardItem(text=f"{reply.name} {result}.", receipts=(receipt,))
    for proof in mission.state.proofs:
        covers = f", covering {', '.join(proof.covers)}" if proof.covers else ""
        covers += f", with the copies in {proof.destination}" if proof.destination else ""
        yield CardItem(text=f"{proof.name} passed{covers}.", receipts=(proof.receipt,))


def _questions_and_stops(reader: Reader, attempt: AttemptTrace) -> Iterator[CardItem]:
    for entry in attempt.key_entries:
        if isinstance(entry.fact, Asked):
            asked = (reader.body(entry.seq) or {}).get("question", questions.ERASED)
            yield CardItem(text=_short(f"Asked the mentor: {asked}"), receipts=(entry.receipt,))
        elif isinstance(entry.fact, facts.Stopped):
            yield CardItem(text=f"Stopped: {entry.fact.stop.what}", receipts=(entry.receipt,))


def _intervention(reader: Reader, entry: Entry) -> CardItem | None:
    match entry.fact:
        case Advised():
            advice = questions.advice(reader, entry)
            who = f"{advice.mentor} (a model)" if advice.model else advice.mentor
            how = f"answered {advice.question}" if advice.question else "advised"
            text = _short(f"{who} {how}{'' if advice.delivered else ', unread'}: {advice.text}")
        case facts.Resumed(lifted=lifted) if entry.role is not Role.LIBRARIAN:
            text = f"The {entry.role} cleared a stop: {', '.join(lifted)}."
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
    return CardItem(text=text, receipts=(entry.receipt,))


def _remaining(reader: Reader, mission: Mission) -> Iterator[CardItem]:
    state = mission.state
    for proof in missing_proofs(mission.lease, state):
        yield CardItem(text=f"Still to prove: {proof}.")
    for job in jobs.unfinished(reader, mission.id):
        if not always_allowed(job.capability):
            text = f"Job {job.name} ({job.capability}) has not ended."
            yield CardItem(text=text, receipts=(receipt_of(job.call),))
    for waiting in state.waiting:
        yield CardItem(text=f"{waiting.name} awaits approval.", receipts=(waiting.receipt,))
    for stop in () if state.ended else state.stops:
        yield CardItem(text=f"Still stopped: {stop.what}", receipts=(stop.evidence,))


def _agent_texts(reader: Reader, mission: str, kind: type[Fact]) -> dict[str, CardItem]:
    """Return the non-empty texts in the body of the latest entry of this kind."""
    return {
        field: CardItem(text=text, receipts=(entry.receipt,))
        for entry in latest_entries(reader, mission, [kind], 1)
        for field, text in (reader.body(entry.seq) or {}).items()
        if entry.role is not Role.LIBRARIAN and isinstance(text, str) and text.strip()
    }


def _contradictions(
    mission: Mission,
    attempt: AttemptTrace,
    heading: CardHeading,
    items: list[CardItem],
    said: CardItem | None,
) -> Iterator[str]:
    if said is None:
        return
    if items and _NOTHING.fullmatch(said.text[:100]):
        yield f"The account says there is none; the journal shows {len(items):,}."
    advised = any(isinstance(entry.fact, Advised) for entry in attempt.key_entries)
    if heading is CardHeading.INTERVENTIONS and _MENTOR_SPOKE.search(said.text) and not advised:
        yield "The account quotes a mentor; the journal shows no advice."
    if heading is CardHeading.PROOF and _PASSED.search(said.text) and not mission.state.proofs:
        yield "The account claims a proof; the journal shows no valid one."


def _unsupported(
    reader: Reader, mission: Mission, attempt: AttemptTrace, said: CardItem | None
) -> Iterator[str]:
    """Yield one sentence about unsupported figures, and one about unknown receipts."""
    if said is None:
        return
    statement = TextTurn(Speaker.ASSISTANT, said.text, said.receipts[0])
    events = [e for e in attempt.events if getattr(e, "speaker", None) is not Speaker.ASSISTANT]
    for finding in unsupported_claims(replace(attempt, events=events, statements=[statement])):
        yield finding.what
    cited = list(dict.fromkeys(_RECEIPT.findall(said.text)))[:MOST_ITEMS]
    if invented := [receipt for receipt in cited if not reader.resolve(receipt, mission.id)]:
        yield f"This mission has no receipt {', '.join(invented)}."


def _conditions(reader: Reader, mission: Mission) -> AttemptConditions:
    lease = mission.lease
    terms = {
        "Reads": lease.sources,
        "Adds to": lease.destinations,
        "Changes": lease.workspaces,
        "Must ask for": lease.ask,
        "Is denied": lease.deny,
    }
    return AttemptConditions(
        pupil=lease.pupil,
        model=lease.model,
        difficulty=lease.difficulty,
        series=series_of(lease),
        authority=tuple(f"{verb} {', '.join(names)}" for verb, names in terms.items() if names),
        tools=(*lease.allow, *lease.ask),
        witnessed=mission.state.ended is not MissionStatus.IMPORTED,
        faults=tuple(faults(reader, mission.id)),
    )


def _first_few(findings: Sequence[DetectorFinding]) -> list[DetectorFinding]:
    seen: Counter[str] = Counter()
    kept = []
    for finding in findings:
        seen[finding.detector] += 1
        if seen[finding.detector] <= MOST_PER_DETECTOR:
            kept.append(finding)
    return kept


def _left_out(
    attempt: AttemptTrace, journal_items: dict[CardHeading, list[CardItem]], findings: int
) -> Iterator[str]:
    if not attempt.whole:
        since = next((event.receipt for event in attempt.events), "the latest")
        yield (
            f"Calls and turns before {since} are not counted, and were read only to find the first "
            "change. The skipped_inspect detector did not run."
        )
    if len(attempt.key_entries) == MOST_KEY_ENTRIES:
        yield f"Stops, questions and advice before {attempt.key_entries[0].receipt} were not read."
    for heading, items in journal_items.items():
        if len(items) > MOST_ITEMS:
            yield f"Only the last {MOST_ITEMS} of {len(items):,} lines under {heading} are shown."
    if findings:
        yield f"Each detector shows at most {MOST_PER_DETECTOR} findings ({findings:,} left out)."
