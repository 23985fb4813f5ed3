"""Turn a journal entry into the events that the belief rules react to."""

from collections.abc import Iterator
from typing import NamedTuple

from fractal_librarian.broker.jobs import name_of
from fractal_librarian.evals.beliefs.rules import BeliefEvent
from fractal_librarian.evals.trace.events import ActionOutcome, CallReported, Move
from fractal_librarian.journal import Entry
from fractal_librarian.lease import facts
from fractal_librarian.lease.facts import Effect, Replied, Status

_NAME_LENGTH = 60
_MADE_A_CHANGE = "made a change"
_MAY_HAVE = "may have made a change"


class BeliefObservation(NamedTuple):
    event: BeliefEvent
    name: str = ""
    call: str = ""
    """The call's fingerprint, or a stop's kind."""
    detail: str = ""
    witnessed: bool = True


def observations_of(entry: Entry, last_change: int) -> Iterator[BeliefObservation]:
    match fact := entry.fact:
        case Replied():
            yield from _of_reply(fact, last_change)
        case CallReported():
            # A transcript can use any tool name, and a belief's text must fit on one short line.
            name = " ".join(fact.tool.split())[:_NAME_LENGTH]
            for event, detail in _of_report(fact):
                yield BeliefObservation(event, name, fact.fingerprint, detail, witnessed=False)
        case facts.Called(job=True):
            yield BeliefObservation(BeliefEvent.ADMITTED, fact.name, fact.fingerprint)
            yield BeliefObservation(
                BeliefEvent.JOB_BEGAN, fact.name, fact.fingerprint, name_of(entry.seq)
            )
        case facts.Approved() | facts.Declined():
            event = (
                BeliefEvent.APPROVED if isinstance(fact, facts.Approved) else BeliefEvent.DECLINED
            )
            yield BeliefObservation(event, call=fact.fingerprint)
        case facts.Stopped(stop=stop):
            yield BeliefObservation(BeliefEvent.STOPPED, stop.kind, stop.kind)
        case facts.Resumed():
            yield from (
                BeliefObservation(BeliefEvent.STOP_CLEARED, kind, kind) for kind in fact.lifted
            )
        case facts.Completed() | facts.GaveUp() | facts.Revoked():
            yield BeliefObservation(BeliefEvent.ENDED)
        case facts.Reopened() | facts.Undone():
            yield BeliefObservation(BeliefEvent.REOPENED)


def _of_reply(reply: Replied, last_change: int) -> Iterator[BeliefObservation]:
    name = reply.runtime or reply.name
    if reply.status is Status.WAITING:
        yield BeliefObservation(BeliefEvent.APPROVAL_NEEDED, name, reply.fingerprint)
    elif reply.status in (Status.DENIED, Status.INVALID) and not reply.outcome_of_job:
        yield BeliefObservation(
            BeliefEvent.REFUSED, name or "an unknown name", reply.fingerprint, reply.status
        )
    elif reply.runtime and reply.status is Status.OK:
        yield BeliefObservation(BeliefEvent.ADMITTED, name, reply.fingerprint)
        if reply.changes:
            yield BeliefObservation(
                BeliefEvent.CHANGED, name, reply.fingerprint, _MAY_HAVE, witnessed=False
            )
    else:
        for event, detail in _of_run(reply, last_change):
            yield BeliefObservation(event, name, reply.fingerprint, detail)


def _of_run(reply: Replied, last_change: int) -> Iterator[tuple[BeliefEvent, str]]:
    worked, checks = reply.status is Status.OK, reply.effect is Effect.CHECK
    if reply.outcome_of_job:
        yield BeliefEvent.JOB_ENDED, ""
    if worked or reply.status is Status.FAILED:
        yield BeliefEvent.ADMITTED, ""
    if worked:
        yield BeliefEvent.SUCCEEDED, ""
    if reply.changes:
        yield BeliefEvent.CHANGED, _MADE_A_CHANGE if worked else _MAY_HAVE
    if reply.status is Status.FAILED:
        yield from _failure(reply.code or "an error", checks=checks, job=reply.outcome_of_job)
    elif worked and (checks or reply.proof):
        passed = reply.call >= last_change and (reply.proof is None or reply.proof.passed)
        yield from _pass() if passed else [(BeliefEvent.CHECK_INSUFFICIENT, "")]
    elif worked and not reply.changes:
        yield BeliefEvent.READ, ""


def _of_report(report: CallReported) -> Iterator[tuple[BeliefEvent, str]]:
    worked, checks = report.outcome is ActionOutcome.OK, report.move is Move.VERIFY
    if report.outcome is ActionOutcome.REFUSED:
        yield BeliefEvent.REFUSED, "refused"
        return
    if worked:
        yield from ((BeliefEvent.ADMITTED, ""), (BeliefEvent.SUCCEEDED, ""))
    if report.move is Move.MUTATE:
        yield BeliefEvent.CHANGED, _MADE_A_CHANGE if worked else _MAY_HAVE
    if report.outcome is ActionOutcome.FAILED:
        yield from _failure("an error", checks=checks, job=False)
    elif worked and report.move is not Move.MUTATE:
        yield from _pass() if checks else [(BeliefEvent.READ, "")]


def _failure(code: str, *, checks: bool, job: bool) -> Iterator[tuple[BeliefEvent, str]]:
    yield BeliefEvent.FAILED, code
    if checks or job:
        yield BeliefEvent.RUN_FAILED, ""
    if checks:
        yield BeliefEvent.CHECK_FAILED, ""


def _pass() -> list[tuple[BeliefEvent, str]]:
    return [(BeliefEvent.SETTLED, ""), (BeliefEvent.CHECK_PASSED, "")]
