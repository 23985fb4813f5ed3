"""The operator's commands on a granted mission, such as approve, amend and revoke."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.quantities import parse_duration
from fractal_librarian.broker.lease_validation import lease_warnings, require_valid
from fractal_librarian.journal.reserve import using_reserve
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.explanation import changes
from fractal_librarian.lease.file import override
from fractal_librarian.lease.mission_state import MissionStatus
from fractal_librarian.service.cli.lease.listing import (
    describe,
    describe_call,
    format_call,
    format_expiry,
    format_value,
    look_up,
)
from fractal_librarian.service.cli.lease.writing import Overrides
from fractal_librarian.service.cli.output import (
    AsJson,
    CommandError,
    print_json,
    say,
    tell,
)
from fractal_librarian.service.settings import WebhookSettings, home, read_settings
from fractal_librarian.service.webhook import delivering
from fractal_librarian.service.wiring import load_catalogue, open_journal


def approve(mission: str, receipt: str | None = None, /, *, as_json: AsJson = False) -> None:
    """Let a waiting call run once. Give its receipt, or its mission if only one call waits."""
    journal = open_journal()
    if receipt is None:
        with journal.reading() as reader:
            mission, receipt = operator_actions.locate(reader, mission)
    call = describe_call(journal, operator_actions.approve(journal, mission, receipt))
    if as_json:
        print_json(call)
    else:
        say(f"Approved, once: {format_call(call)}", "It runs when the agent sends it again.")


def decline(
    mission: str, receipt: str | None = None, /, *, reason: str, as_json: AsJson = False
) -> None:
    """Refuse one waiting call. Give its receipt, or its mission if only one call waits.

    Args:
        reason: The reason, which the agent will read.
    """
    journal = open_journal()
    if receipt is None:
        with journal.reading() as reader:
            mission, receipt = operator_actions.locate(reader, mission)
    call = describe_call(journal, operator_actions.decline(journal, mission, receipt, reason))
    if as_json:
        print_json(call)
    else:
        say(f"Declined: {format_call(call)}", "The agent gets your reason if it sends it again.")


def amend(
    mission: str,
    /,
    *,
    settings: Overrides = (),
    extend: Annotated[str | None, Parameter(help="More time, such as 1d.")] = None,
    reason: Annotated[str, Parameter(help="Why, for the journal.")] = "",
    as_json: AsJson = False,
) -> None:
    """Change or extend a mission's lease. The change is recorded, and the token stays the same."""
    journal, more = open_journal(), _parse_extension(extend)
    old = look_up(journal, mission)
    catalogue = load_catalogue()
    operator_actions.amend(
        journal,
        old.id,
        lambda lease: require_valid(override(lease, settings, Path.cwd()), catalogue, lease),
        extend=more,
        reason=reason,
    )
    new = look_up(journal, old.id)
    changed = changes(old.lease, new.lease)
    cleared = [stop for stop in old.state.stops if stop not in new.state.stops]
    if as_json:
        kinds = [stop.kind for stop in cleared]
        print_json({**describe(journal, new), "changed": changed, "lifted": kinds})
        return
    say(f"Amended {new.id}.")
    for key, change in changed.items():
        was, now = ("unset" if v is None else format_value(v) for v in change.values())
        say(f"  {key}: {was} -> {now}")
    if new.state.expires_at != old.state.expires_at:
        say(f"  expiry: {format_expiry(old)} -> {format_expiry(new)}")
    known = lease_warnings(old.lease, catalogue)
    for warning in (
        warning for warning in lease_warnings(new.lease, catalogue) if warning not in known
    ):
        say(f"Warning: {warning}")
    for stop in cleared:
        say(f"Cleared: {stop.what}")
    for stop in new.state.stops:
        say(f"Still stopped: {stop.what} {stop.explain(new.id)['how']}")


def resume(mission: str, /, *, as_json: AsJson = False) -> None:
    """Clear a mission's stops."""
    cleared = operator_actions.resume(open_journal(), mission)
    if as_json:
        print_json({"lifted": [stop.kind for stop in cleared]})
    else:
        say(*[f"Cleared: {stop.what}" for stop in cleared] or [f"{mission} was not stopped."])


def reopen(mission: str, /, *, reason: str, as_json: AsJson = False) -> None:
    """Let a mission that was completed or given up continue. It must be proved again.

    Args:
        reason: What is still wrong, which the agent will read.
    """
    journal = open_journal()
    found = operator_actions.reopen(journal, mission, reason)
    if as_json:
        print_json(describe(journal, found))
        return
    say(f"Reopened {found.id}. Its tokens work again, and mission.status gives your reason.")
    if found.state.status(datetime.now(UTC)) is MissionStatus.EXPIRED:
        say(f"Its lease has expired. Extend it: librarian lease amend {found.id} --extend 1d")
    for stop in found.state.stops:
        say(f"Still stopped: {stop.what} {stop.explain(found.id)['how']}")


def revoke(mission: str, /, *, as_json: AsJson = False) -> None:
    """End a mission permanently. Its jobs stop at the next file."""
    with using_reserve(home()):  # Even opening the journal needs disk space.
        journal = open_journal()
        with delivering(journal, _webhook()):
            ended = operator_actions.revoke(journal, mission)
            if as_json:
                print_json({"mission": ended})
            else:
                say(f"{ended} has ended.")


def _webhook() -> WebhookSettings:
    """Broken settings must not keep the operator from revoking."""
    try:
        return read_settings().webhook
    except (InputError, OSError) as error:
        tell(f"Warning: No notice is sent now. {error}")
        return WebhookSettings()


def _parse_extension(text: str | None) -> timedelta:
    try:
        return timedelta(seconds=0 if text is None else parse_duration(text))
    except ValueError as error:
        raise CommandError(f"--extend: {error}.") from error
    except OverflowError as error:
        raise CommandError("A lease lasts at most 3650 days. Extend it by less.") from error
