"""Login links, sessions, and the checks that every console request passes.

A login link holds a one-time code. The code's hash names a file in the state folder, so a command
can create a link without contacting the server. Using a link or a token starts a session. Sessions
are kept in memory only, and end when the server stops.
"""

import asyncio
import hashlib
import re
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
from fractal_librarian.evals.forge.attempt_index import AttemptIndex
from fractal_librarian.evals.forge.ratings import Viewer
from fractal_librarian.journal import Journal, JournalError, Role
from fractal_librarian.journal.secret_masking import TOKEN_PREFIX
from fractal_librarian.lease.tokens import TOKENS, Bearer
from fractal_librarian.service.console import rendering
from fractal_librarian.service.missions import attention
from fractal_librarian.service.missions.index import MissionIndex

LINK_SECONDS = 15 * 60
SESSION_SECONDS = 12 * 3600
_MAX_SESSIONS = 1000
_MAX_SUBMISSIONS = 1000
_LOCAL_PATH = re.compile(r"/(\w[\w%/.-]*)?(\?[\w%/?&=.+*~-]*)?")


def is_local(address: str) -> bool:
    """Return whether a redirect to this address stays in the console."""
    return bool(_LOCAL_PATH.fullmatch(address))


def new_secret() -> str:
    """Return a secret that looks like a token, so that the journal and the log mask it."""
    return TOKEN_PREFIX + secrets.token_urlsafe(32)


def login_link(home: Path, url: str) -> str:
    """Return a link that logs one browser in as the operator."""
    code = new_secret()
    path = _file(home, code)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    for other in path.parent.iterdir():
        with suppress(FileNotFoundError):
            if not _unexpired(other):
                other.unlink()
    path.touch(mode=0o600)
    scheme = "&scheme=https" if url.lower().startswith("https:") else ""
    return f"{url.rstrip('/')}/login?code={code}{scheme}"


def redeem(home: Path, code: str) -> bool:
    """Use up a code, and return whether it was valid. In a race, only one unlink succeeds."""
    path = _file(home, code)
    try:
        fresh = _unexpired(path)
        path.unlink()
    except FileNotFoundError:
        return False
    return fresh


@dataclass(frozen=True)
class Outcome:
    """What came of a form, for the next page to show."""

    url: str
    form_id: str
    notice: str = ""
    problem: str = ""
    typed: FormData = field(default_factory=FormData)
    """The fields of a refused form."""
    action: str = ""
    """The path that a refused form was sent to."""
    result: object = None
    """Anything else that the next page shows once, such as a new token."""


@dataclass
class Submission:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    outcome: Outcome | None = None


@dataclass
class ConsoleSession:
    bearer: Bearer | None
    """The token used to log in, or None for a login link."""
    ends_at: float
    form_key: str = field(default_factory=new_secret)
    submissions: dict[bytes, Submission] = field(default_factory=dict)
    unshown: Outcome | None = None

    @property
    def role(self) -> Role:
        return self.bearer.role if self.bearer else Role.OPERATOR

    def has_form_key(self, form_key: object) -> bool:
        given = str(form_key).partition(".")[0].encode(errors="replace")
        return secrets.compare_digest(given, self.form_key.encode())

    def new_form_key(self) -> str:
        """Return the session's key, followed by an id for one rendered form."""
        return f"{self.form_key}.{secrets.token_hex(8)}"

    def submission(self, digest: bytes) -> Submission:
        if digest not in self.submissions and len(self.submissions) >= _MAX_SUBMISSIONS:
            del self.submissions[next(iter(self.submissions))]
        return self.submissions.setdefault(digest, Submission())


class SessionStore:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._open: dict[str, ConsoleSession] = {}
        self._lock = threading.Lock()

    def begin(self, bearer: Bearer | None) -> str:
        """Start a session and return the value of its cookie."""
        cookie = new_secret()
        with self._lock:
            if len(self._open) >= _MAX_SESSIONS:
                del self._open[next(iter(self._open))]
            self._open[cookie] = ConsoleSession(bearer, time.time() + SESSION_SECONDS)
        return cookie

    def find(self, cookie: str) -> ConsoleSession | None:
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


class OutdatedForm(HTTPException):
    pass


@dataclass(frozen=True)
class PageRequest:
    """A request from a logged-in user."""

    request: Request
    broker: Broker
    session: ConsoleSession
    form: FormData
    """The fields that were sent or, on the page after a refusal, those that were refused."""
    outcome: Outcome | None = None
    """What came of the form that led to this page."""

    @property
    def journal(self) -> Journal:
        return self.broker.journal

    @property
    def role(self) -> Role:
        return self.session.role

    @property
    def operating(self) -> bool:
        return self.role is Role.OPERATOR

    @property
    def signer(self) -> str:
        return author_name(self)

    @property
    def viewer(self) -> Viewer:
        return Viewer(self.role, self.signer)

    @property
    def attempts(self) -> AttemptIndex:
        index: AttemptIndex = self.request.app.state.attempts
        return index

    @property
    def missions(self) -> MissionIndex:
        index: MissionIndex = self.request.app.state.missions
        return index

    def attention_counts(self) -> attention.AttentionCounts | None:
        """Return None if the journal is damaged, so that error pages and Revoke still work."""
        try:
            return attention.counts(self.missions)
        except JournalError:
            return None

    def was_refused(self, action: str) -> bool:
        return bool(self.outcome and self.outcome.action == action)

    def field(self, name: str) -> str:
        return str(self.form.get(name, "")).replace("\r\n", "\n").strip()

    def render(self, template: str, code: int = 200, /, **context: object) -> Response:
        return rendering.render(template, code, visit=self, **context)

    def redirect(self, url: str, notice: str = "", *, result: object = None) -> Response:
        """Accept the form. Sending it again repeats this redirect, and not the handler."""
        self.request.state.outcome = Outcome(url, self._form_id, notice, result=result)
        return self.show(self.request.state.outcome)

    def refusal(self, url: str, problem: str) -> Outcome:
        action = self.request.url.path
        return Outcome(url, self._form_id, problem=problem, typed=self.form, action=action)

    def show(self, outcome: Outcome) -> Response:
        self.session.unshown = outcome
        return rendering.redirect(outcome.url)

    @property
    def _form_id(self) -> str:
        return self.field("form_key").rpartition(".")[2]


def cookie_name(request: Request) -> str:
    """Include the port in the name, because browsers share cookies between ports."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"librarian_{port}" if port.isascii() and port.isdigit() else "librarian"


def session_of(request: Request) -> ConsoleSession | None:
    cookie = request.cookies.get(cookie_name(request), "")
    session: ConsoleSession | None = request.app.state.sessions.find(cookie)
    return session


async def form_of(request: Request) -> FormData:
    return await request.form(max_files=0) if request.method == "POST" else FormData()


def require_login(request: Request, form: Annotated[FormData, Depends(form_of)]) -> PageRequest:
    if (session := session_of(request)) is None:
        raise NotLoggedIn
    outcome = None
    if request.method == "GET" and "x-refresh" not in request.headers:
        outcome, session.unshown = session.unshown, None
    form = outcome.typed if outcome else form
    visit = PageRequest(request, request.app.state.broker, session, form, outcome)
    request.state.visit = visit
    if request.method not in ("GET", "HEAD") and not session.has_form_key(form.get("form_key")):
        raise OutdatedForm(403, "Not sent: this form was from an earlier login. Send it again.")
    return visit


LoggedIn = Annotated[PageRequest, Depends(require_login)]


def require_operator(visit: LoggedIn) -> PageRequest:
    if not visit.operating:
        raise HTTPException(403, "Only the operator may do that. A mentor advises and rates.")
    return visit


OperatorOnly = Annotated[PageRequest, Depends(require_operator)]


def author_name(visit: PageRequest) -> str:
    """Return the name to record a mentor's actions under. It never comes from a form."""
    bearer = visit.session.bearer
    return bearer.label if bearer and bearer.label else visit.role.value


def _unexpired(path: Path) -> bool:
    return time.time() - path.stat().st_mtime < LINK_SECONDS


def _file(home: Path, code: str) -> Path:
    return home / "logins" / hashlib.sha256(code.encode(errors="replace")).hexdigest()
