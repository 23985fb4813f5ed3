"""Reads the `mcpServers` file, in the format that other MCP clients use.

The file names programs to start, so it is rejected if a mission could have written it, until the
operator trusts it. The journal records the digest of each trusted version.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, ClassVar
from urllib.parse import urlsplit

from pydantic import AliasChoices, BeforeValidator, Field

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.paths import within
from fractal_librarian.base.toml import parse_json, read_text, validate
from fractal_librarian.journal import Fact, Journal, Json, Reader, Role, Value
from fractal_librarian.lease.facts import Amended, Granted

RESERVED = frozenset(
    {"archive", "files", "jobs", "media", "mission", "results", "shell"}
    | {"forge", "mentor", "reason", "review", "runtime"}
)

_VARIABLE = re.compile(r"\$\{(?:env:)?([\w:.-]+?)(?::-([^}]*))?\}")
_EXAMPLE = '{"mcpServers": {"time": {"command": "mcp-server-time"}}}'

ScalarText = Annotated[
    str, BeforeValidator(lambda v: json.dumps(v) if isinstance(v, int | float) else v)
]


class ServerKind(StrEnum):
    STDIO = "stdio"
    HTTP = "http"
    SSE = "sse"
    OPENAPI = "openapi"


class ServerEntry(Value):
    """One server's entry in the file."""

    name: str
    command: str = ""
    args: tuple[ScalarText, ...] = ()
    env: dict[str, ScalarText] = Field(default_factory=dict, repr=False)
    cwd: str = ""
    url: str = Field("", validation_alias=AliasChoices("url", "serverUrl", "httpUrl"), repr=False)
    headers: dict[str, ScalarText] = Field(default_factory=dict, repr=False)
    type: str = Field("", validation_alias=AliasChoices("type", "transport"))
    openapi: str = ""
    disabled: bool = False
    enabled: bool = True
    disabled_tools: tuple[str, ...] = Field((), validation_alias="disabledTools")
    exclude_tools: tuple[str, ...] = Field((), validation_alias="excludeTools")
    include_tools: tuple[str, ...] | None = Field(None, validation_alias="includeTools")
    filled: dict[str, str | None] = Field(default_factory=dict, repr=False)
    """The value of each variable that the entry uses, or None if it is not set."""

    @property
    def kind(self) -> ServerKind:
        if self.openapi or self.command:
            return ServerKind.OPENAPI if self.openapi else ServerKind.STDIO
        by_path = not self.type and urlsplit(self.url).path.rstrip("/").endswith("/sse")
        return ServerKind.SSE if by_path or self.type.lower() == "sse" else ServerKind.HTTP

    @property
    def off(self) -> bool:
        return self.disabled or not self.enabled

    @property
    def unset(self) -> list[str]:
        return [name for name, value in self.filled.items() if value is None]

    @property
    def disabled_tool_names(self) -> tuple[str, ...]:
        return self.disabled_tools + self.exclude_tools

    def enables(self, tool: str) -> bool:
        included = self.include_tools is None or tool in self.include_tools
        return included and tool not in self.disabled_tool_names


@dataclass(frozen=True)
class UpstreamConfiguration:
    path: Path
    digest: str
    servers: dict[str, ServerEntry]
    ignored: tuple[str, ...]
    """The distinct keys in the entries that have no effect here."""


def read_configuration(path: Path) -> UpstreamConfiguration:
    """Parse the file, or raise InputError. The message never quotes a value: it may be a secret."""
    text = read_text(path)
    servers: dict[str, ServerEntry] = {}
    ignored: set[str] = set()
    for written, entry in _entries(text, path).items():
        origin = f"{path}, server {written!r}"
        # A dot would make `server.tool` ambiguous, and lease patterns cannot contain spaces.
        name = re.sub(r"[^\w-]+", "_", written).strip("_")
        if not name or name in servers or name.lower() in RESERVED:
            raise InputError(f"{origin}: that name is taken. Rename it, for example to my-{name}.")
        servers[name] = _parse_server(name, entry, path, origin)
        ignored |= _ignored_keys(entry)
    digest = hashlib.sha256(text.encode()).hexdigest()
    return UpstreamConfiguration(path, digest, servers, tuple(sorted(ignored)))


def describe_ignored(keys: Iterable[str]) -> str:
    return f"These keys have no effect here: {', '.join(keys)}. The lease decides what may run."


class ConfigurationTrusted(Fact):
    """A version of the file that no mission could have written, or that the operator trusted."""

    kind: ClassVar[str] = "upstreams_trusted"
    digest: str


def read_trusted(journal: Journal, path: Path) -> UpstreamConfiguration:
    """Parse the file, but raise InputError if a mission could have written this version."""
    configuration = read_configuration(path)
    fact = ConfigurationTrusted(digest=configuration.digest)
    with journal.writing() as writer:
        if not any(entry.fact == fact for entry in writer.entries(kinds=[ConfigurationTrusted])):
            if mission := _mission_with_write_access(writer, path):
                raise InputError(
                    f"{path} is not used: the mission {mission} could have written it, and it "
                    "starts programs. Move it out of that mission's folders, or read it and run "
                    "`librarian upstreams trust`."
                )
            writer.append("", Role.LIBRARIAN, fact, {"path": str(path)})
    return configuration


def mark_trusted(journal: Journal, path: Path) -> UpstreamConfiguration:
    """Record that the operator trusts the current version of the file."""
    configuration = read_configuration(path)
    with journal.writing() as writer:
        writer.append(
            "",
            Role.OPERATOR,
            ConfigurationTrusted(digest=configuration.digest),
            {"path": str(path)},
        )
    return configuration


def _entries(text: str, path: Path) -> Json:
    if not text.strip() or text.lstrip().startswith("```"):
        raise InputError(f"{path} is empty, or begins with ```. It should look like {_EXAMPLE}")
    data = parse_json(text, str(path), _EXAMPLE)
    for table in (data, data.get("mcp")) if isinstance(data, dict) else ():
        match table:
            case {"mcpServers": dict(entries)} | {"servers": dict(entries)}:
                return entries
    raise InputError(f"{path} has no mcpServers object. It should look like {_EXAMPLE}")


def _parse_server(name: str, entry: object, path: Path, origin: str) -> ServerEntry:
    if not isinstance(entry, dict):
        raise InputError(f'{origin}: must be an object, with "command" or "url".')
    folder = path.parent.parent if path.parent.name in (".vscode", ".cursor") else path.parent
    given = {key: value for key, value in entry.items() if value is not None}
    for table in ("env", "headers"):
        if isinstance(pairs := given.get(table), dict):
            given[table] = {key: value for key, value in pairs.items() if value is not None}
    server = _expand_variables(
        validate(ServerEntry, given | {"name": name, "filled": {}}, origin), folder
    )
    if server.off or server.unset:
        return server
    if re.search("[\0\ud800-\udc7f\udd00-\udfff]", server.command + server.cwd + server.openapi):
        raise InputError(f"{origin}: a path contains an invalid character. Remove it.")
    if bool(server.command) == bool(server.url or server.openapi):
        raise InputError(f'{origin}: give either "command", or "url", or "openapi".')
    if server.url and not _is_http_url(server.url):
        raise InputError(f"{origin}: url must be an address that begins with http:// or https://.")
    if server.openapi and not _is_http_url(server.openapi):
        server = server.but(openapi=str(folder / os.path.expanduser(server.openapi)))
    return server.but(
        command=os.path.expanduser(server.command), cwd=str(folder / os.path.expanduser(server.cwd))
    )


def _ignored_keys(entry: Json) -> set[str]:
    given = {key for key, value in entry.items() if value is not None}
    unused = {"name", "filled", *(["headers"] if entry.get("command") else ["args", "env", "cwd"])}
    for name, field in ServerEntry.model_fields.items():
        alias = field.validation_alias or name
        aliases = alias.choices if isinstance(alias, AliasChoices) else [alias]
        if name not in unused:
            given -= set([str(key) for key in aliases if key in given][:1])
    return given


def _is_http_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _expand_variables(server: ServerEntry, folder: Path) -> ServerEntry:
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


def _mission_with_write_access(reader: Reader, path: Path) -> str | None:
    """Return a mission that could write `path`. Ended missions count, since their files remain."""
    # Check the parents too: a mission that can write a folder can replace a link inside it.
    places = [os.path.realpath(place) for place in (path, *path.parents)]
    for entry in reader.entries(kinds=[Granted, Amended]):
        assert isinstance(entry.fact, Granted | Amended)
        roots = entry.fact.lease.workspaces + entry.fact.lease.destinations
        private = os.path.realpath(path.parent) in getattr(entry.fact, "private", ())
        if not private and any(within(place, root) for place in places for root in roots):
            return entry.mission
    return None
