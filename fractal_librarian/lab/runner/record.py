"""The journal entries that a run writes. The broker records the calls themselves."""

from dataclasses import dataclass
from typing import ClassVar

from fractal_librarian.evals.forge.infrastructure_faults import report_fault
from fractal_librarian.evals.trace.events import Speaker, TurnReported
from fractal_librarian.journal import Entry, Fact, Journal, Json, Role
from fractal_librarian.lab.model import Completion
from fractal_librarian.lab.runner.messages import PauseKind
from fractal_librarian.lab.runner.options import EndReason, RunEnding, RunOptions, ToolSurface

SOURCE = "run"


class RunBegan(Fact):
    """The body holds the options."""

    kind: ClassVar[str] = "run_began"
    model: str
    surface: ToolSurface


class TurnTaken(Fact):
    """The cost of one turn. The body holds the model's raw `calls`."""

    kind: ClassVar[str] = "run_turn"
    input_tokens: int
    output_tokens: int
    seconds: float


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

    def turn(self, answer: Completion) -> None:
        message = answer.message
        cost = TurnTaken(
            input_tokens=answer.input_tokens,
            output_tokens=answer.output_tokens,
            seconds=round(answer.seconds, 3),
        )
        self.record(cost, {"calls": [{"tool": c.name, "sent": c.arguments} for c in message.calls]})
        if message.text.strip():
            self.say(Speaker.ASSISTANT, message.text)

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
