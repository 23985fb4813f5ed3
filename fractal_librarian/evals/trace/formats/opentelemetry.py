"""OpenTelemetry GenAI spans, from OTLP JSON or an SDK's console exporter.

Calls come from tool spans if there are any, and otherwise from the model's messages.
"""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from fractal_librarian.evals.trace.events import TextTurn
from fractal_librarian.evals.trace.formats.builder import TranscriptBuilder, outcome_of
from fractal_librarian.evals.trace.formats.openai_chat import add_item
from fractal_librarian.evals.trace.formats.records import (
    as_dict,
    as_name,
    dicts_in,
    first_of,
    parse_nested,
)
from fractal_librarian.journal import Json, to_json

_CHILD_KEYS = (
    *("resourceSpans", "resource_spans", "batches", "scopeSpans", "scope_spans"),
    *("instrumentationLibrarySpans", "instrumentation_library_spans", "spans", "data"),
)
_START_KEYS = ("startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime")
_SPAN_KEYS = (*_START_KEYS, "spanId", "span_id", "context")

_NAMES = ("gen_ai.tool.name", "tool.name", "traceloop.entity.name")
_ARGUMENTS = (
    *("gen_ai.tool.call.arguments", "gen_ai.tool.arguments", "gen_ai.tool.args"),
    *("gen_ai.tool.input", "gcp.vertex.agent.tool_call_args", "tool_arguments"),
    *("input.value", "traceloop.entity.input", "mlflow.spanInputs"),
)
_RESULTS = (
    *("gen_ai.tool.call.result", "gen_ai.tool.result", "gen_ai.tool.output", "gen_ai.output"),
    *("gcp.vertex.agent.tool_response", "tool_response", "output.value", "traceloop.entity.output"),
)
_MESSAGES = (
    *("gen_ai.input.messages", "gen_ai.prompt", "gen_ai.output.messages", "gen_ai.completion"),
)
_FLAT = re.compile(
    r"gen_ai\.(prompt|completion)\.(\d{1,6})\.(?:tool_calls\.(\d+)\.)?(?:\w+\.)?(\w+)"
)
_EVENT = re.compile(r"gen_ai\.(?:(system|user|assistant|tool)\.message|choice)")


@dataclass(frozen=True)
class OtelSpan:
    id: str
    parent: str
    trace: str
    name: str
    start: int
    attributes: Json
    events: tuple[tuple[str, Json], ...]
    failed: bool
    error: str


def spans_in(record: Json) -> Iterator[OtelSpan]:
    if {"attributes", "tags"} & record.keys() and not record.keys().isdisjoint(_SPAN_KEYS):
        yield _span(record)
        return
    for child in (
        *(c for key in _CHILD_KEYS for c in dicts_in(record.get(key))),
        record.get("trace"),
    ):
        if isinstance(child, dict):
            yield from spans_in(child)


def recognises(record: Json) -> bool:
    return any(spans_in(record))


def read(records: list[Json]) -> list[TranscriptBuilder]:
    found = [span for record in records for span in spans_in(record)]
    unique = {(span.trace, span.id or at): span for at, span in enumerate(found)}
    spans = sorted(unique.values(), key=lambda span: span.start)
    builder = TranscriptBuilder(spans[0].trace if spans else None)
    tools = {(span.trace, span.id): _tool(span) for span in spans if _tool(span)}
    known_arguments = _arguments_by_call(spans)
    seen: Counter[str] = Counter()
    for span in spans:
        builder.model = builder.model or as_name(span.attributes.get("gen_ai.request.model"))
        if not (tool := _tool(span)):
            _add_messages(builder, span, seen, calls=not tools)
        # Two instrumentations may each wrap the same call.
        elif not span.parent or tools.get((span.trace, span.parent)) != tool:
            _add_tool(builder, span, tool, known_arguments)
    return [builder]


def _span(record: Json) -> OtelSpan:
    ids, status = as_dict(record.get("context")) | record, as_dict(record.get("status"))
    attributes = _attributes(first_of(record, "attributes", "tags"))
    code = as_name(first_of(status, "code", "status_code")).upper()
    parent = first_of(record, "parentSpanId", "parent_span_id", "parent_id")
    events = dicts_in(record.get("events"))
    return OtelSpan(
        id=as_name(first_of(ids, "spanId", "span_id", "spanID")),
        parent=as_name(parent or as_dict(record.get("parent")).get("span_id")),
        trace=as_name(first_of(ids, "traceId", "trace_id", "traceID")),
        name=as_name(first_of(record, "name", "operationName")),
        start=_nanoseconds(first_of(record, *_START_KEYS)),
        attributes=attributes,
        events=tuple((as_name(e.get("name")), _attributes(e.get("attributes"))) for e in events),
        failed=code == "2" or code.endswith("ERROR") or bool(attributes.get("error.type")),
        error=as_name(first_of(status, "message", "description") or attributes.get("error.type")),
    )


def _nanoseconds(time: object) -> int:
    with suppress(ValueError, OverflowError):
        match time:
            case [int(seconds), int(rest)]:
                return seconds * 10**9 + rest
            case str() if not time.isdigit():
                return int(datetime.fromisoformat(time).timestamp() * 1e9)
            case str() | int() | float():
                return int(time)
    return 0


def _attributes(given: object) -> Json:
    return as_dict(given) or {
        as_name(a.get("key")): _plain(a.get("value")) for a in dicts_in(given)
    }


def _plain(typed: object) -> Any:
    if not isinstance(typed, dict):
        return typed
    kind, value = next(iter(typed.items()), ("", None))
    if kind.startswith("array"):
        return [_plain(item) for item in dicts_in(as_dict(value).get("values"))]
    return _attributes(as_dict(value).get("values")) if kind.startswith("kvlist") else value


def _tool(span: OtelSpan) -> str:
    given = span.attributes
    kind = first_of(
        given, "gen_ai.operation.name", "openinference.span.kind", "traceloop.span.kind"
    )
    unmarked = kind is None and (
        "gen_ai.tool.name" in given or span.name.startswith("execute_tool")
    )
    if not unmarked and as_name(kind).lower() not in ("execute_tool", "tool"):
        return ""
    name = as_name(first_of(given, *_NAMES)) or span.name.removeprefix("execute_tool").strip()
    # Google's ADK adds a summary span after parallel calls.
    return "" if name.startswith("(merged") else name or "unnamed"


def _arguments_by_call(spans: list[OtelSpan]) -> Json:
    """Return arguments by call id from the model's messages, because a tool span may omit them."""
    keys = ("tool_calls", "parts")
    messages = (message for span in spans for message in _messages(span))
    calls = (call for m in messages for key in keys for call in dicts_in(parse_nested(m.get(key))))
    given = (
        (as_name(c.get("id")), (as_dict(c.get("function")) or c).get("arguments")) for c in calls
    )
    return {call: arguments for call, arguments in given if call and arguments}


def _add_tool(builder: TranscriptBuilder, span: OtelSpan, tool: str, known_arguments: Json) -> None:
    events = dict(span.events)
    arguments = (
        first_of(span.attributes, *_ARGUMENTS)
        or events.get("gen_ai.tool.message", {}).get("content")
        or known_arguments.get(as_name(span.attributes.get("gen_ai.tool.call.id")))
    )
    builder.call(None, tool, arguments)
    if (result := first_of(span.attributes, *_RESULTS)) is None:
        result = events.get("gen_ai.choice", {}).get("message", span.error)
    failed = span.failed or span.attributes.get("gen_ai.tool.status") == "error"
    builder.answer(None, result, outcome_of(result, failed or None))


def _add_messages(
    builder: TranscriptBuilder, span: OtelSpan, seen: Counter[str], *, calls: bool
) -> None:
    """Each request repeats the conversation so far; take only what is new."""
    here: Counter[str] = Counter()
    for message in _messages(span):
        alone = TranscriptBuilder()
        add_item(alone, message)
        identity = repr(alone.events) if alone.events else to_json(message)
        here[identity] += 1
        if here[identity] <= seen[identity]:
            continue
        if calls:
            add_item(builder, message)
        else:
            builder.events += [event for event in alone.events if isinstance(event, TextTurn)]
    seen |= here


def _messages(span: OtelSpan) -> list[Json]:
    holders = (span.attributes, *(attributes for _, attributes in span.events))
    whole = [m for key in _MESSAGES for h in holders for m in dicts_in(parse_nested(h.get(key)))]
    return whole or _flattened(span.attributes) or _from_events(span)


def _flattened(attributes: Json) -> list[Json]:
    messages: dict[tuple[bool, int], Json] = {}
    for key, value in attributes.items():
        if found := _FLAT.fullmatch(key):
            side, index, call, field = found.groups()
            place = (side == "completion", int(index))
            message = messages.setdefault(place, {"role": "assistant", "#": {}})
            (message["#"].setdefault(call, {}) if call else message)[field] = value
    return [m | {"tool_calls": [*m["#"].values()]} for _, m in sorted(messages.items())]


def _from_events(span: OtelSpan) -> list[Json]:
    messages = []
    for name, attributes in span.events:
        if found := _EVENT.fullmatch(name):
            body = as_dict(parse_nested(attributes.get("gen_ai.event.content"))) or attributes
            inner = parse_nested(body.get("message"))
            message = as_dict(inner) or {"content": inner} | body
            messages.append({"role": found[1] or "assistant"} | message)
    return messages
