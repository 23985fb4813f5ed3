"""The three operations as MCP tools, over standard streams or streamable HTTP.

The token identifies the mission, never the connection. So this interface keeps no state, and
protocol revisions with and without a handshake behave the same.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import mcp_types as mcp
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from fractal_librarian.broker.replies import Attachment, BrokerReply
from fractal_librarian.broker.requests import OPERATION_TOOLS
from fractal_librarian.client import PROMPT
from fractal_librarian.journal import JournalError, to_json
from fractal_librarian.lease.facts import Operation
from fractal_librarian.service.dispatch import BAD_TOKEN, Dispatcher, bearer_token, respond

Context = ServerRequestContext[Any, Any]

_LONE_SURROGATE = re.compile(r"\\ud[89a-f]")
# An invoke can run anything that the lease allows, so its hint describes the worst case.
_MAY_CHANGE = mcp.ToolAnnotations(destructive_hint=True)
_READS = mcp.ToolAnnotations(read_only_hint=True)
_TOOLS = [
    mcp.Tool(
        name=name,
        description=tool.description,
        input_schema=tool.schema,
        annotations=_MAY_CHANGE if name is Operation.INVOKE else _READS,
    )
    for name, tool in OPERATION_TOOLS.items()
]


class McpEndpoint:
    """The ASGI app for `/mcp`. Use it inside `sessions.run()`."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        server = _server(dispatcher, _token_of_request)
        self.sessions = StreamableHTTPSessionManager(server, json_response=True, stateless=True)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            known = self._dispatcher.knows(bearer_token(Headers(scope=scope).get("authorization")))
        except JournalError:
            known = True  # The call will report the real error. A 401 would blame the token.
        app = self.sessions.handle_request if known else respond(BAD_TOKEN)
        await app(scope, receive, send)


async def serve_stdio(dispatcher: Dispatcher, token: str) -> None:
    """Serve one mission until the client closes standard input."""
    server = _server(dispatcher, lambda _: token)
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def _token_of_request(context: Context) -> str:
    return bearer_token(context.request.headers.get("authorization") if context.request else None)


def _server(dispatcher: Dispatcher, token_of: Callable[[Context], str]) -> Server[Any]:
    async def list_tools(*_: object) -> mcp.ListToolsResult:
        return mcp.ListToolsResult(tools=_TOOLS)

    async def call_tool(context: Context, given: mcp.CallToolRequestParams) -> mcp.CallToolResult:
        sent = given.arguments or {}
        if given.name in OPERATION_TOOLS:
            operation = Operation(given.name)
        else:
            operation, sent = Operation.INVOKE, {"tool": given.name, "arguments": sent}
        return _result(await dispatcher.answer(operation, token_of(context), sent))

    return Server(
        "fractal-librarian",
        version=version("fractal-librarian"),
        instructions=PROMPT,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _result(reply: BrokerReply) -> mcp.CallToolResult:
    content = replace(reply, attachments=()).as_json()
    text = to_json(content)
    return mcp.CallToolResult(
        content=[mcp.TextContent(text=text), *map(_block, reply.attachments)],
        # Non-UTF-8 bytes in a file name can be sent only as escapes, so only in the text.
        structured_content=None if _LONE_SURROGATE.search(text) else content,
        is_error=reply.error is not None,
    )


def _block(attachment: Attachment) -> mcp.ContentBlock:
    kind, data = attachment.mime_type, attachment.data
    if kind.startswith("image/"):
        return mcp.ImageContent(data=data, mime_type=kind)
    if kind.startswith("audio/"):
        return mcp.AudioContent(data=data, mime_type=kind)
    blob = mcp.BlobResourceContents(uri="librarian:attachment", blob=data, mime_type=kind)
    return mcp.EmbeddedResource(resource=blob)
