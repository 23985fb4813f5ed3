"""The journal view that keeps each mission's beliefs, and their formatting as text.

The view has one row per mission, updated as entries are appended. A row holds at most
`MOST_BELIEFS` beliefs, so its cost does not grow with the mission.
"""

from collections.abc import Iterable

from fractal_librarian.broker.search.token_cost import estimate_tokens
from fractal_librarian.evals.beliefs.observations import BeliefObservation, observations_of
from fractal_librarian.evals.beliefs.rules import (
    RULES,
    AddBelief,
    BeliefEvent,
    BeliefKind,
    BeliefState,
    RuleScope,
    SetState,
)
from fractal_librarian.evals.trace.events import CallReported
from fractal_librarian.journal import Entry, Value, View, receipt_of
from fractal_librarian.lease import facts
from fractal_librarian.lease.decision import missing_proofs
from fractal_librarian.lease.facts import Called, Effect, Operation, Replied, Status
from fractal_librarian.lease.mission_state import MISSION_STATES, MissionState
from fractal_librarian.lease.terms import Lease, always_allowed

MOST_BELIEFS = 32
"""Per mission. Contradicted and retired beliefs are dropped first, then the least urgent."""

_URGENCY = {kind: place for place, kind in enumerate(BeliefKind)}
_CURRENT = (BeliefState.ACTIVE, BeliefState.WEAKENED)
_COUNTED = (BeliefKind.FAILURE_SIGNATURE_ACTIVE, BeliefKind.ACTION_BLOCKED)
_LATEST_CITED = 2
_MOST_PER_KIND = 6
_LEADS_KEPT = 16
_TERMS = (facts.Granted, facts.Amended)
_KEY_FACTS = (
    facts.Approved,
    facts.Declined,
    facts.Stopped,
    facts.Resumed,
    facts.Completed,
    facts.GaveUp,
    facts.Reopened,
    facts.Undone,
    facts.Revoked,
)
_RELEVANT = frozenset((CallReported, *_TERMS, *_KEY_FACTS))
_FAILURE = BeliefKind.FAILURE_SIGNATURE_ACTIVE


class Belief(Value):
    kind: BeliefKind
    claim: str
    state: BeliefState = BeliefState.ACTIVE
    witnessed: bool
    name: str
    call: str
    cites: tuple[int, ...]
    """The entry that added it, and the latest entries that renewed or changed it."""
    times: int = 1

    @property
    def receipts(self) -> tuple[str, ...]:
        return tuple(map(receipt_of, self.cites))

    @property
    def is_current(self) -> bool:
        return self.state in _CURRENT


Beliefs = tuple[Belief, ...]


def by_urgency(beliefs: Iterable[Belief]) -> list[Belief]:
    """Sort by state (active, weakened, the rest), then by kind, then newest first."""
    return sorted(
        beliefs,
        key=lambda b: (
            not b.is_current,
            b.state is not BeliefState.ACTIVE,
            _URGENCY[b.kind],
            -b.cites[-1],
        ),
    )


def lines(beliefs: Iterable[Belief], budget: int) -> list[str]:
    """Format the active beliefs as `type :: claim`, without duplicates, within `budget` tokens.

    Every kind gets one line before any kind gets two, so many refusals cannot hide other beliefs.
    """
    duplicates: dict[tuple[BeliefKind, str, bool], list[Belief]] = {}
    for belief in by_urgency(b for b in beliefs if b.state is BeliefState.ACTIVE):
        duplicates.setdefault((belief.kind, belief.claim, belief.witnessed), []).append(belief)
    kinds = [kind for kind, *_ in duplicates]
    formatted = [_line(group) for group in duplicates.values()]
    kept = []
    for place in sorted(range(len(kinds)), key=lambda n: n - kinds.index(kinds[n])):
        if (budget := budget - estimate_tokens(formatted[place]) - 1) < 0:
            break
        kept.append(place)
    return [formatted[place] for place in sorted(kept)]


class MissionBeliefs(Value):
    beliefs: Beliefs = ()
    leads: dict[str, int] = {}  # noqa: RUF012
    """The entry of each capability's last successful job, change or check, oldest first."""
    last_lift: int = 0
    lease: Lease | None = None
    evidence: MissionState | None = None
    """A mission state built only from changes and proofs, to judge proofs as the lease does."""

    @property
    def proved(self) -> bool:
        if not (self.lease and self.lease.done_when and self.evidence):
            return False
        return not missing_proofs(self.lease, self.evidence)


def beliefs_of(entries: Iterable[Entry]) -> list[Belief]:
    """Return the beliefs that follow from one mission's entries, most urgent first."""
    row = MissionBeliefs()
    for entry in entries:
        if _key(entry) is not None:
            row = _fold(row, entry)
    return by_urgency(row.beliefs)


def _key(entry: Entry) -> str | None:
    # Runs on every append, and `isinstance` is slow on models.
    fact = entry.fact
    if type(fact) is Called:
        relevant = fact.changes or _is_check(fact) or (fact.job and not always_allowed(fact.name))
    elif type(fact) is Replied:
        relevant = fact.operation is Operation.INVOKE and not always_allowed(fact.name)
    else:
        relevant = type(fact) in _RELEVANT
    return entry.mission if relevant else None


def _fold(before: MissionBeliefs | None, entry: Entry) -> MissionBeliefs:
    before, fact = before or MissionBeliefs(), entry.fact
    if type(fact) is Replied and _is_plain_read(fact) and not _could_affect(before.beliefs, fact):
        return before
    row = _update_progress(before, entry)
    observations = list(observations_of(entry, row.evidence.last_change if row.evidence else 0))
    if row.lease and row.lease.done_when:
        observations = [
            observation
            for observation in observations
            if observation.event is not BeliefEvent.SETTLED
        ]
    if row.proved and not before.proved:
        observations.append(BeliefObservation(BeliefEvent.PROVED))
    elif before.proved and not row.proved:
        observations.append(BeliefObservation(BeliefEvent.UNPROVED))
    beliefs = row.beliefs
    for observation in observations:
        beliefs = _apply_rules(beliefs, observation, entry.seq)
    return row if beliefs is row.beliefs else row.but(beliefs=beliefs)


BELIEFS = View("beliefs", 9, MissionBeliefs, _key, _fold)


def _apply_rules(beliefs: Beliefs, observation: BeliefObservation, seq: int) -> Beliefs:
    """Return the updated beliefs, or the same tuple object if no rule applies."""
    for rule in RULES[observation.event]:
        if isinstance(rule, AddBelief):
            beliefs = _add_belief(beliefs, rule, observation, seq)
        else:
            beliefs = _set_state(beliefs, rule, observation, seq)
    return beliefs


def _line(duplicates: list[Belief]) -> str:
    newest, times = duplicates[0], sum(belief.times for belief in duplicates)
    repeated = f", {times} times" if times > 1 and newest.kind in _COUNTED else ""
    caveat = "" if newest.witnessed else ", not witnessed"
    return f"{newest.kind} :: {newest.claim}{repeated} ({newest.receipts[-1]}{caveat})"


def _add_belief(
    beliefs: Beliefs, rule: AddBelief, observation: BeliefObservation, seq: int
) -> Beliefs:
    if rule.unless and _newest(beliefs, rule.unless):
        return beliefs
    premise = None
    if rule.given:
        near = (
            b for b in beliefs if rule.scope is not RuleScope.CALL or b.call == observation.call
        )
        if (premise := _newest(near, rule.given)) is None:
            return beliefs
    about = premise or observation
    new = Belief(
        kind=rule.kind,
        claim=rule.claim.format(name=observation.name, detail=observation.detail, about=about.name),
        witnessed=observation.witnessed and about.witnessed,
        name=about.name,
        call=about.call,
        cites=(premise.cites[-1], seq) if premise else (seq,),
    )
    old = next((b for b in beliefs if _in_scope(b, rule, about)), None)
    if old and old.claim == new.claim:
        new = new.but(cites=_citing(old, seq), times=old.times + 1)
    return _bounded([*(belief for belief in beliefs if belief is not old), new])


def _set_state(
    beliefs: Beliefs, rule: SetState, observation: BeliefObservation, seq: int
) -> Beliefs:
    moved = [b for b in beliefs if _in_scope(b, rule, observation) and b.state is not rule.state]
    if not moved:
        return beliefs
    return tuple(
        b.but(state=rule.state, cites=_citing(b, seq)) if b in moved else b for b in beliefs
    )


def _in_scope(
    belief: Belief, rule: AddBelief | SetState, about: BeliefObservation | Belief
) -> bool:
    if belief.kind is not rule.kind or not belief.is_current:
        return False
    if rule.scope is RuleScope.MISSION:
        return True
    # A reported call never overrides a belief about a witnessed call.
    if belief.witnessed and not about.witnessed:
        return False
    # An external tool such as a shell can do anything, so match its calls and not its name.
    by_name = rule.scope is RuleScope.CAPABILITY and about.witnessed
    return belief.name == about.name if by_name else belief.call == about.call


def _newest(beliefs: Iterable[Belief], kind: BeliefKind) -> Belief | None:
    active = [b for b in beliefs if b.kind is kind and b.state is BeliefState.ACTIVE]
    return active[-1] if active else None


def _citing(belief: Belief, seq: int) -> tuple[int, ...]:
    first, *later = dict.fromkeys((*belief.cites, seq))
    return (first, *later[-_LATEST_CITED:])


def _bounded(beliefs: list[Belief]) -> Beliefs:
    if len(beliefs) > MOST_BELIEFS:
        ranked = by_urgency(beliefs)
        same_kind = [b for b in ranked if b.kind is beliefs[-1].kind]
        crowded = ranked[-1].is_current and len(same_kind) > _MOST_PER_KIND
        beliefs.remove(same_kind[-1] if crowded else ranked[-1])
    return tuple(beliefs)


def _is_check(call: Called) -> bool:
    return call.admitted and call.effect is Effect.CHECK


def _is_plain_read(reply: Replied) -> bool:
    plain = not (reply.outcome_of_job or reply.changes or reply.proof)
    return plain and reply.status is Status.OK and reply.effect is Effect.READ


def _could_affect(beliefs: Beliefs, read: Replied) -> bool:
    """Return whether any rule could apply to a successful read. For most reads none does."""
    name = read.runtime or read.name
    return any(b.is_current for b in beliefs if b.name == name or b.kind is _FAILURE)


def _update_progress(row: MissionBeliefs, entry: Entry) -> MissionBeliefs:
    match fact := entry.fact:
        case facts.Granted() | facts.Amended():
            return row.but(lease=fact.lease, evidence=MISSION_STATES.fold(row.evidence, entry))
        case facts.Undone():
            return row.but(evidence=MISSION_STATES.fold(row.evidence, entry))
        case facts.Resumed():
            return row.but(last_lift=entry.seq)
        case Called() if fact.changes or _is_check(fact):
            return row.but(evidence=MISSION_STATES.fold(row.evidence, entry))
        case Replied():
            if fact.changes or fact.changed_nothing or fact.proof or fact.effect is Effect.CHECK:
                row = row.but(evidence=MISSION_STATES.fold(row.evidence, entry))
            if fact.status is Status.OK and not fact.runtime and not _is_plain_read(fact):
                others = [lead for lead in row.leads.items() if lead[0] != fact.name]
                return row.but(leads=dict([*others, (fact.name, entry.seq)][-_LEADS_KEPT:]))
    return row
