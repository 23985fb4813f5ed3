"""The client for an MCP server, over stdio or HTTP."""

import os
import shutil
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from fractal_librarian.broker.call import Call
from fractal_librarian.broker.replies import CallResult, Failed
from fractal_librarian.journal import Json
from fractal_librarian.journal.secret_masking import Secrets
from fractal_librarian.lease.stops import StopKind
from fractal_librarian.sandbox import Confinement, Mechanism, probe, wrap
from fractal_librarian.upstreams.client import UpstreamError, UpstreamTool
from fractal_librarian.upstreams.configuration import ServerEntry, ServerKind
from fractal_librarian.upstreams.mcp.pool import POLL_SECONDS, ConnectionPool
from fractal_librarian.upstreams.mcp.session import (
    McpConnection,
    parse_result,
    parse_tools,
    upstream_error,
)

Result = TypeVar("Result")
_LISTING_TTL_SECONDS = 60
"""An older listing is refreshed before a call, because not every server announces changes."""
_MAY_HAVE_RUN = "It may have run. Check what it did before you invoke it again."


class _Unauthorized(UpstreamError):
    pass


class _SessionLost(UpstreamError):
    """The server rejected the request without running it, so it is safe to retry."""


class _ErrorResponse(UpstreamError):
    """The server is working, but it returned an error."""


@dataclass(frozen=True)
class McpClient:
    server: ServerEntry
    pool: ConnectionPool
    secrets: Secrets
    command: Callable[[tuple[str, ...]], list[str]]
    """Returns the server's command, with the given sources read-only."""
    on_listing: Callable[[list[UpstreamTool]], None]
    require_accepted: Callable[[UpstreamTool], None]
    start_seconds: float
    call_seconds: float

    def tools(self) -> list[UpstreamTool]:
        waiting = _timeout_check(self.start_seconds, "start_timeout")
        with self.pool.using(self.server, self.command(()), waiting, once=True) as connection:
            return self._list(connection, waiting)

    def call(self, tool: UpstreamTool, arguments: Json, call: Call) -> CallResult:
        try:
            try:
                return self._call(tool, arguments, call)
            except _SessionLost:
                return self._call(tool, arguments, call)
        except _Unauthorized as error:
            message = f"{self.server.name}: {error}."
            raise call.stop_error(StopKind.AUTHENTICATION, self.server.name, message) from None

    def close(self) -> None:
        self.pool.retire(self.server)

    def _call(self, tool: UpstreamTool, arguments: Json, call: Call) -> CallResult:
        starting = _timeout_check(self.start_seconds, "start_timeout", call)
        with self.pool.using(self.server, self.command(call.lease.sources), starting) as connection:
            self._refresh(connection, starting)
            try:
                self.require_accepted(tool)
            except Failed as held:
                return held
            return self._send(connection, tool, arguments, call)

    def _refresh(self, connection: McpConnection, waiting: Callable[[], None]) -> None:
        while not connection.listing_lock.acquire(timeout=POLL_SECONDS):
            waiting()
        try:
            at = connection.listed_at
            if at is None or time.monotonic() - at > _LISTING_TTL_SECONDS:
                self.on_listing(self._list(connection, waiting))
        except BaseException:
            connection.listed_at = None
            raise
        finally:
            connection.listing_lock.release()

    def _list(self, connection: McpConnection, waiting: Callable[[], None]) -> list[UpstreamTool]:
        while not connection.client.done():
            waiting()
            if connection.cause or (connection.closed and not wait([connection.client], 0.2).done):
                raise self._explain(connection, connection.cause)
            wait([connection.client], POLL_SECONDS)
        listing = self.pool.portal.start_task_soon(connection.list_tools)
        return parse_tools(self._await(connection, listing, waiting))

    def _send(
        self, connection: McpConnection, tool: UpstreamTool, arguments: Json, call: Call
    ) -> CallResult:
        session = connection.client.result().session
        response = self.pool.portal.start_task_soon(
            partial(session.call_tool, tool.name, arguments)
        )
        waiting = _timeout_check(self.call_seconds, "call_timeout", call)
        try:
            return parse_result(self._await(connection, response, waiting), self.secrets)
        except _ErrorResponse as error:
            return upstream_error(str(error), self.secrets)
        except (_Unauthorized, _SessionLost):
            raise
        except UpstreamError as error:
            raise Failed("no_answer", f"{self.server.name}: {error}.", _MAY_HAVE_RUN) from None

    def _await(
        self, connection: McpConnection, future: Future[Result], waiting: Callable[[], None]
    ) -> Result:
        try:
            while not wait([future], POLL_SECONDS).done:
                waiting()
                if future.cancelled() or (connection.closed and not wait([future], 0.2).done):
                    raise self._explain(connection, connection.cause)
        finally:
            future.cancel()
        try:
            return future.result()
        except Exception as error:
            raise self._explain(connection, error) from None

    def _explain(self, connection: McpConnection, error: BaseException | None) -> UpstreamError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        mask = self.secrets.remove_from
        if connection.error_status == 401:
            return _Unauthorized('It rejected our credentials (401). Fix its "headers"')
        if isinstance(error, SessionNotFoundError):
            return _SessionLost("It has lost our session")
        status = f" (HTTP {connection.error_status})" if connection.error_status else ""
        if error is None or isinstance(error, ConnectionClosedError):
            output = mask(connection.stderr.decode(errors="replace")).strip()[-400:]
            return UpstreamError(
                f"It exited with this output: {output}"
                if output
                else f"It closed the connection{status}"
            )
        if isinstance(error, MCPError):
            return _ErrorResponse(mask(error.message) + status)
        # The text of an HTTP error quotes the URL, which may contain a secret even in its path.
        reason = status or f" ({mask(str(error) or type(error).__name__)[:400]})"
        return UpstreamError(f"It cannot be used{reason}. Check its entry, and that it is running")


def server_command(
    server: ServerEntry, sources: tuple[str, ...], home: Path, file: Path
) -> list[str]:
    """Return the command that starts a stdio server, in the sandbox if one is available.

    Missions with the same sources get the same command, so they share a process.
    """
    if server.kind is not ServerKind.STDIO:
        return []
    if not os.path.isdir(server.cwd):
        raise UpstreamError(f'Its folder {server.cwd} does not exist. Fix "cwd"')
    program = os.path.join(server.cwd, server.command) if "/" in server.command else server.command
    if not shutil.which(program, path=server.env.get("PATH")):
        raise UpstreamError(
            f"There is no program {server.command!r}. Install it, or give its full path as "
            '"command" and the words after it as "args"'
        )
    argv = [program, *server.args]
    if probe().mechanism is Mechanism.NONE:
        return argv
    # Keep our configuration and code read-only, or a server could disable its own sandbox.
    own_files = {os.path.realpath(p) for p in (file, Path(__file__).parents[1], sys.prefix)}
    confinement = Confinement(
        read_only=tuple(sorted({*sources, *filter(os.path.exists, own_files)})),
        hidden=(os.path.realpath(home),),
        network=True,
        whole_machine=True,
    )
    return wrap(confinement, argv)


def _timeout_check(seconds: float, setting: str, call: Call | None = None) -> Callable[[], None]:
    """Return a function to call while waiting. It raises on a cancel, a stop or the timeout."""
    deadline = time.monotonic() + seconds

    def waiting() -> None:
        if call:
            call.checkpoint()
        if time.monotonic() > deadline:
            raise UpstreamError(f"It did not answer within {seconds:g} s (the {setting} setting)")

    return waiting
