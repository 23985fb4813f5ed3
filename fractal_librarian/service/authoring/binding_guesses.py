"""`lease draft --allow`: the bindings that some upstream tools need, fitted to a lease's roots."""

import fnmatch
from collections.abc import Mapping

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.text import nearest
from fractal_librarian.base.toml import format_toml
from fractal_librarian.broker.catalogue import Catalogue
from fractal_librarian.journal import Journal
from fractal_librarian.lease.argument_rules import Bindings
from fractal_librarian.lease.terms import RUNTIME, Access, Binding, Lease
from fractal_librarian.service import upstreams
from fractal_librarian.service.missions import leases
from fractal_librarian.upstreams.health import proposed_rules

_REASONS: dict[Binding, str] = {
    Access.READ: "a path in any of the folders",
    Access.CREATE: "a new file in a destination",
    Access.WRITE: "a path in a workspace",
}
_HEADING = (
    "Guessed from the schemas. Check each: a path bound as text is never checked.",
    "After one good run, `librarian lease learn MISSION` narrows these to the values used.",
)


def with_bindings(draft: str, catalogue: Catalogue, journal: Journal) -> str:
    """Append `[bind]` tables for the tools that a draft allows, unless the settings have them."""
    lease = leases.read(journal, draft)
    names = sorted(found.name for found in catalogue)
    for pattern in lease.allow:
        if not (fnmatch.filter(names, pattern) or pattern.startswith(RUNTIME)):
            raise InputError(
                f"No capability matches {pattern}. {nearest(pattern, names)} "
                "To list a new server's tools, run `librarian upstreams`."
            )
    file = upstreams.file_in_use(journal.path.parent)
    servers = upstreams.cached(journal, file) if file else []
    proposed = (rules for server in servers for rules in proposed_rules(server).items())
    return draft + _tables(lease, {tool: rules for tool, rules in proposed if lease.offers(tool)})


def _tables(lease: Lease, proposed: Mapping[str, Mapping[str, Binding]]) -> str:
    bind: dict[str, dict[str, Binding]] = {}
    comments: dict[tuple[str, ...], str] = {}
    for tool, rules in proposed.items():
        bound = Bindings(lease, tool)
        for place, guess in rules.items():
            was = bound.of(place)
            if was and (was.exact or was.restrictive or guess == "text"):
                continue
            rule, why = _fit(guess, lease) if isinstance(guess, Access) else (guess, "")
            bind.setdefault(tool, {})[place], comments["bind", tool, place] = rule, why
    return "\n" + format_toml({"bind": bind}, comments, _HEADING) if bind else ""


def _fit(access: Access, lease: Lease) -> tuple[Binding, str]:
    """A tool that may write is never bound as reading, since nothing would stop it from writing."""
    if access is Access.WRITE and lease.destinations and not lease.workspaces:
        access = Access.CREATE
    if not lease.roots:
        return access, "DENIED until you add a folder"
    if access is Access.WRITE and not lease.workspaces:
        return access, 'DENIED without a workspace. If this tool only reads, write "read"'
    return access, _REASONS[access]
