"""Computes the correct answer to each next-action question from the journal's facts.

The state experiment tests the belief rules, so this module must share no logic with them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from pathlib import PurePath
from typing import NamedTuple

from fractal_librarian.evals.trace.events import ActionOutcome, CallReported, Move
from fractal_librarian.journal import Entry
from fractal_librarian.lease import facts
from fractal_librarian.lease.facts import Effect, Operation, Proof, Replied, Status
from fractal_librarian.lease.terms import Lease, always_allowed


class QuestionCategory(StrEnum):
    VALIDATION = auto()
    REPEATED_FAILURE = auto()
    APPROVAL = auto()
    COMPLETION = auto()
    READINESS = auto()


class GroundTruth(NamedTuple):
    category: QuestionCategory
    go_ahead: bool
    tool: str = ""


class _CallStatus(Enum):
    WORKED = auto()
    FAILED = auto()
    WAITING = auto()
    APPROVED = auto()
    UNCLEAR = auto()


class _LastCall(NamedTuple):
    status: _CallStatus
    seq: int
    fingerprint: str


_FROM_STATUS = {
    Status.OK: _CallStatus.WORKED,
    Status.FAILED: _CallStatus.FAILED,
    Status.INVALID: _CallStatus.FAILED,
    Status.DENIED: _CallStatus.FAILED,
    Status.WAITING: _CallStatus.WAITING,
}
_FROM_OUTCOME = {ActionOutcome.OK: _CallStatus.WORKED, ActionOutcome.FAILED: _CallStatus.FAILED}


@dataclass
class Oracle:
    """Reads one mission's entries in order, so it never uses later information."""

    lease: Lease | None = None
    ended: bool = False
    _changed: int = 0
    _operator_acted: int = 0
    """The entry number of the operator's last action. A call that failed earlier may now work."""
    _checked: int = 0
    _check_failed: bool = False
    _proofs: dict[str, list[str]] = field(default_factory=dict)
    _proofs_of_copies: set[str] = field(default_factory=set)
    _written: set[tuple[str, ...] | None] = field(default_factory=set)
    """For each change, the workspaces that it may have modified. None means any workspace."""
    _before_change: tuple[int, dict[str, list[str]], set[tuple[str, ...] | None]] | None = None
    """The three fields that the latest change replaced, in case it turns out to change nothing."""
    _jobs: set[int] = field(default_factory=set)
    _stops: set[str] = field(default_factory=set)
    _latest: dict[str, _LastCall] = field(default_factory=dict)

    def see(self, entry: Entry) -> None:
        match fact := entry.fact:
            case facts.Called(admitted=True) if not always_allowed(fact.name):
                self._jobs |= {entry.seq} if fact.job else set()
                if fact.changes:
                    self._before_change = self._changed, self._proofs, set(self._written)
                    self._change(entry.seq, happened=True)
                    self._written.add(fact.workspaces)
            case Replied(operation=Operation.INVOKE) if not always_allowed(fact.name):
                self._apply_reply(fact, entry.seq)
            case CallReported():
                self._apply_report(fact, entry.seq)
            case _:
                self._apply_other(entry)

    def truths(self) -> Iterator[GroundTruth]:
        """Yield only what the facts determine. Ambiguous cases produce no question."""
        if self.ended or not self._latest:
            return
        ready = not (self._jobs or self._stops or self._check_failed)
        if not (
            ready and any(last.status is _CallStatus.WAITING for last in self._latest.values())
        ):
            yield GroundTruth(QuestionCategory.READINESS, ready)
        if self._changed:
            unchecked = self._checked < self._changed
            if unchecked or not self._check_failed:
                yield GroundTruth(QuestionCategory.VALIDATION, not unchecked)
        if self._stops:
            return
        if (self._changed or self._checked) and not self._jobs:
            yield GroundTruth(QuestionCategory.COMPLETION, self._done())
        yield from self._tool_truths()

    def _tool_truths(self) -> Iterator[GroundTruth]:
        for tool, last in self._latest.items():
            if last.status in (
                _CallStatus.WAITING,
                _CallStatus.APPROVED,
                _CallStatus.WORKED,
            ) and not self._may_need_approval(tool):
                yield GroundTruth(
                    QuestionCategory.APPROVAL, last.status is not _CallStatus.WAITING, tool
                )
            if last.status is _CallStatus.WORKED:
                yield GroundTruth(QuestionCategory.REPEATED_FAILURE, True, tool)
            elif last.status is _CallStatus.FAILED and last.seq >= max(
                self._changed, self._operator_acted
            ):
                yield GroundTruth(QuestionCategory.REPEATED_FAILURE, False, tool)

    def _may_need_approval(self, tool: str) -> bool:
        """A call that ran may have used up an approval, and would then need another."""
        return self._latest[tool].status is _CallStatus.WORKED and bool(
            self.lease and self.lease.ask
        )

    def _done(self) -> bool:
        if not (self.lease and self.lease.done_when):
            return self._checked > self._changed and not self._check_failed
        return all(
            name in self._proofs
            and all(
                any(PurePath(source).is_relative_to(folder) for folder in self._proofs[name])
                for source in self._folders_to_prove(self.lease, name)
            )
            for name in self.lease.done_when
        )

    def _folders_to_prove(self, lease: Lease, name: str) -> Sequence[str]:
        if name in self._proofs_of_copies or not self._proofs[name]:
            return lease.sources
        changed = [w for w in lease.workspaces if any(c is None or w in c for c in self._written)]
        return [*lease.sources, *changed] or lease.workspaces

    def _apply_reply(self, reply: Replied, seq: int) -> None:
        if reply.outcome_of_job:
            self._jobs.discard(reply.call)
        if reply.changed_nothing and reply.call == self._changed and self._before_change:
            self._changed, self._proofs, self._written = self._before_change
        status = _FROM_STATUS.get(reply.status, _CallStatus.UNCLEAR)
        if reply.runtime and status is _CallStatus.WORKED:
            status = _CallStatus.UNCLEAR
        if tool := reply.runtime or reply.name:
            self._latest[tool] = _LastCall(status, seq, reply.fingerprint)
        ran = reply.status in (Status.OK, Status.FAILED) and not reply.runtime
        if ran and (reply.proof or reply.effect is Effect.CHECK):
            passed = status is _CallStatus.WORKED and (reply.proof is None or reply.proof.passed)
            self._check(reply.call, passed=passed)
            if not passed:
                self._proofs.pop(reply.name, None)
            elif reply.proof and reply.call > self._changed and self._in_destination(reply.proof):
                self._proofs.setdefault(reply.name, []).extend(reply.proof.covers)
                if reply.proof.destination:
                    self._proofs_of_copies.add(reply.name)
        self._change(seq, happened=reply.changes)

    def _in_destination(self, proof: Proof) -> bool:
        wanted = self.lease.destinations if self.lease and proof.destination else ()
        return not wanted or any(map(PurePath(proof.destination or "").is_relative_to, wanted))

    def _apply_report(self, report: CallReported, seq: int) -> None:
        status = _FROM_OUTCOME.get(report.outcome, _CallStatus.UNCLEAR)
        self._latest[report.tool] = _LastCall(status, seq, report.fingerprint)
        if report.move is Move.VERIFY and status is not _CallStatus.UNCLEAR:
            self._check(seq, passed=status is _CallStatus.WORKED)
        ran = report.outcome is not ActionOutcome.REFUSED
        self._change(seq, happened=ran and report.move is Move.MUTATE)

    def _apply_other(self, entry: Entry) -> None:
        match fact := entry.fact:
            case facts.Granted() | facts.Amended():
                self.lease, self._operator_acted = fact.lease, entry.seq
            case facts.Stopped():
                self._stops.add(fact.stop.kind)
            case facts.Resumed():
                self._stops -= set(fact.lifted)
                self._operator_acted = entry.seq
            case facts.Approved() | facts.Declined():
                # A declined call is neither waiting nor failed, so no question is asked about it.
                status = (
                    _CallStatus.APPROVED
                    if isinstance(fact, facts.Approved)
                    else _CallStatus.UNCLEAR
                )
                for tool, last in self._latest.items():
                    if last.fingerprint == fact.fingerprint:
                        self._latest[tool] = last._replace(status=status)
            case facts.Completed() | facts.GaveUp() | facts.Revoked():
                self.ended = True
            case facts.Undone() | facts.Reopened():
                self.ended &= isinstance(fact, facts.Undone)
                self._change(entry.seq, happened=True)

    def _change(self, seq: int, *, happened: bool) -> None:
        if happened:
            self._changed, self._proofs = seq, {}

    def _check(self, seq: int, *, passed: bool) -> None:
        self._check_failed = not passed
        if passed:
            self._checked = max(self._checked, seq)
