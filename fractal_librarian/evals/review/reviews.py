"""Read a review. Its state is rebuilt from the journal on every read."""

from datetime import datetime

from fractal_librarian.base.errors import InputError
from fractal_librarian.evals.forge.ledger_records import ERASED, entries_of, record_fields
from fractal_librarian.evals.review import claims, facts
from fractal_librarian.evals.review.claims import Claim, ReapDraft, drafts_of
from fractal_librarian.evals.review.facts import ReviewPhase, ReviewVerb
from fractal_librarian.evals.review.scales import ReviewTrack
from fractal_librarian.journal import Entry, Reader, Value

_KINDS = (
    *(
        facts.PromptLogged,
        facts.ReplyLogged,
        facts.ReviewerAdmitted,
        facts.Seeded,
        facts.PhaseChanged,
        facts.GrowAgreed,
    ),
    *(
        facts.Banked,
        facts.ClaimChosen,
        facts.DraftsPublished,
        facts.ClaimStated,
        facts.ClaimAssessed,
    ),
)


class LoadedSheet(Value):
    name: str
    sha256: str
    tokens: int
    text: str


class ReviewLogEntry(Value):
    label: str
    receipt: str
    at: datetime
    round: int
    verb: ReviewVerb
    track: ReviewTrack
    by: str
    act: str
    """The requested action, such as "assess PP"."""
    prompt: str
    reply: str | None = None
    """None if the process died before replying, in which case nothing was done."""
    refused: bool = False


class SeedEntry(Value):
    reviewer: str
    expectations: str
    blind: bool
    """False if the journal shows that the reviewer could already have seen the claim."""


class Review(Value):
    id: str
    title: str
    started: datetime
    sheets: tuple[LoadedSheet, ...]
    phase: ReviewPhase = ReviewPhase.SEED
    round: int = 1
    banked: bool = False
    reviewers: tuple[str, ...] = ()
    seeds: tuple[SeedEntry, ...] = ()
    agreed: tuple[ReviewTrack, ...] = ()
    claim: Claim | None = None
    picked: tuple[str, ...] = ()
    log: tuple[ReviewLogEntry, ...] = ()

    @property
    def drafts(self) -> tuple[ReapDraft, ...]:
        """All drafts during Reap. In other phases, only the published ones."""
        drafted = drafts_of(self.claim) if self.claim else ()
        marked = (draft.but(published=draft.id in self.picked) for draft in drafted)
        return tuple(draft for draft in marked if draft.published or self.phase is ReviewPhase.REAP)

    def seeded(self, reviewer: str) -> bool:
        return any(seed.reviewer == reviewer for seed in self.seeds)


def ids(reader: Reader) -> tuple[str, ...]:
    return tuple(fact.review for _, fact in entries_of(reader, facts.Ignited, None))


def admitted_to(reader: Reader, mission: str) -> tuple[str, ...]:
    """Return the ids of the reviews that this mission may take part in."""
    return tuple(
        f.review
        for _, f in entries_of(reader, facts.ReviewerAdmitted, None)
        if f.reviewer == mission
    )


def matches_id(given: str, review: str) -> bool:
    """Return whether `given` is the review's full id, or the part before the date."""
    return given.strip().lower() in (review, review.partition("_")[0])


def find(reader: Reader, name: str) -> Review:
    for first, fact in entries_of(reader, facts.Ignited, None):
        if matches_id(name, fact.review):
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
    if isinstance(fact, facts.ClaimStated | facts.ClaimAssessed):
        # Agreement to open Grow lapses if the claim is restated or demoted, in any review.
        own = review.claim is not None and review.claim.id == fact.claim
        lapsed = isinstance(fact, facts.ClaimStated) or (
            fact.track is ReviewTrack.HUMAN and not fact.stage.works
        )
        return review.but(agreed=()) if own and lapsed else review
    if not isinstance(fact, facts.ReviewFact) or fact.review != review.id:
        return review
    match fact:
        case facts.PromptLogged():
            asked = ReviewLogEntry.model_validate(record_fields(reader, entry, "act", "prompt"))
            return review.but(log=(*review.log, asked))
        case facts.ReplyLogged(label=label, refused=refused):
            reply = record_fields(reader, entry, "reply")["reply"]
            log = (
                e.but(reply=reply, refused=refused) if e.label == label else e for e in review.log
            )
            return review.but(log=tuple(log))
        case facts.Seeded():
            seed = SeedEntry.model_validate(record_fields(reader, entry, "expectations"))
            return review.but(seeds=(*review.seeds, seed))
        case facts.ClaimChosen(claim=claim):
            return review.but(claim=claims.find(reader, claim))
    return _after_step(review, fact)


def _after_step(review: Review, fact: facts.ReviewFact) -> Review:
    """Apply a fact that has no body to read."""
    match fact:
        case facts.ReviewerAdmitted(reviewer=reviewer):
            return review.but(reviewers=(*review.reviewers, reviewer))
        case facts.PhaseChanged(phase=phase, round=number):
            return review.but(phase=phase, round=number, agreed=())
        case facts.GrowAgreed(track=track):
            return review.but(agreed=(*review.agreed, track))
        case facts.Banked(banked=banked):
            return review.but(banked=banked)
        case facts.DraftsPublished(drafts=drafts):
            return review.but(picked=(*review.picked, *drafts))
    return review
