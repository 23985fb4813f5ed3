"""The mentor's pages: the inbox, the Forge page of an attempt, pupils, lessons and claims.

The Forge page shows an attempt's evidence card beside its rating grid. It holds one form at a time,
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
from fractal_librarian.evals.forge.facts import Transfer
from fractal_librarian.evals.forge.ledger_records import entries_of
from fractal_librarian.evals.forge.ratings import Viewer
from fractal_librarian.evals.mentoring import advice, questions
from fractal_librarian.evals.mentoring.questions import Advice
from fractal_librarian.evals.rating_scale import QUARTERS, Dimension, Metal, coordinate_of
from fractal_librarian.evals.review import claims
from fractal_librarian.evals.review.facts import ClaimChosen
from fractal_librarian.journal import Reader
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.facts import Replied
from fractal_librarian.lease.mission_state import missions
from fractal_librarian.service.console.rendering import mission_url, redirect
from fractal_librarian.service.console.sessions import LoggedIn, PageRequest, author_name

router = APIRouter()


Choice = TypeVar("Choice", bound=StrEnum)


_CALLS_SHOWN = 40


@router.get("/inbox")
def inbox(visit: LoggedIn) -> Response:
    return _inbox_page(visit)


@router.post("/inbox/{receipt}")
def answer(visit: LoggedIn, receipt: str) -> Response:
    with visit.journal.reading() as reader:
        receipt = questions.find(reader, receipt)[0].receipt
    sent = advice.answer(visit.journal, receipt, visit.field("text"), author_name(visit))
    return visit.redirect("/inbox", _advice_sent(sent))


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
        by=author_name(visit),
    )
    return f"{cell.dimension.label}: {cell.mentor}."


def _star(visit: PageRequest, mission: str) -> str:
    behaviour = visit.field("behaviour")
    awards.star(visit.journal, mission, behaviour, receipts=cited(visit), by=author_name(visit))
    return "The gold star is given."


def _phoenix(visit: PageRequest, mission: str) -> str:
    awards.phoenix(
        visit.journal,
        mission,
        failure=visit.field("failure"),
        improvement=visit.field("improvement"),
        receipts=cited(visit),
        by=author_name(visit),
    )
    return "The Phoenix event is recorded. It changes no rating."


def _lesson(visit: PageRequest, mission: str) -> str:
    lesson = lessons.write(
        visit.journal,
        mission,
        visit.field("text"),
        receipts=cited(visit),
        dimension=_chosen(visit, "dimension", Dimension) if visit.field("dimension") else None,
        by=author_name(visit),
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
        by=author_name(visit),
    )
    return f"Lesson {check.lesson}: {check.outcome.label}."


def _advice(visit: PageRequest, mission: str) -> str:
    return _advice_sent(
        advice.advise(visit.journal, mission, visit.field("text"), author_name(visit))
    )


def _fault(visit: PageRequest, mission: str) -> str:
    kind = _chosen(visit, "kind", infrastructure_faults.FaultKind)
    infrastructure_faults.report_fault(visit.journal, mission, kind, visit.field("note"))
    return "The fault is recorded among the attempt's conditions."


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
    "faults": infrastructure_faults.FaultKind,
    "forms": FORMS,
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


@router.get("/claims/{name}")
def one_claim(visit: LoggedIn, name: str) -> Response:
    """Show a standalone claim. A lesson's claim redirects to the lesson's page."""
    with visit.journal.reading() as reader:
        known = name.upper() in under_review(reader)
        claim = claims.find(reader, name.upper()) if known else None
    if claim is None:
        raise HTTPException(404, "There is no such claim. The Lessons page lists them.")
    if claim.lesson:
        return redirect(f"/lessons/{claim.id}")
    return visit.render("mentor/claim.html", claim=claim)


def under_review(reader: Reader) -> list[str]:
    """Return the ids of the lessons and claims that have been reviewed, oldest first."""
    return list(dict.fromkeys(fact.claim for _, fact in entries_of(reader, ClaimChosen, None)))


@router.get("/pupils")
def pupils(visit: LoggedIn, pupil: str | None = None) -> Response:
    """Show a pupil's grids, by default the latest mission's. An empty name means no pupil."""
    with visit.journal.reading() as reader:
        names = [mission.lease.pupil or "" for mission in missions(reader)]
        if pupil is None:
            pupil = names[-1] if names else ""
        elif pupil not in names:
            raise HTTPException(404, "No lease names this pupil.")
        found = attempts.grids(reader, Viewer.MENTOR, pupil=pupil or None)
    grids = [grid for grid in found if (grid.pupil or "") == pupil]
    return visit.render("mentor/pupils.html", names=sorted(set(names)), pupil=pupil, grids=grids)


@router.get("/lessons")
def all_lessons(visit: LoggedIn) -> Response:
    with visit.journal.reading() as reader:
        return visit.render(
            "mentor/lessons.html",
            lessons=lessons.lessons(reader),
            reviewed={name: claims.find(reader, name) for name in under_review(reader)},
        )


@router.get("/lessons/{name}")
def one_lesson(visit: LoggedIn, name: str) -> Response:
    with visit.journal.reading() as reader:
        try:
            lesson = lessons.find(reader, name)
        except InputError as error:
            raise HTTPException(404, str(error)) from None
        claim = claims.of_lesson(reader, lesson.id)
    return visit.render("mentor/lesson.html", lesson=lesson, claim=claim)


@router.post("/lessons/{name}/retire")
def retire(visit: LoggedIn, name: str) -> Response:
    lesson = lessons.retire(visit.journal, name, by=author_name(visit))
    return visit.redirect(f"/lessons/{lesson.id}", "The lesson will no longer be shown.")


def _advice_sent(advice: Advice) -> str:
    flagged = f" Flagged, because no receipt contains them: {'; '.join(advice.unsupported)}."
    return f"Your advice is on its way to {advice.mission}.{flagged if advice.unsupported else ''}"


def _inbox_page(visit: PageRequest) -> Response:
    with visit.journal.reading() as reader:
        found = questions.inbox(reader, answered=True)
        waiting = questions.open_count(reader)
    return visit.render("mentor/inbox.html", questions=found, waiting=waiting)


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
        attempt = attempts.attempt(reader, mission, Viewer.MENTOR)
        unrated = next((c for c in attempt.cells if not c.mentor.current), attempt.cells[0])
        return visit.render(
            "mentor/forge.html",
            attempt=attempt,
            card=evidence_card.card_of(reader, mission.id),
            calls=_latest_calls(reader, mission.id),
            lessons=claims.current_lessons(reader, attempt.series),
            checkable=transfer.checkable(reader, mission.id),
            form=form,
            cell=attempt.cell(dimension) if dimension else unrated,
            cited=cited(visit),
            **_FORM_CHOICES,
        )


def _latest_calls(reader: Reader, mission: str) -> list[questions.CallExcerpt]:
    replies = list(reader.entries(mission, [Replied], newest_first=True, limit=_CALLS_SHOWN))
    shown = (reply for reply in reversed(replies) if not blind_rating.is_hidden(reader, reply))
    return [questions._call_excerpt(reader, reply) for reply in shown]
