"""The lines of `[bind]` and `[effects]`, parsed into rules. Pure.

Each line of `[bind]` becomes one `ArgumentRule`. The read-back, the checks at grant and the
decision on a call all use these, and never the table itself. A rule's `limit` judges one value at
a time: the caller descends into objects and lists, and names each place with dots. So a new kind
of limit is a class with the methods of `Limit`, and a case in `_parse`.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Protocol

from fractal_librarian.lease.facts import Effect
from fractal_librarian.lease.terms import (
    RUNTIME,
    Access,
    Binding,
    Lease,
    Scalar,
    StatedEffect,
    restricts,
)

KEY = "(key)"
"""Stands for the free-form keys of an object, as in `headers.(key)`."""

_PATHS = {
    Access.READ: "a path to read",
    Access.CREATE: "a path to create",
    Access.WRITE: "a path to change",
}
_NAME = re.compile(r"([\w-]+\.|[\w-]*[*?\[](?![^.]*[/\\])).*")
"""A capability's name is a provider, a dot and the rest. A wildcard may stand for the dot."""


class Limit(Protocol):
    """Which values an argument may have."""

    def allows(self, value: object) -> bool: ...

    def describe(self) -> str:
        """Completes "the argument is"."""

    def misfit(self, types: Collection[str]) -> str | None:
        """What to write instead, if it does not suit an argument of these JSON types."""


@dataclass(frozen=True)
class OneOf:
    values: tuple[Scalar, ...]

    def allows(self, value: object) -> bool:
        # To Python, True == 1.
        return any(value == v and json_type(value) == json_type(v) for v in self.values)

    def describe(self) -> str:
        if not self.values:
            return "refused"
        words = [repr(v) if isinstance(v, str) else json.dumps(v) for v in self.values]
        return f"only {listing(words, 'or')}"

    def misfit(self, types: Collection[str]) -> str | None:
        if all(json_type(value) in types for value in self.values):
            return None
        examples = {"string": '["12"]', "number": "[12]", "boolean": "[false]"}
        if fitting := [examples[name] for name in examples if name in types]:
            return f"Write its values as in {' or '.join(fitting)}."
        return 'Bind its fields, as in "options.force".'


@dataclass(frozen=True)
class ArgumentRule:
    """One line of `[bind]`. With neither `access` nor `limit`, the argument is plain text."""

    tools: str
    argument: str
    access: Access | None = None
    limit: Limit | None = None

    def __str__(self) -> str:
        return f'bind."{self.tools}".{self.argument}'

    @property
    def exact(self) -> bool:
        """Whether it names one argument. A pattern of arguments applies only to text."""
        return not is_pattern(self.argument)

    @property
    def restrictive(self) -> bool:
        return bool(self.access or self.limit)

    @property
    def needs_value(self) -> bool:
        """Whether leaving the argument out would let the tool choose a value unjudged."""
        return self.restrictive and self.limit != OneOf(())

    @property
    def rank(self) -> tuple[object, ...]:
        """The highest wins. The argument counts before the tool, so "*" never unbinds a path."""
        return _specificity(self.argument), _specificity(self.tools)

    def describe(self) -> str:
        if self.limit:
            return self.limit.describe()
        return _PATHS[self.access] if self.access else "plain text"

    def misfit(self, types: Collection[str]) -> str | None:
        if self.access and "string" not in types:
            return "Only a string can be a path. List its values, or bind its fields."
        return self.limit.misfit(types) if self.limit else None

    def yields_to(self, other: "ArgumentRule") -> bool:
        """Whether the other rule may take this one's place in some call."""
        shared = overlap(self.tools, other.tools) and overlap(self.argument, other.argument)
        return shared and other.rank > self.rank


def rules_of(lease: Lease) -> list[ArgumentRule]:
    return [
        _parse(tools, argument, binding)
        for tools, lines in lease.bind.items()
        for argument, binding in lines.items()
    ]


def _parse(tools: str, argument: str, binding: Binding) -> ArgumentRule:
    if isinstance(binding, tuple):
        return ArgumentRule(tools, argument, limit=OneOf(binding))
    return ArgumentRule(tools, argument, access=None if binding == "text" else Access(binding))


class Bindings:
    """The rules of one lease for one tool's arguments."""

    def __init__(self, lease: Lease, tool: str) -> None:
        own = (rule for rule in rules_of(lease) if restricts(rule.tools, tool))
        self._by_argument = {rule.argument: rule for rule in sorted(own, key=lambda r: r.rank)}
        self.restrictive = [rule for rule in self._by_argument.values() if rule.restrictive]

    def named(self, place: str) -> ArgumentRule | None:
        """The rule that names this very argument, not a pattern of them."""
        return None if is_pattern(place) else self._by_argument.get(place)

    def of(self, place: str) -> ArgumentRule | None:
        """The rule for a string at this place."""
        matching = (r for r in self._by_argument.values() if fnmatchcase(place, r.argument))
        found = max(matching, key=lambda rule: rule.rank, default=None)
        # Where `path` is a path, a pattern does not make `options.path` text.
        same_name = self._by_argument.get(place.rpartition(".")[2])
        if found and not (found.restrictive or found.exact) and same_name and same_name.access:
            return same_name
        return found


def unenforceable(lease: Lease) -> Iterator[str]:
    """The rules that could hold for no capability on any machine, each with its fix."""
    rules = [rule for rule in rules_of(lease) if rule.restrictive]
    bound = dict.fromkeys(rule.tools for rule in rules)
    for key, patterns in (("deny", lease.deny), ("ask", lease.ask), ("bind", bound)):
        for pattern in patterns:
            if not _NAME.fullmatch(pattern):
                yield not_a_capability(key, pattern)
            elif name := JUDGED_AS.get(pattern.removeprefix(RUNTIME)):
                yield f"{key} has {pattern}, but the hook judges that tool as {name}. Write {name}."
    for rule in rules:
        if not rule.exact and rule.misfit({"string"}):
            yield f"{rule} is a pattern, which applies only to text. Name each argument."


JUDGED_AS = {
    **dict.fromkeys(("Read", "NotebookRead", "Grep"), "files.read"),
    **dict.fromkeys(("Glob", "LS"), "files.list"),
    **dict.fromkeys(("Write", "Edit", "MultiEdit", "NotebookEdit"), "files.write"),
    **dict.fromkeys(("Bash", "PowerShell", "Monitor"), "shell.run"),
}
"""The runtime's tools that count as one of our capabilities, and so have no `runtime.` name."""


def not_a_capability(key: str, pattern: str) -> str:
    return (
        f"{key} has {pattern}, but takes only names of capabilities, such as files.write or "
        "runtime.WebFetch. Remove it. To keep a file from the agent, leave it out of the "
        "lease's folders."
    )


def dotted(place: str, key: str) -> str:
    return f"{place}.{key}" if place else key


def json_type(value: object) -> str | None:
    return {str: "string", bool: "boolean", int: "number", float: "number"}.get(type(value))


def listing(words: list[str], last: str = "and") -> str:
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else words[0]


def overlap(one: str, other: str) -> bool:
    """Whether two patterns may match the same name. In doubt, they may."""
    if not (is_pattern(one) and is_pattern(other)):
        return fnmatchcase(one, other) or fnmatchcase(other, one)
    a, b = (re.split(r"[*?\[\]]", pattern) for pattern in (one, other))
    starts = a[0].startswith(b[0]) or b[0].startswith(a[0])
    return starts and (a[-1].endswith(b[-1]) or b[-1].endswith(a[-1]))


def stated_effect(lease: Lease, tool: str) -> Effect:
    matching = [pattern for pattern in lease.effects if fnmatchcase(tool, pattern)]
    return Effect(lease.effects[max(matching, key=_specificity)]) if matching else Effect.UNKNOWN


def with_defaults(
    lease: Lease, bind: Mapping[str, Mapping[str, Binding]], effects: Mapping[str, StatedEffect]
) -> Lease:
    """Add these lines to a lease, except where it speaks of the same tools and argument itself."""
    merged = {tools: dict(lines) for tools, lines in lease.bind.items()}
    for tools, lines in bind.items():
        own = {a for pattern, said in lease.bind.items() if _covers(pattern, tools) for a in said}
        if left := {argument: lines[argument] for argument in lines if argument not in own}:
            merged[tools] = left | merged.get(tools, {})
    kept = {t: e for t, e in effects.items() if not any(_covers(own, t) for own in lease.effects)}
    return lease.but(bind=merged, effects=kept | lease.effects)


def _covers(wide: str, narrow: str) -> bool:
    return wide == narrow or fnmatchcase(narrow, wide)


def is_pattern(text: str) -> bool:
    return any(sign in text for sign in "*?[")


def _specificity(pattern: str) -> tuple[bool, int, str]:
    """The text itself breaks a tie, so that the order of lines never matters."""
    return not is_pattern(pattern), len(pattern.replace("*", "")), pattern
