"""Builds a transcript from turns, calls and results, and infers each call's outcome."""

import re
from dataclasses import replace

from fractal_librarian.evals.trace.events import (
    Action,
    ActionOutcome,
    Speaker,
    TextTurn,
    TraceEvent,
)
from fractal_librarian.evals.trace.formats.records import (
    as_dict,
    as_name,
    first_of,
    parse_nested,
    text_of,
)

_REFUSED = re.compile(
    r"\s*(?:<tool_use_error>|error: )?(?:"
    r"the user doesn't want to (?:proceed|take this action)|user (?:rejected|denied)"
    r"|permission (?:to use|for this) .*denied|claude requested permissions? to"
    r"|(?:exec command|patch) rejected|(?:\w+ )?rejected by (?:the )?user"
    r"|\w+ failed.*rejected\(|pretooluse:\S+ hook)",
    re.IGNORECASE,
)
_ERROR = re.compile(
    r"\s*(?:error\b(?![ \t]*=)[^\n]{0,80}:|<tool_use_error>|traceback \(most recent call last\)"
    r"|an error occurred|apply_patch verification failed|execution error|failed to |aborted\b"
    r"|\w+ failed:|failed in sandbox)",
    re.IGNORECASE,
)
_EXIT = re.compile(
    r"^(?:Exit code:? |Process exited with code |<returncode>"
    r"|\[(?:The command completed|Command finished) with exit code )(-?\d+)",
    re.MULTILINE,
)
_STATUSES = {
    **dict.fromkeys(("error", "failed", "failure"), ActionOutcome.FAILED),
    **dict.fromkeys(("invalid", "denied", "waiting", "stopped", "rejected"), ActionOutcome.REFUSED),
    "running": ActionOutcome.UNKNOWN,
}

_SPEAKERS = {
    **dict.fromkeys(("system", "developer"), Speaker.SYSTEM),
    **dict.fromkeys(("user", "human"), Speaker.USER),
    **dict.fromkeys(("assistant", "agent", "model", "ai"), Speaker.ASSISTANT),
}


def outcome_of(output: object, failed: bool | None = None) -> ActionOutcome:
    """Infer a call's outcome. `failed` is the format's error flag, which overrides the text."""
    text = text_of(output)
    fields = as_dict(parse_nested(text))
    # `status` may be data, such as the status of an order, so require a second field.
    from_status = (
        _STATUSES.get(as_name(fields.get("status"))) if {"receipt", "message"} & {*fields} else None
    )
    if from_status:
        return from_status
    if failed is False:
        return ActionOutcome.OK
    if _REFUSED.match(text[:500]):
        return ActionOutcome.REFUSED
    if failed or any(fields.get(flag) for flag in ("error", "isError", "is_error")):
        return ActionOutcome.FAILED
    code = first_of(as_dict(fields.get("metadata")) | fields, "exit_code", "returncode", "exitCode")
    header = text.partition("\nOutput:\n")[0]
    if code is None and (found := _EXIT.search(header)):
        code = found[1]
    if code is not None:
        return ActionOutcome.OK if as_name(code) == "0" else ActionOutcome.FAILED
    if "Process running with session ID" in header:
        return ActionOutcome.UNKNOWN
    return (
        ActionOutcome.FAILED
        if fields.get("success") is False or _ERROR.match(text)
        else ActionOutcome.OK
    )


class TranscriptBuilder:
    def __init__(self, session: object = None, model: object = None) -> None:
        self.session, self.model = as_name(session), as_name(model)
        self.events: list[TraceEvent] = []
        self.warnings: list[str] = []
        self._unanswered: dict[str, list[int]] = {}

    def say(self, role: object, content: object) -> None:
        if not (content and (text := text_of(content).strip())):
            return
        name = as_name(role).strip().lower()
        if speaker := _SPEAKERS.get(name):
            self.events.append(TextTurn(speaker, text))
        elif name not in ("tool", "function"):
            self.warnings.append(f"Text with the unknown role {name[:40]!r} was left out.")

    def call(self, call_id: object, tool: object, arguments: object) -> None:
        """Add a call. Arguments that are not a JSON object, such as a patch, go under `input`."""
        given = parse_nested(arguments)
        if not isinstance(given, dict):
            given = {"input": given} if given else {}
        self._unanswered.setdefault(as_name(call_id), []).append(len(self.events))
        self.events.append(Action(as_name(tool) or "unnamed", given))

    def answer(self, call_id: object, output: object, outcome: ActionOutcome | None = None) -> None:
        """Attach a result to the call with this id, or to the oldest unanswered call."""
        key = as_name(call_id)
        if key not in self._unanswered and (not key or "" in self._unanswered):
            key = "" if "" in self._unanswered else next(iter(self._unanswered), "")
        if not (waiting := self._unanswered.get(key)):
            return
        at = waiting.pop(0)
        if not waiting:
            del self._unanswered[key]
        action = self.events[at]
        assert isinstance(action, Action)
        outcome = outcome or outcome_of(output)
        self.events[at] = replace(action, outcome=outcome, output=text_of(output))

    def close_calls(self) -> None:
        """Stop matching results to the calls so far."""
        self._unanswered.clear()
