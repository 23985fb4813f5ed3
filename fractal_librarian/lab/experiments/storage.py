"""The files in an experiment's folder, and their rows. Field names are a stored format.

Each data file is a JSON Lines log, so a crash loses at most the row being written.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Generic, Literal, TypeVar

from pydantic import Field, ValidationError

from fractal_librarian.base import jsonl
from fractal_librarian.base.errors import InputError
from fractal_librarian.base.files import write_atomically
from fractal_librarian.base.locks import try_lock
from fractal_librarian.journal import Value, to_json


class ExperimentRow(Value):
    version: Literal[1] = 1


class ExperimentQuestion(ExperimentRow):
    id: str
    category: str
    text: str
    expected: tuple[str, ...] = ()
    """The decisions that count as correct."""
    reference: str = ""
    """The description of a correct answer that the judge is given."""
    material: dict[str, str] = {}  # noqa: RUF012
    """The source texts for the arms' contexts."""


class TimestampedRow(ExperimentRow):
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))


class CellOutput(TimestampedRow):
    """A cell's context or its answer, with what it cost."""

    cell: str = ""
    text: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0.0
    clipped: bool = False
    passed: bool | None = None
    """Whether the scenario's checks passed."""


class CellFault(TimestampedRow):
    """The infrastructure failed in this cell. It is not scored, and the next run retries it."""

    cell: str
    reason: str


class ModelOutage(TimestampedRow):
    """Why a model could not be used at all."""

    model: str
    reason: str


class JudgeVerdict(TimestampedRow):
    cell: str
    judge: str
    correct: bool


class JudgePacket(ExperimentRow):
    """Everything that a judge sees. It omits the arm, the model and the context."""

    packet: str
    question: str
    reference: str
    answer: str


class PacketKey(ExperimentRow):
    packet: str
    cell: str
    question: str
    arm: str
    model: str


RowT = TypeVar("RowT", bound=ExperimentRow)


@dataclass(frozen=True)
class RowFile(Generic[RowT]):
    path: Path
    kind: type[RowT]

    def rows(self) -> list[RowT]:
        if not self.path.exists():
            return []
        with self.path.open("rb") as file:
            return [self._parse(line, number) for number, line in jsonl.complete_lines(file)]

    def append(self, row: RowT) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a+b") as file:
            jsonl.append(file.fileno(), _line(row))
            os.fsync(file.fileno())

    def replace(self, rows: Iterable[RowT]) -> None:
        write_atomically(self.path, b"".join(map(_line, rows)), mode=None)

    def _parse(self, line: bytes, number: int) -> RowT:
        try:
            return self.kind.model_validate_json(line)
        except ValidationError as error:
            cause = "this is damaged, or from a newer librarian. Restore the file, or upgrade"
            raise InputError(f"{self.path}, line {number}: {cause}.") from error


def _line(row: ExperimentRow) -> bytes:
    return f"{to_json(row.model_dump(mode='json'))}\n".encode()


class ExperimentFolder:
    """The paths of an experiment. A dry run shares the plan and questions, but not the data."""

    def __init__(self, root: Path, *, dry: bool = False) -> None:
        self.root = root.parent if root.name == "plan.toml" else root
        self.dry = dry
        self.plan = self.root / "plan.toml"
        self.data = self.root / ("dry-run" if dry else "data")
        self.page = self.data / "report.html"
        self.contexts = RowFile(self.data / "contexts.jsonl", CellOutput)
        self.answers = RowFile(self.data / "answers.jsonl", CellOutput)
        self.faults = RowFile(self.data / "faults.jsonl", CellFault)
        self.outages = RowFile(self.data / "outages.jsonl", ModelOutage)
        self.verdicts = RowFile(self.data / "verdicts.jsonl", JudgeVerdict)
        self.packets = RowFile(self.data / "packets.jsonl", JudgePacket)
        self.key = RowFile(self.data / "key.jsonl", PacketKey)

    def questions(self, digest: str) -> RowFile[ExperimentQuestion]:
        return RowFile(self.root / f"questions-{digest[:12]}.jsonl", ExperimentQuestion)

    @property
    def has_data(self) -> bool:
        return any(file.rows() for file in (self.contexts, self.answers))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder for writing. The kernel releases the lock when the process exits."""
        if not self.plan.is_file():
            fix = f"Make one with: librarian experiment new state {self.root}"
            raise InputError(f"{self.root} has no plan.toml. {fix}")
        descriptor = os.open(self.root, os.O_RDONLY)
        try:
            if not try_lock(descriptor):
                busy = f"Another command is working on {self.root}. Wait for it to end."
                raise InputError(busy)
            yield
        finally:
            os.close(descriptor)
