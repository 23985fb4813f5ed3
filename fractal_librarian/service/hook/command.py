"""`librarian hook`. Claude Code allows a call if its hook crashes, so this always answers."""

import os
import sys
import threading
from contextlib import ExitStack

from fractal_librarian.service.hook.background_client import BackgroundClient
from fractal_librarian.service.hook.limits import MAX_PAYLOAD_BYTES, TIMEOUT_SECONDS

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
  LIBRARIAN_URL         The server to ask. With none, it decides locally."""


def run(words: list[str]) -> int:
    if words in (["--help"], ["-h"]):
        print(USAGE)
        return 0
    if words or (sys.stdin and sys.stdin.isatty()):
        print(USAGE, file=sys.stderr)
        return 2
    call = _Call()
    worker = threading.Thread(target=call.run, daemon=True)
    worker.start()
    worker.join(TIMEOUT_SECONDS)
    print(call.output or call.undecided(f"no answer came in {TIMEOUT_SECONDS:g} seconds"))
    sys.stdout.flush()
    return 0


class _Call:
    """Reads the payload and gets its answer, on a thread that is abandoned at the timeout."""

    payload = b""
    output = ""

    def run(self) -> None:
        try:
            # Unbuffered: a thread that still waits on sys.stdin would abort the interpreter's exit.
            with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stream:
                self.payload = stream.readall()
            self.output = self._answer()
        except Exception as error:
            self.output = self.undecided(error)

    def undecided(self, cause: str | Exception) -> str:
        from fractal_librarian.service.hook import answers

        return answers.output(answers.undecided(cause), self.payload)

    def _answer(self) -> str:
        if len(payload := self.payload) > MAX_PAYLOAD_BYTES:
            return self.undecided(f"the call is over {MAX_PAYLOAD_BYTES:,} bytes")
        if not (token := os.environ.get("LIBRARIAN_TOKEN", "").strip()):
            return self.undecided("LIBRARIAN_TOKEN is not set")
        client = BackgroundClient()
        if output := client.ask(token, payload):
            return output
        from fractal_librarian.service.hook import answers, background, server_client

        if answer := server_client.ask(token, payload):
            return answers.output(answer, payload)
        if output := client.start_and_ask(token, payload):
            return output
        with ExitStack() as afterwards:  # Some file systems have no sockets.
            return answers.output(background.decide(token, payload, afterwards), payload)
