"""Applies the lease's `[bind]` rules to the arguments of a call.

The walk visits every nested value. A string that is bound to a path is resolved and becomes a path
access, for the lease to check. A value that breaks its rule is listed as unbound, and the lease
then denies the call.
"""

import os
from dataclasses import dataclass, field, replace

from fractal_librarian.base.paths import holding
from fractal_librarian.broker.requests import wrong_arguments
from fractal_librarian.broker.schemas import SchemaShape
from fractal_librarian.journal import Json, to_json
from fractal_librarian.lease.argument_rules import KEY, ArgumentRule, Bindings, dotted, is_pattern
from fractal_librarian.lease.decision import PathAccess
from fractal_librarian.lease.paths import EntryPath, resolve_access
from fractal_librarian.lease.terms import Access, Lease

_MAX_LISTED = 5


@dataclass(frozen=True)
class BoundArguments:
    arguments: Json
    """The arguments to send, with paths and defaults exactly as they were checked."""
    accesses: tuple[PathAccess, ...] = ()
    unbound: tuple[str, ...] = ()


def bind_arguments(
    lease: Lease, name: str, shape: SchemaShape, arguments: Json, *, every_string: bool = False
) -> BoundArguments:
    """Apply the rules, or raise Invalid.

    With `every_string`, any string without a rule is unbound.
    """
    bindings = Bindings(lease, name)
    if not (every_string or bindings.restrictive):
        return BoundArguments(arguments)
    walk = _ArgumentWalk(lease, bindings, every_string)
    final = walk.fields(shape, arguments, "")
    if walk.faults:
        raise wrong_arguments({}, {}, walk.faults)
    unbound = tuple(dict.fromkeys(walk.unbound))[:_MAX_LISTED]
    return BoundArguments(final, tuple(walk.accesses), unbound)


@dataclass
class _ArgumentWalk:
    lease: Lease
    bindings: Bindings
    every_string: bool
    accesses: list[PathAccess] = field(default_factory=list)
    unbound: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    def fields(self, shape: SchemaShape, given: Json, place: str) -> Json:
        declared, final = shape.declared, {}
        for key, value in (given | self._defaults(shape, given, place)).items():
            inner = dotted(place, key)
            named = key in declared or self.bindings.named(inner)
            sent = key if named else self._string(key, dotted(place, KEY))
            if sent in final:
                self.faults.append(f"{place}: two keys name the same path")
            final[sent] = None if value is None else self._value(shape.field(key), value, inner)
        return final

    def _defaults(self, shape: SchemaShape, given: Json, place: str) -> Json:
        """Return defaults for omitted bound arguments, which the tool would fill in unchecked.

        An omitted argument that has no default is unbound.
        """
        defaults = {}
        for key in (*shape.declared, *self._undeclared(shape, place)):
            if given.get(key) is not None:
                continue
            inner = shape.field(key)
            if rule := self._rule_within(inner, dotted(place, key)):
                if inner.default is not None:
                    defaults[key] = inner.default
                else:
                    missing = rule.argument if rule.exact else dotted(place, key)
                    self.unbound.append(f"leaving out {missing} (it is {rule.describe()})")
        return defaults

    def _undeclared(self, shape: SchemaShape, place: str) -> list[str]:
        """Return the keys that rules name in an object whose schema allows any key."""
        prefix = f"{place}." if place else ""
        keys = (
            rule.argument.removeprefix(prefix).partition(".")[0]
            for rule in self.bindings.restrictive
            # A rule for many tools does not imply that each of them has the argument.
            if rule.exact and rule.argument.startswith(prefix)
            if place or not is_pattern(rule.tools)
        )
        return [key for key in keys if key != KEY and shape.is_open(key, nested=bool(place))]

    def _rule_within(self, shape: SchemaShape, place: str) -> ArgumentRule | None:
        """Return a rule that requires a value at this place or below it."""
        needing = [rule for rule in self.bindings.restrictive if rule.needs_value]
        for rule in needing:
            beneath = rule.exact and rule.argument.startswith(f"{place}.")
            rest = rule.argument[len(place) + 1 :]
            if rule.argument == place or (beneath and shape.types_at(rest, nested=True)):
                return rule
        if all(rule.exact for rule in needing):
            return None
        texts = [dotted(place, inner) for inner in shape.texts()]
        if "string" in shape.types_at("", nested=True):
            texts.append(place)
        return next((rule for rule in map(self.bindings.of, texts) if rule in needing), None)

    def _value(self, shape: SchemaShape, value: object, place: str) -> object:
        if isinstance(value, list):
            item_shape = shape.item()
            return [self._value(item_shape, item, place) for item in value]
        named = self.bindings.named(place)
        if isinstance(value, str):
            rule = self.bindings.of(place)
            narrowed = named or (rule and rule.limit)
            return value if shape.fixes(value) and not narrowed else self._string(value, place)
        if named and (named.access or (named.limit and not named.limit.allows(value))):
            self._refuse(named, value, place)
        return self.fields(shape, value, place) if isinstance(value, dict) else value

    def _string(self, text: str, place: str) -> str:
        rule = self.bindings.of(place)
        if rule is None:
            if self.every_string:
                self.unbound.append(place[:80])
        elif rule.limit and not rule.limit.allows(text):
            self._refuse(rule, text, place)
        elif rule.access:
            return self._path(text, place, rule.access)
        return text

    def _refuse(self, rule: ArgumentRule, value: object, place: str) -> None:
        shown = repr(value[:60]) if isinstance(value, str) else to_json(value)[:60]
        self.unbound.append(f"{place[:80]} = {shown} (it is {rule.describe()})")

    def _path(self, text: str, place: str, access: Access) -> str:
        try:
            resolved = resolve_access(text, access)
        except ValueError as error:
            roots = " or ".join(self.lease.roots[:3])
            self.faults.append(f"{place}: {error}" + (f", within {roots}" if roots else ""))
            return text
        # We cannot make a server open with O_EXCL, so an existing path needs write access.
        if access is Access.CREATE and os.path.lexists(resolved.real):
            resolved = replace(resolved, access=Access.WRITE)
        self.accesses.append(resolved)
        # A tool may delete a link or write through it, so it gets the link, and both are checked.
        if access is not Access.READ:
            entry = EntryPath.resolve(text)
            if entry.real != resolved.real and holding(entry.real, self.lease.roots):
                self.accesses.append(entry)
                return entry.real
        return resolved.real
