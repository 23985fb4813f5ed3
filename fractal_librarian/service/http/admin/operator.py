"""The operator's routes. A mentor may read missions, and change none."""

import json
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import ConfigDict
from starlette.requests import Request
from starlette.responses import Response

from fractal_librarian.journal import Value
from fractal_librarian.lease import drafting, operator_actions
from fractal_librarian.lease.mission_state import Waiting
from fractal_librarian.lease.stops import Stop
from fractal_librarian.lease.terms import Folders, Terms
from fractal_librarian.service.http.admin.callers import Calling, Operating
from fractal_librarian.service.missions import entries, leases, reports
from fractal_librarian.service.missions.entries import NEWEST, Filter, Page, Receipt, Show
from fractal_librarian.service.missions.reports import Missions, Report, Summary, look_up

router = APIRouter(tags=["operator"])


class Body(Terms):
    # FastAPI warns about a request's model that is built late.
    model_config = ConfigDict(defer_build=False)


class Outline(Body):
    sources: Folders = ()
    destinations: Folders = ()
    workspaces: Folders = ()
    name: str = ""
    goal: str = ""


class LeaseText(Body):
    text: str
    """A lease as TOML, with full paths."""


class Extension(Body):
    time: str = ""
    """Such as "1d"."""
    calls: int | None = None
    bytes_written: int | str | None = None
    reason: str = ""


class Refusal(Body):
    reason: str
    """For the agent."""


class Lifted(Value):
    lifted: tuple[Stop, ...]


class Exchange(Value):
    entries: list[Receipt]


@router.get("/missions")
def list_missions(caller: Calling, page: Annotated[int, Query(ge=1)] = 1) -> Missions:
    return reports.listing(caller.journal, page)


@router.get("/missions/{mission}", response_model=Report)
def show_mission(caller: Calling, mission: str) -> Response:
    return _verbatim(reports.report(caller.journal, mission, caller.role))


@router.get("/missions/{mission}/timeline", response_model=Page)
def read_timeline(
    request: Request,
    caller: Calling,
    mission: str,
    show: Show = Show.EVERYTHING,
    capability: str = "",
    before: Annotated[int, Query(ge=1, le=NEWEST)] = NEWEST,
) -> Response:
    found, wanted = look_up(caller.journal, mission), Filter(show, capability)
    return _verbatim(request.app.state.timelines.page(found.id, wanted, before))


@router.get("/missions/{mission}/receipts/{receipt}", response_model=Exchange)
def read_receipt(caller: Calling, mission: str, receipt: str) -> Response:
    return _verbatim(Exchange(entries=entries.exchange(caller.journal, mission, receipt)))


@router.post("/missions/{mission}/resume")
def resume(caller: Operating, mission: str) -> Lifted:
    return Lifted(
        lifted=operator_actions.resume(caller.journal, look_up(caller.journal, mission).id)
    )


@router.post("/missions/{mission}/approve/{receipt}")
def approve(caller: Operating, mission: str, receipt: str) -> Waiting:
    return operator_actions.approve(caller.journal, look_up(caller.journal, mission).id, receipt)


@router.post("/missions/{mission}/decline/{receipt}")
def decline(caller: Operating, mission: str, receipt: str, refusal: Refusal) -> Waiting:
    return operator_actions.decline(
        caller.journal, look_up(caller.journal, mission).id, receipt, refusal.reason
    )


@router.post("/missions/{mission}/extend")
def extend(caller: Operating, mission: str, more: Extension) -> Summary:
    leases.extend(
        caller.journal,
        look_up(caller.journal, mission).id,
        time=more.time,
        calls=str(more.calls or ""),
        size=str(more.bytes_written or ""),
        reason=more.reason,
    )
    return reports.summary(look_up(caller.journal, mission))


@router.post("/missions/{mission}/revoke")
def revoke(caller: Operating, mission: str) -> Summary:
    return reports.summary(reports.revoke(caller.journal, mission))


@router.post("/leases/draft")
def draft_lease(_: Operating, outline: Outline) -> LeaseText:
    return LeaseText(text=drafting.draft(**dict(outline)))


@router.post("/leases/check")
def check_lease(caller: Operating, lease: LeaseText) -> leases.Checked:
    return leases.check(caller.broker, lease.text)


@router.post("/leases/grant")
def grant_lease(caller: Operating, lease: LeaseText) -> operator_actions.Issued:
    return leases.grant(caller.broker, lease.text)


def _verbatim(value: Value) -> Response:
    """For agents' text. Pydantic's own JSON fails on a file name that is not UTF-8."""
    text = json.dumps(value.model_dump(), default=datetime.isoformat)
    return Response(text, media_type="application/json")
