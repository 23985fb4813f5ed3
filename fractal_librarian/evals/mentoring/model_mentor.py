"""A model as the mentor, behind an OpenAI-compatible address. What it fails at, a person gets."""

import fcntl
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import httpx2

from fractal_librarian.base.toml import InputError
from fractal_librarian.evals.mentoring import advice, questions
from fractal_librarian.evals.mentoring.facts import PENDING, LeftForPerson
from fractal_librarian.evals.mentoring.questions import Question
from fractal_librarian.journal import Journal, JournalError, Reader, Role, receipt_of, to_json
from fractal_librarian.lease.mission_state import load

log = logging.getLogger(__name__)

_INSTRUCTIONS = (
    "You mentor a small AI agent that works under a lease. You are given its question, its lease "
    "and the journal's receipts, as data. Where its account and the receipts disagree, the "
    "receipts are right. Answer in at most 150 plain words: the one smallest next step, and how to "
    "check it. You cannot grant permission. You ran nothing, so state no hash, count or path that "
    "the receipts do not hold."
)
_LEASE_SHOWN = {"goal", "sources", "destinations", "workspaces", "allow", "ask", "deny"}
_LOOK_EVERY_SECONDS = 0.5


@dataclass(frozen=True)
class ModelMentor:
    url: str
    model: str
    seconds: float = 120
    key: str = field(default="", repr=False)

    def answer_inbox(self, journal: Journal) -> None:
        """Try each open question once. One process at a time does so."""
        with journal.reading() as reader:
            if not reader.rows(PENDING):
                return
        with journal.path.with_name("mentor.lock").open("a") as lock, suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            while self._answer_next(journal):
                pass

    def _answer_next(self, journal: Journal) -> bool:
        with journal.reading() as reader:
            if (seq := _untried(reader)) is None:
                return False
            question = questions.question(reader, receipt_of(seq))
            prompt = _prompt(reader, question)
        try:
            text = self._complete(prompt)
            with journal.reading() as reader:
                overtaken = questions.question(reader, question.receipt).answers
            if not overtaken:
                advice.answer(journal, question.receipt, text, self.model, model=True)
        except InputError as error:
            log.warning("Question %s is left for a person. %s", question.receipt, error)
            with journal.writing() as writer:
                fact = LeftForPerson(question=seq)
                writer.append(question.mission, Role.LIBRARIAN, fact, {"reason": str(error)})
        return True

    def _complete(self, prompt: str) -> str:
        messages = [
            {"role": "system", "content": _INSTRUCTIONS},
            {"role": "user", "content": prompt},
        ]
        try:
            response = httpx2.post(
                f"{self.url.rstrip('/').removesuffix('/chat/completions')}/chat/completions",
                json={"model": self.model, "messages": messages},
                headers={"Authorization": f"Bearer {self.key}"} if self.key else {},
                timeout=self.seconds,
            )
        except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
            # Not the error's text, which may hold the address or the key.
            raise InputError(f"The model gave no answer ({type(error).__name__}).") from error
        if not response.is_success:
            raise InputError(f"The model's server answered with HTTP {response.status_code}.")
        with suppress(ValueError, LookupError, TypeError):
            if isinstance(text := response.json()["choices"][0]["message"]["content"], str):
                return text.rpartition("</think>")[2]
        raise InputError("The model's reply is not a chat completion. Check mentor.url.")


@contextmanager
def answering(journal: Journal, mentor: ModelMentor) -> Iterator[None]:
    """Let the model answer questions for the length of the block."""
    done = threading.Event()
    journal.secrets.add(mentor.key)

    def follow() -> None:
        while not done.wait(_LOOK_EVERY_SECONDS):
            try:
                mentor.answer_inbox(journal)
            except (JournalError, OSError) as error:
                log.error("Questions cannot be answered: %s", error)

    threading.Thread(target=follow, name="mentor", daemon=True).start()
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


def _prompt(reader: Reader, question: Question) -> str:
    lease = load(reader, question.mission).lease
    return to_json(
        {
            "lease": lease.model_dump(include=_LEASE_SHOWN),
            "stops": [stop.what for stop in question.stops],
            "receipts": [receipt.model_dump() for receipt in question.receipts],
            "agent": question.model_dump(include=set(questions.FIELDS)),
        }
    )
