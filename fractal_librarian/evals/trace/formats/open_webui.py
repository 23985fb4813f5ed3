"""Open WebUI's chat exports. Only the current branch of each chat is read."""

import html
import re

from fractal_librarian.evals.trace.events import ActionOutcome
from fractal_librarian.evals.trace.formats.builder import TranscriptBuilder
from fractal_librarian.evals.trace.formats.openai_chat import add_item
from fractal_librarian.evals.trace.formats.records import (
    as_dict,
    as_name,
    dicts_in,
    first_of,
    parse_nested,
)
from fractal_librarian.journal import Json

_DETAILS = re.compile(r'<details((?:\s+[\w-]+="[^"]*")+)\s*>')
_ATTRIBUTE = re.compile(r'\s([\w-]+)="([^"]*)"')
_OUTCOMES = {"rejected": ActionOutcome.REFUSED, "incomplete": ActionOutcome.UNKNOWN}


def recognises(record: Json) -> bool:
    chat = _chat(record)
    return bool(_tree(chat)) or ("messages" in chat and ("chat" in record or "models" in chat))


def read(records: list[Json]) -> list[TranscriptBuilder]:
    return [_conversation(record) for record in records if recognises(record)]


def _chat(record: Json) -> Json:
    return as_dict(parse_nested(record.get("chat"))) or record


def _tree(chat: Json) -> Json:
    return as_dict(as_dict(chat.get("history")).get("messages"))


def _conversation(record: Json) -> TranscriptBuilder:
    chat = _chat(record)
    builder = TranscriptBuilder(record.get("id") or chat.get("id"))
    branch = _branch(chat) or dicts_in(chat.get("messages"))
    if (others := len(_tree(chat)) - len(branch)) > 0:
        builder.warnings.append(f"Messages on other branches were left out: {others}.")
    for message in branch:
        builder.model = builder.model or as_name(message.get("model"))
        _add_sources(builder, message)
        if items := dicts_in(message.get("output")):
            for item in items:
                _add_item(builder, item)
        elif message.get("role") == "assistant" and "<details" in as_name(message.get("content")):
            _add_markup(builder, message["content"])
        else:
            add_item(builder, message)
    return builder


def _branch(chat: Json) -> list[Json]:
    tree = dict(_tree(chat))
    at = as_name(as_dict(chat.get("history")).get("currentId"))
    if at not in tree:
        at = next(reversed(tree), "")
    branch = []
    while message := as_dict(tree.pop(at, None)):
        branch.append(message)
        at = as_name(message.get("parentId"))
    return branch[::-1]


def _add_item(builder: TranscriptBuilder, item: Json) -> None:
    """Add a Responses item, handling Open WebUI's extra statuses and its code interpreter."""
    kind, output = item.get("type"), item.get("output")
    if kind == "function_call":
        # Ignore the call's status. The result has the same status, and the output too.
        builder.call(first_of(item, "call_id", "id"), item.get("name"), item.get("arguments"))
    elif kind == "function_call_output" and (outcome := _OUTCOMES.get(as_name(item.get("status")))):
        builder.answer(item.get("call_id"), output, outcome)
    elif kind == "open_webui:code_interpreter":
        builder.call(item.get("id"), "code_interpreter", {"code": item.get("code")})
        if output is not None:
            failed = isinstance(output, str) or bool(as_dict(output).get("stderr"))
            builder.answer(
                item.get("id"), output, ActionOutcome.FAILED if failed else ActionOutcome.OK
            )
    else:
        add_item(builder, item)


def _add_sources(builder: TranscriptBuilder, message: Json) -> None:
    """Without native function calling, a call is stored as a citation."""
    for source in dicts_in(message.get("sources") or message.get("citations")):
        name = as_name(as_dict(source.get("source")).get("name"))
        if source.get("tool_result") or name.startswith("TOOL:"):
            about = next(iter(dicts_in(source.get("metadata"))), {})
            builder.call(
                "cited", name.removeprefix("TOOL:").split("/")[-1], about.get("parameters")
            )
            found = source.get("document")
            builder.answer("cited", found[0] if isinstance(found, list) and found else found)


def _add_markup(builder: TranscriptBuilder, content: str) -> None:
    prose, *blocks = _DETAILS.split(content)
    builder.say("assistant", prose)
    for tag, rest in zip(blocks[::2], blocks[1::2], strict=True):
        given = {key: html.unescape(value) for key, value in _ATTRIBUTE.findall(tag)}
        inside, _, prose = rest.partition("</details>")
        if given.get("type") == "tool_calls":
            _add_calls(builder, given, html.unescape(inside.rpartition("</summary>")[2].strip()))
        builder.say("assistant", prose)


def _add_calls(builder: TranscriptBuilder, given: dict[str, str], inside: str) -> None:
    if "name" in given:
        builder.call(given.get("id"), given["name"], given.get("arguments"))
        if given.get("done") == "true":
            builder.answer(given.get("id"), parse_nested(given.get("result", inside)))
        return
    add_item(builder, {"role": "assistant", "tool_calls": given.get("content")})
    for result in dicts_in(parse_nested(given.get("results"))):
        builder.answer(result.get("tool_call_id"), result.get("content"))
