"""Runs a mission with a model. Start reading at `loop.py`.

The loop is not imported here: it is slow to load, and commands that only read runs do not need it.
"""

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
]
