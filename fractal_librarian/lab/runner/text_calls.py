"""Finds the tool calls that a model wrote as text, because its server did not parse them.

A call that is only mentioned must not run. So calls in a chat template's own markers count only if
they end the message, and unmarked JSON only if it is the whole message. Thinking never counts.
"""

import json
import re
from uuid import uuid4

from fractal_librarian.lab.model import Message, ModelToolCall

_THINKING = re.compile(r"\A.*</think>|<think>.*", re.DOTALL)
_FIRST_MARKER = re.compile(r"<tool_call>|<function=|\[TOOL_CALLS\]|<\|python_tag\|>")
_BETWEEN_CALLS = re.compile(r"(?:\s|</?tool_call>|\[TOOL_CALLS\]|<\|\w+\|>)*")
_FENCED = re.compile(r"```\w*\n(.*)```", re.DOTALL)
_FUNCTION = re.compile(r"<function=([^<>]+)>(.*?)</function>", re.DOTALL)
_PARAMETER = re.compile(r"<parameter=([^<>]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_NAME_BEFORE_JSON = re.compile(r"([\w.-]+)\[ARGS\]|(discover|inspect|invoke) ")

_Call = tuple[str, object]
"""A tool's name and its arguments."""


def with_text_calls(message: Message) -> Message | None:
    """Return the message with its written calls as real ones, or None if it has none."""
    if message.calls:
        return None
    text = _THINKING.sub("", message.text).strip()
    fenced = _FENCED.fullmatch(text)
    prose, calls = "", _parse(fenced[1] if fenced else text)
    if not calls and (marker := _FIRST_MARKER.search(text)):
        prose, calls = text[: marker.start()].strip(), _parse(text[marker.start() :])
    # Mistral's templates accept only ids of nine letters and digits.
    made = tuple(
        ModelToolCall(uuid4().hex[:9], name, sent if isinstance(sent, str) else json.dumps(sent))
        for name, sent in calls
    )
    return Message("assistant", prose, made) if made else None


def _parse(text: str) -> list[_Call]:
    """Return the calls in a text that holds nothing else, or else none."""
    calls: list[_Call] = []
    try:
        while text := _BETWEEN_CALLS.sub("", text, count=1):
            if function := _FUNCTION.match(text):
                calls.append((function[1], _parameters(function[2])))
                text = text[function.end() :]
                continue
            named = _NAME_BEFORE_JSON.match(text)
            value, end = json.JSONDecoder().raw_decode(text, named.end() if named else 0)
            if named:
                calls.append((named[1] or named[2], value))
            else:
                calls += map(_from_json, value if isinstance(value, list) else [value])
            text = text[end:]
    except (ValueError, RecursionError):
        return []
    return calls


def _parameters(body: str) -> object:
    if body.lstrip().startswith("{"):
        return body
    if _PARAMETER.sub("", body).strip():
        raise ValueError("a parameter is not closed")
    return dict(_PARAMETER.findall(body))


def _from_json(value: object) -> _Call:
    match value:
        case {"name": str(name), "arguments": sent} | {"name": str(name), "parameters": sent}:
            return name, sent
    raise ValueError("not a call")
