"""`librarian mentor ...`."""

import getpass
import sys
from typing import Annotated

from cyclopts import App, Parameter

from fractal_librarian.base.text import gist
from fractal_librarian.evals.forge.infrastructure_faults import FaultKind, report_fault
from fractal_librarian.evals.mentoring import advice, questions
from fractal_librarian.evals.mentoring.questions import Advice
from fractal_librarian.journal import Journal
from fractal_librarian.lease.mission_state import load
from fractal_librarian.service.cli.output import (
    AsJson,
    indented,
    print_json,
    print_table,
    say,
    say_document,
)
from fractal_librarian.service.wiring import open_journal

app = App("mentor", help="Read and answer agents' questions.")

Text = Annotated[str, Parameter(help="The advice, or - to read it in.", allow_leading_hyphen=True)]
Name = Annotated[str | None, Parameter(help="The mentor's name. The default is your login.")]

_GIST = 80


@app.command(sort_key=0)
def inbox(
    *,
    every: Annotated[bool, Parameter(name="--all", negative=(), help="Answered ones too.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the questions that await an answer, oldest first."""
    with open_journal().reading() as reader:
        found = questions.inbox(reader, answered=every)
    if as_json:
        print_json({"questions": [question.model_dump(mode="json") for question in found]})
    elif found:
        print_table(("Receipt", "Mission", "Asked", "State", "Question"), map(_row, found))
        say("", f"Read one: librarian mentor show {found[0].receipt}")
    else:
        say("No question awaits an answer.")


@app.command(sort_key=1)
def show(question: str, /, *, as_json: AsJson = False) -> None:
    """Show a question, given its receipt, with the calls that led to it and any answers."""
    with open_journal().reading() as reader:
        found = questions.question(reader, question)
    if as_json:
        print_json(found.model_dump(mode="json"))
        return
    say(f"{found.receipt} from {found.mission}, {found.at.astimezone():%Y-%m-%d %H:%M}")
    say("", "The agent says")
    for field in questions.FIELDS:
        say_document(f"  {field.capitalize():<12} {indented(getattr(found, field), 15)}")
    say("", "The journal shows" + ("" if found.receipts else " no earlier call."))
    for call in found.receipts:
        say(f"  {call.receipt} {call.status}: {' '.join(call.name.split())} {call.arguments}")
        say_document(f"      {indented(call.said, 6)}")
    for stop in found.stops:
        say("", f"Stopped: {stop.what} It can be lifted by {stop.condition.lifted_by}.")
    if found.model_failure:
        say("", f"Left for a person: {found.model_failure}")
    for given in found.answers:
        say("", f"{given.receipt} {given.mentor}{' (a model)' * given.model} answered")
        say_document(f"  {indented(given.text, 2)}")
        _say_flags(given)
    if not found.answers:
        say("", f'Answer it: librarian mentor answer {found.receipt} "..."')


@app.command(sort_key=2)
def answer(question: str, text: Text, /, *, mentor: Name = None, as_json: AsJson = False) -> None:
    """Answer a question, given its receipt. This lifts a loop stop, and grants nothing."""
    journal = open_journal()
    _confirm(journal, advice.answer(journal, question, _read(text), _who(mentor)), as_json)


@app.command(sort_key=3)
def advise(mission: str, text: Text, /, *, mentor: Name = None, as_json: AsJson = False) -> None:
    """Give a mission's agent a correction that it did not ask for."""
    journal = open_journal()
    _confirm(journal, advice.advise(journal, mission, _read(text), _who(mentor)), as_json)


@app.command(sort_key=4)
def fault(mission: str, kind: FaultKind, /, *, note: str = "", as_json: AsJson = False) -> None:
    """Record a fault of the infrastructure, so that it is not held against the pupil."""
    entry = report_fault(open_journal(), mission, kind, note)
    if as_json:
        print_json({"mission": entry.mission, "receipt": entry.receipt, "fault": kind})
    else:
        say(f"Recorded as {entry.receipt}. The card of {entry.mission} lists it as a condition.")


def _row(question: questions.Question) -> tuple[str, ...]:
    state = "answered" if question.answers else "open, stopped" if question.stops else "open"
    asked = f"{question.at.astimezone():%m-%d %H:%M}"
    return question.receipt, question.mission, asked, state, gist(question.question, _GIST)


def _confirm(journal: Journal, advice: Advice, as_json: bool) -> None:
    if as_json:
        print_json(advice.model_dump(mode="json"))
        return
    say(f"Recorded as {advice.receipt}. The agent of {advice.mission} gets it on its next call.")
    _say_flags(advice)
    with journal.reading() as reader:
        standing = load(reader, advice.mission).standing
    for stop in () if standing.ended else standing.stops:
        say(f"Still stopped: {stop.what} {stop.explain(advice.mission)['how']}")


def _say_flags(advice: Advice) -> None:
    if advice.unsupported:
        say(f"Flagged, since no receipt holds them: {'; '.join(advice.unsupported)}")


def _read(text: str) -> str:
    return sys.stdin.read() if text == "-" else text


def _who(name: str | None) -> str:
    try:
        return name or getpass.getuser()
    except (KeyError, OSError):
        return "mentor"
