"""The far side of a federation: our catalogue for another librarian, and no call in a circle."""

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from fractal_librarian.capabilities.upstreams.federation_listing import (
    CHAIN,
    CHAIN_HEADER,
    librarian_id,
    listing,
)
from fractal_librarian.journal import to_json
from fractal_librarian.lease.admission import current
from fractal_librarian.service.door import Door, token_in
from fractal_librarian.service.web.responses import respond, turn_away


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
