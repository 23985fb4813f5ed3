"""`review.*`: the reviewer's side of a review that a person has admitted this mission to."""

from typing import Annotated, Literal

from pydantic import Field

from fractal_librarian.base.toml import InputError
from fractal_librarian.broker.call import Call
from fractal_librarian.broker.declaration import capability
from fractal_librarian.broker.replies import Done, Invalid, Step
from fractal_librarian.capabilities.reason import AnyCase
from fractal_librarian.evals.forge.marks import LONGEST_TEXT
from fractal_librarian.evals.review import assessing, log, phases
from fractal_librarian.evals.review.facts import Phase, Verb
from fractal_librarian.evals.review.log import Act, Actor, Outcome
from fractal_librarian.evals.review.reviews import Review
from fractal_librarian.evals.review.scales import Stage, Track
from fractal_librarian.journal import Json
from fractal_librarian.lease.facts import Effect

Text = Annotated[str, Field(max_length=LONGEST_TEXT)]
Name = Annotated[str, Field(max_length=40)]
Which = Annotated[Name, Field(description="Needed only if you are admitted to several reviews.")]
Word = Annotated[Literal["OK", "KO", "OKO", "MIS", "HELD", "BREACH"], AnyCase]

_LATEST = 5


@capability("review.ember", effect=Effect.READ, keywords="claim start resume state show")
def ember(call: Call, review: Which = "") -> Done[Json]:
    """See where your review of a claim stands. Start here, and again after any interruption."""
    outcome, actor = _perform(call, review, phases.ember("")), Actor.machine(call.mission)
    seen = _seen(outcome.review) if actor.may_see(outcome.review) else {}
    return _told(call, outcome, {"sheets": len(outcome.review.sheets), **seen})


@capability("review.sheet", effect=Effect.READ, keywords="wisdom background")
def sheet(call: Call, number: Annotated[int, Field(ge=1)] = 1, review: Which = "") -> Done[Json]:
    """Read one of a review's reference sheets. Read them in order, repeats too."""
    try:
        with call.broker.journal.reading() as reader:
            found = log.reach(reader, review, Actor.machine(call.mission))
    except InputError as error:
        raise _refused(error) from error
    if number > len(found.sheets):
        raise _refused(InputError(f"The review has {len(found.sheets)} sheets."))
    chosen = found.sheets[number - 1]
    more = Step("Next", "review.sheet", {"number": number + 1, "review": found.id})
    after = more if number < len(found.sheets) else _advice(call, found)
    return Done({"name": chosen.name, "text": chosen.text}, after)


@capability("review.seed", effect=Effect.READ, keywords="blind predict")
def seed(call: Call, expectations: Text, review: Which = "") -> Done[Json]:
    """Record what you expect of a claim, and where it may fail. Only then is it shown to you."""
    outcome = _perform(call, review, phases.seed(expectations))
    return _told(call, outcome, _seen(outcome.review))


@capability("review.heat", effect=Effect.READ, keywords="feed suggest wording")
def heat(call: Call, note: Text, review: Which = "") -> Done[Json]:
    """Help a claim under review along with a note. This opens Feed, or goes back to it."""
    return _told(call, _perform(call, review, phases.heat(note)))


@capability("review.assess", effect=Effect.READ, keywords="stayc propose dissent maturity")
def assess(
    call: Call, stage: Annotated[Stage, AnyCase], reason: Text, review: Which = ""
) -> Done[Json]:
    """Propose a claim's stage, or dissent from it. Only a person moves the claim.

    MM mock-up, NN not working yet, OO works oddly, PP being proved, QQ under attack,
    RR in broad review, SS stable, JJ jammed, KK killed.
    """
    return _told(call, _perform(call, review, assessing.assess(stage, reason)))


@capability("review.temper", effect=Effect.READ, keywords="grow ready")
def temper(call: Call, reason: Text = "", review: Which = "") -> Done[Json]:
    """Agree that a claim is ready to be tested. Grow opens when a person agrees too."""
    return _told(call, _perform(call, review, phases.temper(reason)))


@capability("review.test", effect=Effect.READ, keywords="okscale attack counterexample")
def trial(
    call: Call,
    verdict: Word,
    text: Text,
    blocker: Text = "",
    corrects: Name = "",
    review: Which = "",
) -> Done[Json]:
    """Record one test of a claim under review: what you tried, and what came of it.

    OK: it held. KO: it broke. OKO: undetermined, so give blocker. MIS: an earlier test was a
    mistake, so give its id in corrects.
    """
    act = assessing.trial(verdict, text, blocker=blocker, corrects=corrects)
    return _told(call, _perform(call, review, act))


@capability("review.defend", effect=Effect.READ, keywords="rebut objection")
def defend(call: Call, test: Name, text: Text, review: Which = "") -> Done[Json]:
    """Defend a claim under review against a KO, named by its id."""
    return _told(call, _perform(call, review, assessing.defend(test, text)))


def _perform(call: Call, review: str, act: Act) -> Outcome:
    try:
        return log.perform(call.broker.journal, review, Actor.machine(call.mission), act)
    except InputError as error:
        raise _refused(error) from error


def _refused(error: InputError) -> Invalid:
    return Invalid("review_refused", str(error), "Do as the message says, or tell the person.")


def _told(call: Call, outcome: Outcome, more: Json | None = None) -> Done[Json]:
    review = outcome.review
    result = {"review": review.id, "phase": review.phase, "reply": outcome.reply, **(more or {})}
    if review.sheets and not review.seeded(call.mission.id):
        return Done(result, Step("Read first", "review.sheet", {"number": 1, "review": review.id}))
    return Done(result, _advice(call, review))


def _seen(review: Review) -> Json:
    """All that is withheld until the reviewer's Seed entry. A title often gives a claim away."""
    said = [entry for entry in review.log if entry.verb is not Verb.EMBER][-_LATEST:]
    told: Json = {"title": review.title}
    if claim := review.claim:
        told |= {
            "claim": claim.text,
            "version": claim.version,
            "stage": claim.stage,
            "dissent": [one.vvn for one in claim.dissent],
            "tests": [str(test)[:300] for test in claim.tests[-_LATEST:]],
        }
    return told | {"latest": [f"{e.by}, {e.act[:40]}: {e.prompt[:200]}" for e in said]}


def _advice(call: Call, review: Review) -> str:
    claim = review.claim
    if not review.seeded(call.mission.id) and not review.banked:
        return "Invoke review.seed with your expectations."
    if review.banked or claim is None or review.phase is Phase.REAP:
        return "Wait for the person. Then invoke review.ember."
    if review.phase is Phase.SEED:
        return "Invoke review.heat with a note that helps the claim."
    if review.phase is Phase.GROW and claim.stage.works:
        return "Record each test with review.test. Then invoke review.assess."
    own = [one.version for one in claim.assessments if one.mission == call.mission.id]
    if claim.version not in own:
        return "Invoke review.assess with the stage that you think right."
    if claim.stage.works and Track.MACHINE not in review.agreed:
        return "If it is ready to be tested, invoke review.temper."
    return "Wait for the person. Then invoke review.ember."
