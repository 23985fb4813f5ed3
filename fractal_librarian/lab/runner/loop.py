"""One run: ask the model, carry out its calls, and decide whether to go on, sleep or end."""

import time
from collections.abc import Sequence

from fractal_librarian.broker.operations import Broker
from fractal_librarian.evals.forge.evidence_card import FaultKind
from fractal_librarian.evals.trace.events import Speaker
from fractal_librarian.journal import to_json
from fractal_librarian.lab.model import Message, Model, ModelFault, ToolCall, Unavailable
from fractal_librarian.lab.providers import ContextFull
from fractal_librarian.lab.runner import messages
from fractal_librarian.lab.runner.messages import Conversation
from fractal_librarian.lab.runner.options import Ending, Event, Options, Reason, Watch
from fractal_librarian.lab.runner.record import Nudged, Record, Shortened
from fractal_librarian.lab.runner.tools import tools_for
from fractal_librarian.lab.runner.waiting import Outlook, Sleeper
from fractal_librarian.lease.facts import Status
from fractal_librarian.lease.mission_state import State

_HELD = (Status.RUNNING, Status.WAITING, Status.STOPPED)
_MOST_TURNS_HELD = 4
"""Turns in a row that a model may spend against an obstacle, to ask for help or to report."""


def work(
    broker: Broker, mission: str, model: Model, options: Options, watch: Watch | None = None
) -> Ending:
    """Work a mission, or take it up again. Raises Unavailable if the model never answers."""
    run = _Run(broker, mission, model, options, watch or (lambda _: None))
    try:
        return run.end(run.go())
    except ModelFault as fault:
        return run.end(Ending(reason=Reason.FAULT, detail=str(fault), fault=FaultKind(fault.kind)))
    except KeyboardInterrupt:
        run.end(Ending(reason=Reason.INTERRUPTED))
        raise


class _Run:
    def __init__(
        self, broker: Broker, mission: str, model: Model, options: Options, watch: Watch
    ) -> None:
        self._broker, self._mission, self._model = broker, mission, model
        self._options, self._watch = options, watch
        self._record = Record(broker.journal, mission)
        self._sleeper = Sleeper(broker, mission, watch)
        self._tools = tools_for(options.surface, broker, mission)
        self._system = options.system or self._tools.prompt
        self._talk = Conversation(self._system, options.context_tokens)
        self._began = time.monotonic()
        self._turns = self._nudges = self._input_tokens = self._output_tokens = 0
        self._turns_held = self._idle_nudges = 0
        self._said = ""

    def go(self) -> Ending:
        ending = self._open()
        while ending is None:
            if self._turns >= self._options.most_turns:
                return Ending(reason=Reason.TURNS, detail="The run has used all its turns.")
            message = self._ask()
            ending = self._act(message.calls) if message.calls else self._pause(message.text)
        return ending

    def end(self, ending: Ending) -> Ending:
        ending = ending.but(
            said=self._said,
            turns=self._turns,
            nudges=self._nudges,
            input_tokens=self._input_tokens,
            output_tokens=self._output_tokens,
            seconds=round(time.monotonic() - self._began, 3),
        )
        self._record.end(ending)
        return ending

    def _open(self) -> Ending | None:
        resumed = self._record.begin(self._model.name, self._options)
        outlook = self._sleeper.look()
        blocked = outlook.working or (outlook.stops and not outlook.may_ask_for_help)
        if resumed and blocked and self._options.wait:
            self._sleeper.sleep(outlook)
        if ending := _over(self._sleeper.look()):
            return ending
        self._record.say(Speaker.SYSTEM, self._system)
        if resumed:
            self._restate()
        else:
            self._tell(self._options.prompt or f"{messages.BEGIN}\n{self._status()}")
        return None

    def _ask(self) -> Message:
        tools = self._tools.shown()
        if self._talk.full(tools):
            self._shorten()
        try:
            answer = self._model.complete(tuple(self._talk.messages), tools)
        except ContextFull:
            if not self._talk.has_turns:
                raise
            self._shorten()
            return self._ask()
        except Unavailable as error:
            if not self._turns:
                raise
            raise ModelFault("provider", str(error)) from error
        self._turns += 1
        self._input_tokens += answer.input_tokens
        self._output_tokens += answer.output_tokens
        self._record.turn(answer)
        self._talk.take(answer)
        tokens = f"{answer.input_tokens:,} tokens in, {answer.output_tokens:,} out"
        self._watch(Event("turn", f"{self._turns}: {tokens}, {answer.seconds:.1f} s"))
        if text := answer.message.text.strip():
            self._said = text
            self._watch(Event("said", text))
        return answer.message

    def _act(self, calls: Sequence[ToolCall]) -> Ending | None:
        statuses = [self._carry_out(call) for call in calls]
        if Status.OK in statuses:
            self._idle_nudges = 0
        outlook = self._sleeper.look()
        held = outlook.obstacles and any(status in _HELD for status in statuses)
        self._turns_held = self._turns_held + 1 if held else 0
        asked = any(job.capability == "mentor.ask" for job in outlook.jobs)
        at_once = self._options.wait and (asked or not outlook.may_ask_for_help)
        if held and (at_once or self._turns_held >= _MOST_TURNS_HELD):
            return _over(outlook) or self._wait(outlook)
        return _over(outlook)

    def _carry_out(self, call: ToolCall) -> Status:
        self._watch(Event("call", f"{call.name} {call.arguments}"))
        reply = self._sleeper.outcome(self._tools.answer(call), patient=self._options.wait)
        shown = reply.as_json()
        if shown.pop("attachments", None):
            shown["notes"] = [*reply.notes, "Its attachments cannot be shown to you."]
        self._talk.messages.append(Message("tool", to_json(shown), answers=call))
        gist = (reply.status, reply.receipt, (reply.error or {}).get("message"))
        self._watch(Event("reply", " ".join(filter(None, gist))))
        return reply.status

    def _pause(self, said: str) -> Ending | None:
        outlook = self._sleeper.look()
        if outlook.over or outlook.obstacles or outlook.advised:
            return _over(outlook) or self._wait(outlook)
        may_nudge = self._options.nudge and self._idle_nudges < self._options.most_nudges
        if not may_nudge or not (pause := messages.pause_of(self._broker, self._mission, said)):
            detail = "The model ended its turn, and the mission is not complete."
            return Ending(reason=Reason.PAUSED, detail=detail)
        self._nudges += 1
        self._idle_nudges += 1
        self._record.note(Nudged(pause=pause))
        self._watch(Event("nudge", messages.NUDGES[pause]))
        self._tell(f"{messages.NUDGES[pause]}\n{messages.next_step(self._broker, self._mission)}")
        return None

    def _wait(self, outlook: Outlook) -> Ending | None:
        if not (self._options.wait or outlook.advised):
            reason = Reason.STOPPED if outlook.stops else Reason.WAITING
            return Ending(reason=reason, detail="\n".join(outlook.obstacles))
        self._sleeper.sleep(outlook)
        if ending := _over(self._sleeper.look()):
            return ending
        self._turns_held = 0
        self._watch(Event("wake", messages.WOKEN))
        self._tell(f"{messages.WOKEN}\n{self._status()}")
        return None

    def _shorten(self) -> None:
        self._record.note(Shortened())
        self._watch(Event("context", "It is full. The mission's status replaces the old turns."))
        self._restate(self._talk.clear())

    def _restate(self, replies: Sequence[str] = ()) -> None:
        parts = (self._options.prompt, messages.RESUMED, self._status())
        self._tell("\n".join(filter(None, parts)), replies)

    def _status(self) -> str:
        return messages.status(self._broker, self._mission)

    def _tell(self, text: str, replies: Sequence[str] = ()) -> None:
        # Advice is on record already. As a user's words, it would vouch for its own figures.
        self._record.say(Speaker.USER, text)
        advice = messages.unread_advice(self._broker, self._mission)
        self._talk.messages.append(Message("user", "\n".join([text, *replies, *advice])))


def _over(outlook: Outlook) -> Ending | None:
    if outlook.state is State.COMPLETE:
        return Ending(reason=Reason.COMPLETE)
    detail = f"The mission is {outlook.state}."
    return Ending(reason=Reason.ENDED, detail=detail) if outlook.over else None
