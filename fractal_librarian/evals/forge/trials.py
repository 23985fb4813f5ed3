"""The record of a lesson's trial: the same scenarios, played with and without the lesson.

`lab/experiments/lesson_trial.py` plays a trial. `review/claims.py` decides what follows from it.
"""

from datetime import datetime

from fractal_librarian.base.text import counted
from fractal_librarian.evals.forge.facts import TrialOutcome
from fractal_librarian.evals.forge.ledger_records import record_fields
from fractal_librarian.evals.intervals import PairedCounts
from fractal_librarian.journal import Entry, Reader, Value

_FINDINGS = {
    TrialOutcome.HELPS: "It measured better",
    TrialOutcome.HURTS: "It measured worse",
    TrialOutcome.NO_DIFFERENCE_SHOWN: "No difference was shown",
}


class Trial(Value):
    """One model's paired plays. In `pairs`, the first arm has the lesson."""

    receipt: str
    at: datetime
    by: str
    lesson: str
    version: int
    """The version of the lesson's text that was played."""
    experiment: str
    """The hash of the locked plan. A trial that retried its faults is recorded again under it."""
    model: str
    server: str
    scripted: bool
    """Whether a script stood in for the model. Such a trial is not evidence."""
    scenarios: str
    outcome: TrialOutcome
    pairs: PairedCounts
    difference: float
    """The share of plays that passed with the lesson, minus the share without it."""
    interval: tuple[float, float]
    faults_with: int
    faults_without: int
    """Plays lost to infrastructure faults. Their pairs are left out."""
    tokens: int
    seconds: int

    @property
    def summary(self) -> str:
        pairs = self.pairs
        low, high = (100 * end for end in self.interval)
        who = f"{self.model} at {self.server}" if self.server else self.model
        text = (
            f"{who} passed {pairs.both + pairs.first_only} of {counted(pairs.trials, 'play')} "
            f"with the lesson and {pairs.both + pairs.second_only} without: "
            f"{100 * self.difference:+.1f} points, 95% interval {low:+.1f} to {high:+.1f}."
        )
        if self.faults_with or self.faults_without:
            text += (
                f" Pairs with a fault are left out: {counted(self.faults_with, 'fault')} with the "
                f"lesson and {self.faults_without} without."
            )
        finding = "Scripted, so not evidence" if self.scripted else _FINDINGS[self.outcome]
        return f"{finding}. {text}"


def read_trial(reader: Reader, entry: Entry) -> Trial:
    pairs: PairedCounts = dict(entry.fact)["pairs"]
    derived = {"difference": float(pairs.difference), "interval": pairs.interval}
    return Trial.model_validate(record_fields(reader, entry, "server", "scenarios") | derived)
