"""The agent loop: ask the model, run its calls, then continue, wait or end.

- After tool calls, the loop continues unless a call was blocked by a stop, an approval or a job.
  Then it waits, or ends if waiting is off. At a loop stop, the model first gets a few turns to
  ask its mentor.
- After a turn without calls, the loop waits if something blocks the mission, and otherwise
  nudges the model to continue.
- A model that is small, or that has paused, rambled or sent an invalid call, is asked for calls
  as JSON, if its server can hold it to that.
- A call that is repeated with nothing new in between stops the mission as a loop.
- When the lease's tokens are used up, the mission stops before the next turn.
- When the context is full, the mission's status replaces the earlier turns.
"""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from fractal_librarian.broker.operations import Broker
from fractal_librarian.broker.prepared_call import fingerprint
from fractal_librarian.broker.replies import BrokerReply
from fractal_librarian.evals.forge.infrastructure_faults import FaultKind
from fractal_librarian.evals.trace.events import Speaker
from fractal_librarian.journal import Json, to_json
from fractal_librarian.lab.model import (
    Completion,
    ContextFull,
    Message,
    Model,
    ModelFault,
    ModelToolCall,
    ModelUnavailable,
)
from fractal_librarian.lab.runner import messages
from fractal_librarian.lab.runner.json_calls import JsonCalls, called_name
from fractal_librarian.lab.runner.messages import Conversation
from fractal_librarian.lab.runner.options import (
    EndReason,
    OnEvent,
    RunEnding,
    RunEvent,
    RunOptions,
    ToolSurface,
)
from fractal_librarian.lab.runner.record import ContextCompacted, Nudged, RunRecorder
from fractal_librarian.lab.runner.text_calls import with_text_calls
from fractal_librarian.lab.runner.tools import tools_for
from fractal_librarian.lab.runner.waiting import Blockers, MissionWaiter
from fractal_librarian.lease.facts import Status
from fractal_librarian.lease.mission_state import MissionStatus, load
from fractal_librarian.lease.terms import Lease

_BLOCKED = (Status.RUNNING, Status.WAITING, Status.STOPPED)
_MAX_BLOCKED_TURNS = 4
"""Consecutive turns that a blocked model may use to ask for help or to report."""


def run_mission(
    broker: Broker, mission: str, model: Model, options: RunOptions, on_event: OnEvent | None = None
) -> RunEnding:
    """Start or resume a mission. Raise ModelUnavailable if the model never answers."""
    run = _Run(broker, mission, model, options, on_event or (lambda _: None))
    try:
        return run.end(run.loop())
    except ModelFault as fault:
        return run.end(
            RunEnding(reason=EndReason.FAULT, detail=str(fault), fault=FaultKind(fault.kind))
        )
    except KeyboardInterrupt:
        ending = run.end(RunEnding(reason=EndReason.INTERRUPTED))
        if options.unattended:
            return ending
        raise


class _Run:
    def __init__(
        self, broker: Broker, mission: str, model: Model, options: RunOptions, on_event: OnEvent
    ) -> None:
        self._broker, self._mission, self._model = broker, mission, model
        self._options, self._on_event = options, on_event
        self._recorder = RunRecorder(broker.journal, mission)
        self._waiter = MissionWaiter(broker, mission, on_event, options.unattended)
        self._tools = tools_for(options.surface, broker, mission)
        self._json, self._surface = JsonCalls(model, broker.catalogue), options.surface
        self._replies_seen: Counter[str] = Counter()
        self._changes_made: set[str] = set()
        self._repeating = ""
        self._briefed = ("", "")
        self._conversation = Conversation(self._system(), options.context_tokens)
        self._start_time = time.monotonic()
        self._turns = self._nudges = self._input_tokens = self._output_tokens = 0
        self._blocked_turns = self._idle_nudges = 0
        self._last_text = ""

    def loop(self) -> RunEnding:
        ending = self._start()
        while ending is None:
            if self._turns >= self._options.most_turns:
                return RunEnding(reason=EndReason.TURNS, detail="The run has used all its turns.")
            if self._recorder.tokens_left() == 0:
                self._recorder.stop_for_tokens()
                blockers = self._waiter.blockers()
                ending = _ending_if_over(blockers) or (
                    self._wait(blockers) if blockers.stops else None
                )
                continue
            answer = self._next_turn()
            calls = answer.message.calls
            ending = self._run_calls(calls) if calls else self._handle_pause(answer)
        return ending

    def end(self, ending: RunEnding) -> RunEnding:
        ending = ending.but(
            said=self._last_text,
            turns=self._turns,
            nudges=self._nudges,
            input_tokens=self._input_tokens,
            output_tokens=self._output_tokens,
            seconds=round(time.monotonic() - self._start_time, 3),
        )
        self._recorder.end(ending)
        return ending

    def _start(self) -> RunEnding | None:
        resumed = self._recorder.begin(self._model.name, self._options)
        blockers = self._waiter.blockers()
        blocked = blockers.job_running or (blockers.stops and not blockers.may_ask_for_help)
        if resumed and blocked and self._options.waits_for_people:
            self._waiter.wait(blockers)
        if ending := _ending_if_over(self._waiter.blockers()):
            return ending
        if self._json.suits_the_model:
            self._switch_to_json()
        self._recorder.say(Speaker.SYSTEM, self._system())
        if resumed:
            self._send(self._summary())
        else:
            self._send(self._options.prompt or f"{messages.BEGIN}\n{self._next_step()}")
        return None

    def _system(self) -> str:
        """Return the system prompt. It changes only with the lease, so servers can cache it."""
        lease = self._lease()
        if self._briefed[0] != (digest := lease.digest()):
            self._briefed = digest, self._options.system or self._tools.prompt(lease)
        return self._briefed[1]

    def _lease(self) -> Lease:
        with self._broker.journal.reading() as reader:
            return load(reader, self._mission).lease

    def _switch_to_json(self) -> bool:
        """Ask for calls as JSON from now on, if that is new and can help. Return whether it is."""
        wanted = self._options.nudge and self._surface is ToolSurface.OPERATIONS
        if switching := wanted and self._json.enforced:
            self._surface = ToolSurface.JSON
            self._on_event(RunEvent("repair", messages.SWITCHED))
        return switching

    def _ask(self, tools: Sequence[Json]) -> Completion:
        said = tuple(self._conversation.messages)
        if not self._json.enforced:  # The server may have refused the schema since the switch.
            self._surface = self._options.surface
        if self._surface is ToolSurface.JSON:
            return self._json.ask(said, self._lease(), self._repeating)
        return self._model.complete(said, tools)

    def _next_turn(self) -> Completion:
        self._conversation.messages[0] = Message("system", self._system())  # it may be amended
        tools = self._tools.definitions()
        if self._conversation.is_full(tools):
            self._compact()
        try:
            answer = self._ask(tools)
        except ContextFull:
            if not self._conversation.has_turns:
                raise
            self._compact()
            return self._next_turn()
        except ModelFault as fault:
            if fault.kind not in ("runaway", "repetition") or not self._switch_to_json():
                raise
            answer = Completion(Message("assistant"), *fault.tokens, call_error=str(fault))
        except ModelUnavailable as error:
            if not (self._turns or self._options.unattended):
                raise
            raise ModelFault("provider", str(error)) from error
        if not answer.input_tokens and self._recorder.tokens_left() is not None:
            answer = self._conversation.with_estimated_cost(answer, tools)
        self._turns += 1
        self._input_tokens += answer.input_tokens
        self._output_tokens += answer.output_tokens
        answer = self._record_turn(answer)
        self._conversation.add_answer(answer)
        tokens = f"{answer.input_tokens:,} tokens in, {answer.output_tokens:,} out"
        self._on_event(RunEvent("turn", f"{self._turns}: {tokens}, {answer.seconds:.1f} s"))
        if text := answer.message.text.strip():
            self._last_text = text
            self._on_event(RunEvent("said", text))
        return answer

    def _record_turn(self, answer: Completion) -> Completion:
        """Record an answer, and return it with any calls that it wrote as text."""
        if (size := answer.context_tokens) and size != self._conversation.server_tokens:
            how = "OLLAMA_CONTEXT_LENGTH or llama.cpp's -c sets it"
            self._on_event(RunEvent("context", f"The server gives {size:,} tokens. {how}."))
        written = ""
        if repaired := with_text_calls(answer.message):
            written, answer = answer.message.text, replace(answer, message=repaired)
            self._on_event(RunEvent("repair", "A call came as text. Check the chat template."))
        self._recorder.turn(answer, written)
        return answer

    def _run_calls(self, calls: Sequence[ModelToolCall]) -> RunEnding | None:
        statuses = [self._run_call(call) for call in calls]
        if Status.OK in statuses:
            self._idle_nudges = 0
        blockers = self._waiter.blockers()
        blocked = blockers.descriptions and any(status in _BLOCKED for status in statuses)
        self._blocked_turns = self._blocked_turns + 1 if blocked or blockers.stops else 0
        asked = any(job.capability == "mentor.ask" for job in blockers.jobs)
        at_once = self._options.waits_for_people and (asked or not blockers.may_ask_for_help)
        if (blocked and at_once) or self._blocked_turns >= _MAX_BLOCKED_TURNS:
            return _ending_if_over(blockers) or self._wait(blockers)
        return _ending_if_over(blockers)

    def _run_call(self, call: ModelToolCall) -> Status:
        self._on_event(RunEvent("call", f"{call.name} {call.arguments}"))
        reply = self._waiter.wait_for_job(self._tools.answer(call), indefinitely=self._options.wait)
        body = reply.as_json()
        if body.pop("attachments", None):
            body["notes"] = [*reply.notes, "Its attachments cannot be shown to you."]
        self._conversation.messages.append(Message("tool", to_json(body), answers=call))
        gist = (reply.status, reply.receipt, (reply.error or {}).get("message"))
        self._on_event(RunEvent("reply", " ".join(filter(None, gist))))
        self._watch_for_loop(call, reply)
        if reply.status is Status.INVALID:
            self._switch_to_json()
        return reply.status

    def _watch_for_loop(self, call: ModelToolCall, reply: BrokerReply) -> None:
        """Count repeats since the last new change. The broker counts only refused calls."""
        with self._broker.journal.reading() as reader:
            mission = load(reader, self._mission)
        self._repeating = ""
        if reply.status not in (Status.OK, Status.FAILED):
            return
        changed = reply.status is Status.OK and not mission.state.since_change
        outcome = None if changed else [reply.result, reply.error]
        seen = fingerprint([call.name, call.arguments, outcome])
        if changed and seen not in self._changes_made:
            self._changes_made.add(seen)
            self._replies_seen.clear()
        self._replies_seen[seen] += 1
        times, limit = self._replies_seen[seen], mission.lease.stop.repeated_refusals
        self._repeating = called_name(call) if times > 1 else ""
        if limit and times > limit:
            self._replies_seen.clear()
            self._recorder.stop_for_loop(messages.LOOPING.format(times=times))

    def _handle_pause(self, answer: Completion) -> RunEnding | None:
        blockers = self._waiter.blockers()
        if blockers.over or blockers.descriptions or blockers.has_advice:
            return _ending_if_over(blockers) or self._wait(blockers)
        may_nudge = self._options.nudge and self._idle_nudges < self._options.most_nudges
        if not may_nudge or not (
            pause := messages.classify_pause(self._broker, self._mission, answer.message.text)
        ):
            detail = "The model ended its turn, and the mission is not complete."
            return RunEnding(reason=EndReason.PAUSED, detail=detail)
        self._nudges += 1
        self._idle_nudges += 1
        self._recorder.record(Nudged(pause=pause))
        nudge = messages.BAD_CALL if answer.call_error else messages.NUDGES[pause]
        self._on_event(RunEvent("nudge", nudge))
        self._switch_to_json()
        self._send(f"{nudge}\n{self._next_step()}")
        return None

    def _wait(self, blockers: Blockers) -> RunEnding | None:
        if not (self._options.waits_for_people or blockers.has_advice):
            reason = EndReason.STOPPED if blockers.stops else EndReason.WAITING
            return RunEnding(reason=reason, detail="\n".join(blockers.descriptions))
        self._waiter.wait(blockers)
        if ending := _ending_if_over(self._waiter.blockers()):
            return ending
        self._blocked_turns = 0
        self._on_event(RunEvent("wake", messages.WAIT_OVER))
        self._send(f"{messages.WAIT_OVER}\n{self._status()}")
        return None

    def _compact(self) -> None:
        self._recorder.record(ContextCompacted())
        self._on_event(
            RunEvent("context", "It is full. The mission's status replaces the old turns.")
        )
        summary = self._summary()
        self._send(summary, self._conversation.clear(summary, self._tools.definitions()))

    def _summary(self) -> str:
        parts = (self._options.prompt, messages.RESUMED, self._status())
        return "\n".join(filter(None, parts))

    def _next_step(self) -> str:
        return messages.next_step(self._broker, self._mission)

    def _status(self) -> str:
        return messages.status(self._broker, self._mission)

    def _send(self, text: str, replies: Sequence[str] = ()) -> None:
        # Advice is already in the journal. Recorded as user text, its figures would count as
        # supported.
        self._recorder.say(Speaker.USER, text)
        advice = messages.unread_advice(self._broker, self._mission)
        self._conversation.messages.append(Message("user", "\n".join([text, *replies, *advice])))


def _ending_if_over(blockers: Blockers) -> RunEnding | None:
    if blockers.state is MissionStatus.COMPLETE:
        return RunEnding(reason=EndReason.COMPLETE, proved=blockers.proved)
    if blockers.state is MissionStatus.GIVEN_UP:
        return RunEnding(reason=EndReason.GIVEN_UP, detail=blockers.ending_text or "")
    detail = f"The mission is {blockers.state}."
    return RunEnding(reason=EndReason.ENDED, detail=detail) if blockers.over else None
