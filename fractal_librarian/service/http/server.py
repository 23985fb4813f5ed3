"""Runs the app under uvicorn, in the foreground or on a background thread."""

import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.locks import try_lock
from fractal_librarian.service.settings import url_at


def listen(host: str, port: int) -> socket.socket:
    """Bind before starting, so that a port in use gives a clear error. Port 0 picks a free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error}. If a librarian is serving there "
            "already, use it; else choose another --port or --host."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    return url_at(*listener.getsockname()[:2])


@contextmanager
def announced(home: Path, url: str) -> Iterator[None]:
    """Let `running_url` find this server. The lock shows that the file's server still runs."""
    path = home / "servers" / str(os.getpid())
    with ExitStack() as stack:
        with suppress(OSError):  # The server must start on a full disk.
            path.parent.mkdir(mode=0o700, exist_ok=True)
            file = stack.enter_context(path.open("wb", buffering=0))
            stack.callback(path.unlink, missing_ok=True)
            try_lock(file, timeout=1)
            file.write(url.encode())
        yield


def running_url(home: Path) -> str | None:
    """Return the address of a server that uses this state folder."""
    for path in home.glob("servers/*"):
        with suppress(FileNotFoundError), path.open() as file:
            if not try_lock(file) and (url := file.read()):
                return url
    return None


def run(app: ASGIApp, listener: socket.socket) -> None:
    """Serve until SIGINT or SIGTERM. After SIGTERM, return so that the caller can clean up."""
    server = _server(app)
    # uvicorn raises the signal again when it is done, and by default that kills the process.
    signal.signal(signal.SIGTERM, server.handle_exit)
    server.run([listener])


@contextmanager
def in_background(app: ASGIApp, port: int = 0) -> Iterator[str]:
    """Serve on a loopback port, by default a free one, and yield the URL."""
    server, listener = _server(app), listen("127.0.0.1", port)
    url = url_of(listener)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    while thread.is_alive() and not server.started:
        time.sleep(0.005)
    try:
        yield url
    finally:
        server.should_exit = True
        thread.join()


def _server(app: ASGIApp) -> uvicorn.Server:
    # No access log: the journal records every call, and a URL may contain a login code.
    config = uvicorn.Config(
        app,
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=5,
    )
    return uvicorn.Server(config)
