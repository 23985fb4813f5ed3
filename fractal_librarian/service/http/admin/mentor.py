"""The mentor's routes. The ledger is read as a mentor sees it, so rating here is blind too."""

from typing import Annotated

from fastapi import APIRouter, Depends
from pydantic import ConfigDict

from fractal_librarian.base.toml import InputError
from fractal_librarian.evals.forge import attempts, awards, lessons, ratings, transfer
from fractal_librarian.evals.forge import evidence_card as card
from fractal_librarian.evals.forge.facts import Transfer
from fractal_librarian.evals.forge.ratings import Viewer
from fractal_librarian.evals.forge.scale import Coordinate, Dimension
from fractal_librarian.evals.mentoring import advice, questions
from fractal_librarian.evals.review import claims
from fractal_librarian.journal import Value
from fractal_librarian.lease import operator_actions
from fractal_librarian.service.http.admin.callers import Caller, Calling
from fractal_librarian.service.missions.reports import Missing

router = APIRouter(tags=["mentor"])


def _known(caller: Calling, mission: str) -> str:
    with caller.journal.reading() as reader:
        try:
            return operator_actions.find(reader, mission).id
        except InputError as error:
            raise Missing(str(error)) from None


Known = Annotated[str, Depends(_known)]


class Body(Value):
    # FastAPI warns about a request's model that is built late.
    model_config = ConfigDict(defer_build=False)


class NewAdvice(Body):
    text: str


class Citing(Body):
    receipts: tuple[str, ...] = ()


class NewRating(Citing):
    dimension: Dimension
    coordinate: Coordinate | None
    reason: str
    provisional: bool = False


class NewStar(Citing):
    behaviour: str


class NewPhoenix(Citing):
    failure: str
    improvement: str


class NewLesson(Citing):
    text: str
    dimension: Dimension | None = None


class NewCheck(Citing):
    lesson: str | None = None
    outcome: Transfer
    reason: str


class NewFault(Body):
    kind: card.FaultKind
    note: str = ""


@router.get("/questions")
def inbox(caller: Calling, answered: bool = False) -> list[questions.Question]:
    with caller.journal.reading() as reader:
        return questions.inbox(reader, answered=answered)


@router.post("/questions/{receipt}/answers")
def answer(caller: Calling, receipt: str, new: NewAdvice) -> questions.Advice:
    return advice.answer(caller.journal, receipt, new.text, _name(caller))


@router.post("/missions/{mission}/corrections")
def correct(caller: Calling, mission: Known, new: NewAdvice) -> questions.Advice:
    return advice.advise(caller.journal, mission, new.text, _name(caller))


@router.get("/missions/{mission}/card")
def evidence_card(caller: Calling, mission: Known) -> card.Card:
    with caller.journal.reading() as reader:
        return card.card_of(reader, mission)


@router.get("/missions/{mission}/forge")
def attempt(caller: Calling, mission: Known) -> attempts.Attempt:
    with caller.journal.reading() as reader:
        return attempts.attempt(reader, operator_actions.find(reader, mission), Viewer.MENTOR)


@router.post("/missions/{mission}/ratings")
def rate(caller: Calling, mission: Known, new: NewRating) -> ratings.Cell:
    """A null coordinate means Not observed. To rate again is to revise."""
    return ratings.rate(caller.journal, mission, **dict(new), by=_name(caller))


@router.post("/missions/{mission}/stars")
def star(caller: Calling, mission: Known, new: NewStar) -> awards.Star:
    return awards.star(caller.journal, mission, **dict(new), by=_name(caller))


@router.post("/missions/{mission}/phoenixes")
def phoenix(caller: Calling, mission: Known, new: NewPhoenix) -> awards.Phoenix:
    return awards.phoenix(caller.journal, mission, **dict(new), by=_name(caller))


@router.post("/missions/{mission}/lessons")
def write_lesson(caller: Calling, mission: Known, new: NewLesson) -> lessons.Lesson:
    return lessons.write(caller.journal, mission, **dict(new), by=_name(caller))


@router.post("/missions/{mission}/transfers")
def check_transfer(caller: Calling, mission: Known, new: NewCheck) -> lessons.Check:
    return transfer.check(caller.journal, mission, **dict(new), by=_name(caller))


@router.post("/missions/{mission}/faults")
def report_fault(caller: Calling, mission: Known, new: NewFault) -> dict[str, str]:
    return {"receipt": card.report_fault(caller.journal, mission, new.kind, new.note).receipt}


@router.get("/grids")
def grids(
    caller: Calling, pupil: str | None = None, series: str | None = None
) -> tuple[attempts.Grid, ...]:
    with caller.journal.reading() as reader:
        return attempts.grids(reader, Viewer.MENTOR, pupil=pupil, series=series)


@router.get("/lessons")
def all_lessons(caller: Calling, series: str | None = None) -> tuple[lessons.Lesson, ...]:
    with caller.journal.reading() as reader:
        return claims.current_lessons(reader, series)


@router.post("/lessons/{lesson}/retire")
def retire_lesson(caller: Calling, lesson: str) -> lessons.Lesson:
    return lessons.retire(caller.journal, lesson, by=_name(caller))


def _name(caller: Caller) -> str:
    return caller.bearer.label or caller.role.value
