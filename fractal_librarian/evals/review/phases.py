"""Seed: opening a review, admitting its reviewers, and their expectations.

The verbs that move a review between its phases, with their gates.
"""

from collections.abc import Sequence
from datetime import date

from fractal_librarian.base.toml import InputError
from fractal_librarian.evals.forge import lessons
from fractal_librarian.evals.forge.marks import written
from fractal_librarian.evals.review import claims, facts, log, reviews
from fractal_librarian.evals.review.facts import (
    Admitted,
    Agreed,
    Banked,
    Ignited,
    Moved,
    Phase,
    Published,
    Seeded,
    Taken,
    Verb,
)
from fractal_librarian.evals.review.log import LONGEST_PROMPT, Act, Actor, Outcome, Turn
from fractal_librarian.evals.review.scales import Track
from fractal_librarian.evals.review.sheets import Sheet
from fractal_librarian.journal import BODY_LIMIT, Journal, Role, to_json
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.mission_state import load


def ignite(
    journal: Journal,
    person: Actor,
    title: str,
    *,
    lesson: str | None = None,
    sheets: Sequence[Sheet] = (),
) -> Outcome:
    """Open a review: of a lesson, or of a claim that STRIKE will state."""
    body = {"title": written("title", title, 300), "sheets": [(s.name, s.text) for s in sheets]}
    if len(to_json(body)) > BODY_LIMIT:
        raise InputError("The sheets are too large for one journal entry. Move some out.")
    with journal.writing() as writer:
        claim = claims.of_lesson(writer, lesson) if lesson else None
        if claim and claim.reviews:
            raise InputError(
                f"{claim.id} has a review. Go on with `librarian review ember {claim.reviews[-1]}`."
            )
        name = facts.review_id(len(reviews.ids(writer)) + 1, date.today())
        costs = tuple((sheet.sha256, sheet.tokens) for sheet in sheets)
        writer.append("", Role.OPERATOR, Ignited(review=name, sheets=costs), body)
        turn = Turn(writer, reviews.find(writer, name), person)
        label = log.log_prompt(turn, Verb.IGNITE, "ignite", title)
        reply = f"{name} is in Seed."
        if claim:
            turn.record(Taken(review=name, claim=claim.id))
            reply += f" Its claim is the lesson {claim.id}."
        if sheets:
            reply += f" Sheets: {len(sheets)}, about {sum(s.tokens for s in sheets):,} tokens."
        return log.log_reply(turn, label, reply)


def admit(mission: str) -> Act:
    def deed(turn: Turn) -> str:
        found = operator_actions.unended(turn.writer, mission)
        claim = turn.review.claim
        series = lessons.series_of(found.lease)
        if claim and claim.lesson and lessons.find(turn.writer, claim.id).series == series:
            raise InputError(
                f"{found.id} is of the series {series}, so it may be taught {claim.id} before its "
                "Seed entry. Grant the reviewer a lease of another series."
            )
        if found.id not in turn.review.reviewers:
            turn.record(Admitted(review=turn.review.id, reviewer=found.id))
        return f"{found.id} is admitted. It sees the claim once it has recorded its expectations."

    return Act(Verb.IGNITE, "admit", mission, deed)


def seed(expectations: str) -> Act:
    """Each reviewer makes its own entry, however late it is admitted."""

    def deed(turn: Turn) -> str:
        reviewer = turn.actor.mission
        if turn.actor.may_see(turn.review):
            raise InputError("You can see the claim already, so it is too late for expectations.")
        body = {"expectations": written("expectation", expectations, LONGEST_PROMPT)}
        blind = not _could_know(turn)
        turn.record(Seeded(review=turn.review.id, reviewer=reviewer, blind=blind), body)
        caveat = "" if blind else " They are not blind: the claim was within reach before."
        return f"The expectations are recorded.{caveat}"

    return Act(Verb.IGNITE, "seed", expectations, deed, for_machines=True, before_seed=True)


def _could_know(turn: Turn) -> bool:
    """Whether the claim is in what the reviewer was given, or its pupil has met it."""
    if (claim := turn.review.claim) is None:
        return False
    lease = load(turn.writer, turn.actor.mission).lease
    given = _plain(" ".join([lease.goal, *(sheet.text for sheet in turn.review.sheets)]))
    if any(_plain(version.text) in given for version in claim.versions):
        return True
    met = {seed.reviewer for seed in turn.review.seeds}
    if claim.lesson:
        lesson = lessons.find(turn.writer, claim.id)
        met |= {lesson.mission, *(showing.mission for showing in lesson.showings)}
    pupils = {load(turn.writer, mission).lease.pupil for mission in met} - {None}
    return turn.actor.mission in met or lease.pupil in pupils


def _plain(text: str) -> str:
    return " ".join(text.casefold().split()).rstrip(".")


def heat(prompt: str) -> Act:
    """Open Feed, go back to it, or add a note to it."""

    def deed(turn: Turn) -> str:
        turn.only_in(Phase.FEED, Phase.SEED, Phase.GROW)
        review = turn.review
        if review.phase is Phase.FEED:
            return "Noted."
        if review.phase is Phase.SEED and review.reviewers and not review.seeds:
            waited = " or ".join(review.reviewers)
            raise InputError(f"Feed opens once {waited} has recorded its expectations.")
        _move(turn, Phase.FEED)
        return "Feed is open."

    return Act(Verb.HEAT, "heat", prompt, deed, for_machines=True)


def temper(prompt: str) -> Act:
    """Agree to open Grow. It opens with the second side's agreement."""

    def deed(turn: Turn) -> str:
        if turn.review.phase is Phase.GROW:
            return "Grow is open."
        turn.only_in(Phase.FEED)
        if not turn.claim.stage.works:
            raise InputError(
                f"Grow opens at OO or above, and the claim is at {turn.claim.stage}. "
                "Feed it until a person advances it."
            )
        if {*turn.review.agreed, turn.actor.track} == set(Track):
            _move(turn, Phase.GROW)
            return "Both sides agree. Grow is open."
        turn.record(Agreed(review=turn.review.id, track=turn.actor.track))
        other = "a person" if turn.actor.track is Track.MACHINE else "an admitted reviewer"
        return f"Grow opens when {other} agrees too."

    return Act(Verb.TEMPER, "temper", prompt, deed, for_machines=True)


def quench(prompt: str) -> Act:
    def deed(turn: Turn) -> str:
        turn.only_in(Phase.FEED, Phase.GROW, Phase.REAP)
        claim = turn.claim
        _move(turn, Phase.REAP)
        return f"Reap is open, with {claim.id} at {claim.stage}."

    return Act(Verb.QUENCH, "quench", prompt, deed)


def publish(drafts: Sequence[str]) -> Act:
    def deed(turn: Turn) -> str:
        turn.only_in(Phase.REAP)
        known = {draft.id.lower(): draft.id for draft in turn.review.drafts}
        if not known:
            raise InputError("There are no drafts: the claim has no standing KO or OKO.")
        if not drafts or any(name.lower() not in known for name in drafts):
            raise InputError(f"Pick from: {', '.join(known.values())}.")
        picked = tuple(dict.fromkeys(known[name.lower()] for name in drafts))
        turn.record(Published(review=turn.review.id, drafts=picked))
        return f"Published: {', '.join(picked)}."

    return Act(Verb.QUENCH, "publish", " ".join(drafts), deed)


def next_round(prompt: str) -> Act:
    def deed(turn: Turn) -> str:
        turn.only_in(Phase.FEED, Phase.GROW, Phase.REAP)
        number = turn.review.round + 1
        turn.record(Moved(review=turn.review.id, phase=Phase.FEED, round=number))
        return f"Round {number} begins in Feed."

    return Act(Verb.ROUND, "round", prompt, deed)


def bank(prompt: str) -> Act:
    def deed(turn: Turn) -> str:
        turn.record(Banked(review=turn.review.id, banked=True))
        return "The review is banked. EMBER takes it up again."

    return Act(Verb.BANK, "bank", prompt, deed)


def ember(prompt: str) -> Act:
    """Say where the review stands, and what was cut off. A person's also ends a BANK."""

    def deed(turn: Turn) -> str:
        review = turn.review
        reply = f"{review.id} is in {review.phase.title()}, round {review.round}."
        if review.banked and turn.actor.track is Track.HUMAN:
            turn.record(Banked(review=review.id, banked=False))
        elif review.banked:
            reply += " It is banked."
        cut = [e.label for e in review.log if e.reply is None and e.verb is not Verb.EMBER]
        return f"{reply} Asked but not done: {', '.join(cut[-5:])}." if cut else reply

    return Act(Verb.EMBER, "ember", prompt, deed, for_machines=True, before_seed=True)


def _move(turn: Turn, phase: Phase) -> None:
    turn.record(Moved(review=turn.review.id, phase=phase, round=turn.review.round))
