"""`librarian call`: one invoke from a shell, checked and recorded like an agent's."""

import json
import os
import time
from contextlib import closing

from fractal_librarian.broker.operations import Broker
from fractal_librarian.broker.replies import BrokerReply
from fractal_librarian.journal import Json
from fractal_librarian.lease.facts import Operation, Status
from fractal_librarian.lease.terms import always_allowed
from fractal_librarian.lease.tokens import mission_of
from fractal_librarian.service import wiring
from fractal_librarian.service.cli.output import (
    AsJson,
    CommandError,
    Exit,
    print_json,
    say,
    say_document,
)
from fractal_librarian.service.settings import home, read_settings
from fractal_librarian.service.upstreams import file_in_use, mounted


def call(
    name: str,
    /,
    *arguments: str,
    as_json: AsJson = False,
) -> Exit:
    """Invoke one capability with the token in LIBRARIAN_TOKEN. It needs no server.

    Args:
        name: A capability, such as files.list.
        arguments: ARGUMENT=VALUE. Write a list or an object as JSON, as in 'argv=["ls", "-l"]'.
    """
    request = {"name": name, "arguments": _parse(arguments)}
    if not (token := os.environ.get("LIBRARIAN_TOKEN", "").strip()):
        raise CommandError("Set LIBRARIAN_TOKEN to the token that `librarian lease grant` printed.")
    journal = wiring.open_journal()
    with journal.reading() as reader:
        if (mission := mission_of(reader, token)) is None:
            raise CommandError(f"LIBRARIAN_TOKEN is not the token of a mission in {home()}.")
    broker = wiring.make_broker(journal)
    with mounted(broker, read_settings().upstreams, file_in_use(home())), closing(broker.runner):
        while broker.catalogue.indexing and not broker.catalogue.get(name):
            time.sleep(0.05)  # an upstream server is still listing its tools
        reply = broker.answer(Operation.INVOKE, mission, request)
        # A job would end with this process. A question to a mentor stays open without it.
        while reply.status is Status.RUNNING and not always_allowed(name):
            reply = _poll(broker, mission, reply)
    if as_json:
        print_json(reply.as_json())
    else:
        _print(reply)
    return Exit.DONE if reply.status in (Status.OK, Status.RUNNING) else Exit.FAILED


def _parse(words: tuple[str, ...]) -> Json:
    """Leave each value as text. The broker converts it if the argument has another type."""
    arguments: Json = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not (name and equals):
            raise CommandError(f"{word!r} is not ARGUMENT=VALUE, as in path=/home/me/notes.")
        if name in arguments:
            raise CommandError(f"""{name} is given twice. For a list, write '{name}=["a", "b"]'.""")
        arguments[name] = value
    return arguments


def _poll(broker: Broker, mission: str, running: BrokerReply) -> BrokerReply:
    arguments = {"job": (running.result or {})["job"]}
    return broker.answer(Operation.INVOKE, mission, {"name": "jobs.status", "arguments": arguments})


def _print(reply: BrokerReply) -> None:
    say(f"{reply.status} {reply.receipt or ''}".rstrip())
    for key, value in (reply.result or reply.error or {}).items():
        if isinstance(value, str) and "\n" in value:
            say(f"{key}:", *(f"  {line}" for line in value.splitlines()))
        else:
            say_document(f"{key}: {json.dumps(value, ensure_ascii=False, indent=2)}")
    say(*(f"Note: {note}" for note in reply.notes), f"Next: {reply.next}")
