"""Pages to log in, with a link or a token, and to log out."""

from typing import Annotated

from fastapi import APIRouter, Depends
from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import Response

from fractal_librarian.journal import Role
from fractal_librarian.lease.tokens import Bearer, bearer_of
from fractal_librarian.service.console import rendering, sessions
from fractal_librarian.service.console.sessions import (
    SESSION_SECONDS,
    LoggedIn,
    cookie_name,
    form_of,
    is_local,
    session_of,
)

router = APIRouter()


@router.get("/login")
def by_link(request: Request, code: str = "", then: str = "", unsent: bool = False) -> Response:
    if code and sessions.redeem(request.app.state.broker.journal.path.parent, code):
        return _log_in(request, None, then)
    if code and session_of(request):
        return rendering.redirect("/")
    if unsent:
        return _login_page(
            then, "Your login has ended, so the form was not sent. Log in, and send it again."
        )
    return _login_page(then, "That link was used already, or has expired." if code else "")


@router.post("/login")
def by_token(request: Request, form: Annotated[FormData, Depends(form_of)]) -> Response:
    then = str(form.get("then", ""))
    with request.app.state.broker.journal.reading() as reader:
        bearer = bearer_of(reader, str(form.get("token", "")).strip())
    if bearer is None or bearer.role not in (Role.MENTOR, Role.OPERATOR):
        return _login_page(then, "That is not a working token of a mentor or an operator.")
    return _log_in(request, bearer, then)


@router.post("/logout")
def log_out(visit: LoggedIn) -> Response:
    name = cookie_name(visit.request)
    visit.request.app.state.sessions.end(visit.request.cookies[name])
    response = rendering.redirect("/login")
    response.delete_cookie(name)
    return response


def _login_page(then: str, problem: str) -> Response:
    return rendering.render("login.html", 401 if problem else 200, then=then, problem=problem)


def _log_in(request: Request, bearer: Bearer | None, then: str) -> Response:
    sessions, name = request.app.state.sessions, cookie_name(request)
    sessions.end(request.cookies.get(name, ""))
    response = rendering.redirect(then if is_local(then) else "/")
    # A proxy that terminates TLS may add no header, so a link also names its own scheme.
    schemes = [request.headers.get(header, "") for header in ("origin", "x-forwarded-proto")]
    schemes.append(request.query_params.get("scheme", ""))
    secure = any(scheme.startswith("https") for scheme in schemes)
    response.set_cookie(
        name, sessions.begin(bearer), SESSION_SECONDS, secure=secure, httponly=True, samesite="lax"
    )
    return response
