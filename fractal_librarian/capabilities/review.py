"""`review.*`: act as a reviewer, in a review that a person has admitted this mission to."""

from typing import Annotated, Literal

from pydantic import Field

from fractal_librarian.base.errors import InputError
from fractal_librarian.broker.call import Call
from fractal_librarian.broker.capability import capability
from fractal_librarian.broker.replies import Done, Invalid, Step
from fractal_librarian.capabilities.reason import AnyCase
from fractal_librarian.evals.forge.ledger_records import LONGEST_TEXT
from fractal_librarian.evals.review import action_log, claim_actions, phases
from fractal_librarian.evals.review.action_log import Participant, ReviewAction, ReviewResult
from fractal_librarian.evals.review.facts import ReviewPhase, ReviewVerb
from fractal_librarian.evals.review.reviews import Review
from fractal_librarian.evals.review.scales import ClaimStage, ReviewTrack
from fractal_librarian.journal import Json
from fractal_librarian.lease.facts import Effect

Text = Annotated[str, Field(max_length=LONGEST_TEXT)]
Name = Annotated[str, Field(max_length=40)]
ReviewId = Annotated[Name, Field(description="Needed only if you are admitted to several reviews.")]
TestVerdict = Annotated[Literal["OK", "KO", "OKO", "MIS", "HELD", "BREACH"], AnyCase]

_LATEST_SHOWN = 5


@capability("review.ember", effect=Effect.READ, keywords="claim start resume state show")
def ember(call: Call, review: ReviewId = "") -> Done[Json]:
    """See the state of your review of a claim. Start here, and again after any interruption."""
    outcome, actor = _perform(call, review, phases.ember("")), Participant.machine(call.mission)
    details = _claim_details(outcome.review) if actor.may_see(outcome.review) else {}
    return _reply(call, outcome, {"sheets": len(outcome.review.sheets), **details})


@capability("review.sheet", effect=Effect.READ, keywords="wisdom background")
def sheet(call: Call, number: Annotated[int, Field(ge=1)] = 1, review: ReviewId = "") -> Done[Json]:
    """Read one of a review's reference sheets. Read all of them in order, even repeats."""
    try:
        with call.journal.reading() as reader:
            found = action_log.find_for(reader, review, Participant.machine(call.mission))
    except InputError as error:
        raise _refused(error) from error
    if number > len(found.sheets):
        raise _refused(InputError(f"The review has {len(found.sheets)} sheets."))
    chosen = found.sheets[number - 1]
    more = Step("Next", "review.sheet", {"number": number + 1, "review": found.id})
    after = more if number < len(found.sheets) else _next_step(call, found)
    return Done({"name": chosen.name, "text": chosen.text}, after)


@capability("review.seed", effect=Effect.READ, keywords="blind predict")
def seed(call: Call, expectations: Text, review: ReviewId = "") -> Done[Json]:
    """Record what you expect of a claim, and where it may fail. You see the claim after this."""
    outcome = _perform(call, review, phases.seed(expectations))
    return _reply(call, outcome, _claim_details(outcome.review))


@capability("review.heat", effect=Effect.READ, keywords="feed suggest wording")
def heat(call: Call, note: Text, review: ReviewId = "") -> Done[Json]:
    """Add a note to improve a claim under review. This opens Feed, or goes back to it."""
    return _reply(call, _perform(call, review, phases.heat(note)))


@capability("review.assess", effect=Effect.READ, keywords="stayc propose dissent maturity")
def assess(
    call: Call, stage: Annotated[ClaimStage, AnyCase], reason: Text, review: ReviewId = ""
) -> Done[Json]:
    """Propose a claim's stage, or dissent from it. Only a person moves the claim.

    MM mock-up, NN not working yet, OO works oddly, PP being proved, QQ under attack,
    RR in broad review, SS stable, JJ jammed, KK killed.
    """
    return _reply(call, _perform(call, review, claim_actions.assess(stage, reason)))


@capability("review.temper", effect=Effect.READ, keywords="grow ready")
def temper(call: Call, reason: Text = "", review: ReviewId = "") -> Done[Json]:
    """Agree that a claim is ready to be tested. Grow opens when a person agrees too."""
    return _reply(call, _perform(call, review, phases.temper(reason)))


@capability("review.test", effect=Effect.READ, keywords="okscale attack counterexample")
def trial(
    call: Call,
    verdict: TestVerdict,
    text: Text,
    blocker: Text = "",
    corrects: Name = "",
    review: ReviewId = "",
) -> Done[Json]:
    """Record one test of a claim under review: what you tried, and what happened.

    OK: it held. KO: it broke. OKO: undetermined, so give blocker. MIS: an earlier test was a
    mistake, so give its id in corrects.
    """
    act = claim_actions.record_test(verdict, text, blocker=blocker, corrects=corrects)
    return _reply(call, _perform(call, review, act))


@capability("review.defend", effect=Effect.READ, keywords="rebut objection")
def defend(call: Call, test: Name, text: Text, review: ReviewId = "") -> Done[Json]:
    """Defend a claim under review against a KO, named by its id."""
    return _reply(call, _perform(call, review, claim_actions.defend(test, text)))


def _perform(call: Call, review: str, act: ReviewAction) -> ReviewResult:
    try:
        return action_log.perform(call.journal, review, Participant.machine(call.mission), act)
    except InputError as error:
        raise _refused(error) from error


def _refused(error: InputError) -> Invalid:
    return Invalid("review_refused", str(error), "Do as the message says, or tell the person.")


def _reply(call: Call, outcome: ReviewResult, more: Json | None = None) -> Done[Json]:
    review = outcome.review
    result = {"review": review.id, "phase": review.phase, "reply": outcome.reply, **(more or {})}
    if review.sheets and not review.seeded(call.mission.id):
        return Done(result, Step("Read first", "review.sheet", {"number": 1, "review": review.id}))
    return Done(result, _next_step(call, review))


def _claim_details(review: Review) -> Json:
    """Return what is hidden until the reviewer's Seed entry.

    This includes the title, which often reveals the claim.
    """
    entries = [entry for entry in review.log if entry.verb is not ReviewVerb.EMBER][-_LATEST_SHOWN:]
    details: Json = {"title": review.title}
    if claim := review.claim:
        details |= {
            "claim": claim.text,
            "version": claim.version,
            "stage": claim.stage,
            "dissent": [one.vvn for one in claim.dissent],
            "tests": [str(test)[:300] for test in claim.tests[-_LATEST_SHOWN:]],
        }
    return details | {"latest": [f"{e.by}, {e.act[:40]}: {e.prompt[:200]}" for e in entries]}


def _next_step(call: Call, review: Review) -> str:
    claim = review.claim
    if not review.seeded(call.mission.id) and not review.banked:
        return "Invoke review.seed with your expectations."
    if review.banked or claim is None or review.phase is ReviewPhase.REAP:
        return "Wait for the person. Then invoke review.ember."
    if review.phase is ReviewPhase.SEED:
        return "Invoke review.heat with a note that helps the claim."
    if review.phase is ReviewPhase.GROW and claim.stage.works:
        return "Record each test with review.test. Then invoke review.assess."
    own = [one.version for one in claim.assessments if one.mission == call.mission.id]
    if claim.version not in own:
        return "Invoke review.assess with the stage that you think is right."
    if claim.stage.works and ReviewTrack.MACHINE not in review.agreed:
        return "If it is ready to be tested, invoke review.temper."
    return "Wait for the person. Then invoke review.ember."
