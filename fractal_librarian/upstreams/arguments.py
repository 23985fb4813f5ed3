"""Validates arguments against an upstream tool's schema, more strictly than the server would."""

import re
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import islice
from typing import Any

from fractal_librarian.broker.replies import Invalid
from fractal_librarian.broker.requests import wrong_arguments
from fractal_librarian.broker.schemas import SchemaShape, matches_pattern, properties_of
from fractal_librarian.journal import Json
from fractal_librarian.lease.argument_rules import dotted

_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")
_MAX_ERRORS = 5


class ArgumentValidator:
    """Validates the arguments of one tool.

    It is cheap to create, because the schema is not fully checked until the first call.
    """

    def __init__(self, name: str, schema: Json) -> None:
        if not isinstance(schema, dict) or schema.get("type", "object") != "object":
            raise ValueError("its input schema does not describe an object")
        required = schema.get("required", [])
        if not isinstance(required, list) or not all(isinstance(key, str) for key in required):
            raise ValueError("`required` in its input schema is not a list of names")
        if not isinstance(schema.get("properties", {}), dict):
            raise ValueError("`properties` in its input schema is not an object")
        for key, part in properties_of(schema).items():
            if not _has_valid_types(part):
                raise ValueError(f"its argument {key[:60]!r} has an invalid JSON Schema type")
        self.name = name
        self.schema = schema

    @cached_property
    def shape(self) -> SchemaShape:
        return SchemaShape.of(self.schema)

    def check(self, arguments: Json) -> None:
        """Raise Invalid, listing the errors, if the arguments do not match the schema."""
        errors = self._schema_errors(arguments)
        shape = self.shape
        errors += islice(_undeclared_fields(shape, arguments, ""), _MAX_ERRORS)
        taken = [key for key in arguments if shape.takes(key)]
        known = dict.fromkeys((*shape.declared, *taken, *self.schema.get("required", ())), True)
        if errors or arguments.keys() - known.keys():
            raise wrong_arguments(arguments, {**self.schema, "properties": known}, errors)

    def _schema_errors(self, arguments: Json) -> list[str]:
        from jsonschema.exceptions import SchemaError, best_match
        from referencing.exceptions import Unresolvable

        try:
            errors = list(islice(self._validator.iter_errors(arguments), _MAX_ERRORS))
        except SchemaError as error:
            raise self._broken(error.message) from error
        except Unresolvable as error:
            raise self._broken(f"it does not contain {error.ref}") from error
        except (RecursionError, re.error) as error:
            raise self._broken("it has an endless reference loop, or has a bad pattern") from error
        return [_describe_error(best_match([error])) for error in errors]

    @cached_property
    def _validator(self) -> Any:
        from jsonschema import Draft7Validator, Draft202012Validator, SchemaError, validators
        from referencing import Registry

        dialect: Any = Draft202012Validator
        if isinstance(self.schema.get("$schema"), str):
            dialect = validators.validator_for(self.schema, dialect)
        # Skip format checks, which would reject a `pattern` that `re` cannot compile.
        try:
            dialect.check_schema(self.schema, format_checker=None)
        except SchemaError:
            dialect = Draft7Validator  # many servers use it without declaring it
            dialect.check_schema(self.schema, format_checker=None)
        keywords = {
            "pattern": _pattern,
            "patternProperties": _pattern_properties,
            "additionalProperties": partial(_others, dialect.VALIDATORS["additionalProperties"]),
        }
        extend: Any = validators.extend
        # With `$schema`, a reference to the root would switch back to the standard keywords.
        schema = {key: value for key, value in self.schema.items() if key != "$schema"}
        # An empty registry stops jsonschema from fetching remote references.
        return extend(dialect, keywords)(schema, registry=Registry())

    def _broken(self, reason: str) -> Invalid:
        message = (
            f"{self.name} cannot be used, since its server's schema is broken: {reason[:200]}."
        )
        return Invalid("broken_schema", message, "Use discover to find another way.")


# These three replace the keywords for which jsonschema uses `re`. A pattern that we cannot
# evaluate is left for the server to check.


def _pattern(_validator: Any, pattern: str, value: object, _schema: Json) -> Iterator[Exception]:
    from jsonschema import ValidationError

    if isinstance(value, str) and matches_pattern(pattern, value) is False:
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, table: Json, value: object, _schema: Json) -> Iterator[Any]:
    for key, item in value.items() if isinstance(value, dict) else ():
        for pattern, part in table.items():
            if matches_pattern(pattern, key):
                yield from validator.descend(item, part, path=key, schema_path=pattern)


def _others(standard: Any, validator: Any, allowed: object, value: object, schema: Json) -> Any:
    patterns = schema.get("patternProperties", ())
    if isinstance(value, dict):
        value = {
            key: item
            for key, item in value.items()
            if all(matches_pattern(pattern, key) is False for pattern in patterns)
        }
    return standard(validator, allowed, value, {"properties": schema.get("properties", {})})


def _has_valid_types(schema: object, depth: int = 16) -> bool:
    if not isinstance(schema, dict):
        return True
    named = schema.get("type", [])
    branches = [schema.get("anyOf", []), schema.get("oneOf", [])]
    return (
        depth > 0
        and all(name in _TYPES for name in (named if isinstance(named, list) else [named]))
        and all(isinstance(group, list) for group in branches)
        and all(_has_valid_types(branch, depth - 1) for group in branches for branch in group)
    )


def _describe_error(error: Any) -> str:
    """Return "" for an unknown or missing top-level name, since the broker reports those itself."""
    place = ".".join(map(str, error.absolute_path))
    if list(error.absolute_schema_path) == ["required"]:
        return ""
    if not place and error.validator == "additionalProperties":
        return "" if error.parent is None else str(error.message)
    message = error.message.replace(repr(error.instance), repr(error.instance)[:60])
    return f"{place}: {message}" if place else str(message)


def _undeclared_fields(shape: SchemaShape, value: object, place: str) -> Iterator[str]:
    if isinstance(value, list):
        item_shape = shape.item()
        for item in value:
            yield from _undeclared_fields(item_shape, item, place)
    elif isinstance(value, dict):
        declared = shape.declared
        for key, inner in value.items():
            if key in declared or shape.takes(key) or shape.is_map:
                yield from _undeclared_fields(shape.field(key), inner, dotted(place, key))
            elif place:
                yield f"{place} has no {key[:60]!r}; it takes {', '.join(declared) or 'nothing'}"
