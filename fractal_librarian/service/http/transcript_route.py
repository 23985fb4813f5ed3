"""POST /turns: a runtime reports a chat turn, and gets the mission's status for the next prompt.

The request does not count as a call by the agent.
"""

from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from fractal_librarian.broker import replies
from fractal_librarian.broker.operations import Broker, journal_unavailable
from fractal_librarian.evals.mentoring.advice import as_note, take_unread
from fractal_librarian.evals.mission_status import overview
from fractal_librarian.evals.trace.chat_turns import ChatTurn, record_turn
from fractal_librarian.journal import JournalError, Json, Writer, to_json
from fractal_librarian.lease.mission_state import load
from fractal_librarian.service.dispatch import Dispatcher, bearer_token, reject, respond


def briefing(broker: Broker, writer: Writer, mission: str) -> str:
    """Return the mission's status in a few lines.

    This takes a writer so that advice is marked as read in the same transaction.
    """
    status = overview(broker.journal, writer, mission)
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
    advice = replies.describe_step(load(writer, mission).lease, status.next)
    return "\n".join([*lines, f"Next: {advice or replies.GO_ON}"])


def transcript_route(dispatcher: Dispatcher) -> Route:
    async def answer(request: Request) -> Response:
        token = bearer_token(request.headers.get("authorization"))
        try:
            return await run_in_threadpool(_answer, dispatcher, token, await request.body())
        except ClientDisconnect:
            return Response(status_code=400)
        except JournalError:
            return respond(journal_unavailable(), 503)

    return Route("/turns", answer, methods=["POST"])


def _answer(dispatcher: Dispatcher, token: str, body: bytes) -> Response:
    if not isinstance(mission := dispatcher.mission_of(token), str):
        return respond(mission, 403)
    try:
        turn = ChatTurn.model_validate_json(body)
    except ValidationError as error:
        fault = error.errors()[0]
        message = f"{'.'.join(map(str, fault['loc']))[:40] or 'The body'}: {fault['msg']}."
        return reject(400, "bad_turn", message, "Send source, id, speaker and text as JSON.")
    with dispatcher.broker.journal.writing() as writer:
        reply: Json = {"recorded": record_turn(writer, mission, turn)}
        # Only a user's turn is followed by a model that would read it.
        if turn.speaker == "user":
            reply["briefing"] = briefing(dispatcher.broker, writer, mission)
    return Response(to_json(reply), media_type="application/json")
