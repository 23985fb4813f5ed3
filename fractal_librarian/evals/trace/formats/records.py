"""Decodes the JSON in a transcript file, and reads fields that may be missing or mistyped."""

import json
import math
import re
from typing import Any

from fractal_librarian.base.errors import InputError
from fractal_librarian.journal import Json, to_json

MAX_DEPTH = 100
MAX_VALUES = 6_000_000
"""Limits memory: a parsed value takes up to 200 bytes, even if it is short in the file."""

_GAP = re.compile(r"[\s\ufeff\x00\x1a]*")
# Outside strings, each comma or opening bracket adds one value.
_TOO_MANY = re.compile(
    rf"""(?:(?:[^",\[{{]++|"(?:[^"\\]++|\\.)*+")*+[,\[{{]){{{MAX_VALUES}}}+""", re.DOTALL
)


def _finite(text: str) -> float | None:
    return number if math.isfinite(number := float(text)) else None


# The journal holds strict JSON, which has no NaN.
_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite, strict=False)


def decode(text: str, origin: str) -> tuple[list[Json], list[str]]:
    """Return the objects of a JSON document, array or JSON Lines text, and any warnings."""
    if _too_many(text):
        raise InputError(
            f"{origin} has over {MAX_VALUES:,} JSON values. Export fewer conversations per file."
        )
    values: list[Any] = []
    warnings: list[str] = []
    at = _past_gap(text, 0)
    while at < len(text):
        try:
            value, end = _DECODER.raw_decode(text, at)
        except RecursionError as error:
            raise _too_deep(origin) from error
        except ValueError as error:
            line = text.count("\n", 0, getattr(error, "pos", at)) + 1
            if not values or "\n" in text[at:].rstrip():
                raise InputError(
                    f"{origin}, line {line}: this is not JSON, so the format is unknown or the "
                    "file is damaged. Give the transcript as its runtime wrote it."
                ) from error
            warnings.append("The last line is incomplete, and was skipped.")
            break
        values.append(value)
        at = _past_gap(text, end)
    if not _shallow(values):
        raise _too_deep(origin)
    return [record for value in values for record in _records(value)], warnings


def parse_nested(value: object) -> Any:
    """Decode a JSON string, repeatedly if it was encoded twice. Return other values unchanged."""
    while isinstance(value, str) and value.lstrip().startswith(("{", "[", '"')):
        if _too_many(value):
            break
        try:
            inner = _DECODER.decode(value)
        except (ValueError, RecursionError):
            break
        if not _shallow(inner):
            break
        value = inner
    return value


def as_dict(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def dicts_in(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def first_of(record: Json, *keys: str) -> Any:
    """Return the value of the first key that is present and not null."""
    return next((record[key] for key in keys if record.get(key) is not None), None)


def as_name(value: object) -> str:
    """Return a string or integer as text, and anything else as an empty string."""
    return str(value) if isinstance(value, str | int) else ""


def text_of(content: object) -> str:
    """Return the text of a string or of content parts. Other data is returned as JSON."""
    if content is None or isinstance(content, str):
        return content or ""
    parts = dicts_in(content)
    if parts and all("type" in part or "text" in part for part in parts):
        return "\n".join(part["text"] for part in parts if isinstance(part.get("text"), str))
    return to_json(content)


def _records(value: object) -> list[Json]:
    if not isinstance(value, list):
        return dicts_in([value])
    return dicts_in([{"messages": item} if isinstance(item, list) else item for item in value])


def _too_many(text: str) -> bool:
    return sum(map(text.count, ",[{")) >= MAX_VALUES and bool(_TOO_MANY.match(text))


def _past_gap(text: str, at: int) -> int:
    return gap.end() if (gap := _GAP.match(text, at)) else at


def _too_deep(origin: str) -> InputError:
    return InputError(f"{origin} is nested over {MAX_DEPTH} levels deep. Is it the right file?")


def _shallow(value: object) -> bool:
    level: list[Any] = [[value]]
    for _ in range(MAX_DEPTH + 2):
        children = (c for node in level for c in (node.values() if type(node) is dict else node))
        if not (level := [child for child in children if isinstance(child, dict | list)]):
            return True
    return False
