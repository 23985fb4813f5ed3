"""Splits a shell command into steps that read, check or change things. Nothing is executed.

`parse` uses tree-sitter to list a script's simple commands in execution order. `_ShellAnalyzer`
then looks each one up in the tool table, following wrappers, nested shells and `cd`.
"""

import posixpath
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from fractal_librarian.evals.trace.classify.steps import (
    CallStep,
    StepKind,
    normalize_paths,
    patched_files,
)
from fractal_librarian.evals.trace.classify.table import ToolTable, words_of

_BASH = Language(tree_sitter_bash.language())
_WRITING = {">", ">>", ">|", "&>", "&>>", ">&"}
_REDIRECTS = {"file_redirect", "heredoc_redirect", "herestring_redirect"}
_FOLLOWING = {"pipeline", "list", "command", "redirected_statement", "subshell"}
_PIPE = re.compile(r"\|+&?")
_MAX_PIPES = 1000
_MAX_REDIRECTS = 1000
_SHORT_SCRIPT = 2000
_PARSE_TIMEOUT_SECONDS = 0.5

_SHELLS = {"sh", "bash", "zsh", "dash", "ksh", "pwsh", "powershell"}
_INTERPRETERS = re.compile(r"python[\d.]*|node|ruby|php")
_TEST_SCRIPT = re.compile(r"(run_?)?tests?([_-].*)?\.\w+|.*[_.]test\.\w+")
_WRITING_CODE = re.compile(
    r"""\bopen\([^()]*,\s*(?:mode=)?['"](?:[wax]|r\+)|\.write_(?:text|bytes)\(|\bwriteFile"""
    r"|\bos\.(?:remove|unlink|rename|replace|makedirs|mkdir)\(|\bshutil\.(?:rmtree|move|copy)"
)
_QUOTED = re.compile(r"""['"]([\w./-]+\.\w+)['"]""")
_DRY_RUN_FLAGS = {"--dry-run", "--dryrun", "--check", "--check-only", "--diff"}
_FIX_FLAGS = {"--fix", "--write", "--fix-only", "--autocorrect", "--snapshot-update"}
_CHECKING_TASKS = {"test", "tests", "lint", "check", "typecheck", "build", "compile", "verify"}
_CHANGING_TASKS = {"fix", "install", "deploy", "publish", "release", "migrate", "clean", "update"}
_SCRIPT_FIRST = {"grep", "egrep", "rg", "awk", "jq", "yq", "sed"}
_COPYING = {"cp", "ln", "install", "rsync", "scp"}


@dataclass(frozen=True)
class SimpleCommand:
    words: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()
    stdin: str = ""
    """The text of its here-document."""


def parse(script: str) -> list[SimpleCommand]:
    """Return a script's simple commands. Raise RecursionError if it is too complex to parse."""
    source = _with_short_pipelines(script).encode(errors="replace") + b"\n"
    if len(source) > _SHORT_SCRIPT:
        _check_parse_time(source)
    return list(_walk(Parser(_BASH).parse(source).root_node))


def is_file(path: str) -> bool:
    streams = ("/dev/null", "/dev/std", "/dev/tty", "/dev/fd/")
    return path not in ("", "-", "$null") and not path.startswith(streams)


def shell_steps(command: str | Sequence[str], folder: str, table: ToolTable) -> list[CallStep]:
    """Return the steps of a script, or of a program with its arguments."""
    shell = _ShellAnalyzer(table, folder)
    try:
        if isinstance(command, str):
            return list(shell.script(command))
        return list(shell.simple(SimpleCommand(tuple(command))))
    except RecursionError:
        return [CallStep(StepKind.UNKNOWN, "a command that is too complex to parse")]


class _ShellAnalyzer:
    def __init__(self, table: ToolTable, folder: str) -> None:
        self.table = table
        self.folder = folder

    def script(self, text: str) -> Iterator[CallStep]:
        for simple in parse(text):
            yield from self.simple(simple)

    def simple(self, simple: SimpleCommand) -> Iterator[CallStep]:
        if simple.reads:
            yield CallStep(StepKind.READ, "a redirect", normalize_paths(simple.reads, self.folder))
        steps = list(self._run(simple.words, simple.stdin))
        if simple.writes:
            written = normalize_paths(simple.writes, self.folder)
            # The shell empties the file before the program could read it.
            steps = [
                s for s in steps if s.kind is not StepKind.READ or not {*s.targets} & {*written}
            ]
            steps.append(CallStep(StepKind.MUTATE, "a redirect", written))
        yield from steps

    def _run(self, words: Sequence[str], stdin: str) -> Iterator[CallStep]:
        while words and re.match(r"\w+=", words[0]):
            words = words[1:]
        if not words:
            return
        program, rest = posixpath.basename(words[0]).lower().removesuffix(".exe"), words[1:]
        kind, used = self.table.command(program, rest)
        indexes = self.table.operands(program, rest)
        if kind is StepKind.WRAPPER:
            yield from self._run(rest[indexes[used] :] if used < len(indexes) else (), stdin)
        elif {"--help", "--version"} & {*rest}:
            yield CallStep(StepKind.NEUTRAL, program)
        elif kind is StepKind.UNKNOWN:
            yield from self._interpreted(program, rest, indexes, stdin)
        elif program == "find" and (runs := {"-exec", "-execdir"} & {*rest}):
            yield from self._run(rest[rest.index(min(runs)) + 1 :], "")
        else:
            operands = [rest[index] for index in indexes]
            if program in ("cd", "pushd") and operands:
                self.folder = "".join(normalize_paths(operands[:1], self.folder))
            yield self._known(kind, [program, *operands[:used]], operands[used:], rest, stdin)

    def _interpreted(
        self, program: str, rest: Sequence[str], indexes: Sequence[int], stdin: str
    ) -> Iterator[CallStep]:
        first, *_ = [rest[index] for index in indexes] or [""]
        if program in _SHELLS or program == "eval":
            flags = [n for n, word in enumerate(rest) if re.fullmatch(r"-[a-z]*c|-Command", word)]
            if flags or program == "eval" or not first:
                inline = rest[flags[0] + 1 :][:1] if flags else rest if first else [stdin]
                yield from _ShellAnalyzer(self.table, self.folder).script(" ".join(inline))
            else:
                yield from self._run(rest[indexes[0] :], stdin)
        elif not _INTERPRETERS.fullmatch(program):
            yield CallStep(
                StepKind.CHECK if _TEST_SCRIPT.fullmatch(program) else StepKind.UNKNOWN, program
            )
        elif first and not {"-c", "-e", "-"} & {*rest[: indexes[0]]}:
            yield from self._run(rest[indexes[0] :], stdin)
        elif _WRITING_CODE.search(code := f"{first}\n{stdin}"):
            yield CallStep(
                StepKind.MUTATE,
                f"{program} code",
                normalize_paths(_QUOTED.findall(code), self.folder),
            )
        else:
            yield CallStep(StepKind.UNKNOWN, f"{program} code")

    def _known(
        self, kind: StepKind, name: list[str], operands: list[str], words: Sequence[str], stdin: str
    ) -> CallStep:
        program = name[0]
        if kind is StepKind.RUNNER:
            kind, name = _task_kind(program, operands), [*name, *operands[:1]]
        flags = {word.partition("=")[0] for word in words if not word.endswith(("=none", "=false"))}
        if kind is StepKind.CHECK and flags & _FIX_FLAGS:
            kind, name = StepKind.MUTATE, [*name, min(flags & _FIX_FLAGS)]
        if kind is StepKind.MUTATE and flags & _DRY_RUN_FLAGS:
            kind, name = StepKind.CHECK, [*name, min(flags & _DRY_RUN_FLAGS)]
        files = [word for word in operands if is_file(word)]
        if program == "tee" and not files:
            kind = StepKind.NEUTRAL
        if program in _SCRIPT_FIRST and not (program == "sed" and flags & {"-e", "-f"}):
            files = files[1:]
        if program in _COPYING:
            files = files[-1:]
        if kind is StepKind.MUTATE and {"patch", "apply_patch", "apply"} & {*name}:
            files = patched_files("\n".join((*operands, stdin))) or files
        return CallStep(kind, " ".join(name), normalize_paths(files, self.folder))


def editor_steps(command: str, folder: str, table: ToolTable) -> list[CallStep]:
    """Return the steps of an editor command. Lines after the first are the file's new text."""
    quoted = re.findall(r"""'([^']*)'|"([^"]*)"|(\S+)""", command.partition("\n")[0])
    steps = shell_steps(["".join(word) for word in quoted[:3]], folder, table)
    return [replace(step, targets=step.targets[:1]) for step in steps]


def _with_short_pipelines(script: str) -> str:
    """Replace excess pipes with `;`, because a broken pipeline takes quadratic memory to parse."""
    rest = _PIPE.split(script, _MAX_PIPES)[-1]
    return script.removesuffix(rest) + _PIPE.sub(";", rest)


def _check_parse_time(source: bytes) -> None:
    """Raise RecursionError on a timeout. Thousands of syntax errors would take hours to parse."""
    deadline = time.thread_time() + _PARSE_TIMEOUT_SECONDS

    def timed_out(*_: object) -> bool:
        return time.thread_time() > deadline

    # The lexer reports no progress, so it is stopped by an early end of its input.
    with suppress(ValueError):
        Parser(_BASH).parse(
            lambda start, _: b"" if timed_out() else source[start : start + 1024],
            progress_callback=timed_out,
        )
    if timed_out():
        raise RecursionError


def _walk(root: Node) -> Iterator[SimpleCommand]:
    # A long `a && b && ...` nests deeply, so use an explicit stack instead of recursion.
    pending = [root]
    while pending:
        node = pending.pop()
        if node.type == "command":
            yield from _command(node)
        elif node.type == "redirected_statement":
            yield from _redirected(node)
        elif node.type != "function_definition":
            pending += reversed(node.named_children)


def _command(node: Node) -> Iterator[SimpleCommand]:
    for child in node.named_children:
        yield from _walk(child)  # substitutions run first
    parts = node.children_by_field_name("name") + node.children_by_field_name("argument")
    simple = SimpleCommand(tuple(map(_word, parts)))
    for redirect in node.children_by_field_name("redirect"):
        simple = _apply_redirect(simple, redirect)
    yield simple


def _redirected(node: Node) -> Iterator[SimpleCommand]:
    """The grammar attaches a redirect to a whole list, but the shell applies it to the last
    command.
    """
    body = node.child_by_field_name("body")
    *before, last = (list(_walk(body)) if body else []) or [SimpleCommand()]
    after: list[SimpleCommand] = []
    for redirect in (child for child in node.named_children if child.type in _REDIRECTS):
        last = _apply_redirect(last, redirect)
        for child in redirect.named_children:
            (after if child.type in _FOLLOWING else before).extend(_walk(child))
    yield from (*before, last, *after)


def _apply_redirect(simple: SimpleCommand, redirect: Node) -> SimpleCommand:
    if len(simple.writes) + len(simple.reads) > _MAX_REDIRECTS:
        raise RecursionError
    if redirect.type != "file_redirect":
        for child in redirect.named_children:
            if child.type == "file_redirect":
                simple = _apply_redirect(simple, child)
            elif child.type == "heredoc_body" or redirect.type == "herestring_redirect":
                simple = replace(simple, stdin=_word(child))
        return simple
    # Words after the file name are the command's arguments.
    path, *rest = [*map(_word, redirect.children_by_field_name("destination"))] or [""]
    simple = replace(simple, words=(*simple.words, *rest))
    operators = {child.type for child in redirect.children}
    if (
        not is_file(path)
        or "process_substitution" in operators
        or (">&" in operators and path.isdigit())
    ):
        return simple
    if operators & _WRITING:
        return replace(simple, writes=(*simple.writes, path))
    return replace(simple, reads=(*simple.reads, path)) if "<" in operators else simple


def _word(node: Node) -> str:
    text = (node.text or b"").decode(errors="replace")
    match node.type:
        case "command_name" | "concatenation":
            return "".join(map(_word, node.children))
        case "raw_string":
            return text[1:-1]
        case "string":
            return text[1:-1].replace('\\"', '"').replace("\\$", "$")
        case "word":
            return text.replace("\\ ", " ").removeprefix("\\")
    return text


def _task_kind(program: str, tasks: Sequence[str]) -> StepKind:
    """Classify a task by name: `test:ci` checks, `lint:fix` changes, and `start` is unknown."""
    words = {word for task in tasks for word in words_of(task) if "/" not in task}
    if words & _CHANGING_TASKS or (words & {"format", "fmt"} and "check" not in words):
        return StepKind.MUTATE
    builds = program == "make" and words <= {"all"}
    return StepKind.CHECK if builds or words & _CHECKING_TASKS else StepKind.UNKNOWN
