"""The commands that act on a mission under way."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from fractal_librarian.broker.lease_check import require_sound, warnings_under
from fractal_librarian.journal.reserve import using_reserve
from fractal_librarian.lease import acts, approvals
from fractal_librarian.lease.explanation import changes
from fractal_librarian.lease.overrides import override
from fractal_librarian.lease.quantities import parse_duration
from fractal_librarian.service.commands.lease import standing
from fractal_librarian.service.commands.lease.writing import Settings
from fractal_librarian.service.commands.output import AsJson, Failure, print_json, say
from fractal_librarian.service.settings import home
from fractal_librarian.service.wiring import load_catalogue, open_journal


def approve(mission: str, receipt: str | None = None, /, *, as_json: AsJson = False) -> None:
    """Let one waiting call run, once. Give its receipt, or a mission where only one waits."""
    journal = open_journal()
    if receipt is None:
        with journal.reading() as reader:
            mission, receipt = approvals.locate(reader, mission)
    call = standing.describe_call(journal, acts.approve(journal, mission, receipt))
    if as_json:
        print_json(call)
    else:
        say(
            f"Approved, once: {standing.spell_call(call)}", "It runs when the agent sends it again."
        )


def decline(
    mission: str, receipt: str | None = None, /, *, reason: str, as_json: AsJson = False
) -> None:
    """Refuse one waiting call. Give its receipt, or a mission where only one waits.

    Args:
        reason: Why, in words for the agent.
    """
    journal = open_journal()
    if receipt is None:
        with journal.reading() as reader:
            mission, receipt = approvals.locate(reader, mission)
    call = standing.describe_call(journal, acts.decline(journal, mission, receipt, reason))
    if as_json:
        print_json(call)
    else:
        say(
            f"Declined: {standing.spell_call(call)}",
            "The agent gets your reason if it sends it again.",
        )


def amend(
    mission: str,
    /,
    *,
    settings: Settings = (),
    extend: Annotated[str | None, Parameter(help="More time, such as 1d.")] = None,
    reason: Annotated[str, Parameter(help="Why, for the journal.")] = "",
    as_json: AsJson = False,
) -> None:
    """Change or extend a mission's lease, on record. Its token stays the same."""
    journal, more = open_journal(), _time(extend)
    old = standing.look_up(journal, mission)
    catalogue = load_catalogue()
    acts.amend(
        journal,
        old.id,
        lambda lease: require_sound(override(lease, settings, Path.cwd()), catalogue, lease),
        extend=more,
        reason=reason,
    )
    new = standing.look_up(journal, old.id)
    changed = changes(old.lease, new.lease)
    lifted = [stop for stop in old.standing.stops if stop not in new.standing.stops]
    if as_json:
        kinds = [stop.kind for stop in lifted]
        print_json({**standing.describe(journal, new), "changed": changed, "lifted": kinds})
        return
    say(f"Amended {new.id}.")
    for key, change in changed.items():
        was, now = ("unset" if v is None else standing.spell_value(v) for v in change.values())
        say(f"  {key}: {was} -> {now}")
    if new.standing.expires_at != old.standing.expires_at:
        say(f"  expiry: {standing.spell_expiry(old)} -> {standing.spell_expiry(new)}")
    known = warnings_under(old.lease, catalogue)
    for doubt in (doubt for doubt in warnings_under(new.lease, catalogue) if doubt not in known):
        say(f"Warning: {doubt}")
    for stop in lifted:
        say(f"Lifted: {stop.what}")
    for stop in new.standing.stops:
        say(f"Still stopped: {stop.what} {stop.explain(new.id)['how']}")


def resume(mission: str, /, *, as_json: AsJson = False) -> None:
    """Lift a mission's stops."""
    lifted = acts.resume(open_journal(), mission)
    if as_json:
        print_json({"lifted": [stop.kind for stop in lifted]})
    else:
        say(*[f"Lifted: {stop.what}" for stop in lifted] or [f"{mission} was not stopped."])


def revoke(mission: str, /, *, as_json: AsJson = False) -> None:
    """End a mission for good. Its jobs halt at the next file."""
    with using_reserve(home()):  # Even opening the journal needs room.
        ended = acts.revoke(open_journal(), mission)
    if as_json:
        print_json({"mission": ended})
    else:
        say(f"{ended} has ended.")


def _time(text: str | None) -> timedelta:
    try:
        return timedelta(seconds=0 if text is None else parse_duration(text))
    except ValueError as error:
        raise Failure(f"--extend: {error}.") from error
    except OverflowError as error:
        raise Failure("A lease lasts at most 3650 days. Extend it by less.") from error
