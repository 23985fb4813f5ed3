"""Remove known secrets from text before it is stored or shown."""

import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, quote_plus

from fractal_librarian.journal.entries import to_json

MASK = "[secret]"
TOKEN_PREFIX = "flt_"
_TOKEN = TOKEN_PREFIX + "[A-Za-z0-9_-]{32,}"
# Removing a short word or number, such as "true" or "admin", would damage ordinary text.
_TOO_COMMON = re.compile(r".{,5}|[A-Za-z]{,7}|\d{,7}|disabled|required|optional")


def _encodings(value: str) -> set[str]:
    """Return the value as a server might print it: plain, or escaped for JSON, Python or a URL."""
    forms = {value, json.dumps(value)[1:-1], repr(value)[1:-1]}
    forms |= {quote(value, safe="", errors="replace"), quote_plus(value, errors="replace")}
    for _ in range(2):  # A page of a result is JSON inside JSON.
        forms |= {to_json(form)[1:-1] for form in forms}
    return forms


class Secrets:
    """The values to mask: our own tokens, recognised by their format, and any that are added."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self._values: frozenset[str] = frozenset()
        self._pattern = re.compile(_TOKEN)
        self.add(*values)

    def add(self, *values: str) -> None:
        usable = [value for value in values if not _TOO_COMMON.fullmatch(value)]
        self._values |= {form for value in usable for form in _encodings(value)}
        longest_first = sorted(self._values, key=len, reverse=True)
        self._pattern = re.compile("|".join([*map(re.escape, longest_first), _TOKEN]))

    def found_in(self, value: object) -> bool:
        return self._pattern.search(to_json(value)) is not None

    def safe_cut(self, text: str, position: int) -> int:
        """Return the first position from here that splits no secret. A half would not be masked."""
        spans = (found.span() for found in self._pattern.finditer(text))
        return next((end for start, end in spans if start < position < end), position)

    def remove_from(self, text: str) -> str:
        return self._pattern.sub(MASK, text)

    def json_without(self, value: object) -> str:
        """Return the value as JSON, with secrets masked in its strings."""
        text = to_json(value)
        return to_json(self.without(value)) if self._pattern.search(text) else text

    def without(self, value: object) -> Any:
        """Return a copy of a JSON value, with secrets masked in its strings."""
        match value:
            case str():
                return self.remove_from(value)
            case dict():
                return {self.without(key): self.without(item) for key, item in value.items()}
            case list() | tuple():
                return [self.without(item) for item in value]
        return value
