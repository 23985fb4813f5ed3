"""What an agent needs before its first call: the goal, the folders and the capabilities that fit.

A small model does better with a short list than with a search of its own. The list comes from the
goal and the lease alone, so it stays the same throughout a mission.
"""

from itertools import chain

from fractal_librarian.broker.capability import Capability
from fractal_librarian.broker.catalogue import Catalogue
from fractal_librarian.broker.schemas import properties_of, types_of
from fractal_librarian.broker.search.results import clipped
from fractal_librarian.lease.terms import Access, Lease, always_allowed, proves_an_archive

ENDINGS = ("mission.complete", "mission.give_up")

_BY_SEARCH = 6
_SUMMARY_CHARS = 120
_MOST_ROOTS = 10
_FOLDERS = {
    "sources": "Folders that you may only read",
    "destinations": "Folders where you may add new files",
    "workspaces": "Folders where you may change anything",
}


def fitting(catalogue: Catalogue, lease: Lease) -> list[Capability]:
    """Return the everyday capabilities, the best matches for the goal, the proofs and endings."""
    catalogue = catalogue.under(lease)

    def usable(name: str) -> bool:
        if always_allowed(name) or not lease.offers(name) or not (found := catalogue.get(name)):
            return False
        return all(roots_for(lease, access) for access in found.path_arguments.values())

    # A goal rarely has the words for its steps: "set the port" is a read and then an edit.
    everyday = [found for found in catalogue if found.everyday and usable(found.name)]
    if proves_an_archive(lease):  # Copies made by hand would never pass its proof.
        everyday = []
    matches = catalogue.search(lease.goal, usable, _BY_SEARCH)
    best = [m.capability for m in matches if not (m.weak and m.capability.path_arguments)]
    needed = map(catalogue.get, filter(lease.offers, (*lease.done_when, *ENDINGS)))
    return list(dict.fromkeys(chain(everyday, best, filter(None, needed))))


def roots_for(lease: Lease, access: Access) -> tuple[str, ...]:
    """Return the roots in which a path may have this access."""
    if access is Access.WRITE:
        return lease.workspaces
    return lease.roots if access is Access.READ else lease.destinations + lease.workspaces


def line_of(found: Capability) -> str:
    """Describe a capability by its required arguments and its summary."""
    schema = found.input_schema
    required = [k for k in properties_of(schema) if k in schema.get("required", ())]
    types = {name: types_of(properties_of(schema)[name]) for name in required}
    # Most arguments are texts, so only other types are worth their tokens.
    shown = (n if "string" in t or not t else f"{n}: {'|'.join(t)}" for n, t in types.items())
    return f"{found.name}({', '.join(shown)}): {clipped(found.summary, _SUMMARY_CHARS)}"


def briefing(catalogue: Catalogue, lease: Lease) -> str:
    lines = [f"The goal: {lease.goal}"]
    for key, title in _FOLDERS.items():
        if roots := getattr(lease, key):
            more = ", and more in mission.status" * (len(roots) > _MOST_ROOTS)
            lines.append(f"{title}: {', '.join(roots[:_MOST_ROOTS])}{more}")
    listed = map(line_of, fitting(catalogue, lease))
    return "\n".join([*lines, "Capabilities that may fit (discover finds others):", *listed])
