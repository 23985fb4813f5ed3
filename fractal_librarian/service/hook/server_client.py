"""Sends a hook's payload to the server."""

import http.client
import json
import os
from urllib.parse import urlsplit

from fractal_librarian.service.hook.answers import HookAnswer, is_session_start, undecided
from fractal_librarian.service.hook.limits import TIMEOUT_SECONDS


def ask(token: str, payload: bytes) -> HookAnswer | None:
    """Return the answer from `LIBRARIAN_URL`, or None if it is unset or nothing listens there.

    Other failures must not fall back to a local decision, because a server that was reached may
    already have recorded the call.
    """
    if not (url := os.environ.get("LIBRARIAN_URL")):
        return None
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        return undecided("LIBRARIAN_URL must begin with http:// or https://")
    if not (token.isascii() and token.isprintable()):
        return undecided("LIBRARIAN_TOKEN is not a mission's token")
    connect = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    connection = connect(parts.netloc, timeout=TIMEOUT_SECONDS)
    try:
        connection.connect()
    except ConnectionRefusedError:
        return None
    try:
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        connection.request("POST", f"{parts.path.rstrip('/')}/hook", payload, headers)
        response = connection.getresponse()
        if response.status not in (200, 401):
            return undecided(f"{url} answered HTTP {response.status}")
        answer: HookAnswer = json.load(response)
    finally:
        connection.close()
    match answer:
        case {"hookSpecificOutput": {"permissionDecision": "allow" | "deny"}}:
            return answer
        case {"hookSpecificOutput": {"additionalContext": str()}} if is_session_start(payload):
            return answer
    return undecided(f"{url} is not a librarian")
