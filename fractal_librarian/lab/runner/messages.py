"""The messages that a model sees, and how much of its context they take.

What the runner itself tells a model. It all comes from the lease and the journal.
"""

from collections.abc import Sequence
from typing import Literal

from fractal_librarian.broker import replies
from fractal_librarian.broker.operations import Broker
from fractal_librarian.broker.search.results import tokens_in
from fractal_librarian.capabilities.mission_status import overview
from fractal_librarian.evals.forge.detectors.words import needless_permission
from fractal_librarian.evals.forge.evidence_card import attempt_of
from fractal_librarian.evals.mentoring.advice import as_note, take_unread
from fractal_librarian.journal import Json, to_json
from fractal_librarian.lab.model import Completion, Message
from fractal_librarian.lease.mission_state import load

_FULL = 0.8
"""The rest is for the answer, and for the error in our estimate."""
_CARRIED = 0.3


class Conversation:
    def __init__(self, system: str, room: int) -> None:
        self.messages = [Message("system", system)]
        self._room = room
        self._counted = (0, 0)
        """How many messages the provider has counted, and its count."""

    @property
    def has_turns(self) -> bool:
        return any(message.role == "assistant" for message in self.messages)

    def take(self, answer: Completion) -> None:
        if answer.message.text or answer.message.calls:  # providers refuse an empty message
            self.messages.append(answer.message)
        if answer.input_tokens:
            self._counted = (len(self.messages), answer.input_tokens + answer.output_tokens)

    def full(self, tools: Sequence[Json]) -> bool:
        # A server that silently drops old turns counts too few, so our estimate is a floor.
        seen, count = self._counted
        sizes = [_size(message) for message in self.messages]
        size = max(count + sum(sizes[seen:]), sum(sizes) + tokens_in(to_json(tools)))
        return self.has_turns and size > self._room * _FULL

    def clear(self) -> list[str]:
        """Drop every turn. Gives the replies that the model has not yet seen, if they fit."""
        unseen: list[str] = []
        for message in reversed(self.messages):
            if message.role == "assistant":
                break
            if message.answers:
                unseen.insert(0, f"Your last {message.answers.name} gave: {message.text}")
        del self.messages[1:]
        self._counted = (0, 0)
        if tokens_in("".join(unseen)) > self._room * _CARRIED:
            return ["Your last reply was too long to show. Ask for less at a time."]
        return unseen


def _size(message: Message) -> int:
    return tokens_in(message.text + "".join(c.name + c.arguments for c in message.calls))


Pause = Literal["permission", "unfinished"]

BEGIN = "Begin the mission."
RESUMED = "The mission is under way. Your earlier turns are not shown."
WOKEN = "The wait is over."
NUDGES: dict[Pause, str] = {
    "permission": "You need no permission for what the lease allows. Nothing else is granted.",
    "unfinished": "The mission is not complete. Words do nothing: call a tool.",
}

_ENTRIES_READ = 30
_A_CALL = 'invoke {"name"'
_AT_ONCE = "Invoke it now, with exactly that name and those arguments."


def status(broker: Broker, mission: str) -> str:
    """What `mission.status` would answer, without a call on the agent's record."""
    with broker.journal.reading() as reader:
        result = overview(broker, reader, mission).result
    return f"mission.status: {to_json(result)}\n{next_step(broker, mission)}"


def next_step(broker: Broker, mission: str) -> str:
    with broker.journal.reading() as reader:
        advice = overview(broker, reader, mission).next
        spelled = replies.spell(load(reader, mission).lease, advice) or replies.GO_ON
    # A small model otherwise begins by searching, even with the very call before it.
    return f"Next: {spelled} {_AT_ONCE}" if _A_CALL in spelled else f"Next: {spelled}"


def unread_advice(broker: Broker, mission: str) -> list[str]:
    with broker.journal.writing() as writer:
        return [as_note(advice) for advice in take_unread(writer, mission)]


def pause_of(broker: Broker, mission: str, said: str) -> Pause | None:
    """Why the model ended its turn. None for a question that the lease cannot answer."""
    with broker.journal.reading() as reader:
        attempt = attempt_of(reader, mission, _ENTRIES_READ)
    latest = [turn.receipt for _, turn in attempt.said()][-1:] if said.strip() else []
    if any(set(latest) & set(found.receipts) for found in needless_permission(attempt)):
        return "permission"
    return None if said.rstrip().endswith("?") else "unfinished"
