"""The mentor's routes. As in the console, others' ratings are hidden until you have rated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import ConfigDict

from fractal_librarian.base.errors import InputError
from fractal_librarian.evals import transfer
from fractal_librarian.evals.forge import (
    attempts,
    awards,
    infrastructure_faults,
    lessons,
    ratings,
    series_findings,
)
from fractal_librarian.evals.forge import evidence_card as card
from fractal_librarian.evals.forge.attempt_index import IndexedAttempt, select, unrated
from fractal_librarian.evals.forge.facts import Detector, Transfer
from fractal_librarian.evals.mentoring import advice, questions
from fractal_librarian.evals.rating_scale import Coordinate, Dimension
from fractal_librarian.evals.review import action_log, claims, phases, reviews, steps
from fractal_librarian.evals.review.action_log import Participant
from fractal_librarian.journal import Value
from fractal_librarian.lease import operator_actions
from fractal_librarian.service.http.admin.auth import Authenticated
from fractal_librarian.service.missions.reports import NotFoundError

router = APIRouter(tags=["mentor"])


def _mission_id(caller: Authenticated, mission: str) -> str:
    with caller.journal.reading() as reader:
        try:
            return operator_actions.find(reader, mission).id
        except InputError as error:
            raise NotFoundError(str(error)) from None


MissionId = Annotated[str, Depends(_mission_id)]


def _matching(
    caller: Authenticated, request: Request, pupil: str | None = None, series: str | None = None
) -> list[IndexedAttempt]:
    with caller.journal.reading() as reader:
        return select(request.app.state.attempts.current(reader), pupil=pupil, series=series)


@dataclass
class _Page:
    """Picks the latest attempts that were granted before an entry, and links to the next page."""

    request: Request
    response: Response
    limit: Annotated[int, Query(ge=1, le=200)] = 50
    before: Annotated[int | None, Query(ge=1)] = None

    def __call__(self, known: Sequence[IndexedAttempt]) -> Sequence[IndexedAttempt]:
        older = [each for each in known if each.seq < self.before] if self.before else known
        page = older[-self.limit :]
        if len(older) > len(page):
            url = self.request.url.include_query_params(before=page[0].seq)
            self.response.headers["Link"] = f'<{url.path}?{url.query}>; rel="next"'
        return page


Matching = Annotated[list[IndexedAttempt], Depends(_matching)]
Page = Annotated[_Page, Depends()]


class MentorRequest(Value):
    # FastAPI warns about request models whose build is deferred.
    model_config = ConfigDict(defer_build=False)


class NewAdvice(MentorRequest):
    text: str


class CitingRequest(MentorRequest):
    receipts: tuple[str, ...] = ()


class NewRating(CitingRequest):
    dimension: Dimension
    coordinate: Coordinate | None
    reason: str
    provisional: bool = False


class NewStar(CitingRequest):
    behaviour: str


class NewPhoenix(CitingRequest):
    failure: str
    improvement: str


class NewLesson(CitingRequest):
    text: str
    dimension: Dimension | None = None
    targets: Detector | None = None


class NewTransferCheck(CitingRequest):
    lesson: str | None = None
    outcome: Transfer
    reason: str


class NewFault(MentorRequest):
    kind: infrastructure_faults.FaultKind
    note: str = ""


class Withdrawal(MentorRequest):
    reason: str


class NewReview(MentorRequest):
    title: str
    lesson: str | None = None


class NewStep(steps.StepFields, MentorRequest):
    pass


@router.get("/questions")
def inbox(caller: Authenticated, answered: bool = False) -> list[questions.MentorQuestion]:
    with caller.journal.reading() as reader:
        return questions.inbox(reader, answered=answered)


@router.post("/questions/{receipt}/answers")
def answer(caller: Authenticated, receipt: str, new: NewAdvice) -> questions.Advice:
    return advice.answer(caller.journal, receipt, new.text, caller.name)


@router.post("/missions/{mission}/corrections")
def correct(caller: Authenticated, mission: MissionId, new: NewAdvice) -> questions.Advice:
    return advice.advise(caller.journal, mission, new.text, caller.name)


@router.get("/missions/{mission}/card")
def evidence_card(caller: Authenticated, mission: MissionId) -> card.EvidenceCard:
    with caller.journal.reading() as reader:
        return card.card_of(reader, mission)


@router.get("/missions/{mission}/forge")
def attempt(caller: Authenticated, mission: MissionId) -> attempts.Attempt:
    with caller.journal.reading() as reader:
        return attempts.attempt(reader, operator_actions.find(reader, mission), caller.viewer)


@router.post("/missions/{mission}/ratings")
def rate(caller: Authenticated, mission: MissionId, new: NewRating) -> ratings.Cell:
    """Rate one dimension. A null coordinate means Not observed. Rating again revises it."""
    return ratings.rate(caller.journal, mission, **dict(new), by=caller.name, role=caller.role)


@router.post("/missions/{mission}/stars")
def star(caller: Authenticated, mission: MissionId, new: NewStar) -> awards.Star:
    return awards.star(caller.journal, mission, **dict(new), by=caller.name)


@router.post("/missions/{mission}/phoenixes")
def phoenix(caller: Authenticated, mission: MissionId, new: NewPhoenix) -> awards.Phoenix:
    return awards.phoenix(caller.journal, mission, **dict(new), by=caller.name)


@router.post("/missions/{mission}/lessons")
def write_lesson(caller: Authenticated, mission: MissionId, new: NewLesson) -> lessons.Lesson:
    return lessons.write(caller.journal, mission, **dict(new), by=caller.name)


@router.post("/missions/{mission}/transfers")
def check_transfer(
    caller: Authenticated, mission: MissionId, new: NewTransferCheck
) -> lessons.Check:
    return transfer.check(caller.journal, mission, **dict(new), by=caller.name)


@router.post("/missions/{mission}/faults")
def report_fault(caller: Authenticated, mission: MissionId, new: NewFault) -> dict[str, str]:
    entry = infrastructure_faults.report_fault(caller.journal, mission, **dict(new), by=caller.name)
    return {"receipt": entry.receipt}


@router.post("/faults/{receipt}/withdraw")
def withdraw_fault(caller: Authenticated, receipt: str, new: Withdrawal) -> dict[str, str]:
    entry = infrastructure_faults.withdraw_fault(
        caller.journal, receipt, new.reason, by=caller.name
    )
    return {"receipt": entry.receipt}


@router.get("/grids")
def grids(caller: Authenticated, known: Matching, page: Page) -> tuple[attempts.RatingGrid, ...]:
    """Return the latest attempts, grouped by pupil and series. `Link` leads to older ones."""
    with caller.journal.reading() as reader:
        return attempts.grids_of(reader, caller.viewer, known, page(known))


@router.get("/unrated")
def need_rating(caller: Authenticated, known: Matching, page: Page) -> tuple[attempts.Attempt, ...]:
    """Return the latest attempts that need your rating. `Link` leads to older ones."""
    with caller.journal.reading() as reader:
        return attempts.read(reader, caller.viewer, page(unrated(known, caller.viewer)))


@router.get("/lessons")
def all_lessons(
    caller: Authenticated, series: str | None = None
) -> tuple[claims.CurrentLesson, ...]:
    with caller.journal.reading() as reader:
        return claims.current_lessons(reader, series)


@router.post("/lessons/{lesson}/retire")
def retire_lesson(caller: Authenticated, lesson: str) -> lessons.Lesson:
    return lessons.retire(caller.journal, lesson, by=caller.name)


@router.get("/findings")
def findings(
    caller: Authenticated, known: Matching, series: str, page: Page
) -> series_findings.SeriesFindings:
    """Count the detectors' findings in the latest attempts, before and after each lesson."""
    with caller.journal.reading() as reader:
        taught = claims.current_lessons(reader, series, brief=True)
        return series_findings.count(reader, page(known), taught)


@router.get("/reviews")
def all_reviews(caller: Authenticated) -> list[reviews.Review]:
    with caller.journal.reading() as reader:
        return [reviews.find(reader, name) for name in reviews.ids(reader)]


@router.post("/reviews")
def start_review(caller: Authenticated, new: NewReview) -> action_log.ReviewResult:
    person = Participant.person(caller.name, caller.role)
    return phases.ignite(caller.journal, person, new.title, lesson=new.lesson)


@router.get("/reviews/{review}")
def one_review(caller: Authenticated, review: str) -> reviews.Review:
    with caller.journal.reading() as reader:
        return reviews.find(reader, review)


@router.post("/reviews/{review}/{step}")
def advance_review(
    caller: Authenticated, review: str, step: steps.ReviewStep, new: NewStep | None = None
) -> action_log.ReviewResult:
    """Take a step on the human track, as the `librarian review` command of that name does."""
    action = steps.ACTIONS[step](new or NewStep())
    person = Participant.person(caller.name, caller.role)
    return action_log.perform(caller.journal, review, person, action)
