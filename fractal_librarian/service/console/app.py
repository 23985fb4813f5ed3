"""Builds the console and its error pages.

It is a separate app, so that it adds no work to agents' requests.
"""

from pathlib import Path
from urllib.parse import quote, urlencode

from fastapi import Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.staticfiles import StaticFiles

from fractal_librarian.base.errors import InputError
from fractal_librarian.broker.operations import Broker
from fractal_librarian.evals.forge.attempt_index import AttemptIndex
from fractal_librarian.journal import JournalError
from fractal_librarian.service.console import (
    change_pages,
    forms,
    lease_pages,
    login_pages,
    mentor,
    mission_pages,
    rendering,
)
from fractal_librarian.service.console.sessions import (
    NotLoggedIn,
    Outcome,
    OutdatedForm,
    PageRequest,
    SessionStore,
)
from fractal_librarian.service.missions.index import MissionIndex
from fractal_librarian.service.missions.reports import NotFoundError
from fractal_librarian.service.missions.timeline_index import Timelines

_EXPECTED_ERRORS = (
    NotLoggedIn,
    forms.Redirected,
    HTTPException,
    RequestValidationError,
    InputError,
    JournalError,
    ClientDisconnect,
)
_HEADINGS = {403: "Not allowed", 404: "Not found", 503: "The journal is unavailable"}


def make_console(broker: Broker) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.broker, app.state.sessions = broker, SessionStore(broker.journal)
    app.state.attempts = AttemptIndex()
    app.state.timelines = Timelines(broker.journal)
    app.state.missions = MissionIndex(broker.journal, broker.snapshots)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    app.include_router(login_pages.router)
    for router in (
        mission_pages.router,
        mission_pages.forms,
        change_pages.router,
        lease_pages.router,
        *mentor.ROUTERS,
    ):
        app.include_router(router, dependencies=[Depends(forms.handle_once)])
    for kind in _EXPECTED_ERRORS:
        app.add_exception_handler(kind, _error_page)
    return app


def _error_page(request: Request, error: Exception) -> Response:
    if isinstance(error, forms.Redirected):
        return error.visit.show(error.outcome)
    here = f"{quote(request.url.path)}?{request.url.query}".rstrip("?")
    page = here if request.method == "GET" else forms.page_of_form(request)
    if isinstance(error, NotLoggedIn):
        query = {"then": page} | ({} if request.method == "GET" else {"unsent": "1"})
        returns = page and (page != "/" or request.method != "GET")
        return rendering.redirect(f"/login?{urlencode(query)}" if returns else "/login")
    code, message = _status_and_message(error)
    visit: PageRequest | None = getattr(request.state, "visit", None)
    if isinstance(error, OutdatedForm) and visit and page:
        # Its fields are not shown, since nothing proves that they came from our page.
        return visit.show(Outcome(page, "", problem=message))
    # Every unknown path on the server ends up here, so clients other than browsers get JSON.
    if visit is None and "text/html" not in request.headers.get("accept", ""):
        return JSONResponse({"detail": message}, code)
    heading = _HEADINGS.get(code, "That did not work")
    message = "There is no page at this address." if message == "Not Found" else message
    return rendering.render("error.html", code, visit=visit, heading=heading, message=message)


def _status_and_message(error: Exception) -> tuple[int, str]:
    match error:
        case HTTPException():
            return error.status_code, error.detail
        case RequestValidationError():
            return 400, "\n".join(
                f"{fault['loc'][-1]}: {fault['msg']}." for fault in error.errors()
            )
        case NotFoundError():
            return 404, str(error)
        case JournalError():
            return 503, str(error)
    return 400, str(error)
