"""One session with an MCP server, built on the SDK's client. It lives on the pool's loop."""

import asyncio
import logging
import os
import threading
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TextIO

import anyio
import httpx2
from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.shared.message import SessionMessage
from mcp_types import (
    METHOD_NOT_FOUND,
    ElicitRequestParams,
    ElicitResult,
    JSONRPCNotification,
    JSONRPCResponse,
)

from fractal_librarian.journal import Json
from fractal_librarian.upstreams.client import UpstreamError
from fractal_librarian.upstreams.configuration import ServerEntry, ServerKind
from fractal_librarian.upstreams.mcp.elicitation import WaitingCall, ask_operator

MAX_LISTED = 50_000
_MAX_PAGES = 5000
_STDERR_TAIL_BYTES = 16_000
_CALLS_PER_MISSION = 16
"""How many calls one mission may have in progress in a session. Its other calls wait their turn."""
_CLOSE_GRACE_SECONDS = 0.2
"""How long a request waits after the session closes, for a reply or an error that is on its way."""
_RAW_TOOLS = "fractal-librarian/tools"


# Silence the SDK: it logs server messages, which may contain secrets. We report failures ourselves.
for _name in ("mcp.client", "client"):
    logging.getLogger(_name).setLevel(logging.CRITICAL + 1)


class SessionClosed(Exception):
    """The session ended before a request was answered."""


@dataclass(eq=False)
class Exchange:
    """What became of one request, or of one listing, at the HTTP level."""

    caller: WaitingCall | None
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    error_status: int | None = None
    had_session: bool = False


# The SDK sends each message in its sender's context, so the HTTP hooks see this.
_exchange: ContextVar[Exchange | None] = ContextVar("exchange", default=None)


class McpConnection:
    def __init__(
        self,
        server: ServerEntry,
        argv: list[str],
        owner: str | None,
        auth: httpx2.Auth | None,
        on_token: Callable[[str], None],
    ) -> None:
        self.server = server
        self.owner = owner
        """The only mission that may use this session, or None if it is shared."""
        self.retired = False
        self.closed = False
        self.cause: BaseException | None = None
        self.error_status: int | None = None
        """The HTTP status of the last request, if that was an error."""
        self.stderr = b""
        self.has_resources = False
        self.listed_at: float | None = None
        """None while the listing is unknown, or after the server says that it has changed."""
        self.listing_lock = asyncio.Lock()
        self.turns: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_CALLS_PER_MISSION)
        )
        """Has a key for each mission that has used this session."""
        self._argv = argv
        self._auth = auth
        self._on_token = on_token
        self._client: Client | None = None
        self._connected = asyncio.Event()
        self._exchanges: list[Exchange] = []

    def is_like(self, other: "McpConnection") -> bool:
        same_server = self.server is other.server
        return same_server and (self._argv, self.owner) == (other._argv, other.owner)

    async def run(self) -> None:
        """Keep the session open until this task is cancelled or the server disconnects."""
        try:
            async with Client(
                self._transport(),
                cache=None,
                validate_tool_results=False,
                elicitation_callback=self._elicit,
            ) as client:
                self._client = client
                self.has_resources = client.server_capabilities.resources is not None
                self._connected.set()
                # Only the stateless protocol needs a subscription. Older ones always notify.
                with suppress(Exception):
                    async with client.listen(tools_list_changed=True) as changes:
                        async for _ in changes:
                            self.listed_at = None
                await anyio.sleep_forever()
        except Exception as error:
            self.cause = error
        finally:
            self._mark_closed()

    @asynccontextmanager
    async def exchanging(self, exchange: Exchange) -> AsyncIterator[Client]:
        """Yield the client once it is connected. Raise SessionClosed if the session ends first."""
        self._exchanges.append(exchange)
        before = _exchange.set(exchange)
        if self.closed:
            self._mark_closed()
        try:
            with exchange.scope:
                await self._connected.wait()
                assert self._client is not None
                yield self._client
                return
            raise SessionClosed
        finally:
            _exchange.reset(before)
            self._exchanges.remove(exchange)

    async def list_tools(self, client: Client) -> list[Any]:
        """Return the raw tools from all pages of the listing."""

        async def page(cursor: str | None) -> tuple[list[Any], str | None]:
            result = await client.list_tools(cursor=cursor)
            return (result.meta or {}).get(_RAW_TOOLS, []), result.next_cursor

        self.listed_at = time.monotonic()
        only_resources = self.has_resources and client.server_capabilities.tools is None
        return await _all_pages(page, optional=only_resources)

    async def list_resources(self, client: Client) -> list[Json]:
        """Return all resources, followed by all resource templates."""

        async def resources(cursor: str | None) -> tuple[list[Any], str | None]:
            result = await client.list_resources(cursor=cursor)
            return result.resources, result.next_cursor

        async def templates(cursor: str | None) -> tuple[list[Any], str | None]:
            result = await client.list_resource_templates(cursor=cursor)
            return result.resource_templates, result.next_cursor

        listed = await _all_pages(resources, optional=True)
        listed += await _all_pages(templates, optional=True)
        return [item.model_dump(mode="json", by_alias=True, exclude_none=True) for item in listed]

    async def _elicit(self, context: object, params: ElicitRequestParams) -> ElicitResult:
        # In the stateless protocol, this runs inside the call that caused it. In older ones it is
        # a request of its own, which any call in progress may have caused.
        exchanges = [own] if (own := _exchange.get()) else self._exchanges
        callers = [exchange.caller for exchange in exchanges if exchange.caller]
        return await ask_operator(self.server.name, callers, params)

    def _mark_closed(self) -> None:
        self.closed = self.retired = True
        deadline = anyio.current_time() + _CLOSE_GRACE_SECONDS
        for exchange in self._exchanges:
            exchange.scope.deadline = min(exchange.scope.deadline, deadline)

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        async with AsyncExitStack() as stack:
            incoming, outgoing = await self._open(stack)
            relay, relayed = anyio.create_memory_object_stream[SessionMessage | Exception]()

            async def forward() -> None:
                with relay, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                    async for item in incoming:
                        if isinstance(item, SessionMessage):
                            self._intercept(item.message)
                        await relay.send(item)
                self._mark_closed()

            async with relayed, anyio.create_task_group() as tasks:
                tasks.start_soon(forward)
                yield relayed, outgoing
                tasks.cancel_scope.cancel()

    def _intercept(self, message: object) -> None:
        match message:
            case JSONRPCNotification(method="notifications/tools/list_changed"):
                self.listed_at = None
            case JSONRPCResponse(result={"tools": list(tools)}):
                # The SDK rejects a whole page if one tool is malformed. So we carry the page past
                # it, and show it only the tools whose headers it has to send.
                message.result["_meta"] = {_RAW_TOOLS: tools}
                message.result["tools"] = [tool for tool in tools if "x-mcp-header" in str(tool)]

    async def _open(self, stack: AsyncExitStack) -> Any:
        server = self.server
        if server.kind is ServerKind.STDIO:
            program = StdioServerParameters(
                command=self._argv[0], args=self._argv[1:], env=server.env, cwd=server.cwd
            )
            with self._stderr_pipe() as pipe:
                return await stack.enter_async_context(stdio_client(program, pipe))
        if server.kind is ServerKind.SSE:
            events = sse_client(server.endpoint, httpx_client_factory=self._http)
            return await stack.enter_async_context(events)
        http = await stack.enter_async_context(self._http())
        return await stack.enter_async_context(
            streamable_http_client(server.endpoint, http_client=http)
        )

    def _http(self, *_: object, **__: object) -> httpx2.AsyncClient:
        async def note(response: httpx2.Response) -> None:
            sent = response.request
            if self._auth and (authorization := sent.headers.get("authorization")):
                self._on_token(authorization.partition(" ")[2])
            if sent.method != "POST" and self._client:
                return
            status = self.error_status = response.status_code if response.is_error else None
            if exchange := _exchange.get():
                exchange.error_status = status
                exchange.had_session = "mcp-session-id" in sent.headers
            # The SDK's SSE transport drops such an error, and the request would wait for ever.
            may_refresh = self._auth and status == 401
            if status and self.server.kind is ServerKind.SSE and not may_refresh:
                self._mark_closed()

        # Calls are limited for each mission instead, so that one cannot take all the sockets.
        limits, socket = httpx2.Limits(max_connections=None), self.server.socket
        return httpx2.AsyncClient(
            headers=self.server.headers,
            auth=self._auth,
            timeout=httpx2.Timeout(10, read=None),
            limits=limits,
            transport=httpx2.AsyncHTTPTransport(uds=socket, limits=limits) if socket else None,
            event_hooks={"response": [note]},
        )

    @contextmanager
    def _stderr_pipe(self) -> Iterator[TextIO]:
        """Yield a pipe for the server's stderr.

        It may contain secrets, so its tail is kept only in memory.
        """
        reading, writing = os.pipe()

        def drain() -> None:
            while chunk := os.read(reading, 65_536):
                self.stderr = (self.stderr + chunk)[-_STDERR_TAIL_BYTES:]
            os.close(reading)

        threading.Thread(target=drain, name="upstream-stderr", daemon=True).start()
        with os.fdopen(writing, "w") as pipe:
            yield pipe


async def _all_pages(
    fetch: Callable[[str | None], Awaitable[tuple[list[Any], str | None]]], *, optional: bool
) -> list[Any]:
    """Follow a listing's cursors. If it is `optional`, the server need not have the method.

    An empty cursor is a cursor like any other, but some servers mean "no more" by it. They refuse
    it, or send a page again, and either ends the listing.
    """
    pages: list[list[Any]] = []
    cursor, count = None, 0
    while len(pages) < _MAX_PAGES and count <= MAX_LISTED:
        try:
            page, following = await fetch(cursor)
        except MCPError as error:
            refused = cursor == "" and not isinstance(
                error, ConnectionClosedError | SessionNotFoundError
            )
            if refused or (optional and error.code == METHOD_NOT_FOUND):
                break
            raise
        if cursor == "" and page in pages:
            break
        pages.append(page)
        count += len(page)
        if (cursor := following) is None and count <= MAX_LISTED:
            break
    else:
        raise UpstreamError(f"Its listing never ends, or has over {MAX_LISTED:,} entries")
    return [item for page in pages for item in page]
