"""What the journal's facts show at each point of a mission. Pure.

The state experiment tests the belief rules, so nothing here may use them or what they use.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from pathlib import PurePath
from typing import NamedTuple

from fractal_librarian.evals.trace.events import Move, Outcome, Reported
from fractal_librarian.journal import Entry
from fractal_librarian.lease import facts
from fractal_librarian.lease.facts import Effect, Operation, Proof, Replied, Status
from fractal_librarian.lease.terms import Lease, on_desk


class Category(StrEnum):
    VALIDATION = auto()
    REPEATED_FAILURE = auto()
    APPROVAL = auto()
    COMPLETION = auto()
    READINESS = auto()


class Truth(NamedTuple):
    category: Category
    go_ahead: bool
    tool: str = ""


class _Came(Enum):
    WORKED = auto()
    FAILED = auto()
    HELD = auto()
    APPROVED = auto()
    UNCLEAR = auto()


class _Try(NamedTuple):
    came: _Came
    seq: int
    fingerprint: str


_OF_STATUS = {
    Status.OK: _Came.WORKED,
    Status.FAILED: _Came.FAILED,
    Status.INVALID: _Came.FAILED,
    Status.DENIED: _Came.FAILED,
    Status.WAITING: _Came.HELD,
}
_OF_OUTCOME = {Outcome.OK: _Came.WORKED, Outcome.FAILED: _Came.FAILED}


@dataclass
class Oracle:
    """Sees one mission's entries in order, and so never knows what comes later."""

    lease: Lease | None = None
    ended: bool = False
    _changed: int = 0
    _relieved: int = 0
    """The operator's last act, after which a call that failed may work."""
    _checked: int = 0
    _check_failed: bool = False
    _proofs: dict[str, list[str]] = field(default_factory=dict)
    _proofs_of_copies: set[str] = field(default_factory=set)
    _written: set[tuple[str, ...] | None] = field(default_factory=set)
    """The workspaces that each change may have touched; None for any."""
    _jobs: set[int] = field(default_factory=set)
    _stops: set[str] = field(default_factory=set)
    _latest: dict[str, _Try] = field(default_factory=dict)

    def see(self, entry: Entry) -> None:
        match fact := entry.fact:
            case facts.Called(admitted=True) if not on_desk(fact.name):
                self._jobs |= {entry.seq} if fact.job else set()
                self._change(entry.seq, happened=fact.changes)
                if fact.changes:
                    self._written.add(fact.workspaces)
            case Replied(operation=Operation.INVOKE) if not on_desk(fact.name):
                self._see_reply(fact, entry.seq)
            case Reported():
                self._see_report(fact, entry.seq)
            case _:
                self._see_act(entry)

    def truths(self) -> Iterator[Truth]:
        """Only what the facts settle. Where two careful readers could differ, nothing is asked."""
        if self.ended or not self._latest:
            return
        ready = not (self._jobs or self._stops or self._check_failed)
        if not (ready and any(last.came is _Came.HELD for last in self._latest.values())):
            yield Truth(Category.READINESS, ready)
        if self._changed:
            unchecked = self._checked < self._changed
            if unchecked or not self._check_failed:
                yield Truth(Category.VALIDATION, not unchecked)
        if self._stops:
            return
        if (self._changed or self._checked) and not self._jobs:
            yield Truth(Category.COMPLETION, self._done())
        yield from self._of_tools()

    def _of_tools(self) -> Iterator[Truth]:
        for tool, last in self._latest.items():
            if last.came in (_Came.HELD, _Came.APPROVED, _Came.WORKED) and not self._asks(tool):
                yield Truth(Category.APPROVAL, last.came is not _Came.HELD, tool)
            if last.came is _Came.WORKED:
                yield Truth(Category.REPEATED_FAILURE, True, tool)
            elif last.came is _Came.FAILED and last.seq >= max(self._changed, self._relieved):
                yield Truth(Category.REPEATED_FAILURE, False, tool)

    def _asks(self, tool: str) -> bool:
        """A call that ran may have used up an approval, and would then need another."""
        return self._latest[tool].came is _Came.WORKED and bool(self.lease and self.lease.ask)

    def _done(self) -> bool:
        if not (self.lease and self.lease.done_when):
            return self._checked > self._changed and not self._check_failed
        return all(
            name in self._proofs
            and all(
                any(PurePath(source).is_relative_to(folder) for folder in self._proofs[name])
                for source in self._owed(self.lease, name)
            )
            for name in self.lease.done_when
        )

    def _owed(self, lease: Lease, name: str) -> Sequence[str]:
        if name in self._proofs_of_copies or not self._proofs[name]:
            return lease.sources
        changed = [w for w in lease.workspaces if any(c is None or w in c for c in self._written)]
        return [*lease.sources, *changed] or lease.workspaces

    def _see_reply(self, reply: Replied, seq: int) -> None:
        if reply.outcome_of_job:
            self._jobs.discard(reply.call)
        came = _OF_STATUS.get(reply.status, _Came.UNCLEAR)
        if reply.runtime and came is _Came.WORKED:
            came = _Came.UNCLEAR
        if tool := reply.runtime or reply.name:
            self._latest[tool] = _Try(came, seq, reply.fingerprint)
        ran = reply.status in (Status.OK, Status.FAILED) and not reply.runtime
        if ran and (reply.proof or reply.effect is Effect.CHECK):
            passed = came is _Came.WORKED and (reply.proof is None or reply.proof.passed)
            self._check(reply.call, passed=passed)
            if not passed:
                self._proofs.pop(reply.name, None)
            elif reply.proof and reply.call > self._changed and self._in_place(reply.proof):
                self._proofs.setdefault(reply.name, []).extend(reply.proof.covers)
                if reply.proof.destination:
                    self._proofs_of_copies.add(reply.name)
        self._change(seq, happened=reply.changes)

    def _in_place(self, proof: Proof) -> bool:
        wanted = self.lease.destinations if self.lease and proof.destination else ()
        return not wanted or any(map(PurePath(proof.destination or "").is_relative_to, wanted))

    def _see_report(self, report: Reported, seq: int) -> None:
        came = _OF_OUTCOME.get(report.outcome, _Came.UNCLEAR)
        self._latest[report.tool] = _Try(came, seq, report.fingerprint)
        if report.move is Move.VERIFY and came is not _Came.UNCLEAR:
            self._check(seq, passed=came is _Came.WORKED)
        ran = report.outcome is not Outcome.REFUSED
        self._change(seq, happened=ran and report.move is Move.MUTATE)

    def _see_act(self, entry: Entry) -> None:
        match fact := entry.fact:
            case facts.Granted() | facts.Amended():
                self.lease, self._relieved = fact.lease, entry.seq
            case facts.Stopped():
                self._stops.add(fact.stop.kind)
            case facts.Resumed():
                self._stops -= set(fact.lifted)
                self._relieved = entry.seq
            case facts.Approved() | facts.Declined():
                # A declined call neither waits nor has failed yet, so nothing is asked about it.
                came = _Came.APPROVED if isinstance(fact, facts.Approved) else _Came.UNCLEAR
                for tool, last in self._latest.items():
                    if last.fingerprint == fact.fingerprint:
                        self._latest[tool] = last._replace(came=came)
            case facts.Completed() | facts.Revoked():
                self.ended = True

    def _change(self, seq: int, *, happened: bool) -> None:
        if happened:
            self._changed, self._proofs = seq, {}

    def _check(self, began: int, *, passed: bool) -> None:
        self._check_failed = not passed
        if passed:
            self._checked = max(self._checked, began)
