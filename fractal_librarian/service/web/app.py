"""The routes. Each authenticates, calls the broker, and renders."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager

from fastapi import FastAPI
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from fractal_librarian.broker.operations import Broker
from fractal_librarian.lease.facts import Operation
from fractal_librarian.service.console.app import make_console
from fractal_librarian.service.door import Door, token_in
from fractal_librarian.service.mcp_face import McpEndpoint
from fractal_librarian.service.metrics import MeteredDoor
from fractal_librarian.service.web import federating, hook, scraping, turns
from fractal_librarian.service.web.admin.app import make_admin
from fractal_librarian.service.web.guard import Guard
from fractal_librarian.service.web.openapi import agent_document
from fractal_librarian.service.web.responses import respond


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
    app.router.routes.append(hook.route(broker.journal))
    app.router.routes += [Route("/mcp", mcp), Route("/mcp/", mcp), scraping.route(door)]
    app.router.routes.append(turns.route(door))

    @app.get("/healthz")
    def health() -> Response:
        state = {"ok": True, "indexing": broker.catalogue.indexing}
        if trouble := broker.journal.trouble():
            return JSONResponse({**state, "ok": False, "error": trouble}, 503)
        return JSONResponse(state)

    @app.get("/catalogue")
    async def catalogue(request: Request) -> Response:
        return await federating.catalogue(door, request)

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
        if cycle := federating.join_chain(door, request):
            return cycle
        token = token_in(request.headers.get("authorization"))
        return respond(await door.answer(operation, token, body))

    return answer
