"""Reads JSON Schemas: one-line signatures, examples, and the type of a nested argument.

A "place" is the dotted name of a nested argument, such as `options.path`. `SchemaShape` looks up
places in any schema, including an upstream's, by following references and branches.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from urllib.parse import unquote

from fractal_librarian.journal import Json
from fractal_librarian.lease.argument_rules import KEY, dotted
from fractal_librarian.lease.terms import Lease

_MAX_SIGNATURE_CHARS = 110
_TYPE_NAMES = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}

PROGRAM, ARGUMENT, COMMAND = "<program>", "<argument>", "<the command>"
"""Placeholders for the words of a suggested command."""
_FILE_NAME = "<name>"
_FULL_PATH = "/full/path"

_MAX_PLACES = 200
_MAX_DEPTH = 6
_PATTERN_SECONDS = 0.5
_ANY_TYPE = {"string", "number", "boolean", "object"}


def properties_of(schema: Json) -> dict[str, Json]:
    listed = schema.get("properties")
    if not isinstance(listed, dict):
        return {}
    return {name: part if isinstance(part, dict) else {} for name, part in listed.items()}


def types_of(schema: Json) -> list[str]:
    """Return the JSON types that the schema allows, or an empty list if it allows any."""
    if declared := schema.get("type"):
        return [declared] if isinstance(declared, str) else list(declared)
    branches = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
    found = [types_of(branch) if isinstance(branch, dict) else [] for branch in branches]
    return [name for names in found for name in names] if all(found) else []


def signature_of(name: str, schema: Json, room: int | None = None) -> str:
    """Return a one-line signature.

    `room` limits the characters of arguments; without it, every required argument is shown.
    """
    required = schema.get("required", ())
    parts = sorted(properties_of(schema).items(), key=lambda part: part[0] not in required)
    shown: list[str] = []
    for key, part in parts:
        entry = f"{key}{'' if key in required else '?'}: {_type_name(part)}"
        if room is None:
            full = key not in required and len(", ".join(shown)) > _MAX_SIGNATURE_CHARS
        else:
            full = len(", ".join([*shown, entry])) > room
        if full:
            shown.append("...")
            break
        shown.append(entry)
    return f"{name}({', '.join(shown)})"


def example_of(schema: Json, lease: Lease) -> Json:
    """Return the required arguments. Paths come from the lease, as small models copy examples."""
    required = schema.get("required", ())
    return {
        k: _sample(k, part, lease) for k, part in properties_of(schema).items() if k in required
    }


def placeholders_in(arguments: Json, schema: Json) -> dict[str, str]:
    """Return the placeholder that each argument still holds, if any.

    Only the forms that our examples use count, so other text in angle brackets is a value.
    """
    found = {}
    for name, part in properties_of(schema).items():
        given = arguments.get(name)
        values = given if isinstance(given, list) else [given]
        suspect = [v for v in values if isinstance(v, str) and ("<" in v or v == _FULL_PATH)]
        if not suspect:
            continue
        whole = {f"<{name}>"} if name in schema.get("required", ()) else set()
        whole |= {PROGRAM, ARGUMENT, COMMAND} if isinstance(given, list) else set()
        is_path = any(_type_name(p) == "path" for p in SchemaShape.of(part).of_items().parts)
        for text in suspect:
            if text in part.get("enum", ()):
                continue
            if text in whole or (is_path and text == _FULL_PATH):
                found[name] = text
            elif is_path and _FILE_NAME in text:
                found[name] = _FILE_NAME
    return found


def normalise(arguments: Json, schema: Json) -> Json:
    """Apply lossless conversions: "10" to 10, JSON text to a list, and null to omitted."""
    properties, required = properties_of(schema), schema.get("required", ())
    plain = {}
    for name, value in arguments.items():
        types = types_of(properties.get(name, {}))
        if isinstance(value, str) and types and "string" not in types:
            value = _decoded(value, types)
        if value is not None or name in required or "null" in types or not types:
            plain[name] = value
    return plain


@dataclass(frozen=True)
class SchemaShape:
    """The parts of a schema that apply to one place in a value."""

    root: Json
    parts: tuple[Json, ...]
    """Every schema that may apply here. If there is none, any value is allowed."""

    @classmethod
    def of(cls, schema: Json) -> "SchemaShape":
        return cls(schema, ())._of([schema])

    @property
    def declared(self) -> list[str]:
        return list(dict.fromkeys(name for part in self.parts for name in properties_of(part)))

    @property
    def default(self) -> object:
        return next(iter(self._all("default")), None)

    @property
    def is_map(self) -> bool:
        """Whether the schema declares no property names, so that any keys are free-form."""
        return not self._all("properties") and not self._all("patternProperties")

    def takes(self, key: str) -> bool:
        """Return whether the schema explicitly allows this undeclared key."""
        return any(schema is not False for schema in self._for_other(key))

    def fixes(self, value: str) -> bool:
        """Return whether the value is one of the schema's `const` or `enum` values."""
        listed = (values for values in self._all("enum") if isinstance(values, list))
        return value in self._all("const") or any(value in values for values in listed)

    def field(self, key: str) -> "SchemaShape":
        own = [found[key] for part in self.parts if key in (found := properties_of(part))]
        return self._of(own or self._for_other(key))

    def item(self) -> "SchemaShape":
        return self._of(self._all("items", "prefixItems", "additionalItems"))

    def of_items(self) -> "SchemaShape":
        """Return this shape together with that of its items, since one rule covers both."""
        return SchemaShape(self.root, self.parts + self.item().parts)

    def is_open(self, key: str, *, nested: bool) -> bool:
        """Return whether this undeclared key is allowed, explicitly or in a nested map."""
        return self.takes(key) or (nested and self.is_map and "object" in self._types())

    def types_at(self, place: str, *, nested: bool = False) -> set[str]:
        """Return the JSON types of a place or of its items. Empty if there is no such place."""
        found: set[str] = set()
        shape = self
        for _ in range(_MAX_DEPTH):
            types = shape._types()
            if not place:
                found |= types - {"array", "null"}
            elif shape.is_open(place.partition(".")[0], nested=nested):
                found |= _ANY_TYPE
            for key in shape.declared:
                if place == key or place.startswith(f"{key}."):
                    found |= shape.field(key).types_at(place[len(key) + 1 :], nested=True)
            if not nested or "array" not in types:
                break
            shape = shape.item()
        return found

    def _types(self) -> set[str]:
        types = {name for part in self.parts for name in types_of(part)}
        return {"number" if name == "integer" else name for name in types} or _ANY_TYPE

    def texts(self) -> dict[str, "SchemaShape"]:
        """Return the places that accept free text, keyed by their names in `[bind]`."""
        found: dict[str, SchemaShape] = {}
        places: list[tuple[str, SchemaShape, int]] = [("", self, 0)]
        for place, shape, depth in places:
            if place and shape.takes_text():
                found[place] = shape
            if depth < _MAX_DEPTH and len(places) < _MAX_PLACES:
                places += [(name, inner, depth + 1) for name, inner in shape._inner(place)]
        return found

    def _inner(self, place: str) -> Iterator[tuple[str, "SchemaShape"]]:
        types = {name for part in self.parts for name in types_of(part)}
        for key in self.declared:
            yield dotted(place, key), self.field(key)
        if "array" in types:
            yield place, self.item()
        if self.takes("") or (place and "object" in types and self.is_map):
            yield dotted(place, KEY), self._of([])
            yield dotted(place, "*"), self._of(self._for_other(""))

    def takes_text(self) -> bool:
        indirect = {"$ref", "anyOf", "oneOf", "allOf"}
        leaves = [p for p in self.parts if "type" in p or not indirect & p.keys()]
        free = [p for p in leaves if not {"enum", "const", "properties"} & p.keys()]
        return not self.parts or any("string" in (types_of(p) or ["string"]) for p in free)

    def _for_other(self, key: str) -> list[object]:
        tables = (table for table in self._all("patternProperties") if isinstance(table, dict))
        matched = [s for table in tables for p, s in table.items() if matches_pattern(p, key)]
        return matched or self._all("additionalProperties", "unevaluatedProperties")

    def _all(self, *keywords: str) -> list[object]:
        return [part[word] for part in self.parts for word in keywords if word in part]

    def _of(self, schemas: Iterable[object]) -> "SchemaShape":
        parts: dict[int, Json] = {}
        pending = list(schemas)
        for schema in pending:
            if isinstance(schema, list):
                pending += schema
            elif isinstance(schema, dict) and id(schema) not in parts:
                parts[id(schema)] = schema
                pending += [schema.get(k) for k in ("allOf", "anyOf", "oneOf", "then", "else")]
                pending.append(resolve_reference(self.root, schema.get("$ref")))
        return SchemaShape(self.root, tuple(parts.values()))


def resolve_reference(document: Json, reference: object) -> object:
    """Return the target of a `#/...` reference, or None. External references are not fetched."""
    if not isinstance(reference, str) or reference.split("/")[0] != "#":
        return None
    here: object = document
    for step in reference.split("/")[1:]:
        if isinstance(here, list):
            here = {str(index): item for index, item in enumerate(here)}
        key = unquote(step).replace("~1", "/").replace("~0", "~")
        here = here.get(key) if isinstance(here, dict) else None
    return here


def _decoded(text: str, types: list[str]) -> object:
    try:
        value = json.loads(text.lower() if text in ("True", "False") else text)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return text
    name = _TYPE_NAMES.get(type(value), "null" if value is None else "string")
    return value if name in types or (name == "integer" and "number" in types) else text


def _type_name(schema: Json) -> str:
    if str(schema.get("format")).endswith("-path"):
        return "path"
    return "|".join(dict.fromkeys(name for name in types_of(schema) if name != "null")) or "any"


def _sample(name: str, schema: Json, lease: Lease) -> object:
    for key in ("examples", "enum"):
        if isinstance(values := schema.get(key), list) and values:
            return values[0]
    if _type_name(schema) == "path":
        writable = lease.destinations + lease.workspaces
        roots = lease.roots if schema["format"] == "read-path" else writable
        # A root is a folder, so the example names a file inside it.
        inside = f"/{_FILE_NAME}" if name == "path" and schema["format"] != "read-path" else ""
        return roots[0] + inside if roots else _FULL_PATH
    samples = {"integer": 1, "number": 1, "boolean": True, "array": [], "object": {}}
    return samples.get(next(iter(types_of(schema)), ""), f"<{name}>")


def matches_pattern(pattern: str, text: str) -> bool | None:
    r"""Search text for a schema's pattern. Return None if the pattern cannot be evaluated.

    Patterns are written for JavaScript, and `re` lacks some of its syntax, such as `\p{L}`.
    """
    import regex

    try:
        return regex.search(pattern, text, timeout=_PATTERN_SECONDS) is not None
    except (regex.error, TimeoutError):
        return None
