"""The Forge page of one attempt, and its forms.

The page shows the evidence card beside the attempt's rating grid. It holds one form at a time,
so that each receipt on the card can be a check box in that form. `FORMS` maps each form to a
function that reads its fields, records them, and returns a confirmation.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import TypeVar

from fastapi import APIRouter, HTTPException
from starlette.responses import Response

from fractal_librarian.base.errors import InputError
from fractal_librarian.evals import transfer
from fractal_librarian.evals.forge import (
    attempts,
    awards,
    blind_rating,
    evidence_card,
    infrastructure_faults,
    lessons,
    ratings,
)
from fractal_librarian.evals.forge.facts import Detector, Transfer
from fractal_librarian.evals.forge.ledger_records import LONGEST_TEXT, MOST_RECEIPTS, valid_text
from fractal_librarian.evals.forge.ratings import Viewer
from fractal_librarian.evals.mentoring import advice, questions
from fractal_librarian.evals.rating_scale import QUARTERS, Dimension, Metal, coordinate_of
from fractal_librarian.evals.review import claims
from fractal_librarian.journal import Reader
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.facts import Replied
from fractal_librarian.service.console.mentor import inbox
from fractal_librarian.service.console.rendering import mission_url
from fractal_librarian.service.console.sessions import LoggedIn, PageRequest

router = APIRouter()


Choice = TypeVar("Choice", bound=StrEnum)


_CALLS_SHOWN = 40


@dataclass(frozen=True)
class ForgeForm:
    title: str
    send: Callable[[PageRequest, str], str]


def cited(visit: PageRequest) -> list[str]:
    """Return the typed and the ticked receipts, without duplicates."""
    given = " ".join(map(str, visit.form.getlist("receipts")))
    return list(dict.fromkeys(given.replace(",", " ").split()))


def _rate(visit: PageRequest, mission: str) -> str:
    if not visit.field("coordinate"):
        raise InputError("Choose a metal and a quarter, or Not observed.")
    metal, _, quarter = visit.field("coordinate").partition(" ")
    cell = ratings.rate(
        visit.journal,
        mission,
        _chosen(visit, "dimension", Dimension),
        coordinate_of(metal, int(quarter[:9]) if quarter.isdecimal() else None),
        reason=visit.field("reason"),
        receipts=cited(visit),
        provisional=bool(visit.field("provisional")),
        by=visit.signer,
        role=visit.role,
    )
    return f"{cell.dimension.label}: {cell.mentor}."


def _star(visit: PageRequest, mission: str) -> str:
    behaviour = visit.field("behaviour")
    awards.star(visit.journal, mission, behaviour, receipts=cited(visit), by=visit.signer)
    return "The gold star is given."


def _phoenix(visit: PageRequest, mission: str) -> str:
    awards.phoenix(
        visit.journal,
        mission,
        failure=visit.field("failure"),
        improvement=visit.field("improvement"),
        receipts=cited(visit),
        by=visit.signer,
    )
    return "The Phoenix event is recorded. It changes no rating."


def _lesson(visit: PageRequest, mission: str) -> str:
    lesson = lessons.write(
        visit.journal,
        mission,
        visit.field("text"),
        receipts=cited(visit),
        dimension=_chosen(visit, "dimension", Dimension) if visit.field("dimension") else None,
        targets=_chosen(visit, "targets", Detector) if visit.field("targets") else None,
        by=visit.signer,
    )
    return f"Lesson {lesson.id} is written."


def _transfer(visit: PageRequest, mission: str) -> str:
    lesson, _, outcome = visit.field("finding").partition(" ")
    if outcome not in list(Transfer):
        raise InputError("Choose whether the lesson was applied.")
    check = transfer.check(
        visit.journal,
        mission,
        lesson,
        Transfer(outcome),
        reason=visit.field("reason"),
        receipts=cited(visit),
        by=visit.signer,
    )
    return f"Lesson {check.lesson}: {check.outcome.label}."


def _advice(visit: PageRequest, mission: str) -> str:
    sent = advice.advise(visit.journal, mission, visit.field("text"), visit.signer)
    return inbox.confirmation(visit, sent)


def _fault(visit: PageRequest, mission: str) -> str:
    kind = _chosen(visit, "kind", infrastructure_faults.FaultKind)
    note = valid_text("note", visit.field("note"))
    entry = infrastructure_faults.report_fault(visit.journal, mission, kind, note, by=visit.signer)
    return f"The fault is recorded. {_place_in_trends(visit, entry.mission)}"


FORMS = {
    "rate": ForgeForm("Rating", _rate),
    "star": ForgeForm("Star", _star),
    "phoenix": ForgeForm("Phoenix", _phoenix),
    "lesson": ForgeForm("Lesson", _lesson),
    "transfer": ForgeForm("Transfer", _transfer),
    "correction": ForgeForm("Advice", _advice),
    "fault": ForgeForm("Fault", _fault),
}
_FORM_CHOICES = {
    "metals": Metal,
    "quarters": QUARTERS,
    "faults": [(kind, kind.capitalize()) for kind in infrastructure_faults.FaultKind],
    "detectors": Detector,
    "forms": FORMS,
    "limits": {
        "text": LONGEST_TEXT,
        "behaviour": awards.LONGEST_BEHAVIOUR,
        "lesson": lessons.LONGEST_LESSON,
        "advice": advice.LONGEST_ADVICE,
        "receipts": MOST_RECEIPTS,
    },
}


@router.get("/missions/{mission}/forge")
def forge(
    visit: LoggedIn, mission: str, form: str = "rate", dimension: Dimension | None = None
) -> Response:
    return _attempt_page(visit, mission, _check_form_name(form), dimension)


@router.post("/missions/{mission}/forge")
def mark(
    visit: LoggedIn, mission: str, form: str = "rate", dimension: Dimension | None = None
) -> Response:
    notice = FORMS[_check_form_name(form)].send(visit, mission)
    stay = f"?dimension={dimension}" if dimension else ""
    return visit.redirect(f"{mission_url(mission)}/forge{stay}", notice)


@router.post("/faults/{receipt}/withdraw")
def withdraw_fault(visit: LoggedIn, receipt: str) -> Response:
    reason = visit.field("reason")
    entry = infrastructure_faults.withdraw_fault(visit.journal, receipt, reason, by=visit.signer)
    notice = f"The fault is withdrawn. {_place_in_trends(visit, entry.mission)}"
    return visit.redirect(f"{mission_url(entry.mission)}/forge", notice)


def _place_in_trends(visit: PageRequest, mission: str) -> str:
    with visit.journal.reading() as reader:
        return attempts.place_in_trends(reader, mission)


def _chosen(visit: PageRequest, field: str, choices: type[Choice]) -> Choice:
    try:
        return choices(visit.field(field))
    except ValueError:
        raise InputError(f"Choose the {field}: {', '.join(choices)}.") from None


def _check_form_name(form: str) -> str:
    if form not in FORMS:
        raise HTTPException(404)
    return form


def _attempt_page(
    visit: PageRequest, name: str, form: str, dimension: Dimension | None
) -> Response:
    with visit.journal.reading() as reader:
        try:
            mission = operator_actions.find(reader, name)
        except InputError as error:
            raise HTTPException(404, str(error)) from None
        attempt = attempts.attempt(reader, mission, visit.viewer)
        unrated = next(
            (c for c in attempt.cells if not c.rating_by(visit.signer)), attempt.cells[0]
        )
        return visit.render(
            "mentor/forge.html",
            attempt=attempt,
            card=evidence_card.card_of(reader, mission.id),
            calls=_latest_calls(reader, mission.id, visit.viewer),
            taught=claims.with_latest_text(reader, lessons.written_in(reader, mission.id)),
            checks=lessons.checked_in(reader, mission.id),
            checkable=transfer.checkable(reader, mission.id) if form == "transfer" else (),
            form=form,
            cell=attempt.cell(dimension) if dimension else unrated,
            cited=cited(visit),
            **_FORM_CHOICES,
        )


def _latest_calls(reader: Reader, mission: str, viewer: Viewer) -> list[questions.CallExcerpt]:
    replies = list(reader.entries(mission, [Replied], newest_first=True, limit=_CALLS_SHOWN))
    shown = (
        reply for reply in reversed(replies) if not blind_rating.is_hidden(reader, reply, viewer)
    )
    return [questions.call_excerpt(reader, reply) for reply in shown]
