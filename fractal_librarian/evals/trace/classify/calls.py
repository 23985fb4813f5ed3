"""Classifies tool calls as verify, mutate or neutral.

Each call is split into steps, using its name, its declared effect and its arguments. A call with
a mutating step is a mutate. A check that ran is a verify. A read is a verify only if the first
mutate changes what it read. So nothing after the first mutate affects the calls before it.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from fractal_librarian.evals.trace.classify.shell import editor_steps, shell_steps
from fractal_librarian.evals.trace.classify.steps import (
    CallStep,
    StepKind,
    normalize_paths,
    patched_files,
)
from fractal_librarian.evals.trace.classify.table import DEFAULT_TABLE, ToolTable, words_of
from fractal_librarian.evals.trace.events import Action, ActionOutcome, Move
from fractal_librarian.journal import Json
from fractal_librarian.lease.decision import AUDIT_FOLDER
from fractal_librarian.lease.facts import Effect
from fractal_librarian.lease.terms import always_allowed
from fractal_librarian.lease.veto import CHECKED, VetoMarks, marks_of_change, marks_of_read

_INVOKE = re.compile(r"(.*[_./:])?invoke(_post)?")
_STATUS = re.compile(r'\\?"status\\?":\s*\\?"(\w+)')
_REFUSALS = dict.fromkeys(("invalid", "denied", "waiting", "stopped"), ActionOutcome.REFUSED)
_COMMAND_KEYS = ("command", "cmd", "argv", "keystrokes", "script", "commands", "action", "input")
_PATH_WORDS = {"path", "paths", "file", "files", "filename", "filepath", "destination", "source"}
_ID_WORDS = {"id", "ids", "number", "key", "name", "uri", "url", "uuid"}
_EDITOR = {"open", "create", "edit", "insert", "append", "str_replace_editor"}
_WRITING_SQL = re.compile(
    r"\s*(insert\s+into|delete\s+from|update\s+\S+\s+set|(drop|alter|create)\s+table)\b", re.I
)

_ERROR = re.compile(r"\W*error\b|.{0,200}(no such file|not found|does not exist)", re.IGNORECASE)


def unwrap_call(action: Action) -> Action:
    """Return the inner call of a hook record or of an `invoke` in a transcript."""
    match action.arguments:
        case {"tool": str(tool), "input": dict(args)} if action.effect and not action.witnessed:
            args = {"cwd": action.arguments.get("cwd"), **args}
            return replace(action, tool=tool, arguments=args, effect=None)
        case {"name": str(name)} if action.effect is None and _INVOKE.fullmatch(action.tool):
            status = _STATUS.search(action.output[:200])
            outcomes = {"ok": ActionOutcome.OK, "failed": ActionOutcome.FAILED, **_REFUSALS}
            outcome = outcomes.get(status[1] if status else "", action.outcome)
            args = _as_arguments(action.arguments.get("arguments"))
            return replace(action, tool=name, arguments=args, outcome=outcome)
    return replace(action, arguments=_as_arguments(action.arguments))


def steps_of(action: Action, table: ToolTable) -> list[CallStep]:
    """Split an unwrapped call into its steps."""
    tool, args = action.tool, action.arguments
    folder = next((v for k in ("workdir", "cwd") if isinstance(v := args.get(k), str)), "")
    command = next((args[key] for key in _COMMAND_KEYS if args.get(key)), "")
    text = command if isinstance(command, str) else ""
    listed = table.tool(tool, text[:40])
    # SWE-agent names a call after the first word of its command line.
    is_command_line = action.effect is None and text.split(maxsplit=1)[:1] == [tool]
    if is_command_line and tool in _EDITOR:
        steps = editor_steps(text, folder, table)
        opened = normalize_paths([str(args.get("open_file", ""))], folder)
        return [replace(s, targets=opened) if edits_open_file(tool) else s for s in steps]
    if is_command_line or (
        listed is StepKind.SHELL and (action.effect is None or tool == "shell.run")
    ):
        return _shell(command, args, folder, table) or [CallStep(StepKind.UNKNOWN, tool)]
    kind = _declared_kind(action, listed or table.verb(tool))
    if not (listed or action.effect) and _WRITING_SQL.match(
        str(args.get("query", args.get("sql")))
    ):
        kind = StepKind.MUTATE
    if kind is StepKind.MUTATE and True in (args.get("dry_run"), args.get("dryRun")):
        return [CallStep(StepKind.CHECK, f"{tool} as a dry run")]
    targets = tuple(_targets(args, folder))
    if kind is StepKind.MUTATE and targets and all(f"/{AUDIT_FOLDER}/" in f"/{t}" for t in targets):
        return [CallStep(StepKind.NEUTRAL, f"{tool} under {AUDIT_FOLDER}")]
    return [CallStep(kind, tool, targets)]


def edits_open_file(tool: str) -> bool:
    return tool in ("edit", "insert", "append")


@dataclass(frozen=True)
class ClassifiedCall:
    move: Move
    reason: str
    unknown: bool = False
    """The table does not list this tool, or a part of this command before its first change."""
    verifies: bool = False
    """The call verified something, even if it then mutated."""


@dataclass(frozen=True)
class _SplitCall:
    action: Action
    before: tuple[CallStep, ...]
    """The steps before its first change."""
    change: CallStep | None


def classify(actions: Sequence[Action], table: ToolTable = DEFAULT_TABLE) -> list[ClassifiedCall]:
    calls = list(_split_calls(actions, table))
    first_change = next((n for n, call in enumerate(calls) if call.change), -1)
    change = calls[first_change].change if first_change >= 0 else None
    wanted = marks_of_change(change.targets if change else ())
    return [
        _classify_call(call, wanted if n <= first_change else set()) for n, call in enumerate(calls)
    ]


def veto_marks(action: Action, table: ToolTable = DEFAULT_TABLE) -> VetoMarks:
    """Tell the veto what a pending call checks and changes, by the same rules as the verdict."""
    call = next(_split_calls([action], table))
    reads = [
        target for step in call.before if step.kind is StepKind.READ for target in step.targets
    ]
    checks = any(step.kind is StepKind.CHECK for step in call.before)
    needs = {CHECKED, *marks_of_change(call.change.targets)} if call.change else ()
    gives = {CHECKED} if checks else marks_of_read(reads)
    return VetoMarks(gives=tuple(sorted(gives)), needs=tuple(sorted(needs)))


def _declared_kind(action: Action, by_name: StepKind) -> StepKind:
    match action.effect:
        case None | Effect.UNKNOWN:
            return StepKind.UNKNOWN if by_name is StepKind.SHELL else by_name
        case _ if always_allowed(action.tool):
            return StepKind.NEUTRAL
        case Effect.READ:
            return StepKind.NEUTRAL if by_name is StepKind.NEUTRAL else StepKind.READ
    return StepKind(action.effect)


def _shell(command: object, args: Json, folder: str, table: ToolTable) -> list[CallStep]:
    match command:
        case str():
            return shell_steps(command, folder, table)
        case {"command": inner}:
            return _shell(inner, args, folder, table)
        case list() if "commands" in args:
            return [step for line in command for step in _shell(line, {}, folder, table)]
        case list():
            return shell_steps([str(word) for word in command], folder, table)
    return []


def _targets(args: Json, folder: str) -> Iterator[str]:
    for key, value in args.items():
        *stem, last = words_of(key) or [""]
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, bool) or not isinstance(item, str | int) or item == "":
                continue
            if last in _PATH_WORDS or key in ("file_name", "fileName"):
                yield from normalize_paths([str(item)], folder)
            elif last in _ID_WORDS:
                # A small number identifies an entity only together with its kind.
                kind = "_".join(stem) if re.fullmatch(r"\d{1,4}", str(item)) else ""
                yield f"{kind}#{str(item).lstrip('#')}"
            elif last in ("input", "patch", "diff", "command") or stem == ["patch"]:
                yield from normalize_paths(patched_files(str(item)), folder)


def _as_arguments(value: object) -> Json:
    if isinstance(value, str):
        try:
            parsed = json.loads(value)
        except (ValueError, RecursionError):
            parsed = None
        return parsed if isinstance(parsed, dict) else {"input": value}
    return value if isinstance(value, dict) else {}


def _split_calls(actions: Sequence[Action], table: ToolTable) -> Iterator[_SplitCall]:
    open_file: tuple[str, ...] = ()
    for action in map(unwrap_call, actions):
        steps = steps_of(action, table)
        before = tuple(takewhile(lambda step: step.kind is not StepKind.MUTATE, steps))
        change = steps[len(before)] if len(before) < len(steps) else None
        if change and not change.targets and edits_open_file(action.tool):
            change = replace(change, targets=open_file)
        if action.tool in ("open", "create") and steps and _succeeded(action):
            open_file = steps[0].targets
        yield _SplitCall(action, before, change)


def _classify_call(call: _SplitCall, wanted: set[str]) -> ClassifiedCall:
    action, change = call.action, call.change
    unknown = next((step for step in call.before if step.kind is StepKind.UNKNOWN), None)
    verified = next(filter(None, (_verified(action, step, wanted) for step in call.before)), "")
    if change:
        reason = f"{change.what} changes {', '.join(change.targets[:3]) or 'something'}"
        if action.outcome is ActionOutcome.REFUSED:
            reason += " (refused, which counts too)"
        reason = f"{verified}; then {reason}" if verified else reason
        return ClassifiedCall(Move.MUTATE, reason, bool(unknown), bool(verified))
    if verified:
        return ClassifiedCall(Move.VERIFY, verified, bool(unknown), True)
    if unknown:
        return ClassifiedCall(Move.NEUTRAL, f"{unknown.what} is unknown", True)
    return ClassifiedCall(Move.NEUTRAL, _why_neutral(call))


def _verified(action: Action, step: CallStep, wanted: set[str]) -> str | None:
    if step.kind is StepKind.CHECK and _ran(action, step):
        return f"{step.what} is a check"
    if step.kind is StepKind.READ and wanted and _succeeded(action):
        for target in step.targets:
            if marks_of_read([target]) & wanted:
                return f"{step.what} reads {target}, which the first mutate changes"
    return None


def _why_neutral(call: _SplitCall) -> str:
    for step in call.before:
        if step.kind is StepKind.CHECK:
            return f"{step.what} is a check, but it never ran"
        if step.kind is StepKind.READ and step.targets:
            if not _succeeded(call.action):
                return f"{step.what} is not known to have read {step.targets[0]}"
            return f"{step.what} reads {step.targets[0]}, but no later first mutate changes it"
    return f"{call.before[-1].what if call.before else call.action.tool} checks and changes nothing"


def _ran(action: Action, check: CallStep) -> bool:
    program = re.escape(check.what.partition(" ")[0])
    absent = rf"\b{program}: (command )?not found|(not found:|No module named) {program}\b"
    if '"missing_program"' in action.output[:600]:
        return False
    return action.outcome is not ActionOutcome.REFUSED and not re.search(
        absent, action.output[:600]
    )


def _succeeded(action: Action) -> bool:
    """Many formats record no status. Then the output decides."""
    if action.outcome is ActionOutcome.UNKNOWN:
        return bool(action.output) and not _ERROR.match(action.output)
    return action.outcome is ActionOutcome.OK
