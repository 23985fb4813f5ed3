"""Keyword search (BM25) over capabilities, for text in any script.

The statistics count only the capabilities that a lease offers, so scores reveal nothing about
the others.
"""

import math
import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from weakref import WeakKeyDictionary

from fractal_librarian.broker.capability import Capability
from fractal_librarian.broker.schemas import properties_of

_CASE_CHANGE = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_ACCENTS = re.compile("(?<=[a-zα-ω])[\u0300-\u036f]+")  # noqa: RUF001
# Thai, Lao, Burmese, Khmer, kana and Han have no spaces; Hangul joins particles to its words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30ff\u3400-\u9fff\uac00-\ud7af"
# To `re`, the vowel signs of Hebrew, Arabic and the Indic scripts are not letters.
_VOWEL_SIGNS = "\u05b0-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_RUN = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]|[{_VOWEL_SIGNS}])+)")
_STEMMERS = {"LATIN": "english", "CYRILLIC": "russian", "GREEK": "greek", "ARABIC": "arabic"}
_MAX_WORD_CHARS = 40
_STOP_WORDS = frozenset(
    "a about also am an and any are as at be been but by can could d did do does for from had "  # noqa: SIM905
    "has have he her his how i if in into is it its ll m me my of on or our please re s she "
    "should so some such t than that the their them then there these they this those to us ve "
    "was we were what which will with would you your".split()
)

Scores = list[float]
"""One for each capability, in index order. Zero means no match."""

_K1, _B = 1.2, 0.75
_NAME_WEIGHT, _TEXT_WEIGHT = 2.0, 1.0
_MAX_FIELD_CHARS = 4000
_TERMS_FOR_FULL_SCORE = 4

_term_counts: WeakKeyDictionary[Capability, dict[str, float]] = WeakKeyDictionary()


def full_description(found: Capability) -> str:
    """Join the summary and the description, unless the summary is an excerpt from it."""
    if " ".join(found.description.split()).startswith(found.summary.removesuffix("…")):
        return found.description
    return f"{found.summary} {found.description}".strip()


def split_name(name: str) -> str:
    """Split a name into words: `files.readText` becomes `files read Text`."""
    return re.sub(r"[\s._-]+", " ", _CASE_CHANGE.sub(" ", name))


def terms_of(text: str) -> Iterator[str]:
    """Yield word stems. For a script without spaces, yield each character and each pair."""
    folded = _CASE_CHANGE.sub(" ", unicodedata.normalize("NFKD", text)).casefold()
    for unspaced, word in _RUN.findall(unicodedata.normalize("NFC", _ACCENTS.sub("", folded))):
        if unspaced:
            yield from unspaced
            yield from (unspaced[at : at + 2] for at in range(len(unspaced) - 1))
        elif word not in _STOP_WORDS:
            yield _stem(word[:_MAX_WORD_CHARS])


def mostly_latin(text: str) -> bool:
    scripts = [_script(letter) for letter in text if letter.isalpha()]
    return 2 * scripts.count("LATIN") >= len(scripts)


@dataclass(frozen=True)
class Subset:
    """The capabilities that one lease offers. `included` and `damping` are in index order."""

    positions: Sequence[int]
    included: bytes
    damping: Sequence[float]
    """BM25's length normalisation. It is infinite outside the subset, which makes a score zero."""


class KeywordIndex:
    def __init__(self, capabilities: Sequence[Capability]) -> None:
        # Arrays, because a long query reads tens of thousands of entries and dicts are slower.
        self._postings: dict[str, tuple[array[int], array[float]]]
        self._postings = defaultdict(lambda: (array("i"), array("f")))
        self._lengths = []
        for position, found in enumerate(capabilities):
            counts = _term_counts[found] = _term_counts.get(found) or _count(found)
            self._lengths.append(sum(counts.values()) or 1)
            for term, count in counts.items():
                positions, weights = self._postings[term]
                positions.append(position)
                weights.append(count)

    def subset(self, included: Sequence[bool]) -> Subset:
        positions = [position for position, wanted in enumerate(included) if wanted]
        mean = sum(self._lengths[position] for position in positions) / (len(positions) or 1)
        damping = (
            _K1 * (1 - _B + _B * length / mean) if wanted else math.inf
            for length, wanted in zip(self._lengths, included, strict=True)
        )
        return Subset(array("i", positions), bytes(included), array("d", damping))

    def scores(self, terms: Mapping[str, float], among: Subset) -> Scores:
        """Score against weighted terms. Matching all of them scores about 1, if they are rare."""
        size, included, damping = len(among.positions), among.included, among.damping
        full_score = min(sum(terms.values()), _TERMS_FOR_FULL_SCORE) * _idf(1, size or 1)
        scores = [0.0] * len(included)
        for term, share in terms.items():
            positions, counts = self._postings.get(term, ((), ()))
            matching = sum([included[position] for position in positions])
            weight = share * (_K1 + 1) * _idf(matching, size) / full_score
            for position, count in zip(positions, counts, strict=True):
                scores[position] += weight * count / (count + damping[position])
        return scores


def _script(letter: str) -> str:
    return unicodedata.name(letter, "").partition(" ")[0]


@lru_cache(maxsize=50_000)
def _stem(word: str) -> str:
    import snowballstemmer  # type: ignore[import-untyped]

    language = _STEMMERS.get(_script(word[0]))
    # A stemmer holds state, so threads cannot share one.
    return str(snowballstemmer.stemmer(language).stemWord(word)) if language else word


def _idf(matching: int, among: int) -> float:
    return math.log(1 + (among - matching + 0.5) / (matching + 0.5))


def _count(found: Capability) -> dict[str, float]:
    arguments = properties_of(found.input_schema)
    fields: Iterable[tuple[float, str]] = (
        (_NAME_WEIGHT, found.name),
        (_TEXT_WEIGHT, f"{found.keywords} {full_description(found)}"),
        (_TEXT_WEIGHT, " ".join(f"{k} {v.get('description', '')}" for k, v in arguments.items())),
    )
    counts: dict[str, float] = defaultdict(float)
    for weight, text in fields:
        for term in terms_of(text[:_MAX_FIELD_CHARS]):
            counts[term] += weight
    return counts
