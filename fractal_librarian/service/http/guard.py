"""Rejects requests with a foreign Host or Origin header, or with too large a body."""

from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fractal_librarian.service.dispatch import reject

MAX_BODY_BYTES = 900_000
"""Below the journal's size limit, so that every call that runs is recorded in full."""


LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")


class RequestGuard:
    def __init__(self, app: ASGIApp, hosts: Iterable[str] = ()) -> None:
        self._app = app
        self._hosts = {*LOOPBACK_NAMES, *(_hostname(host) or host for host in hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = {name: value.decode("latin-1") for name, value in scope["headers"]}
        if refusal := self._refuse(headers):
            return await refusal(scope, receive, send)
        if b"transfer-encoding" not in headers:
            return await self._app(scope, receive, send)
        body = await _read_chunks(receive)
        app = self._app if len(body) <= MAX_BODY_BYTES else _too_large()
        return await app(scope, _replaying(body, receive), send)

    def _refuse(self, headers: dict[bytes, str]) -> Response | None:
        host = headers.get(b"host", "")
        # DNS rebinding points a foreign name at our address, but cannot change the Host header.
        if _hostname(host) not in self._hosts:
            fix = f"The operator can allow it: librarian serve --allow-host {_hostname(host)}"
            return reject(403, "foreign_host", "This server does not answer to that name.", fix)
        origin = headers.get(b"origin")
        if origin is not None and origin.partition("://")[2].lower() != host.lower():
            advice = "Call it from a program, not from a page."
            return reject(403, "foreign_origin", "Other sites may not call this server.", advice)
        length = headers.get(b"content-length", "0")
        return _too_large() if int(length) > MAX_BODY_BYTES else None


@lru_cache(maxsize=64)
def _hostname(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _too_large() -> Response:
    message = f"The request is over {MAX_BODY_BYTES:,} bytes."
    return reject(413, "too_large", message, "Make the call smaller.")


async def _read_chunks(receive: Receive) -> bytes:
    body, more = bytearray(), True
    while more and len(body) <= MAX_BODY_BYTES:
        message = await receive()
        body += message.get("body", b"")
        more = message.get("more_body", False)
    return bytes(body)


def _replaying(body: bytes, receive: Receive) -> Receive:
    pending: list[Message] = [{"type": "http.request", "body": body, "more_body": False}]

    async def replay() -> Message:
        return pending.pop() if pending else await receive()

    return replay
