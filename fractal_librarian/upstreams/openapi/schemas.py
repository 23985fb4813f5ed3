"""Turns the schemas in an OpenAPI document into self-contained JSON Schemas."""

import re
from collections.abc import Iterator
from typing import Any

from fractal_librarian.broker.schemas import properties_of, resolve_reference
from fractal_librarian.journal import Json

_MAX_SUBSCHEMAS = 600
_MAX_REFERENCE_DEPTH = 8
_TEXT_TYPES = re.compile(r"^(text|\*)/|[/+-](json|xml|yaml|urlencoded)$")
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
_BRANCH_KEYWORDS = ("allOf", "anyOf", "oneOf")
_SCHEMA_LIST_KEYWORDS = (*_BRANCH_KEYWORDS, "prefixItems")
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


def resolve(document: Json, part: Any) -> Json:
    """Return a parameter, body, response or path item, following any references."""
    for _ in range(_MAX_REFERENCE_DEPTH):
        if not isinstance(part, dict):
            break
        if "$ref" not in part:
            return part
        part = resolve_reference(document, part["$ref"])
    raise ValueError("a reference leads outside the document, or nowhere")


class SchemaInliner:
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
    # A request leaves out read-only fields, whichever branch declares or requires them.
    read_only = {
        name
        for part in branches(plain, ("allOf",))
        for name, field in properties_of(part).items()
        if any(branch.get("readOnly") for branch in branches(field, ("allOf",)))
    }
    for part in branches(plain):
        if isinstance(part.get("required"), list):
            part["required"] = [name for name in part["required"] if name not in read_only]
    return plain


def branches(schema: object, keywords: tuple[str, ...] = _BRANCH_KEYWORDS) -> Iterator[Json]:
    """Yield an inlined schema, and every schema that it is combined from."""
    if isinstance(schema, dict):
        yield schema
        for keyword in keywords:
            for branch in schema.get(keyword, ()):
                yield from branches(branch, keywords)


def is_binary(schema: Json) -> bool:
    """Return whether the schema stands for raw bytes, in the way of OpenAPI 3.0 or 3.1."""
    kind = str(schema.get("contentMediaType", "text/plain"))
    raw = "contentEncoding" not in schema and not (kind.startswith("text/") or is_json(kind))
    return raw or schema.get("format") == "binary"


def is_binary_as(schema: Json, media_types: str) -> bool:
    """Return whether a schema that says nothing of its content is raw bytes by its media types."""
    is_plain = schema.keys() <= {"type", "description"} and schema.get("type", "string") == "string"
    kinds = [essence(kind) for kind in media_types.split(",")]
    return is_plain and not any(not kind or _TEXT_TYPES.search(kind) for kind in kinds)


def is_json(media_type: str) -> bool:
    return essence(media_type).endswith(("/json", "+json"))


def essence(media_type: str) -> str:
    """Return a media type without its parameters."""
    return media_type.partition(";")[0].strip().lower()
