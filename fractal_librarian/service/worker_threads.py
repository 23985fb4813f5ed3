"""Runs blocking functions for an event loop.

`loop.run_in_executor` does the same through two chained futures and several locks, which slow
down every invoke. Here only the loop's thread keeps track of the workers, so nothing is locked,
and a worker goes back to sleep as soon as it has woken the loop.
"""

import asyncio
import atexit
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_Inbox = SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None]


class WorkerThreads:
    """Starts threads as they are needed, and reuses them. Use it from one event loop at a time."""

    def __init__(self, most: int, name: str) -> None:
        self._name = name
        self._room = asyncio.Semaphore(most)
        self._threads: dict[_Inbox, threading.Thread] = {}
        self._idle: list[_Inbox] = []
        self._closed = False
        atexit.register(self._finish)

    async def run(self, work: Callable[[], T]) -> T:
        """Run `work` with the caller's context variables. Cancelling does not interrupt it."""
        async with self._room:
            if self._closed:
                raise RuntimeError("The worker threads are closed.")
            inbox = self._idle.pop() if self._idle else self._start()
            result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
            inbox.put((partial(copy_context().run, work), result))
            return await result

    def close(self) -> None:
        """Let each thread end after its current work, which the process awaits before it exits."""
        self._closed = True
        for inbox in self._threads:
            inbox.put(None)

    def _finish(self) -> None:
        self.close()
        for thread in self._threads.values():
            thread.join()

    def _start(self) -> _Inbox:
        inbox: _Inbox = SimpleQueue()
        thread = threading.Thread(target=self._serve, args=(inbox,), name=self._name, daemon=True)
        thread.start()
        self._threads[inbox] = thread
        return inbox

    def _serve(self, inbox: _Inbox) -> None:
        while task := inbox.get():
            work, result = task
            try:
                deliver = partial(result.set_result, work())
            except BaseException as error:
                deliver = partial(result.set_exception, error)
            with suppress(RuntimeError):  # The loop has closed.
                result.get_loop().call_soon_threadsafe(self._done, inbox, result, deliver)
            del task, work, result, deliver  # An idle thread must not keep a large reply alive.

    def _done(
        self, inbox: _Inbox, result: asyncio.Future[Any], deliver: Callable[[], None]
    ) -> None:
        self._idle.append(inbox)
        if not result.cancelled():
            deliver()
