"""Says what a call of one of Claude Code's tools is, in the lease's terms."""

import json
import os
import re
from dataclasses import dataclass, replace
from typing import Any

from fractal_librarian.broker.bound_arguments import bind_arguments
from fractal_librarian.broker.replies import Invalid
from fractal_librarian.broker.schemas import Shape
from fractal_librarian.journal import Json
from fractal_librarian.lease.argument_rules import JUDGED_AS, Bindings
from fractal_librarian.lease.decision import Claim
from fractal_librarian.lease.facts import Effect, Operation
from fractal_librarian.lease.paths import real_path
from fractal_librarian.lease.terms import RUNTIME, Access, Lease

SERVER = "librarian"
"""The name of our MCP server in a client's configuration."""

SHELL = "shell.run"

PASSING = frozenset(
    {f"mcp__{SERVER}__{operation}" for operation in Operation}
    | {"TodoWrite", "TodoRead", "TaskCreate", "TaskGet", "TaskList", "TaskUpdate"}
    | {"ToolSearch", "AskUserQuestion", "EnterPlanMode", "ExitPlanMode"}
)
"""The broker judges our own three itself, and the rest only keep the conversation's books."""

_WILD = re.compile(r"[*?\[({\\]")
_BRACES = re.compile(r"\{([^{}]*)\}")
_MOST_PATTERNS = 256


class MalformedError(ValueError):
    """The payload does not say what the tool would do."""


@dataclass(frozen=True)
class ToolCall:
    tool: str
    input: Json
    cwd: str


@dataclass(frozen=True)
class Meaning:
    name: str
    effect: Effect
    claims: tuple[Claim, ...] = ()
    size: int = 0
    """The bytes that it would write."""
    descends: bool = False
    """It reads all that lies beneath its claims."""
    unbound: tuple[str, ...] = ()


def read_payload(payload: bytes) -> ToolCall:
    try:
        sent = json.loads(payload)
    except (ValueError, RecursionError):
        raise MalformedError("the hook's input is not JSON") from None
    match sent:
        case {"hook_event_name": event} if event != "PreToolUse":
            raise MalformedError("this hook is for PreToolUse only")
        case {"tool_name": str(tool), "tool_input": dict(given)}:
            # The name goes into a permanent fact, so it may not be prose.
            if re.fullmatch(r"[\w.:-]{1,128}", tool, re.ASCII):
                return ToolCall(tool, given, str(sent.get("cwd") or ""))
    raise MalformedError("the hook's input needs a tool_name and a tool_input")


def passes(call: ToolCall, lease: Lease) -> bool:
    """Whether the tool needs no decision. A lease can still limit it by its full name."""
    named = RUNTIME + call.tool in (*lease.deny, *lease.ask, *lease.bind)
    return call.tool in PASSING and not named


def meaning_of(call: ToolCall, lease: Lease) -> Meaning:
    """What the call does, held to the lease's `[bind]` rules."""
    meaning = _plain_meaning(call)
    rules = Bindings(lease, meaning.name).restrictive
    if not rules:
        return meaning
    own = meaning.name.startswith(RUNTIME)
    arguments = call.input if own else _as_capability(call, meaning)
    # With no schema, a rule is the only sign that the tool has an argument. One for every
    # provider, as under "*", is no such sign for a built-in.
    named = (r for r in rules if r.exact and (own or not r.tools.startswith("*")))
    keys = (*arguments, *(rule.argument.partition(".")[0] for rule in named))
    shape = Shape.of({"properties": {key: {} for key in keys}})
    try:
        bound = bind_arguments(lease, meaning.name, shape, arguments)
    except Invalid as flaw:
        raise MalformedError(str(flaw).rstrip(".")) from flaw
    claims = [c for found in bound.claims for c in _claims(call, found.typed, found.access)]
    return replace(
        meaning,
        claims=(*meaning.claims, *claims),
        descends=meaning.descends or bool(claims),
        unbound=bound.unbound,
    )


def _as_capability(call: ToolCall, meaning: Meaning) -> Json:
    """The arguments of the capability that the tool counts as. None cannot be known."""
    if meaning.name == SHELL:
        return {"argv": None}
    arguments: Json = {"path": [claim.real for claim in meaning.claims]}
    if meaning.effect is Effect.MUTATE:
        arguments["text"] = call.input["content"] if call.tool == "Write" else None
    return arguments


def _plain_meaning(call: ToolCall) -> Meaning:
    name = JUDGED_AS.get(call.tool, RUNTIME + call.tool)
    match call.tool:
        case "Read" | "NotebookRead":
            return Meaning(name, Effect.READ, _claims(call, _file(call), Access.READ))
        case "Write":
            claims = _claims(call, _file(call), Access.CREATE)
            if any(os.path.lexists(claim.real) for claim in claims):
                claims = _claims(call, _file(call), Access.WRITE)
            return Meaning(name, Effect.MUTATE, claims, _size(call.input, "content"))
        case "Edit" | "MultiEdit" | "NotebookEdit":
            claims = _claims(call, _file(call), Access.WRITE)
            return Meaning(name, Effect.MUTATE, claims, _edited(call, claims[0].real))
        case "Glob" | "LS" | "Grep":
            found = [c for folder in _searched(call) for c in _claims(call, folder, Access.READ)]
            return Meaning(name, Effect.READ, tuple(found), descends=True)
    return Meaning(name, Effect.UNKNOWN)


def _text(given: Any, key: str, default: str | None = None) -> str:
    value = given.get(key) if isinstance(given, dict) else None
    value = default if value is None else value
    if not isinstance(value, str):
        raise MalformedError(f"{key} must be text")
    return value


def _size(given: Any, key: str, default: str | None = None) -> int:
    return len(_text(given, key, default).encode(errors="replace"))


def _file(call: ToolCall) -> str:
    return _text(call.input, "notebook_path" if call.tool.startswith("Notebook") else "file_path")


def _claims(call: ToolCall, typed: str, access: Access) -> tuple[Claim, ...]:
    """Every file that the name may mean, since the runtime opens it and we do not."""
    too_long = max(len(typed), len(call.cwd)) > 4096
    if not typed.strip() or too_long or re.search("[\0\ud800-\udfff]", typed + call.cwd):
        raise MalformedError("that is not a path")
    reals = []
    for spelling in (typed, typed.strip()):
        at_home = spelling == "~" or spelling.startswith("~/")
        full = os.path.join(call.cwd, os.path.expanduser(spelling) if at_home else spelling)
        if not os.path.isabs(full):
            raise MalformedError("a relative path needs the payload's cwd")
        # After a link, `..` leads one way for the kernel and another for Node.
        reals += [real_path(full), real_path(os.path.normpath(full))]
    return tuple(Claim(typed, real, access) for real in dict.fromkeys(reals))


def _edited(call: ToolCall, path: str) -> int:
    if call.tool == "NotebookEdit":
        return _size(call.input, "new_source", "")
    edits = call.input.get("edits") if call.tool == "MultiEdit" else [call.input]
    if not isinstance(edits, list):
        raise MalformedError("edits must be a list")
    return sum(_size(edit, "new_string") * _places(edit, path) for edit in edits)


def _places(edit: Json, path: str) -> int:
    if not (edit.get("replace_all") and os.path.isfile(path)):
        return 1
    old = _text(edit, "old_string").encode(errors="replace")
    with open(path, "rb") as file:
        return max(1, sum(block.count(old) for block in iter(lambda: file.read(2**22), b"")))


def _searched(call: ToolCall) -> list[str]:
    """The folders at which a search starts. A pattern's plain beginning moves the start."""
    base = _text(call.input, "path", "") or call.cwd
    pattern = _text(call.input, "pattern") if call.tool == "Glob" else _text(call.input, "glob", "")
    starts = [base] if call.tool != "Glob" else []
    for choice in _choices(pattern):
        wild = _WILD.search(choice)
        plain = choice[: wild.start()].rpartition("/") if wild else (choice, "", "")
        start = plain[0] + plain[1]
        if ".." in choice[len(start) :].replace("\\", "").split("/"):
            raise MalformedError("a pattern may not climb with .. after a wildcard")
        if call.tool == "Glob" or ".." in start.split("/"):
            starts.append(start if start.startswith("~/") else os.path.join(base, start))
    return list(dict.fromkeys(starts))


def _choices(pattern: str) -> list[str]:
    done: list[str] = []
    pending = [pattern]
    while pending:
        if len(pattern) > 4096 or len(done) + len(pending) > _MOST_PATTERNS:
            raise MalformedError("the pattern is too long, or has too many alternatives")
        text = pending.pop()
        if found := _BRACES.search(text):
            pending += [
                text[: found.start()] + c + text[found.end() :] for c in found[1].split(",")
            ]
        else:
            done.append(text)
    return done
