"""Passes a request from HTTP or MCP to the broker, and turns replies into HTTP responses."""

import asyncio
import time
from functools import partial
from itertools import product
from weakref import WeakValueDictionary

from prometheus_client import Histogram
from starlette.responses import Response

from fractal_librarian.broker.operations import REVOKED, Broker, journal_unavailable
from fractal_librarian.broker.replies import BrokerReply
from fractal_librarian.broker.requests import RawRequest
from fractal_librarian.broker.waiting import Pending
from fractal_librarian.journal import JournalError, Reader, to_json
from fractal_librarian.lease.facts import Operation, Status
from fractal_librarian.lease.mission_state import Mission, MissionStatus, load
from fractal_librarian.lease.tokens import mission_of
from fractal_librarian.service.worker_threads import WorkerThreads

BAD_TOKEN = BrokerReply(
    Status.DENIED,
    None,
    "Send Authorization: Bearer <token>. `librarian lease grant` prints the token.",
    error={"code": "bad_token", "message": "This is not a mission's token."},
)

_THREADS = 256  # high, because a call to a slow disk or a plugin may block its thread
_THREADS_PER_MISSION = 4  # so that a burst from one mission queues here, not at the journal
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 5, 30)


class Dispatcher:
    """Finds the mission for a token, runs the call on a worker thread, and counts it."""

    def __init__(self, broker: Broker) -> None:
        self.broker = broker
        self._threads = WorkerThreads(_THREADS, "call")
        self._turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._tasks: set[asyncio.Task[BrokerReply]] = set()  # the loop holds tasks only weakly
        self.call_counts = dict.fromkeys(product(Operation, Status), 0)
        self.call_seconds = Histogram(
            "librarian_call_seconds",
            "Time from a call's arrival to its reply.",
            ["operation"],
            registry=None,
            buckets=_BUCKETS,
        )
        self._seconds = {operation: self.call_seconds.labels(operation) for operation in Operation}

    def mission_of(self, token: str) -> str | BrokerReply:
        """Return the token's mission, or the refusal to send if it is unknown or revoked."""
        with self.broker.journal.reading() as reader:
            if (mission := _mission_of(token, reader)) is None:
                return BAD_TOKEN
            return REVOKED if mission.state.ended is MissionStatus.REVOKED else mission.id

    def knows(self, token: str) -> bool:
        """Return whether the token belongs to a mission, even a revoked one.

        The agent of a revoked mission must be able to connect to learn that it was revoked.
        """
        return self.mission_of(token) is not BAD_TOKEN

    async def answer(self, operation: Operation, token: str, sent: RawRequest) -> BrokerReply:
        """Run the call. It finishes and is recorded even if the client disconnects."""
        started = time.perf_counter()
        task = asyncio.create_task(self._run(operation, token, sent))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        reply = await asyncio.shield(task)
        self._seconds[operation].observe(time.perf_counter() - started)
        self.call_counts[operation, reply.status] += 1  # no lock: only the event loop writes
        return reply

    def close(self) -> None:
        self._threads.close()

    async def _run(self, operation: Operation, token: str, sent: RawRequest) -> BrokerReply:
        turn = self._turns.setdefault(token, asyncio.Semaphore(_THREADS_PER_MISSION))
        async with turn:
            reply = await self._threads.run(partial(self._begin, operation, token, sent))
        if not isinstance(reply, Pending):
            return reply
        await asyncio.wait([asyncio.wrap_future(reply.ready)], timeout=reply.seconds)
        async with turn:
            return await self._threads.run(reply.resume)

    def _begin(
        self, operation: Operation, token: str, sent: RawRequest
    ) -> BrokerReply | Pending[BrokerReply]:
        try:
            mission = self.broker.journal.look_up(partial(_mission_of, token))
        except JournalError:
            return journal_unavailable()
        return self.broker.begin(operation, mission, sent) if mission else BAD_TOKEN


def _mission_of(token: str, reader: Reader) -> Mission | None:
    return load(reader, mission) if (mission := mission_of(reader, token)) else None


def bearer_token(authorization: str | None) -> str:
    scheme, _, token = (authorization or "").strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def respond(reply: BrokerReply, code: int = 200) -> Response:
    headers = None
    if reply is BAD_TOKEN:
        code, headers = 401, {"WWW-Authenticate": "Bearer"}
    return Response(to_json(reply.as_json()), code, headers, "application/json")


def reject(code: int, name: str, message: str, advice: str) -> Response:
    """Refuse a request before it reaches a mission. It gets no receipt and triggers no stop."""
    return respond(
        BrokerReply(Status.DENIED, None, advice, error={"code": name, "message": message}), code
    )
