"""OpenAI chat messages and Responses items, and Anthropic messages, which mix with them."""

from fractal_librarian.evals.trace.events import Outcome
from fractal_librarian.evals.trace.formats.records import first, mapping, objects, unpacked, word
from fractal_librarian.evals.trace.formats.transcript import Draft, outcome_of
from fractal_librarian.journal import Json

_HOLDERS = ("messages", "traj", "trajectory", "history", "conversation", "input", "items")
_CALLS = ("tool_use", "mcp_tool_use", "tool_call")
_HOSTED = ("web_search_call", "file_search_call", "tool_search_call", "image_generation_call")
"""The model's provider runs these, away from anything that the agent works on."""


def recognises(record: Json) -> bool:
    return _is_item(record) or bool(_held(record))


def read(records: list[Json]) -> list[Draft]:
    loose = [record for record in records if _is_item(record)]
    wrapped = [record for record in records if not _is_item(record) and _held(record)]
    drafts = [_conversation(_held(record), record.get("model")) for record in wrapped]
    return [_conversation(loose, None), *drafts] if loose else drafts


def take(draft: Draft, item: Json) -> None:
    """Add one message or item."""
    kind, role = word(item.get("type")), item.get("role")
    if role in ("tool", "function") and not _blocks(item):
        call_id = first(item, "tool_call_id", "id") or next(iter(_ids(item)), None)
        failed = True if item.get("is_error") or item.get("status") == "error" else None
        draft.answer(call_id, item.get("content"), outcome_of(item.get("content"), failed))
    elif kind.endswith("_call_output"):
        _take_output(draft, item)
    elif kind.endswith("_call") and kind not in _HOSTED:
        _take_call(draft, item, kind)
    elif role:
        _take_message(draft, item)


def _take_message(draft: Draft, message: Json) -> None:
    role = message["role"]
    if not (blocks := _blocks(message)):
        draft.say(role, message.get("content"))
    for block in blocks:
        take_block(draft, role, block)
    calls = objects(unpacked(message.get("tool_calls")))
    for call in calls or objects([message.get("function_call")]):
        named = mapping(first(call, "function", "custom")) or call
        draft.call(call.get("id"), named.get("name"), first(named, "arguments", "input", "args"))


def take_block(draft: Draft, role: object, block: Json) -> None:
    kind = word(block.get("type"))
    if kind in _CALLS:
        draft.call(block.get("id"), block.get("name"), first(block, "input", "arguments"))
    elif kind.endswith("tool_result"):
        content, flag = block.get("content"), block.get("is_error")
        draft.answer(block.get("tool_use_id"), content, outcome_of(content, flag))
    elif kind == "tool_call_response":
        draft.answer(block.get("id"), first(block, "response", "result"))
    elif kind.endswith("text") or not kind:
        draft.say(role, first(block, "text", "content"))


def _take_call(draft: Draft, item: Json, kind: str) -> None:
    call_id = first(item, "call_id", "id")
    name = item.get("name") or kind.removesuffix("_call")
    draft.call(call_id, name, first(item, "arguments", "input", "action", "operation"))
    if item.get("error") or item.get("status") == "failed":
        draft.answer(call_id, item.get("error"), Outcome.FAILED)
    elif item.get("output") is not None:
        draft.answer(call_id, item["output"])


def _take_output(draft: Draft, item: Json) -> None:
    output = item.get("output")
    failed = item.get("status") == "failed" or mapping(output).get("success") is False
    output = mapping(output).get("content", output)
    draft.answer(first(item, "call_id", "id"), output, outcome_of(output, failed or None))


def _blocks(message: Json) -> list[Json]:
    blocks = objects(first(message, "parts", "content"))
    plain = all(word(block.get("type")) in ("", "text") for block in blocks)
    return [] if plain and message.get("role") in ("tool", "function") else blocks


def _ids(message: Json) -> list[object]:
    return ids if isinstance(ids := message.get("tool_call_ids"), list) else []


def _conversation(items: list[Json], model: object) -> Draft:
    draft = Draft(model=model)
    for item in items:
        if item.get("tool_calls") or item.get("function_call"):
            draft.close_calls()
        take(draft, item)
    return draft


def _is_item(record: Json) -> bool:
    spoken = "role" in record and {"content", "tool_calls", "function_call", "parts"} & {*record}
    return bool(spoken) or word(record.get("type")).endswith(("_call", "_call_output"))


def _held(record: Json) -> list[Json]:
    """The messages of a request, a response or a data set's row."""
    request, response = (mapping(record.get(key)) or record for key in ("request", "response"))
    found = (objects(unpacked(request.get(key))) for key in _HOLDERS)
    asked = next((items for items in found if any(map(_is_item, items))), [])
    chosen = [mapping(choice.get("message")) for choice in objects(response.get("choices"))[:1]]
    return [item for item in (*asked, *chosen, *objects(response.get("output"))) if _is_item(item)]
