"""The parts of a call, in the order in which they happen, and what each touches."""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

_PATCHED = re.compile(
    r"^(?:\*\*\* (?:Add|Update|Delete) File: (.+)|(?:---|\+\+\+) (?:[ab]/)?(\S+).*)$", re.MULTILINE
)


class Kind(StrEnum):
    CHECK = "check"
    READ = "read"
    MUTATE = "mutate"
    NEUTRAL = "neutral"
    UNKNOWN = "unknown"
    SHELL = "shell"
    WRAPPER = "wrapper"
    RUNNER = "runner"


@dataclass(frozen=True)
class Step:
    kind: Kind
    what: str
    """The tool or command, for a reason to name."""
    targets: tuple[str, ...] = ()
    """The paths and entities that it reads or changes."""


def located(paths: Iterable[str], folder: str) -> tuple[str, ...]:
    """One spelling for each path, by its text alone."""
    spelled = (path.strip().replace("\\", "/") for path in paths)
    return tuple(posixpath.normpath(posixpath.join(folder, path)) for path in spelled if path)


def patched(text: str) -> list[str]:
    """The files that a unified diff or a Codex patch names."""
    return [name for pair in _PATCHED.findall(text) if (name := "".join(pair)) != "/dev/null"]
