"""Charges the bytes that a program writes to its mission's budget.

A program does not ask before it writes, so the bytes cannot be reserved first. Instead, the meter
scans the workspaces before the program starts, while it runs and after it exits. It records the
difference, even if that is over the budget.
"""

import time
from collections.abc import Callable

from fractal_librarian.journal import Journal, Role
from fractal_librarian.lease.decision import Decision, check_spending
from fractal_librarian.lease.facts import Spent
from fractal_librarian.lease.mission_state import Mission, load
from fractal_librarian.workspace.scan import WorkspaceScan, excluded_from
from fractal_librarian.workspace.tracked_calls import TrackedCall

_MIN_SCAN_INTERVAL_SECONDS = 0.25
_PAUSE_PER_SECOND_SCANNED = 4


class WriteMeter:
    def __init__(
        self,
        journal: Journal,
        mission: Mission,
        tracked: TrackedCall,
        checkpoint: Callable[[], None],
    ) -> None:
        """Take the first scan. `checkpoint` is called while scanning, and may raise to abort."""
        self._journal = journal
        self._mission = mission
        self._tracked = tracked
        self._checkpoint = checkpoint
        self._limit = mission.lease.budget.bytes_written
        self._next_scan = time.monotonic() + _MIN_SCAN_INTERVAL_SECONDS
        self.before = tracked.cover_workspaces(checkpoint)
        self.written = 0
        spent = mission.state.bytes_written
        self.largest_file = None if self._limit is None else max(self._limit - spent, 0)

    def rescan(self) -> None:
        """Repeat the first scan, which may date from before the librarian replaced some files."""
        self.before = self._scan(self._checkpoint)

    def poll(self) -> Decision | None:
        """Scan again if it is time to, and return a refusal if the budget is exceeded."""
        if self._limit is None or (began := time.monotonic()) < self._next_scan:
            return None
        self._charge(self._scan(self._checkpoint))
        pause = (time.monotonic() - began) * _PAUSE_PER_SECOND_SCANNED
        self._next_scan = time.monotonic() + max(pause, _MIN_SCAN_INTERVAL_SECONDS)
        return self.check_budget(program_failed=False)

    def close(self, after: WorkspaceScan | None) -> list[str]:
        """Charge and record what was written. Rename any new audit folders, and list them.

        `after` is a scan from after the program's exit, or None if files have changed since.
        """
        after = after or self._scan(lambda: None)
        self._charge(after)
        forged = after.set_aside_audits_since(self.before)
        self._tracked.finish(None if forged else after)
        # Hidden files are not in the history, so the scans are compared. Only a program with no
        # network is known to have changed nothing elsewhere.
        offline = not self._mission.lease.shell.network
        self._tracked.changed_nothing = offline and after.same_as(self.before)
        return forged

    def check_budget(self, *, program_failed: bool) -> Decision | None:
        """Return a refusal if the budget is exceeded.

        If a program fails with the budget exactly used up, assume that it needed one more byte.
        """
        with self._journal.reading() as reader:
            mission = load(reader, self._mission.id)
        wanted = int(program_failed and self.written > 0)
        return check_spending(mission.lease, mission.state, wanted)

    def _scan(self, checkpoint: Callable[[], None]) -> WorkspaceScan:
        mission = self._mission
        return WorkspaceScan.take(mission.lease.workspaces, excluded_from(mission), checkpoint)

    def _charge(self, scan: WorkspaceScan) -> None:
        if (more := scan.written_since(self.before) - self.written) > 0:
            with self._journal.writing() as writer:
                writer.append(self._mission.id, Role.LIBRARIAN, Spent(size=more))
                writer.durable = True
            self.written += more
