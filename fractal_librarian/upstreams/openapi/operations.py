"""Converts the operations in an OpenAPI document to tools.

An operation's parameters and body become one flat, self-contained JSON Schema. `ApiOperation`
records where each argument goes in the request, for `requests.encode`. An operation that cannot be
sent as the document describes it becomes an unusable tool, with the reason.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from itertools import count
from typing import Any
from urllib.parse import urljoin

from fractal_librarian.broker.schemas import properties_of, types_of
from fractal_librarian.journal import Json
from fractal_librarian.upstreams.client import UpstreamTool
from fractal_librarian.upstreams.http_client import same_origin
from fractal_librarian.upstreams.openapi.schemas import (
    SchemaInliner,
    branches,
    essence,
    is_binary,
    is_binary_as,
    is_json,
    resolve,
)
from fractal_librarian.upstreams.openapi.styles import STYLES, Style

FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
_METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "trace")
_IGNORED_HEADERS = ("accept", "authorization", "content-type", "content-length", "host")
"""The request has these in any case, so a parameter of the same name means nothing."""
_RESERVED_HEADERS = re.compile(
    r"accept-encoding|proxy-authorization|connection|content-encoding|cookie|te|upgrade"
    r"|transfer-encoding|(x-)?forwarded.*|x-.*method.*|x-(original|rewrite)-url"
)
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)


@dataclass(frozen=True)
class ApiService:
    """A document, and what the operator has configured for it."""

    document: Json
    base_url: str
    document_url: str
    """What a relative server is relative to."""
    headers: Collection[str]
    """In lower case. The operator sets these and `query`, so they do not become arguments."""
    query: Collection[str]


@dataclass(frozen=True)
class ApiParameter:
    name: str
    place: str
    style: Style
    as_json: bool


@dataclass(frozen=True)
class ApiField:
    """How one field of a form is sent: as a file, in a style, or else by its media type."""

    is_file: bool = False
    style: Style | None = None
    media_type: str | None = None


@dataclass(frozen=True)
class ApiBody:
    media_type: str
    charset: str
    argument: str | None
    """None if the body's fields are top-level arguments, which is easier for a small model."""
    is_file: bool
    fields: Mapping[str | None, ApiField]
    """By name. None stands for the fields that the document does not name."""


@dataclass(frozen=True)
class ApiOperation:
    tool: UpstreamTool
    method: str = ""
    server: str = ""
    path: str = ""
    parameters: dict[str, ApiParameter] = field(default_factory=dict)
    """By argument name."""
    body: ApiBody | None = None
    json_types: tuple[str, ...] = ()
    """The kinds of JSON that it can answer with."""
    response_headers: frozenset[str] = frozenset()


class _Unsupported(Exception):
    """An operation cannot be sent as described. The message says why."""


def parse_operations(service: ApiService) -> dict[str, ApiOperation]:
    """Return the operations by tool name, including the unusable ones."""
    found: dict[str, ApiOperation] = {}
    for path, method, item in _path_methods(service.document):
        spec = item.get(method)
        given = (isinstance(spec, dict) and spec.get("operationId")) or f"{method} {path}"
        name = _unique_name(re.sub(r"[^\w-]+", "_", str(given)).strip("_"), found)
        try:
            found[name] = _operation(service, name, path, method, resolve(service.document, item))
        except (_Unsupported, *_MALFORMED) as error:
            known = isinstance(error, _Unsupported)
            reason = str(error) if known else f"Its description cannot be read: {error}."
            found[name] = ApiOperation(UpstreamTool(name=name, input_schema={}, unusable=reason))
    return found


def server_urls(servers: Any, relative_to: str) -> list[str]:
    """Return the URL of each server, with the defaults of its variables filled in."""

    def filled(server: Json) -> str:
        return re.sub("{(.*?)}", lambda v: str(server["variables"][v[1]]["default"]), server["url"])

    return [urljoin(relative_to, filled(server)).rstrip("/") for server in servers or ()]


def _path_methods(document: Json) -> Iterator[tuple[str, str, Json]]:
    for path, listed in document["paths"].items():
        if str(path).startswith("/") and isinstance(listed, dict):
            try:
                item = resolve(document, listed)
            except ValueError:
                yield path, "", listed  # Its methods are unknown, so it is reported as a whole.
            else:
                yield from ((path, method, item) for method in _METHODS if method in item)


def _operation(service: ApiService, name: str, path: str, method: str, item: Json) -> ApiOperation:
    document, spec = service.document, item[method]
    if method == "trace":
        raise _Unsupported("TRACE would send our headers back to the agent.")
    schema: Json = {"type": "object", "properties": {}, "required": []}
    # An operation's parameter overrides its path's one of the same name.
    listed = [resolve(document, it) for part in (item, spec) for it in part.get("parameters", ())]
    parameters = dict(
        _parameter(document, declared, schema)
        for declared in {(it["in"], it["name"]): it for it in listed}.values()
        if _is_argument(service, declared)
    )
    in_path = {parameter.name for parameter in parameters.values() if parameter.place == "path"}
    if set(re.findall(r"{(.*?)}", path)) - in_path:
        raise _Unsupported("Its path has a parameter that it does not describe.")
    body = _body(document, spec["requestBody"], schema) if "requestBody" in spec else None
    summary = str(spec.get("summary") or "").rstrip(". ")
    description = f"{summary}{'.' if summary else ''} {spec.get('description') or ''}".strip()
    responses = _successes(document, spec)
    tool = UpstreamTool(
        name=name,
        description=description or f"{method.upper()} {path}",
        input_schema=schema,
        output_schema=_output(document, responses),
        read_only_hint=method in ("get", "head"),
    )
    return ApiOperation(
        tool,
        method.upper(),
        _server(service, spec.get("servers") or item.get("servers")),
        path,
        parameters,
        body,
        tuple({kind: 0 for it in responses for kind in it.get("content") or () if is_json(kind)}),
        frozenset(str(key).lower() for it in responses for key in it.get("headers") or ()),
    )


def _server(service: ApiService, servers: object) -> str:
    """Return where an operation goes. Our credentials go only to the host of the base URL."""
    if not (own := server_urls(servers, service.document_url)):
        return service.base_url
    shared = server_urls(service.document.get("servers"), service.document_url)
    if own[:1] == shared[:1]:
        return service.base_url
    # A base URL that replaces the document's does not say what replaces an operation's own.
    replaced = shared and service.base_url != shared[0]
    if not replaced and same_origin(own[0], service.base_url):
        return own[0]
    if service.base_url in own:
        return service.base_url
    raise _Unsupported(f"It has its own server, {own[0][:150]}. Add an entry with that url for it.")


def _is_argument(service: ApiService, declared: Json) -> bool:
    place, name = declared["in"], declared["name"]
    if place == "header" and name.lower() in (*service.headers, *_IGNORED_HEADERS):
        return False
    if place in STYLES and not (place == "header" and _RESERVED_HEADERS.fullmatch(name.lower())):
        return not (place == "query" and name in service.query)
    if place not in ("header", "cookie"):
        raise _Unsupported(f"Its parameter {name} is in {place!r}, which is not supported.")
    if declared.get("required") and not (place == "cookie" and "cookie" in service.headers):
        raise _Unsupported(f"It needs the {place} {name}. Set that in the entry's headers.")
    return False


def _parameter(document: Json, declared: Json, schema: Json) -> tuple[str, ApiParameter]:
    place, name = declared["in"], declared["name"]
    kind, described = next(iter(declared.get("content", {"": declared}).items()))
    part = SchemaInliner(document).inline(described.get("schema", {"type": "string"}))
    if kind and not is_json(kind) and {"object", "array"} & set(types_of(part)):
        raise _Unsupported(f"Its parameter {name} is {kind}, which cannot be built from fields.")
    required = bool(declared.get("required")) or place == "path"
    argument = _add_argument(schema, name, part, declared, required)
    return argument, ApiParameter(name, place, _style(declared, place), is_json(kind))


def _style(declared: Json, place: str) -> Style:
    if (name := declared.get("style", STYLES[place][0])) not in STYLES[place]:
        raise _Unsupported(f"The style {name!r} is not defined for a {place} parameter.")
    return Style(name, declared.get("explode", name == "form"), bool(declared.get("allowReserved")))


def _body(document: Json, listed: object, schema: Json) -> ApiBody | None:
    declared = resolve(document, listed)
    content, required = declared["content"], bool(declared.get("required"))
    for kind in sorted(content, key=_preference):
        part = SchemaInliner(document).inline((content[kind] or {}).get("schema", {}))
        if media_type := _sent_as(kind, part):
            break
    else:
        if required:
            raise _Unsupported(
                f"Its body is {', '.join(content)}, which cannot be built from fields."
            )
        return None
    is_form = essence(media_type) in (FORM, MULTIPART)
    fields = _fields(media_type, part, (content[kind] or {}).get("encoding")) if is_form else {}
    is_text = is_form or is_json(media_type) or types_of(part) == ["string"]
    if is_file := (is_binary(part) and not is_json(media_type)) or not (is_text or "text/" in kind):
        _take_path(part)
    named = part.get("properties", {})
    simple = part.keys() <= {"type", "properties", "required", "description", "examples"}
    if named and simple and required and not named.keys() & schema["properties"].keys():
        schema["properties"] |= named
        schema["required"] += part.get("required", [])
        argument = None
    else:
        argument = _add_argument(schema, "body", part, declared, required)
    return ApiBody(media_type, _charset(media_type), argument, is_file, fields)


def _preference(kind: str) -> tuple[bool, ...]:
    is_form = essence(kind) in (FORM, MULTIPART)
    return "*" in kind, not is_json(kind), not is_form, not kind.startswith("text/")


def _sent_as(kind: str, part: Json) -> str | None:
    """Return the media type to send for a declared one, or None if such a body cannot be built."""
    plain, types = essence(kind), {name for it in branches(part) for name in types_of(it)}
    if is_json(kind):
        return "application/json" if "*" in plain else kind
    if plain in (FORM, MULTIPART) or is_binary(part):
        return kind
    if plain in ("*/*", "application/*"):
        return "text/plain" if plain == "*/*" and types == {"string"} else "application/json"
    has_fields = types & {"object", "array"} or any("properties" in it for it in branches(part))
    if has_fields or plain.startswith("multipart/"):
        return None
    return "text/plain" if plain == "text/*" else kind


def _charset(media_type: str) -> str:
    (header := Message())["Content-Type"] = media_type
    charset = header.get_content_charset("utf-8")
    "".encode(charset)  # raises if it is unknown
    return charset


def _fields(media_type: str, part: Json, encodings: Any) -> dict[str | None, ApiField]:
    """Return how a form's fields are sent, and change the schema of each file to take a path."""
    files: set[str | None] = set()
    for branch in list(branches(part)):
        for name, described in [
            *properties_of(branch).items(),
            (None, branch.get("additionalProperties")),
        ]:
            sent_as = (encodings or {}).get(name, {}).get("contentType", "")
            if _take_paths(described, sent_as if essence(media_type) == MULTIPART else ""):
                files.add(name)
    if files and essence(media_type) == FORM:
        raise _Unsupported("Its form has a file, but is not multipart.")
    fields = {}
    declared = (name for branch in branches(part) for name in properties_of(branch))
    for name in {*files, *declared, *(encodings or ())}:
        encoding = (encodings or {}).get(name, {})
        if any(header.get("required") for header in encoding.get("headers", {}).values()):
            raise _Unsupported(f"Its field {name} needs headers of its own.")
        styled = encoding.keys() & {"style", "explode", "allowReserved"}
        style = _style(encoding, "query") if styled else None
        fields[name] = ApiField(name in files, style, encoding.get("contentType"))
    return fields


def _take_paths(described: object, sent_as: str) -> bool:
    """Make a field take paths if it is a file or a list of files. Return whether it is."""
    if not isinstance(described, dict):
        return False
    if is_binary(described) or is_binary_as(described, sent_as):
        _take_path(described)
        return True
    found = [
        _take_paths(it, sent_as) for it in (described.get("items"), *described.get("allOf", ()))
    ]
    for keyword in ("anyOf", "oneOf"):
        choices = described.get(keyword, ())
        if files := [it for it in choices if _take_paths(it, sent_as)]:
            # Text in place of the file could not be told from a path, so it is not offered.
            del described[keyword]
            described["anyOf"] = files + [it for it in choices if it == {"type": "null"}]
            found.append(True)
    return any(found)


def _take_path(binary: Json) -> None:
    description = f"The full path of the file to send. {binary.get('description', '')}".strip()
    binary.clear()
    binary.update(type="string", format="read-path", description=description)


def _successes(document: Json, spec: Json) -> list[Json]:
    found = []
    with suppress(*_MALFORMED):
        for code, response in spec["responses"].items():
            if str(code).startswith("2"):
                found.append(resolve(document, response))
    return found


def _output(document: Json, responses: list[Json]) -> Json | None:
    with suppress(*_MALFORMED, StopIteration):
        content = responses[0]["content"]
        part = SchemaInliner(document).inline(
            next(content[k]["schema"] for k in content if is_json(k))
        )
        if part.get("type") == "object":
            return dict(part)
        return {"type": "object", "properties": {"value": part}} if "type" in part else None
    return None


def _add_argument(schema: Json, wanted: str, part: Json, declared: Json, required: bool) -> str:
    argument = _unique_name(wanted, schema["properties"])
    described = {"description": declared["description"]} if "description" in declared else {}
    schema["properties"][argument] = described | part
    if required:
        schema["required"].append(argument)
    return argument


def _unique_name(name: str, taken: Collection[str]) -> str:
    return next(it for n in count(1) if (it := name if n == 1 else f"{name}_{n}") not in taken)
