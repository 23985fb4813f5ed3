"""The link to an MCP server, over stdio or HTTP."""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from fractal_librarian.broker.call import Call
from fractal_librarian.broker.replies import Ending, Failed
from fractal_librarian.capabilities.upstreams.configuration import Server
from fractal_librarian.capabilities.upstreams.connection import Connection
from fractal_librarian.capabilities.upstreams.links import Tool, UpstreamError
from fractal_librarian.capabilities.upstreams.mcp_results import ending_of, tools_of, upstream_error
from fractal_librarian.capabilities.upstreams.pool import POLL_SECONDS, Pool
from fractal_librarian.journal import Json
from fractal_librarian.journal.secrecy import Secrets
from fractal_librarian.lease.stops import StopKind

Result = TypeVar("Result")

FRESH_SECONDS = 60
"""An older listing is asked for again before a call, since not every server tells of changes."""

_UNSURE = "It may have run. Check what it did before you invoke it again."


class _Unauthorized(UpstreamError):
    pass


class _SessionLost(UpstreamError):
    """The server turned the request away unread."""


class _Answered(UpstreamError):
    """The server is well, and answered with an error."""


@dataclass(frozen=True)
class McpLink:
    server: Server
    pool: Pool
    secrets: Secrets
    command: Callable[[tuple[str, ...]], list[str]]
    """Gives the command under which these sources are read-only."""
    on_listing: Callable[[list[Tool]], None]
    require_accepted: Callable[[Tool], None]
    start_seconds: float
    call_seconds: float

    def tools(self) -> list[Tool]:
        waiting = _limit(self.start_seconds, "start_timeout")
        with self.pool.using(self.server, self.command(()), waiting, once=True) as connection:
            return self._list(connection, waiting)

    def call(self, tool: Tool, arguments: Json, call: Call) -> Ending:
        try:
            try:
                return self._call(tool, arguments, call)
            except _SessionLost:
                return self._call(tool, arguments, call)
        except _Unauthorized as error:
            message = f"{self.server.name}: {error}."
            raise call.halt(StopKind.AUTHENTICATION, self.server.name, message) from None

    def close(self) -> None:
        self.pool.retire(self.server)

    def _call(self, tool: Tool, arguments: Json, call: Call) -> Ending:
        starting = _limit(self.start_seconds, "start_timeout", call)
        with self.pool.using(self.server, self.command(call.lease.sources), starting) as connection:
            self._refresh(connection, starting)
            try:
                self.require_accepted(tool)
            except Failed as held:
                return held
            return self._send(connection, tool, arguments, call)

    def _refresh(self, connection: Connection, waiting: Callable[[], None]) -> None:
        while not connection.listing.acquire(timeout=POLL_SECONDS):
            waiting()
        try:
            at = connection.listed_at
            if at is None or time.monotonic() - at > FRESH_SECONDS:
                self.on_listing(self._list(connection, waiting))
        except BaseException:
            connection.listed_at = None
            raise
        finally:
            connection.listing.release()

    def _list(self, connection: Connection, waiting: Callable[[], None]) -> list[Tool]:
        while not connection.client.done():
            waiting()
            if connection.cause or (connection.over and not wait([connection.client], 0.2).done):
                raise self._explain(connection, connection.cause)
            wait([connection.client], POLL_SECONDS)
        listing = self.pool.portal.start_task_soon(connection.list_tools)
        return tools_of(self._await(connection, listing, waiting))

    def _send(self, connection: Connection, tool: Tool, arguments: Json, call: Call) -> Ending:
        session = connection.client.result().session
        answer = self.pool.portal.start_task_soon(partial(session.call_tool, tool.name, arguments))
        waiting = _limit(self.call_seconds, "call_timeout", call)
        try:
            return ending_of(self._await(connection, answer, waiting), self.secrets)
        except _Answered as error:
            return upstream_error(str(error), self.secrets)
        except (_Unauthorized, _SessionLost):
            raise
        except UpstreamError as error:
            raise Failed("no_answer", f"{self.server.name}: {error}.", _UNSURE) from None

    def _await(
        self, connection: Connection, future: Future[Result], waiting: Callable[[], None]
    ) -> Result:
        try:
            while not wait([future], POLL_SECONDS).done:
                waiting()
                if future.cancelled() or (connection.over and not wait([future], 0.2).done):
                    raise self._explain(connection, connection.cause)
        finally:
            future.cancel()
        try:
            return future.result()
        except Exception as error:
            raise self._explain(connection, error) from None

    def _explain(self, connection: Connection, error: BaseException | None) -> UpstreamError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        clean = self.secrets.remove_from
        if connection.refusal == 401:
            return _Unauthorized('It refused our credentials (401). Mend its "headers"')
        if isinstance(error, SessionNotFoundError):
            return _SessionLost("It has lost our session")
        status = f" (HTTP {connection.refusal})" if connection.refusal else ""
        if error is None or isinstance(error, ConnectionClosedError):
            said = clean(connection.stderr.decode(errors="replace")).strip()[-400:]
            return UpstreamError(f"It ended, saying: {said}" if said else f"It ended{status}")
        if isinstance(error, MCPError):
            return _Answered(clean(error.message) + status)
        # The text of an HTTP error quotes the address, whose very path may be a secret.
        reason = status or f" ({clean(str(error) or type(error).__name__)[:400]})"
        return UpstreamError(f"It cannot be used{reason}. Check its entry, and that it runs")


def _limit(seconds: float, setting: str, call: Call | None = None) -> Callable[[], None]:
    """What to call while waiting. It raises at a cancel, a stop, or the end of the time."""
    deadline = time.monotonic() + seconds

    def waiting() -> None:
        if call:
            call.checkpoint()
        if time.monotonic() > deadline:
            raise UpstreamError(f"It did not answer within {seconds:g} s, the {setting}")

    return waiting
