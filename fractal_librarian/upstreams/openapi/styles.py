"""Writes a value in one of OpenAPI's parameter styles, which follow RFC 6570.

    style            explode    ["a", "b"]        {"x": 1, "y": 2}
    simple           no, yes    a,b               x,1,y,2          x=1,y=2
    label            no, yes    .a,b    .a.b      .x,1,y,2         .x=1.y=2
    matrix           no, yes    ;n=a,b  ;n=a;n=b  ;n=x,1,y,2       ;x=1;y=2
    form             no, yes    n=a,b   n=a&n=b   n=x,1,y,2        x=1&y=2
    pipeDelimited    no         n=a|b             n=x|1|y|2        (spaceDelimited is alike)
    deepObject                  n[0]=a&n[1]=b     n[x]=1&n[y]=2

Each item is escaped before the items are joined. One that would still read as two is refused.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from fractal_librarian.broker.replies import Invalid
from fractal_librarian.broker.requests import wrong_arguments
from fractal_librarian.journal import to_json

Escape = Callable[[str], str]

STYLES = {
    "path": ("simple", "label", "matrix"),
    "query": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
    "header": ("simple",),
}
"""The styles that each place allows. The first is its default."""

_SEPARATORS = {"spaceDelimited": " ", "pipeDelimited": "|"}


@dataclass(frozen=True)
class Style:
    name: str
    explode: bool
    allow_reserved: bool = False

    def pairs(self, key: str, value: object, escape: Escape) -> Iterator[tuple[str, str]]:
        """Yield the unescaped keys and escaped values of a query, form or matrix parameter."""
        if self.name == "deepObject" and isinstance(value, dict | list):
            for inner, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from self.pairs(f"{key}[{inner}]", item, escape)
        elif self.explode and isinstance(value, dict):
            for inner, item in value.items():
                repeated = item if isinstance(item, list) else [item]
                yield from self.pairs(inner, repeated, escape)
        elif self.explode and isinstance(value, list):
            yield from ((key, escape(_scalar(key, item))) for item in value if item is not None)
        elif value is not None:
            separator = escape(_SEPARATORS[self.name]) if self.name in _SEPARATORS else ","
            yield key, self._joined(key, value, separator, escape)

    def text(self, key: str, value: object, escape: Escape) -> str:
        """Return a path or header parameter."""
        if self.name == "matrix":
            pairs = self.pairs(key, value, escape)
            return "".join(f";{escape(k)}={v}" if v else f";{escape(k)}" for k, v in pairs)
        if self.name == "label":
            return "." + self._joined(key, value, "." if self.explode else ",", escape)
        return self._joined(key, value, ",", escape)

    def _joined(self, key: str, value: object, separator: str, escape: Escape) -> str:
        if isinstance(value, dict):
            pairs = [
                (escape(k), escape(_scalar(key, v))) for k, v in value.items() if v is not None
            ]
            items = [*map("=".join, pairs)] if self.explode else [i for p in pairs for i in p]
        elif isinstance(value, list):
            items = [escape(_scalar(key, item)) for item in value if item is not None]
        else:
            return escape(as_text(value))
        if any(separator in item for item in items):
            raise invalid(f"{key}: no item may contain {_SEPARATORS.get(self.name, separator)!r}")
        return separator.join(items)


def as_text(value: object) -> str:
    return value if isinstance(value, str) else to_json(value)


def invalid(problem: str) -> Invalid:
    error = wrong_arguments({}, {}, [problem])
    error.next = None  # raised during the call, so the reply has no contract to point to
    return error


def _scalar(key: str, item: object) -> str:
    if isinstance(item, dict | list):
        raise invalid(f"{key}: the service's document does not say how to send nested values here")
    return as_text(item)
