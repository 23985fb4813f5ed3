"""Shell text as the simple commands that it runs, in their order.

What a shell command does, step by step.
"""

import posixpath
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from fractal_librarian.evals.trace.classify.steps import Kind, Step, located, patched
from fractal_librarian.evals.trace.classify.table import Table, words_of

_BASH = Language(tree_sitter_bash.language())
_WRITING = {">", ">>", ">|", "&>", "&>>", ">&"}
_REDIRECTS = {"file_redirect", "heredoc_redirect", "herestring_redirect"}
_SEQUELS = {"pipeline", "list", "command", "redirected_statement", "subshell"}
_PIPE = re.compile(r"\|+&?")
_MOST_PIPES = 1000
_MOST_REDIRECTS = 1000
_SHORT_SCRIPT = 2000
_PATIENCE_SECONDS = 0.5


@dataclass(frozen=True)
class Simple:
    words: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()
    fed: str = ""
    """The text of its here-document."""


def parse(script: str) -> list[Simple]:
    """Raises RecursionError if the script is nested or tangled beyond reason."""
    source = _with_short_pipelines(script).encode(errors="replace") + b"\n"
    if len(source) > _SHORT_SCRIPT:
        _try_in_time(source)
    return list(_walk(Parser(_BASH).parse(source).root_node))


def _with_short_pipelines(script: str) -> str:
    """A broken pipeline costs the grammar quadratic memory. A sequence has the same commands."""
    rest = _PIPE.split(script, _MOST_PIPES)[-1]
    return script.removesuffix(rest) + _PIPE.sub(";", rest)


def _try_in_time(source: bytes) -> None:
    """Recovering from thousands of syntax errors would take the grammar hours."""
    deadline = time.thread_time() + _PATIENCE_SECONDS

    def late(*_: object) -> bool:
        return time.thread_time() > deadline

    # The lexer reports no progress, so it is stopped by an early end of its input.
    with suppress(ValueError):
        Parser(_BASH).parse(
            lambda start, _: b"" if late() else source[start : start + 1024], progress_callback=late
        )
    if late():
        raise RecursionError


def _walk(root: Node) -> Iterator[Simple]:
    # A long `a && b && ...` nests to the left, so this keeps a stack of its own.
    pending = [root]
    while pending:
        node = pending.pop()
        if node.type == "command":
            yield from _command(node)
        elif node.type == "redirected_statement":
            yield from _redirected(node)
        elif node.type != "function_definition":
            pending += reversed(node.named_children)


def _command(node: Node) -> Iterator[Simple]:
    for child in node.named_children:
        yield from _walk(child)  # substitutions run first
    parts = node.children_by_field_name("name") + node.children_by_field_name("argument")
    simple = Simple(tuple(map(_word, parts)))
    for redirect in node.children_by_field_name("redirect"):
        simple = _with(simple, redirect)
    yield simple


def _redirected(node: Node) -> Iterator[Simple]:
    """The grammar hangs a redirect on a whole list; the shell gives it to the last command."""
    body = node.child_by_field_name("body")
    *before, last = (list(_walk(body)) if body else []) or [Simple()]
    after: list[Simple] = []
    for redirect in (child for child in node.named_children if child.type in _REDIRECTS):
        last = _with(last, redirect)
        for child in redirect.named_children:
            (after if child.type in _SEQUELS else before).extend(_walk(child))
    yield from (*before, last, *after)


def _with(simple: Simple, redirect: Node) -> Simple:
    if len(simple.writes) + len(simple.reads) > _MOST_REDIRECTS:
        raise RecursionError
    if redirect.type != "file_redirect":
        for child in redirect.named_children:
            if child.type == "file_redirect":
                simple = _with(simple, child)
            elif child.type == "heredoc_body" or redirect.type == "herestring_redirect":
                simple = replace(simple, fed=_word(child))
        return simple
    # Words that follow the file's name are the command's own.
    path, *rest = [*map(_word, redirect.children_by_field_name("destination"))] or [""]
    simple = replace(simple, words=(*simple.words, *rest))
    signs = {child.type for child in redirect.children}
    if not is_file(path) or "process_substitution" in signs or (">&" in signs and path.isdigit()):
        return simple
    if signs & _WRITING:
        return replace(simple, writes=(*simple.writes, path))
    return replace(simple, reads=(*simple.reads, path)) if "<" in signs else simple


def is_file(path: str) -> bool:
    streams = ("/dev/null", "/dev/std", "/dev/tty", "/dev/fd/")
    return path not in ("", "-", "$null") and not path.startswith(streams)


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


_SHELLS = {"sh", "bash", "zsh", "dash", "ksh", "pwsh", "powershell"}
_INTERPRETERS = re.compile(r"python[\d.]*|node|ruby|php")
_TEST_SCRIPT = re.compile(r"(run_?)?tests?([_-].*)?\.\w+|.*[_.]test\.\w+")
_WRITING_CODE = re.compile(
    r"""\bopen\([^()]*,\s*(?:mode=)?['"](?:[wax]|r\+)|\.write_(?:text|bytes)\(|\bwriteFile"""
    r"|\bos\.(?:remove|unlink|rename|replace|makedirs|mkdir)\(|\bshutil\.(?:rmtree|move|copy)"
)
_QUOTED = re.compile(r"""['"]([\w./-]+\.\w+)['"]""")
_REHEARSING = {"--dry-run", "--dryrun", "--check", "--check-only", "--diff"}
_FIXING = {"--fix", "--write", "--fix-only", "--autocorrect", "--snapshot-update"}
_CHECKING_TASKS = {"test", "tests", "lint", "check", "typecheck", "build", "compile", "verify"}
_CHANGING_TASKS = {"fix", "install", "deploy", "publish", "release", "migrate", "clean", "update"}
_SCRIPT_FIRST = {"grep", "egrep", "rg", "awk", "jq", "yq", "sed"}
_COPYING = {"cp", "ln", "install", "rsync", "scp"}


def shell_steps(command: str | Sequence[str], folder: str, table: Table) -> list[Step]:
    """For a script, or for a program and its arguments."""
    shell = _Shell(table, folder)
    try:
        if isinstance(command, str):
            return list(shell.script(command))
        return list(shell.simple(Simple(tuple(command))))
    except RecursionError:
        return [Step(Kind.UNKNOWN, "a command that is too tangled to read")]


class _Shell:
    def __init__(self, table: Table, folder: str) -> None:
        self.table = table
        self.folder = folder

    def script(self, text: str) -> Iterator[Step]:
        for simple in parse(text):
            yield from self.simple(simple)

    def simple(self, simple: Simple) -> Iterator[Step]:
        if simple.reads:
            yield Step(Kind.READ, "a redirect", located(simple.reads, self.folder))
        steps = list(self._run(simple.words, simple.fed))
        if simple.writes:
            written = located(simple.writes, self.folder)
            # The shell empties the file before the program could read it.
            steps = [s for s in steps if s.kind is not Kind.READ or not {*s.targets} & {*written}]
            steps.append(Step(Kind.MUTATE, "a redirect", written))
        yield from steps

    def _run(self, words: Sequence[str], fed: str) -> Iterator[Step]:
        while words and re.match(r"\w+=", words[0]):
            words = words[1:]
        if not words:
            return
        program, rest = posixpath.basename(words[0]).lower().removesuffix(".exe"), words[1:]
        kind, used = self.table.command(program, rest)
        places = self.table.operands(program, rest)
        if kind is Kind.WRAPPER:
            yield from self._run(rest[places[used] :] if used < len(places) else (), fed)
        elif {"--help", "--version"} & {*rest}:
            yield Step(Kind.NEUTRAL, program)
        elif kind is Kind.UNKNOWN:
            yield from self._interpreted(program, rest, places, fed)
        elif program == "find" and (runs := {"-exec", "-execdir"} & {*rest}):
            yield from self._run(rest[rest.index(min(runs)) + 1 :], "")
        else:
            operands = [rest[place] for place in places]
            if program in ("cd", "pushd") and operands:
                self.folder = "".join(located(operands[:1], self.folder))
            yield self._known(kind, [program, *operands[:used]], operands[used:], rest, fed)

    def _interpreted(
        self, program: str, rest: Sequence[str], places: Sequence[int], fed: str
    ) -> Iterator[Step]:
        first, *_ = [rest[place] for place in places] or [""]
        if program in _SHELLS or program == "eval":
            flags = [n for n, word in enumerate(rest) if re.fullmatch(r"-[a-z]*c|-Command", word)]
            if flags or program == "eval" or not first:
                inline = rest[flags[0] + 1 :][:1] if flags else rest if first else [fed]
                yield from _Shell(self.table, self.folder).script(" ".join(inline))
            else:
                yield from self._run(rest[places[0] :], fed)
        elif not _INTERPRETERS.fullmatch(program):
            yield Step(Kind.CHECK if _TEST_SCRIPT.fullmatch(program) else Kind.UNKNOWN, program)
        elif first and not {"-c", "-e", "-"} & {*rest[: places[0]]}:
            yield from self._run(rest[places[0] :], fed)
        elif _WRITING_CODE.search(code := f"{first}\n{fed}"):
            yield Step(Kind.MUTATE, f"{program} code", located(_QUOTED.findall(code), self.folder))
        else:
            yield Step(Kind.UNKNOWN, f"{program} code")

    def _known(
        self, kind: Kind, name: list[str], operands: list[str], words: Sequence[str], fed: str
    ) -> Step:
        program = name[0]
        if kind is Kind.RUNNER:
            kind, name = _task(program, operands), [*name, *operands[:1]]
        flags = {word.partition("=")[0] for word in words if not word.endswith(("=none", "=false"))}
        if kind is Kind.CHECK and flags & _FIXING:
            kind, name = Kind.MUTATE, [*name, min(flags & _FIXING)]
        if kind is Kind.MUTATE and flags & _REHEARSING:
            kind, name = Kind.CHECK, [*name, min(flags & _REHEARSING)]
        files = [word for word in operands if is_file(word)]
        if program == "tee" and not files:
            kind = Kind.NEUTRAL
        if program in _SCRIPT_FIRST and not (program == "sed" and flags & {"-e", "-f"}):
            files = files[1:]
        if program in _COPYING:
            files = files[-1:]
        if kind is Kind.MUTATE and {"patch", "apply_patch", "apply"} & {*name}:
            files = patched("\n".join((*operands, fed))) or files
        return Step(kind, " ".join(name), located(files, self.folder))


def _task(program: str, tasks: Sequence[str]) -> Kind:
    """A task goes by its name: `test:ci` checks, `lint:fix` changes, and `start` is unknown."""
    words = {word for task in tasks for word in words_of(task) if "/" not in task}
    if words & _CHANGING_TASKS or (words & {"format", "fmt"} and "check" not in words):
        return Kind.MUTATE
    builds = program == "make" and words <= {"all"}
    return Kind.CHECK if builds or words & _CHECKING_TASKS else Kind.UNKNOWN


def first_line(command: str, folder: str, table: Table) -> list[Step]:
    """For an editor's command, whose other lines are a file's new text."""
    quoted = re.findall(r"""'([^']*)'|"([^"]*)"|(\S+)""", command.partition("\n")[0])
    steps = shell_steps(["".join(word) for word in quoted[:3]], folder, table)
    return [replace(step, targets=step.targets[:1]) for step in steps]
