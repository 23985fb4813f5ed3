"""Works a mission with a model. Start reading at `loop.py`."""

from fractal_librarian.lab.runner.loop import work
from fractal_librarian.lab.runner.options import Ending, Event, Options, Reason, Surface, Watch

__all__ = ["Ending", "Event", "Options", "Reason", "Surface", "Watch", "work"]
