"""The journal entries that a run writes. The broker records the calls themselves."""

from dataclasses import dataclass
from typing import ClassVar

from fractal_librarian.base.text import counted
from fractal_librarian.evals.forge.infrastructure_faults import report_fault
from fractal_librarian.evals.trace.events import Speaker, TurnReported
from fractal_librarian.journal import Entry, Fact, Journal, Json, Role
from fractal_librarian.lab.model import Completion
from fractal_librarian.lab.runner.options import (
    EndReason,
    PauseKind,
    RunEnding,
    RunOptions,
    ToolSurface,
)
from fractal_librarian.lease.admission import trigger_stop
from fractal_librarian.lease.facts import TurnTaken
from fractal_librarian.lease.mission_state import load
from fractal_librarian.lease.stops import Stop, StopKind

SOURCE = "run"


class RunLaunched(Fact):
    """The body holds the `spec` and `options`, which `--resume` reuses."""

    kind: ClassVar[str] = "run_launched"
    version: int = 1
    unattended: bool = False


class RunNotStarted(Fact):
    """An unattended run failed before it had a mission. The body holds `job` and `reason`."""

    kind: ClassVar[str] = "run_not_started"


class RunBegan(Fact):
    """The body holds the options."""

    kind: ClassVar[str] = "run_began"
    model: str
    surface: ToolSurface


class Nudged(Fact):
    """The pupil paused, and the runner told it to continue."""

    kind: ClassVar[str] = "run_nudged"
    pause: PauseKind


class ContextCompacted(Fact):
    """The mission's status replaced the earlier turns."""

    kind: ClassVar[str] = "run_shortened"


class RunEnded(Fact):
    kind: ClassVar[str] = "run_ended"
    reason: EndReason


@dataclass(frozen=True)
class RunRecorder:
    journal: Journal
    mission: str

    def begin(self, model: str, options: RunOptions) -> bool:
        """Record the start. Return whether an earlier run completed a turn."""
        self.record(RunBegan(model=model, surface=options.surface), options.model_dump(mode="json"))
        with self.journal.reading() as reader:
            return any(reader.entries(self.mission, [TurnTaken], limit=1))

    def say(self, speaker: Speaker, text: str) -> Entry:
        role = Role.AGENT if speaker is Speaker.ASSISTANT else Role.LIBRARIAN
        with self.journal.writing() as writer:
            said = TurnReported(speaker=speaker, source=SOURCE)
            return writer.append(self.mission, role, said, {"text": text})

    def turn(self, answer: Completion, written: str = "") -> None:
        """Record a turn. `written` is the model's whole text, if the calls were taken from it."""
        message = answer.message
        cost = TurnTaken(
            input_tokens=answer.input_tokens,
            output_tokens=answer.output_tokens,
            seconds=round(answer.seconds, 3),
        )
        calls = [{"tool": call.name, "sent": call.arguments} for call in message.calls]
        mistakes = {"written": written, "call_error": answer.call_error}
        self.record(cost, {"calls": calls} | {key: text for key, text in mistakes.items() if text})
        if message.text.strip():
            self.say(Speaker.ASSISTANT, message.text)

    def tokens_left(self) -> int | None:
        with self.journal.reading() as reader:
            mission = load(reader, self.mission)
        limit = mission.lease.budget.tokens
        return None if limit is None else max(limit - mission.state.tokens, 0)

    def stop_for_loop(self, what: str) -> None:
        with self.journal.writing() as writer:
            last = next(writer.entries(self.mission, newest_first=True, limit=1))
            trigger_stop(writer, self.mission, Stop(kind=StopKind.LOOP, what=what), last.seq)

    def stop_for_tokens(self) -> None:
        with self.journal.writing() as writer:
            mission = load(writer, self.mission)
            limit = mission.lease.budget.tokens
            if limit is not None and mission.state.tokens >= limit:
                last = next(writer.entries(self.mission, newest_first=True, limit=1))
                what = f"The budget of {counted(limit, 'token')} is used up."
                stop = Stop(kind=StopKind.BUDGET, what=what, limit="tokens")
                trigger_stop(writer, self.mission, stop, last.seq)

    def end(self, ending: RunEnding) -> None:
        if ending.fault:
            detail = ending.detail[:1000]
            report_fault(self.journal, self.mission, ending.fault, detail, Role.LIBRARIAN)
        self.record(
            RunEnded(reason=ending.reason), ending.model_dump(mode="json", exclude={"said"})
        )

    def record(self, fact: Fact, body: Json | None = None) -> None:
        with self.journal.writing() as writer:
            writer.append(self.mission, Role.LIBRARIAN, fact, body)
