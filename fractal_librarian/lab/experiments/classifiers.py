"""The classifiers, fixed before any data and worked in exact fractions. Pure.

Reads counts that were measured elsewhere, for the classifiers.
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

from fractal_librarian.base.toml import InputError, read_text, validate
from fractal_librarian.evals.intervals import Paired
from fractal_librarian.journal import Json

STATE_ARMS = ("A", "A'", "B", "C")


@dataclass(frozen=True)
class Thresholds:
    """In percentage points."""

    effect: Fraction = Fraction(3)
    noise: Fraction = Fraction(2)


class Class(IntEnum):
    UNCLASSIFIED = 0
    FULL_REPLICATION = 1
    PARTIAL_REPLICATION = 2
    COMPRESSION_EQUIVALENT = 3
    NO_EFFECT = 4
    REVERSAL = 5

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ")


class Thesis(StrEnum):
    """What the state experiment comes to, across models."""

    THESIS_REPLICATES_UNIVERSALLY = auto()
    COMPRESSION_FINDING_DOES_NOT_GENERALIZE = auto()
    THESIS_PARTIALLY_GENERALIZES = auto()
    THESIS_DOES_NOT_GENERALIZE = auto()
    UNCLASSIFIED = auto()


class Contrast(StrEnum):
    """What one arm against its baseline comes to, for a model or across them."""

    HELPS = auto()
    HURTS = auto()
    MIXED = auto()
    NO_DIFFERENCE_SHOWN = auto()


def matching(correct: Mapping[str, int], n: int, limits: Thresholds) -> list[Class]:
    """Every class that these counts match, in order of precedence: the first is the model's."""
    a, compressed, b, c = points = [Fraction(100 * correct[arm], n) for arm in STATE_ARMS]
    ahead = sum(arm - max(a, compressed) >= limits.effect for arm in (b, c))
    caught_up = b - compressed <= limits.noise and compressed - a >= limits.effect
    holds = {
        Class.REVERSAL: a - min(b, c) >= limits.effect,
        Class.FULL_REPLICATION: ahead == 2,
        Class.COMPRESSION_EQUIVALENT: caught_up,
        Class.PARTIAL_REPLICATION: ahead == 1,
        Class.NO_EFFECT: max(points) - min(points) < limits.effect,
    }
    return [found for found, held in holds.items() if held] or [Class.UNCLASSIFIED]


def thesis(classes: Collection[Class]) -> Thesis:
    seen, half = Counter(classes), Fraction(len(classes), 2)
    against = seen[Class.NO_EFFECT] + seen[Class.REVERSAL]
    replicated = seen[Class.FULL_REPLICATION] + seen[Class.PARTIAL_REPLICATION]
    if against > half:
        return Thesis.THESIS_DOES_NOT_GENERALIZE
    if against:
        return Thesis.THESIS_PARTIALLY_GENERALIZES if replicated > half else Thesis.UNCLASSIFIED
    if seen[Class.COMPRESSION_EQUIVALENT]:
        return Thesis.COMPRESSION_FINDING_DOES_NOT_GENERALIZE
    if classes and replicated == len(classes):
        return Thesis.THESIS_REPLICATES_UNIVERSALLY
    return Thesis.UNCLASSIFIED


def contrast(pair: Paired, limits: Thresholds) -> Contrast:
    """With a dozen questions one answer is 8 points, so the interval must exclude zero too."""
    low, high = pair.interval
    if 100 * pair.difference >= limits.effect and low > 0:
        return Contrast.HELPS
    if -100 * pair.difference >= limits.effect and high < 0:
        return Contrast.HURTS
    return Contrast.NO_DIFFERENCE_SHOWN


def across(contrasts: Collection[Contrast]) -> Contrast:
    return next(iter(contrasts)) if len(set(contrasts)) == 1 else Contrast.MIXED


_SHAPE = """Write {"n": 75, "correct": {"MODEL": {"A": 67, "A'": 70, "B": 72, "C": 75}}}."""
_PRIMES = str.maketrans(dict.fromkeys("\u2032\u2019", "'"))


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("this should be a whole number")
    return value


Count = Annotated[int, BeforeValidator(_not_a_flag), Field(ge=0)]


class Counts(BaseModel):
    model_config = ConfigDict(frozen=True)

    n: Annotated[Count, Field(ge=1)]
    correct: Annotated[dict[str, dict[str, Count]], Field(min_length=1)]

    @model_validator(mode="after")
    def _fit(self) -> Self:
        for model, arms in self.correct.items():
            if set(arms) != set(STATE_ARMS):
                given = ", ".join(arms) or "none"
                raise ValueError(f"{model} needs the arms A, A', B and C, and has {given}")
            if max(arms.values()) > self.n:
                raise ValueError(f"{model} has {max(arms.values())} correct of only {self.n}")
        return self


def read_counts(path: Path) -> Counts:
    if (text := read_text(path)).lstrip().startswith("```"):
        raise InputError(f"{path} is not valid JSON. Remove the ``` lines around the text.")
    try:
        data = json.loads(text, object_pairs_hook=_once_each)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. {_SHAPE}") from error
    if not isinstance(data, dict):
        raise InputError(f"{path} is not one JSON object. {_SHAPE}")
    return validate(Counts, data, str(path))


def _once_each(pairs: list[tuple[str, object]]) -> Json:
    """A model that is given twice would otherwise lose its first counts, silently."""
    found: Json = {}
    for written, value in pairs:
        key = "A'" if written.translate(_PRIMES) == "A'" else written
        if key in found:
            raise ValueError(f"{key!r} is given twice")
        found[key] = value
    return found
