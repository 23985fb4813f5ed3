"""Questions that a server asks during a call (MCP's "elicitation"), and the operator's answers.

Only the operator answers: a server asks in order to reach a person, so the agent cannot confirm
its own call. Questions and answers are journal entries, which lets any process answer.
"""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from typing import ClassVar

from fractal_librarian.base.errors import InputError
from fractal_librarian.broker import jobs
from fractal_librarian.broker.call import Call
from fractal_librarian.broker.replies import Invalid
from fractal_librarian.broker.schemas import normalise, properties_of, types_of
from fractal_librarian.journal import Entry, Fact, Journal, Json, Reader, Role, Value, to_json
from fractal_librarian.upstreams.arguments import ArgumentValidator


class AnswerAction(StrEnum):
    ACCEPT = "accept"
    DECLINE = "decline"
    CANCEL = "cancel"


class ServerAsked(Fact):
    """The body has the `message`, and a `form` (a JSON Schema) or a `url`."""

    kind: ClassVar[str] = "upstream_asked"
    server: str
    calls: tuple[int, ...]
    """The calls that may have caused it. Servers on older protocols do not say which did."""


class ServerAnswered(Fact):
    """The body has the `values` for the form."""

    kind: ClassVar[str] = "upstream_answered"
    question: int
    action: AnswerAction


class QuestionField(Value):
    name: str
    title: str
    description: str
    required: bool
    default: str | None
    choices: tuple[str, ...]
    multiple: bool


class ServerQuestion(Value):
    """A question that waits for an answer. Its message, form and URL are the server's words."""

    receipt: str
    at: datetime
    server: str
    jobs: tuple[jobs.Job, ...]
    message: str
    form: Json | None = None
    url: str | None = None

    @property
    def fields(self) -> list[QuestionField]:
        form = self.form or {}
        required = form.get("required", ())
        return [_field(name, part, name in required) for name, part in properties_of(form).items()]


class ServerAnswer(Value):
    action: AnswerAction
    values: Json | None = None


def open_questions(reader: Reader) -> list[ServerQuestion]:
    """Return the unanswered questions whose call is still running, oldest first."""
    running = {job.call: job for job in jobs.unfinished(reader) if not job.cancelled}
    if not running:
        return []
    found: dict[int, ServerQuestion] = {}
    for entry in list(reader.entries(kinds=[ServerAsked, ServerAnswered], after=min(running))):
        match entry.fact:
            case ServerAnswered(question=question):
                found.pop(question, None)
            case ServerAsked(server=server, calls=calls) if running.keys() & calls:
                body = reader.body(entry.seq) or {}
                found[entry.seq] = ServerQuestion(
                    receipt=entry.receipt,
                    at=entry.at,
                    server=server,
                    jobs=tuple(running[call] for call in calls if call in running),
                    message=body.get("message", "(erased)"),
                    form=body.get("form"),
                    url=body.get("url"),
                )
    return list(found.values())


def answer_question(
    journal: Journal, receipt: str, values: Json, *, decline: bool = False
) -> ServerAnswer:
    """Record the operator's answer, or raise InputError. Text is converted to each field's type."""
    if decline and values:
        raise InputError("Either give values or decline.")
    if journal.secrets.found_in(values):
        raise InputError("The answer contains a secret. A server may not ask for one in a form.")
    with journal.writing() as writer:
        entry = writer.resolve(receipt, None)
        waiting = {question.receipt: question for question in open_questions(writer)}
        if entry is None or entry.receipt not in waiting:
            others = f"These are: {', '.join(waiting)}." if waiting else "None is."
            raise InputError(f"{receipt} is not a question that is waiting for an answer. {others}")
        if decline:
            answer = ServerAnswer(action=AnswerAction.DECLINE)
        else:
            filled = _fill_in(waiting[entry.receipt], values)
            answer = ServerAnswer(action=AnswerAction.ACCEPT, values=filled)
        fact = ServerAnswered(question=entry.seq, action=answer.action)
        writer.append(entry.mission, Role.OPERATOR, fact, {"values": answer.values})
        writer.durable = True
    return answer


def ask(journal: Journal, server: str, calls: Sequence[Call], body: Json) -> Entry:
    """Record a question, under its mission if only one can have caused it."""
    mission, *others = {call.mission.id for call in calls}
    fact = ServerAsked(server=server, calls=tuple(call.seq for call in calls))
    with journal.writing() as writer:
        return writer.append("" if others else mission, Role.LIBRARIAN, fact, body)


def answer_to(journal: Journal, question: Entry) -> ServerAnswer | None:
    with journal.reading() as reader:
        return _recorded_answer(reader, question)


def withdraw(journal: Journal, question: Entry) -> None:
    """Close a question that nothing waits for any more, unless it has been answered."""
    with journal.writing() as writer:
        if _recorded_answer(writer, question) is None:
            fact = ServerAnswered(question=question.seq, action=AnswerAction.CANCEL)
            writer.append(question.mission, Role.LIBRARIAN, fact)


def _recorded_answer(reader: Reader, question: Entry) -> ServerAnswer | None:
    for entry in list(reader.entries(kinds=[ServerAnswered], after=question.seq)):
        if isinstance(entry.fact, ServerAnswered) and entry.fact.question == question.seq:
            values = (reader.body(entry.seq) or {}).get("values")
            return ServerAnswer(action=entry.fact.action, values=values)
    return None


def _field(name: str, schema: Json, required: bool) -> QuestionField:
    multiple = "array" in types_of(schema)
    item = schema["items"] if multiple and isinstance(schema.get("items"), dict) else schema
    options = item.get("oneOf") or item.get("anyOf") or ()
    choices = item.get("enum") or [
        o["const"] for o in options if isinstance(o, dict) and "const" in o
    ]
    return QuestionField(
        name=name,
        title=str(schema.get("title") or name),
        description=str(schema.get("description") or ""),
        required=required and "default" not in schema,
        default=_as_text(schema["default"]) if schema.get("default") is not None else None,
        choices=tuple(map(_as_text, (True, False) if "boolean" in types_of(item) else choices)),
        multiple=multiple,
    )


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else to_json(value)


def _fill_in(question: ServerQuestion, values: Json) -> Json | None:
    if question.form is None:
        if values:
            raise InputError(f"{question.receipt} has no fields. Answer it without values.")
        return None
    fields = properties_of(question.form)
    defaults = {name: part["default"] for name, part in fields.items() if "default" in part}
    try:
        validator = ArgumentValidator(question.receipt, question.form)
        filled = normalise(defaults | values, question.form)
        validator.check(filled)
    except (Invalid, ValueError) as error:
        raise InputError(f"The answer does not fit the question: {error}") from error
    return filled
