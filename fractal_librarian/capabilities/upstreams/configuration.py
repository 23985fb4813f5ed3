"""Reads the `mcpServers` file that people already have for their other MCP clients."""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AliasChoices, BeforeValidator, Field

from fractal_librarian.journal import Json, Value
from fractal_librarian.lease.documents import InputError, parse_json, read_text, validate

RESERVED = frozenset(
    {"archive", "files", "jobs", "media", "mission", "results", "shell"}
    | {"forge", "mentor", "reason", "review", "runtime"}
)

_VARIABLE = re.compile(r"\$\{(?:env:)?([\w:.-]+?)(?::-([^}]*))?\}")
_EXAMPLE = '{"mcpServers": {"time": {"command": "mcp-server-time"}}}'

Word = Annotated[str, BeforeValidator(lambda v: json.dumps(v) if isinstance(v, int | float) else v)]


class Kind(StrEnum):
    STDIO = "stdio"
    HTTP = "http"
    SSE = "sse"
    OPENAPI = "openapi"


class Server(Value):
    """One entry of the file."""

    name: str
    command: str = ""
    args: tuple[Word, ...] = ()
    env: dict[str, Word] = Field(default_factory=dict, repr=False)
    cwd: str = ""
    url: str = Field("", validation_alias=AliasChoices("url", "serverUrl", "httpUrl"), repr=False)
    headers: dict[str, Word] = Field(default_factory=dict, repr=False)
    type: str = Field("", validation_alias=AliasChoices("type", "transport"))
    openapi: str = ""
    disabled: bool = False
    enabled: bool = True
    disabled_tools: tuple[str, ...] = Field((), validation_alias="disabledTools")
    exclude_tools: tuple[str, ...] = Field((), validation_alias="excludeTools")
    include_tools: tuple[str, ...] | None = Field(None, validation_alias="includeTools")
    filled: dict[str, str | None] = Field(default_factory=dict, repr=False)
    """The variables that the entry names. None for one that is not set."""

    @property
    def kind(self) -> Kind:
        if self.openapi or self.command:
            return Kind.OPENAPI if self.openapi else Kind.STDIO
        by_path = not self.type and urlsplit(self.url).path.rstrip("/").endswith("/sse")
        return Kind.SSE if by_path or self.type.lower() == "sse" else Kind.HTTP

    @property
    def off(self) -> bool:
        return self.disabled or not self.enabled

    @property
    def unset(self) -> list[str]:
        return [name for name, value in self.filled.items() if value is None]

    @property
    def switched_off(self) -> tuple[str, ...]:
        return self.disabled_tools + self.exclude_tools

    def enables(self, tool: str) -> bool:
        included = self.include_tools is None or tool in self.include_tools
        return included and tool not in self.switched_off


@dataclass(frozen=True)
class Configuration:
    path: Path
    digest: str
    servers: dict[str, Server]
    ignored: tuple[str, ...]
    """The keys in the servers' entries that have no effect here, each once."""


def read_configuration(path: Path) -> Configuration:
    """Raises InputError, whose message never quotes a value."""
    text = read_text(path)
    servers: dict[str, Server] = {}
    ignored: set[str] = set()
    for written, entry in _entries(text, path).items():
        origin = f"{path}, server {written!r}"
        # A dot would blur where the server's name ends, and no lease's pattern holds a space.
        name = re.sub(r"[^\w-]+", "_", written).strip("_")
        if not name or name in servers or name.lower() in RESERVED:
            raise InputError(f"{origin}: that name is taken. Rename it, as to my-{name}.")
        servers[name] = _server(name, entry, path, origin)
        ignored |= _ignored_keys(entry)
    digest = hashlib.sha256(text.encode()).hexdigest()
    return Configuration(path, digest, servers, tuple(sorted(ignored)))


def describe_ignored(keys: Iterable[str]) -> str:
    return f"These keys have no effect here: {', '.join(keys)}. The lease decides what may run."


def _entries(text: str, path: Path) -> Json:
    if not text.strip() or text.lstrip().startswith("```"):
        raise InputError(f"{path} is empty, or begins with ```. It should read like {_EXAMPLE}")
    data = parse_json(text, str(path), _EXAMPLE)
    for table in (data, data.get("mcp")) if isinstance(data, dict) else ():
        match table:
            case {"mcpServers": dict(entries)} | {"servers": dict(entries)}:
                return entries
    raise InputError(f"{path} has no mcpServers object. It should read like {_EXAMPLE}")


def _server(name: str, entry: object, path: Path, origin: str) -> Server:
    if not isinstance(entry, dict):
        raise InputError(f'{origin}: must be an object, with "command" or "url".')
    folder = path.parent.parent if path.parent.name in (".vscode", ".cursor") else path.parent
    given = {key: value for key, value in entry.items() if value is not None}
    for table in ("env", "headers"):
        if isinstance(pairs := given.get(table), dict):
            given[table] = {key: value for key, value in pairs.items() if value is not None}
    server = _expanded(validate(Server, given | {"name": name, "filled": {}}, origin), folder)
    if server.off or server.unset:
        return server
    if re.search("[\0\ud800-\udc7f\udd00-\udfff]", server.command + server.cwd + server.openapi):
        raise InputError(f"{origin}: a path holds a character that no file's name can. Remove it.")
    if bool(server.command) == bool(server.url or server.openapi):
        raise InputError(f'{origin}: give either "command", or "url", or "openapi".')
    if server.url and not _is_web_address(server.url):
        raise InputError(f"{origin}: url must be an address that begins with http:// or https://.")
    if server.openapi and not _is_web_address(server.openapi):
        server = server.but(openapi=str(folder / os.path.expanduser(server.openapi)))
    return server.but(
        command=os.path.expanduser(server.command), cwd=str(folder / os.path.expanduser(server.cwd))
    )


def _ignored_keys(entry: Json) -> set[str]:
    given = {key for key, value in entry.items() if value is not None}
    unused = {"name", "filled", *(["headers"] if entry.get("command") else ["args", "env", "cwd"])}
    for name, field in Server.model_fields.items():
        alias = field.validation_alias or name
        spellings = alias.choices if isinstance(alias, AliasChoices) else [alias]
        if name not in unused:
            given -= set([str(key) for key in spellings if key in given][:1])
    return given


def _is_web_address(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _expanded(server: Server, folder: Path) -> Server:
    known = {"workspaceFolder": str(folder), "userHome": str(Path.home()), **os.environ}
    filled: dict[str, str | None] = {}

    def value_of(found: re.Match[str]) -> str:
        name, default = found.groups()
        filled[name] = known.get(name) if default is None else known.get(name) or default
        return filled[name] or ""

    def fill(text: str) -> str:
        return _VARIABLE.sub(value_of, text)

    return server.but(
        **{key: fill(getattr(server, key)).strip() for key in ("command", "cwd", "url", "openapi")},
        args=tuple(map(fill, server.args)),
        env={key: fill(value) for key, value in server.env.items()},
        headers={key: fill(value).strip() for key, value in server.headers.items()},
        filled=filled,
    )
