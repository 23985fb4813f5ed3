"""What each server last listed, kept on disk so that none need be started to know its tools.

A server's first listing is accepted. A tool that appears or changes later waits for a person.

Sorts a listing into capabilities, tools that are held, and tools that cannot be used.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import ClassVar, Literal, TypeVar

from fractal_librarian.base.files import write_whole
from fractal_librarian.broker.call import Call
from fractal_librarian.broker.capability import Capability, Pace, Prepared
from fractal_librarian.broker.replies import Ending
from fractal_librarian.journal import Fact, Journal, Json, Reader, Role, Value, Writer
from fractal_librarian.lease.facts import Effect
from fractal_librarian.lease.terms import Lease
from fractal_librarian.upstreams import bindings
from fractal_librarian.upstreams.arguments import Checker
from fractal_librarian.upstreams.configuration import Server
from fractal_librarian.upstreams.link import Tool

Kept = TypeVar("Kept", bound=Value)


class Listing(Value):
    version: Literal[1] = 1
    tools: tuple[Tool, ...] = ()
    at: datetime | None = None
    """When the server gave these tools. None if it never has."""


class LastUsed(Value):
    version: Literal[1] = 1
    path: Path | None = None


class Shelf:
    """Files in the state folder. A lost or damaged one only costs a new listing."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "upstreams"
        self.last_used = self._folder / "configuration.json"

    def seen(self, server: Server) -> Path:
        """Another program under the same name gets another file."""
        what = [server.command, server.args, server.cwd, server.url, server.openapi]
        identity = hashlib.sha256(json.dumps(what).encode()).hexdigest()[:16]
        return self._folder / f"{server.name}.{identity}.json"

    def accepted(self, server: str) -> Path:
        """Only to show what has changed. The journal says what is accepted."""
        return self._folder / f"{server}.accepted.json"


def fetch(path: Path, kind: type[Kept]) -> Kept:
    try:
        return kind.model_validate_json(path.read_bytes())
    except (OSError, ValueError):
        return kind()


def keep(path: Path, value: Value) -> None:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    write_whole(path, value.model_dump_json().encode())


class Accepted(Fact):
    """The digests of definitions, by tool. Each replaces the one accepted before."""

    kind: ClassVar[str] = "upstream_accepted"
    server: str
    tools: dict[str, str]


def digest_of(tool: Tool) -> str:
    text = json.dumps(tool.model_dump(exclude_defaults=True), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def accepted_of(reader: Reader, server: str) -> dict[str, str] | None:
    """None until the server's first listing."""
    found = None
    for entry in reader.entries(kinds=[Accepted]):
        if isinstance(entry.fact, Accepted) and entry.fact.server == server:
            found = (found or {}) | entry.fact.tools
    return found


def accept_if_first(journal: Journal, server: str, tools: Sequence[Tool]) -> None:
    with journal.writing() as writer:
        if accepted_of(writer, server) is None:
            _record(writer, Shelf(journal.path.parent), Role.LIBRARIAN, server, tools)


def accept(journal: Journal, server: str, tools: Sequence[Tool]) -> None:
    with journal.writing() as writer:
        _record(writer, Shelf(journal.path.parent), Role.OPERATOR, server, tools)


def _record(writer: Writer, shelf: Shelf, role: Role, server: str, tools: Sequence[Tool]) -> None:
    writer.append("", role, Accepted(server=server, tools={t.name: digest_of(t) for t in tools}))
    writer.durable = True
    known = {tool.name: tool for tool in (*fetch(shelf.accepted(server), Listing).tools, *tools)}
    keep(shelf.accepted(server), Listing(tools=tuple(known.values())))


Run = Callable[[Tool, Json, Call], Ending]

_LONGEST_SUMMARY = 160
_LONGEST_NAME = 200


@dataclass(frozen=True)
class Offer:
    capabilities: list[Capability] = field(default_factory=list)
    tools: dict[str, Tool] = field(default_factory=dict)
    """The tools behind those capabilities, by the server's name for them."""
    held: list[Tool] = field(default_factory=list)
    unusable: dict[str, str] = field(default_factory=dict)


def offer_of(server: str, tools: Sequence[Tool], accepted: dict[str, str], run: Run) -> Offer:
    offer, uses = Offer(), Counter(tool.name for tool in tools)
    for tool in tools:
        if uses[tool.name] > 1:
            offer.unusable[tool.name] = "The server lists it twice."
        elif not (0 < len(tool.name) <= _LONGEST_NAME and tool.name.isprintable()):
            offer.unusable[tool.name[:_LONGEST_NAME]] = (
                "Its name is empty, too long or unprintable."
            )
        elif accepted.get(tool.name) != digest_of(tool):
            offer.held.append(tool)
        else:
            try:
                offer.capabilities.append(_capability(f"{server}.{tool.name}", tool, run))
                offer.tools[tool.name] = tool
            except (ValueError, RecursionError) as error:
                offer.unusable[tool.name] = str(error)[:300]
    return offer


def _capability(name: str, tool: Tool, run: Run) -> Capability:
    checker = Checker(name, tool.input_schema)

    def prepare(arguments: Json, lease: Lease) -> Prepared:
        return bindings.prepare(name, checker, arguments, lease, partial(run, tool))

    return Capability(
        name=name,
        summary=_summary(tool.description) or tool.name,
        effect=Effect.UNKNOWN,
        input_schema=tool.input_schema,
        prepare=prepare,
        description=tool.description,
        output_schema=tool.output_schema,
        pace=Pace.JOB,
    )


def _summary(description: str) -> str:
    first = re.split(r"(?<=[.!?])\s+(?=[A-Z])|\n\s*\n", description.strip(), maxsplit=1)[0]
    line = " ".join(first.split())
    return line if len(line) <= _LONGEST_SUMMARY else line[: _LONGEST_SUMMARY - 1] + "…"
