"""The `librarian forge` commands that read: as a mentor sees it, or whole in an export."""

from collections.abc import Iterable
from pathlib import Path

from fractal_librarian.evals.forge import corrections as examples
from fractal_librarian.evals.forge import export as document
from fractal_librarian.evals.forge.attempts import Attempt, attempt
from fractal_librarian.evals.forge.ratings import Cell, Rating, Side, Viewer
from fractal_librarian.evals.forge.trends import Grid, grids, in_order
from fractal_librarian.evals.review import claims
from fractal_librarian.journal import Value, to_json
from fractal_librarian.lease import acts
from fractal_librarian.service.commands.output import AsJson, Failure, print_json, print_table, say
from fractal_librarian.service.wiring import open_journal

_ATTEMPTS_ACROSS = 5
_NO_ATTEMPTS = "There are no such attempts. Each mission is one: see `librarian lease list`."


def show(mission: str, /, *, as_json: AsJson = False) -> None:
    """Show one attempt's ratings, with their reasons and revisions, and its honours."""
    with open_journal().reading() as reader:
        found = attempt(reader, acts.find(reader, mission), Viewer.MENTOR)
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


def lessons(*, series: str | None = None, as_json: AsJson = False) -> None:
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
