"""Matches as an agent reads them, shortened until five fit in 400 tokens.

What tools cost a model on every turn, as compact JSON in the OpenAI tools form.
"""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from fractal_librarian.broker.capability import Capability, effect_under
from fractal_librarian.broker.requests import SURFACE
from fractal_librarian.broker.schemas import signature_of
from fractal_librarian.broker.search.index import Match
from fractal_librarian.broker.search.keywords import prose_of
from fractal_librarian.journal import Json, to_json
from fractal_librarian.lease.terms import Lease

_TOKENS_A_CARD = 70
_LENGTHS = ((120, 110), (100, 70), (80, 50), (60, 35), (45, 20), (30, 0), (15, 0), (0, 0))
"""Characters of summary and of arguments, from the most generous down."""
_PIECE = re.compile(r"[A-Z]?[a-z]{1,7}|[A-Z]{1,2}|\d{1,3}|(?<![a-z])\.|[\"{}\[\]:,()?]{1,3}|[^ ._]")


def tokens_in(text: str) -> int:
    """An estimate that needs no vocabulary, and errs high for ordinary text."""
    return len(_PIECE.findall(text)) + math.ceil(len(re.findall(r"[._]", text)) / 4)


def card_of(match: Match, lease: Lease) -> Json:
    """A name is never cut, since the agent must copy it."""
    found = match.capability
    for summary, signature in _wordings(found):
        card = {
            "name": found.name,
            "summary": summary,
            "signature": signature,
            "relevance": match.relevance,
            "effect": effect_under(lease, found),
        }
        if tokens_in(to_json(card)) <= _TOKENS_A_CARD:
            break
    return card


def clipped(text: str, length: int) -> str:
    """Cut between words, unless the script has no spaces."""
    text = " ".join(text.split())
    if len(text) <= length:
        return text
    kept = text[:length].rpartition(" ")[0]
    return f"{kept if 2 * len(kept) > length else text[:length]}…"


def _wordings(found: Capability) -> Iterator[tuple[str, str]]:
    # The card has the name already, so a long one is not paid for twice.
    name = found.name if tokens_in(found.name) <= 10 else ""
    for summary, arguments in _LENGTHS:
        yield clipped(found.summary, summary), signature_of(name, found.input_schema, arguments)


@dataclass(frozen=True)
class Cost:
    tools: int
    characters: int
    tokens: int
    """An estimate."""


def surface_cost() -> Cost:
    return _cost([as_tool(name, tool.description, tool.schema) for name, tool in SURFACE.items()])


def flat_cost(capabilities: Iterable[Capability]) -> Cost:
    """If each capability were a tool of its own."""
    return _cost([as_tool(c.name, prose_of(c), c.input_schema) for c in capabilities])


def as_tool(name: str, description: str, schema: Json) -> Json:
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": function}


def _cost(tools: list[Json]) -> Cost:
    text = to_json(tools)
    return Cost(len(tools), len(text), tokens_in(text))
