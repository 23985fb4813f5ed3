"""Signing in, against the SDK's own authorisation server."""

import re
import secrets
import socket
import stat
import threading
import time
import webbrowser

import httpx2
import pytest
import uvicorn
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken

from fractal_librarian.service.http.server import listen, url_of
from tests.rig import eventually
from tests.upstreams.stage import Stage


class Accounts:
    """An authorisation server's records. Its user agrees at once, unless `refusing` is set."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.refusing = False
        self.refreshes = 0

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        back = str(params.redirect_uri)
        if self.refusing:
            return construct_redirect_uri(back, error="access_denied", state=params.state)
        code = secrets.token_hex(16)
        given = params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = AuthorizationCode(
            code=code, scopes=[], expires_at=time.time() + 60, client_id=client.client_id, **given
        )
        return construct_redirect_uri(back, code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def exchange_authorization_code(self, client, code):
        return self.issue(client)

    async def load_refresh_token(self, client, token):
        return self.refresh.pop(token, None)

    async def exchange_refresh_token(self, client, token, scopes):
        self.refreshes += 1
        return self.issue(client)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.access.clear()
        self.refresh.clear()

    def issue(self, client):
        access, refresh = secrets.token_hex(16), secrets.token_hex(16)
        about = {"client_id": client.client_id, "scopes": []}
        self.access[access] = AccessToken(token=access, **about)
        self.refresh[refresh] = RefreshToken(token=refresh, **about)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


@pytest.fixture
def accounts():
    return Accounts()


@pytest.fixture
def hosted(rig, accounts, monkeypatch):
    """Return a function that serves a protected server, and gives a stage configured for it."""
    monkeypatch.setattr(webbrowser, "open", lambda url: httpx2.get(url, follow_redirects=True))
    listener, running = listen("127.0.0.1", 0), []
    url = url_of(listener)

    def start(path="/mcp", *, registering=True):
        settings = AuthSettings(
            issuer_url=url,
            resource_server_url=url + path,
            client_registration_options=ClientRegistrationOptions(enabled=registering),
            revocation_options=RevocationOptions(enabled=True),
            validate_token_resource=False,
        )
        server = MCPServer("wiki", auth_server_provider=accounts, auth=settings, log_level="ERROR")

        @server.tool()
        def whoami() -> str:
            return f"You hold {get_access_token().token}"

        app = server.sse_app() if path == "/sse" else server.streamable_http_app()
        web = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        thread = threading.Thread(target=web.run, args=([listener],), daemon=True)
        thread.start()
        running.append((web, thread))
        eventually(lambda: web.started)
        stage = Stage(rig)
        stage.url = url
        stage.configure(wiki={"url": url + path})
        return stage

    yield start
    for web, thread in running:
        web.should_exit = True
        thread.join()


@pytest.mark.parametrize("path", ["/mcp", "/sse"])
def test_a_login_is_used_refreshed_kept_private_and_ended(hosted, accounts, librarian, path):
    stage = hosted(path)
    with stage.serving():
        agent = stage.agent()
        assert "upstreams login wiki" in agent.invoke("wiki.whoami").error["message"]
        assert not accounts.clients
        assert librarian("upstreams", "login", "wiki", "--json").json["tools"]
        eventually(lambda: stage.offers("wiki.whoami"))
        assert agent.invoke("wiki.whoami").result == {"result": "You hold [secret]"}
        accounts.access.clear()
        assert agent.invoke("wiki.whoami").result == {"result": "You hold [secret]"}
        assert accounts.refreshes == 1
        (token,) = accounts.access
        files = [file for file in stage.rig.home.rglob("*") if file.is_file()]
        (store,) = [file for file in files if token.encode() in file.read_bytes()]
        assert (store.parent.name, stat.S_IMODE(store.stat().st_mode)) == ("oauth", 0o600)
        assert librarian("upstreams", "logout", "wiki").status == 0
        refused = agent.invoke("wiki.whoami")
    assert refused.status == "stopped"
    assert "upstreams login wiki" in refused.error["message"]


def test_a_login_that_cannot_work_says_why(hosted, accounts, librarian):
    stage, accounts.refusing = hosted(), True
    assert librarian("upstreams", "login", "wiki", "--mcp-config", stage.file).status == 1
    stage.configure(s=stage.entry, key={"url": stage.url, "headers": {"Authorization": "x"}})
    for name, said in (("s", "uses OAuth"), ("key", "remove that"), ("keys", "Did you mean key")):
        ran = librarian("upstreams", "login", name, "--mcp-config", stage.file)
        assert (ran.status, said in ran.err) == (2, True)


def test_a_client_that_was_registered_by_hand_signs_in(hosted, accounts, librarian):
    stage = hosted(registering=False)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    accounts.clients["ours"] = OAuthClientInformationFull(
        client_id="ours",
        redirect_uris=[f"http://localhost:{port}/callback"],
        token_endpoint_auth_method="none",
    )

    def login(**oauth):
        stage.configure(wiki={"url": f"{stage.url}/mcp", "oauth": oauth})
        return librarian("upstreams", "login", "wiki", "--mcp-config", stage.file)

    assert "clientId" in login().err
    issuer = re.search(r"signs in at (\S+)\. ", login(clientId="ours").err)[1]
    assert login(clientId="ours", callbackPort=port, issuer=issuer).status == 0
