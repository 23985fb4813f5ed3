"""`proof.NAME`: the commands that a lease's `[proofs]` fixed, each as a check of its own."""

import shlex
from functools import lru_cache

from fractal_librarian.base.text import gist
from fractal_librarian.broker.call import Call
from fractal_librarian.broker.capability import Capability, Pace, capability
from fractal_librarian.broker.replies import Done, Failed
from fractal_librarian.capabilities.shell import ShellResult, run_confined
from fractal_librarian.lease.facts import Effect, Proof
from fractal_librarian.lease.terms import PROOF, Lease


def proofs_of(lease: Lease) -> list[Capability]:
    return [_proof(name, command.argv) for name, command in lease.proofs.items()]


@lru_cache(maxsize=256)
def _proof(name: str, argv: tuple[str, ...]) -> Capability:
    def prove(call: Call) -> Done[ShellResult]:
        start = call.lease.start_of(call.lease.proofs[name])
        try:
            result = run_confined(call, argv, start)
        except Failed as failure:
            if failure.error["code"] == "exit_code":
                failure.next = (
                    f"The proof failed: read its output. Fix the cause, then invoke {PROOF}{name} "
                    "again. If you cannot, invoke mission.give_up."
                )
            raise
        # The operator chose this command as the test of the whole goal.
        return Done(result, proof=Proof(passed=True, covers=call.lease.roots))

    prove.__doc__ = (
        f"Check the work with the operator's command: {gist(shlex.join(argv), 200)}\n\n"
        "Exit code 0 passes. The proof holds until something changes."
    )
    keywords = "prove verify run test pass done"
    return capability(PROOF + name, effect=Effect.CHECK, pace=Pace.JOB, keywords=keywords)(prove)
