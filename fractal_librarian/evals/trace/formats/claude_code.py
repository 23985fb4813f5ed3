"""Claude Code's session files, and its `stream-json` output."""

from collections.abc import Iterator

from fractal_librarian.evals.trace.formats.openai_chat import take_block
from fractal_librarian.evals.trace.formats.records import first, mapping, objects, word
from fractal_librarian.evals.trace.formats.transcript import Draft
from fractal_librarian.journal import Json


def recognises(record: Json) -> bool:
    return record.get("type") in ("user", "assistant") and "content" in _message(record)


def read(records: list[Json]) -> list[Draft]:
    draft = Draft()
    lines = [line for line in map(_unwrapped, records) if recognises(line)]
    # A streamed call is written again as it grows: it stands where it began, as it ended.
    calls = {word(b.get("id")): b for line in lines for b in _blocks(line) if _is_call(b)}
    seen: set[tuple[str, str]] = set()
    for line in lines:
        draft.session = draft.session or word(first(line, "sessionId", "session_id"))
        if not (model := word(_message(line).get("model"))).startswith("<"):
            draft.model = draft.model or model
        for block in _blocks(line):
            if (identity := _identity(line, block)) in seen:
                continue
            if identity[0]:
                seen.add(identity)
            whole = calls[identity[0]] if _is_call(block) else block
            take_block(draft, _role(line), whole)
    return [draft]


def _unwrapped(record: Json) -> Json:
    """A subagent's messages may come inside progress lines."""
    inner = mapping(mapping(record.get("data")).get("message"))
    return inner | {"isSidechain": True} if record.get("type") == "progress" else record


def _message(line: Json) -> Json:
    return mapping(line.get("message"))


def _blocks(line: Json) -> Iterator[Json]:
    content = _message(line)["content"]
    yield from [{"type": "text", "text": content}] if isinstance(content, str) else objects(content)


def _is_call(block: Json) -> bool:
    return block.get("type") == "tool_use" and bool(word(block.get("id")))


def _identity(line: Json, block: Json) -> tuple[str, str]:
    if call := word(first(block, "id", "tool_use_id")):
        return call, word(block.get("type"))
    return word(_message(line).get("id") or line.get("uuid")), word(block.get("text"))


def _role(line: Json) -> object:
    """What the runtime or a parent agent wrote in the user's place is not the user's."""
    marks = ("isMeta", "isSidechain", "isCompactSummary", "parent_tool_use_id")
    return "system" if line["type"] == "user" and any(map(line.get, marks)) else line["type"]
