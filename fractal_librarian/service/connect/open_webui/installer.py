"""Asks Open WebUI itself whether the connection works, and which of its settings will hurt.

Connects and disconnects. Each looks first, and then changes only what differs.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from urllib.parse import quote, urlsplit

from fractal_librarian.base.toml import InputError, nearest
from fractal_librarian.client import PROMPT
from fractal_librarian.journal import Journal, Json, Role
from fractal_librarian.lease import operator_actions, tokens
from fractal_librarian.service.connect.open_webui import changes
from fractal_librarian.service.connect.open_webui.api import Admin, Refused
from fractal_librarian.service.connect.open_webui.changes import (
    Change,
    Choices,
    connection,
    forget,
    remember,
)
from fractal_librarian.service.connect.open_webui.filter import PROBE, Filter
from fractal_librarian.service.http.app import LOOPBACK_NAMES


def require_reach(admin: Admin, broker_url: str) -> None:
    try:
        admin.post("/api/v1/configs/tool_servers/verify", connection(broker_url))
    except Refused as error:
        raise ConnectionError(_out_of_reach(broker_url)) from error


def prove(admin: Admin, model: str) -> str:
    """Make a real call through a chat, which the Filter ends early. Gives the call's receipt."""
    chat = {
        "model": model,
        "messages": [{"role": "user", "content": "Say OK."}],
        "params": {"function_calling": "native"},
        PROBE: True,
    }
    try:
        admin.post("/api/chat/completions", chat)
        seen = "the Filter did not run"
    except Refused as ended:
        seen = ended.detail
    reply = json.loads(seen)[PROBE] if seen.startswith(f'{{"{PROBE}"') else None
    if isinstance(reply, dict) and reply.get("status") == "ok":
        return str(reply["receipt"])
    raise ConnectionError(
        f"Installed, but a test call through Open WebUI failed: {seen[:300]}\n"
        "Check that Open WebUI is up to date, and that the broker at --broker-url has this "
        "command's LIBRARIAN_HOME. Then connect again, or undo it with --remove."
    )


def setting_warnings(admin: Admin, models: list[Json]) -> Iterator[str]:
    if not models:
        yield "Open WebUI has no model, so no test call was made. Add one, and connect again."
    infos = {model["id"]: _stored(admin, model) for model in models}
    calling = ("params", "function_calling")
    if legacy := [model for model, info in infos.items() if _at(info, *calling) == "legacy"]:
        yield (
            f"Legacy function calling cannot chain calls in a turn ({', '.join(legacy)}). "
            "Set Function Calling to Native in the model's advanced parameters."
        )
    builtin = ("meta", "capabilities", "builtin_tools")
    if costly := [model for model, info in infos.items() if _at(info, *builtin) is not False]:
        yield (
            f"Built-in tools add thousands of tokens to each request ({', '.join(costly)}). "
            "Untick Builtin Tools in the model's capabilities."
        )
    if admin.get("/api/v1/chats/config").get("ENABLE_TOOL_SEARCH"):
        yield (
            "Tool Search is on. The Filter keeps the three tools loaded, but a small model may "
            "confuse search_tools with discover. Turn it off, or always load discover, inspect "
            "and invoke."
        )


def _stored(admin: Admin, model: Json) -> Json:
    """A model's own settings. The list of models leaves its parameters out."""
    if not model.get("info"):
        return {}
    try:
        return dict(admin.get(f"/api/v1/models/model?id={quote(model['id'], safe='')}"))
    except Refused:
        return dict(model["info"])


def _at(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _out_of_reach(broker_url: str) -> str:
    parts = urlsplit(broker_url)
    local = parts.hostname in LOOPBACK_NAMES
    name = "host.docker.internal" if local else parts.hostname
    port = parts.port or 8420
    url = f"http://{name}:{port}" if local else broker_url
    return (
        f"Open WebUI cannot reach the broker at {broker_url}. Nothing was changed.\n"
        "Is `librarian serve` running? If Open WebUI is in Docker or on another machine, run:\n"
        f"  librarian serve --host 0.0.0.0 --port {port} --allow-host {name}\n"
        f"  librarian connect open-webui --broker-url {url} ...\n"
        "On Linux, a container also needs --add-host host.docker.internal:host-gateway."
    )


_LABEL = "open-webui "


@dataclass(frozen=True)
class Outcome:
    changes: tuple[str, ...]
    mission: str | None = None
    users: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    receipt: str | None = None
    """Of the test call."""


def connect(journal: Journal, choices: Choices, *, dry_run: bool) -> Outcome:
    admin = Admin(choices.url, choices.key)
    held = changes.held_token(admin)
    with journal.reading() as reader:
        mission, bearer = (
            operator_actions.unended(reader, choices.mission),
            tokens.bearer_of(reader, held),
        )
    users, models = _users(admin, choices.users), _models(admin, choices.models)
    require_reach(admin, choices.broker_url)
    warnings = tuple(setting_warnings(admin, models))

    token, done = held, []
    if bearer is None or bearer.mission != mission.id:
        label = _LABEL + choices.url
        token = (
            "" if dry_run else operator_actions.issue_token(journal, Role.AGENT, mission.id, label)
        )
        done.append(f"Make a token for {mission.id}")
    valves = Filter.Valves(
        broker_url=choices.broker_url,
        token=token,
        prompt=PROMPT,
        users=list(users.values()),
        models=list(choices.models),
    )
    steps = [*changes.to_install(admin, valves), *_withdrawals(journal, admin, held, keep=token)]
    done += _take(steps, dry_run)
    receipt = None
    if not dry_run:
        remember(choices)
        receipt = prove(admin, models[0]["id"]) if models else None
    return Outcome(tuple(done), mission.id, tuple(users), choices.models, warnings, receipt)


def disconnect(journal: Journal, choices: Choices, *, dry_run: bool) -> Outcome:
    admin = Admin(choices.url, choices.key)
    held = changes.held_token(admin)
    done = _take([*_withdrawals(journal, admin, held), *changes.to_remove(admin)], dry_run)
    if not dry_run:
        forget(choices)
    return Outcome(tuple(done))


def _take(steps: list[Change], dry_run: bool) -> list[str]:
    for step in () if dry_run else steps:
        step.make()
    return [step.what for step in steps]


def _withdrawals(journal: Journal, admin: Admin, held: str, keep: str = "") -> Iterator[Change]:
    """Tokens made for this Open WebUI, by a run that was cut off too. Never one made by hand."""
    with journal.reading() as reader:
        bearers = reader.rows(tokens.TOKENS).values()
        in_use, kept = tokens.bearer_of(reader, held), tokens.bearer_of(reader, keep)
    for bearer in bearers:
        here = bearer == in_use or bearer.label == _LABEL + admin.url
        if here and bearer.label.startswith(_LABEL) and bearer != kept:
            withdraw = partial(operator_actions.withdraw_token, journal, bearer.id)
            yield Change(f"Withdraw token {bearer.id} of {bearer.mission}", withdraw)


def _users(admin: Admin, emails: tuple[str, ...]) -> dict[str, str]:
    """Ids by email: the key's owner, and those named."""
    found = {}
    try:
        owner = admin.get("/api/v1/users/user/status")
        found[owner["email"]] = owner["id"]
    except Refused as error:  # user statuses are turned off
        if not emails:
            message = "Open WebUI does not say whose key this is. Give your email with --user."
            raise InputError(message) from error
    for email in map(str.lower, emails):
        matches = admin.get(f"/api/v1/users/?query={quote(email)}")["users"]
        ids = {user["email"].lower(): user["id"] for user in matches}
        if email not in ids:
            raise InputError(f"Open WebUI has no user {email!r}. Give --user an account's email.")
        found[email] = ids[email]
    return found


def _models(admin: Admin, names: tuple[str, ...]) -> list[Json]:
    known = {m["id"]: m for m in admin.get("/api/models")["data"] if not m.get("arena")}
    for name in names:
        if name not in known:
            raise InputError(f"Open WebUI has no model {name!r}. {nearest(name, list(known))}")
    return [known[name] for name in names or known]
