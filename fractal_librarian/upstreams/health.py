"""Reports on each server for the operator: its state, its held tools and suggested bindings."""

import difflib
import json
from enum import StrEnum

from fractal_librarian.base.toml import format_toml
from fractal_librarian.journal import Value
from fractal_librarian.lease.terms import Binding
from fractal_librarian.upstreams import bindings
from fractal_librarian.upstreams.client import UpstreamTool
from fractal_librarian.upstreams.configuration import ServerKind
from fractal_librarian.upstreams.listings import ListingCache, ToolListing, read_cached
from fractal_librarian.upstreams.server import Upstream


class ServerState(StrEnum):
    OK = "ok"
    FAILING = "failing"
    UNCHECKED = "not checked"
    DISABLED = "disabled"


class HeldTool(Value):
    name: str
    new: bool
    changes: tuple[str, ...]
    """Diff lines from the accepted definition (-) to the current one (+)."""


class ServerHealth(Value):
    name: str
    kind: ServerKind
    state: ServerState
    fault: str | None
    tools: int
    held: tuple[HeldTool, ...]
    unusable: dict[str, str]
    unmatched: tuple[str, ...]
    """Tools that the entry disables, but that the server does not list."""


def health_of(upstream: Upstream, cache: ListingCache, *, checked: bool) -> ServerHealth:
    server, offer = upstream.server, upstream.offer
    before = {
        tool.name: tool for tool in read_cached(cache.accepted(server.name), ToolListing).tools
    }
    listed = {tool.name for tool in upstream.listing.tools}
    state = (
        ServerState.FAILING
        if upstream.fault
        else ServerState.OK
        if checked
        else ServerState.UNCHECKED
    )
    return ServerHealth(
        name=server.name,
        kind=server.kind,
        state=ServerState.DISABLED if server.off else state,
        fault=upstream.fault,
        tools=len(offer.capabilities),
        held=tuple(_held(server.name, before.get(tool.name), tool) for tool in offer.held),
        unusable=offer.unusable,
        unmatched=tuple(
            name for name in server.disabled_tool_names if listed and name not in listed
        ),
    )


def proposed_bindings(upstream: Upstream) -> str:
    """Return TOML for a lease or the settings, with a table for each tool that takes strings."""
    return format_toml({"bind": proposed_rules(upstream)}, {}).lstrip("\n")


def proposed_rules(upstream: Upstream) -> dict[str, dict[str, Binding]]:
    tools = upstream.offer.tools.values()
    return {f"{upstream.server.name}.{tool.name}": bindings.propose(tool) for tool in tools}


def _held(server: str, old: UpstreamTool | None, new: UpstreamTool) -> HeldTool:
    difference = list(difflib.unified_diff(_lines(old), _lines(new), n=1, lineterm=""))[2:]
    changes = tuple(line for line in difference if not line.startswith("@@"))
    return HeldTool(name=f"{server}.{new.name}", new=old is None, changes=changes)


def _lines(tool: UpstreamTool | None) -> list[str]:
    if tool is None:
        return []
    definition = tool.model_dump(exclude_defaults=True, exclude={"name"})
    return json.dumps(definition, indent=2, sort_keys=True, ensure_ascii=False).split("\n")[1:-1]
