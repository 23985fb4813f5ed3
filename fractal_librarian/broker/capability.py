"""`Capability`, and the `@capability` decorator that makes one from a typed function.

The function's annotations give the schema, the validation and the paths for the lease to check.
Its docstring gives the search text. Upstreams build `Capability` values directly.
"""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any, Generic, ParamSpec, TypeVar, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import ErrorDetails

from fractal_librarian.broker.bound_arguments import bind_arguments
from fractal_librarian.broker.call import Call
from fractal_librarian.broker.replies import BrokerReply, CallError, CallResult, Done, Running
from fractal_librarian.broker.requests import wrong_arguments
from fractal_librarian.broker.schemas import (
    SchemaShape,
    example_of,
    properties_of,
    signature_of,
    types_of,
)
from fractal_librarian.broker.waiting import Outcome, Pending
from fractal_librarian.journal import Json, to_json
from fractal_librarian.lease.argument_rules import Bindings, stated_effect
from fractal_librarian.lease.decision import PathAccess
from fractal_librarian.lease.facts import Effect
from fractal_librarian.lease.paths import LeasedPath, PathCollector, PathList, RelativePathError
from fractal_librarian.lease.terms import Access, Lease, restricts
from fractal_librarian.lease.veto import VetoCheck

Arguments = ParamSpec("Arguments")
ResultT = TypeVar("ResultT")

_PLAIN_PATH = re.compile(r'"format":"(file-|directory-)?path"')
"""How pydantic marks `pathlib.Path` and similar types in a schema."""


class Pace(Enum):
    QUICK = auto()
    JOB = auto()
    """May take long, so it runs as a job."""
    RESUMABLE = auto()
    """A job that is safe to run again after an interruption."""


@dataclass(frozen=True)
class PreparedWork:
    """Validated arguments, ready to run. `run` uses exactly the paths that the lease checks."""

    run: Callable[[Call], Outcome]
    accesses: tuple[PathAccess, ...] = ()
    unbound: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Capability:
    name: str
    summary: str
    effect: Effect
    input_schema: Json
    prepare: Callable[[Json, Lease], PreparedWork]
    """Validates the arguments, without side effects. Raises Invalid."""
    description: str = ""
    keywords: str = ""
    """Extra search terms."""
    output_schema: Json | None = None
    pace: Pace = Pace.QUICK
    bulk: str | None = None
    """The capability that does this for many files at once."""
    check_first: VetoCheck | None = None
    """The check to suggest when the veto denies this call."""
    may_prove: bool = False
    """Whether it can return a proof, and so can be listed in `done_when`."""
    everyday: bool = False
    """Whether most work on files needs it, so that it is worth listing whatever the goal."""
    path_arguments: Mapping[str, Access] = field(default_factory=dict)
    """The arguments that are declared as paths, with the access that each needs."""

    @cached_property
    def signature(self) -> str:
        return signature_of(self.name, self.input_schema)

    def contract(self, lease: Lease) -> Json:
        """Return the signature, the schema and an example call."""
        example = {"name": self.name, "arguments": example_of(self.input_schema, lease)}
        return {"signature": self.signature, "input_schema": self.input_schema, "example": example}


@dataclass(frozen=True, eq=False, kw_only=True)
class DeclaredCapability(Capability, Generic[Arguments, ResultT]):
    """What `@capability` returns. Calling it runs the plain function, with no lease or checks."""

    function: Callable[Arguments, ResultT]

    def __call__(self, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> ResultT:
        return self.function(*args, **kwargs)


def effective_effect(lease: Lease, found: Capability) -> Effect:
    """Return the capability's declared effect, or the one in the lease if it is unknown."""
    return stated_effect(lease, found.name) if found.effect is Effect.UNKNOWN else found.effect


def lease_terms(lease: Lease, found: Capability) -> Json:
    """Return the effect, the argument rules and the unbound arguments, for inspect."""
    terms: Json = {"effect": effective_effect(lease, found)}
    bindings, shape = Bindings(lease, found.name), SchemaShape.of(found.input_schema)
    text = {
        rule.argument: rule.describe()
        for rule in bindings.restrictive
        if not rule.exact or shape.types_at(rule.argument)
    }
    for place in shape.texts() if found.effect is Effect.UNKNOWN else ():
        rule = bindings.of(place)
        text[place] = rule.describe() if rule else "not bound: a call that gives it is denied"
    caps = {p: most for p, most in lease.budget.calls_of.items() if restricts(p, found.name)}
    return terms | {key: part for key, part in (("bindings", text), ("max_calls", caps)) if part}


def capability(
    name: str,
    *,
    effect: Effect,
    bulk: str | None = None,
    pace: Pace = Pace.QUICK,
    keywords: str = "",
    check_first: VetoCheck | None = None,
    everyday: bool = False,
) -> Callable[[Callable[Arguments, ResultT]], DeclaredCapability[Arguments, ResultT]]:
    """Declare a capability. Its docstring's first paragraph is the summary that agents see.

    A parameter typed `Call` is filled in by the broker. Every other one is an argument, and those
    typed `ReadPath`, `CreatePath` or `WritePath` are checked against the lease.
    """

    def declare(function: Callable[Arguments, ResultT]) -> DeclaredCapability[Arguments, ResultT]:
        summary, _, description = (inspect.getdoc(function) or "").partition("\n\n")
        if not summary:
            raise TypeError(f"{name} needs a docstring: agents search its text")
        if inspect.iscoroutinefunction(function):
            raise TypeError(
                f"{name} must be a plain def: it runs on a thread, without an event loop"
            )
        typed = _TypedFunction(name, function)
        # Only built-in checks return proofs, but a plugin may put one in any Done.
        built_in = str(function.__module__).startswith("fractal_librarian.")
        return DeclaredCapability(
            function=function,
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
            check_first=check_first,
            everyday=everyday,
            may_prove=effect == Effect.CHECK or (typed.returns_done and not built_in),
            path_arguments=typed.path_arguments,
        )

    return declare


class _UntitledSchema(GenerateJsonSchema):
    """Omits titles, which repeat the field names and cost tokens."""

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
            if isinstance(kind, type) and issubclass(kind, LeasedPath | PathList)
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
        self.input_schema = self._model.model_json_schema(schema_generator=_UntitledSchema)
        del self.input_schema["title"]
        self._shape = SchemaShape.of(self.input_schema)
        if _PLAIN_PATH.search(to_json(self.input_schema)):
            fix = "use ReadPath, CreatePath or WritePath"
            raise TypeError(f"{name} takes a Path, which the lease would not see: {fix}")
        output = self._output.json_schema(schema_generator=_UntitledSchema, mode="serialization")
        if output.get("type") != "object" and "$ref" not in output:
            output = {"type": "object", "properties": {"value": output}}
        self.output_schema = output

    def prepare(self, arguments: Json, lease: Lease) -> PreparedWork:
        bound = bind_arguments(lease, self._name, self._shape, arguments)
        collector = PathCollector(lease)
        errors = self._booleans_as_numbers(arguments)
        # A declared path resolves itself, and may need the link or the final / as it was typed.
        typed = {name: arguments[name] for name in self.path_arguments if arguments.get(name)}
        try:
            checked = self._model.model_validate(bound.arguments | typed, context=collector)
        except ValidationError as error:
            errors += [_describe_error(detail, lease) for detail in error.errors()]
        if errors:
            raise wrong_arguments(arguments, self.input_schema, errors)
        values = {field.removeprefix("arg_"): value for field, value in checked}
        accesses = (*collector.found, *bound.accesses)
        return PreparedWork(lambda call: self._run(call, values), accesses, bound.unbound)

    def _booleans_as_numbers(self, arguments: Json) -> list[str]:
        """Return an error for each misplaced boolean, since pydantic would read `true` as 1."""
        properties = properties_of(self.input_schema)
        given = (name for name, value in arguments.items() if isinstance(value, bool))
        typed = ((name, types_of(properties.get(name, {}))) for name in given)
        return [
            f"{n}: must be {types[0]}" for n, types in typed if types and "boolean" not in types
        ]

    def _run(self, call: Call, values: Json) -> Outcome:
        returned = self._function(**values, **dict.fromkeys(self._call_names, call))
        if isinstance(returned, Running | BrokerReply | CallError | Pending):
            return returned
        done = returned if isinstance(returned, Done) else Done(returned)
        result = self._output.dump_python(done.result, mode="json", by_alias=True)
        return replace(done, result=result if isinstance(result, dict) else {"value": result})


def _result_type(annotation: Any) -> Any:
    if annotation in (CallResult, Outcome):
        return Json
    return get_args(annotation)[0] if get_origin(annotation) is Done else annotation


def _describe_error(detail: ErrorDetails, lease: Lease) -> str:
    """Describe a validation error. `wrong_arguments` reports unknown and missing arguments."""
    if len(detail["loc"]) == 1 and detail["type"] in ("extra_forbidden", "missing"):
        return ""
    text = detail["msg"].removeprefix("Value error, ")
    if isinstance(detail.get("ctx", {}).get("error"), RelativePathError) and lease.roots:
        text += f", within {' or '.join(lease.roots[:3])}"
    return f"{'.'.join(map(str, detail['loc']))}: {text}"
