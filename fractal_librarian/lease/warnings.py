"""What in a valid lease is wider than it looks, or cannot work. A warning never refuses."""

import difflib
import fnmatch
import os
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from fractal_librarian.lease.argument_rules import rules_of
from fractal_librarian.lease.decision import within
from fractal_librarian.lease.terms import RUNTIME, Access, Lease, Permission, on_desk


@dataclass(frozen=True)
class Surroundings:
    """The machine that a lease is judged against. Paths are real."""

    capabilities: Collection[str]
    home: str
    code: tuple[str, ...] = ()
    file: str | None = None

    @classmethod
    def here(cls, capabilities: Collection[str], file: Path | None = None) -> "Surroundings":
        real = os.path.realpath
        code = (real(Path(__file__).parents[1]), real(sys.prefix))
        return cls(capabilities, real(Path.home()), code, real(file) if file else None)


def warnings(lease: Lease, around: Surroundings) -> list[str]:
    about_names = (*_names(lease, around), *_bindings(lease, around))
    return [*_folders(lease, around), *about_names, *_budget(lease), *_reach(lease)]


def _folders(lease: Lease, around: Surroundings) -> Iterator[str]:
    for root in dict.fromkeys(lease.roots):
        if root == "/":
            yield "/ opens every file of this machine. Name the folders that the goal needs."
        elif within(around.home, root):
            yield f"{root} opens your whole home, with its keys and passwords. Name a folder in it."
    for root in lease.workspaces:
        if any(within(code, root) or within(root, code) for code in around.code):
            yield (
                f"The workspace {root} holds the librarian's own code, so an agent could rewrite "
                "its guard. Choose another, or install the librarian elsewhere."
            )
        if around.file and within(around.file, root):
            yield (
                f"The workspace {root} holds this lease's file, so an agent could widen the next "
                "grant of it. Keep the file elsewhere."
            )
        if kept := next((d for d in lease.destinations if within(root, d)), None):
            yield f"The workspace {root} lies in the destination {kept}: it only takes new files."


def _names(lease: Lease, around: Surroundings) -> Iterator[str]:
    names = sorted(around.capabilities)
    if not (lease.allow or lease.ask):
        yield "allow is empty, so the agent can do no work."
    if "*" in lease.allow or "*.*" in lease.allow:
        yield "allow has *, which takes in every capability, even those added later. List them."
    families = sorted({f"{name.partition('.')[0]}.*" for name in names})
    for key in ("allow", "ask", "deny"):
        for pattern in getattr(lease, key):
            matched = fnmatch.filter(names, pattern)
            if not matched and not on_desk(pattern) and not pattern.startswith(RUNTIME):
                close = difflib.get_close_matches(pattern.lower(), names + families, 1, 0.7)
                hint = f"Did you mean {close[0]}?" if close else "Is it an upstream server's?"
                files = " It hides no file." if key == "deny" else ""
                yield f"{key} has {pattern}, which matches no capability here.{files} {hint}"
            elif key in ("allow", "ask") and matched and not any(map(lease.offers, matched)):
                yield f"{key} has {pattern}, but deny takes all of it away."


def _bindings(lease: Lease, around: Surroundings) -> Iterator[str]:
    offered = [name for name in around.capabilities if lease.offers(name)]
    for rule in rules_of(lease):
        if not rule.restrictive:
            if rule.argument == "*":
                yield (
                    f"bind takes any other argument of {rule.tools} as text: "
                    "a path there goes unchecked."
                )
            continue
        known = rule.tools.startswith(RUNTIME) or fnmatch.filter(around.capabilities, rule.tools)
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


def _budget(lease: Lease) -> Iterator[str]:
    if lease.budget.calls == 0:
        yield "budget.calls is 0, so the first call stops the mission. For no limit, leave it out."
    if lease.budget.bytes_written == 0 and lease.destinations:
        yield "budget.bytes_written is 0, so no destination can take a file."


def _reach(lease: Lease) -> Iterator[str]:
    if lease.shell.unconfined:
        yield (
            "shell.unconfined lets the agent's own shell do all that your account can, and that "
            "includes changing the sources and granting leases."
        )
    if lease.shell.network and lease.permission("shell.run") is not Permission.DENY:
        yield "shell.network lets programs send what they read anywhere, and reach local servers."
    for switch, value in lease.stop:
        if not value:
            yield f"stop.{switch} is off, so the mission goes on where it would have stopped."
