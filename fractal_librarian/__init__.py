"""A capability broker, mission lease and journal for LLM agents.

Only `testing.mission` and the names in `__all__` are public. Each name loads on first use, so that
commands start quickly.
"""

from importlib import import_module

TYPE_CHECKING = False  # importing typing for this would slow every start
if TYPE_CHECKING:
    from fractal_librarian.broker.call import Call
    from fractal_librarian.broker.capability import Pace, capability
    from fractal_librarian.broker.replies import Done, Failed, Step
    from fractal_librarian.client import PROMPT, TOOLS, Client, ClientError, Reply
    from fractal_librarian.lease.facts import Effect, Proof
    from fractal_librarian.lease.paths import CreatePath, ReadPath, WritePath

__all__ = [
    "PROMPT",
    "TOOLS",
    "Call",
    "Client",
    "ClientError",
    "CreatePath",
    "Done",
    "Effect",
    "Failed",
    "Pace",
    "Proof",
    "ReadPath",
    "Reply",
    "Step",
    "WritePath",
    "capability",
]

_MODULES = {
    "broker.call": ("Call",),
    "broker.capability": ("Pace", "capability"),
    "broker.replies": ("Done", "Failed", "Step"),
    "client": ("PROMPT", "TOOLS", "Client", "ClientError", "Reply"),
    "lease.facts": ("Effect", "Proof"),
    "lease.paths": ("CreatePath", "ReadPath", "WritePath"),
}


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
