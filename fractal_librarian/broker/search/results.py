"""Formats search matches for an agent, shortened so that five fit in 400 tokens."""

from collections.abc import Iterator

from fractal_librarian.broker.capability import Capability, effective_effect
from fractal_librarian.broker.schemas import signature_of
from fractal_librarian.broker.search.index import SearchMatch
from fractal_librarian.broker.search.token_cost import estimate_tokens
from fractal_librarian.journal import Json, to_json
from fractal_librarian.lease.terms import Lease

_TOKENS_PER_MATCH = 70
_LENGTHS = ((120, 110), (100, 70), (80, 50), (60, 35), (45, 20), (30, 0), (15, 0), (0, 0))
"""Character limits for the summary and the arguments, tried in this order."""


def format_match(match: SearchMatch, lease: Lease) -> Json:
    """Shorten the summary and signature to fit. The name stays whole, for the agent to copy."""
    found = match.capability
    for summary, signature in _shortenings(found):
        formatted = {
            "name": found.name,
            "summary": summary,
            "signature": signature,
            "relevance": match.relevance,
            "effect": effective_effect(lease, found),
        }
        if estimate_tokens(to_json(formatted)) <= _TOKENS_PER_MATCH:
            break
    return formatted


def clipped(text: str, length: int) -> str:
    """Truncate at a word boundary, or anywhere if the text has no spaces."""
    text = " ".join(text.split())
    if len(text) <= length:
        return text
    kept = text[:length].rpartition(" ")[0]
    return f"{kept if 2 * len(kept) > length else text[:length]}…"


def _shortenings(found: Capability) -> Iterator[tuple[str, str]]:
    # The match already shows the name, so the signature omits a long one.
    name = found.name if estimate_tokens(found.name) <= 10 else ""
    for summary, arguments in _LENGTHS:
        yield clipped(found.summary, summary), signature_of(name, found.input_schema, arguments)
