"""What went wrong, as a page.

The console as an app of its own, so that none of it stands in the agents' path.
"""

from pathlib import Path
from urllib.parse import quote, urlencode

from fastapi import Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.staticfiles import StaticFiles

from fractal_librarian.base.toml import InputError
from fractal_librarian.broker.operations import Broker
from fractal_librarian.journal import JournalError
from fractal_librarian.service.console import (
    lease_pages,
    login_pages,
    mentor_pages,
    mission_pages,
    rendering,
)
from fractal_librarian.service.console.sessions import NotLoggedIn, Sessions, visiting
from fractal_librarian.service.missions.entries import Timelines
from fractal_librarian.service.missions.reports import Missing

EXPECTED = (
    NotLoggedIn,
    HTTPException,
    RequestValidationError,
    InputError,
    JournalError,
    ClientDisconnect,
)
_HEADINGS = {403: "Not allowed", 404: "Not found", 503: "The journal is out of reach"}


def explain(request: Request, error: Exception) -> Response:
    if isinstance(error, NotLoggedIn):
        here = f"{quote(request.url.path)}?{request.url.query}".rstrip("?")
        returns = request.method == "GET" and here != "/"
        return rendering.redirect(f"/login?{urlencode({'then': here})}" if returns else "/login")
    code, message = _cause(error)
    visit = getattr(request.state, "visit", None)
    # Every unknown path of the server ends here, and a program has no use for a page.
    if visit is None and "text/html" not in request.headers.get("accept", ""):
        return JSONResponse({"detail": message}, code)
    heading = _HEADINGS.get(code, "That did not work")
    message = "There is no page at this address." if message == "Not Found" else message
    return rendering.render("error.html", code, visit=visit, heading=heading, message=message)


def _cause(error: Exception) -> tuple[int, str]:
    match error:
        case HTTPException():
            return error.status_code, error.detail
        case RequestValidationError():
            return 400, "\n".join(
                f"{fault['loc'][-1]}: {fault['msg']}." for fault in error.errors()
            )
        case Missing():
            return 404, str(error)
        case JournalError():
            return 503, str(error)
    return 400, str(error)


def make_console(broker: Broker) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.broker, app.state.sessions = broker, Sessions(broker.journal)
    app.state.timelines = Timelines(broker.journal)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    app.include_router(login_pages.router)
    for router in (
        mission_pages.router,
        mission_pages.forms,
        lease_pages.router,
        mentor_pages.router,
    ):
        app.include_router(router, dependencies=[Depends(visiting)])
    for kind in EXPECTED:
        app.add_exception_handler(kind, explain)
    return app
