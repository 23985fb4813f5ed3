"""`librarian forge`: rate attempts, write lessons, test them and export the ledger."""

from collections.abc import Callable

from cyclopts import App

from fractal_librarian.service.cli.evals.forge import reading, trial, writing

app = App("forge", help="Rate attempts, write lessons, and follow their transfer.")

_COMMANDS: dict[str, Callable[..., object]] = {
    "list": reading.list_attempts,
    "card": reading.card,
    "rate": writing.rate,
    "show": reading.show,
    "star": writing.star,
    "phoenix": writing.phoenix,
    "lesson": writing.lesson,
    "lessons": reading.list_lessons,
    "trial": trial.trial,
    "transfer": writing.check_transfer,
    "retire": writing.retire,
    "trend": reading.trend,
    "findings": reading.findings,
    "export": reading.export_ledger,
}
for _place, (_name, _command) in enumerate(_COMMANDS.items()):
    app.command(_command, name=_name, sort_key=_place)
