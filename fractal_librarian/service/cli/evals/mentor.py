"""`librarian mentor`: read and answer agents' questions."""

import getpass
import sys
from typing import Annotated

from cyclopts import App, Parameter

from fractal_librarian.base.text import gist, indented
from fractal_librarian.evals.forge.attempts import place_in_trends
from fractal_librarian.evals.forge.infrastructure_faults import (
    FaultKind,
    report_fault,
    withdraw_fault,
)
from fractal_librarian.evals.mentoring import advice, questions
from fractal_librarian.evals.mentoring.advice import delivery
from fractal_librarian.evals.mentoring.questions import Advice
from fractal_librarian.journal import Journal
from fractal_librarian.lease.mission_state import MissionStatus, load
from fractal_librarian.service.cli.output import AsJson, print_json, print_table, say, say_document
from fractal_librarian.service.wiring import open_journal

app = App("mentor", help="Read and answer agents' questions.")

Text = Annotated[str, Parameter(help="The advice, or - for stdin.", allow_leading_hyphen=True)]
Name = Annotated[str | None, Parameter(help="The mentor's name. The default is your login.")]

_QUESTION_WIDTH = 80


@app.command(sort_key=0)
def inbox(
    *,
    every: Annotated[bool, Parameter(name="--all", negative=(), help="Include answered.")] = False,
    as_json: AsJson = False,
) -> None:
    """List unanswered questions, oldest first."""
    with open_journal().reading() as reader:
        found = questions.inbox(reader, answered=every)
    if as_json:
        print_json({"questions": [question.model_dump(mode="json") for question in found]})
    elif found:
        print_table(("Receipt", "Mission", "Asked", "State", "Question"), map(_row, found))
        say("", f"Read one: librarian mentor show {found[0].receipt}")
    else:
        say("There are no unanswered questions.")


@app.command(sort_key=1)
def show(question: str, /, *, as_json: AsJson = False) -> None:
    """Show a question, given its receipt, with the calls that led to it and any answers."""
    with open_journal().reading() as reader:
        found = questions.question(reader, question)
        deliveries = {given.receipt: delivery(reader, given) for given in found.answers}
    if as_json:
        print_json(found.model_dump(mode="json"))
        return
    asked = f"{found.at.astimezone():%Y-%m-%d %H:%M}"
    say(f"{found.receipt} from {found.mission} ({found.state.text()}), {asked}")
    say("", "The agent says")
    for field in (name for name in questions.FIELDS if getattr(found, name)):
        say_document(f"  {field.capitalize():<12} {indented(getattr(found, field), 15)}")
    say("", "The journal shows" + ("" if found.receipts else " no earlier call."))
    for call in found.receipts:
        say(f"  {call.receipt} {call.status}: {' '.join(call.name.split())} {call.arguments}")
        say_document(f"      {indented(call.said, 6)}")
    for stop in found.stops:
        say("", f"Stopped: {stop.what} It can be cleared by {stop.condition.cleared_by}.")
    if found.model_failure:
        say("", f"Left for a person: {found.model_failure}")
    for given in found.answers:
        say("", f"{given.receipt} {given.mentor}{' (a model)' * given.model} answered")
        say_document(f"  {indented(given.text, 2)}")
        say(deliveries[given.receipt])
        _print_unsupported(given)
    if not found.answers:
        say("", f'Answer it: librarian mentor answer {found.receipt} "..."')


@app.command(sort_key=2)
def answer(question: str, text: Text, /, *, mentor: Name = None, as_json: AsJson = False) -> None:
    """Answer a question, given its receipt. This clears a loop stop, but grants no permission."""
    journal = open_journal()
    _confirm(journal, advice.answer(journal, question, _read(text), _mentor_name(mentor)), as_json)


@app.command(sort_key=3)
def advise(mission: str, text: Text, /, *, mentor: Name = None, as_json: AsJson = False) -> None:
    """Give a mission's agent advice that it did not ask for."""
    journal = open_journal()
    _confirm(journal, advice.advise(journal, mission, _read(text), _mentor_name(mentor)), as_json)


@app.command(sort_key=4)
def fault(
    mission: str,
    kind: FaultKind,
    /,
    *,
    note: str = "",
    mentor: Name = None,
    as_json: AsJson = False,
) -> None:
    """Record an infrastructure fault, so that the pupil is not blamed for it."""
    journal = open_journal()
    entry = report_fault(journal, mission, kind, note, by=_mentor_name(mentor))
    if as_json:
        print_json({"mission": entry.mission, "receipt": entry.receipt, "fault": kind})
        return
    with journal.reading() as reader:
        say(f"Recorded as {entry.receipt}. {place_in_trends(reader, entry.mission)}")


@app.command(sort_key=5)
def withdraw(fault: str, /, *, reason: str, mentor: Name = None, as_json: AsJson = False) -> None:
    """Withdraw a fault that was reported by mistake, given its receipt."""
    journal = open_journal()
    entry = withdraw_fault(journal, fault, reason, by=_mentor_name(mentor))
    if as_json:
        print_json({"mission": entry.mission, "receipt": entry.receipt})
        return
    with journal.reading() as reader:
        say(f"The fault is withdrawn. {place_in_trends(reader, entry.mission)}")


def _row(question: questions.MentorQuestion) -> tuple[str, ...]:
    state = "answered" if question.answers else "open"
    if question.state is not MissionStatus.ACTIVE:
        state += f", {question.state.text()}"
    asked = f"{question.at.astimezone():%m-%d %H:%M}"
    return (
        question.receipt,
        question.mission,
        asked,
        state,
        gist(question.question, _QUESTION_WIDTH),
    )


def _confirm(journal: Journal, advice: Advice, as_json: bool) -> None:
    if as_json:
        print_json(advice.model_dump(mode="json"))
        return
    with journal.reading() as reader:
        say(f"Recorded as {advice.receipt}. {delivery(reader, advice)}")
        state = load(reader, advice.mission).state
    _print_unsupported(advice)
    for stop in () if state.ended else state.stops:
        say(f"Still stopped: {stop.what} {stop.explain(advice.mission)['how']}")


def _print_unsupported(advice: Advice) -> None:
    if advice.unsupported:
        say(f"Flagged, because no receipt contains them: {'; '.join(advice.unsupported)}")


def _read(text: str) -> str:
    return sys.stdin.read() if text == "-" else text


def _mentor_name(name: str | None) -> str:
    try:
        return name or getpass.getuser()
    except (KeyError, OSError):
        return "mentor"
