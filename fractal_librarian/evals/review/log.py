"""The one way to act on a review: the prompt is logged, the deed is done, the reply is logged."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from fractal_librarian.base.toml import InputError
from fractal_librarian.evals.forge.marks import written
from fractal_librarian.evals.review import facts, reviews
from fractal_librarian.evals.review.claims import Claim
from fractal_librarian.evals.review.facts import Answered, Phase, Prompted, Verb
from fractal_librarian.evals.review.reviews import Review
from fractal_librarian.evals.review.scales import Track
from fractal_librarian.journal import Fact, Journal, Json, Reader, Role, Writer
from fractal_librarian.lease.mission_state import Mission

LONGEST_PROMPT = 20_000

_WAY_INTO = {
    Phase.SEED: "Seed is over.",
    Phase.FEED: "HEAT opens Feed; after Reap, ROUND does.",
    Phase.GROW: "Grow opens when both sides TEMPER.",
    Phase.REAP: "QUENCH opens Reap.",
}


@dataclass(frozen=True)
class Actor:
    """Made by a face from its channel, and never from a field of a request."""

    name: str
    mission: str = ""

    @classmethod
    def person(cls, name: str) -> Self:
        return cls(written("name", name, 200))

    @classmethod
    def machine(cls, mission: Mission) -> Self:
        return cls(mission.lease.pupil or mission.lease.model or mission.id, mission.id)

    @property
    def track(self) -> Track:
        return Track.MACHINE if self.mission else Track.HUMAN

    def may_see(self, review: Review) -> bool:
        return self.track is Track.HUMAN or review.seeded(self.mission)


@dataclass(frozen=True)
class Turn:
    """A review as it stands under the write lock, in the hands of one actor."""

    writer: Writer
    review: Review
    actor: Actor

    @property
    def claim(self) -> Claim:
        if self.review.claim is None:
            raise InputError("There is no claim yet. A person states it with STRIKE.")
        return self.review.claim

    @property
    def signature(self) -> Json:
        return {"review": self.review.id, "track": self.actor.track, "by": self.actor.name}

    def record(self, fact: Fact, body: Json | None = None) -> int:
        role = Role.AGENT if self.actor.mission else Role.OPERATOR
        self.writer.durable = True
        return self.writer.append(self.actor.mission, role, fact, body).seq

    def only_in(self, *phases: Phase) -> None:
        if self.review.phase not in phases:
            now = self.review.phase.title()
            raise InputError(f"That cannot be done in {now}. {_WAY_INTO[phases[0]]}")


@dataclass(frozen=True)
class Act:
    verb: Verb
    name: str
    prompt: str
    deed: Callable[[Turn], str]
    """Gives the reply, or raises InputError to refuse."""
    for_machines: bool = False
    before_seed: bool = False
    """Its deed and its refusals tell nothing of the claim."""


@dataclass(frozen=True)
class Outcome:
    label: str
    reply: str
    review: Review


def reach(reader: Reader, review: str, actor: Actor) -> Review:
    """A mission is told the same of a review that is closed to it as of one that is not there."""
    if actor.track is Track.HUMAN:
        return reviews.find(reader, review)
    admitted = reviews.admitting(reader, actor.mission)
    if not admitted:
        raise InputError("This mission is admitted to no review. Only a person can admit it.")
    named = [one for one in admitted if not review or reviews.names(review, one)]
    if len(named) != 1:
        raise InputError(f"Give review as one of: {', '.join(admitted)}.")
    return reviews.find(reader, named[0])


def perform(journal: Journal, review: str, actor: Actor, act: Act) -> Outcome:
    """The prompt commits alone, so that it outlives a refusal or a crash."""
    with journal.writing() as writer:
        found = reach(writer, review, actor)
        label = log_prompt(Turn(writer, found, actor), act.verb, act.name, act.prompt)
    try:
        with journal.writing() as writer:
            turn = Turn(writer, reviews.find(writer, found.id), actor)
            _permit(turn, act)
            return log_reply(turn, label, act.deed(turn))
    except InputError as refusal:
        with journal.writing() as writer:
            log_reply(Turn(writer, found, actor), label, str(refusal), refused=True)
        raise


def log_prompt(turn: Turn, verb: Verb, act: str, prompt: str) -> str:
    if len(prompt) > LONGEST_PROMPT:
        raise InputError(f"That is {len(prompt):,} characters. Shorten it to {LONGEST_PROMPT:,}.")
    review = turn.review
    label = facts.label(review.id, review.round, verb, len(review.log) + 1)
    body = {"act": _storable(act), "prompt": _storable(prompt)}
    turn.record(Prompted(**turn.signature, label=label, round=review.round, verb=verb), body)
    return label


def log_reply(turn: Turn, label: str, reply: str, *, refused: bool = False) -> Outcome:
    fact = Answered(review=turn.review.id, label=label, refused=refused)
    turn.record(fact, {"reply": _storable(reply)})
    return Outcome(label, reply, reviews.find(turn.writer, turn.review.id))


def _permit(turn: Turn, act: Act) -> None:
    if turn.actor.track is Track.MACHINE and not act.for_machines:
        raise InputError("Only a person can do that.")
    if not (act.before_seed or turn.actor.may_see(turn.review)):
        raise InputError("Record your expectations first, with review.seed.")
    if turn.review.banked and act.verb is not Verb.EMBER:
        raise InputError("The review is banked. A person takes it up again with EMBER.")


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
