"""`GET /metrics`, for any token but an agent's, since the figures span all missions.

`POST /hook`: where `librarian hook` asks. Agents are never shown it.

The far side of a federation: our catalogue for another librarian, and no call in a circle.
"""

import asyncio
import json

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from fractal_librarian.journal import Journal, JournalError, Role, to_json
from fractal_librarian.lease.admission import current
from fractal_librarian.lease.tokens import bearer_of
from fractal_librarian.service.dispatch import Door, token_in
from fractal_librarian.service.hook import decision
from fractal_librarian.service.http.responses import respond, turn_away
from fractal_librarian.service.metrics import MeteredDoor
from fractal_librarian.upstreams.federation import CHAIN, CHAIN_HEADER, librarian_id, listing


def metrics_route(door: MeteredDoor) -> Route:
    def metrics(request: Request) -> Response:
        try:
            with door.broker.journal.reading() as reader:
                bearer = bearer_of(reader, token_in(request.headers.get("authorization")))
            if bearer and bearer.role is not Role.AGENT:
                return Response(door.exposition(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
        except JournalError:
            return turn_away(503, "journal", "The journal cannot be read.", "Run librarian doctor.")
        advice = "The operator can make one: librarian token create mentor --label prometheus"
        refusal = turn_away(401, "bad_token", "This needs a mentor's or operator's token.", advice)
        refusal.headers["WWW-Authenticate"] = "Bearer"
        return refusal

    return Route("/metrics", metrics)


def hook_route(journal: Journal) -> Route:
    async def answer(request: Request) -> Response:
        try:
            payload = await request.body()
        except ClientDisconnect:
            return Response(status_code=400)
        token = token_in(request.headers.get("authorization"))
        said = await asyncio.to_thread(decision.clear, journal, token, payload)
        code = 401 if said is decision.BAD_TOKEN else 200
        return Response(json.dumps(said), code, media_type="application/json")

    return Route("/hook", answer, methods=["POST"])


async def catalogue(door: Door, request: Request) -> Response:
    token = token_in(request.headers.get("authorization"))
    return await run_in_threadpool(_catalogue, door, token)


def join_chain(door: Door, request: Request) -> Response | None:
    """Note which librarians this request came by. Gives a refusal if we are one of them."""
    chain = tuple(request.headers.get(CHAIN_HEADER, "").replace(",", " ").split())
    CHAIN.set(chain)
    if chain and librarian_id(door.broker.journal) in chain:
        message = "This call has passed through this librarian already, so it is a cycle."
        return turn_away(200, "cycle", message, "Invoke the capability by its own name.")
    return None


def _catalogue(door: Door, token: str) -> Response:
    if not isinstance(mission := door.mission_of(token), str):
        return respond(mission, 403)
    journal = door.broker.journal
    found = listing(librarian_id(journal), door.broker.catalogue, current(journal, mission).lease)
    return Response(to_json(found.model_dump(mode="json")), media_type="application/json")
