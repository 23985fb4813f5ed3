"""Reads the `mcpServers` file, in the format that other MCP clients use.

A mistake in an entry becomes that server's `problem`, and the other servers work.

The file names programs to start, so it is rejected if a mission could have written it, until the
operator trusts it. The same goes for an `envFile`, whose variables can choose what a program loads.
The journal records the digest of each trusted version.
"""

import hashlib
import io
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, ClassVar
from urllib.parse import unquote, urlsplit

from dotenv.parser import parse_stream
from pydantic import AliasChoices, BeforeValidator, Field

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.paths import within
from fractal_librarian.base.toml import parse_json, read_text, validate
from fractal_librarian.journal import Fact, Journal, Json, Reader, Role, Value, Writer
from fractal_librarian.lease.facts import Amended, Granted

RESERVED = frozenset(
    {"archive", "files", "jobs", "media", "mission", "results", "shell"}
    | {"forge", "mentor", "reason", "review", "runtime"}
)

_VARIABLE = re.compile(r"\$\{(?:env:)?(/|[\w:.-]+?)(?::-([^}]*))?\}")
_OWN_FIELDS = ("name", "filled", "passwords", "env_digest", "problem")
"""Fields of `ServerEntry` that the file cannot set."""
_LOCAL_FIELDS = ("args", "env", "env_file", "cwd")
_REMOTE_FIELDS = ("headers", "oauth")
_TEXT_FIELDS = ("command", "cwd", "env_file", "url", "openapi")
_MAX_FILE_BYTES = 50_000_000  # Claude Code keeps its history in the same file
_EXAMPLE = '{"mcpServers": {"time": {"command": "mcp-server-time"}}}'

ScalarText = Annotated[
    str, BeforeValidator(lambda v: json.dumps(v) if isinstance(v, int | float) else v)
]


class ServerKind(StrEnum):
    STDIO = "stdio"
    HTTP = "http"
    SSE = "sse"
    OPENAPI = "openapi"
    INVALID = "invalid"


class OAuthEntry(Value):
    """Needed only if the authorisation server does not register clients, or to choose scopes."""

    issuer: str = ""
    client_id: ScalarText = Field(default="", validation_alias="clientId")
    client_secret: str = Field(default="", validation_alias="clientSecret", repr=False)
    callback_port: int | None = Field(default=None, validation_alias="callbackPort", ge=1, le=65535)
    scopes: Annotated[
        tuple[str, ...], BeforeValidator(lambda v: v.split() if isinstance(v, str) else v)
    ] = ()


class ServerEntry(Value):
    """One server's entry in the file."""

    name: str
    command: str = ""
    args: tuple[ScalarText, ...] = ()
    env: dict[str, ScalarText] = Field(default_factory=dict, repr=False)
    env_file: str = Field(default="", validation_alias="envFile")
    cwd: str = ""
    url: str = Field(
        default="", validation_alias=AliasChoices("url", "serverUrl", "httpUrl"), repr=False
    )
    headers: dict[str, ScalarText] = Field(default_factory=dict, repr=False)
    type: str = Field(default="", validation_alias=AliasChoices("type", "transport"))
    openapi: str = ""
    oauth: OAuthEntry = OAuthEntry()
    per_mission: bool = Field(default=False, validation_alias="perMission")
    disabled: bool = False
    enabled: bool = True
    disabled_tools: tuple[str, ...] = Field(default=(), validation_alias="disabledTools")
    exclude_tools: tuple[str, ...] = Field(default=(), validation_alias="excludeTools")
    include_tools: tuple[str, ...] | None = Field(default=None, validation_alias="includeTools")
    filled: dict[str, str | None] = Field(default_factory=dict, repr=False)
    """The value of each variable that the entry uses, or None if it is not set."""
    passwords: tuple[str, ...] = Field(default=(), repr=False)
    """The values of the inputs that the file marks as passwords."""
    env_digest: str = ""
    problem: str = ""
    """Why the entry cannot be used, and how to fix it."""

    @property
    def kind(self) -> ServerKind:
        if not (self.openapi or self.command or self.url) and self.problem:
            return ServerKind.INVALID
        if self.openapi or self.command:
            return ServerKind.OPENAPI if self.openapi else ServerKind.STDIO
        by_path = not self.type and re.split("[?#]", self.endpoint)[0].rstrip("/").endswith("/sse")
        return ServerKind.SSE if by_path or self.type.lower() == "sse" else ServerKind.HTTP

    @property
    def socket(self) -> str | None:
        """The socket of a `unix:///path/to.sock#/mcp` address."""
        path = self.url.partition("#")[0]
        return unquote(path.removeprefix("unix://")) if path.startswith("unix:///") else None

    @property
    def endpoint(self) -> str:
        """The URL that requests name."""
        path = self.url.partition("#")[2].lstrip("/")
        return f"http://localhost/{path}" if self.socket else self.url

    @property
    def is_local(self) -> bool:
        host = urlsplit(self.endpoint).hostname or "localhost"
        return host in ("localhost", "::1", "0.0.0.0") or host.startswith("127.")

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


@dataclass(frozen=True)
class _WrittenEntry:
    name: str
    value: object
    folder: Path
    """Where relative paths start."""


def read_configuration(path: Path) -> UpstreamConfiguration:
    """Parse the file, or raise InputError. No message quotes a value: it may be a secret."""
    text = read_text(path, _MAX_FILE_BYTES)
    document = _parse_document(text, path)
    entries, inputs = _entries(document, path), _inputs(document)
    servers: dict[str, ServerEntry] = {}
    ignored: set[str] = set()
    for entry in entries:
        origin = f"{path}, server {entry.name!r}"
        # A dot would make `server.tool` ambiguous, and lease patterns cannot contain spaces.
        name = re.sub(r"[^\w-]+", "_", entry.name).strip("_")
        try:
            if not name or name in servers or name.lower() in RESERVED:
                example = f"my-{name or 'server'}"
                name = f"{name} ({len(servers) + 1})" if not name or name in servers else name
                raise InputError(f"{origin}: that name is taken. Rename it, such as to {example}.")
            servers[name] = _parse_server(name, entry, inputs, origin)
        except InputError as error:
            given = entry.value if isinstance(entry.value, dict) else {}
            off = given.get("disabled") is True or given.get("enabled") is False
            servers[name] = ServerEntry(name=name, problem=str(error), disabled=off)
        ignored |= _ignored_keys(entry.value) if isinstance(entry.value, dict) else set()
    if "projects" in document:
        # Claude Code rewrites the rest of this file all the time.
        text = json.dumps([[vars(entry) for entry in entries], inputs], default=str)
    return UpstreamConfiguration(path, _digest(text), servers, tuple(sorted(ignored)))


def describe_ignored(keys: Iterable[str]) -> str:
    return f"These keys have no effect here: {', '.join(keys)}. The lease decides what may run."


class ConfigurationTrusted(Fact):
    """A version of the file that no mission could have written, or that the operator trusted."""

    kind: ClassVar[str] = "upstreams_trusted"
    digest: str


def read_trusted(journal: Journal, path: Path) -> UpstreamConfiguration:
    """Parse the file, but raise InputError if a mission could have written this version."""
    configuration = read_configuration(path)
    servers = dict(configuration.servers)
    with journal.writing() as writer:
        if reason := _why_untrusted(writer, path, configuration.digest):
            raise InputError(reason)
        for name, server in servers.items():
            file, digest = Path(server.env_file), server.env_digest
            if digest and (reason := _why_untrusted(writer, file, digest)):
                servers[name] = server.but(problem=reason)
    return replace(configuration, servers=servers)


def mark_trusted(journal: Journal, path: Path) -> UpstreamConfiguration:
    """Record that the operator trusts the current version of the file, and of each `envFile`."""
    configuration = read_configuration(path)
    env_files = {s.env_file: s.env_digest for s in configuration.servers.values() if s.env_digest}
    with journal.writing() as writer:
        for file, digest in {str(path): configuration.digest, **env_files}.items():
            writer.append("", Role.OPERATOR, ConfigurationTrusted(digest=digest), {"path": file})
    return configuration


def _why_untrusted(writer: Writer, path: Path, digest: str) -> str | None:
    """Return why this version of a file cannot be used, or else record that it is trusted."""
    fact = ConfigurationTrusted(digest=digest)
    if not any(entry.fact == fact for entry in writer.entries(kinds=[ConfigurationTrusted])):
        if mission := _mission_with_write_access(writer, path):
            return (
                f"{path} is not used: the mission {mission} could have written it, and it "
                "decides what programs run. Move it out of that mission's folders, or read it "
                "and run `librarian upstreams trust`."
            )
        writer.append("", Role.LIBRARIAN, fact, {"path": str(path)})
    return None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _parse_document(text: str, path: Path) -> Json:
    if not text.strip() or text.lstrip().startswith("```"):
        raise InputError(f"{path} is empty, or begins with ```. It should look like {_EXAMPLE}")
    return _table(parse_json(text, str(path), _EXAMPLE, defer_repeats=True))


def _table(value: object) -> Json:
    if isinstance(value, InputError):
        raise value
    return value if isinstance(value, dict) else {}


def _entries(document: Json, path: Path) -> list[_WrittenEntry]:
    """Return the file's own entries, followed by those of Claude Code's projects."""
    folder = path.parent.parent if path.parent.name in (".vscode", ".cursor") else path.parent
    tables = [
        table[key]
        for table in (document, _table(document.get("mcp")))
        for key in ("mcpServers", "servers")
        if isinstance(table.get(key), dict | InputError)
    ]
    if not tables and not isinstance(document.get("projects"), dict):
        raise InputError(f"{path} has no mcpServers object. It should look like {_EXAMPLE}")
    own = [_WrittenEntry(*pair, folder) for table in tables for pair in _table(table).items()]
    own = [entry for at, entry in enumerate(own) if entry not in own[:at]]
    of_projects = list(_project_entries(document))
    uses = Counter(entry.name for entry in own + of_projects)
    return own + [
        replace(entry, name=f"{entry.name}-{entry.folder.name}") if uses[entry.name] > 1 else entry
        for entry in of_projects
    ]


def _project_entries(document: Json) -> Iterator[_WrittenEntry]:
    for folder, project in _table(document.get("projects")).items():
        off = _table(project).get("disabledMcpServers")
        for name, value in _table(_table(project).get("mcpServers")).items():
            disabled = isinstance(off, list) and name in off
            yield _WrittenEntry(name, {"disabled": True} if disabled else value, Path(folder))


def _inputs(document: Json) -> dict[str, Json]:
    """Return VS Code's declarations of `${input:...}` values, by id."""
    declared = document.get("inputs") or _table(document.get("mcp")).get("inputs")
    items = declared if isinstance(declared, list) else []
    return {str(item.get("id")): item for item in items if isinstance(item, dict)}


def _parse_server(
    name: str, entry: _WrittenEntry, inputs: dict[str, Json], origin: str
) -> ServerEntry:
    if not _table(entry.value):
        raise InputError(f'{origin}: must be an object, with "command" or "url".')
    given = {k: v for k, v in _without_nulls(entry.value).items() if k not in _OWN_FIELDS}
    for table in ("env", "headers", "oauth"):
        if isinstance(given.get(table), dict):
            given[table] = _without_nulls(given[table])
    if isinstance(given.get("oauth"), bool):
        del given["oauth"]
    folder = entry.folder
    server = _expand_variables(
        validate(ServerEntry, given | {"name": name}, origin), folder, inputs
    )
    if server.off:
        return server
    if server.unset:
        names = ", ".join(f"${{{variable}}}" for variable in server.unset)
        return server.but(problem=f"Its entry needs {names}. {_how_to_set(server.unset)}")
    _check_location(server, folder, origin)
    if server.openapi and not _is_http_url(server.openapi):
        server = server.but(openapi=str(folder / os.path.expanduser(server.openapi)))
    if server.command and server.env_file:
        server = _with_env_file(server, folder / os.path.expanduser(server.env_file))
    return server.but(
        command=os.path.expanduser(server.command), cwd=str(folder / os.path.expanduser(server.cwd))
    )


def _check_location(server: ServerEntry, folder: Path, origin: str) -> None:
    paths = server.command + server.cwd + server.openapi + server.env_file + str(folder)
    if re.search("[\0\ud800-\udc7f\udd00-\udfff]", paths + (server.socket or "")):
        raise InputError(f"{origin}: a path contains an invalid character. Remove it.")
    if bool(server.command) == bool(server.url or server.openapi):
        raise InputError(f'{origin}: give either "command", or "url", or "openapi".')
    if server.url and not (_is_http_url(server.url) or (server.socket and not server.openapi)):
        raise InputError(f"{origin}: url must begin with http://, https:// or unix:///.")


def _without_nulls(table: object) -> Json:
    pairs = _table(table)
    if repeated := next((v for v in pairs.values() if isinstance(v, InputError)), None):
        raise repeated
    return {key: value for key, value in pairs.items() if value is not None}


def _with_env_file(server: ServerEntry, path: Path) -> ServerEntry:
    """Add the file's variables. Those in `env` take precedence."""
    server = server.but(env_file=str(path))
    try:
        text = read_text(path)
    except InputError as error:
        return server.but(problem=f'{error} Fix its "envFile".')
    lines = list(parse_stream(io.StringIO(text)))
    if wrong := next((line.original.line for line in lines if line.error), None):
        return server.but(problem=f"{path}, line {wrong}: write each variable as NAME=value.")
    found = {line.key: line.value for line in lines if line.key and line.value is not None}
    return server.but(env=found | server.env, env_digest=_digest(text))


def _input_variable(name: str) -> str:
    """Return the variable that stands for an input: INPUT_API_KEY for `input:api-key`."""
    return re.sub(r"\W", "_", name).upper()


def _how_to_set(unset: list[str]) -> str:
    names = [_input_variable(name) if name.startswith("input:") else name for name in unset]
    return f"Set {', '.join(names)} in the librarian's environment."


def _ignored_keys(entry: Json) -> set[str]:
    given = {key for key, value in entry.items() if value is not None}
    unused = {*_OWN_FIELDS, *(_REMOTE_FIELDS if entry.get("command") else _LOCAL_FIELDS)}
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


def _expand_variables(server: ServerEntry, folder: Path, inputs: dict[str, Json]) -> ServerEntry:
    known = {
        "workspaceFolder": str(folder),
        "workspaceFolderBasename": folder.name,
        "userHome": str(Path.home()),
        "pathSeparator": os.sep,
        "/": os.sep,
        **os.environ,
    }
    filled: dict[str, str | None] = {}
    passwords = []

    def value_of(found: re.Match[str]) -> str:
        name, default = found.groups()
        value = known.get(name)
        if name.startswith("input:"):
            declared = inputs.get(name.removeprefix("input:"), {})
            preset = declared.get("default")
            value = known.get(_input_variable(name), preset if isinstance(preset, str) else None)
            if value and declared.get("password"):
                passwords.append(value)
        filled[name] = value if default is None else value or default
        return filled[name] or ""

    def fill(text: str) -> str:
        return _VARIABLE.sub(value_of, text)

    return server.but(
        **{key: fill(getattr(server, key)).strip() for key in _TEXT_FIELDS},
        oauth=server.oauth.but(
            client_id=fill(server.oauth.client_id), client_secret=fill(server.oauth.client_secret)
        ),
        args=tuple(map(fill, server.args)),
        env={key: fill(value) for key, value in server.env.items()},
        headers={key: fill(value).strip() for key, value in server.headers.items()},
        filled=filled,
        passwords=tuple(passwords),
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
