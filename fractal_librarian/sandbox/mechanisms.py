"""What a confined program may reach, whichever mechanism holds it.

Finds the mechanism that really works here, and turns a command into a confined one.
"""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum
from functools import cache
from pathlib import Path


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


CHOICE = "LIBRARIAN_CONFINEMENT"
"""Names the only mechanism to try. No value of it lets a program run unconfined."""

# Without `site` and this package's imports, the launcher starts in a few milliseconds.
_LAUNCH = "import sys; sys.path.append(sys.argv[1]); from launcher.main import main; main()"
_PROBE_SECONDS = 30
_LANDLOCK_SCOPES_SIGNALS = 6

_LANDLOCK_GAPS = (
    "A program can learn whether any path exists, and its size.",
    "An upstream server can list the names in the state folder.",
    "A program can see this account's shared memory, and change its processes' priority or limits.",
)
_SIGNALS = "A program can signal this account's other processes, and so outlive its call."


class Unconfinable(Exception):
    """The program cannot be confined as described, so it must not run."""


@dataclass(frozen=True)
class Level:
    mechanism: Mechanism
    leaves_open: tuple[str, ...] = ()
    passed_over: tuple[str, ...] = ()
    """Why each stronger mechanism is not in force."""


def probe() -> Level:
    """The strongest mechanism under which a program did start here. Tried once a process."""
    return _probe(os.environ.get(CHOICE, "").strip().lower())


def wrap(confinement: Confinement, argv: Sequence[str]) -> list[str]:
    """The command that runs `argv` confined, for this process to execute.

    It passes on its environment and its three streams, and exits as the program does. SIGTERM, the
    program's end or the death of this process ends all that the program has started.
    """
    level = probe()
    if level.mechanism is Mechanism.NONE:
        raise Unconfinable(f"No program can be confined here. {' '.join(level.passed_over)}")
    return _command(level.mechanism, confinement, argv)


def _command(mechanism: Mechanism, confinement: Confinement, argv: Sequence[str]) -> list[str]:
    plan = json.dumps({**asdict(confinement), "mechanism": mechanism, "parent": os.getpid()})
    return [sys.executable, "-I", "-S", "-c", _LAUNCH, str(Path(__file__).parent), plan, *argv]


@cache
def _probe(choice: str) -> Level:
    if sys.platform != "linux":
        return Level(Mechanism.NONE, passed_over=("Confinement needs Linux.",))
    if choice and choice not in list(Mechanism):
        reason = f"{CHOICE} must be one of: {', '.join(Mechanism)}."
        return Level(Mechanism.NONE, passed_over=(reason,))
    passed_over: list[str] = []
    for mechanism in (Mechanism.BUBBLEWRAP, Mechanism.LANDLOCK):
        fault = f"{CHOICE} is {choice}" if choice not in ("", mechanism) else _try(mechanism)
        if not fault:
            return Level(mechanism, _left_open(mechanism), tuple(passed_over))
        passed_over.append(f"Not {mechanism}: {fault}.")
    return Level(Mechanism.NONE, passed_over=tuple(passed_over))


def _try(mechanism: Mechanism) -> str | None:
    """Being installed is not enough: containers and security modules forbid either."""
    command = _command(mechanism, Confinement(read_only=("/usr",)), ["/bin/sh", "-c", ":"])
    try:
        ran = subprocess.run(
            command, input=b"", capture_output=True, env={}, timeout=_PROBE_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"it did not start ({type(error).__name__})"
    said = ran.stderr.decode(errors="replace").strip().rpartition("\n")[2].rstrip(".")
    return (said or f"it ended with {ran.returncode}") if ran.returncode else None


def _left_open(mechanism: Mechanism) -> tuple[str, ...]:
    if mechanism is Mechanism.BUBBLEWRAP:
        return ()
    from fractal_librarian.sandbox.launcher.landlock import version

    signals = (_SIGNALS,) if version() < _LANDLOCK_SCOPES_SIGNALS else ()
    return (*_LANDLOCK_GAPS, *signals)
