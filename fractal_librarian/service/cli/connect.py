"""`librarian connect`: set up Claude Code, another MCP client or Open WebUI for a mission."""

import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from getpass import getpass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter

from fractal_librarian.journal import Json
from fractal_librarian.service.cli.output import (
    AsJson,
    CommandError,
    print_json,
    say,
    say_document,
    tell,
)
from fractal_librarian.service.connect import mcp_clients as clients
from fractal_librarian.service.settings import read_settings, url_at
from fractal_librarian.service.wiring import open_journal

if TYPE_CHECKING:
    from fractal_librarian.service.connect.open_webui.installer import InstallResult


_KEY_VARIABLE = "LIBRARIAN_OPEN_WEBUI_KEY"

app = App("connect", help="Connect an agent's runtime to a mission.")


def claude_code(
    *,
    mission: str,
    write: bool = False,
    project: Path = Path(),
    url: str | None = None,
    mcp_config: Path | None = None,
    as_json: AsJson = False,
) -> None:
    """Give Claude Code the three tools, and put its own tools under the lease.

    Args:
        mission: The mission's id, or its lease's name.
        write: Merge into the project's files, instead of printing what to add.
        project: The folder in which Claude Code starts.
        url: The server that the hook calls. Default: the one in the settings.
        mcp_config: A file of upstream servers to offer. Default: the one last served.
    """
    if not project.is_dir():
        raise CommandError(f"{project} is not a folder. Set --project to where Claude Code starts.")
    journal = open_journal()
    connection = clients.connection(journal, mission, "claude-code", mcp_config)
    servers = project.absolute() / ".mcp.json"
    settings = project.absolute() / ".claude" / "settings.local.json"
    server = read_settings().server
    address = _validate_url(url) if url else url_at(server.host, server.port)
    files = {
        servers: clients.with_server(connection, servers if write else None),
        settings: clients.with_hook(connection, address, settings if write else None),
    }
    clients.ensure_token(journal, connection)
    if write:
        _write(connection, files, as_json)
    elif as_json:
        print_json(
            {"mission": connection.mission.id, "files": {str(p): d for p, d in files.items()}}
        )
    else:
        for path, document in files.items():
            say_document(f"{path}\n{json.dumps(document, indent=2)}\n")
        say("Add --write to merge these into the files.")
    if files[settings].get("disableAllHooks"):
        _warn(f"{settings} sets disableAllHooks, so the hook will not run. Remove that key.")
    _warn_if_writable(connection, [*files, settings.with_name("settings.json")])


def mcp_json(
    *,
    mission: str,
    write: Path | None = None,
    url: str | None = None,
    mcp_config: Path | None = None,
    as_json: AsJson = False,
) -> None:
    """Print the mcpServers entry that gives any MCP client the three tools.

    Args:
        mission: The mission's id, or its lease's name.
        write: Merge it into this file instead.
        url: Use the server at this address over HTTP. That entry holds the token itself.
        mcp_config: A file of upstream servers to offer. Default: the one last served.
    """
    if url and write:
        raise CommandError(
            "With --url the entry holds the token, so it is only printed. Drop --write."
        )
    if url and mcp_config:
        raise CommandError("With --url, give --mcp-config to `librarian serve` instead.")
    address = url and _validate_url(url)
    journal = open_journal()
    connection = clients.connection(journal, mission, "mcp-json", mcp_config)
    document = clients.with_server(connection, write)
    token = clients.ensure_token(journal, connection)
    if write:
        _write(connection, {write: document}, as_json)
        _warn_if_writable(connection, [write])
    elif address:
        say_document(json.dumps(clients.http_config(address, token), indent=None if as_json else 2))
        _warn("This holds the mission's token. Keep it out of files that you commit.")
    else:
        say_document(json.dumps(document, indent=None if as_json else 2))


def open_webui(
    mission: str | None = None,
    *,
    url: str | None = None,
    key: Annotated[str | None, Parameter(env_var=_KEY_VARIABLE)] = None,
    broker_url: str | None = None,
    model: list[str] | None = None,
    user: list[str] | None = None,
    remove: bool = False,
    dry_run: bool = False,
    as_json: AsJson = False,
) -> None:
    """Connect Open WebUI to a mission, and test the connection. The options are remembered.

    Args:
        mission: The mission's id, or its lease's name.
        url: Open WebUI's address.
        key: An admin's API key. Default: prompt for it.
        broker_url: The broker's address, as seen from Open WebUI.
        model: Enable the mission for this model only. Repeatable; "" means all models.
        user: A user's email, to add besides the key's owner. Repeatable; "" means none.
        remove: Remove the librarian from Open WebUI, and revoke its token.
        dry_run: Show the changes without making them.
    """
    from fractal_librarian.base.toml import validate
    from fractal_librarian.service.connect.open_webui import changes, installer

    given = {"mission": mission, "url": url, "key": key, "broker_url": broker_url}
    lists = {"models": model, "users": user}
    known = (
        {"broker_url": f"http://127.0.0.1:{read_settings().server.port}"}
        | changes.load_options(url)
        | {name: value.strip() for name, value in given.items() if value}
        | {name: [*filter(None, values)] for name, values in lists.items() if values}
    )
    if "url" not in known:
        raise CommandError("Say where Open WebUI is, as in --url http://localhost:3000.")
    if "mission" not in known and not remove:
        raise CommandError("Name a mission with --mission. `librarian lease list` shows them.")
    known["key"] = known.get("key") or _ask_for_key()
    chosen = validate(changes.InstallOptions, known, "The options")
    act = installer.disconnect if remove else installer.connect
    outcome = act(open_journal(), chosen, dry_run=dry_run)
    if as_json:
        print_json({"ok": True, "dry_run": dry_run, **asdict(outcome)})
    else:
        _show(outcome, dry_run)


_COMMANDS: dict[str, tuple[Callable[..., object], str]] = {
    "open-webui": (open_webui, "Set up Open WebUI, and test the connection."),
    "claude-code": (claude_code, "Put Claude Code and its tools under the lease."),
    "mcp-json": (mcp_json, "Print the mcpServers entry for any MCP client."),
}
for position, (name, (command, summary)) in enumerate(_COMMANDS.items()):
    app.command(command, name=name, help=summary, sort_key=position)


def _validate_url(url: str) -> str:
    if not url.startswith(("http://", "https://")):
        raise CommandError("--url must begin with http:// or https://.")
    return url


def _write(connection: clients.ClientConnection, files: dict[Path, Json], as_json: bool) -> None:
    changed = [path for path, document in files.items() if clients.save(path, document)]
    if as_json:
        print_json({"mission": connection.mission.id, "changed": [str(path) for path in changed]})
        return
    for path in files:
        say(f"Wrote {path}." if path in changed else f"{path} is already up to date.")
    if connection.mcp_config:
        say(
            f"It also offers the upstream servers in {connection.mcp_config}. "
            "If they use variables, the client must pass those on."
        )
    say(
        f"Restart the client to work on {connection.mission.id}. "
        f"The token is in {connection.token_file}."
    )


def _warn_if_writable(connection: clients.ClientConnection, paths: list[Path]) -> None:
    if exposed := clients.writable_by_agent(connection.mission, paths):
        _warn(
            f"The lease lets the agent write {', '.join(map(str, exposed))}, so it could bypass "
            "the lease. Keep the client's settings outside the workspaces and destinations."
        )


def _warn(text: str) -> None:
    tell(f"Warning: {text}")


def _ask_for_key() -> str:
    if not sys.stdin.isatty():
        raise CommandError(f"Give an Open WebUI admin's API key with --key, or in {_KEY_VARIABLE}.")
    return getpass("An Open WebUI admin's API key (Settings > Account): ").strip()


def _show(outcome: "InstallResult", dry_run: bool) -> None:
    say(("Would do:" if dry_run else "Done:") if outcome.changes else "Nothing to change.")
    for change in outcome.changes:
        say(f"  {change}")
    if outcome.mission:
        models = ", ".join(outcome.models) or "every model (narrow it with --model)"
        say(f"{outcome.mission} is for {', '.join(outcome.users)}, with {models}.")
        say("The text of those chats goes into the journal.")
    if outcome.receipt:
        say(f"A test call through Open WebUI reached the broker: receipt {outcome.receipt}.")
    for warning in outcome.warnings:
        say(f"Warning: {warning}")
