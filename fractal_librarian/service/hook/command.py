"""`librarian hook`. Claude Code lets a call through when a hook crashes, so this always answers."""

import http.client
import json
import os
import sys
import threading
from urllib.parse import urlsplit

from fractal_librarian.service.hook.answers import Answer, opens, undecided

PATIENCE = 20.0
"""Seconds. Less than the time-out in the settings that `connect` writes."""

LARGEST_PAYLOAD = 900_000
"""Bytes. The server's limit, held here too so that both ways decide alike."""

USAGE = """\
Usage: librarian hook < PAYLOAD

Put Claude Code's own tools, such as Bash and Edit, under a mission's lease.
You do not run this yourself: Claude Code does, once you have set it up with

  librarian connect claude-code --mission MISSION

PAYLOAD is the JSON that Claude Code sends to a hook:
  PreToolUse    The lease judges the call. If it cannot, the call is blocked.
  SessionStart  Adds routing context, or nothing if anything goes wrong.

Environment:
  LIBRARIAN_TOKEN       The mission's token.
  LIBRARIAN_TOKEN_FILE  Or a file that holds it.
  LIBRARIAN_URL         The server to ask. With none, it decides more slowly."""


def run(words: list[str]) -> int:
    if words in (["--help"], ["-h"]):
        print(USAGE)
        return 0
    if words or (sys.stdin and sys.stdin.isatty()):
        print(USAGE, file=sys.stderr)
        return 2
    answers = [undecided(f"no answer came in {PATIENCE:g} seconds")]
    opening = threading.Event()
    worker = threading.Thread(target=lambda: answers.append(_answer(opening)), daemon=True)
    worker.start()
    worker.join(PATIENCE)
    match answer := answers[-1]:
        case {"hookSpecificOutput": {"permissionDecision": _}} if opening.is_set():
            answer = {}  # a conversation starts whatever went wrong
    print(json.dumps(answer), flush=True)
    return 0


def _answer(opening: threading.Event) -> Answer:
    try:
        # Unbuffered: a thread that still waits on sys.stdin would abort the interpreter's exit.
        with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stream:
            payload = stream.readall()
        if opens(payload):
            opening.set()
        if len(payload) > LARGEST_PAYLOAD:
            return undecided(f"the call is over {LARGEST_PAYLOAD:,} bytes")
        if not (token := os.environ.get("LIBRARIAN_TOKEN", "").strip()):
            return undecided("LIBRARIAN_TOKEN is not set")
        url = os.environ.get("LIBRARIAN_URL")
        return (_ask_server(url, token, payload) if url else None) or _decide_here(token, payload)
    except Exception as error:
        return undecided(f"{type(error).__name__}: {str(error)[:200]}")


def _ask_server(url: str, token: str, payload: bytes) -> Answer | None:
    """None only if nothing listens. A server that was reached may have recorded the call."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        return undecided("LIBRARIAN_URL must begin with http:// or https://")
    if not (token.isascii() and token.isprintable()):
        return undecided("LIBRARIAN_TOKEN is not a mission's token")
    connect = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    link = connect(parts.netloc, timeout=PATIENCE)
    try:
        link.connect()
    except ConnectionRefusedError:
        return None
    try:
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        link.request("POST", f"{parts.path.rstrip('/')}/hook", payload, headers)
        response = link.getresponse()
        if response.status not in (200, 401):
            return undecided(f"{url} answered HTTP {response.status}")
        answer: Answer = json.load(response)
    finally:
        link.close()
    match answer:
        case {"hookSpecificOutput": {"permissionDecision": "allow" | "deny"}}:
            return answer
        case {"hookSpecificOutput": {"additionalContext": str()}} if opens(payload):
            return answer
    return undecided(f"{url} is not a librarian")


def _decide_here(token: str, payload: bytes) -> Answer:
    from fractal_librarian.service.hook.decision import clear
    from fractal_librarian.service.wiring import open_journal

    return clear(open_journal(), token, payload)
