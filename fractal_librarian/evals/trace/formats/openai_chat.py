"""OpenAI chat messages, OpenAI Responses items and Anthropic messages, in any mix."""

from fractal_librarian.evals.trace.events import ActionOutcome
from fractal_librarian.evals.trace.formats.builder import TranscriptBuilder, outcome_of
from fractal_librarian.evals.trace.formats.records import (
    as_dict,
    as_name,
    dicts_in,
    first_of,
    parse_nested,
)
from fractal_librarian.journal import Json

_MESSAGE_KEYS = ("messages", "traj", "trajectory", "history", "conversation", "input", "items")
_CALLS = ("tool_use", "mcp_tool_use", "tool_call")
_HOSTED = ("web_search_call", "file_search_call", "tool_search_call", "image_generation_call")
"""The model's provider runs these, so they cannot touch the agent's files."""


def recognises(record: Json) -> bool:
    return _is_item(record) or bool(_messages_in(record))


def read(records: list[Json]) -> list[TranscriptBuilder]:
    loose = [record for record in records if _is_item(record)]
    wrapped = [record for record in records if not _is_item(record) and _messages_in(record)]
    builders = [_conversation(_messages_in(record), record.get("model")) for record in wrapped]
    return [_conversation(loose, None), *builders] if loose else builders


def add_item(builder: TranscriptBuilder, item: Json) -> None:
    """Add one message or item."""
    kind, role = as_name(item.get("type")), item.get("role")
    if role in ("tool", "function") and not _blocks(item):
        call_id = first_of(item, "tool_call_id", "id") or next(iter(_ids(item)), None)
        failed = True if item.get("is_error") or item.get("status") == "error" else None
        builder.answer(call_id, item.get("content"), outcome_of(item.get("content"), failed))
    elif kind.endswith("_call_output"):
        _add_output(builder, item)
    elif kind.endswith("_call") and kind not in _HOSTED:
        _add_call(builder, item, kind)
    elif role:
        _add_message(builder, item)


def add_block(builder: TranscriptBuilder, role: object, block: Json) -> None:
    kind = as_name(block.get("type"))
    if kind in _CALLS:
        builder.call(block.get("id"), block.get("name"), first_of(block, "input", "arguments"))
    elif kind.endswith("tool_result"):
        content, flag = block.get("content"), block.get("is_error")
        builder.answer(block.get("tool_use_id"), content, outcome_of(content, flag))
    elif kind == "tool_call_response":
        builder.answer(block.get("id"), first_of(block, "response", "result"))
    elif kind.endswith("text") or not kind:
        builder.say(role, first_of(block, "text", "content"))


def _add_message(builder: TranscriptBuilder, message: Json) -> None:
    role = message["role"]
    if not (blocks := _blocks(message)):
        builder.say(role, message.get("content"))
    for block in blocks:
        add_block(builder, role, block)
    calls = dicts_in(parse_nested(message.get("tool_calls")))
    for call in calls or dicts_in([message.get("function_call")]):
        named = as_dict(first_of(call, "function", "custom")) or call
        builder.call(
            call.get("id"), named.get("name"), first_of(named, "arguments", "input", "args")
        )


def _add_call(builder: TranscriptBuilder, item: Json, kind: str) -> None:
    call_id = first_of(item, "call_id", "id")
    name = item.get("name") or kind.removesuffix("_call")
    builder.call(call_id, name, first_of(item, "arguments", "input", "action", "operation"))
    if item.get("error") or item.get("status") == "failed":
        builder.answer(call_id, item.get("error"), ActionOutcome.FAILED)
    elif item.get("output") is not None:
        builder.answer(call_id, item["output"])


def _add_output(builder: TranscriptBuilder, item: Json) -> None:
    output = item.get("output")
    failed = item.get("status") == "failed" or as_dict(output).get("success") is False
    output = as_dict(output).get("content", output)
    builder.answer(first_of(item, "call_id", "id"), output, outcome_of(output, failed or None))


def _blocks(message: Json) -> list[Json]:
    blocks = dicts_in(first_of(message, "parts", "content"))
    plain = all(as_name(block.get("type")) in ("", "text") for block in blocks)
    return [] if plain and message.get("role") in ("tool", "function") else blocks


def _ids(message: Json) -> list[object]:
    return ids if isinstance(ids := message.get("tool_call_ids"), list) else []


def _conversation(items: list[Json], model: object) -> TranscriptBuilder:
    builder = TranscriptBuilder(model=model)
    for item in items:
        if item.get("tool_calls") or item.get("function_call"):
            builder.close_calls()
        add_item(builder, item)
    return builder


def _is_item(record: Json) -> bool:
    is_message = "role" in record and {"content", "tool_calls", "function_call", "parts"} & {
        *record
    }
    return bool(is_message) or as_name(record.get("type")).endswith(("_call", "_call_output"))


def _messages_in(record: Json) -> list[Json]:
    """Return the messages of a request, a response or a data set's row."""
    request, response = (as_dict(record.get(key)) or record for key in ("request", "response"))
    found = (dicts_in(parse_nested(request.get(key))) for key in _MESSAGE_KEYS)
    asked = next((items for items in found if any(map(_is_item, items))), [])
    chosen = [as_dict(choice.get("message")) for choice in dicts_in(response.get("choices"))[:1]]
    return [item for item in (*asked, *chosen, *dicts_in(response.get("output"))) if _is_item(item)]
