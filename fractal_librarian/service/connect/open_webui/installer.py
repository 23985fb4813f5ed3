"""Connects and disconnects Open WebUI, tests the connection, and warns about harmful settings.

Both actions read the current configuration first, and change only what differs.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from urllib.parse import quote, urlsplit

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.text import nearest
from fractal_librarian.client import PROMPT
from fractal_librarian.journal import Journal, Json, Role
from fractal_librarian.lease import operator_actions, tokens
from fractal_librarian.service.connect.open_webui import changes
from fractal_librarian.service.connect.open_webui.api import AdminApi, OpenWebUiError
from fractal_librarian.service.connect.open_webui.changes import (
    InstallOptions,
    InstallStep,
    connection,
    delete_options,
    save_options,
)
from fractal_librarian.service.connect.open_webui.filter import PROBE, Filter
from fractal_librarian.service.http.guard import LOOPBACK_NAMES

_LABEL = "open-webui "


def check_reachable(admin: AdminApi, broker_url: str) -> None:
    try:
        admin.post("/api/v1/configs/tool_servers/verify", connection(broker_url))
    except OpenWebUiError as error:
        raise ConnectionError(_unreachable_message(broker_url)) from error


def make_test_call(admin: AdminApi, model: str) -> str:
    """Make a real call through a chat, which the Filter ends early. Return its receipt."""
    chat = {
        "model": model,
        "messages": [{"role": "user", "content": "Say OK."}],
        "params": {"function_calling": "native"},
        PROBE: True,
    }
    try:
        admin.post("/api/chat/completions", chat)
        seen = "the Filter did not run"
    except OpenWebUiError as ended:
        seen = ended.detail
    reply = json.loads(seen)[PROBE] if seen.startswith(f'{{"{PROBE}"') else None
    if isinstance(reply, dict) and reply.get("status") == "ok":
        return str(reply["receipt"])
    raise ConnectionError(
        f"Installed, but a test call through Open WebUI failed: {seen[:300]}\n"
        "Check that Open WebUI is up to date, and that the broker at --broker-url has this "
        "command's LIBRARIAN_HOME. Then connect again, or undo it with --remove."
    )


def setting_warnings(admin: AdminApi, models: list[Json]) -> Iterator[str]:
    if not models:
        yield "Open WebUI has no model, so no test call was made. Add one, and connect again."
    infos = {model["id"]: _model_settings(admin, model) for model in models}
    calling = ("params", "function_calling")
    if legacy := [model for model, info in infos.items() if _nested(info, *calling) == "legacy"]:
        yield (
            f"Legacy function calling cannot chain calls in a turn ({', '.join(legacy)}). "
            "Set Function Calling to Native in the model's advanced parameters."
        )
    builtin = ("meta", "capabilities", "builtin_tools")
    if costly := [model for model, info in infos.items() if _nested(info, *builtin) is not False]:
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


@dataclass(frozen=True)
class InstallResult:
    changes: tuple[str, ...]
    mission: str | None = None
    users: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    receipt: str | None = None
    """The receipt of the test call."""


def connect(journal: Journal, options: InstallOptions, *, dry_run: bool) -> InstallResult:
    admin = AdminApi(options.url, options.key)
    installed = changes.installed_token(admin)
    with journal.reading() as reader:
        mission, bearer = (
            operator_actions.find_open(reader, options.mission),
            tokens.bearer_of(reader, installed),
        )
    users, models = _users(admin, options.users), _models(admin, options.models)
    check_reachable(admin, options.broker_url)
    warnings = tuple(setting_warnings(admin, models))

    token, done = installed, []
    if bearer is None or bearer.mission != mission.id:
        label = _LABEL + options.url
        token = (
            "" if dry_run else operator_actions.issue_token(journal, Role.AGENT, mission.id, label)
        )
        done.append(f"Make a token for {mission.id}")
    valves = Filter.Valves(
        broker_url=options.broker_url,
        token=token,
        prompt=PROMPT,
        users=list(users.values()),
        models=list(options.models),
    )
    steps = [
        *changes.install_steps(admin, valves),
        *_revocation_steps(journal, admin, installed, keep=token),
    ]
    done += _apply(steps, dry_run)
    receipt = None
    if not dry_run:
        save_options(options)
        receipt = make_test_call(admin, models[0]["id"]) if models else None
    return InstallResult(tuple(done), mission.id, tuple(users), options.models, warnings, receipt)


def disconnect(journal: Journal, options: InstallOptions, *, dry_run: bool) -> InstallResult:
    admin = AdminApi(options.url, options.key)
    installed = changes.installed_token(admin)
    done = _apply(
        [*_revocation_steps(journal, admin, installed), *changes.removal_steps(admin)], dry_run
    )
    if not dry_run:
        delete_options(options)
    return InstallResult(tuple(done))


def _model_settings(admin: AdminApi, model: Json) -> Json:
    """Fetch a model's settings. The model list omits its parameters."""
    if not model.get("info"):
        return {}
    try:
        return dict(admin.get(f"/api/v1/models/model?id={quote(model['id'], safe='')}"))
    except OpenWebUiError:
        return dict(model["info"])


def _nested(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _unreachable_message(broker_url: str) -> str:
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


def _apply(steps: list[InstallStep], dry_run: bool) -> list[str]:
    for step in () if dry_run else steps:
        step.make()
    return [step.what for step in steps]


def _revocation_steps(
    journal: Journal, admin: AdminApi, installed: str, keep: str = ""
) -> Iterator[InstallStep]:
    """Revoke the tokens created for this Open WebUI, including those of interrupted runs.

    Tokens that were created by hand are never revoked.
    """
    with journal.reading() as reader:
        bearers = reader.rows(tokens.TOKENS).values()
        in_use, kept = tokens.bearer_of(reader, installed), tokens.bearer_of(reader, keep)
    for bearer in bearers:
        here = bearer == in_use or bearer.label == _LABEL + admin.url
        if here and bearer.label.startswith(_LABEL) and bearer != kept:
            withdraw = partial(operator_actions.revoke_token, journal, bearer.id)
            yield InstallStep(f"Withdraw token {bearer.id} of {bearer.mission}", withdraw)


def _users(admin: AdminApi, emails: tuple[str, ...]) -> dict[str, str]:
    """Return a map from email to user id, for the key's owner and the given emails."""
    found = {}
    try:
        owner = admin.get("/api/v1/users/user/status")
        found[owner["email"]] = owner["id"]
    except OpenWebUiError as error:  # user statuses are turned off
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


def _models(admin: AdminApi, names: tuple[str, ...]) -> list[Json]:
    known = {m["id"]: m for m in admin.get("/api/models")["data"] if not m.get("arena")}
    for name in names:
        if name not in known:
            raise InputError(f"Open WebUI has no model {name!r}. {nearest(name, list(known))}")
    return [known[name] for name in names or known]
