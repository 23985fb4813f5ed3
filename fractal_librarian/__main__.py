"""The `librarian` command."""

import gc
import os
import sys


def main() -> None:
    words = sys.argv[1:]
    if words in ([], ["--help"], ["-h"], ["help"]):
        from fractal_librarian.service.cli.menu import main_help

        return print(main_help())
    if words[:1] in (["hook"], ["mcp"]) and (path := os.environ.get("LIBRARIAN_TOKEN_FILE")):
        _load_token(path)
    # The hook runs before every tool call of an agent, so it must avoid the slow imports below.
    if words[:1] == ["hook"]:
        from fractal_librarian.service.hook import command

        sys.exit(command.run(words[1:]))
    gc.disable()
    from fractal_librarian.service.cli.app import run
    from fractal_librarian.service.cli.output import survive_closed_pipes

    survive_closed_pipes()
    sys.exit(run(words, after_import=_collect_only_new_objects))


def _collect_only_new_objects() -> None:
    """Modules live until exit, and searching them for garbage would slow the start and the exit."""
    gc.freeze()
    gc.enable()


def _load_token(path: str) -> None:
    """Read the token from a file, so that a client's configuration holds no secret.

    Exit with status 2 on failure, which also makes Claude Code block the call.
    """
    try:
        with open(path, encoding="ascii") as file:
            os.environ["LIBRARIAN_TOKEN"] = file.read(1000).strip()
    except (OSError, ValueError) as error:
        fix = "Run `librarian connect` again."
        print(f"librarian: Cannot read LIBRARIAN_TOKEN_FILE: {error}. {fix}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
