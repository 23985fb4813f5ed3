"""Claude Code's session files, and its `stream-json` output."""

from collections.abc import Iterator

from fractal_librarian.evals.trace.formats.builder import TranscriptBuilder
from fractal_librarian.evals.trace.formats.openai_chat import add_block
from fractal_librarian.evals.trace.formats.records import as_dict, as_name, dicts_in, first_of
from fractal_librarian.journal import Json


def recognises(record: Json) -> bool:
    return record.get("type") in ("user", "assistant") and "content" in _message(record)


def read(records: list[Json]) -> list[TranscriptBuilder]:
    builder = TranscriptBuilder()
    lines = [line for line in map(_unwrapped, records) if recognises(line)]
    # A streamed call is repeated as it grows. Keep its first position and its final content.
    calls = {as_name(b.get("id")): b for line in lines for b in _blocks(line) if _is_call(b)}
    seen: set[tuple[str, str]] = set()
    for line in lines:
        builder.session = builder.session or as_name(first_of(line, "sessionId", "session_id"))
        if not (model := as_name(_message(line).get("model"))).startswith("<"):
            builder.model = builder.model or model
        for block in _blocks(line):
            if (identity := _identity(line, block)) in seen:
                continue
            if identity[0]:
                seen.add(identity)
            whole = calls[identity[0]] if _is_call(block) else block
            add_block(builder, _role(line), whole)
    return [builder]


def _unwrapped(record: Json) -> Json:
    """A subagent's messages may come inside progress lines."""
    inner = as_dict(as_dict(record.get("data")).get("message"))
    return inner | {"isSidechain": True} if record.get("type") == "progress" else record


def _message(line: Json) -> Json:
    return as_dict(line.get("message"))


def _blocks(line: Json) -> Iterator[Json]:
    content = _message(line)["content"]
    yield from (
        [{"type": "text", "text": content}] if isinstance(content, str) else dicts_in(content)
    )


def _is_call(block: Json) -> bool:
    return block.get("type") == "tool_use" and bool(as_name(block.get("id")))


def _identity(line: Json, block: Json) -> tuple[str, str]:
    if call := as_name(first_of(block, "id", "tool_use_id")):
        return call, as_name(block.get("type"))
    return as_name(_message(line).get("id") or line.get("uuid")), as_name(block.get("text"))


def _role(line: Json) -> object:
    """Treat user messages that the runtime or a parent agent wrote as system messages."""
    marks = ("isMeta", "isSidechain", "isCompactSummary", "parent_tool_use_id")
    return "system" if line["type"] == "user" and any(map(line.get, marks)) else line["type"]
