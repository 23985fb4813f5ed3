"""The JSON Schema of one call, to which a server can hold a model that does not call by itself.

The model still chooses the call. The schema offers every capability that the model has been told
about, each with its own arguments, and `discover` for the rest.
"""

import re

from fractal_librarian.broker.briefing import fitting, roots_for
from fractal_librarian.broker.catalogue import Catalogue
from fractal_librarian.broker.replies import BrokerReply
from fractal_librarian.broker.requests import OPERATION_TOOLS
from fractal_librarian.broker.schemas import properties_of
from fractal_librarian.journal import Json, to_json
from fractal_librarian.lease.facts import Operation
from fractal_librarian.lease.terms import Access, Lease

_MOST_MENTIONED = 20
_MOST_ROOTS = 10
_ANY_OBJECT = {"type": "object", "additionalProperties": True}
_PATH_FORMATS = {f"{access}-path": access for access in Access}
_NEEDLESS = {"mission.complete": {"receipts"}, Operation.DISCOVER: {"limit"}}
"""Optional arguments that a small model would only make up."""


class CallSchema:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._mentioned: list[str] = []

    def learn_from(self, reply: BrokerReply) -> None:
        """Offer the capabilities that this reply names."""
        names = [
            *(m["name"] for m in reply.found_matches()),
            *([reply.step.name] if reply.step else []),
            *re.findall(r"\b\w+(?:\.[\w-]+)+", " ".join((reply.next, *reply.notes))),
        ]
        known = [name for name in names if "." in name]
        self._mentioned = list(dict.fromkeys([*known, *self._mentioned]))[:_MOST_MENTIONED]

    def build(self, lease: Lease, without: str = "") -> Json:
        """Return the schema. `without` names a capability that the model keeps repeating."""
        catalogue = self._catalogue.under(lease)
        mentioned = map(catalogue.get, filter(lease.offers, ["mentor.ask", *self._mentioned]))
        offered = {c.name: c.input_schema for c in (*fitting(catalogue, lease), *mentioned) if c}
        offered[Operation.DISCOVER] = OPERATION_TOOLS[Operation.DISCOVER].schema
        calls = [
            _closed({"name": {"const": name}, "arguments": _arguments(name, schema, lease)})
            for name, schema in offered.items()
            if name != without
        ]
        return {"anyOf": calls}


def _closed(properties: Json, required: list[str] | None = None) -> Json:
    needed = list(properties) if required is None else required
    shape = {"type": "object", "properties": properties, "required": needed}
    return shape | {"additionalProperties": False}


def _arguments(name: str, schema: Json, lease: Lease) -> Json:
    properties = properties_of(schema)
    if '"$ref"' in to_json(schema) or (not properties and "properties" not in schema):
        return _ANY_OBJECT
    left_out = _NEEDLESS.get(name, ())
    kept = {
        key: _simplified(part, lease) for key, part in properties.items() if key not in left_out
    }
    return _closed(kept, [key for key in schema.get("required", ()) if key in kept])


def _simplified(schema: Json, lease: Lease) -> Json:
    """Keep types and choices. Servers refuse some other keywords, and the broker checks them."""
    if access := _PATH_FORMATS.get(str(schema.get("format"))):
        return {"type": "string", **_inside(roots_for(lease, access))}
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        return {"anyOf": [_simplified(b, lease) for b in branches if isinstance(b, dict)]}
    kept: Json = {key: schema[key] for key in ("type", "enum", "const") if key in schema}
    if isinstance(items := schema.get("items"), dict):
        kept["items"] = _simplified(items, lease)
    return kept | _ANY_OBJECT if kept.get("type") == "object" else kept


def _inside(roots: tuple[str, ...]) -> Json:
    """Return a pattern for paths under these roots, if they are few and need no JSON escapes."""
    if not 0 < len(roots) <= _MOST_ROOTS or any(to_json(r) != f'"{r}"' for r in roots):
        return {}
    escaped = (re.sub(r"[][.^$*+?(){}|]", r"\\\g<0>", root.rstrip("/")) for root in roots)
    return {"pattern": rf'^({"|".join(escaped)})(/[^"\\\x00-\x1f]*)?$'}
