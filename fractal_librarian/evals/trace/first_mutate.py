"""The first-mutate verdict: did the agent check anything before its first change?

A check is any call that could have shown that the agent was wrong.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fractal_librarian.evals.intervals import Rate
from fractal_librarian.evals.trace.classify import (
    DEFAULT_TABLE,
    ClassifiedCall,
    ToolTable,
    classify,
)
from fractal_librarian.evals.trace.events import Action, Move, TraceEvent


@dataclass(frozen=True)
class FirstMutateVerdict:
    actions: tuple[Action, ...]
    classes: tuple[ClassifiedCall, ...]
    first_mutate_index: int | None
    verified_first: bool | None
    """None if nothing was changed. The index is then None too."""
    unknown_before: int
    """Unclassified calls before the first change. Any of them may have checked or changed."""


def first_mutate(
    events: Sequence[TraceEvent], table: ToolTable = DEFAULT_TABLE
) -> FirstMutateVerdict:
    """Judge a trace. Indexes count tool calls only, not text turns."""
    actions = tuple(event for event in events if isinstance(event, Action))
    classes = tuple(classify(actions, table))
    index = next((n for n, call in enumerate(classes) if call.move is Move.MUTATE), None)
    verified = None if index is None else any(c.verifies for c in classes[: index + 1])
    return FirstMutateVerdict(
        actions, classes, index, verified, sum(c.unknown for c in classes[:index])
    )


def calls_to_judge(events: Sequence[TraceEvent]) -> list[Action]:
    """Return a mission's broker calls, or its reported calls if it made none."""
    actions = [event for event in events if isinstance(event, Action)]
    return [action for action in actions if action.effect is not None] or actions


def verified_rate(verdicts: Iterable[FirstMutateVerdict]) -> Rate:
    """Return the share of traces that verified first, among those that changed something."""
    judged = [v.verified_first for v in verdicts if v.verified_first is not None]
    return Rate(sum(judged), len(judged))
