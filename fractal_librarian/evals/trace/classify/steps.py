"""The steps of a call, and the paths that each step touches."""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

_PATCHED = re.compile(
    r"^(?:\*\*\* (?:Add|Update|Delete) File: (.+)|(?:---|\+\+\+) (?:[ab]/)?(\S+).*)$", re.MULTILINE
)


class StepKind(StrEnum):
    CHECK = "check"
    READ = "read"
    MUTATE = "mutate"
    NEUTRAL = "neutral"
    UNKNOWN = "unknown"
    SHELL = "shell"
    WRAPPER = "wrapper"
    RUNNER = "runner"


@dataclass(frozen=True)
class CallStep:
    kind: StepKind
    what: str
    """The tool or command, as shown in explanations."""
    targets: tuple[str, ...] = ()
    """The paths and entities that it reads or changes."""


def normalize_paths(paths: Iterable[str], folder: str) -> tuple[str, ...]:
    """Resolve paths against `folder` by their text alone, without touching the disk."""
    spelled = (path.strip().replace("\\", "/") for path in paths)
    return tuple(posixpath.normpath(posixpath.join(folder, path)) for path in spelled if path)


def patched_files(text: str) -> list[str]:
    """Return the files named in a unified diff or a Codex patch."""
    return [name for pair in _PATCHED.findall(text) if (name := "".join(pair)) != "/dev/null"]
