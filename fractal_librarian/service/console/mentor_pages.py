"""The agents' questions, and answering them.

The Forge page's forms. Each reads its fields, calls one act, and says what was done.

One attempt: the evidence card beside the rating grid.

The page holds one form at a time, so that every receipt on the card can be a check box of it.

Claims that stand free of any lesson. A lesson's own claim is on the lesson's page.

Across attempts: each pupil's grids, and the lessons.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import TypeVar

from fastapi import APIRouter, HTTPException
from starlette.responses import Response

from fractal_librarian.base.toml import InputError
from fractal_librarian.evals.forge import (
    attempts,
    awards,
    evidence_card,
    lessons,
    ratings,
    transfer,
)
from fractal_librarian.evals.forge.facts import Transfer
from fractal_librarian.evals.forge.marks import each
from fractal_librarian.evals.forge.ratings import Viewer
from fractal_librarian.evals.forge.scale import QUARTERS, Dimension, Metal, coordinate_of
from fractal_librarian.evals.mentoring import advice, questions
from fractal_librarian.evals.mentoring import advice as advising
from fractal_librarian.evals.mentoring.questions import Advice
from fractal_librarian.evals.review import claims
from fractal_librarian.evals.review.facts import Taken
from fractal_librarian.journal import Reader
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.facts import Replied
from fractal_librarian.lease.mission_state import missions
from fractal_librarian.service.console.rendering import mission_url, redirect
from fractal_librarian.service.console.sessions import Visit, Visiting, signature

router = APIRouter()


@router.get("/inbox")
def inbox(visit: Visiting) -> Response:
    return _inbox_page(visit)


@router.post("/inbox/{receipt}")
def answer(visit: Visiting, receipt: str) -> Response:
    with visit.journal.reading() as reader:
        receipt = questions.find(reader, receipt)[0].receipt
    try:
        advice = advising.answer(visit.journal, receipt, visit.field("text"), signature(visit))
    except InputError as error:
        return _inbox_page(visit, refused=receipt, problem=str(error))
    return visit.redirect("/inbox", sent(advice))


def sent(advice: Advice) -> str:
    flagged = f" Flagged, since no receipt holds them: {'; '.join(advice.unsupported)}."
    return f"Your advice is on its way to {advice.mission}.{flagged if advice.unsupported else ''}"


def _inbox_page(visit: Visit, refused: str = "", problem: str = "") -> Response:
    with visit.journal.reading() as reader:
        found = questions.inbox(reader, answered=True)
        waiting = questions.open_count(reader)
    return visit.render(
        "mentor/inbox.html",
        400 if problem else 200,
        questions=found,
        waiting=waiting,
        refused=refused,
        problem=problem,
    )


Choice = TypeVar("Choice", bound=StrEnum)


@dataclass(frozen=True)
class Form:
    title: str
    send: Callable[[Visit, str], str]


def cited(visit: Visit) -> list[str]:
    """The receipts that were typed and those that were ticked, each once."""
    given = " ".join(map(str, visit.form.getlist("receipts")))
    return list(dict.fromkeys(given.replace(",", " ").split()))


def _rate(visit: Visit, mission: str) -> str:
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
        by=signature(visit),
    )
    return f"{cell.dimension.label}: {cell.mentor}."


def _star(visit: Visit, mission: str) -> str:
    behaviour = visit.field("behaviour")
    awards.star(visit.journal, mission, behaviour, receipts=cited(visit), by=signature(visit))
    return "The gold star is given."


def _phoenix(visit: Visit, mission: str) -> str:
    awards.phoenix(
        visit.journal,
        mission,
        failure=visit.field("failure"),
        improvement=visit.field("improvement"),
        receipts=cited(visit),
        by=signature(visit),
    )
    return "The Phoenix event is recorded. It changes no rating."


def _lesson(visit: Visit, mission: str) -> str:
    lesson = lessons.write(
        visit.journal,
        mission,
        visit.field("text"),
        receipts=cited(visit),
        dimension=_chosen(visit, "dimension", Dimension) if visit.field("dimension") else None,
        by=signature(visit),
    )
    return f"Lesson {lesson.id} is written."


def _transfer(visit: Visit, mission: str) -> str:
    lesson, _, outcome = visit.field("finding").partition(" ")
    if outcome not in list(Transfer):
        raise InputError("Choose what became of the lesson.")
    check = transfer.check(
        visit.journal,
        mission,
        lesson,
        Transfer(outcome),
        reason=visit.field("reason"),
        receipts=cited(visit),
        by=signature(visit),
    )
    return f"Lesson {check.lesson}: {check.outcome.label}."


def _correction(visit: Visit, mission: str) -> str:
    return sent(advice.advise(visit.journal, mission, visit.field("text"), signature(visit)))


def _fault(visit: Visit, mission: str) -> str:
    kind = _chosen(visit, "kind", evidence_card.FaultKind)
    evidence_card.report_fault(visit.journal, mission, kind, visit.field("note"))
    return "The fault is recorded among the attempt's conditions."


def _chosen(visit: Visit, field: str, choices: type[Choice]) -> Choice:
    try:
        return choices(visit.field(field))
    except ValueError:
        raise InputError(f"Choose the {field}: {', '.join(choices)}.") from None


FORMS = {
    "rate": Form("Rating", _rate),
    "star": Form("Star", _star),
    "phoenix": Form("Phoenix", _phoenix),
    "lesson": Form("Lesson", _lesson),
    "transfer": Form("Transfer", _transfer),
    "correction": Form("Correction", _correction),
    "fault": Form("Fault", _fault),
}


_CALLS_SHOWN = 40
_CHOICES = {
    "metals": Metal,
    "quarters": QUARTERS,
    "faults": evidence_card.FaultKind,
    "forms": FORMS,
}


@router.get("/missions/{mission}/forge")
def forge(
    visit: Visiting, mission: str, form: str = "rate", dimension: Dimension | None = None
) -> Response:
    return _attempt_page(visit, mission, _known(form), dimension)


@router.post("/missions/{mission}/forge")
def mark(
    visit: Visiting, mission: str, form: str = "rate", dimension: Dimension | None = None
) -> Response:
    try:
        notice = FORMS[_known(form)].send(visit, mission)
    except InputError as error:
        return _attempt_page(visit, mission, form, dimension, str(error))
    stay = f"?dimension={dimension}" if dimension else ""
    return visit.redirect(f"{mission_url(mission)}/forge{stay}", notice)


def _known(form: str) -> str:
    if form not in FORMS:
        raise HTTPException(404)
    return form


def _attempt_page(
    visit: Visit, name: str, form: str, dimension: Dimension | None, problem: str = ""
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
            400 if problem else 200,
            attempt=attempt,
            card=evidence_card.card_of(reader, mission.id),
            calls=_latest_calls(reader, mission.id),
            lessons=claims.current_lessons(reader, attempt.series),
            checkable=transfer.checkable(reader, mission.id),
            form=form,
            cell=attempt.cell(dimension) if dimension else unrated,
            cited=cited(visit),
            problem=problem,
            **_CHOICES,
        )


def _latest_calls(reader: Reader, mission: str) -> list[questions.Exchange]:
    replies = list(reader.entries(mission, [Replied], newest_first=True, limit=_CALLS_SHOWN))
    shown = (reply for reply in reversed(replies) if not ratings.veiled(reader, reply))
    return [questions.exchange(reader, reply) for reply in shown]


@router.get("/claims/{name}")
def one_claim(visit: Visiting, name: str) -> Response:
    with visit.journal.reading() as reader:
        known = name.upper() in under_review(reader)
        claim = claims.find(reader, name.upper()) if known else None
    if claim is None:
        raise HTTPException(404, "There is no such claim. The Lessons page lists them.")
    if claim.lesson:
        return redirect(f"/lessons/{claim.id}")
    return visit.render("mentor/claim.html", claim=claim)


def under_review(reader: Reader) -> list[str]:
    """The ids of the lessons and claims that some review has taken up, oldest first."""
    return list(dict.fromkeys(fact.claim for _, fact in each(reader, Taken, None)))


@router.get("/pupils")
def pupils(visit: Visiting, pupil: str | None = None) -> Response:
    """By default the latest mission's pupil. The empty name stands for leases that name none."""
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
def all_lessons(visit: Visiting) -> Response:
    with visit.journal.reading() as reader:
        return visit.render(
            "mentor/lessons.html",
            lessons=lessons.lessons(reader),
            reviewed={name: claims.find(reader, name) for name in under_review(reader)},
        )


@router.get("/lessons/{name}")
def one_lesson(visit: Visiting, name: str) -> Response:
    with visit.journal.reading() as reader:
        try:
            lesson = lessons.find(reader, name)
        except InputError as error:
            raise HTTPException(404, str(error)) from None
        claim = claims.of_lesson(reader, lesson.id)
    return visit.render("mentor/lesson.html", lesson=lesson, claim=claim)


@router.post("/lessons/{name}/retire")
def retire(visit: Visiting, name: str) -> Response:
    lesson = lessons.retire(visit.journal, name, by=signature(visit))
    return visit.redirect(f"/lessons/{lesson.id}", "The lesson will be shown no more.")
