"""The Inbox: agents' open questions, and the latest advice with its delivery."""

from fastapi import APIRouter
from starlette.responses import Response

from fractal_librarian.evals.mentoring import advice, questions
from fractal_librarian.evals.mentoring.questions import Advice
from fractal_librarian.journal import receipt_of
from fractal_librarian.service.console.mentor.paging import PageNumber, page_of
from fractal_librarian.service.console.sessions import LoggedIn, PageRequest

router = APIRouter()

_QUESTIONS_PER_PAGE = 20
_LATEST_ADVICE = 10


@router.get("/inbox")
def inbox(visit: LoggedIn, page: PageNumber = 1) -> Response:
    ended = {mission.id for mission in visit.missions.newest_first() if mission.state.ended}
    with visit.journal.reading() as reader:
        waiting = page_of(
            visit, questions.unanswered(reader, last=ended), page, _QUESTIONS_PER_PAGE
        )
        latest = questions.latest_advice(reader, _LATEST_ADVICE)
        answered = dict.fromkeys(given.question for given in latest if given.question)
        return visit.render(
            "mentor/inbox.html",
            page=waiting,
            waiting=[questions.question(reader, receipt_of(seq)) for seq in waiting.items],
            answered=[questions.question(reader, receipt) for receipt in answered],
            unasked=[given for given in latest if not given.question],
            delivery=lambda given: advice.delivery(reader, given),
            longest=advice.LONGEST_ADVICE,
        )


@router.get("/inbox/{receipt}")
def one_question(visit: LoggedIn, receipt: str) -> Response:
    with visit.journal.reading() as reader:
        return visit.render(
            "mentor/question.html",
            asked=questions.question(reader, receipt),
            delivery=lambda given: advice.delivery(reader, given),
            longest=advice.LONGEST_ADVICE,
        )


@router.post("/inbox/{receipt}")
def answer(visit: LoggedIn, receipt: str) -> Response:
    seen = visit.field("answers_seen")[:9]
    sent = advice.answer(
        visit.journal,
        receipt,
        visit.field("text"),
        visit.signer,
        answers_seen=int(seen) if seen.isdecimal() else None,
    )
    return visit.redirect("/inbox", confirmation(visit, sent))


def confirmation(visit: PageRequest, sent: Advice) -> str:
    flagged = f" Flagged, because no receipt contains them: {'; '.join(sent.unsupported)}."
    with visit.journal.reading() as reader:
        delivery = advice.delivery(reader, sent)
    return f"Your advice is recorded. {delivery}{flagged if sent.unsupported else ''}"
