"""From a few folders to a granted lease: draft, check, grant, and hand over the token."""

from fastapi import APIRouter, Depends
from starlette.responses import Response

from fractal_librarian.base.toml import InputError
from fractal_librarian.lease import drafting, operator_actions
from fractal_librarian.lease.terms import ROOT_KEYS
from fractal_librarian.service.console.rendering import mission_url
from fractal_librarian.service.console.sessions import Operating, Visit, operating
from fractal_librarian.service.missions import leases, reports

router = APIRouter(dependencies=[Depends(operating)])


@router.get("/leases/new")
def begin(visit: Operating) -> Response:
    return visit.render("lease_draft.html", problem="")


@router.post("/leases/new")
def draft(visit: Operating) -> Response:
    roots = ([*filter(None, map(str.strip, visit.field(key).split("\n")))] for key in ROOT_KEYS)
    try:
        text = drafting.draft(*roots, name=visit.field("name"), goal=visit.field("goal"))
    except InputError as error:
        return visit.render("lease_draft.html", 400, problem=str(error))
    # The first line is for those who hold the draft as a file.
    return _review(visit, text.partition("\n")[2])


@router.post("/leases/check")
def check(visit: Operating) -> Response:
    return _review(visit, visit.field("text"))


@router.post("/leases/grant")
def grant(visit: Operating) -> Response:
    text = visit.field("text")
    checked = leases.check(visit.broker, text)
    if checked.problems or not checked.lease or checked.lease.digest() != visit.field("checked"):
        return _review(visit, text, refused=True)
    issued = operator_actions.grant(visit.journal, checked.lease)
    # Shown after a redirect, so that reloading the page grants nothing twice.
    visit.session.unshown_tokens[issued.mission] = issued.token
    return visit.redirect(f"{mission_url(issued.mission)}/token")


@router.get("/missions/{mission}/token")
def hand_over(visit: Operating, mission: str) -> Response:
    mission = reports.look_up(visit.journal, mission).id
    token = visit.session.unshown_tokens.pop(mission, None)
    return visit.render("lease_token.html", mission=mission, token=token)


def _review(visit: Visit, text: str, *, refused: bool = False) -> Response:
    checked = leases.check(visit.broker, text)
    code = 400 if refused else 200
    return visit.render("lease_check.html", code, text=text, checked=checked, refused=refused)
