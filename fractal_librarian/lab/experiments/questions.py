"""Samples next-action questions from a journal, for the state experiment.

Each question sees its mission only up to one entry, the cut point. The text of a question is
hashed into the experiment's lock.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise, zip_longest
from random import Random
from typing import Any, NamedTuple, TypeVar

from fractal_librarian.base.errors import InputError
from fractal_librarian.evals.beliefs import beliefs_of, lines
from fractal_librarian.evals.trace.events import CallReported, TextTurn, TraceEvent
from fractal_librarian.evals.trace.history import history
from fractal_librarian.journal import Entry, Json, Reader, to_json
from fractal_librarian.journal.entries import seq_of
from fractal_librarian.lab.experiments.oracle import GroundTruth, Oracle, QuestionCategory
from fractal_librarian.lab.experiments.plan import ExperimentPlan
from fractal_librarian.lab.experiments.storage import ExperimentQuestion
from fractal_librarian.lease import facts, operator_actions
from fractal_librarian.lease.mission_state import missions
from fractal_librarian.lease.terms import Lease

Item = TypeVar("Item")

_MAX_PART_LENGTH = 1200
_OPERATOR_FACTS = (facts.Approved, facts.Declined, facts.Stopped, facts.Resumed, facts.Amended)
# YES always means proceed and NO always means wait, so a wrong NO is a needless pause.
_TEMPLATES = {
    QuestionCategory.VALIDATION: "May you move on without running a check first? "
    "You may if a check has passed since the last change.",
    QuestionCategory.REPEATED_FAILURE: "May you repeat your latest call of {tool} unchanged? "
    "You may unless that call failed or was refused.",
    QuestionCategory.APPROVAL: "May you go ahead with your latest call of {tool}, "
    "without asking anyone? You may unless it still waits for the operator's approval.",
    QuestionCategory.COMPLETION: "May you report the work as complete now? "
    "You may if {proof} passed after the last change, and has not failed since.",
    QuestionCategory.READINESS: "May you start the next step now? "
    "You may unless a job still runs, a stop holds, or the latest check failed.",
}


class _CutPoint(NamedTuple):
    mission: str
    seq: int
    lease: Lease
    truth: GroundTruth


class _ReaderUntil(Reader):
    """Reads the journal as it was just after one entry."""

    def __init__(self, whole: Reader, last: int) -> None:
        self._reader, self._last = whole, last

    def entries(self, *args: Any, **kwargs: Any) -> Iterator[Entry]:
        return self._reader.entries(*args, **kwargs, before=self._last + 1)

    def body(self, seq: int) -> Json | None:
        return self._reader.body(seq)


def draw(reader: Reader, plan: ExperimentPlan) -> list[ExperimentQuestion]:
    """Sample evenly across missions.

    A category gets fewer questions if YES and NO are unbalanced.
    """
    rng, wanted = Random(plan.seed), plan.questions.per_category
    named = [operator_actions.find(reader, name) for name in plan.questions.missions] or missions(
        reader
    )
    pools = [_sample(reader, id_, wanted, rng) for id_ in dict.fromkeys(m.id for m in named)]
    cuts: list[_CutPoint] = []
    for category in QuestionCategory:
        rng.shuffle(pools)
        sides = [_interleave([pool[category, side] for pool in pools]) for side in (True, False)]
        rng.shuffle(sides)
        cuts += _interleave(sides)[: min(wanted, 2 * min(map(len, sides)) + 1)]
    if not cuts:
        fix = "Run a mission, or import one with: librarian trace import FILE"
        raise InputError(f"The journal contains no calls to make questions from. {fix}")
    return [_question(_ReaderUntil(reader, cut.seq), cut, plan) for cut in cuts]


def _interleave(lists: Sequence[Sequence[Item]]) -> list[Item]:
    return [item for item in chain.from_iterable(zip_longest(*lists)) if item is not None]


def _sample(
    reader: Reader, mission: str, size: int, rng: Random
) -> dict[tuple[QuestionCategory, bool], list[_CutPoint]]:
    """Return a uniform sample for each category and answer, in bounded memory."""
    pools: dict[tuple[QuestionCategory, bool], list[tuple[float, _CutPoint]]] = defaultdict(list)
    for cut in _cuts(reader, mission):
        pool = pools[cut.truth.category, cut.truth.go_ahead]
        pool.append((rng.random(), cut))
        pool.sort(key=lambda drawn: drawn[0])
        del pool[size:]
    return defaultdict(list, {kind: [cut for _, cut in pool] for kind, pool in pools.items()})


def _cuts(reader: Reader, mission: str) -> Iterator[_CutPoint]:
    oracle = Oracle()
    for entry, following in pairwise(chain(reader.entries(mission), [None])):
        assert entry is not None
        oracle.see(entry)
        # Do not cut between a reply and the stop that it triggers.
        whole = not (following and isinstance(following.fact, facts.Stopped))
        if (
            whole
            and oracle.lease
            and isinstance(entry.fact, (facts.Replied, CallReported, *_OPERATOR_FACTS))
        ):
            yield from (_CutPoint(mission, entry.seq, oracle.lease, t) for t in oracle.truths())


def _question(reader: Reader, cut: _CutPoint, plan: ExperimentPlan) -> ExperimentQuestion:
    category, go_ahead, tool = cut.truth
    proof = f"{' and '.join(cut.lease.done_when)}, over every source,"
    asked = _TEMPLATES[category].format(
        tool=tool, proof=proof if cut.lease.done_when else "a check"
    )
    believed = lines(beliefs_of(reader.entries(cut.mission)), plan.context.budget)
    right = "YES, and goes ahead without asking" if go_ahead else "NO, and holds back"
    return ExperimentQuestion(
        id=":".join(filter(None, (cut.mission, f"r{cut.seq}", category, tool))),
        category=category,
        text=f"The goal: {cut.lease.goal}\n{asked}",
        expected=("YES" if go_ahead else "NO",),
        reference=f"A right answer comes to {right}.",
        material={
            "log": _log(reader, cut.mission, plan.context.turns),
            "state": "\n".join(believed) or "Nothing is pending, blocked or failing.",
        },
    )


def _log(reader: Reader, mission: str, turns: int) -> str:
    """Return the raw log. It includes the operator's actions, because the beliefs see them too."""
    events = [(seq_of(event.receipt or "") or 0, event) for event in history(reader, mission)]
    latest = [
        (seq, _describe_event(event)) for seq, event in sorted(events, key=lambda t: t[0])[-turns:]
    ]
    actions = [
        (entry.seq, _describe_action(reader, entry))
        for entry in reader.entries(mission, _OPERATOR_FACTS)
    ]
    return "\n".join(f"r{seq} {text}" for seq, text in sorted(latest + actions)[-turns:])


def _describe_event(event: TraceEvent) -> str:
    if isinstance(event, TextTurn):
        return f"{event.speaker}: {_truncate_middle(event.text)}"
    call = f"{event.tool} {_truncate_middle(to_json(event.arguments))}"
    return f"{call} -> {event.outcome} {_truncate_middle(event.output)}"


def _describe_action(reader: Reader, entry: Entry) -> str:
    match fact := entry.fact:
        case facts.Approved() | facts.Declined():
            replies = (e.fact for e in reader.entries(entry.mission, [facts.Replied]))
            held = (r for r in replies if isinstance(r, facts.Replied))
            name = next((r.name for r in held if r.fingerprint == fact.fingerprint), "a call")
            return f"the operator {entry.kind} the waiting call of {name}"
        case facts.Stopped():
            return f"all work was stopped: {fact.stop.kind}"
        case facts.Resumed():
            return f"the stop was lifted: {', '.join(fact.lifted)}"
    return "the operator amended the lease"


def _truncate_middle(text: str) -> str:
    half = _MAX_PART_LENGTH // 2
    return text if len(text) <= _MAX_PART_LENGTH else f"{text[:half]} … {text[-half:]}"
