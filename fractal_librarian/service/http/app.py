"""Assembles the HTTP app from its routes, `/mcp`, `/admin` and the console."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from fastapi import FastAPI
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from fractal_librarian.broker.operations import Broker
from fractal_librarian.lease.facts import Operation
from fractal_librarian.service.console.app import make_console
from fractal_librarian.service.dispatch import Dispatcher
from fractal_librarian.service.http import routes, transcript_route
from fractal_librarian.service.http.admin.app import make_admin
from fractal_librarian.service.http.guard import RequestGuard
from fractal_librarian.service.http.openapi import agent_document
from fractal_librarian.service.mcp_server import McpEndpoint


def make_app(broker: Broker, hosts: Iterable[str] = ()) -> ASGIApp:
    """Build the app. `hosts` are the host names to accept in addition to loopback."""
    dispatcher = Dispatcher(broker)
    mcp = McpEndpoint(dispatcher)
    operations = {f"/{each}": routes.OperationEndpoint(dispatcher, each) for each in Operation}

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        broker.runner.watch()
        async with mcp.sessions.run():
            yield
        await asyncio.to_thread(broker.runner.close)
        dispatcher.close()

    app = FastAPI(lifespan=lifespan, openapi_url=None, redirect_slashes=False)
    app.router.routes += [
        *(Route(path, endpoint, methods=["POST"]) for path, endpoint in operations.items()),
        routes.hook_route(broker.journal),
        Route("/mcp", mcp),
        Route("/mcp/", mcp),
        routes.metrics_route(dispatcher),
        routes.catalogue_route(dispatcher),
        transcript_route.transcript_route(dispatcher),
    ]

    @app.get("/healthz")
    def health() -> Response:
        state = {"ok": True, "indexing": broker.catalogue.indexing}
        if trouble := broker.journal.trouble():
            return JSONResponse({**state, "ok": False, "error": trouble}, 503)
        return JSONResponse(state)

    @app.get("/openapi.json")
    async def openapi() -> Response:
        return JSONResponse(agent_document())

    app.mount("/admin", make_admin(broker))
    # Mounting at "/" would turn a wrong method on the routes above into a 404 instead of a 405.
    app.router.default = make_console(broker)

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        """Send the agents' calls straight to their endpoints, past middleware they do not use."""
        direct = operations.get(scope["path"]) if scope.get("method") == "POST" else None
        await (direct or app)(scope, receive, send)

    return RequestGuard(route, hosts)
