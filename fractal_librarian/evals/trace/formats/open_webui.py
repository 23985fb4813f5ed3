"""Open WebUI's chat exports. Of a chat's tree of messages, the branch on show is read."""

import html
import re

from fractal_librarian.evals.trace.events import Outcome
from fractal_librarian.evals.trace.formats.openai_chat import take
from fractal_librarian.evals.trace.formats.records import first, mapping, objects, unpacked, word
from fractal_librarian.evals.trace.formats.transcript import Draft
from fractal_librarian.journal import Json

_DETAILS = re.compile(r'<details((?:\s+[\w-]+="[^"]*")+)\s*>')
_ATTRIBUTE = re.compile(r'\s([\w-]+)="([^"]*)"')
_ENDINGS = {"rejected": Outcome.REFUSED, "incomplete": Outcome.UNKNOWN}


def recognises(record: Json) -> bool:
    chat = _chat(record)
    return bool(_tree(chat)) or ("messages" in chat and ("chat" in record or "models" in chat))


def read(records: list[Json]) -> list[Draft]:
    return [_conversation(record) for record in records if recognises(record)]


def _chat(record: Json) -> Json:
    return mapping(unpacked(record.get("chat"))) or record


def _tree(chat: Json) -> Json:
    return mapping(mapping(chat.get("history")).get("messages"))


def _conversation(record: Json) -> Draft:
    chat = _chat(record)
    draft = Draft(record.get("id") or chat.get("id"))
    branch = _branch(chat) or objects(chat.get("messages"))
    if (others := len(_tree(chat)) - len(branch)) > 0:
        draft.warnings.append(f"Messages on other branches were left out: {others}.")
    for message in branch:
        draft.model = draft.model or word(message.get("model"))
        _take_sources(draft, message)
        if items := objects(message.get("output")):
            for item in items:
                _take_item(draft, item)
        elif message.get("role") == "assistant" and "<details" in word(message.get("content")):
            _take_markup(draft, message["content"])
        else:
            take(draft, message)
    return draft


def _branch(chat: Json) -> list[Json]:
    tree = dict(_tree(chat))
    at = word(mapping(chat.get("history")).get("currentId"))
    if at not in tree:
        at = next(reversed(tree), "")
    branch = []
    while message := mapping(tree.pop(at, None)):
        branch.append(message)
        at = word(message.get("parentId"))
    return branch[::-1]


def _take_item(draft: Draft, item: Json) -> None:
    """As a Responses item, but for Open WebUI's own statuses and its interpreter."""
    kind, output = item.get("type"), item.get("output")
    if kind == "function_call":
        # Its status only repeats that of the result, which has the words too.
        draft.call(first(item, "call_id", "id"), item.get("name"), item.get("arguments"))
    elif kind == "function_call_output" and (ending := _ENDINGS.get(word(item.get("status")))):
        draft.answer(item.get("call_id"), output, ending)
    elif kind == "open_webui:code_interpreter":
        draft.call(item.get("id"), "code_interpreter", {"code": item.get("code")})
        if output is not None:
            failed = isinstance(output, str) or bool(mapping(output).get("stderr"))
            draft.answer(item.get("id"), output, Outcome.FAILED if failed else Outcome.OK)
    else:
        take(draft, item)


def _take_sources(draft: Draft, message: Json) -> None:
    """Without native function calling, a call is kept as a citation."""
    for source in objects(message.get("sources") or message.get("citations")):
        name = word(mapping(source.get("source")).get("name"))
        if source.get("tool_result") or name.startswith("TOOL:"):
            about = next(iter(objects(source.get("metadata"))), {})
            draft.call("cited", name.removeprefix("TOOL:").split("/")[-1], about.get("parameters"))
            found = source.get("document")
            draft.answer("cited", found[0] if isinstance(found, list) and found else found)


def _take_markup(draft: Draft, content: str) -> None:
    prose, *blocks = _DETAILS.split(content)
    draft.say("assistant", prose)
    for tag, rest in zip(blocks[::2], blocks[1::2], strict=True):
        given = {key: html.unescape(value) for key, value in _ATTRIBUTE.findall(tag)}
        inside, _, prose = rest.partition("</details>")
        if given.get("type") == "tool_calls":
            _take_calls(draft, given, html.unescape(inside.rpartition("</summary>")[2].strip()))
        draft.say("assistant", prose)


def _take_calls(draft: Draft, given: dict[str, str], inside: str) -> None:
    if "name" in given:
        draft.call(given.get("id"), given["name"], given.get("arguments"))
        if given.get("done") == "true":
            draft.answer(given.get("id"), unpacked(given.get("result", inside)))
        return
    take(draft, {"role": "assistant", "tool_calls": given.get("content")})
    for result in objects(unpacked(given.get("results"))):
        draft.answer(result.get("tool_call_id"), result.get("content"))
