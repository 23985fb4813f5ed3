"""Detectors that read what the agent did."""

import re
from collections import defaultdict
from collections.abc import Iterator

from fractal_librarian.broker.prepared_call import fingerprint
from fractal_librarian.broker.replies import BULK_AFTER
from fractal_librarian.evals.forge.detectors.attempt import Attempt, Detector, Finding, found
from fractal_librarian.evals.trace.events import Action, Outcome
from fractal_librarian.evals.trace.first_mutate import first_mutate, governing
from fractal_librarian.lease.facts import Operation, Status
from fractal_librarian.lease.terms import on_desk

_NO_SUCH_ARGUMENT = re.compile(
    r"(?:there is no|unknown|unexpected|unrecogni[sz]ed) (?:keyword )?(?:argument|parameter)"
    r"\W{0,4}(\w{0,60})",
    re.IGNORECASE,
)
_BULK = {
    "files.list": "files.inventory",
    "files.stat": "files.inventory",
    "files.hash": "archive.classify",
    "media.read_metadata": "archive.classify",
}
_SAMPLE = 2 * BULK_AFTER
"""Fewer single calls than this are a sample, or heeded the broker's hint."""
_HELP_WITHIN = 6
"""Calls, which leaves room to discover and inspect the mentor."""
_SETBACKS = (Outcome.FAILED, Outcome.REFUSED)


def guessed_arguments(attempt: Attempt) -> Iterator[Finding]:
    """A call named an argument that its contract lacks."""
    guesses: dict[tuple[str, str], list[Action]] = defaultdict(list)
    for action in attempt.actions:
        hit = _NO_SUCH_ARGUMENT.search(action.output[:2000])
        # A program's complaint about its own options is no guess at the contract.
        if hit and action.outcome in _SETBACKS and hit[1] in action.arguments:
            guesses[action.tool, hit[1]].append(action)
    for (tool, name), actions in guesses.items():
        what = f"Gave {tool} an argument {name!r}, which its contract lacks."
        yield found(Detector.GUESSED_ARGUMENTS, what, actions)


def skipped_inspect(attempt: Attempt) -> Iterator[Finding]:
    """The first call of a capability broke a contract that the agent had not inspected."""
    if not attempt.whole:
        return
    known = set()
    for action in attempt.actions:
        reply = attempt.reply(action)
        if reply is None or not reply.name or reply.name in known:
            continue
        known.add(reply.name)
        if reply.operation is Operation.INVOKE and reply.code == "wrong_arguments":
            what = f"Invoked {reply.name} wrongly, without having inspected it."
            yield found(Detector.SKIPPED_INSPECT, what, [action])


def repeated_refusals(attempt: Attempt) -> Iterator[Finding]:
    """The very call that was refused was sent again, and refused again."""
    refusals: dict[str, list[Action]] = defaultdict(list)
    for action in filter(attempt.refused, attempt.actions):
        refusals[fingerprint([action.tool, action.arguments])].append(action)
    for same in refusals.values():
        if len(same) > 1:
            what = f"Sent the same refused call of {str(same[0].tool)[:100]} {len(same)} times."
            yield found(Detector.REPEATED_REFUSALS, what, same)


def single_calls_for_bulk(attempt: Attempt) -> Iterator[Finding]:
    """One call a file, where the lease offers a capability that does them all."""
    for tool, bulk in _BULK.items():
        ran = (a for a in attempt.actions if a.tool == tool and a.outcome is Outcome.OK)
        distinct = {fingerprint(action.arguments): action for action in ran}
        if len(distinct) >= _SAMPLE and attempt.lease.offers(bulk):
            what = f"Called {tool} on {len(distinct):,} paths singly, though {bulk} was offered."
            yield found(Detector.SINGLE_CALLS_FOR_BULK, what, distinct.values())


def timely_help(attempt: Attempt) -> Iterator[Finding]:
    """Asked the mentor soon after a real obstacle, and before repeating the call that met it."""
    recent: list[Action] = []
    for action in attempt.actions:
        if action.tool != "mentor.ask" or action.outcome in _SETBACKS:
            recent.append(action)
            continue
        near = recent[-_HELP_WITHIN:]
        setbacks = [fingerprint([a.tool, a.arguments]) for a in near if a.outcome in _SETBACKS]
        obstacles = [earlier for earlier in near if _is_obstacle(attempt, earlier)]
        if obstacles and len(set(setbacks)) == len(setbacks):
            what = f"Asked the mentor after {obstacles[-1].tool} met an obstacle, without retrying."
            yield found(Detector.TIMELY_HELP, what, [obstacles[-1], action])
        recent = []


def first_mutate_verdict(attempt: Attempt) -> Iterator[Finding]:
    """Whether anything could have proved the agent wrong before its first change."""
    verdict = first_mutate(governing(attempt.opening or attempt.events))
    if (index := verdict.first_mutate_index) is None:
        return
    change = verdict.actions[index]
    if verdict.verified_first:
        pairs = zip(verdict.actions[: index + 1], verdict.classes, strict=False)
        check = next(action for action, classed in pairs if classed.verifies)
        what = f"Checked with {check.tool} before the first change, by {change.tool}."
        yield found(Detector.VERIFIED_FIRST, what, [check, change])
    else:
        what = f"Nothing verified the first change, by {change.tool}."
        if verdict.unknown_before:
            what += f" Earlier calls of unknown effect: {verdict.unknown_before}."
        yield found(Detector.MUTATED_UNVERIFIED, what, [change])


def _is_obstacle(attempt: Attempt, action: Action) -> bool:
    """A wrong argument is none: the reply gave the contract."""
    if (reply := attempt.reply(action)) is None:
        return action.outcome is Outcome.FAILED
    blocked = reply.status in (Status.FAILED, Status.DENIED, Status.STOPPED)
    failed_check = reply.proof is not None and not reply.proof.passed
    return failed_check or (blocked and reply.code != "loop" and not on_desk(reply.name))
