"""The routes for the three operations, metrics, the hook and federation."""

import asyncio
import json

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from fractal_librarian.journal import Journal, JournalError, Role, to_json
from fractal_librarian.lease.admission import load_current
from fractal_librarian.lease.facts import Operation
from fractal_librarian.lease.tokens import bearer_of
from fractal_librarian.service.dispatch import Dispatcher, bearer_token, reject, respond
from fractal_librarian.service.hook import decision
from fractal_librarian.service.metrics import make_registry
from fractal_librarian.upstreams.federation import (
    CHAIN,
    CHAIN_HEADER,
    catalogue_for_lease,
    librarian_id,
)


class OperationEndpoint:
    """The ASGI app for POST /discover, /inspect or /invoke."""

    def __init__(self, dispatcher: Dispatcher, operation: Operation) -> None:
        self._dispatcher = dispatcher
        self._operation = operation

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self._answer(Request(scope, receive))
        await response(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        try:
            body = await request.body()
        except ClientDisconnect:
            return Response(status_code=400)
        # The header lists the librarians that have already forwarded this call.
        chain = tuple(request.headers.get(CHAIN_HEADER, "").replace(",", " ").split())
        CHAIN.set(chain)
        if chain and librarian_id(self._dispatcher.broker.journal) in chain:
            message = "This call has passed through this librarian already, so it is a cycle."
            return reject(200, "cycle", message, "Invoke the capability by its own name.")
        token = bearer_token(request.headers.get("authorization"))
        return respond(await self._dispatcher.answer(self._operation, token, body))


def metrics_route(dispatcher: Dispatcher) -> Route:
    """Return GET /metrics. It refuses agents' tokens, because the figures cover all missions."""
    registry = make_registry(dispatcher)

    def metrics(request: Request) -> Response:
        try:
            with dispatcher.broker.journal.reading() as reader:
                bearer = bearer_of(reader, bearer_token(request.headers.get("authorization")))
            if bearer and bearer.role is not Role.AGENT:
                return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
        except JournalError:
            return reject(503, "journal", "The journal cannot be read.", "Run librarian doctor.")
        advice = "The operator can make one: librarian token create mentor --label prometheus"
        refusal = reject(401, "bad_token", "This needs a mentor's or operator's token.", advice)
        refusal.headers["WWW-Authenticate"] = "Bearer"
        return refusal

    return Route("/metrics", metrics)


def hook_route(journal: Journal) -> Route:
    """Return POST /hook, which `librarian hook` calls. It is not in the OpenAPI document."""

    async def answer(request: Request) -> Response:
        try:
            payload = await request.body()
        except ClientDisconnect:
            return Response(status_code=400)
        token = bearer_token(request.headers.get("authorization"))
        hook_answer = await asyncio.to_thread(decision.clear, journal, token, payload)
        code = 401 if hook_answer is decision.BAD_TOKEN else 200
        return Response(json.dumps(hook_answer), code, media_type="application/json")

    return Route("/hook", answer, methods=["POST"])


def catalogue_route(dispatcher: Dispatcher) -> Route:
    """Return GET /catalogue, which lists a mission's capabilities for another librarian."""

    def catalogue(request: Request) -> Response:
        token = bearer_token(request.headers.get("authorization"))
        if not isinstance(mission := dispatcher.mission_of(token), str):
            return respond(mission, 403)
        journal = dispatcher.broker.journal
        found = catalogue_for_lease(
            librarian_id(journal), dispatcher.broker.catalogue, load_current(journal, mission).lease
        )
        return Response(to_json(found.model_dump(mode="json")), media_type="application/json")

    return Route("/catalogue", catalogue)
