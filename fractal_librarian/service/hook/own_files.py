"""Recognises the files that Claude Code keeps for itself, outside any project.

Claude Code reads and writes them with its ordinary file tools, so without this a plan or a long
output would stop the mission as a path outside the lease. Their folders are worked out from
fields of the payload that the model cannot set.
"""

import os
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePath

from fractal_librarian.base.paths import real_path
from fractal_librarian.journal import Json


@dataclass(frozen=True)
class OwnUse:
    kind: str
    """A lease names it as `runtime.<kind>`."""
    free: bool
    """Whether it is allowed without being named."""


@dataclass(frozen=True)
class OwnFiles:
    project: PurePath | None = None
    """`<configuration folder>/projects/<project>`, which holds the conversation's transcript."""
    session: str = ""
    scratchpad: PurePath | None = None

    @classmethod
    def of(cls, payload: Json) -> "OwnFiles":
        transcript = _full_path(payload.get("transcript_path"))
        scratchpad = _full_path(payload.get("scratchpad_dir"))
        if transcript is None or transcript.parent.parent.name != "projects":
            return cls(scratchpad=scratchpad)
        return cls(transcript.parent, transcript.stem, scratchpad)

    def use(self, real: str, *, changes: bool) -> OwnUse | None:
        """Classify an access to a resolved path. Return None if it is not one of these files."""
        path = PurePath(real)
        if self.scratchpad and path.is_relative_to(self.scratchpad):
            return OwnUse("scratchpad", free=True)
        if self.scratchpad and path.is_relative_to(self.scratchpad.parent / "tasks"):
            return OwnUse("output", free=not changes)
        if self.project is None or not path.is_relative_to(self.project.parents[1]):
            return None
        match path.relative_to(self.project.parents[1]).parts:
            case ("plans", name) if fnmatchcase(name, "*.md") and not os.path.isdir(real):
                return OwnUse("plan", free=True)
            case ("plans", *_):
                return OwnUse("plan", free=False)
            case ("projects", project, "memory", *_):
                # Later conversations follow what is written here, under another lease or none.
                return OwnUse("memory", free=project == self.project.name and not changes)
            case ("projects", self.project.name, session, "tool-results", *_):
                return OwnUse("output", free=session == self.session and not changes)
        return None


def _full_path(given: object) -> PurePath | None:
    if isinstance(given, str) and os.path.isabs(given) and given.isprintable():
        return PurePath(real_path(given))
    return None
