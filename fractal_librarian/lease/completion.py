"""Whether the proofs at hand complete a mission. Pure."""

from collections.abc import Sequence

from fractal_librarian.lease.decision import within
from fractal_librarian.lease.standing import Proved
from fractal_librarian.lease.terms import Lease


def unproved(lease: Lease, proofs: Sequence[Proved]) -> list[str]:
    """One phrase for each name in `done_when` that these proofs do not settle."""
    missing = []
    for name in lease.done_when:
        own = [proof for proof in proofs if proof.name == name and _in_place(lease, proof)]
        covered = [folder for proof in own for folder in proof.covers]
        left = [s for s in lease.sources if not any(within(s, folder) for folder in covered)]
        if left or not own:
            scope = f" that covers all of {', '.join(left)}" if left else ""
            if any(proof.name == name and proof not in own for proof in proofs):
                scope += f", with the copies in {' or '.join(lease.destinations)}"
            missing.append(f"a passing {name}{scope}, begun after the last change")
    return missing


def proves_an_archive(lease: Lease) -> bool:
    return not {"archive.check", "archive.verify"}.isdisjoint(lease.done_when)


def _in_place(lease: Lease, proof: Proved) -> bool:
    """If the lease has destinations, copies anywhere else do not count."""
    if proof.destination is None or not lease.destinations:
        return True
    return any(within(proof.destination, folder) for folder in lease.destinations)
