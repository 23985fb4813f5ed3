"""Detectors: pure functions that find evidence for a mentor in an attempt. They never rate it."""

from fractal_librarian.evals.forge.detectors import calls, words
from fractal_librarian.evals.forge.detectors.attempt_trace import AttemptTrace
from fractal_librarian.evals.forge.detectors.findings import DetectorFinding
from fractal_librarian.evals.forge.facts import Detector

__all__ = ["AttemptTrace", "Detector", "DetectorFinding", "detect"]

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


def detect(attempt: AttemptTrace) -> list[DetectorFinding]:
    return [finding for detector in _ALL for finding in detector(attempt)]
