"""Validates a lease against the catalogue, to find rules that cannot be enforced or met."""

import fnmatch
import glob
import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.paths import within
from fractal_librarian.base.text import listing, nearest
from fractal_librarian.broker.capability import Capability
from fractal_librarian.broker.catalogue import Catalogue
from fractal_librarian.broker.program_validation import program_problems, program_warnings
from fractal_librarian.broker.schemas import SchemaShape
from fractal_librarian.lease.argument_rules import (
    ArgumentRule,
    Bindings,
    not_a_capability,
    overlap,
    rules_of,
    unenforceable,
)
from fractal_librarian.lease.explanation import Installation, warnings
from fractal_librarian.lease.facts import Effect
from fractal_librarian.lease.terms import RUNTIME, Access, Lease, proves_an_archive, restricts

_MAX_LISTED = 5


def problems(lease: Lease, catalogue: Catalogue) -> list[str]:
    """Return the reasons why the lease cannot be granted, each with its fix."""
    catalogue = catalogue.under(lease)
    offered = [found for found in catalogue if lease.offers(found.name)]
    used = (r for r in rules_of(lease) if any(restricts(r.tools, f.name) for f in offered))
    found = chain(
        unenforceable(lease),
        _file_names(lease, catalogue),
        _full_paths(lease),
        filter(None, (_rule_problem(rule, catalogue) for rule in used)),
        _understated_paths(lease, offered),
        _effects(lease, catalogue),
        _call_limits(lease, catalogue),
        _proofs(lease, catalogue),
        program_problems(lease),
    )
    return list(dict.fromkeys(found))


def require_valid(lease: Lease, catalogue: Catalogue, old: Lease | None = None) -> Lease:
    """Raise InputError if the lease has a problem that `old`, the lease it amends, did not."""
    known = problems(old, catalogue) if old else []
    if faults := [fault for fault in problems(lease, catalogue) if fault not in known]:
        raise InputError("\n".join(faults))
    return lease


def binding_problems(lease: Lease, catalogue: Catalogue, called: Capability) -> Iterator[str]:
    """Yield the rules that do not fit a capability.

    An upstream can change after the grant, so this runs on every call.
    """
    for rule in Bindings(lease, called.name).restrictive:
        types = SchemaShape.of(called.input_schema).types_at(rule.argument)
        if (not types or rule.misfit(types)) and (fault := _rule_problem(rule, catalogue)):
            yield fault


def lease_warnings(lease: Lease, catalogue: Catalogue, file: Path | None = None) -> list[str]:
    catalogue = catalogue.under(lease)
    around = Installation.here([found.name for found in catalogue], file)
    return [*warnings(lease, around), *program_warnings(lease), *_unbound_tools(lease, catalogue)]


def _unbound_tools(lease: Lease, catalogue: Catalogue) -> Iterator[str]:
    """Warn about allowed upstream tools that have unbound string arguments."""
    lacking = []
    for found in catalogue:
        if found.effect is Effect.UNKNOWN and lease.offers(found.name):
            bindings = Bindings(lease, found.name)
            places = [p for p in SchemaShape.of(found.input_schema).texts() if not bindings.of(p)]
            if places:
                lacking.append(f"{found.name} ({', '.join(places[:_MAX_LISTED])})")
    if lacking:
        more = [f"{len(lacking) - _MAX_LISTED} more"] if len(lacking) > _MAX_LISTED else []
        yield (
            f"These are allowed, but a call that gives an unbound argument is denied: "
            f"{listing(lacking[:_MAX_LISTED] + more)}. "
            "`librarian upstreams bindings` proposes [bind] tables."
        )


def _rule_problem(rule: ArgumentRule, catalogue: Catalogue) -> str | None:
    # The pattern may be meant for a runtime's tool, whose schema is unknown here.
    if not (rule.restrictive and rule.exact) or overlap(rule.tools, f"{RUNTIME}*"):
        return None
    shapes = [SchemaShape.of(f.input_schema) for f in catalogue if restricts(rule.tools, f.name)]
    types = {name for shape in shapes for name in shape.types_at(rule.argument)}
    if not types:
        names = sorted({name for shape in shapes for name in shape.declared})
        hint = nearest(rule.argument, names) if names else "Remove the line."
        return f"{rule} names no argument of {rule.tools}. {hint}"
    fix = rule.misfit(types)
    return fix and f"{rule} does not fit the argument's type, {' or '.join(sorted(types))}. {fix}"


def _file_names(lease: Lease, catalogue: Catalogue) -> Iterator[str]:
    """Report file patterns used as capability names. `*.pem` could be either, so check the disk."""
    names = [found.name for found in catalogue]
    for key, patterns in (("deny", lease.deny), ("ask", lease.ask)):
        for pattern in (p for p in patterns if not fnmatch.filter(names, p)):
            for root in lease.roots:
                if any(glob.iglob(pattern, root_dir=root, include_hidden=True)):
                    yield not_a_capability(key, pattern)


def _full_paths(lease: Lease) -> Iterator[str]:
    """Report a full path used as a pattern. Its leading / would mean the top of each root."""
    for key, patterns in (("hidden", lease.hidden), ("read_only", lease.read_only)):
        if patterns and all(pattern.startswith("!") for pattern in patterns):
            yield f"{key} has only exceptions, so it protects nothing. Put a pattern before them."
        for pattern in (p.removeprefix("!") for p in patterns if p.lstrip("!").startswith("/")):
            for root in lease.roots:
                real = os.path.realpath(pattern)
                if root != "/" and within(real, root) and not os.path.lexists(root + pattern):
                    yield (
                        f"{key} has the full path {pattern}, but patterns are relative to each "
                        f"root. Write {real[len(root) :] or '*'}."
                    )


def _understated_paths(lease: Lease, offered: list[Capability]) -> Iterator[str]:
    """Report paths that are bound to less access than the capability declares."""
    for found in offered:
        for argument, access in found.path_arguments.items():
            rule = Bindings(lease, found.name).of(argument)
            if rule and rule.access not in (None, access, Access.WRITE) and access != Access.READ:
                yield (
                    f"{rule} cannot be enforced: {found.name} needs {access} access to {argument}. "
                    f"Remove the line, or deny {found.name}."
                )


def _effects(lease: Lease, catalogue: Catalogue) -> Iterator[str]:
    for tools in lease.effects:
        effects = {f.effect for f in catalogue if fnmatch.fnmatchcase(f.name, tools)}
        declared = effects and Effect.UNKNOWN not in effects and not overlap(tools, f"{RUNTIME}*")
        if declared or tools.startswith(RUNTIME):
            yield f"effects has {tools}, but it applies only to upstream tools. Remove it."


def _call_limits(lease: Lease, catalogue: Catalogue) -> Iterator[str]:
    """Report a misspelt name, which would leave the intended capability without its limit."""
    for pattern in lease.budget.calls_of:
        provider = pattern.partition(".")[0]
        names = [found.name for found in catalogue if found.name.startswith(f"{provider}.")]
        if names and not fnmatch.filter(names, pattern):
            yield f"budget.calls_of has {pattern}, which does not exist. {nearest(pattern, names)}"


def _proofs(lease: Lease, catalogue: Catalogue) -> Iterator[str]:
    provers = sorted(found.name for found in catalogue if found.may_prove)
    for name in lease.done_when:
        if name not in provers:
            yield f"done_when has {name}, which gives no proof. {nearest(name, provers)}"
        elif not lease.offers(name):
            yield f"done_when needs {name}, which is not allowed. Allow it, and do not deny it."
    if proves_an_archive(lease) and not (lease.destinations or lease.workspaces):
        yield "done_when needs an archive, but there is no folder for one. Add a destination."
