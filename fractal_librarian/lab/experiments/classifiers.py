"""Maps counts of correct answers to a pre-registered outcome.

The arithmetic uses exact fractions, so rounding never decides a threshold. `read_counts` loads
counts that were measured elsewhere.
"""

import json
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import IntEnum, StrEnum, auto
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.toml import read_text, validate
from fractal_librarian.evals.intervals import PairedCounts
from fractal_librarian.journal import Json

STATE_ARMS = ("A", "A'", "B", "C")

_EXAMPLE = """Write {"n": 75, "correct": {"MODEL": {"A": 67, "A'": 70, "B": 72, "C": 75}}}."""
_PRIMES = str.maketrans(dict.fromkeys("\u2032\u2019", "'"))


@dataclass(frozen=True)
class Thresholds:
    """In percentage points."""

    effect: Fraction = Fraction(3)
    noise: Fraction = Fraction(2)


class ResultClass(IntEnum):
    UNCLASSIFIED = 0
    FULL_REPLICATION = 1
    PARTIAL_REPLICATION = 2
    COMPRESSION_EQUIVALENT = 3
    NO_EFFECT = 4
    REVERSAL = 5

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ")


class ThesisOutcome(StrEnum):
    """The outcome of the state experiment across all models."""

    THESIS_REPLICATES_UNIVERSALLY = auto()
    COMPRESSION_FINDING_DOES_NOT_GENERALIZE = auto()
    THESIS_PARTIALLY_GENERALIZES = auto()
    THESIS_DOES_NOT_GENERALIZE = auto()
    UNCLASSIFIED = auto()


class ContrastOutcome(StrEnum):
    """How an arm compares with its baseline, for one model or across models."""

    HELPS = auto()
    HURTS = auto()
    MIXED = auto()
    NO_DIFFERENCE_SHOWN = auto()


def matching_classes(
    correct: Mapping[str, int], n: int, thresholds: Thresholds
) -> list[ResultClass]:
    """Return all matching classes in order of precedence. The first is the result."""
    a, compressed, b, c = points = [Fraction(100 * correct[arm], n) for arm in STATE_ARMS]
    ahead = sum(arm - max(a, compressed) >= thresholds.effect for arm in (b, c))
    caught_up = b - compressed <= thresholds.noise and compressed - a >= thresholds.effect
    conditions = {
        ResultClass.REVERSAL: a - min(b, c) >= thresholds.effect,
        ResultClass.FULL_REPLICATION: ahead == 2,
        ResultClass.COMPRESSION_EQUIVALENT: caught_up,
        ResultClass.PARTIAL_REPLICATION: ahead == 1,
        ResultClass.NO_EFFECT: max(points) - min(points) < thresholds.effect,
    }
    return [found for found, met in conditions.items() if met] or [ResultClass.UNCLASSIFIED]


def thesis(classes: Collection[ResultClass]) -> ThesisOutcome:
    seen, half = Counter(classes), Fraction(len(classes), 2)
    against = seen[ResultClass.NO_EFFECT] + seen[ResultClass.REVERSAL]
    replicated = seen[ResultClass.FULL_REPLICATION] + seen[ResultClass.PARTIAL_REPLICATION]
    if against > half:
        return ThesisOutcome.THESIS_DOES_NOT_GENERALIZE
    if against:
        return (
            ThesisOutcome.THESIS_PARTIALLY_GENERALIZES
            if replicated > half
            else ThesisOutcome.UNCLASSIFIED
        )
    if seen[ResultClass.COMPRESSION_EQUIVALENT]:
        return ThesisOutcome.COMPRESSION_FINDING_DOES_NOT_GENERALIZE
    if classes and replicated == len(classes):
        return ThesisOutcome.THESIS_REPLICATES_UNIVERSALLY
    return ThesisOutcome.UNCLASSIFIED


def contrast(pair: PairedCounts, thresholds: Thresholds) -> ContrastOutcome:
    """Compare an arm with its baseline.

    The interval must also exclude zero, because with 12 questions one answer is 8 points.
    """
    low, high = pair.interval
    if 100 * pair.difference >= thresholds.effect and low > 0:
        return ContrastOutcome.HELPS
    if -100 * pair.difference >= thresholds.effect and high < 0:
        return ContrastOutcome.HURTS
    return ContrastOutcome.NO_DIFFERENCE_SHOWN


def combine_contrasts(contrasts: Collection[ContrastOutcome]) -> ContrastOutcome:
    return next(iter(contrasts)) if len(set(contrasts)) == 1 else ContrastOutcome.MIXED


def _reject_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("this should be a whole number")
    return value


Count = Annotated[int, BeforeValidator(_reject_bool), Field(ge=0)]


class CorrectCounts(BaseModel):
    model_config = ConfigDict(frozen=True)

    n: Annotated[Count, Field(ge=1)]
    correct: Annotated[dict[str, dict[str, Count]], Field(min_length=1)]

    @model_validator(mode="after")
    def _validate(self) -> Self:
        for model, arms in self.correct.items():
            if set(arms) != set(STATE_ARMS):
                given = ", ".join(arms) or "none"
                raise ValueError(f"{model} needs the arms A, A', B and C, and has {given}")
            if max(arms.values()) > self.n:
                raise ValueError(f"{model} has {max(arms.values())} correct of only {self.n}")
        return self


def read_counts(path: Path) -> CorrectCounts:
    if (text := read_text(path)).lstrip().startswith("```"):
        raise InputError(f"{path} is not valid JSON. Remove the ``` lines around the text.")
    try:
        data = json.loads(text, object_pairs_hook=_reject_duplicate_keys)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. {_EXAMPLE}") from error
    if not isinstance(data, dict):
        raise InputError(f"{path} is not one JSON object. {_EXAMPLE}")
    return validate(CorrectCounts, data, str(path))


def _reject_duplicate_keys(pairs: list[tuple[str, object]]) -> Json:
    """Without this, a repeated model name would silently replace the earlier counts."""
    found: Json = {}
    for written, value in pairs:
        key = "A'" if written.translate(_PRIMES) == "A'" else written
        if key in found:
            raise ValueError(f"{key!r} is given twice")
        found[key] = value
    return found
