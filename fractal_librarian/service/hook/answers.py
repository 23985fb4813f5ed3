"""The JSON answers that the hook gives Claude Code."""

import json

HookAnswer = dict[str, object]


def allow(reason: str) -> HookAnswer:
    return _answer("allow", reason)


def deny(reason: str) -> HookAnswer:
    return _answer("deny", reason)


def halt(reason: str, for_operator: str) -> HookAnswer:
    """Deny the call, and end the agent's turn."""
    return {**deny(reason), "continue": False, "stopReason": for_operator}


def undecided(cause: str) -> HookAnswer:
    return deny(f"The lease could not be checked: {cause}. Tell the operator, and end your turn.")


def is_session_start(payload: bytes) -> bool:
    """Return whether the payload starts a conversation, and so has no call to deny."""
    try:
        sent = json.loads(payload)
    except (ValueError, RecursionError):
        return False
    return isinstance(sent, dict) and sent.get("hook_event_name") == "SessionStart"


def add_context(context: str) -> HookAnswer:
    return {"hookSpecificOutput": {"hookEventName": "SessionStart", "additionalContext": context}}


def _answer(decision: str, reason: str) -> HookAnswer:
    fields = {"permissionDecision": decision, "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **fields}}
