"""Finds, starts and asks the hook's background process.

The process listens on a Unix socket in `hook/` in the state folder. The socket's name is a checksum
of all that the process is started with, so a hook only reaches one that it could have started.

One connection carries one call:

1. The process sends a newline. Until then the hook has sent nothing, so it may still ask
   elsewhere. Afterwards it must not, because the call may have been recorded.
2. The hook sends the token, a NUL byte and the payload, and closes its side.
3. The process sends the answer and a newline. An answer without the newline was cut short.
"""

import os
import sys
import zlib
from _socket import AF_UNIX, SHUT_WR, socket  # `socket` would add half to Python's start-up time
from contextlib import chdir, closing, suppress

from fractal_librarian.service.state_folder import state_folder

FOLDER = "hook"
_GREETING_SECONDS = 5.0
_PASSED_ON = (
    *("LIBRARIAN_", "HOME", "XDG_DATA_HOME", "TMPDIR", "TZ", "LANG", "LC_"),
    *("PYTHON", "LD_", "DYLD_", "SSL_"),
)
"""The prefixes of the environment variables that the process gets. It never gets the token."""


class BackgroundClient:
    def __init__(self) -> None:
        home = state_folder()
        self._folder = os.path.join(home, FOLDER)
        self._env = {
            name: value
            for name, value in sorted(os.environ.items())
            if name.startswith(_PASSED_ON) and not name.startswith("LIBRARIAN_TOKEN")
        }
        self._env["LIBRARIAN_HOME"] = home
        self._env["PYTHONPATH"] = os.pathsep.join(map(os.path.realpath, sys.path))
        identity = (sys.executable, self._env, os.geteuid(), os.getgroups(), _namespaces())
        self._name = f"{zlib.crc32(ascii(identity).encode()):08x}.socket"

    def ask(self, token: str, payload: bytes) -> str | None:
        """Return the answer of a running process, or None if the call was not sent."""
        with closing(socket(AF_UNIX)) as connection:
            try:
                connection.settimeout(_GREETING_SECONDS)
                with chdir(self._folder):  # A socket's path may have only about 100 bytes.
                    connection.connect(self._name)
            except OSError:
                return None
            return _exchange(connection, token, payload)

    def start_and_ask(self, token: str, payload: bytes) -> str | None:
        """Like `ask`, but start a new process, which replaces any other."""
        with closing(socket(AF_UNIX)) as connection:
            try:
                with suppress(FileExistsError):
                    os.mkdir(self._folder, 0o700)
                with chdir(self._folder):
                    self._start(connection)
            except OSError:
                return None
            return _exchange(connection, token, payload)

    def _start(self, connection: socket) -> None:
        """Listen on behalf of the process, so that other hooks queue up while it loads."""
        import subprocess

        command = [sys.executable, "-P", "-m", f"{__package__}.background", self._name]
        with closing(socket(AF_UNIX)) as listener, open("errors.log", "ab") as log:
            listener.bind(unpublished := f"{os.urandom(8).hex()}.new")
            os.chmod(unpublished, 0o600)
            listener.listen()
            connection.connect(unpublished)
            os.replace(unpublished, self._name)
            subprocess.Popen(
                [*command, str(os.stat(self._name).st_ino)],
                stdin=listener.fileno(),
                stdout=log,
                stderr=log,
                env=self._env,
                start_new_session=True,
            )


def _namespaces() -> list[str]:
    """Containers can share a state folder, and yet see other files and another loopback."""
    links = (f"/proc/self/ns/{kind}" for kind in ("mnt", "net"))
    return [os.readlink(link) for link in links if os.path.exists(link)]


def _exchange(connection: socket, token: str, payload: bytes) -> str | None:
    try:
        if not connection.recv(1):
            return None
    except OSError:
        return None
    connection.settimeout(None)
    connection.sendall(os.fsencode(token) + b"\0" + payload)
    connection.shutdown(SHUT_WR)
    answer = b""
    while not answer.endswith(b"\n"):
        if not (part := connection.recv(65536)):
            raise ConnectionError("the hook's background process ended without an answer")
        answer += part
    return answer.decode().rstrip()
