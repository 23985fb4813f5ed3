"""What an experiment stores. Field names here are a stored format.

Files of JSON lines. A row counts once its line has ended, so a kill loses at most that row.

Where an experiment keeps each thing.
"""

import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Generic, Literal, TypeVar

from pydantic import Field, ValidationError

from fractal_librarian.base.files import write_whole
from fractal_librarian.base.toml import InputError
from fractal_librarian.journal import Value, to_json


class Row(Value):
    version: Literal[1] = 1


class Question(Row):
    id: str
    category: str
    text: str
    expected: tuple[str, ...] = ()
    """The words that a right answer may give as its decision."""
    reference: str = ""
    """What a judge is told that a right answer holds."""
    material: dict[str, str] = {}  # noqa: RUF012
    """What the arms' contexts are built from."""


class Dated(Row):
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))


class Work(Dated):
    """A cell's context or its answer, with what it cost."""

    cell: str = ""
    text: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0.0
    clipped: bool = False
    passed: bool | None = None
    """What a scenario's own checks found."""


class Fault(Dated):
    """The infrastructure failed in this cell. It is not scored, and the next run tries again."""

    cell: str
    reason: str


class Outage(Dated):
    """Why a model could not be used at all."""

    model: str
    reason: str


class Verdict(Dated):
    cell: str
    judge: str
    correct: bool


class Packet(Row):
    """All that a judge sees: no arm, no model, no context."""

    packet: str
    question: str
    reference: str
    answer: str


class KeyLine(Row):
    packet: str
    cell: str
    question: str
    arm: str
    model: str


Kept = TypeVar("Kept", bound=Row)


@dataclass(frozen=True)
class Ledger(Generic[Kept]):
    path: Path
    kind: type[Kept]

    def rows(self) -> list[Kept]:
        *lines, _torn = (self.path.read_bytes() if self.path.exists() else b"").split(b"\n")
        return [self._parse(line, number) for number, line in enumerate(lines, 1)]

    def append(self, row: Kept) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a+b") as file:
            if (size := file.tell()) and os.pread(file.fileno(), 1, size - 1) != b"\n":
                file.truncate(self.path.read_bytes().rfind(b"\n") + 1)
            file.write(_line(row))
            file.flush()
            os.fsync(file.fileno())

    def replace(self, rows: Iterable[Kept]) -> None:
        write_whole(self.path, b"".join(map(_line, rows)), mode=None)

    def _parse(self, line: bytes, number: int) -> Kept:
        try:
            return self.kind.model_validate_json(line)
        except ValidationError as error:
            cause = "this is damaged, or from a newer librarian. Restore the file, or upgrade"
            raise InputError(f"{self.path}, line {number}: {cause}.") from error


def _line(row: Row) -> bytes:
    return f"{to_json(row.model_dump(mode='json'))}\n".encode()


class Folder:
    """A dry run shares the plan and its questions, and none of the data."""

    def __init__(self, root: Path, *, dry: bool = False) -> None:
        self.root = root.parent if root.name == "plan.toml" else root
        self.dry = dry
        self.plan = self.root / "plan.toml"
        self.data = self.root / ("dry-run" if dry else "data")
        self.page = self.data / "report.html"
        self.contexts = Ledger(self.data / "contexts.jsonl", Work)
        self.answers = Ledger(self.data / "answers.jsonl", Work)
        self.faults = Ledger(self.data / "faults.jsonl", Fault)
        self.outages = Ledger(self.data / "outages.jsonl", Outage)
        self.verdicts = Ledger(self.data / "verdicts.jsonl", Verdict)
        self.packets = Ledger(self.data / "packets.jsonl", Packet)
        self.key = Ledger(self.data / "key.jsonl", KeyLine)

    def questions(self, digest: str) -> Ledger[Question]:
        return Ledger(self.root / f"questions-{digest[:12]}.jsonl", Question)

    @property
    def has_data(self) -> bool:
        return any(ledger.rows() for ledger in (self.contexts, self.answers))

    @contextmanager
    def held(self) -> Iterator[None]:
        """One writer at a time. The system frees the lock when its process dies."""
        if not self.plan.is_file():
            fix = f"Make one with: librarian experiment new state {self.root}"
            raise InputError(f"{self.root} holds no plan.toml. {fix}")
        descriptor = os.open(self.root, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                busy = f"Another command is working on {self.root}. Wait for it to end."
                raise InputError(busy) from None
            yield
        finally:
            os.close(descriptor)
