"""Writes configuration for Claude Code and other MCP clients.

The configuration names a file that holds the token, so it contains no secret itself.
"""

import shlex
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.files import PRIVATE, write_atomically
from fractal_librarian.base.paths import real_path
from fractal_librarian.base.toml import parse_json, read_text
from fractal_librarian.journal import Journal, Json, Role
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.decision import PathAccess, check_paths
from fractal_librarian.lease.mission_state import Mission
from fractal_librarian.lease.terms import Access
from fractal_librarian.lease.tokens import bearer_of
from fractal_librarian.service.connect.json_edits import edited
from fractal_librarian.service.hook.answers import AFTER_TOOL_EVENTS
from fractal_librarian.service.hook.limits import TIMEOUT_SECONDS
from fractal_librarian.service.hook.tools import SERVER
from fractal_librarian.service.upstreams import file_in_use

# Without -P, a file in the agent's working folder could shadow one of our modules.
_ARGUMENTS = ("-P", "-m", "fractal_librarian")
_MAX_FILE_BYTES = 50_000_000
_EXAMPLE = '{"mcpServers": {}}'


@dataclass(frozen=True)
class ClientConnection:
    mission: Mission
    home: Path
    client: str
    mcp_config: Path | None = None
    """The file of upstream servers that the client's librarian is to offer."""

    @property
    def token_file(self) -> Path:
        """The file is in the state folder, so no lease can reach it and nobody commits it."""
        return self.home / "tokens" / f"{self.mission.id}.{self.client}"

    @property
    def env(self) -> dict[str, str]:
        return {"LIBRARIAN_HOME": str(self.home), "LIBRARIAN_TOKEN_FILE": str(self.token_file)}


def connection(
    journal: Journal, name: str, client: str, mcp_config: Path | None = None
) -> ClientConnection:
    """`mcp_config` defaults to the file that was last served, or the one in the settings."""
    home = journal.path.parent
    if (file := file_in_use(home, mcp_config)) and not file.is_file():
        if mcp_config:
            raise InputError(f"{file} is not a file. Give --mcp-config a file of mcpServers.")
        file = None
    with journal.reading() as reader:
        return ClientConnection(operator_actions.find_open(reader, name), home, client, file)


def ensure_token(journal: Journal, target: ClientConnection) -> str:
    """Return the client's existing token if it is still valid, or else create and save one."""
    token = read_text(target.token_file).strip() if target.token_file.exists() else ""
    with journal.reading() as reader:
        bearer = bearer_of(reader, token)
    if bearer is None or bearer.mission != target.mission.id:
        token = operator_actions.issue_token(journal, Role.AGENT, target.mission.id, target.client)
        _replace(target.token_file, f"{token}\n")
    return token


def http_config(url: str, token: str) -> Json:
    headers = {"Authorization": f"Bearer {token}"}
    server = {"type": "http", "url": f"{url.rstrip('/')}/mcp", "headers": headers}
    return {"mcpServers": {SERVER: server}}


def with_server(target: ClientConnection, path: Path | None = None) -> Json:
    """Return the file's contents with our server added to its other servers."""
    document = _read(path)
    server = _setdefault(_servers_in(document, path), SERVER, {}, path)
    command = [*_ARGUMENTS, "mcp"]
    arguments = _setdefault(server, "args", command, path)
    if "url" in server or arguments[: len(command)] != command:
        raise InputError(f"{path} has another server named {SERVER}. Rename or remove it first.")
    if target.mcp_config:
        server["args"] = [*command, "--mcp-config", str(target.mcp_config)]
    server["command"] = sys.executable
    server.setdefault("type", "stdio")  # VS Code requires it
    _setdefault(server, "env", {}, path).update(target.env)
    return document


def with_hook(target: ClientConnection, url: str, path: Path | None = None) -> Json:
    """Return the file's settings with our hooks added, replacing any earlier version of them."""
    document = _read(path)
    env = [f"{key}={value}" for key, value in (target.env | {"LIBRARIAN_URL": url}).items()]
    command = shlex.join(["env", *env, sys.executable, *_ARGUMENTS, "hook"])
    hook = {"type": "command", "timeout": int(TIMEOUT_SECONDS) + 10}
    # Claude Code releases without onFailure block a call only on exit status 2.
    closed = hook | {"command": f"{command} || exit 2", "onFailure": "block"}
    quiet = hook | {"command": f"{command} || true"}
    events = {
        "PreToolUse": {"matcher": "*", "hooks": [closed]},
        "SessionStart": {"hooks": [quiet]},
        **{event: {"matcher": "*", "hooks": [quiet]} for event in AFTER_TOOL_EVENTS},
    }
    for event, ours in events.items():
        groups = _setdefault(_setdefault(document, "hooks", {}, path), event, [], path)
        if ours not in groups:
            groups[:] = [kept for group in groups if (kept := _without_ours(group)) is not None]
            groups.append(ours)
    if SERVER not in (enabled := _setdefault(document, "enabledMcpjsonServers", [], path)):
        enabled.append(SERVER)
    return document


def save(path: Path, document: Json) -> bool:
    """Write the file if its contents differ. Return whether it was written."""
    if (old := _read(path)) == document:
        return False
    text = edited(_text(path), old, document)
    if path.exists() and b"\r\n" in path.read_bytes():
        text = text.replace("\n", "\r\n")
    _replace(Path(real_path(path)), text)
    return True


def writable_by_agent(mission: Mission, paths: Iterable[Path]) -> list[Path]:
    """Return the paths that the lease's roots allow the agent to change or create."""

    def open_to_agent(path: Path) -> bool:
        access = PathAccess(
            str(path), real_path(path), Access.WRITE if path.exists() else Access.CREATE
        )
        return check_paths(mission.lease, mission.state, [access]) is None

    return [path for path in paths if open_to_agent(path)]


def _without_ours(group: Any) -> Any:
    if not (isinstance(group, dict) and isinstance(hooks := group.get("hooks"), list) and hooks):
        return group
    mark = shlex.join([*_ARGUMENTS, "hook"])
    others = [hook for hook in hooks if mark not in str(hook)]
    return group | {"hooks": others} if others else None


def _servers_in(document: Json, path: Path | None) -> Any:
    """Return the table of servers that the file's client reads. VS Code's is `servers`."""
    if isinstance(nested := document.get("mcp"), dict) and "servers" in nested:
        return _setdefault(nested, "servers", {}, path)
    place = path.absolute().parts[-2:] if path else ()
    for_vs_code = "servers" in document or place in ((".vscode", "mcp.json"), ("User", "mcp.json"))
    # A file that uses both keys is for whichever client has more than our own entry there.
    theirs = _setdefault(dict(document), "mcpServers", {}, path).keys() - {SERVER}
    use_servers = for_vs_code and (not theirs or ".vscode" in place)
    return _setdefault(document, "servers" if use_servers else "mcpServers", {}, path)


def _text(path: Path | None) -> str:
    text = read_text(path, _MAX_FILE_BYTES) if path and path.exists() else ""
    return text if text.strip() else "{}\n"


def _read(path: Path | None) -> Json:
    document = parse_json(_text(path), str(path), _EXAMPLE)
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold a JSON object. Is it the right file?")
    return document


def _setdefault(parent: Json, key: str, default: Any, path: Path | None) -> Any:
    if not isinstance(parent.setdefault(key, default), type(default)):
        kind = "a list" if isinstance(default, list) else "an object"
        raise InputError(f"In {path}, {key} must be {kind}. Fix it first.")
    return parent[key]


def _replace(path: Path, text: str) -> None:
    """Write the file atomically. A new file is private, and an existing one keeps its mode."""
    mode = path.stat().st_mode if path.exists() else PRIVATE
    write_atomically(path, text.encode(errors="backslashreplace"), mode)
