"""Codex's rollout files, with or without envelopes, and the output of `codex exec --json`."""

from fractal_librarian.evals.trace.events import ActionOutcome
from fractal_librarian.evals.trace.formats.builder import TranscriptBuilder
from fractal_librarian.evals.trace.formats.openai_chat import add_item
from fractal_librarian.evals.trace.formats.records import (
    as_dict,
    as_name,
    dicts_in,
    first_of,
    text_of,
)
from fractal_librarian.journal import Json

_ENVELOPES = ("session_meta", "response_item", "turn_context", "event_msg")
_INJECTED = ("<environment_context>", "<user_instructions>", "# AGENTS.md instructions")
_OUTCOMES = {
    "completed": ActionOutcome.OK,
    "failed": ActionOutcome.FAILED,
    "declined": ActionOutcome.REFUSED,
}


def recognises(record: Json) -> bool:
    return (
        (record.get("type") in _ENVELOPES and "payload" in record)
        or record.get("type") in ("thread.started", "item.completed")
        or "record_type" in record
        or {"id", "timestamp", "instructions"} <= record.keys()
        or ("items" in record and "id" in as_dict(record.get("session")))
    )


def read(records: list[Json]) -> list[TranscriptBuilder]:
    head = records[0]
    header = as_dict(first_of(head, "payload", "session")) or head
    builder = TranscriptBuilder(first_of(header, "id", "thread_id"))
    started: set[str] = set()
    for record in records:
        payload = as_dict(record.get("payload"))
        match record.get("type"):
            case "turn_context":
                builder.model = builder.model or as_name(payload.get("model"))
            case "response_item":
                _add(builder, payload)
            case "item.started" | "item.completed":
                _add_step(builder, as_dict(record.get("item")), started)
            case _:
                for item in dicts_in(record.get("items")) or [record]:
                    _add(builder, item)
    return [builder]


def _add(builder: TranscriptBuilder, item: Json) -> None:
    injected = item.get("role") == "user" and text_of(item.get("content")).startswith(_INJECTED)
    add_item(builder, item | {"role": "system"} if injected else item)


def _add_step(builder: TranscriptBuilder, item: Json, started: set[str]) -> None:
    kind, step = as_name(first_of(item, "type", "item_type")), as_name(item.get("id"))
    if kind in ("agent_message", "assistant_message"):
        builder.say("assistant", item.get("text"))
    calls = {
        "command_execution": ("shell", {"command": item.get("command")}),
        "file_change": ("apply_patch", {"changes": item.get("changes")}),
        "mcp_tool_call": (item.get("tool"), item.get("arguments")),
    }
    if kind not in calls:
        return
    if step not in started:
        builder.call(step, *calls[kind])
        started.add(step)
    if outcome := _OUTCOMES.get(as_name(item.get("status"))):
        failed = outcome is ActionOutcome.OK and item.get("exit_code")
        output = first_of(item, "aggregated_output", "result", "error")
        builder.answer(step, output, ActionOutcome.FAILED if failed else outcome)
        started.discard(step)
