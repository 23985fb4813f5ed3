"""Run an action on a review, and log it.

The prompt is committed first, in its own transaction, so that it survives a refusal or a crash. The
action and its reply are then committed together. A prompt without a reply therefore means that
nothing was done.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from fractal_librarian.base.errors import InputError
from fractal_librarian.evals.forge.ledger_records import valid_text
from fractal_librarian.evals.review import labels, reviews
from fractal_librarian.evals.review.claims import Claim
from fractal_librarian.evals.review.facts import PromptLogged, ReplyLogged, ReviewPhase, ReviewVerb
from fractal_librarian.evals.review.reviews import Review
from fractal_librarian.evals.review.scales import ReviewTrack
from fractal_librarian.journal import Fact, Journal, Json, Reader, Role, Writer
from fractal_librarian.lease.mission_state import Mission

LONGEST_PROMPT = 20_000

_HOW_TO_ENTER = {
    ReviewPhase.SEED: "Seed is over.",
    ReviewPhase.FEED: "HEAT opens Feed; after Reap, ROUND does.",
    ReviewPhase.GROW: "Grow opens when both sides TEMPER.",
    ReviewPhase.REAP: "QUENCH opens Reap.",
}


@dataclass(frozen=True)
class Participant:
    """A person or a mission. Build it from the authenticated caller, never from request data."""

    name: str
    mission: str = ""
    role: Role = Role.AGENT

    @classmethod
    def person(cls, name: str, role: Role = Role.OPERATOR) -> Self:
        return cls(valid_text("name", name, 200), role=role)

    @classmethod
    def machine(cls, mission: Mission) -> Self:
        return cls(mission.lease.pupil or mission.lease.model or mission.id, mission.id)

    @property
    def track(self) -> ReviewTrack:
        return ReviewTrack.MACHINE if self.mission else ReviewTrack.HUMAN

    def may_see(self, review: Review) -> bool:
        return self.track is ReviewTrack.HUMAN or review.seeded(self.mission)


@dataclass(frozen=True)
class ReviewContext:
    """A review read under the write lock, and the participant who is acting on it."""

    writer: Writer
    review: Review
    actor: Participant

    @property
    def claim(self) -> Claim:
        if self.review.claim is None:
            raise InputError("There is no claim yet. A person states it with STRIKE.")
        return self.review.claim

    @property
    def signature(self) -> Json:
        return {"review": self.review.id, "track": self.actor.track, "by": self.actor.name}

    def record(self, fact: Fact, body: Json | None = None) -> int:
        self.writer.durable = True
        return self.writer.append(self.actor.mission, self.actor.role, fact, body).seq

    def require_phase(self, *phases: ReviewPhase) -> None:
        if self.review.phase not in phases:
            now = self.review.phase.title()
            raise InputError(f"That cannot be done in {now}. {_HOW_TO_ENTER[phases[0]]}")


@dataclass(frozen=True)
class ReviewAction:
    verb: ReviewVerb
    name: str
    prompt: str
    run: Callable[[ReviewContext], str]
    """Returns the reply, or raises InputError to refuse."""
    for_machines: bool = False
    before_seed: bool = False
    """Allowed before the reviewer has recorded expectations, as it reveals nothing of the claim."""


@dataclass(frozen=True)
class ReviewResult:
    label: str
    reply: str
    review: Review


def find_for(reader: Reader, review: str, actor: Participant) -> Review:
    """Return a review that this participant may open.

    A mission gets the same error for a review that it is not admitted to as for a missing one.
    """
    if actor.track is ReviewTrack.HUMAN:
        return reviews.find(reader, review)
    admitted = reviews.admitted_to(reader, actor.mission)
    if not admitted:
        raise InputError("This mission is admitted to no review. Only a person can admit it.")
    named = [one for one in admitted if not review or reviews.matches_id(review, one)]
    if len(named) != 1:
        raise InputError(f"Give review as one of: {', '.join(admitted)}.")
    return reviews.find(reader, named[0])


def perform(journal: Journal, review: str, actor: Participant, act: ReviewAction) -> ReviewResult:
    """Log the prompt, run the action and log the reply. Raise InputError if it is refused."""
    with journal.writing() as writer:
        found = find_for(writer, review, actor)
        label = log_prompt(ReviewContext(writer, found, actor), act.verb, act.name, act.prompt)
    try:
        with journal.writing() as writer:
            context = ReviewContext(writer, reviews.find(writer, found.id), actor)
            _check_allowed(context, act)
            return log_reply(context, label, act.run(context))
    except InputError as refusal:
        with journal.writing() as writer:
            log_reply(ReviewContext(writer, found, actor), label, str(refusal), refused=True)
        raise


def log_prompt(context: ReviewContext, verb: ReviewVerb, act: str, prompt: str) -> str:
    if len(prompt) > LONGEST_PROMPT:
        raise InputError(f"That is {len(prompt):,} characters. Shorten it to {LONGEST_PROMPT:,}.")
    review = context.review
    label = labels.label(review.id, review.round, verb, len(review.log) + 1)
    body = {"act": _storable(act), "prompt": _storable(prompt)}
    context.record(
        PromptLogged(**context.signature, label=label, round=review.round, verb=verb), body
    )
    return label


def log_reply(
    context: ReviewContext, label: str, reply: str, *, refused: bool = False
) -> ReviewResult:
    fact = ReplyLogged(review=context.review.id, label=label, refused=refused)
    context.record(fact, {"reply": _storable(reply)})
    return ReviewResult(label, reply, reviews.find(context.writer, context.review.id))


def _check_allowed(context: ReviewContext, act: ReviewAction) -> None:
    if context.actor.track is ReviewTrack.MACHINE and not act.for_machines:
        raise InputError("Only a person can do that.")
    if not (act.before_seed or context.actor.may_see(context.review)):
        raise InputError("Record your expectations first, with review.seed.")
    if context.review.banked and act.verb is not ReviewVerb.EMBER:
        raise InputError("The review is banked. A person can resume it with EMBER.")


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
