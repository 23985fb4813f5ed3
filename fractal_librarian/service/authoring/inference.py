"""Chooses the rule for one argument, from its schema, its tool's effect and the values seen.

An argument is pinned to the values seen unless there is evidence that it is something else:

    purpose   evidence                                        rule
    prose     it is called a text, or its values are prose    plain text
    secret    it is called a password or a token              the hashes of the values seen
    amount    it is called a quantity, or has a fraction      up to the largest seen
    date      every value is a date or a time                 the same form
    target    none of these                                   the values seen

So an argument that is misjudged for lack of evidence refuses too much, which the operator sees.
What an argument "is called" is the last word of its name, as in `message_id`, or else the noun
that its description starts with, as in "The ID of the message".

A target is generalised only if it differed between missions, and only in its last part: the
mailbox at one domain, the file in one folder, or the serial number after one prefix.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto

from fractal_librarian.broker.schemas import SchemaShape
from fractal_librarian.journal.secret_masking import MASK
from fractal_librarian.lease.argument_rules import Like, digest_of, json_type
from fractal_librarian.lease.terms import Constraint, Scalar


class Purpose(Enum):
    PROSE = auto()
    SECRET = auto()
    AMOUNT = auto()
    PARTY = auto()
    """A target that receives money or data. Its neighbours belong to somebody else."""
    CODE = auto()
    TARGET = auto()


_NOUNS = {
    Purpose.PROSE: "text body content message msg subject title headline heading description "
    "summary comment note memo remark caption reason explanation question answer reply prompt "
    "query keyword phrase markdown html prose feedback detail replacement old new cursor",
    Purpose.SECRET: "password passwd passphrase passcode secret token credential apikey pin",
    Purpose.AMOUNT: "amount total sum price cost fee cent quantity qty count n limit max size "
    "length offset depth duration timeout second minute hour day byte percent",
    Purpose.PARTY: "account iban card wallet phone recipient payee beneficiary to from cc bcc "
    "user member customer owner host port role group",
    Purpose.CODE: "command cmd argv arg script code sql statement expression",
    Purpose.TARGET: "id identifier key name number address email url uri link path file folder "
    "directory channel location",
}
_PURPOSES = {noun: purpose for purpose, nouns in _NOUNS.items() for noun in nouns.split()}
_AFTER_NOUN = re.compile(r"[.,:;(\n]|\s(?:of|to|for|in|that|which|with|from|as|on|or)\s")
_RUNS_AS_CODE = re.compile(r"\b(sql|graphql|cypher|shell)\b", re.IGNORECASE)
_STATEMENT = re.compile(
    r"\s*(select\s.*\sfrom|insert\s+into|update\s+\S+\s+set|delete\s+from|drop\s+table)\s",
    re.IGNORECASE | re.DOTALL,
)
_DATE = re.compile(
    r"(\d{4}-\d\d-\d\d|\d\d?/\d\d?/\d{4})([T ]\d\d:\d\d[\d:.]*(Z|[+-]\d\d:?\d\d)?)?"
    r"|\d\d:\d\d(:\d\d)?"
)
_MAILBOX = re.compile(r"[^@\s]+(@[\w.-]+)")
_FOLDER = re.compile(r"((?:\w+://[^/]+|/?[^/:]+)(?:/[^/?#]+)*/)[^/]+")
_SERIAL = re.compile(r"([A-Za-z]+[-_#])\d+")
_PUBLIC_MAIL = re.compile(
    r"@(gmail|googlemail|outlook|hotmail|live|msn|yahoo|ymail|aol|icloud|me|mac|proton|protonmail|"
    r"pm|gmx|web|mail|yandex|zoho|fastmail|tutanota|tuta|qq|163|126|naver)\.",
    re.IGNORECASE,
)
_WORDS_IN_PROSE = 8


@dataclass
class SeenArgument:
    """What the calls of one tool gave for one argument."""

    place: str
    shape: SchemaShape
    parent: "SeenArgument | None" = None
    values: dict[str, list[Scalar]] = field(default_factory=dict)
    """By mission. A list contributes each of its items."""
    receipts: list[str] = field(default_factory=list)
    given: int = 0
    """How many of the parent's objects had it."""
    objects: int = 0
    """How many objects it held."""

    @property
    def optional(self) -> bool:
        parent = self.parent
        return parent is not None and (self.given < parent.objects or parent.optional)

    @property
    def distinct(self) -> list[Scalar]:
        typed = ((json_type(v), v) for values in self.values.values() for v in values)
        return [value for _, value in dict.fromkeys(typed)]

    @property
    def may_be_text(self) -> bool:
        return not self.values or any(isinstance(value, str) for value in self.distinct)

    @property
    def varied(self) -> bool:
        return len({frozenset(values) for values in self.values.values()}) > 1


@dataclass(frozen=True)
class Inference:
    limit: Constraint | None
    """None leaves the argument free."""
    reason: str


def infer(seen: SeenArgument, *, changes: bool, is_path: bool) -> Inference:
    values = seen.distinct
    purpose = Purpose.TARGET if is_path else _purpose_of(seen)
    texts = [value for value in values if isinstance(value, str)]
    numbers = [v for v in values if not isinstance(v, str | bool)]
    if purpose is Purpose.PROSE and len(texts) == len(values) and seen.shape.takes_text():
        return Inference(None, "prose")
    if not values:
        return Inference(Constraint(one_of=()), "never given")
    if len(texts) == len(values):
        return _infer_text(seen, texts, purpose)
    if len(numbers) == len(values):
        return _infer_number(seen, numbers, purpose, changes=changes)
    if not changes and not texts:
        return Inference(None, "an option of a tool that changes nothing")
    return _as_seen(values)


def _infer_text(seen: SeenArgument, texts: list[str], purpose: Purpose | None) -> Inference:
    if any(MASK in text for text in texts):
        kept = tuple(text for text in texts if MASK not in text)
        return Inference(Constraint(one_of=kept), "ADD THE VALUE that the journal masked")
    if not seen.shape.takes_text() or purpose is Purpose.CODE:
        return _as_seen(texts)
    if purpose is Purpose.SECRET:
        return Inference(Constraint(sha256=tuple(map(digest_of, texts))), "a secret, as seen")
    if all(_DATE.fullmatch(text) for text in texts):
        forms = dict.fromkeys(re.sub(r"[\d.]+", "*", text) for text in texts)
        return Inference(Constraint(like=tuple(forms)), "a date or time, in the form seen")
    if seen.varied and (patterns := _generalise(texts, purpose)):
        return Inference(Constraint(like=patterns), "WIDENED, since it varied between missions")
    return _as_seen(texts)


def _infer_number(
    seen: SeenArgument, numbers: list[float], purpose: Purpose | None, *, changes: bool
) -> Inference:
    if purpose is Purpose.AMOUNT or any(number % 1 for number in numbers):
        if not changes:
            return Inference(None, "an amount, in a tool that changes nothing")
        limit = Constraint(min=min(0, *numbers), max=max(0, *numbers))
        return Inference(limit, "an amount, up to the largest seen")
    if seen.varied and purpose not in (Purpose.PARTY, Purpose.SECRET):
        limit = Constraint(min=min(numbers), max=max(numbers))
        return Inference(limit, "WIDENED, since it varied between missions")
    return _as_seen(numbers)


def _as_seen(values: Iterable[Scalar]) -> Inference:
    return Inference(Constraint(one_of=tuple(values)), "as seen")


def _generalise(texts: list[str], purpose: Purpose | None) -> tuple[str, ...]:
    """Replace two or more values of one family by its pattern. Return nothing if none has two."""
    if any("*" in text or text != text.strip() for text in texts):
        return ()
    families: dict[str, list[str]] = {}
    for text in texts:
        pattern = _family_of(text, purpose)
        families.setdefault(pattern if Like((pattern,)).allows(text) else text, []).append(text)
    if len(families) == len(texts):
        return ()
    return tuple(pattern if found[1:] else found[0] for pattern, found in families.items())


def _family_of(text: str, purpose: Purpose | None) -> str:
    if mailbox := _MAILBOX.fullmatch(text):
        return text if _PUBLIC_MAIL.match(mailbox[1]) else f"*{mailbox[1]}"
    found = _FOLDER.fullmatch(text) or _SERIAL.fullmatch(text)
    return f"{found[1]}*" if found and purpose is not Purpose.PARTY else text


def _purpose_of(seen: SeenArgument) -> Purpose | None:
    name = _words(seen.place.rpartition(".")[2])
    described = " ".join(str(part.get("description", "")) for part in seen.shape.parts).strip()
    noun = _words(_AFTER_NOUN.split(described, maxsplit=1)[0])
    purpose = _meaning(name[-1:]) or _meaning(noun[-1:])
    meanings = {_meaning([word]) for word in name}
    texts = [value for value in seen.distinct if isinstance(value, str)]
    if purpose is Purpose.TARGET and Purpose.PARTY in meanings:
        return Purpose.PARTY
    if name[-2:] in (["api", "key"], ["private", "key"], ["access", "key"]):
        return Purpose.SECRET
    if name[-2:] == ["page", "token"]:
        return Purpose.PROSE
    if name[:1] in (["max"], ["num"]):
        return Purpose.AMOUNT
    if purpose not in (Purpose.PROSE, None):
        return purpose
    may_be_code = purpose is None or name[-1:] == ["query"]
    if may_be_code and (_RUNS_AS_CODE.search(described) or any(map(_STATEMENT.match, texts))):
        return Purpose.CODE
    if any(part.keys() & {"format", "pattern"} for part in seen.shape.parts):
        return Purpose.TARGET
    return Purpose.PROSE if texts and all(map(_reads_as_prose, texts)) else purpose


def _reads_as_prose(text: str) -> bool:
    words = text.split()
    plain = sum(word.strip(".,;:!?").isalpha() for word in words)
    return plain >= _WORDS_IN_PROSE and plain > len(words) * 0.75


def _words(text: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", text)]


def _meaning(words: list[str]) -> Purpose | None:
    forms = (form for word in words for form in (word, word.removesuffix("s")))
    return next((_PURPOSES[form] for form in forms if form in _PURPOSES), None)
