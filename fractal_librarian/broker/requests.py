"""The three permanent operations as tools. Every word here is paid for on every turn.

Errors that teach: what was wrong, and the nearest thing that would be right.

Parses what an agent sent to one of the three operations.
"""

import difflib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

from fractal_librarian.broker.replies import Invalid
from fractal_librarian.broker.schemas import normalise, properties_of
from fractal_librarian.journal import Json, to_json
from fractal_librarian.lease.facts import Operation


@dataclass(frozen=True)
class Tool:
    description: str
    properties: Json
    required: tuple[str, ...]

    @property
    def schema(self) -> Json:
        return {"type": "object", "properties": self.properties, "required": list(self.required)}


SURFACE = {
    Operation.DISCOVER: Tool(
        "Find a capability for a task, such as files, photos, mission status or your mentor.",
        {"query": {"type": "string"}, "limit": {"type": "integer"}},
        ("query",),
    ),
    Operation.INSPECT: Tool(
        "Get a capability's exact arguments. Do this before you first invoke it.",
        {"name": {"type": "string"}},
        ("name",),
    ),
    Operation.INVOKE: Tool(
        "Run a capability under your mission's lease. Then do what the reply's next says.",
        # Said outright, since a server that enforces schemas may otherwise allow only `{}`.
        {"name": {"type": "string"}, "arguments": {"type": "object", "additionalProperties": True}},
        ("name", "arguments"),
    ),
}


_MOST_FAULTS = 5


def wrong_arguments(arguments: Json, schema: Json, faults: Sequence[str] = ()) -> Invalid:
    """Words the unknown and missing names, followed by the caller's other `faults`."""
    declared = list(properties_of(schema))
    missing = [name for name in schema.get("required", ()) if name not in arguments]
    unknown = [name for name in arguments if name not in declared][:_MOST_FAULTS]
    free = [name for name in declared if name not in arguments]
    meant = {name: _meant(name, free, missing if len(unknown) == 1 else []) for name in unknown}
    said = [
        f"There is no argument {name[:60]!r}" + (f"; use {real!r}" if real else "")
        for name, real in meant.items()
    ]
    said += [f"{name!r} is required" for name in missing if name not in meant.values()]
    said += [fault[:300] for fault in faults if fault][:_MOST_FAULTS]
    return Invalid(
        "wrong_arguments",
        ". ".join(said) + ".",
        "Invoke it again with the arguments in error.contract.",
        **({"suggestions": hints} if (hints := {k: v for k, v in meant.items() if v}) else {}),
    )


def unknown_name(name: str, suggestions: Sequence[str]) -> Invalid:
    advice = "Use discover with a few words for what you need."
    if suggestions:
        advice = f"Inspect {suggestions[0]} if you meant it, or use discover."
    message = f"There is no capability {name[:100]!r}."
    return Invalid("unknown_name", message, advice, suggestions=list(suggestions))


def _meant(guess: str, free: Sequence[str], missing: Sequence[str]) -> str | None:
    word = guess[:60].lower()
    overlapping = [name for name in free if name.lower() in word or word in name.lower()]
    close = overlapping or difflib.get_close_matches(word, free, 1, 0.6)
    return next(iter(close or (missing if len(missing) == 1 else ())), None)


Sent = bytes | Json
"""A request's body, or the arguments of a tool call that a face has parsed already."""

DEEPEST = 32
MOST_MATCHES = 20

_FORMS = {
    Operation.DISCOVER: '{"query": "a few words"}',
    Operation.INSPECT: '{"name": "capability.name"}',
    Operation.INVOKE: '{"name": "capability.name", "arguments": {...}}',
}


def read_discover(sent: Sent) -> tuple[str, int]:
    fields = _fields(Operation.DISCOVER, sent)
    limit = fields.get("limit", 5)
    if type(limit) is not int or limit < 1:
        raise _misshapen(Operation.DISCOVER, f"limit must be a number from 1 to {MOST_MATCHES}.")
    return _text(Operation.DISCOVER, fields, "query"), min(limit, MOST_MATCHES)


def read_inspect(sent: Sent) -> str:
    return _text(Operation.INSPECT, _fields(Operation.INSPECT, sent), "name")


def read_invoke(sent: Sent) -> tuple[str, Json]:
    fields = as_object(sent, Operation.INVOKE)
    name = _text(Operation.INVOKE, fields, "name")
    given = fields.get("arguments")
    arguments = {} if given in (None, "") else as_object(given, Operation.INVOKE, "arguments")
    if stray := {key: fields[key] for key in fields if key not in ("name", "arguments")}:
        inner = next(iter(stray.values())) if len(stray) == 1 else None
        nested = {**arguments, **(inner if isinstance(inner, dict) else stray)}
        right = to_json({"name": name, "arguments": nested})
        form = right if len(right) < 400 else _FORMS[Operation.INVOKE]
        message = f"{', '.join(stray)[:100]} must stand inside arguments."
        raise Invalid("wrong_nesting", message, f"Send: {form}")
    return name, arguments


def unwrap(name: str, arguments: Json, declared: Json) -> Json:
    """Undo an envelope that was copied into its own arguments. The outer name alone decides."""
    doubled = "arguments" in arguments and arguments.keys() <= {"name", "arguments"}
    if doubled and "arguments" not in declared and arguments.get("name", name) == name:
        return as_object(arguments["arguments"], Operation.INVOKE, "arguments")
    return arguments


def as_recorded(sent: Sent) -> Json:
    """What the journal keeps of a request that could not be read."""
    if isinstance(sent, bytes):
        return {"sent": sent[:20_000].decode(errors="replace")}
    try:
        return {"sent": json.dumps(sent)[:20_000]}
    except RecursionError:
        return {"sent": "(nested too deeply)"}


def as_object(sent: object, operation: Operation, what: str = "The request") -> Json:
    try:
        value = json.loads(sent) if isinstance(sent, bytes | str) else sent
    except json.JSONDecodeError as error:
        near = error.doc[max(error.pos - 20, 0) : error.pos + 20]
        place = f"line {error.lineno}, column {error.colno}"
        _malformed(f"{what} is not valid JSON: {error.msg} at {place}, near {near!r}.")
    except (ValueError, RecursionError):
        _malformed(f"{what} is not valid JSON: it is not UTF-8, or is nested too deeply.")
    if not isinstance(value, dict):
        raise _misshapen(operation, f"{what} must be a JSON object.")
    _check_plain(value, DEEPEST)
    return value


def _check_plain(value: object, depth: int) -> None:
    if isinstance(value, dict | list):
        if not depth:
            _malformed(f"The JSON is nested more than {DEEPEST} deep.")
        for item in value.values() if isinstance(value, dict) else value:
            if not isinstance(item, str):
                _check_plain(item, depth - 1)
    elif isinstance(value, float) and not math.isfinite(value):
        _malformed("JSON has no NaN or Infinity.")


def _fields(operation: Operation, sent: Sent) -> Json:
    schema = SURFACE[operation].schema
    fields = normalise(as_object(sent, operation), schema)
    if fields.keys() - schema["properties"].keys():
        raise _misshapen(operation, str(wrong_arguments(fields, schema)))
    return fields


def _text(operation: Operation, fields: Json, key: str) -> str:
    value = fields.get(key)
    if not isinstance(value, str) or not value.strip():
        raise _misshapen(operation, f"{key} is required, as a string.")
    return value.strip()


def _misshapen(operation: Operation, message: str) -> Invalid:
    return Invalid("wrong_request", message, f"Send: {_FORMS[operation]}")


def _malformed(message: str) -> NoReturn:
    advice = "Make the call smaller: one step, short values, no quotes inside quotes."
    raise Invalid("malformed_json", message, advice)
