"""The review actions that open a review, admit reviewers, and move between phases."""

from collections.abc import Sequence
from datetime import date

from fractal_librarian.base.errors import InputError
from fractal_librarian.evals.forge import lessons
from fractal_librarian.evals.forge.ledger_records import valid_text
from fractal_librarian.evals.review import action_log, claims, labels, reviews
from fractal_librarian.evals.review.action_log import (
    LONGEST_PROMPT,
    Participant,
    ReviewAction,
    ReviewContext,
    ReviewResult,
)
from fractal_librarian.evals.review.facts import (
    Banked,
    ClaimChosen,
    DraftsPublished,
    GrowAgreed,
    Ignited,
    PhaseChanged,
    ReviewerAdmitted,
    ReviewPhase,
    ReviewVerb,
    Seeded,
)
from fractal_librarian.evals.review.scales import ReviewTrack
from fractal_librarian.evals.review.sheets import ReferenceSheet
from fractal_librarian.journal import BODY_LIMIT, Journal, to_json
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.mission_state import load

LONGEST_TITLE = 300


def ignite(
    journal: Journal,
    person: Participant,
    title: str,
    *,
    lesson: str | None = None,
    sheets: Sequence[ReferenceSheet] = (),
) -> ReviewResult:
    """Open a review of a lesson, or of a claim that STRIKE will state later."""
    body = {
        "title": valid_text("title", title, LONGEST_TITLE),
        "sheets": [(s.name, s.text) for s in sheets],
    }
    if len(to_json(body)) > BODY_LIMIT:
        raise InputError("The sheets are too large for one journal entry. Move some out.")
    with journal.writing() as writer:
        claim = claims.of_lesson(writer, lesson) if lesson else None
        if claim and claim.reviews:
            raise InputError(
                f"{claim.id} has a review. Run `librarian review ember {claim.reviews[-1]}`."
            )
        name = labels.review_id(len(reviews.ids(writer)) + 1, date.today())
        costs = tuple((sheet.sha256, sheet.tokens) for sheet in sheets)
        writer.append("", person.role, Ignited(review=name, sheets=costs), body)
        context = ReviewContext(writer, reviews.find(writer, name), person)
        label = action_log.log_prompt(context, ReviewVerb.IGNITE, "ignite", title)
        reply = f"{name} is in Seed."
        if claim:
            context.record(ClaimChosen(review=name, claim=claim.id))
            reply += f" Its claim is the lesson {claim.id}."
        if sheets:
            reply += f" Sheets: {len(sheets)}, about {sum(s.tokens for s in sheets):,} tokens."
        return action_log.log_reply(context, label, reply)


def admit(mission: str) -> ReviewAction:
    """Let a mission take part as a reviewer."""

    def run(context: ReviewContext) -> str:
        found = operator_actions.find_open(context.writer, mission)
        claim = context.review.claim
        series = lessons.series_of(found.lease)
        if claim and claim.lesson and lessons.find(context.writer, claim.id).series == series:
            raise InputError(
                f"{found.id} is in the series {series}, so it may be shown {claim.id} before its "
                "Seed entry. Grant the reviewer a lease in another series."
            )
        if found.id not in context.review.reviewers:
            context.record(ReviewerAdmitted(review=context.review.id, reviewer=found.id))
        return f"{found.id} is admitted. It sees the claim once it has recorded its expectations."

    return ReviewAction(ReviewVerb.IGNITE, "admit", mission, run)


def seed(expectations: str) -> ReviewAction:
    """Record a reviewer's expectations. Every reviewer must, even one that is admitted late."""

    def run(context: ReviewContext) -> str:
        reviewer = context.actor.mission
        if context.actor.may_see(context.review):
            raise InputError("You can see the claim already, so it is too late for expectations.")
        body = {"expectations": valid_text("expectation", expectations, LONGEST_PROMPT)}
        blind = not _could_know(context)
        context.record(Seeded(review=context.review.id, reviewer=reviewer, blind=blind), body)
        caveat = "" if blind else " They are not blind: you could have seen the claim already."
        return f"The expectations are recorded.{caveat}"

    return ReviewAction(
        ReviewVerb.IGNITE, "seed", expectations, run, for_machines=True, before_seed=True
    )


def heat(prompt: str) -> ReviewAction:
    """Open Feed, go back to it, or add a note to it."""

    def run(context: ReviewContext) -> str:
        context.require_phase(ReviewPhase.FEED, ReviewPhase.SEED, ReviewPhase.GROW)
        review = context.review
        if review.phase is ReviewPhase.FEED:
            return "Noted."
        if review.phase is ReviewPhase.SEED and review.reviewers and not review.seeds:
            waited = " or ".join(review.reviewers)
            raise InputError(f"Feed opens once {waited} has recorded its expectations.")
        _move(context, ReviewPhase.FEED)
        return "Feed is open."

    return ReviewAction(ReviewVerb.HEAT, "heat", prompt, run, for_machines=True)


def temper(prompt: str) -> ReviewAction:
    """Agree to open Grow. It opens once both a person and a reviewer have agreed."""

    def run(context: ReviewContext) -> str:
        if context.review.phase is ReviewPhase.GROW:
            return "Grow is open."
        context.require_phase(ReviewPhase.FEED)
        if not context.claim.stage.works:
            raise InputError(
                f"Grow opens at OO or above, and the claim is at {context.claim.stage}. "
                "Stay in Feed until a person advances it."
            )
        if {*context.review.agreed, context.actor.track} == set(ReviewTrack):
            _move(context, ReviewPhase.GROW)
            return "Both sides agree. Grow is open."
        context.record(GrowAgreed(review=context.review.id, track=context.actor.track))
        other = "a person" if context.actor.track is ReviewTrack.MACHINE else "an admitted reviewer"
        return f"Grow opens when {other} agrees too."

    return ReviewAction(ReviewVerb.TEMPER, "temper", prompt, run, for_machines=True)


def quench(prompt: str) -> ReviewAction:
    def run(context: ReviewContext) -> str:
        context.require_phase(ReviewPhase.FEED, ReviewPhase.GROW, ReviewPhase.REAP)
        claim = context.claim
        _move(context, ReviewPhase.REAP)
        return f"Reap is open, with {claim.id} at {claim.stage}."

    return ReviewAction(ReviewVerb.QUENCH, "quench", prompt, run)


def publish(drafts: Sequence[str]) -> ReviewAction:
    def run(context: ReviewContext) -> str:
        context.require_phase(ReviewPhase.REAP)
        known = {draft.id.lower(): draft.id for draft in context.review.drafts}
        if not known:
            raise InputError("There are no drafts: the claim has no uncorrected KO or OKO.")
        if not drafts or any(name.lower() not in known for name in drafts):
            raise InputError(f"Pick from: {', '.join(known.values())}.")
        picked = tuple(dict.fromkeys(known[name.lower()] for name in drafts))
        context.record(DraftsPublished(review=context.review.id, drafts=picked))
        return f"Published: {', '.join(picked)}."

    return ReviewAction(ReviewVerb.QUENCH, "publish", " ".join(drafts), run)


def next_round(prompt: str) -> ReviewAction:
    def run(context: ReviewContext) -> str:
        context.require_phase(ReviewPhase.FEED, ReviewPhase.GROW, ReviewPhase.REAP)
        number = context.review.round + 1
        context.record(PhaseChanged(review=context.review.id, phase=ReviewPhase.FEED, round=number))
        return f"Round {number} begins in Feed."

    return ReviewAction(ReviewVerb.ROUND, "round", prompt, run)


def bank(prompt: str) -> ReviewAction:
    def run(context: ReviewContext) -> str:
        context.record(Banked(review=context.review.id, banked=True))
        return "The review is banked. EMBER resumes it."

    return ReviewAction(ReviewVerb.BANK, "bank", prompt, run)


def ember(prompt: str) -> ReviewAction:
    """Report the current phase and any interrupted actions. For a person, also undo BANK."""

    def run(context: ReviewContext) -> str:
        review = context.review
        reply = f"{review.id} is in {review.phase.title()}, round {review.round}."
        if review.banked and context.actor.track is ReviewTrack.HUMAN:
            context.record(Banked(review=review.id, banked=False))
        elif review.banked:
            reply += " It is banked."
        interrupted = [
            e.label for e in review.log if e.reply is None and e.verb is not ReviewVerb.EMBER
        ]
        return (
            f"{reply} Asked but not done: {', '.join(interrupted[-5:])}." if interrupted else reply
        )

    return ReviewAction(ReviewVerb.EMBER, "ember", prompt, run, for_machines=True, before_seed=True)


def _could_know(context: ReviewContext) -> bool:
    """Return whether the claim is in the reviewer's goal or sheets, or its pupil has seen it."""
    if (claim := context.review.claim) is None:
        return False
    lease = load(context.writer, context.actor.mission).lease
    given = _normalise(" ".join([lease.goal, *(sheet.text for sheet in context.review.sheets)]))
    if any(_normalise(version.text) in given for version in claim.versions):
        return True
    exposed = {seed.reviewer for seed in context.review.seeds}
    if claim.lesson:
        lesson = lessons.find(context.writer, claim.id)
        exposed |= {lesson.mission, *(showing.mission for showing in lesson.showings)}
    pupils = {load(context.writer, mission).lease.pupil for mission in exposed} - {None}
    return context.actor.mission in exposed or lease.pupil in pupils


def _normalise(text: str) -> str:
    return " ".join(text.casefold().split()).rstrip(".")


def _move(context: ReviewContext, phase: ReviewPhase) -> None:
    context.record(PhaseChanged(review=context.review.id, phase=phase, round=context.review.round))
