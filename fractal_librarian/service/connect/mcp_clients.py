"""The configuration of Claude Code and other MCP clients. It names a token's file, not a token."""

import json
import shlex
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fractal_librarian.base.files import PRIVATE, write_whole
from fractal_librarian.base.toml import InputError, read_text
from fractal_librarian.journal import Journal, Json, Role
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.decision import Claim, judge_paths
from fractal_librarian.lease.mission_state import Mission
from fractal_librarian.lease.paths import real_path
from fractal_librarian.lease.terms import Access
from fractal_librarian.lease.tokens import bearer_of
from fractal_librarian.service.hook.command import PATIENCE
from fractal_librarian.service.hook.tools import SERVER
from fractal_librarian.service.settings import Server

# Without -P, a file in the agent's working folder could stand in for one of our modules.
_ARGUMENTS = ("-P", "-m", "fractal_librarian")
_LARGEST_FILE = 50_000_000


@dataclass(frozen=True)
class Connection:
    mission: Mission
    home: Path
    client: str

    @property
    def token_file(self) -> Path:
        """In the state folder, which no lease reaches and nobody commits."""
        return self.home / "tokens" / f"{self.mission.id}.{self.client}"

    @property
    def env(self) -> dict[str, str]:
        return {"LIBRARIAN_HOME": str(self.home), "LIBRARIAN_TOKEN_FILE": str(self.token_file)}


def connection(journal: Journal, name: str, client: str) -> Connection:
    with journal.reading() as reader:
        return Connection(operator_actions.unended(reader, name), journal.path.parent, client)


def keep_token(journal: Journal, link: Connection) -> str:
    """The token that this client has already if it still works; else a new one."""
    token = read_text(link.token_file).strip() if link.token_file.exists() else ""
    with journal.reading() as reader:
        bearer = bearer_of(reader, token)
    if bearer is None or bearer.mission != link.mission.id:
        token = operator_actions.issue_token(journal, Role.AGENT, link.mission.id, link.client)
        _replace(link.token_file, f"{token}\n")
    return token


def local_url(server: Server) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(server.host, server.host)
    return f"http://[{host}]:{server.port}" if ":" in host else f"http://{host}:{server.port}"


def over_http(url: str, token: str) -> Json:
    headers = {"Authorization": f"Bearer {token}"}
    server = {"type": "http", "url": f"{url.rstrip('/')}/mcp", "headers": headers}
    return {"mcpServers": {SERVER: server}}


def with_server(link: Connection, path: Path | None = None) -> Json:
    """The file's content, with our server among its mcpServers."""
    document = _read(path)
    servers = _part(document, "mcpServers", {}, path)
    server = _part(servers, SERVER, {}, path)
    command = [*_ARGUMENTS, "mcp"]
    arguments = _part(server, "args", command, path)
    if "url" in server or arguments[: len(command)] != command:
        raise InputError(f"{path} has another server named {SERVER}. Rename or remove it first.")
    server["command"] = sys.executable
    _part(server, "env", {}, path).update(link.env)
    return document


def with_hook(link: Connection, url: str, path: Path | None = None) -> Json:
    """The settings' content, with our hooks in place of any earlier ones of ours."""
    document = _read(path)
    env = [f"{key}={value}" for key, value in (link.env | {"LIBRARIAN_URL": url}).items()]
    command = shlex.join(["env", *env, sys.executable, *_ARGUMENTS, "hook"])
    hook = {"type": "command", "timeout": int(PATIENCE) + 10}
    # Only status 2 blocks in releases that do not know onFailure.
    closed = hook | {"command": f"{command} || exit 2", "onFailure": "block"}
    events = {
        "PreToolUse": {"matcher": "*", "hooks": [closed]},
        "SessionStart": {"hooks": [hook | {"command": f"{command} || true"}]},
    }
    for event, ours in events.items():
        groups = _part(_part(document, "hooks", {}, path), event, [], path)
        if ours not in groups:
            groups[:] = [kept for group in groups if (kept := _without_ours(group)) is not None]
            groups.append(ours)
    if SERVER not in (enabled := _part(document, "enabledMcpjsonServers", [], path)):
        enabled.append(SERVER)
    return document


def save(path: Path, document: Json) -> bool:
    """Write the file if it would say something else, and tell whether it did."""
    if _read(path) == document:
        return False
    _replace(Path(real_path(path)), json.dumps(document, indent=2, ensure_ascii=False) + "\n")
    return True


def in_reach(mission: Mission, paths: Iterable[Path]) -> list[Path]:
    """Those of the files that the lease's roots let the agent change, or create."""

    def open_to_agent(path: Path) -> bool:
        claim = Claim(str(path), real_path(path), Access.WRITE if path.exists() else Access.CREATE)
        return judge_paths(mission.lease, mission.standing, [claim]) is None

    return [path for path in paths if open_to_agent(path)]


def _without_ours(group: Any) -> Any:
    if not (isinstance(group, dict) and isinstance(hooks := group.get("hooks"), list) and hooks):
        return group
    mark = shlex.join([*_ARGUMENTS, "hook"])
    others = [hook for hook in hooks if mark not in str(hook)]
    return group | {"hooks": others} if others else None


def _read(path: Path | None) -> Json:
    text = read_text(path, _LARGEST_FILE) if path and path.exists() else ""
    try:
        document = json.loads(text.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Mend it first.") from error
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold a JSON object. Is it the right file?")
    return document


def _part(parent: Json, key: str, default: Any, path: Path | None) -> Any:
    if not isinstance(parent.setdefault(key, default), type(default)):
        kind = "a list" if isinstance(default, list) else "an object"
        raise InputError(f"In {path}, {key} must be {kind}. Mend it first.")
    return parent[key]


def _replace(path: Path, text: str) -> None:
    """A new file is its owner's alone, and an old one keeps its mode."""
    mode = path.stat().st_mode if path.exists() else PRIVATE
    write_whole(path, text.encode(errors="backslashreplace"), mode)
