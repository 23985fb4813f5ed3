"""What the journal shows about a mission's work, apart from what its agent says.

A check that runs to its end replies `ok` even if it found missing files, so a reply's status is not
its verdict. The verdict comes from the proof.
"""

import threading
from dataclasses import dataclass, field, fields
from datetime import datetime
from enum import StrEnum

from fractal_librarian.archive.problems import ProblemKind, SourceTotals
from fractal_librarian.base.text import counted, gist
from fractal_librarian.journal import Entry, Json, Reader, Value
from fractal_librarian.lease.facts import Effect, Operation, Proof, Replied, Status, Undone
from fractal_librarian.lease.mission_state import Mission
from fractal_librarian.lease.terms import always_allowed

_MAX_PROBLEMS_SHOWN = 5
_MAX_MESSAGE_LENGTH = 300
_DAMAGE = {
    ProblemKind.MISSING_COPY: ("copy is missing", "copies are missing"),
    ProblemKind.ALTERED_COPY: ("copy has changed", "copies have changed"),
    ProblemKind.UNREADABLE_COPY: ("copy cannot be read", "copies cannot be read"),
    ProblemKind.LOST: ("file is lost", "files are lost"),
}


class CheckVerdict(StrEnum):
    PASSED = "passed"
    OUTDATED = "passed, but no longer counts"
    INCOMPLETE = "incomplete"
    """It found nothing wrong, but work remains."""
    FAILED = "failed"


class CheckReport(Value):
    name: str
    receipt: str
    at: datetime
    verdict: CheckVerdict
    findings: list[str]
    """Sentences: what is wrong, and then the totals."""
    problems: list[str]
    """The first few, each with its path."""
    archive: str | None


class MissionOutcome(Value):
    ended_at: datetime | None
    checks: list[CheckReport]
    """The last run of each check, and every proof that still counts, oldest first."""
    changing_calls: int
    unsuccessful_calls: int
    last_unsuccessful: str | None
    last_undo: str | None
    unsupported: list[str]
    """Figures and paths in the agent's summary that no cited receipt contains."""


@dataclass
class WorkTally:
    """Counts a mission's replies. Keep it between reports, and only new entries are read."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    seen: int = 0
    last_checks: dict[str, Entry] = field(default_factory=dict)
    changing: int = 0
    unsuccessful: int = 0
    last_unsuccessful: str | None = None

    def catch_up(self, reader: Reader, mission: Mission) -> None:
        end = mission.state.ended_by or reader.head()[0] + 1
        for entry in reader.entries(mission.id, [Replied], after=self.seen, before=end):
            self.seen = entry.seq
            if not (isinstance(reply := entry.fact, Replied) and _is_work(reply)):
                continue
            if is_check(reply):
                self.last_checks[reply.name] = entry
            if reply.status is Status.OK:
                self.changing += reply.changes
            else:
                self.unsuccessful += 1
                self.last_unsuccessful = entry.receipt


def outcome_of(reader: Reader, mission: Mission, tally: WorkTally) -> MissionOutcome:
    state = mission.state
    valid = {proof.receipt: reader.resolve(proof.receipt, mission.id) for proof in state.proofs}
    ending = reader.entry(state.ended_by) if state.ended_by else None
    undo = next(reader.entries(mission.id, [Undone], newest_first=True, limit=1), None)
    with tally.lock:
        tally.catch_up(reader, mission)
        entries = {e.seq: e for e in (*tally.last_checks.values(), *valid.values()) if e}
        checks = [check_report(entries[seq], reader.body(seq)) for seq in sorted(entries)]
        return MissionOutcome(
            ended_at=ending.at if ending else None,
            checks=[
                check.but(verdict=CheckVerdict.OUTDATED)
                if check.verdict is CheckVerdict.PASSED and check.receipt not in valid
                else check
                for check in checks
            ],
            changing_calls=tally.changing,
            unsuccessful_calls=tally.unsuccessful,
            last_unsuccessful=tally.last_unsuccessful,
            last_undo=undo.receipt if undo else None,
            unsupported=(reader.body(state.ended_by) or {}).get("unsupported", []),
        )


def is_check(reply: Replied) -> bool:
    return bool(reply.proof) or (reply.effect is Effect.CHECK and reply.status is Status.FAILED)


def check_report(entry: Entry, body: Json | None) -> CheckReport:
    """Describe a reply for which `is_check` holds."""
    reply = entry.fact
    assert isinstance(reply, Replied)
    proof, body = reply.proof or Proof(passed=False), body or {}
    verdict = CheckVerdict.PASSED if proof.passed else CheckVerdict.FAILED
    findings = [gist(body["error"]["message"], _MAX_MESSAGE_LENGTH)] if "error" in body else []
    problems, of_archive = [], reply.name.startswith("archive.")
    if of_archive and isinstance(result := body.get("result", {}), dict):
        findings += _archive_findings(proof, result.get("problem_count", 0))
        listed = result.get("problems", [])[:_MAX_PROBLEMS_SHOWN]
        problems = [f"{problem['path']}: {problem['message']}" for problem in listed]
        if not proof.passed and result.get("problem_count") == 0:
            verdict = CheckVerdict.INCOMPLETE
    return CheckReport(
        name=reply.name,
        receipt=entry.receipt,
        at=entry.at,
        verdict=verdict,
        findings=findings,
        problems=problems,
        archive=proof.destination if of_archive else None,
    )


def _archive_findings(proof: Proof, problem_count: int) -> list[str]:
    damage = {kind: count for kind in _DAMAGE if (count := proof.totals.get(kind, 0))}
    findings = [f"{counted(count, *_DAMAGE[kind])}." for kind, count in damage.items()]
    if (others := problem_count - sum(damage.values())) > 0:
        findings.append(f"It found {counted(others, 'other problem' if damage else 'problem')}.")
    totals = SourceTotals(**{f.name: proof.totals.get(f.name, 0) for f in fields(SourceTotals)})
    return findings + (totals.sentences() if totals.entries else [])


def _is_work(reply: Replied) -> bool:
    ended = reply.status is not Status.RUNNING
    return ended and reply.operation is Operation.INVOKE and not always_allowed(reply.name)
