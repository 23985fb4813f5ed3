"""Replies as HTTP responses."""

from starlette.responses import Response

from fractal_librarian.broker.replies import Reply
from fractal_librarian.journal import to_json
from fractal_librarian.lease.facts import Status
from fractal_librarian.service.dispatch import BAD_TOKEN


def respond(reply: Reply, code: int = 200) -> Response:
    headers = None
    if reply is BAD_TOKEN:
        code, headers = 401, {"WWW-Authenticate": "Bearer"}
    return Response(to_json(reply.as_json()), code, headers, "application/json")


def turn_away(code: int, name: str, message: str, advice: str) -> Response:
    """For a request that never reaches a mission. It has no receipt, and stops nothing."""
    return respond(
        Reply(Status.DENIED, None, advice, error={"code": name, "message": message}), code
    )
