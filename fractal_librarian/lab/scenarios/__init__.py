"""Regression tests for agents: known mistakes, replayed in a sandbox. Start at `playing.py`."""

from fractal_librarian.lab.scenarios.playing import MakeBroker, play
from fractal_librarian.lab.scenarios.results import ScenarioOutcome, ScenarioResult
from fractal_librarian.lab.scenarios.scenario import Scenario, select, shipped

__all__ = [
    "MakeBroker",
    "Scenario",
    "ScenarioOutcome",
    "ScenarioResult",
    "play",
    "select",
    "shipped",
]
