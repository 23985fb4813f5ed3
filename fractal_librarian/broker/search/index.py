"""Ranks the capabilities that a lease offers, and suggests corrections for misspelt names.

The score is a weighted sum of a BM25 keyword score and, once embeddings are ready, the cosine
similarity. An exact name always ranks first. An index is rebuilt when the catalogue changes.
"""

import difflib
import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice

from fractal_librarian.broker.capability import Capability
from fractal_librarian.broker.search.keywords import KeywordIndex, Scores, mostly_latin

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

    def like(self, name: str, among: Container[int]) -> list[str]:
        shared: Counter[int] = Counter()
        for triple in _trigrams(name):
            shared.update(self._postings.get(triple, ()))
        offered = (
            self._names[position] for position, _ in shared.most_common() if position in among
        )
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
        def among(offered: NameFilter) -> Scores:
            return keywords.damping([at for at, it in enumerate(capabilities) if offered(it.name)])

        self._among = among

    def search(self, query: str, offered: NameFilter, limit: int) -> list[SearchMatch]:
        query, among = query.strip()[:_MAX_QUERY_CHARS], self._among(offered)
        by_keywords = self._keywords.scores(query, among)
        if self.similarity and any(map(str.isalnum, query)):
            scores = _fuse(query, by_keywords, self.similarity(query), among)
        else:
            scores = {position: 1 - math.exp(-score) for position, score in by_keywords.items()}
        if (named := self._positions.get(query, -1)) in among:
            scores[named] = math.inf
        return [
            SearchMatch(self.capabilities[position], round(100 * min(scores[position], 1)))
            for position in _best(scores, limit)
        ]

    def nearest(self, name: str, offered: NameFilter) -> list[str]:
        among = self._among(offered)
        by_keywords = _best(self._keywords.scores(name[:_MAX_QUERY_CHARS], among), 3)
        names = self._spellings.like(name, among) + [self.capabilities[p].name for p in by_keywords]
        return list(dict.fromkeys(names))[:3]

    @cached_property
    def _spellings(self) -> SpellingIndex:
        return SpellingIndex(list(self._positions))


def _trigrams(name: str) -> list[str]:
    padded = f" {name[:_MAX_NAME_CHARS].lower()} "
    return sorted({padded[at : at + 3] for at in range(len(padded) - 2)})


def _fuse(query: str, by_keywords: Scores, cosines: Sequence[float], among: Scores) -> Scores:
    # Small models handle non-Latin scripts poorly, so keywords count for more there.
    share = _KEYWORD_WEIGHT if mostly_latin(query) else 1 - _KEYWORD_WEIGHT
    scores = {
        position: (1 - share) * cosines[position]
        for position in among
        if cosines[position] > _MIN_COSINE
    }
    best = max(by_keywords.values(), default=1)
    for position, score in by_keywords.items():
        scores[position] = scores.get(position, 0) + share * score / best
    return scores


def _best(scores: Scores, limit: int) -> list[int]:
    """Return the positions with the highest scores. Ties keep catalogue order."""
    return heapq.nlargest(limit, sorted(scores), key=scores.__getitem__)
