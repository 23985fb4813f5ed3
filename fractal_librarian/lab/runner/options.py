"""What a run is given, what it shows on the way, and how it ends.

What an operator's run needs beyond the loop: sole charge of its mission, and a way back.
"""

import fcntl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, ClassVar, Literal

from pydantic import ConfigDict, Field

from fractal_librarian.base.toml import InputError
from fractal_librarian.evals.forge.evidence_card import FaultKind
from fractal_librarian.journal import Fact, Journal, Json, Role, Value
from fractal_librarian.journal.entries import digest
from fractal_librarian.lab.providers import Spec


class Surface(StrEnum):
    OPERATIONS = "operations"
    FLAT = "flat"
    """Every capability that the lease offers is a tool. Calls still go through the broker."""


class Options(Value):
    model_config = ConfigDict(extra="forbid")

    prompt: str | None = None
    """The user's first words. With none, the model is given the mission's status."""
    system: str | None = None
    """Replaces the usual system prompt."""
    context_tokens: Annotated[int, Field(ge=1000)] = 16_000
    most_turns: Annotated[int, Field(ge=1)] = 200
    nudge: bool = True
    """Answer a needless pause from the lease. Otherwise a pause ends the run."""
    most_nudges: Annotated[int, Field(ge=0)] = 3
    """In a row, with no work done between them."""
    wait: bool = True
    """Sleep through jobs, stops, approvals and questions. Otherwise end, though a job that
    is at work still gets a minute."""
    surface: Surface = Surface.OPERATIONS


class Reason(StrEnum):
    COMPLETE = "complete"
    PAUSED = "paused"
    """The model ended its turn, with the mission open and nothing to wait for."""
    STOPPED = "stopped"
    WAITING = "waiting"
    """For a job, an approval or a mentor."""
    ENDED = "ended"
    """The lease expired or was revoked."""
    TURNS = "turns"
    FAULT = "fault"
    INTERRUPTED = "interrupted"


class Ending(Value):
    reason: Reason
    detail: str = ""
    fault: FaultKind | None = None
    said: str = ""
    """The model's last words."""
    turns: int = 0
    nudges: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0.0


@dataclass(frozen=True)
class Event:
    kind: Literal["turn", "said", "call", "reply", "nudge", "sleep", "wake", "context"]
    text: str


Watch = Callable[[Event], object]


class Launched(Fact):
    """The body holds the `spec` and the `options`, for a later run to resume with."""

    kind: ClassVar[str] = "run_launched"
    version: int = 1


def remember(journal: Journal, mission: str, spec: Spec, options: Options) -> None:
    body = {"spec": spec.model_dump(mode="json"), "options": options.model_dump(mode="json")}
    with journal.writing() as writer:
        writer.append(mission, Role.OPERATOR, Launched(), body)


def remembered(journal: Journal, mission: str, spec: Json, options: Json) -> tuple[Json, Json]:
    """The last run's choices, with these laid over them."""
    with journal.reading() as reader:
        last = next(reader.entries(mission, [Launched], newest_first=True, limit=1), None)
        body = (reader.body(last.seq) if last else None) or {}
    old = body.get("spec", {})
    # A key that was meant for one server must not follow the run to another.
    if spec.get("model", old.get("model")) != old.get("model"):
        old = {}
    elif spec.get("base_url", old.get("base_url")) != old.get("base_url"):
        old.pop("key_variable", None)
    return old | spec, body.get("options", {}) | options


@contextmanager
def in_charge(journal: Journal, mission: str) -> Iterator[None]:
    """One run a mission. The kernel frees the lock however this process ends."""
    path = journal.path.parent / "runs" / digest(mission)[:32]
    path.parent.mkdir(exist_ok=True)
    with path.open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another run is working on {mission}. End it first.") from None
        yield
