"""Records the turns of a live chat, as a runtime reports them to `/turns`."""

import hashlib
from typing import Annotated, Literal

from pydantic import Field

from fractal_librarian.evals.trace.events import Speaker, TurnReported
from fractal_librarian.journal import Role, Writer
from fractal_librarian.lease.mission_state import load
from fractal_librarian.lease.terms import Terms

_TURNS_COMPARED = 500  # kept small, because other writers wait while these are read


class ChatTurn(Terms):
    source: Annotated[str, Field(pattern=r"^[a-z0-9-]{1,40}$")]
    id: Annotated[str, Field(min_length=1, max_length=500)]
    speaker: Literal["user", "assistant"]
    text: str


def record_turn(writer: Writer, mission: str, turn: ChatTurn) -> bool:
    """Append the turn to the journal. Return False if it is empty, a repeat, or too late."""
    # The key is permanent, so it must not depend on the text, which may have to be erased.
    key = hashlib.sha256(f"{turn.source} {turn.speaker} {turn.id}".encode()).hexdigest()
    fact = TurnReported(speaker=Speaker(turn.speaker), source=turn.source, key=key)
    entries = writer.entries(mission, [TurnReported], newest_first=True, limit=_TURNS_COMPARED)
    earlier = [entry.fact for entry in entries if isinstance(entry.fact, TurnReported)]
    if not turn.text.strip() or fact in earlier:
        return False
    if load(writer, mission).state.ended:
        # Record the agent's final reply, but no later chat.
        unanswered = earlier and earlier[0].speaker is Speaker.USER
        if not (unanswered and fact.speaker is Speaker.ASSISTANT):
            return False
    writer.append(mission, Role.AGENT, fact, {"text": turn.text})
    return True
