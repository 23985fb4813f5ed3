"""Reads the `mcpServers` file that people already have for their other MCP clients.

Decides which values in a server's entry are secrets.

The entry is read as names with values: variables, headers, flags, and the pairs inside those, as
in `-e NAME=VALUE`, a URL's query, a connection string or JSON. One rule then holds for all of them.
A value is a secret if its name says so, or if it looks randomly generated and its name does not say
that it is something else. The password in a URL is always one, and a path never is.

Whoever writes the configuration starts programs, so a mission's hand in it is not obeyed.
"""

import base64
import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise
from pathlib import Path
from typing import Annotated, ClassVar
from urllib.parse import quote, quote_plus, unquote, urlsplit

from pydantic import AliasChoices, BeforeValidator, Field

from fractal_librarian.base.toml import InputError, parse_json, read_text, validate
from fractal_librarian.journal import Fact, Journal, Json, Reader, Role, Value
from fractal_librarian.lease.decision import within
from fractal_librarian.lease.facts import Amended, Granted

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


# These three match a name as `_words` writes it.
_SECRET_NAME = re.compile(
    r"(?:key|token|secret|password|passwd|passphrase|passcode|credential|cookie)s?\b"
    r"|\b(?:pass|pwd?|pat|auth|authorization|bearer|creds?|jwt|sig|signature|session id)\b"
)
_SETTING_NAME = re.compile(
    r"\b(?:file|path|dir|url|uri|endpoint|host|domain|region|name|user|username|email|type|mode"
    r"|method|provider|scheme|scopes?|prefix|limit|ttl|timeout|version|model|commit)$"
    r"|\b(?:project|space|primary|partition|sort|public) key$|^(?:no|max) "
)
_IDENTIFIER_NAME = re.compile(r"\bids?$")

_FLAG = re.compile(r"--?[\w.-]+")
_LOGIN = re.compile(
    r"""( (?<=://) [^/\s]*
        | (?<=://) [\w.-]*+ : (?!\d+/) \S{,200}  # a password with a slash that was not escaped
        | ^ [\w.-]++ : \S{,200} (?=@tcp\()       # as Go's MySQL driver takes it
        ) @""",
    re.VERBOSE,
)
_ADDRESS = re.compile(r"://[^\s?#;\"']*")
_ASSIGNMENT = re.compile(r"([\w.-]+)(?:=|: *)(.+)", re.DOTALL)
_PAIR = re.compile(
    r"""(?<![\w./-]) (?: (--[\w.-]++) [ ]++ (?!-) | ([\w.-]++) ["']? [ ]*+ [=:] [ ]*+ )
        (?: "([^"]*+)" | '([^']*+)'
          | ((?:(?:bearer|basic|token)[ ])? [^\s"';&,={][^\s"';&,]*+) )""",
    re.VERBOSE | re.IGNORECASE,
)
_SCHEME = re.compile(r"(?:bearer|basic|token|apikey) +", re.IGNORECASE)
_WORD = re.compile(r"[\w+/=.~-]{16,}")
_CHANGE = re.compile(r"[a-z](?=[A-Z\d])|[A-Z](?=\d)|\d(?=[A-Za-z])")
_PATH = re.compile(r"(?:~|\.{0,2})/.*[/.]")
_DEEPEST = 4


def secrets_of(server: Server) -> set[str]:
    """Each in the spellings in which a server might echo it."""
    found = {secret for name, value in _named_values(server) for secret in _find(name, value)}
    return {spelling for secret in found for spelling in _spellings(secret)} - {""}


def _named_values(server: Server) -> Iterator[tuple[str, str]]:
    yield from (*server.env.items(), *server.headers.items())
    yield from ((name, value or "") for name, value in server.filled.items())
    yield from (("", text) for text in (server.command, server.url, server.openapi))
    for before, argument in pairwise(("", *server.args)):
        follows_flag = _FLAG.fullmatch(before) and not argument.startswith("--")
        yield before if follows_flag else "", argument


def _find(name: str, value: str, depth: int = 0) -> Iterator[str]:
    value, words = value.strip(), _words(name)
    if depth > _DEEPEST or (os.path.isabs(value) and os.path.exists(value)):
        return
    if _names_a_secret(words) or value.lower().startswith("bearer "):
        if _PATH.match(value) and not _looks_generated(value):
            return
        yield value[scheme.end() :] if (scheme := _SCHEME.match(value)) else value
        if "cookie" in words:
            yield from re.findall(r"=([^;\s]+)", value)
    if name in ("-u", "--user"):
        yield value.partition(":")[2]
    # A password may hold the characters that end a value inside a longer text.
    if (whole := _ASSIGNMENT.fullmatch(value)) and _names_a_secret(_words(whole[1])):
        yield from _find(whole[1], whole[2], depth + 1)
    yield from _in_urls(value)
    rest = _ADDRESS.sub(";", _LOGIN.sub("", value))
    for flag, key, *quoted_or_bare in _PAIR.findall(rest):
        yield from _find(flag or key, "".join(quoted_or_bare), depth + 1)
    if not (_SETTING_NAME.search(words) or _IDENTIFIER_NAME.search(words)):
        unnamed = _WORD.findall(_PAIR.sub(r"\2 ", rest))
        yield from (word for word in unnamed if _looks_generated(word) and not _PATH.match(word))


def _in_urls(text: str) -> Iterator[str]:
    for login in _LOGIN.findall(text):
        user, _, password = login.partition(":")
        if _looks_generated(user):
            yield user
        if password or _looks_generated(user):
            basic = base64.b64encode(unquote(login).encode(errors="replace")).decode()
            yield from (login, password, basic)
    for address in _ADDRESS.findall(text):
        yield from filter(_looks_generated, address.split("/")[3:])


def _words(name: str) -> str:
    """`X-Api-Key`, `--x-api-key` and `xApiKey` all give "x api key"."""
    return " ".join(re.findall("[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()


def _names_a_secret(words: str) -> bool:
    return bool(_SECRET_NAME.search(words)) and not _SETTING_NAME.search(words)


def _looks_generated(text: str) -> bool:
    """Random text often changes between letters, capitals and digits. Names seldom do."""
    changes_needed = 5 if re.search(r"\d", text) else 8
    return len(text) >= 16 and len(_CHANGE.findall(text)) >= changes_needed


def _spellings(secret: str) -> tuple[str, ...]:
    raw = secret.encode(errors="replace")
    return secret, unquote(secret), quote(raw), quote(raw, safe=""), quote_plus(raw)


class Trusted(Fact):
    """A configuration's text, seen before any mission could write it or vouched for since."""

    kind: ClassVar[str] = "upstreams_trusted"
    digest: str


def read_trusted(journal: Journal, path: Path) -> Configuration:
    configuration = read_configuration(path)
    fact = Trusted(digest=configuration.digest)
    with journal.writing() as writer:
        if not any(entry.fact == fact for entry in writer.entries(kinds=[Trusted])):
            if mission := _able_to_write(writer, path):
                raise InputError(
                    f"{path} is not used: the mission {mission} could have written it, and it "
                    "starts programs. Move it out of that mission's folders, or read it and run "
                    "`librarian upstreams trust`."
                )
            writer.append("", Role.LIBRARIAN, fact, {"path": str(path)})
    return configuration


def vouch_for(journal: Journal, path: Path) -> Configuration:
    configuration = read_configuration(path)
    with journal.writing() as writer:
        writer.append("", Role.OPERATOR, Trusted(digest=configuration.digest), {"path": str(path)})
    return configuration


def _able_to_write(reader: Reader, path: Path) -> str | None:
    """Missions that have ended count too, since what they wrote outlasts them."""
    # A link on the way can be swapped by whoever may write the folder that holds it.
    places = [os.path.realpath(place) for place in (path, *path.parents)]
    for entry in reader.entries(kinds=[Granted, Amended]):
        assert isinstance(entry.fact, Granted | Amended)
        roots = entry.fact.lease.workspaces + entry.fact.lease.destinations
        private = os.path.realpath(path.parent) in getattr(entry.fact, "private", ())
        if not private and any(within(place, root) for place in places for root in roots):
            return entry.mission
    return None
