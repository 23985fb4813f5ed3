"""Checks arguments against an upstream tool's schema, more strictly than the upstream would."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any

from fractal_librarian.broker.replies import Invalid
from fractal_librarian.broker.requests import wrong_arguments
from fractal_librarian.broker.schemas import Shape, properties_of
from fractal_librarian.journal import Json
from fractal_librarian.lease.argument_rules import dotted

_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")
_MOST_FAULTS = 5


class Checker:
    """Cheap to make: only what a listing needs is looked at before the first call."""

    def __init__(self, name: str, schema: Json) -> None:
        if not isinstance(schema, dict) or schema.get("type", "object") != "object":
            raise ValueError("its input schema does not describe an object")
        required = schema.get("required", [])
        if not isinstance(required, list) or not all(isinstance(key, str) for key in required):
            raise ValueError("`required` in its input schema is not a list of names")
        if not isinstance(schema.get("properties", {}), dict):
            raise ValueError("`properties` in its input schema is not an object")
        for key, part in properties_of(schema).items():
            if not _has_real_types(part):
                raise ValueError(f"its argument {key[:60]!r} has a type that JSON Schema lacks")
        self.name = name
        self.schema = schema

    @cached_property
    def shape(self) -> Shape:
        return Shape.of(self.schema)

    def check(self, arguments: Json) -> None:
        """Raises Invalid, naming what is wrong."""
        faults = self._faults(arguments)
        shape = self.shape
        faults += islice(_undeclared_within(shape, arguments, ""), _MOST_FAULTS)
        taken = [key for key in arguments if shape.takes(key)]
        known = dict.fromkeys((*shape.declared, *taken, *self.schema.get("required", ())), True)
        if faults or arguments.keys() - known.keys():
            raise wrong_arguments(arguments, {**self.schema, "properties": known}, faults)

    def _faults(self, arguments: Json) -> list[str]:
        from jsonschema.exceptions import SchemaError, best_match
        from referencing.exceptions import Unresolvable

        try:
            errors = list(islice(self._validator.iter_errors(arguments), _MOST_FAULTS))
        except SchemaError as error:
            raise self._broken(error.message) from error
        except Unresolvable as error:
            raise self._broken(f"it does not hold {error.ref}") from error
        except (RecursionError, re.error) as error:
            raise self._broken("it refers to itself without end, or has a bad pattern") from error
        return [_worded(best_match([error])) for error in errors]

    @cached_property
    def _validator(self) -> Any:
        from jsonschema import Draft7Validator, Draft202012Validator, SchemaError, validators
        from referencing import Registry

        dialect: Any = Draft202012Validator
        if isinstance(self.schema.get("$schema"), str):
            dialect = validators.validator_for(self.schema, dialect)
        # No format checks: a `pattern` that only JavaScript reads should fail only when it is used.
        try:
            dialect.check_schema(self.schema, format_checker=None)
        except SchemaError:
            dialect = Draft7Validator  # many servers write it without saying so
            dialect.check_schema(self.schema, format_checker=None)
        # Without a registry of its own, jsonschema would fetch a remote reference.
        return dialect(self.schema, registry=Registry())

    def _broken(self, why: str) -> Invalid:
        message = f"{self.name} cannot be used, since its server's schema is broken: {why[:200]}."
        return Invalid("broken_schema", message, "Use discover to find another way.")


def _has_real_types(schema: object, depth: int = 16) -> bool:
    if not isinstance(schema, dict):
        return True
    named = schema.get("type", [])
    branches = [schema.get("anyOf", []), schema.get("oneOf", [])]
    return (
        depth > 0
        and all(name in _TYPES for name in (named if isinstance(named, list) else [named]))
        and all(isinstance(some, list) for some in branches)
        and all(_has_real_types(branch, depth - 1) for some in branches for branch in some)
    )


def _worded(error: Any) -> str:
    """Unknown and missing names at the top are worded by `wrong_arguments`."""
    place = ".".join(map(str, error.absolute_path))
    if list(error.absolute_schema_path) == ["required"]:
        return ""
    if not place and error.validator == "additionalProperties":
        return "" if error.parent is None else str(error.message)
    said = error.message.replace(repr(error.instance), repr(error.instance)[:60])
    return f"{place}: {said}" if place else str(said)


def _undeclared_within(shape: Shape, value: object, place: str) -> Iterator[str]:
    if isinstance(value, list):
        item_shape = shape.item()
        for item in value:
            yield from _undeclared_within(item_shape, item, place)
    elif isinstance(value, dict):
        declared = shape.declared
        for key, inner in value.items():
            if key in declared or shape.takes(key) or shape.is_map:
                yield from _undeclared_within(shape.field(key), inner, dotted(place, key))
            elif place:
                yield f"{place} has no {key[:60]!r}; it takes {', '.join(declared) or 'nothing'}"
