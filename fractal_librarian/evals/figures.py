"""Finds figures (hashes, counts and paths) in a text, and checks them against sources.

One regular expression splits the text into tokens, so that digits in dates and names are not
taken for counts. A hash may be abbreviated. A count is supported if a source has a value in the
range that it could mean: "about 1.3 GB" allows for its separators, unit and rounding.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum

COUNTED_NOUNS = (
    r"(?:files|folders|photos|pictures|images|videos|records|copies|duplicates|tests|errors"
    r"|successes|failures|problems|rows|lines|bytes|items|entries)\b"
)
"""A number word is a count only before one of these: "ten files", but not "two ways"."""

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: n for n, word in enumerate(_SMALL.split())}
_WORDS |= {word: 10 * n for n, word in enumerate(_TENS.split(), 2)}

_SCALES: dict[str, tuple[float, ...]] = {
    "hundred": (100,),
    "thousand": (1e3,),
    "million": (1e6,),
    "billion": (1e9,),
    "%": (1, 0.01),
    "percent": (1, 0.01),
    "ms": (0.001, 1),
    **dict.fromkeys(("s", "sec", "second", "seconds", "b"), (1,)),
    **dict.fromkeys(("min", "minute", "minutes"), (60,)),
    **dict.fromkeys(("h", "hour", "hours"), (3600,)),
}
for _power, _prefix in enumerate(("kilo", "mega", "giga", "tera"), 1):
    _names = (_prefix[0], f"{_prefix[0]}b", f"{_prefix}byte", f"{_prefix}bytes")
    _SCALES |= dict.fromkeys(_names, (1000.0**_power, 1024.0**_power))
    _SCALES[f"{_prefix[0]}ib"] = (1024.0**_power,)

_ABOVE, _BELOW, _EXACT = ("over", "more than"), ("under", "nearly", "almost"), ("all", "exactly")
_QUALIFIERS = (*_ABOVE, *_BELOW, *_EXACT, "about", "around", "roughly", "approximately", "~", "≈")
_QUALIFIER = "|".join(map(re.escape, _QUALIFIERS))
_UNIT = "|".join(sorted(_SCALES, key=len, reverse=True))
_WORD = "|".join(sorted(_WORDS, key=len, reverse=True))
_DIGITS = (
    r"\d{1,3}(?:[,_'\ \u00a0\u202f]\d{3}){1,6}(?!\d)(?:\.\d{1,20})? | \d{1,3}(?:\.\d{3}){2,6}"
    r"| \d{1,31}(?:\.\d{1,20}|,\d\d?(?=\ ?[kmgt]i?b))?"
)
_AMOUNT = rf"""(?:(?a:{_QUALIFIER})\ ?)?(?:
    (?a:{_DIGITS})(?:\ ?(?a:{_UNIT}))?(?:(?=x\d)|(?!\w|\.\d))
    | (?a:{_WORD})(?:[-\ ](?a:{_WORD}))?(?:\ (?a:hundred|thousand|million))?
      (?=\ {COUNTED_NOUNS}))"""
"""Needs re.VERBOSE and re.IGNORECASE."""

_PARTS = re.compile(rf"({_QUALIFIER})? ?(.+?) ?((?<![a-z])(?:{_UNIT}))?")

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|(?-i:May)|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b"
)
_YEAR = rf"(?:19|20)\d\d\b(?![,.]\d|\ {COUNTED_NOUNS})"
_SUFFIX = (
    r"\.(?:jpe?g|png|gif|hei[cf]|tiff?|dng|cr[23]|nef|arw|webp|mov|mp[34]|avi|xmp|jsonl?|toml"
    r"|ya?ml|txt|md|csv|log|pdf|html|css|xml|zip|gz|py|[jt]sx?|rs|go|java|cpp|sh|sql|db|ini)\b"
)
_PART = r"[^\s\"'`,;:()<>\[\]{}|\\]"
# The first matching alternative wins, so digits in a path, time or name are not counts.
_TOKEN = re.compile(
    rf"""
    "(?P<quoted>/\w[^"`\n:]{{0,1000}}|[^"`\n:]{{1,200}}{_SUFFIX})"
    | ^[ \t]*\d{{1,2}}[.)][ ](?=\S) | (?<!\S)\(\d\)(?=\ \w)
    | (?<![\w/])(?:
        (?P<path>https?://{_PART}+(?::\d+{_PART}*)? | (?:~|\.\.?)?/[\w.]{_PART}*
            | (?<![.@+-])(?:[\w.@+-]++/)*+[\w.@+-]+{_SUFFIX} | (?<![.-])(?:[\w.-]++/)++(?!\w))
        | \d{{4}}[-:/]\d\d[-:/]\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?
        | \d\d?[/.]\d\d?[/.]\d{{4}} | (?:19|20)\d\d[-/](?:[01]\d|{_YEAR})\b | \d\d?:\d\d(?::\d\d)?\b
        | \d\d?\ {_MONTH}(?:,?\ {_YEAR})? | {_MONTH}(?:\ \d\d?\b(?!\ {COUNTED_NOUNS}),?)?\ {_YEAR}
        | {_MONTH}\ \d\d?\b(?!\ {COUNTED_NOUNS})
        | (?:in|from|since|until|year|between)\ {_YEAR}(?:\ (?:to|and)\ {_YEAR})?
        | (?:step|phase|stage|item|option|attempt|version|python|job|receipt)\ \d+(?:\.\d+)*\b
        | (?:19|20)\d{{6}}[-_T]\d{{4,6}}[\w-]*
        | (?-i:[rj]\d+)\b
        | (?:hash|digest|checksum|commit|blake3|sha-?\d+|md5)(?:\ is|:)?\ (?P<named>\d{{6,}})\b
        | (?:0x)?(?P<hash>[\da-f]{{8}}(?:-[\da-f]{{4}}){{3}}-[\da-f]{{12}}
            | (?=\d*[a-f])[\da-f]{{4,}}(?:…|\.\.\.)[\da-f]{{3,}} | \d{{32,}}
            | (?=\d*[a-f])(?=[a-f]*\d)[\da-f]{{6,}} | [a-f]{{8,}})\b
    )
    | (?:(?<!\w)|(?<=\dx))(?P<count>{_AMOUNT})
    | [^\W\d]\w*(?:[-/.]\w+)* | \d+(?:\.\d+){{2,}} | \w+
    """,
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)


class FigureKind(StrEnum):
    HASH = "hash"
    COUNT = "count"
    PATH = "path"


@dataclass(frozen=True)
class Figure:
    kind: FigureKind
    text: str
    """The figure as written, including its unit and any "about"."""

    def __str__(self) -> str:
        return f"{self.kind} {self.text[:200]}"


_KINDS = {
    "quoted": FigureKind.PATH,
    "path": FigureKind.PATH,
    "named": FigureKind.HASH,
    "hash": FigureKind.HASH,
    "count": FigureKind.COUNT,
}


def find(text: str) -> list[Figure]:
    """Return the distinct figures in order. Receipts, names, dates and list numbers are skipped."""
    return list(dict.fromkeys(filter(None, map(_figure, _TOKEN.finditer(text)))))


def unsupported(text: str, sources: Iterable[str]) -> list[Figure]:
    """Return the figures in the text that no source contains. A source is text or JSON."""
    claimed = find(text)
    index = FigureIndex(sources if claimed else ())
    return [figure for figure in claimed if figure not in index]


def remove_figures(text: str, own: Iterable[Figure]) -> str:
    """Replace each occurrence of these figures with an ellipsis."""
    known = {_identity(figure) for figure in own}

    def kept(token: re.Match[str]) -> str:
        return "…" if (figure := _figure(token)) and _identity(figure) in known else token[0]

    return _TOKEN.sub(kept, text) if known else text


def leaves(value: object) -> Iterator[str]:
    """Yield each key and scalar of a JSON value, as text."""
    pending = [value]
    while pending:
        match item := pending.pop():
            case dict():
                pending += [part for pair in reversed(item.items()) for part in reversed(pair)]
            case list() | tuple():
                pending += reversed(item)
            case str() if re.fullmatch(rf"/[^\n\":]+|[^\n\":]+{_SUFFIX}", item, re.IGNORECASE):
                yield f'"{item}"'  # so that "/photos/Trip 12" stays one path
            case _:
                yield str(item)


class FigureIndex:
    """The figures in some sources. Test with `figure in index`."""

    def __init__(self, sources: Iterable[str]) -> None:
        self._text = "\n".join(map(_plain, sources))
        found = find(self._text)
        self._hashes = [f.text.lower() for f in found if f.kind is FigureKind.HASH]
        self._values = {v for f in found if f.kind is FigureKind.COUNT for v in _values(f.text)}

    def __contains__(self, figure: Figure) -> bool:
        if figure.kind is FigureKind.COUNT:
            spans = _possible_ranges(figure.text)
            return any(low <= value <= high for low, high in spans for value in self._values)
        if figure.kind is FigureKind.HASH:
            head, _, tail = figure.text.lower().replace("...", "…").partition("…")
            return any(known.startswith(head) and known.endswith(tail) for known in self._hashes)
        path = figure.text.removeprefix("./").removeprefix("~/").rstrip("/")
        if path not in self._text:
            return False
        start = r"(?<![\w.-])"
        return bool(re.search(rf"{start}{re.escape(path)}(?![\w-]|\.\w)", self._text))


def _values(written: str) -> list[float]:
    """Return the values that an amount in a source may mean, in base units."""
    _, number, unit = _parts(written)
    found = [value * scale for value, _ in _readings(number) for scale in _SCALES.get(unit, (1,))]
    # Columns of a table look like one number with spaces in it.
    columns = number.split(" ") if " " in number and number.replace(" ", "").isdigit() else []
    return [*found, *map(float, columns)]


def _possible_ranges(written: str) -> list[tuple[float, float]]:
    """Return the ranges of true values that an amount could fairly describe."""
    qualifier, number, unit = _parts(written)
    found = []
    for value, step in _readings(number):
        below, above = _tolerance(qualifier, value, step)
        found += [((value - below) * s, (value + above) * s) for s in _SCALES.get(unit, (1,))]
    return found


def _tolerance(qualifier: str, value: float, step: float) -> tuple[float, float]:
    if step < 1 or qualifier in _EXACT:
        return step / 2, step / 2
    whole = str(int(value))
    round_to = 10 ** (len(whole) - len(whole.rstrip("0"))) if value else 1
    if qualifier in _ABOVE:
        return 0, round_to
    if qualifier:
        margin = max(min(round_to / 2, value / 5), 0.5)
        return margin, 0 if qualifier in _BELOW else margin
    # With no "about", only a large round number is taken as rounded, and only narrowly.
    margin = min(round_to / 2, value / 100) if value >= 1000 and round_to >= 100 else 0.5
    return margin, margin


def _parts(written: str) -> tuple[str, str, str]:
    found = _PARTS.fullmatch(written.casefold())
    assert found is not None
    return found[1] or "", found[2], found[3] or ""


def _readings(number: str) -> list[tuple[float, float]]:
    """Return each possible value with its precision. 1.300 has two, depending on locale."""
    if not number[0].isdigit():
        return [(sum(_WORDS.get(word, 0) for word in re.split("[- ]", number)), 1)]
    plain = re.sub(r"[^\d.]", "", re.sub(r",(?=\d\d?$)", ".", number))
    readings: list[tuple[float, float]] = []
    if plain.count(".") < 2:
        readings.append((float(plain), 10 ** -len(plain.partition(".")[2])))
    if not readings or re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", plain):
        readings.append((float(plain.replace(".", "")), 1))
    return readings


def _figure(token: re.Match[str]) -> Figure | None:
    if token.lastgroup is None:
        return None
    return Figure(_KINDS[token.lastgroup], token[token.lastgroup].rstrip(".!?*"))


def _identity(figure: Figure) -> object:
    return _values(figure.text)[0] if figure.kind is FigureKind.COUNT else figure.text.lower()


def _plain(source: str) -> str:
    try:
        return "\n".join(leaves(json.loads(source)))
    except (ValueError, RecursionError):
        return source
