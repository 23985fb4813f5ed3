"""The saved options, and the steps that bring Open WebUI's configuration in line with them.

Options are saved so that connecting the next mission needs only its name. Steps are returned as
values, so that a dry run can list them without applying them.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, ValidationError

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.files import write_atomically
from fractal_librarian.base.toml import read_text
from fractal_librarian.journal import Json, to_json
from fractal_librarian.lease.terms import Terms
from fractal_librarian.service.connect.open_webui.api import AdminApi
from fractal_librarian.service.connect.open_webui.filter import ID, Filter
from fractal_librarian.service.http.openapi import agent_document
from fractal_librarian.service.settings import Url, home

Address = Annotated[Url, AfterValidator(lambda url: url.rstrip("/"))]


_NAME = "Fractal Librarian"
_SERVERS = "/api/v1/configs/tool_servers"
_FUNCTIONS = "/api/v1/functions"
_FILTER = f"{_FUNCTIONS}/id/{ID}"


class InstallOptions(Terms):
    version: Literal[1] = 1
    url: Address
    key: Annotated[str, Field(pattern=r"^[!-~]+$", repr=False)]
    broker_url: Address
    mission: str = ""
    models: tuple[str, ...] = ()
    users: tuple[str, ...] = ()


def load_options(url: str | None) -> Json:
    """Return the saved options, unless `url` is another server, which must not get their key."""
    if not _path().exists():
        return {}
    try:
        last = InstallOptions.model_validate_json(read_text(_path()))
    except ValidationError as error:
        raise InputError(f"{_path()} is damaged. Delete it, and connect again.") from error
    return last.model_dump() if url is None or url.rstrip("/") == last.url else {}


def save_options(options: InstallOptions) -> None:
    write_atomically(_path(), options.model_dump_json(indent=2).encode())


def delete_options(options: InstallOptions) -> None:
    if load_options(options.url):
        _path().unlink()


@dataclass(frozen=True)
class InstallStep:
    what: str
    make: Callable[[], object]


def filter_source() -> str:
    return (files(__package__) / "filter.py").read_text(encoding="utf-8")


def connection(broker_url: str, token: str = "", users: Sequence[str] = ()) -> Json:
    grants = [{"principal_type": "user", "principal_id": u, "permission": "read"} for u in users]
    return {
        "type": "openapi",
        "url": broker_url,
        "path": "openapi.json",
        # Stored inline, because Open WebUI silently drops tools whose spec it cannot fetch.
        "spec_type": "json",
        "spec": to_json(agent_document()),
        "auth_type": "bearer",
        "key": token,
        "config": {"enable": True, "access_grants": grants},
        "info": {"id": ID, "name": _NAME, "description": "Discover, inspect and invoke."},
    }


def installed_token(admin: AdminApi) -> str:
    return next((server.get("key") or "" for server in _servers(admin) if _is_ours(server)), "")


def install_steps(admin: AdminApi, valves: Filter.Valves) -> Iterator[InstallStep]:
    servers, wanted = _servers(admin), connection(valves.broker_url, valves.token, valves.users)
    installed = next(filter(_is_ours, servers), None)
    if installed is None:
        yield InstallStep("Add the tool server", partial(_save, admin, [*servers, wanted]))
    elif installed | wanted != installed:
        # Keep the order, because a server without an id is identified by its position.
        updated = [installed | wanted if server is installed else server for server in servers]
        yield InstallStep("Update the tool server", partial(_save, admin, updated))

    function, source = _function(admin), filter_source()
    form = {"id": ID, "name": _NAME, "content": source, "meta": {"description": _NAME}}
    if not function:
        yield InstallStep("Add the Filter", partial(admin.post, f"{_FUNCTIONS}/create", form))
    elif admin.get(_FILTER)["content"] != source:
        yield InstallStep("Update the Filter", partial(admin.post, f"{_FILTER}/update", form))
    if not function or admin.get(f"{_FILTER}/valves") != valves.model_dump():
        update = partial(admin.post, f"{_FILTER}/valves/update", valves.model_dump())
        yield InstallStep("Set the Filter's valves", update)
    if not function.get("is_active"):
        yield InstallStep("Turn the Filter on", partial(admin.post, f"{_FILTER}/toggle"))
    if not function.get("is_global"):
        yield InstallStep("Make the Filter global", partial(admin.post, f"{_FILTER}/toggle/global"))


def removal_steps(admin: AdminApi) -> Iterator[InstallStep]:
    if _function(admin):
        yield InstallStep("Remove the Filter", partial(admin.send, "DELETE", f"{_FILTER}/delete"))
    servers = _servers(admin)
    if (others := [server for server in servers if not _is_ours(server)]) != servers:
        yield InstallStep("Remove the tool server", partial(_save, admin, others))


def _path() -> Path:
    return home() / "open-webui.json"


def _servers(admin: AdminApi) -> list[Json]:
    return list(admin.get(_SERVERS)["TOOL_SERVER_CONNECTIONS"])


def _save(admin: AdminApi, servers: list[Json]) -> None:
    admin.post(_SERVERS, {"TOOL_SERVER_CONNECTIONS": servers})


def _is_ours(server: Json) -> bool:
    return (server.get("info") or {}).get("id") == ID


def _function(admin: AdminApi) -> Json:
    return next((found for found in admin.get(f"{_FUNCTIONS}/") if found["id"] == ID), {})
