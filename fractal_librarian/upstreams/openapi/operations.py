"""Converts the operations in an OpenAPI document to tools.

An operation's parameters and body become one flat, self-contained JSON Schema. `ApiOperation`
records where each argument goes in the request, for `requests.encode`.
"""

import logging
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

from fractal_librarian.broker.schemas import resolve_reference
from fractal_librarian.journal import Json
from fractal_librarian.upstreams.client import UpstreamTool

log = logging.getLogger(__name__)
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
_METHODS = ("get", "head", "post", "put", "patch", "delete")
_RESERVED_HEADERS = re.compile(
    r"accept(-encoding)?|(proxy-)?authorization|connection|content-.*|cookie|host|te|upgrade"
    r"|transfer-encoding|(x-)?forwarded.*|x-.*method.*|x-(original|rewrite)-url"
)
_MALFORMED = (ValueError, TypeError, KeyError, AttributeError, RecursionError)


_MAX_SUBSCHEMAS = 600
_MAX_REFERENCE_DEPTH = 8
_SCHEMA_KEYWORDS = (
    "items",
    "additionalProperties",
    "not",
    "if",
    "then",
    "else",
    "contains",
    "propertyNames",
)
_SCHEMA_LIST_KEYWORDS = ("allOf", "anyOf", "oneOf", "prefixItems")
_SCHEMA_MAP_KEYWORDS = ("properties", "patternProperties")
_DROPPED = (
    "title",
    "xml",
    "externalDocs",
    "discriminator",
    "nullable",
    "example",
    "$id",
    "$schema",
)


@dataclass(frozen=True)
class ApiParameter:
    name: str
    place: str
    style: str
    explode: bool


@dataclass(frozen=True)
class ApiBody:
    media_type: str
    required: bool
    argument: str | None
    """None if the body's fields are top-level arguments, which is easier for a small model."""


@dataclass(frozen=True)
class ApiOperation:
    tool: UpstreamTool
    method: str
    path: str
    parameters: dict[str, ApiParameter]
    """By argument name."""
    body: ApiBody | None


def parse_operations(
    server: str, document: Json, configured_headers: Collection[str]
) -> dict[str, ApiOperation]:
    """Return the operations by tool name, logging and skipping any that is malformed.

    `configured_headers` are set by the operator, so they do not become arguments.
    """
    found: dict[str, ApiOperation] = {}
    for path, method, item in _path_methods(document):
        try:
            given = str(item[method].get("operationId") or f"{method} {path}")
            name = _unique_name(re.sub(r"[^\w-]+", "_", given).strip("_"), found)
            found[name] = _operation(document, name, path, method, item, configured_headers)
        except _MALFORMED as error:
            log.warning("%s: %s %s is left out: %s", server, method.upper(), path, error)
    return found


def _path_methods(document: Json) -> Iterator[tuple[str, str, Json]]:
    for path, listed in document["paths"].items():
        with suppress(ValueError):
            item = _resolve(document, listed)
            if str(path).startswith("/"):
                yield from ((path, method, item) for method in _METHODS if method in item)


def _operation(
    document: Json,
    name: str,
    path: str,
    method: str,
    item: Json,
    configured_headers: Collection[str],
) -> ApiOperation:
    spec = item[method]
    schema: Json = {"type": "object", "properties": {}, "required": []}
    parameters = {}
    for declared in _parameters(
        document, [*item.get("parameters", ()), *spec.get("parameters", ())]
    ):
        place, key = declared["in"], declared["name"]
        if place == "header" and (
            key.lower() in configured_headers or _RESERVED_HEADERS.fullmatch(key.lower())
        ):
            continue
        part = _SchemaInliner(document).inline(declared.get("schema", {"type": "string"}))
        argument = _add_argument(
            schema, key, part, declared, bool(declared.get("required")) or place == "path"
        )
        style = "json" if "content" in declared else declared.get("style", "form")
        parameters[argument] = ApiParameter(
            key, place, style, declared.get("explode", style == "form")
        )
    in_path = {parameter.name for parameter in parameters.values() if parameter.place == "path"}
    if set(re.findall(r"{(.*?)}", path)) - in_path:
        raise ValueError("its path has a parameter that it does not describe")
    body = _body(document, spec["requestBody"], schema) if "requestBody" in spec else None
    summary = str(spec.get("summary") or "").rstrip(". ")
    description = f"{summary}{'.' if summary else ''} {spec.get('description') or ''}".strip()
    tool = UpstreamTool(
        name=name,
        description=description or f"{method.upper()} {path}",
        input_schema=schema,
        output_schema=_output(document, spec),
        read_only_hint=method in ("get", "head"),
    )
    return ApiOperation(tool, method.upper(), path, parameters, body)


def _parameters(document: Json, listed: list[object]) -> list[Json]:
    """Return the parameters. An operation's parameter overrides its path's one of the same name."""
    found = {(it["in"], it["name"]): it for it in (_resolve(document, one) for one in listed)}
    return [it for it in found.values() if it["in"] in ("path", "query", "header")]


def _body(document: Json, listed: object, schema: Json) -> ApiBody | None:
    declared = _resolve(document, listed)
    content, required = declared["content"], bool(declared.get("required"))
    usable = [kind for kind in content if is_json(kind)]
    usable += [kind for kind in content if kind in (FORM, MULTIPART) or kind.startswith("text/")]
    if not usable:
        if required:
            raise ValueError("its body is not JSON, a form or text")
        return None
    part = _SchemaInliner(document).inline(content[usable[0]].get("schema", {}))
    fields = part.get("properties", {})
    simple = part.keys() <= {"type", "properties", "required", "description", "examples"}
    if fields and simple and required and not fields.keys() & schema["properties"].keys():
        schema["properties"] |= fields
        schema["required"] += part.get("required", [])
        return ApiBody(usable[0], required, None)
    return ApiBody(usable[0], required, _add_argument(schema, "body", part, declared, required))


def _output(document: Json, spec: Json) -> Json | None:
    with suppress(*_MALFORMED, StopIteration):
        success = next(it for code, it in spec["responses"].items() if str(code).startswith("2"))
        content = _resolve(document, success)["content"]
        part = _SchemaInliner(document).inline(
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


def is_json(media_type: str) -> bool:
    return media_type.partition(";")[0].endswith(("/json", "+json"))


def _resolve(document: Json, part: Any) -> Json:
    """Return a parameter, body, response or path item, following any references."""
    for _ in range(_MAX_REFERENCE_DEPTH):
        if not isinstance(part, dict):
            break
        if "$ref" not in part:
            return part
        part = resolve_reference(document, part["$ref"])
    raise ValueError("a reference leads outside the document, or nowhere")


class _SchemaInliner:
    """Inlines the references in one schema. A part that is recursive or too large is left open."""

    def __init__(self, document: Json) -> None:
        self._document = document
        self._parts_left = _MAX_SUBSCHEMAS

    def inline(self, schema: Any, trail: tuple[str, ...] = ()) -> Any:
        if not isinstance(schema, dict):
            return schema
        self._parts_left -= 1
        plain = {
            keyword: self._within(keyword, value, trail)
            for keyword, value in schema.items()
            if keyword not in (*_DROPPED, "$ref") and not str(keyword).startswith("x-")
        }
        if "$ref" in schema:
            plain = self._target(schema["$ref"], trail) | plain
        return _upgrade_keywords(schema, plain)

    def _target(self, reference: str, trail: tuple[str, ...]) -> Json:
        if not isinstance(target := resolve_reference(self._document, reference), dict):
            raise ValueError("a reference leads outside the document, or nowhere")
        if reference in trail or len(trail) >= _MAX_REFERENCE_DEPTH or self._parts_left <= 0:
            return {"type": target["type"]} if target.get("type") in ("object", "array") else {}
        return dict(self.inline(target, (*trail, reference)))

    def _within(self, keyword: str, value: Any, trail: tuple[str, ...]) -> Any:
        if keyword in _SCHEMA_LIST_KEYWORDS:
            return [self.inline(branch, trail) for branch in value]
        if keyword in _SCHEMA_MAP_KEYWORDS:
            return {str(name): self.inline(part, trail) for name, part in value.items()}
        return self.inline(value, trail) if keyword in _SCHEMA_KEYWORDS else value


def _upgrade_keywords(written: Json, plain: Json) -> Json:
    """Convert OpenAPI 3.0's keywords for null, exclusive bounds and examples to JSON Schema."""
    if written.get("nullable") and isinstance(plain.get("type"), str):
        plain["type"] = [plain["type"], "null"]
    if "example" in written:
        plain.setdefault("examples", [written["example"]])
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(plain.get(flag), bool) and plain.pop(flag) and bound in plain:
            plain[flag] = plain.pop(bound)
    if isinstance(plain.get("required"), list):
        fields = plain.get("properties", {}).items()
        read_only = {
            name for name, part in fields if isinstance(part, dict) and part.get("readOnly")
        }
        plain["required"] = [name for name in plain["required"] if name not in read_only]
    return plain
