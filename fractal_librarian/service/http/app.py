"""Turns away web pages that aim at a local server, and bodies that are too large.

The routes. Each authenticates, calls the broker, and renders.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

from fastapi import FastAPI
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fractal_librarian.broker.operations import Broker
from fractal_librarian.lease.facts import Operation
from fractal_librarian.service.console.app import make_console
from fractal_librarian.service.dispatch import Door, token_in
from fractal_librarian.service.http import routes, transcript_route
from fractal_librarian.service.http.admin.app import make_admin
from fractal_librarian.service.http.openapi import agent_document
from fractal_librarian.service.http.responses import respond, turn_away
from fractal_librarian.service.mcp_server import McpEndpoint
from fractal_librarian.service.metrics import MeteredDoor

LARGEST_BODY = 900_000
"""Bytes. Below the journal's cap, so that what runs is always recorded whole."""

LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")


class Guard:
    def __init__(self, app: ASGIApp, hosts: Iterable[str] = ()) -> None:
        self._app = app
        self._hosts = {*LOOPBACK_NAMES, *(_name(host) or host for host in hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = {name: value.decode("latin-1") for name, value in scope["headers"]}
        if refusal := self._refuse(headers):
            return await refusal(scope, receive, send)
        if b"transfer-encoding" not in headers:
            return await self._app(scope, receive, send)
        body = await _read_chunks(receive)
        app = self._app if len(body) <= LARGEST_BODY else _too_large()
        return await app(scope, _replaying(body, receive), send)

    def _refuse(self, headers: dict[bytes, str]) -> Response | None:
        host = headers.get(b"host", "")
        # DNS rebinding points a foreign name at our address, but cannot change the Host header.
        if _name(host) not in self._hosts:
            fix = f"The operator can allow it: librarian serve --allow-host {_name(host)}"
            return turn_away(403, "foreign_host", "This server does not answer to that name.", fix)
        origin = headers.get(b"origin")
        if origin is not None and origin.partition("://")[2].lower() != host.lower():
            advice = "Call it from a program, not from a page."
            return turn_away(403, "foreign_origin", "Other sites may not call this server.", advice)
        length = headers.get(b"content-length", "0")
        return _too_large() if int(length) > LARGEST_BODY else None


def _name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _too_large() -> Response:
    message = f"The request is over {LARGEST_BODY:,} bytes."
    return turn_away(413, "too_large", message, "Make the call smaller.")


async def _read_chunks(receive: Receive) -> bytes:
    body, more = bytearray(), True
    while more and len(body) <= LARGEST_BODY:
        message = await receive()
        body += message.get("body", b"")
        more = message.get("more_body", False)
    return bytes(body)


def _replaying(body: bytes, receive: Receive) -> Receive:
    pending: list[Message] = [{"type": "http.request", "body": body, "more_body": False}]

    async def replay() -> Message:
        return pending.pop() if pending else await receive()

    return replay


def make_app(broker: Broker, hosts: Iterable[str] = ()) -> FastAPI:
    """`hosts` are the names, beside loopback's, under which the server may be reached."""
    door = MeteredDoor(broker)
    mcp = McpEndpoint(door)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        broker.runner.watch()
        async with mcp.sessions.run():
            yield
        await asyncio.to_thread(broker.runner.close)
        door.close()

    app = FastAPI(lifespan=lifespan, openapi_url=None, redirect_slashes=False)
    for operation in Operation:
        app.router.add_route(f"/{operation}", _endpoint(door, operation), ["POST"])
    app.router.routes.append(routes.hook_route(broker.journal))
    app.router.routes += [Route("/mcp", mcp), Route("/mcp/", mcp), routes.metrics_route(door)]
    app.router.routes.append(transcript_route.route(door))

    @app.get("/healthz")
    def health() -> Response:
        state = {"ok": True, "indexing": broker.catalogue.indexing}
        if trouble := broker.journal.trouble():
            return JSONResponse({**state, "ok": False, "error": trouble}, 503)
        return JSONResponse(state)

    @app.get("/catalogue")
    async def catalogue(request: Request) -> Response:
        return await routes.catalogue(door, request)

    @app.get("/openapi.json")
    async def openapi() -> Response:
        return JSONResponse(agent_document())

    app.mount("/admin", make_admin(broker))
    # Not a mount at "/", which would turn a wrong method on the routes above into a missing page.
    app.router.default = make_console(broker)
    app.add_middleware(Guard, hosts=hosts)
    return app


def _endpoint(door: Door, operation: Operation) -> Callable[[Request], Awaitable[Response]]:
    async def answer(request: Request) -> Response:
        try:
            body = await request.body()
        except ClientDisconnect:
            return Response(status_code=400)
        if cycle := routes.join_chain(door, request):
            return cycle
        token = token_in(request.headers.get("authorization"))
        return respond(await door.answer(operation, token, body))

    return answer
