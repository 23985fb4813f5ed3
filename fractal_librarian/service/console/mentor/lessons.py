"""Lessons and standalone claims, with the forms that retire and review them."""

from fastapi import APIRouter, HTTPException
from starlette.responses import Response

from fractal_librarian.base.errors import InputError
from fractal_librarian.evals import lesson_selection
from fractal_librarian.evals.forge import lessons
from fractal_librarian.evals.forge.attempt_index import select
from fractal_librarian.evals.forge.ledger_records import LONGEST_TEXT
from fractal_librarian.evals.review import action_log, claims, phases, reviews, steps
from fractal_librarian.evals.review.action_log import Participant
from fractal_librarian.evals.review.claims import Claim
from fractal_librarian.evals.review.steps import ReviewStep, StepFields
from fractal_librarian.journal import Json, Reader
from fractal_librarian.service.console.mentor.paging import PageNumber, page_of
from fractal_librarian.service.console.rendering import redirect
from fractal_librarian.service.console.sessions import LoggedIn

router = APIRouter()

_LESSONS_PER_PAGE = 20


@router.get("/lessons")
def all_lessons(visit: LoggedIn, page: PageNumber = 1) -> Response:
    with visit.journal.reading() as reader:
        known = claims.current_lessons(reader, brief=True)
        shown = page_of(visit, known[::-1], page, _LESSONS_PER_PAGE)
        series, ids = {one.series for one in shown.items}, {one.id for one in shown.items}
        rivals = [lesson for lesson in known if lesson.series in series]
        names = [name for name in claims.reviewed(reader) if name in ids or name.startswith("C")]
        return visit.render(
            "mentor/lessons.html",
            page=shown,
            coming=lesson_selection.next_lessons(reader, visit.attempts.current(reader), rivals),
            reviewed={name: claims.find(reader, name) for name in names},
        )


@router.get("/lessons/{name}")
def one_lesson(visit: LoggedIn, name: str) -> Response:
    with visit.journal.reading() as reader:
        try:
            lesson = lessons.find(reader, name, brief=True)
        except InputError as error:
            raise HTTPException(404, str(error)) from None
        attempts = select(visit.attempts.current(reader), series=lesson.series)
        rivals = claims.current_lessons(reader, lesson.series, brief=True)
        return visit.render(
            "mentor/lesson.html",
            lesson=lesson,
            coming=lesson_selection.next_lessons(reader, attempts, rivals),
            **_review_context(reader, claims.of_lesson(reader, lesson.id)),
        )


@router.post("/lessons/{name}/retire")
def retire(visit: LoggedIn, name: str) -> Response:
    lesson = lessons.retire(visit.journal, name, by=visit.signer)
    return visit.redirect(f"/lessons/{lesson.id}", "The lesson will no longer be shown.")


@router.get("/claims/{name}")
def one_claim(visit: LoggedIn, name: str) -> Response:
    """Show a standalone claim. A lesson's claim redirects to the lesson's page."""
    with visit.journal.reading() as reader:
        if name.upper() not in claims.reviewed(reader):
            raise HTTPException(404, "There is no such claim. The Lessons page lists them.")
        claim = claims.find(reader, name.upper())
        if claim.lesson:
            return redirect(f"/lessons/{claim.id}")
        return visit.render("mentor/claim.html", **_review_context(reader, claim))


@router.post("/lessons/{name}/review")
def start_review(visit: LoggedIn, name: str) -> Response:
    person = Participant.person(visit.signer, visit.role)
    return _after_step(
        visit, phases.ignite(visit.journal, person, visit.field("title"), lesson=name)
    )


@router.post("/reviews/{review}/{step}")
def advance_review(visit: LoggedIn, review: str, step: ReviewStep) -> Response:
    typed = {name: visit.field(name) for name in StepFields.model_fields}
    fields = StepFields.model_validate(typed | {"drafts": visit.form.getlist("drafts")})
    person = Participant.person(visit.signer, visit.role)
    action = steps.ACTIONS[step](fields)
    return _after_step(visit, action_log.perform(visit.journal, review, person, action))


def _after_step(visit: LoggedIn, result: action_log.ReviewResult) -> Response:
    claim = result.review.claim
    if claim is None:
        return visit.redirect("/lessons", result.reply)
    return visit.redirect(f"/{'lessons' if claim.lesson else 'claims'}/{claim.id}", result.reply)


def _review_context(reader: Reader, claim: Claim) -> Json:
    review = reviews.find(reader, claim.reviews[-1]) if claim.reviews else None
    return {
        "claim": claim,
        "under_review": review,
        "steps": steps.offered(review) if review else (),
        "longest": LONGEST_TEXT,
        "longest_claim": lessons.LONGEST_LESSON if claim.lesson else LONGEST_TEXT,
        "longest_note": action_log.LONGEST_PROMPT,
        "longest_title": phases.LONGEST_TITLE,
    }
