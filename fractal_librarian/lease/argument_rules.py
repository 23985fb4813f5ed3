"""Parse a lease's `[bind]` and `[effects]` tables into rules.

Each line of `[bind]` becomes one `ArgumentRule`. The explanation, the checks at grant and the
decision on a call all use these rules, so they cannot read the table differently.

A rule's `limit` checks one value at a time. The caller walks through objects and lists, and names
each place with dots, as in `options.path`. To add a kind of limit, implement `Limit` and add a case
to `_limit_of`.
"""

import hashlib
import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Protocol
from urllib.parse import unquote

from fractal_librarian.base.text import listing
from fractal_librarian.lease.facts import Effect
from fractal_librarian.lease.terms import (
    RUNTIME,
    Access,
    Binding,
    Constraint,
    Lease,
    Scalar,
    StatedEffect,
    always_allowed,
    restricts,
)

KEY = "(key)"
"""A placeholder for the free-form keys of an object, as in `headers.(key)`."""

RUNTIME_EQUIVALENTS = {
    **dict.fromkeys(("Read", "NotebookRead"), "files.read"),
    "Grep": "files.search",
    **dict.fromkeys(("Glob", "LS"), "files.list"),
    "Write": "files.write",
    **dict.fromkeys(("Edit", "MultiEdit", "NotebookEdit"), "files.edit"),
    **dict.fromkeys(("Bash", "PowerShell", "Monitor"), "shell.run"),
}
"""Runtime tools that the hook treats as one of our capabilities. They have no `runtime.` name."""

_PATHS = {
    Access.READ: "a path to read",
    Access.CREATE: "a path to create",
    Access.WRITE: "a path to change",
}
_NAME = re.compile(r"([\w-]+\.|[\w-]*[*?\[](?![^.]*[/\\])).*")
"""A capability's name starts with a provider and a dot. A wildcard may replace the dot."""

_SEPARATOR = re.compile(r"([^\w.+'*-])")
_REST_OF_PATH = re.compile(r"[\w.+'~/?=&%#-]*")


class Limit(Protocol):
    """A restriction on the values of an argument."""

    def allows(self, value: object) -> bool: ...

    def describe(self) -> str:
        """Return words that complete the sentence "The argument is ..."."""

    def misfit(self, types: Collection[str]) -> str | None:
        """Return a fix if the limit does not suit an argument of these JSON types."""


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
class Like:
    patterns: tuple[str, ...]

    def allows(self, value: object) -> bool:
        return isinstance(value, str) and any(_is_like(value, p) for p in self.patterns)

    def describe(self) -> str:
        return f"one value like {listing([repr(p) for p in self.patterns], 'or')}"

    def misfit(self, types: Collection[str]) -> str | None:
        return None if "string" in types else "like is for text. Use min and max, or a list."


def _is_like(value: str, pattern: str) -> bool:
    """Match a whole value, in time linear in its length.

    A `*` stands for part of one name, and never for a separator such as a comma, a space, `@` or
    `/`. Otherwise `*@corp.test` would match a list of addresses, and `https://*.corp.test` any
    host. Only a final `*` reaches further: after a slash it takes the rest of the path, and after
    a space the rest of the line.
    """
    if "*" not in pattern:
        return value == pattern
    is_option = value.startswith("-") and not pattern.startswith("-")
    if is_option or ".." in re.split(r"[/\\?#]", unquote(value)):
        return False
    wanted = _SEPARATOR.split(pattern)
    *parts, last = _SEPARATOR.split(value, maxsplit=len(wanted) // 2 or 1)
    if len(parts) != len(wanted) - 1:
        return False
    if pattern.endswith("/*"):
        ends_well = bool(_REST_OF_PATH.fullmatch(last))
    elif pattern.endswith(" *"):
        ends_well = last.isprintable()
    else:
        ends_well = not _SEPARATOR.search(last)
    names, separators = [*parts[::2], last], parts[1::2]
    return ends_well and separators == wanted[1::2] and all(map(fnmatchcase, names, wanted[::2]))


@dataclass(frozen=True)
class Range:
    lowest: float | None
    highest: float | None

    def allows(self, value: object) -> bool:
        if isinstance(value, bool) or not isinstance(value, int | float):
            return False
        high_enough = self.lowest is None or value >= self.lowest
        return high_enough and (self.highest is None or value <= self.highest)

    def describe(self) -> str:
        if self.lowest is None:
            return f"a number up to {self.highest}"
        end = "up" if self.highest is None else f"to {self.highest}"
        return f"a number from {self.lowest} {end}"

    def misfit(self, types: Collection[str]) -> str | None:
        return None if "number" in types else "min and max are for numbers. Use like, or a list."


@dataclass(frozen=True)
class Hashed:
    digests: tuple[str, ...]

    def allows(self, value: object) -> bool:
        return isinstance(value, str) and digest_of(value) in self.digests

    def describe(self) -> str:
        return "only a text whose SHA-256 is in the lease"

    def misfit(self, types: Collection[str]) -> str | None:
        return None if "string" in types else "sha256 is for text. Use min and max, or a list."


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


@dataclass(frozen=True)
class ArgumentRule:
    """One line of `[bind]`. With neither `access` nor `limit`, the argument is plain text."""

    tools: str
    argument: str
    access: Access | None = None
    limit: Limit | None = None
    optional: bool = False

    def __str__(self) -> str:
        return f'bind."{self.tools}".{self.argument}'

    @property
    def exact(self) -> bool:
        """Whether the rule names one argument. A pattern applies only to text arguments."""
        return not is_pattern(self.argument)

    @property
    def restrictive(self) -> bool:
        return bool(self.access or self.limit)

    @property
    def needs_value(self) -> bool:
        """Whether omitting the argument would let the tool choose an unchecked value."""
        return self.restrictive and not self.optional and self.limit != OneOf(())

    @property
    def rank(self) -> tuple[object, ...]:
        """The highest rank wins. The argument outranks the tool, so "*" never unbinds a path."""
        return _specificity(self.argument), _specificity(self.tools)

    def describe(self) -> str:
        parts = [_PATHS[self.access]] if self.access else []
        parts += [self.limit.describe()] if self.limit else []
        return (", and ".join(parts) or "plain text") + (", if it is given" * self.optional)

    def misfit(self, types: Collection[str]) -> str | None:
        if self.access and "string" not in types:
            return "Only a string can be a path. List its values, or bind its fields."
        return self.limit.misfit(types) if self.limit else None

    def yields_to(self, other: "ArgumentRule") -> bool:
        """Return whether `other` could override this rule in some call."""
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
    if isinstance(binding, Constraint):
        return ArgumentRule(tools, argument, binding.path, _limit_of(binding), binding.optional)
    return ArgumentRule(tools, argument, access=None if binding == "text" else Access(binding))


def _limit_of(table: Constraint) -> Limit | None:
    if table.like:
        return Like(table.like)
    if table.sha256:
        return Hashed(table.sha256)
    if table.one_of is not None:
        return OneOf(table.one_of)
    return None if table.min is None and table.max is None else Range(table.min, table.max)


class Bindings:
    """The rules of one lease for one tool's arguments."""

    def __init__(self, lease: Lease, tool: str) -> None:
        own = (rule for rule in rules_of(lease) if restricts(rule.tools, tool))
        self._by_argument = {rule.argument: rule for rule in sorted(own, key=lambda r: r.rank)}
        self.restrictive = [rule for rule in self._by_argument.values() if rule.restrictive]

    def named(self, place: str) -> ArgumentRule | None:
        """Return the rule that names exactly this argument, ignoring patterns."""
        return None if is_pattern(place) else self._by_argument.get(place)

    def of(self, place: str) -> ArgumentRule | None:
        """Return the rule that applies to a string at this place."""
        matching = (r for r in self._by_argument.values() if fnmatchcase(place, r.argument))
        found = max(matching, key=lambda rule: rule.rank, default=None)
        # If `path` is bound as a path, a pattern must not turn `options.path` into text.
        same_name = self._by_argument.get(place.rpartition(".")[2])
        if found and not (found.restrictive or found.exact) and same_name and same_name.access:
            return same_name
        return found


def unenforceable(lease: Lease) -> Iterator[str]:
    """Yield a message, with a fix, for each rule that can never apply to any capability."""
    rules = [rule for rule in rules_of(lease) if rule.restrictive]
    bound = dict.fromkeys(rule.tools for rule in rules)
    capped = lease.budget.calls_of
    named = {"deny": lease.deny, "ask": lease.ask, "bind": bound, "budget.calls_of": capped}
    for pattern in filter(always_allowed, capped):
        yield f"budget.calls_of has {pattern}, which spends no budget. Remove it, or deny it."
    for key, patterns in named.items():
        for pattern in patterns:
            if not _NAME.fullmatch(pattern):
                yield not_a_capability(key, pattern)
            elif name := RUNTIME_EQUIVALENTS.get(pattern.removeprefix(RUNTIME)):
                yield f"{key} has {pattern}, but the hook treats that tool as {name}. Write {name}."
    for rule in rules:
        if not rule.exact and rule.misfit({"string"}):
            yield f"{rule} is a pattern, which applies only to text. Name each argument."


def not_a_capability(key: str, pattern: str) -> str:
    return (
        f"{key} has {pattern}, but takes only names of capabilities, such as files.write or "
        "runtime.WebFetch. Remove it. To keep a file from the agent, list it in hidden."
    )


def dotted(place: str, key: str) -> str:
    return f"{place}.{key}" if place else key


def json_type(value: object) -> str | None:
    return {str: "string", bool: "boolean", int: "number", float: "number"}.get(type(value))


def overlap(one: str, other: str) -> bool:
    """Return whether two patterns may match the same name. Return True when unsure."""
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
    """Add default rules to a lease. Its own rules for the same tools and argument win."""
    merged = {tools: dict(lines) for tools, lines in lease.bind.items()}
    for tools, lines in bind.items():
        own = {
            a
            for pattern, own_lines in lease.bind.items()
            if _covers(pattern, tools)
            for a in own_lines
        }
        if left := {argument: lines[argument] for argument in lines if argument not in own}:
            merged[tools] = left | merged.get(tools, {})
    kept = {t: e for t, e in effects.items() if not any(_covers(own, t) for own in lease.effects)}
    return lease.but(bind=merged, effects=kept | lease.effects)


def _covers(wide: str, narrow: str) -> bool:
    return wide == narrow or fnmatchcase(narrow, wide)


def is_pattern(text: str) -> bool:
    return any(sign in text for sign in "*?[")


def _specificity(pattern: str) -> tuple[bool, int, str]:
    """Return a sort key. The text breaks ties, so the order of lines never matters."""
    return not is_pattern(pattern), len(pattern.replace("*", "")), pattern
