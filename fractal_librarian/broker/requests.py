"""Parses the requests that agents send, and defines the three operations as tools.

Each error says what was wrong and shows the closest valid request. The tool descriptions are
short because a model reads them on every turn.
"""

import difflib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

from fractal_librarian.broker.replies import Invalid
from fractal_librarian.broker.schemas import normalise, placeholders_in, properties_of
from fractal_librarian.journal import Json, to_json
from fractal_librarian.lease.facts import Operation

_MAX_ERRORS = 5

RawRequest = bytes | Json
"""A request body, or the already parsed arguments of a tool call."""

MAX_DEPTH = 32
MAX_MATCHES = 20

_EXAMPLE_QUERY = "a few words"
_FORMS = {
    Operation.DISCOVER: f'{{"query": "{_EXAMPLE_QUERY}"}}',
    Operation.INSPECT: '{"name": "capability.name"}',
    Operation.INVOKE: '{"name": "capability.name", "arguments": {...}}',
}


@dataclass(frozen=True)
class OperationTool:
    description: str
    properties: Json
    required: tuple[str, ...]

    @property
    def schema(self) -> Json:
        return {"type": "object", "properties": self.properties, "required": list(self.required)}


OPERATION_TOOLS = {
    Operation.DISCOVER: OperationTool(
        "Find a capability for a task, such as files, photos, mission status or your mentor.",
        {"query": {"type": "string"}, "limit": {"type": "integer"}},
        ("query",),
    ),
    Operation.INSPECT: OperationTool(
        "Get a capability's exact arguments, if you have not been shown them.",
        {"name": {"type": "string"}},
        ("name",),
    ),
    Operation.INVOKE: OperationTool(
        "Run a capability under your mission's lease. Then do what the reply's next says.",
        # Without additionalProperties, a server that enforces schemas may allow only `{}`.
        {"name": {"type": "string"}, "arguments": {"type": "object", "additionalProperties": True}},
        ("name",),
    ),
}


def wrong_arguments(arguments: Json, schema: Json, faults: Sequence[str] = ()) -> Invalid:
    """Return an error that lists unknown and missing arguments, then the given `faults`."""
    declared = list(properties_of(schema))
    missing = [name for name in schema.get("required", ()) if name not in arguments]
    unknown = [name for name in arguments if name not in declared][:_MAX_ERRORS]
    unused = [name for name in declared if name not in arguments]
    closest = {
        name: _closest_argument(name, unused, missing if len(unknown) == 1 else [])
        for name in unknown
    }
    messages = [
        f"There is no argument {name[:60]!r}" + (f"; use {real!r}" if real else "")
        for name, real in closest.items()
    ]
    messages += [f"{name!r} is required" for name in missing if name not in closest.values()]
    messages += [fault[:300] for fault in faults if fault][:_MAX_ERRORS]
    return Invalid(
        "wrong_arguments",
        ". ".join(messages) + ".",
        "Invoke it again with the arguments in error.contract.",
        **({"suggestions": hints} if (hints := {k: v for k, v in closest.items() if v}) else {}),
    )


def unknown_name(name: str, suggestions: Sequence[str]) -> Invalid:
    advice = "Use discover with a few words for what you need."
    if suggestions:
        advice = f"Inspect {suggestions[0]} if you meant it, or use discover."
    message = f"There is no capability {name[:100]!r}."
    return Invalid("unknown_name", message, advice, suggestions=list(suggestions))


def parse_discover(raw: RawRequest) -> tuple[str, int]:
    fields = _fields(Operation.DISCOVER, raw)
    limit = fields.get("limit", 5)
    if type(limit) is not int or limit < 1:
        raise _wrong_request(Operation.DISCOVER, f"limit must be a number from 1 to {MAX_MATCHES}.")
    if (query := _text(Operation.DISCOVER, fields, "query")) == _EXAMPLE_QUERY:
        message = f"'query' has no value: {query!r} is a placeholder."
        raise Invalid(
            "placeholder", message, "Say in query what you need to do.", missing=["query"]
        )
    return query, min(limit, MAX_MATCHES)


def parse_inspect(raw: RawRequest) -> str:
    return _text(Operation.INSPECT, _fields(Operation.INSPECT, raw), "name")


def parse_invoke(raw: RawRequest) -> tuple[str, Json]:
    fields = as_object(raw, Operation.INVOKE)
    name = _text(Operation.INVOKE, fields, "name")
    given = fields.get("arguments")
    arguments = {} if given in (None, "") else as_object(given, Operation.INVOKE, "arguments")
    if stray := {key: fields[key] for key in fields if key not in ("name", "arguments")}:
        inner = next(iter(stray.values())) if len(stray) == 1 else None
        nested = {**arguments, **(inner if isinstance(inner, dict) else stray)}
        right = to_json({"name": name, "arguments": nested})
        form = right if len(right) < 400 else _FORMS[Operation.INVOKE]
        message = f"{', '.join(stray)[:100]} must be inside arguments."
        raise Invalid("wrong_nesting", message, f"Send: {form}")
    return name, arguments


def reject_placeholders(arguments: Json, schema: Json) -> None:
    """Raise Invalid if an argument still holds a placeholder from one of our examples."""
    if left := placeholders_in(arguments, schema):
        messages = (
            f"{name!r} has no value: {text} is a placeholder." for name, text in left.items()
        )
        advice = f"Invoke it again with your own value for {', '.join(left)}."
        raise Invalid("placeholder", " ".join(messages), advice, missing=list(left))


def unparsed_body(raw: RawRequest) -> Json:
    """Return the body to record for a request that could not be parsed."""
    if isinstance(raw, bytes):
        return {"sent": raw[:20_000].decode(errors="replace")}
    try:
        return {"sent": json.dumps(raw)[:20_000]}
    except RecursionError:
        return {"sent": "(nested too deeply)"}


def as_object(raw: object, operation: Operation, what: str = "The request") -> Json:
    try:
        value = json.loads(raw) if isinstance(raw, bytes | str) else raw
    except json.JSONDecodeError as error:
        near = error.doc[max(error.pos - 20, 0) : error.pos + 20]
        place = f"line {error.lineno}, column {error.colno}"
        _malformed(f"{what} is not valid JSON: {error.msg} at {place}, near {near!r}.")
    except (ValueError, RecursionError):
        _malformed(f"{what} is not valid JSON: it is not UTF-8, or is nested too deeply.")
    if not isinstance(value, dict):
        raise _wrong_request(operation, f"{what} must be a JSON object.")
    _check_depth_and_numbers(value, MAX_DEPTH)
    return value


def _closest_argument(guess: str, unused: Sequence[str], missing: Sequence[str]) -> str | None:
    word = guess[:60].lower()
    overlapping = [name for name in unused if name.lower() in word or word in name.lower()]
    close = overlapping or difflib.get_close_matches(word, unused, 1, 0.6)
    return next(iter(close or (missing if len(missing) == 1 else ())), None)


def _check_depth_and_numbers(value: object, depth: int) -> None:
    if isinstance(value, dict | list):
        if not depth:
            _malformed(f"The JSON is nested more than {MAX_DEPTH} deep.")
        for item in value.values() if isinstance(value, dict) else value:
            if not isinstance(item, str):
                _check_depth_and_numbers(item, depth - 1)
    elif isinstance(value, float) and not math.isfinite(value):
        _malformed("JSON has no NaN or Infinity.")


def _fields(operation: Operation, raw: RawRequest) -> Json:
    schema = OPERATION_TOOLS[operation].schema
    fields = normalise(as_object(raw, operation), schema)
    if fields.keys() - schema["properties"].keys():
        raise _wrong_request(operation, str(wrong_arguments(fields, schema)))
    return fields


def _text(operation: Operation, fields: Json, key: str) -> str:
    value = fields.get(key)
    if not isinstance(value, str) or not value.strip():
        raise _wrong_request(operation, f"{key} is required, as a string.")
    return value.strip()


def _wrong_request(operation: Operation, message: str) -> Invalid:
    return Invalid("wrong_request", message, f"Send: {_FORMS[operation]}")


def _malformed(message: str) -> NoReturn:
    advice = "Make the call smaller: one step, short values, no quotes inside quotes."
    raise Invalid("malformed_json", message, advice)
