"""Encodes arguments as an HTTP request, so that no value can alter another part of the request."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import quote, urlencode

from fractal_librarian.broker.replies import Invalid
from fractal_librarian.broker.requests import wrong_arguments
from fractal_librarian.journal import Json, to_json
from fractal_librarian.upstreams.openapi.operations import (
    FORM,
    MULTIPART,
    ApiBody,
    ApiOperation,
    ApiParameter,
    is_json,
)

_SEPARATORS = {"spaceDelimited": " ", "pipeDelimited": "|"}


@dataclass(frozen=True)
class EncodedRequest:
    target: str
    """The path and the query."""
    headers: dict[str, str]
    payload: Json
    """The body, as keyword arguments of the HTTP client."""


def encode(operation: ApiOperation, arguments: Json) -> EncodedRequest:
    """Return the request. Raises Invalid if a value is not safe in its path, query or header."""
    given = [
        (parameter, arguments[name])
        for name, parameter in operation.parameters.items()
        if arguments.get(name) is not None
    ]
    path = _path(operation.path, {p.name: _joined(v) for p, v in given if p.place == "path"})
    named = {p.name for p in operation.parameters.values() if p.place == "query"}
    query = []
    for parameter, value in (it for it in given if it[0].place == "query"):
        for key, text in _pairs(parameter, value):
            if key != parameter.name and key in named:
                raise _invalid(f"{parameter.name}: {key} is a separate argument")
            query.append((key, text))
    headers = {p.name: _header(p.name, _joined(v)) for p, v in given if p.place == "header"}
    payload: Json = {}
    if (body := operation.body) and (body.argument is None or body.argument in arguments):
        fields = {k: v for k, v in arguments.items() if k not in operation.parameters}
        payload = _payload(body, arguments[body.argument] if body.argument else fields)
        if "content" in payload:
            headers["Content-Type"] = body.media_type
    return EncodedRequest(path + (f"?{_query(query)}" if query else ""), headers, payload)


def _path(template: str, values: dict[str, str]) -> str:
    for name, text in values.items():
        # Many servers decode %2F before they route, so an encoded slash is no safer.
        if not text.strip(".") or re.search(r"[/\\\x00-\x1f]|^\.+;", text):
            raise _invalid(f"{name}: must be one name, with no slash, and not empty or only dots")
    return re.sub(r"{(.*?)}", lambda slot: quote(values[slot[1]], safe=","), template)


def _header(name: str, text: str) -> str:
    if not (text.isascii() and text.isprintable()) or text != text.strip():
        raise _invalid(f"{name}: must be one line of ASCII, with no space at either end")
    return text


def _pairs(parameter: ApiParameter, value: object) -> Iterator[tuple[str, str]]:
    name = parameter.name
    if parameter.style == "json":
        yield name, _text(value)
    elif isinstance(value, dict) and parameter.style == "deepObject":
        yield from ((f"{name}[{key}]", _text(item)) for key, item in value.items())
    elif isinstance(value, dict) and parameter.explode:
        yield from ((key, _text(item)) for key, item in value.items())
    elif isinstance(value, list) and parameter.explode:
        yield from ((name, _text(item)) for item in value)
    else:
        yield name, _joined(value, _SEPARATORS.get(parameter.style, ","))


def _payload(body: ApiBody, value: object) -> Json:
    if is_json(body.media_type):
        return {"content": to_json(value).encode()}
    if body.media_type not in (FORM, MULTIPART):
        return {"content": _text(value).encode()}
    if not isinstance(value, dict):
        raise _invalid("body: must be an object")
    pairs = [
        (key, _text(item))
        for key, values in value.items()
        for item in (values if isinstance(values, list) else [values])
        if item is not None
    ]
    if body.media_type == FORM:
        return {"content": _query(pairs).encode()}
    return {"files": [(key, (None, text)) for key, text in pairs]}


def _query(pairs: list[tuple[str, str]]) -> str:
    return urlencode(pairs, quote_via=quote)


def _joined(value: object, separator: str = ",") -> str:
    if isinstance(value, dict):
        value = [part for pair in value.items() for part in pair]
    return separator.join(map(_text, value)) if isinstance(value, list) else _text(value)


def _text(value: object) -> str:
    return value if isinstance(value, str) else to_json(value)


def _invalid(problem: str) -> Invalid:
    invalid = wrong_arguments({}, {}, [problem])
    invalid.next = None  # raised during the call, so the reply has no contract to point to
    return invalid
