"""Pages that show missions and their receipts, and forms that control a running mission."""

from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Query
from starlette.responses import Response

from fractal_librarian.lease import operator_actions
from fractal_librarian.service.console.rendering import mission_url
from fractal_librarian.service.console.sessions import LoggedIn, OperatorOnly, require_operator
from fractal_librarian.service.missions import leases, reports
from fractal_librarian.service.missions.timeline_index import (
    NEWEST,
    EntryCategory,
    TimelineFilter,
    exchange,
)

router = APIRouter()


@router.get("/")
@router.get("/missions")
def missions(visit: LoggedIn, page: Annotated[int, Query(ge=1)] = 1) -> Response:
    listing = reports.listing(visit.journal, visit.broker.snapshots, page)
    return visit.render("missions.html", listing=listing, page=page)


@router.get("/missions/{mission}")
def overview(visit: LoggedIn, mission: str) -> Response:
    report = reports.report(visit.journal, mission, visit.role)
    return visit.render("mission.html", about=report, mission=mission, jobs=report.jobs)


@router.get("/missions/{mission}/timeline")
def timeline(
    visit: LoggedIn,
    mission: str,
    show: EntryCategory = EntryCategory.EVERYTHING,
    capability: str = "",
    before: Annotated[int, Query(ge=1, le=NEWEST)] = NEWEST,
) -> Response:
    about = reports.summary(reports.look_up(visit.journal, mission))
    wanted = TimelineFilter(show, capability.strip())
    page = visit.request.app.state.timelines.page(mission, wanted, before, viewer=visit.viewer)
    links = [_link(wanted, place) for place in (page.newer, page.older)]
    return visit.render("timeline.html", about=about, wanted=wanted, page=page, links=links)


@router.get("/missions/{mission}/receipts/{receipt}")
def one_receipt(visit: LoggedIn, mission: str, receipt: str) -> Response:
    about = reports.summary(reports.look_up(visit.journal, mission))
    entries = exchange(visit.journal, mission, receipt, visit.viewer)
    return visit.render("receipt.html", about=about, receipt=receipt, entries=entries)


def _require_mission(visit: OperatorOnly, mission: str) -> None:
    reports.look_up(visit.journal, mission)


forms = APIRouter(
    prefix="/missions/{mission}",
    dependencies=[Depends(require_operator), Depends(_require_mission)],
)


@forms.post("/resume")
def resume(visit: OperatorOnly, mission: str) -> Response:
    cleared = operator_actions.resume(visit.journal, mission)
    notice = "Resumed. The agent's next call goes through." if cleared else "It was not stopped."
    return visit.redirect(mission_url(mission), notice)


@forms.post("/approve/{receipt}")
def approve(visit: OperatorOnly, mission: str, receipt: str) -> Response:
    call = operator_actions.approve(visit.journal, mission, receipt)
    notice = f"Approved {call.name}, once. It runs when the agent sends it again."
    return visit.redirect(mission_url(mission), notice)


@forms.post("/decline/{receipt}")
def decline(visit: OperatorOnly, mission: str, receipt: str) -> Response:
    call = operator_actions.decline(visit.journal, mission, receipt, visit.field("why"))
    return visit.redirect(mission_url(mission), f"Declined {call.name}.")


@forms.post("/extend")
def extend(visit: OperatorOnly, mission: str) -> Response:
    more = {name: visit.field(name) for name in ("time", "calls", "size", "reason")}
    leases.extend(visit.journal, mission, **more)
    return visit.redirect(mission_url(mission), "The lease is extended.")


@forms.get("/revoke")
def confirm_revoke(visit: OperatorOnly, mission: str) -> Response:
    about = reports.summary(reports.look_up(visit.journal, mission))
    return visit.render("revoke.html", about=about)


@forms.post("/revoke")
def revoke(visit: OperatorOnly, mission: str) -> Response:
    operator_actions.revoke(visit.journal, mission)
    return visit.redirect(mission_url(mission), f"{mission} has ended.")


def _link(wanted: TimelineFilter, before: int | None) -> str | None:
    if before is None:
        return None
    return "?" + urlencode(wanted._asdict() | ({} if before == NEWEST else {"before": before}))
