"""Parses a task's text into its type, paths, figures, constraints and options."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from fractal_librarian.evals import figures
from fractal_librarian.evals.figures import FigureKind

MAX_LENGTH = 8000
_MAX_ITEMS = 4

_AT_START = r"^(?:please |(?:can|could) you )?"
_ACTION_VERBS = (
    "sort|copy|move|rename|delete|remove|add|write|run|migrate|update|upgrade|install|convert"
    "|create|replace|archive|organi[sz]e|implement|back up|refactor|deploy|drop|set|bump|import"
)
_CLAUSES = re.compile(r"[.?!;,:](?:\s+|$)|\n")
_CHOICE = re.compile(
    r"\b(?:between|compare|use|choose|pick|should (?:we|i)(?: use| choose| pick)?) "
    r"(.+?)(?= (?:for|to|when|given|without|because|in)\b|[.?!;](?:\s|$)|$)",
    re.IGNORECASE,
)


class TaskType(StrEnum):
    DIAGNOSIS = "diagnosis"
    DECISION = "decision"
    VERIFICATION = "verification"
    DESIGN = "design"
    EXECUTION = "execution"
    RESEARCH = "research"
    LOOKUP = "lookup"


def _cue(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{pattern})\b", re.IGNORECASE)


_CUES = (
    (TaskType.EXECUTION, _cue(rf"{_AT_START}(?:{_ACTION_VERBS})")),
    (TaskType.VERIFICATION, _cue(rf"{_AT_START}(?:verify|check|confirm|prove|audit|review)")),
    (TaskType.DECISION, _cue("should (?:we|i)|compare|choose|decide|versus|vs|which is better")),
    (TaskType.DESIGN, _cue(rf"{_AT_START}(?:design|plan|propose)|how should|architecture")),
    (
        TaskType.DIAGNOSIS,
        _cue(r"why|debug|diagnose|fix|flaky|fail\w*|crash\w*|broken|root cause|hangs?|slow"),
    ),
    (TaskType.VERIFICATION, _cue("^(?:is|are|was|were|did|does|has|have)|verify|really")),
    (
        TaskType.LOOKUP,
        _cue("^(?:what(?: is|'s)|how many|when|where|who|list|show|hi|hello|thanks)"),
    ),
    (TaskType.EXECUTION, _cue(_ACTION_VERBS)),
)
_LIMIT = _cue(
    "without|must|never|do not|don't|only|at most|at least|no more than|keep|except|within|prove"
)
_IRREVERSIBLE = _cue("delete|remove|drop|erase|overwrite|wipe|purge|production|irreplaceable")
_CHANGING = _cue("latest|current|currently|today|newest|right now|price")


@dataclass(frozen=True)
class ParsedTask:
    question: str
    type: TaskType
    paths: tuple[str, ...]
    figures: tuple[str, ...]
    constraints: tuple[str, ...]
    options: tuple[str, ...]
    hazard: str | None
    """The word that marks the task as irreversible."""
    time_sensitive: bool

    @property
    def well_specified(self) -> bool:
        return sum(map(len, (self.paths, self.figures, self.constraints))) >= 2

    @property
    def subject(self) -> str:
        return " and ".join(self.paths[:2]) or f'"{clip(self.question, 60)}"'


def read(text: str) -> ParsedTask:
    text = text.strip()[:MAX_LENGTH]
    kind = next((kind for kind, cue in _CUES if cue.search(text)), TaskType.RESEARCH)
    found = figures.find(text)
    clauses = _CLAUSES.split(text)
    limits = [c[at.start() :] for c in clauses if (at := _LIMIT.search(c))]
    # "Never delete" is a constraint, not a plan to delete.
    hazard = _IRREVERSIBLE.search(" ".join(_LIMIT.split(clause)[0] for clause in clauses))
    return ParsedTask(
        question=clip(re.split(r"(?<=[.?!])\s|\n", text)[0], 160),
        type=kind,
        paths=_first_few(f.text for f in found if f.kind is FigureKind.PATH),
        figures=_first_few(
            _with_noun(f.text, text) for f in found if f.kind is not FigureKind.PATH
        ),
        constraints=_first_few(limits),
        options=_options(text) if kind is TaskType.DECISION else (),
        hazard=hazard[0].lower() if hazard else None,
        time_sensitive=bool(_CHANGING.search(text)),
    )


def clip(text: str, limit: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= limit else f"{text[:limit].rsplit(' ', 1)[0]}…"


def _first_few(items: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(clip(item, 120) for item in items if item.strip()))[:_MAX_ITEMS]


def _with_noun(figure: str, text: str) -> str:
    found = re.search(rf"(?<!\S){re.escape(figure)} [a-z]{{3,}}s\b", text)
    return found[0] if found else figure


def _options(text: str) -> tuple[str, ...]:
    named = [found[1] for found in _CHOICE.finditer(text)]
    for choice in (*named, *_CLAUSES.split(text)):
        parts = re.split(r",? (?:or|and|with|vs\.?|versus) |, ", choice)
        if len(parts) > 1 and (choice in named or re.search(" (or|vs|versus) ", choice)):
            return _first_few(parts)
    return ()
