"""Recognises the files that Claude Code keeps for itself, outside any project.

Claude Code reads and writes them with its ordinary file tools, so without this a plan or a long
output would stop the mission as a path outside the lease. Their folders are worked out from
fields of the payload that the model cannot set. All conversations keep their plans in one folder,
so the transcript is read to tell which are this one's.
"""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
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
            case ("plans", _) if path.suffix == ".md":
                transcript = self.project / f"{self.session}.jsonl"
                return OwnUse("plan", free=not os.path.lexists(path) or _has_plan(transcript, path))
            case ("plans", *_):
                return OwnUse("plan", free=False)
            case ("projects", project, "memory", *_):
                # Later conversations follow what is written here, under another lease or none.
                return OwnUse("memory", free=project == self.project.name and not changes)
            case ("projects", self.project.name, session, "tool-results", *_):
                return OwnUse("output", free=session == self.session and not changes)
        return None


def _has_plan(transcript: PurePath, plan: PurePath) -> bool:
    """Return whether Claude Code gave this plan to the conversation, or to one of its subagents.

    A name in a message or a tool call does not count, because the model can write those.
    """
    if not os.path.isfile(transcript):
        return False
    names = {plan.stem, plan.stem.rpartition("-agent-")[0]} - {""}
    with suppress(OSError), open(transcript, "rb") as lines:
        entries = (line for line in lines if b'"slug"' in line or b'"planFilePath"' in line)
        return any(_plan_name(entry) in names for entry in entries)
    return False


def _plan_name(entry: bytes) -> str | None:
    with suppress(ValueError, RecursionError):  # The last line may be half written.
        match json.loads(entry):
            case {"attachment": {"planFilePath": str(path)}}:
                return PurePath(path).stem
            case {"slug": str(slug)}:
                return slug
    return None


def _full_path(given: object) -> PurePath | None:
    if isinstance(given, str) and os.path.isabs(given) and given.isprintable():
        return PurePath(real_path(given))
    return None
