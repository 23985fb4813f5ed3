"""This machine's settings: `settings.toml` in the state folder, overridden by the environment.

The file is in the state folder because no lease can reach it.
"""

import os
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from fractal_librarian.base.toml import parse_toml, read_text, validate
from fractal_librarian.broker.search.model_files import DEFAULT_MODEL
from fractal_librarian.journal import Json
from fractal_librarian.lease.argument_rules import with_defaults
from fractal_librarian.lease.terms import Binding, Duration, Lease, StatedEffect, Terms
from fractal_librarian.service.state_folder import state_folder
from fractal_librarian.workspace.store import SnapshotLimits

WebhookEvent = Literal["stop", "approval", "question", "job", "ended", "not_started"]


def _validate_url(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("must be a URL that begins with http:// or https://")
    if parts.port == 0:  # Reading it raises a ValueError for any other bad port.
        raise ValueError("its port may not be 0")
    return text


def _split_list(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


Url = Annotated[str, AfterValidator(_validate_url)]


class ServerSettings(Terms):
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8420
    allow_hosts: Annotated[tuple[str, ...], BeforeValidator(_split_list)] = ()


class WebhookSettings(Terms):
    url: Url | None = None
    secret: str | None = None
    events: Annotated[tuple[WebhookEvent, ...], BeforeValidator(_split_list)] = (
        "stop",
        "approval",
        "question",
        "job",
        "ended",
        "not_started",
    )


class SearchSettings(Terms):
    model: Annotated[str, Field(min_length=1)] = DEFAULT_MODEL
    """A name on the hub, the full path of a folder, or "none"."""


class UpstreamSettings(Terms):
    mcp_config: Path | None = None
    """A relative path starts at the state folder."""
    start_timeout: Duration = "60s"
    call_timeout: Duration = "10m"
    idle_time: Duration = "10m"
    max_connections: Annotated[int, Field(ge=1)] = 16


class MentorSettings(Terms):
    """A model that answers agents' questions. Its API key comes from the environment only."""

    url: Url | None = None
    model: str | None = None
    timeout: Duration = "2m"

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if bool(self.url) != bool(self.model):
            raise ValueError("needs both url and model")
        return self


class LogSettings(Terms):
    format: Literal["text", "json"] = "text"
    level: Literal["debug", "info", "warning", "error"] = "info"


class Settings(Terms):
    version: Literal[1] = 1
    server: ServerSettings = ServerSettings()
    log: LogSettings = LogSettings()
    webhook: WebhookSettings = WebhookSettings()
    upstreams: UpstreamSettings = UpstreamSettings()
    search: SearchSettings = SearchSettings()
    snapshots: SnapshotLimits = SnapshotLimits()
    mentor: MentorSettings = MentorSettings()
    bind: dict[str, dict[str, Binding]] = Field(default_factory=dict)
    effects: dict[str, StatedEffect] = Field(default_factory=dict)


def home() -> Path:
    return Path(state_folder())


def read_settings(folder: Path | None = None) -> Settings:
    """Read the settings. `LIBRARIAN_<TABLE>_<KEY>` overrides a key, as in LIBRARIAN_SERVER_PORT."""
    path = (folder or home()) / "settings.toml"
    text = read_text(path) if path.exists() else ""
    data = parse_toml(text, str(path))
    settings = validate(Settings, data, str(path), text)
    if overrides := _from_environment(settings):
        merged = {table: data.get(table, {}) | keys for table, keys in overrides.items()}
        return validate(Settings, data | merged, "A LIBRARIAN_ variable in the environment")
    return settings


def with_settings(lease: Lease, folder: Path | None = None) -> Lease:
    """Add this machine's bindings and effects to a lease. The lease's own take precedence."""
    settings = read_settings(folder)
    return with_defaults(lease, settings.bind, settings.effects)


def url_at(host: str, port: int) -> str:
    """Return the URL at which this machine reaches a server listening on that address."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _from_environment(settings: Settings) -> Json:
    found: Json = {}
    for table, section in settings:
        for key in type(section).model_fields if isinstance(section, Terms) else ():
            if value := os.environ.get(f"LIBRARIAN_{table}_{key}".upper()):
                found.setdefault(table, {})[key] = value
    return found
