"""`librarian lease`: draft, check and grant leases, then show and control their missions."""

from collections.abc import Callable

from cyclopts import App

from fractal_librarian.service.cli.lease import actions, changes, listing, writing

app = App(
    "lease",
    help="Grant and manage missions. MISSION is an id, or a lease's name for its newest mission.",
)


_COMMANDS: dict[str, Callable[..., object]] = {
    "draft": writing.draft,
    "learn": writing.learn,
    "check": writing.check,
    "grant": writing.grant,
    "list": listing.list_missions,
    "show": listing.show,
    "changes": changes.show_changes,
    "undo": changes.undo_changes,
    "approve": actions.approve,
    "decline": actions.decline,
    "amend": actions.amend,
    "resume": actions.resume,
    "reopen": actions.reopen,
    "revoke": actions.revoke,
    "schema": writing.schema,
}
for _place, (_name, _command) in enumerate(_COMMANDS.items()):
    app.command(_command, name=_name, sort_key=_place)
