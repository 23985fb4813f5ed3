"""Text in any script, as the terms that keyword search compares.

BM25 over capabilities. Its statistics count only what is offered, so the rest leave no trace.
"""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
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
_LONGEST_WORD = 40
_STOP_WORDS = frozenset(
    "a about also am an and any are as at be been but by can could d did do does for from had "  # noqa: SIM905
    "has have he her his how i if in into is it its ll m me my of on or our please re s she "
    "should so some such t than that the their them then there these they this those to us ve "
    "was we were what which will with would you your".split()
)


def prose_of(found: Capability) -> str:
    """Summary and description, with nothing said twice: an upstream's summary is an excerpt."""
    if " ".join(found.description.split()).startswith(found.summary.removesuffix("…")):
        return found.description
    return f"{found.summary} {found.description}".strip()


def spaced(name: str) -> str:
    """`files.readText` as `files read Text`."""
    return re.sub(r"[\s._-]+", " ", _CASE_CHANGE.sub(" ", name))


def terms_of(text: str) -> Iterator[str]:
    """Stems of words; in a script without spaces, each character and each pair."""
    folded = _CASE_CHANGE.sub(" ", unicodedata.normalize("NFKD", text)).casefold()
    for unspaced, word in _RUN.findall(unicodedata.normalize("NFC", _ACCENTS.sub("", folded))):
        if unspaced:
            yield from unspaced
            yield from (unspaced[at : at + 2] for at in range(len(unspaced) - 1))
        elif word not in _STOP_WORDS:
            yield _stem(word[:_LONGEST_WORD])


def mostly_latin(text: str) -> bool:
    scripts = [_script(letter) for letter in text if letter.isalpha()]
    return 2 * scripts.count("LATIN") >= len(scripts)


def _script(letter: str) -> str:
    return unicodedata.name(letter, "").partition(" ")[0]


@lru_cache(maxsize=50_000)
def _stem(word: str) -> str:
    import snowballstemmer  # type: ignore[import-untyped]

    language = _STEMMERS.get(_script(word[0]))
    # A stemmer holds state, so threads cannot share one.
    return str(snowballstemmer.stemmer(language).stemWord(word)) if language else word


Scores = dict[int, float]
"""By a capability's place in the index."""

_K1, _B = 1.2, 0.75
_NAME, _PROSE = 2.0, 1.0
_LONGEST_FIELD = 4000
_TERMS_THAT_CONVINCE = 4

_counted: WeakKeyDictionary[Capability, dict[str, float]] = WeakKeyDictionary()


class Keywords:
    def __init__(self, capabilities: Sequence[Capability]) -> None:
        self._holders: dict[str, Scores] = defaultdict(dict)
        self._lengths = []
        for place, found in enumerate(capabilities):
            counts = _counted[found] = _counted.get(found) or _count(found)
            self._lengths.append(sum(counts.values()) or 1)
            for term, count in counts.items():
                self._holders[term][place] = count

    def damping(self, places: Sequence[int]) -> Scores:
        """For each of these, how much its length discounts a term."""
        mean = sum(self._lengths[place] for place in places) / (len(places) or 1)
        return {place: _K1 * (1 - _B + _B * self._lengths[place] / mean) for place in places}

    def scores(self, query: str, damping: Scores) -> Scores:
        """Among the places in `damping`. About 1 for holding all of the terms, if rare."""
        terms = dict.fromkeys(terms_of(query))
        convincing = min(len(terms), _TERMS_THAT_CONVINCE) * _rarity(1, len(damping) or 1)
        scores: Scores = defaultdict(float)
        for term in terms:
            counts = self._holders.get(term, {})
            places = counts.keys() & damping.keys()
            weight = (_K1 + 1) * _rarity(len(places), len(damping)) / convincing
            for place in places:
                scores[place] += weight * counts[place] / (counts[place] + damping[place])
        return scores


def _rarity(holders: int, among: int) -> float:
    return math.log(1 + (among - holders + 0.5) / (holders + 0.5))


def _count(found: Capability) -> dict[str, float]:
    arguments = properties_of(found.input_schema)
    fields: Iterable[tuple[float, str]] = (
        (_NAME, found.name),
        (_PROSE, f"{found.keywords} {prose_of(found)}"),
        (_PROSE, " ".join(f"{k} {v.get('description', '')}" for k, v in arguments.items())),
    )
    counts: dict[str, float] = defaultdict(float)
    for weight, text in fields:
        for term in terms_of(text[:_LONGEST_FIELD]):
            counts[term] += weight
    return counts
