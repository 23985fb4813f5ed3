"""Ranks the capabilities that a lease offers, and suggests corrections for misspelt names.

The score is a weighted sum of a BM25 keyword score and, once embeddings are ready, the cosine
similarity. An exact name always ranks first. An index is rebuilt when the catalogue changes.
"""

import difflib
import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice

from fractal_librarian.broker.capability import Capability
from fractal_librarian.broker.search.keywords import KeywordIndex, Scores, Subset, mostly_latin
from fractal_librarian.broker.search.queries import parse_query

_MAX_NAME_CHARS = 100
_SHORTLIST = 20

NameFilter = Callable[[str], bool]
"""Returns whether a name may be shown. Its results are cached, so they must never change."""

Similarity = Callable[[str], Sequence[float]]
"""Returns a query's cosine similarity to each capability, in index order."""

_MAX_QUERY_CHARS = 1000
_CACHED_LEASES = 64
_KEYWORD_WEIGHT = 0.2
_MIN_COSINE = 0.1
_WEAK_RELEVANCE = 35


class SpellingIndex:
    """Finds similar names. Trigrams pick a shortlist, as difflib is too slow for all names."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._postings: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(names):
            for triple in _trigrams(name):
                self._postings[triple].append(position)

    def like(self, name: str, among: Subset) -> list[str]:
        shared: Counter[int] = Counter()
        for triple in _trigrams(name):
            shared.update(self._postings.get(triple, ()))
        offered = (self._names[at] for at, _ in shared.most_common() if among.included[at])
        shortlist = {known.lower(): known for known in islice(offered, _SHORTLIST)}
        close = difflib.get_close_matches(name[:_MAX_NAME_CHARS].lower(), shortlist, 3, 0.75)
        return [shortlist[known] for known in close]


@dataclass(frozen=True)
class SearchMatch:
    capability: Capability
    relevance: int
    """0 to 100. It orders matches, but is not a probability."""

    @property
    def weak(self) -> bool:
        return self.relevance < _WEAK_RELEVANCE


class SearchIndex:
    def __init__(self, capabilities: Sequence[Capability]) -> None:
        self.capabilities = capabilities
        self.similarity: Similarity | None = None
        """Set once the embeddings are ready. Until then, only keywords are used."""
        self._positions = {found.name: position for position, found in enumerate(capabilities)}
        self._keywords = keywords = KeywordIndex(capabilities)

        @lru_cache(_CACHED_LEASES)
        def among(offered: NameFilter) -> Subset:
            return keywords.subset([offered(found.name) for found in capabilities])

        self._among = among

    def search(self, typed: str, offered: NameFilter, limit: int) -> list[SearchMatch]:
        typed = typed.strip()[:_MAX_QUERY_CHARS]
        query, among = parse_query(typed), self._among(offered)
        scores = self._keywords.scores(query.terms, among)
        similarity = self.similarity if any(map(str.isalnum, typed)) else None
        if similarity:
            scores = _fuse(typed, scores, similarity(query.text))
        if typed in self._positions:
            scores[self._positions[typed]] = math.inf
        matches = []
        for position in _best(scores, among, limit):
            relevance = min(scores[position], 1) if similarity else 1 - math.exp(-scores[position])
            matches.append(SearchMatch(self.capabilities[position], round(100 * relevance)))
        return matches

    def nearest(self, name: str, offered: NameFilter) -> list[str]:
        query, among = parse_query(name[:_MAX_QUERY_CHARS]), self._among(offered)
        by_keywords = _best(self._keywords.scores(query.terms, among), among, 3)
        names = self._spellings.like(name, among) + [self.capabilities[p].name for p in by_keywords]
        return list(dict.fromkeys(names))[:3]

    @cached_property
    def _spellings(self) -> SpellingIndex:
        return SpellingIndex(list(self._positions))


def _trigrams(name: str) -> list[str]:
    padded = f" {name[:_MAX_NAME_CHARS].lower()} "
    return sorted({padded[at : at + 3] for at in range(len(padded) - 2)})


def _fuse(query: str, by_keywords: Scores, cosines: Sequence[float]) -> Scores:
    # Small models handle non-Latin scripts poorly, so keywords count for more there.
    share = _KEYWORD_WEIGHT if mostly_latin(query) else 1 - _KEYWORD_WEIGHT
    scale, rest = share / (max(by_keywords, default=0) or 1), 1 - share
    return [
        scale * score + (rest * cosine if cosine > _MIN_COSINE else 0.0)
        for score, cosine in zip(by_keywords, cosines, strict=True)
    ]


def _best(scores: Scores, among: Subset, limit: int) -> list[int]:
    """Return the offered matches with the highest scores. Ties keep catalogue order."""
    best = heapq.nlargest(limit, among.positions, key=scores.__getitem__)
    return [position for position in best if scores[position]]
