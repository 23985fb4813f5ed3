"""How `librarian review` shows a review."""

from fractal_librarian.evals.review.reviews import Review
from fractal_librarian.journal import Json
from fractal_librarian.service.commands.output import say


def standing(review: Review) -> Json:
    claim = review.claim
    return {
        "review": review.id,
        "title": review.title,
        "phase": review.phase,
        "round": review.round,
        "banked": review.banked,
        "claim": claim and claim.id,
        "version": claim and claim.version,
        "stage": claim and claim.stage,
        "divergent": bool(claim and claim.divergent),
    }


def whole(review: Review) -> Json:
    fields = review.model_dump(mode="json", include={"reviewers", "seeds", "agreed", "log"})
    if review.claim:
        fields |= review.claim.model_dump(mode="json", exclude={"id", "reviews"})
    fields["sheets"] = [sheet.model_dump(exclude={"text"}) for sheet in review.sheets]
    drafts = [draft.model_dump() for draft in review.drafts]
    return standing(review) | fields | {"drafts": drafts}


def say_review(review: Review) -> None:
    banked = ", banked" if review.banked else ""
    say(f"{review.id}: {review.title}", f"{review.phase.title()}, round {review.round}{banked}")
    for sheet in review.sheets:
        say(f"Sheet: {sheet.name}, {sheet.sha256[:12]}, about {sheet.tokens:,} tokens")
    for reviewer in review.reviewers:
        if not review.seeded(reviewer):
            say(f"{reviewer} has recorded no expectations yet.")
    for seed in review.seeds:
        say(f"{seed.reviewer} expected{'' if seed.blind else ' (not blind)'}: {seed.expectations}")
    if claim := review.claim:
        say("", f"{claim.id} v{claim.version} is at {claim.stage}, {claim.stage.meaning}.")
        for event in claim.history:
            say(f"  {event}")
        for one in claim.dissent:
            say(f"Divergent: {one.by} holds v{one.version} at {one.stage}.")
    say_drafts(review)


def say_drafts(review: Review) -> None:
    for draft in review.drafts:
        say(f"{draft.id} ({'published' if draft.published else 'draft'}): {draft.text}")
