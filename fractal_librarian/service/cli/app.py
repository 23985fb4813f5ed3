"""Builds and runs the command tree. Each command's module is imported lazily, for a fast start."""

import shlex
import sys
from collections.abc import Callable

from cyclopts import App, CycloptsError, MissingArgumentError, Parameter, UnusedCliTokensError

from fractal_librarian.service.cli.menu import ABOUT, COMMANDS
from fractal_librarian.service.cli.output import CommandError, Exit


def command_tree() -> App:
    app = App(
        name="librarian",
        help=ABOUT,
        help_format="plaintext",
        default_parameter=Parameter(negative=(), show_default=_default_for_help),
    )
    for position, (name, (target, summary)) in enumerate(COMMANDS.items()):
        app.command(f"{__package__}.{target}", name=name, help=summary, sort_key=position)
    return app


def run(words: list[str], after_import: Callable[[], None] = lambda: None) -> int:
    """Run one command and return its exit status."""
    try:
        command, bound, _ = command_tree().parse_args(words, exit_on_error=False, print_error=False)
        after_import()
        return int(command(*bound.args, **bound.kwargs) or Exit.DONE)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return Exit.FAILED
    except Exception as error:
        failure = _as_command_error(error)
        failure.show(as_json="--json" in words)
        return failure.status


def _default_for_help(default: object) -> str | None:
    """Return the default to show in the help, or None for an unset flag or an empty list."""
    return str(default) if default and not isinstance(default, tuple) else None


def _usage_message(error: CycloptsError) -> str:
    """Reword the parser's error. It calls arguments "tokens", which here means secrets."""
    message = str(error)
    if isinstance(error, UnusedCliTokensError):
        message = f"This command does not take {shlex.join(error.unused_tokens or ())}."
    elif isinstance(error, MissingArgumentError) and error.argument and not error.keyword:
        message = f"{error.argument.name} is missing."
    return f"{message} See: {' '.join(['librarian', *(error.command_chain or ()), '--help'])}"


def _as_command_error(error: Exception) -> CommandError:
    """Convert an expected error. Re-raise any other, since it is a bug and needs its traceback."""
    if isinstance(error, CommandError):
        return error
    if isinstance(error, CycloptsError):
        return CommandError(_usage_message(error))
    from fractal_librarian.base.errors import InputError
    from fractal_librarian.broker.catalogue import CatalogueError
    from fractal_librarian.journal import JournalError

    if isinstance(error, InputError | CatalogueError):
        return CommandError(str(error))
    if isinstance(error, JournalError | OSError):
        return CommandError(str(error), Exit.FAILED)
    raise error
