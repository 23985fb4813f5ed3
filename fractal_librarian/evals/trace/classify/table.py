"""The table of foreign tools and commands: the shipped one, and a user's on top of it."""

import pkgutil
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from pydantic import Field

from fractal_librarian.base.toml import parse_toml, validate
from fractal_librarian.evals.trace.classify.steps import Kind
from fractal_librarian.lease.terms import Terms

Entries = tuple[Annotated[str, Field(min_length=1)], ...]
Phrase = tuple[tuple[str, ...], ...]
"""The words after a program's name, each with its alternatives."""


class _Classes(Terms):
    check: Entries = ()
    read: Entries = ()
    neutral: Entries = ()
    mutate: Entries = ()

    def entries(self) -> list[tuple[str, Kind]]:
        return [(entry, Kind(kind)) for kind, listed in self for entry in listed]


class _Tools(_Classes):
    shell: Entries = ()


class _Commands(_Classes):
    runner: Entries = ()
    wrapper: Entries = ()


class _File(Terms):
    version: Literal[1] = 1
    tools: _Tools = _Tools()
    verbs: _Classes = _Classes()
    commands: _Commands = _Commands()
    options: dict[str, Entries] = Field(default_factory=dict)


@dataclass(frozen=True)
class Table:
    tools: tuple[tuple[str, Kind], ...] = ()
    verbs: Mapping[str, Kind] = field(default_factory=dict)
    commands: Mapping[str, tuple[tuple[Phrase, Kind], ...]] = field(default_factory=dict)
    options: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def extended(self, text: str, origin: str) -> "Table":
        """With the entries of a TOML text, which win over equal ones here."""
        file = validate(_File, parse_toml(text, origin), origin, text)
        commands = dict(self.commands)
        for entry, kind in file.commands.entries():
            programs, *phrase = (tuple(word.split("|")) for word in entry.split())
            for program in map(str.lower, programs):
                commands[program] = ((tuple(phrase), kind), *commands.get(program, ()))
        return Table(
            (*((name.lower(), kind) for name, kind in file.tools.entries()), *self.tools),
            {**self.verbs, **{verb.lower(): kind for verb, kind in file.verbs.entries()}},
            commands,
            {**self.options, **file.options},
        )

    def tool(self, name: str, command: str = "") -> Kind | None:
        """By its whole name, or by the part after a server's."""
        for spelling in dict.fromkeys((name.lower(), re.split(r"__|[./:]", name.lower())[-1])):
            for said in (f"{spelling} {command}", spelling):
                for pattern, kind in self.tools:
                    if said == pattern or ("*" in pattern and fnmatchcase(said, pattern)):
                        return kind
        return None

    def verb(self, name: str) -> Kind:
        words = words_of(re.split(r"__|[./:]", name)[-1])
        kinds = [self.verbs[word] for word in words if word in self.verbs]
        if {"and", "or"} & set(words) and Kind.MUTATE in kinds:  # get_or_create_user
            return Kind.MUTATE
        return kinds[0] if kinds else Kind.UNKNOWN

    def operands(self, program: str, words: Sequence[str]) -> list[int]:
        """The places of the words that are neither options nor their values."""
        valued = self.options.get(program, ())
        return [
            place
            for place, word in enumerate(words)
            if not word.startswith("-") and not (place and words[place - 1] in valued)
        ]

    def command(self, program: str, words: Sequence[str]) -> tuple[Kind, int]:
        """What a command is, and how many of its operands are sub-commands."""
        operands = [words[place] for place in self.operands(program, words)]
        fitting = [
            (len(phrase), kind, used)
            for phrase, kind in self.commands.get(program, ())
            if (used := _fit(phrase, operands, words)) is not None
        ]
        return max(fitting, key=lambda fit: fit[0], default=(0, Kind.UNKNOWN, 0))[1:]


def words_of(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def _fit(phrase: Phrase, operands: Sequence[str], words: Sequence[str]) -> int | None:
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


DEFAULT = Table().extended((pkgutil.get_data(__name__, "tools.toml") or b"").decode(), "tools.toml")
