"""`@capability`: one typed function gives the schema, the check, the search text and the paths."""

import inspect
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import ErrorDetails

from fractal_librarian.broker.bound_arguments import bind_arguments
from fractal_librarian.broker.call import Call
from fractal_librarian.broker.capability import Capability, Pace, Prepared
from fractal_librarian.broker.replies import Done, Ending, Reply, Running, Setback
from fractal_librarian.broker.requests import wrong_arguments
from fractal_librarian.broker.schemas import Shape, properties_of, types_of
from fractal_librarian.journal import Json, to_json
from fractal_librarian.lease.facts import Effect
from fractal_librarian.lease.paths import Claims, CreatePath, ReadPath, WritePath
from fractal_librarian.lease.terms import Lease

_UNJUDGED_PATH = re.compile(r'"format":"(file-|directory-)?path"')
"""How pydantic marks `pathlib.Path` and its kin, at any depth of a schema."""


def capability(
    name: str,
    *,
    effect: Effect,
    bulk: str | None = None,
    pace: Pace = Pace.QUICK,
    keywords: str = "",
) -> Callable[[Callable[..., Any]], Capability]:
    """Declare a capability. Its docstring's first paragraph is the summary that agents see.

    A parameter typed `Call` is filled in by the broker. Every other one is an argument, and those
    typed `ReadPath`, `CreatePath` or `WritePath` are judged by the lease.
    """

    def declare(function: Callable[..., Any]) -> Capability:
        summary, _, description = (inspect.getdoc(function) or "").partition("\n\n")
        if not summary:
            raise TypeError(f"{name} needs a docstring: agents find it by those words")
        if inspect.iscoroutinefunction(function):
            raise TypeError(f"{name} must be a plain def: it gets a thread, and no event loop")
        typed = _TypedFunction(name, function)
        # Of our own only the checks give proofs, but a plugin may put one in any Done.
        built_in = str(function.__module__).startswith("fractal_librarian.")
        return Capability(
            name=name,
            summary=" ".join(summary.split()),
            description=" ".join(description.split()),
            keywords=keywords,
            effect=Effect(effect),
            input_schema=typed.input_schema,
            output_schema=typed.output_schema,
            prepare=typed.prepare,
            pace=Pace(pace),
            bulk=bulk,
            may_prove=effect == Effect.CHECK or (typed.returns_done and not built_in),
            path_arguments=typed.path_arguments,
        )

    return declare


class _Untitled(GenerateJsonSchema):
    """Titles repeat the names, and cost tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class _TypedFunction:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        hints = get_type_hints(function, include_extras=True)
        parameters = inspect.signature(function).parameters
        if untyped := [p for p in (*parameters, "return") if p not in hints]:
            raise TypeError(f"{name} needs a type annotation for: {', '.join(untyped)}")
        self._name, self._function = name, function
        self.returns_done = Done in (hints["return"], get_origin(hints["return"]))
        self.path_arguments = {
            p: kind.access
            for p in parameters
            for kind in (hints[p], *get_args(hints[p]))
            if kind in (ReadPath, CreatePath, WritePath)
        }
        self._call_names = [p for p in parameters if hints[p] is Call]
        # Fields are aliased, so that an argument may be called "schema", "copy" or "json".
        fields: dict[str, Any] = {
            f"arg_{p}": (hints[p], Field(... if it.default is it.empty else it.default, alias=p))
            for p, it in parameters.items()
            if p not in self._call_names
        }
        self._model = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
        self._output: TypeAdapter[Any] = TypeAdapter(_result_type(hints["return"]))
        self.input_schema = self._model.model_json_schema(schema_generator=_Untitled)
        del self.input_schema["title"]
        if _UNJUDGED_PATH.search(to_json(self.input_schema)):
            fix = "use ReadPath, CreatePath or WritePath"
            raise TypeError(f"{name} takes a Path, which the lease would not see: {fix}")
        output = self._output.json_schema(schema_generator=_Untitled, mode="serialization")
        if output.get("type") != "object" and "$ref" not in output:
            output = {"type": "object", "properties": {"value": output}}
        self.output_schema = output

    def prepare(self, arguments: Json, lease: Lease) -> Prepared:
        bound = bind_arguments(lease, self._name, Shape.of(self.input_schema), arguments)
        claims = Claims(lease)
        faults = self._booleans_as_numbers(arguments)
        try:
            checked = self._model.model_validate(bound.arguments, context=claims)
        except ValidationError as error:
            faults += [_fault(detail, lease) for detail in error.errors()]
        if faults:
            raise wrong_arguments(arguments, self.input_schema, faults)
        values = {field.removeprefix("arg_"): value for field, value in checked}
        judged = (*claims.found, *bound.claims)
        return Prepared(lambda call: self._run(call, values), judged, bound.unbound)

    def _booleans_as_numbers(self, arguments: Json) -> list[str]:
        """Pydantic would take `true` for 1."""
        properties = properties_of(self.input_schema)
        given = (name for name, value in arguments.items() if isinstance(value, bool))
        typed = ((name, types_of(properties.get(name, {}))) for name in given)
        return [
            f"{n}: must be {types[0]}" for n, types in typed if types and "boolean" not in types
        ]

    def _run(self, call: Call, values: Json) -> Ending:
        returned = self._function(**values, **dict.fromkeys(self._call_names, call))
        if isinstance(returned, Running | Reply | Setback):
            return returned
        done = returned if isinstance(returned, Done) else Done(returned)
        result = self._output.dump_python(done.result, mode="json", by_alias=True)
        return replace(done, result=result if isinstance(result, dict) else {"value": result})


def _result_type(annotation: Any) -> Any:
    if annotation is Ending:
        return Json
    return get_args(annotation)[0] if get_origin(annotation) is Done else annotation


def _fault(detail: ErrorDetails, lease: Lease) -> str:
    """Unknown and missing names at the top are worded by `wrong_arguments`."""
    if len(detail["loc"]) == 1 and detail["type"] in ("extra_forbidden", "missing"):
        return ""
    said = detail["msg"].removeprefix("Value error, ")
    if "full path" in said and lease.roots:
        said += f", within {' or '.join(lease.roots[:3])}"
    return f"{'.'.join(map(str, detail['loc']))}: {said}"
