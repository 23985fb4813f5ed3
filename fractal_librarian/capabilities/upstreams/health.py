"""What an operator is shown of each server: whether it works, what is held, what to bind."""

import difflib
import json
from enum import StrEnum

from fractal_librarian.capabilities.upstreams import bindings
from fractal_librarian.capabilities.upstreams.configuration import Kind
from fractal_librarian.capabilities.upstreams.links import Tool
from fractal_librarian.capabilities.upstreams.listings import Listing, Shelf, fetch
from fractal_librarian.capabilities.upstreams.upstream import Upstream
from fractal_librarian.journal import Value


class State(StrEnum):
    OK = "ok"
    FAILING = "failing"
    UNCHECKED = "not checked"
    DISABLED = "disabled"


class Held(Value):
    name: str
    new: bool
    changes: tuple[str, ...]
    """Lines of the definition: with - as it was accepted, with + as it is now."""


class Health(Value):
    name: str
    kind: Kind
    state: State
    fault: str | None
    tools: int
    held: tuple[Held, ...]
    unusable: dict[str, str]
    unmatched: tuple[str, ...]
    """Names that the entry switches off, but that the server does not list."""


def health_of(upstream: Upstream, shelf: Shelf, *, checked: bool) -> Health:
    server, offer = upstream.server, upstream.offer
    before = {tool.name: tool for tool in fetch(shelf.accepted(server.name), Listing).tools}
    listed = {tool.name for tool in upstream.listing.tools}
    state = State.FAILING if upstream.fault else State.OK if checked else State.UNCHECKED
    return Health(
        name=server.name,
        kind=server.kind,
        state=State.DISABLED if server.off else state,
        fault=upstream.fault,
        tools=len(offer.capabilities),
        held=tuple(_held(server.name, before.get(tool.name), tool) for tool in offer.held),
        unusable=offer.unusable,
        unmatched=tuple(name for name in server.switched_off if listed and name not in listed),
    )


def proposal_of(upstream: Upstream) -> str:
    """TOML for a lease or the settings: a table for each tool that takes strings."""
    lines = []
    for tool in upstream.offer.tools.values():
        if proposed := bindings.propose(tool):
            lines.append(f"[bind.{_toml(f'{upstream.server.name}.{tool.name}')}]")
            lines += [*(f"{_toml(key)} = {_toml(value)}" for key, value in proposed.items()), ""]
    return "\n".join(lines)


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _held(server: str, old: Tool | None, new: Tool) -> Held:
    difference = list(difflib.unified_diff(_lines(old), _lines(new), n=1, lineterm=""))[2:]
    changes = tuple(line for line in difference if not line.startswith("@@"))
    return Held(name=f"{server}.{new.name}", new=old is None, changes=changes)


def _lines(tool: Tool | None) -> list[str]:
    if tool is None:
        return []
    definition = tool.model_dump(exclude_defaults=True, exclude={"name"})
    return json.dumps(definition, indent=2, sort_keys=True, ensure_ascii=False).split("\n")[1:-1]
