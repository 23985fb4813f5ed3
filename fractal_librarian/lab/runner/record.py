"""What a run writes in the journal, beside the calls that the broker records."""

from dataclasses import dataclass
from typing import ClassVar

from fractal_librarian.evals.forge.evidence_card import report_fault
from fractal_librarian.evals.trace.events import Said, Speaker
from fractal_librarian.journal import Entry, Fact, Journal, Json, Role
from fractal_librarian.lab.model import Completion
from fractal_librarian.lab.runner.messages import Pause
from fractal_librarian.lab.runner.options import Ending, Options, Reason, Surface

SOURCE = "run"


class RunBegan(Fact):
    """The body holds the options."""

    kind: ClassVar[str] = "run_began"
    model: str
    surface: Surface


class Turned(Fact):
    """What one turn cost. The body holds its `calls`, as the model wrote them."""

    kind: ClassVar[str] = "run_turn"
    input_tokens: int
    output_tokens: int
    seconds: float


class Nudged(Fact):
    """The runner answered a pause, so the pupil did not go on by itself."""

    kind: ClassVar[str] = "run_nudged"
    pause: Pause


class Shortened(Fact):
    """The mission's status took the place of the turns so far."""

    kind: ClassVar[str] = "run_shortened"


class RunEnded(Fact):
    kind: ClassVar[str] = "run_ended"
    reason: Reason


@dataclass(frozen=True)
class Record:
    journal: Journal
    mission: str

    def begin(self, model: str, options: Options) -> bool:
        """Says whether an earlier run got as far as a turn."""
        self.note(RunBegan(model=model, surface=options.surface), options.model_dump(mode="json"))
        with self.journal.reading() as reader:
            return any(reader.entries(self.mission, [Turned], limit=1))

    def say(self, speaker: Speaker, text: str) -> Entry:
        role = Role.AGENT if speaker is Speaker.ASSISTANT else Role.LIBRARIAN
        with self.journal.writing() as writer:
            said = Said(speaker=speaker, source=SOURCE)
            return writer.append(self.mission, role, said, {"text": text})

    def turn(self, answer: Completion) -> None:
        message = answer.message
        cost = Turned(
            input_tokens=answer.input_tokens,
            output_tokens=answer.output_tokens,
            seconds=round(answer.seconds, 3),
        )
        self.note(cost, {"calls": [{"tool": c.name, "sent": c.arguments} for c in message.calls]})
        if message.text.strip():
            self.say(Speaker.ASSISTANT, message.text)

    def end(self, ending: Ending) -> None:
        if ending.fault:
            note = ending.detail[:1000]
            report_fault(self.journal, self.mission, ending.fault, note, Role.LIBRARIAN)
        self.note(RunEnded(reason=ending.reason), ending.model_dump(mode="json", exclude={"said"}))

    def note(self, fact: Fact, body: Json | None = None) -> None:
        with self.journal.writing() as writer:
            writer.append(self.mission, Role.LIBRARIAN, fact, body)
