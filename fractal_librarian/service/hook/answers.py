"""The JSON answers that the hook gives Claude Code."""

import json

HookAnswer = dict[str, object]

AFTER_TOOL_EVENTS = ("PostToolUse", "PostToolUseFailure")


def allow(reason: str) -> HookAnswer:
    return _answer("allow", reason)


def deny(reason: str) -> HookAnswer:
    return _answer("deny", reason)


def halt(reason: str, for_operator: str) -> HookAnswer:
    """Deny the call, and end the agent's turn."""
    return {**deny(reason), "continue": False, "stopReason": for_operator}


def undecided(cause: str | Exception) -> HookAnswer:
    if isinstance(cause, Exception):
        cause = f"{type(cause).__name__}: {str(cause)[:200]}"
    return deny(f"The lease could not be checked: {cause}. Tell the operator, and end your turn.")


def output(answer: HookAnswer, payload: bytes) -> str:
    """Return the line to print. An error must not block an event that has no call to deny."""
    match answer:
        case {"hookSpecificOutput": {"permissionDecision": _}}:
            if is_session_start(payload) or is_after_tool(payload):
                answer = {}
    return json.dumps(answer)


def is_session_start(payload: bytes) -> bool:
    """Return whether the payload starts a conversation, and so has no call to deny."""
    return _text_in(payload, "hook_event_name") == "SessionStart"


def is_after_tool(payload: bytes) -> bool:
    """Return whether the payload says that a tool has run, and so has no call to deny."""
    return _text_in(payload, "hook_event_name") in AFTER_TOOL_EVENTS


def tool_use_of(payload: bytes) -> str:
    """Return the id that links the payloads from before and after one tool call."""
    return _text_in(payload, "tool_use_id")[:200]


def _text_in(payload: bytes, key: str) -> str:
    try:
        sent = json.loads(payload)
    except (ValueError, RecursionError):
        return ""
    value = sent.get(key) if isinstance(sent, dict) else None
    return value if isinstance(value, str) else ""


def add_context(context: str) -> HookAnswer:
    return {"hookSpecificOutput": {"hookEventName": "SessionStart", "additionalContext": context}}


def _answer(decision: str, reason: str) -> HookAnswer:
    fields = {"permissionDecision": decision, "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **fields}}
