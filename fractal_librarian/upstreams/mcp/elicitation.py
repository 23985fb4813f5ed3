"""Holds a server's request for input until the operator answers it, or its call ends."""

import asyncio
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import anyio
from anyio.to_thread import run_sync
from mcp_types import ElicitRequestParams, ElicitRequestURLParams, ElicitResult

from fractal_librarian.broker.call import Call
from fractal_librarian.broker.jobs import ASKING_OPERATOR
from fractal_librarian.journal import Json, to_json
from fractal_librarian.upstreams import questions

_MAX_QUESTIONS_PER_CALL = 20
_MAX_QUESTION_CHARS = 100_000


class WaitingCall:
    """A call that waits for a server. Its timeout does not run while a person is being asked."""

    def __init__(self, call: Call, seconds: float) -> None:
        self.call = call
        self.timeout = anyio.move_on_after(seconds)
        self.ended = asyncio.Event()
        self.asked = 0
        self._seconds = seconds
        self._open = 0

    @contextmanager
    def asking(self) -> Iterator[None]:
        self.asked += 1
        self._open += 1
        self.timeout.deadline = math.inf
        self.call.report(ASKING_OPERATOR)
        try:
            yield
        finally:
            self._open -= 1
            if not self._open:
                self.timeout.deadline = anyio.current_time() + self._seconds
                self.call.report("")


async def ask_operator(
    server: str, callers: Sequence[WaitingCall], params: ElicitRequestParams
) -> ElicitResult:
    """Ask on behalf of the calls that may have caused the question, and return the answer."""
    body: Json = {"message": params.message}
    if isinstance(params, ElicitRequestURLParams):
        body["url"] = params.url
    else:
        body["form"] = params.requested_schema
    may_ask = any(caller.asked < _MAX_QUESTIONS_PER_CALL for caller in callers)
    if not may_ask or len(to_json(body)) > _MAX_QUESTION_CHARS:
        return ElicitResult(action="cancel")
    calls = [caller.call for caller in callers]
    journal, watch = calls[0].journal, calls[0].services.watch
    with ExitStack() as stack:
        for caller in callers:
            stack.enter_context(caller.asking())
        question = await run_sync(questions.ask, journal, server, calls, body)
        answered = watch.until(question.mission, lambda: questions.answer_to(journal, question))
        abandoned = asyncio.create_task(_all_ended(callers))
        try:
            either: list[asyncio.Future[Any]] = [asyncio.wrap_future(answered), abandoned]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            abandoned.cancel()
            if answered.cancel():
                with anyio.CancelScope(shield=True):
                    await run_sync(questions.withdraw, journal, question)
    if answered.cancelled():
        return ElicitResult(action="cancel")
    answer = answered.result()
    return ElicitResult(action=answer.action.value, content=answer.values)


async def _all_ended(callers: Sequence[WaitingCall]) -> None:
    for caller in callers:
        await caller.ended.wait()
