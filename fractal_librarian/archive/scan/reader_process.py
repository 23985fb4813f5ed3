"""One reader process: how it is started, what it runs, and how it is ended.

A request is one byte with a folder's descriptor, then a message of paths in that folder. A reply is
a message of encoded observations.
"""

import gc
import marshal
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import tzinfo
from functools import partial
from queue import SimpleQueue
from typing import Any, BinaryIO, NoReturn
from zoneinfo import ZoneInfo

from fractal_librarian.archive.media import Reading, read_media
from fractal_librarian.archive.records import encode
from fractal_librarian.archive.scan import isolation
from fractal_librarian.archive.scan.observe import observe

PROGRAM: tuple[str, ...] = ("-m", __name__)

_LENGTH = 4
# A read from a failing disk can block even a killed process.
_EXIT_SECONDS = 2.0


def launch(timezone: str) -> tuple[socket.socket, Callable[[], None]]:
    """Start a reader: by forking where that is safe, which saves Python's start-up time.

    Returns its channel, and a function that ends it.
    """
    ours, theirs = socket.socketpair()
    with theirs:
        if _single_threaded():
            if (child := os.fork()) == 0:
                _become_reader(theirs.fileno(), timezone)
            return ours, partial(_end_forked, child)
        arguments = (str(theirs.fileno()), str(isolation.TIMEOUT_SECONDS), timezone)
        process = subprocess.Popen(
            [sys.executable, *PROGRAM, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            cwd=isolation.HOME,
            start_new_session=True,
        )
    return ours, partial(_end_spawned, process)


def _single_threaded() -> bool:
    """With no other thread, no lock can be held across a fork. Only Linux tells."""
    with suppress(OSError):
        return len(os.listdir("/proc/self/task")) == 1
    return False


def _become_reader(channel: int, timezone: str) -> NoReturn:
    """Close all of the parent's descriptors, above all the archive's lock. Never returns."""
    try:
        gc.freeze()  # The parent's garbage must not close descriptors that are reused here.
        os.setsid()
        signal.set_wakeup_fd(-1)
        for name in os.listdir("/proc/self/fd"):
            if int(name) != channel:
                with suppress(OSError):
                    os.close(int(name))
        while os.open(os.devnull, os.O_RDWR) < 2:  # The three standard streams.
            pass
        serve(channel, isolation.TIMEOUT_SECONDS, timezone)
    finally:
        os._exit(1)


def _end_forked(child: int) -> None:
    deadline = time.monotonic() + _EXIT_SECONDS
    with suppress(ProcessLookupError, ChildProcessError):
        os.kill(child, signal.SIGKILL)
        while not os.waitpid(child, os.WNOHANG)[0] and time.monotonic() < deadline:
            time.sleep(0.001)


def _end_spawned(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    with suppress(subprocess.TimeoutExpired):
        process.wait(_EXIT_SECONDS)


def send(channel: socket.socket, message: list[Any]) -> None:
    body = marshal.dumps(message)
    channel.sendall(len(body).to_bytes(_LENGTH) + body)


def receive(channel: socket.socket) -> list[Any]:
    """One whole message, or ConnectionError if the other end has gone."""
    length = int.from_bytes(_exactly(channel, _LENGTH))
    message: list[Any] = marshal.loads(_exactly(channel, length))
    return message


def serve(descriptor: int, timeout: float, timezone: str) -> None:
    """Answer requests in their order, after an empty message that says that it is ready."""
    zone = ZoneInfo(timezone) if timezone else None
    read = partial(_read_or_die, timeout)
    channel = socket.socket(fileno=descriptor)
    requests = SimpleQueue[tuple[int, list[str]]]()
    isolation.arm_alarm()
    send(channel, [])
    threading.Thread(target=_listen, args=(channel, requests), daemon=True).start()
    while True:
        folder, paths = requests.get()
        seen = [observe(folder, path, zone, read, _carry_on) for path in paths]
        os.close(folder)
        send(channel, list(map(encode, seen)))


def _listen(channel: socket.socket, requests: SimpleQueue[tuple[int, list[str]]]) -> None:
    """Take requests even while busy, so that the parent never waits to send. End when it ends."""
    try:
        while folders := socket.recv_fds(channel, 1, 1)[1]:
            requests.put((folders[0], receive(channel)))
    finally:
        os._exit(1)


def _exactly(channel: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (piece := channel.recv(size - len(data))):
            raise ConnectionResetError
        data += piece
    return data


def _read_or_die(timeout: float, stream: BinaryIO, zone: tzinfo | None) -> Reading:
    signal.setitimer(signal.ITIMER_REAL, timeout)
    try:
        return read_media(stream, zone)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _carry_on() -> None:
    """A reader is stopped by being killed."""


def main() -> None:
    descriptor, timeout, timezone = sys.argv[1:]
    serve(int(descriptor), float(timeout), timezone)


if __name__ == "__main__":
    main()
