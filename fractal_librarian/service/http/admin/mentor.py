"""The mentor's routes. As in the console, a self-rating is hidden until the mentor has rated."""

from typing import Annotated

from fastapi import APIRouter, Depends
from pydantic import ConfigDict

from fractal_librarian.base.errors import InputError
from fractal_librarian.evals import transfer
from fractal_librarian.evals.forge import attempts, awards, infrastructure_faults, lessons, ratings
from fractal_librarian.evals.forge import evidence_card as card
from fractal_librarian.evals.forge.facts import Transfer
from fractal_librarian.evals.forge.ratings import Viewer
from fractal_librarian.evals.mentoring import advice, questions
from fractal_librarian.evals.rating_scale import Coordinate, Dimension
from fractal_librarian.evals.review import claims
from fractal_librarian.journal import Value
from fractal_librarian.lease import operator_actions
from fractal_librarian.service.http.admin.auth import AdminCaller, Authenticated
from fractal_librarian.service.missions.reports import NotFoundError

router = APIRouter(tags=["mentor"])


def _mission_id(caller: Authenticated, mission: str) -> str:
    with caller.journal.reading() as reader:
        try:
            return operator_actions.find(reader, mission).id
        except InputError as error:
            raise NotFoundError(str(error)) from None


MissionId = Annotated[str, Depends(_mission_id)]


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


class NewTransferCheck(CitingRequest):
    lesson: str | None = None
    outcome: Transfer
    reason: str


class NewFault(MentorRequest):
    kind: infrastructure_faults.FaultKind
    note: str = ""


@router.get("/questions")
def inbox(caller: Authenticated, answered: bool = False) -> list[questions.MentorQuestion]:
    with caller.journal.reading() as reader:
        return questions.inbox(reader, answered=answered)


@router.post("/questions/{receipt}/answers")
def answer(caller: Authenticated, receipt: str, new: NewAdvice) -> questions.Advice:
    return advice.answer(caller.journal, receipt, new.text, _name(caller))


@router.post("/missions/{mission}/corrections")
def correct(caller: Authenticated, mission: MissionId, new: NewAdvice) -> questions.Advice:
    return advice.advise(caller.journal, mission, new.text, _name(caller))


@router.get("/missions/{mission}/card")
def evidence_card(caller: Authenticated, mission: MissionId) -> card.EvidenceCard:
    with caller.journal.reading() as reader:
        return card.card_of(reader, mission)


@router.get("/missions/{mission}/forge")
def attempt(caller: Authenticated, mission: MissionId) -> attempts.Attempt:
    with caller.journal.reading() as reader:
        return attempts.attempt(reader, operator_actions.find(reader, mission), Viewer.MENTOR)


@router.post("/missions/{mission}/ratings")
def rate(caller: Authenticated, mission: MissionId, new: NewRating) -> ratings.Cell:
    """Rate one dimension. A null coordinate means Not observed. Rating again revises it."""
    return ratings.rate(caller.journal, mission, **dict(new), by=_name(caller))


@router.post("/missions/{mission}/stars")
def star(caller: Authenticated, mission: MissionId, new: NewStar) -> awards.Star:
    return awards.star(caller.journal, mission, **dict(new), by=_name(caller))


@router.post("/missions/{mission}/phoenixes")
def phoenix(caller: Authenticated, mission: MissionId, new: NewPhoenix) -> awards.Phoenix:
    return awards.phoenix(caller.journal, mission, **dict(new), by=_name(caller))


@router.post("/missions/{mission}/lessons")
def write_lesson(caller: Authenticated, mission: MissionId, new: NewLesson) -> lessons.Lesson:
    return lessons.write(caller.journal, mission, **dict(new), by=_name(caller))


@router.post("/missions/{mission}/transfers")
def check_transfer(
    caller: Authenticated, mission: MissionId, new: NewTransferCheck
) -> lessons.Check:
    return transfer.check(caller.journal, mission, **dict(new), by=_name(caller))


@router.post("/missions/{mission}/faults")
def report_fault(caller: Authenticated, mission: MissionId, new: NewFault) -> dict[str, str]:
    return {
        "receipt": infrastructure_faults.report_fault(
            caller.journal, mission, new.kind, new.note
        ).receipt
    }


@router.get("/grids")
def grids(
    caller: Authenticated, pupil: str | None = None, series: str | None = None
) -> tuple[attempts.RatingGrid, ...]:
    with caller.journal.reading() as reader:
        return attempts.grids(reader, Viewer.MENTOR, pupil=pupil, series=series)


@router.get("/lessons")
def all_lessons(caller: Authenticated, series: str | None = None) -> tuple[lessons.Lesson, ...]:
    with caller.journal.reading() as reader:
        return claims.current_lessons(reader, series)


@router.post("/lessons/{lesson}/retire")
def retire_lesson(caller: Authenticated, lesson: str) -> lessons.Lesson:
    return lessons.retire(caller.journal, lesson, by=_name(caller))


def _name(caller: AdminCaller) -> str:
    return caller.bearer.label or caller.role.value
