"""One bounded row a mission, kept up as entries are appended. Pure."""

from collections.abc import Iterable

from fractal_librarian.evals.beliefs.revision import Belief, Beliefs, by_urgency, revised
from fractal_librarian.evals.beliefs.rules import Event, Kind
from fractal_librarian.evals.beliefs.signs import Sign, signs_of
from fractal_librarian.evals.trace.facts import Reported
from fractal_librarian.journal import Entry, Value, View
from fractal_librarian.lease import facts
from fractal_librarian.lease.completion import unproved
from fractal_librarian.lease.facts import Called, Effect, Operation, Replied, Status
from fractal_librarian.lease.standing import STANDINGS, Standing
from fractal_librarian.lease.terms import Lease, on_desk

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
