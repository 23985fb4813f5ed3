"""What a written amount may mean, given its separators, its unit and its rounding.

Finds the hashes, counts and paths in a text, and says which of them no source holds.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum

THINGS = (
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
_LEADS = (*_ABOVE, *_BELOW, *_EXACT, "about", "around", "roughly", "approximately", "~", "≈")
_LEAD = "|".join(map(re.escape, _LEADS))
_UNIT = "|".join(sorted(_SCALES, key=len, reverse=True))
_WORD = "|".join(sorted(_WORDS, key=len, reverse=True))
_DIGITS = (
    r"\d{1,3}(?:[,_'\ \u00a0\u202f]\d{3}){1,6}(?!\d)(?:\.\d{1,20})? | \d{1,3}(?:\.\d{3}){2,6}"
    r"| \d{1,31}(?:\.\d{1,20}|,\d\d?(?=\ ?[kmgt]i?b))?"
)
PATTERN = rf"""(?:(?a:{_LEAD})\ ?)?(?:
    (?a:{_DIGITS})(?:\ ?(?a:{_UNIT}))?(?:(?=x\d)|(?!\w|\.\d))
    | (?a:{_WORD})(?:[-\ ](?a:{_WORD}))?(?:\ (?a:hundred|thousand|million))?(?=\ {THINGS}))"""
"""For a verbose expression that ignores case."""

_PARTS = re.compile(rf"({_LEAD})? ?(.+?) ?((?<![a-z])(?:{_UNIT}))?")


def values(written: str) -> list[float]:
    """What a source that says this holds, in plain units."""
    _, number, unit = _parts(written)
    found = [value * scale for value, _ in _readings(number) for scale in _SCALES.get(unit, (1,))]
    # Columns of a table look like one number with spaces in it.
    columns = number.split(" ") if " " in number and number.replace(" ", "").isdigit() else []
    return [*found, *map(float, columns)]


def possible_ranges(written: str) -> list[tuple[float, float]]:
    """The ranges of true values that a person could honestly report in these words."""
    lead, number, unit = _parts(written)
    found = []
    for value, step in _readings(number):
        below, above = _slack(lead, value, step)
        found += [((value - below) * s, (value + above) * s) for s in _SCALES.get(unit, (1,))]
    return found


def _slack(lead: str, value: float, step: float) -> tuple[float, float]:
    if step < 1 or lead in _EXACT:
        return step / 2, step / 2
    whole = str(int(value))
    round_to = 10 ** (len(whole) - len(whole.rstrip("0"))) if value else 1
    if lead in _ABOVE:
        return 0, round_to
    if lead:
        slack = max(min(round_to / 2, value / 5), 0.5)
        return slack, 0 if lead in _BELOW else slack
    # With no "about", only a large round number is taken as rounded, and only narrowly.
    slack = min(round_to / 2, value / 100) if value >= 1000 and round_to >= 100 else 0.5
    return slack, slack


def _parts(written: str) -> tuple[str, str, str]:
    found = _PARTS.fullmatch(written.casefold())
    assert found is not None
    return found[1] or "", found[2], found[3] or ""


def _readings(number: str) -> list[tuple[float, float]]:
    """Each value with the size of its last digit. 1.300 has two, as countries differ."""
    if not number[0].isdigit():
        return [(sum(_WORDS.get(word, 0) for word in re.split("[- ]", number)), 1)]
    plain = re.sub(r"[^\d.]", "", re.sub(r",(?=\d\d?$)", ".", number))
    readings: list[tuple[float, float]] = []
    if plain.count(".") < 2:
        readings.append((float(plain), 10 ** -len(plain.partition(".")[2])))
    if not readings or re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", plain):
        readings.append((float(plain.replace(".", "")), 1))
    return readings


class Kind(StrEnum):
    HASH = "hash"
    COUNT = "count"
    PATH = "path"


@dataclass(frozen=True)
class Figure:
    kind: Kind
    text: str
    """As it was written, with its unit and any "about"."""

    def __str__(self) -> str:
        return f"{self.kind} {self.text[:200]}"


_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|(?-i:May)|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b"
)
_YEAR = rf"(?:19|20)\d\d\b(?![,.]\d|\ {THINGS})"
_SUFFIX = (
    r"\.(?:jpe?g|png|gif|hei[cf]|tiff?|dng|cr[23]|nef|arw|webp|mov|mp[34]|avi|xmp|jsonl?|toml"
    r"|ya?ml|txt|md|csv|log|pdf|html|css|xml|zip|gz|py|[jt]sx?|rs|go|java|cpp|sh|sql|db|ini)\b"
)
_PART = r"[^\s\"'`,;:()<>\[\]{}|\\]"
# The first choice that fits wins, so what lies inside a path, a time or a name is no count.
_TOKEN = re.compile(
    rf"""
    "(?P<quoted>/\w[^"`\n:]{{0,1000}}|[^"`\n:]{{1,200}}{_SUFFIX})"
    | ^[ \t]*\d{{1,2}}[.)][ ](?=\S) | (?<!\S)\(\d\)(?=\ \w)
    | (?<![\w/])(?:
        (?P<path>https?://{_PART}+(?::\d+{_PART}*)? | (?:~|\.\.?)?/[\w.]{_PART}*
            | (?<![.@+-])(?:[\w.@+-]++/)*+[\w.@+-]+{_SUFFIX} | (?<![.-])(?:[\w.-]++/)++(?!\w))
        | \d{{4}}[-:/]\d\d[-:/]\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?
        | \d\d?[/.]\d\d?[/.]\d{{4}} | (?:19|20)\d\d[-/](?:[01]\d|{_YEAR})\b | \d\d?:\d\d(?::\d\d)?\b
        | \d\d?\ {_MONTH}(?:,?\ {_YEAR})? | {_MONTH}(?:\ \d\d?\b(?!\ {THINGS}),?)?\ {_YEAR}
        | {_MONTH}\ \d\d?\b(?!\ {THINGS})
        | (?:in|from|since|until|year|between)\ {_YEAR}(?:\ (?:to|and)\ {_YEAR})?
        | (?:step|phase|stage|item|option|attempt|version|python|job|receipt)\ \d+(?:\.\d+)*\b
        | (?:19|20)\d{{6}}[-_T]\d{{4,6}}[\w-]*
        | (?-i:[rj]\d+)\b
        | (?:hash|digest|checksum|commit|blake3|sha-?\d+|md5)(?:\ is|:)?\ (?P<named>\d{{6,}})\b
        | (?:0x)?(?P<hash>[\da-f]{{8}}(?:-[\da-f]{{4}}){{3}}-[\da-f]{{12}}
            | (?=\d*[a-f])[\da-f]{{4,}}(?:…|\.\.\.)[\da-f]{{3,}} | \d{{32,}}
            | (?=\d*[a-f])(?=[a-f]*\d)[\da-f]{{6,}} | [a-f]{{8,}})\b
    )
    | (?:(?<!\w)|(?<=\dx))(?P<count>{PATTERN})
    | [^\W\d]\w*(?:[-/.]\w+)* | \d+(?:\.\d+){{2,}} | \w+
    """,
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
_KINDS = {
    "quoted": Kind.PATH,
    "path": Kind.PATH,
    "named": Kind.HASH,
    "hash": Kind.HASH,
    "count": Kind.COUNT,
}


def find(text: str) -> list[Figure]:
    """Each figure once, in order. Receipts, names, dates and list numbers are not figures."""
    return list(dict.fromkeys(filter(None, map(_figure, _TOKEN.finditer(text)))))


def unsupported(text: str, sources: Iterable[str]) -> list[Figure]:
    """The figures of the text that no source holds. A source is plain text or JSON."""
    claimed = find(text)
    holdings = Holdings(sources if claimed else ())
    return [figure for figure in claimed if figure not in holdings]


def without(text: str, own: Iterable[Figure]) -> str:
    """The text, with a gap wherever it repeats one of these figures."""
    known = {_identity(figure) for figure in own}

    def kept(token: re.Match[str]) -> str:
        return "…" if (figure := _figure(token)) and _identity(figure) in known else token[0]

    return _TOKEN.sub(kept, text) if known else text


def leaves(value: object) -> Iterator[str]:
    """Each key and plain value of a JSON value, as text."""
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


class Holdings:
    """What some sources hold: ask with `figure in holdings`."""

    def __init__(self, sources: Iterable[str]) -> None:
        self._text = "\n".join(map(_plain, sources))
        found = find(self._text)
        self._hashes = [f.text.lower() for f in found if f.kind is Kind.HASH]
        self._values = {v for f in found if f.kind is Kind.COUNT for v in values(f.text)}

    def __contains__(self, figure: Figure) -> bool:
        if figure.kind is Kind.COUNT:
            spans = possible_ranges(figure.text)
            return any(low <= value <= high for low, high in spans for value in self._values)
        if figure.kind is Kind.HASH:
            head, _, tail = figure.text.lower().replace("...", "…").partition("…")
            return any(held.startswith(head) and held.endswith(tail) for held in self._hashes)
        path = figure.text.removeprefix("./").removeprefix("~/").rstrip("/")
        if path not in self._text:
            return False
        start = r"(?<![\w.-])"
        return bool(re.search(rf"{start}{re.escape(path)}(?![\w-]|\.\w)", self._text))


def _figure(token: re.Match[str]) -> Figure | None:
    if token.lastgroup is None:
        return None
    return Figure(_KINDS[token.lastgroup], token[token.lastgroup].rstrip(".!?*"))


def _identity(figure: Figure) -> object:
    return values(figure.text)[0] if figure.kind is Kind.COUNT else figure.text.lower()


def _plain(source: str) -> str:
    try:
        return "\n".join(leaves(json.loads(source)))
    except (ValueError, RecursionError):
        return source
