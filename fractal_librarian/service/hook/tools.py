"""Translates a call of a Claude Code tool into the capability and paths that a lease checks."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from fractal_librarian.base.paths import real_path, within
from fractal_librarian.broker.bound_arguments import bind_arguments
from fractal_librarian.broker.replies import Invalid
from fractal_librarian.broker.schemas import SchemaShape
from fractal_librarian.journal import Json
from fractal_librarian.lease.argument_rules import RUNTIME_EQUIVALENTS, Bindings
from fractal_librarian.lease.decision import PathAccess
from fractal_librarian.lease.facts import Effect, Operation
from fractal_librarian.lease.protected_files import ProtectedFiles
from fractal_librarian.lease.terms import GENERAL_FORMS, RUNTIME, Access, Lease, Permission
from fractal_librarian.service.hook.own_files import OwnFiles, OwnUse
from fractal_librarian.service.hook.rules import RuntimeCall

SERVER = "librarian"
"""The name of our MCP server in a client's configuration."""

SHELL = "shell.run"

EXEMPT_TOOLS = frozenset(
    {f"mcp__{SERVER}__{operation}" for operation in Operation}
    | {"TodoWrite", "TodoRead", "TaskCreate", "TaskGet", "TaskList", "TaskUpdate"}
    | {"ToolSearch", "AskUserQuestion", "EnterPlanMode", "ExitPlanMode"}
    | {"StructuredOutput", "TaskStop", "TaskOutput", "KillShell", "BashOutput"}
)
"""The broker checks its own three tools. The others affect only the conversation."""

_WILDCARD = re.compile(r"[*?\[({\\]")
_BRACES = re.compile(r"\{([^{}]*)\}")
_MAX_PATTERNS = 256
_MAX_LINKS = 40  # Linux follows no more in one path.


class MalformedPayloadError(ValueError):
    """The payload does not say what the tool would do."""


@dataclass(frozen=True)
class HookCall:
    tool: str
    input: Json
    cwd: str
    own_files: OwnFiles = field(default_factory=OwnFiles)


def read_payload(payload: bytes) -> HookCall:
    try:
        sent = json.loads(payload)
    except (ValueError, RecursionError):
        raise MalformedPayloadError("the hook's input is not JSON") from None
    match sent:
        case {"hook_event_name": event} if event != "PreToolUse":
            raise MalformedPayloadError("this hook is for PreToolUse only")
        case {"tool_name": str(tool), "tool_input": dict(given)}:
            # The name goes into a permanent fact, so it must not be free text.
            if re.fullmatch(r"[\w.:-]{1,128}", tool, re.ASCII):
                return HookCall(tool, given, str(sent.get("cwd") or ""), OwnFiles.of(sent))
    raise MalformedPayloadError("the hook's input needs a tool_name and a tool_input")


def is_exempt(call: HookCall, lease: Lease) -> bool:
    """Return whether the call needs no decision. A lease can still restrict it by its full name."""
    named = (*lease.deny, *lease.ask, *lease.bind, *lease.budget.calls_of)
    if call.tool in EXEMPT_TOOLS:
        return RUNTIME + call.tool not in named
    with suppress(MalformedPayloadError):
        if use := _own_use(call, _interpret_tool(call, lease), lease):
            return use.free and RUNTIME + use.kind not in named
    return False


def interpret(call: HookCall, lease: Lease) -> RuntimeCall:
    """Return what the call would do. Raise MalformedPayloadError if that cannot be known."""
    runtime_call = _interpret_tool(call, lease)
    if use := _own_use(call, runtime_call, lease):
        runtime_call = RuntimeCall(RUNTIME + use.kind, Effect.UNKNOWN, size=runtime_call.size)
    runtime_call = _apply_bindings(call, runtime_call, lease)
    examine = partial(ProtectedFiles(lease).examine, recursive=runtime_call.recursive)
    runtime_call = replace(runtime_call, accesses=tuple(map(examine, runtime_call.accesses)))
    hard_linked = tuple(filter(_changes_hard_link, runtime_call.accesses))
    return replace(runtime_call, is_shell=runtime_call.name == SHELL, hard_linked=hard_linked)


def _own_use(call: HookCall, runtime_call: RuntimeCall, lease: Lease) -> OwnUse | None:
    """Return how the call uses Claude Code's own files, if it touches no other file or root."""
    uses = set()
    for path in runtime_call.accesses:
        in_root = any(within(path.real, root) or within(root, path.real) for root in lease.roots)
        if in_root or _changes_hard_link(path):
            return None
        uses.add(call.own_files.use(path.real, changes=path.access is not Access.READ))
    return uses.pop() if len(uses) == 1 else None


def _changes_hard_link(path: PathAccess) -> bool:
    changes_file = path.access is Access.WRITE and os.path.isfile(path.real)
    return changes_file and os.stat(path.real).st_nlink > 1


def _apply_bindings(call: HookCall, runtime_call: RuntimeCall, lease: Lease) -> RuntimeCall:
    """Check the arguments against the lease's `[bind]` rules, and add the paths that they bind."""
    rules = Bindings(lease, runtime_call.name).restrictive
    if not rules:
        return runtime_call
    own = runtime_call.name.startswith(RUNTIME)
    arguments = call.input if own else _as_capability(call, runtime_call)
    # With no schema, a rule is the only evidence that the tool has an argument. For a built-in
    # tool, a rule that applies to every provider ("*") does not count.
    named = (r for r in rules if r.exact and (own or not r.tools.startswith("*")))
    keys = (*arguments, *(rule.argument.partition(".")[0] for rule in named))
    shape = SchemaShape.of({"properties": {key: {} for key in keys}})
    try:
        bound = bind_arguments(lease, runtime_call.name, shape, arguments)
    except Invalid as error:
        raise MalformedPayloadError(str(error).rstrip(".")) from error
    accesses = [c for found in bound.accesses for c in _accesses(call, found.typed, found.access)]
    return replace(
        runtime_call,
        accesses=(*runtime_call.accesses, *accesses),
        recursive=runtime_call.recursive or bool(accesses),
        unbound=bound.unbound,
    )


def _as_capability(call: HookCall, runtime_call: RuntimeCall) -> Json:
    """Return the arguments of the equivalent capability. None marks an unknown value."""
    if runtime_call.name == SHELL:
        return {"argv": None}
    arguments: Json = {"path": [path.real for path in runtime_call.accesses]}
    if runtime_call.name == "files.edit":
        arguments |= {"old": call.input.get("old_string"), "new": call.input.get("new_string")}
    elif runtime_call.name == "files.search":
        arguments["text"] = None  # A regular expression can match text other than its own.
    elif runtime_call.effect is Effect.MUTATE:
        arguments["text"] = call.input["content"] if call.tool == "Write" else None
    return arguments


def _interpret_tool(call: HookCall, lease: Lease) -> RuntimeCall:
    name = RUNTIME_EQUIVALENTS.get(call.tool, RUNTIME + call.tool)
    if lease.permission(name) is Permission.UNLISTED:
        name = GENERAL_FORMS.get(name, name)  # Whoever may write a whole file may edit it.
    match call.tool:
        case "Read" | "NotebookRead":
            return RuntimeCall(name, Effect.READ, _accesses(call, _file(call), Access.READ))
        case "Write":
            accesses = _accesses(call, _file(call), Access.CREATE)
            if any(os.path.lexists(path.real) for path in accesses):
                accesses = _accesses(call, _file(call), Access.WRITE)
            return RuntimeCall(name, Effect.MUTATE, accesses, _size(call.input, "content"))
        case "Edit" | "MultiEdit" | "NotebookEdit":
            accesses = _accesses(call, _file(call), Access.WRITE)
            return RuntimeCall(name, Effect.MUTATE, accesses, _edit_size(call, accesses[0].real))
        case "Glob" | "LS" | "Grep":
            found = [
                c for folder in _search_roots(call) for c in _accesses(call, folder, Access.READ)
            ]
            return RuntimeCall(name, Effect.READ, tuple(found), recursive=True)
    return RuntimeCall(name, Effect.UNKNOWN)


def _text(given: Any, key: str, default: str | None = None) -> str:
    value = given.get(key) if isinstance(given, dict) else None
    value = default if value is None else value
    if not isinstance(value, str):
        raise MalformedPayloadError(f"{key} must be text")
    return value


def _size(given: Any, key: str, default: str | None = None) -> int:
    return len(_text(given, key, default).encode(errors="replace"))


def _file(call: HookCall) -> str:
    return _text(call.input, "notebook_path" if call.tool.startswith("Notebook") else "file_path")


def _accesses(call: HookCall, typed: str, access: Access) -> tuple[PathAccess, ...]:
    """Return every file that the path could mean, since we do not control how it is opened."""
    too_long = max(len(typed), len(call.cwd)) > 4096
    if not typed.strip() or too_long or re.search("[\0\ud800-\udfff]", typed + call.cwd):
        raise MalformedPayloadError("that is not a path")
    reals = []
    for spelling in (typed, typed.strip()):
        at_home = spelling == "~" or spelling.startswith("~/")
        full = os.path.join(call.cwd, os.path.expanduser(spelling) if at_home else spelling)
        if not os.path.isabs(full):
            raise MalformedPayloadError("a relative path needs the payload's cwd")
        # The kernel and Node resolve `..` after a symlink differently, so check both.
        for path in dict.fromkeys((full, os.path.normpath(full))):
            if _depends_on_process(path):
                raise MalformedPayloadError("a path may not lead through /proc/self")
            reals.append(real_path(path))
    return tuple(PathAccess(typed, real, access) for real in dict.fromkeys(reals))


def _depends_on_process(path: str) -> bool:
    """Return whether the path follows a link that leads elsewhere for the runtime than for us."""
    folder, names, links = "/", path.split("/"), 0
    while names and links <= _MAX_LINKS:
        here = os.path.normpath(os.path.join(folder, names.pop(0)))
        if here in ("/proc/self", "/proc/thread-self"):
            return True
        if os.path.islink(here):
            target, links = os.readlink(here), links + 1
            folder, names = "/" if os.path.isabs(target) else folder, target.split("/") + names
        else:
            folder = here
    return False


def _edit_size(call: HookCall, path: str) -> int:
    if call.tool == "NotebookEdit":
        return _size(call.input, "new_source", "")
    edits = call.input.get("edits") if call.tool == "MultiEdit" else [call.input]
    if not isinstance(edits, list):
        raise MalformedPayloadError("edits must be a list")
    return sum(_size(edit, "new_string") * _replacement_count(edit, path) for edit in edits)


def _replacement_count(edit: Json, path: str) -> int:
    if not (edit.get("replace_all") and os.path.isfile(path)):
        return 1
    old = _text(edit, "old_string").encode(errors="replace")
    with open(path, "rb") as file:
        return max(1, sum(block.count(old) for block in iter(lambda: file.read(2**22), b"")))


def _search_roots(call: HookCall) -> list[str]:
    """Return the folders where a search starts, including a pattern's literal prefix."""
    base = _text(call.input, "path", "") or call.cwd
    pattern = _text(call.input, "pattern") if call.tool == "Glob" else _text(call.input, "glob", "")
    starts = [base] if call.tool != "Glob" else []
    for choice in _expand_braces(pattern):
        wild = _WILDCARD.search(choice)
        plain = choice[: wild.start()].rpartition("/") if wild else (choice, "", "")
        start = plain[0] + plain[1]
        if ".." in choice[len(start) :].replace("\\", "").split("/"):
            raise MalformedPayloadError("a pattern may not climb with .. after a wildcard")
        if call.tool == "Glob" or ".." in start.split("/"):
            starts.append(start if start.startswith("~/") else os.path.join(base, start))
    return list(dict.fromkeys(starts))


def _expand_braces(pattern: str) -> list[str]:
    done: list[str] = []
    pending = [pattern]
    while pending:
        if len(pattern) > 4096 or len(done) + len(pending) > _MAX_PATTERNS:
            raise MalformedPayloadError("the pattern is too long, or has too many alternatives")
        text = pending.pop()
        if found := _BRACES.search(text):
            pending += [
                text[: found.start()] + c + text[found.end() :] for c in found[1].split(",")
            ]
        else:
            done.append(text)
    return done
