"""Whether the proofs at hand complete a mission. Pure."""

from collections.abc import Sequence

from fractal_librarian.lease.decision import within
from fractal_librarian.lease.standing import Proved, Standing
from fractal_librarian.lease.terms import Lease


def unproved(lease: Lease, standing: Standing) -> list[str]:
    """One phrase for each name in `done_when` that the mission's proofs do not settle."""
    proofs = standing.proofs
    missing = []
    for name in lease.done_when:
        own = [proof for proof in proofs if proof.name == name and _in_place(lease, proof)]
        covered = [folder for proof in own for folder in proof.covers]
        left = [
            s
            for s in _to_cover(lease, standing, own)
            if not any(within(s, folder) for folder in covered)
        ]
        if left or not own:
            scope = f" that covers all of {', '.join(left)}" if left else ""
            if any(proof.name == name and proof not in own for proof in proofs):
                scope += f", with the copies in {' or '.join(lease.destinations)}"
            missing.append(f"a passing {name}{scope}, begun after the last change")
    return missing


def _to_cover(lease: Lease, standing: Standing, proofs: Sequence[Proved]) -> tuple[str, ...]:
    """The sources, and the workspaces that were changed; with neither, every workspace.

    A proof of copies, or one that names no folder, is not about workspaces.
    """
    if not any(proof.covers and proof.destination is None for proof in proofs):
        return lease.sources
    changed = standing.changed_workspaces
    workspaces = (w for w in lease.workspaces if changed is None or w in changed)
    return (*lease.sources, *workspaces) or lease.workspaces


def proves_an_archive(lease: Lease) -> bool:
    return not {"archive.check", "archive.verify"}.isdisjoint(lease.done_when)


def _in_place(lease: Lease, proof: Proved) -> bool:
    """If the lease has destinations, copies anywhere else do not count."""
    if proof.destination is None or not lease.destinations:
        return True
    return any(within(proof.destination, folder) for folder in lease.destinations)
