"""Turns what an MCP server says into our own values.

One session with an MCP server, on the SDK's client, from its start until it is over.
"""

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
from fractal_librarian.upstreams.configuration import Kind, Server
from fractal_librarian.upstreams.link import Tool, UpstreamError

_LONGEST_ERROR = 2000


def tools_of(listed: list[object]) -> list[Tool]:
    """A tool with a malformed schema is kept, so that the operator is told why it is unusable."""
    tools = []
    for raw in listed:
        with suppress(ValueError, RecursionError):
            if isinstance(raw, dict):
                tools.append(_tool(json.loads(to_json(raw))))
    return tools


def _tool(raw: Json) -> Tool:
    schema, output, hints = (raw.get(k) for k in ("inputSchema", "outputSchema", "annotations"))
    hint = hints.get("readOnlyHint") if isinstance(hints, dict) else None
    return Tool(
        name=raw.get("name", ""),
        description=str(raw.get("description") or raw.get("title") or ""),
        input_schema=schema if isinstance(schema, dict) else {"type": schema or "object"},
        output_schema=output if isinstance(output, dict) else None,
        read_only_hint=hint if isinstance(hint, bool) else None,
    )


def ending_of(answer: CallToolResult, secrets: Secrets) -> Done[Json] | Failed:
    texts, attachments = [], []
    for block in answer.content:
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
    text, structured = "\n".join(texts), answer.structured_content
    if answer.is_error:
        said = text or (secrets.json_without(structured) if structured else "It gave no reason.")
        return upstream_error(said, secrets)
    result = json.loads(secrets.json_without(_result(text, structured)))
    return Done(result, attachments=tuple(attachments))


def upstream_error(said: str, secrets: Secrets) -> Failed:
    advice = "Read error.message, and change the call. If you cannot, invoke mentor.ask."
    return Failed("upstream_error", secrets.remove_from(said)[:_LONGEST_ERROR], advice)


def _result(text: str, structured: object) -> Json:
    """Servers often say the same thing both ways, and the agent should read it once."""
    if structured is None:
        return {"text": text}
    result = structured if isinstance(structured, dict) else {"value": structured}
    repeated = not text or text in result.values()
    with suppress(ValueError, RecursionError):
        repeated = repeated or json.loads(text) in (structured, *result.values())
    if repeated:
        return result
    return {"text": text, "data": result} if "text" in result else {**result, "text": text}


MOST_TOOLS = 50_000
_MOST_PAGES = 5000
_KEPT_OF_STDERR = 16_000

# The SDK logs what a server says, which may hold its secrets. We report failures ourselves.
for _name in ("mcp.client", "client"):
    logging.getLogger(_name).setLevel(logging.CRITICAL + 1)


class Connection:
    """Its coroutines run on the pool's loop. Any thread may read its attributes."""

    def __init__(self, server: Server, argv: list[str]) -> None:
        self.server = server
        self.client: Future[Client] = Future()
        self.over = False
        self.cause: BaseException | None = None
        self.refusal: int | None = None
        """The HTTP status of the last request, if that was an error."""
        self.stderr = b""
        self.listed_at: float | None = None
        """None while the listing is unknown, or is said to have changed."""
        self.listing = threading.Lock()
        self._argv = argv
        self._listed: list[Any] | None = None

    async def live(self) -> None:
        """Hold the session open until this is cancelled, or the server goes."""
        try:
            async with Client(self._transport(), cache=None, validate_tool_results=False) as client:
                self.client.set_result(client)
                # Only the stateless revision needs asking; the older ones send changes unasked.
                with suppress(Exception):
                    async with client.listen(tools_list_changed=True) as changes:
                        async for _ in changes:
                            self.listed_at = None
                await anyio.sleep_forever()
        except Exception as error:
            self.cause = error
        finally:
            self.over = True

    async def list_tools(self) -> list[Any]:
        """Every page, with each tool as it came."""
        session, cursor = self.client.result().session, None
        listed = self._listed = []
        self.listed_at = time.monotonic()
        try:
            for _ in range(_MOST_PAGES):
                page = await session.list_tools(params=PaginatedRequestParams(cursor=cursor))
                if len(listed) > MOST_TOOLS:
                    break
                if not (cursor := page.next_cursor):
                    return listed
        finally:
            self._listed = None
        raise UpstreamError(f"Its listing does not end, or has over {MOST_TOOLS:,} tools")

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        async with AsyncExitStack() as stack:
            incoming, outgoing = await self._open(stack)
            relay, relayed = anyio.create_memory_object_stream[SessionMessage | Exception]()

            async def overhear() -> None:
                with relay, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                    async for item in incoming:
                        if isinstance(item, SessionMessage):
                            self._note(item.message)
                        await relay.send(item)
                self.over = True

            async with relayed, anyio.create_task_group() as tasks:
                tasks.start_soon(overhear)
                yield relayed, outgoing
                tasks.cancel_scope.cancel()

    def _note(self, message: object) -> None:
        match message:
            case JSONRPCNotification(method="notifications/tools/list_changed"):
                self.listed_at = None
            case JSONRPCResponse(result={"tools": list(tools)}) if self._listed is not None:
                # The SDK refuses a whole page for one malformed tool. So we take the page here,
                # and leave it only the tools for which it has headers to send.
                self._listed += tools
                message.result["tools"] = [tool for tool in tools if "x-mcp-header" in str(tool)]

    async def _open(self, stack: AsyncExitStack) -> Any:
        server = self.server
        if server.kind is Kind.STDIO:
            program = StdioServerParameters(
                command=self._argv[0], args=self._argv[1:], env=server.env, cwd=server.cwd
            )
            with self._stderr_pipe() as pipe:
                return await stack.enter_async_context(stdio_client(program, pipe))
        if server.kind is Kind.SSE:
            events = sse_client(server.url, httpx_client_factory=self._http)
            return await stack.enter_async_context(events)
        http = await stack.enter_async_context(self._http())
        return await stack.enter_async_context(streamable_http_client(server.url, http_client=http))

    def _http(self, *_: object, **__: object) -> httpx2.AsyncClient:
        async def note(response: httpx2.Response) -> None:
            if response.request.method == "POST" or not self.client.done():
                self.refusal = response.status_code if response.is_error else None
                # The SDK's SSE transport drops such an error, and the request would wait for ever.
                self.over |= response.is_error and self.server.kind is Kind.SSE

        return httpx2.AsyncClient(
            headers=self.server.headers,
            timeout=httpx2.Timeout(10, read=None),
            event_hooks={"response": [note]},
        )

    @contextmanager
    def _stderr_pipe(self) -> Iterator[TextIO]:
        """What a server prints may hold its secrets, so its end is kept in memory only."""
        reading, writing = os.pipe()

        def drain() -> None:
            while chunk := os.read(reading, 65_536):
                self.stderr = (self.stderr + chunk)[-_KEPT_OF_STDERR:]
            os.close(reading)

        threading.Thread(target=drain, name="upstream-stderr", daemon=True).start()
        with os.fdopen(writing, "w") as pipe:
            yield pipe
