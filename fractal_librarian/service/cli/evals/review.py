"""`librarian review`: a person's side of a review. Agents use the review.* capabilities."""

from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from fractal_librarian.evals.review import action_log, claim_actions, phases, reviews, sheets
from fractal_librarian.evals.review.action_log import Participant, ReviewAction
from fractal_librarian.evals.review.reviews import Review
from fractal_librarian.evals.review.scales import ClaimStage
from fractal_librarian.journal import Json
from fractal_librarian.service.cli.output import AsJson, print_json, print_table, say, say_document
from fractal_librarian.service.wiring import open_journal

app = App("review")
By = Annotated[str, Parameter(help="Your name, for the log and for VVNs.")]
Note = Annotated[str, Parameter(help="Logged word for word.")]

_DEFAULT_NAME = "operator"


@app.command(sort_key=0)
def ignite(
    title: str,
    /,
    *,
    lesson: str | None = None,
    wb: Path | None = None,
    by: By = _DEFAULT_NAME,
    as_json: AsJson = False,
) -> None:
    """Open a review, in Seed.

    Args:
        lesson: The lesson to review, such as L12. Without it, state a claim with `strike`.
        wb: A folder of reference sheets. By default ./wb, if it exists.
    """
    loaded = sheets.load(wb or Path("wb")) if wb or Path("wb").is_dir() else ()
    made = phases.ignite(
        open_journal(), Participant.person(by), title, lesson=lesson, sheets=loaded
    )
    if as_json:
        print_json({"review": made.review.id})
    else:
        say_document(made.reply)


@app.command(sort_key=1)
def admit(review: str, mission: str, /, *, by: By = _DEFAULT_NAME, as_json: AsJson = False) -> None:
    """Let a mission take part as a reviewer. Its lease must allow review.* too."""
    _perform(review, phases.admit(mission), by, as_json)


@app.command(sort_key=2)
def heat(
    review: str, note: Note = "", /, *, by: By = _DEFAULT_NAME, as_json: AsJson = False
) -> None:
    """Open Feed, go back to it, or add a note to it."""
    _perform(review, phases.heat(note), by, as_json)


@app.command(sort_key=3)
def strike(review: str, text: str, /, *, by: By = _DEFAULT_NAME, as_json: AsJson = False) -> None:
    """State the claim, or its next version."""
    _perform(review, claim_actions.strike(text), by, as_json)


@app.command(sort_key=4)
def assess(
    review: str,
    stage: ClaimStage,
    reason: str,
    /,
    *,
    by: By = _DEFAULT_NAME,
    as_json: AsJson = False,
) -> None:
    """Move the claim to a stage of StayC, the maturity scale."""
    _perform(review, claim_actions.assess(stage, reason), by, as_json)


@app.command(sort_key=5)
def temper(
    review: str, note: Note = "", /, *, by: By = _DEFAULT_NAME, as_json: AsJson = False
) -> None:
    """Agree to open Grow. The reviewer must agree too."""
    _perform(review, phases.temper(note), by, as_json)


@app.command(name="test", sort_key=6)
def record_test(
    review: str,
    verdict: str,
    text: str,
    /,
    *,
    blocker: str = "",
    corrects: str = "",
    by: By = _DEFAULT_NAME,
    as_json: AsJson = False,
) -> None:
    """Record one test of the claim.

    Args:
        verdict: OK (or HELD), KO (or BREACH), OKO or MIS.
        text: What was tried, and the result.
        blocker: With OKO: what leaves it undetermined.
        corrects: With MIS: the test that was a mistake, such as T41.
    """
    _perform(
        review,
        claim_actions.record_test(verdict, text, blocker=blocker, corrects=corrects),
        by,
        as_json,
    )


@app.command(sort_key=7)
def defend(
    review: str, test: str, text: str, /, *, by: By = _DEFAULT_NAME, as_json: AsJson = False
) -> None:
    """Defend the claim against a KO test, such as T41."""
    _perform(review, claim_actions.defend(test, text), by, as_json)


@app.command(sort_key=8)
def quench(
    review: str, note: Note = "", /, *, by: By = _DEFAULT_NAME, as_json: AsJson = False
) -> None:
    """Open Reap, and see the drafted con, pro and open entries."""
    after = _perform(review, phases.quench(note), by, as_json)
    if not as_json:
        _print_drafts(after)


@app.command(sort_key=9)
def publish(review: str, /, *drafts: str, by: By = _DEFAULT_NAME, as_json: AsJson = False) -> None:
    """Pick the drafts to publish, such as con-T41."""
    _perform(review, phases.publish(drafts), by, as_json)


@app.command(name="round", sort_key=10)
def next_round(
    review: str, note: Note = "", /, *, by: By = _DEFAULT_NAME, as_json: AsJson = False
) -> None:
    """Begin the next round, in Feed."""
    _perform(review, phases.next_round(note), by, as_json)


@app.command(sort_key=11)
def bank(
    review: str, note: Note = "", /, *, by: By = _DEFAULT_NAME, as_json: AsJson = False
) -> None:
    """Pause the review. It accepts no other action until you run `ember`."""
    _perform(review, phases.bank(note), by, as_json)


@app.command(sort_key=12)
def ember(
    review: str, note: Note = "", /, *, by: By = _DEFAULT_NAME, as_json: AsJson = False
) -> None:
    """Resume a paused or interrupted review, and show its current state."""
    after = _perform(review, phases.ember(note), by, as_json)
    if not as_json:
        say()
        _print_review(after)


@app.command(sort_key=13)
def show(review: str, /, *, as_json: AsJson = False) -> None:
    """Show a review, with its claim's two tracks and tests. Logs nothing."""
    if as_json:
        print_json(_full_json(_read(review)))
    else:
        _print_review(_read(review))


@app.command(name="list", sort_key=14)
def list_reviews(*, as_json: AsJson = False) -> None:
    """List the reviews."""
    with open_journal().reading() as reader:
        rows = [_summary_json(reviews.find(reader, name)) for name in reviews.ids(reader)]
    if as_json:
        print_json({"reviews": rows})
    elif rows:
        columns = ("review", "phase", "claim", "stage", "divergent", "banked", "title")
        cells = ([("yes" if row[c] is True else row[c] or "") for c in columns] for row in rows)
        print_table([column.title() for column in columns], cells)
    else:
        say("There are no reviews. `librarian review ignite TITLE` opens one.")


@app.command(sort_key=15)
def export(review: str, /) -> None:
    """Print a review and its whole log as Markdown."""
    from fractal_librarian.evals.review import markdown

    say_document(markdown.render(_read(review)).rstrip("\n"))


def _summary_json(review: Review) -> Json:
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


def _full_json(review: Review) -> Json:
    fields = review.model_dump(mode="json", include={"reviewers", "seeds", "agreed", "log"})
    if review.claim:
        fields |= review.claim.model_dump(mode="json", exclude={"id", "reviews"})
    fields["sheets"] = [sheet.model_dump(exclude={"text"}) for sheet in review.sheets]
    drafts = [draft.model_dump() for draft in review.drafts]
    return _summary_json(review) | fields | {"drafts": drafts}


def _print_review(review: Review) -> None:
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
    _print_drafts(review)


def _print_drafts(review: Review) -> None:
    for draft in review.drafts:
        say(f"{draft.id} ({'published' if draft.published else 'draft'}): {draft.text}")


def _read(review: str) -> Review:
    with open_journal().reading() as reader:
        return reviews.find(reader, review)


def _perform(review: str, act: ReviewAction, by: str, as_json: bool) -> Review:
    outcome = action_log.perform(open_journal(), review, Participant.person(by), act)
    if as_json:
        print_json({"label": outcome.label, "reply": outcome.reply} | _full_json(outcome.review))
    else:
        say_document(outcome.reply)
    return outcome.review
