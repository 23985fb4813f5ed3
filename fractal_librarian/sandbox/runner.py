"""Runs one confined program to its end, within a time limit and an output cap."""

import os
import selectors
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fractal_librarian.sandbox.launcher.plan import LIMIT_SIGNALS
from fractal_librarian.sandbox.mechanisms import Confinement, wrap

ENVIRONMENT = {
    "PATH": "/usr/local/bin:/usr/bin:/bin",
    "LANG": "C.UTF-8",
    "TERM": "dumb",
    "GIT_CONFIG_NOSYSTEM": "1",  # git gives up if /etc/gitconfig exists and cannot be read
}

_LOOK_SECONDS = 0.05
_GRACE_SECONDS = 10
_CHUNK = 2**16


@dataclass(frozen=True)
class Ended:
    exit_code: int
    stdout: str
    stderr: str
    timed_out: bool

    @property
    def limit_passed(self) -> str | None:
        """Which of `memory` and `processes` the program was killed for."""
        return next((n for n, signal in LIMIT_SIGNALS.items() if self.exit_code == -signal), None)

    @property
    def start_fault(self) -> str | None:
        """What the launcher or bubblewrap said, if the program never started."""
        speaker, _, said = self.stderr.strip().partition(": ")
        ours = (speaker, self.exit_code) in (("bwrap", 1), ("confinement", 125))
        return said if ours and not self.stdout else None


class _Ends:
    """The start and the end of a stream. The end is where a program says what went wrong."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._kept = bytearray()
        self._dropped = 0

    def add(self, data: bytes) -> None:
        self._kept += data
        if (excess := len(self._kept) - self._limit) > 0:
            del self._kept[self._limit // 2 : self._limit // 2 + excess]
            self._dropped += excess

    def __str__(self) -> str:
        gap = f"\n[{self._dropped:,} bytes left out]\n".encode() if self._dropped else b""
        half = self._limit // 2
        return (self._kept[:half] + gap + self._kept[half:]).decode(errors="replace")


def run(
    confinement: Confinement,
    argv: Sequence[str],
    *,
    seconds: float,
    output_limit: int,
    checkpoint: Callable[[], None],
) -> Ended:
    """Whatever `checkpoint` raises kills the program, with all that it started."""
    deadline = time.monotonic() + seconds
    stdout, stderr = _Ends(output_limit), _Ends(output_limit)
    process = subprocess.Popen(
        wrap(confinement, argv),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=ENVIRONMENT,
        cwd="/",
        start_new_session=True,
    )
    assert process.stdout and process.stderr  # noqa: PT018
    with process.stdout, process.stderr, selectors.DefaultSelector() as streams:
        try:
            streams.register(process.stdout, selectors.EVENT_READ, stdout)
            streams.register(process.stderr, selectors.EVENT_READ, stderr)
            # The launcher holds both streams open until the last descendant is gone.
            while streams.get_map() and time.monotonic() < deadline:
                checkpoint()
                for stream, _ in streams.select(_LOOK_SECONDS):
                    if data := os.read(stream.fd, _CHUNK):
                        stream.data.add(data)
                    else:
                        streams.unregister(stream.fileobj)
            timed_out = bool(streams.get_map())
        finally:
            _end(process)
    return Ended(process.returncode, str(stdout), str(stderr), timed_out)


def _end(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(_GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
