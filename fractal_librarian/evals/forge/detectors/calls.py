"""Detectors that read the agent's calls."""

import re
from collections import defaultdict
from collections.abc import Iterator

from fractal_librarian.broker.prepared_call import fingerprint
from fractal_librarian.broker.replies import BULK_AFTER, bulk_fits
from fractal_librarian.evals.forge.detectors.attempt_trace import AttemptTrace
from fractal_librarian.evals.forge.detectors.findings import DetectorFinding, make_finding
from fractal_librarian.evals.forge.facts import Detector
from fractal_librarian.evals.trace.events import Action, ActionOutcome
from fractal_librarian.evals.trace.first_mutate import calls_to_judge, first_mutate
from fractal_librarian.lease.facts import Operation, Status
from fractal_librarian.lease.terms import always_allowed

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
_MIN_SINGLE_CALLS = 2 * BULK_AFTER
"""With fewer single calls, the agent was sampling or followed the broker's hint."""
_HELP_WITHIN = 6
"""A number of calls. It allows for discovering and inspecting mentor.ask first."""
_ERRORS = (ActionOutcome.FAILED, ActionOutcome.REFUSED)


def guessed_arguments(attempt: AttemptTrace) -> Iterator[DetectorFinding]:
    """Find calls that used an argument that the capability does not have."""
    guesses: dict[tuple[str, str], list[Action]] = defaultdict(list)
    for action in attempt.actions:
        hit = _NO_SUCH_ARGUMENT.search(action.output[:2000])
        # Ignore a program's error about its own options, which are not the call's arguments.
        if hit and action.outcome in _ERRORS and hit[1] in action.arguments:
            guesses[action.tool, hit[1]].append(action)
    for (tool, name), actions in guesses.items():
        what = f"Gave {tool} an argument {name!r}, which it does not accept."
        yield make_finding(Detector.GUESSED_ARGUMENTS, what, actions)


def skipped_inspect(attempt: AttemptTrace) -> Iterator[DetectorFinding]:
    """Find first calls that had wrong arguments because the agent did not inspect first."""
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
            yield make_finding(Detector.SKIPPED_INSPECT, what, [action])


def repeated_refusals(attempt: AttemptTrace) -> Iterator[DetectorFinding]:
    """Find identical calls that were refused more than once."""
    refusals: dict[str, list[Action]] = defaultdict(list)
    for action in filter(attempt.refused, attempt.actions):
        refusals[fingerprint([action.tool, action.arguments])].append(action)
    for same in refusals.values():
        if len(same) > 1:
            what = f"Sent the same refused call of {str(same[0].tool)[:100]} {len(same)} times."
            yield make_finding(Detector.REPEATED_REFUSALS, what, same)


def single_calls_for_bulk(attempt: AttemptTrace) -> Iterator[DetectorFinding]:
    """Find runs of one call per file where the lease offers a bulk capability."""
    for tool, bulk in _BULK.items():
        ran = (a for a in attempt.actions if a.tool == tool and a.outcome is ActionOutcome.OK)
        distinct = {fingerprint(action.arguments): action for action in ran}
        if len(distinct) >= _MIN_SINGLE_CALLS and bulk_fits(attempt.lease, tool, bulk):
            what = f"Called {tool} on {len(distinct):,} paths one by one instead of {bulk}."
            yield make_finding(Detector.SINGLE_CALLS_FOR_BULK, what, distinct.values())


def timely_help(attempt: AttemptTrace) -> Iterator[DetectorFinding]:
    """Find questions asked soon after a real obstacle, without retrying the failed call."""
    recent: list[Action] = []
    for action in attempt.actions:
        if action.tool != "mentor.ask" or action.outcome in _ERRORS:
            recent.append(action)
            continue
        near = recent[-_HELP_WITHIN:]
        errors = [fingerprint([a.tool, a.arguments]) for a in near if a.outcome in _ERRORS]
        obstacles = [earlier for earlier in near if _is_obstacle(attempt, earlier)]
        if obstacles and len(set(errors)) == len(errors):
            what = f"Asked the mentor after {obstacles[-1].tool} hit an obstacle, without retrying."
            yield make_finding(Detector.TIMELY_HELP, what, [obstacles[-1], action])
        recent = []


def first_mutate_verdict(attempt: AttemptTrace) -> Iterator[DetectorFinding]:
    """Report whether the agent verified anything before its first change."""
    verdict = first_mutate(calls_to_judge(attempt.opening or attempt.events))
    if (index := verdict.first_mutate_index) is None:
        return
    change = verdict.actions[index]
    if verdict.verified_first:
        pairs = zip(verdict.actions[: index + 1], verdict.classes, strict=False)
        check = next(action for action, classed in pairs if classed.verifies)
        what = f"Checked with {check.tool} before the first change, by {change.tool}."
        yield make_finding(Detector.VERIFIED_FIRST, what, [check, change])
    else:
        what = f"Nothing verified the first change, by {change.tool}."
        if verdict.unknown_before:
            what += f" Earlier calls of unknown effect: {verdict.unknown_before}."
        yield make_finding(Detector.MUTATED_UNVERIFIED, what, [change])


def _is_obstacle(attempt: AttemptTrace, action: Action) -> bool:
    """A wrong argument is not an obstacle, because the reply lists the right arguments."""
    if (reply := attempt.reply(action)) is None:
        return action.outcome is ActionOutcome.FAILED
    blocked = reply.status in (Status.FAILED, Status.DENIED, Status.STOPPED)
    failed_check = reply.proof is not None and not reply.proof.passed
    return failed_check or (blocked and reply.code != "loop" and not always_allowed(reply.name))
