"""Infrastructure faults, such as a crash or an unreachable server.

They are listed among an attempt's conditions, so that the pupil is not blamed for them.
"""

from collections.abc import Iterator
from enum import StrEnum
from typing import ClassVar

from fractal_librarian.base.errors import InputError
from fractal_librarian.broker.jobs import JobResumed, name_of
from fractal_librarian.evals.forge.ledger_records import entries_of, valid_name, valid_text
from fractal_librarian.journal import Entry, Fact, Journal, Reader, Role, Value
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.facts import Replied, Stopped
from fractal_librarian.lease.mission_state import IO_ERROR
from fractal_librarian.lease.stops import StopKind

REPLIES_SEARCHED = 1500
MOST_FAULTS = 200


class FaultKind(StrEnum):
    """A fault that a mentor or a runner can report."""

    RUNAWAY = "runaway"
    REPETITION = "repetition"
    TIMEOUT = "timeout"
    PROVIDER = "provider"
    OTHER = "other"


class DetectedFaultKind(StrEnum):
    """A fault that is detected from the journal, without a report."""

    HARDWARE = "hardware"
    UPSTREAM = "upstream"
    CRASH = "crash"
    CUT_OFF = "cut_off"


class InfrastructureFault(Fact):
    """Reported by a runner or a mentor, never by the agent. The body may hold a `note`."""

    kind: ClassVar[str] = "infrastructure_fault"
    fault: FaultKind
    by: str | None = None


class FaultWithdrawn(Fact):
    """Takes back a reported fault. The body holds the `reason`."""

    kind: ClassVar[str] = "fault_withdrawn"
    fault: int
    by: str


class AttemptFault(Value):
    kind: FaultKind | DetectedFaultKind
    what: str
    receipts: tuple[str, ...]
    by: str | None = None
    """Who reported it. None if it was detected, in which case it cannot be withdrawn."""


_STOPS = (StopKind.MISSING_HARDWARE, StopKind.CORRUPTION)
_CODES = {
    IO_ERROR: (DetectedFaultKind.HARDWARE, "hit a disk error"),
    "unreachable": (DetectedFaultKind.UPSTREAM, "could not reach its server"),
    "no_answer": (DetectedFaultKind.UPSTREAM, "got no answer from its server"),
    "timeout": (DetectedFaultKind.UPSTREAM, "got no answer from its server in time"),
    "crashed": (DetectedFaultKind.CRASH, "crashed"),
    "cut_off": (DetectedFaultKind.CUT_OFF, "was interrupted"),
}


def report_fault(
    journal: Journal,
    mission: str,
    kind: FaultKind,
    note: str = "",
    role: Role = Role.MENTOR,
    *,
    by: str | None = None,
) -> Entry:
    body = {"note": note.strip() and valid_text("note", note)}
    fact = InfrastructureFault(fault=kind, by=by and valid_name(by))
    with journal.writing() as writer:
        return writer.append(operator_actions.find(writer, mission).id, role, fact, body)


def withdraw_fault(journal: Journal, receipt: str, reason: str, *, by: str) -> Entry:
    """Take back the fault that was reported at this receipt. Both entries stay in the journal."""
    body = {"reason": valid_text("reason", reason)}
    with journal.writing() as writer:
        entry = writer.resolve(receipt, None)
        if entry is None or not isinstance(entry.fact, InfrastructureFault):
            raise InputError(
                f"No fault was reported at {receipt[:40]!r}. The attempt's card has the receipt."
            )
        if entry.seq in _withdrawn(writer, entry.mission):
            raise InputError(f"The fault {entry.receipt} is already withdrawn.")
        fact = FaultWithdrawn(fault=entry.seq, by=valid_name(by))
        return writer.append(entry.mission, Role.MENTOR, fact, body)


def faults(reader: Reader, mission: str) -> list[AttemptFault]:
    """Return the reported and detected faults of a mission. Only recent replies are searched."""
    return [*_from_facts(reader, mission), *_from_replies(reader, mission)]


def _withdrawn(reader: Reader, mission: str) -> set[int]:
    return {fact.fault for _, fact in entries_of(reader, FaultWithdrawn, mission)}


def _from_facts(reader: Reader, mission: str) -> Iterator[AttemptFault]:
    kinds = (InfrastructureFault, Stopped, JobResumed)
    withdrawn = _withdrawn(reader, mission)
    halted = False
    for entry in list(reader.entries(mission, kinds, newest_first=True, limit=MOST_FAULTS))[::-1]:
        match entry.fact:
            case InfrastructureFault(fault=kind, by=by) if entry.seq not in withdrawn:
                body = reader.body(entry.seq) or {}
                note = body.get("note") or f"Reported by the {entry.role}."
                yield AttemptFault(
                    kind=kind, what=note, receipts=(entry.receipt,), by=by or entry.role
                )
            case Stopped(stop=stop):
                halted |= stop.condition.halts_jobs
                if stop.kind in _STOPS:
                    cited = tuple(filter(None, (entry.receipt, stop.evidence)))
                    yield AttemptFault(
                        kind=DetectedFaultKind.HARDWARE, what=stop.what, receipts=cited
                    )
            case JobResumed(call=call):
                # A job also resumes when the stop that paused it is cleared. Skip that case.
                if not halted:
                    what = f"Job {name_of(call)} was interrupted and then resumed."
                    yield AttemptFault(
                        kind=DetectedFaultKind.CUT_OFF, what=what, receipts=(entry.receipt,)
                    )
                halted = False


def _from_replies(reader: Reader, mission: str) -> Iterator[AttemptFault]:
    by_error: dict[tuple[str, str], list[str]] = {}
    for entry in reader.entries(mission, [Replied], newest_first=True, limit=REPLIES_SEARCHED):
        if isinstance(reply := entry.fact, Replied) and reply.code and reply.code in _CODES:
            by_error.setdefault((reply.name, reply.code), []).insert(0, entry.receipt)
    for (name, code), receipts in reversed(by_error.items()):
        kind, description = _CODES[code]
        yield AttemptFault(kind=kind, what=f"{name} {description}.", receipts=tuple(receipts))
