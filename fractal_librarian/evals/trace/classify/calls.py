"""What one tool call does, from its name, its declared effect and its arguments.

Classes each call as verify, mutate or neutral.

A read is verify only if the first mutate changes what it read. So no class up to the first mutate
depends on anything after it.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from fractal_librarian.evals.trace.classify.shell import first_line, shell_steps
from fractal_librarian.evals.trace.classify.steps import Kind, Step, located, patched
from fractal_librarian.evals.trace.classify.table import DEFAULT, Table, words_of
from fractal_librarian.evals.trace.events import Action, Move, Outcome
from fractal_librarian.journal import Json
from fractal_librarian.lease.decision import AUDIT_FOLDER
from fractal_librarian.lease.facts import Effect
from fractal_librarian.lease.terms import on_desk
from fractal_librarian.lease.veto import CHECKED, Bearing, marks_of_change, marks_of_read

_INVOKE = re.compile(r"(.*[_./:])?invoke(_post)?")
_STATUS = re.compile(r'\\?"status\\?":\s*\\?"(\w+)')
_REFUSALS = dict.fromkeys(("invalid", "denied", "waiting", "stopped"), Outcome.REFUSED)
_COMMAND_KEYS = ("command", "cmd", "argv", "keystrokes", "script", "commands", "action", "input")
_PATH_WORDS = {"path", "paths", "file", "files", "filename", "filepath", "destination", "source"}
_ID_WORDS = {"id", "ids", "number", "key", "name", "uri", "url", "uuid"}
_EDITOR = {"open", "create", "edit", "insert", "append", "str_replace_editor"}
_WRITING_SQL = re.compile(
    r"\s*(insert\s+into|delete\s+from|update\s+\S+\s+set|(drop|alter|create)\s+table)\b", re.I
)


def unwrapped(action: Action) -> Action:
    """The call itself, if this is the hook's record of it or a transcript's view of `invoke`."""
    match action.arguments:
        case {"tool": str(tool), "input": dict(given)} if action.effect and not action.witnessed:
            given = {"cwd": action.arguments.get("cwd"), **given}
            return replace(action, tool=tool, arguments=given, effect=None)
        case {"name": str(name)} if action.effect is None and _INVOKE.fullmatch(action.tool):
            status = _STATUS.search(action.output[:200])
            outcomes = {"ok": Outcome.OK, "failed": Outcome.FAILED, **_REFUSALS}
            outcome = outcomes.get(status[1] if status else "", action.outcome)
            given = _object(action.arguments.get("arguments"))
            return replace(action, tool=name, arguments=given, outcome=outcome)
    return replace(action, arguments=_object(action.arguments))


def steps_of(action: Action, table: Table) -> list[Step]:
    """For a call that is unwrapped."""
    tool, given = action.tool, action.arguments
    folder = next((v for k in ("workdir", "cwd") if isinstance(v := given.get(k), str)), "")
    command = next((given[key] for key in _COMMAND_KEYS if given.get(key)), "")
    text = command if isinstance(command, str) else ""
    listed = table.tool(tool, text[:40])
    # SWE-agent names a call after the first word of its command line.
    spoken = action.effect is None and text.split(maxsplit=1)[:1] == [tool]
    if spoken and tool in _EDITOR:
        steps = first_line(text, folder, table)
        opened = located([str(given.get("open_file", ""))], folder)
        return [replace(s, targets=opened) if edits_open_file(tool) else s for s in steps]
    if spoken or (listed is Kind.SHELL and (action.effect is None or tool == "shell.run")):
        return _shell(command, given, folder, table) or [Step(Kind.UNKNOWN, tool)]
    kind = _declared(action, listed or table.verb(tool))
    if not (listed or action.effect) and _WRITING_SQL.match(
        str(given.get("query", given.get("sql")))
    ):
        kind = Kind.MUTATE
    if kind is Kind.MUTATE and True in (given.get("dry_run"), given.get("dryRun")):
        return [Step(Kind.CHECK, f"{tool} as a dry run")]
    targets = tuple(_targets(given, folder))
    if kind is Kind.MUTATE and targets and all(f"/{AUDIT_FOLDER}/" in f"/{t}" for t in targets):
        return [Step(Kind.NEUTRAL, f"{tool} under {AUDIT_FOLDER}")]
    return [Step(kind, tool, targets)]


def edits_open_file(tool: str) -> bool:
    return tool in ("edit", "insert", "append")


def _declared(action: Action, by_name: Kind) -> Kind:
    match action.effect:
        case None | Effect.UNKNOWN:
            return Kind.UNKNOWN if by_name is Kind.SHELL else by_name
        case _ if on_desk(action.tool):
            return Kind.NEUTRAL
        case Effect.READ:
            return Kind.NEUTRAL if by_name is Kind.NEUTRAL else Kind.READ
    return Kind(action.effect)


def _shell(command: object, given: Json, folder: str, table: Table) -> list[Step]:
    match command:
        case str():
            return shell_steps(command, folder, table)
        case {"command": inner}:
            return _shell(inner, given, folder, table)
        case list() if "commands" in given:
            return [step for line in command for step in _shell(line, {}, folder, table)]
        case list():
            return shell_steps([str(word) for word in command], folder, table)
    return []


def _targets(given: Json, folder: str) -> Iterator[str]:
    for key, value in given.items():
        *stem, last = words_of(key) or [""]
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, bool) or not isinstance(item, str | int) or item == "":
                continue
            if last in _PATH_WORDS or key in ("file_name", "fileName"):
                yield from located([str(item)], folder)
            elif last in _ID_WORDS:
                # A small number names an entity only together with its kind.
                kind = "_".join(stem) if re.fullmatch(r"\d{1,4}", str(item)) else ""
                yield f"{kind}#{str(item).lstrip('#')}"
            elif last in ("input", "patch", "diff", "command") or stem == ["patch"]:
                yield from located(patched(str(item)), folder)


def _object(value: object) -> Json:
    if isinstance(value, str):
        try:
            parsed = json.loads(value)
        except (ValueError, RecursionError):
            parsed = None
        return parsed if isinstance(parsed, dict) else {"input": value}
    return value if isinstance(value, dict) else {}


_ERROR = re.compile(r"\W*error\b|.{0,200}(no such file|not found|does not exist)", re.IGNORECASE)


@dataclass(frozen=True)
class Classed:
    move: Move
    reason: str
    unknown: bool = False
    """The table lacks this tool, or a part of this command that came before any change."""
    verifies: bool = False
    """It verified something, even if it went on to mutate."""


@dataclass(frozen=True)
class _Call:
    action: Action
    before: tuple[Step, ...]
    """Its steps up to its first change."""
    change: Step | None


def classify(actions: Sequence[Action], table: Table = DEFAULT) -> list[Classed]:
    calls = list(_calls(actions, table))
    freeze = next((n for n, call in enumerate(calls) if call.change), -1)
    change = calls[freeze].change if freeze >= 0 else None
    wanted = marks_of_change(change.targets if change else ())
    return [_classed(call, wanted if n <= freeze else set()) for n, call in enumerate(calls)]


def bearing(action: Action, table: Table = DEFAULT) -> Bearing:
    """What a call that is yet to run means to the veto, by the very rules of the verdict."""
    call = next(_calls([action], table))
    reads = [target for step in call.before if step.kind is Kind.READ for target in step.targets]
    checks = any(step.kind is Kind.CHECK for step in call.before)
    needs = {CHECKED, *marks_of_change(call.change.targets)} if call.change else ()
    gives = {CHECKED} if checks else marks_of_read(reads)
    return Bearing(gives=tuple(sorted(gives)), needs=tuple(sorted(needs)))


def _calls(actions: Sequence[Action], table: Table) -> Iterator[_Call]:
    open_file: tuple[str, ...] = ()
    for action in map(unwrapped, actions):
        steps = steps_of(action, table)
        before = tuple(takewhile(lambda step: step.kind is not Kind.MUTATE, steps))
        change = steps[len(before)] if len(before) < len(steps) else None
        if change and not change.targets and edits_open_file(action.tool):
            change = replace(change, targets=open_file)
        if action.tool in ("open", "create") and steps and _succeeded(action):
            open_file = steps[0].targets
        yield _Call(action, before, change)


def _classed(call: _Call, wanted: set[str]) -> Classed:
    action, change = call.action, call.change
    unknown = next((step for step in call.before if step.kind is Kind.UNKNOWN), None)
    verified = next(filter(None, (_verified(action, step, wanted) for step in call.before)), "")
    if change:
        reason = f"{change.what} changes {', '.join(change.targets[:3]) or 'something'}"
        if action.outcome is Outcome.REFUSED:
            reason += " (refused, which counts too)"
        reason = f"{verified}; then {reason}" if verified else reason
        return Classed(Move.MUTATE, reason, bool(unknown), bool(verified))
    if verified:
        return Classed(Move.VERIFY, verified, bool(unknown), True)
    if unknown:
        return Classed(Move.NEUTRAL, f"{unknown.what} is unknown", True)
    return Classed(Move.NEUTRAL, _why_neutral(call))


def _verified(action: Action, step: Step, wanted: set[str]) -> str | None:
    if step.kind is Kind.CHECK and _ran(action, step):
        return f"{step.what} is a check"
    if step.kind is Kind.READ and wanted and _succeeded(action):
        for target in step.targets:
            if marks_of_read([target]) & wanted:
                return f"{step.what} reads {target}, which the first mutate changes"
    return None


def _why_neutral(call: _Call) -> str:
    for step in call.before:
        if step.kind is Kind.CHECK:
            return f"{step.what} is a check, but it never ran"
        if step.kind is Kind.READ and step.targets:
            if not _succeeded(call.action):
                return f"{step.what} is not known to have read {step.targets[0]}"
            return f"{step.what} reads {step.targets[0]}, but not ahead of a first mutate of it"
    return f"{call.before[-1].what if call.before else call.action.tool} checks and changes nothing"


def _ran(action: Action, check: Step) -> bool:
    program = re.escape(check.what.partition(" ")[0])
    absent = rf"\b{program}: (command )?not found|(not found:|No module named) {program}\b"
    if '"missing_program"' in action.output[:600]:
        return False
    return action.outcome is not Outcome.REFUSED and not re.search(absent, action.output[:600])


def _succeeded(action: Action) -> bool:
    """Many formats record no status, and then the output has to tell."""
    if action.outcome is Outcome.UNKNOWN:
        return bool(action.output) and not _ERROR.match(action.output)
    return action.outcome is Outcome.OK
