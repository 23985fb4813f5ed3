"""Leases that arrive as text over the network, to be checked, granted or amended."""

from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

from fractal_librarian.base.quantities import parse_duration
from fractal_librarian.base.toml import InputError, parse_toml, validate
from fractal_librarian.broker.lease_check import problems, require_sound, warnings_under
from fractal_librarian.broker.operations import Broker
from fractal_librarian.journal import Journal, Value
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.explanation import explain
from fractal_librarian.lease.file import anchor, override, root_faults
from fractal_librarian.lease.paths import real_path
from fractal_librarian.lease.terms import Lease
from fractal_librarian.service.settings import with_settings

_ORIGIN = "The lease"
_TOP = Path("/")


class Checked(Value):
    """A lease with no problems can be granted."""

    problems: list[str]
    warnings: Sequence[str] = ()
    explanation: Sequence[str] = ()
    lease: Lease | None = None


def read(journal: Journal, text: str) -> Lease:
    """The lease as it would be granted."""
    lease = validate(Lease, parse_toml(text, _ORIGIN), _ORIGIN, text)
    # The server's working folder means nothing to someone at a browser.
    for root in lease.roots:
        if not root.strip().startswith(("/", "~/")):
            raise InputError(f'{root!r} is not a full path. Write it like "/media/drive".')
    return with_settings(anchor(lease, _TOP), journal.path.parent)


def check(broker: Broker, text: str) -> Checked:
    try:
        lease = read(broker.journal, text)
    except InputError as error:
        return Checked(problems=str(error).splitlines())
    private = (real_path(broker.journal.path.parent),)
    return Checked(
        problems=[*root_faults(lease, private), *problems(lease, broker.catalogue)],
        warnings=warnings_under(lease, broker.catalogue),
        explanation=list(explain(lease)),
        lease=lease,
    )


def grant(broker: Broker, text: str) -> operator_actions.Issued:
    return operator_actions.grant(
        broker.journal, require_sound(read(broker.journal, text), broker.catalogue)
    )


def extend(
    journal: Journal,
    mission: str,
    *,
    time: str = "",
    calls: str = "",
    size: str = "",
    reason: str = "",
) -> None:
    """Give a mission more time, calls or bytes to write."""
    more = {"calls": calls, "bytes_written": size}
    settings = [f"budget.{key}+={amount}" for key, amount in more.items() if amount]
    if not (time or settings):
        raise InputError("Say how much more it gets: time, calls or bytes.")
    longer = _duration(time) if time else timedelta()
    operator_actions.amend(
        journal, mission, lambda old: _raised(old, settings), extend=longer, reason=reason
    )


def _raised(lease: Lease, settings: list[str]) -> Lease:
    try:
        return override(lease, settings, _TOP)
    except InputError as error:
        raise InputError(str(error).removeprefix("--set ")) from error


def _duration(text: str) -> timedelta:
    try:
        return timedelta(seconds=parse_duration(text))
    except ValueError as error:
        raise InputError(f"{error}.") from error
    except ArithmeticError as error:
        raise InputError("A lease lasts at most 3650 days. Extend it by less.") from error
