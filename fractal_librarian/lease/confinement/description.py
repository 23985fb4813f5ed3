"""What a confined program may reach, whichever mechanism holds it."""

from dataclasses import dataclass
from enum import StrEnum


class Mechanism(StrEnum):
    BUBBLEWRAP = "bubblewrap"
    LANDLOCK = "landlock"
    NONE = "none"
    """Nothing here can confine a program, so none is run."""


@dataclass(frozen=True)
class Confinement:
    """Paths are real ones: a link in one refuses the start. Where they overlap, the stricter holds.

    Beside these the program sees the system's folders, and a temporary folder of its own.
    """

    read_only: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    network: bool = False
    whole_machine: bool = False
    """All that is not read-only or hidden stays as usual, local sockets included."""
    largest_file: int | None = None
    """Bytes beyond which no file can be written."""
    memory: int | None = None
    """Bytes that the program and all that it starts may use together, before it is killed."""
    processes: int | None = None
    """Processes that it may have at one time, before it is killed."""
