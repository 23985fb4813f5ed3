"""OpenTelemetry spans in one shape, from OTLP JSON or from an SDK's console exporter.

OpenTelemetry's GenAI conventions: tool spans if there are any, else the calls in messages.
"""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from fractal_librarian.evals.trace.events import Turn
from fractal_librarian.evals.trace.formats.openai_chat import take
from fractal_librarian.evals.trace.formats.records import first, mapping, objects, unpacked, word
from fractal_librarian.evals.trace.formats.transcript import Draft, outcome_of
from fractal_librarian.journal import Json, to_json

_NESTS = (
    *("resourceSpans", "resource_spans", "batches", "scopeSpans", "scope_spans"),
    *("instrumentationLibrarySpans", "instrumentation_library_spans", "spans", "data"),
)
_STARTS = ("startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime")
_MARKS = (*_STARTS, "spanId", "span_id", "context")


@dataclass(frozen=True)
class Span:
    id: str
    parent: str
    trace: str
    name: str
    start: int
    attributes: Json
    events: tuple[tuple[str, Json], ...]
    failed: bool
    fault: str


def spans_in(record: Json) -> Iterator[Span]:
    if {"attributes", "tags"} & record.keys() and not record.keys().isdisjoint(_MARKS):
        yield _span(record)
        return
    for child in (*(c for key in _NESTS for c in objects(record.get(key))), record.get("trace")):
        if isinstance(child, dict):
            yield from spans_in(child)


def _span(record: Json) -> Span:
    ids, status = mapping(record.get("context")) | record, mapping(record.get("status"))
    attributes = _attributes(first(record, "attributes", "tags"))
    code = word(first(status, "code", "status_code")).upper()
    parent = first(record, "parentSpanId", "parent_span_id", "parent_id")
    events = objects(record.get("events"))
    return Span(
        id=word(first(ids, "spanId", "span_id", "spanID")),
        parent=word(parent or mapping(record.get("parent")).get("span_id")),
        trace=word(first(ids, "traceId", "trace_id", "traceID")),
        name=word(first(record, "name", "operationName")),
        start=_nanoseconds(first(record, *_STARTS)),
        attributes=attributes,
        events=tuple((word(e.get("name")), _attributes(e.get("attributes"))) for e in events),
        failed=code == "2" or code.endswith("ERROR") or bool(attributes.get("error.type")),
        fault=word(first(status, "message", "description") or attributes.get("error.type")),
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
    return mapping(given) or {word(a.get("key")): _plain(a.get("value")) for a in objects(given)}


def _plain(typed: object) -> Any:
    if not isinstance(typed, dict):
        return typed
    kind, value = next(iter(typed.items()), ("", None))
    if kind.startswith("array"):
        return [_plain(item) for item in objects(mapping(value).get("values"))]
    return _attributes(mapping(value).get("values")) if kind.startswith("kvlist") else value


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


def recognises(record: Json) -> bool:
    return any(spans_in(record))


def read(records: list[Json]) -> list[Draft]:
    found = [span for record in records for span in spans_in(record)]
    unique = {(span.trace, span.id or at): span for at, span in enumerate(found)}
    spans = sorted(unique.values(), key=lambda span: span.start)
    draft = Draft(spans[0].trace if spans else None)
    tools = {(span.trace, span.id): _tool(span) for span in spans if _tool(span)}
    asked = _asked(spans)
    told: Counter[str] = Counter()
    for span in spans:
        draft.model = draft.model or word(span.attributes.get("gen_ai.request.model"))
        if not (tool := _tool(span)):
            _take_messages(draft, span, told, calls=not tools)
        # Two instrumentations may each wrap the same call.
        elif not span.parent or tools.get((span.trace, span.parent)) != tool:
            _take_tool(draft, span, tool, asked)
    return [draft]


def _tool(span: Span) -> str:
    given = span.attributes
    kind = first(given, "gen_ai.operation.name", "openinference.span.kind", "traceloop.span.kind")
    unmarked = kind is None and (
        "gen_ai.tool.name" in given or span.name.startswith("execute_tool")
    )
    if not unmarked and word(kind).lower() not in ("execute_tool", "tool"):
        return ""
    name = word(first(given, *_NAMES)) or span.name.removeprefix("execute_tool").strip()
    # Google's ADK adds a summary span after parallel calls.
    return "" if name.startswith("(merged") else name or "unnamed"


def _asked(spans: list[Span]) -> Json:
    """Arguments by call id, from the model's messages: a tool's span need not repeat them."""
    keys = ("tool_calls", "parts")
    messages = (message for span in spans for message in _messages(span))
    calls = (call for m in messages for key in keys for call in objects(unpacked(m.get(key))))
    given = ((word(c.get("id")), (mapping(c.get("function")) or c).get("arguments")) for c in calls)
    return {call: arguments for call, arguments in given if call and arguments}


def _take_tool(draft: Draft, span: Span, tool: str, asked: Json) -> None:
    events = dict(span.events)
    arguments = (
        first(span.attributes, *_ARGUMENTS)
        or events.get("gen_ai.tool.message", {}).get("content")
        or asked.get(word(span.attributes.get("gen_ai.tool.call.id")))
    )
    draft.call(None, tool, arguments)
    if (result := first(span.attributes, *_RESULTS)) is None:
        result = events.get("gen_ai.choice", {}).get("message", span.fault)
    failed = span.failed or span.attributes.get("gen_ai.tool.status") == "error"
    draft.answer(None, result, outcome_of(result, failed or None))


def _take_messages(draft: Draft, span: Span, told: Counter[str], *, calls: bool) -> None:
    """Each request repeats the conversation so far; take only what is new."""
    here: Counter[str] = Counter()
    for message in _messages(span):
        alone = Draft()
        take(alone, message)
        identity = repr(alone.events) if alone.events else to_json(message)
        here[identity] += 1
        if here[identity] <= told[identity]:
            continue
        if calls:
            take(draft, message)
        else:
            draft.events += [event for event in alone.events if isinstance(event, Turn)]
    told |= here


def _messages(span: Span) -> list[Json]:
    holders = (span.attributes, *(attributes for _, attributes in span.events))
    whole = [m for key in _MESSAGES for h in holders for m in objects(unpacked(h.get(key)))]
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


def _from_events(span: Span) -> list[Json]:
    messages = []
    for name, attributes in span.events:
        if found := _EVENT.fullmatch(name):
            body = mapping(unpacked(attributes.get("gen_ai.event.content"))) or attributes
            inner = unpacked(body.get("message"))
            message = mapping(inner) or {"content": inner} | body
            messages.append({"role": found[1] or "assistant"} | message)
    return messages
