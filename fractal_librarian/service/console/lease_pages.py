"""Pages to draft, check and grant a lease, and to show its token."""

from fastapi import APIRouter, Depends
from starlette.responses import Response

from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.operator_actions import NewMission
from fractal_librarian.lease.terms import ROOT_KEYS
from fractal_librarian.service.authoring.drafting import draft_text
from fractal_librarian.service.console.rendering import mission_url
from fractal_librarian.service.console.sessions import OperatorOnly, PageRequest, require_operator
from fractal_librarian.service.missions import leases, reports

router = APIRouter(dependencies=[Depends(require_operator)])


@router.get("/leases/new")
def new_lease(visit: OperatorOnly) -> Response:
    return visit.render("lease_draft.html")


@router.post("/leases/new")
def draft(visit: OperatorOnly) -> Response:
    roots = ([*filter(None, map(str.strip, visit.field(key).split("\n")))] for key in ROOT_KEYS)
    text = draft_text(*roots, name=visit.field("name"), goal=visit.field("goal"))
    # Drop the first line, which applies only to a draft saved as a file.
    return _review(visit, text.partition("\n")[2])


@router.get("/leases/check")
@router.get("/leases/grant")
def paste(visit: OperatorOnly) -> Response:
    return visit.render("lease_check.html", text=visit.field("text"), checked=None, refused=False)


@router.post("/leases/check")
def check(visit: OperatorOnly) -> Response:
    return _review(visit, visit.field("text"))


@router.post("/leases/grant")
def grant(visit: OperatorOnly) -> Response:
    text = visit.field("text")
    checked = leases.check(visit.broker, text)
    if checked.problems or not checked.lease or checked.lease.digest() != visit.field("checked"):
        return _review(visit, text, refused=True)
    issued = operator_actions.grant(visit.journal, checked.lease)
    # Shown after a redirect, so that reloading the page does not grant the lease again.
    return visit.redirect(f"{mission_url(issued.mission)}/token", result=issued)


@router.get("/missions/{mission}/token")
def show_token(visit: OperatorOnly, mission: str) -> Response:
    mission = reports.look_up(visit.journal, mission).id
    issued = visit.outcome and visit.outcome.result
    token = issued.token if isinstance(issued, NewMission) and issued.mission == mission else None
    return visit.render("lease_token.html", mission=mission, token=token)


def _review(visit: PageRequest, text: str, *, refused: bool = False) -> Response:
    checked = leases.check(visit.broker, text)
    code = 400 if refused else 200
    return visit.render("lease_check.html", code, text=text, checked=checked, refused=refused)
