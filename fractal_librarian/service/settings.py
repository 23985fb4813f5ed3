"""The machine's settings: `settings.toml` in the state folder, then the environment.

The file stands there because no lease reaches that folder.
"""

import os
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from platformdirs import user_data_path
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from fractal_librarian.base.toml import parse_toml, read_text, validate
from fractal_librarian.broker.search.model_files import DEFAULT_MODEL
from fractal_librarian.journal import Json
from fractal_librarian.lease.argument_rules import with_defaults
from fractal_librarian.lease.terms import Binding, Duration, Lease, StatedEffect, Terms


def _web_address(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("must be a URL that begins with http:// or https://")
    if parts.port == 0:  # Reading it raises a ValueError for any other bad port.
        raise ValueError("its port may not be 0")
    return text


def _words(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


Url = Annotated[str, AfterValidator(_web_address)]
Event = Literal["stop", "approval", "question", "job"]


class Server(Terms):
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8420
    allow_hosts: Annotated[tuple[str, ...], BeforeValidator(_words)] = ()


class Webhook(Terms):
    url: Url | None = None
    secret: str | None = None
    events: Annotated[tuple[Event, ...], BeforeValidator(_words)] = (
        "stop",
        "approval",
        "question",
        "job",
    )


class Search(Terms):
    model: Annotated[str, Field(min_length=1)] = DEFAULT_MODEL
    """A name on the hub, the full path of a folder, or "none"."""


class Upstreams(Terms):
    mcp_config: Path | None = None
    """A relative path starts at the state folder."""
    start_timeout: Duration = "60s"
    call_timeout: Duration = "10m"
    idle_time: Duration = "10m"
    max_connections: Annotated[int, Field(ge=1)] = 16


class Mentor(Terms):
    """A model that answers agents' questions. Its key is never in the file."""

    url: Url | None = None
    model: str | None = None
    timeout: Duration = "2m"

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if bool(self.url) != bool(self.model):
            raise ValueError("needs both url and model")
        return self


class Log(Terms):
    format: Literal["text", "json"] = "text"
    level: Literal["debug", "info", "warning", "error"] = "info"


class Settings(Terms):
    version: Literal[1] = 1
    server: Server = Server()
    log: Log = Log()
    webhook: Webhook = Webhook()
    upstreams: Upstreams = Upstreams()
    search: Search = Search()
    mentor: Mentor = Mentor()
    bind: dict[str, dict[str, Binding]] = Field(default_factory=dict)
    effects: dict[str, StatedEffect] = Field(default_factory=dict)


def home() -> Path:
    chosen = os.environ.get("LIBRARIAN_HOME")
    return (Path(chosen).expanduser() if chosen else user_data_path("fractal-librarian")).resolve()


def read_settings(folder: Path | None = None) -> Settings:
    """`LIBRARIAN_SERVER_PORT` overrides `port` under `[server]`, and so for every table."""
    path = (folder or home()) / "settings.toml"
    text = read_text(path) if path.exists() else ""
    data = parse_toml(text, str(path))
    settings = validate(Settings, data, str(path), text)
    if overrides := _from_environment(settings):
        merged = {table: data.get(table, {}) | keys for table, keys in overrides.items()}
        return validate(Settings, data | merged, "A LIBRARIAN_ variable in the environment")
    return settings


def with_settings(lease: Lease, folder: Path | None = None) -> Lease:
    """The lease as it is to be granted: with this machine's bindings and effects, its own first."""
    settings = read_settings(folder)
    return with_defaults(lease, settings.bind, settings.effects)


def _from_environment(settings: Settings) -> Json:
    found: Json = {}
    for table, section in settings:
        for key in type(section).model_fields if isinstance(section, Terms) else ():
            if value := os.environ.get(f"LIBRARIAN_{table}_{key}".upper()):
                found.setdefault(table, {})[key] = value
    return found
