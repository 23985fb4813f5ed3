"""Estimates how many tokens a text or a list of tool definitions costs a model."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

from fractal_librarian.broker.capability import Capability
from fractal_librarian.broker.requests import OPERATION_TOOLS
from fractal_librarian.broker.search.keywords import full_description
from fractal_librarian.journal import Json, to_json

_PIECE = re.compile(r"[A-Z]?[a-z]{1,7}|[A-Z]{1,2}|\d{1,3}|(?<![a-z])\.|[\"{}\[\]:,()?]{1,3}|[^ ._]")


def estimate_tokens(text: str) -> int:
    """Estimate a text's tokens without a vocabulary. The estimate is high for ordinary text."""
    return len(_PIECE.findall(text)) + math.ceil(len(re.findall(r"[._]", text)) / 4)


@dataclass(frozen=True)
class ToolCost:
    """The size of tool definitions as compact JSON. A model reads them on every turn."""

    tools: int
    characters: int
    tokens: int
    """An estimate."""


def operations_cost() -> ToolCost:
    """Return the cost of offering discover, inspect and invoke as tools."""
    tools = OPERATION_TOOLS.items()
    return _cost([as_tool(name, tool.description, tool.schema) for name, tool in tools])


def flat_cost(capabilities: Iterable[Capability]) -> ToolCost:
    """Return the cost of offering each capability as a separate tool."""
    return _cost([as_tool(c.name, full_description(c), c.input_schema) for c in capabilities])


def as_tool(name: str, description: str, schema: Json) -> Json:
    """Return a tool definition in the OpenAI format."""
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": function}


def _cost(tools: list[Json]) -> ToolCost:
    text = to_json(tools)
    return ToolCost(len(tools), len(text), estimate_tokens(text))
