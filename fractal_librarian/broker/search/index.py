"""The names that a misspelt one may have meant.

Ranks one state of the catalogue, as far as a lease offers it.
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
from fractal_librarian.broker.search.keywords import Keywords, Scores, mostly_latin

_LONGEST_NAME = 100
_SHORTLIST = 20


class Spellings:
    """Shared triples of letters make a shortlist, since difflib is too slow for every name."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._holders: dict[str, list[int]] = defaultdict(list)
        for place, name in enumerate(names):
            for triple in _triples(name):
                self._holders[triple].append(place)

    def like(self, name: str, among: Container[int]) -> list[str]:
        shared: Counter[int] = Counter()
        for triple in _triples(name):
            shared.update(self._holders.get(triple, ()))
        offered = (self._names[place] for place, _ in shared.most_common() if place in among)
        shortlist = {known.lower(): known for known in islice(offered, _SHORTLIST)}
        close = difflib.get_close_matches(name[:_LONGEST_NAME].lower(), shortlist, 3, 0.75)
        return [shortlist[known] for known in close]


def _triples(name: str) -> list[str]:
    padded = f" {name[:_LONGEST_NAME].lower()} "
    return sorted({padded[at : at + 3] for at in range(len(padded) - 2)})


Offered = Callable[[str], bool]
"""Whether a name may be shown. Its answers are remembered, so they must never change."""

Likeness = Callable[[str], Sequence[float]]
"""A query's cosine to each capability, in the index's order."""

_LONGEST_QUERY = 1000
_LEASES_REMEMBERED = 64
_SHARE_OF_WORDS = 0.2
_UNRELATED = 0.1
_WEAK = 35


@dataclass(frozen=True)
class Match:
    capability: Capability
    relevance: int
    """0 to 100. It orders matches, and is no probability."""

    @property
    def weak(self) -> bool:
        return self.relevance < _WEAK


class Index:
    def __init__(self, capabilities: Sequence[Capability]) -> None:
        self.capabilities = capabilities
        self.likeness: Likeness | None = None
        """Set once the embeddings are ready. Until then, keywords serve alone."""
        self._places = {found.name: place for place, found in enumerate(capabilities)}
        self._keywords = keywords = Keywords(capabilities)

        @lru_cache(_LEASES_REMEMBERED)
        def among(offered: Offered) -> Scores:
            return keywords.damping([at for at, it in enumerate(capabilities) if offered(it.name)])

        self._among = among

    def search(self, query: str, offered: Offered, limit: int) -> list[Match]:
        query, among = query.strip()[:_LONGEST_QUERY], self._among(offered)
        by_words = self._keywords.scores(query, among)
        if self.likeness and any(map(str.isalnum, query)):
            scores = _fuse(query, by_words, self.likeness(query), among)
        else:
            scores = {place: 1 - math.exp(-score) for place, score in by_words.items()}
        if (named := self._places.get(query, -1)) in among:
            scores[named] = math.inf
        return [
            Match(self.capabilities[place], round(100 * min(scores[place], 1)))
            for place in _best(scores, limit)
        ]

    def nearest(self, name: str, offered: Offered) -> list[str]:
        among = self._among(offered)
        by_words = _best(self._keywords.scores(name[:_LONGEST_QUERY], among), 3)
        names = self._spellings.like(name, among) + [self.capabilities[p].name for p in by_words]
        return list(dict.fromkeys(names))[:3]

    @cached_property
    def _spellings(self) -> Spellings:
        return Spellings(list(self._places))


def _fuse(query: str, by_words: Scores, cosines: Sequence[float], among: Scores) -> Scores:
    # Small models read other scripts poorly, so there the words lead.
    share = _SHARE_OF_WORDS if mostly_latin(query) else 1 - _SHARE_OF_WORDS
    scores = {place: (1 - share) * cosines[place] for place in among if cosines[place] > _UNRELATED}
    best = max(by_words.values(), default=1)
    for place, score in by_words.items():
        scores[place] = scores.get(place, 0) + share * score / best
    return scores


def _best(scores: Scores, limit: int) -> list[int]:
    """Of equals, the first in the catalogue."""
    return heapq.nlargest(limit, sorted(scores), key=scores.__getitem__)
