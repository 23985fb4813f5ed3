"""Repairs a request whose form is wrong but whose meaning is plain.

    {"tool": "files.list", "arguments": A}                  a capability was called as a tool
    {"name": "invoke", "arguments": {"name": N, ...}}       a second envelope
    {"name": N, "arguments": {"name": N, "arguments": A}}   a second envelope
    {"name": "files.list<|channel|>commentary", ...}        a stray token in the name

A repair comes before the lease's decision, which is made on the repaired request. It never changes
an argument's value, and never turns a discover or an inspect into an invoke.
"""

import re
from dataclasses import dataclass

from fractal_librarian.broker.catalogue import Catalogue
from fractal_librarian.broker.replies import Invalid
from fractal_librarian.broker.requests import RawRequest, as_object
from fractal_librarian.broker.schemas import properties_of
from fractal_librarian.journal import Json
from fractal_librarian.lease.facts import Operation

REPAIRS = "repairs"
"""The key of a recorded call that lists what was repaired."""

_OPERATIONS = tuple(Operation)
_MAX_ENVELOPES = 3
_MAX_NAME_CHARS = 200
_NAME_AMONG_TOKENS = re.compile(
    r"""(?:<[^<>]*>|\[[A-Z_]+\]|[\s`'"])*
        (?:(?P<namespace>functions|default_api)[.:])?
        (?P<name>[\w.-]+)
        (?:\(\)|[\s`'",;>])* (?:<.*|\[[A-Z_]+\])?""",
    re.VERBOSE | re.DOTALL,
)


@dataclass(frozen=True)
class RepairedRequest:
    operation: Operation
    raw: RawRequest
    repairs: tuple[str, ...] = ()

    def noted_in(self, body: Json) -> Json:
        """Return the body to record for this request."""
        return {**body, REPAIRS: list(self.repairs)} if self.repairs else body


def repair(catalogue: Catalogue, operation: Operation, raw: RawRequest) -> RepairedRequest:
    """Repair what can be repaired. Any other mistake is left for the parser to explain."""
    repairs: list[str] = []
    try:
        fields = as_object(raw, operation)
    except Invalid:
        return RepairedRequest(operation, raw)
    if operation is Operation.INVOKE and fields.keys() == {"tool", "arguments"}:
        fields = {"name": fields["tool"], "arguments": fields["arguments"]}
        repairs.append("The name was called as a tool.")
    for _ in range(_MAX_ENVELOPES):
        if not isinstance(given := fields.get("name"), str):
            break
        name = _without_stray_tokens(catalogue, given.strip())
        if name != given.strip():
            fields = {**fields, "name": name}
            repairs.append(f"Read the name {given!r} as {name!r}.")
        if (inner := _enclosed(fields)) is None:
            break
        if name in _OPERATIONS and operation in (Operation.INVOKE, name):
            operation, fields = Operation(name), inner
        elif operation is Operation.INVOKE and _repeats_envelope(catalogue, name, inner):
            fields = {**inner, "name": name}
        else:
            break
        repairs.append(f"Removed a second envelope named {name!r}.")
    return RepairedRequest(operation, fields if repairs else raw, tuple(repairs))


def _without_stray_tokens(catalogue: Catalogue, given: str) -> str:
    """Return the one real name in `given`, or else `given`."""
    if catalogue.get(given) or len(given) > _MAX_NAME_CHARS:
        return given
    found = _NAME_AMONG_TOKENS.fullmatch(given)
    if found is None or found["namespace"] in catalogue.unavailable:
        return given
    # A server may really be called "functions".
    names = (f"{found['namespace']}.{found['name']}",) if found["namespace"] else ()
    return next((n for n in (*names, found["name"]) if n in _OPERATIONS or catalogue.get(n)), given)


def _enclosed(fields: Json) -> Json | None:
    """Return the arguments of a {name, arguments} envelope, or None if this is not one."""
    if fields.keys() != {"name", "arguments"}:
        return None
    try:
        return as_object(fields["arguments"], Operation.INVOKE)
    except Invalid:
        return None


def _repeats_envelope(catalogue: Catalogue, name: str, arguments: Json) -> bool:
    found = catalogue.get(name)
    return (
        found is not None
        and "arguments" not in properties_of(found.input_schema)
        and arguments.keys() - {"name"} == {"arguments"}
        and arguments.get("name", name) == name
    )
