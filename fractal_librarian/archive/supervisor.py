"""The interface between the archive and its caller, which is a command or a mission."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol


@dataclass(frozen=True, slots=True)
class ArchiveProgress:
    """The progress of one phase of the work. `total` is None until it is known."""

    phase: str
    done: int
    total: int | None = None


class Supervisor(Protocol):
    """Opens the source and the destination. It may stop the work by raising from any method."""

    def open_folder(self, path: Path, *, write: bool) -> int:
        """Open a folder, creating it if `write` is set. The caller closes the descriptor."""

    def may_read(self, path: Path) -> bool:
        """Whether this real path may be read. Runs of other sources are skipped."""

    def fenced(self, *, write: bool) -> Sequence[Path]:
        """Return the real paths of the folders that must not be read (or written)."""

    def protects(self, path: str, *, write: bool) -> bool:
        """Whether this real path must not be listed or read (or written)."""

    def spend(self, size: int) -> None:
        """Reserve this many bytes, before they are written outside `_audit`."""

    def checkpoint(self, progress: ArchiveProgress) -> None:
        """Report progress between two files. It is cheap enough to call for each."""


@dataclass(frozen=True)
class Unrestricted:
    """Allows everything that the user's account may do."""

    show: Callable[[ArchiveProgress], None] = lambda _progress: None

    def open_folder(self, path: Path, *, write: bool) -> int:
        if write and not path.exists():
            path.mkdir(parents=True, exist_ok=True)
        return os.open(path, os.O_RDONLY | os.O_DIRECTORY)

    def may_read(self, path: Path) -> bool:
        return True

    def fenced(self, *, write: bool) -> Sequence[Path]:
        return ()

    def protects(self, path: str, *, write: bool) -> bool:
        return False

    def spend(self, size: int) -> None:
        """An operator has no budget."""

    def checkpoint(self, progress: ArchiveProgress) -> None:
        self.show(progress)


class PhaseCounter:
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
        self._supervisor.checkpoint(ArchiveProgress(self._name, self.done, self._total))
