"""`librarian connect claude-code` and `mcp-json`."""

import json
from pathlib import Path

from fractal_librarian.journal import Json
from fractal_librarian.service.commands.output import (
    AsJson,
    Failure,
    print_json,
    say,
    say_document,
    tell,
)
from fractal_librarian.service.connect import mcp_clients as clients
from fractal_librarian.service.settings import read_settings
from fractal_librarian.service.wiring import open_journal


def claude_code(
    *,
    mission: str,
    write: bool = False,
    project: Path = Path(),
    url: str | None = None,
    as_json: AsJson = False,
) -> None:
    """Give Claude Code the three tools, and put its own tools under the lease.

    Args:
        mission: The mission's id, or its lease's name.
        write: Merge into the project's files, instead of printing what to add.
        project: The folder in which Claude Code starts.
        url: The server that the hook asks. By default, the one in the settings.
    """
    if not project.is_dir():
        raise Failure(f"{project} is not a folder. Give --project the one Claude Code starts in.")
    journal = open_journal()
    link = clients.connection(journal, mission, "claude-code")
    servers = project.absolute() / ".mcp.json"
    settings = project.absolute() / ".claude" / "settings.local.json"
    address = _checked(url) if url else clients.local_url(read_settings().server)
    files = {
        servers: clients.with_server(link, servers if write else None),
        settings: clients.with_hook(link, address, settings if write else None),
    }
    clients.keep_token(journal, link)
    if write:
        _write(link, files, as_json)
    elif as_json:
        print_json({"mission": link.mission.id, "files": {str(p): d for p, d in files.items()}})
    else:
        for path, document in files.items():
            say_document(f"{path}\n{json.dumps(document, indent=2)}\n")
        say("Add --write to merge these into the files.")
    if files[settings].get("disableAllHooks"):
        _warn(f"{settings} sets disableAllHooks, so the hook will not run. Remove that key.")
    _warn_of_reach(link, [*files, settings.with_name("settings.json")])


def mcp_json(
    *, mission: str, write: Path | None = None, url: str | None = None, as_json: AsJson = False
) -> None:
    """Print the mcpServers entry that gives any MCP client the three tools.

    Args:
        mission: The mission's id, or its lease's name.
        write: Merge it into this file instead.
        url: Use the server at this address over HTTP. That entry holds the token itself.
    """
    if url and write:
        raise Failure("With --url the entry holds the token, so it is only printed. Drop --write.")
    address = url and _checked(url)
    journal = open_journal()
    link = clients.connection(journal, mission, "mcp-json")
    document = clients.with_server(link, write)
    token = clients.keep_token(journal, link)
    if write:
        _write(link, {write: document}, as_json)
        _warn_of_reach(link, [write])
    elif address:
        say_document(json.dumps(clients.over_http(address, token), indent=None if as_json else 2))
        _warn("This holds the mission's token. Keep it out of files that you commit.")
    else:
        say_document(json.dumps(document, indent=None if as_json else 2))


def _checked(url: str) -> str:
    if not url.startswith(("http://", "https://")):
        raise Failure("--url must begin with http:// or https://.")
    return url


def _write(link: clients.Connection, files: dict[Path, Json], as_json: bool) -> None:
    changed = [path for path, document in files.items() if clients.save(path, document)]
    if as_json:
        print_json({"mission": link.mission.id, "changed": [str(path) for path in changed]})
        return
    for path in files:
        say(f"Wrote {path}." if path in changed else f"{path} is right already.")
    say(f"Restart the client to work on {link.mission.id}. The token is in {link.token_file}.")


def _warn_of_reach(link: clients.Connection, paths: list[Path]) -> None:
    if exposed := clients.in_reach(link.mission, paths):
        _warn(
            f"The lease lets the agent write {', '.join(map(str, exposed))}, and so get out from "
            "under it. Keep the client's settings outside the workspaces and destinations."
        )


def _warn(text: str) -> None:
    tell(f"Warning: {text}")
