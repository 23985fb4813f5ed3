"""`librarian lease ...`."""

from collections.abc import Callable

from cyclopts import App

from fractal_librarian.service.commands.lease import governing, standing, writing

_COMMANDS: dict[str, Callable[..., object]] = {
    "draft": writing.draft,
    "check": writing.check,
    "grant": writing.grant,
    "list": standing.list_missions,
    "show": standing.show,
    "approve": governing.approve,
    "decline": governing.decline,
    "amend": governing.amend,
    "resume": governing.resume,
    "revoke": governing.revoke,
    "schema": writing.schema,
}

app = App(
    "lease", help="Grant and govern missions. MISSION is an id, or a lease's name for its newest."
)
for _place, (_name, _command) in enumerate(_COMMANDS.items()):
    app.command(_command, name=_name, sort_key=_place)
