"""Reading a review. All of its state is folded from the journal, each time."""

from datetime import datetime

from fractal_librarian.base.toml import InputError
from fractal_librarian.evals.forge.marks import ERASED, each, fields
from fractal_librarian.evals.review import claims, facts
from fractal_librarian.evals.review.claims import Claim, Draft, drafts_of
from fractal_librarian.evals.review.facts import Phase, Verb
from fractal_librarian.evals.review.scales import Track
from fractal_librarian.journal import Entry, Reader, Value

_KINDS = (
    *(facts.Prompted, facts.Answered, facts.Admitted, facts.Seeded, facts.Moved, facts.Agreed),
    *(facts.Banked, facts.Taken, facts.Published, facts.Stated, facts.Assessed),
)


class LoadedSheet(Value):
    name: str
    sha256: str
    tokens: int
    text: str


class LogEntry(Value):
    label: str
    receipt: str
    at: datetime
    round: int
    verb: Verb
    track: Track
    by: str
    act: str
    """What was asked for, such as "assess PP"."""
    prompt: str
    reply: str | None = None
    """None if the process died first. Then nothing was done."""
    refused: bool = False


class Seed(Value):
    reviewer: str
    expectations: str
    blind: bool
    """False if the journal shows that the reviewer could have met the claim before."""


class Review(Value):
    id: str
    title: str
    started: datetime
    sheets: tuple[LoadedSheet, ...]
    phase: Phase = Phase.SEED
    round: int = 1
    banked: bool = False
    reviewers: tuple[str, ...] = ()
    seeds: tuple[Seed, ...] = ()
    agreed: tuple[Track, ...] = ()
    claim: Claim | None = None
    picked: tuple[str, ...] = ()
    log: tuple[LogEntry, ...] = ()

    @property
    def drafts(self) -> tuple[Draft, ...]:
        """In Reap, all of them. At other times, those that were published."""
        drafted = drafts_of(self.claim) if self.claim else ()
        marked = (draft.but(published=draft.id in self.picked) for draft in drafted)
        return tuple(draft for draft in marked if draft.published or self.phase is Phase.REAP)

    def seeded(self, reviewer: str) -> bool:
        return any(seed.reviewer == reviewer for seed in self.seeds)


def ids(reader: Reader) -> tuple[str, ...]:
    return tuple(fact.review for _, fact in each(reader, facts.Ignited, None))


def admitting(reader: Reader, mission: str) -> tuple[str, ...]:
    """The reviews that this mission may take part in."""
    return tuple(f.review for _, f in each(reader, facts.Admitted, None) if f.reviewer == mission)


def names(given: str, review: str) -> bool:
    """A review goes by its whole id, or by the part before the date."""
    return given.strip().lower() in (review, review.partition("_")[0])


def find(reader: Reader, name: str) -> Review:
    for first, fact in each(reader, facts.Ignited, None):
        if names(name, fact.review):
            review = _ignited(reader, first, fact)
            for entry in reader.entries(None, _KINDS, after=first.seq):
                review = _fold(reader, review, entry)
            return review
    raise InputError(f"There is no review {name[:40]!r}. `librarian review list` lists them.")


def _ignited(reader: Reader, entry: Entry, fact: facts.Ignited) -> Review:
    body = reader.body(entry.seq) or {}
    texts = body.get("sheets") or [(ERASED, ERASED)] * len(fact.sheets)
    sheets = tuple(
        LoadedSheet(name=name, text=text, sha256=sha256, tokens=tokens)
        for (name, text), (sha256, tokens) in zip(texts, fact.sheets, strict=True)
    )
    return Review(id=fact.review, title=body.get("title", ERASED), started=entry.at, sheets=sheets)


def _fold(reader: Reader, review: Review, entry: Entry) -> Review:
    fact = entry.fact
    if isinstance(fact, facts.Stated | facts.Assessed):
        # Both sides agreed to test the claim as it stood, in whichever review it then changed.
        own = review.claim is not None and review.claim.id == fact.claim
        fell = isinstance(fact, facts.Stated) or (
            fact.track is Track.HUMAN and not fact.stage.works
        )
        return review.but(agreed=()) if own and fell else review
    if not isinstance(fact, facts.OfReview) or fact.review != review.id:
        return review
    match fact:
        case facts.Prompted():
            asked = LogEntry.model_validate(fields(reader, entry, "act", "prompt"))
            return review.but(log=(*review.log, asked))
        case facts.Answered(label=label, refused=refused):
            reply = fields(reader, entry, "reply")["reply"]
            log = (
                e.but(reply=reply, refused=refused) if e.label == label else e for e in review.log
            )
            return review.but(log=tuple(log))
        case facts.Seeded():
            seed = Seed.model_validate(fields(reader, entry, "expectations"))
            return review.but(seeds=(*review.seeds, seed))
        case facts.Taken(claim=claim):
            return review.but(claim=claims.find(reader, claim))
    return _after_step(review, fact)


def _after_step(review: Review, fact: facts.OfReview) -> Review:
    """The facts that hold all that they change, and need no body."""
    match fact:
        case facts.Admitted(reviewer=reviewer):
            return review.but(reviewers=(*review.reviewers, reviewer))
        case facts.Moved(phase=phase, round=number):
            return review.but(phase=phase, round=number, agreed=())
        case facts.Agreed(track=track):
            return review.but(agreed=(*review.agreed, track))
        case facts.Banked(banked=banked):
            return review.but(banked=banked)
        case facts.Published(drafts=drafts):
            return review.but(picked=(*review.picked, *drafts))
    return review
