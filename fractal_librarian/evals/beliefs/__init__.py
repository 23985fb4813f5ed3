"""Beliefs: short statements about a mission's current situation, derived from its entries.

`observations.py` turns each entry into events, `rules.py` lists what each event does to the
beliefs, and `view.py` applies the rules. None of them does any I/O.
"""

from fractal_librarian.evals.beliefs.rules import BeliefKind, BeliefState
from fractal_librarian.evals.beliefs.view import (
    BELIEFS,
    Belief,
    MissionBeliefs,
    beliefs_of,
    by_urgency,
    lines,
)

__all__ = [
    "BELIEFS",
    "Belief",
    "BeliefKind",
    "BeliefState",
    "MissionBeliefs",
    "beliefs_of",
    "by_urgency",
    "lines",
]
