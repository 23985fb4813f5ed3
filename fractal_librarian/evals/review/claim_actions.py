"""The review actions that state, assess, test and defend a claim."""

from datetime import date

from fractal_librarian.base.errors import InputError
from fractal_librarian.evals.forge.ledger_records import LONGEST_TEXT, valid_text
from fractal_librarian.evals.forge.lessons import LONGEST_LESSON
from fractal_librarian.evals.review import labels
from fractal_librarian.evals.review.action_log import Participant, ReviewAction, ReviewContext
from fractal_librarian.evals.review.claims import Claim, ClaimTest
from fractal_librarian.evals.review.facts import (
    ClaimAssessed,
    ClaimChosen,
    ClaimDefended,
    ClaimStated,
    ClaimTested,
    ReviewPhase,
    ReviewVerb,
)
from fractal_librarian.evals.review.scales import (
    WORKING,
    ClaimStage,
    ClaimTestVerdict,
    ReviewTrack,
    next_stages,
    verdict_of,
)
from fractal_librarian.journal import Json

_PAST_SEED = (ReviewPhase.FEED, ReviewPhase.GROW, ReviewPhase.REAP)


def strike(text: str) -> ReviewAction:
    """State the claim, or its next version. New text never inherits a working stage."""

    def run(context: ReviewContext) -> str:
        context.require_phase(ReviewPhase.FEED, ReviewPhase.SEED)
        claim = context.review.claim
        if claim and claim.stage is ClaimStage.KK:
            raise InputError(f"{claim.id} is killed. Ignite a new review for a new claim.")
        if claim and claim.stage not in (ClaimStage.MM, ClaimStage.NN):
            raise InputError(f"{claim.id} is at {claim.stage}. To revise it, assess it NN first.")
        if claim and claim.lesson:
            words = valid_text("lesson", " ".join(text.split()), LONGEST_LESSON)
        else:
            words = valid_text("claim", text, LONGEST_TEXT)
        name = claim.id if claim else f"C{context.writer.head()[0] + 1}"
        version = claim.version + 1 if claim else 1
        context.record(
            ClaimStated(**context.signature, claim=name, version=version), {"text": words}
        )
        if claim is None:
            context.record(ClaimChosen(review=context.review.id, claim=name))
        return f"{name} v{version} is stated."

    return ReviewAction(ReviewVerb.STRIKE, "strike", text, run)


def assess(stage: ClaimStage, reason: str) -> ReviewAction:
    """Assess the claim. A person's assessment sets its stage, and an agent's is only recorded."""

    def run(context: ReviewContext) -> str:
        context.require_phase(*_PAST_SEED)
        claim, actor = context.claim, context.actor
        if stage not in (allowed := _allowed_stages(claim, actor)):
            demoted = claim.stage is ClaimStage.NN and ClaimStage.OO not in claim.moves
            raise InputError(
                f"{claim.id} cannot go from {claim.stage} to {stage}. "
                f"Choose from {', '.join(allowed)}."
                + (" To advance it again, state a new version with STRIKE." if demoted else "")
            )
        same = [a for a in claim.on(actor.track) if (a.stage, a.version) == (stage, claim.version)]
        vvn = labels.vvn(actor.track, actor.name, stage, claim.version, len(same), 0, date.today())
        body = {"reason": valid_text("reason", reason)}
        context.record(ClaimAssessed(**_claim_fields(context), stage=stage, vvn=vvn), body)
        if actor.track is ReviewTrack.HUMAN:
            return f"{vvn}: {claim.id} is at {stage}, {stage.meaning}."
        return f"{vvn} is recorded. {claim.id} stays at {claim.stage}: only a person moves it."

    return ReviewAction(ReviewVerb.STRIKE, f"assess {stage}", reason, run, for_machines=True)


def record_test(word: str, text: str, *, blocker: str = "", corrects: str = "") -> ReviewAction:
    """Record one test. Only a MIS, which corrects a test, is allowed outside Grow."""

    def run(context: ReviewContext) -> str:
        verdict = verdict_of(word)
        context.require_phase(
            *(_PAST_SEED if verdict is ClaimTestVerdict.MIS else [ReviewPhase.GROW])
        )
        claim = context.claim
        if verdict is not ClaimTestVerdict.MIS and not claim.stage.works:
            raise InputError(f"{claim.id} has demoted to {claim.stage}. HEAT goes back to Feed.")
        if bool(blocker.strip()) != (verdict is ClaimTestVerdict.OKO):
            raise InputError("Give `blocker` with OKO, and only then: what leaves it undetermined.")
        if bool(corrects) != (verdict is ClaimTestVerdict.MIS):
            raise InputError("Give `corrects` with MIS, and only then: the id of the wrong test.")
        wrong = _find_test(claim, corrects) if corrects else None
        if wrong and context.actor.mission and not _by_machine(context, wrong):
            raise InputError(f"{wrong.id} is a person's. Record a test of your own.")
        body = {
            "text": valid_text("test", text),
            "blocker": valid_text("blocker", blocker) if blocker.strip() else "",
        }
        fact = ClaimTested(
            **_claim_fields(context), verdict=verdict, corrects=wrong.id if wrong else None
        )
        return f"T{context.record(fact, body)} is recorded: {verdict} on v{claim.version}."

    notes = {"blocked by": blocker, "corrects": corrects}
    name = f"test {word}" + "".join(f", {key} {note}" for key, note in notes.items() if note)
    return ReviewAction(ReviewVerb.TEMPER, name, text, run, for_machines=True)


def defend(test: str, text: str) -> ReviewAction:
    """Record an answer to a KO test."""

    def run(context: ReviewContext) -> str:
        context.require_phase(*_PAST_SEED)
        attack = _find_test(context.claim, test)
        if attack.verdict is not ClaimTestVerdict.KO:
            raise InputError(f"{attack.id} is {attack.verdict}. Only a KO needs a defence.")
        context.record(
            ClaimDefended(**_claim_fields(context), test=attack.id),
            {"text": valid_text("defence", text)},
        )
        return f"The defence against {attack.id} is recorded."

    return ReviewAction(ReviewVerb.TEMPER, f"defend {test}", text, run, for_machines=True)


def _allowed_stages(claim: Claim, actor: Participant) -> list[ClaimStage]:
    """An agent may also choose a lower stage, or continue from its own last assessment."""
    found = {claim.stage, *claim.moves}
    if actor.track is ReviewTrack.MACHINE:
        own = [a.stage for a in claim.assessments if a.mission == actor.mission] or [ClaimStage.MM]
        lower = WORKING[: WORKING.index(claim.stage)] if claim.stage.works else ()
        found |= {own[-1], *next_stages(own[-1]), *lower}
    return [stage for stage in ClaimStage if stage in found]


def _claim_fields(context: ReviewContext) -> Json:
    return context.signature | {"claim": context.claim.id, "version": context.claim.version}


def _find_test(claim: Claim, name: str) -> ClaimTest:
    for test in claim.tests:
        if test.id == name.strip().upper():
            return test
    known = ", ".join(test.id for test in claim.tests[-20:]) or "none"
    raise InputError(f"{claim.id} has no test {name[:40]!r}. Its tests: {known}.")


def _by_machine(context: ReviewContext, test: ClaimTest) -> bool:
    entry = context.writer.entry(test.seq)
    return entry is not None and dict(entry.fact).get("track") is ReviewTrack.MACHINE
