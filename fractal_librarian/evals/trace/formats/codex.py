"""Codex's rollout files, with or without envelopes, and the output of `codex exec --json`."""

from fractal_librarian.evals.trace.events import Outcome
from fractal_librarian.evals.trace.formats.openai_chat import take
from fractal_librarian.evals.trace.formats.records import first, mapping, objects, text_of, word
from fractal_librarian.evals.trace.formats.transcript import Draft
from fractal_librarian.journal import Json

_ENVELOPES = ("session_meta", "response_item", "turn_context", "event_msg")
_INJECTED = ("<environment_context>", "<user_instructions>", "# AGENTS.md instructions")
_ENDS = {"completed": Outcome.OK, "failed": Outcome.FAILED, "declined": Outcome.REFUSED}


def recognises(record: Json) -> bool:
    return (
        (record.get("type") in _ENVELOPES and "payload" in record)
        or record.get("type") in ("thread.started", "item.completed")
        or "record_type" in record
        or {"id", "timestamp", "instructions"} <= record.keys()
        or ("items" in record and "id" in mapping(record.get("session")))
    )


def read(records: list[Json]) -> list[Draft]:
    head = records[0]
    header = mapping(first(head, "payload", "session")) or head
    draft = Draft(first(header, "id", "thread_id"))
    begun: set[str] = set()
    for record in records:
        payload = mapping(record.get("payload"))
        match record.get("type"):
            case "turn_context":
                draft.model = draft.model or word(payload.get("model"))
            case "response_item":
                _take(draft, payload)
            case "item.started" | "item.completed":
                _take_step(draft, mapping(record.get("item")), begun)
            case _:
                for item in objects(record.get("items")) or [record]:
                    _take(draft, item)
    return [draft]


def _take(draft: Draft, item: Json) -> None:
    injected = item.get("role") == "user" and text_of(item.get("content")).startswith(_INJECTED)
    take(draft, item | {"role": "system"} if injected else item)


def _take_step(draft: Draft, item: Json, begun: set[str]) -> None:
    kind, step = word(first(item, "type", "item_type")), word(item.get("id"))
    if kind in ("agent_message", "assistant_message"):
        draft.say("assistant", item.get("text"))
    calls = {
        "command_execution": ("shell", {"command": item.get("command")}),
        "file_change": ("apply_patch", {"changes": item.get("changes")}),
        "mcp_tool_call": (item.get("tool"), item.get("arguments")),
    }
    if kind not in calls:
        return
    if step not in begun:
        draft.call(step, *calls[kind])
        begun.add(step)
    if outcome := _ENDS.get(word(item.get("status"))):
        failed = outcome is Outcome.OK and item.get("exit_code")
        output = first(item, "aggregated_output", "result", "error")
        draft.answer(step, output, Outcome.FAILED if failed else outcome)
        begun.discard(step)
