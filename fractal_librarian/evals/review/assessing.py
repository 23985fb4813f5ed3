"""The acts upon a claim itself: stating, assessing, testing and defending it."""

from datetime import date

from fractal_librarian.base.toml import InputError
from fractal_librarian.evals.forge.lessons import LONGEST_LESSON
from fractal_librarian.evals.forge.marks import LONGEST_TEXT, written
from fractal_librarian.evals.review import facts
from fractal_librarian.evals.review.claims import Claim, Trial
from fractal_librarian.evals.review.facts import (
    Assessed,
    Defended,
    Phase,
    Stated,
    Taken,
    Tested,
    Verb,
)
from fractal_librarian.evals.review.log import Act, Actor, Turn
from fractal_librarian.evals.review.scales import WORKING, Stage, Track, Verdict, moves, verdict_of
from fractal_librarian.journal import Json

_PAST_SEED = (Phase.FEED, Phase.GROW, Phase.REAP)


def strike(text: str) -> Act:
    """State the claim, or its next version. New words never inherit a stage that old ones won."""

    def deed(turn: Turn) -> str:
        turn.only_in(Phase.FEED, Phase.SEED)
        claim = turn.review.claim
        if claim and claim.stage is Stage.KK:
            raise InputError(f"{claim.id} is killed. Ignite a new review for a new claim.")
        if claim and claim.stage not in (Stage.MM, Stage.NN):
            raise InputError(f"{claim.id} is at {claim.stage}. To revise it, assess it NN first.")
        if claim and claim.lesson:
            words = written("lesson", " ".join(text.split()), LONGEST_LESSON)
        else:
            words = written("claim", text, LONGEST_TEXT)
        name = claim.id if claim else f"C{turn.writer.head()[0] + 1}"
        version = claim.version + 1 if claim else 1
        turn.record(Stated(**turn.signature, claim=name, version=version), {"text": words})
        if claim is None:
            turn.record(Taken(review=turn.review.id, claim=name))
        return f"{name} v{version} is stated."

    return Act(Verb.STRIKE, "strike", text, deed)


def assess(stage: Stage, reason: str) -> Act:
    """A person's assessment moves the claim. A machine's stands beside it."""

    def deed(turn: Turn) -> str:
        turn.only_in(*_PAST_SEED)
        claim, actor = turn.claim, turn.actor
        if stage not in (open_to := _open_to(claim, actor)):
            fallen = claim.stage is Stage.NN and Stage.OO not in claim.moves
            raise InputError(
                f"{claim.id} cannot go from {claim.stage} to {stage}. "
                f"Choose from {', '.join(open_to)}."
                + (" To rise again it needs a new version, from STRIKE." if fallen else "")
            )
        same = [a for a in claim.on(actor.track) if (a.stage, a.version) == (stage, claim.version)]
        vvn = facts.vvn(actor.track, actor.name, stage, claim.version, len(same), 0, date.today())
        body = {"reason": written("reason", reason)}
        turn.record(Assessed(**_about(turn), stage=stage, vvn=vvn), body)
        if actor.track is Track.HUMAN:
            return f"{vvn}: {claim.id} is at {stage}, {stage.meaning}."
        return f"{vvn} is recorded. {claim.id} stays at {claim.stage}: only a person moves it."

    return Act(Verb.STRIKE, f"assess {stage}", reason, deed, for_machines=True)


def trial(word: str, text: str, *, blocker: str = "", corrects: str = "") -> Act:
    """Record one test. A mistake may be owned outside Grow too."""

    def deed(turn: Turn) -> str:
        verdict = verdict_of(word)
        turn.only_in(*(_PAST_SEED if verdict is Verdict.MIS else [Phase.GROW]))
        claim = turn.claim
        if verdict is not Verdict.MIS and not claim.stage.works:
            raise InputError(f"{claim.id} has fallen to {claim.stage}. HEAT goes back to Feed.")
        if bool(blocker.strip()) != (verdict is Verdict.OKO):
            raise InputError("Give `blocker` with OKO, and only then: what leaves it undetermined.")
        if bool(corrects) != (verdict is Verdict.MIS):
            raise InputError("Give `corrects` with MIS, and only then: the id of the wrong test.")
        wrong = _test(claim, corrects) if corrects else None
        if wrong and turn.actor.mission and not _by_machine(turn, wrong):
            raise InputError(f"{wrong.id} is a person's. Record a test of your own.")
        body = {
            "text": written("test", text),
            "blocker": written("blocker", blocker) if blocker.strip() else "",
        }
        fact = Tested(**_about(turn), verdict=verdict, corrects=wrong.id if wrong else None)
        return f"T{turn.record(fact, body)} is recorded: {verdict} on v{claim.version}."

    notes = {"blocked by": blocker, "corrects": corrects}
    name = f"test {word}" + "".join(f", {key} {note}" for key, note in notes.items() if note)
    return Act(Verb.TEMPER, name, text, deed, for_machines=True)


def defend(test: str, text: str) -> Act:
    def deed(turn: Turn) -> str:
        turn.only_in(*_PAST_SEED)
        attack = _test(turn.claim, test)
        if attack.verdict is not Verdict.KO:
            raise InputError(f"{attack.id} is {attack.verdict}. Only a KO needs a defence.")
        turn.record(Defended(**_about(turn), test=attack.id), {"text": written("defence", text)})
        return f"The defence against {attack.id} is recorded."

    return Act(Verb.TEMPER, f"defend {test}", text, deed, for_machines=True)


def _open_to(claim: Claim, actor: Actor) -> list[Stage]:
    """A machine may also hold a claim lower, or go on along its own track."""
    found = {claim.stage, *claim.moves}
    if actor.track is Track.MACHINE:
        own = [a.stage for a in claim.assessments if a.mission == actor.mission] or [Stage.MM]
        lower = WORKING[: WORKING.index(claim.stage)] if claim.stage.works else ()
        found |= {own[-1], *moves(own[-1]), *lower}
    return [stage for stage in Stage if stage in found]


def _about(turn: Turn) -> Json:
    return turn.signature | {"claim": turn.claim.id, "version": turn.claim.version}


def _test(claim: Claim, name: str) -> Trial:
    for test in claim.tests:
        if test.id == name.strip().upper():
            return test
    known = ", ".join(test.id for test in claim.tests[-20:]) or "none"
    raise InputError(f"{claim.id} has no test {name[:40]!r}. Its tests: {known}.")


def _by_machine(turn: Turn, test: Trial) -> bool:
    entry = turn.writer.entry(test.seq)
    return entry is not None and dict(entry.fact).get("track") is Track.MACHINE
