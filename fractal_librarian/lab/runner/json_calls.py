"""Asks a model for each call as plain JSON, for models that only describe their tool calls.

The model is shown no tools. Its earlier calls are shown in the form that it must write, which is
also the form in every `next`. Where the server can, it holds the answer to a JSON Schema.

The model still chooses the call. The schema offers every capability that the model has been told
about, each with its own arguments, and `discover` for the rest.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from fractal_librarian.base.text import valid_text
from fractal_librarian.broker.briefing import fitting, roots_for
from fractal_librarian.broker.catalogue import Catalogue
from fractal_librarian.broker.requests import OPERATION_TOOLS
from fractal_librarian.broker.schemas import properties_of
from fractal_librarian.journal import Json, to_json
from fractal_librarian.lab.model import (
    Completion,
    ConstrainableModel,
    Message,
    Model,
    ModelToolCall,
)
from fractal_librarian.lab.runner.text_calls import with_text_calls
from fractal_librarian.lease.facts import Operation
from fractal_librarian.lease.terms import Access, Lease

_FORMAT = 'Answer with one call in each turn, as JSON: {"name": ..., "arguments": {...}}'
_CHARACTER = r'[^"\\\x00-\x1f]'
_WORDS = f"{_CHARACTER}{{1,200}}"
_DRAFT = {
    "seen": {"type": "string", "pattern": f"^I now know that {_WORDS}$"},
    "plan": {"type": "string", "pattern": f"^Next I will {_WORDS}$"},
}
"""Comes before the call. Given no opening words, a small model recounts its last call instead."""
_DOTTED = re.compile(r"[\w-]+(?:\.[\w-]+)+")
_SPELLED_OUT = "invoke {"
_SMALL_MODEL = 3_500_000_000
_MOST_NAMED = 30
_MOST_ROOTS = 10
_ANY_OBJECT = {"type": "object", "additionalProperties": True}
_PATH_FORMATS = {f"{access}-path": access for access in Access}
_NEEDLESS = {"mission.complete": ["receipts"], Operation.DISCOVER: ["limit"]}
"""Optional arguments that a small model makes up. Each is offered once a reply asks for it."""


@dataclass(frozen=True)
class JsonCalls:
    model: Model
    catalogue: Catalogue

    @property
    def enforced(self) -> bool:
        """Whether the model's server holds answers to a schema."""
        return isinstance(self.model, ConstrainableModel) and self.model.obeys_schemas

    @property
    def suits_the_model(self) -> bool:
        """Whether the model is so small that it does better this way from its first turn."""
        count = self.model.parameter_count if isinstance(self.model, ConstrainableModel) else None
        return count is not None and count < _SMALL_MODEL

    def ask(self, messages: Sequence[Message], lease: Lease, without: str = "") -> Completion:
        """Run one turn. `without` names a capability that the model keeps repeating."""
        shown = _as_text(messages)
        if isinstance(self.model, ConstrainableModel) and self.enforced:
            answer = self.model.complete(shown, schema=self._schema(messages, lease, without))
        else:
            answer = self.model.complete(shown)
        if (parsed := with_text_calls(answer.message)) is None:
            return answer
        written = _decoded_object(answer.message.text)
        draft = "\n".join(str(written[key]) for key in _DRAFT if key in written) or parsed.text
        calls = tuple(map(_wrapped, parsed.calls))
        return replace(answer, message=Message("assistant", draft, calls))

    def _schema(self, messages: Sequence[Message], lease: Lease, without: str) -> Json:
        catalogue = self.catalogue.under(lease)
        told = " ".join(m.text for m in reversed(messages) if m.role != "assistant")
        named = map(catalogue.get, filter(lease.offers, dict.fromkeys(_DOTTED.findall(told))))
        recent = islice(filter(None, named), _MOST_NAMED)
        offered = {c.name: c.input_schema for c in (*fitting(catalogue, lease), *recent)}
        offered[Operation.DISCOVER] = OPERATION_TOOLS[Operation.DISCOVER].schema
        last = messages[-1].text
        # A model that drafts a step of its own does not follow the call that it was given.
        draft = {} if _SPELLED_OUT in last else _DRAFT

        def call(name: str) -> Json:
            arguments = _arguments(name, offered[name], lease, last)
            return _closed(draft | {"name": {"const": name}, "arguments": arguments})

        return {"anyOf": [call(name) for name in offered if name != without]}


def called_name(call: ModelToolCall) -> str:
    return str(_unwrapped(call)["name"])


def _wrapped(call: ModelToolCall) -> ModelToolCall:
    """Turn the call of a capability into the invoke that it stands for."""
    if call.name in tuple(Operation):
        return call
    return ModelToolCall(call.id, Operation.INVOKE, to_json(_unwrapped(call)))


def _unwrapped(call: ModelToolCall) -> Json:
    sent = _decoded_object(call.arguments)
    if call.name == Operation.INVOKE and "name" in sent:
        return sent
    # Arguments that are not an object go as they came, for the broker to explain.
    arguments = sent if sent or call.arguments == "{}" else call.arguments
    return {"name": call.name, "arguments": arguments}


def _decoded_object(text: str) -> Json:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), dict):
            return value
    return {}


def _as_text(messages: Sequence[Message]) -> list[Message]:
    """Return the conversation without tool messages, and without prose for the model to imitate."""
    system, first, *rest = messages
    shown = [system, Message("user", f"{_FORMAT}\n{first.text}")]
    for message in rest:
        if message.calls:
            lines = message.text.strip().splitlines()
            plan = dict(zip(_DRAFT, lines, strict=True)) if len(lines) == len(_DRAFT) else {}
            written = (json.dumps(plan | _unwrapped(c), ensure_ascii=False) for c in message.calls)
            shown.append(Message("assistant", valid_text("\n".join(written))))
        elif message.role == "assistant":
            continue
        elif shown[-1].role == "user":  # Some chat templates need the roles to alternate.
            shown[-1] = Message("user", f"{shown[-1].text}\n{message.text}")
        else:
            shown.append(Message("user", message.text))
    return shown


def _closed(properties: Json, required: list[str] | None = None) -> Json:
    needed = list(properties) if required is None else required
    shape = {"type": "object", "properties": properties, "required": needed}
    return shape | {"additionalProperties": False}


def _arguments(name: str, schema: Json, lease: Lease, asked: str) -> Json:
    properties = properties_of(schema)
    if '"$ref"' in to_json(schema) or (not properties and "properties" not in schema):
        return _ANY_OBJECT
    left_out = {word for word in _NEEDLESS.get(name, ()) if word not in asked}
    kept = {
        key: _simplified(part, lease, key)
        for key, part in properties.items()
        if key not in left_out
    }
    return _closed(kept, [key for key in schema.get("required", ()) if key in kept])


def _simplified(schema: Json, lease: Lease, name: str) -> Json:
    """Keep types and choices. Servers refuse some other keywords, and the broker checks them."""
    if access := _PATH_FORMATS.get(str(schema.get("format"))):
        # A model that may stop at the root writes "answer.txt" to the folder itself.
        needs_name = name == "path" and access is not Access.READ
        return {"type": "string", **_inside(roots_for(lease, access), needs_name=needs_name)}
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        return {"anyOf": [_simplified(b, lease, name) for b in branches if isinstance(b, dict)]}
    kept: Json = {key: schema[key] for key in ("type", "enum", "const") if key in schema}
    if isinstance(items := schema.get("items"), dict):
        kept["items"] = _simplified(items, lease, name)
    return kept | _ANY_OBJECT if kept.get("type") == "object" else kept


def _inside(roots: tuple[str, ...], *, needs_name: bool) -> Json:
    """Return a pattern for paths under these roots, if they are few and need no JSON escapes."""
    if not 0 < len(roots) <= _MOST_ROOTS or any(to_json(r) != f'"{r}"' for r in roots):
        return {}
    escaped = (re.sub(r"[][.^$*+?(){}|]", r"\\\g<0>", root.rstrip("/")) for root in roots)
    rest = f"/{_CHARACTER}+" if needs_name else f"(/{_CHARACTER}*)?"
    return {"pattern": f"^({'|'.join(escaped)}){rest}$"}
