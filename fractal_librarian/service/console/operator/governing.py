"""The forms that act on a mission under way."""

from fastapi import APIRouter, Depends
from starlette.responses import Response

from fractal_librarian.lease import acts
from fractal_librarian.service.console.visits import Operating, operating
from fractal_librarian.service.console.wording import mission_url
from fractal_librarian.service.oversight import leases, reports


def _known(visit: Operating, mission: str) -> None:
    reports.look_up(visit.journal, mission)


router = APIRouter(prefix="/missions/{mission}", dependencies=[Depends(operating), Depends(_known)])


@router.post("/resume")
def resume(visit: Operating, mission: str) -> Response:
    lifted = acts.resume(visit.journal, mission)
    told = "Resumed. The agent's next call goes through." if lifted else "It was not stopped."
    return visit.redirect(mission_url(mission), told)


@router.post("/approve/{receipt}")
def approve(visit: Operating, mission: str, receipt: str) -> Response:
    call = acts.approve(visit.journal, mission, receipt)
    told = f"Approved {call.name}, once. It runs when the agent sends it again."
    return visit.redirect(mission_url(mission), told)


@router.post("/decline/{receipt}")
def decline(visit: Operating, mission: str, receipt: str) -> Response:
    call = acts.decline(visit.journal, mission, receipt, visit.field("why"))
    return visit.redirect(mission_url(mission), f"Declined {call.name}.")


@router.post("/extend")
def extend(visit: Operating, mission: str) -> Response:
    more = {name: visit.field(name) for name in ("time", "calls", "size", "reason")}
    leases.extend(visit.journal, mission, **more)
    return visit.redirect(mission_url(mission), "The lease is extended.")


@router.get("/revoke")
def confirm_revoking(visit: Operating, mission: str) -> Response:
    about = reports.summary(reports.look_up(visit.journal, mission))
    return visit.render("revoke.html", about=about)


@router.post("/revoke")
def revoke(visit: Operating, mission: str) -> Response:
    acts.revoke(visit.journal, mission)
    return visit.redirect(mission_url(mission), f"{mission} has ended.")
