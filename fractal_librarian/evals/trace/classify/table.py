"""The table that classifies other runtimes' tools and shell commands. Users can extend it."""

import pkgutil
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from pydantic import Field

from fractal_librarian.base.toml import parse_toml, validate
from fractal_librarian.evals.trace.classify.steps import StepKind
from fractal_librarian.lease.terms import Terms

Entries = tuple[Annotated[str, Field(min_length=1)], ...]
Phrase = tuple[tuple[str, ...], ...]
"""The words after a program's name, each with its alternatives."""


class _KindLists(Terms):
    check: Entries = ()
    read: Entries = ()
    neutral: Entries = ()
    mutate: Entries = ()

    def entries(self) -> list[tuple[str, StepKind]]:
        return [(entry, StepKind(kind)) for kind, listed in self for entry in listed]


class _ToolLists(_KindLists):
    shell: Entries = ()


class _CommandLists(_KindLists):
    runner: Entries = ()
    wrapper: Entries = ()


class _TableFile(Terms):
    version: Literal[1] = 1
    tools: _ToolLists = _ToolLists()
    verbs: _KindLists = _KindLists()
    commands: _CommandLists = _CommandLists()
    options: dict[str, Entries] = Field(default_factory=dict)


@dataclass(frozen=True)
class ToolTable:
    tools: tuple[tuple[str, StepKind], ...] = ()
    verbs: Mapping[str, StepKind] = field(default_factory=dict)
    commands: Mapping[str, tuple[tuple[Phrase, StepKind], ...]] = field(default_factory=dict)
    options: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def extended(self, text: str, origin: str) -> "ToolTable":
        """Return a copy with the entries of a TOML text, which override existing ones."""
        file = validate(_TableFile, parse_toml(text, origin), origin, text)
        commands = dict(self.commands)
        for entry, kind in file.commands.entries():
            programs, *phrase = (tuple(word.split("|")) for word in entry.split())
            for program in map(str.lower, programs):
                commands[program] = ((tuple(phrase), kind), *commands.get(program, ()))
        return ToolTable(
            (*((name.lower(), kind) for name, kind in file.tools.entries()), *self.tools),
            {**self.verbs, **{verb.lower(): kind for verb, kind in file.verbs.entries()}},
            commands,
            {**self.options, **file.options},
        )

    def tool(self, name: str, command: str = "") -> StepKind | None:
        """Look up a tool by its full name, or by the part after the server prefix."""
        for spelling in dict.fromkeys((name.lower(), re.split(r"__|[./:]", name.lower())[-1])):
            for candidate in (f"{spelling} {command}", spelling):
                for pattern, kind in self.tools:
                    if candidate == pattern or ("*" in pattern and fnmatchcase(candidate, pattern)):
                        return kind
        return None

    def verb(self, name: str) -> StepKind:
        words = words_of(re.split(r"__|[./:]", name)[-1])
        kinds = [self.verbs[word] for word in words if word in self.verbs]
        if {"and", "or"} & set(words) and StepKind.MUTATE in kinds:  # get_or_create_user
            return StepKind.MUTATE
        return kinds[0] if kinds else StepKind.UNKNOWN

    def operands(self, program: str, words: Sequence[str]) -> list[int]:
        """Return the indexes of the words that are not options or option values."""
        takes_value = self.options.get(program, ())
        return [
            index
            for index, word in enumerate(words)
            if not word.startswith("-") and not (index and words[index - 1] in takes_value)
        ]

    def command(self, program: str, words: Sequence[str]) -> tuple[StepKind, int]:
        """Return a command's kind, and how many of its operands are subcommands."""
        operands = [words[index] for index in self.operands(program, words)]
        matches = [
            (len(phrase), kind, used)
            for phrase, kind in self.commands.get(program, ())
            if (used := _match_phrase(phrase, operands, words)) is not None
        ]
        return max(matches, key=lambda fit: fit[0], default=(0, StepKind.UNKNOWN, 0))[1:]


def words_of(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


DEFAULT_TABLE = ToolTable().extended(
    (pkgutil.get_data(__name__, "tools.toml") or b"").decode(), "tools.toml"
)


def _match_phrase(phrase: Phrase, operands: Sequence[str], words: Sequence[str]) -> int | None:
    used = 0
    for choices in phrase:
        if any(_is_flag(word, c) for c in choices if c.startswith("-") for word in words):
            continue
        if used == len(operands) or not any(fnmatchcase(operands[used], c) for c in choices):
            return None
        used += 1
    return used


def _is_flag(word: str, flag: str) -> bool:
    bundle = re.fullmatch(r"-([A-Za-z0-9]{1,4})(\..*)?", word)  # -pi, -i.bak
    return word.partition("=")[0] == flag or bool(
        len(flag) == 2 and bundle and flag[1] in bundle[1]
    )
