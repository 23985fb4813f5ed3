"""Changes the values in a JSON file's text, and keeps its comments and layout."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

_TOKEN = re.compile(r'//[^\n]*|/\*.*?\*/|("(?:[^"\\]|\\.)*"|[{}\[\]]|[^\s{}\[\]:,"/]+)', re.DOTALL)

_Edit = tuple[int, int, str]
"""The start and end of some text, and what replaces it."""


@dataclass
class _Span:
    """Where a value is in the text, and where its members are, by key or index."""

    start: int
    end: int
    members: dict[str | int, "_Span"] = field(default_factory=dict)


def edited(text: str, old: Any, new: Any) -> str:
    """Return `text`, which must parse as `old`, changed so that it parses as `new`."""
    tokens = (token for token in _TOKEN.finditer(text) if token[1])
    for start, end, written in sorted(_edits(text, _span(next(tokens), tokens), old, new))[::-1]:
        text = text[:start] + written + text[end:]
    return text


def _span(first: re.Match[str], rest: Iterator[re.Match[str]]) -> _Span:
    span = _Span(*first.span())
    if first[0] in ("{", "["):
        while (token := next(rest))[0] not in ("}", "]"):
            if first[0] == "{":
                span.members[json.loads(token[0])] = _span(next(rest), rest)
            else:
                span.members[len(span.members)] = _span(token, rest)
        span.end = token.end()
    return span


def _edits(text: str, span: _Span, old: Any, new: Any) -> Iterator[_Edit]:
    if old == new:
        return
    before, after = _members(old), _members(new)
    if type(old) is not type(new) or not after or before.keys() - after.keys():
        yield span.start, span.end, _written(new, _indent_at(text, span.start))
        return
    for key, value in before.items():
        yield from _edits(text, span.members[key], value, after[key])
    last = max(span.members.values(), key=lambda member: member.end, default=None)
    outer = _indent_at(text, span.start)
    indent = max(_indent_at(text, last.start) if last else "", f"{outer}  ", key=len)
    added = [
        f"\n{indent}{f'{json.dumps(key)}: ' if isinstance(key, str) else ''}{_written(it, indent)}"
        for key, it in after.items()
        if key not in before
    ]
    if added and last is None:
        yield span.end - 1, span.end - 1, f"{','.join(added)}\n{outer}"
    elif added and isinstance(new, dict):
        # First in the object, so that a comment after its last member stays beside that member.
        yield span.start + 1, span.start + 1, f"{','.join(added)},"
    elif added and last:
        yield last.end, last.end, f",{','.join(added)}"


def _members(value: Any) -> dict[Any, Any]:
    if isinstance(value, list):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else {}


def _written(value: Any, indent: str) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False).replace("\n", f"\n{indent}")


def _indent_at(text: str, position: int) -> str:
    line = text[text.rfind("\n", 0, position) + 1 : position]
    return line[: len(line) - len(line.lstrip(" \t"))]
