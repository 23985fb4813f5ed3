"""The conversation that a model sees, and the messages that the runner adds to it.

The runner's messages are built only from the lease and the journal.
"""

from collections.abc import Sequence
from dataclasses import replace

from fractal_librarian.broker import replies
from fractal_librarian.broker.operations import Broker
from fractal_librarian.broker.search.token_cost import estimate_tokens
from fractal_librarian.evals.forge.detectors.attempt_trace import read_trace
from fractal_librarian.evals.forge.detectors.words import needless_permission
from fractal_librarian.evals.mentoring.advice import as_note, take_unread
from fractal_librarian.evals.mission_status import overview
from fractal_librarian.journal import Json, to_json
from fractal_librarian.lab.model import Completion, Message
from fractal_librarian.lab.runner.options import PauseKind
from fractal_librarian.lease.mission_state import load

_FULL_SHARE = 0.8
"""The rest of the context is kept for the answer and for estimation error."""
_DEFAULT_CONTEXT_TOKENS = 16_000


BEGIN = "Begin the mission."
RESUMED = "The mission is in progress. Your earlier turns are not shown."
SWITCHED = "Calls are now asked for as JSON, which small models write more reliably."
LOOPING = "The same call was made {times} times, with nothing new in between."
BAD_CALL = "Your call could not be parsed, so nothing ran. Send it again as short, valid JSON."
WAIT_OVER = "The wait is over."
NUDGES: dict[PauseKind, str] = {
    "permission": "You need no permission for what the lease allows. Nothing else is granted.",
    "unfinished": "The mission is not complete. Text has no effect. Call a tool.",
}

_ENTRIES_READ = 30
_AT_ONCE = "Invoke it now, with exactly that name and those arguments."


class Conversation:
    def __init__(self, system: str, context_tokens: int | None) -> None:
        self.messages = [Message("system", system)]
        self.server_tokens: int | None = None
        """The size of the context, once the server has said it."""
        self._chosen_tokens = context_tokens
        self._counted = (0, 0)
        """The number of messages that the provider last counted, and their tokens."""

    @property
    def has_turns(self) -> bool:
        return any(message.role == "assistant" for message in self.messages)

    @property
    def _room(self) -> float:
        known = filter(None, (self._chosen_tokens, self.server_tokens))
        return min(known, default=_DEFAULT_CONTEXT_TOKENS) * _FULL_SHARE

    def add_answer(self, answer: Completion) -> None:
        self.server_tokens = answer.context_tokens or self.server_tokens
        if answer.message.text or answer.message.calls:  # providers refuse an empty message
            self.messages.append(answer.message)
        if answer.input_tokens:
            self._counted = (len(self.messages), answer.input_tokens + answer.output_tokens)

    def with_estimated_cost(self, answer: Completion, tools: Sequence[Json]) -> Completion:
        """Fill in the tokens of an answer to these messages, for a provider that reports none."""
        read = sum(map(_size, self.messages)) + estimate_tokens(to_json(tools))
        written = answer.output_tokens or _size(answer.message)
        return replace(answer, input_tokens=read, output_tokens=written)

    def is_full(self, tools: Sequence[Json]) -> bool:
        # A server that silently drops old turns undercounts, so our estimate is the minimum.
        seen, count = self._counted
        sizes = [_size(message) for message in self.messages]
        size = max(count + sum(sizes[seen:]), sum(sizes) + estimate_tokens(to_json(tools)))
        return self.has_turns and size > self._room

    def clear(self, summary: str, tools: Sequence[Json]) -> list[str]:
        """Drop all turns. Return the replies that the model has not seen yet, if they fit."""
        unseen: list[str] = []
        for message in reversed(self.messages):
            if message.role == "assistant":
                break
            if message.answers:
                unseen.insert(0, f"Your last {message.answers.name} gave: {message.text}")
        del self.messages[1:]
        self._counted = (0, 0)
        kept = "".join([self.messages[0].text, to_json(tools), summary, *unseen])
        if unseen and estimate_tokens(kept) > self._room:
            return ["Your last reply was too long to show. Ask for less at a time."]
        return unseen


def status(broker: Broker, mission: str) -> str:
    """Return what `mission.status` would, without recording a call by the agent."""
    with broker.journal.reading() as reader:
        result = overview(broker.journal, reader, mission).result
    return f"mission.status: {to_json(result)}\n{next_step(broker, mission)}"


def next_step(broker: Broker, mission: str) -> str:
    with broker.journal.reading() as reader:
        advice = overview(broker.journal, reader, mission).next
        step = replies.describe_step(load(reader, mission).lease, advice)
    # Without this, a small model searches first even when it is given the exact call.
    if step and isinstance(advice, replies.Step):
        return f"Next: {step} {_AT_ONCE}"
    return f"Next: {step or replies.GO_ON}"


def unread_advice(broker: Broker, mission: str) -> list[str]:
    with broker.journal.writing() as writer:
        return [as_note(advice) for advice in take_unread(writer, mission)]


def classify_pause(broker: Broker, mission: str, text: str) -> PauseKind | None:
    """Return why the model ended its turn, or None if it asked a real question."""
    with broker.journal.reading() as reader:
        attempt = read_trace(reader, mission, _ENTRIES_READ)
    latest = [turn.receipt for _, turn in attempt.said()][-1:] if text.strip() else []
    if any(set(latest) & set(found.receipts) for found in needless_permission(attempt)):
        return "permission"
    return None if text.rstrip().endswith("?") else "unfinished"


def _size(message: Message) -> int:
    return estimate_tokens(message.text + "".join(c.name + c.arguments for c in message.calls))
