"""A person's steps in a review, as data, for the console and the admin API."""

from collections.abc import Callable
from enum import StrEnum

from fractal_librarian.base.errors import InputError
from fractal_librarian.evals.review import claim_actions, phases
from fractal_librarian.evals.review.action_log import ReviewAction
from fractal_librarian.evals.review.facts import ReviewPhase
from fractal_librarian.evals.review.reviews import Review
from fractal_librarian.evals.review.scales import ClaimStage, ClaimTestVerdict, ReviewTrack
from fractal_librarian.journal import Value


class ReviewStep(StrEnum):
    """Each is named after its `librarian review` command."""

    HEAT = "heat"
    ASSESS = "assess"
    STRIKE = "strike"
    TEMPER = "temper"
    TEST = "test"
    DEFEND = "defend"
    PUBLISH = "publish"
    QUENCH = "quench"
    ROUND = "round"
    ADMIT = "admit"
    BANK = "bank"
    EMBER = "ember"


class StepFields(Value):
    """Each step reads only the fields that its command takes."""

    text: str = ""
    """The note, wording, reason, test or defence."""
    mission: str = ""
    stage: str = ""
    verdict: str = ""
    blocker: str = ""
    corrects: str = ""
    test: str = ""
    drafts: tuple[str, ...] = ()


def _assess(given: StepFields) -> ReviewAction:
    if given.stage.upper() not in list(ClaimStage):
        raise InputError(f"Choose the stage: {', '.join(ClaimStage)}.")
    return claim_actions.assess(ClaimStage(given.stage.upper()), given.text)


ACTIONS: dict[ReviewStep, Callable[[StepFields], ReviewAction]] = {
    ReviewStep.HEAT: lambda given: phases.heat(given.text),
    ReviewStep.ASSESS: _assess,
    ReviewStep.STRIKE: lambda given: claim_actions.strike(given.text),
    ReviewStep.TEMPER: lambda given: phases.temper(given.text),
    ReviewStep.TEST: lambda given: claim_actions.record_test(
        given.verdict, given.text, blocker=given.blocker, corrects=given.corrects
    ),
    ReviewStep.DEFEND: lambda given: claim_actions.defend(given.test, given.text),
    ReviewStep.PUBLISH: lambda given: phases.publish(given.drafts),
    ReviewStep.QUENCH: lambda given: phases.quench(given.text),
    ReviewStep.ROUND: lambda given: phases.next_round(given.text),
    ReviewStep.ADMIT: lambda given: phases.admit(given.mission),
    ReviewStep.BANK: lambda given: phases.bank(given.text),
    ReviewStep.EMBER: lambda given: phases.ember(given.text),
}


def offered(review: Review) -> list[ReviewStep]:
    """Return the steps that make sense now. Each action still checks its own rules."""
    if review.banked:
        return [ReviewStep.EMBER]
    claim, phase = review.claim, review.phase
    stage = claim.stage if claim else ClaimStage.MM
    tests = claim.tests if claim else ()
    past_seed = claim is not None and phase is not ReviewPhase.SEED
    can_agree = bool(review.reviewers) and ReviewTrack.HUMAN not in review.agreed
    applies = {
        ReviewStep.HEAT: phase in (ReviewPhase.SEED, ReviewPhase.GROW),
        ReviewStep.ASSESS: past_seed and stage is not ClaimStage.KK,
        ReviewStep.STRIKE: phase in (ReviewPhase.SEED, ReviewPhase.FEED)
        and stage in (ClaimStage.MM, ClaimStage.NN),
        ReviewStep.TEMPER: phase is ReviewPhase.FEED and stage.works and can_agree,
        ReviewStep.TEST: phase is ReviewPhase.GROW and stage.works,
        ReviewStep.DEFEND: past_seed and any(t.verdict is ClaimTestVerdict.KO for t in tests),
        ReviewStep.PUBLISH: any(not draft.published for draft in review.drafts),
        ReviewStep.QUENCH: past_seed and phase is not ReviewPhase.REAP,
        ReviewStep.ROUND: past_seed,
        ReviewStep.ADMIT: True,
        ReviewStep.BANK: True,
    }
    return [step for step, sensible in applies.items() if sensible]
