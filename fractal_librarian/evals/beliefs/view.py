"""Applies the rules to a bounded set of beliefs, and writes the active ones as lines. Pure.

One bounded row a mission, kept up as entries are appended. Pure.
"""

from collections.abc import Iterable

from fractal_librarian.broker.search.results import tokens_in
from fractal_librarian.evals.beliefs.observations import Sign, signs_of
from fractal_librarian.evals.beliefs.rules import RULES, Event, Form, Kind, Revise, Scope, State
from fractal_librarian.evals.trace.events import Reported
from fractal_librarian.journal import Entry, Value, View, receipt_of
from fractal_librarian.lease import facts
from fractal_librarian.lease.decision import unproved
from fractal_librarian.lease.facts import Called, Effect, Operation, Replied, Status
from fractal_librarian.lease.mission_state import STANDINGS, Standing
from fractal_librarian.lease.terms import Lease, on_desk

KEPT = 32
"""Beliefs a mission. Past that, settled ones go first, then the least urgent and oldest."""

_URGENCY = {kind: place for place, kind in enumerate(Kind)}
_STANDING = (State.ACTIVE, State.WEAKENED)
_COUNTED = (Kind.FAILURE_SIGNATURE_ACTIVE, Kind.ACTION_BLOCKED)
_LATEST_CITED = 2
_KEPT_OF_A_KIND = 6


class Belief(Value):
    kind: Kind
    claim: str
    state: State = State.ACTIVE
    witnessed: bool
    name: str
    call: str
    cites: tuple[int, ...]
    """The entry that formed it, and the latest that renewed or revised it."""
    times: int = 1

    @property
    def receipts(self) -> tuple[str, ...]:
        return tuple(map(receipt_of, self.cites))

    @property
    def stands(self) -> bool:
        return self.state in _STANDING


Beliefs = tuple[Belief, ...]


def revised(beliefs: Beliefs, sign: Sign, seq: int) -> Beliefs:
    """The very same tuple, if no rule applies."""
    for rule in RULES[sign.event]:
        if isinstance(rule, Form):
            beliefs = _form(beliefs, rule, sign, seq)
        else:
            beliefs = _revise(beliefs, rule, sign, seq)
    return beliefs


def by_urgency(beliefs: Iterable[Belief]) -> list[Belief]:
    """Active before weakened before settled; then by kind; then the newest first."""
    return sorted(
        beliefs,
        key=lambda b: (not b.stands, b.state is not State.ACTIVE, _URGENCY[b.kind], -b.cites[-1]),
    )


def lines(beliefs: Iterable[Belief], budget: int) -> list[str]:
    """The active beliefs as `type :: claim`, each claim once, in at most `budget` tokens.

    Each kind has its first line before any has a second, so that a run of refusals hides nothing.
    """
    alike: dict[tuple[Kind, str, bool], list[Belief]] = {}
    for belief in by_urgency(b for b in beliefs if b.state is State.ACTIVE):
        alike.setdefault((belief.kind, belief.claim, belief.witnessed), []).append(belief)
    kinds = [kind for kind, *_ in alike]
    spelled = [_line(group) for group in alike.values()]
    kept = []
    for place in sorted(range(len(kinds)), key=lambda n: n - kinds.index(kinds[n])):
        if (budget := budget - tokens_in(spelled[place]) - 1) < 0:
            break
        kept.append(place)
    return [spelled[place] for place in sorted(kept)]


def _line(alike: list[Belief]) -> str:
    newest, times = alike[0], sum(belief.times for belief in alike)
    repeated = f", {times} times" if times > 1 and newest.kind in _COUNTED else ""
    hearsay = "" if newest.witnessed else ", not witnessed"
    return f"{newest.kind} :: {newest.claim}{repeated} ({newest.receipts[-1]}{hearsay})"


def _form(beliefs: Beliefs, rule: Form, sign: Sign, seq: int) -> Beliefs:
    if rule.unless and _newest(beliefs, rule.unless):
        return beliefs
    ground = None
    if rule.given:
        near = (b for b in beliefs if rule.scope is not Scope.CALL or b.call == sign.call)
        if (ground := _newest(near, rule.given)) is None:
            return beliefs
    about = ground or sign
    new = Belief(
        kind=rule.kind,
        claim=rule.claim.format(name=sign.name, detail=sign.detail, about=about.name),
        witnessed=sign.witnessed and about.witnessed,
        name=about.name,
        call=about.call,
        cites=(ground.cites[-1], seq) if ground else (seq,),
    )
    old = next((b for b in beliefs if _within(b, rule, about)), None)
    if old and old.claim == new.claim:
        new = new.but(cites=_citing(old, seq), times=old.times + 1)
    return _bounded([*(belief for belief in beliefs if belief is not old), new])


def _revise(beliefs: Beliefs, rule: Revise, sign: Sign, seq: int) -> Beliefs:
    moved = [b for b in beliefs if _within(b, rule, sign) and b.state is not rule.state]
    if not moved:
        return beliefs
    return tuple(
        b.but(state=rule.state, cites=_citing(b, seq)) if b in moved else b for b in beliefs
    )


def _within(belief: Belief, rule: Form | Revise, about: Sign | Belief) -> bool:
    if belief.kind is not rule.kind or not belief.stands:
        return False
    if rule.scope is Scope.MISSION:
        return True
    # What is only reported never overturns what was witnessed of a call.
    if belief.witnessed and not about.witnessed:
        return False
    # A foreign tool such as a shell does anything under one name, so only its calls compare.
    by_name = rule.scope is Scope.CAPABILITY and about.witnessed
    return belief.name == about.name if by_name else belief.call == about.call


def _newest(beliefs: Iterable[Belief], kind: Kind) -> Belief | None:
    active = [b for b in beliefs if b.kind is kind and b.state is State.ACTIVE]
    return active[-1] if active else None


def _citing(belief: Belief, seq: int) -> tuple[int, ...]:
    first, *later = dict.fromkeys((*belief.cites, seq))
    return (first, *later[-_LATEST_CITED:])


def _bounded(beliefs: list[Belief]) -> Beliefs:
    if len(beliefs) > KEPT:
        ranked = by_urgency(beliefs)
        crowd = [b for b in ranked if b.kind is beliefs[-1].kind]
        crowded = ranked[-1].stands and len(crowd) > _KEPT_OF_A_KIND
        beliefs.remove(crowd[-1] if crowded else ranked[-1])
    return tuple(beliefs)


_LEADS_KEPT = 16
_TERMS = (facts.Granted, facts.Amended)
_ACTS = (
    facts.Approved,
    facts.Declined,
    facts.Stopped,
    facts.Resumed,
    facts.Completed,
    facts.Revoked,
)
_TELLING = frozenset((Reported, *_TERMS, *_ACTS))
_FAILURE = Kind.FAILURE_SIGNATURE_ACTIVE


class Maintained(Value):
    beliefs: Beliefs = ()
    leads: dict[str, int] = {}  # noqa: RUF012
    """For each capability, its last job, change or check that worked. Oldest first."""
    last_lift: int = 0
    lease: Lease | None = None
    evidence: Standing | None = None
    """A standing that has seen only changes and proofs, so that both judge a proof alike."""

    @property
    def proved(self) -> bool:
        if not (self.lease and self.lease.done_when and self.evidence):
            return False
        return not unproved(self.lease, self.evidence)


def beliefs_of(entries: Iterable[Entry]) -> list[Belief]:
    """What is believed after these entries of one mission, the most urgent first."""
    row = Maintained()
    for entry in entries:
        if _key(entry) is not None:
            row = _fold(row, entry)
    return by_urgency(row.beliefs)


def _key(entry: Entry) -> str | None:
    # Runs on every append, and `isinstance` is slow on models.
    fact = entry.fact
    if type(fact) is Called:
        telling = fact.changes or _is_check(fact) or (fact.job and not on_desk(fact.name))
    elif type(fact) is Replied:
        telling = fact.operation is Operation.INVOKE and not on_desk(fact.name)
    else:
        telling = type(fact) in _TELLING
    return entry.mission if telling else None


def _fold(before: Maintained | None, entry: Entry) -> Maintained:
    before, fact = before or Maintained(), entry.fact
    if type(fact) is Replied and _is_plain_read(fact) and not _stirs(before.beliefs, fact):
        return before
    row = _noting(before, entry)
    signs = list(signs_of(entry, row.evidence.last_change if row.evidence else 0))
    if row.lease and row.lease.done_when:
        signs = [sign for sign in signs if sign.event is not Event.SETTLED]
    if row.proved and not before.proved:
        signs.append(Sign(Event.PROVED))
    elif before.proved and not row.proved:
        signs.append(Sign(Event.UNPROVED))
    beliefs = row.beliefs
    for sign in signs:
        beliefs = revised(beliefs, sign, entry.seq)
    return row if beliefs is row.beliefs else row.but(beliefs=beliefs)


def _is_check(call: Called) -> bool:
    return call.admitted and call.effect is Effect.CHECK


def _is_plain_read(reply: Replied) -> bool:
    plain = not (reply.outcome_of_job or reply.changes or reply.proof)
    return plain and reply.status is Status.OK and reply.effect is Effect.READ


def _stirs(beliefs: Beliefs, read: Replied) -> bool:
    """Whether any rule could apply to a read that worked. Most reads end here."""
    name = read.runtime or read.name
    return any(b.stands for b in beliefs if b.name == name or b.kind is _FAILURE)


def _noting(row: Maintained, entry: Entry) -> Maintained:
    match fact := entry.fact:
        case facts.Granted() | facts.Amended():
            return row.but(lease=fact.lease, evidence=STANDINGS.fold(row.evidence, entry))
        case facts.Resumed():
            return row.but(last_lift=entry.seq)
        case Called() if fact.changes or _is_check(fact):
            return row.but(evidence=STANDINGS.fold(row.evidence, entry))
        case Replied():
            if fact.changes or fact.proof or fact.effect is Effect.CHECK:
                row = row.but(evidence=STANDINGS.fold(row.evidence, entry))
            if fact.status is Status.OK and not fact.runtime and not _is_plain_read(fact):
                others = [lead for lead in row.leads.items() if lead[0] != fact.name]
                return row.but(leads=dict([*others, (fact.name, entry.seq)][-_LEADS_KEPT:]))
    return row


BELIEFS = View("beliefs", 5, Maintained, _key, _fold)
