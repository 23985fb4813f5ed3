"""Runs a mission with a model. Start reading at `loop.py`."""

from fractal_librarian.lab.runner.loop import run_mission
from fractal_librarian.lab.runner.options import (
    EndReason,
    OnEvent,
    RunEnding,
    RunEvent,
    RunOptions,
    ToolSurface,
)

__all__ = [
    "EndReason",
    "OnEvent",
    "RunEnding",
    "RunEvent",
    "RunOptions",
    "ToolSurface",
    "run_mission",
]
