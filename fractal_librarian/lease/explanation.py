"""A lease in plain sentences."""

import json
from collections.abc import Iterator

from fractal_librarian.base.quantities import parse_duration, spell_duration, spell_size
from fractal_librarian.journal import Json
from fractal_librarian.lease.argument_rules import (
    ArgumentRule,
    listing,
    overlap,
    rules_of,
    unenforceable,
)
from fractal_librarian.lease.terms import DESK, Lease, on_desk

_STOPS = {
    "out_of_scope_path": "a path outside these folders",
    "missing_hardware": "a missing drive",
    "authentication": "refused access",
    "corruption": "damaged data",
}


def explain(lease: Lease) -> Iterator[str]:
    yield f"Goal: {lease.goal}"
    if faults := list(unenforceable(lease)):
        yield f"It may do no work, since a rule cannot be enforced: {' '.join(faults)}"
        return
    for roots, sentence in (
        (lease.sources, "It may read {}, and never change it."),
        (lease.destinations, "It may add files to {}, and never overwrite or delete one."),
        (lease.workspaces, "It may change anything in {}."),
    ):
        yield from map(sentence.format, roots)
    if not lease.roots:
        yield "It may touch no folder."
    for names, sentence in (
        (lease.allow, "It may use {} without asking."),
        (lease.ask, "It may use {} once you approve that very call."),
        (lease.deny, "It may never use {}."),
        (lease.done_when, "It is complete only with a passing proof from {}."),
    ):
        if names:
            yield sentence.format(listing(list(names)))
    if lease.veto != "off":
        when = "In half of the missions, drawn at grant, its" if lease.veto == "random" else "Its"
        yield f"{when} first change is denied until it has checked something."
    yield from _shell(lease)
    yield from _bindings(lease)
    yield from _exempt(lease)
    yield f"It lasts {spell_duration(parse_duration(lease.expires_in))}{_budget(lease)}."
    stops = [what for switch, what in _STOPS.items() if getattr(lease.stop, switch)]
    if limit := lease.stop.repeated_refusals:
        stops.append(f"{limit} refusals of the same call")
    if stops:
        yield f"It stops at {listing(stops, 'or')}."


def changes(old: Lease, new: Lease) -> Json:
    """Each term that differs, by its dotted key, with what it was and what it is."""
    before, after = (dict(_flat(lease.model_dump(mode="json"))) for lease in (old, new))
    differing = (key for key in before | after if before.get(key) != after.get(key))
    return {key: {"from": before.get(key), "to": after.get(key)} for key in differing}


def _flat(table: Json, prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        name = prefix + (key if key.isidentifier() else json.dumps(key))
        yield from _flat(value, f"{name}.") if isinstance(value, dict) else [(name, value)]


def _shell(lease: Lease) -> Iterator[str]:
    shell = lease.shell
    if lease.offers("shell.run"):
        yield (
            f"Its programs run confined, {'with' if shell.network else 'without'} the network, "
            f"for at most {spell_duration(parse_duration(shell.time_limit))} each, and "
            f"{spell_size(shell.output_limit)} of each output is kept. "
            f"One is killed if it uses more than {spell_size(shell.memory)} of memory "
            f"or {shell.processes:,} processes."
        )
    if shell.unconfined:
        yield "It may use its runtime's own shell, which none of these folders binds."


def _bindings(lease: Lease) -> Iterator[str]:
    rules = rules_of(lease)
    for tools in lease.bind:
        own = sorted((r for r in rules if r.tools == tools), key=lambda r: r.argument == "*")
        if own:
            yield f"In calls of {tools}, {'; '.join(_clause(rule, rules) for rule in own)}."
    if any(rule.needs_value for rule in rules):
        yield "These rules hold for each item of a list, and for an argument that is left out."
    if rules:
        yield "An upstream tool's text argument with no binding denies the call."
    for tools, effect in lease.effects.items():
        yield f"The effect of {tools} is recorded as {effect}, if it is an upstream tool."


def _clause(rule: ArgumentRule, rules: list[ArgumentRule]) -> str:
    subject = rule.argument if rule.exact else f"any text in {rule.argument}"
    if rule.argument == "*":
        subject, rules = "any other text argument", [r for r in rules if r.tools != rule.tools]
    exceptions = [
        f"{other.argument} of {other.tools}"
        for other in rules
        if rule.restrictive and rule.yields_to(other) and other.describe() != rule.describe()
    ]
    but = f" (except {listing(exceptions)})" if exceptions else ""
    return f"{subject} is {rule.describe()}{but}"


def _exempt(lease: Lease) -> Iterator[str]:
    patterns = (*lease.deny, *lease.ask, *(r.tools for r in rules_of(lease) if r.restrictive))
    families = [f"{prefix}*" for prefix in DESK]
    if any(overlap(p, family) and not on_desk(p) for p in patterns for family in families):
        yield f"Only a pattern that begins with their name limits {listing(families)}."


def _budget(lease: Lease) -> str:
    calls, size = lease.budget.calls, lease.budget.bytes_written
    limits = [] if calls is None else [f"{calls:,} calls"]
    limits += [] if size is None else [f"{spell_size(size)} written"]
    return f", with at most {listing(limits)}" if limits else ""
