"""`/turns`: a runtime reports what was said and gets the briefing. It is no call by the agent."""

import hashlib
from typing import Annotated, Literal

from pydantic import Field, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from fractal_librarian.broker.operations import unrecorded
from fractal_librarian.evals.trace.facts import Said, Speaker
from fractal_librarian.journal import JournalError, Json, Role, Writer, to_json
from fractal_librarian.lease.standing import load
from fractal_librarian.lease.terms import Terms
from fractal_librarian.service.briefing import briefing
from fractal_librarian.service.door import Door, token_in
from fractal_librarian.service.web.responses import respond, turn_away

_TURNS_COMPARED = 500  # every other writer waits while they are read


class Turn(Terms):
    source: Annotated[str, Field(pattern=r"^[a-z0-9-]{1,40}$")]
    id: Annotated[str, Field(min_length=1, max_length=500)]
    speaker: Literal["user", "assistant"]
    text: str


def route(door: Door) -> Route:
    async def answer(request: Request) -> Response:
        token = token_in(request.headers.get("authorization"))
        try:
            return await run_in_threadpool(_answer, door, token, await request.body())
        except ClientDisconnect:
            return Response(status_code=400)
        except JournalError:
            return respond(unrecorded(), 503)

    return Route("/turns", answer, methods=["POST"])


def _answer(door: Door, token: str, body: bytes) -> Response:
    if not isinstance(mission := door.mission_of(token), str):
        return respond(mission, 403)
    try:
        turn = Turn.model_validate_json(body)
    except ValidationError as error:
        fault = error.errors()[0]
        message = f"{'.'.join(map(str, fault['loc']))[:40] or 'The body'}: {fault['msg']}."
        return turn_away(400, "bad_turn", message, "Send source, id, speaker and text as JSON.")
    with door.broker.journal.writing() as writer:
        reply: Json = {"recorded": _record(writer, mission, turn)}
        # Only a user's turn is followed by a model that would read it.
        if turn.speaker == "user":
            reply["briefing"] = briefing(door.broker, writer, mission)
    return Response(to_json(reply), media_type="application/json")


def _record(writer: Writer, mission: str, turn: Turn) -> bool:
    # The key is permanent, so it owes nothing to the text, which may have to be erased.
    key = hashlib.sha256(f"{turn.source} {turn.speaker} {turn.id}".encode()).hexdigest()
    said = Said(speaker=Speaker(turn.speaker), source=turn.source, key=key)
    entries = writer.entries(mission, [Said], newest_first=True, limit=_TURNS_COMPARED)
    earlier = [entry.fact for entry in entries if isinstance(entry.fact, Said)]
    if not turn.text.strip() or said in earlier:
        return False
    if load(writer, mission).standing.ended:
        # The closing report belongs to the mission. Later chats do not.
        unanswered = earlier and earlier[0].speaker is Speaker.USER
        if not (unanswered and said.speaker is Speaker.ASSISTANT):
            return False
    writer.append(mission, Role.AGENT, said, {"text": turn.text})
    return True
