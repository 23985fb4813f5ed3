"""What the archive asks of whoever runs it: a command, or a mission under a lease."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol


@dataclass(frozen=True, slots=True)
class Progress:
    """How far one phase of the work has come. `total` is None until it is known."""

    phase: str
    done: int
    total: int | None = None


class Supervisor(Protocol):
    """Opens the source and the destination. It may stop the work by raising from any method."""

    def open_folder(self, path: Path, *, write: bool) -> int:
        """A descriptor of this folder, for the caller to close. `write` creates a missing one."""

    def may_read(self, path: Path) -> bool:
        """Whether this real path may be read. The runs of other sources are left alone."""

    def fenced(self, *, write: bool) -> Sequence[Path]:
        """Real paths of the folders that must not be read (or written), wherever they are."""

    def spend(self, size: int) -> None:
        """Reserve this many bytes, before they are written outside `_audit`."""

    def checkpoint(self, progress: Progress) -> None:
        """Report progress between two files. It is cheap enough to call for each."""


class Phase:
    """Counts the steps of one phase, and reports every `stride`-th to the supervisor."""

    def __init__(
        self, supervisor: Supervisor, name: str, total: int | None = None, *, stride: int = 1
    ) -> None:
        self._supervisor, self._name, self._total, self._stride = supervisor, name, total, stride
        self.done = 0
        self.tick()

    def step(self, count: int = 1) -> None:
        self.done += count
        if self.done % self._stride < count:
            self.tick()

    def tick(self) -> None:
        """Give the supervisor a chance to stop the work, without counting a step."""
        self._supervisor.checkpoint(Progress(self._name, self.done, self._total))
