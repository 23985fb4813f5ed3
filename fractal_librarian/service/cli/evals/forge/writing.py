"""The commands that add to the ledger: ratings, awards, lessons and transfer checks."""

from typing import Annotated

from cyclopts import Parameter

from fractal_librarian.evals import transfer
from fractal_librarian.evals.forge import (
    awards,
    lessons,
    ratings,
)
from fractal_librarian.evals.forge.facts import Detector, Transfer
from fractal_librarian.evals.rating_scale import Dimension, coordinate_of
from fractal_librarian.journal import Value
from fractal_librarian.service.cli.evals.forge.reading import viewer
from fractal_librarian.service.cli.output import AsJson, CommandError, print_json, say
from fractal_librarian.service.wiring import open_journal

Receipts = Annotated[
    tuple[str, ...],
    Parameter(name="--receipt", help="A receipt from this mission, as evidence. May be repeated."),
]
By = Annotated[str, Parameter(help="The mentor's name.")]


def rate(
    mission: str,
    /,
    *,
    dimension: Dimension,
    reason: str,
    metal: str | None = None,
    quarter: int | None = None,
    not_observed: bool = False,
    receipts: Receipts = (),
    provisional: bool = False,
    by: Annotated[str | None, Parameter(help="Your name. Each mentor's rating stands.")] = None,
    as_json: AsJson = False,
) -> None:
    """Rate an attempt in one dimension.

    Rating again revises your own rating, and the old one is kept.

    Args:
        reason: Why this coordinate; for a revision, why it changed.
        metal: tin, copper, silver or gold.
        quarter: 1, 2, 3, or 4 for full.
        not_observed: The mission did not exercise this dimension.
        provisional: More evidence is expected.
    """
    if bool(metal) == not_observed:
        raise CommandError("Give --metal with --quarter, or --not-observed: one of the two.")
    cell = ratings.rate(
        open_journal(),
        mission,
        dimension,
        coordinate_of(metal, quarter),
        reason=reason,
        receipts=receipts,
        provisional=provisional,
        by="mentor" if by is None else by,
        role=viewer(by).role,
    )
    was = f", revised from {cell.mentor.earlier[-1]}" if cell.mentor.earlier else ""
    own = f"The agent gave itself {cell.agent}." if cell.agent.current else "No self-rating yet."
    others = "".join(f" {rating.by} gave {rating}." for rating in cell.standing[1:])
    _report(cell, f"{dimension.label}: {cell.mentor}{was}. {own}{others}", as_json)


def star(
    mission: str,
    /,
    *,
    behaviour: Annotated[str, Parameter(alias="--behavior")],
    receipts: Receipts = (),
    by: By = "mentor",
    as_json: AsJson = False,
) -> None:
    """Give a gold star for a named behaviour.

    Args:
        behaviour: What the agent did that it should do again.
    """
    given = awards.star(open_journal(), mission, behaviour, receipts=receipts, by=by)
    _report(given, f"Gold star for {given.mission}: {given.behaviour}", as_json)


def phoenix(
    mission: str,
    /,
    *,
    failure: str,
    improvement: str,
    receipts: Receipts = (),
    by: By = "mentor",
    as_json: AsJson = False,
) -> None:
    """Link a failure to the improvement that it led to.

    This award is called Phoenix Gold. It changes no rating.

    Args:
        failure: What went wrong, as the receipts show.
        improvement: The lasting improvement that it led to.
    """
    event = awards.phoenix(
        open_journal(), mission, failure=failure, improvement=improvement, receipts=receipts, by=by
    )
    _report(event, f"Phoenix Gold for {event.mission}. No rating has changed.", as_json)


def lesson(
    mission: str,
    text: str,
    *,
    dimension: Dimension | None = None,
    targets: Detector | None = None,
    receipts: Receipts = (),
    by: By = "mentor",
    as_json: AsJson = False,
) -> None:
    """Write a lesson for later missions in this mission's series.

    Args:
        text: At most 300 characters.
        targets: The detector whose findings the lesson should change. `forge transfer` reads it.
    """
    made = lessons.write(
        open_journal(),
        mission,
        text,
        receipts=receipts,
        dimension=dimension,
        targets=targets,
        by=by,
    )
    _report(made, f"{made.id} is written, for later missions of {made.series}.", as_json)


def check_transfer(
    mission: str,
    /,
    *,
    lesson: str | None = None,
    outcome: Transfer | None = None,
    reason: str = "",
    receipts: Receipts = (),
    by: By = "mentor",
    as_json: AsJson = False,
) -> None:
    """Record whether a lesson was applied in this mission.

    Args:
        lesson: By default, the one that the mission was shown.
        outcome: Leave it out to see what the journal proposes and rules out.
    """
    journal = open_journal()
    if outcome:
        made = transfer.check(
            journal, mission, lesson, outcome, reason=reason, receipts=receipts, by=by
        )
        _report(made, f"{made.lesson} in {made.mission}: {outcome.label}.", as_json)
        return
    with journal.reading() as reader:
        found = transfer.options(reader, mission, lesson)
    if as_json:
        print_json({**vars(found), "lesson": found.lesson.id, "possible": found.possible})
        return
    say(f"{found.lesson.id}: {found.lesson.text}", found.because)
    basis = "Suggested" if found.detected else "If the agent did as it says"
    cited = f" [{' '.join(found.receipts)}]" if found.receipts else ""
    say(f"{basis}: {found.proposed}{cited}. Possible: {', '.join(found.possible)}.")
    say("Nothing is recorded until you give --outcome, --reason and --receipt.")


def retire(lesson: str, /, *, by: By = "mentor", as_json: AsJson = False) -> None:
    """Stop showing a lesson.

    The next attempt can then apply it unaided.
    """
    retired = lessons.retire(open_journal(), lesson, by=by)
    _report(
        retired,
        f"{retired.id} will no longer be shown. Its transfer can still be checked.",
        as_json,
    )


def _report(made: Value, words: str, as_json: bool) -> None:
    if as_json:
        print_json(made.model_dump(mode="json"))
    else:
        say(words)
