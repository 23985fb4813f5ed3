"""Holds a call's arguments to the lease's `[bind]` rules, whoever provides the capability."""

import os
from dataclasses import dataclass, field, replace

from fractal_librarian.broker.requests import wrong_arguments
from fractal_librarian.broker.schemas import Shape
from fractal_librarian.journal import Json, to_json
from fractal_librarian.lease.argument_rules import KEY, ArgumentRule, Bindings, dotted, is_pattern
from fractal_librarian.lease.decision import Claim
from fractal_librarian.lease.paths import claim
from fractal_librarian.lease.terms import Access, Lease

_MOST_NAMED = 5


@dataclass(frozen=True)
class BoundArguments:
    arguments: Json
    """What must be sent: with the paths and the defaults exactly as they were judged."""
    claims: tuple[Claim, ...] = ()
    unbound: tuple[str, ...] = ()


def bind_arguments(
    lease: Lease, name: str, shape: Shape, arguments: Json, *, every_string: bool = False
) -> BoundArguments:
    """With `every_string`, a string that has no rule is unbound too. Raises Invalid."""
    bindings = Bindings(lease, name)
    if not (every_string or bindings.restrictive):
        return BoundArguments(arguments)
    walk = _Walk(lease, bindings, every_string)
    final = walk.fields(shape, arguments, "")
    if walk.faults:
        raise wrong_arguments({}, {}, walk.faults)
    unbound = tuple(dict.fromkeys(walk.unbound))[:_MOST_NAMED]
    return BoundArguments(final, tuple(walk.claims), unbound)


@dataclass
class _Walk:
    lease: Lease
    bindings: Bindings
    every_string: bool
    claims: list[Claim] = field(default_factory=list)
    unbound: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    def fields(self, shape: Shape, given: Json, place: str) -> Json:
        declared, final = shape.declared, {}
        for key, value in (given | self._defaults(shape, given, place)).items():
            inner = dotted(place, key)
            named = key in declared or self.bindings.named(inner)
            sent = key if named else self._string(key, dotted(place, KEY))
            if sent in final:
                self.faults.append(f"{place}: two keys name the same path")
            final[sent] = None if value is None else self._value(shape.field(key), value, inner)
        return final

    def _defaults(self, shape: Shape, given: Json, place: str) -> Json:
        """The tool would fill in what is left out unjudged. So we send the default, or refuse."""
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

    def _undeclared(self, shape: Shape, place: str) -> list[str]:
        """The keys that rules name in an object whose schema leaves its keys free."""
        prefix = f"{place}." if place else ""
        keys = (
            rule.argument.removeprefix(prefix).partition(".")[0]
            for rule in self.bindings.restrictive
            # A rule for many tools does not say that each of them has the argument.
            if rule.exact and rule.argument.startswith(prefix)
            if place or not is_pattern(rule.tools)
        )
        return [key for key in keys if key != KEY and shape.is_open(key, nested=bool(place))]

    def _rule_within(self, shape: Shape, place: str) -> ArgumentRule | None:
        """A rule that needs a value at this place, or beneath it."""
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

    def _value(self, shape: Shape, value: object, place: str) -> object:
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
            judged = claim(text, access)
        except ValueError as error:
            roots = " or ".join(self.lease.roots[:3])
            self.faults.append(f"{place}: {error}" + (f", within {roots}" if roots else ""))
            return text
        # We cannot make a server open with O_EXCL, so to create what exists is to change it.
        if access is Access.CREATE and os.path.lexists(judged.real):
            judged = replace(judged, access=Access.WRITE)
        self.claims.append(judged)
        return judged.real
