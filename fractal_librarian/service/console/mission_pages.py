"""Pages that show missions and their receipts, and forms that control a running mission."""

from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Query
from starlette.responses import Response

from fractal_librarian.base.errors import InputError
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.mission_state import MissionStatus, load
from fractal_librarian.service.console.forms import page_of_form
from fractal_librarian.service.console.rendering import mission_url
from fractal_librarian.service.console.sessions import (
    LoggedIn,
    OperatorOnly,
    PageRequest,
    require_operator,
)
from fractal_librarian.service.missions import attention, leases, reports
from fractal_librarian.service.missions.outcome import outcome_of
from fractal_librarian.service.missions.timeline_index import (
    NEWEST,
    EntryCategory,
    TimelineFilter,
    exchange,
)
from fractal_librarian.upstreams.questions import answer_question, open_questions

router = APIRouter()


_LATEST_SHOWN = 8
_FIELD = "value."

Page = Annotated[int, Query(ge=1)]


@router.get("/")
def front(visit: LoggedIn, page: Page = 1) -> Response:
    needed = attention.attention(visit.missions, visit.role, page)
    recent = reports.listing(visit.missions, 1, per_page=_LATEST_SHOWN)
    return visit.render("front.html", needed=needed, recent=recent, page=page)


@router.get("/missions")
def missions(
    visit: LoggedIn,
    page: Page = 1,
    state: str = "",
    series: str = "",
    since: str = "",
    before: str = "",
) -> Response:
    wanted = {"state": state, "series": series, "since": since, "before": before}
    context = {"wanted": wanted, "states": MissionStatus, "page": page}
    try:
        listing = reports.listing(
            visit.missions, page, state=state, series=series, since=since, before=before
        )
    except InputError as error:
        return visit.render("missions.html", 400, problem=str(error), **context)
    return visit.render("missions.html", listing=listing, problem="", **context)


@router.get("/missions/{mission}")
def overview(visit: LoggedIn, mission: str) -> Response:
    about = reports.report(visit.journal, mission, visit.role)
    with visit.journal.reading() as reader:
        found = load(reader, mission)
        row = reports.row_of(reader, found)
        outcome = outcome_of(reader, found, visit.missions.tally(mission))
        asked = [q for q in open_questions(reader) if any(j.mission == mission for j in q.jobs)]
    return visit.render(
        "mission.html",
        about=about,
        mission=mission,
        jobs=about.jobs,
        row=row,
        outcome=outcome,
        server_questions=asked,
        series=reports.listing(visit.missions, 1, per_page=_LATEST_SHOWN, series=row.series),
    )


@router.post("/server-questions/{receipt}")
def answer_server(visit: OperatorOnly, receipt: str) -> Response:
    if visit.field("decline"):
        answer_question(visit.journal, receipt, {}, decline=True)
        return visit.redirect(page_of_form(visit.request) or "/", "The question is declined.")
    with visit.journal.reading() as reader:
        fields = [f for q in open_questions(reader) if q.receipt == receipt for f in q.fields]
    values = {
        field.name: given if field.multiple and field.choices else given[0]
        for field in fields
        if (given := [str(value) for value in visit.form.getlist(_FIELD + field.name) if value])
    }
    answer_question(visit.journal, receipt, values)
    return visit.redirect(page_of_form(visit.request) or "/", "Your answer is recorded.")


@router.get("/missions/{mission}/timeline")
def timeline(
    visit: LoggedIn,
    mission: str,
    show: EntryCategory = EntryCategory.EVERYTHING,
    capability: str = "",
    search: str = "",
    before: Annotated[int, Query(ge=1, le=NEWEST)] = NEWEST,
) -> Response:
    about = reports.summary(reports.look_up(visit.journal, mission))
    wanted = TimelineFilter(show, capability.strip(), search.strip())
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
    return _back(visit, mission, notice)


@forms.post("/approve/{receipt}")
def approve(visit: OperatorOnly, mission: str, receipt: str) -> Response:
    call = operator_actions.approve(visit.journal, mission, receipt)
    notice = f"Approved {call.name}, once. It runs when the agent sends it again."
    return _back(visit, mission, notice)


@forms.post("/decline/{receipt}")
def decline(visit: OperatorOnly, mission: str, receipt: str) -> Response:
    call = operator_actions.decline(visit.journal, mission, receipt, visit.field("why"))
    return _back(visit, mission, f"Declined {call.name}.")


@forms.post("/extend")
def extend(visit: OperatorOnly, mission: str) -> Response:
    more = {name: visit.field(name) for name in ("time", "calls", "size", "tokens", "reason")}
    stop = leases.extend(visit.journal, mission, **more).state.latest_stop
    still = f" The mission is still stopped: {stop.what}" if stop else ""
    return visit.redirect(mission_url(mission), f"The lease is extended.{still}")


@forms.post("/reopen")
def reopen(visit: OperatorOnly, mission: str) -> Response:
    operator_actions.reopen(visit.journal, mission, visit.field("reason"))
    return visit.redirect(mission_url(mission), "Reopened. The agent may go on.")


@forms.get("/revoke")
def confirm_revoke(visit: OperatorOnly, mission: str) -> Response:
    about = reports.summary(reports.look_up(visit.journal, mission))
    return visit.render("revoke.html", about=about)


@forms.post("/revoke")
def revoke(visit: OperatorOnly, mission: str) -> Response:
    operator_actions.revoke(visit.journal, mission)
    return visit.redirect(mission_url(mission), f"{mission} has ended.")


def _back(visit: PageRequest, mission: str, notice: str) -> Response:
    """Accept a form that is on the front page as well as the overview."""
    return visit.redirect(page_of_form(visit.request) or mission_url(mission), notice)


def _link(wanted: TimelineFilter, before: int | None) -> str | None:
    if before is None:
        return None
    return "?" + urlencode(wanted._asdict() | ({} if before == NEWEST else {"before": before}))
