"""One session with an MCP server, built on the SDK's client, and parsers for what it returns."""

import json
import logging
import os
import threading
import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from typing import Any, TextIO

import anyio
import httpx2
from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp_types import (
    AudioContent,
    BlobResourceContents,
    CallToolResult,
    EmbeddedResource,
    ImageContent,
    JSONRPCNotification,
    JSONRPCResponse,
    PaginatedRequestParams,
    ResourceLink,
    TextContent,
    TextResourceContents,
)

from fractal_librarian.broker.replies import Attachment, Done, Failed
from fractal_librarian.journal import Json, to_json
from fractal_librarian.journal.secret_masking import Secrets
from fractal_librarian.upstreams.client import UpstreamError, UpstreamTool
from fractal_librarian.upstreams.configuration import ServerEntry, ServerKind

MAX_TOOLS = 50_000
_MAX_PAGES = 5000
_MAX_ERROR_LENGTH = 2000
_STDERR_TAIL_BYTES = 16_000


# Silence the SDK: it logs server messages, which may contain secrets. We report failures ourselves.
for _name in ("mcp.client", "client"):
    logging.getLogger(_name).setLevel(logging.CRITICAL + 1)


class McpConnection:
    """One session.

    Its coroutines run on the pool's loop, and any thread may read its attributes.
    """

    def __init__(self, server: ServerEntry, argv: list[str]) -> None:
        self.server = server
        self.client: Future[Client] = Future()
        self.closed = False
        self.cause: BaseException | None = None
        self.error_status: int | None = None
        """The HTTP status of the last request, if that was an error."""
        self.stderr = b""
        self.listed_at: float | None = None
        """None while the listing is unknown, or after the server says that it has changed."""
        self.listing_lock = threading.Lock()
        self._argv = argv
        self._listed: list[Any] | None = None

    async def run(self) -> None:
        """Keep the session open until this task is cancelled or the server disconnects."""
        try:
            async with Client(self._transport(), cache=None, validate_tool_results=False) as client:
                self.client.set_result(client)
                # Only the stateless protocol needs a subscription. Older ones always notify.
                with suppress(Exception):
                    async with client.listen(tools_list_changed=True) as changes:
                        async for _ in changes:
                            self.listed_at = None
                await anyio.sleep_forever()
        except Exception as error:
            self.cause = error
        finally:
            self.closed = True

    async def list_tools(self) -> list[Any]:
        """Return the raw tools from all pages of the listing."""
        session, cursor = self.client.result().session, None
        listed = self._listed = []
        self.listed_at = time.monotonic()
        try:
            for _ in range(_MAX_PAGES):
                page = await session.list_tools(params=PaginatedRequestParams(cursor=cursor))
                if len(listed) > MAX_TOOLS:
                    break
                if not (cursor := page.next_cursor):
                    return listed
        finally:
            self._listed = None
        raise UpstreamError(f"Its listing never ends, or has over {MAX_TOOLS:,} tools")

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
                self.closed = True

            async with relayed, anyio.create_task_group() as tasks:
                tasks.start_soon(forward)
                yield relayed, outgoing
                tasks.cancel_scope.cancel()

    def _intercept(self, message: object) -> None:
        match message:
            case JSONRPCNotification(method="notifications/tools/list_changed"):
                self.listed_at = None
            case JSONRPCResponse(result={"tools": list(tools)}) if self._listed is not None:
                # The SDK rejects a whole page if one tool is malformed. So we copy the page here,
                # and pass on only the tools that it needs to see in order to send their headers.
                self._listed += tools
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
            events = sse_client(server.url, httpx_client_factory=self._http)
            return await stack.enter_async_context(events)
        http = await stack.enter_async_context(self._http())
        return await stack.enter_async_context(streamable_http_client(server.url, http_client=http))

    def _http(self, *_: object, **__: object) -> httpx2.AsyncClient:
        async def note(response: httpx2.Response) -> None:
            if response.request.method == "POST" or not self.client.done():
                self.error_status = response.status_code if response.is_error else None
                # The SDK's SSE transport drops such an error, and the request would wait for ever.
                self.closed |= response.is_error and self.server.kind is ServerKind.SSE

        return httpx2.AsyncClient(
            headers=self.server.headers,
            timeout=httpx2.Timeout(10, read=None),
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


def parse_tools(listed: list[object]) -> list[UpstreamTool]:
    """Parse a listing.

    A tool with a malformed schema is kept, so that the operator can be told why it is unusable.
    """
    tools = []
    for raw in listed:
        with suppress(ValueError, RecursionError):
            if isinstance(raw, dict):
                tools.append(_parse_tool(json.loads(to_json(raw))))
    return tools


def parse_result(response: CallToolResult, secrets: Secrets) -> Done[Json] | Failed:
    texts, attachments = [], []
    for block in response.content:
        match block:
            case (
                TextContent(text=text) | EmbeddedResource(resource=TextResourceContents(text=text))
            ):
                texts.append(text)
            case ImageContent() | AudioContent():
                attachments.append(Attachment(block.mime_type, block.data))
            case EmbeddedResource(resource=BlobResourceContents(mime_type=kind, blob=blob)):
                attachments.append(Attachment(kind or "application/octet-stream", blob))
            case ResourceLink():
                texts.append(f"{block.name}: {block.uri}")
    text, structured = "\n".join(texts), response.structured_content
    if response.is_error:
        reason = text or (secrets.json_without(structured) if structured else "It gave no reason.")
        return upstream_error(reason, secrets)
    result = json.loads(secrets.json_without(_merge_content(text, structured)))
    return Done(result, attachments=tuple(attachments))


def upstream_error(reason: str, secrets: Secrets) -> Failed:
    advice = "Read error.message, and change the call. If you cannot, invoke mentor.ask."
    return Failed("upstream_error", secrets.remove_from(reason)[:_MAX_ERROR_LENGTH], advice)


def _parse_tool(raw: Json) -> UpstreamTool:
    schema, output, hints = (raw.get(k) for k in ("inputSchema", "outputSchema", "annotations"))
    hint = hints.get("readOnlyHint") if isinstance(hints, dict) else None
    return UpstreamTool(
        name=raw.get("name", ""),
        description=str(raw.get("description") or raw.get("title") or ""),
        input_schema=schema if isinstance(schema, dict) else {"type": schema or "object"},
        output_schema=output if isinstance(output, dict) else None,
        read_only_hint=hint if isinstance(hint, bool) else None,
    )


def _merge_content(text: str, structured: object) -> Json:
    """Combine text and structured content.

    Servers often send the same data as both, so duplicate text is dropped.
    """
    if structured is None:
        return {"text": text}
    result = structured if isinstance(structured, dict) else {"value": structured}
    repeated = not text or text in result.values()
    with suppress(ValueError, RecursionError):
        repeated = repeated or json.loads(text) in (structured, *result.values())
    if repeated:
        return result
    return {"text": text, "data": result} if "text" in result else {**result, "text": text}
