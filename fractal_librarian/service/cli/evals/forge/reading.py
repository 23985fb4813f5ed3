"""The commands that read the ledger: attempts, lessons, trends, findings and the export."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from fractal_librarian.base.text import counted
from fractal_librarian.evals import lesson_selection
from fractal_librarian.evals.forge import (
    attempts,
    export,
    series_findings,
)
from fractal_librarian.evals.forge.attempt_index import AttemptIndex, select, unrated
from fractal_librarian.evals.forge.attempts import (
    Attempt,
    RatingGrid,
    Trend,
    attempt,
    grids,
)
from fractal_librarian.evals.forge.evidence_card import EvidenceCard, card_of
from fractal_librarian.evals.forge.ratings import OPERATOR, Cell, Rating, Side, Viewer
from fractal_librarian.evals.review import claims
from fractal_librarian.journal import Role, Value, to_json
from fractal_librarian.lease import operator_actions
from fractal_librarian.service.cli.output import AsJson, CommandError, print_json, print_table, say
from fractal_librarian.service.wiring import open_journal

ReadBy = Annotated[
    str | None, Parameter(help="Your name. Other mentors' ratings are hidden until you give yours.")
]

_RECEIPTS_SHOWN = 10
_ATTEMPTS_ACROSS = 5
_NO_ATTEMPTS = "There are no such attempts. Each mission is one: see `librarian lease list`."


def list_attempts(
    *,
    pupil: str | None = None,
    series: str | None = None,
    only_unrated: Annotated[bool, Parameter(name="--unrated", negative=())] = False,
    by: ReadBy = None,
    as_json: AsJson = False,
) -> None:
    """List the attempts, and how far each is rated.

    Args:
        only_unrated: Only those that need a rating.
    """
    with open_journal().reading() as reader:
        known = select(AttemptIndex().current(reader), pupil=pupil, series=series)
        chosen = unrated(known, viewer(by)) if only_unrated else known
        found = attempts.read(reader, viewer(by), chosen)
    if as_json:
        _print_all("attempts", found)
    elif found:
        headings = ("Mission", "Pupil", "Series", "State", "Rated", "Awaits you", "Stars", "Lesson")
        print_table(headings, map(_attempt_row, found))
    else:
        say("No attempt needs a rating." if known else _NO_ATTEMPTS)


def card(mission: str, /, *, as_json: AsJson = False) -> None:
    """Show an attempt's evidence card.

    It shows the journal's facts next to the agent's own account.
    """
    with open_journal().reading() as reader:
        found = card_of(reader, mission)
    if as_json:
        print_json(found.model_dump(mode="json"))
    else:
        say(*_card_lines(found))


def show(mission: str, /, *, by: ReadBy = None, as_json: AsJson = False) -> None:
    """Show one attempt's ratings, revisions and awards."""
    with open_journal().reading() as reader:
        found = attempt(reader, operator_actions.find(reader, mission), viewer(by))
    if as_json:
        print_json(found.model_dump(mode="json"))
        return
    say(f"{found.mission} ({found.state_text}), {_title(found)}", "")
    if found.fault:
        say(f"Not counted against the pupil or in trends: {found.fault}", "")
    rows = ((c.dimension, _mentors_text(c), c.agent, c.delta or "") for c in found.cells)
    print_table(("Dimension", "Mentor", "Self", "Self is"), rows)
    if any(cell.agent.veiled or cell.mentor.veiled for cell in found.cells):
        say("A veiled rating is hidden until you rate that dimension.")
    for cell in found.cells:
        lines = [line for side in (cell.mentor, *cell.others) for line in _reasons(side)]
        if lines := [*lines, *_reasons(cell.agent, "self")]:
            say("", cell.dimension.label, *lines)
    for star in found.stars:
        say("", f"Gold star: {star.behaviour} [{' '.join(star.receipts)}]")
    for event in found.phoenixes:
        say("", f"Phoenix Gold: {event.failure} [{' '.join(event.receipts)}]")
        say(f"  It led to: {event.improvement}")


def list_lessons(*, series: str | None = None, as_json: AsJson = False) -> None:
    """List the lessons, and whether each transferred."""
    with open_journal().reading() as reader:
        found = claims.current_lessons(reader, series)
        coming = lesson_selection.next_lessons(reader, AttemptIndex().current(reader), found)
    if as_json:
        _print_all("lessons", found)
        return
    for lesson in found:
        retired = f", retired by {lesson.retired_by}" if lesson.retired else ""
        say(f"{lesson.id} from {lesson.mission}{retired}: {lesson.text}")
        if lesson.targets:
            say(f"  Targets {lesson.targets}")
        if lesson.withheld:
            say("  Not offered: it measured worse in a trial.")
        for trial in lesson.latest_trials:
            say(f"  Trial of v{trial.version}: {trial.summary}")
        for pupil in coming.get(lesson.id, ()):
            say(f"  Next for {pupil or 'an unnamed pupil'}")
        outcomes = {showing.mission: "shown, not yet checked" for showing in lesson.showings}
        outcomes |= {check.mission: check.outcome.label for check in lesson.checks}
        for mission, outcome in outcomes.items():
            say(f"  {mission}: {outcome}")
    if not found:
        say("There are no lessons yet. Write one: librarian forge lesson MISSION TEXT")


def trend(
    pupil: str | None = None,
    *,
    series: str | None = None,
    by: ReadBy = None,
    as_json: AsJson = False,
) -> None:
    """Show each pupil's grid over time.

    A trend needs three comparable attempts.
    """
    with open_journal().reading() as reader:
        found = grids(reader, viewer(by), pupil=pupil, series=series)
    if as_json:
        _print_all("grids", found)
        return
    for grid in found:
        latest = grid.attempts[-_ATTEMPTS_ACROSS:]
        names = [a.mission + (" (fault: not counted)" if a.fault else "") for a in latest]
        rows = (
            (
                t.dimension,
                *(_cell_text(a.cell(t.dimension)) for a in latest),
                _trend_text(t),
            )
            for t in grid.trends
        )
        say(_title(grid))
        print_table(("Dimension", *names, "Trend"), rows)
        say()
    if not found:
        say(_NO_ATTEMPTS)


def findings(*, series: str, pupil: str | None = None, as_json: AsJson = False) -> None:
    """Count the detectors' findings over a series, before and after each lesson.

    Every attempt counts, rated or not.
    """
    with open_journal().reading() as reader:
        known = select(AttemptIndex().current(reader), pupil=pupil, series=series)
        if not known:
            raise CommandError("No attempt matches. `librarian forge list` shows each series.")
        taught = claims.current_lessons(reader, series, brief=True)
        found = series_findings.count(reader, known, taught)
    if as_json:
        print_json({"series": series, **found.model_dump(mode="json")})
        return
    print_table(("Mission", "Pupil", "Was shown", "Findings"), map(_findings_row, found.attempts))
    for one in found.lessons:
        before, after = one.before, one.after
        target = f" (targets {one.targets})" if one.targets else ""
        say("", f"{one.lesson}{target}: {one.text}")
        say(f"Shown to {one.shown_to:,} of {counted(after.attempts, 'later attempt')}.")
        if rows := [(d, before.text(d), after.text(d)) for d in found.detectors]:
            print_table(("Detector", "Before", "After"), rows)


def export_ledger(
    *, output: Path | None = None, corrections: bool = False, as_json: AsJson = False
) -> None:
    """Export the whole ledger, or the mentors' advice.

    Writes forge-ledger.json by default. No rating is hidden.

    Args:
        output: Write this file instead, which must be new.
        corrections: Print the mentors' advice instead, as JSONL training examples.
    """
    if output and as_json:
        raise CommandError("--json prints, and --output writes a file. Give one of the two.")
    with open_journal().reading() as reader:
        if corrections:
            text = "".join(f"{to_json(e.model_dump())}\n" for e in export.examples(reader))
        else:
            text = export.ledger(reader).model_dump_json(indent=None if as_json else 2) + "\n"
    if as_json or (corrections and not output):
        print(text, end="", flush=True)
        return
    if output and output.exists():
        raise CommandError(f"{output} exists. Name a new file.")
    path = output or Path("forge-ledger.json")
    path.write_text(text, encoding="utf-8")
    say(f"Wrote {path}.")


def _card_lines(card: EvidenceCard) -> Iterator[str]:
    given = card.conditions
    yield f"{card.mission} ({card.state_text})"
    if not given.witnessed:
        yield "Imported: its calls were reported, not witnessed."
    yield from ("", "Conditions")
    for label in ("pupil", "model", "difficulty", "series"):
        yield _card_line(label, getattr(given, label) or "not stated")
    yield from (_card_line("authority", term) for term in given.authority)
    yield _card_line("tools", ", ".join(given.tools) or "none")
    yield from (
        _card_line("fault", f"{f.kind}: {f.what}" + (f" ({f.by})" if f.by else ""), f.receipts)
        for f in given.faults
    )
    for section in card.sections:
        yield from ("", section.heading.capitalize())
        yield from (_card_line("journal", item.text, item.receipts) for item in section.journal)
        if not section.journal:
            yield _card_line("journal", "nothing")
        if section.account:
            yield _card_line("agent", section.account.text, section.account.receipts)
        yield from (_card_line("DISAGREES", text) for text in section.disagreements)
    if card.summary:
        yield from ("", "Summary at completion")
        yield _card_line("agent", card.summary.text, card.summary.receipts)
        yield from (_card_line("DISAGREES", text) for text in card.summary_disagreements)
    yield ""
    yield "Findings (evidence, not ratings)" if card.findings else "No detector found anything."
    yield from (_card_line(f"{f.detector}:", f.what, f.receipts) for f in card.findings)
    if card.left_out:
        yield from ("", "Left out")
        yield from (f"  {sentence}" for sentence in card.left_out)


def _card_line(label: str, text: str, receipts: Iterable[str] = ()) -> str:
    """Collapse the text to one line, so that an agent's text cannot imitate a journal line."""
    cited = " ".join(list(receipts)[-_RECEIPTS_SHOWN:])
    return f"  {label:<11} {' '.join(text.split())}" + (f" [{cited}]" if cited else "")


def _print_all(name: str, values: Iterable[Value]) -> None:
    print_json({name: [value.model_dump(mode="json") for value in values]})


def _title(work: Attempt | RatingGrid) -> str:
    return f"{work.pupil or 'An unnamed pupil'} at {work.series}"


def _attempt_row(found: Attempt) -> tuple[object, ...]:
    return (
        found.mission,
        found.pupil or "-",
        found.series,
        f"{found.state_text} (fault)" if found.fault else found.state_text,
        f"{sum(bool(cell.mentor.current) for cell in found.cells)} of {len(found.cells)}",
        ", ".join(cell.dimension for cell in found.cells if cell.agent.veiled) or "-",
        len(found.stars),
        found.lesson_shown or "-",
    )


def _findings_row(found: series_findings.AttemptFindings) -> tuple[str, ...]:
    counts = ", ".join(f"{detector} {count:,}" for detector, count in found.counts.items())
    partly = "" if found.whole else " (read in part)"
    return found.mission, found.pupil or "-", found.lesson_shown or "-", (counts or "none") + partly


def viewer(name: str | None) -> Viewer:
    return OPERATOR if name is None else Viewer(Role.MENTOR, name)


def _mentors_text(cell: Cell) -> str:
    if not cell.others:
        return str(cell.mentor)
    each = ", ".join(f"{rating.by}: {rating}" for rating in cell.standing)
    return f"{each} (they disagree)" if cell.disagree else each


def _cell_text(cell: Cell) -> str:
    return _mentors_text(cell) + ("" if cell.agent == Side() else f" (self: {cell.agent})")


def _trend_text(found: Trend) -> str:
    each = (f"{name}: {way}" for name, way in found.by_mentor.items() if way is not found.direction)
    return "; ".join((found.direction, *found.cautions, *each))


def _reasons(side: Side, who: str = "") -> list[str]:
    earlier = [_reason(f"{who or rating.by}, since revised", rating) for rating in side.earlier]
    return [*earlier, _reason(who or side.current.by, side.current)] if side.current else []


def _reason(who: str, rating: Rating) -> str:
    blindness = "blind" if rating.blind else "not blind"
    receipts = f" [{' '.join(rating.receipts)}]" if rating.receipts else ""
    return f"  {who}: {rating}, {blindness}. {' '.join(rating.reason.split())}{receipts}"
