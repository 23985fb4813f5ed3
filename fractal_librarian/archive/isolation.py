"""Run a parser in a child process, so that a damaged file cannot crash or hang the caller.

A `Worker` is one child process, connected to its parent by a socket. They exchange:

    parent: the handler, a function that can be pickled
    child:  an empty reply, once it has imported the handler
    parent: a file descriptor and a tuple of arguments  (any number, without waiting for replies)
    child:  handler(descriptor, *arguments)             (one for each request, in order)

A handler wraps risky work in `with_timeout`, which kills the child if the work hangs. So the parent
sees both a hang and a crash as a ConnectionError, and can start another worker. A child exits as
soon as its parent does.
"""

import gc
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NoReturn, TypeVar

TIMEOUT_SECONDS = 15.0
PROGRAM = f"from {__name__} import main; main()"

_START_SECONDS = 10.0
# A read from a failing disk can block even a killed process.
_EXIT_SECONDS = 2.0
_LENGTH_BYTES = 4
# Python imports from its working folder, so a child must not start in a source.
_WORKING_FOLDER = Path(__file__).parents[2]

_T = TypeVar("_T")
_Default = TypeVar("_Default")


class Worker:
    """A child process that calls `handler` for each request. Its first reply is empty."""

    def __init__(self, handler: Callable[..., object]) -> None:
        self.channel, child_end = socket.socketpair()
        with child_end:
            # Forking saves Python's start-up time.
            self._kill = (_fork if _is_single_threaded() else _spawn)(child_end.fileno())
        with suppress(ConnectionError):
            _send(self.channel, handler)

    def submit(self, descriptor: int, *arguments: object) -> None:
        with suppress(ConnectionError):  # The child died, which `receive` will report.
            socket.send_fds(self.channel, [b"?"], [descriptor])
            _send(self.channel, arguments)

    def receive(self) -> Any:
        """Return the next reply. Raise ConnectionError if the child has died."""
        return _receive(self.channel)

    def close(self) -> None:
        self.channel.close()
        self._kill()


def map_isolated(
    function: Callable[[int], _T], descriptors: Iterable[int], default: _Default
) -> list[_T | _Default]:
    """Call `function` on each open file in a worker. A crash or a timeout gives `default`."""
    pending = list(descriptors)
    results: list[_T | _Default] = []
    while len(results) < len(pending):
        with closing(Worker(partial(with_timeout, TIMEOUT_SECONDS, function))) as worker:
            worker.channel.settimeout(TIMEOUT_SECONDS + _START_SECONDS)
            try:
                worker.receive()
                for descriptor in pending[len(results) :]:
                    worker.submit(descriptor)
                    results.append(worker.receive())
            except (ConnectionError, TimeoutError):
                results.append(default)
    return results


def with_timeout(seconds: float, function: Callable[..., _T], *arguments: object) -> _T:
    """Call `function`, and kill this process if it takes too long. Use it only in a worker."""
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        return function(*arguments)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def main() -> None:
    _serve(int(sys.argv[1]))


def _is_single_threaded() -> bool:
    """Forking is safe only if no other thread can hold a lock. Only Linux lists the threads."""
    with suppress(OSError):
        return len(os.listdir("/proc/self/task")) == 1
    return False


def _spawn(channel: int) -> Callable[[], None]:
    """Start a new Python as the child, and return a function that kills it."""
    process = subprocess.Popen(
        [sys.executable, "-c", PROGRAM, str(channel)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[channel],
        cwd=_WORKING_FOLDER,
        start_new_session=True,
    )

    def kill() -> None:
        process.kill()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_EXIT_SECONDS)

    return kill


def _fork(channel: int) -> Callable[[], None]:
    """Fork the child, and return a function that kills it."""
    if (child := os.fork()) == 0:
        _serve_after_fork(channel)

    def kill() -> None:
        deadline = time.monotonic() + _EXIT_SECONDS
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(child, signal.SIGKILL)
            while not os.waitpid(child, os.WNOHANG)[0] and time.monotonic() < deadline:
                time.sleep(0.001)

    return kill


def _serve_after_fork(channel: int) -> NoReturn:
    """Close the inherited descriptors, which include the archive's lock, and serve requests."""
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
        _serve(channel)
    finally:
        os._exit(1)


def _serve(descriptor: int) -> None:
    # The default action of SIGALRM ends the process, even inside C code.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    channel = socket.socket(fileno=descriptor)
    handler = _receive(channel)
    _send(channel, ())
    requests = SimpleQueue[tuple[int, tuple[object, ...]]]()
    threading.Thread(target=_listen, args=(channel, requests), daemon=True).start()
    while True:
        file, arguments = requests.get()
        result = handler(file, *arguments)
        os.close(file)
        _send(channel, result)


def _listen(channel: socket.socket, requests: SimpleQueue[tuple[int, tuple[object, ...]]]) -> None:
    """Queue requests so that the parent never blocks on sending. Exit when the parent does."""
    try:
        while descriptors := socket.recv_fds(channel, 1, 1)[1]:
            requests.put((descriptors[0], _receive(channel)))
    finally:
        os._exit(1)


def _send(channel: socket.socket, message: object) -> None:
    body = pickle.dumps(message)
    channel.sendall(len(body).to_bytes(_LENGTH_BYTES) + body)


def _receive(channel: socket.socket) -> Any:
    length = int.from_bytes(_read_exactly(channel, _LENGTH_BYTES))
    return pickle.loads(_read_exactly(channel, length))


def _read_exactly(channel: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (piece := channel.recv(size - len(data))):
            raise ConnectionResetError
        data += piece
    return data
