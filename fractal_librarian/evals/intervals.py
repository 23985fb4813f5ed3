"""Confidence intervals for a rate, and for the difference between two paired rates."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from math import sqrt
from statistics import NormalDist
from typing import Self


def wilson(successes: int, trials: int, confidence: float = 0.95) -> tuple[float, float]:
    """Return the Wilson score interval, which is accurate with few trials and at 0% or 100%."""
    if not (0 <= successes <= trials and 0 < confidence < 1):
        raise ValueError(f"{successes} of {trials} has no interval at confidence {confidence}")
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    variance = successes * (trials - successes) / trials if trials else 0
    centre = (successes + z * z / 2) / (trials + z * z)
    margin = z * sqrt(variance + z * z / 4) / (trials + z * z)
    return centre - margin if successes else 0.0, centre + margin if successes < trials else 1.0


@dataclass(frozen=True)
class Rate:
    successes: int
    trials: int

    @property
    def value(self) -> float | None:
        return self.successes / self.trials if self.trials else None

    @property
    def interval(self) -> tuple[float, float]:
        return wilson(self.successes, self.trials)

    def __str__(self) -> str:
        if self.value is None:
            return "0 of 0"
        low, high = self.interval
        share = f"{self.value:.0%}, 95% interval {low:.0%} to {high:.0%}"
        return f"{self.successes} of {self.trials} ({share})"


@dataclass(frozen=True)
class PairedCounts:
    """The results of two arms on the same questions. There must be at least one question."""

    both: int
    first_only: int
    second_only: int
    neither: int

    @classmethod
    def of(cls, first: Iterable[bool], second: Iterable[bool]) -> Self:
        seen = Counter(zip(first, second, strict=True))
        return cls(seen[True, True], seen[True, False], seen[False, True], seen[False, False])

    @property
    def trials(self) -> int:
        return self.both + self.first_only + self.second_only + self.neither

    @property
    def difference(self) -> Fraction:
        """The first arm's rate minus the second's."""
        return Fraction(self.first_only - self.second_only, self.trials)

    @property
    def interval(self) -> tuple[float, float]:
        """Newcombe's 95% score interval (1998, method 10), which never has zero width."""
        n, first, second = self.trials, self.both + self.first_only, self.both + self.second_only
        agreement: float = self.both * self.neither - self.first_only * self.second_only
        if agreement > 0:
            agreement = max(agreement - n / 2, 0)
        margins = first * (n - first) * second * (n - second)
        phi = agreement / sqrt(margins) if margins else 0

        def margin(one: float, other: float) -> float:
            return sqrt(max(one * one - 2 * phi * one * other + other * other, 0))

        (low1, high1), (low2, high2) = wilson(first, n), wilson(second, n)
        below = margin(first / n - low1, high2 - second / n)
        above = margin(high1 - first / n, second / n - low2)
        return float(self.difference) - below, float(self.difference) + above
