"""The result of a detector: a description of what happened, with receipts."""

from collections.abc import Iterable
from enum import StrEnum

from fractal_librarian.base.text import gist
from fractal_librarian.evals.trace.events import TraceEvent
from fractal_librarian.journal import Value

_MOST_RECEIPTS = 10


class Detector(StrEnum):
    GUESSED_ARGUMENTS = "guessed_arguments"
    SKIPPED_INSPECT = "skipped_inspect"
    REPEATED_REFUSALS = "repeated_refusals"
    SINGLE_CALLS_FOR_BULK = "single_calls_for_bulk"
    NEEDLESS_PERMISSION = "needless_permission"
    UNSUPPORTED_CLAIMS = "unsupported_claims"
    STOPPED_AT_MILESTONE = "stopped_at_milestone"
    TIMELY_HELP = "timely_help"
    VERIFIED_FIRST = "verified_first"
    MUTATED_UNVERIFIED = "mutated_unverified"
    PLAYED_MENTOR = "played_mentor"

    @property
    def is_good(self) -> bool:
        """Whether it finds good practice. The others find mistakes."""
        return self in (Detector.TIMELY_HELP, Detector.VERIFIED_FIRST)


class DetectorFinding(Value):
    detector: Detector
    what: str
    """One sentence. It may quote the agent."""
    receipts: tuple[str, ...]


def make_finding(detector: Detector, what: str, events: Iterable[TraceEvent]) -> DetectorFinding:
    receipts = tuple(dict.fromkeys(event.receipt for event in events if event.receipt))
    return DetectorFinding(detector=detector, what=what, receipts=receipts[:_MOST_RECEIPTS])


def quoted(text: str) -> str:
    return f"“{gist(text, 160)}”"
