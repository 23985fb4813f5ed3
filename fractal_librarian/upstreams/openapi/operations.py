"""Turns an OpenAPI document's schemas into JSON Schemas that stand alone.

Reads an OpenAPI document's operations as tools, and remembers where each argument goes.
"""

import logging
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

from fractal_librarian.broker.schemas import pointed_at
from fractal_librarian.journal import Json
from fractal_librarian.upstreams.link import Tool

_MOST_PARTS = 600
_DEEPEST = 8
_ONE = ("items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames")
_MANY = ("allOf", "anyOf", "oneOf", "prefixItems")
_NAMED = ("properties", "patternProperties")
_NOISE = ("title", "xml", "externalDocs", "discriminator", "nullable", "example", "$id", "$schema")


def followed(document: Json, part: Any) -> Json:
    """A parameter, body, response or path item, which may be a reference to one."""
    for _ in range(_DEEPEST):
        if not isinstance(part, dict):
            break
        if "$ref" not in part:
            return part
        part = pointed_at(document, part["$ref"])
    raise ValueError("a reference leads outside the document, or nowhere")


class Inliner:
    """For one schema. Where it recurs, or grows too large, any value may stand."""

    def __init__(self, document: Json) -> None:
        self._document = document
        self._parts_left = _MOST_PARTS

    def inline(self, schema: Any, trail: tuple[str, ...] = ()) -> Any:
        if not isinstance(schema, dict):
            return schema
        self._parts_left -= 1
        plain = {
            word: self._within(word, value, trail)
            for word, value in schema.items()
            if word not in (*_NOISE, "$ref") and not str(word).startswith("x-")
        }
        if "$ref" in schema:
            plain = self._target(schema["$ref"], trail) | plain
        return _modernised(schema, plain)

    def _target(self, reference: str, trail: tuple[str, ...]) -> Json:
        if not isinstance(target := pointed_at(self._document, reference), dict):
            raise ValueError("a reference leads outside the document, or nowhere")
        if reference in trail or len(trail) >= _DEEPEST or self._parts_left <= 0:
            return {"type": target["type"]} if target.get("type") in ("object", "array") else {}
        return dict(self.inline(target, (*trail, reference)))

    def _within(self, word: str, value: Any, trail: tuple[str, ...]) -> Any:
        if word in _MANY:
            return [self.inline(branch, trail) for branch in value]
        if word in _NAMED:
            return {str(name): self.inline(part, trail) for name, part in value.items()}
        return self.inline(value, trail) if word in _ONE else value


def _modernised(written: Json, plain: Json) -> Json:
    """OpenAPI 3.0 has its own words for null, open bounds and examples."""
    if written.get("nullable") and isinstance(plain.get("type"), str):
        plain["type"] = [plain["type"], "null"]
    if "example" in written:
        plain.setdefault("examples", [written["example"]])
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(plain.get(flag), bool) and plain.pop(flag) and bound in plain:
            plain[flag] = plain.pop(bound)
    if isinstance(plain.get("required"), list):
        fields = plain.get("properties", {}).items()
        theirs = {name for name, part in fields if isinstance(part, dict) and part.get("readOnly")}
        plain["required"] = [name for name in plain["required"] if name not in theirs]
    return plain


log = logging.getLogger(__name__)

FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"

_METHODS = ("get", "head", "post", "put", "patch", "delete")
_NOT_THE_AGENTS = re.compile(
    r"accept(-encoding)?|(proxy-)?authorization|connection|content-.*|cookie|host|te|upgrade"
    r"|transfer-encoding|(x-)?forwarded.*|x-.*method.*|x-(original|rewrite)-url"
)
_MALFORMED = (ValueError, TypeError, KeyError, AttributeError, RecursionError)


@dataclass(frozen=True)
class Parameter:
    name: str
    place: str
    style: str
    explode: bool


@dataclass(frozen=True)
class Body:
    media_type: str
    required: bool
    argument: str | None
    """None when its fields stand beside the parameters, which is easier for a small model."""


@dataclass(frozen=True)
class Operation:
    tool: Tool
    method: str
    path: str
    parameters: dict[str, Parameter]
    """By argument name."""
    body: Body | None


def operations_of(server: str, document: Json, ours: Collection[str]) -> dict[str, Operation]:
    """`ours` are the headers that the operator sets. A malformed operation is left out alone."""
    found: dict[str, Operation] = {}
    for path, method, item in _listed(document):
        try:
            given = str(item[method].get("operationId") or f"{method} {path}")
            name = _unused(re.sub(r"[^\w-]+", "_", given).strip("_"), found)
            found[name] = _operation(document, name, path, method, item, ours)
        except _MALFORMED as error:
            log.warning("%s: %s %s is left out: %s", server, method.upper(), path, error)
    return found


def _listed(document: Json) -> Iterator[tuple[str, str, Json]]:
    for path, listed in document["paths"].items():
        with suppress(ValueError):
            item = followed(document, listed)
            if str(path).startswith("/"):
                yield from ((path, method, item) for method in _METHODS if method in item)


def _operation(
    document: Json, name: str, path: str, method: str, item: Json, ours: Collection[str]
) -> Operation:
    spec = item[method]
    schema: Json = {"type": "object", "properties": {}, "required": []}
    parameters = {}
    for said in _parameters(document, [*item.get("parameters", ()), *spec.get("parameters", ())]):
        place, key = said["in"], said["name"]
        if place == "header" and (key.lower() in ours or _NOT_THE_AGENTS.fullmatch(key.lower())):
            continue
        part = Inliner(document).inline(said.get("schema", {"type": "string"}))
        argument = _add(schema, key, part, said, bool(said.get("required")) or place == "path")
        style = "json" if "content" in said else said.get("style", "form")
        parameters[argument] = Parameter(key, place, style, said.get("explode", style == "form"))
    in_path = {parameter.name for parameter in parameters.values() if parameter.place == "path"}
    if set(re.findall(r"{(.*?)}", path)) - in_path:
        raise ValueError("its path has a parameter that it does not describe")
    body = _body(document, spec["requestBody"], schema) if "requestBody" in spec else None
    summary = str(spec.get("summary") or "").rstrip(". ")
    prose = f"{summary}{'.' if summary else ''} {spec.get('description') or ''}".strip()
    tool = Tool(
        name=name,
        description=prose or f"{method.upper()} {path}",
        input_schema=schema,
        output_schema=_output(document, spec),
        read_only_hint=method in ("get", "head"),
    )
    return Operation(tool, method.upper(), path, parameters, body)


def _parameters(document: Json, listed: list[object]) -> list[Json]:
    """An operation's own parameter replaces its path's."""
    found = {(it["in"], it["name"]): it for it in (followed(document, one) for one in listed)}
    return [it for it in found.values() if it["in"] in ("path", "query", "header")]


def _body(document: Json, listed: object, schema: Json) -> Body | None:
    said = followed(document, listed)
    content, required = said["content"], bool(said.get("required"))
    usable = [kind for kind in content if is_json(kind)]
    usable += [kind for kind in content if kind in (FORM, MULTIPART) or kind.startswith("text/")]
    if not usable:
        if required:
            raise ValueError("its body is not JSON, a form or text")
        return None
    part = Inliner(document).inline(content[usable[0]].get("schema", {}))
    fields = part.get("properties", {})
    simple = part.keys() <= {"type", "properties", "required", "description", "examples"}
    if fields and simple and required and not fields.keys() & schema["properties"].keys():
        schema["properties"] |= fields
        schema["required"] += part.get("required", [])
        return Body(usable[0], required, None)
    return Body(usable[0], required, _add(schema, "body", part, said, required))


def _output(document: Json, spec: Json) -> Json | None:
    with suppress(*_MALFORMED, StopIteration):
        good = next(it for code, it in spec["responses"].items() if str(code).startswith("2"))
        content = followed(document, good)["content"]
        part = Inliner(document).inline(next(content[k]["schema"] for k in content if is_json(k)))
        if part.get("type") == "object":
            return dict(part)
        return {"type": "object", "properties": {"value": part}} if "type" in part else None
    return None


def _add(schema: Json, wanted: str, part: Json, said: Json, required: bool) -> str:
    argument = _unused(wanted, schema["properties"])
    described = {"description": said["description"]} if "description" in said else {}
    schema["properties"][argument] = described | part
    if required:
        schema["required"].append(argument)
    return argument


def _unused(name: str, taken: Collection[str]) -> str:
    return next(it for n in count(1) if (it := name if n == 1 else f"{name}_{n}") not in taken)


def is_json(media_type: str) -> bool:
    return media_type.partition(";")[0].endswith(("/json", "+json"))
