"""A pool of MCP connections. It shares them, limits their number and closes idle ones.

All connections run on one event loop, in a background thread. A retired connection gets no new
users, and is closed when its last user leaves. It keeps its slot until it has fully closed.
"""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field

from anyio.from_thread import start_blocking_portal

from fractal_librarian.upstreams.client import UpstreamError
from fractal_librarian.upstreams.configuration import ServerEntry
from fractal_librarian.upstreams.mcp.session import McpConnection

POLL_SECONDS = 0.02


@dataclass(eq=False)
class _PoolSlot:
    connection: McpConnection
    argv: list[str]
    task: Future[None]
    users: int = 0
    retired: bool = False
    used_at: float = field(default_factory=time.monotonic)
    closed: threading.Event = field(default_factory=threading.Event)


class ConnectionPool:
    def __init__(self, size: int, idle_seconds: float) -> None:
        self._size = size
        self._idle_seconds = idle_seconds
        self._slots: list[_PoolSlot] = []
        self._lock = threading.Lock()
        self._closed = False
        self._loop = start_blocking_portal()
        self.portal = self._loop.__enter__()

    @contextmanager
    def using(
        self,
        server: ServerEntry,
        argv: list[str],
        waiting: Callable[[], None],
        *,
        once: bool = False,
    ) -> Iterator[McpConnection]:
        """Yield a connection, which is shared with other callers that give the same command.

        `waiting` is called while the pool is full, and may raise to give up. After an error the
        connection is closed, because the server's state is unknown.
        """
        while not (slot := self._take(server, argv)):
            waiting()
            time.sleep(POLL_SECONDS)
        succeeded = False
        try:
            yield slot.connection
            succeeded = True
        finally:
            with self._lock:
                slot.users -= 1
                slot.used_at = time.monotonic()
                slot.retired |= once or not succeeded
            self.sweep()

    def retire(self, server: ServerEntry) -> None:
        with self._lock:
            for slot in self._slots:
                slot.retired |= slot.connection.server is server
        self.sweep()

    def sweep(self) -> None:
        """Close the connections that are idle, dead or retired."""
        with self._lock:
            self._slots = [slot for slot in self._slots if not slot.closed.is_set()]
            for slot in self._slots:
                idle = time.monotonic() - slot.used_at > self._idle_seconds
                if not slot.users and (idle or slot.retired or slot.connection.closed):
                    slot.retired = True
                    slot.task.cancel()

    def close(self) -> None:
        """Close all connections, and wait for their child processes to exit."""
        with self._lock:
            self._closed = True
            self._slots = []
        self.portal.call(self.portal.stop, True)
        self._loop.__exit__(None, None, None)

    def _take(self, server: ServerEntry, argv: list[str]) -> _PoolSlot | None:
        self.sweep()
        with self._lock:
            if self._closed:
                raise UpstreamError("The librarian is shutting down")
            usable = [s for s in self._slots if not (s.retired or s.connection.closed)]
            slot = next(
                (s for s in usable if s.connection.server is server and s.argv == argv), None
            )
            if slot is None and len(self._slots) >= self._size:
                leaving = any(s.retired and not s.users for s in self._slots)
                if not leaving and (free := [s for s in usable if not s.users]):
                    min(free, key=lambda s: s.used_at).retired = True
                return None
            slot = slot or self._open(server, argv)
            slot.users += 1
            return slot

    def _open(self, server: ServerEntry, argv: list[str]) -> _PoolSlot:
        connection, closed = McpConnection(server, argv), threading.Event()

        async def run() -> None:
            try:
                await connection.run()
            finally:
                closed.set()

        slot = _PoolSlot(connection, argv, self.portal.start_task_soon(run), closed=closed)
        self._slots.append(slot)
        return slot
