"""Faults of the infrastructure, which belong to an attempt's conditions and not to the pupil."""

from collections.abc import Iterator
from enum import StrEnum
from typing import ClassVar

from fractal_librarian.base.toml import InputError
from fractal_librarian.broker.jobs import TakenUp, name_of
from fractal_librarian.journal import Entry, Fact, Journal, Reader, Role, Value
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.facts import Replied, Stopped
from fractal_librarian.lease.mission_state import IO_ERROR
from fractal_librarian.lease.stops import StopKind

REPLIES_SEARCHED = 1500
MOST_FAULTS = 200
_LONGEST_NOTE = 2000


class FaultKind(StrEnum):
    """What somebody who watched the run can report."""

    RUNAWAY = "runaway"
    REPETITION = "repetition"
    TIMEOUT = "timeout"
    PROVIDER = "provider"
    OTHER = "other"


class Symptom(StrEnum):
    """What the journal shows by itself."""

    HARDWARE = "hardware"
    UPSTREAM = "upstream"
    CRASH = "crash"
    CUT_OFF = "cut_off"


class InfrastructureFault(Fact):
    """Reported by a runner or a mentor, never by the agent. The body may hold a `note`."""

    kind: ClassVar[str] = "infrastructure_fault"
    fault: FaultKind


class Fault(Value):
    kind: FaultKind | Symptom
    what: str
    receipts: tuple[str, ...]


_STOPS = (StopKind.MISSING_HARDWARE, StopKind.CORRUPTION)
_CODES = {
    IO_ERROR: (Symptom.HARDWARE, "met a disk error"),
    "unreachable": (Symptom.UPSTREAM, "could not reach its server"),
    "no_answer": (Symptom.UPSTREAM, "got no answer from its server"),
    "timeout": (Symptom.UPSTREAM, "got no answer from its server in time"),
    "crashed": (Symptom.CRASH, "crashed"),
    "cut_off": (Symptom.CUT_OFF, "was cut off"),
}


def report_fault(
    journal: Journal, mission: str, kind: FaultKind, note: str = "", role: Role = Role.MENTOR
) -> Entry:
    if len(note) > _LONGEST_NOTE:
        raise InputError(f"The note is too long. Shorten it to {_LONGEST_NOTE:,} characters.")
    with journal.writing() as writer:
        mission = operator_actions.find(writer, mission).id
        return writer.append(mission, role, InfrastructureFault(fault=kind), {"note": note})


def faults(reader: Reader, mission: str) -> list[Fault]:
    """Those reported, then those that the journal shows. Only the latest replies are searched."""
    return [*_on_record(reader, mission), *_in_replies(reader, mission)]


def _on_record(reader: Reader, mission: str) -> Iterator[Fault]:
    kinds = (InfrastructureFault, Stopped, TakenUp)
    halted = False
    for entry in list(reader.entries(mission, kinds, newest_first=True, limit=MOST_FAULTS))[::-1]:
        match entry.fact:
            case InfrastructureFault(fault=kind):
                note = (reader.body(entry.seq) or {}).get(
                    "note"
                ) or f"Reported by the {entry.role}."
                yield Fault(kind=kind, what=note, receipts=(entry.receipt,))
            case Stopped(stop=stop):
                halted |= stop.condition.halts_jobs
                if stop.kind in _STOPS:
                    cited = tuple(filter(None, (entry.receipt, stop.evidence)))
                    yield Fault(kind=Symptom.HARDWARE, what=stop.what, receipts=cited)
            case TakenUp(call=call):
                # A job is also taken up when the stop that paused it is lifted.
                if not halted:
                    what = f"Job {name_of(call)} was cut off, and taken up again."
                    yield Fault(kind=Symptom.CUT_OFF, what=what, receipts=(entry.receipt,))
                halted = False


def _in_replies(reader: Reader, mission: str) -> Iterator[Fault]:
    alike: dict[tuple[str, str], list[str]] = {}
    for entry in reader.entries(mission, [Replied], newest_first=True, limit=REPLIES_SEARCHED):
        if isinstance(reply := entry.fact, Replied) and reply.code and reply.code in _CODES:
            alike.setdefault((reply.name, reply.code), []).insert(0, entry.receipt)
    for (name, code), receipts in reversed(alike.items()):
        symptom, words = _CODES[code]
        yield Fault(kind=symptom, what=f"{name} {words}.", receipts=tuple(receipts))
