"""`librarian forge ...`.

`librarian forge card`.

The `librarian forge` commands that add to the ledger.

The `librarian forge` commands that read: as a mentor sees it, or whole in an export.
"""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from fractal_librarian.evals.forge import awards, lessons, ratings
from fractal_librarian.evals.forge import export as document
from fractal_librarian.evals.forge import export as examples
from fractal_librarian.evals.forge import transfer as transfers
from fractal_librarian.evals.forge.attempts import Attempt, Grid, attempt, grids, in_order
from fractal_librarian.evals.forge.evidence_card import Card, card_of
from fractal_librarian.evals.forge.facts import Transfer
from fractal_librarian.evals.forge.ratings import Cell, Rating, Side, Viewer
from fractal_librarian.evals.forge.scale import Dimension, coordinate_of
from fractal_librarian.evals.review import claims
from fractal_librarian.journal import Value, to_json
from fractal_librarian.lease import operator_actions
from fractal_librarian.service.cli.output import AsJson, Failure, print_json, print_table, say
from fractal_librarian.service.wiring import open_journal

_RECEIPTS_SHOWN = 10


def card(mission: str, /, *, as_json: AsJson = False) -> None:
    """Show an attempt's evidence card: the journal's facts, beside the agent's account."""
    with open_journal().reading() as reader:
        found = card_of(reader, mission)
    if as_json:
        print_json(found.model_dump(mode="json"))
    else:
        say(*_lines(found))


def _lines(card: Card) -> Iterator[str]:
    given = card.conditions
    yield f"{card.mission} ({card.state})"
    if not given.witnessed:
        yield "Imported: its calls were reported, not witnessed."
    yield from ("", "Conditions")
    for label in ("pupil", "model", "difficulty", "series"):
        yield _line(label, getattr(given, label) or "not stated")
    yield from (_line("authority", term) for term in given.authority)
    yield _line("tools", ", ".join(given.tools) or "none")
    yield from (_line("fault", f"{f.kind}: {f.what}", f.receipts) for f in given.faults)
    for section in card.sections:
        yield from ("", section.heading.capitalize())
        yield from (_line("journal", item.text, item.receipts) for item in section.journal)
        if not section.journal:
            yield _line("journal", "nothing")
        if section.account:
            yield _line("agent", section.account.text, section.account.receipts)
        yield from (_line("DISAGREES", text) for text in section.disagreements)
    if card.summary:
        yield from ("", "Summary at completion")
        yield _line("agent", card.summary.text, card.summary.receipts)
        yield from (_line("DISAGREES", text) for text in card.summary_disagreements)
    yield ""
    yield "Findings (evidence, not ratings)" if card.findings else "No detector found anything."
    yield from (_line(f"{f.detector}:", f.what, f.receipts) for f in card.findings)
    if card.left_out:
        yield from ("", "Left out")
        yield from (f"  {sentence}" for sentence in card.left_out)


def _line(label: str, text: str, receipts: Iterable[str] = ()) -> str:
    """One line, so that an agent's text cannot pass for the journal's."""
    cited = " ".join(list(receipts)[-_RECEIPTS_SHOWN:])
    return f"  {label:<11} {' '.join(text.split())}" + (f" [{cited}]" if cited else "")


Receipts = Annotated[
    tuple[str, ...],
    Parameter(name="--receipt", help="A receipt of this mission that shows it. May be repeated."),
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
    by: By = "mentor",
    as_json: AsJson = False,
) -> None:
    """Give the mentor's coordinate. To rate again is to revise, and the old rating stays.

    Args:
        reason: Why this coordinate; for a revision, why it changed.
        metal: tin, copper, silver or gold.
        quarter: 1, 2, 3, or 4 for full.
        not_observed: The mission did not exercise this dimension.
        provisional: More evidence is expected.
    """
    if bool(metal) == not_observed:
        raise Failure("Give --metal with --quarter, or --not-observed: one of the two.")
    cell = ratings.rate(
        open_journal(),
        mission,
        dimension,
        coordinate_of(metal, quarter),
        reason=reason,
        receipts=receipts,
        provisional=provisional,
        by=by,
    )
    was = f", revised from {cell.mentor.earlier[-1]}" if cell.mentor.earlier else ""
    own = f"The agent gave itself {cell.agent}." if cell.agent.current else "No self-rating yet."
    _report(cell, f"{dimension.label}: {cell.mentor}{was}. {own}", as_json)


def star(
    mission: str,
    /,
    *,
    behaviour: Annotated[str, Parameter(alias="--behavior")],
    receipts: Receipts = (),
    by: By = "mentor",
    as_json: AsJson = False,
) -> None:
    """Give a gold star.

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
    """Record Phoenix Gold. It changes no rating.

    Args:
        failure: What went wrong, as the receipts show.
        improvement: The durable improvement that it led to.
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
    receipts: Receipts = (),
    by: By = "mentor",
    as_json: AsJson = False,
) -> None:
    """Write a lesson for the later missions of this one's series.

    Args:
        text: At most 300 characters.
    """
    made = lessons.write(
        open_journal(), mission, text, receipts=receipts, dimension=dimension, by=by
    )
    _report(made, f"{made.id} is written, for later missions of {made.series}.", as_json)


def retire(lesson: str, /, *, by: By = "mentor", as_json: AsJson = False) -> None:
    """Show a lesson no more, so that the next attempt can apply it unaided."""
    retired = lessons.retire(open_journal(), lesson, by=by)
    _report(retired, f"{retired.id} is shown no more. Its transfer can still be checked.", as_json)


def transfer(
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
    """Record what became of a lesson in this mission.

    Args:
        lesson: By default, the one that the mission was shown.
        outcome: Leave it out to see what the journal proposes and rules out.
    """
    journal = open_journal()
    if outcome:
        made = transfers.check(
            journal, mission, lesson, outcome, reason=reason, receipts=receipts, by=by
        )
        _report(made, f"{made.lesson} in {made.mission}: {outcome.label}.", as_json)
        return
    with journal.reading() as reader:
        found = transfers.options(reader, mission, lesson)
    if as_json:
        print_json({**vars(found), "lesson": found.lesson.id, "possible": found.possible})
        return
    say(f"{found.lesson.id}: {found.lesson.text}", f"{found.because}")
    say(f"If the agent did as it says: {found.proposed}. Possible: {', '.join(found.possible)}.")
    say("Nothing is recorded until you give --outcome, --reason and --receipt.")


def _report(made: Value, words: str, as_json: bool) -> None:
    if as_json:
        print_json(made.model_dump(mode="json"))
    else:
        say(words)


_ATTEMPTS_ACROSS = 5
_NO_ATTEMPTS = "There are no such attempts. Each mission is one: see `librarian lease list`."


def show(mission: str, /, *, as_json: AsJson = False) -> None:
    """Show one attempt's ratings, with their reasons and revisions, and its honours."""
    with open_journal().reading() as reader:
        found = attempt(reader, operator_actions.find(reader, mission), Viewer.MENTOR)
    if as_json:
        print_json(found.model_dump(mode="json"))
        return
    say(f"{found.mission} ({found.state}), {_whose(found)}", "")
    if found.fault:
        say(f"Not scored against the pupil, and out of trends: {found.fault}", "")
    rows = ((c.dimension, c.mentor, c.agent, c.delta or "") for c in found.cells)
    print_table(("Dimension", "Mentor", "Self", "Self is"), rows)
    if any(cell.agent.veiled for cell in found.cells):
        say("A veiled self-rating shows once you have rated that dimension.")
    for cell in found.cells:
        if lines := [*_reasons("mentor", cell.mentor), *_reasons("self", cell.agent)]:
            say("", cell.dimension.label, *lines)
    for star in found.stars:
        say("", f"Gold star: {star.behaviour} [{' '.join(star.receipts)}]")
    for event in found.phoenixes:
        say("", f"Phoenix Gold: {event.failure} [{' '.join(event.receipts)}]")
        say(f"  It led to: {event.improvement}")


def list_attempts(
    *, pupil: str | None = None, series: str | None = None, as_json: AsJson = False
) -> None:
    """List the attempts, and how far each is rated."""
    with open_journal().reading() as reader:
        found = in_order(reader, grids(reader, Viewer.MENTOR, pupil=pupil, series=series))
    if as_json:
        _print_all("attempts", found)
    elif found:
        headings = ("Mission", "Pupil", "Series", "State", "Rated", "Awaits you", "Stars", "Lesson")
        print_table(headings, map(_listed, found))
    else:
        say(_NO_ATTEMPTS)


def trend(pupil: str | None = None, *, series: str | None = None, as_json: AsJson = False) -> None:
    """Show each pupil's grid over time. A trend needs three comparable attempts."""
    found = _grids(pupil, series)
    if as_json:
        _print_all("grids", found)
        return
    for grid in found:
        latest = grid.attempts[-_ATTEMPTS_ACROSS:]
        names = [a.mission + (" (fault: not counted)" if a.fault else "") for a in latest]
        rows = (
            (
                t.dimension,
                *(_paired(a.cell(t.dimension)) for a in latest),
                "; ".join((t.direction, *t.cautions)),
            )
            for t in grid.trends
        )
        say(_whose(grid))
        print_table(("Dimension", *names, "Trend"), rows)
        say()
    if not found:
        say(_NO_ATTEMPTS)


def list_lessons(*, series: str | None = None, as_json: AsJson = False) -> None:
    """List the lessons, where each was shown, and whether it transferred."""
    with open_journal().reading() as reader:
        found = claims.current_lessons(reader, series)
    if as_json:
        _print_all("lessons", found)
        return
    for lesson in found:
        say(f"{lesson.id} from {lesson.mission}{', retired' * lesson.retired}: {lesson.text}")
        told = {showing.mission: "shown, not yet checked" for showing in lesson.showings}
        told |= {check.mission: check.outcome.label for check in lesson.checks}
        for mission, outcome in told.items():
            say(f"  {mission}: {outcome}")
    if not found:
        say("There are no lessons yet. Write one: librarian forge lesson MISSION TEXT")


def export(
    *, output: Path | None = None, corrections: bool = False, as_json: AsJson = False
) -> None:
    """Write the whole ledger to forge-ledger.json, or print it. Nothing in it is veiled.

    Args:
        output: Write this file instead, which must be new.
        corrections: Print the mentors' corrections instead, as JSONL training examples.
    """
    if output and as_json:
        raise Failure("--json prints, and --output writes a file. Give one of the two.")
    with open_journal().reading() as reader:
        if corrections:
            text = "".join(f"{to_json(e.model_dump())}\n" for e in examples.examples(reader))
        else:
            text = document.ledger(reader).model_dump_json(indent=None if as_json else 2) + "\n"
    if as_json or (corrections and not output):
        print(text, end="", flush=True)
        return
    if output and output.exists():
        raise Failure(f"{output} exists. Name a new file.")
    path = output or Path("forge-ledger.json")
    path.write_text(text, encoding="utf-8")
    say(f"Wrote {path}.")


def _grids(pupil: str | None, series: str | None) -> tuple[Grid, ...]:
    with open_journal().reading() as reader:
        return grids(reader, Viewer.MENTOR, pupil=pupil, series=series)


def _print_all(name: str, values: Iterable[Value]) -> None:
    print_json({name: [value.model_dump(mode="json") for value in values]})


def _whose(work: Attempt | Grid) -> str:
    return f"{work.pupil or 'An unnamed pupil'} at {work.series}"


def _listed(found: Attempt) -> tuple[object, ...]:
    return (
        found.mission,
        found.pupil or "-",
        found.series,
        f"{found.state} (fault)" if found.fault else found.state,
        f"{sum(bool(cell.mentor.current) for cell in found.cells)} of {len(found.cells)}",
        ", ".join(cell.dimension for cell in found.cells if cell.agent.veiled) or "-",
        len(found.stars),
        found.lesson_shown or "-",
    )


def _paired(cell: Cell) -> str:
    return str(cell.mentor) if cell.agent == Side() else f"{cell.mentor} (self: {cell.agent})"


def _reasons(who: str, side: Side) -> list[str]:
    earlier = [_reason(f"{who}, since revised", rating) for rating in side.earlier]
    return [*earlier, _reason(who, side.current)] if side.current else []


def _reason(who: str, rating: Rating) -> str:
    sight = "blind" if rating.blind else "not blind"
    receipts = f" [{' '.join(rating.receipts)}]" if rating.receipts else ""
    return f"  {who}: {rating}, {sight}. {' '.join(rating.reason.split())}{receipts}"


_COMMANDS: dict[str, tuple[Callable[..., object], str]] = {
    "list": (list_attempts, "List the attempts, and how far each is rated."),
    "card": (card, "Show an attempt's evidence card."),
    "rate": (rate, "Give or revise the mentor's coordinate in one dimension."),
    "show": (show, "Show an attempt's ratings, revisions and honours."),
    "star": (star, "Give a gold star for a named behaviour."),
    "phoenix": (phoenix, "Link a failure to the improvement that it led to."),
    "lesson": (lesson, "Write a lesson for later attempts."),
    "lessons": (list_lessons, "List the lessons, and whether each transferred."),
    "transfer": (transfer, "Check what became of a lesson in a later attempt."),
    "retire": (retire, "Show a lesson no more."),
    "trend": (trend, "Show each pupil's grid over time."),
    "export": (export, "Export the whole ledger, or the corrections."),
}

app = App("forge", help="Rate attempts, write lessons, and follow their transfer.")
for place, (name, (command, summary)) in enumerate(_COMMANDS.items()):
    app.command(command, name=name, help=summary, sort_key=place)
