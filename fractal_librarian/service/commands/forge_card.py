"""`librarian forge card`."""

from collections.abc import Iterable, Iterator

from fractal_librarian.evals.forge.card import Card, card_of
from fractal_librarian.service.commands.output import AsJson, print_json, say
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
