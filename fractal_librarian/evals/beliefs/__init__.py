"""Maintained state: what a mission's entries give reason to believe. Start at `rules.py`."""

from fractal_librarian.evals.beliefs.rules import Kind, State
from fractal_librarian.evals.beliefs.view import (
    BELIEFS,
    Belief,
    Maintained,
    beliefs_of,
    by_urgency,
    lines,
)

__all__ = ["BELIEFS", "Belief", "Kind", "Maintained", "State", "beliefs_of", "by_urgency", "lines"]
