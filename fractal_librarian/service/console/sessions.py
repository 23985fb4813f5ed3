"""One-time login links. They lie in the state folder, so a command can make one for any server.

Who is logged in. Sessions live in memory only, and end with the server.

One request by someone who is logged in, and the guards that let it through.

The name under which a mentor's acts are recorded. The login decides it, never a form.
"""

import hashlib
import secrets
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from fastapi import Depends, HTTPException
from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import Response

from fractal_librarian.broker.operations import Broker
from fractal_librarian.journal import Journal, Role
from fractal_librarian.journal.secret_masking import TOKEN_PREFIX
from fractal_librarian.lease.tokens import TOKENS, Bearer
from fractal_librarian.service.console import rendering

LINK_SECONDS = 15 * 60


def new_secret() -> str:
    """Shaped like a token, so that the journal and the log leave it out."""
    return TOKEN_PREFIX + secrets.token_urlsafe(32)


def login_link(home: Path, url: str) -> str:
    """A link that logs one browser in as the operator."""
    code = new_secret()
    path = _file(home, code)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    for other in path.parent.iterdir():
        with suppress(FileNotFoundError):
            if not _fresh(other):
                other.unlink()
    path.touch(mode=0o600)
    return f"{url.rstrip('/')}/login?code={code}"


def redeem(home: Path, code: str) -> bool:
    """Use a code up. Of two who race, only one can remove its file."""
    path = _file(home, code)
    try:
        fresh = _fresh(path)
        path.unlink()
    except FileNotFoundError:
        return False
    return fresh


def _fresh(path: Path) -> bool:
    return time.time() - path.stat().st_mtime < LINK_SECONDS


def _file(home: Path, code: str) -> Path:
    return home / "logins" / hashlib.sha256(code.encode(errors="replace")).hexdigest()


SESSION_SECONDS = 12 * 3600
_MOST = 1000


@dataclass(frozen=True)
class Session:
    bearer: Bearer | None
    """The token that it came from. None for the operator's link."""
    ends_at: float
    form_key: str = field(default_factory=new_secret)
    notices: list[str] = field(default_factory=list)
    """What the next page has to tell."""
    unshown_tokens: dict[str, str] = field(default_factory=dict)
    """By mission, between its grant and the page that shows the token."""

    @property
    def role(self) -> Role:
        return self.bearer.role if self.bearer else Role.OPERATOR

    def signed(self, form_key: object) -> bool:
        given = str(form_key).encode(errors="replace")
        return secrets.compare_digest(given, self.form_key.encode())


class Sessions:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._open: dict[str, Session] = {}
        self._lock = threading.Lock()

    def begin(self, bearer: Bearer | None) -> str:
        """The value of the new session's cookie."""
        cookie = new_secret()
        with self._lock:
            if len(self._open) >= _MOST:
                del self._open[next(iter(self._open))]
            self._open[cookie] = Session(bearer, time.time() + SESSION_SECONDS)
        return cookie

    def find(self, cookie: str) -> Session | None:
        session = self._open.get(cookie)
        if session is None or time.time() >= session.ends_at:
            return None
        if session.bearer is None:
            return session
        with self._journal.reading() as reader:
            return session if reader.row(TOKENS, session.bearer.digest) else None

    def end(self, cookie: str) -> None:
        with self._lock:
            self._open.pop(cookie, None)


class NotLoggedIn(Exception):
    pass


@dataclass(frozen=True)
class Visit:
    request: Request
    broker: Broker
    session: Session
    form: FormData

    @property
    def journal(self) -> Journal:
        return self.broker.journal

    @property
    def role(self) -> Role:
        return self.session.role

    @property
    def operating(self) -> bool:
        return self.role is Role.OPERATOR

    def field(self, name: str) -> str:
        return str(self.form.get(name, "")).replace("\r\n", "\n").strip()

    def render(self, template: str, code: int = 200, /, **context: object) -> Response:
        return rendering.render(template, code, visit=self, **context)

    def redirect(self, url: str, notice: str = "") -> Response:
        if notice:
            self.session.notices.append(notice)
        return rendering.redirect(url)

    def take_notices(self) -> list[str]:
        notices = self.session.notices[:]
        self.session.notices.clear()
        return notices


def cookie_name(request: Request) -> str:
    """Browsers share cookies between ports, and two librarians must not log each other out."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"librarian_{port}" if port.isascii() and port.isdigit() else "librarian"


def session_of(request: Request) -> Session | None:
    cookie = request.cookies.get(cookie_name(request), "")
    session: Session | None = request.app.state.sessions.find(cookie)
    return session


async def form_of(request: Request) -> FormData:
    return await request.form(max_files=0) if request.method == "POST" else FormData()


def visiting(request: Request, form: Annotated[FormData, Depends(form_of)]) -> Visit:
    if (session := session_of(request)) is None:
        raise NotLoggedIn
    visit = request.state.visit = Visit(request, request.app.state.broker, session, form)
    if request.method not in ("GET", "HEAD") and not session.signed(form.get("form_key")):
        raise HTTPException(403, "This form is from another login. Reload its page and send again.")
    return visit


Visiting = Annotated[Visit, Depends(visiting)]


def operating(visit: Visiting) -> Visit:
    if not visit.operating:
        raise HTTPException(403, "Only the operator may do that. A mentor advises and rates.")
    return visit


Operating = Annotated[Visit, Depends(operating)]


def signature(visit: Visit) -> str:
    bearer = visit.session.bearer
    return bearer.label if bearer and bearer.label else visit.role.value
