"""`librarian hook`. Claude Code allows a call if its hook crashes, so this always answers."""

import http.client
import json
import os
import sys
import threading
from urllib.parse import urlsplit

from fractal_librarian.service.hook.answers import (
    HookAnswer,
    is_after_tool,
    is_session_start,
    undecided,
)

TIMEOUT_SECONDS = 20.0
"""Shorter than the timeout that `librarian connect` writes into the settings."""

MAX_PAYLOAD_BYTES = 900_000
"""The server's limit, repeated here so that a local decision is the same."""

USAGE = """\
Usage: librarian hook < PAYLOAD

Put Claude Code's own tools, such as Bash and Edit, under a mission's lease.
You do not run this yourself: Claude Code does, once you have set it up with

  librarian connect claude-code --mission MISSION

PAYLOAD is the JSON that Claude Code sends to a hook:
  PreToolUse    Checks the call against the lease. If that fails, blocks it.
  PostToolUse   Records what the tool changed, so that it can be undone.
  SessionStart  Adds the lease's terms, or nothing if anything goes wrong.

Environment:
  LIBRARIAN_TOKEN       The mission's token.
  LIBRARIAN_TOKEN_FILE  Or a file that holds it.
  LIBRARIAN_URL         The server to ask. If unset, it decides locally (slower)."""


def run(words: list[str]) -> int:
    if words in (["--help"], ["-h"]):
        print(USAGE)
        return 0
    if words or (sys.stdin and sys.stdin.isatty()):
        print(USAGE, file=sys.stderr)
        return 2
    answers = [undecided(f"no answer came in {TIMEOUT_SECONDS:g} seconds")]
    no_call = threading.Event()
    worker = threading.Thread(target=lambda: answers.append(_answer(no_call)), daemon=True)
    worker.start()
    worker.join(TIMEOUT_SECONDS)
    match answer := answers[-1]:
        case {"hookSpecificOutput": {"permissionDecision": _}} if no_call.is_set():
            answer = {}  # an error must not keep a conversation from going on
    print(json.dumps(answer), flush=True)
    return 0


def _answer(no_call: threading.Event) -> HookAnswer:
    try:
        # Unbuffered: a thread that still waits on sys.stdin would abort the interpreter's exit.
        with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stream:
            payload = stream.readall()
        if is_session_start(payload) or is_after_tool(payload):
            no_call.set()
        if len(payload) > MAX_PAYLOAD_BYTES:
            return undecided(f"the call is over {MAX_PAYLOAD_BYTES:,} bytes")
        if not (token := os.environ.get("LIBRARIAN_TOKEN", "").strip()):
            return undecided("LIBRARIAN_TOKEN is not set")
        url = os.environ.get("LIBRARIAN_URL")
        return (_ask_server(url, token, payload) if url else None) or _decide_locally(
            token, payload
        )
    except Exception as error:
        return undecided(f"{type(error).__name__}: {str(error)[:200]}")


def _ask_server(url: str, token: str, payload: bytes) -> HookAnswer | None:
    """Return the server's answer, or None if nothing is listening.

    Other failures must not fall back to a local decision, because a server that was reached may
    already have recorded the call.
    """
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


def _decide_locally(token: str, payload: bytes) -> HookAnswer:
    from fractal_librarian.service.hook.decision import clear
    from fractal_librarian.service.wiring import open_journal

    return clear(open_journal(), token, payload)
