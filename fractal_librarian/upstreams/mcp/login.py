"""Signs in to MCP servers with the SDK's OAuth client.

Only `librarian upstreams login` opens a browser. A serving librarian uses and refreshes the stored
tokens, and reports when a new login is needed. Tokens are stored by server name and URL, so one is
never sent to an address that was edited later.
"""

from pathlib import Path
from urllib.parse import urlsplit

import anyio
from mcp.client.oauth import (
    AuthorizationRequiredError,
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    UserAuth,
    authorize_in_browser,
)

from fractal_librarian.base.errors import InputError
from fractal_librarian.upstreams.client import UpstreamError
from fractal_librarian.upstreams.configuration import ServerEntry, ServerKind


def stored_login(home: Path, server: ServerEntry) -> UserAuth | None:
    """Return what adds the server's token to requests, or None if it cannot use OAuth."""
    return None if _why_no_oauth(server) else _auth(home, server)


def log_in(home: Path, server: ServerEntry) -> None:
    """Have the operator authorise us in a browser, and store the tokens."""
    if reason := server.problem or _why_no_oauth(server):
        raise InputError(f"{server.name} cannot sign in. {reason}")

    async def authorize() -> None:
        auth = _auth(home, server, browser=True)
        if server.oauth.client_id and not server.oauth.issuer:
            # The server names its issuer, so a person must confirm who receives our credentials.
            issuer = (await auth.discover()).authorization_server.issuer
            raise InputError(
                f"{server.name} signs in at {issuer}. If its clientId is registered there, "
                'add that address to its "oauth" as "issuer".'
            )
        await auth.authorize()

    try:
        anyio.run(authorize)
    except PreRegistrationRequiredError as error:
        raise UpstreamError(
            f"{error.issuer} does not register clients by itself. Register one there, and add "
            '"oauth": {"issuer": ..., "clientId": ..., "callbackPort": PORT} to the entry. '
            "Its redirect address is http://localhost:PORT/callback"
        ) from None
    except OAuthError as error:
        raise UpstreamError(str(error)) from None


def log_out(home: Path, server: ServerEntry) -> bool:
    """Delete the stored tokens. Return whether the authorisation server revoked them too."""
    if (auth := stored_login(home, server)) is None:
        raise InputError(f"{server.name} has no login. {server.problem or _why_no_oauth(server)}")
    try:
        return anyio.run(auth.delete_tokens)
    except OAuthError as error:
        raise UpstreamError(str(error)) from None


def how_to_authorise(server: ServerEntry, error: BaseException | None) -> str:
    """Say what the operator must do about a server that has refused us."""
    if _why_no_oauth(server):
        return 'It rejected our credentials (401). Fix its "headers"'
    command = f"`librarian upstreams login {server.name}`"
    if isinstance(error, AuthorizationRequiredError) and error.reason == "insufficient_scope":
        scopes = " ".join(error.challenge.scopes if error.challenge else ())[:200]
        return f'It needs more scopes ({scopes}). Add them to "oauth.scopes", and run {command}'
    return f'It needs a login (401). Run {command}, or put its key in "headers"'


def _why_no_oauth(server: ServerEntry) -> str | None:
    if server.kind not in (ServerKind.HTTP, ServerKind.SSE) or server.socket:
        return "Only an MCP server at an http:// or https:// address uses OAuth."
    if "authorization" in map(str.lower, server.headers) or urlsplit(server.url).username:
        return "Its entry has an Authorization header or a password. To use OAuth, remove that."
    return None


def _auth(home: Path, server: ServerEntry, *, browser: bool = False) -> UserAuth:
    given, client = server.oauth, None
    if given.client_id and given.issuer:
        client = RegisteredClient(
            issuer=given.issuer,
            client_id=given.client_id,
            client_secret=given.client_secret or None,
        )
    port = given.callback_port
    settings = ServerSettings(
        client=client,
        scopes=given.scopes or None,
        redirect_uri=f"http://localhost:{port}/callback" if port and given.issuer else None,
        # One address for all issuers is safe only if this entry can use no other issuer.
        allow_fixed_redirect_uri=bool(given.issuer),
        issuer=given.issuer or None,
    )
    app = OAuthApp(
        "Fractal Librarian",
        # A key would have to be stored beside the file. The state folder's permissions protect it.
        store=FileOAuthStore(home / "oauth", encryption_key=None),
        authorization_handler=authorize_in_browser if browser else None,
        server_settings={server.url: settings},
    )
    return app.auth(server.url, user_id="operator", account=server.name)
