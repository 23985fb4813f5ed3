"""Keeps known secrets out of what is written down."""

import re
from collections.abc import Iterable
from typing import Any

from fractal_librarian.journal.entries import to_json

TOKEN_PREFIX = "flt_"
_TOKEN = TOKEN_PREFIX + "[A-Za-z0-9_-]{32,}"
# Removing a short word or number, such as "true" or "admin", would damage ordinary text.
_TOO_COMMON = re.compile(r".{,5}|[A-Za-z]{,7}|\d{,7}|disabled|required|optional")


class Secrets:
    """Our own tokens, known by their shape, and any other values that were added."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self._values: frozenset[str] = frozenset()
        self._pattern = re.compile(_TOKEN)
        self.add(*values)

    def add(self, *values: str) -> None:
        usable = [value for value in values if not _TOO_COMMON.fullmatch(value)]
        # A page of a result is JSON inside JSON, so a value may be escaped twice.
        escaped = [to_json(value)[1:-1] for value in usable]
        self._values |= {*usable, *escaped, *(to_json(value)[1:-1] for value in escaped)}
        longest_first = sorted(self._values, key=len, reverse=True)
        self._pattern = re.compile("|".join([*map(re.escape, longest_first), _TOKEN]))

    def found_in(self, value: object) -> bool:
        return self._pattern.search(to_json(value)) is not None

    def safe_cut(self, text: str, position: int) -> int:
        """The first place from `position` on that splits no secret: a half would go unnoticed."""
        spans = (found.span() for found in self._pattern.finditer(text))
        return next((end for start, end in spans if start < position < end), position)

    def remove_from(self, text: str) -> str:
        return self._pattern.sub("[secret]", text)

    def json_without(self, value: object) -> str:
        """The value as JSON, with the secrets taken out of its strings."""
        text = to_json(value)
        return to_json(self.without(value)) if self._pattern.search(text) else text

    def without(self, value: object) -> Any:
        """A copy of a JSON value, with the secrets taken out of its strings."""
        match value:
            case str():
                return self.remove_from(value)
            case dict():
                return {self.without(key): self.without(item) for key, item in value.items()}
            case list() | tuple():
                return [self.without(item) for item in value]
        return value
