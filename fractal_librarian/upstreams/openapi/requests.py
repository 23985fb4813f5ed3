"""Encodes arguments as an HTTP request, so that no value can alter another part of the request."""

import mimetypes
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import BinaryIO
from urllib.parse import quote

from fractal_librarian.journal import Json, to_json
from fractal_librarian.upstreams.openapi.operations import (
    FORM,
    MULTIPART,
    ApiBody,
    ApiField,
    ApiOperation,
    ApiParameter,
)
from fractal_librarian.upstreams.openapi.schemas import essence, is_json
from fractal_librarian.upstreams.openapi.styles import Escape, Style, as_text, invalid

OpenFile = Callable[[str], BinaryIO]
"""Opens a file that the lease allows the mission to read, or raises."""

_Part = tuple[str | None, bytes | BinaryIO, str | None]
"""The file name, content and media type of one part of a multipart form."""

_HARMLESS_RESERVED = ":/?@!$'()*,"
_NO_PARTS = {"Content-Type": f"{MULTIPART}; boundary=none"}, {"content": b"--none--\r\n"}


@dataclass(frozen=True)
class EncodedRequest:
    url: str
    headers: dict[str, str]
    payload: Json
    """The body, as keyword arguments of the HTTP client."""


def encode(
    operation: ApiOperation, arguments: Json, own_query: dict[str, str], open_file: OpenFile
) -> EncodedRequest:
    """Return the request, with the operator's `own_query`. Raise Invalid if it cannot be sent."""
    given = [
        (parameter, to_json(arguments[name]) if parameter.as_json else arguments[name])
        for name, parameter in operation.parameters.items()
        if arguments.get(name) is not None
    ]
    # Some documents tell operations on one path apart with a fixed query or a fragment.
    template, _, fixed_query = operation.path.partition("#")[0].partition("?")
    in_path = {p.name: _segment(p, value) for p, value in given if p.place == "path"}
    if missing := set(re.findall(r"{(.*?)}", operation.path)) - in_path.keys():
        raise invalid(f"{min(missing)}: must not be null")
    fill = partial(re.sub, r"{(.*?)}", lambda slot: in_path[slot[1]])
    named = {*own_query, *(p.name for p in operation.parameters.values() if p.place == "query")}
    query = [(key, quote(text, safe="")) for key, text in own_query.items()]
    for parameter, value in (it for it in given if it[0].place == "query"):
        query += _pairs(parameter.name, parameter.style, value, _escape(parameter.style), named)
    headers = {p.name: _header(p, value) for p, value in given if p.place == "header"}
    if operation.json_types:
        headers["Accept"] = ", ".join([*operation.json_types, "*/*;q=0.5"])
    payload: Json = {}
    if (body := operation.body) and (body.argument is None or body.argument in arguments):
        fields = {k: v for k, v in arguments.items() if k not in operation.parameters}
        try:
            described, payload = _payload(
                body, arguments[body.argument] if body.argument else fields, open_file
            )
        except UnicodeEncodeError as error:
            raise invalid(f"body: has a character that {body.charset} lacks") from error
        headers |= described
    full_query = "&".join(filter(None, (fill(fixed_query), _joined(query))))
    url = operation.server + fill(template) + (f"?{full_query}" if full_query else "")
    return EncodedRequest(url, headers, payload)


def _segment(parameter: ApiParameter, value: object) -> str:
    text = parameter.style.text(parameter.name, value, partial(quote, safe=""))
    # Many servers decode %2F before they route, so an encoded slash is no safer.
    if value == "" or not text.strip(".") or re.search(r"%(2F|5C|[01].)|^\.+(;|%3B)", text):
        problem = "must be one name, with no slash, and not empty or only dots"
        raise invalid(f"{parameter.name}: {problem}")
    return text


def _header(parameter: ApiParameter, value: object) -> str:
    text = parameter.style.text(parameter.name, value, str)
    if not (text.isascii() and text.isprintable()) or text != text.strip():
        raise invalid(f"{parameter.name}: must be one line of ASCII, with no space at either end")
    return text


def _pairs(
    name: str, style: Style, value: object, escape: Escape, named: Collection[str]
) -> Iterator[tuple[str, str]]:
    for key, text in style.pairs(name, value, escape):
        if key != name and key in named:
            raise invalid(f"{name}: {key} is a separate argument")
        yield key, text


def _payload(body: ApiBody, value: object, open_file: OpenFile) -> tuple[dict[str, str], Json]:
    """Return the headers that describe the body, and the body."""
    kind, headers = essence(body.media_type), {"Content-Type": body.media_type}
    if body.is_file:
        path = as_text(value)
        return {"Content-Type": _file_type(path, body.media_type)}, {"content": open_file(path)}
    if kind not in (FORM, MULTIPART):
        return headers, {"content": _serialised("body", value, kind).encode(body.charset)}
    if not isinstance(value, dict):
        raise invalid("body: must be an object")
    parts = [
        part
        for name, item in value.items()
        for part in _parts(body, name, item, {*value, *filter(None, body.fields)}, open_file)
    ]
    if kind == MULTIPART:
        return ({}, {"files": parts}) if parts else _NO_PARTS
    pairs = [(key, text.decode()) for key, (_, text, _) in parts if isinstance(text, bytes)]
    return headers, {"content": _joined(pairs, body.charset).encode()}


def _parts(
    body: ApiBody, name: str, value: object, named: Collection[str], open_file: OpenFile
) -> Iterator[tuple[str, _Part]]:
    """Yield one field of a form. Its text is already escaped if the form is URL-encoded."""
    field = body.fields.get(name) or body.fields.get(None, ApiField())
    escape = _escape(field.style, body.charset) if essence(body.media_type) == FORM else str
    if field.style and not field.is_file:
        for key, text in _pairs(name, field.style, value, escape, named):
            yield key, (None, text.encode(body.charset), None)
        return
    for item in value if isinstance(value, list) else [value]:
        if item is None:
            continue
        if field.is_file:
            path = as_text(item)
            kind = _file_type(path, field.media_type or "*/*")
            yield name, (path.rpartition("/")[2], open_file(path), kind)
        else:
            default = "application/json" if isinstance(item, dict | list) else ""
            kind = (field.media_type or "").split(",")[0].strip()
            kind = kind if kind and "*" not in kind else default
            text = escape(_serialised(name, item, kind))
            yield name, (None, text.encode(body.charset), kind or None)


def _serialised(name: str, value: object, media_type: str) -> str:
    if is_json(media_type):
        return to_json(value)
    if isinstance(value, dict | list):
        raise invalid(f"{name}: must be text, because it is sent as {media_type}")
    return as_text(value)


def _file_type(path: str, accepted: str) -> str:
    """Choose among the accepted media types by the file's extension."""
    kinds = [kind.strip() for kind in accepted.split(",")]
    guess = mimetypes.guess_type(path)[0] or "application/octet-stream"
    if len(kinds) == 1 and "*" not in kinds[0]:
        return kinds[0]
    if not any(fnmatchcase(guess, essence(kind)) for kind in kinds):
        raise invalid(f"{path} is {guess} by its name, but the service takes {accepted}")
    return guess


def _escape(style: Style | None, charset: str = "utf-8") -> Escape:
    safe = _HARMLESS_RESERVED if style and style.allow_reserved else ""
    return partial(quote, safe=safe, encoding=charset)


def _joined(pairs: list[tuple[str, str]], charset: str = "utf-8") -> str:
    return "&".join(f"{quote(key, safe='', encoding=charset)}={text}" for key, text in pairs)
