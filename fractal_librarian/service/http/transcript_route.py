"""A mission's status in a few lines, for a runtime to put before the agent on every turn.

`/turns`: a runtime reports what was said and gets the briefing. It is no call by the agent.
"""

import hashlib
from typing import Annotated, Literal

from pydantic import Field, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from fractal_librarian.broker import replies
from fractal_librarian.broker.operations import Broker, unrecorded
from fractal_librarian.capabilities.mission_status import overview
from fractal_librarian.evals.mentoring.advice import as_note, take_unread
from fractal_librarian.evals.trace.events import Said, Speaker
from fractal_librarian.journal import JournalError, Json, Role, Writer, to_json
from fractal_librarian.lease.mission_state import load
from fractal_librarian.lease.terms import Terms
from fractal_librarian.service.dispatch import Door, token_in
from fractal_librarian.service.http.responses import respond, turn_away


def briefing(broker: Broker, writer: Writer, mission: str) -> str:
    """Takes a writer, so that what is told only once can be marked as told in the same step."""
    status = overview(broker, writer, mission)
    parts = status.result
    lines = [f"Mission: {mission} ({parts['state']})", f"Goal: {parts['goal']}"]
    for roots in ("sources", "destinations", "workspaces"):
        if roots in parts:
            lines.append(f"{roots.capitalize()}: {to_json(parts[roots])}")
    lines += [f"Stop: {stop['what']}" for stop in parts.get("stops", ())]
    lines += [f"Waiting for the operator: {name}" for name in parts.get("waiting", ())]
    lines += [f"Job: {to_json(job)}" for job in parts.get("jobs", ())]
    lines += [f"To prove: {proof}" for proof in parts.get("to_prove", ())]
    lines += parts.get("beliefs", ())
    lines += map(as_note, take_unread(writer, mission))
    advice = replies.spell(load(writer, mission).lease, status.next)
    return "\n".join([*lines, f"Next: {advice or replies.GO_ON}"])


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
