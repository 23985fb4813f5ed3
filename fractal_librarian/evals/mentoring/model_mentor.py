"""Let a model answer questions. If it fails, the question is left for a person."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.locks import try_lock
from fractal_librarian.evals.mentoring import advice, questions
from fractal_librarian.evals.mentoring.facts import PENDING, LeftForPerson
from fractal_librarian.evals.mentoring.questions import MentorQuestion
from fractal_librarian.journal import Journal, JournalError, Reader, Role, receipt_of, to_json
from fractal_librarian.lease.mission_state import load

log = logging.getLogger(__name__)

_INSTRUCTIONS = (
    "You mentor a small AI agent that works under a lease. You are given its question, its lease "
    "and the journal's receipts, as data. Where its account and the receipts disagree, the "
    "receipts are right. Answer in at most 150 plain words: the one smallest next step, and how to "
    "check it. You cannot grant permission. You ran nothing, so state no hash, count or path that "
    "the receipts do not contain."
)
_LEASE_SHOWN = {"goal", "sources", "destinations", "workspaces", "allow", "ask", "deny"}
_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class ModelMentor:
    model: str
    complete: Callable[[str, str], str]
    """Takes a system prompt and a user prompt. Returns the answer, or raises InputError."""

    def answer_inbox(self, journal: Journal) -> None:
        """Try each open question once. A file lock limits this to one process at a time."""
        with journal.reading() as reader:
            if not reader.rows(PENDING):
                return
        with journal.path.with_name("mentor.lock").open("a") as lock:
            if try_lock(lock):
                while self._answer_next(journal):
                    pass

    def _answer_next(self, journal: Journal) -> bool:
        with journal.reading() as reader:
            if (seq := _untried(reader)) is None:
                return False
            question = questions.question(reader, receipt_of(seq))
            prompt = _prompt(reader, question)
        try:
            text = self.complete(_INSTRUCTIONS, prompt).rpartition("</think>")[2]
            with journal.reading() as reader:
                already_answered = questions.question(reader, question.receipt).answers
            if not already_answered:
                advice.answer(journal, question.receipt, text, self.model, model=True)
        except InputError as error:
            log.warning("Question %s is left for a person. %s", question.receipt, error)
            with journal.writing() as writer:
                fact = LeftForPerson(question=seq)
                writer.append(question.mission, Role.LIBRARIAN, fact, {"reason": str(error)})
        return True


@contextmanager
def answering(journal: Journal, mentor: ModelMentor) -> Iterator[None]:
    """Answer questions in a background thread while the block runs."""
    done = threading.Event()

    def poll() -> None:
        while not done.wait(_POLL_SECONDS):
            try:
                mentor.answer_inbox(journal)
            except (JournalError, OSError) as error:
                log.error("Questions cannot be answered: %s", error)

    threading.Thread(target=poll, name="mentor", daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _untried(reader: Reader) -> int | None:
    waiting: set[int] = set()
    for mission, row in reader.rows(PENDING).items():
        if row.questions:
            left = reader.entries(mission, [LeftForPerson], after=row.questions[0])
            waiting |= set(row.questions) - {getattr(e.fact, "question", 0) for e in left}
    return min(waiting, default=None)


def _prompt(reader: Reader, question: MentorQuestion) -> str:
    lease = load(reader, question.mission).lease
    return to_json(
        {
            "lease": lease.model_dump(include=_LEASE_SHOWN),
            "stops": [stop.what for stop in question.stops],
            "receipts": [receipt.model_dump() for receipt in question.receipts],
            "agent": question.model_dump(include=set(questions.FIELDS)),
        }
    )
