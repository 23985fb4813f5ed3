"""The process that keeps the hook's code loaded when there is no server.

It keeps no state. For each call it tries the server, opens the journal and reads the settings, as
a hook that decided by itself would. Between calls the journal is closed, so it can be replaced.
`background_client.py` starts this process, and describes the protocol.
"""

import os
import socket
import sys
import sysconfig
import threading
import time
from contextlib import ExitStack, closing, suppress

from fractal_librarian.service.hook import answers, server_client
from fractal_librarian.service.hook.limits import MAX_PAYLOAD_BYTES, TIMEOUT_SECONDS

IDLE_SECONDS = 600.0
_POLL_SECONDS = 0.25
_PACKAGES = sysconfig.get_path("purelib")


def serve(listener: socket.socket, path: str, inode: int, idle: float = IDLE_SECONDS) -> None:
    """Answer calls until none comes for `idle` seconds, or the socket or the code is replaced."""
    started, last_call = time.time(), time.monotonic()
    listener.settimeout(_POLL_SECONDS)
    with listener:
        while True:
            try:
                connection, _ = listener.accept()
            except TimeoutError:
                if _is_file(path, inode) and time.monotonic() - last_call < idle:
                    continue
                break
            if _code_changed_since(started):
                connection.close()  # That hook starts a new process, whose socket replaces ours.
                return
            last_call = time.monotonic()
            threading.Thread(target=_answer, args=[connection]).start()
        if _is_file(path, inode):
            os.unlink(path)


def _is_file(path: str, inode: int) -> bool:
    try:
        return os.stat(path).st_ino == inode
    except OSError:
        return False


def _code_changed_since(started: float) -> bool:
    """Return whether a package was installed, or a loaded module of ours was edited or removed.

    A time in the future comes from another machine's clock, and is no change.
    """
    ours = (m for name, m in sys.modules.copy().items() if name.startswith("fractal_librarian"))
    paths = [_PACKAGES, *(module.__file__ for module in ours if module.__file__)]
    try:
        return any(started < os.stat(path).st_ctime <= time.time() for path in paths)
    except OSError:
        return True


def _answer(connection: socket.socket) -> None:
    # Closing the journal syncs it to disk, so that is left until the hook has its answer.
    with suppress(OSError), ExitStack() as afterwards, connection:
        connection.settimeout(TIMEOUT_SECONDS)
        connection.sendall(b"\n")
        with connection.makefile("rb") as stream:
            sent, separator, payload = stream.read(2 * MAX_PAYLOAD_BYTES).partition(b"\0")
        if not separator:
            return
        token = os.fsdecode(sent)
        try:
            answer = server_client.ask(token, payload) or decide(token, payload, afterwards)
        except Exception as error:
            answer = answers.undecided(error)
        connection.sendall(f"{answers.output(answer, payload)}\n".encode())


def decide(token: str, payload: bytes, afterwards: ExitStack) -> answers.HookAnswer:
    """Decide in this process. The journal stays open until `afterwards` exits."""
    from fractal_librarian.service.hook.decision import clear
    from fractal_librarian.service.wiring import open_journal

    return clear(afterwards.enter_context(closing(open_journal())), token, payload)


if __name__ == "__main__":
    serve(socket.socket(fileno=sys.stdin.fileno()), sys.argv[1], int(sys.argv[2]))
