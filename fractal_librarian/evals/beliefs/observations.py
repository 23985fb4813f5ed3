"""What an entry means for the rules, whether it was witnessed, only cleared, or reported. Pure."""

from collections.abc import Iterator
from typing import NamedTuple

from fractal_librarian.broker.jobs import name_of
from fractal_librarian.evals.beliefs.rules import Event
from fractal_librarian.evals.trace.events import Move, Outcome, Reported
from fractal_librarian.journal import Entry
from fractal_librarian.lease import facts
from fractal_librarian.lease.facts import Effect, Replied, Status

_NAME_LENGTH = 60
_MADE_A_CHANGE = "made a change"
_MAY_HAVE = "may have made a change"


class Sign(NamedTuple):
    event: Event
    name: str = ""
    call: str = ""
    """The call's fingerprint, or a stop's kind."""
    detail: str = ""
    witnessed: bool = True


def signs_of(entry: Entry, last_change: int) -> Iterator[Sign]:
    match fact := entry.fact:
        case Replied():
            yield from _of_reply(fact, last_change)
        case Reported():
            # A transcript may call a tool anything, and a claim must stay one short line.
            name = " ".join(fact.tool.split())[:_NAME_LENGTH]
            for event, detail in _of_report(fact):
                yield Sign(event, name, fact.fingerprint, detail, witnessed=False)
        case facts.Called(job=True):
            yield Sign(Event.ADMITTED, fact.name, fact.fingerprint)
            yield Sign(Event.JOB_BEGAN, fact.name, fact.fingerprint, name_of(entry.seq))
        case facts.Approved() | facts.Declined():
            event = Event.APPROVED if isinstance(fact, facts.Approved) else Event.DECLINED
            yield Sign(event, call=fact.fingerprint)
        case facts.Stopped(stop=stop):
            yield Sign(Event.STOPPED, stop.kind, stop.kind)
        case facts.Resumed():
            yield from (Sign(Event.LIFTED, kind, kind) for kind in fact.lifted)
        case facts.Completed() | facts.Revoked():
            yield Sign(Event.ENDED)


def _of_reply(reply: Replied, last_change: int) -> Iterator[Sign]:
    name = reply.runtime or reply.name
    if reply.status is Status.WAITING:
        yield Sign(Event.HELD, name, reply.fingerprint)
    elif reply.status in (Status.DENIED, Status.INVALID) and not reply.outcome_of_job:
        yield Sign(Event.REFUSED, name or "an unknown name", reply.fingerprint, reply.status)
    elif reply.runtime and reply.status is Status.OK:
        yield Sign(Event.ADMITTED, name, reply.fingerprint)
        if reply.changes:
            yield Sign(Event.CHANGED, name, reply.fingerprint, _MAY_HAVE, witnessed=False)
    else:
        for event, detail in _of_run(reply, last_change):
            yield Sign(event, name, reply.fingerprint, detail)


def _of_run(reply: Replied, last_change: int) -> Iterator[tuple[Event, str]]:
    worked, checks = reply.status is Status.OK, reply.effect is Effect.CHECK
    if reply.outcome_of_job:
        yield Event.JOB_ENDED, ""
    if worked or reply.status is Status.FAILED:
        yield Event.ADMITTED, ""
    if worked:
        yield Event.WORKED, ""
    if reply.changes:
        yield Event.CHANGED, _MADE_A_CHANGE if worked else _MAY_HAVE
    if reply.status is Status.FAILED:
        yield from _failure(reply.code or "an error", checks=checks, job=reply.outcome_of_job)
    elif worked and (checks or reply.proof):
        passed = reply.call >= last_change and (reply.proof is None or reply.proof.passed)
        yield from _pass() if passed else [(Event.CHECK_FELL_SHORT, "")]
    elif worked and not reply.changes:
        yield Event.LOOKED, ""


def _of_report(report: Reported) -> Iterator[tuple[Event, str]]:
    worked, checks = report.outcome is Outcome.OK, report.move is Move.VERIFY
    if report.outcome is Outcome.REFUSED:
        yield Event.REFUSED, "refused"
        return
    if worked:
        yield from ((Event.ADMITTED, ""), (Event.WORKED, ""))
    if report.move is Move.MUTATE:
        yield Event.CHANGED, _MADE_A_CHANGE if worked else _MAY_HAVE
    if report.outcome is Outcome.FAILED:
        yield from _failure("an error", checks=checks, job=False)
    elif worked and report.move is not Move.MUTATE:
        yield from _pass() if checks else [(Event.LOOKED, "")]


def _failure(code: str, *, checks: bool, job: bool) -> Iterator[tuple[Event, str]]:
    yield Event.FAILED, code
    if checks or job:
        yield Event.RUN_FAILED, ""
    if checks:
        yield Event.CHECK_FAILED, ""


def _pass() -> list[tuple[Event, str]]:
    return [(Event.SETTLED, ""), (Event.CHECK_PASSED, "")]
