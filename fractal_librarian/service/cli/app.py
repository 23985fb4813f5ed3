"""The command tree. A command's module is imported only when it runs, to keep the start quick."""

import shlex
import sys

from cyclopts import App, CycloptsError, MissingArgumentError, Parameter, UnusedCliTokensError

from fractal_librarian.service.cli.menu import ABOUT, COMMANDS
from fractal_librarian.service.cli.output import Exit, Failure


def command_tree() -> App:
    app = App(
        name="librarian",
        help=ABOUT,
        help_format="plaintext",
        default_parameter=Parameter(negative=(), show_default=_worth_showing),
    )
    for place, (name, (target, summary)) in enumerate(COMMANDS.items()):
        app.command(f"{__package__}.{target}", name=name, help=summary, sort_key=place)
    return app


def run(words: list[str]) -> int:
    """Run one command, and give its exit status."""
    try:
        command, bound, _ = command_tree().parse_args(words, exit_on_error=False, print_error=False)
        return int(command(*bound.args, **bound.kwargs) or Exit.DONE)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return Exit.FAILED
    except Exception as error:
        failure = _as_failure(error)
        failure.show(as_json="--json" in words)
        return failure.status


def _worth_showing(default: object) -> str | None:
    """A default for the help. That a flag is off, or a list empty, goes without saying."""
    return str(default) if default and not isinstance(default, tuple) else None


def _misuse(error: CycloptsError) -> str:
    """In our words where the parser's would mislead: here a token is a secret."""
    said = str(error)
    if isinstance(error, UnusedCliTokensError):
        said = f"This command does not take {shlex.join(error.unused_tokens or ())}."
    elif isinstance(error, MissingArgumentError) and error.argument and not error.keyword:
        said = f"{error.argument.name} is missing."
    return f"{said} See: {' '.join(['librarian', *(error.command_chain or ()), '--help'])}"


def _as_failure(error: Exception) -> Failure:
    """An error that a person can act on. Any other is a bug, and keeps its traceback."""
    if isinstance(error, Failure):
        return error
    if isinstance(error, CycloptsError):
        return Failure(_misuse(error))
    from fractal_librarian.base.toml import InputError
    from fractal_librarian.broker.catalogue import CatalogueError
    from fractal_librarian.journal import JournalError

    if isinstance(error, InputError | CatalogueError):
        return Failure(str(error))
    if isinstance(error, JournalError | OSError):
        return Failure(str(error), Exit.FAILED)
    raise error
