"""The three operations as MCP tools, over standard streams or streamable HTTP.

A mission is bound to its token and never to a connection, so the face keeps no state, and the
revisions with a handshake work as the stateless one does.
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

from fractal_librarian.broker.replies import Attachment, Reply
from fractal_librarian.broker.requests import SURFACE
from fractal_librarian.journal import JournalError, to_json
from fractal_librarian.lease.facts import Operation, Status
from fractal_librarian.service.dispatch import BAD_TOKEN, Door, token_in
from fractal_librarian.service.http.responses import respond

Context = ServerRequestContext[Any, Any]

_STRAY_BYTE = re.compile(r"\\ud[89a-f]")
_TOOLS = [
    mcp.Tool(name=name, description=tool.description, input_schema=tool.schema)
    for name, tool in SURFACE.items()
]


class McpEndpoint:
    """`/mcp`, as an ASGI app. It works inside `sessions.run()`."""

    def __init__(self, door: Door) -> None:
        self._door = door
        server = _server(door, _token_of_request)
        self.sessions = StreamableHTTPSessionManager(server, json_response=True, stateless=True)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            known = self._door.knows(token_in(Headers(scope=scope).get("authorization")))
        except JournalError:
            known = True  # A call will say what is wrong, and a 401 would blame the token.
        app = self.sessions.handle_request if known else respond(BAD_TOKEN)
        await app(scope, receive, send)


async def serve_stdio(door: Door, token: str) -> None:
    """Serve one mission until the client closes standard input."""
    server = _server(door, lambda _: token)
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def _token_of_request(context: Context) -> str:
    return token_in(context.request.headers.get("authorization") if context.request else None)


def _server(door: Door, token_of: Callable[[Context], str]) -> Server[Any]:
    async def list_tools(*_: object) -> mcp.ListToolsResult:
        return mcp.ListToolsResult(tools=_TOOLS)

    async def call_tool(context: Context, given: mcp.CallToolRequestParams) -> mcp.CallToolResult:
        if given.name not in SURFACE:
            return _no_such_tool(given.name)
        operation = Operation(given.name)
        return _result(await door.answer(operation, token_of(context), given.arguments or {}))

    return Server(
        "fractal-librarian",
        version=version("fractal-librarian"),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _no_such_tool(name: str) -> mcp.CallToolResult:
    """A tool's error and not the protocol's, since only that reaches the model."""
    message = "The tools are discover, inspect and invoke."
    advice = f"To run a capability, invoke {to_json({'name': name[:100], 'arguments': {}})}"
    error = {"code": "unknown_tool", "message": message}
    return _result(Reply(Status.INVALID, None, advice, error=error))


def _result(reply: Reply) -> mcp.CallToolResult:
    said = replace(reply, attachments=()).as_json()
    text = to_json(said)
    return mcp.CallToolResult(
        content=[mcp.TextContent(text=text), *map(_block, reply.attachments)],
        # A file name's stray bytes can be written only as escapes, which the text has.
        structured_content=None if _STRAY_BYTE.search(text) else said,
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
