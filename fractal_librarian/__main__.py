"""The `librarian` command."""

import os
import sys


def main() -> None:
    words = sys.argv[1:]
    if words in ([], ["--help"], ["-h"], ["help"]):
        from fractal_librarian.service.cli.menu import first_screen

        return print(first_screen())
    if words[:1] in (["hook"], ["mcp"]) and (path := os.environ.get("LIBRARIAN_TOKEN_FILE")):
        _take_token(path)
    # The hook starts once for each of an agent's calls, so it goes before anything heavy.
    if words[:1] == ["hook"]:
        from fractal_librarian.service.hook import command

        sys.exit(command.run(words[1:]))
    from fractal_librarian.service.cli.app import run
    from fractal_librarian.service.cli.output import survive_closed_pipes

    survive_closed_pipes()
    sys.exit(run(words))


def _take_token(path: str) -> None:
    """Lets a client's configuration hold no secret. Status 2 also blocks a hook's call."""
    try:
        with open(path, encoding="ascii") as file:
            os.environ["LIBRARIAN_TOKEN"] = file.read(1000).strip()
    except (OSError, ValueError) as error:
        fix = "Run `librarian connect` again."
        print(f"librarian: Cannot read LIBRARIAN_TOKEN_FILE: {error}. {fix}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
