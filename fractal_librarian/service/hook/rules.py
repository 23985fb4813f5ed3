"""Extra rules for tools that a runtime such as Claude Code runs itself.

The broker's capabilities enforce these limits while they run. A runtime's tools do not, so the
limits are checked before the call is cleared. Like `lease.decision`, this module does no I/O.
"""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from fractal_librarian.base.paths import within
from fractal_librarian.lease.decision import Decision, PathAccess, Rule, check_spending
from fractal_librarian.lease.facts import Effect, Status
from fractal_librarian.lease.mission_state import MissionState
from fractal_librarian.lease.terms import RUNTIME, Lease


@dataclass(frozen=True)
class RuntimeCall:
    """What a call of a runtime's tool would do, in the lease's terms."""

    name: str
    """The capability that the tool counts as."""
    effect: Effect
    accesses: tuple[PathAccess, ...] = ()
    size: int = 0
    """The number of bytes that it would write."""
    recursive: bool = False
    """Whether it reads everything under its paths."""
    is_shell: bool = False
    hard_linked: tuple[PathAccess, ...] = ()
    """The files that it would change and that have other hard links."""
    unbound: tuple[str, ...] = ()


def check_runtime_call(
    lease: Lease, state: MissionState, tool: str, call: RuntimeCall
) -> Decision | None:
    """Return the refusal of the first rule that the call breaks, or None."""
    if call.is_shell and not lease.shell.unconfined:
        reason = f"{tool} is an unconfined shell, and the lease lacks [shell] unconfined."
        return Decision(Status.DENIED, Rule.ALLOW, reason)
    if call.is_shell and (lease.hidden or lease.read_only):
        reason = f"{tool} is an unconfined shell, which cannot enforce hidden or read_only."
        return Decision(Status.DENIED, Rule.ALLOW, reason)
    if call.name.startswith(RUNTIME):
        # The lease's roots cannot limit such a tool, so "*" is not enough to allow it.
        patterns = [p for p in (*lease.allow, *lease.ask) if p.startswith(RUNTIME)]
        if not any(fnmatchcase(call.name, pattern) for pattern in patterns):
            return Decision(Status.DENIED, Rule.ALLOW, f"The lease does not name {call.name}.")
    for path in call.accesses:
        if call.recursive and any(within(private, path.real) for private in state.private):
            reason = f"{path.typed} holds the librarian's own state. Search a narrower folder."
            return Decision(Status.DENIED, Rule.ROOTS, reason)
        if path in call.hard_linked:
            reason = f"{path.typed} has hard links, so a change would reach other files."
            return Decision(Status.DENIED, Rule.ROOTS, reason)
    return check_spending(lease, state, call.size) if call.size else None
