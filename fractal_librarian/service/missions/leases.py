"""Checks, grants and extends leases that arrive as text from the console or `/admin`."""

from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.paths import real_path
from fractal_librarian.base.quantities import parse_duration
from fractal_librarian.base.toml import parse_toml, validate
from fractal_librarian.broker.lease_validation import lease_warnings, problems, require_valid
from fractal_librarian.broker.operations import Broker
from fractal_librarian.journal import Journal, Value
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.explanation import explain
from fractal_librarian.lease.file import override, resolve_roots
from fractal_librarian.lease.mission_state import Mission
from fractal_librarian.lease.terms import Lease
from fractal_librarian.lease.volumes import grant_problems
from fractal_librarian.service.settings import with_settings
from fractal_librarian.workspace.changes import size_warnings

_ORIGIN = "The lease"
_ROOT = Path("/")


class CheckedLease(Value):
    """The result of checking a lease. It can be granted if `problems` is empty."""

    problems: list[str]
    warnings: Sequence[str] = ()
    explanation: Sequence[str] = ()
    lease: Lease | None = None


def read(journal: Journal, text: str) -> Lease:
    """Parse the text and return the lease as it would be granted."""
    lease = validate(Lease, parse_toml(text, _ORIGIN), _ORIGIN, text)
    # Refuse relative paths, because a remote user does not know the server's working folder.
    for root in lease.roots:
        if not root.strip().startswith(("/", "~/")):
            raise InputError(f'{root!r} is not a full path. Write it like "/media/drive".')
    return with_settings(resolve_roots(lease, _ROOT), journal.path.parent)


def check(broker: Broker, text: str) -> CheckedLease:
    try:
        lease = read(broker.journal, text)
    except InputError as error:
        return CheckedLease(problems=str(error).splitlines())
    private = (real_path(broker.journal.path.parent),)
    return CheckedLease(
        problems=[*grant_problems(lease, private), *problems(lease, broker.catalogue)],
        warnings=[
            *lease_warnings(lease, broker.catalogue),
            *size_warnings(broker.snapshots, lease),
        ],
        explanation=list(explain(lease)),
        lease=lease,
    )


def grant(broker: Broker, text: str) -> operator_actions.NewMission:
    return operator_actions.grant(
        broker.journal, require_valid(read(broker.journal, text), broker.catalogue)
    )


def extend(
    journal: Journal,
    mission: str,
    *,
    time: str = "",
    calls: str = "",
    size: str = "",
    tokens: str = "",
    reason: str = "",
) -> Mission:
    """Give a mission more time, calls, bytes to write or tokens."""
    more = {"calls": calls, "bytes_written": size, "tokens": tokens}
    settings = [f"budget.{key}+={amount}" for key, amount in more.items() if amount]
    if not (time or settings):
        raise InputError("Say how much more it gets: time, calls or bytes.")
    longer = _duration(time) if time else timedelta()
    return operator_actions.amend(
        journal, mission, lambda old: _with_budget(old, settings), extend=longer, reason=reason
    )


def _with_budget(lease: Lease, settings: list[str]) -> Lease:
    try:
        return override(lease, settings, _ROOT)
    except InputError as error:
        raise InputError(str(error).removeprefix("--set ")) from error


def _duration(text: str) -> timedelta:
    try:
        return timedelta(seconds=parse_duration(text))
    except ValueError as error:
        raise InputError(f"{error}.") from error
    except ArithmeticError as error:
        raise InputError("A lease lasts at most 3650 days. Extend it by less.") from error
