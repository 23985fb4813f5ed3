"""Explain a lease in plain sentences, and warn about terms that are risky or cannot work."""

import difflib
import fnmatch
import json
import os
import shlex
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from fractal_librarian.base.paths import within
from fractal_librarian.base.quantities import format_duration, format_size, parse_duration
from fractal_librarian.base.text import counted, listing
from fractal_librarian.journal import Json
from fractal_librarian.lease.argument_rules import (
    ArgumentRule,
    Like,
    overlap,
    rules_of,
    unenforceable,
)
from fractal_librarian.lease.protected_files import ProtectedFiles
from fractal_librarian.lease.protection import Protection
from fractal_librarian.lease.terms import (
    ALWAYS_ALLOWED,
    GENERAL_FORMS,
    PROOF,
    RUNTIME,
    Access,
    Lease,
    Permission,
    always_allowed,
    proves_an_archive,
)

_STOPS = {
    "out_of_scope_path": "a path outside these folders",
    "missing_hardware": "a missing drive",
    "authentication": "refused access",
    "corruption": "damaged data",
}


def explain(lease: Lease) -> Iterator[str]:
    yield f"Goal: {lease.goal}"
    if problems := list(unenforceable(lease)):
        yield f"It may do no work, since a rule cannot be enforced: {' '.join(problems)}"
        return
    for roots, sentence in (
        (lease.sources, "It may read {}, and never change it."),
        (lease.destinations, "It may add files to {}, and never overwrite or delete one."),
        (lease.workspaces, "It may change anything in {}."),
    ):
        yield from map(sentence.format, roots)
    if not lease.roots:
        yield "It may touch no folder."
    yield from _protected_paths(lease)
    for names, sentence in (
        (lease.allow, "It may use {} without asking."),
        (lease.ask, "It may use {} after you approve each call."),
        (lease.deny, "It may never use {}."),
        (lease.done_when, "It is complete only with a passing proof from {}."),
    ):
        if names:
            yield sentence.format(listing(list(names)))
    yield from _shared_limits(lease)
    if lease.veto != "off":
        when = "In a random half of the missions, its" if lease.veto == "random" else "Its"
        yield f"{when} first change is denied until it has checked something."
    yield from _shell(lease)
    yield from _bindings(lease)
    for pattern, most in lease.budget.calls_of.items():
        yield f"It may make at most {counted(most, 'call')} of {pattern}."
    yield from _always_allowed_note(lease)
    yield f"It lasts {format_duration(parse_duration(lease.expires_in))}{_budget(lease)}."
    stops = [what for switch, what in _STOPS.items() if getattr(lease.stop, switch)]
    if limit := lease.stop.repeated_refusals:
        stops.append(f"{limit} refusals of the same call")
    if stops:
        yield f"It stops at {listing(stops, 'or')}."


@dataclass(frozen=True)
class Installation:
    """The installation that a lease is checked against. Its paths are real paths."""

    capabilities: Collection[str]
    home: str
    code: tuple[str, ...] = ()
    file: str | None = None

    @classmethod
    def here(cls, capabilities: Collection[str], file: Path | None = None) -> "Installation":
        real = os.path.realpath
        code = (real(Path(__file__).parents[1]), real(sys.prefix))
        return cls(capabilities, real(Path.home()), code, real(file) if file else None)


def warnings(lease: Lease, installation: Installation) -> list[str]:
    """Return warnings about a valid lease. They never prevent a grant."""
    about_names = (*_name_warnings(lease, installation), *_binding_warnings(lease, installation))
    return [
        *_folder_warnings(lease, installation),
        *_protection_warnings(lease),
        *about_names,
        *_budget_warnings(lease),
        *_safety_warnings(lease),
    ]


def changes(old: Lease, new: Lease) -> Json:
    """Return the old and new value of each term that differs, by its dotted key."""
    before, after = (dict(_flatten(lease.model_dump(mode="json"))) for lease in (old, new))
    differing = (key for key in before | after if before.get(key) != after.get(key))
    return {key: {"from": before.get(key), "to": after.get(key)} for key in differing}


def _flatten(table: Json, prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        name = prefix + (key if key.isidentifier() else json.dumps(key))
        yield from _flatten(value, f"{name}.") if isinstance(value, dict) else [(name, value)]


def _protected_paths(lease: Lease) -> Iterator[str]:
    for patterns, sentence in (
        (lease.hidden, "It may not list, read or change what matches {}"),
        (lease.read_only, "It may read, but not change or create, what matches {}"),
    ):
        if patterns:
            # The order matters, since a later pattern overrides an earlier one.
            words = (f" (except {p[1:]})" if p.startswith("!") else f", {p}" for p in patterns)
            shown = "".join(words).removeprefix(",").lstrip()
            yield f"{sentence.format(shown)} (in each of these folders, in any letter case)."
    if lease.hidden and lease.offers("shell.run"):
        yield "Its programs can see that a hidden name exists, but not what it holds."


def _shared_limits(lease: Lease) -> Iterator[str]:
    limits = (*lease.deny, *lease.ask, *lease.bind, *lease.budget.calls_of)
    for general in dict.fromkeys(GENERAL_FORMS.values()):
        limited = [
            name
            for name, form in GENERAL_FORMS.items()
            if form == general and general in limits
            if any(fnmatch.fnmatchcase(name, pattern) for pattern in lease.allow)
            and lease.permission(name) is not Permission.ALLOW
        ]
        if asked := [name for name in limited if lease.offers(name)]:
            yield f"Like {general}, {listing(asked)} can run only after you approve each call."
        if denied := [name for name in limited if not lease.offers(name)]:
            yield f"Since {general} is limited, it may not use {listing(denied, 'or')}."


def _shell(lease: Lease) -> Iterator[str]:
    shell = lease.shell
    for name, command in lease.proofs.items():
        place = f" in {start}" if (start := lease.start_of(command)) else ""
        yield f"{PROOF}{name} passes if this exits with 0{place}: {shlex.join(command.argv)}"
    if lease.offers("shell.run") or lease.proofs:
        yield (
            f"Its programs run confined, {'with' if shell.network else 'without'} the network, "
            f"for at most {format_duration(parse_duration(shell.time_limit))} each, and "
            f"{format_size(shell.output_limit)} of each output is kept. "
            f"One is killed if it uses more than {format_size(shell.memory)} of memory "
            f"or {shell.processes:,} processes."
        )
        if shell.tools:
            yield f"They may also read and run {listing(list(shell.tools))}."
        if shell.env:
            variables = [shlex.quote(f"{name}={value}") for name, value in shell.env.items()]
            yield f"They get {listing(variables)}."
    if shell.unconfined and (lease.hidden or lease.read_only):
        yield "It may not use its runtime's own shell, which cannot enforce hidden or read_only."
    elif shell.unconfined:
        yield "It may use its runtime's own shell, which is not limited to these folders."


def _bindings(lease: Lease) -> Iterator[str]:
    rules = rules_of(lease)
    for tools in lease.bind:
        own = sorted((r for r in rules if r.tools == tools), key=lambda r: r.argument == "*")
        if own:
            yield f"In calls of {tools}, {'; '.join(_clause(rule, rules) for rule in own)}."
    if any(rule.needs_value for rule in rules):
        yield "These rules hold for each item of a list, and for an argument that is left out."
    if any(isinstance(rule.limit, Like) for rule in rules):
        yield "In a value, * matches within one name. After a last / or space, it matches the rest."
    if rules:
        yield "A call of an upstream tool is denied if it has a text argument with no binding."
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


def _always_allowed_note(lease: Lease) -> Iterator[str]:
    patterns = (*lease.deny, *lease.ask, *(r.tools for r in rules_of(lease) if r.restrictive))
    families = [f"{prefix}*" for prefix in ALWAYS_ALLOWED]
    if any(overlap(p, family) and not always_allowed(p) for p in patterns for family in families):
        yield f"{listing(families)} are limited only by a pattern that starts with their name."


def _budget(lease: Lease) -> str:
    calls, size = lease.budget.calls, lease.budget.bytes_written
    limits = [] if calls is None else [f"{calls:,} calls"]
    limits += [] if size is None else [f"{format_size(size)} written"]
    if (tokens := lease.budget.tokens) is not None:
        limits.append(f"{tokens:,} tokens (counted only by `librarian run`)")
    return f", with at most {listing(limits)}" if limits else ""


def _folder_warnings(lease: Lease, installation: Installation) -> Iterator[str]:
    for root in dict.fromkeys(lease.roots):
        if root == "/":
            yield "/ exposes every file on this machine. Name the folders that the goal needs."
        elif within(installation.home, root):
            yield (
                f"{root} gives access to your whole home folder, including keys and passwords. "
                "Name a folder inside it."
            )
    for root in lease.workspaces:
        if any(within(code, root) or within(root, code) for code in installation.code):
            yield (
                f"The workspace {root} contains the librarian's own code, so an agent could "
                "disable its checks. Choose another, or install the librarian elsewhere."
            )
        if installation.file and within(installation.file, root):
            yield (
                f"The workspace {root} contains this lease's file, so an agent could edit it "
                "before the next grant. Keep the file elsewhere."
            )
        if kept := next((d for d in lease.destinations if within(root, d)), None):
            yield f"Workspace {root} is in the destination {kept}, which only takes new files."


def _protection_warnings(lease: Lease) -> Iterator[str]:
    protected = ProtectedFiles(lease)
    for link, protection in sorted(protected.named_in(lease.roots).items()):
        if os.path.islink(link) and os.path.exists(target := os.path.realpath(link)):
            in_roots = any(within(target, root) for root in lease.roots)
            if in_roots and protected.of(target) not in (protection, Protection.HIDDEN):
                yield f"{link} is a link to {target}, which {protection} does not match. Add it."
    if proves_an_archive(lease) and lease.hidden:
        held = protected.named_in(lease.sources)
        if hidden := sorted(path for path in held if held[path] is Protection.HIDDEN):
            yield (
                f"{hidden[0]} is hidden, so it is not archived and its source cannot be proved "
                "safe to wipe. Move it out of the source, or change hidden."
            )


def _name_warnings(lease: Lease, installation: Installation) -> Iterator[str]:
    names = sorted(installation.capabilities)
    if not (lease.allow or lease.ask or lease.proofs):
        yield "allow is empty, so the agent can do no work."
    if "*" in lease.allow or "*.*" in lease.allow:
        yield "allow has *, which matches every capability, even those added later. List them."
    families = sorted({f"{name.partition('.')[0]}.*" for name in names})
    for key in ("allow", "ask", "deny", "budget.calls_of"):
        for pattern in attrgetter(key)(lease):
            matched = fnmatch.filter(names, pattern)
            if not matched and not always_allowed(pattern) and not pattern.startswith(RUNTIME):
                close = difflib.get_close_matches(pattern.lower(), names + families, 1, 0.7)
                hint = f"Did you mean {close[0]}?" if close else "Is it an upstream server's?"
                files = " To hide a file, use hidden." if key == "deny" else ""
                yield f"{key} has {pattern}, which matches no capability here.{files} {hint}"
            elif key in ("allow", "ask") and matched and not any(map(lease.offers, matched)):
                yield f"{key} has {pattern}, but deny overrides all of it."


def _binding_warnings(lease: Lease, installation: Installation) -> Iterator[str]:
    offered = [name for name in installation.capabilities if lease.offers(name)]
    for rule in rules_of(lease):
        if not rule.restrictive:
            if rule.argument == "*":
                yield (
                    f"bind treats any other argument of {rule.tools} as text: "
                    "a path there goes unchecked."
                )
            continue
        known = rule.tools.startswith(RUNTIME) or fnmatch.filter(
            installation.capabilities, rule.tools
        )
        used = fnmatch.filter(offered, rule.tools) if known else lease.offers(rule.tools)
        if not known and (close := difflib.get_close_matches(rule.tools, offered, 1, 0.8)):
            yield f"{rule} matches no capability here. Did you mean {close[0]}?"
        elif not known and used:
            yield f"{rule} matches no capability here. Is it an upstream server's?"
        if used and rule.access is Access.WRITE and not lease.workspaces:
            yield (
                f'{rule} is "write", which needs a workspace, so every such call is denied. '
                'For new files in a destination, bind it as "create".'
            )
        if used and rule.access not in (None, Access.READ) and lease.budget.bytes_written:
            yield f"What an upstream server writes at {rule} is not counted in bytes_written."


def _budget_warnings(lease: Lease) -> Iterator[str]:
    if lease.budget.calls == 0:
        yield "budget.calls is 0, so the first call stops the mission. For no limit, leave it out."
    if lease.budget.bytes_written == 0 and lease.destinations:
        yield "budget.bytes_written is 0, so no destination can take a file."


def _safety_warnings(lease: Lease) -> Iterator[str]:
    if lease.shell.unconfined:
        yield (
            "shell.unconfined lets the agent's own shell do all that your account can, and that "
            "includes changing the sources and granting leases."
        )
    if lease.shell.network and (
        lease.proofs or lease.permission("shell.run") is not Permission.DENY
    ):
        yield "shell.network lets programs send what they read anywhere, and reach local servers."
    for switch, value in lease.stop:
        if not value:
            yield f"stop.{switch} is off, so that condition will not stop the mission."
