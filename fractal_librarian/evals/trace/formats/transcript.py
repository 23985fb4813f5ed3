"""How a call ended, where only its output says so.

A transcript as it is read: calls in the order made, each joined to its result.
"""

import re
from dataclasses import replace

from fractal_librarian.evals.trace.events import Action, Event, Outcome, Speaker, Turn
from fractal_librarian.evals.trace.formats.records import first, mapping, text_of, unpacked, word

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
    **dict.fromkeys(("error", "failed", "failure"), Outcome.FAILED),
    **dict.fromkeys(("invalid", "denied", "waiting", "stopped", "rejected"), Outcome.REFUSED),
    "running": Outcome.UNKNOWN,
}


def outcome_of(output: object, failed: bool | None = None) -> Outcome:
    """`failed` is the format's own error flag, if it has one. It outranks the output's words."""
    text = text_of(output)
    fields = mapping(unpacked(text))
    # A status may as well be that of an order which was looked up, so it needs company.
    told = _STATUSES.get(word(fields.get("status"))) if {"receipt", "message"} & {*fields} else None
    if told:
        return told
    if failed is False:
        return Outcome.OK
    if _REFUSED.match(text[:500]):
        return Outcome.REFUSED
    if failed or any(fields.get(flag) for flag in ("error", "isError", "is_error")):
        return Outcome.FAILED
    code = first(mapping(fields.get("metadata")) | fields, "exit_code", "returncode", "exitCode")
    header = text.partition("\nOutput:\n")[0]
    if code is None and (found := _EXIT.search(header)):
        code = found[1]
    if code is not None:
        return Outcome.OK if word(code) == "0" else Outcome.FAILED
    if "Process running with session ID" in header:
        return Outcome.UNKNOWN
    return Outcome.FAILED if fields.get("success") is False or _ERROR.match(text) else Outcome.OK


_SPEAKERS = {
    **dict.fromkeys(("system", "developer"), Speaker.SYSTEM),
    **dict.fromkeys(("user", "human"), Speaker.USER),
    **dict.fromkeys(("assistant", "agent", "model", "ai"), Speaker.ASSISTANT),
}


class Draft:
    def __init__(self, session: object = None, model: object = None) -> None:
        self.session, self.model = word(session), word(model)
        self.events: list[Event] = []
        self.warnings: list[str] = []
        self._unanswered: dict[str, list[int]] = {}

    def say(self, role: object, content: object) -> None:
        if not (content and (text := text_of(content).strip())):
            return
        name = word(role).strip().lower()
        if speaker := _SPEAKERS.get(name):
            self.events.append(Turn(speaker, text))
        elif name not in ("tool", "function"):
            self.warnings.append(f"Text with the unknown role {name[:40]!r} was left out.")

    def call(self, call_id: object, tool: object, arguments: object) -> None:
        """Arguments that are no JSON object, such as a patch, stand under `input`."""
        given = unpacked(arguments)
        if not isinstance(given, dict):
            given = {"input": given} if given else {}
        self._unanswered.setdefault(word(call_id), []).append(len(self.events))
        self.events.append(Action(word(tool) or "unnamed", given))

    def answer(self, call_id: object, output: object, outcome: Outcome | None = None) -> None:
        """Answer the call with this id; with no id, the oldest that has no result."""
        key = word(call_id)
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
        """No result can come any more for the calls so far."""
        self._unanswered.clear()
