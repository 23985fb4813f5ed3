"""Caches each server's tool listing, and decides which of its tools are offered.

The cache lets commands know a server's tools without starting it. A server's first listing is
accepted automatically, and the journal records a digest of each tool. A tool that appears or
changes later is held until the operator accepts it.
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

from fractal_librarian.base.files import write_atomically
from fractal_librarian.broker.call import Call
from fractal_librarian.broker.capability import Capability, Pace, PreparedWork
from fractal_librarian.broker.waiting import Outcome
from fractal_librarian.journal import Fact, Journal, Json, Reader, Role, Value, Writer
from fractal_librarian.lease.facts import Effect
from fractal_librarian.lease.terms import Lease
from fractal_librarian.upstreams import bindings
from fractal_librarian.upstreams.arguments import ArgumentValidator
from fractal_librarian.upstreams.client import UpstreamTool
from fractal_librarian.upstreams.configuration import ServerEntry

Cached = TypeVar("Cached", bound=Value)
RunTool = Callable[[UpstreamTool, Json, Call], Outcome]
_MAX_SUMMARY_LENGTH = 160
_MAX_NAME_LENGTH = 200


class ToolListing(Value):
    version: Literal[1] = 1
    tools: tuple[UpstreamTool, ...] = ()
    at: datetime | None = None
    """When the server listed these tools, or None if it never has."""


class LastConfiguration(Value):
    version: Literal[1] = 1
    path: Path | None = None


class ListingCache:
    """The paths of the cache files. If one is lost or damaged, the server is listed again."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "upstreams"
        self.last_used = self._folder / "configuration.json"

    def seen(self, server: ServerEntry) -> Path:
        """Return the path of the latest listing. It changes if the command or URL changes."""
        what = [server.command, server.args, server.cwd, server.url, server.openapi]
        identity = hashlib.sha256(json.dumps(what).encode()).hexdigest()[:16]
        return self._folder / f"{server.name}.{identity}.json"

    def accepted(self, server: str) -> Path:
        """Return the path of the accepted definitions.

        They are used only to show what changed. The journal decides what is accepted.
        """
        return self._folder / f"{server}.accepted.json"


def read_cached(path: Path, kind: type[Cached]) -> Cached:
    """Read a cache file. Return an empty value if it is missing or damaged."""
    try:
        return kind.model_validate_json(path.read_bytes())
    except (OSError, ValueError):
        return kind()


def write_cached(path: Path, value: Value) -> None:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    write_atomically(path, value.model_dump_json().encode())


class ToolsAccepted(Fact):
    """The digest of each accepted tool. It replaces any earlier digest for that tool."""

    kind: ClassVar[str] = "upstream_accepted"
    server: str
    tools: dict[str, str]


def digest_of(tool: UpstreamTool) -> str:
    text = json.dumps(tool.model_dump(exclude_defaults=True), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def accepted_digests(reader: Reader, server: str) -> dict[str, str] | None:
    """Return the accepted digest of each tool, or None if the server was never listed."""
    found = None
    for entry in reader.entries(kinds=[ToolsAccepted]):
        if isinstance(entry.fact, ToolsAccepted) and entry.fact.server == server:
            found = (found or {}) | entry.fact.tools
    return found


def accept_if_first(journal: Journal, server: str, tools: Sequence[UpstreamTool]) -> None:
    with journal.writing() as writer:
        if accepted_digests(writer, server) is None:
            _record(writer, ListingCache(journal.path.parent), Role.LIBRARIAN, server, tools)


def accept(journal: Journal, server: str, tools: Sequence[UpstreamTool]) -> None:
    with journal.writing() as writer:
        _record(writer, ListingCache(journal.path.parent), Role.OPERATOR, server, tools)


@dataclass(frozen=True)
class ToolOffer:
    capabilities: list[Capability] = field(default_factory=list)
    tools: dict[str, UpstreamTool] = field(default_factory=dict)
    """The tools behind those capabilities, by the server's name for them."""
    held: list[UpstreamTool] = field(default_factory=list)
    unusable: dict[str, str] = field(default_factory=dict)


def build_offer(
    server: str, tools: Sequence[UpstreamTool], accepted: dict[str, str], run: RunTool
) -> ToolOffer:
    """Sort a listing into capabilities, held tools and unusable tools."""
    offer, uses = ToolOffer(), Counter(tool.name for tool in tools)
    for tool in tools:
        if uses[tool.name] > 1:
            offer.unusable[tool.name] = "The server lists it twice."
        elif not (0 < len(tool.name) <= _MAX_NAME_LENGTH and tool.name.isprintable()):
            offer.unusable[tool.name[:_MAX_NAME_LENGTH]] = (
                "Its name is empty, too long or unprintable."
            )
        elif tool.unusable:
            offer.unusable[tool.name] = tool.unusable[:300]
        elif accepted.get(tool.name) != digest_of(tool):
            offer.held.append(tool)
        else:
            try:
                offer.capabilities.append(_capability(f"{server}.{tool.name}", tool, run))
                offer.tools[tool.name] = tool
            except (ValueError, RecursionError) as error:
                offer.unusable[tool.name] = str(error)[:300]
    return offer


def _capability(name: str, tool: UpstreamTool, run: RunTool) -> Capability:
    validator = ArgumentValidator(name, tool.input_schema)

    def prepare(arguments: Json, lease: Lease) -> PreparedWork:
        return bindings.prepare(name, validator, arguments, lease, partial(run, tool))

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
    return line if len(line) <= _MAX_SUMMARY_LENGTH else line[: _MAX_SUMMARY_LENGTH - 1] + "…"


def _record(
    writer: Writer, cache: ListingCache, role: Role, server: str, tools: Sequence[UpstreamTool]
) -> None:
    writer.append(
        "", role, ToolsAccepted(server=server, tools={t.name: digest_of(t) for t in tools})
    )
    writer.durable = True
    known = {
        tool.name: tool
        for tool in (*read_cached(cache.accepted(server), ToolListing).tools, *tools)
    }
    write_cached(cache.accepted(server), ToolListing(tools=tuple(known.values())))
