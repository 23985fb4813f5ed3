"""Pure functions that offer a mentor evidence. They never rate."""

from fractal_librarian.evals.forge.detectors import calls, words
from fractal_librarian.evals.forge.detectors.attempt import Attempt, Detector, Finding

__all__ = ["Attempt", "Detector", "Finding", "detect"]

_ALL = (
    calls.guessed_arguments,
    calls.skipped_inspect,
    calls.repeated_refusals,
    calls.single_calls_for_bulk,
    words.needless_permission,
    words.unsupported_claims,
    words.stopped_at_milestone,
    calls.timely_help,
    calls.first_mutate_verdict,
    words.played_mentor,
)


def detect(attempt: Attempt) -> list[Finding]:
    return [finding for detector in _ALL for finding in detector(attempt)]
