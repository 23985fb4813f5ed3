"""A pool of MCP connections. It shares them, limits their number and closes idle ones.

All connections and all waiting run on one event loop, in a background thread, and only that thread
touches the slots. A retired connection gets no new users, and is closed when its last user leaves.
It keeps its slot until it has fully closed.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import TypeVar

import anyio
from anyio.from_thread import start_blocking_portal

from fractal_librarian.upstreams.client import UpstreamError
from fractal_librarian.upstreams.configuration import ServerEntry
from fractal_librarian.upstreams.mcp.session import McpConnection

Result = TypeVar("Result")
_SHUTTING_DOWN = "The librarian is shutting down"


@dataclass(eq=False)
class _PoolSlot:
    connection: McpConnection
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    users: int = 0
    used_at: float = field(default_factory=time.monotonic)


class ConnectionPool:
    def __init__(self, size: int, idle_seconds: float) -> None:
        self._size = size
        self._idle_seconds = idle_seconds
        self._slots: dict[_PoolSlot, asyncio.Task[None]] = {}
        self._changed = asyncio.Event()
        self._closed = False
        self._loop = start_blocking_portal()
        self._portal = self._loop.__enter__()

    def submit(self, work: Callable[[], Awaitable[Result]]) -> Future[Result]:
        """Start `work` on the pool's loop. Cancelling the future cancels it."""
        try:
            return self._portal.start_task_soon(work)
        except RuntimeError:
            raise UpstreamError(_SHUTTING_DOWN) from None

    @asynccontextmanager
    async def using(self, wanted: McpConnection) -> AsyncIterator[McpConnection]:
        """Yield an open connection that is like `wanted`, or else open `wanted` itself."""
        while not (slot := self._take(wanted)):
            await self._changed.wait()
        try:
            yield slot.connection
        finally:
            slot.users -= 1
            slot.used_at = time.monotonic()
            self._close_unused()
            self._notify()

    def retire(self, server: ServerEntry) -> None:
        self._portal.call(self._close_unused, lambda connection: connection.server is server)

    def sweep(self, has_ended: Callable[[str], bool]) -> None:
        """Close the connections that are idle or dead, or whose one mission has ended."""
        owners = {slot.connection.owner for slot in self._slots.copy()}
        ended = {owner for owner in owners if owner and has_ended(owner)}
        if owners:
            self._portal.call(self._close_unused, lambda connection: connection.owner in ended)

    def close(self) -> None:
        """Close all connections, and wait for their child processes to exit."""
        self._portal.call(self._close_all)
        self._portal.call(self._portal.stop, True)
        self._loop.__exit__(None, None, None)

    async def _close_all(self) -> None:
        self._closed = True
        for slot in self._slots:
            slot.scope.cancel()
        await asyncio.gather(*self._slots.values(), return_exceptions=True)

    def _close_unused(self, retire: Callable[[McpConnection], bool] = lambda _: False) -> None:
        for slot in self._slots:
            connection = slot.connection
            idle = not slot.users and time.monotonic() - slot.used_at > self._idle_seconds
            connection.retired |= idle or retire(connection)
            if connection.retired and not slot.users:
                slot.scope.cancel()

    def _take(self, wanted: McpConnection) -> _PoolSlot | None:
        if self._closed:
            raise UpstreamError(_SHUTTING_DOWN)
        usable = [slot for slot in self._slots if not slot.connection.retired]
        slot = next((slot for slot in usable if slot.connection.is_like(wanted)), None)
        if slot is None and len(self._slots) >= self._size:
            leaving = any(s.connection.retired and not s.users for s in self._slots)
            if not leaving and (free := [s for s in usable if not s.users]):
                min(free, key=lambda s: s.used_at).connection.retired = True
            self._close_unused()
            return None
        if slot is None:
            slot = _PoolSlot(wanted)
            self._slots[slot] = asyncio.create_task(self._keep_open(slot))
        slot.users += 1
        return slot

    async def _keep_open(self, slot: _PoolSlot) -> None:
        try:
            with slot.scope:
                await slot.connection.run()
        finally:
            del self._slots[slot]
            self._notify()

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
