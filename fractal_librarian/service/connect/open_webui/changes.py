"""What the operator chose, remembered so that the next mission needs only its name.

The difference between what Open WebUI holds and what it should, as steps to show or take.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, ValidationError

from fractal_librarian.base.files import write_whole
from fractal_librarian.base.toml import InputError, read_text
from fractal_librarian.journal import Json, to_json
from fractal_librarian.lease.terms import Terms
from fractal_librarian.service.connect.open_webui.api import Admin
from fractal_librarian.service.connect.open_webui.filter import ID, Filter
from fractal_librarian.service.http.openapi import agent_document
from fractal_librarian.service.settings import Url, home

Address = Annotated[Url, AfterValidator(lambda url: url.rstrip("/"))]


class Choices(Terms):
    version: Literal[1] = 1
    url: Address
    key: Annotated[str, Field(pattern=r"^[!-~]+$", repr=False)]
    broker_url: Address
    mission: str = ""
    models: tuple[str, ...] = ()
    users: tuple[str, ...] = ()


def recall(url: str | None) -> Json:
    """The last choices, unless `url` is another Open WebUI, which must never see their key."""
    if not _path().exists():
        return {}
    try:
        last = Choices.model_validate_json(read_text(_path()))
    except ValidationError as error:
        raise InputError(f"{_path()} is damaged. Delete it, and connect again.") from error
    return last.model_dump() if url is None or url.rstrip("/") == last.url else {}


def remember(choices: Choices) -> None:
    write_whole(_path(), choices.model_dump_json(indent=2).encode())


def forget(choices: Choices) -> None:
    if recall(choices.url):
        _path().unlink()


def _path() -> Path:
    return home() / "open-webui.json"


_NAME = "Fractal Librarian"
_SERVERS = "/api/v1/configs/tool_servers"
_FUNCTIONS = "/api/v1/functions"
_FILTER = f"{_FUNCTIONS}/id/{ID}"


@dataclass(frozen=True)
class Change:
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
        # Held by Open WebUI, which silently drops the tools when it cannot fetch their spec.
        "spec_type": "json",
        "spec": to_json(agent_document()),
        "auth_type": "bearer",
        "key": token,
        "config": {"enable": True, "access_grants": grants},
        "info": {"id": ID, "name": _NAME, "description": "Discover, inspect and invoke."},
    }


def held_token(admin: Admin) -> str:
    return next((server.get("key") or "" for server in _servers(admin) if _is_ours(server)), "")


def to_install(admin: Admin, valves: Filter.Valves) -> Iterator[Change]:
    servers, wanted = _servers(admin), connection(valves.broker_url, valves.token, valves.users)
    held = next(filter(_is_ours, servers), None)
    if held is None:
        yield Change("Add the tool server", partial(_save, admin, [*servers, wanted]))
    elif held | wanted != held:
        # In place, since a server with no id is known by its position.
        updated = [held | wanted if server is held else server for server in servers]
        yield Change("Update the tool server", partial(_save, admin, updated))

    function, source = _function(admin), filter_source()
    form = {"id": ID, "name": _NAME, "content": source, "meta": {"description": _NAME}}
    if not function:
        yield Change("Add the Filter", partial(admin.post, f"{_FUNCTIONS}/create", form))
    elif admin.get(_FILTER)["content"] != source:
        yield Change("Update the Filter", partial(admin.post, f"{_FILTER}/update", form))
    if not function or admin.get(f"{_FILTER}/valves") != valves.model_dump():
        update = partial(admin.post, f"{_FILTER}/valves/update", valves.model_dump())
        yield Change("Set the Filter's valves", update)
    if not function.get("is_active"):
        yield Change("Turn the Filter on", partial(admin.post, f"{_FILTER}/toggle"))
    if not function.get("is_global"):
        yield Change("Make the Filter global", partial(admin.post, f"{_FILTER}/toggle/global"))


def to_remove(admin: Admin) -> Iterator[Change]:
    if _function(admin):
        yield Change("Remove the Filter", partial(admin.send, "DELETE", f"{_FILTER}/delete"))
    servers = _servers(admin)
    if (others := [server for server in servers if not _is_ours(server)]) != servers:
        yield Change("Remove the tool server", partial(_save, admin, others))


def _servers(admin: Admin) -> list[Json]:
    return list(admin.get(_SERVERS)["TOOL_SERVER_CONNECTIONS"])


def _save(admin: Admin, servers: list[Json]) -> None:
    admin.post(_SERVERS, {"TOOL_SERVER_CONNECTIONS": servers})


def _is_ours(server: Json) -> bool:
    return (server.get("info") or {}).get("id") == ID


def _function(admin: Admin) -> Json:
    return next((found for found in admin.get(f"{_FUNCTIONS}/") if found["id"] == ID), {})
