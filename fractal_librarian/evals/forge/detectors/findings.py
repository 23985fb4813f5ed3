"""The result of a detector: a description of what happened, with receipts."""

from collections.abc import Iterable

from fractal_librarian.base.text import gist
from fractal_librarian.evals.forge.facts import Detector
from fractal_librarian.evals.trace.events import TraceEvent
from fractal_librarian.journal import Value

MOST_CITED = 10


class DetectorFinding(Value):
    detector: Detector
    what: str
    """One sentence. It may quote the agent."""
    receipts: tuple[str, ...]


def make_finding(detector: Detector, what: str, events: Iterable[TraceEvent]) -> DetectorFinding:
    receipts = tuple(dict.fromkeys(event.receipt for event in events if event.receipt))
    return DetectorFinding(detector=detector, what=what, receipts=receipts[:MOST_CITED])


def quoted(text: str) -> str:
    return f"“{gist(text, 160)}”"
