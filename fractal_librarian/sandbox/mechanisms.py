"""Finds a sandbox mechanism that works on this machine, and wraps commands in it.

A `Confinement` describes what a program may access. `wrap` returns a command that starts the
launcher (see `launcher/main.py`), which applies the confinement with bubblewrap or Landlock.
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

MECHANISM_VARIABLE = "LIBRARIAN_CONFINEMENT"
"""Selects a single mechanism to try. No value makes `wrap` run a program unconfined."""
# Without `site` and this package's imports, the launcher starts in a few milliseconds.
_LAUNCH = "import sys; sys.path.append(sys.argv[1]); from launcher.main import main; main()"
_PROBE_SECONDS = 30
_LANDLOCK_SCOPES_SIGNALS = 6
_LANDLOCK_GAPS = (
    "A program can learn whether any path exists, and its size.",
    "An upstream server can list the names in the state folder.",
    "A program can see this account's shared memory, and change its processes' priority or limits.",
)
_SIGNAL_GAP = "A program can signal this account's other processes, and so outlive its call."


class Mechanism(StrEnum):
    BUBBLEWRAP = "bubblewrap"
    LANDLOCK = "landlock"
    NONE = "none"
    """No sandbox works here, so `wrap` raises."""


@dataclass(frozen=True)
class Confinement:
    """What a program may access.

    Paths must be real paths: if one contains a link, the program does not start. Where paths
    overlap, the stricter rule applies. The program also sees the system folders and a private
    temporary folder.
    """

    read_only: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    """More folders to read and run, like the system's. They restrict no writable folder."""
    links: tuple[tuple[str, str], ...] = ()
    """Links outside all of these folders that must work, each with its target."""
    start: str | None = None
    """The folder to start in. The default is the first writable one."""
    env: tuple[tuple[str, str], ...] = ()
    """Variables for the program. The launcher and bubblewrap run without them."""
    network: bool = False
    whole_machine: bool = False
    """Allow normal access to everything that is not read-only or hidden, including Unix sockets."""
    largest_file: int | None = None
    """The maximum size of a written file, in bytes."""
    memory: int | None = None
    """The program is killed if it and its descendants use more than this many bytes."""
    processes: int | None = None
    """The program is killed if it has more than this many processes at once."""


class ConfinementError(Exception):
    """The program cannot be confined as requested, so it must not run."""


@dataclass(frozen=True)
class SandboxSupport:
    """The mechanism that works on this machine, and what it does not protect."""

    mechanism: Mechanism
    gaps: tuple[str, ...] = ()
    passed_over: tuple[str, ...] = ()
    """Why each stronger mechanism is not used."""


def probe() -> SandboxSupport:
    """Return the strongest mechanism that can start a program here. The result is cached."""
    return _probe(os.environ.get(MECHANISM_VARIABLE, "").strip().lower())


def wrap(confinement: Confinement, argv: Sequence[str]) -> list[str]:
    """Return a command that runs `argv` in the sandbox. Only this process may start it.

    The command passes on its environment and standard streams, and exits with the program's status.
    It kills all descendants on SIGTERM, when the program exits, or when this process dies. Raises
    ConfinementError if no mechanism works.
    """
    support = probe()
    if support.mechanism is Mechanism.NONE:
        raise ConfinementError(f"No program can be confined here. {' '.join(support.passed_over)}")
    return _command(support.mechanism, confinement, argv)


def _command(mechanism: Mechanism, confinement: Confinement, argv: Sequence[str]) -> list[str]:
    plan = json.dumps({**asdict(confinement), "mechanism": mechanism, "parent": os.getpid()})
    return [sys.executable, "-I", "-S", "-c", _LAUNCH, str(Path(__file__).parent), plan, *argv]


@cache
def _probe(choice: str) -> SandboxSupport:
    if sys.platform != "linux":
        return SandboxSupport(Mechanism.NONE, passed_over=("Confinement needs Linux.",))
    if choice and choice not in list(Mechanism):
        reason = f"{MECHANISM_VARIABLE} must be one of: {', '.join(Mechanism)}."
        return SandboxSupport(Mechanism.NONE, passed_over=(reason,))
    passed_over: list[str] = []
    for mechanism in (Mechanism.BUBBLEWRAP, Mechanism.LANDLOCK):
        error = (
            f"{MECHANISM_VARIABLE} is {choice}"
            if choice not in ("", mechanism)
            else _start_error(mechanism)
        )
        if not error:
            return SandboxSupport(mechanism, _gaps(mechanism), tuple(passed_over))
        passed_over.append(f"Not {mechanism}: {error}.")
    return SandboxSupport(Mechanism.NONE, passed_over=tuple(passed_over))


def _start_error(mechanism: Mechanism) -> str | None:
    """Run a test program, and return the reason if it fails.

    Being installed is not enough, because containers and security modules can block either
    mechanism.
    """
    command = _command(mechanism, Confinement(read_only=("/usr",)), ["/bin/sh", "-c", ":"])
    try:
        process = subprocess.run(
            command, input=b"", capture_output=True, env={}, timeout=_PROBE_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"it did not start ({type(error).__name__})"
    last_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2].rstrip(".")
    return (last_line or f"it exited with {process.returncode}") if process.returncode else None


def _gaps(mechanism: Mechanism) -> tuple[str, ...]:
    if mechanism is Mechanism.BUBBLEWRAP:
        return ()
    from fractal_librarian.sandbox.launcher.landlock import version

    signals = (_SIGNAL_GAP,) if version() < _LANDLOCK_SCOPES_SIGNALS else ()
    return (*_LANDLOCK_GAPS, *signals)
