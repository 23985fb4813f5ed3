"""Builds `/admin` as a separate app, so that agents never see its OpenAPI document."""

from fastapi import Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from fractal_librarian.base.errors import InputError
from fractal_librarian.broker.operations import Broker
from fractal_librarian.evals.forge.attempt_index import AttemptIndex
from fractal_librarian.journal import JournalError, to_json
from fractal_librarian.service.http.admin import mentor, operator
from fractal_librarian.service.http.admin.auth import authenticate
from fractal_librarian.service.missions.index import MissionIndex
from fractal_librarian.service.missions.reports import NotFoundError
from fractal_librarian.service.missions.timeline_index import Timelines


def make_admin(broker: Broker) -> FastAPI:
    app = FastAPI(
        title="Fractal Librarian: operators and mentors",
        version="1",
        servers=[{"url": "/admin"}],
        openapi_url=None,
        redirect_slashes=False,
        dependencies=[Depends(authenticate)],
    )
    app.state.broker = broker
    app.state.attempts = AttemptIndex()
    app.state.missions = MissionIndex(broker.journal, broker.snapshots)
    app.state.timelines = Timelines(broker.journal)
    app.include_router(operator.router)
    app.include_router(mentor.router)

    @app.get("/openapi.json", include_in_schema=False)
    def document() -> Response:
        return JSONResponse(app.openapi())

    for kind in (InputError, RequestValidationError, JournalError):
        app.add_exception_handler(kind, _error_response)
    return app


def _error_response(_: Request, error: Exception) -> Response:
    detail: object = str(error)
    code = (
        503 if isinstance(error, JournalError) else 404 if isinstance(error, NotFoundError) else 400
    )
    if isinstance(error, RequestValidationError):
        # Omit the input, which may be a secret or may not be encodable.
        detail = [{key: fault[key] for key in ("loc", "msg", "type")} for fault in error.errors()]
        code = 422
    return Response(to_json({"detail": detail}), code, media_type="application/json")
