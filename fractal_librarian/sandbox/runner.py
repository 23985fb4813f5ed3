"""Runs one program in the sandbox, with a timeout and an output limit."""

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
    "GIT_CONFIG_NOSYSTEM": "1",  # git fails if /etc/gitconfig exists and cannot be read
}

_POLL_SECONDS = 0.05
_GRACE_SECONDS = 10
_CHUNK_BYTES = 2**16


@dataclass(frozen=True)
class ProgramResult:
    exit_code: int
    stdout: str
    stderr: str
    timed_out: bool

    @property
    def exceeded_limit(self) -> str | None:
        """ "memory" or "processes" if the program was killed for exceeding that limit."""
        return next((n for n, signal in LIMIT_SIGNALS.items() if self.exit_code == -signal), None)

    @property
    def start_error(self) -> str | None:
        """The launcher's or bubblewrap's error message, if the program never started."""
        prefix, _, message = self.stderr.strip().partition(": ")
        from_sandbox = (prefix, self.exit_code) in (("bwrap", 1), ("confinement", 125))
        return message if from_sandbox and not self.stdout else None


class _OutputBuffer:
    """Keeps the start and the end of a stream. Error messages are usually at the end."""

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
) -> ProgramResult:
    """Run the program until it exits or times out.

    If `checkpoint` raises, the program and its descendants are killed.
    """
    deadline = time.monotonic() + seconds
    stdout, stderr = _OutputBuffer(output_limit), _OutputBuffer(output_limit)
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
                for stream, _ in streams.select(_POLL_SECONDS):
                    if data := os.read(stream.fd, _CHUNK_BYTES):
                        stream.data.add(data)
                    else:
                        streams.unregister(stream.fileobj)
            timed_out = bool(streams.get_map())
        finally:
            _terminate(process)
    return ProgramResult(process.returncode, str(stdout), str(stderr), timed_out)


def _terminate(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(_GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
