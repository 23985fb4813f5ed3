"""What the HTTP and MCP faces share: from a token and a request to the broker's reply."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

from fractal_librarian.broker.operations import REVOKED, Broker, unrecorded
from fractal_librarian.broker.replies import Reply
from fractal_librarian.broker.requests import Sent
from fractal_librarian.journal import JournalError
from fractal_librarian.lease.facts import Operation, Status
from fractal_librarian.lease.mission_state import State, load
from fractal_librarian.lease.tokens import mission_of

BAD_TOKEN = Reply(
    Status.DENIED,
    None,
    "Send Authorization: Bearer <token>. `librarian lease grant` prints the token.",
    error={"code": "bad_token", "message": "This is not a mission's token."},
)

_THREADS = 256  # a call that waits for a job holds one, and does nothing


class Door:
    def __init__(self, broker: Broker) -> None:
        self.broker = broker
        self._threads = ThreadPoolExecutor(_THREADS, "call")

    def mission_of(self, token: str) -> str | Reply:
        """The mission that a token opens, or the reply to one that opens none."""
        with self.broker.journal.reading() as reader:
            if (mission := mission_of(reader, token)) is None:
                return BAD_TOKEN
            return REVOKED if load(reader, mission).standing.ended is State.REVOKED else mission

    def knows(self, token: str) -> bool:
        """True for a revoked mission's token too, so that its agent can learn of that."""
        return self.mission_of(token) is not BAD_TOKEN

    async def answer(self, operation: Operation, token: str, sent: Sent) -> Reply:
        """The call runs to its end, and is recorded, even if the caller hangs up."""
        loop = asyncio.get_running_loop()
        run = copy_context().run  # it holds the chain of librarians that the call came by
        return await loop.run_in_executor(self._threads, run, self._answer, operation, token, sent)

    def close(self) -> None:
        self._threads.shutdown(wait=False)

    def _answer(self, operation: Operation, token: str, sent: Sent) -> Reply:
        try:
            mission = self.mission_of(token)
        except JournalError:
            return unrecorded()
        return (
            mission if isinstance(mission, Reply) else self.broker.answer(operation, mission, sent)
        )


def token_in(authorization: str | None) -> str:
    scheme, _, token = (authorization or "").strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""
