"""The client for an MCP server, over stdio or HTTP.

A call runs as a task on the pool's loop, and its job holds no thread meanwhile. A session is
replaced when it closes, is lost, or does not answer. A cancel replaces it only if no other open
mission has used it, since a new session loses the server's state.
"""

import os
import shutil
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import CancelledError
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import anyio
import httpx2
from anyio.to_thread import run_sync
from mcp import Client
from mcp.client.oauth import AuthorizationRequiredError, OAuthUnavailableError
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types import (
    URL_ELICITATION_REQUIRED,
    CallToolResult,
    ElicitationRequiredErrorData,
    ResourceLink,
)

from fractal_librarian.broker.call import Call
from fractal_librarian.broker.replies import CallResult, Done, Failed
from fractal_librarian.broker.waiting import Outcome
from fractal_librarian.journal import Journal, Json
from fractal_librarian.journal.secret_masking import Secrets
from fractal_librarian.lease.mission_state import load
from fractal_librarian.lease.stops import StopKind
from fractal_librarian.sandbox import Confinement, Mechanism, probe, wrap
from fractal_librarian.upstreams.client import UpstreamError, UpstreamTool, unreachable
from fractal_librarian.upstreams.configuration import ServerEntry, ServerKind
from fractal_librarian.upstreams.mcp import login, resources
from fractal_librarian.upstreams.mcp.elicitation import WaitingCall, ask_operator
from fractal_librarian.upstreams.mcp.pool import ConnectionPool
from fractal_librarian.upstreams.mcp.results import parse_result, parse_tools, upstream_error
from fractal_librarian.upstreams.mcp.session import Exchange, McpConnection, SessionClosed

Conversion = Callable[[], CallResult]
"""Converts a server's response. It may be slow, so it runs on the job's thread."""

_LISTING_TTL_SECONDS = 60
"""An older listing is refreshed before a call, because not every server announces changes."""
_PROBE_SECONDS = 5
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
    journal: Journal
    pool: ConnectionPool
    secrets: Secrets
    command: Callable[[tuple[str, ...]], list[str]]
    """Returns the server's command, with the given sources read-only."""
    on_listing: Callable[[list[UpstreamTool]], None]
    require_accepted: Callable[[UpstreamTool], None]
    start_seconds: float
    call_seconds: float

    @cached_property
    def _auth(self) -> httpx2.Auth | None:
        return login.stored_login(self.journal.path.parent, self.server)

    def tools(self) -> list[UpstreamTool]:
        # The empty owner is no mission's name, so no call shares this short session.
        connection = self._connection(self.command(()), owner="")

        async def fetch() -> list[UpstreamTool]:
            async with self._starting(), self.pool.using(connection) as used:
                used.retired = True
                return await self._list(used)

        try:
            return self.pool.submit(fetch).result()
        except CancelledError:
            raise UpstreamError("The librarian is shutting down") from None

    def call(self, tool: UpstreamTool, arguments: Json, call: Call) -> Outcome:
        if tool.method == "resources/read":
            resources.require_readable(self.server, arguments["uri"], call)
        owner = call.mission.id if self.server.per_mission else None
        connection = partial(self._connection, self.command(call.lease.sources), owner)

        async def run() -> Conversion:
            try:
                return await self._call(connection(), tool, arguments, call)
            except _SessionLost:
                return await self._call(connection(), tool, arguments, call)

        def finish() -> CallResult:
            try:
                return task.result()()
            except _Unauthorized as error:
                message = f"{self.server.name}: {error}."
                raise call.halt(StopKind.AUTHENTICATION, message, message) from None
            except UpstreamError as error:
                raise unreachable(self.server.name, error, self.secrets) from None

        task = self.pool.submit(run)
        return call.wait_for(task, finish)

    def close(self) -> None:
        self.pool.retire(self.server)

    def _connection(self, argv: list[str], owner: str | None) -> McpConnection:
        return McpConnection(self.server, argv, owner, self._auth, self._mask_token)

    def _mask_token(self, token: str) -> None:
        if not self.secrets.found_in(token):
            self.secrets.add(token)
            self.journal.secrets.add(token)

    async def _call(
        self, wanted: McpConnection, tool: UpstreamTool, arguments: Json, call: Call
    ) -> Conversion:
        async with AsyncExitStack() as stack:
            async with self._starting():
                connection = await stack.enter_async_context(self.pool.using(wanted))
            turn = connection.turns[call.mission.id]
            with anyio.move_on_after(self.call_seconds) as queue:
                await stack.enter_async_context(turn)
            if queue.cancelled_caught:
                raise UpstreamError("It is still busy with this mission's earlier calls")
            if connection.retired and connection.listed_at is not None:
                raise _SessionLost("It was restarted while this call waited")
            async with self._starting(connection):
                await self._refresh(connection)
            self.require_accepted(tool)
            return await self._send(connection, tool, arguments, call)

    @asynccontextmanager
    async def _starting(self, connection: McpConnection | None = None) -> AsyncIterator[None]:
        """Limit the block to the start timeout, and replace the session if the block fails."""
        try:
            with anyio.move_on_after(self.start_seconds) as timeout:
                yield
            if timeout.cancelled_caught:
                raise UpstreamError(_timed_out(self.start_seconds, "start_timeout"))
        except UpstreamError:
            if connection:
                connection.retired = True
            raise

    async def _refresh(self, connection: McpConnection) -> None:
        async with connection.listing_lock:
            at = connection.listed_at
            if at is None or time.monotonic() - at > _LISTING_TTL_SECONDS:
                try:
                    await run_sync(self.on_listing, await self._list(connection))
                except BaseException:
                    connection.listed_at = None
                    raise

    async def _list(self, connection: McpConnection) -> list[UpstreamTool]:
        exchange = Exchange(None)
        try:
            async with connection.exchanging(exchange) as client:
                listed = await connection.list_tools(client)
        except Exception as error:
            raise self._explain(connection, exchange, error, lost=_is_refused(exchange)) from None
        tools = await run_sync(parse_tools, listed)
        names = {tool.name for tool in tools}
        added = (resources.LIST, resources.READ) if connection.has_resources else ()
        return tools + [tool for tool in added if tool.name not in names]

    async def _send(
        self, connection: McpConnection, tool: UpstreamTool, arguments: Json, call: Call
    ) -> Conversion:
        caller = WaitingCall(call, self.call_seconds)
        exchange = Exchange(caller)
        try:
            with caller.timeout:
                async with connection.exchanging(exchange) as client:
                    send = partial(self._request, connection, client, tool, arguments, call)
                    return await self._after_required_visits(send, caller)
        except Exception as error:
            # A 400 may be about the arguments or the session. Another request shows which.
            lost = _is_refused(exchange) and await self._probe(connection) is _SessionLost
            failure = self._explain(connection, exchange, error, lost=lost)
        except BaseException:
            connection.retired |= not self._used_by_others(connection, call)
            raise
        else:
            failure = UpstreamError(_timed_out(self.call_seconds, "call_timeout"))
        finally:
            caller.ended.set()
        if isinstance(failure, _ErrorResponse):
            raise upstream_error(str(failure), self.secrets)
        if isinstance(failure, _Unauthorized | _SessionLost):
            connection.retired |= isinstance(failure, _SessionLost)
            raise failure
        if not self._used_by_others(connection, call) or await self._probe(connection):
            connection.retired = True
        raise Failed("no_answer", f"{self.server.name}: {failure}.", _MAY_HAVE_RUN)

    async def _request(
        self,
        connection: McpConnection,
        client: Client,
        tool: UpstreamTool,
        arguments: Json,
        call: Call,
    ) -> Conversion:
        if tool.method == "resources/list":
            listed = await connection.list_resources(client)
            return partial(resources.parse_listing, self.server, listed, call, self.secrets)
        if tool.method == "resources/read":
            contents = await client.read_resource(arguments["uri"])
            return partial(resources.parse_contents, contents, self.secrets)
        response = await client.call_tool(tool.name, arguments)
        return partial(self._convert, response, connection.has_resources)

    async def _after_required_visits(
        self, send: Callable[[], Awaitable[Conversion]], caller: WaitingCall
    ) -> Conversion:
        """Send a request again if the server refused to run it until a person visits a page."""
        try:
            return await send()
        except MCPError as error:
            if error.code != URL_ELICITATION_REQUIRED:
                raise
            for visit in ElicitationRequiredErrorData.model_validate(error.data).elicitations:
                if (await ask_operator(self.server.name, [caller], visit)).action != "accept":
                    raise
        return await send()

    def _convert(self, response: CallToolResult, has_resources: bool) -> CallResult:
        result = parse_result(response, self.secrets)
        links = [block.uri for block in response.content if isinstance(block, ResourceLink)]
        if isinstance(result, Done) and links and has_resources:
            step = resources.read_step(self.server, self.secrets.remove_from(links[0]))
            return replace(result, next=step)
        return result

    async def _probe(self, connection: McpConnection) -> type[Exception] | None:
        """Return what is wrong with the session, or None if it still answers."""
        exchange = Exchange(None)
        try:
            with anyio.fail_after(_PROBE_SECONDS):
                async with connection.exchanging(exchange) as client:
                    await client.list_tools()
        except Exception as error:
            return type(self._explain(connection, exchange, error, lost=_is_refused(exchange)))
        return None

    def _used_by_others(self, connection: McpConnection, call: Call) -> bool:
        with self.journal.reading() as reader:
            others = connection.turns.keys() - {call.mission.id}
            return any(not load(reader, mission).state.ended for mission in others)

    def _explain(
        self, connection: McpConnection, exchange: Exchange, error: BaseException, *, lost: bool
    ) -> UpstreamError:
        cause = connection.cause if isinstance(error, SessionClosed) else error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        mask = self.secrets.remove_from
        code = exchange.error_status or (connection.error_status if connection.closed else None)
        if isinstance(cause, UpstreamError):
            return cause
        if isinstance(cause, OAuthUnavailableError):
            return UpstreamError(f"Its login cannot be renewed just now ({mask(str(cause))[:400]})")
        if code == 401 or isinstance(cause, AuthorizationRequiredError):
            return _Unauthorized(login.how_to_authorise(self.server, cause))
        if lost or isinstance(cause, SessionNotFoundError):
            return _SessionLost("It has lost our session")
        status = f" (HTTP {code})" if code else ""
        if cause is None or isinstance(cause, ConnectionClosedError):
            output = mask(connection.stderr.decode(errors="replace")).strip()[-400:]
            return UpstreamError(
                f"It exited with this output: {output}"
                if output
                else f"It closed the connection{status}"
            )
        if isinstance(cause, MCPError):
            return _ErrorResponse(mask(cause.message) + status)
        # The text of an HTTP error quotes the URL, which may contain a secret even in its path.
        reason = status or f" ({mask(str(cause) or type(cause).__name__)[:400]})"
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
    own_files = {
        os.path.realpath(p)
        for p in (file, server.env_file or file, Path(__file__).parents[1], sys.prefix)
    }
    confinement = Confinement(
        read_only=tuple(sorted({*sources, *filter(os.path.exists, own_files)})),
        hidden=(os.path.realpath(home),),
        network=True,
        whole_machine=True,
    )
    return wrap(confinement, argv)


def _is_refused(exchange: Exchange) -> bool:
    """The specification says 404 for a lost session, but many servers say 400."""
    return exchange.had_session and exchange.error_status == 400


def _timed_out(seconds: float, setting: str) -> str:
    return f"It did not answer within {seconds:g} s (the {setting} setting)"
